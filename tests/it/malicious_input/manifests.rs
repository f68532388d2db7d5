//! Manifests with malicious paths, sizes and counts.

use std::fs;

use serde_json::{Value, json};

use super::{edit_manifest, run_with_resource_limits};
use crate::{
    storage::{ENCRYPT_AND_SIGN_FLAGS, export_clinic, list_files, list_part_paths},
    support::{TestDirectory, tests},
};

#[track_caller]
fn assert_field_rejected(
    directory: &TestDirectory,
    pointer: &str,
    value: Value,
    expected_code: &str,
    expected_message: &str,
) {
    let original = directory.read("bundle/manifest.json");
    edit_manifest(directory, |manifest| *manifest.pointer_mut(pointer).unwrap() = value);
    run_with_resource_limits(directory, &["verify", "bundle"]).assert_failure(expected_code, &[expected_message]);
    directory.write("bundle/manifest.json", original);
}

fn rejects_path_traversal() {
    let (_, plaintext_directory) = export_clinic(&[]);
    let (db, encrypted_directory) = export_clinic(&ENCRYPT_AND_SIGN_FLAGS);
    let absolute = plaintext_directory.join_path("ibb.key").display().to_string();
    for path in [
        "../ibb.key",
        "data/../../ibb.key",
        &absolute,
        "C:/x",
        r"..\x",
        "data//x",
        "",
        "x:stream",
        "data/NUL.txt",
        "x.",
    ] {
        assert_field_rejected(
            &plaintext_directory,
            "/tables/0/parts/0/path",
            json!(path),
            "invalid_bundle",
            "is not allowed",
        );
        for pointer in ["/encrypted/manifest/path", "/files/0/path", "/signature/path"] {
            assert_field_rejected(&encrypted_directory, pointer, json!(path), "invalid_bundle", "is not allowed");
        }
    }
    edit_manifest(&encrypted_directory, |manifest| manifest["files"][0]["path"] = json!("ibb.key"));
    encrypted_directory.write("bundle/ibb.key", "mine");
    (0..3)
        .for_each(|_| _ = encrypted_directory.run_ibb(&["export", &db.url, "bundle", "--overwrite"]).assert_success());
    assert_eq!(encrypted_directory.read("bundle/ibb.key"), "mine");
}

#[cfg(unix)]
fn rejects_symlinks_and_fifos() {
    use std::os::unix::fs::symlink;

    let (db, directory) = export_clinic(&[]);
    let part = list_part_paths(&directory, "bundle").remove(0);
    for path in [&part, "data", "manifest.json"] {
        let inside = directory.join_path("bundle").join(path);
        let outside = directory.join_path("outside");
        fs::rename(&inside, &outside).and_then(|()| symlink(&outside, &inside)).unwrap();
        run_with_resource_limits(&directory, &["verify", "bundle"])
            .assert_failure("invalid_bundle", &["is a symbolic link"]);
        fs::remove_file(&inside).and_then(|()| fs::rename(&outside, &inside)).unwrap();
    }
    symlink("bundle", directory.join_path("latest")).unwrap();
    directory.run_ibb(&["verify", "latest"]).assert_success();

    fs::remove_file(directory.join_path("bundle").join(&part)).unwrap();
    assert!(
        std::process::Command::new("mkfifo").arg(directory.join_path("bundle").join(&part)).status().unwrap().success()
    );
    run_with_resource_limits(&directory, &["verify", "bundle"])
        .assert_failure("invalid_bundle", &["not a regular file"]);

    directory.write("outside/unfinished/plan", "mine");
    for (bundle, link, link_target) in [
        ("a", "a/data", "outside"),
        ("b", "b/data/0123456789ab", "outside"),
        ("c", "c/export.lock", "outside/unfinished/plan"),
        ("d", "d/manifest.json.tmp", "outside/unfinished/plan"),
    ] {
        fs::create_dir_all(directory.join_path(link).parent().unwrap()).unwrap();
        symlink(directory.join_path(link_target), directory.join_path(link)).unwrap();
        directory
            .run_ibb(&["export", &db.url, bundle, "--overwrite"])
            .assert_failure("invalid_bundle", &["is a symbolic link"]);
    }
    assert_eq!(list_files(&directory.join_path("outside")).len(), 1);
    assert_eq!(directory.read("outside/unfinished/plan"), "mine");
}

fn rejects_out_of_range_sizes_and_counts() {
    let (_, directory) = export_clinic(&[]);
    for (pointer, value, expected_code, expected_message) in [
        ("/format_version", json!(2), "unsupported", "newer ibb"),
        ("/hash_version", json!(2), "unsupported", "newer ibb"),
        ("/features", json!(["sharded"]), "unsupported", "newer ibb"),
        ("/tables/0/parts/0/bytes", json!(u64::MAX), "limit_exceeded", "--max-part-size"),
        ("/tables/0/parts/0/bytes", json!(1_000_000_000), "invalid_bundle", "truncated"),
        ("/tables/0/parts/0/bytes", json!(-1), "invalid_bundle", "damaged"),
        ("/tables/0/parts/0/decoded_bytes", json!(1_u64 << 40), "limit_exceeded", "--max-part-size"),
        ("/tables/0/parts/0/rows", json!(u64::MAX), "limit_exceeded", "over the limit of 4294967295 rows"),
        ("/tables/0/rows", json!(u64::MAX), "invalid_bundle", "do not add up"),
        ("/tables/0/hashed", json!([0, 99]), "invalid_bundle", "hashed column list"),
        (
            "/tables/0/columns/0/type",
            json!({"kind": "decimal", "precision": 200, "scale": 250}),
            "invalid_bundle",
            "not a valid type",
        ),
        ("/tables/0/columns/0/name", json!("n".repeat(100_000)), "limit_exceeded", "over the limit"),
        ("/tables/0/name", json!("n".repeat(100_000)), "limit_exceeded", "over the limit"),
        ("/tables/0/own_columns/hash", json!("id"), "invalid_bundle", "listed twice"),
    ] {
        assert_field_rejected(&directory, pointer, value, expected_code, expected_message);
    }
    let columns = (0..40_000).map(|column_index| json!({"name": format!("column_number_{column_index}")}));
    assert_field_rejected(&directory, "/tables/0/columns", columns.collect(), "limit_exceeded", "32767 columns");
    directory
        .run_ibb(&["verify", "bundle", "--max-part-size", "10B"])
        .assert_failure("limit_exceeded", &["over the limit of 10 B"]);
}

fn rejects_oversized_or_deeply_nested_manifest() {
    let (_, directory) = export_clinic(&[]);
    let original = directory.read("bundle/manifest.json");
    for (padding, expected_code, expected_message) in [
        ("{},".repeat(4_000_000), "limit_exceeded", "over the limit"),
        ("[".repeat(50_000), "invalid_bundle", "damaged"),
    ] {
        directory
            .write("bundle/manifest.json", original.replacen("\"columns\": [", &format!("\"columns\": [{padding}"), 1));
        run_with_resource_limits(&directory, &["inspect", "bundle"]).assert_failure(expected_code, &[expected_message]);
    }
    fs::File::create(directory.join_path("bundle/manifest.json")).unwrap().set_len(129 << 20).unwrap();
    run_with_resource_limits(&directory, &["inspect", "bundle"]).assert_failure("invalid_bundle", &["more than the"]);
}

fn rejects_age_header_with_excessive_work() {
    let (_, directory) = export_clinic(&ENCRYPT_AND_SIGN_FLAGS);
    let forge = |field: &str, stanzas: String| {
        let content = format!("age-encryption.org/v1\n{stanzas}--- {}\n{}", "A".repeat(43), "x".repeat(64));
        directory.write("bundle/forged", &content);
        let file = json!({"path": "forged", "bytes": content.len(), "blake3": blake3::hash(content.as_bytes()).to_hex().as_str()});
        edit_manifest(&directory, |manifest| manifest["encrypted"][field] = file);
    };
    forge("manifest", format!("-> X25519 {0}\n{0}\n", "A".repeat(43)).repeat(100_000));
    run_with_resource_limits(&directory, &["inspect", "bundle", "--identity", "ibb.identity"])
        .assert_failure("invalid_bundle", &["over the limit"]);
    forge("key", format!("-> scrypt {} 22\n{}\n", "A".repeat(22), "A".repeat(43)));
    crate::support::CommandOutput::from_command(
        directory.build_command(&["inspect", "bundle"]).env("IBB_PASSPHRASE", "x"),
    )
    .assert_failure("limit_exceeded", &["work factor"]);
}

fn escapes_terminal_control_characters_in_names() {
    let (_, directory) = export_clinic(&[]);
    edit_manifest(&directory, |manifest| manifest["tables"][0]["name"] = json!("\u{1b}]0;title\u{7}"));
    assert!(!directory.run_ibb(&["inspect", "bundle"]).assert_exit_code(0, &["title"]).stdout.contains('\u{1b}'));
}

#[cfg(unix)]
tests![rejects_symlinks_and_fifos];
tests![
    rejects_path_traversal,
    rejects_out_of_range_sizes_and_counts,
    rejects_oversized_or_deeply_nested_manifest,
    rejects_age_header_with_excessive_work,
    escapes_terminal_control_characters_in_names,
];

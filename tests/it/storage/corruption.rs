//! Missing, truncated and modified bundle files.

use std::fs;

use serde_json::json;

use super::{
    DECRYPT_AND_TRUST_FLAGS, ENCRYPT_AND_SIGN_FLAGS, PausedProcess, create_stale_target, export_clinic, flip_bit,
    list_files, list_part_paths, read_clinic_rows,
};
use crate::{servers::Engine, support::tests};

fn verify_lists_every_corrupt_part() {
    let (db, directory) = export_clinic(&[]);
    db.run_script("CREATE TABLE whole (id INTEGER);\nCREATE TABLE wards (id INTEGER)");
    directory.run_ibb(&["export", &db.url, "four"]).assert_success();
    let corrupt_parts = &list_part_paths(&directory, "four")[..3];
    let paths: Vec<_> = corrupt_parts.iter().map(|part| directory.join_path(&format!("four/{part}"))).collect();
    let originals: Vec<_> = paths.iter().map(|path| fs::read(path).unwrap()).collect();
    fs::remove_file(&paths[0]).unwrap();
    fs::write(&paths[1], &originals[1][..10]).unwrap();
    flip_bit(&paths[2], |length| length / 2);
    for flags in [&[][..], &["--files-only"]] {
        let output = directory.run_ibb(&[&["verify", "four", "--json"], flags].concat());
        assert_eq!(
            output.assert_failure("invalid_bundle", &["missing", "truncated", "checksum differs"]).parse_json()["damaged"],
            json!(corrupt_parts)
        );
    }
    paths.iter().zip(originals).for_each(|(path, content)| fs::write(path, content).unwrap());
    directory.run_ibb(&["verify", "four"]).assert_exit_code(0, &["is intact"]);
}

fn verify_lists_corrupt_encrypted_files_without_key() {
    let (_, directory) = export_clinic(&ENCRYPT_AND_SIGN_FLAGS);
    directory
        .run_ibb(&["verify", "bundle", "--files-only", "--trust", "ibb.pub"])
        .assert_exit_code(0, &["3 files", "(trusted)"]);
    let encrypted: Vec<_> =
        list_files(&directory.join_path("bundle")).into_iter().filter(|path| path.ends_with(".age")).collect();
    encrypted.iter().for_each(|path| flip_bit(&directory.join_path(&format!("bundle/{path}")), |length| length - 1));
    for flags in [&["--files-only"][..], &DECRYPT_AND_TRUST_FLAGS] {
        let output = directory.run_ibb(&[&["verify", "bundle", "--json"], flags].concat());
        let mut damaged: Vec<String> =
            serde_json::from_value(output.assert_failure("invalid_bundle", &[]).parse_json()["damaged"].take())
                .unwrap();
        damaged.sort();
        assert_eq!(damaged, encrypted);
    }
}

fn detects_corruption_of_unsigned_manifest() {
    let (_, directory) = export_clinic(&[]);
    directory
        .write("bundle/manifest.json", directory.read("bundle/manifest.json").replace("VARCHAR(40)", "VARCHAR(41)"));
    directory.run_ibb(&["verify", "bundle"]).assert_failure("invalid_bundle", &["manifest is damaged"]);
}

fn bit_flip_in_any_file_leaves_target_unchanged() {
    let (source, directory) = export_clinic(&ENCRYPT_AND_SIGN_FLAGS);
    let target = create_stale_target(Engine::Sqlite);
    let import = [&["import", "bundle", &target.url, "--mode", "replace"][..], &DECRYPT_AND_TRUST_FLAGS].concat();
    let before = (read_clinic_rows(&target), target.dump_schema());
    for file in
        list_files(&directory.join_path("bundle")).iter().map(|path| directory.join_path(&format!("bundle/{path}")))
    {
        for eighth in 0..=8 {
            flip_bit(&file, |length| (length - 1) * eighth / 8);
            directory.run_ibb(&import).assert_failure("invalid_bundle|invalid_signature", &[]);
            flip_bit(&file, |length| (length - 1) * eighth / 8);
        }
    }
    assert_eq!((read_clinic_rows(&target), target.dump_schema()), before);
    directory.run_ibb(&import).assert_success();
    assert_eq!(read_clinic_rows(&target), read_clinic_rows(&source));
}

fn rejects_part_modified_after_preflight() {
    let (source, directory) = export_clinic(&[]);
    let target = create_stale_target(Engine::Sqlite);
    source.run_script("UPDATE visits SET diagnosis = 'pout' WHERE id = 3");
    directory.run_ibb(&["export", &source.url, "other"]).assert_success();
    let import = PausedProcess::spawn_ibb(
        &directory,
        "before-part-read",
        &["import", "bundle", &target.url, "--mode", "replace"],
    );
    let visits = |bundle: &str| directory.join_path(&format!("{bundle}/{}", list_part_paths(&directory, bundle)[1]));
    fs::copy(visits("other"), visits("bundle")).unwrap();
    import.resume().assert_failure("invalid_bundle", &["visits/part-0000-0000.parquet"]);
    assert_eq!(target.read_rows("visits"), [""; 0]);
}

tests![
    verify_lists_every_corrupt_part,
    verify_lists_corrupt_encrypted_files_without_key,
    detects_corruption_of_unsigned_manifest,
    bit_flip_in_any_file_leaves_target_unchanged,
    rejects_part_modified_after_preflight,
];

//! `export --overwrite`.

use std::fs;

use super::{
    DECRYPT_AND_TRUST_FLAGS, ENCRYPT_AND_SIGN_FLAGS, PausedProcess, create_clinic_database, create_stale_target,
    export_clinic, list_files, list_part_paths, read_clinic_rows,
};
use crate::{
    servers::Engine,
    support::{TestDirectory, tests},
};

fn old_bundle_stays_valid_until_new_one_is_published() {
    let (db, directory) = export_clinic(&ENCRYPT_AND_SIGN_FLAGS);
    let export = [&["export", &db.url, "bundle", "--overwrite"][..], &ENCRYPT_AND_SIGN_FLAGS].concat();
    let read_id = || {
        directory
            .run_ibb(&[&["verify", "bundle", "--json"][..], &DECRYPT_AND_TRUST_FLAGS].concat())
            .assert_success()
            .parse_json()["id"]
            .take()
    };
    let original_id = read_id();
    for failpoint in
        ["kill:part-written", "fail:part-written", "kill:before-manifest", "kill:before-publish", "fail:before-publish"]
    {
        assert_ne!(directory.run_ibb_with_failpoint(failpoint, &export).exit_code, Some(0));
        assert_eq!(read_id(), original_id, "{failpoint}");
    }
    directory.run_ibb_with_failpoint("kill:published", &export).assert_exit_code(137, &[]);
    assert_ne!(read_id(), original_id);
    directory.run_ibb(&export).assert_success();
    assert_eq!(fs::read_dir(directory.join_path("bundle/data")).unwrap().count(), 2);
}

fn running_import_finishes_with_previous_parts() {
    let (db, directory) = export_clinic(&[]);
    let target = create_stale_target(Engine::Sqlite);
    let before = read_clinic_rows(&db);
    let import = PausedProcess::spawn_ibb(
        &directory,
        "before-part-read",
        &["import", "bundle", &target.url, "--mode", "replace"],
    );
    db.run_script("DELETE FROM visits");
    directory.run_ibb(&["export", &db.url, "bundle", "--overwrite"]).assert_success();
    import.resume().assert_success();
    assert_eq!(read_clinic_rows(&target), before);
}

fn overwrite_removes_only_bundle_files() {
    let (db, directory) = export_clinic(&["--format", "bcp"]);
    let bundle_files = list_files(&directory.join_path("bundle"));
    let part = list_part_paths(&directory, "bundle").remove(0);
    assert!(bundle_files.iter().any(|path| path.ends_with("load.sql")));
    let mut unrelated_files = vec!["README.txt".into(), "data/notes.txt".into(), "data/0123456789ab/mine.txt".into()];
    unrelated_files.extend([format!("{part}.bak"), part.replace(".bcp", ".csv")]);
    unrelated_files.iter().for_each(|path| directory.write(&format!("bundle/{path}"), "mine"));
    (0..4).for_each(|_| _ = directory.run_ibb(&["export", &db.url, "bundle", "--overwrite"]).assert_success());
    let remaining_files = list_files(&directory.join_path("bundle"));
    assert!(unrelated_files.iter().all(|path| remaining_files.contains(path)), "{remaining_files:?}");
    assert!(
        bundle_files.iter().all(|path| path == "manifest.json" || !remaining_files.contains(path)),
        "{remaining_files:?}"
    );
}

fn rejects_overwrite_of_non_bundle_directory() {
    let db = create_clinic_database();
    let directory = TestDirectory::new();
    directory.write("photos/cat.jpg", "cat");
    directory.write("site/manifest.json", r#"{"name": "an app"}"#);
    directory.run_ibb(&["export", &db.url, "photos", "--overwrite"]).assert_failure("already_exists", &["other files"]);
    directory
        .run_ibb(&["export", &db.url, "site", "--overwrite"])
        .assert_failure("already_exists", &["will not replace"]);
    assert_eq!(list_files(&directory.join_path("")), ["photos/cat.jpg", "site/manifest.json"]);
    directory.run_ibb(&["export", &db.url, "new", "--overwrite"]).assert_success();
}

tests![
    old_bundle_stays_valid_until_new_one_is_published,
    running_import_finishes_with_previous_parts,
    overwrite_removes_only_bundle_files,
    rejects_overwrite_of_non_bundle_directory,
];

//! A bundle directory on a network share that several machines use.

use std::{collections::HashSet, fs, thread};

use super::{
    DECRYPT_AND_TRUST_FLAGS, ENCRYPT_AND_SIGN_FLAGS, PausedProcess, create_clinic_database, create_stale_target,
    export_clinic, list_files, list_part_paths, read_clinic_rows,
};
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, tests},
};

fn concurrent_imports_do_not_modify_bundle() {
    let (source, directory) = export_clinic(&[]);
    let state = || {
        let paths = list_files(&directory.join_path("bundle")).into_iter().chain([".".into(), "data".into()]);
        let get_modified_time =
            |path: &str| fs::metadata(directory.join_path("bundle").join(path)).unwrap().modified().unwrap();
        paths.map(|path| (get_modified_time(&path), path)).collect::<Vec<_>>()
    };
    let before = state();
    let targets = [Engine::Sqlite; 4].map(create_stale_target);
    thread::scope(|scope| {
        for target in &targets {
            scope.spawn(|| {
                _ = directory.run_ibb(&["import", "bundle", &target.url, "--mode", "replace"]).assert_success()
            });
        }
    });
    targets.iter().for_each(|target| assert_eq!(read_clinic_rows(target), read_clinic_rows(&source)));
    assert_eq!(state(), before);
}

fn rejects_concurrent_export_to_same_directory() {
    let db = create_clinic_database();
    let directory = TestDirectory::new();
    let first = PausedProcess::spawn_ibb(&directory, "before-manifest", &["export", &db.url, "bundle"]);
    for flag in ["--quiet", "--overwrite", "--resume"] {
        directory
            .run_ibb(&["export", &db.url, "bundle", flag])
            .assert_failure("import_in_progress", &["another export is writing"]);
    }
    first.resume().assert_success();
    directory.run_ibb(&["verify", "bundle"]).assert_success();
    assert_eq!(list_files(&directory.join_path("bundle")).len(), 3);
}

fn killed_export_leaves_no_lock_or_stale_files() {
    let db = create_clinic_database();
    let directory = TestDirectory::new();
    directory
        .run_ibb_with_failpoint("kill:before-publish", &["export", &db.url, "bundle", "--format", "bcp"])
        .assert_exit_code(137, &[]);
    directory.run_ibb(&["verify", "bundle"]).assert_failure("invalid_bundle", &["unfinished export"]);
    directory.run_ibb(&["export", &db.url, "bundle"]).assert_success();
    assert_eq!(list_files(&directory.join_path("bundle")).len(), 3);
}

fn part_paths_are_valid_on_windows_for_any_table_name() {
    let names = ["con", "NUL", "a/b", "a\\b", "a:b", "..", "Ä", "ä", "trailing. ", &"long".repeat(80)];
    let script: String = names.iter().map(|name| format!("CREATE TABLE \"{name}\" (id INTEGER);\n")).collect();
    let db = TestDatabase::with_script(Engine::Sqlite, &script);
    let directory = TestDirectory::new();
    directory.run_ibb(&["export", &db.url, "bundle"]).assert_success();
    let paths = HashSet::<_>::from_iter(list_part_paths(&directory, "bundle"));
    assert_eq!(paths.len(), names.len());
    let is_portable = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "/._-".contains(c);
    assert!(paths.iter().all(|path| path.len() < 120 && path.chars().all(is_portable)), "{paths:?}");
    directory.run_ibb(&["verify", "bundle"]).assert_success();
}

fn signed_bundle_verifies_after_text_mode_copy() {
    let (_, directory) = export_clinic(&ENCRYPT_AND_SIGN_FLAGS);
    for path in list_files(&directory.join_path("")).iter().filter(|path| !path.ends_with(".age")) {
        directory.write(path, format!("\u{feff}{}", directory.read(path).replace('\n', "\r\n")));
    }
    ["Thumbs.db", "data/desktop.ini", "._manifest.json"]
        .iter()
        .for_each(|name| directory.write(&format!("bundle/{name}"), "x"));
    directory
        .run_ibb(&[&["verify", "bundle"][..], &DECRYPT_AND_TRUST_FLAGS].concat())
        .assert_exit_code(0, &["5 rows", "(trusted)"]);
}

tests![
    concurrent_imports_do_not_modify_bundle,
    rejects_concurrent_export_to_same_directory,
    killed_export_leaves_no_lock_or_stale_files,
    part_paths_are_valid_on_windows_for_any_table_name,
    signed_bundle_verifies_after_text_mode_copy,
];

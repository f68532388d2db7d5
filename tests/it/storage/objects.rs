//! Bundles on a real S3 server.

use std::collections::HashSet;

use super::{
    DECRYPT_AND_TRUST_FLAGS, ENCRYPT_AND_SIGN_FLAGS, PausedProcess, create_clinic_database, create_resumable_source,
    create_stale_target, list_files, read_clinic_rows,
    s3::{S3Location, SECRET_ACCESS_KEY},
};
use crate::{
    servers::Engine,
    support::{CommandOutput, tests},
};

fn imports_encrypted_s3_bundle_into_two_targets_unless_corrupt() {
    let s3 = S3Location::new();
    let source = create_clinic_database();
    let targets = [Engine::Sqlite, Engine::Postgres].map(create_stale_target);
    s3.run_ibb(&["keygen"]).assert_success();
    s3.run_ibb(&[&["export", &source.url, &s3.url][..], &ENCRYPT_AND_SIGN_FLAGS].concat()).assert_success();
    let import = ["import", &s3.url, &targets[0].url, &targets[1].url, "--mode", "replace", "--verify"];
    let import = [&import[..], &DECRYPT_AND_TRUST_FLAGS].concat();
    let state = || targets.each_ref().map(|db| (read_clinic_rows(db), db.dump_schema()));
    let before = state();
    assert_eq!(s3.list_files().len(), 5);
    for path in s3.list_files() {
        let original = s3.get_object(&path);
        let mut flipped = s3.get_object(&path);
        flipped[original.len() / 2] ^= 1;
        s3.put_object(&path, flipped);
        s3.run_ibb(&import).assert_failure("invalid_bundle|invalid_signature", &[]);
        assert_eq!(state(), before, "{path}");
        s3.put_object(&path, original);
    }
    s3.run_ibb(&import).assert_success();
    targets.iter().for_each(|target| assert_eq!(read_clinic_rows(target), read_clinic_rows(&source)));
    assert_eq!(list_files(&s3.directory.join_path("")).len(), 4, "only the keys are on disk");
}

fn bundle_layout_is_identical_locally_and_in_s3() {
    let s3 = S3Location::new();
    let db = create_clinic_database();
    s3.run_ibb(&["export", &db.url, &format!("{}/", s3.url)]).assert_success();
    s3.list_files().iter().for_each(|path| s3.directory.write(&format!("copy/{path}"), s3.get_object(path)));
    s3.run_ibb(&["verify", "copy"]).assert_exit_code(0, &["5 rows"]);
    s3.run_ibb(&["compare", &s3.url, &db.url]).assert_success();
}

fn overwrite_keeps_previous_bundle_and_unrelated_objects() {
    let s3 = S3Location::new();
    let db = create_clinic_database();
    s3.run_ibb(&["export", &db.url, &s3.url]).assert_success();
    s3.run_ibb(&["export", &db.url, &s3.url]).assert_failure("already_exists", &["already contains a bundle"]);
    s3.put_object("notes.txt", b"mine".into());
    (0..3).for_each(|_| _ = s3.run_ibb(&["export", &db.url, &s3.url, "--overwrite"]).assert_success());
    let runs: HashSet<_> = s3.list_files().iter().filter_map(|path| Some(path.split('/').nth(1)?.to_owned())).collect();
    assert_eq!(runs.len(), 2);
    assert_eq!(s3.get_object("notes.txt"), b"mine");
    s3.run_ibb(&["verify", &s3.url]).assert_success();
}

fn concurrent_exports_publish_only_first_to_finish() {
    let db = create_resumable_source();
    for (failpoint, flag) in
        [("before-manifest", "--quiet"), ("before-publish", "--quiet"), ("piece-exported", "--resume")]
    {
        let s3 = S3Location::new();
        let export = ["export", &db.url, &s3.url, "--consistency", "none", "--json", flag];
        let paused_export = PausedProcess::spawn_command(s3.build_command(&export), failpoint);
        let id = s3.run_ibb(&export).assert_success().parse_json()["id"].take();
        paused_export.resume().assert_failure("concurrent_change", &["another"]);
        assert_eq!(s3.run_ibb(&["verify", &s3.url, "--json"]).assert_success().parse_json()["id"], id);
    }
}

fn killed_export_resumes() {
    let s3 = S3Location::new();
    let db = create_resumable_source();
    let export = ["export", &db.url, &s3.url, "--consistency", "none", "--resume", "--jobs", "1"];
    CommandOutput::from_command(s3.build_command(&export).env("IBB_FAILPOINT", "kill:part-written:2"))
        .assert_exit_code(137, &[]);
    let initial_files = s3.list_files();
    s3.run_ibb(&export).assert_exit_code(0, &["resuming"]);
    s3.run_ibb(&["verify", &s3.url]).assert_exit_code(0, &["6,000 rows"]);
    assert_eq!(s3.list_files().len(), 3);
    assert_eq!(s3.list_files().iter().filter(|path| initial_files.contains(path)).count(), 1);
}

fn s3_errors_name_cause_and_omit_secret() {
    let s3 = S3Location::new();
    let db = create_clinic_database();
    s3.run_ibb(&["verify", &s3.url]).assert_failure("not_found", &["directory does not exist"]);
    let failures = [
        (
            CommandOutput::from_command(
                s3.build_command(&["export", &db.url, &s3.url])
                    .env("AWS_SECRET_ACCESS_KEY", format!("{SECRET_ACCESS_KEY}2")),
            ),
            "permission_denied",
            "403",
        ),
        (
            s3.run_ibb(&["export", &db.url, &format!("s3://tester:{SECRET_ACCESS_KEY}@bundles/x")]),
            "invalid_connection_string",
            "AWS_",
        ),
        (
            s3.run_ibb(&["inspect", &format!("s3://bundles/x?key={SECRET_ACCESS_KEY}")]),
            "invalid_connection_string",
            "AWS_",
        ),
        (
            s3.run_ibb(&["export", &db.url, &format!("s4://tester:{SECRET_ACCESS_KEY}@bundles/x")]),
            "invalid_connection_string",
            "must begin with s3://",
        ),
    ];
    for (output, expected_code, expected_message) in failures {
        assert!(
            !output.assert_failure(expected_code, &[expected_message]).stderr.contains(SECRET_ACCESS_KEY),
            "{}",
            output.stderr
        );
    }
    assert_eq!(list_files(&s3.directory.join_path("")), [""; 0]);
}

tests![
    imports_encrypted_s3_bundle_into_two_targets_unless_corrupt,
    bundle_layout_is_identical_locally_and_in_s3,
    overwrite_keeps_previous_bundle_and_unrelated_objects,
    concurrent_exports_publish_only_first_to_finish,
    killed_export_resumes,
    s3_errors_name_cause_and_omit_secret,
];

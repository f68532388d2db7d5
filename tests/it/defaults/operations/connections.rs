//! Connections that are lost while the server keeps their sessions.

use super::proxy::DisconnectingProxy;
use crate::{
    conformance::{build_import_arguments, export_bundle, import_bundle},
    servers::{Engine::Postgres, TestDatabase},
    support::{PausedProcess, tests},
};

const TABLE: &str = "CREATE TABLE item (id int PRIMARY KEY)";

fn create_database(id: u32) -> TestDatabase {
    TestDatabase::with_script(Postgres, &format!("{TABLE};\nINSERT INTO item VALUES ({id})"))
}

fn retries_each_phase_although_stale_session_holds_locks() {
    let directory = export_bundle(&create_database(2));
    for (flags, request_text) in [
        ("--mode replace", "indisunique"),
        ("--mode replace", "DELETE FROM ONLY \"public\".\"item\""),
        ("--mode replace", "COPY \"public\".\"item\""),
        ("--mode replace", "<> 'held'"),
        ("--mode replace --atomic", "COPY \"public\".\"item\""),
        ("--mode sync", "= 'held'"),
        ("--mode sync", "COMMIT"),
    ] {
        let target = create_database(1);
        let schema = target.dump_schema();
        let proxy = DisconnectingProxy::start(&target);
        proxy.disconnect_on(request_text);
        let arguments = ["import", "bundle", &proxy.url, "--jobs", "1", "--lock-timeout", "20s"];
        let result = directory.run_ibb(&Vec::from_iter(arguments.into_iter().chain(flags.split(' '))));
        assert!(result.stderr.contains("again after"), "no retry at {request_text}: {}", result.stderr);
        result.assert_success();
        assert_eq!(target.read_rows("item"), ["2"], "{flags} at {request_text}");
        assert_eq!(target.dump_schema(), schema);
    }
}

fn holds_import_lock_after_reconnecting() {
    let directory = export_bundle(&create_database(2));
    let target = create_database(1);
    let proxy = DisconnectingProxy::start(&target);
    proxy.disconnect_on("COPY \"public\".\"item\"");
    let paused = PausedProcess::spawn_ibb(
        &directory,
        "before-end",
        &["import", "bundle", &proxy.url, "--mode", "replace", "--jobs", "1"],
    );
    directory.run_ibb(&["recover", &target.url]).assert_failure("import_in_progress", &["another ibb"]);
    paused.resume().assert_success();
}

fn reports_stalled_session_with_terminate_command() {
    let directory = export_bundle(&create_database(2));
    let target = create_database(1);
    let stalled =
        PausedProcess::spawn_ibb(&directory, "part-sent", &build_import_arguments(&target, "--mode replace --jobs 1"));
    let pid = &target.query_rows("SELECT DISTINCT pid FROM pg_locks WHERE relation = '_ibb_journal'::regclass AND database = (SELECT oid FROM pg_database WHERE datname = current_database())")[0];
    let command = format!("SELECT pg_terminate_backend({pid})");
    import_bundle(&directory, &target, "--mode replace").assert_failure("import_in_progress", &[&command]);
    import_bundle(&directory, &target, "--mode replace --resume")
        .assert_failure("import_in_progress", &[&command, "idle in transaction"]);
    directory.run_ibb(&["recover", &target.url]).assert_failure("import_in_progress", &[&command]);

    target.run_script(&command);
    import_bundle(&directory, &target, "--mode replace --resume").assert_success();
    assert_eq!(target.read_rows("item"), ["2"]);
    stalled.kill();
}

fn reports_session_that_locks_journal_without_import_lock() {
    let directory = export_bundle(&create_database(2));
    let target = create_database(1);
    directory
        .run_ibb_with_failpoint("kill:emptied", &build_import_arguments(&target, "--mode replace"))
        .assert_exit_code(137, &[]);
    let mut worker = target.connect();
    worker.execute("BEGIN; DELETE FROM _ibb_journal WHERE id LIKE 'part:%'").unwrap();
    let pid = worker.query_count("SELECT pg_backend_pid()").unwrap();
    import_bundle(&directory, &target, "--mode replace --resume --lock-timeout 1s")
        .assert_failure("lock_timeout", &[&format!("pg_terminate_backend({pid})")]);
}

tests![
    retries_each_phase_although_stale_session_holds_locks,
    holds_import_lock_after_reconnecting,
    reports_stalled_session_with_terminate_command,
    reports_session_that_locks_journal_without_import_lock,
];

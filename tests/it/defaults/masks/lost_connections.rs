//! An export continues after a lost connection only within its snapshot.

use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, PausedProcess, TestDirectory, tests},
};

/// Each table is too large to share a round trip with the others.
fn create_source() -> TestDatabase {
    let create_table = |name| {
        format!("CREATE TABLE {name} AS SELECT i AS id, md5(i::text) AS code FROM generate_series(1, 6000) i;\n")
    };
    TestDatabase::with_script(Engine::Postgres, &(["a", "b", "c", "d"].map(create_table).concat() + "ANALYZE"))
}

/// Pauses the export, deletes all rows, and terminates its sessions from the `first_index`th oldest on.
fn export_with_terminated_sessions(
    db: &TestDatabase,
    directory: &TestDirectory,
    flags: &[&str],
    first_index: usize,
) -> CommandOutput {
    let export =
        PausedProcess::spawn_ibb(directory, "before-transfer", &[&["export", &db.url, "bundle"], flags].concat());
    let terminated = db.query_rows(&format!(
        "SELECT pg_terminate_backend(pid, 60000) FROM (SELECT pid FROM pg_stat_activity WHERE datname = current_database() \
         AND backend_type = 'client backend' AND pid <> pg_backend_pid() ORDER BY backend_start OFFSET {first_index}) s"
    ));
    assert!(!terminated.is_empty());
    db.run_script("DELETE FROM a WHERE id > 1;\nDELETE FROM b WHERE id > 1;\nDELETE FROM c WHERE id > 1;\nDELETE FROM d WHERE id > 1");
    export.resume()
}

fn lost_connection_is_replaced_within_snapshot() {
    let directory = TestDirectory::new();
    export_with_terminated_sessions(&create_source(), &directory, &["--jobs", "2"], 1)
        .assert_exit_code(0, &["retrying"]);
    directory.run_ibb(&["verify", "bundle"]).assert_exit_code(0, &["24,000 rows"]);
}

fn export_without_snapshot_reconnects() {
    let directory = TestDirectory::new();
    let flags = ["--jobs", "1", "--consistency", "none"];
    export_with_terminated_sessions(&create_source(), &directory, &flags, 0).assert_exit_code(0, &["retrying"]);
    directory.run_ibb(&["verify", "bundle"]).assert_exit_code(0, &["4 rows"]);
}

fn export_stops_when_snapshot_is_lost() {
    let directory = TestDirectory::new();
    export_with_terminated_sessions(&create_source(), &directory, &["--jobs", "2"], 0)
        .assert_failure("connection_failed", &["snapshot", "again"]);
    assert!(!directory.join_path("bundle").exists());
}

tests![
    lost_connection_is_replaced_within_snapshot,
    export_without_snapshot_reconnects,
    export_stops_when_snapshot_is_lost
];

//! An export reads the objects that it planned, completely and from one consistent snapshot.

use ibb::testing::{
    engine::{ReadRequest, Source},
    schema::{Consistency, Table},
};
use serde_json::json;

use crate::{
    mssql::{
        live::{copy_database, create_database},
        mock_server::{MockServer, encode_done, encode_metadata},
        parser::{assert_contains, assert_not_contains, assert_parses},
        statements::{begin_snapshot, find_table},
    },
    servers::mssql::is_babelfish,
    support::{PausedProcess, TestDirectory, require_env, tests},
};

fn rename_during_export_fails() {
    let table_rename = "EXEC sp_rename 't', 'retired', 'OBJECT';\nEXEC sp_rename 'excluded', 't', 'OBJECT'";
    let column_rename = "EXEC sp_rename 't.note', 'retired', 'COLUMN';\nEXEC sp_rename 't.secret', 'note', 'COLUMN'";
    let mut cases = vec![(table_rename, "none"), (table_rename, "snapshot"), (column_rename, "none")];
    // Babelfish's COL_NAME returns the name as of the snapshot.
    if !is_babelfish(&require_env("IBB_TEST_MSSQL_URL")) {
        cases.push((column_rename, "snapshot"));
    }
    for (rename, consistency) in cases {
        let source = create_database(
            "CREATE TABLE a_first (n int);
             CREATE TABLE t (note varchar(20), secret varchar(20));
             CREATE TABLE excluded (note varchar(20), secret varchar(20));
             INSERT INTO a_first VALUES (1);
             INSERT INTO t VALUES ('public', 'classified');
             INSERT INTO excluded VALUES ('classified', 'classified')",
        );
        let directory = TestDirectory::new();
        directory.write("ibb.toml", "[export.tables.t]\nskip_columns = [\"secret\"]\n");
        let options = ["--jobs", "1", "--exclude", "excluded", "--consistency", consistency];
        let export = PausedProcess::spawn_ibb(
            &directory,
            "part-written",
            &[&["export", &source.url, "bundle"], &options[..]].concat(),
        );
        source.run_script(rename);
        export.resume().assert_failure("concurrent_change", &["cannot export dbo.t"]);
        assert!(!directory.join_path("bundle/manifest.json").exists());
    }
}

fn unusual_names_pass_the_identity_check() {
    let long_name = "c".repeat(100);
    copy_database(&create_database(&format!(
        "CREATE SCHEMA [My Schema];
         CREATE TABLE [My Schema].[100% é] ([Mixed Case] int, [a.b] int, [{long_name}] int);
         INSERT INTO [My Schema].[100% é] VALUES (1, 2, 3)"
    )));
}

/// Returns the batch that reads the first column of `table`.
fn read_first_column(server: &MockServer, source: &mut dyn Source, table: &Table) -> String {
    server.add_reply("SELECT [Id] FROM", [encode_metadata(&[("Id", &[0x26, 4])]), encode_done(0)].concat());
    source.read(&ReadRequest::from_table(table, &table.columns[..1]), &mut |_| Ok(())).unwrap();
    server.get_batches().pop().unwrap()
}

fn identity_is_checked_before_and_after_read() {
    let server = MockServer::start();
    let (mut source, snapshot) = begin_snapshot(&server, Consistency::None);
    let mut snapshot_connection = source.open_snapshot_connection().unwrap().unwrap();

    let batch = read_first_column(&server, &mut *snapshot_connection, find_table(&snapshot.catalog, "Customer"));
    let (before, after) = batch.split_once("SELECT [Id] FROM").unwrap();
    for sql in [before, after] {
        let expected =
            "OBJECT_SCHEMA_NAME(1) = N'dbo' AND OBJECT_NAME(1) = N'Customer' AND COL_NAME(1, 1) = N'Id' THEN";
        assert!(sql.contains(expected), "{batch}");
    }
    assert_parses("2012", &[batch]);
}

fn reader_checks_that_the_lock_holder_exists() {
    let server = MockServer::start();
    server
        .add_result_set("sp_getapplock N'ibb session", json!([{ "label": "session", "status": 0, "session_id": 57 }]));
    let (mut source, snapshot) = begin_snapshot(&server, Consistency::Lock);
    let registration = server.get_batches().into_iter().find(|sql| sql.contains("ibb session")).unwrap();
    let lock_name = registration.split('\'').nth(1).unwrap();
    let mut snapshot_connection = source.open_snapshot_connection().unwrap().unwrap();

    let batch = [read_first_column(&server, &mut *snapshot_connection, find_table(&snapshot.catalog, "Customer"))];
    assert_contains(&batch, &[&format!("APPLOCK_TEST('public', N'{lock_name}', 'Exclusive', 'Session') = 0")]);
    assert_parses("2012", &batch);
}

fn replica_rejects_lock_consistency_and_does_not_suggest_it() {
    let secondary = json!({ "name": "shop", "lock_view": -1, "updateability": "READ_ONLY" });
    let azure_database = json!({ "name": "shop", "lock_view": -1, "is_read_only": 1, "edition": 5 });
    for database in [secondary, azure_database] {
        let server = MockServer::start();
        server.edit_views(|views| views["database"] = json!([database]));
        let directory = TestDirectory::new();
        directory
            .run_ibb(&["export", &server.get_url(), "bundle", "--consistency", "lock"])
            .assert_failure("snapshot_unavailable", &["read-only replica"]);
        assert_not_contains(&server.get_batches(), &["TABLOCK"]);
        let output = directory.run_ibb(&["export", &server.get_url(), "bundle"]);
        output.assert_failure("snapshot_unavailable", &["ALLOW_SNAPSHOT_ISOLATION ON, once on the primary"]);
        assert!(!output.stderr.contains("--consistency lock"), "{}", output.stderr);

        server.edit_views(|views| views["database"][0]["snapshot_isolation_state"] = 1.into());
        assert!(begin_snapshot(&server, Consistency::Snapshot).0.open_snapshot_connection().unwrap().is_none());
        assert_contains(&server.get_batches(), &["ISOLATION LEVEL SNAPSHOT"]);
    }
}

fn history_of_a_memory_optimized_table_includes_staged_versions() {
    let server = MockServer::start();
    server.edit_views(|views| views["tables"][2]["is_memory_optimized"] = 1.into());
    let (mut source, snapshot) = begin_snapshot(&server, Consistency::None);

    let batch = [read_first_column(&server, &mut *source, find_table(&snapshot.catalog, "PriceHistory"))];
    let expected =
        ["FROM [dbo].[Price] FOR SYSTEM_TIME ALL WHERE [To] <", "FROM [dbo].[PriceHistory] WHERE [From] >= [To]"];
    assert_contains(&batch, &expected);
    assert_parses("2016", &batch);

    let arguments = ["export", &server.get_url(), "bundle", "--table", "PriceHistory"];
    TestDirectory::new()
        .run_ibb(&arguments)
        .assert_failure("snapshot_unavailable", &["dbo.PriceHistory", "--consistency none"]);
    server.edit_views(|views| views["privileges"][2]["SELECT"] = 0.into());
    TestDirectory::new().run_ibb(&arguments).assert_failure("permission_denied", &["GRANT SELECT ON [dbo].[Price] TO"]);
}

tests![
    rename_during_export_fails,
    unusual_names_pass_the_identity_check,
    identity_is_checked_before_and_after_read,
    reader_checks_that_the_lock_holder_exists,
    replica_rejects_lock_consistency_and_does_not_suggest_it,
    history_of_a_memory_optimized_table_includes_staged_versions,
];

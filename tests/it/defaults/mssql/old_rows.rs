//! A `replace` keeps the old rows when a constraint that a trial load cannot check rejects the new ones.

use serde_json::json;

use crate::{
    conformance::{export_bundle, import_bundle},
    mssql::{
        imports,
        live::create_database,
        microsoft::create_sql_server_database,
        mock_server::{MockServer, encode_done, encode_message, encode_metadata},
        parser::{assert_contains, assert_not_contains, assert_parses},
    },
    servers::{Engine, TestDatabase},
    support::{TestDirectory, tests},
};

/// Runs a `replace` that must fail with `expected_error`, and checks that it rolls back the removal of the old rows.
#[track_caller]
fn assert_rolls_back(server: &MockServer, directory: &TestDirectory, expected_code: &str, expected_error: &str) {
    server.add_result_set("SELECT COUNT(*) FROM [dbo].[_ibb_journal] WHERE [attempt]", json!([{ "rows": 1 }]));
    directory
        .run_ibb(&["import", "bundle", &server.get_url(), "--mode", "replace"])
        .assert_failure(expected_code, &[expected_error, "unchanged"]);
    let batches = server.get_batches();
    let delete_index = batches.iter().position(|sql| sql.contains("DELETE FROM [dbo].[t]")).unwrap();
    assert_contains(&batches[delete_index..], &["ROLLBACK TRANSACTION"]);
    assert_not_contains(&batches[delete_index..], &["COMMIT TRANSACTION"]);
    assert_parses("2017", &batches);
}

fn export_table(columns: &str, rows: &str) -> TestDirectory {
    export_bundle(&TestDatabase::with_script(
        Engine::Sqlite,
        &format!("CREATE TABLE t ({columns});\nINSERT INTO t VALUES {rows}"),
    ))
}

fn indexed_view_error_rolls_back() {
    let server = imports::start_server(1);
    server.edit_views(|views| {
        views["indexed_views"] = json!([{ "name": "totals", "definition": "SELECT n FROM dbo.t" }]);
    });
    server.add_reply(
        "INSERT BULK [dbo].[t]",
        encode_message(2601, 14, "Cannot insert duplicate key row in object 'dbo.totals'"),
    );
    assert_rolls_back(&server, &export_table("n INTEGER NOT NULL", "(1), (1)"), "unique_violation", "dbo.totals");
}

fn indexed_view_on_another_table_needs_no_transaction() {
    let server = imports::start_server(1);
    let directory = export_table("n INTEGER NOT NULL", "(1), (2)");
    for (definition, is_atomic) in
        [(json!("SELECT n FROM dbo.other"), false), (json!("SELECT n FROM dbo.[T]"), true), (json!(null), true)]
    {
        server.edit_views(|views| views["indexed_views"] = json!([{ "name": "totals", "definition": definition }]));
        let result = directory.run_ibb(&["import", "bundle", &server.get_url(), "--mode", "replace", "--dry-run"]);
        assert_eq!(result.assert_success().stdout.contains("indexed view totals"), is_atomic, "{}", result.stdout);
    }
}

fn history_consistency_error_rolls_back() {
    // `t` is the history table of `price`, which is not imported.
    let server = imports::start_server(1);
    server.edit_views(|views| {
        let table = json!({ "object_id": 2, "schema_name": "dbo", "name": "price", "history_table_id": 1 });
        views["tables"].as_array_mut().unwrap().push(table);
        for (name, id) in [("since", 1), ("until", 2)] {
            views["columns"].as_array_mut().unwrap().push(json!({
                "object_id": 2, "column_id": id, "name": name, "user_type_id": 42, "generated_always_type": id,
            }));
        }
    });
    server.add_reply(
        "DATA_CONSISTENCY_CHECK = ON",
        encode_message(13573, 16, "history table contains overlapping records"),
    );
    assert_rolls_back(
        &server,
        &export_table("n INTEGER NOT NULL", "(1), (2)"),
        "constraint_violation",
        "overlapping records",
    );
}

fn function_check_error_rolls_back() {
    let server = imports::start_server(1);
    server.edit_views(|views| {
        views["checks"] =
            json!([{ "parent_object_id": 1, "name": "known", "definition": "([dbo].[is_known]([n])=(1))" }]);
    });
    let temp_table_columns = encode_metadata(&[("n", &[0x26, 4]), ("_ibb_row", &[0x26, 8])]);
    server.add_reply("TOP (0) [n], [_ibb_row]", [temp_table_columns, encode_done(0)].concat());
    server.add_reply(
        "WITH CHECK CHECK CONSTRAINT [known]",
        encode_message(547, 16, "conflicted with the CHECK constraint"),
    );
    assert_rolls_back(
        &server,
        &export_table("n INTEGER NOT NULL", "(1), (2)"),
        "constraint_violation",
        "CHECK constraint",
    );
}

fn duplicate_key_in_an_indexed_view_keeps_the_old_rows() {
    let target = create_sql_server_database(
        "CREATE TABLE t (n int NOT NULL);
        CREATE VIEW numbers WITH SCHEMABINDING AS SELECT n FROM dbo.t;
        CREATE UNIQUE CLUSTERED INDEX numbers_key ON numbers (n);
        INSERT INTO t VALUES (50)",
    );
    import_bundle(&export_table("n INTEGER NOT NULL", "(1), (1)"), &target, "--mode replace")
        .assert_failure("unique_violation", &["numbers_key"]);
    assert_eq!(target.read_rows("t"), ["50"]);
}

fn overlapping_history_keeps_the_old_rows() {
    let target = create_sql_server_database(
        "CREATE TABLE price (id int PRIMARY KEY,
            since datetime2 GENERATED ALWAYS AS ROW START, until datetime2 GENERATED ALWAYS AS ROW END,
            PERIOD FOR SYSTEM_TIME (since, until)) WITH (SYSTEM_VERSIONING = ON (HISTORY_TABLE = dbo.history));
        INSERT INTO price (id) VALUES (50);
        DELETE FROM price",
    );
    let source = create_database(
        "CREATE TABLE history (id int NOT NULL, since datetime2 NOT NULL, until datetime2 NOT NULL);
        INSERT INTO history VALUES (1, '2020-01-01', '2020-03-01'), (1, '2020-02-01', '2020-04-01')",
    );
    import_bundle(&export_bundle(&source), &target, "--mode replace")
        .assert_failure("constraint_violation", &["system versioning", "unchanged"]);
    assert_eq!(target.query_rows("SELECT id FROM history"), ["50"]);
}

tests![
    indexed_view_error_rolls_back,
    indexed_view_on_another_table_needs_no_transaction,
    history_consistency_error_rolls_back,
    function_check_error_rolls_back,
    duplicate_key_in_an_indexed_view_keeps_the_old_rows,
    overlapping_history_keeps_the_old_rows,
];

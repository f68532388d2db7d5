//! End-to-end imports into a mock server, to check the T-SQL that engine-independent code generates.

use serde_json::{Value, json};

use super::{
    mock_server::{MockServer, NVARCHAR, encode_done, encode_message, encode_metadata, encode_row_count, encode_utf16},
    parser::{assert_contains, assert_parses},
};
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, tests},
};

/// Each column's name, type in the catalog, and TYPE_INFO. Only a history table has the last three.
const COLUMNS: [(&str, u8, &[u8]); 6] = [
    ("n", 56, INT),
    ("code", 231, &NVARCHAR),
    ("boss", 56, INT),
    ("valid_from", 42, &[0x2a, 6]),
    ("valid_to", 42, &[0x2a, 6]),
    ("row_hash", 231, &NVARCHAR),
];
const INT: &[u8] = &[0x26, 4];
/// The target's rows, as `n` and `code`.
const TARGET_ROWS: [(i32, &str); 2] = [(1, "a"), (2, "b")];

/// Bundles of `OLD` as `old`, and as `new` with one row each inserted, updated and deleted.
pub fn export_bundles() -> TestDirectory {
    let table = "CREATE TABLE t (n INTEGER PRIMARY KEY, code VARCHAR(40), boss INTEGER)";
    let source = TestDatabase::with_script(Engine::Sqlite, table);
    let directory = TestDirectory::new();
    source.insert_rows("t", TARGET_ROWS.map(|(n, code)| format!("{n}, '{code}', NULL")));
    directory.run_ibb(&["export", &source.url, "old"]).assert_success();
    source.run_script("DELETE FROM t;\nINSERT INTO t VALUES (1, 'b', 3), (3, 'c', NULL)");
    directory.run_ibb(&["export", &source.url, "new"]).assert_success();
    directory
}

/// Builds the reply to a `SELECT` from `t`, from a temporary table with its columns, or from a table of text columns.
fn build_select_reply(sql: &str, column_count: usize) -> Vec<u8> {
    let names = sql.split(" FROM ").next().unwrap().split(['[', ']']).skip(1).step_by(2);
    let column_type = |name: &str| {
        let matches_name =
            |column_index: &usize| name == COLUMNS[*column_index].0 || name == format!("_ibb_{column_index}");
        (0..column_count).find(matches_name).map_or(&NVARCHAR[..], |column_index| COLUMNS[column_index].2)
    };
    let columns: Vec<_> = names.map(|name| (name, column_type(name))).collect();
    let mut reply = encode_metadata(&columns);
    let rows = if sql.contains(" AS [t]") { &TARGET_ROWS[..] } else { &[] };
    for (n, code) in rows {
        reply.push(0xd1);
        reply.extend(columns.iter().flat_map(|&(name, column_type)| match name {
            "n" => [&[4][..], &n.to_le_bytes()].concat(),
            "code" => [vec![2, 0], encode_utf16(code)].concat(),
            _ if column_type == NVARCHAR => vec![0xff; 2],
            _ => vec![0],
        }));
    }
    [reply, encode_done(0)].concat()
}

/// Starts a mock server whose only table is `t`, without keys. Each DML statement reports one affected row.
pub fn start_server(column_count: usize) -> MockServer {
    let server = MockServer::start();
    let column = |(column_index, (name, column_type, _)): (usize, &(&str, u8, _))| {
        json!({
            "object_id": 1, "column_id": column_index + 1, "name": name, "user_type_id": column_type, "max_length": 80, "scale": 6,
            "is_nullable": u8::from(column_index > 0),
        })
    };
    server.edit_views(|views| {
        let retained_views = ["database", "settings", "login", "schemas", "types"];
        views.as_object_mut().unwrap().retain(|view, _| retained_views.contains(&view.as_str()));
        views["tables"] = json!([{ "object_id": 1, "schema_name": "dbo", "name": "t" }]);
        views["columns"] = COLUMNS[..column_count].iter().enumerate().map(column).collect::<Value>();
    });
    ["SELECT [", "SELECT TOP (0) "]
        .iter()
        .for_each(|start| server.add_reply_handler(start, move |sql| build_select_reply(sql, column_count)));
    ["INSERT INTO ", "UPDATE [", "DELETE FROM "].iter().for_each(|verb| server.add_reply(verb, encode_row_count(1)));
    server.add_reply("UPDATE [#", encode_row_count(0));
    server.add_result_set("SELECT COUNT", json!([{ "rows": 0 }]));
    server.add_result_set("SELECT (SELECT ", json!([{ "rows": 2 }]));
    server.add_result_set("XACT_STATE", json!([{ "state": 1 }]));
    server
}

/// Makes `n` an identity and the primary key, `code` unique, and `boss` refer to `n`.
fn add_keys(server: MockServer) -> MockServer {
    server.edit_views(|views| {
        views["columns"][0]["is_identity"] = 1.into();
        views["identities"] = json!([{ "object_id": 1, "last_value": 2 }]);
        views["indexes"] = json!([
            { "object_id": 1, "index_id": 1, "name": "p", "type": 1, "type_desc": "CLUSTERED", "is_unique": 1, "is_primary_key": 1 },
            { "object_id": 1, "index_id": 2, "name": "u", "type": 2, "type_desc": "NONCLUSTERED", "is_unique": 1 },
        ]);
        views["index_columns"] =
            [1, 2].map(|id| json!({ "object_id": 1, "index_id": id, "column_id": id, "key_ordinal": 1 })).into();
        views["foreign_keys"] = json!([{
            "object_id": 9, "name": "f", "parent_object_id": 1, "referenced_object_id": 1, "delete_referential_action_desc": "CASCADE",
        }]);
        views["foreign_key_columns"] =
            json!([{ "constraint_object_id": 9, "parent_column_id": 3, "referenced_column_id": 1 }]);
    });
    server
}

#[track_caller]
fn assert_sends(server: &MockServer, directory: &TestDirectory, arguments: &[&str], expected: &[&str]) {
    let output = directory.run_ibb(&[&["import", arguments[0], &server.get_url()], &arguments[1..]].concat());
    assert!(output.exit_code == Some(0), "{}\n{}", output.stderr, server.get_batches().join("\n"));
    assert_contains(&server.get_batches(), expected);
    assert_parses("2012", &server.get_batches());
}

fn sync_statements_parse() {
    let directory = export_bundles();
    let sync = ["new", "--mode", "sync"];
    let changes =
        ["DELETE FROM [dbo].[t] WHERE EXISTS", "UPDATE [dbo].[t] SET [code] = ibb_s.", "INSERT INTO [dbo].[t] ("];
    assert_sends(&start_server(3), &directory, &sync, &[&changes[..], &["GROUP BY [t].[n] HAVING"]].concat());

    // The update and the placeholder update both violate the unique index, so the conflicting row is reinserted.
    let keyed_server = add_keys(start_server(3));
    keyed_server.add_reply("UPDATE [dbo].[t]", encode_message(2601, 14, "Cannot insert duplicate key row"));
    keyed_server.add_result_set("SELECT COUNT_BIG(*) FROM [dbo].[t] WHERE EXISTS", json!([{ "rows": 1 }]));
    let mut reinserted_counts = 1..2;
    keyed_server
        .add_reply_handler("[_ibb_mark] = '5'", move |_| encode_row_count(reinserted_counts.next().unwrap_or(0)));
    let expected = ["SET IDENTITY_INSERT [dbo].[t] ON", "NOT EXISTS", "ROLLBACK TRANSACTION ibb", "= '5'", "RESEED"];
    assert_sends(&keyed_server, &directory, &sync, &[&changes[..], &expected].concat());
}

fn delta_statements_parse() {
    let directory = export_bundles();
    directory.run_ibb(&["delta", "old", "new", "delta"]).assert_success();
    assert_sends(
        &add_keys(start_server(3)),
        &directory,
        &["delta"],
        &[" AS [t] WHERE (EXISTS", "UPDATE [dbo].[t] SET"],
    );
}

fn history_statements_parse() {
    let server = start_server(6);
    server.add_reply("SET [valid_to]", encode_row_count(2));
    let expected = ["UPDATE [dbo].[t] SET [valid_to] = (SELECT MAX(", "CREATE TABLE [dbo].[_ibb_history]"];
    assert_sends(&server, &export_bundles(), &["new", "--mode", "history"], &expected);
}

fn loads_tables_of_indexed_view_serially() {
    let source = TestDatabase::new(Engine::Sqlite);
    let directory = TestDirectory::new();
    let server = start_server(1);
    let tables = ["a", "b", "c", "d"];
    for table in tables {
        source.run_script(&format!("CREATE TABLE {table} (n INTEGER NOT NULL);\nINSERT INTO {table} VALUES (1), (2)"));
    }
    directory.run_ibb(&["export", &source.url, "bundle"]).assert_success();
    server.edit_views(|views| {
        views["tables"] = tables.map(|name| json!({ "object_id": name, "schema_name": "dbo", "name": name })).into();
        views["columns"] = tables.map(|name| json!({ "object_id": name, "name": "n", "user_type_id": 56 })).into();
        views["indexed_views"] = json!([{ "definition": "SELECT 1 FROM dbo.a, dbo.[b], dbo.C, dbo.d" }]);
    });
    server.add_result_set("SELECT COUNT(*) FROM [dbo].[_ibb_journal] WHERE [attempt]", json!([{ "rows": 1 }]));
    // A `replace` would run in one transaction, so this inserts into empty tables.
    server.add_result_set("SELECT (SELECT TOP (1) 1 ", json!([{ "a": null, "b": null, "c": null, "d": null }]));
    let arguments = ["bundle", "--mode", "insert", "--jobs", "4"];
    assert_sends(&server, &directory, &arguments, &["INSERT BULK [dbo].[a]", "INSERT BULK [dbo].[d]"]);
    let transaction_statements: Vec<_> =
        server.get_batches().into_iter().filter(|sql| sql.ends_with(" TRANSACTION")).collect();
    assert!(
        transaction_statements.chunks(2).all(|pair| pair == ["BEGIN TRANSACTION", "COMMIT TRANSACTION"]),
        "{transaction_statements:?}"
    );
}

tests![sync_statements_parse, delta_statements_parse, history_statements_parse, loads_tables_of_indexed_view_serially,];

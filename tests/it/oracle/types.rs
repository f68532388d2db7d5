//! Copies Oracle's native types between two schemas, and compares them on the server.

use ibb::testing::{batch::Batch, engine::LoadRequest, value::Value};

use super::{export_bundle, get_username};
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, tests},
};

/// Copies `t (id, …)` into a new schema, and counts the rows in which all `columns` are equal in both schemas.
fn copy_and_count_equal_rows(source: &TestDatabase, columns: &[impl AsRef<str>]) -> Vec<String> {
    let target = TestDatabase::new(Engine::Oracle);
    export_bundle(source).run_ibb(&["import", "bundle", &target.url, "--create", "--verify"]).assert_success();
    let columns_sql = "SELECT column_name, data_type, data_length, data_precision, data_scale, char_used, hidden_column, \
        virtual_column FROM all_tab_cols WHERE owner = USER AND table_name = 'T' AND column_name NOT LIKE 'SYS_NC%'";
    assert_eq!(target.query_rows(columns_sql), source.query_rows(columns_sql));
    source.run_script(&format!("GRANT SELECT ON t TO {}", get_username(&target)));
    let equality = |column: &str| {
        let [a, b] = ["a.", "b."].map(|side| column.replace('@', side));
        format!("({a} = {b} OR ({a} IS NULL AND {b} IS NULL))")
    };
    let equality: Vec<_> = columns.iter().map(|column| equality(column.as_ref())).collect();
    target.query_rows(&format!(
        "SELECT COUNT(*) FROM t a JOIN {}.t b ON a.id = b.id WHERE {}",
        get_username(source),
        equality.join(" AND ")
    ))
}

fn create_preserves_every_declared_type() {
    // A table can have only one LONG.
    let type_samples = ibb::testing::engine::oracle::DIALECT
        .list_type_samples()
        .iter()
        .filter(|type_sample| type_sample.native_type != "LONG RAW");
    let columns: Vec<_> = type_samples
        .enumerate()
        .map(|(column_index, type_sample)| format!("c{column_index} {}", type_sample.native_type))
        .collect();
    let source =
        TestDatabase::with_script(Engine::Oracle, &format!("CREATE TABLE t (id NUMBER(1), {})", columns.join(", ")));
    source.insert_rows("t (id, c0)", ["1, 64.8"]);
    assert_eq!(copy_and_count_equal_rows(&source, &["@c0", "@c1"]), ["1"]);
}

fn selftest_passes_for_every_type() {
    let db = TestDatabase::new(Engine::Oracle);
    TestDirectory::new().run_ibb(&["selftest", &db.url]).assert_exit_code(0, &["0 failed, 0 unsupported"]);
}

fn preserves_virtual_and_invisible_columns() {
    let source = TestDatabase::with_script(
        Engine::Oracle,
        "CREATE TABLE t (id NUMBER(1), twice NUMBER GENERATED ALWAYS AS (id * 2) VIRTUAL, n NUMBER(3), unseen DATE INVISIBLE)",
    );
    source.insert_rows("t (id, n, unseen)", ["1, 5, DATE '2001-02-03'"]);
    assert_eq!(copy_and_count_equal_rows(&source, &["@twice", "@n", "@unseen"]), ["1"]);
}

fn preserves_lobs_of_any_size_and_distinguishes_empty_from_null() {
    let source = TestDatabase::with_script(Engine::Oracle, "CREATE TABLE t (id NUMBER(1), c CLOB, n NCLOB, b BLOB)");
    source.insert_rows(
        "t",
        ["1, EMPTY_CLOB(), EMPTY_CLOB(), EMPTY_BLOB()", "2, NULL, NULL, NULL", "3, 'a', 'é', HEXTORAW('00')"],
    );
    let text = "é😀x".repeat(500_000);
    let bytes = (0..=250).cycle().take(10_000_000).collect::<Vec<u8>>();
    let mut connection = source.connect();
    let table = connection.read_catalog().unwrap().tables.remove(0);
    let row = [Value::Int(4), Value::Text(&text), Value::Text(&text[..70_000]), Value::Bytes(&bytes)];
    connection
        .load_rows(&LoadRequest::from_table(&table), &mut [Batch::from_rows(&table.columns, [row])].into_iter())
        .unwrap();
    assert_eq!(source.query_rows("SELECT id, DBMS_LOB.GETLENGTH(b) FROM t"), ["1|0", "2|NULL", "3|1", "4|10000000"]);
    let compared = ["c", "n", "b"].map(|lob| format!("DBMS_LOB.GETLENGTH(@{lob})"));
    assert_eq!(copy_and_count_equal_rows(&source, &compared), ["4"]);
}

/// The 10 MB value makes the export read every row over 32 KB through locators.
fn locator_reads_return_exact_values() {
    let source = TestDatabase::with_script(Engine::Oracle, "CREATE TABLE t (id NUMBER(1), c CLOB, n NCLOB, b BLOB)");
    let text = "é😀x".repeat(500_000);
    let bytes: Vec<u8> = (0..=250).cycle().take(10_000_000).collect();
    let rows = [
        [Value::Int(1), Value::Text(&text), Value::Text(&text[..70_000]), Value::Bytes(&bytes)],
        [Value::Int(2), Value::Text(""), Value::Text(&text[2..]), Value::Null],
        [Value::Int(3), Value::Null, Value::Text("€"), Value::Bytes(&bytes[..40_000])],
    ];
    let mut connection = source.connect();
    let table = connection.read_catalog().unwrap().tables.remove(0);
    connection
        .load_rows(&LoadRequest::from_table(&table), &mut [Batch::from_rows(&table.columns, rows)].into_iter())
        .unwrap();
    let target = TestDatabase::new(Engine::Sqlite);
    export_bundle(&source).run_ibb(&["import", "bundle", &target.url, "--create"]).assert_success();
    let to_hex = |value: &Value| match value {
        Value::Text(text) => hex::encode_upper(text),
        Value::Bytes(bytes) => hex::encode_upper(bytes),
        _ => "NULL".to_owned(),
    };
    for (row_index, row) in rows.iter().enumerate() {
        for (column, expected) in ["c", "n", "b"].iter().zip(&row[1..]) {
            let sql = format!("SELECT iif({column} IS NULL, NULL, hex({column})) FROM t WHERE id = {}", row_index + 1);
            assert!(target.query_rows(&sql) == [to_hex(expected)], "row {row_index} differs in column {column}");
        }
    }
}

fn loads_long_json_with_dollar_prefixed_key() {
    let db = TestDatabase::with_script(Engine::Oracle, "CREATE TABLE t (doc JSON)");
    let mut connection = db.connect();
    let text = "é😀x".repeat(10_000);
    let table = connection.read_catalog().unwrap().tables.remove(0);
    let json = format!(r#"{{"$note":"{text}"}}"#);
    let batch = Batch::from_rows(&table.columns, [[Value::Text(&json)]]);
    connection.load_rows(&LoadRequest::from_table(&table), &mut [batch].into_iter()).unwrap();
    assert!(db.query_rows("SELECT JSON_SERIALIZE(doc RETURNING CLOB) FROM t").concat().contains(&text));
}

/// A row is three bytes on the wire, so in one of these loads a packet ends between two rows.
fn loads_array_bind_spanning_multiple_packets() {
    let db = TestDatabase::with_script(Engine::Oracle, "CREATE TABLE t (v VARCHAR2(3))");
    let mut connection = db.connect();
    let table = connection.read_catalog().unwrap().tables.remove(0);
    for first in ["a", "aa", "aaa"] {
        let rows = (0..4000).map(|row| [Value::Text(if row == 0 { first } else { "b" })]);
        connection
            .load_rows(&LoadRequest::from_table(&table), &mut [Batch::from_rows(&table.columns, rows)].into_iter())
            .unwrap();
    }
    assert_eq!(db.query_rows("SELECT COUNT(*) FROM t"), ["12000"]);
}

fn unconstrained_number_gets_scale_from_values() {
    let source = TestDatabase::with_script(Engine::Oracle, "CREATE TABLE t (price NUMBER)");
    source.insert_rows("t", ["64.8", "-0.125"]);
    export_bundle(&source).run_ibb(&["schema", "bundle", "--dialect", "mssql"]).assert_exit_code(0, &["decimal(38,3)"]);
}

tests![
    create_preserves_every_declared_type,
    preserves_virtual_and_invisible_columns,
    preserves_lobs_of_any_size_and_distinguishes_empty_from_null,
    locator_reads_return_exact_values,
    selftest_passes_for_every_type,
    loads_long_json_with_dollar_prefixed_key,
    loads_array_bind_spanning_multiple_packets,
    unconstrained_number_gets_scale_from_values,
];

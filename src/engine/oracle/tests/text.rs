//! Character sets, and large XML and JSON values.

use anyhow::Result;

use super::{assert_fixture, connect_mock};
use crate::{
    batch::Batch,
    engine::{
        LoadRequest, ReadRequest, Session, Target,
        oracle::{Connection, OracleConnectionString},
    },
    schema::{Column, LogicalType, QualifiedName, Table},
    value::Value,
};

fn build_table(native_types: &[&str]) -> Table {
    let build_column = |(index, native_type): (usize, &&str)| {
        let mut column =
            Column { native_type: native_type.to_string(), ..Column::new(format!("C{index}"), LogicalType::Native) };
        crate::engine::oracle::types::resolve_column_type(&mut column, &Default::default());
        column
    };
    Table {
        name: QualifiedName::without_schema("T"),
        columns: native_types.iter().enumerate().map(build_column).collect(),
        ..Table::default()
    }
}

fn build_script(charsets: &str, row: &str) -> String {
    format!(
        "== nls_database_parameters\nuser|schema|value|national\nAPP|APP|{charsets}\n\n\
         == MAX(\nlength\n0\n\n== FROM \"T\"\nnames\n{row}"
    )
}

fn read_values(connection: &mut Connection, native_types: &[&str]) -> Result<Vec<String>> {
    let table = build_table(native_types);
    let mut values = Vec::new();
    connection.read(&ReadRequest::from_table(&table, &table.columns), &mut |batch| {
        values.extend((0..batch.row_count).flat_map(|row| batch.iter_row(row)).map(|value| value.to_string()));
        Ok(())
    })?;
    Ok(values)
}

#[test]
fn server_converts_national_text_that_driver_cannot_decode() {
    for (charsets, expected) in [
        ("AL32UTF8|UTF8", r#"SELECT TO_CHAR("C0"), TO_CLOB("C1"), "#),
        ("AL32UTF8|AL16UTF16", r#"SELECT "C0", "C1", "#),
        // A conversion would lose characters, so the driver gets national results, which it rejects.
        ("WE8MSWIN1252|UTF8", r#"SELECT "C0", "C1", "#),
    ] {
        let (mut connection, log) = connect_mock(19, &build_script(charsets, "a|b|1"));
        assert_eq!(read_values(&mut connection, &["NVARCHAR2(5)", "NCLOB"]).unwrap(), ["a", "b"]);
        let statement = log.take_lines().pop().unwrap();
        assert!(statement.starts_with(expected), "{statement}");
    }
}

#[test]
fn rejects_replacement_character_that_database_cannot_store() {
    let read = |charset: &str, native_type| {
        let script = build_script(&format!("{charset}|AL16UTF16"), "caf\u{fffd}|1");
        read_values(&mut connect_mock(19, &script).0, &[native_type])
    };
    for native_type in ["VARCHAR2(9 BYTE)", "CLOB", "LONG"] {
        assert!(format!("{:#}", read("US7ASCII", native_type).unwrap_err()).contains("stored_encoding"));
        read("AL32UTF8", native_type).unwrap();
    }
    read("US7ASCII", "NVARCHAR2(9)").unwrap();
}

#[test]
fn decodes_stored_bytes_with_named_encoding() {
    let (mut connection, log) = connect_mock(19, &build_script("US7ASCII|AL16UTF16", "0x636166c3|0xa9\n|"));
    connection.connection_string = OracleConnectionString::parse("oracle://app@db/orcl?stored_encoding=utf-8").unwrap();
    assert_eq!(
        read_values(&mut connection, &["VARCHAR2(4000 BYTE)"]).unwrap(),
        ["café".to_owned(), Value::Null.to_string()]
    );
    assert!(log.take_lines()[0].contains(r#"UTL_RAW.CAST_TO_RAW(SUBSTRB("C0", 2001, 2000)) FROM"#));
    let error = read_values(&mut connection, &["VARCHAR2(9 BYTE)"]).unwrap_err();
    assert!(format!("{error:#}").contains("not valid UTF-8"), "{error:#}");
}

#[test]
fn passes_large_documents_to_constructors_as_clobs() {
    let (mut connection, log) = connect_mock(23, "");
    let table = build_table(&["CLOB", "XMLTYPE", "JSON", "NUMBER"]);
    let build_documents = |length| [format!("<a>{}</a>", "x".repeat(length)), format!("[\"{}\"]", "x".repeat(length))];
    let documents = [1, 1500, 200_000].map(build_documents);
    let rows = documents.iter().map(|[xml, json]| [Value::Text("c"), Value::Text(xml), Value::Text(json), Value::Null]);
    let batch = Batch::from_rows(&table.columns, rows);
    assert_eq!(connection.load_rows(&LoadRequest::from_table(&table), &mut [batch].into_iter()).unwrap(), 3);
    assert_fixture("documents.sql", &log.take_lines());
}

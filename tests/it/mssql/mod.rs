//! SQL Server. `live`, `microsoft` and `samples` need a real server; the other modules use a mock server.

pub mod imports;
pub mod live;
pub mod microsoft;
pub mod mock_server;
pub mod parser;
mod samples;
pub mod statements;
pub mod swaps;
mod wire;

use crate::servers::TestDatabase;

/// Reads every row of every table, converted to text by the server.
fn read_contents(db: &TestDatabase) -> Vec<String> {
    let columns = db.query_rows(
        "SELECT QUOTENAME(SCHEMA_NAME(t.schema_id)) + '.' + QUOTENAME(t.name), QUOTENAME(c.name), TYPE_NAME(c.system_type_id)
         FROM sys.tables t JOIN sys.columns c ON c.object_id = t.object_id WHERE LEFT(t.name, 5) <> '_ibb_'",
    );
    let columns: Vec<Vec<_>> = columns.iter().map(|line| line.split('|').collect()).collect();
    let build_text_expression = |column: &Vec<&str>| match (column[1], column[2]) {
        (_, "timestamp") => "NULL".to_owned(),
        (name, "image" | "binary" | "varbinary" | "hierarchyid" | "geography") => {
            format!("HASHBYTES('MD5', CAST({name} AS varbinary(max)))")
        }
        (name, "money" | "smallmoney") => format!("CAST(CAST({name} AS decimal(19,4)) AS varchar(50))"),
        (name, "datetime") => format!("CAST(CAST(CONVERT(varchar(23), {name}, 121) AS datetime2) AS varchar(50))"),
        (name, "smalldatetime" | "datetime2") => format!("CAST(CAST({name} AS datetime2) AS varchar(50))"),
        (name, _) => format!("CAST({name} AS nvarchar(max))"),
    };
    let read_table_rows = |columns: &[Vec<&str>]| {
        let table = columns[0][0];
        let select_list = columns.iter().map(build_text_expression).collect::<Vec<_>>().join(", ");
        db.query_rows(&format!("SELECT {select_list} FROM {table}"))
            .into_iter()
            .map(move |row| format!("{table}: {row}"))
            .collect::<Vec<_>>()
    };
    columns.chunk_by(|left, right| left[0] == right[0]).flat_map(read_table_rows).collect()
}

#[track_caller]
fn assert_same_rows(left: &TestDatabase, right: &TestDatabase) {
    let left_rows = read_contents(left);
    let right_rows = read_contents(right);
    assert!(!left_rows.is_empty());
    left_rows.iter().zip(&right_rows).for_each(|(left, right)| assert!(left == right, "{left:.2000}\n{right:.2000}"));
    assert_eq!(left_rows.len(), right_rows.len());
}

//! Copies between engines. Results are verified by querying each server, never by `ibb compare`.

mod boundaries;
mod chinook;
mod hr;
mod values;

use std::collections::BTreeMap;

use crate::servers::TestDatabase;

/// Reads every table's rows, with table names and values normalized to be the same on all engines.
fn read_contents(db: &TestDatabase) -> BTreeMap<String, Vec<String>> {
    let mut connection = db.connect();
    let tables = connection.read_catalog().unwrap().tables;
    let read_table_rows = |table: &ibb::testing::schema::Table| {
        let rows = connection.query(&format!("SELECT * FROM {}", connection.dialect().quote_name(&table.name)));
        let line = |row: Vec<Option<String>>| {
            row.iter().map(|cell| cell.as_deref().map_or("NULL", trim_trailing_zeros)).collect::<Vec<_>>().join("|")
        };
        let mut lines: Vec<_> = rows.unwrap().into_iter().map(line).collect();
        lines.sort();
        (table.name.name.replace('_', "").to_lowercase(), lines)
    };
    tables.iter().map(read_table_rows).collect()
}

/// `1.50` as `1.5`, and a time of `00:00:00.000` as `00:00:00`.
fn trim_trailing_zeros(cell: &str) -> &str {
    match cell.split_once('.') {
        Some((integer_part, fraction))
            if integer_part.bytes().all(|byte| b"0123456789-: ".contains(&byte)) && fraction.parse::<u64>().is_ok() =>
        {
            cell.trim_end_matches('0').trim_end_matches('.')
        }
        _ => cell,
    }
}

#[track_caller]
fn assert_same_rows(expected: &BTreeMap<String, Vec<String>>, db: &TestDatabase) {
    let actual = read_contents(db);
    assert!(expected.keys().eq(actual.keys()), "{:?}", actual.keys());
    for ((table, expected), actual) in expected.iter().zip(actual.values()) {
        assert_eq!(expected.len(), actual.len(), "rows of {table}");
        expected.iter().zip(actual).for_each(|(expected, actual)| assert_eq!(expected, actual, "in {table}"));
    }
}

/// Counts the primary keys, and the foreign keys that are enabled and validated.
fn count_keys(db: &TestDatabase) -> (usize, usize) {
    let tables = db.connect().read_catalog().unwrap().tables;
    let foreign_keys =
        tables.iter().flat_map(|table| &table.foreign_keys).filter(|key| !key.disabled && !key.unvalidated);
    (tables.iter().filter_map(|table| table.find_primary_key()).count(), foreign_keys.count())
}

/// Runs the statements of a vendor's script that start with one of `prefixes`, skipping client commands.
fn run_vendor_script(db: &TestDatabase, path: &str, prefixes: &[&str]) {
    let script = std::fs::read_to_string(crate::support::get_sample_path(path)).unwrap();
    let mut statements = Vec::new();
    let mut current_statement: Option<String> = None;
    for line in script.lines().map(str::trim) {
        if current_statement.is_none() && prefixes.iter().any(|prefix| line.starts_with(prefix)) {
            current_statement = Some(String::new());
        }
        if let Some(statement) = &mut current_statement {
            statement.extend([line.trim_end_matches(';'), "\n"]);
        }
        statements.extend(current_statement.take_if(|_| line.ends_with(';')));
    }
    db.connect().execute_all(&statements).unwrap();
}

//! `ibb import` and `ibb compare` with external files, which ibb did not write.

mod ambiguous;
mod bcp;
mod changes;
mod directories;
mod file_variants;
mod inferred;
mod parquet;
mod reports;
mod samples;

use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory},
};

/// Imports one file into a new SQLite database with `schema`.
fn import_file(schema: &str, name: &str, content: impl AsRef<[u8]>, options: &[&str]) -> (TestDatabase, CommandOutput) {
    let db = TestDatabase::with_script(Engine::Sqlite, schema);
    let directory = TestDirectory::new();
    directory.write(name, content);
    let output = directory.run_ibb(&[&["import", name, &db.url], options].concat());
    (db, output)
}

/// The rows of `t` after importing `t.csv`.
#[track_caller]
fn import_and_read_rows(schema: &str, content: impl AsRef<[u8]>, options: &[&str]) -> Vec<String> {
    let (db, output) = import_file(schema, "t.csv", content, options);
    output.assert_success();
    db.read_rows("t")
}

/// Asserts that importing `t.csv` fails with each of `expected_messages` in its output, and loads no rows.
#[track_caller]
fn assert_import_rejected(
    schema: &str,
    content: impl AsRef<[u8]>,
    options: &[&str],
    expected_code: &str,
    expected_messages: &[&str],
) {
    let (db, output) = import_file(schema, "t.csv", content, options);
    output.assert_failure(expected_code, expected_messages).assert_failure(expected_code, &["t.csv"]);
    assert!(db.read_rows("t").is_empty());
}

fn encode_utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

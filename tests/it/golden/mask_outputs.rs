//! The output of each keyed mask, for each kind of column, under one key.

use std::collections::BTreeSet;

use super::assert_contains_golden_lines;
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, tests},
};

/// Each column's type, mask and values.
const COLUMNS: [(&str, &str, [&str; 3]); 14] = [
    ("TEXT", "'hash'", ["'Ada'", "''", "'山田 太郎'"]),
    ("VARCHAR(3)", "'hash'", ["'a'", "'Ab9'", "'é'"]),
    ("VARCHAR(12)", "'hash'", ["'customer-001'", "'x'", "NULL"]),
    ("INTEGER", "'hash'", ["0", "-42", "9223372036854775807"]),
    ("BLOB", "'hash'", ["x'00'", "x'00ff10'", "x''"]),
    ("TEXT", "'digits'", ["'+1 (555) 010-0199'", "'7'", "'1234567890123456789012345678901234567890'"]),
    ("INTEGER", "'digits'", ["7", "-1200", "4111111111111111"]),
    ("DECIMAL(9,2)", "'digits'", ["19.99", "0", "-1234567.5"]),
    ("TEXT", "'email'", ["'ada@example.com'", "'Ada@Example.com'", "'none'"]),
    ("VARCHAR(24)", "'email'", ["'ada@example.com'", "'b@c.d'", "NULL"]),
    ("TEXT", "'name'", ["'Ada Lovelace'", "'O''Neil'", "'Zoë'"]),
    ("DATE", "'date_shift'", ["'2024-02-29'", "'1970-01-01'", "'9999-12-31'"]),
    ("DATETIME", "{ date_shift = 30 }", ["'2024-02-29 12:00:00'", "'1900-01-01 00:00:01'", "NULL"]),
    ("DATE", "{ date_shift = 365, by = 'id' }", ["'2024-02-29'", "'2024-02-29'", "'2000-01-01'"]),
];

fn masks_keep_their_outputs() {
    let mut actual = BTreeSet::new();
    for (column_type, mask, [first, second, third]) in COLUMNS {
        let script = format!(
            "CREATE TABLE t (id INTEGER PRIMARY KEY, v {column_type});
            INSERT INTO t VALUES (1, {first}), (2, {second}), (3, {third})"
        );
        let source = TestDatabase::with_script(Engine::Sqlite, &script);
        let target = TestDatabase::new(Engine::Sqlite);
        let directory = TestDirectory::new();
        let export = "[export]\non_new = 'include'\nmask_key = 'a key for the golden mask outputs'";
        directory.write("ibb.toml", format!("{export}\n[export.tables.t]\nmask = {{ v = {mask} }}"));
        directory.run_ibb(&["copy", &source.url, &target.url, "--create"]).assert_success();
        let outputs = target.query_rows("SELECT quote(v) FROM t ORDER BY id");
        for (input, output) in [first, second, third].iter().zip(outputs) {
            actual.insert(format!("{mask} on {column_type}: {input} -> {output}"));
        }
    }
    assert_contains_golden_lines("mask-outputs.txt", &actual);
}

tests![masks_keep_their_outputs];

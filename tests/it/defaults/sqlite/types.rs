//! `--create` chooses column types from the stored values, with SQLite as the source or the target.

use crate::{
    conformance::{export_bundle, import_bundle},
    servers::{
        Engine::{self, Postgres, Sqlite},
        TestDatabase,
    },
    support::{TestDirectory, engine_tests, tests},
};

/// A declared type, two stored values, and the type and the values that PostgreSQL gets.
const CASES: &[(&str, [&str; 2], &str, [&str; 2])] = &[
    ("DATETIME", ["1700000000123", "NULL"], "bigint", ["1700000000123", "NULL"]),
    ("DATE", ["2460000.5", "2460001.25"], "double precision", ["2460000.5", "2460001.25"]),
    ("DATE", ["2460000.5", "2460001"], "numeric", ["2460000.5", "2460001"]),
    (
        "DATE",
        ["'2024-02-29'", "'2024-02-29 12:00:00'"],
        "timestamp without time zone",
        ["2024-02-29 00:00:00", "2024-02-29 12:00:00"],
    ),
    ("DATETIME", ["'1970-01-01 00:00:00'", "17"], "text", ["1970-01-01 00:00:00", "17"]),
    ("DATETIME", ["'2024-02-29 01:00:00'", "'never'"], "text", ["2024-02-29 01:00:00", "never"]),
    ("TIME", ["3600", "7200"], "bigint", ["3600", "7200"]),
    ("TIME", ["'01:00:00'", "7200"], "text", ["01:00:00", "7200"]),
    ("BOOLEAN", ["1", "-1"], "bigint", ["1", "-1"]),
    ("BOOLEAN", ["0", "0.5"], "numeric", ["0", "0.5"]),
    ("BOOLEAN", ["'Y'", "'N'"], "text", ["Y", "N"]),
    ("INTEGER", ["12", "'n/a'"], "text", ["12", "n/a"]),
    ("INTEGER", ["9007199254740993", "0.125"], "numeric", ["9007199254740993", "0.125"]),
    ("INTEGER", ["1", "1e100"], "double precision", ["1", "1e+100"]),
    ("INTEGER", ["12", "x'00ff'"], "bytea", ["\\x3132", "\\x00ff"]),
    ("REAL", ["1.5", "'none'"], "text", ["1.5", "none"]),
    ("NUMERIC(4,2)", ["1.5", "123.456"], "numeric", ["1.50", "123.456"]),
    ("TEXT", ["'a'", "CAST('é' AS BLOB)"], "text", ["a", "é"]),
    ("TEXT", ["'a'", "x'00ff'"], "bytea", ["\\x61", "\\x00ff"]),
    ("TEXT", ["'a'", "CAST(x'e9' AS TEXT)"], "bytea", ["\\x61", "\\xe9"]),
    ("BLOB", ["x'00'", "'é'"], "bytea", ["\\x00", "\\xc3a9"]),
    ("BLOB", ["5", "6"], "bigint", ["5", "6"]),
    ("BLOB", ["x'00'", "6"], "bytea", ["\\x00", "\\x36"]),
    ("UUID", ["'not one'", "7"], "text", ["not one", "7"]),
    ("", ["1", "'one'"], "text", ["1", "one"]),
    ("", ["1", "x'ff'"], "bytea", ["\\x31", "\\xff"]),
];

fn create_mixed_source() -> TestDatabase {
    let columns: Vec<_> = CASES.iter().enumerate().map(|(index, case)| format!("c{index} {}", case.0)).collect();
    let source = TestDatabase::with_script(
        Sqlite,
        &format!("CREATE TABLE t (id INTEGER NOT NULL UNIQUE, {})", columns.join(", ")),
    );
    let build_row = |row: usize| format!("{row}, {}", Vec::from_iter(CASES.iter().map(|case| case.1[row])).join(", "));
    source.insert_rows("t", [0, 1].map(build_row));
    source
}

fn create_picks_a_type_for_each_mix_of_storage_classes() {
    let target = TestDatabase::new(Postgres);
    import_bundle(&export_bundle(&create_mixed_source()), &target, "--create").assert_success();
    for (index, (declared, stored, expected_type, expected_values)) in CASES.iter().enumerate() {
        let expected = [0, 1].map(|row| format!("{row}|{expected_type}|{}", expected_values[row]));
        let actual = target.query_rows(&format!("SELECT id, pg_typeof(c{index})::text, c{index}::text FROM t"));
        assert_eq!(actual, expected, "{declared} with {stored:?}");
    }
}

fn mixed_storage_classes_verify_compare_and_sync_as_equal(engine: Engine) {
    let source = create_mixed_source();
    let directory = export_bundle(&source);
    let target = TestDatabase::new(engine);
    import_bundle(&directory, &target, "--create --verify").assert_success();
    directory.run_ibb(&["compare", "bundle", &target.url]).assert_success();
    directory.run_ibb(&["compare", &source.url, &target.url]).assert_success();
    import_bundle(&directory, &target, "--mode sync").assert_exit_code(0, &["changed 0 rows"]);
    source.run_script("UPDATE t SET c0 = 5 WHERE id = 1");
    directory.run_ibb(&["compare", &source.url, &target.url]).assert_exit_code(1, &[]);
}

fn coerce_rule_keeps_the_declared_type() {
    let directory = export_bundle(&TestDatabase::with_script(
        Sqlite,
        "CREATE TABLE t (n INTEGER);\nINSERT INTO t VALUES (1), ('')",
    ));
    directory.write("ibb.toml", "[import.tables.t]\ncoerce = { n = 'empty_to_null' }");
    let target = TestDatabase::new(Postgres);
    import_bundle(&directory, &target, "--create --config ibb.toml").assert_success();
    assert_eq!(target.query_rows("SELECT pg_typeof(n)::text, n FROM t"), ["bigint|1", "bigint|NULL"]);
}

fn mistyped_reference_keeps_parent_key_integer() {
    let directory = export_bundle(&TestDatabase::with_script(
        Sqlite,
        "CREATE TABLE parent (id INTEGER PRIMARY KEY);
         CREATE TABLE child (parent INTEGER REFERENCES parent);
         INSERT INTO parent VALUES (1);
         INSERT INTO child VALUES (1), ('')",
    ));
    directory.write("ibb.toml", "[import.tables.child]\ncoerce = { parent = 'empty_to_null' }");
    let target = TestDatabase::new(Postgres);
    import_bundle(&directory, &target, "--create --config ibb.toml").assert_success();
    assert_eq!(target.query_rows("SELECT pg_typeof(id)::text FROM parent"), ["bigint"]);
    assert_eq!(target.read_rows("child"), ["1", "NULL"]);
}

fn text_and_binary_convert_only_if_lossless() {
    let source =
        TestDatabase::with_script(Sqlite, "CREATE TABLE t (a TEXT, b BLOB);\nINSERT INTO t VALUES ('é', x'c3a9')");
    let target = TestDatabase::with_script(Postgres, "CREATE TABLE t (a bytea, b text)");
    import_bundle(&export_bundle(&source), &target, "--verify").assert_success();
    source.run_script("UPDATE t SET b = x'c3'");
    import_bundle(&export_bundle(&source), &target, "--mode replace")
        .assert_failure("lossy_conversion", &["t.b", "no exact conversion"]);
    assert_eq!(target.query_rows("SELECT a::text, b FROM t"), ["\\xc3a9|é"]);
}

fn sqlite_target_keeps_storage_classes_across_declared_types() {
    let source =
        TestDatabase::with_script(Sqlite, "CREATE TABLE t (a TEXT, b BLOB);\nINSERT INTO t VALUES (x'61', 'b')");
    let target = TestDatabase::with_script(Sqlite, "CREATE TABLE t (a VARCHAR(9) NOT NULL, b LONGBLOB NOT NULL)");
    import_bundle(&export_bundle(&source), &target, "--verify").assert_success();
    assert_eq!(target.query_rows("SELECT quote(a), quote(b) FROM t"), ["X'61'|'b'"]);
}

fn wide_integer_keys_become_integers_in_parent_and_child() {
    let source = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE parent (id numeric PRIMARY KEY, amount numeric, wide numeric(20,0), narrow numeric(38,0));
         CREATE TABLE child (id numeric(19,0) PRIMARY KEY, parent numeric(19,0) REFERENCES parent);
         INSERT INTO parent VALUES (2, 1, 9223372036854775808, 1), (9223372036854775807, 2, 1, -9223372036854775808);
         INSERT INTO child VALUES (10, 2)",
    );
    let target = TestDatabase::new(Sqlite);
    let directory = TestDirectory::new();
    directory.run_ibb(&["copy", &source.url, &target.url, "--create", "--verify"]).assert_success();
    let classes = "SELECT DISTINCT typeof(id), typeof(amount), typeof(wide), typeof(narrow) FROM parent";
    assert_eq!(target.query_rows(classes), ["integer|text|text|integer"]);
    assert_eq!(target.query_rows("SELECT typeof(id), typeof(parent) FROM child"), ["integer|integer"]);

    let rows = target.read_rows("parent");
    for too_wide in ["9223372036854775808", "9223372036854776000", "10000000000000000000"] {
        source.run_script(&format!("UPDATE parent SET narrow = {too_wide}"));
        directory
            .run_ibb(&["copy", &source.url, &target.url, "--mode", "sync"])
            .assert_failure("lossy_conversion", &["narrow", "above its range"]);
        assert_eq!(target.read_rows("parent"), rows);
    }
}

fn one_wide_key_makes_parent_and_child_columns_text() {
    let source = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE parent (id numeric(20,0) PRIMARY KEY);
         CREATE TABLE child (parent numeric(20,0) REFERENCES parent);
         INSERT INTO parent VALUES (1), (9223372036854775808);
         INSERT INTO child VALUES (1)",
    );
    let target = TestDatabase::new(Sqlite);
    import_bundle(&export_bundle(&source), &target, "--create --verify").assert_success();
    assert_eq!(target.query_rows("SELECT typeof(parent) FROM child UNION SELECT typeof(id) FROM parent"), ["text"]);
}

tests![
    create_picks_a_type_for_each_mix_of_storage_classes,
    coerce_rule_keeps_the_declared_type,
    mistyped_reference_keeps_parent_key_integer,
    text_and_binary_convert_only_if_lossless,
    sqlite_target_keeps_storage_classes_across_declared_types,
    wide_integer_keys_become_integers_in_parent_and_child,
    one_wide_key_makes_parent_and_child_columns_text,
];
engine_tests![mixed_storage_classes_verify_compare_and_sync_as_equal];

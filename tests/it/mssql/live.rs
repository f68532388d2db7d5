//! Tests that run on both SQL Server and Babelfish.

use super::assert_same_rows;
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, get_repository_path, tests},
};

pub fn create_database(script: &str) -> TestDatabase {
    TestDatabase::with_script(Engine::Mssql, script)
}

/// Returns a directory with a bundle of `source`, and a database created from that bundle.
pub fn copy_database(source: &TestDatabase) -> (TestDirectory, TestDatabase) {
    let directory = TestDirectory::new();
    let copy = TestDatabase::new(Engine::Mssql);
    directory.run_ibb(&["export", &source.url, "bundle"]).assert_success();
    directory.run_ibb(&["import", "bundle", &copy.url, "--create", "--verify"]).assert_success();
    assert_same_rows(source, &copy);
    (directory, copy)
}

fn preserves_boundary_values_of_every_type() {
    let source =
        create_database(&std::fs::read_to_string(get_repository_path("fixtures/mssql/every_type.sql")).unwrap());

    let (_, copy) = copy_database(&source);
    assert_eq!(copy.dump_schema(), source.dump_schema());
    assert_eq!(
        copy.query_rows("SELECT CAST(guid AS char(36)) FROM every_type WHERE id = 2"),
        ["00112233-4455-6677-8899-AABBCCDDEEFF"]
    );
}

fn preserves_large_and_legacy_lob_values() {
    let source = create_database(
        "CREATE TABLE t (id int, a nvarchar(max), b varbinary(max), c text, d ntext, e image, f xml);
         INSERT INTO t VALUES (1, REPLICATE(CAST(N'é😀x' AS nvarchar(max)), 1300000),
            CAST(REPLICATE(CAST('ab' AS varchar(max)), 50000) AS varbinary(max)), 'é', N'かな', 0x00FF, N'<a b=\"1\">é</a>');
         INSERT INTO t (id) VALUES (2)",
    );
    copy_database(&source);
}

fn skips_computed_and_rowversion_columns() {
    let source = create_database(
        "CREATE TYPE phone FROM varchar(12) NOT NULL;
         CREATE TABLE t (id int IDENTITY(10, 5) PRIMARY KEY, twice AS (id * 2) PERSISTED, version rowversion, tel phone,
            note varchar(9) DEFAULT 'none');
         INSERT INTO t (tel, note) VALUES ('1', NULL), ('2', 'b'), ('3', 'c');
         DELETE FROM t WHERE id > 10",
    );
    let (_, copy) = copy_database(&source);
    copy.run_script("INSERT INTO t (tel) VALUES ('4')");
    assert_eq!(copy.query_rows("SELECT id, twice, tel, note FROM t"), ["10|20|1|NULL", "25|50|4|none"]);
}

fn empty_table_preserves_identity_value() {
    let source = create_database(
        "CREATE TABLE t (id int IDENTITY, n int);
         CREATE TABLE u (n int);
         INSERT INTO u VALUES (1);
         INSERT INTO t (n) VALUES (1), (2);
         DELETE FROM t;
         CREATE TABLE unused (id int IDENTITY(10, 5), n int)",
    );
    let (_, copy) = copy_database(&source);
    copy.run_script("INSERT INTO t (n) VALUES (0);\nINSERT INTO unused (n) VALUES (0)");
    assert_eq!([copy.read_rows("t"), copy.read_rows("unused")], [["3|0"], ["10|0"]]);
}

fn preflight_rejects_lossy_conversions() {
    let cases = [
        ("datetime2(6)", "'1701-10-05'", "datetime", "below its range"),
        ("datetime2(6)", "'2020-01-01T09:37:10.609740'", "datetime2(3)", "more precise"),
        ("datetime2(3)", "'2020-01-01T09:37:10.001'", "datetime", "more precise"),
        ("datetime", "'2020-01-01T09:37:10'", "smalldatetime", "more precise"),
        ("decimal(19,5)", "1.00005", "money", "more precise"),
        ("money", "214748.3648", "smallmoney", "above its range"),
        ("nvarchar(9)", "N'か'", "varchar(9) COLLATE Latin1_General_CI_AS", "character set"),
        ("nvarchar(9)", "N'かな'", "varchar(3) COLLATE Japanese_CI_AS", "too long"),
        ("nvarchar(9)", "N'a😀'", "nvarchar(2)", "too long"),
    ];
    let create_tables = |column_types: [&str; 9]| {
        let tables = column_types.iter().enumerate().map(|(table_index, column_type)| {
            format!("CREATE TABLE t{table_index} (id int PRIMARY KEY, v {column_type});\n")
        });
        create_database(&tables.collect::<String>())
    };
    let source = create_tables(cases.map(|case| case.0));
    let target = create_tables(cases.map(|case| case.2));
    let directory = TestDirectory::new();
    for (table_index, case) in cases.iter().enumerate() {
        source.run_script(&format!("INSERT INTO t{table_index} VALUES (1, {})", case.1));
        target.run_script(&format!("INSERT INTO t{table_index} VALUES (7, NULL)"));
    }
    directory.run_ibb(&["export", &source.url, "bundle"]).assert_success();
    let output = directory.run_ibb(&["import", "bundle", &target.url, "--mode", "replace"]);
    for (table_index, case) in cases.iter().enumerate() {
        let is_reported = output
            .assert_failure("lossy_conversion", &[])
            .stderr
            .lines()
            .any(|line| line.contains(&format!("t{table_index}.v")) && line.contains(case.3));
        assert!(is_reported, "{case:?} is not in:\n{}", output.stderr);
        assert_eq!(target.read_rows(&format!("t{table_index}")), ["7|NULL"]);
    }
}

fn rejects_duplicate_keys_under_target_collation() {
    let source = TestDatabase::with_script(
        Engine::Sqlite,
        "CREATE TABLE t (code TEXT PRIMARY KEY);\nINSERT INTO t VALUES ('CA'), ('Ca')",
    );
    let target = create_database(
        "CREATE TABLE t (code varchar(5) COLLATE Latin1_General_CI_AS PRIMARY KEY);\nINSERT INTO t VALUES ('old')",
    );
    let directory = TestDirectory::new();
    directory.run_ibb(&["export", &source.url, "bundle"]).assert_success();
    directory
        .run_ibb(&["import", "bundle", &target.url, "--mode", "replace"])
        .assert_failure("unique_violation", &["code", "CA"]);
    assert_eq!(target.read_rows("t"), ["old"]);
}

fn creates_supported_constraints_from_another_engine() {
    let source = TestDatabase::with_script(
        Engine::Sqlite,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, email TEXT UNIQUE, boss INTEGER REFERENCES t ON DELETE CASCADE);
         INSERT INTO t VALUES (1, NULL, 2), (2, NULL, NULL), (3, 'a', 1)",
    );
    let target = TestDatabase::new(Engine::Mssql);
    let directory = TestDirectory::new();
    directory.run_ibb(&["export", &source.url, "bundle"]).assert_success();
    directory.run_ibb(&["import", "bundle", &target.url, "--create"]).assert_exit_code(0, &["ON DELETE CASCADE"]);
    assert_eq!(target.read_rows("t"), source.read_rows("t"));
    assert!(target.connect().execute("INSERT INTO t (email) VALUES ('a')").is_err());
}

fn pads_short_text_in_char_column() {
    let target = create_database("CREATE TABLE t (id int, c char(5))");
    let directory = TestDirectory::new();
    directory.write("t.csv", "id,c\n1,é\n2,\n");
    directory.run_ibb(&["import", "t.csv", &target.url]).assert_success();
    assert_eq!(target.read_rows("t"), ["1|é    ", "2|NULL"]);
}

fn quotes_special_characters_in_identifiers() {
    let source = create_database(
        "CREATE SCHEMA [a b];\nCREATE TABLE [a b].[x; y] ([select] int PRIMARY KEY, [c.d] int);\nINSERT INTO [a b].[x; y] VALUES (1, 2)",
    );
    copy_database(&source);
}

fn self_signed_certificate_error_names_trust_option() {
    let db = TestDatabase::new(Engine::Mssql);
    let directory = TestDirectory::new();
    let Some((url, _)) = db.url.split_once("?trust_server_certificate") else {
        crate::support::skip("the server's certificate is not self-signed")
    };
    directory
        .run_ibb(&["export", url, "bundle"])
        .assert_failure("authentication_failed", &["trust_server_certificate=true"]);
}

tests![
    preserves_boundary_values_of_every_type,
    preserves_large_and_legacy_lob_values,
    skips_computed_and_rowversion_columns,
    empty_table_preserves_identity_value,
    preflight_rejects_lossy_conversions,
    rejects_duplicate_keys_under_target_collation,
    creates_supported_constraints_from_another_engine,
    pads_short_text_in_char_column,
    quotes_special_characters_in_identifiers,
    self_signed_certificate_error_names_trust_option,
];

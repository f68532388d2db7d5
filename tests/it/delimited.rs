//! Bundles of CSV, TSV and bcp files.

use std::process::Command;

use ibb::testing::sql::tokenizer::{self, Token, TokenKind};
use serde_json::Value;

use crate::{
    mssql::parser::{assert_contains, assert_parses},
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory, build_python_command, engine_tests, skip, tests},
};

const FORMATS: [&[&str]; 6] = [
    &["--format", "csv"],
    &["--format", "csv", "--compression", "gzip"],
    &["--format", "tsv", "--compression", "zstd"],
    &["--format", "tsv"],
    &["--format", "bcp", "--delimiter", "+|", "--terminator", r"&|\n"],
    &["--format", "bcp", "--delimiter", "~~", "--terminator", "0x1e", "--wide"],
];

/// The content of a table's first part.
fn read_first_part(directory: &TestDirectory, bundle: &str, table_index: usize) -> Vec<u8> {
    let manifest = directory.read_manifest(bundle);
    std::fs::read(
        directory.join_path(bundle).join(manifest["tables"][table_index]["parts"][0]["path"].as_str().unwrap()),
    )
    .unwrap()
}

fn read_digests(directory: &TestDirectory, bundle: &str) -> Vec<Value> {
    directory.read_manifest(bundle)["tables"].as_array().unwrap().iter().map(|table| table["digest"].clone()).collect()
}

fn assert_round_trips(source: &TestDatabase, schema: &str, formats: &[&[&str]]) {
    let directory = TestDirectory::new();
    let target = TestDatabase::with_script(source.engine, schema);
    directory.run_ibb(&["export", &source.url, "parquet"]).assert_success();
    for (format_index, format) in formats.iter().enumerate() {
        let bundle = format_index.to_string();
        target.run_script("DELETE FROM t");
        directory.run_ibb(&[&["export", &source.url, &bundle], *format].concat()).assert_success();
        assert_eq!(read_digests(&directory, &bundle), read_digests(&directory, "parquet"), "{format:?}");
        directory.run_ibb(&["verify", &bundle]).assert_success();
        directory.run_ibb(&["import", &bundle, &target.url, "--verify"]).assert_success();
        assert_eq!(target.read_rows("t"), source.read_rows("t"), "{format:?}");
    }
}

fn special_characters_round_trip_in_every_format(engine: Engine) {
    let schema =
        "CREATE TABLE t (name {text}, id INTEGER PRIMARY KEY, price DECIMAL(9,2));\nCREATE TABLE e (id INTEGER)";
    let source = TestDatabase::with_script(engine, schema);
    let texts = ["\u{feff}first", "", " a ", "\"", "a,b\tc", "one\r\ntwo\n", "\\.", "\\N", "NULL", "é\u{fffd}😀"];
    let literal_prefix = if engine == Engine::Mssql { "N" } else { "" };
    source
        .insert_rows("t", texts.iter().enumerate().map(|(id, text)| format!("{literal_prefix}'{text}', {id}, -0.05")));
    source.insert_rows("t", ["NULL, 99, NULL"]);
    assert_round_trips(&source, schema, &FORMATS);
}

fn overflow_values_round_trip() {
    let schema = "CREATE TABLE t (n numeric, d numeric(30,4), f float8, r real, at timestamp, z timestamptz, day date,
        clock time, span interval, id uuid, b bytea, j jsonb, list int[], ok bool)";
    let source = TestDatabase::with_script(Engine::Postgres, schema);
    source.insert_rows("t", [
        "1e-30, 'NaN', '-0', 'NaN', 'infinity', '-infinity', '0044-03-15 BC', '24:00', '-1 mon 2 days', NULL, '', '\"\"', '{}', true",
        "1.500, -12345678901234567890123456.0001, 5e-324, 0.1, '294276-12-31 23:59:59.999999', '2020-01-01 10:00+02',
        '9999-12-31', '01:02:03.000004', '0', gen_random_uuid(), '\\x00ff', '{\"a\": [1]}', '[2:3]={1,NULL}', NULL",
    ]);
    assert_round_trips(&source, schema, &FORMATS[..4]);
    TestDirectory::new()
        .run_ibb(&["export", &source.url, "b", "--format", "bcp"])
        .assert_failure("lossy_conversion", &["column d", "NaN", "--format csv"]);

    let schema = "CREATE TABLE t (anything, n INTEGER, day DATE, name TEXT)";
    let source = TestDatabase::with_script(Engine::Sqlite, schema);
    source.insert_rows(
        "t",
        ["1, 'x', '2020-01-01T10:00', x'00'", "'1', 1.5, 5, 'a' || char(0)", "1.0, '', '', CAST(x'c3' AS BLOB)"],
    );
    assert_round_trips(&source, schema, &FORMATS[..4]);
}

fn duckdb_distinguishes_null_from_empty_in_csv_parts() {
    let db = TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE t (id INTEGER, name TEXT)");
    let directory = TestDirectory::new();
    db.insert_rows("t", ["1, ''", "2, NULL", "3, 'a,\"b\"\nc'"]);
    directory.run_ibb(&["export", &db.url, "b", "--format", "csv", "--compression", "zstd"]).assert_success();
    let script = "import duckdb
print(duckdb.sql(\"SELECT id, name FROM read_csv('b/data/*/*/*.csv.zst', allow_quoted_nulls = false)\").fetchall())";
    CommandOutput::from_command(build_python_command().args(["-c", script]).current_dir(directory.join_path("")))
        .assert_exit_code(0, &[r#"[(1, ''), (2, None), (3, 'a,"b"\nc')]"#]);
}

fn rejects_bcp_value_containing_terminator() {
    for (value, delimiter) in [("'a\tb'", r"\t"), ("'a\nb'", r"\t"), ("'a|'", "||"), ("'5'", "5")] {
        let db = TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE t (name TEXT, id INTEGER PRIMARY KEY)");
        db.insert_rows("t", [format!("{value}, 7")]);
        let directory = TestDirectory::new();
        let output = directory.run_ibb(&["export", &db.url, "b", "--format", "bcp", "--delimiter", delimiter]);
        output.assert_failure("lossy_conversion", &["column name where id = 7", "--delimiter"]);
        assert!(!directory.join_path("b/manifest.json").exists());
    }
}

fn rejects_options_of_another_format() {
    let db = TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE t (id INTEGER)");
    let directory = TestDirectory::new();
    directory
        .run_ibb(&["export", &db.url, "b", "--format", "csv", "--delimiter", ";"])
        .assert_failure("invalid_option", &["--format bcp"]);
    directory
        .run_ibb(&["export", &db.url, "b", "--format", "bcp", "--compression", "gzip"])
        .assert_failure("invalid_option", &["compressed"]);
    directory
        .run_ibb(&["export", &db.url, "b", "--format", "bcp", "--terminator", ""])
        .assert_failure("invalid_option", &["empty"]);
}

fn load_script_orders_parents_first_and_quotes_names() {
    let schema = "CREATE TABLE \"a]'$(x)\" (id INTEGER REFERENCES z);\nCREATE TABLE z (id INTEGER PRIMARY KEY, boss INTEGER REFERENCES z)";
    let db = TestDatabase::with_script(Engine::Sqlite, schema);
    let directory = TestDirectory::new();
    db.run_script("INSERT INTO z VALUES (1, 1);\nINSERT INTO \"a]'$(x)\" VALUES (1)");
    directory.run_ibb(&["export", &db.url, "b", "--format", "bcp"]).assert_success();
    let script = directory.read(&format!("b/{}", directory.read_manifest("b")["files"][0]["path"].as_str().unwrap()));
    let offsets = [
        "BULK INSERT [z] FROM",
        "ROWTERMINATOR = ''0x0a''",
        "[a]]''' + NCHAR(36) + N'(x)]",
        "ALTER TABLE [z] WITH CHECK",
    ]
    .map(|text| script.find(text).unwrap_or_else(|| panic!("{text} is not in:\n{script}")));
    assert!(offsets.is_sorted(), "{script}");
}

fn load_script_and_its_dynamic_sql_parse() {
    let schema =
        "CREATE TABLE \"a]'\" (id INTEGER PRIMARY KEY, boss INTEGER REFERENCES \"a]'\");\nCREATE TABLE z (id INTEGER)";
    let db = TestDatabase::with_script(Engine::Sqlite, schema);
    let directory = TestDirectory::new();
    db.run_script("INSERT INTO z VALUES (1);\nINSERT INTO \"a]'\" VALUES (1, 1)");
    let mut batches = Vec::new();
    for (format_index, format) in [&["--format", "bcp"], FORMATS[4], FORMATS[5]].into_iter().enumerate() {
        let bundle = format_index.to_string();
        directory.run_ibb(&[&["export", &db.url, &bundle], format].concat()).assert_success();
        let script = directory
            .read(&format!("{bundle}/{}", directory.read_manifest(&bundle)["files"][0]["path"].as_str().unwrap()));
        assert_eq!(script.contains("CODEPAGE"), script.contains("export with --wide"));
        let tokens = tokenizer::tokenize(&script, true).unwrap();
        let statements: Vec<_> = tokens.split(|token| token.is_keyword_or_symbol(";")).collect();
        for pair in
            statements.windows(2).filter(|pair| pair[1].first().is_some_and(|token| token.is_keyword_or_symbol("exec")))
        {
            batches
                .push(pair[0].iter().filter(|token| token.kind == TokenKind::String).map(Token::to_unquoted).collect());
        }
        batches.push(script);
    }
    let options =
        ["CODEPAGE = '65001', FIELDTERMINATOR = '\\t'", "ROWTERMINATOR = '0x267c0a'", "ROWTERMINATOR = '0x1e00'"];
    assert_contains(&batches, &options);
    assert_parses("2014", &batches);
}

const BCP_TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, name nvarchar(40), code char(4), ok bit, price money,
    exact decimal(28,13), ratio float, at datetime, fine datetime2(3), day date, guid uniqueidentifier, bytes varbinary(20))";

fn create_bcp_source() -> TestDatabase {
    let db = TestDatabase::with_script(Engine::Mssql, BCP_TABLE);
    db.insert_rows(
        "t",
        [
            "1, N'Zoë \"か\"', 'ab', 1, 922337203685477.5807, -67723280.0928298500000, 0.1, '2005-01-02 13:02:03.997',
        '2020-02-29 23:59:59.123', '1900-01-01', '27CF33AF-C338-4842-966C-75CA11AAA6A3', 0x00FF",
            "2, N'', NULL, 0, -0.5, 0, -1.5e300, '1753-01-01', '9999-12-31', '9999-12-31', NULL, 0x",
            "3, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL",
        ],
    );
    db
}

fn run_freebcp(db: &TestDatabase, directory: &TestDirectory, direction: &str, flags: &[&str]) -> CommandOutput {
    let url = url::Url::parse(&db.url).unwrap();
    let host = url.host_str().unwrap();
    let port = url.port().unwrap_or(1433);
    directory.write("freetds.conf", format!("[test]\nhost = {host}\nport = {port}\nclient charset = UTF-8\n"));
    let mut command = Command::new("freebcp");
    command
        .args(["dbo.t", direction, "t.bcp", "-c", "-D", &url.path()[1..], "-S", "test", "-I", "freetds.conf"])
        .args(flags);
    command.args(["-U", url.username(), "-P", url.password().unwrap_or_default()]).current_dir(directory.join_path(""));
    command.output().unwrap_or_else(|_| skip("freebcp is not installed")).into()
}

fn imports_freebcp_output() {
    let source = create_bcp_source();
    let target = TestDatabase::with_script(Engine::Mssql, BCP_TABLE);
    let directory = TestDirectory::new();
    run_freebcp(&source, &directory, "out", &[]).assert_exit_code(0, &["3 rows copied"]);
    directory.run_ibb(&["import", "t.bcp", &target.url]).assert_success();
    directory.run_ibb(&["compare", "t.bcp", &source.url]).assert_success();
    assert_eq!(target.read_rows("t"), source.read_rows("t"));
}

/// FreeTDS has lower-case hexadecimal, 17 digits in a float, and a midnight after every date.
fn bcp_output_matches_freebcp() {
    let source = create_bcp_source();
    let directory = TestDirectory::new();
    run_freebcp(&source, &directory, "out", &[]).assert_exit_code(0, &["3 rows copied"]);
    directory.run_ibb(&["export", &source.url, "b", "--format", "bcp"]).assert_success();
    let expected = (directory.read("t.bcp").replace("00ff", "00FF"))
        .replace("0.10000000000000001", "0.1")
        .replace("-1.5000000000000001e+300", "-1.5e300")
        .replace("1900-01-01 00:00:00.000", "1900-01-01")
        .replace("9999-12-31 00:00:00.000\t\t", "9999-12-31\t\t");
    assert_eq!(String::from_utf8(read_first_part(&directory, "b", 0)).unwrap(), expected);
}

fn freebcp_imports_bcp_output() {
    let source = create_bcp_source();
    let target = TestDatabase::with_script(Engine::Mssql, BCP_TABLE);
    let directory = TestDirectory::new();
    if target.server.is_emulator() {
        // FreeTDS leaves it to the server to pad a char, which Babelfish does not.
        source.run_script("UPDATE t SET code = 'abcd' WHERE id = 1");
    }
    for (bundle, format, flags) in
        [("usual", &["--format", "bcp"][..], &[][..]), ("own", FORMATS[4], &["-t", "+|", "-r", r"&|\n"])]
    {
        target.run_script("DELETE FROM t");
        directory.run_ibb(&[&["export", &source.url, bundle], format].concat()).assert_success();
        directory.write("t.bcp", read_first_part(&directory, bundle, 0));
        run_freebcp(&target, &directory, "in", flags).assert_exit_code(0, &["3 rows copied"]);
        assert_eq!(target.read_rows("t"), source.read_rows("t"), "{format:?}");
    }
}

engine_tests![special_characters_round_trip_in_every_format];
tests![
    overflow_values_round_trip,
    duckdb_distinguishes_null_from_empty_in_csv_parts,
    rejects_bcp_value_containing_terminator,
    rejects_options_of_another_format,
    load_script_orders_parents_first_and_quotes_names,
    load_script_and_its_dynamic_sql_parse,
    imports_freebcp_output,
    bcp_output_matches_freebcp,
    freebcp_imports_bcp_output,
];

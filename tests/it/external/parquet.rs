//! Parquet from other writers.

use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory, build_python_command, tests},
};

fn run_python_script(directory: &TestDirectory, script: &str) {
    CommandOutput::from_command(build_python_command().args(["-c", script]).current_dir(directory.join_path("")))
        .assert_success();
}

fn imports_duckdb_types_exactly() {
    let db = TestDatabase::new(Engine::Postgres);
    let directory = TestDirectory::new();
    run_python_script(
        &directory,
        r#"import duckdb
duckdb.sql("""COPY (SELECT 18446744073709551615::ubigint a, 4294967295::uinteger b, -1.50::decimal(30,2) c,
    INTERVAL '14 months 2 days 3 seconds' d, '27cf33af-c338-4842-966c-75ca11aaa6a3'::uuid e, '1969-12-31 23:59:59.5'::timestamp f,
    '10:00:00.25'::time g, '{"a":1}'::json h, '' i, NULL::text j, DATE '9999-12-31' k) TO 't.parquet'""")"#,
    );
    directory.run_ibb(&["import", "t.parquet", &db.url, "--create", "--verify"]).assert_success();
    let expected = "18446744073709551615|4294967295|-1.50|P1Y2M2DT3S|27cf33af-c338-4842-966c-75ca11aaa6a3|1969-12-31 23:59:59.5|10:00:00.25|{\"a\":1}||NULL|9999-12-31";
    assert_eq!(db.read_rows("t")[0].replace("1 year 2 mons 2 days 00:00:03", "P1Y2M2DT3S"), expected);
}

fn reads_wide_decimals_int96_timestamps_and_unannotated_text() {
    let db = TestDatabase::with_script(Engine::Postgres, "CREATE TABLE t (n numeric, at timestamp, name text)");
    let directory = TestDirectory::new();
    run_python_script(
        &directory,
        "import datetime, decimal, pyarrow as pa, pyarrow.parquet as pq
table = pa.table({'N': pa.array([decimal.Decimal('-0.05'), decimal.Decimal('1' * 50)], pa.decimal256(60, 2)),
    'at': [datetime.datetime(9999, 12, 31, 1, 2, 3, 4), datetime.datetime(1500, 1, 1)], 'name': ['é'.encode(), None]})
pq.write_table(table, 't.snappy.parquet', use_deprecated_int96_timestamps=True, row_group_size=1)",
    );
    directory.run_ibb(&["import", "t.snappy.parquet", &db.url]).assert_success();
    assert_eq!(
        db.read_rows("t"),
        ["-0.05|9999-12-31 01:02:03.000004|é".to_owned(), "1".repeat(50) + ".00|1500-01-01 00:00:00|NULL"]
    );
}

fn applies_time_zone_option_to_naive_timestamps() {
    for int96 in ["True", "False"] {
        let db = TestDatabase::with_script(Engine::Postgres, "CREATE TABLE t (z timestamptz, at timestamp)");
        let directory = TestDirectory::new();
        let script = format!(
            "import datetime, pyarrow as pa, pyarrow.parquet as pq
at = [datetime.datetime(2020, 1, 1, 10)]
pq.write_table(pa.table({{'z': at, 'at': at}}), 't.parquet', use_deprecated_int96_timestamps={int96})"
        );
        run_python_script(&directory, &script);
        directory.run_ibb(&["import", "t.parquet", &db.url]).assert_failure("lossy_conversion", &["utc"]);
        directory.run_ibb(&["import", "t.parquet", &db.url, "--time-zone", "+02:00"]).assert_success();
        assert_eq!(
            db.query_rows("SELECT z AT TIME ZONE 'UTC', at FROM t"),
            ["2020-01-01 08:00:00|2020-01-01 10:00:00"]
        );
    }
}

fn rejects_nested_columns_unless_skipped() {
    let db = TestDatabase::new(Engine::Sqlite);
    let directory = TestDirectory::new();
    run_python_script(
        &directory,
        "import duckdb; duckdb.sql(\"COPY (SELECT {'x': 1, 'y': 2} place, 7 id, [1] tags) TO 't.parquet'\")",
    );
    directory
        .run_ibb(&["import", "t.parquet", &db.url, "--create"])
        .assert_failure("unsupported", &["t.parquet", "nested", "place, tags"]);
    directory.write("ibb.toml", "[import.tables.t]\nskip_columns = ['place', 'tags']");
    directory.run_ibb(&["import", "t.parquet", &db.url, "--create"]).assert_success();
    assert_eq!(db.read_rows("t"), ["7"]);
}

fn rejects_non_parquet_file() {
    super::import_file("", "t.parquet", "id\n1\n2\n3\n4\n5\n", &["--create"])
        .1
        .assert_failure("invalid_file", &["t.parquet"]);
}

tests![
    imports_duckdb_types_exactly,
    reads_wide_decimals_int96_timestamps_and_unannotated_text,
    applies_time_zone_option_to_naive_timestamps,
    rejects_nested_columns_unless_skipped,
    rejects_non_parquet_file,
];

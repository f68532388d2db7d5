//! The peak resident size of the process, with many tables and with very large values.

use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory, build_python_command, tests},
};

const SQLITE_CACHE_BYTES: u64 = 64 << 20;
const MEGABYTE: u64 = 1_000_000;
/// For the blocks in which delimited text is read and written, whose size does not depend on the value.
const BUFFER_BYTES: u64 = 24 * MEGABYTE;

/// Runs `ibb`, which must succeed, and returns its peak resident size in bytes.
fn measure_peak_memory(directory: &TestDirectory, arguments: &[&str]) -> u64 {
    let (result, peak_bytes) = crate::compare::measure_peak_memory(directory, arguments);
    result.assert_success();
    peak_bytes
}

fn create_tables(table_count: usize, column_count: usize) -> TestDatabase {
    let columns = Vec::from_iter((0..column_count).map(|index| format!("c{index} INTEGER"))).join(", ");
    let tables = (0..table_count).map(|index| format!("CREATE TABLE t{index} (id INTEGER PRIMARY KEY, {columns});\n"));
    TestDatabase::with_script(Engine::Sqlite, &format!("BEGIN;\n{}COMMIT", String::from_iter(tables)))
}

fn export_of_many_tables_stays_within_suggested_memory() {
    let db = create_tables(2000, 40);
    let directory = TestDirectory::new();
    let failure = directory.run_ibb(&["export", &db.url, "bundle", "--memory", "64MB"]);
    let (_, suggested_memory) =
        failure.assert_failure("limit_exceeded", &["2,000 tables"]).stderr.split_once("use --memory ").unwrap();
    let megabytes: u64 = suggested_memory.split_once("MB").unwrap().0.parse().unwrap();
    let peak_bytes =
        measure_peak_memory(&directory, &["export", &db.url, "bundle", "--memory", &format!("{megabytes}MB")]);
    // Most of this is the code of a debug build.
    let baseline_bytes = measure_peak_memory(&directory, &["export", &create_tables(1, 1).url, "small"]);
    assert!(peak_bytes < baseline_bytes + megabytes * MEGABYTE, "{peak_bytes} bytes with --memory {megabytes}MB");
}

fn large_value_takes_at_most_four_copies() {
    const VALUE_BYTES: u64 = 40 * MEGABYTE;
    let schema = "CREATE TABLE t (id INTEGER PRIMARY KEY, body {blob})";
    let source = TestDatabase::with_script(Engine::Sqlite, schema);
    let directory = TestDirectory::new();
    source.insert_rows("t", ["1, NULL", "2, x''"]);
    let baseline_bytes = measure_peak_memory(&directory, &["export", &source.url, "small"]);
    source.insert_rows("t", [3, 4].map(|id| format!("{id}, randomblob({VALUE_BYTES})")));
    let postgres = TestDatabase::with_script(Engine::Postgres, schema);
    let sqlite = TestDatabase::with_script(Engine::Sqlite, schema);
    for arguments in [
        ["export", &source.url, "first"],
        ["import", "first", &postgres.url],
        ["export", &postgres.url, "second"],
        ["import", "second", &sqlite.url],
    ] {
        let peak_bytes = measure_peak_memory(&directory, &[&arguments[..], &["--jobs", "1"]].concat());
        let cache_bytes = if arguments[2] == sqlite.url { SQLITE_CACHE_BYTES } else { 0 };
        assert!(peak_bytes < baseline_bytes + cache_bytes + 4 * VALUE_BYTES, "{arguments:?}: {peak_bytes} bytes");
    }
    let summary = "SELECT id, length(body), hex(substr(body, 1, 20)), hex(substr(body, -20)) FROM t";
    assert_eq!(sqlite.query_rows(summary), source.query_rows(summary));
    directory.run_ibb(&["compare", "first", "second"]).assert_success();
}

fn large_value_in_delimited_bundle_takes_at_most_four_copies() {
    const VALUE_BYTES: u64 = 34 * MEGABYTE;
    let random_bytes = format!("randomblob({VALUE_BYTES})");
    let quoted_text = format!("'\"a\",' || hex(randomblob({VALUE_BYTES} / 2))");
    for (column_type, value, format_flags) in [
        ("{blob}", &random_bytes, &["--format", "csv"][..]),
        ("{blob}", &random_bytes, &["--format", "bcp"]),
        ("TEXT", &quoted_text, &["--format", "csv", "--compression", "zstd"]),
    ] {
        let schema = format!("CREATE TABLE t (id INTEGER PRIMARY KEY, body {column_type})");
        let source = TestDatabase::with_script(Engine::Sqlite, &schema);
        let target = TestDatabase::with_script(Engine::Postgres, &schema);
        let directory = TestDirectory::new();
        let baseline_bytes = measure_peak_memory(&directory, &["export", &source.url, "small"]);
        source.insert_rows("t", ["1, NULL".to_owned(), format!("2, {value}"), "3, NULL".to_owned()]);
        let export_arguments = [&["export", &source.url, "bundle"], format_flags].concat();
        for arguments in [export_arguments, vec!["import", "bundle", &target.url]] {
            let used_bytes = measure_peak_memory(&directory, &arguments) - baseline_bytes;
            assert!(used_bytes < 4 * VALUE_BYTES + BUFFER_BYTES, "{format_flags:?} {arguments:?}: {used_bytes} bytes");
        }
        directory.run_ibb(&["compare", &source.url, &target.url]).assert_success();
    }
}

fn large_value_in_file_without_manifest_takes_at_most_four_copies() {
    const VALUE_BYTES: u64 = 24 * MEGABYTE;
    let digits = "0123456789abcdef".repeat(VALUE_BYTES as usize / 8);
    let directory = TestDirectory::new();
    for (name, prefix, suffix) in [("t.csv", "id,body\n1,\"0x", "\"\n2,00\n"), ("t.bcp", "1\t", "\n2\t00\n")] {
        let target = TestDatabase::with_script(Engine::Postgres, "CREATE TABLE t (id int PRIMARY KEY, body bytea)");
        let arguments = ["import", name, &target.url, "--mode", "replace"];
        std::fs::write(directory.join_path(name), [prefix, "ff", suffix].concat()).unwrap();
        let baseline_bytes = measure_peak_memory(&directory, &arguments);
        std::fs::write(directory.join_path(name), [prefix, &digits, suffix].concat()).unwrap();
        let used_bytes = measure_peak_memory(&directory, &arguments) - baseline_bytes;
        assert!(used_bytes < 4 * VALUE_BYTES + BUFFER_BYTES, "{name}: {used_bytes} bytes");
        let expected_value = format!("decode(repeat('0123456789abcdef', {}), 'hex')", VALUE_BYTES / 8);
        let matching_ids =
            format!("SELECT id FROM t WHERE (id, body) IN ((1, {expected_value}), (2, '\\x00')) ORDER BY id");
        assert_eq!(target.query_rows(&matching_ids), ["1", "2"]);
    }
}

fn other_parquet_reader_reads_part_with_large_value() {
    let db = TestDatabase::with_script(Engine::Postgres, "CREATE TABLE t (id int, body text)");
    db.insert_rows("t", ["1, NULL", "2, ''", "3, repeat('é', 9000000)", "4, 'last'"]);
    let directory = TestDirectory::new();
    directory.run_ibb(&["export", &db.url, "bundle"]).assert_success();
    let script = "import glob, pyarrow.parquet as p\n\
        rows = [row for f in sorted(glob.glob('bundle/data/*/*/*.parquet')) for row in p.read_table(f).to_pylist()]\n\
        assert [row['body'] for row in rows] == [None, '', 'é' * 9000000, 'last']";
    CommandOutput::from_command(build_python_command().args(["-c", script]).current_dir(directory.join_path("")))
        .assert_success();
}

fn csv_part_round_trips_large_values() {
    let source = TestDatabase::with_script(Engine::Postgres, "CREATE TABLE t (id int, body text, data bytea)");
    source.insert_rows(
        "t",
        ["1, repeat('é\",', 1100000), NULL", "2, repeat('a', 4200000), repeat('ab', 2100000)::bytea"],
    );
    let directory = TestDirectory::new();
    let target = TestDatabase::new(Engine::Postgres);
    directory.run_ibb(&["export", &source.url, "bundle", "--format", "csv"]).assert_success();
    directory.run_ibb(&["import", "bundle", &target.url, "--create"]).assert_success();
    let checksums = "SELECT id, md5(body), md5(data) FROM t";
    assert_eq!(target.query_rows(checksums), source.query_rows(checksums));
}

tests![
    csv_part_round_trips_large_values,
    export_of_many_tables_stays_within_suggested_memory,
    large_value_in_delimited_bundle_takes_at_most_four_copies,
    large_value_in_file_without_manifest_takes_at_most_four_copies,
    large_value_takes_at_most_four_copies,
    other_parquet_reader_reads_part_with_large_value,
];

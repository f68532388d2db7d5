//! The memory that `compare` takes for many tables and for a large value.

use super::export_bundle;
use crate::{
    compare::measure_peak_memory,
    servers::{Engine, TestDatabase},
    support::{TestDirectory, tests},
};

fn compare_reports_required_memory_for_many_tables() {
    let script: String = (0..1500)
        .map(|index| {
            format!(
                "CREATE TABLE t{index} (a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, y, z);"
            )
        })
        .collect();
    let source = TestDatabase::with_script(Engine::Sqlite, &format!("BEGIN; {script} COMMIT"));
    let directory = export_bundle(&source);
    let compare = |memory| directory.run_ibb(&["compare", "bundle", "bundle", "--memory", memory]);
    let failure = compare("64MB");
    let (_, suggested_memory) =
        failure.assert_failure("limit_exceeded", &["1,500 tables"]).stderr.split_once("use --memory ").unwrap();
    let bundle_memory = suggested_memory.split(' ').next().unwrap();
    compare(bundle_memory).assert_exit_code(0, &["The same"]);
    // A database's definitions are held twice.
    directory
        .run_ibb(&["compare", "bundle", &source.url, "--memory", bundle_memory])
        .assert_failure("limit_exceeded", &["1,500 tables", "use --memory"]);
    let parse_suggested_memory = |arguments: &[&str]| {
        let result = directory.run_ibb(&[arguments, &["--memory", "64MB"]].concat());
        let (_, suggested_memory) =
            result.assert_failure("limit_exceeded", &["1,500 tables"]).stderr.split_once("use --memory ").unwrap();
        suggested_memory.split(' ').next().unwrap().parse::<bytesize::ByteSize>().unwrap()
    };
    assert!(parse_suggested_memory(&["compare", "bundle", &source.url]) > bundle_memory.parse().unwrap());
    let replace = parse_suggested_memory(&["import", "bundle", "sqlite:target.db", "--create", "--mode", "replace"]);
    assert!(parse_suggested_memory(&["import", "bundle", "sqlite:target.db", "--create", "--mode", "sync"]) > replace);
}

fn large_value_takes_at_most_four_copies() {
    const VALUE_BYTES: u64 = 50_000_000;
    let source = TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE t (id INTEGER PRIMARY KEY, content BLOB)");
    let directory = TestDirectory::new();
    for (bundle, size) in [("small", 1), ("old", VALUE_BYTES), ("new", VALUE_BYTES)] {
        source.run_script(&format!("REPLACE INTO t VALUES (1, randomblob({size}))"));
        directory.run_ibb(&["export", &source.url, bundle]).assert_success();
    }
    let (_, base_bytes) = measure_peak_memory(&directory, &["compare", "small", "small"]);
    for flags in [&[][..], &["--rows", "rows.csv", "--html", "page.html"]] {
        let (result, peak_bytes) = measure_peak_memory(&directory, &[&["compare", "old", "new"], flags].concat());
        result.assert_exit_code(1, &["1 row changed"]);
        assert!(peak_bytes - base_bytes <= 4 * VALUE_BYTES, "{flags:?}: {peak_bytes} bytes");
    }
}

tests![compare_reports_required_memory_for_many_tables, large_value_takes_at_most_four_copies];

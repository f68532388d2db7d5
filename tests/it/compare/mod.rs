//! `ibb compare`.

mod reports;

use serde_json::json;

use crate::{
    incremental::{Scenario, get_change_counts},
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory, engine_tests, tests},
};

const TABLES: &str =
    "CREATE TABLE t (id INTEGER NOT NULL, code VARCHAR(5) NOT NULL, price NUMERIC(6,2), PRIMARY KEY (id, code));
    CREATE TABLE events (n INTEGER)";

fn run_compare(directory: &TestDirectory, old: &str, new: &str, flags: &[&str]) -> CommandOutput {
    directory.run_ibb(&[&["compare", old, new, "--json"], flags].concat())
}

fn bundles_and_databases_give_same_comparison(engine: Engine) {
    let scenario = Scenario::new(engine, TABLES);
    scenario.insert_rows("t", &["1, 'a_', 1.5", "1, 'B', 2", "2, 'a', NULL"]);
    scenario.insert_rows("events", &["1", "1", "2"]);
    let directory = &scenario.directory;
    let source = &scenario.source.url;
    let target = &scenario.target.url;
    directory.run_ibb(&["compare", source, target]).assert_exit_code(0, &["The same: 6 rows in 2 tables"]);
    let new = scenario.export_bundle(
        "UPDATE t SET price = 0 WHERE id = 2;\nDELETE FROM t WHERE code = 'B';\nINSERT INTO t VALUES (3, 'c', 1), (4, 'c', 1);
        DELETE FROM events WHERE rowid = 1",
    );
    directory.run_ibb(&["export", target, "old"]).assert_success();
    for (old, new) in [("old", &new), ("old", source), (target, &new), (target, source)] {
        let output = run_compare(directory, old, new, &[]);
        assert_eq!(get_change_counts(output.assert_exit_code(1, &[]), "t"), [2, 1, 1, 1]);
        assert_eq!(get_change_counts(&output, "events"), [0, 0, 1, 2]);
    }
    assert_eq!(get_change_counts(&run_compare(directory, &new, target, &[]), "t"), [1, 1, 2, 1]);
    directory
        .run_ibb(&["compare", "old", &new])
        .assert_exit_code(1, &["id = 2, code = \"a\"   price: NULL -> 0.00", "deleted   n = 1"]);
}

fn one_sided_tables_and_columns_differ_unless_excluded() {
    let scenario = Scenario::new(Engine::Sqlite, TABLES);
    scenario.insert_rows("t", &["1, 'a', 1"]);
    scenario.target.run_script(
        "ALTER TABLE t ADD born DATE;\nCREATE TABLE extra (n INTEGER);\nDROP TABLE events;\nUPDATE t SET price = 2",
    );
    let directory = &scenario.directory;
    let old = &scenario.export_bundle("");
    let new = &scenario.target.url;
    let json = run_compare(directory, old, new, &[]).assert_exit_code(1, &[]).parse_json();
    assert_eq!(
        json!([json["only_in_old"], json["only_in_new"], json["tables"][0]["columns_only_in_new"]]),
        json!([["events"], ["extra"], ["born"]])
    );
    run_compare(directory, old, new, &["-t", "t", "--ignore-column", "t.price"]).assert_exit_code(1, &[]);
    run_compare(directory, old, new, &["-x", "e*", "--ignore-column", "price", "--ignore-column", "type:date"])
        .assert_success();
    directory.write(
        "job.toml",
        "[compare]\nexclude = ['events', 'extra']\nignore_column = ['price', 'born']\nrows = 'rows.csv'",
    );
    run_compare(directory, &scenario.source.url, new, &["--config", "job.toml"]).assert_success();
    assert!(directory.read("rows.csv").lines().skip(1).all(|line| line.contains("excluded")));
    run_compare(directory, old, new, &["--ignore-column", "prize"])
        .assert_failure("not_found", &["did you mean `price`"]);
    run_compare(directory, old, &TestDatabase::new(Engine::Sqlite).url, &[]).assert_exit_code(1, &["events"]);
}

fn configured_key_matches_rows_and_reports_duplicates() {
    let scenario = Scenario::new(Engine::Sqlite, "CREATE TABLE t (code TEXT, n INTEGER)");
    let old = scenario.export_bundle("INSERT INTO t VALUES ('a', 1), ('twin', 1), ('twin', 2), (NULL, 1)");
    let new = scenario.export_bundle("UPDATE t SET n = 5 WHERE code IS NOT 'twin'");
    assert_eq!(get_change_counts(&run_compare(&scenario.directory, &old, &new, &[]), "t"), [2, 0, 2, 2]);
    assert_eq!(
        get_change_counts(&run_compare(&scenario.directory, &old, &new, &["--key", "t=code"]), "t"),
        [0, 2, 0, 2]
    );
    scenario
        .directory
        .run_ibb(&["compare", &old, &new, "--key", "code"])
        .assert_exit_code(1, &["t in OLD has 1 duplicate key, such as code = \"twin\""]);
    scenario
        .write_delta(&old, &new, "delta", &["--key", "code"])
        .assert_failure("unique_violation", &["duplicate key"]);
}

fn compares_values_across_types_and_failed_cast_is_not_null() {
    let old = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, a numeric(6,3), b char(5), c date, d bool, e text, f int)",
    );
    let new = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE t (f smallint, e uuid, d int, c timestamp, b text, a numeric, id numeric PRIMARY KEY)",
    );
    let row = "1.5, 'ab', '2026-01-01', {d}, '00000000-0000-0000-0000-00000000000a'";
    old.insert_rows("t", [format!("1, {}, 1", row.replace("{d}", "true"))]);
    new.insert_rows("t (id, a, b, c, d, e, f)", [format!("1.0, {}, 1", row.replace("{d}", "1"))]);
    let directory = TestDirectory::new();
    run_compare(&directory, &old.url, &new.url, &[]).assert_success();
    run_compare(&directory, &new.url, &old.url, &[]).assert_success();
    old.run_script("UPDATE t SET f = 99999");
    new.run_script("UPDATE t SET f = NULL");
    directory.run_ibb(&["compare", &old.url, &new.url]).assert_exit_code(1, &["   f: 99999 -> NULL\n"]);
}

fn applies_import_rules_when_comparing_target() {
    let target = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE staff (id int PRIMARY KEY, last_name varchar(3), email text);\nINSERT INTO staff VALUES (99, 'own', NULL)",
    );
    let scenario =
        Scenario::with_target(target, "CREATE TABLE people (id INTEGER PRIMARY KEY, surname TEXT, email TEXT)");
    let job = "[export]\nmask_key = '0123456789abcdef0123456789abcdef'\non_new = 'include'
        [export.tables.people]\nmask = { email = 'email' }\nwhere = 'id < 3'
        [import.tables.people]\ninto = 'staff'\ncolumns = { surname = 'last_name' }\ncoerce = { surname = 'truncate' }\nwhere = 'id < 3'";
    scenario.directory.write("ibb.toml", job);
    let bundle = &scenario
        .export_bundle("INSERT INTO people VALUES (1, 'Lovelace', 'ada@clear.test'), (5, 'Left', 'out@clear.test')");
    scenario.import_bundle(bundle, &["--mode", "sync"]).assert_success();
    let source = &scenario.source.url;
    let target = &scenario.target.url;
    for (old, new) in [(bundle, target), (target, bundle), (bundle, source), (source, bundle), (source, target)] {
        run_compare(&scenario.directory, old, new, &[]).assert_success();
    }
    run_compare(&scenario.directory, target, source, &["--source", "new"]).assert_success();
}

fn hides_database_values_that_other_side_masks() {
    let scenario = Scenario::new(Engine::Sqlite, "CREATE TABLE t (id INTEGER PRIMARY KEY, email TEXT)");
    scenario.insert_rows("t", &["1, 'ada@clear.test'"]);
    scenario.directory.write("ibb.toml", "[export]\non_new = 'include'\n[export.tables.t]\nmask = { email = 'null' }");
    let output = scenario.directory.run_ibb(&[
        "compare",
        &scenario.export_bundle(""),
        &scenario.target.url,
        "--rows",
        "rows.csv",
        "--html",
        "page.html",
    ]);
    output.assert_exit_code(1, &["(hidden)"]);
    assert!(
        ![output.stdout, scenario.directory.read("rows.csv"), scenario.directory.read("page.html")]
            .concat()
            .contains("clear.test")
    );
}

fn ignore_column_flag_extends_job_file_list() {
    let scenario = Scenario::new(Engine::Sqlite, "CREATE TABLE t (id INTEGER PRIMARY KEY, pay INTEGER, seen INTEGER)");
    let old = scenario.export_bundle("INSERT INTO t VALUES (1, 1, 1)");
    let new = scenario.export_bundle("UPDATE t SET pay = 2, seen = 2");
    scenario.directory.write("ibb.toml", "compare.ignore_column = 'pay'");
    scenario.directory.run_ibb(&["compare", &old, &new]).assert_exit_code(1, &["seen: 1 -> 2"]);
    scenario.directory.run_ibb(&["compare", &old, &new, "--ignore-column", "seen"]).assert_exit_code(0, &["The same"]);
}

fn show_limit_is_distributed_across_tables() {
    let scenario = Scenario::new(Engine::Sqlite, "CREATE TABLE a (x INTEGER);\nCREATE TABLE b (y INTEGER)");
    let old = scenario.export_bundle("");
    let new = scenario.export_bundle(
        "INSERT INTO a WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 50) SELECT i FROM n;
        INSERT INTO b VALUES (1), (2)",
    );
    for (show_limit, expected_counts) in [("3", [3, 0]), ("20", [18, 2]), ("40", [38, 2]), ("100", [50, 2])] {
        let output = scenario.directory.run_ibb(&["compare", &old, &new, "--show", show_limit]);
        assert_eq!(
            ["x = ", "y = "].map(|row| output.assert_exit_code(1, &[]).stdout.matches(row).count()),
            expected_counts
        );
    }
}

fn skips_identical_parts() {
    let scenario = Scenario::new(Engine::Sqlite, TABLES);
    let old = scenario.export_bundle("INSERT INTO t VALUES (1, 'a', 1)");
    let new = scenario.export_bundle("INSERT INTO events VALUES (1)");
    let part = |table: usize| {
        format!(
            "{new}/{}",
            scenario.directory.read_manifest(&new)["tables"][table]["parts"][0]["path"].as_str().unwrap()
        )
    };
    scenario.directory.write(&part(1), "unread");
    assert_eq!(get_change_counts(&run_compare(&scenario.directory, &old, &new, &[]), "t"), [0, 0, 0, 1]);
    scenario.directory.write(&part(0), "read");
    run_compare(&scenario.directory, &old, &new, &[]).assert_failure("invalid_bundle", &["events", "truncated"]);
}

fn counting_differences_reads_each_part_once() {
    let scenario = Scenario::new(Engine::Sqlite, TABLES);
    let old = scenario.export_bundle("INSERT INTO t VALUES (1, 'a', 1), (2, 'a', 1)");
    let new = scenario.export_bundle("UPDATE t SET price = 2 WHERE id = 2");
    let output =
        scenario.directory.run_ibb_with_failpoint("list:all", &["compare", &old, &new, "--json", "--show", "0"]);
    assert_eq!(get_change_counts(&output, "t"), [0, 1, 0, 1]);
    assert_eq!(output.stderr.matches("before-part-read").count(), 2);
}

fn finds_all_differences_beyond_memory_limit() {
    let scenario = Scenario::new(Engine::Sqlite, "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER)");
    let old = scenario.export_bundle(
        "INSERT INTO t WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 90000) SELECT i, 0 FROM n",
    );
    let new = scenario.export_bundle("UPDATE t SET n = 1 WHERE id > 10;\nUPDATE t SET id = -id WHERE id > 89000");
    assert_eq!(
        get_change_counts(&run_compare(&scenario.directory, &old, &new, &["--memory", "64MB"]), "t"),
        [1000, 88_990, 1000, 10]
    );
}

fn showing_large_rows_uses_bounded_memory() {
    let scenario = Scenario::new(Engine::Sqlite, "CREATE TABLE t (id INTEGER PRIMARY KEY, n INTEGER, large BLOB)");
    let old = scenario.export_bundle(
        "INSERT INTO t WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n LIMIT 20) SELECT i, 0, zeroblob(5000000) FROM n",
    );
    let new = scenario.export_bundle("UPDATE t SET n = 1");
    let (result, peak_bytes) =
        measure_peak_memory(&scenario.directory, &["compare", &old, &new, "--show", "20", "--memory", "64MB"]);
    result.assert_exit_code(1, &["id = 20   n: 0 -> 1"]);
    assert!(peak_bytes < 150_000 << 10, "{peak_bytes} bytes, where the rows of both sides take 200 MB");
}

/// Runs `ibb`, and returns its result, with all output in `stderr`, and its peak resident set size in bytes.
pub fn measure_peak_memory(directory: &TestDirectory, arguments: &[&str]) -> (CommandOutput, u64) {
    if !cfg!(target_os = "linux") {
        crate::support::skip("peak memory is read as Linux reports it");
    }
    let script = "import resource, subprocess, sys; status = subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)";
    let mut python = crate::support::build_python_command();
    python.args(["-c", script, env!("CARGO_BIN_EXE_ibb")]).args(arguments);
    let result = CommandOutput::from_command(python.current_dir(directory.join_path("")));
    let peak_bytes = result.stdout.trim().parse::<u64>().unwrap() << 10;
    (result, peak_bytes)
}

engine_tests![bundles_and_databases_give_same_comparison];
tests![
    one_sided_tables_and_columns_differ_unless_excluded,
    configured_key_matches_rows_and_reports_duplicates,
    compares_values_across_types_and_failed_cast_is_not_null,
    applies_import_rules_when_comparing_target,
    hides_database_values_that_other_side_masks,
    ignore_column_flag_extends_job_file_list,
    show_limit_is_distributed_across_tables,
    skips_identical_parts,
    counting_differences_reads_each_part_once,
    finds_all_differences_beyond_memory_limit,
    showing_large_rows_uses_bounded_memory,
];

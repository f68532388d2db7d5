//! The bundles and journals that an earlier release wrote still work.

use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory, get_repository_path, tests},
};

fn get_fixture_path(name: &str) -> String {
    get_repository_path("fixtures/bundles").join(name).display().to_string()
}

fn read_script(name: &str) -> String {
    std::fs::read_to_string(get_fixture_path(name)).unwrap()
}

fn verify_and_import(bundle: &str, target: &TestDatabase, flags: &[&str]) {
    let directory = TestDirectory::new();
    let path = get_fixture_path(&format!("format-1/{bundle}"));
    for command in [vec!["verify", &path], [&["import", &path, &target.url], flags].concat()] {
        let mut ibb = directory.build_command(&command);
        if bundle.starts_with("sealed") {
            ibb.args(["--identity", &get_fixture_path("frozen.identity"), "--trust", &get_fixture_path("frozen.pub")]);
        }
        CommandOutput::from_command(ibb.env("IBB_PASSPHRASE", "frozen")).assert_success();
    }
}

fn read_shop_rows(db: &TestDatabase) -> [Vec<String>; 5] {
    let customers = "(SELECT id, name, note, quote(photo) FROM customers)";
    [customers, "orders", "tags", "returns", "sqlite_sequence"].map(|table| db.read_rows(table))
}

fn imports_full_bundles_of_every_format() {
    let expected = read_shop_rows(&TestDatabase::with_script(Engine::Sqlite, &read_script("shop.sql")));
    for bundle in ["parquet", "csv", "csv-zstd", "tsv-gzip", "bcp", "bcp-wide", "sealed", "passphrase"] {
        let target = TestDatabase::new(Engine::Sqlite);
        verify_and_import(bundle, &target, &["--create", "--verify"]);
        assert_eq!(read_shop_rows(&target), expected, "{bundle}");
    }
}

fn applies_deltas() {
    let expected = read_shop_rows(&TestDatabase::with_script(
        Engine::Sqlite,
        &(read_script("shop.sql") + &read_script("changes.sql")),
    ));
    for (base, delta) in [("parquet", "delta"), ("parquet", "delta-old-values"), ("sealed", "sealed-delta")] {
        let target = TestDatabase::new(Engine::Sqlite);
        verify_and_import(base, &target, &["--create"]);
        verify_and_import(delta, &target, &[]);
        assert_eq!(read_shop_rows(&target), expected, "{delta}");
    }
}

fn imports_bundle_of_postgres_types() {
    let expected = TestDatabase::with_script(Engine::Postgres, &read_script("postgres.sql"));
    let target = TestDatabase::new(Engine::Postgres);
    verify_and_import("postgres", &target, &["--create", "--verify"]);
    [&expected, &target].iter().for_each(|db| db.run_script("INSERT INTO things DEFAULT VALUES"));
    assert_eq!(target.read_rows("things"), expected.read_rows("things"));
}

fn imports_mssql_oracle_and_masked_bundles() {
    for (bundle, table, first_row) in [
        (
            "mssql",
            "visits",
            "5|2024-02-29 00:00:00.000001-03:30|2024-02-29 12:00:00.123456|1.5000|01020304-0506-0708-090a-0b0c0d0e0f10|<a/>|山田",
        ),
        (
            "oracle",
            "(SELECT id, seen, day, amount, hex(code), name FROM visits)",
            "1|2024-02-29 00:00:00.000001+00:00|2024-02-29 00:00:00|1.25|00FF|Zoë",
        ),
        ("masked", "(SELECT count(*), count(photo) FROM customers)", "2|0"),
    ] {
        let target = TestDatabase::new(Engine::Sqlite);
        verify_and_import(bundle, &target, &["--create", "--verify"]);
        assert_eq!(target.read_rows(table), [first_row]);
    }
}

fn get_journal_path(name: &str) -> String {
    get_repository_path("fixtures/journals/format-1").join(name).display().to_string()
}

fn restore_dump(engine: Engine, dump: &str) -> TestDatabase {
    let db = TestDatabase::new(engine);
    db.connect().execute_all(&[std::fs::read_to_string(get_journal_path(dump)).unwrap()]).unwrap();
    db
}

fn reads_import_record_and_applies_delta() {
    for dump in ["held.sql", "fingerprints.sql"] {
        let target = restore_dump(Engine::Sqlite, dump);
        TestDirectory::new()
            .run_ibb(&["status", &target.url])
            .assert_exit_code(0, &["contains bundle 0f56e607", "4 tables (9 rows)"]);
        verify_and_import("delta", &target, &[]);
        assert_eq!(
            read_shop_rows(&target),
            read_shop_rows(&TestDatabase::with_script(
                Engine::Sqlite,
                &(read_script("shop.sql") + &read_script("changes.sql"))
            ))
        );
    }
}

fn history_continues_from_last_run() {
    let directory = TestDirectory::new();
    let target = restore_dump(Engine::Sqlite, "history.sql");
    let source = TestDatabase::with_script(Engine::Sqlite, &(read_script("shop.sql") + &read_script("changes.sql")));
    let run = |as_of| directory.run_ibb(&["copy", &source.url, &target.url, "--mode", "history", "--as-of", as_of]);
    run("2026-12-31").assert_failure("base_mismatch", &["2027-01-01"]);
    run("2027-01-02").assert_success();
    let versions = "(SELECT id, date(valid_from), date(valid_to) FROM orders WHERE id < 3)";
    assert_eq!(
        target.read_rows(versions),
        ["1|2027-01-01|9999-12-31", "2|2027-01-01|2027-01-02", "2|2027-01-02|9999-12-31"]
    );
}

fn resumes_or_aborts_pending_import() {
    let directory = TestDirectory::new();
    let [resumed, recovered] = [(); 2].map(|()| restore_dump(Engine::Postgres, "unfinished.sql"));
    directory.run_ibb(&["status", &resumed.url]).assert_exit_code(0, &["unfinished"]);
    verify_and_import("parquet", &resumed, &["--config", &get_journal_path("unfinished.toml"), "--resume", "--verify"]);
    let totals =
        "SELECT (SELECT sum(total) FROM orders), (SELECT count(*) FROM customers), string_agg(label, ',') FROM tags";
    assert_eq!(resumed.query_rows(totals), ["19.99|3|new,new"]);
    directory
        .run_ibb(&["recover", &recovered.url])
        .assert_failure("constraint_violation", &["not validated: foreign key orders_customer_fkey"]);
    for db in [resumed, recovered] {
        assert_eq!(db.query_rows("SELECT tgname, tgenabled FROM pg_trigger WHERE NOT tgisinternal"), ["mark|O"]);
    }
}

fn resumes_import_after_interrupted_recover() {
    let target = restore_dump(Engine::Postgres, "given-up.sql");
    verify_and_import("parquet", &target, &["--config", &get_journal_path("unfinished.toml"), "--resume", "--verify"]);
    assert_eq!(target.read_rows("tags"), ["NULL", "new", "new"]);
    assert_eq!(target.query_rows("SELECT convalidated FROM pg_constraint WHERE contype = 'f'"), ["t"]);
}

fn resume_skips_previously_rejected_rows() {
    let directory = TestDirectory::new();
    let target = restore_dump(Engine::Postgres, "set-aside.sql");
    let import = ["import", &get_fixture_path("format-1/parquet"), &target.url, "--resume", "--table", "tags"];
    directory.run_ibb(&[&import[..], &["--rejects", "rejects.csv", "--max-rejects", "1"]].concat()).assert_success();
    assert_eq!(target.read_rows("tags"), ["new", "new"]);
    assert!(!directory.read("rejects.csv").contains("label"), "the row was written to the reject file again");
}

fn inspect_counts_delta_changes() {
    let directory = TestDirectory::new();
    let delta = get_fixture_path("format-1/delta");
    let tables = directory.run_ibb(&["inspect", &delta, "--json"]).assert_success().parse_json()["tables"].take();
    assert_eq!(tables.as_array().unwrap().len(), 4);
    assert_eq!(["inserted", "updated", "deleted"].map(|count| tables[0][count].as_u64()), [1, 0, 1].map(Some));
    assert!(
        !directory.run_ibb(&["inspect", &delta]).assert_exit_code(0, &["Deleted", "4 tables"]).stdout.contains("_ibb_")
    );
}

tests![
    imports_full_bundles_of_every_format,
    applies_deltas,
    imports_bundle_of_postgres_types,
    imports_mssql_oracle_and_masked_bundles,
    reads_import_record_and_applies_delta,
    history_continues_from_last_run,
    resumes_or_aborts_pending_import,
    resumes_import_after_interrupted_recover,
    resume_skips_previously_rejected_rows,
    inspect_counts_delta_changes,
];

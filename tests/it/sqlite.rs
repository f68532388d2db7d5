//! SQLite-specific behaviour.

use crate::{
    conformance::{export_bundle, import_bundle, swap::SwapScenario},
    servers::{
        Engine::{Postgres, Sqlite},
        TestDatabase,
    },
    support::{CommandOutput, TestDirectory, skip, tests},
};

fn demo_runs_and_rejects_non_empty_directory() {
    let directory = TestDirectory::new();
    directory.run_ibb(&["demo", "shop"]).assert_exit_code(0, &["loaded and verified 4 tables", "sqlite:dev.db"]);
    directory.run_ibb(&["demo", "shop"]).assert_failure("already_exists", &["not empty"]);
}

fn missing_database_file_is_not_created_implicitly() {
    let directory = export_bundle(&TestDatabase::with_script(Sqlite, "CREATE TABLE t (n)"));
    directory.run_ibb(&["export", "sqlite:typo.db", "other"]).assert_failure("not_found", &["no such file"]);
    directory
        .run_ibb(&["import", "bundle", "sqlite:typo.db"])
        .assert_failure("not_found", &["no such file", "--create"]);
    directory.run_ibb(&["import", "bundle", "sqlite:typo.db", "--create", "--dry-run"]).assert_success();
    assert!(!directory.join_path("typo.db").exists() && !directory.join_path("other").exists());
    directory.write("notes.db", "This is not a database, though it is long enough to have a header.".repeat(9));
    directory.run_ibb(&["export", "sqlite:notes.db", "other"]).assert_failure("invalid_file", &["not a database"]);
}

fn full_disk_leaves_no_partial_output() {
    if !cfg!(unix) {
        skip("limits on file size need Unix");
    }
    let table = "CREATE TABLE t (content BLOB);\nINSERT INTO t VALUES";
    let source = TestDatabase::with_script(Sqlite, &format!("{table} (randomblob(900000))"));
    let target = TestDatabase::with_script(Sqlite, &format!("{table} ('old')"));
    let directory = export_bundle(&source);
    let run_with_file_size_limit = |arguments: &[&str]| {
        let shell_arguments = ["-c", "trap '' XFSZ; ulimit -f 200; exec \"$@\"", "sh", env!("CARGO_BIN_EXE_ibb")];
        CommandOutput::from_command(
            std::process::Command::new("sh").args(shell_arguments).args(arguments).current_dir(directory.join_path("")),
        )
    };
    run_with_file_size_limit(&["export", &source.url, "other"]).assert_failure("io_error", &["cannot write"]);
    run_with_file_size_limit(&["import", "bundle", &target.url, "--mode", "replace"])
        .assert_failure("io_error", &["disk", "unchanged"]);
    assert!(!directory.join_path("other").exists());
    assert_eq!(target.read_rows("t"), ["old"]);
}

fn create_reuses_source_ddl() {
    let script = "CREATE TABLE t (a TEXT COLLATE NOCASE PRIMARY KEY, -- the key
            b ANY DEFAULT (zeroblob(2)), c INT AS (length(a)) STORED CHECK (unicode(a) > 0 /* any */ AND quote(a) <> '')) WITHOUT ROWID, STRICT;
        CREATE INDEX by_length ON t (length(a)) WHERE b IS NOT NULL;
        INSERT INTO t VALUES ('x', '007'), ('y', 7)";
    let source = TestDatabase::with_script(Sqlite, script);
    let target = TestDatabase::new(Sqlite);
    let imported = import_bundle(&export_bundle(&source), &target, "--create --verify");
    assert!(!imported.assert_success().stdout.contains("not created"), "{}", imported.stdout);
    let rows = "SELECT a, quote(b), c FROM t";
    assert_eq!(target.query_rows(rows), source.query_rows(rows));
    assert_eq!(target.dump_schema(), source.dump_schema());
}

fn reports_duplicate_keys_under_target_collation() {
    let source = TestDatabase::with_script(
        Sqlite,
        "CREATE TABLE t (code TEXT PRIMARY KEY);\nINSERT INTO t VALUES ('CA'), ('Ca'), ('NY')",
    );
    let target =
        TestDatabase::with_script(Sqlite, "CREATE TABLE t (code TEXT COLLATE NOCASE PRIMARY KEY ON CONFLICT REPLACE)");
    import_bundle(&export_bundle(&source), &target, "")
        .assert_failure("unique_violation", &["collide", "\"CA\"", "\"Ca\""]);
}

fn detects_orphans_from_column_default() {
    let source = TestDatabase::with_script(Sqlite, "CREATE TABLE t (n);\nINSERT INTO t VALUES (1)");
    let target = TestDatabase::with_script(
        Sqlite,
        "CREATE TABLE p (id INTEGER PRIMARY KEY);\nCREATE TABLE t (n, p INTEGER DEFAULT 5 REFERENCES p)",
    );
    import_bundle(&export_bundle(&source), &target, "").assert_failure("constraint_violation", &["orphans"]);
    assert!(target.read_rows("t").is_empty());
}

fn column_values_determine_type_on_another_engine() {
    let script = "CREATE TABLE t (id INTEGER PRIMARY KEY, code VARCHAR(2) DEFAULT 'it''s', n INTEGER CHECK (n >= -1), anything, day DATETIME DEFAULT CURRENT_TIMESTAMP,
            price REAL CHECK (round(price) > 0));
        INSERT INTO t VALUES (1, '00123', 1.5, 7, '2021-03-04T05:06:07', 0.99), (2, NULL, 2, 8, '2021-03-04', 1)";
    let directory = export_bundle(&TestDatabase::with_script(Sqlite, script));
    let target = TestDatabase::new(Postgres);
    let script = directory.run_ibb(&["schema", "bundle", "--dialect", "postgres"]);
    script.assert_exit_code(
        0,
        &[
            "character varying(5) DEFAULT ('it''s')",
            "\"n\" >= -1",
            "CURRENT_TIMESTAMP",
            "-- not created: check",
            "round(price)",
        ],
    );
    target.connect().execute(&script.stdout).unwrap();
    import_bundle(&directory, &target, "--verify").assert_success();
    assert_eq!(target.read_rows("t"), ["1|00123|1.5|7|2021-03-04 05:06:07|0.99", "2|NULL|2|8|2021-03-04 00:00:00|1"]);
    assert_eq!(target.query_rows("INSERT INTO t DEFAULT VALUES RETURNING id"), ["3"]);
}

fn open_connection_sees_swap_after_interrupted_attempt() {
    for mode in ["delete", "wal"] {
        let scenario = SwapScenario::new(Sqlite, 1);
        let mut reader = scenario.targets[0].connect();
        reader.query(&format!("PRAGMA journal_mode = {mode}")).unwrap();
        scenario.stage_version(1, 1);
        assert_eq!(reader.query_count("SELECT n FROM night").unwrap(), 0);
        scenario.run_swap("kill:swap-copied", "").assert_exit_code(137, &[]);
        scenario.run_swap("", "").assert_success();
        assert_eq!(reader.query_count("SELECT n FROM night").unwrap(), 1);
        scenario.run_swap("", "--back").assert_success();
        assert_eq!(reader.query_count("SELECT n FROM night").unwrap(), 0);
    }
}

fn preserves_invalid_utf8_at_any_offset_and_empty_values() {
    let source = TestDatabase::with_script(Sqlite, "CREATE TABLE t (text TEXT, bytes BLOB)");
    let target = TestDatabase::new(Sqlite);
    let build_invalid_row = |prefix_length, suffix_length| {
        format!("CAST(x'{}ff{}' AS TEXT), x''", "61".repeat(prefix_length), "62".repeat(suffix_length))
    };
    source.insert_rows(
        "t",
        (0..18).flat_map(|prefix_length| {
            [0, 1, 7, 9].map(|suffix_length| build_invalid_row(prefix_length, suffix_length))
        }),
    );
    source.insert_rows("t", ["'', zeroblob(3)", "NULL, NULL"]);
    import_bundle(&export_bundle(&source), &target, "--create").assert_success();
    let rows = |db: &TestDatabase| db.query_rows("SELECT typeof(text), hex(text), quote(bytes) FROM t ORDER BY 1, 2");
    assert_eq!(rows(&target), rows(&source));
    assert_eq!(rows(&target).len(), 74);
}

fn exports_text_from_utf16_database() {
    let script = "PRAGMA encoding = 'UTF-16be';\nCREATE TABLE t (text TEXT);\nINSERT INTO t VALUES ('größer 🙂'), ('')";
    let source = TestDatabase::with_script(Sqlite, script);
    let target = TestDatabase::new(Sqlite);
    assert_eq!(source.query_rows("PRAGMA encoding"), ["UTF-16be"]);
    import_bundle(&export_bundle(&source), &target, "--create").assert_success();
    assert_eq!(target.query_rows("SELECT quote(text) FROM t ORDER BY 1"), ["''", "'größer 🙂'"]);
}

tests![
    preserves_invalid_utf8_at_any_offset_and_empty_values,
    exports_text_from_utf16_database,
    full_disk_leaves_no_partial_output,
    demo_runs_and_rejects_non_empty_directory,
    missing_database_file_is_not_created_implicitly,
    create_reuses_source_ddl,
    reports_duplicate_keys_under_target_collation,
    detects_orphans_from_column_default,
    column_values_determine_type_on_another_engine,
    open_connection_sees_swap_after_interrupted_attempt,
];

//! Rejected rows and skipped orphans are found before any change, in a number of steps that does not grow with them.

use crate::{
    conformance::{export_bundle, import_bundle},
    servers::{Engine, Engine::Postgres, TestDatabase},
    support::{TestDirectory, engine_tests, tests},
};

fn export_from_sqlite(script: &str) -> TestDirectory {
    export_bundle(&TestDatabase::with_script(Engine::Sqlite, script))
}

fn too_many_rejects_keep_the_old_rows(engine: Engine) {
    let directory =
        export_from_sqlite("CREATE TABLE t (id INTEGER, n INTEGER);\nINSERT INTO t VALUES (1, -1), (2, 2), (3, 2)");
    let target =
        TestDatabase::with_script(engine, "CREATE TABLE t (id INTEGER, n INTEGER NOT NULL UNIQUE CHECK (n > 0))");
    target.insert_rows("t", ["50, 50"]);
    import_bundle(&directory, &target, "--mode replace --rejects out.csv --max-rejects 1")
        .assert_failure("limit_exceeded", &["--max-rejects 1", "unchanged"]);
    assert_eq!(target.read_rows("t"), ["50|50"]);
    import_bundle(&directory, &target, "--mode replace --rejects out.csv --max-rejects 2").assert_success();
    assert_eq!(target.read_rows("t"), ["2|2"]);
}

/// Row 2 is rejected for `b`, so row 3 may reuse its `a`. Row 4 violates the check, so row 5 may reuse its keys.
fn rejected_row_does_not_conflict_with_later_row(engine: Engine) {
    let directory = export_from_sqlite(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, a INTEGER, b INTEGER);
        INSERT INTO t VALUES (1, 1, 1), (2, 2, 1), (3, 2, 3), (4, 4, 4), (5, 4, 4)",
    );
    let target = TestDatabase::with_script(
        engine,
        "CREATE TABLE t (id INTEGER CHECK (id <> 4), a INTEGER NOT NULL UNIQUE, b INTEGER NOT NULL UNIQUE)",
    );
    import_bundle(&directory, &target, "--rejects out.csv --max-rejects 2").assert_success();
    assert_eq!(target.query_rows("SELECT id FROM t"), ["1", "3", "5"]);
}

fn trial_load_rejects_invalid_rows_and_their_children() {
    let directory = export_from_sqlite(
        "CREATE TABLE parent (id INTEGER PRIMARY KEY, body TEXT);
        CREATE TABLE child (id INTEGER PRIMARY KEY, parent INTEGER);
        INSERT INTO parent VALUES (1, '1'), (2, 'two'), (3, '0');
        INSERT INTO child VALUES (10, 1), (20, 2)",
    );
    let target = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE parent (id int PRIMARY KEY, body text CHECK (1 / body::int > 0));
        CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent);
        INSERT INTO parent VALUES (50, '1')",
    );
    import_bundle(&directory, &target, "--mode replace --rejects few.csv --max-rejects 2")
        .assert_failure("limit_exceeded", &["--max-rejects 2"]);
    assert_eq!(target.read_rows("parent"), ["50|1"]);
    import_bundle(&directory, &target, "--mode replace --rejects out.csv --max-rejects 3").assert_success();
    assert_eq!([target.read_rows("parent"), target.read_rows("child")], [["1|1"], ["10|1"]]);
    let saved = directory.read("out.csv");
    assert!(
        ["invalid input syntax", "division by zero", "orphans"].iter().all(|reason| saved.contains(reason)),
        "{saved}"
    );
}

/// A sequence counts how often the server evaluates the check, rolled-back loads included.
fn many_rejects_are_found_in_a_few_scans() {
    let source = TestDatabase::with_script(Postgres, "CREATE TABLE t AS SELECT generate_series(1, 4000) AS id");
    let target = TestDatabase::with_script(
        Postgres,
        "CREATE SEQUENCE evaluations;\nCREATE TABLE t (id int CHECK (nextval('evaluations') > 0 AND id % 2 = 0))",
    );
    import_bundle(&export_bundle(&source), &target, "--rejects out.csv --max-rejects 2000")
        .assert_exit_code(0, &["in 2,000 rows"]);
    assert_eq!(target.query_rows("SELECT count(*) FROM t"), ["2000"]);
    assert_eq!(target.query_rows("SELECT last_value <= 3 * 4000 FROM evaluations"), ["t"]);
}

/// Two chains of 300 rows alternate between two tables. One starts at a missing parent.
fn long_chain_of_orphans_is_followed_in_one_pass(engine: Engine) {
    let directory = export_from_sqlite(
        "CREATE TABLE a (id INTEGER PRIMARY KEY, parent INTEGER);
        CREATE TABLE b (id INTEGER PRIMARY KEY, parent INTEGER);
        WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 600) INSERT INTO a SELECT n, nullif(n - 1, 300) FROM s;
        INSERT INTO b SELECT id, id FROM a",
    );
    let key = |table, parent| format!("CONSTRAINT {table}_parent FOREIGN KEY (parent) REFERENCES {parent} (id)");
    let target = TestDatabase::new(engine);
    if engine == Engine::Sqlite {
        target.run_script(&format!("CREATE TABLE a (id INTEGER PRIMARY KEY, parent INTEGER, {})", key("a", "b")));
    } else {
        target.run_script("CREATE TABLE a (id INTEGER PRIMARY KEY, parent INTEGER)");
    }
    target.run_script(&format!("CREATE TABLE b (id INTEGER PRIMARY KEY, parent INTEGER, {})", key("b", "a")));
    if engine != Engine::Sqlite {
        target.run_script(&format!("ALTER TABLE a ADD {}", key("a", "b")));
    }
    let result =
        import_bundle(&directory, &target, "--orphans skip --rejects out.csv --json").assert_success().parse_json();
    for table in ["a", "b"] {
        assert_eq!(target.query_rows(&format!("SELECT MIN(id), COUNT(*) FROM {table}")), ["301|300"]);
    }
    assert_eq!(directory.read("out.csv").lines().count(), 601);
    let notes = result["targets"][0]["notes"].as_array().unwrap();
    assert!(notes.len() < 12, "{notes:?}");
}

fn reject_file_is_private_to_its_owner() {
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let directory = export_from_sqlite("CREATE TABLE t (id INTEGER);\nINSERT INTO t VALUES (NULL)");
        let target = TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE t (id INTEGER NOT NULL)");
        directory.write("existing.csv", "");
        for name in ["new.csv", "existing.csv"] {
            import_bundle(&directory, &target, &format!("--rejects {name} --max-rejects 1")).assert_success();
            assert_eq!(
                std::fs::metadata(directory.join_path(name)).unwrap().permissions().mode() & 0o777,
                0o600,
                "{name}"
            );
        }
    }
    #[cfg(not(unix))]
    crate::support::skip("file modes need Unix");
}

tests![
    trial_load_rejects_invalid_rows_and_their_children,
    many_rejects_are_found_in_a_few_scans,
    reject_file_is_private_to_its_owner,
];
engine_tests![
    too_many_rejects_keep_the_old_rows,
    rejected_row_does_not_conflict_with_later_row,
    long_chain_of_orphans_is_followed_in_one_pass,
];

//! Stored records that no longer describe their tables.

use crate::{
    incremental::{Scenario, get_change_counts},
    servers::{Engine, TestDatabase},
    support::{engine_tests, tests},
};

const TABLE: &str = "CREATE TABLE t (id INTEGER NOT NULL PRIMARY KEY, a INTEGER, b INTEGER)";
const ROWS: &str = "INSERT INTO t VALUES (1, 10, 11), (2, 20, 21)";

/// The target contains `bundle0`, and `delta` inserts one row.
fn create_fixture(engine: Engine, flags: &[&str]) -> Scenario {
    let fixture = Scenario::new(engine, TABLE);
    fixture.import_bundle(&fixture.export_bundle(ROWS), flags).assert_success();
    fixture
        .write_delta("bundle0", &fixture.export_bundle("INSERT INTO t VALUES (3, 30, 31)"), "delta", &[])
        .assert_success();
    fixture
}

fn delta_checks_the_row_count(engine: Engine) {
    let fixture = create_fixture(engine, &[]);
    fixture.target.run_script("DELETE FROM t WHERE id = 1");
    fixture.import_bundle("delta", &[]).assert_failure("base_mismatch", &["does not hold", "has 1 row"]);
    fixture.target.insert_rows("t", ["1, 10, 11"]);
    fixture.import_bundle("delta", &[]).assert_success();
    fixture.target.run_script("DELETE FROM t WHERE id = 1");
    fixture.import_bundle("delta", &[]).assert_failure("base_mismatch", &["does not hold"]);
}

/// Tables of this size are counted by a second connection while the changes are applied.
fn delta_checks_the_row_count_of_a_large_table() {
    let fixture = Scenario::new(Engine::Postgres, TABLE);
    let rows = "WITH RECURSIVE n (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < 100000)
        INSERT INTO t SELECT id, 0, 0 FROM n";
    fixture.import_bundle(&fixture.export_bundle(rows), &[]).assert_success();
    fixture
        .write_delta("bundle0", &fixture.export_bundle("UPDATE t SET a = 1 WHERE id = 2"), "delta", &[])
        .assert_success();
    fixture.target.run_script("DELETE FROM t WHERE id = 1");
    fixture.import_bundle("delta", &[]).assert_failure("base_mismatch", &["does not hold", "has 99,999 rows"]);
    assert_eq!(fixture.target.query_rows("SELECT sum(a) FROM t"), ["0"]);
    fixture.target.insert_rows("t", ["1, 0, 0"]);
    fixture.import_bundle("delta", &[]).assert_success();
    assert_eq!(fixture.target.query_rows("SELECT sum(a) FROM t"), ["1"]);
    fixture.target.run_script("DELETE FROM t WHERE id = 1");
    fixture.import_bundle("delta", &[]).assert_failure("base_mismatch", &["does not hold"]);
}

fn delta_reads_a_recreated_table(engine: Engine) {
    for mode in ["replace", "sync"] {
        let fixture = create_fixture(engine, &["--mode", mode]);
        fixture.target.run_script(&format!("DROP TABLE t;\n{TABLE}"));
        fixture.target.insert_rows("t", ["1, 10, 11", "2, 0, 0"]);
        fixture.import_bundle("delta", &[]).assert_failure("base_mismatch", &["does not hold"]);
        fixture.target.run_script("UPDATE t SET a = 20, b = 21 WHERE id = 2");
        fixture.import_bundle("delta", &[]).assert_success();
        fixture.assert_tables_equal(&["t"]);
    }
}

fn delta_matches_columns_by_name() {
    for change in [
        "ALTER TABLE t RENAME a TO x;\nALTER TABLE t RENAME b TO a;\nALTER TABLE t RENAME x TO b",
        "ALTER TABLE t DROP b;\nALTER TABLE t ADD b int",
    ] {
        let fixture = create_fixture(Engine::Postgres, &["--mode", "sync"]);
        fixture.target.run_script(change);
        fixture.import_bundle("delta", &[]).assert_failure("base_mismatch", &["does not hold"]);
    }
    // The source's columns swap names, which changes no row hash.
    let fixture = create_fixture(Engine::Sqlite, &["--mode", "sync"]);
    let old =
        fixture.export_bundle(&format!("DROP TABLE t;\n{};\n{ROWS}", TABLE.replace("a INTEGER, b", "b INTEGER, a")));
    fixture
        .write_delta(&old, &fixture.export_bundle("INSERT INTO t VALUES (3, 30, 31)"), "swapped", &[])
        .assert_success();
    fixture.import_bundle("swapped", &[]).assert_failure("base_mismatch", &["does not hold"]);
}

fn delta_rejects_a_base_with_rejected_rows() {
    let fixture = Scenario::with_target(
        TestDatabase::with_script(Engine::Postgres, &TABLE.replace("b INTEGER", "b INTEGER CHECK (b <> 21)")),
        TABLE,
    );
    fixture
        .import_bundle(&fixture.export_bundle(ROWS), &["--max-rejects", "1", "--rejects", "rejects.csv"])
        .assert_success();
    fixture
        .write_delta("bundle0", &fixture.export_bundle("INSERT INTO t VALUES (3, 30, 31)"), "delta", &[])
        .assert_success();
    fixture.import_bundle("delta", &[]).assert_failure("base_mismatch", &["does not hold", "has 1 row"]);
}

fn delta_accepts_a_record_without_fingerprints() {
    let fixture = Scenario::with_target(
        TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE t (id INTEGER PRIMARY KEY, a INTEGER)"),
        TABLE,
    );
    fixture.directory.write("ibb.toml", "[import.tables.t]\nskip_columns = ['b']");
    fixture.import_bundle(&fixture.export_bundle(ROWS), &["--mode", "sync"]).assert_success();
    fixture.target.run_script("UPDATE _ibb_journal SET detail = json_remove(detail, '$.fingerprints')");
    fixture
        .write_delta("bundle0", &fixture.export_bundle("UPDATE t SET a = 0"), "delta", &["--old-values"])
        .assert_success();
    fixture.import_bundle("delta", &[]).assert_success();
    assert_eq!(fixture.target.read_rows("t"), ["1|0", "2|0"]);
}

fn history_stores_a_renamed_column(engine: Engine) {
    let fixture = Scenario::with_target(TestDatabase::new(engine), TABLE);
    fixture.import_history(&fixture.export_bundle(ROWS), 1).assert_success();
    assert_eq!(
        get_change_counts(&fixture.import_history(&fixture.export_bundle("ALTER TABLE t RENAME b TO c"), 2), "t"),
        [0, 0, 0, 2]
    );
    assert_eq!(get_change_counts(&fixture.import_history(&fixture.export_bundle(""), 3), "t"), [0, 0, 0, 2]);
    assert_eq!(fixture.query_as_of(3, "t", "id, b, c"), ["1|11|11", "2|21|21"]);
    // The old name returns with another value, which must not overwrite the old one.
    fixture
        .import_history(&fixture.export_bundle("ALTER TABLE t RENAME c TO b;\nUPDATE t SET b = 12 WHERE id = 1"), 4)
        .assert_success();
    assert_eq!(fixture.query_as_of(1, "t", "id, b"), ["1|11", "2|21"]);
    assert_eq!(fixture.query_as_of(4, "t", "id, b"), ["1|12", "2|21"]);
}

engine_tests![delta_checks_the_row_count, delta_reads_a_recreated_table, history_stores_a_renamed_column];
tests![
    delta_checks_the_row_count_of_a_large_table,
    delta_matches_columns_by_name,
    delta_rejects_a_base_with_rejected_rows,
    delta_accepts_a_record_without_fingerprints,
];

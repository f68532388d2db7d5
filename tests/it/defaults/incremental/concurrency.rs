//! DDL and writes that commit between the checks and the locks.

use crate::{
    incremental::Scenario,
    servers::{Engine, TestDatabase},
    support::{CommandOutput, PausedProcess, engine_tests, tests},
};

const TABLE: &str = "CREATE TABLE t (id INTEGER NOT NULL PRIMARY KEY, price NUMERIC(9,3))";

/// Runs `script` in the target after the import has been planned.
fn import_with_concurrent_script(fixture: &Scenario, bundle: &str, flags: &[&str], script: &str) -> CommandOutput {
    let arguments = [&["import", bundle, &fixture.target.url], flags].concat();
    let paused = PausedProcess::spawn_ibb(&fixture.directory, "changes-planned:1", &arguments);
    fixture.target.run_script(script);
    paused.resume()
}

fn new_foreign_key_does_not_cascade(engine: Engine) {
    if engine == Engine::Sqlite {
        crate::support::skip("SQLite's write lock precedes the checks");
    }
    for is_delta in [false, true] {
        let fixture = Scenario::new(engine, TABLE);
        fixture.insert_rows("t", &["1, 1", "2, 2"]);
        fixture
            .write_delta(&fixture.export_bundle(""), &fixture.export_bundle("DELETE FROM t WHERE id = 2"), "delta", &[])
            .assert_success();
        let script =
            "CREATE TABLE child (id INTEGER REFERENCES t (id) ON DELETE CASCADE);\nINSERT INTO child VALUES (2)";
        let bundle = if is_delta { "delta" } else { "bundle1" };
        import_with_concurrent_script(&fixture, bundle, &["--mode", "sync"], script)
            .assert_failure("constraint_violation", &["child", "would lose"]);
        assert_eq!(fixture.target.read_rows("child"), ["2"]);
    }
}

fn reduced_scale_does_not_round() {
    for mode in ["sync", "append", "history"] {
        let fixture = Scenario::with_target(TestDatabase::new(Engine::Postgres), TABLE);
        fixture.import_bundle(&fixture.export_bundle(""), &["--mode", mode, "--create"]).assert_success();
        let bundle = fixture.export_bundle("INSERT INTO t VALUES (1, 1.234)");
        let script = "ALTER TABLE t ALTER price TYPE numeric(9,1)";
        import_with_concurrent_script(&fixture, &bundle, &["--mode", mode], script)
            .assert_failure("lossy_conversion", &["price", "coerce"]);
        assert!(fixture.target.read_rows("t").is_empty());
    }
}

fn compatible_ddl_causes_replanning() {
    let fixture = Scenario::new(Engine::Postgres, TABLE);
    let bundle = fixture.export_bundle("INSERT INTO t VALUES (1, 1.234)");
    import_with_concurrent_script(&fixture, &bundle, &["--mode", "sync"], "ALTER TABLE t ADD note text")
        .assert_success();
    assert_eq!(fixture.target.read_rows("t"), ["1|1.234|NULL"]);
}

fn append_blocks_ddl_but_not_writers() {
    let fixture = Scenario::new(Engine::Postgres, TABLE);
    let bundle = fixture.export_bundle("INSERT INTO t VALUES (1, 1.234)");
    let paused = PausedProcess::spawn_ibb(
        &fixture.directory,
        "changes-staged",
        &["import", &bundle, &fixture.target.url, "--mode", "append"],
    );
    fixture.target.insert_rows("t", ["2, 2"]);
    assert!(fixture.target.connect().execute("BEGIN; LOCK TABLE t IN SHARE ROW EXCLUSIVE MODE NOWAIT").is_err());
    paused.resume().assert_success();
    assert_eq!(fixture.target.read_rows("t"), ["1|1.234", "2|2.000"]);
}

engine_tests![new_foreign_key_does_not_cascade];
tests![reduced_scale_does_not_round, compatible_ddl_causes_replanning, append_blocks_ddl_but_not_writers];

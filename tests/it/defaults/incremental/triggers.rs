//! Triggers and rules on the changed tables.

use crate::{
    incremental::Scenario,
    servers::{Engine, Role, ServerFeature, TestDatabase},
    support::{engine_tests, tests},
};

const TABLES: &str = "CREATE TABLE t (id INTEGER NOT NULL PRIMARY KEY, n INTEGER);\nCREATE TABLE audit_log (n INTEGER)";
const TIMESTAMP_FUNCTION: &str =
    "CREATE FUNCTION stamp() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN new.n := 99; RETURN new; END'";

/// An insert into `t` adds a row to `audit_log`.
fn create_fixture(engine: Engine) -> Scenario {
    let fixture = Scenario::new(engine, TABLES);
    fixture.target.server.require_feature(ServerFeature::Triggers);
    fixture.target.connect().execute_all(&fixture.target.server.build_audit_trigger_sql("t")).unwrap();
    fixture
}

fn error_names_trigger_that_writes_to_imported_table(engine: Engine) {
    let fixture = create_fixture(engine);
    fixture
        .write_delta(&fixture.export_bundle(""), &fixture.export_bundle("INSERT INTO t VALUES (1, 1)"), "delta", &[])
        .assert_success();
    for bundle in ["bundle1", "delta"] {
        let expected_fragments = ["audit_log", "trigger audit", "--triggers disable", "--triggers fire"];
        fixture.import_bundle(bundle, &["--mode", "sync"]).assert_failure("verification_failed", &expected_fragments);
        assert!(fixture.target.read_rows("t").is_empty() && fixture.target.read_rows("audit_log").is_empty());
    }
    fixture.import_bundle("bundle1", &["--mode", "sync", "--triggers", "fire"]).assert_success();
    fixture
        .import_bundle(&fixture.export_bundle("INSERT INTO t VALUES (2, 2)"), &["--mode", "sync", "--table", "t"])
        .assert_success();
    assert_eq!(fixture.target.read_rows("audit_log").len(), 2);
}

fn disabled_triggers_are_restored_after_success_failure_and_kill(engine: Engine) {
    let fixture = create_fixture(engine);
    let schema = fixture.target.dump_schema();
    for (id, mode) in [(1, "sync"), (2, "append")] {
        let bundle = fixture.export_bundle(&format!("INSERT INTO t VALUES ({id}, 1)"));
        let arguments = ["import", &bundle, &fixture.target.url, "--mode", mode, "--triggers", "disable"];
        fixture.directory.run_ibb_with_failpoint("fail:before-end", &arguments).assert_failure("other", &[]);
        assert_eq!(fixture.target.dump_schema(), schema);
        fixture.directory.run_ibb_with_failpoint("kill:before-end", &arguments).assert_exit_code(137, &[]);
        fixture.directory.run_ibb(&["recover", &fixture.target.url]).assert_success();
        assert_eq!(fixture.target.dump_schema(), schema);
        fixture.directory.run_ibb_with_failpoint("kill:before-end", &arguments).assert_exit_code(137, &[]);
        fixture.directory.run_ibb(&[&arguments[..], &["--resume"]].concat()).assert_success();
        assert_eq!(fixture.target.dump_schema(), schema);
        fixture.assert_tables_equal(&["t", "audit_log"]);
    }
    fixture.target.insert_rows("t", ["9, 9"]);
    assert_eq!(fixture.target.read_rows("audit_log").len(), 1);
}

fn delta_chain_applies_with_timestamp_trigger() {
    let trigger = "CREATE TRIGGER stamp AFTER UPDATE OF id, n ON t WHEN new.n < 99 BEGIN UPDATE t SET n = 99 WHERE id = new.id; END";
    let fixture = Scenario::new(Engine::Sqlite, TABLES);
    fixture.target.run_script(trigger);
    let mut old = fixture.export_bundle("INSERT INTO t VALUES (1, 0)");
    fixture.import_bundle(&old, &[]).assert_success();
    for delta in ["first", "second"] {
        let new = fixture.export_bundle("UPDATE t SET n = n + 1");
        fixture.write_delta(&old, &new, delta, &[]).assert_success();
        fixture.import_bundle(delta, &[]).assert_failure("verification_failed", &["trigger stamp on t"]);
        fixture.import_bundle(delta, &["--triggers", "disable"]).assert_success();
        fixture.assert_tables_equal(&["t"]);
        old = new;
    }
}

fn detects_partition_triggers_rules_and_deferred_triggers() {
    let partitioned = "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY RANGE (id);
        CREATE TABLE t_all PARTITION OF t DEFAULT;\nCREATE TABLE audit_log (n int)";
    let deferred =
        "CREATE FUNCTION fix() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN UPDATE t SET n = 99; RETURN NULL; END';
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION fix()";
    for (tables, ddl, name) in [
        (
            partitioned,
            "CREATE TRIGGER stamp BEFORE INSERT ON t_all FOR EACH ROW EXECUTE FUNCTION stamp()",
            "trigger stamp",
        ),
        (TABLES, "CREATE RULE stamp AS ON INSERT TO t DO ALSO UPDATE t SET n = 99", "rule stamp"),
        (TABLES, deferred, "trigger late"),
    ] {
        let fixture = Scenario::with_target(
            TestDatabase::with_script(Engine::Postgres, &format!("{tables};\n{TIMESTAMP_FUNCTION};\n{ddl}")),
            TABLES,
        );
        let schema = fixture.target.dump_schema();
        let bundle = fixture.export_bundle("INSERT INTO t VALUES (1, 1)");
        for mode in ["sync", "append"] {
            fixture.import_bundle(&bundle, &["--mode", mode]).assert_failure("verification_failed", &[name]);
        }
        fixture.import_bundle(&bundle, &["--mode", "sync", "--triggers", "disable"]).assert_success();
        fixture.assert_tables_equal(&["t"]);
        assert_eq!(fixture.target.dump_schema(), schema);
        fixture.target.insert_rows("t", ["2, 2"]);
        assert_eq!(fixture.target.query_rows("SELECT n FROM t WHERE id = 2"), ["99"]);
    }
}

fn history_mode_detects_trigger_changes() {
    let fixture = Scenario::with_target(TestDatabase::new(Engine::Postgres), TABLES);
    fixture.import_history(&fixture.export_bundle(""), 1).assert_success();
    fixture.target.run_script(&format!(
        "{TIMESTAMP_FUNCTION};\nCREATE TRIGGER stamp BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION stamp()"
    ));
    let bundle = fixture.export_bundle("INSERT INTO t VALUES (1, 1)");
    fixture.import_bundle(&bundle, &["--mode", "history"]).assert_failure("verification_failed", &["trigger stamp"]);
    fixture.import_bundle(&bundle, &["--mode", "history", "--triggers", "disable"]).assert_success();
    assert_eq!(fixture.target.query_rows("SELECT id, n FROM t"), ["1|1"]);
}

fn server_normalized_values_pass_verification() {
    let target = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, doc jsonb);\nCREATE TABLE audit_log (n int)",
    );
    target.connect().execute_all(&target.server.build_audit_trigger_sql("t")).unwrap();
    let fixture = Scenario::with_target(target, "CREATE TABLE t (id INTEGER PRIMARY KEY, doc TEXT)");
    fixture
        .import_bundle(&fixture.export_bundle(r#"INSERT INTO t VALUES (1, '{"b":1,"a":2}')"#), &["--mode", "sync"])
        .assert_success();
    assert_eq!(fixture.target.read_rows("t"), [r#"1|{"a": 2, "b": 1}"#]);
}

fn disabling_triggers_reports_missing_privilege() {
    let role = Role::new();
    let fixture = create_fixture(Engine::Postgres);
    fixture
        .target
        .run_script(&format!("GRANT ALL ON t, audit_log TO {0};\nGRANT CREATE ON SCHEMA public TO {0}", role.name));
    let bundle = fixture.export_bundle("INSERT INTO t VALUES (1, 1)");
    let url = role.build_url(&fixture.target);
    fixture
        .directory
        .run_ibb(&["import", &bundle, &url, "--mode", "sync", "--triggers", "disable"])
        .assert_failure("permission_denied", &["owner", "GRANT"]);
    assert!(fixture.target.read_rows("t").is_empty());
}

engine_tests![
    error_names_trigger_that_writes_to_imported_table,
    disabled_triggers_are_restored_after_success_failure_and_kill,
];
tests![
    delta_chain_applies_with_timestamp_trigger,
    detects_partition_triggers_rules_and_deferred_triggers,
    history_mode_detects_trigger_changes,
    server_normalized_values_pass_verification,
    disabling_triggers_reports_missing_privilege,
];

//! `ibb delta`, and importing what it writes.

use super::{Scenario, get_change_counts};
use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, engine_tests, tests},
};

const TABLES: &str =
    "CREATE TABLE t (id INTEGER NOT NULL PRIMARY KEY, name VARCHAR(20));\nCREATE TABLE events (n INTEGER)";
const ROWS: &str =
    "INSERT INTO t VALUES (1, 'one'), (2, 'a secret'), (3, 'three');\nINSERT INTO events VALUES (1), (1), (2)";
const EDITS: &str =
    "UPDATE t SET name = 'uno' WHERE id = 1;\nDELETE FROM t WHERE id = 2;\nINSERT INTO t VALUES (4, NULL);
    DELETE FROM events WHERE rowid = 1";

impl Scenario {
    pub fn write_delta(&self, old: &str, new: &str, name: &str, flags: &[&str]) -> CommandOutput {
        self.directory.run_ibb(&[&["delta", old, new, name, "--json"], flags].concat())
    }
}

/// Imports `bundle0` into the target, and writes the delta `first` from `bundle0` to `bundle1`.
fn create_loaded_scenario(engine: Engine) -> Scenario {
    let scenario = Scenario::new(engine, TABLES);
    let old = scenario.export_bundle(ROWS);
    scenario.import_bundle(&old, &[]).assert_success();
    assert_eq!(
        get_change_counts(&scenario.write_delta(&old, &scenario.export_bundle(EDITS), "first", &[]), "t"),
        [1, 1, 1, 1]
    );
    scenario
}

fn deltas_apply_in_order_and_idempotently(engine: Engine) {
    let scenario = create_loaded_scenario(engine);
    scenario
        .write_delta("bundle1", &scenario.export_bundle("UPDATE t SET name = 'tres' WHERE id = 3"), "second", &[])
        .assert_success();
    let before = scenario.target.read_rows("t");
    scenario.import_bundle("second", &[]).assert_failure("base_mismatch", &["does not hold", "in the order"]);
    assert_eq!(get_change_counts(&scenario.import_bundle("first", &["--dry-run"]), "t"), [1, 1, 1, 1]);
    assert_eq!(scenario.target.read_rows("t"), before);
    assert_eq!(get_change_counts(&scenario.import_bundle("first", &["--verify"]), "events"), [0, 0, 1, 2]);
    let repeated_import = scenario.import_bundle("first", &[]);
    assert_eq!(get_change_counts(&repeated_import, "t"), [0, 0, 0, 3]);
    assert_eq!(repeated_import.parse_json()["targets"][0]["state"], "already_loaded");
    scenario.import_bundle("second", &[]).assert_success();
    scenario.import_bundle("first", &[]).assert_failure("base_mismatch", &["does not hold"]);
    scenario.assert_tables_equal(&["t", "events"]);
}

fn validates_base_rows_without_import_record(engine: Engine) {
    let scenario = Scenario::new(engine, TABLES);
    scenario.write_delta(&scenario.export_bundle(ROWS), &scenario.export_bundle(EDITS), "first", &[]).assert_success();
    scenario.target.insert_rows("events", ["1", "1", "2"]);
    scenario.target.insert_rows("t", ["1, 'one'", "2, 'a secret'", "3, 'drifted'"]);
    scenario.import_bundle("first", &[]).assert_failure("base_mismatch", &["does not hold"]);
    scenario.target.run_script("UPDATE t SET name = 'three' WHERE id = 3");
    scenario.import_bundle("first", &[]).assert_success();
    scenario.assert_tables_equal(&["t", "events"]);
}

fn rejects_delta_if_affected_rows_drifted(engine: Engine) {
    let scenario = create_loaded_scenario(engine);
    for (drift, expected_message, undo) in [
        ("UPDATE t SET name = 'mine' WHERE id = 2", "id = 2", "UPDATE t SET name = 'a secret' WHERE id = 2"),
        ("DELETE FROM t WHERE id = 1", "id = 1", "INSERT INTO t VALUES (1, 'one')"),
        ("INSERT INTO t VALUES (4, NULL)", "id = 4", "DELETE FROM t WHERE id = 4"),
        ("UPDATE events SET n = 5 WHERE n = 1", "n = 1", "UPDATE events SET n = 1 WHERE n = 5"),
    ] {
        scenario.target.run_script(drift);
        let before = [scenario.target.read_rows("t"), scenario.target.read_rows("events")];
        scenario.import_bundle("first", &[]).assert_failure("base_mismatch", &[expected_message]);
        assert_eq!([scenario.target.read_rows("t"), scenario.target.read_rows("events")], before);
        scenario.target.run_script(undo);
    }
    scenario.import_bundle("first", &[]).assert_success();
}

fn delta_contains_only_changed_rows_and_deleted_keys() {
    let scenario = create_loaded_scenario(Engine::Sqlite);
    scenario.directory.run_ibb(&["verify", "first"]).assert_success();
    let manifest = scenario.directory.read_manifest("first");
    let table = |name: &str| manifest["tables"].as_array().unwrap().iter().find(|table| table["name"] == name).unwrap();
    assert_eq!(manifest["base"], scenario.directory.read_manifest("bundle0")["id"]);
    assert_eq!(table("t")["rows"], 2);
    assert_eq!(table("_ibb_old_t")["rows"], 2);
    assert_eq!(table("_ibb_old_t")["seen"][1], serde_json::json!({ "null": true }));
    scenario.directory.run_ibb(&["compare", "first", "bundle1"]).assert_failure("invalid_option", &["is a delta"]);
    scenario.import_bundle("first", &["--mode", "replace"]).assert_failure("invalid_option", &["only changes"]);
    scenario.target.run_script("DELETE FROM t");
    scenario.import_bundle("bundle0", &["--mode", "append"]).assert_success();
    let part = table("_ibb_old_t")["parts"][0]["path"].as_str().unwrap();
    scenario.directory.write(&format!("first/{part}"), "damaged");
    scenario.import_bundle("first", &[]).assert_failure("invalid_bundle", &["truncated"]);
    assert_eq!(scenario.target.read_rows("t").len(), 3);
}

fn delta_inherits_export_encryption_settings() {
    let scenario = create_loaded_scenario(Engine::Sqlite);
    scenario.directory.run_ibb(&["keygen", "vault"]).assert_success();
    scenario.directory.write("ibb.toml", "[export]\nencrypt_to = ['vault.recipient']");
    scenario.write_delta("bundle0", "bundle1", "sealed", &["--sign", "vault.key"]).assert_success();
    scenario.import_bundle("sealed", &[]).assert_failure("invalid_key", &["--identity"]);
    scenario.import_bundle("sealed", &["--identity", "vault.identity", "--trust", "vault.pub"]).assert_success();
    scenario.assert_tables_equal(&["t", "events"]);
}

fn coerced_rows_require_old_values() {
    let target = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, name varchar(3));\nCREATE TABLE events (n int)",
    );
    let scenario = Scenario::with_target(target, TABLES);
    scenario.directory.write("ibb.toml", "[import.tables.t]\ncoerce = { name = 'truncate' }");
    let old = scenario.export_bundle(ROWS);
    let new = scenario.export_bundle(EDITS);
    scenario.import_bundle(&old, &[]).assert_success();
    scenario.write_delta(&old, &new, "keys", &[]).assert_success();
    scenario.import_bundle("keys", &[]).assert_failure("base_mismatch", &["id = 2", "--old-values"]);
    scenario.write_delta(&old, &new, "whole", &["--old-values"]).assert_success();
    scenario.import_bundle("whole", &[]).assert_success();
    assert_eq!(scenario.target.read_rows("t"), ["1|uno", "3|thr", "4|NULL"]);
}

fn supports_new_tables_and_rejects_other_schema_changes() {
    let scenario = create_loaded_scenario(Engine::Sqlite);
    scenario.source.run_script("CREATE TABLE extra (n INTEGER PRIMARY KEY);\nINSERT INTO extra VALUES (1)");
    scenario.write_delta("bundle0", &scenario.source.url, "grown", &[]).assert_success();
    scenario.import_bundle("grown", &["--create"]).assert_success();
    scenario.assert_tables_equal(&["t", "events", "extra"]);
    scenario
        .write_delta(&scenario.source.url, "bundle0", "shrunk", &[])
        .assert_failure("schema_mismatch", &["cannot drop", "extra"]);
    scenario
        .write_delta("bundle0", &scenario.export_bundle("ALTER TABLE t ADD born DATE"), "wider", &[])
        .assert_failure("schema_mismatch", &["columns of OLD and NEW differ", "born"]);
    assert!(!scenario.directory.join_path("wider/manifest.json").exists());
}

fn deletes_row_whose_key_an_update_cascades_to() {
    let tables = "CREATE TABLE t (id INTEGER PRIMARY KEY, code INTEGER UNIQUE);
        CREATE TABLE m (code INTEGER PRIMARY KEY REFERENCES t (code) ON UPDATE CASCADE);
        CREATE TABLE g (id INTEGER PRIMARY KEY, m INTEGER REFERENCES m (code) ON UPDATE CASCADE);
        INSERT INTO t VALUES (1, 10);\nINSERT INTO m VALUES (10);\nINSERT INTO g VALUES (1, 10)";
    let scenario = Scenario::new(Engine::Postgres, tables);
    let old = scenario.export_bundle("");
    let new = scenario.export_bundle("UPDATE g SET m = NULL;\nDELETE FROM m;\nUPDATE t SET code = 11");
    scenario.write_delta(&old, &new, "first", &[]).assert_success();
    scenario.import_bundle("first", &[]).assert_success();
    scenario.assert_tables_equal(&["t", "m", "g"]);
}

fn verify_reads_target_already_recorded_as_loaded() {
    let scenario = create_loaded_scenario(Engine::Sqlite);
    scenario.import_bundle("first", &[]).assert_success();
    scenario.import_bundle("first", &["--verify"]).assert_success();
    scenario.target.run_script("UPDATE t SET name = 'one' WHERE id = 1");
    scenario.import_bundle("first", &["--verify"]).assert_failure("verification_failed", &["does not read back"]);
}

engine_tests![
    deltas_apply_in_order_and_idempotently,
    validates_base_rows_without_import_record,
    rejects_delta_if_affected_rows_drifted
];
tests![
    delta_contains_only_changed_rows_and_deleted_keys,
    delta_inherits_export_encryption_settings,
    coerced_rows_require_old_values,
    supports_new_tables_and_rejects_other_schema_changes,
    deletes_row_whose_key_an_update_cascades_to,
    verify_reads_target_already_recorded_as_loaded,
];

//! Valid changes that no simple order of statements can apply.

use crate::{
    incremental::{Scenario, get_change_counts},
    servers::{Engine, Role, TestDatabase},
    support::{engine_tests, skip, tests},
};

const TENANT_TABLES: &str = "
    CREATE TABLE accounts (tenant INTEGER NOT NULL, code INTEGER NOT NULL UNIQUE, PRIMARY KEY (tenant, code));
    CREATE TABLE invoices (id INTEGER NOT NULL PRIMARY KEY, tenant INTEGER NOT NULL, code INTEGER NOT NULL,
        FOREIGN KEY (tenant, code) REFERENCES accounts (tenant, code));
    CREATE TABLE payments (invoice INTEGER NOT NULL REFERENCES invoices (id) ON DELETE CASCADE);
    INSERT INTO accounts VALUES (1, 7);\nINSERT INTO invoices VALUES (1, 1, 7);\nINSERT INTO payments VALUES (1)";
const MOVE_TENANT: &str = "UPDATE accounts SET tenant = 2;\nUPDATE invoices SET tenant = 2";
const CYCLE_TABLES: &str = "CREATE TABLE stores (id INTEGER NOT NULL PRIMARY KEY, manager INTEGER NOT NULL);
    CREATE TABLE staff (id INTEGER NOT NULL PRIMARY KEY, store INTEGER NOT NULL REFERENCES stores (id))";
const CLOSE_CYCLE: &str = "ALTER TABLE stores ADD CONSTRAINT managed FOREIGN KEY (manager) REFERENCES staff (id)";
const CYCLE_EDITS: [&str; 2] = [
    "INSERT INTO stores VALUES (1, 5), (2, 6);\nINSERT INTO staff VALUES (5, 1), (6, 2)",
    "DELETE FROM stores WHERE id = 1;\nDELETE FROM staff WHERE id = 5",
];

fn primary_key_changes_while_unique_value_stays(engine: Engine) {
    let fixture = Scenario::new(engine, TENANT_TABLES);
    fixture.target.run_script("ALTER TABLE payments ADD note INTEGER;\nUPDATE payments SET note = 5");
    let schema = fixture.target.dump_schema();
    assert_eq!(get_change_counts(&fixture.sync_edits(MOVE_TENANT), "invoices"), [0, 1, 0, 0]);
    fixture.assert_tables_equal(&["accounts", "invoices"]);
    assert_eq!(fixture.target.read_rows("payments"), ["1|5"]);
    assert_eq!(fixture.target.dump_schema(), schema);
}

fn reinsertion_neither_cascades_nor_fires_triggers_on_unchanged_rows() {
    let role = Role::new();
    let fixture = Scenario::new(Engine::Postgres, TENANT_TABLES);
    fixture.target.run_script(&format!(
        "GRANT SELECT, INSERT, UPDATE, DELETE ON accounts, invoices, payments TO {0};\nGRANT CREATE ON SCHEMA public TO {0};
        CREATE TABLE audit_log (n int)",
        role.name
    ));
    let bundle = fixture.export_bundle(MOVE_TENANT);
    let url = role.build_url(&fixture.target);
    let sync =
        |flags: &[&str]| fixture.directory.run_ibb(&[&["import", &bundle, &url, "--mode", "sync"], flags].concat());
    sync(&["--exclude", "payments"]).assert_failure("unique_violation", &["payments", "GRANT"]);
    fixture.target.connect().execute_all(&fixture.target.server.build_audit_trigger_sql("payments")).unwrap();
    sync(&[]).assert_failure("unique_violation", &["payments", "triggers would fire"]);
    fixture.target.run_script("DROP TRIGGER audit ON payments");
    sync(&[]).assert_success();
    fixture.assert_tables_equal(&["accounts", "invoices", "payments"]);
}

fn referenced_nullable_unique_column_is_the_key(engine: Engine) {
    let parent = "CREATE TABLE parent (code INTEGER UNIQUE, name VARCHAR(9));
        INSERT INTO parent VALUES (1, 'a');\nINSERT INTO parent VALUES (NULL, 'gone')";
    let fixture = Scenario::new(engine, parent);
    fixture.target.run_script("CREATE TABLE child (code INTEGER REFERENCES parent (code) ON DELETE CASCADE)");
    fixture.target.insert_rows("child", ["1"]);
    let edits = "DELETE FROM parent WHERE code IS NULL;\nUPDATE parent SET name = 'b'";
    assert_eq!(get_change_counts(&fixture.sync_edits(edits), "parent"), [0, 1, 1, 0]);
    fixture.assert_tables_equal(&["parent"]);
    assert_eq!(fixture.target.read_rows("child"), ["1"]);
}

fn cycle_of_not_null_keys_is_inserted_and_deleted(engine: Engine) {
    if matches!(engine, Engine::Oracle | Engine::Sqlite) {
        skip("only a server with transactional DDL suspends foreign keys");
    }
    let fixture = Scenario::new(engine, CYCLE_TABLES);
    fixture.target.run_script(CLOSE_CYCLE);
    let schema = fixture.target.dump_schema();
    for edits in CYCLE_EDITS {
        fixture.sync_edits(edits).assert_success();
    }
    fixture.assert_tables_equal(&["stores", "staff"]);
    fixture
        .sync_edits("INSERT INTO stores VALUES (3, 99);\nINSERT INTO staff VALUES (7, 3)")
        .assert_failure("constraint_violation", &["foreign key"]);
    assert_eq!(fixture.target.read_rows("stores"), ["2|6"]);
    assert_eq!(fixture.target.dump_schema(), schema);
}

fn cycle_of_not_null_keys_needs_no_ddl_privilege_on_postgres() {
    let role = Role::new();
    let fixture = Scenario::new(Engine::Postgres, CYCLE_TABLES);
    fixture.target.run_script(&format!(
        "{CLOSE_CYCLE};\nGRANT SELECT, INSERT, UPDATE, DELETE ON stores, staff TO {0};\nGRANT CREATE ON SCHEMA public TO {0}",
        role.name
    ));
    let url = role.build_url(&fixture.target);
    for edits in CYCLE_EDITS {
        fixture.directory.run_ibb(&["import", &fixture.export_bundle(edits), &url, "--mode", "sync"]).assert_success();
        fixture.assert_tables_equal(&["stores", "staff"]);
    }
}

fn generated_identity_and_excluded_ranges_can_change() {
    let table = "CREATE TABLE t (id int PRIMARY KEY, serial int GENERATED ALWAYS AS IDENTITY, during int4range, EXCLUDE USING gist (during WITH &&));
        INSERT INTO t (id, during) VALUES (1, '[1,5)'), (2, '[5,9)')";
    let fixture = Scenario {
        source: TestDatabase::with_script(Engine::Postgres, table),
        ..Scenario::with_target(TestDatabase::with_script(Engine::Postgres, table), "")
    };
    for rows in ["(1, 1, '[5,9)'), (2, 2, '[1,5)')", "(1, 8, '[5,9)'), (2, 2, '[1,5)')"] {
        fixture
            .sync_edits(&format!("DELETE FROM t;\nINSERT INTO t OVERRIDING SYSTEM VALUE VALUES {rows}"))
            .assert_success();
        fixture.assert_tables_equal(&["t"]);
    }
}

fn table_without_columns_keeps_its_row_count() {
    let source = TestDatabase::with_script(Engine::Postgres, "CREATE TABLE t ()");
    let fixture = Scenario {
        source,
        ..Scenario::with_target(TestDatabase::with_script(Engine::Postgres, "CREATE TABLE t ()"), "")
    };
    let export_rows = |count| {
        fixture.export_bundle(&format!("DELETE FROM t;\nINSERT INTO t SELECT FROM generate_series(1, {count})"))
    };
    let history = Scenario::with_target(TestDatabase::new(Engine::Postgres), "");
    let mut bundle = String::new();
    for (day, (mode, row_count)) in (1..).zip([("sync", 3), ("append", 5), ("sync", 2)]) {
        bundle = export_rows(row_count);
        fixture.import_bundle(&bundle, &["--mode", mode, "--verify"]).assert_success();
        assert_eq!(fixture.target.query_rows("SELECT count(*) FROM t"), [row_count.to_string()]);
        history.import_history(fixture.directory.join_path(&bundle).to_str().unwrap(), day).assert_success();
        assert_eq!(history.query_as_of(day, "t", "valid_to").len(), row_count);
    }
    fixture.write_delta(&bundle, &export_rows(1), "delta", &[]).assert_success();
    fixture.import_bundle("delta", &[]).assert_success();
    assert_eq!(fixture.target.query_rows("SELECT count(*) FROM t"), ["1"]);
}

engine_tests![
    primary_key_changes_while_unique_value_stays,
    referenced_nullable_unique_column_is_the_key,
    cycle_of_not_null_keys_is_inserted_and_deleted,
];
tests![
    reinsertion_neither_cascades_nor_fires_triggers_on_unchanged_rows,
    cycle_of_not_null_keys_needs_no_ddl_privilege_on_postgres,
    generated_identity_and_excluded_ranges_can_change,
    table_without_columns_keeps_its_row_count,
];

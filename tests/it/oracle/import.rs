//! Privileges, locks, and disabling and restoring constraints, indexes and triggers for a load.

use std::time::Duration;

use ibb::testing::{
    engine::{ConnectOptions, LoadRequest, UpdateStatement, connection_string, oracle::DIALECT},
    error::DatabaseErrorKind,
    schema::QualifiedName,
};

use super::{execute_as_administrator, export_bundle, get_username};
use crate::{
    servers::{Engine, TestDatabase},
    support::tests,
};

const PARENT_CHILD_SQL: &str = "CREATE TABLE parent (id {identity}, name VARCHAR2(10));
    CREATE TABLE child (id NUMBER(9) PRIMARY KEY, parent NUMBER(9), CONSTRAINT child_parent FOREIGN KEY (parent) REFERENCES parent);
    CREATE INDEX child_by_parent ON child (parent)";

fn create_parent_child_database(names: &[&str]) -> TestDatabase {
    let db = TestDatabase::with_script(Engine::Oracle, PARENT_CHILD_SQL);
    db.insert_rows("parent (name)", names.iter().map(|name| format!("'{name}'")));
    db.insert_rows("child", ["1, 1"]);
    db
}

fn missing_privilege_fails_replace_before_truncate() {
    let directory = export_bundle(&create_parent_child_database(&["new", "newer"]));
    let target = create_parent_child_database(&["old"]);
    execute_as_administrator(&format!("REVOKE CREATE TRIGGER FROM {}", get_username(&target)));
    let replace = ["import", "bundle", &target.url, "--mode", "replace"];
    let grant = "GRANT CREATE TRIGGER TO";
    directory
        .run_ibb(&replace)
        .assert_failure("permission_denied", &[&format!("{grant} \"{}\"", get_username(&target))]);
    assert_eq!(target.read_rows("parent"), ["1|old"]);
    assert_eq!(target.read_rows("child"), ["1|1"]);

    execute_as_administrator(&format!("{grant} {}", get_username(&target)));
    directory.run_ibb(&replace).assert_success();
    assert_eq!(target.read_rows("parent"), ["1|new", "2|newer"]);
}

fn keep_constraints_in_another_schema_needs_only_table_privileges() {
    let table = "CREATE TABLE t (n NUMBER(9) PRIMARY KEY);\nINSERT INTO t VALUES";
    let [source, owner] = [1, 2].map(|n| TestDatabase::with_script(Engine::Oracle, &format!("{table} ({n})")));
    let directory = export_bundle(&source);
    let grantee = TestDatabase::new(Engine::Oracle);
    // An import by the owner creates ibb's internal tables.
    directory.run_ibb(&["import", "bundle", &owner.url, "--mode", "replace"]).assert_success();
    let internal_tables = owner.query_rows(r"SELECT table_name FROM user_tables WHERE table_name LIKE '%ibb%'");
    internal_tables.iter().for_each(|table| {
        owner.run_script(&format!("GRANT SELECT, INSERT, UPDATE, DELETE ON \"{table}\" TO {}", get_username(&grantee)))
    });
    owner.run_script(&format!("UPDATE t SET n = 3;\nGRANT SELECT ON t TO {}", get_username(&grantee)));

    let url = format!("{}?schema={}", grantee.url, get_username(&owner));
    let replace = ["import", "bundle", &url, "--mode", "replace", "--constraints", "keep"];
    directory.run_ibb(&replace).assert_failure("permission_denied", &["GRANT INSERT ON", "GRANT DELETE ON"]);
    owner.run_script(&format!("GRANT INSERT, DELETE ON t TO {}", get_username(&grantee)));
    directory.run_ibb(&replace).assert_failure("permission_denied", &["belong to another user", "SYS.DBA_CONSTRAINTS"]);
    assert_eq!(owner.read_rows("t"), ["3"]);
    let url = format!("{url}&allow_partial=true");
    directory.run_ibb(&["import", "bundle", &url, "--mode", "replace", "--constraints", "keep"]).assert_success();
    assert_eq!(owner.read_rows("t"), ["1"]);
}

fn killed_import_blocks_writes_until_resumed() {
    let directory = export_bundle(&create_parent_child_database(&["new", "newer"]));
    let target = create_parent_child_database(&["old"]);
    let schema = target.dump_schema();
    let replace = ["import", "bundle", &target.url, "--mode", "replace", "--resume"];
    assert_ne!(directory.run_ibb_with_failpoint("kill:taken-down", &replace).exit_code, Some(0));
    assert_eq!(
        target.query_rows("SELECT status FROM all_constraints WHERE owner = USER AND constraint_type = 'R'"),
        ["DISABLED"]
    );
    let mut other_session = connection_string::open(&target.url).unwrap().connect_source().unwrap();
    for sql in ["INSERT INTO child VALUES (9, 9)", "DELETE FROM parent"] {
        assert!(other_session.execute(sql).unwrap_err().to_string().contains("an ibb import holds this table"));
    }

    directory.run_ibb(&replace).assert_success();
    assert_eq!(target.read_rows("parent").len(), 2);
    assert_eq!(target.dump_schema(), schema);
    other_session.execute("INSERT INTO parent (name) VALUES ('next')").unwrap();
    assert_eq!(target.query_rows("SELECT COUNT(DISTINCT id) FROM parent"), ["3"]);
}

fn reseeds_sequence_used_by_column_default() {
    let tables = "CREATE SEQUENCE ids START WITH 100 INCREMENT BY 10 NOCACHE;
        CREATE TABLE t (id NUMBER(9) DEFAULT ids.NEXTVAL, n NUMBER(1))";
    let [source, existing, created] =
        [tables, tables, ""].map(|script| TestDatabase::with_script(Engine::Oracle, script));
    source.run_script("INSERT INTO t (n) VALUES (1);\nINSERT INTO t (n) VALUES (2);\nDELETE FROM t WHERE n = 2");
    export_bundle(&source).run_ibb(&["import", "bundle", &existing.url, &created.url, "--create"]).assert_success();
    for target in [existing, created] {
        target.run_script("INSERT INTO t (n) VALUES (3)");
        assert_eq!(target.read_rows("t"), ["100|1", "120|3"]);
    }
}

fn atomic_import_accepts_forward_self_references() {
    let table = "CREATE TABLE staff (id NUMERIC(9) PRIMARY KEY, boss NUMERIC(9) REFERENCES staff (id))";
    let [source, target] = [Engine::Sqlite, Engine::Oracle].map(|engine| TestDatabase::with_script(engine, table));
    source.run_script("INSERT INTO staff VALUES (1, 2), (2, 3), (3, 1)");
    target.insert_rows("staff", ["9, NULL"]);
    let directory = export_bundle(&source);
    let replace = ["import", "bundle", &target.url, "--mode", "replace", "--atomic"];
    directory.run_ibb_with_failpoint("fail:part-sent", &replace).assert_failure("other", &[]);
    assert_eq!(target.read_rows("staff"), ["9|NULL"]);
    directory.run_ibb(&replace).assert_success();
    assert_eq!(target.read_rows("staff"), ["1|2", "2|3", "3|1"]);
    assert!(target.query_rows("SELECT table_name FROM user_tables WHERE table_name LIKE '%scratch%'").is_empty());
}

fn update_can_set_join_column() {
    let db = TestDatabase::with_script(Engine::Oracle, "CREATE TABLE t (code VARCHAR2(5), n NUMBER(1))");
    db.insert_rows("t", ["'ca', 1", "'ny', 2"]);
    db.run_script(&DIALECT.build_update_from(&UpdateStatement {
        table: "t",
        assignments: &[("code".to_owned(), "s.spelt".to_owned())],
        from: "(SELECT 'CA' AS spelt FROM dual) s",
        join_condition: "UPPER(t.code) = s.spelt",
        filter: Some("n > 0"),
    }));
    assert_eq!(db.read_rows("t"), ["CA|1", "ny|2"]);
}

fn rejects_inserts_into_generated_always_identity_including_dry_run() {
    let directory = export_bundle(&create_parent_child_database(&["new", "newer"]));
    let target = create_parent_child_database(&["old"]);
    for mode in [&["append"][..], &["sync"], &["sync", "--dry-run"]] {
        let arguments = [&["import", "bundle", &target.url, "--mode"], mode].concat();
        directory.run_ibb(&arguments).assert_failure("precondition_failed", &["ID is GENERATED ALWAYS", "BY DEFAULT"]);
    }
    assert_eq!(target.read_rows("parent"), ["1|old"]);
}

fn sync_creates_identity_as_generated_by_default() {
    let directory = export_bundle(&create_parent_child_database(&["new", "newer"]));
    let target = TestDatabase::new(Engine::Oracle);
    directory
        .run_ibb(&["import", "bundle", &target.url, "--mode", "sync", "--create"])
        .assert_exit_code(0, &["BY DEFAULT"]);
    assert_eq!(target.read_rows("parent"), ["1|new", "2|newer"]);
}

fn advisory_lock_survives_commit_and_ends_with_connection() {
    let db = TestDatabase::new(Engine::Oracle);
    let mut first = db.connect();
    let mut second = db.connect();
    assert!(first.try_advisory_lock().unwrap());
    first.execute("CREATE TABLE t (n NUMBER)").unwrap();
    assert!(!second.try_advisory_lock().unwrap());
    drop(first);
    assert!(second.try_advisory_lock().unwrap());
}

fn lock_wait_times_out() {
    let db = TestDatabase::with_script(Engine::Oracle, "CREATE TABLE t (n NUMBER)");
    let mut lock_holder = db.connect();
    let name = QualifiedName::without_schema("T");
    let connect_options = ConnectOptions { lock_timeout: Duration::from_secs(1), ..ConnectOptions::default() };
    let mut waiter = connection_string::open(&db.url).unwrap().connect_target(connect_options).unwrap();
    lock_holder.begin().and_then(|()| lock_holder.execute("INSERT INTO t VALUES (1)")).unwrap();
    assert_eq!(DatabaseErrorKind::from_error(&waiter.lock_table(&name).unwrap_err()), DatabaseErrorKind::LockTimeout);

    lock_holder.lock_table(&name).unwrap();
    let table = waiter.read_catalog().unwrap().tables.remove(0);
    let error = waiter.load_rows(&LoadRequest::from_table(&table), &mut std::iter::empty()).unwrap_err();
    assert_eq!(DatabaseErrorKind::from_error(&error), DatabaseErrorKind::LockTimeout);
    let blockers = waiter.list_blocking_sessions().unwrap().concat();
    assert!(blockers.contains("GRANT SELECT ON SYS.V_$LOCKED_OBJECT"), "{blockers}");
}

fn rejects_empty_string_unless_coerced_to_null() {
    let source = TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE t (id INTEGER PRIMARY KEY, name VARCHAR(5))");
    source.insert_rows("t", ["41, ''", "42, NULL"]);
    let directory = export_bundle(&source);
    let target = TestDatabase::with_script(Engine::Oracle, "CREATE TABLE t (id NUMBER(9), name VARCHAR2(5))");
    directory
        .run_ibb(&["import", "bundle", &target.url])
        .assert_failure("lossy_conversion", &["name", "41", "empty_to_null"]);
    assert!(target.read_rows("t").is_empty());
    directory.write("ibb.toml", "[import.tables.t]\ncoerce = { name = \"empty_to_null\" }");
    directory.run_ibb(&["import", "bundle", &target.url, "--verify"]).assert_success();
    assert_eq!(target.read_rows("t"), ["41|NULL", "42|NULL"]);
}

fn creates_reserved_identifiers_and_foreign_key_to_unique_index() {
    let source = TestDatabase::with_script(
        Engine::Sqlite,
        r#"CREATE TABLE "ORDER" ("LEVEL" INTEGER, "A B" INTEGER, CODE INTEGER);
        CREATE UNIQUE INDEX BY_CODE ON "ORDER" (CODE);
        CREATE TABLE LINES (CODE INTEGER REFERENCES "ORDER" (CODE));
        INSERT INTO "ORDER" VALUES (1, 2, 3);
        INSERT INTO LINES VALUES (3)"#,
    );
    let target = TestDatabase::new(Engine::Oracle);
    export_bundle(&source).run_ibb(&["import", "bundle", &target.url, "--create"]).assert_success();
    assert_eq!(target.read_rows("\"ORDER\""), ["1|2|3"]);
    assert_eq!(
        target.query_rows(
            "SELECT constraint_type FROM all_constraints WHERE owner = USER AND constraint_type IN ('R', 'U')"
        ),
        ["R", "U"]
    );
}

fn ddl_step_is_idempotent_but_name_conflict_fails() {
    let db = TestDatabase::with_script(Engine::Oracle, "CREATE TABLE a (n NUMBER);\nCREATE TABLE b (n NUMBER)");
    let owner = get_username(&db);
    let mut connection = db.connect();
    let index = |table| format!(r#"CREATE INDEX "{owner}"."I" ON "{owner}"."{table}" ("N") /* if not exists */"#);
    let check = format!(r#"ALTER TABLE "{owner}"."A" ADD CONSTRAINT "C" CHECK (n > 0) /* if not exists */"#);
    connection.execute_all(&[index("A"), index("A"), check.clone(), check]).unwrap();
    assert!(connection.execute(&index("B")).unwrap_err().to_string().starts_with("ORA-00955"));
}

tests![
    ddl_step_is_idempotent_but_name_conflict_fails,
    missing_privilege_fails_replace_before_truncate,
    keep_constraints_in_another_schema_needs_only_table_privileges,
    killed_import_blocks_writes_until_resumed,
    reseeds_sequence_used_by_column_default,
    atomic_import_accepts_forward_self_references,
    update_can_set_join_column,
    rejects_inserts_into_generated_always_identity_including_dry_run,
    sync_creates_identity_as_generated_by_default,
    advisory_lock_survives_commit_and_ends_with_connection,
    lock_wait_times_out,
    rejects_empty_string_unless_coerced_to_null,
    creates_reserved_identifiers_and_foreign_key_to_unique_index,
];

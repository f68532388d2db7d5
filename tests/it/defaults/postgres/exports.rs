//! An export reads the objects that it planned, and all that they depend on.

use super::{append_option, run_copy};
use crate::{
    conformance::import_bundle,
    servers::{Engine::Postgres, Role, TestDatabase, connect, generate_unique_name},
    support::{CommandOutput, PausedProcess, TestDirectory, require_env, tests},
};

/// It is the largest table, so it is read first.
const FIRST_TABLE: &str = "CREATE TABLE first AS SELECT repeat('x', 500) AS filler FROM generate_series(1, 4000)";
const SWAP_SCHEMAS: &str = "ALTER SCHEMA blue RENAME TO retired; ALTER SCHEMA green RENAME TO blue";

/// Runs `ddl` after the export has read its first table.
fn export_during_ddl(db: &TestDatabase, directory: &TestDirectory, flags: &str, ddl: &str) -> CommandOutput {
    let arguments: Vec<_> =
        ["export", &db.url, "bundle", "--jobs", "1"].into_iter().chain(flags.split_whitespace()).collect();
    let export = PausedProcess::spawn_ibb(directory, "piece-exported", &arguments);
    db.run_script(ddl);
    export.resume()
}

fn create_blue_and_green(table_count: usize) -> TestDatabase {
    let db = TestDatabase::with_script(Postgres, &format!("{FIRST_TABLE}; CREATE SCHEMA blue; CREATE SCHEMA green"));
    for schema in ["blue", "green"] {
        let tables =
            (0..table_count).map(|index| format!("CREATE TABLE {schema}.t{index} AS SELECT '{schema}' AS origin;"));
        db.run_script(&tables.collect::<String>());
    }
    db
}

fn schema_swap_fails_export_at_every_consistency() {
    // The reads of twelve small tables are prefetched; that of a single one is not.
    for table_count in [1, 12] {
        for consistency in ["snapshot", "lock", "none"] {
            let directory = TestDirectory::new();
            let flags = format!("--exclude green.* --consistency {consistency}");
            export_during_ddl(&create_blue_and_green(table_count), &directory, &flags, SWAP_SCHEMAS)
                .assert_failure("concurrent_change", &["renamed"]);
            assert!(!directory.join_path("bundle/manifest.json").exists());
        }
    }
}

fn schema_swap_fails_export_of_query() {
    let directory = TestDirectory::new();
    directory.write("ibb.toml", "[export.tables.\"public.origins\"]\nquery = 'SELECT origin FROM blue.t0'");
    let flags = "--config ibb.toml --table first --table origins";
    export_during_ddl(&create_blue_and_green(1), &directory, flags, SWAP_SCHEMAS)
        .assert_failure("concurrent_change", &["renamed"]);
}

fn unrelated_ddl_does_not_fail_export() {
    let ddl =
        "ALTER SCHEMA green RENAME TO other; CREATE TABLE blue.added (); ALTER TABLE blue.t0 ADD COLUMN added int";
    export_during_ddl(&create_blue_and_green(12), &TestDirectory::new(), "--exclude green.* --consistency none", ddl)
        .assert_success();
}

fn export_without_snapshot_detects_replaced_table_and_columns() {
    for ddl in [
        "ALTER TABLE live RENAME TO retired; ALTER TABLE staged RENAME TO live",
        "ALTER TABLE live RENAME a TO c; ALTER TABLE live RENAME b TO a; ALTER TABLE live RENAME c TO b",
        "ALTER TABLE live ALTER a TYPE real",
        "ALTER TABLE events DETACH PARTITION events_1",
    ] {
        let db = TestDatabase::with_script(
            Postgres,
            &format!(
                "{FIRST_TABLE}; CREATE TABLE live AS SELECT 1 AS a, 2 AS b; CREATE TABLE staged AS SELECT 3 AS a, 4 AS b;
                 CREATE TABLE events (id int) PARTITION BY LIST (id); CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1)"
            ),
        );
        export_during_ddl(&db, &TestDirectory::new(), "--exclude staged --consistency none", ddl)
            .assert_failure("concurrent_change", &["during the export"]);
    }
}

fn partition_attached_during_export_is_not_read() {
    for rules in ["", "add_columns = { twice = 'id * 2' }"] {
        let script = "CREATE TABLE events (id int) PARTITION BY LIST (id);
            CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
            INSERT INTO events VALUES (1);
            CREATE TABLE excluded AS SELECT 2 AS id";
        let db = TestDatabase::with_script(Postgres, &format!("{FIRST_TABLE};\n{script}"));
        let directory = TestDirectory::new();
        directory.write("ibb.toml", format!("[export.tables.events]\n{rules}"));
        let attach = "ALTER TABLE events ATTACH PARTITION excluded FOR VALUES IN (2)";
        export_during_ddl(&db, &directory, "--config ibb.toml --exclude excluded", attach).assert_success();
        let target = TestDatabase::new(Postgres);
        import_bundle(&directory, &target, "--create --table events").assert_success();
        assert_eq!(target.query_rows("SELECT id FROM events"), ["1"]);
    }
}

fn unreadable_sequence_fails_export_with_working_grant() {
    let role = Role::new();
    let source = TestDatabase::with_script(
        Postgres,
        &format!(
            "CREATE SCHEMA private; CREATE SEQUENCE private.tickets; CREATE TABLE plain (id int);
             CREATE TABLE counted (a serial, b int GENERATED ALWAYS AS IDENTITY);
             SELECT setval('counted_a_seq', 70), setval('counted_b_seq', 80), setval('private.tickets', 90);
             GRANT SELECT ON plain, counted TO {}",
            role.name
        ),
    );
    let url = role.build_url(&source);
    let target = TestDatabase::new(Postgres);
    TestDirectory::new().run_ibb(&["export", &url, "bundle", "--table", "plain"]).assert_success();
    TestDirectory::new().run_ibb(&["compare", &url, &url]).assert_success();
    let failure = run_copy(&url, &target.url, "--create");
    let message = &failure.assert_failure("permission_denied", &["counted_a_seq", "counted_b_seq", "tickets"]).stderr;
    source.run_script(message[message.find("GRANT").unwrap()..].lines().next().unwrap());
    run_copy(&url, &target.url, "--create").assert_success();
    let next_values = "SELECT nextval('counted_a_seq'), nextval('counted_b_seq'), nextval('private.tickets')";
    assert_eq!(target.query_rows(next_values), ["71|81|91"]);
}

fn usage_privilege_suffices_for_used_sequence() {
    let role = Role::new();
    let script = format!(
        "CREATE TABLE t (id serial); SELECT setval('t_id_seq', 70); GRANT SELECT ON t TO {0}; GRANT USAGE ON t_id_seq TO {0}",
        role.name
    );
    let source = TestDatabase::with_script(Postgres, &script);
    let target = TestDatabase::new(Postgres);
    run_copy(&role.build_url(&source), &target.url, "--create").assert_success();
    assert_eq!(target.query_rows("SELECT nextval('t_id_seq')"), ["71"]);
}

fn export_succeeds_without_privilege_to_read_wal_position() {
    let role = Role::new();
    let script = format!(
        "CREATE TABLE t AS SELECT 1 AS id; GRANT SELECT ON t TO {}; REVOKE ALL ON FUNCTION pg_current_wal_lsn FROM PUBLIC",
        role.name
    );
    let db = TestDatabase::with_script(Postgres, &script);
    let directory = TestDirectory::new();
    directory.run_ibb(&["export", &role.build_url(&db), "bundle"]).assert_success();
    let manifest = directory.read_manifest("bundle");
    assert_eq!(manifest["tables"][0]["rows"], 1);
    assert!(manifest["position"]["lsn"].is_null());
}

fn referenced_large_objects_fail_export_until_handled() {
    let source = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE documents AS SELECT 1 AS id, lo_from_bytea(0, 'text') AS body",
    );
    let directory = TestDirectory::new();
    directory
        .run_ibb(&["export", &source.url, "bundle"])
        .assert_failure("unsupported", &["public.documents.body", "lo_get"]);
    directory
        .run_ibb(&["export", &append_option(&source.url, "large_objects=skip"), "ids"])
        .assert_exit_code(0, &["large objects"]);
    directory.write(
        "ibb.toml",
        "[export.tables.documents]\nskip_columns = ['body']\nadd_columns = { content = 'lo_get(body)' }",
    );
    directory.run_ibb(&["export", &source.url, "bundle", "--config", "ibb.toml"]).assert_success();
    let target = TestDatabase::new(Postgres);
    import_bundle(&directory, &target, "--create").assert_success();
    assert_eq!(target.read_rows("documents"), [r"1|\x74657874"]);
}

fn standby_exports_all_but_unlogged_tables() {
    let mut primary = connect(&require_env("IBB_TEST_POSTGRES_PRIMARY_URL"));
    let standby_url = require_env("IBB_TEST_POSTGRES_STANDBY_URL");
    let schema = generate_unique_name();
    let script = format!(
        "SET synchronous_commit = remote_apply; CREATE SCHEMA {schema};
         CREATE UNLOGGED TABLE {schema}.cache (id serial); CREATE TABLE {schema}.orders AS SELECT 1 AS id"
    );
    primary.execute(&script).unwrap();
    let directory = TestDirectory::new();
    let arguments = ["export", &standby_url, "bundle", "--table", &format!("{schema}.*"), "--exclude", "cache"];
    directory.run_ibb(&arguments[..5]).assert_failure("precondition_failed", &["unlogged", "cache", "--exclude"]);
    directory.run_ibb(&arguments).assert_success();
    assert_eq!(directory.read_manifest("bundle")["tables"][0]["rows"], 1);
    primary.execute(&format!("DROP SCHEMA {schema} CASCADE")).unwrap();
}

tests!(
    schema_swap_fails_export_at_every_consistency,
    schema_swap_fails_export_of_query,
    unrelated_ddl_does_not_fail_export,
    export_without_snapshot_detects_replaced_table_and_columns,
    partition_attached_during_export_is_not_read,
    unreadable_sequence_fails_export_with_working_grant,
    usage_privilege_suffices_for_used_sequence,
    export_succeeds_without_privilege_to_read_wal_position,
    referenced_large_objects_fail_export_until_handled,
    standby_exports_all_but_unlogged_tables,
);

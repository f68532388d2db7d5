//! Constraints that the client cannot check are validated by the server, on a copy of the table.

use crate::{
    conformance::{build_import_arguments, export_bundle, import_bundle},
    servers::{Engine, Engine::Postgres, Role, TestDatabase},
    support::{TestDirectory, engine_tests, tests},
};

const PARTITIONED_TABLE: &str = "CREATE TABLE item (id int, code text) PARTITION BY RANGE (id)";
const PLAIN_TABLE: &str = "CREATE TABLE item (id int, code text)";

fn export_items(rows: &str) -> TestDirectory {
    export_bundle(&TestDatabase::with_script(Postgres, &format!("{PLAIN_TABLE}; INSERT INTO item VALUES {rows}")))
}

/// Replaces the row (50, '50') first with `invalid_rows`, which must fail without a change, and then with valid ones.
#[track_caller]
fn assert_old_rows_preserved(definition: &str, invalid_rows: &str, expected_code: &str, expected_fragments: &[&str]) {
    let role = Role::new();
    let target = TestDatabase::new(Postgres);
    target.run_script(&format!("GRANT CREATE ON SCHEMA public TO {0}; SET ROLE {0}; {definition}", role.name));
    target.run_script("INSERT INTO item (id, code) VALUES (50, '50')");
    let schema = target.dump_schema();
    let arguments = ["import", "bundle", &role.build_url(&target), "--mode", "replace"];
    export_items(invalid_rows)
        .run_ibb(&arguments)
        .assert_failure(expected_code, expected_fragments)
        .assert_failure(expected_code, &["unchanged"]);
    assert_eq!(target.query_rows("SELECT id, code FROM item"), ["50|50"]);
    export_items("(1, '1')").run_ibb(&arguments).assert_success();
    assert_eq!(target.query_rows("SELECT id, code FROM item"), ["1|1"]);
    assert_eq!(target.dump_schema(), schema);
}

fn validates_constraints_of_partitions() {
    let partition =
        |options: &str| format!("{PARTITIONED_TABLE}; CREATE TABLE rest PARTITION OF item ({options}) DEFAULT");
    assert_old_rows_preserved(
        &partition("CONSTRAINT short CHECK (length(code) < 3)"),
        "(1, '1'), (2, 'long')",
        "constraint_violation",
        &["short", "id=2"],
    );
    assert_old_rows_preserved(&partition("code NOT NULL"), "(3, NULL)", "constraint_violation", &["not-null", "id=3"]);
    assert_old_rows_preserved(
        &partition("PRIMARY KEY (code)"),
        "(1, 'x'), (2, 'x')",
        "unique_violation",
        &["duplicate", "id=2"],
    );
    let nested = format!(
        "{PARTITIONED_TABLE}; CREATE TABLE low PARTITION OF item FOR VALUES FROM (0) TO (100) PARTITION BY LIST (code); \
         CREATE TABLE leaf (code text UNIQUE, id int); ALTER TABLE low ATTACH PARTITION leaf DEFAULT; CREATE INDEX ON item (id)"
    );
    assert_old_rows_preserved(&nested, "(1, 'x'), (2, 'x')", "unique_violation", &["duplicate"]);
}

fn finds_rows_without_matching_hash_partition() {
    let target = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE item (id int, code text) PARTITION BY HASH (id);
        CREATE TABLE even PARTITION OF item FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        INSERT INTO item VALUES (1, 'old')",
    );
    let directory = export_items("(1, 'a'), (2, 'b'), (3, 'c'), (4, 'd'), (5, 'e')");
    import_bundle(&directory, &target, "--mode replace").assert_failure("constraint_violation", &["no partition"]);
    assert_eq!(target.read_rows("item"), ["1|old"]);
}

fn validates_indexes() {
    let collated = format!(
        "CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level1', deterministic = false); {PLAIN_TABLE}; \
         CREATE UNIQUE INDEX ON item (code COLLATE folded DESC)"
    );
    assert_old_rows_preserved(&collated, "(1, 'e'), (2, 'É')", "unique_violation", &["duplicate", "id=2"]);
    assert_old_rows_preserved(
        &format!("{PLAIN_TABLE}; CREATE INDEX ON item ((code::int))"),
        "(4, 'four')",
        "constraint_violation",
        &["four", "id=4"],
    );
    assert_old_rows_preserved(
        &format!("{PLAIN_TABLE}; CREATE INDEX ON item (id) WHERE 100 / id > 1"),
        "(0, '0')",
        "constraint_violation",
        &["division"],
    );
    let exclusion = format!(
        "{PLAIN_TABLE}; ALTER TABLE item ADD EXCLUDE USING gist (int4range(id, id + 5) WITH &&) DEFERRABLE INITIALLY DEFERRED"
    );
    assert_old_rows_preserved(&exclusion, "(1, 'a'), (3, 'b')", "constraint_violation", &["exclusion", "id=3"]);
    let incompressible = "(1, (SELECT string_agg(md5(n::text), '') FROM generate_series(1, 150) n))";
    assert_old_rows_preserved(
        &format!("{PLAIN_TABLE}; CREATE INDEX ON item (id) INCLUDE (code)"),
        incompressible,
        "constraint_violation",
        &["index row size"],
    );
}

fn validates_generated_columns_and_defaults() {
    let with_column = |column: &str| format!("{PLAIN_TABLE}; ALTER TABLE item ADD extra {column}");
    assert_old_rows_preserved(
        &with_column("int2 GENERATED ALWAYS AS (id * 100) STORED"),
        "(999, 'a')",
        "constraint_violation",
        &["out of range"],
    );
    assert_old_rows_preserved(
        &with_column("int NOT NULL GENERATED ALWAYS AS (length(code)) STORED"),
        "(1, NULL)",
        "constraint_violation",
        &["extra"],
    );
    assert_old_rows_preserved(
        &with_column("text DEFAULT 'same' UNIQUE"),
        "(1, 'a'), (2, 'b')",
        "unique_violation",
        &["duplicate"],
    );
    assert_old_rows_preserved(
        &with_column("int DEFAULT 60 CHECK (extra > id)"),
        "(61, 'a')",
        "constraint_violation",
        &["check", "id=61"],
    );
    let referencing = format!(
        "CREATE TABLE size (n int PRIMARY KEY); INSERT INTO size VALUES (1), (2); {}",
        with_column("int GENERATED ALWAYS AS (length(code)) STORED REFERENCES size")
    );
    assert_old_rows_preserved(&referencing, "(1, 'a'), (2, 'abc')", "constraint_violation", &["orphans", "id=2"]);
}

fn finds_a_row_that_exceeds_its_page() {
    let columns = (0..500).map(|number| format!("c{number} text")).collect::<Vec<_>>().join(", ");
    let source = TestDatabase::with_script(Engine::Sqlite, &format!("CREATE TABLE wide ({columns})"));
    source.insert_rows("wide", [vec!["hex(randomblob(10))"; 500].join(", ")]);
    let target = TestDatabase::with_script(
        Postgres,
        &format!("CREATE TABLE wide ({columns}); INSERT INTO wide (c0) VALUES ('old')"),
    );
    import_bundle(&export_bundle(&source), &target, "--mode replace")
        .assert_failure("constraint_violation", &["row is too big", "unchanged"]);
    assert_eq!(target.query_rows("SELECT c0 FROM wide"), ["old"]);
}

fn validates_a_foreign_key_to_one_partition() {
    let tables = format!(
        "{PARTITIONED_TABLE}; CREATE TABLE low PARTITION OF item (PRIMARY KEY (id)) FOR VALUES FROM (0) TO (10); \
         CREATE TABLE rest PARTITION OF item DEFAULT; INSERT INTO item VALUES (1, 'a'), (20, 'b')"
    );
    let source = TestDatabase::with_script(
        Postgres,
        &format!("{tables}; CREATE TABLE child (item int); INSERT INTO child VALUES (20)"),
    );
    let target = TestDatabase::with_script(
        Postgres,
        &format!("{tables}; CREATE TABLE child (item int REFERENCES low); INSERT INTO child VALUES (1)"),
    );
    import_bundle(&export_bundle(&source), &target, "--mode replace")
        .assert_failure("constraint_violation", &["child_item_fkey", "unchanged"]);
    assert_eq!(target.read_rows("child"), ["1"]);
}

fn finds_a_default_that_always_fails() {
    let target = TestDatabase::with_script(
        Postgres,
        &format!("{PLAIN_TABLE}; INSERT INTO item VALUES (50, 'old'); ALTER TABLE item ADD tag varchar(2)"),
    );
    target.run_script("ALTER TABLE item ALTER tag SET DEFAULT 'long'::text");
    import_bundle(&export_items("(1, 'a')"), &target, "--mode replace")
        .assert_failure("constraint_violation", &["too long"]);
    assert_eq!(target.read_rows("item"), ["50|old|NULL"]);
}

fn trial_load_does_not_advance_target_sequences() {
    let target = TestDatabase::with_script(
        Postgres,
        &format!(
            "{PLAIN_TABLE}; CREATE SEQUENCE label; ALTER TABLE item ADD label text UNIQUE DEFAULT 'L' || nextval('label')"
        ),
    );
    import_bundle(&export_items("(1, 'a'), (2, 'b')"), &target, "--mode replace").assert_success();
    assert_eq!(target.query_rows("SELECT label FROM item"), ["L1", "L2"]);
}

fn filtered_replace_is_validated_against_remaining_rows() {
    let target =
        TestDatabase::with_script(Postgres, &format!("{PLAIN_TABLE}; ALTER TABLE item ADD EXCLUDE (code WITH =)"));
    target.insert_rows("item", ["1, 'old'", "50, 'kept'"]);
    let directory = export_items("(2, 'kept')");
    directory.write("ibb.toml", "[import.tables.item]\nwhere = 'id < 10'");
    import_bundle(&directory, &target, "--mode replace").assert_failure("constraint_violation", &["exclusion", "id=2"]);
    assert_eq!(target.read_rows("item"), ["1|old", "50|kept"]);
}

/// An event trigger counts the tables that each import creates.
fn plain_and_prevalidated_tables_need_no_trial_load() {
    let definition = format!(
        "CREATE TABLE plain (id int PRIMARY KEY, name text UNIQUE); {PARTITIONED_TABLE}; \
         ALTER TABLE item ADD size int GENERATED ALWAYS AS (10 / id) STORED; CREATE INDEX ON item (lower(code)); \
         CREATE TABLE rest PARTITION OF item (UNIQUE (code), CHECK (id > 0)) DEFAULT; \
         INSERT INTO plain VALUES (1, 'a'); INSERT INTO item VALUES (1, 'a')"
    );
    let source = TestDatabase::with_script(Postgres, &definition);
    let target = TestDatabase::with_script(Postgres, &definition);
    target.run_script(
        "CREATE SEQUENCE _ibb_copies; CREATE FUNCTION count_copy() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN \
            PERFORM nextval('public._ibb_copies') FROM pg_event_trigger_ddl_commands() WHERE schema_name = 'pg_temp'; END $$;
        CREATE EVENT TRIGGER count_copy ON ddl_command_end WHEN TAG IN ('CREATE TABLE') EXECUTE FUNCTION count_copy()",
    );
    import_bundle(&export_bundle(&source), &target, "--mode replace").assert_success();
    assert_eq!(target.query_rows("SELECT is_called FROM _ibb_copies"), ["f"]);
    source.run_script("ALTER TABLE rest DROP CONSTRAINT rest_id_check");
    import_bundle(&export_bundle(&source), &target, "--mode replace").assert_success();
    assert_eq!(target.query_rows("SELECT is_called FROM _ibb_copies"), ["t"]);
}

fn runs_in_one_transaction_if_the_table_cannot_be_copied() {
    let role = Role::new();
    let target = TestDatabase::with_script(
        Postgres,
        &format!("{PLAIN_TABLE}; CREATE INDEX ON item ((code::int)); INSERT INTO item VALUES (50, '50')"),
    );
    let database = target.query_rows("SELECT current_database()").concat();
    target.run_script(&format!(
        "REVOKE TEMP ON DATABASE {database} FROM PUBLIC; GRANT CREATE ON SCHEMA public TO {0}; ALTER TABLE item OWNER TO {0}",
        role.name
    ));
    let arguments = ["import", "bundle", &role.build_url(&target), "--mode", "replace"];
    export_items("(1, 'one')").run_ibb(&arguments).assert_failure("constraint_violation", &["invalid input"]);
    assert_eq!(target.read_rows("item"), ["50|50"]);
    export_items("(1, '1')").run_ibb(&arguments).assert_exit_code(0, &["single transaction"]);
    assert_eq!(target.read_rows("item"), ["1|1"]);
}

fn trigger_that_rejects_a_row_keeps_the_old_rows() {
    let target = TestDatabase::with_script(
        Postgres,
        &format!(
            "{PLAIN_TABLE}; INSERT INTO item VALUES (50, 'old'); \
             CREATE FUNCTION veto() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'vetoed'; END $$; \
             CREATE TRIGGER veto BEFORE INSERT ON item FOR EACH ROW EXECUTE FUNCTION veto()"
        ),
    );
    import_bundle(&export_items("(1, 'a')"), &target, "--mode replace --triggers fire")
        .assert_failure("constraint_violation", &["vetoed", "unchanged"]);
    assert_eq!(target.read_rows("item"), ["50|old"]);
}

fn oracle_rejects_triggers_that_would_fire_outside_a_transaction() {
    let directory = export_bundle(&TestDatabase::with_script(
        Engine::Sqlite,
        "CREATE TABLE t (id INTEGER);\nINSERT INTO t VALUES (7)",
    ));
    let target = TestDatabase::with_script(
        Engine::Oracle,
        "CREATE TABLE t (id NUMBER(9) GENERATED ALWAYS AS IDENTITY, n NUMBER(9));
        CREATE TABLE audit_log (n NUMBER(9));
        INSERT INTO t (n) VALUES (50)",
    );
    target.connect().execute_all(&target.server.build_audit_trigger_sql("t")).unwrap();
    let schema = target.dump_schema();
    let expected = ["trigger AUDIT_T fires", "GENERATED ALWAYS", "--triggers disable", "--mode insert", "unchanged"];
    import_bundle(&directory, &target, "--mode replace --triggers fire")
        .assert_failure("precondition_failed", &expected);
    assert_eq!(target.read_rows("t"), ["1|50"]);
    assert_eq!(target.dump_schema(), schema);

    target.run_script("DELETE FROM t");
    import_bundle(&directory, &target, "--mode insert --triggers fire").assert_success();
    assert_eq!(target.query_rows("SELECT id FROM t"), ["7"]);
    assert_eq!(target.read_rows("audit_log"), ["1"]);
}

fn oracle_delete_trigger_needs_a_transaction() {
    let directory = export_bundle(&TestDatabase::with_script(
        Engine::Sqlite,
        "CREATE TABLE t (id INTEGER);\nINSERT INTO t VALUES (7)",
    ));
    let target = TestDatabase::with_script(
        Engine::Oracle,
        "CREATE TABLE t (id NUMBER(9));\nCREATE TABLE audit_log (n NUMBER(9));\nINSERT INTO t VALUES (50)",
    );
    let trigger = target.server.build_audit_trigger_sql("t").concat().replace("AFTER INSERT", "AFTER DELETE");
    target.connect().execute(&trigger).unwrap();
    import_bundle(&directory, &target, "--mode replace --triggers fire")
        .assert_exit_code(0, &["single transaction", "trigger AUDIT_T"]);
    assert_eq!(target.read_rows("t"), ["7"]);
    assert_eq!(target.read_rows("audit_log"), ["1"]);
}

fn duplicate_defaults_keep_the_old_rows(engine: Engine) {
    let source =
        TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE item (id INTEGER);\nINSERT INTO item VALUES (1), (2)");
    let target = TestDatabase::with_script(
        engine,
        "CREATE TABLE item (id INTEGER, slot INTEGER DEFAULT 7 NOT NULL, CONSTRAINT one_slot UNIQUE (slot))",
    );
    target.insert_rows("item", ["50, 50"]);
    let directory = export_bundle(&source);
    directory
        .run_ibb(&build_import_arguments(&target, "--mode replace"))
        .assert_failure("unique_violation", &["unchanged"]);
    assert_eq!(target.read_rows("item"), ["50|50"]);
    source.run_script("DELETE FROM item WHERE id = 2");
    let result = import_bundle(&export_bundle(&source), &target, "--mode replace");
    assert!(!result.assert_success().stdout.contains("single transaction"), "{}", result.stdout);
    assert_eq!(target.read_rows("item"), ["1|7"]);
}

tests![
    validates_constraints_of_partitions,
    finds_rows_without_matching_hash_partition,
    validates_indexes,
    validates_generated_columns_and_defaults,
    finds_a_row_that_exceeds_its_page,
    validates_a_foreign_key_to_one_partition,
    finds_a_default_that_always_fails,
    trigger_that_rejects_a_row_keeps_the_old_rows,
    oracle_delete_trigger_needs_a_transaction,
    oracle_rejects_triggers_that_would_fire_outside_a_transaction,
    trial_load_does_not_advance_target_sequences,
    filtered_replace_is_validated_against_remaining_rows,
    plain_and_prevalidated_tables_need_no_trial_load,
    runs_in_one_transaction_if_the_table_cannot_be_copied,
];
engine_tests![duplicate_defaults_keep_the_old_rows];

//! Unusual definitions that `--create`, `replace` and `sync` must accept.

use super::{require_version, run_copy};
use crate::{
    conformance::{export_bundle, import_bundle},
    servers::{Engine::Postgres, TestDatabase},
    support::{TestDirectory, tests},
};

const UNVALIDATED: &str = "CREATE DOMAIN quantity AS int;
    CREATE TABLE parent (id int PRIMARY KEY, amount int, stock quantity);
    CREATE TABLE child (parent_id int) INHERITS (parent);
    CREATE TABLE grandchild () INHERITS (child);
    CREATE TABLE events (id int, amount int) PARTITION BY LIST (id);
    CREATE TABLE events_1 PARTITION OF events FOR VALUES IN (1);
    INSERT INTO parent VALUES (1, -1, -1);
    INSERT INTO child VALUES (2, -2, -2, 99);
    INSERT INTO grandchild VALUES (3, -3, -3, 99);
    INSERT INTO events VALUES (1, -1);
    ALTER DOMAIN quantity ADD CONSTRAINT in_stock CHECK (VALUE > 0) NOT VALID;
    ALTER TABLE child ADD CONSTRAINT positive CHECK (amount > 0) NOT VALID;
    ALTER TABLE parent ADD CONSTRAINT positive CHECK (amount > 0) NOT VALID;
    ALTER TABLE events ADD CONSTRAINT positive CHECK (amount > 0) NOT VALID;
    ALTER TABLE child ADD FOREIGN KEY (parent_id) REFERENCES parent NOT VALID";

/// Creates the source's tables in a new database and loads them again with each of `later_flags`.
fn assert_round_trips(source: &TestDatabase, tables: &[&str], later_flags: &[&str]) {
    let directory = export_bundle(source);
    let target = TestDatabase::new(Postgres);
    for flags in ["--create"].iter().chain(later_flags) {
        import_bundle(&directory, &target, flags).assert_success();
        assert_eq!(target.dump_schema(), source.dump_schema(), "{flags}");
        for table in tables {
            let rows = format!("SELECT t::text FROM {table} t");
            assert_eq!(target.query_rows(&rows), source.query_rows(&rows), "{flags}");
        }
        TestDirectory::new().run_ibb(&["compare", &source.url, &target.url]).assert_success();
    }
}

fn rows_that_violate_unvalidated_constraints_are_loaded() {
    let tables = ["parent", "child", "grandchild", "events"];
    assert_round_trips(&TestDatabase::with_script(Postgres, UNVALIDATED), &tables, &["--mode replace", "--mode sync"]);
}

fn table_without_columns_keeps_its_row_count() {
    let source = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE empty (); INSERT INTO empty SELECT FROM generate_series(1, 3)",
    );
    assert_round_trips(&source, &["empty"], &["--mode replace --verify", "--mode sync"]);
    let target = TestDatabase::with_script(Postgres, "CREATE TABLE empty (); INSERT INTO empty DEFAULT VALUES");
    TestDirectory::new().run_ibb(&["compare", &source.url, &target.url]).assert_exit_code(1, &[]);
    for (mode, initial_count) in [("sync", 1), ("append", 1), ("sync", 5)] {
        target
            .run_script(&format!("TRUNCATE empty; INSERT INTO empty SELECT FROM generate_series(1, {initial_count})"));
        run_copy(&source.url, &target.url, &format!("--mode {mode}")).assert_success();
        assert_eq!(target.query_rows("SELECT count(*) FROM empty"), ["3"], "{mode}");
    }
}

fn created_check_that_calls_function_waits_for_all_tables() {
    let function = "CREATE FUNCTION is_known(int) RETURNS boolean LANGUAGE plpgsql
        AS 'BEGIN RETURN EXISTS (SELECT FROM public.codes WHERE code = $1); END'";
    let script = "CREATE TABLE codes AS SELECT 1 AS code;
        CREATE TABLE a_uses (code int CHECK (is_known(code)));
        INSERT INTO a_uses SELECT 1 FROM generate_series(1, 100)";
    let source = TestDatabase::with_script(Postgres, &format!("{function};\n{script}"));
    let target = TestDatabase::with_script(Postgres, function);
    run_copy(&source.url, &target.url, "--create --trust-expressions --jobs 1").assert_success();
    assert_eq!(target.dump_schema(), source.dump_schema());
    assert_eq!(target.read_rows("a_uses").len(), 100);
}

fn version_18_constraints_round_trip() {
    let source = TestDatabase::new(Postgres);
    require_version(&source, 18);
    source.run_script(include_str!("../../../../fixtures/bundles/postgres-18.sql"));
    let tables = ["rooms", "bookings", "owners", "pets"];
    assert_round_trips(&source, &tables, &["--mode replace", "--mode replace --atomic", "--mode sync"]);

    source.run_script("INSERT INTO rooms VALUES ('[2,3)', '[2020-01-01,2021-01-01)'); INSERT INTO bookings VALUES (2, '[2,3)', '[2020-03-01,2020-04-01)')");
    let target = TestDatabase::with_script(Postgres, include_str!("../../../../fixtures/bundles/postgres-18.sql"));
    run_copy(&source.url, &target.url, "--mode sync").assert_success();
    assert_eq!(target.read_rows("bookings"), source.read_rows("bookings"));
}

/// Before version 18, each feature is omitted or replaced by its nearest equivalent.
fn version_18_bundle_fixture_imports_on_every_version() {
    let target = TestDatabase::new(Postgres);
    let bundle = crate::support::get_repository_path("fixtures/bundles/format-1/postgres-18");
    TestDirectory::new()
        .run_ibb(&["import", bundle.to_str().unwrap(), &target.url, "--create", "--verify"])
        .assert_success();
    assert_eq!(target.read_rows("pets"), ["1|99|-1|NULL|-2"]);
    assert_eq!(target.read_rows("bookings").len(), 1);
    target.run_script("INSERT INTO pets VALUES (2, 98, -5, 'Rex')");
    assert!(target.connect().execute("INSERT INTO pets VALUES (3, NULL, 1, NULL)").is_err());
}

tests!(
    rows_that_violate_unvalidated_constraints_are_loaded,
    table_without_columns_keeps_its_row_count,
    created_check_that_calls_function_waits_for_all_tables,
    version_18_constraints_round_trip,
    version_18_bundle_fixture_imports_on_every_version,
);

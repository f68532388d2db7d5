//! Another session commits between an import's checks and its changes.

use crate::{
    conformance::{build_import_arguments, export_bundle, import_bundle},
    servers::{Engine, Engine::Postgres, TestDatabase},
    support::{PausedProcess, TestDirectory, engine_tests, skip, tests},
};

const TABLES: &str =
    "CREATE TABLE account (id INTEGER PRIMARY KEY, rate NUMERIC(9, 4));\nCREATE TABLE entry (account INTEGER)";
const FOREIGN_KEY: &str =
    "ALTER TABLE entry ADD CONSTRAINT entry_account FOREIGN KEY (account) REFERENCES account (id) ON DELETE CASCADE";

/// A bundle with account 1, and a target with account 2.
fn create_bundle_and_target(engine: Engine) -> (TestDirectory, TestDatabase) {
    if engine == Engine::Sqlite {
        skip("SQLite holds its write lock from before the checks");
    }
    let source =
        TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE account (id INTEGER PRIMARY KEY, rate NUMERIC(9, 4))");
    source.insert_rows("account", ["1, 0.1255"]);
    let target = TestDatabase::with_script(engine, TABLES);
    target.insert_rows("account", ["2, 2"]);
    (export_bundle(&source), target)
}

fn new_foreign_key_is_checked_before_rows_are_deleted(engine: Engine) {
    for flags in ["--mode replace", "--mode replace --atomic"] {
        let (directory, target) = create_bundle_and_target(engine);
        target.insert_rows("entry", ["2"]);
        let paused = PausedProcess::spawn_ibb(&directory, "checked", &build_import_arguments(&target, flags));
        target.run_script(FOREIGN_KEY);
        paused.resume().assert_failure("constraint_violation", &["orphans", "unchanged"]);
        assert_eq!([target.query_rows("SELECT id FROM account"), target.read_rows("entry")], [["2"], ["2"]], "{flags}");
    }
}

fn new_child_row_is_checked_before_rows_are_deleted(engine: Engine) {
    let (directory, target) = create_bundle_and_target(engine);
    target.run_script(FOREIGN_KEY);
    let schema = target.dump_schema();
    let paused = PausedProcess::spawn_ibb(&directory, "checked", &build_import_arguments(&target, "--mode replace"));
    target.insert_rows("entry", ["2"]);
    paused.resume().assert_failure("constraint_violation", &["orphans", "unchanged"]);
    assert_eq!([target.query_rows("SELECT id FROM account"), target.read_rows("entry")], [["2"], ["2"]]);
    assert_eq!(target.dump_schema(), schema);
}

fn narrowed_column_is_checked_again() {
    for flags in ["--mode replace", "--mode replace --atomic", "--mode insert"] {
        let (directory, target) = create_bundle_and_target(Postgres);
        if flags.ends_with("insert") {
            target.run_script("DELETE FROM account");
        }
        let paused = PausedProcess::spawn_ibb(&directory, "checked", &build_import_arguments(&target, flags));
        target.run_script("ALTER TABLE account ALTER rate TYPE numeric(9, 1)");
        paused.resume().assert_failure("lossy_conversion", &["0.1255", "more precise", "unchanged"]);
        assert_eq!(target.query_rows("SELECT count(*) FROM account WHERE id = 1"), ["0"]);
    }
}

fn compatible_ddl_only_repeats_the_checks() {
    let (directory, target) = create_bundle_and_target(Postgres);
    let paused = PausedProcess::spawn_ibb(&directory, "checked", &build_import_arguments(&target, "--mode replace"));
    target.run_script("ALTER TABLE account ADD note text");
    paused.resume().assert_exit_code(0, &["checking again"]);
    assert_eq!(target.read_rows("account"), ["1|0.1255|NULL"]);
}

fn column_narrowed_during_the_load_fails_the_import() {
    let (directory, target) = create_bundle_and_target(Postgres);
    let paused = PausedProcess::spawn_ibb(&directory, "emptied", &build_import_arguments(&target, "--mode replace"));
    target.run_script("ALTER TABLE account ALTER rate TYPE numeric(9, 1)");
    paused.resume().assert_failure("concurrent_change", &["changed the columns of public.account", "not fully loaded"]);
}

fn resume_does_not_cascade_along_a_new_foreign_key() {
    let (directory, target) = create_bundle_and_target(Postgres);
    directory
        .run_ibb_with_failpoint("kill:before-emptying", &build_import_arguments(&target, "--mode replace"))
        .assert_exit_code(137, &[]);
    target.run_script(&format!("INSERT INTO account VALUES (3, 3); INSERT INTO entry VALUES (3); {FOREIGN_KEY}"));
    import_bundle(&directory, &target, "--mode replace --resume")
        .assert_failure("precondition_failed", &["entry_account", "after the import began"]);
    assert_eq!(target.read_rows("entry"), ["3"]);
}

tests![
    narrowed_column_is_checked_again,
    compatible_ddl_only_repeats_the_checks,
    column_narrowed_during_the_load_fails_the_import,
    resume_does_not_cascade_along_a_new_foreign_key,
];
engine_tests![new_foreign_key_is_checked_before_rows_are_deleted, new_child_row_is_checked_before_rows_are_deleted];

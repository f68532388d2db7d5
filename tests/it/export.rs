//! `export`, `verify` and `inspect`.

use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, engine_tests, tests},
};

fn create_two_tables(engine: Engine) -> TestDatabase {
    let db = TestDatabase::with_script(
        engine,
        "CREATE TABLE a (id INTEGER PRIMARY KEY, name VARCHAR(20));\nCREATE TABLE b (id INTEGER)",
    );
    db.insert_rows("a", ["1, 'one'", "2, NULL"]);
    db
}

fn export_verifies_and_is_not_overwritten(engine: Engine) {
    let db = create_two_tables(engine);
    let directory = TestDirectory::new();
    let report = directory.run_ibb(&["export", &db.url, "bundle", "--json"]).assert_success().parse_json();
    assert_eq!(report["tables"][0]["rows"], 2);
    assert_eq!(report["tables"][1]["rows"], 0);
    directory.run_ibb(&["export", &db.url, "bundle"]).assert_failure("already_exists", &["already contains a bundle"]);
    directory.run_ibb(&["verify", "bundle"]).assert_exit_code(0, &["2 tables", "2 rows"]);
    assert_eq!(directory.run_ibb(&["inspect", "bundle", "--json"]).assert_success().parse_json()["id"], report["id"]);
}

fn rejects_pattern_that_matches_no_table() {
    let db = create_two_tables(Engine::Sqlite);
    let directory = TestDirectory::new();
    directory
        .run_ibb(&["export", &db.url, "bundle", "--exclude", "c*"])
        .assert_failure("not_found", &["no table matches `c*`"]);
    assert!(!directory.join_path("bundle").exists());
}

engine_tests![export_verifies_and_is_not_overwritten];
tests![rejects_pattern_that_matches_no_table];

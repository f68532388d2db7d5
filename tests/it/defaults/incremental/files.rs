//! Files without a manifest: `--max-deletes`, and resuming after the file has changed.

use crate::{
    incremental::{Scenario, get_change_counts},
    servers::Engine,
    support::{engine_tests, tests},
};

const TABLE: &str = "CREATE TABLE t (id INTEGER NOT NULL PRIMARY KEY, name VARCHAR(9))";

fn create_fixture(engine: Engine) -> Scenario {
    let fixture = Scenario::new(engine, TABLE);
    fixture.insert_rows("t", &["1, 'a'", "2, 'b'", "3, 'c'", "4, 'd'"]);
    fixture
}

fn sync_from_file_deletes_at_most_half_by_default(engine: Engine) {
    let fixture = create_fixture(engine);
    fixture.directory.write("t.csv", "id,name\n1,x\n9,y\n");
    for flags in [&[][..], &["--dry-run"], &["--max-deletes", "2"], &["--max-deletes", "74.9%"]] {
        fixture
            .import_bundle("t.csv", &[&["--mode", "sync"], flags].concat())
            .assert_failure("limit_exceeded", &["3 of the 4 rows", "--max-deletes"]);
    }
    fixture.assert_tables_equal(&["t"]);
    assert_eq!(
        get_change_counts(&fixture.import_bundle("t.csv", &["--mode", "sync", "--max-deletes", "75%"]), "t"),
        [1, 1, 3, 0]
    );
    fixture.directory.write("t.csv", "id,name\n1,x\n");
    assert_eq!(get_change_counts(&fixture.import_bundle("t.csv", &["--mode", "sync"]), "t"), [0, 0, 1, 1]);
}

fn bundles_and_deltas_have_a_delete_limit_only_on_request() {
    let fixture = create_fixture(Engine::Sqlite);
    fixture
        .write_delta(&fixture.export_bundle(""), &fixture.export_bundle("DELETE FROM t"), "delta", &[])
        .assert_success();
    fixture.import_bundle("delta", &["--max-deletes", "3"]).assert_failure("limit_exceeded", &["--max-deletes 3"]);
    fixture.import_bundle("delta", &["--max-deletes", "101%"]).assert_failure("invalid_option", &["percentage"]);
    for limit in ["3", "'10%'"] {
        fixture.directory.write("ibb.toml", format!("[import]\nmax_deletes = {limit}"));
        fixture.import_bundle("bundle1", &["--mode", "sync"]).assert_failure("limit_exceeded", &["4 of the 4 rows"]);
    }
    fixture.directory.write("ibb.toml", "");
    assert_eq!(get_change_counts(&fixture.import_bundle("bundle1", &["--mode", "sync"]), "t"), [0, 0, 4, 0]);
}

fn resume_rejects_reordered_rows() {
    let fixture = Scenario::new(Engine::Postgres, TABLE);
    let original = "id,name\n1,a\n2,b\n";
    fixture.directory.write("t.csv", original);
    fixture
        .directory
        .run_ibb_with_failpoint("kill:before-end", &["import", "t.csv", &fixture.target.url])
        .assert_exit_code(137, &[]);
    for changed in ["id,name\n2,b\n1,a\n", "id,name\n1,a\n2,c\n"] {
        fixture.directory.write("t.csv", changed);
        fixture.import_bundle("t.csv", &["--resume"]).assert_failure("unfinished_import", &["unfinished"]);
    }
    fixture.directory.write("t.csv", original);
    fixture.import_bundle("t.csv", &["--resume"]).assert_success();
    assert_eq!(fixture.target.read_rows("t"), ["1|a", "2|b"]);
}

engine_tests![sync_from_file_deletes_at_most_half_by_default];
tests![bundles_and_deltas_have_a_delete_limit_only_on_request, resume_rejects_reordered_rows];

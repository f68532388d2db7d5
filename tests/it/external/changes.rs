//! External files in `compare` and in the incremental import modes.

use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, engine_tests, tests},
};

const SCHEMA: &str =
    "CREATE TABLE t (id INTEGER PRIMARY KEY, zip VARCHAR(5), price DECIMAL(9,2));\nCREATE TABLE other (id INTEGER)";

fn compares_and_syncs_file_with_table(engine: Engine) {
    let db = TestDatabase::with_script(engine, SCHEMA);
    let directory = TestDirectory::new();
    db.insert_rows("t", ["1, '00123', 1.5", "2, NULL, 2"]);
    directory.write("same.csv", "ID;Zip;Price\n2;;2\n1;00123;1,50\n");
    directory.write("t.bcp", "1\t00123\t1.25\n3\t\t\n");
    directory.run_ibb(&["compare", &db.url, "same.csv", "--as-table", "t"]).assert_exit_code(0, &["2 rows"]);
    directory.run_ibb(&["export", &db.url, "bundle"]).assert_success();
    for inputs in [["t.bcp", &db.url], ["bundle", "t.bcp"], ["t.bcp", "bundle"]] {
        let table = &directory
            .run_ibb(&["compare", inputs[0], inputs[1], "--json"])
            .assert_exit_code(1, &[])
            .parse_json()["tables"][0];
        assert_eq!(
            ["inserted", "updated", "deleted", "unchanged"].map(|count| &table[count]),
            [1, 1, 1, 0],
            "{inputs:?}"
        );
    }
    directory.run_ibb(&["import", "t.bcp", &db.url, "--mode", "sync"]).assert_success();
    assert_eq!(db.read_rows("t"), ["1|00123|1.25", "3|NULL|NULL"]);
}

fn compares_two_files_with_different_names() {
    let directory = TestDirectory::new();
    directory.write("old.csv", "id,price\n1,1.50\n2,2\n");
    directory.write("dbo.same.csv", "PRICE;ID\n2,0;2\n1,5;1\n");
    directory.write("new.csv", "id,price\n1,1.50\n2,2.125\n");
    directory.run_ibb(&["compare", "dbo.same.csv", "old.csv"]).assert_success();
    for [old, new] in [["old.csv", "new.csv"], ["new.csv", "old.csv"]] {
        let compared =
            directory.run_ibb(&["compare", old, new, "--key", "id", "--json"]).assert_exit_code(1, &[]).parse_json();
        assert_eq!(compared["tables"][0]["updated"], 1);
        assert_eq!(compared["tables"][0]["unchanged"], 1);
    }
}

fn compares_directory_with_multi_schema_bundle() {
    let db = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE SCHEMA hr;\nCREATE TABLE hr.pay (id int PRIMARY KEY, z timestamptz)",
    );
    db.insert_rows("hr.pay", ["1, '2020-01-01 08:00Z'"]);
    let directory = TestDirectory::new();
    directory.write("in/Pay.csv", "id,z\n1,2020-01-01T10:00+02:00\n");
    directory.run_ibb(&["export", &db.url, "bundle"]).assert_success();
    directory.run_ibb(&["compare", "bundle", "in"]).assert_exit_code(0, &["1 row"]);
    directory.write("in/extra.bcp", "1\n");
    directory.run_ibb(&["compare", "bundle", "in"]).assert_exit_code(1, &["only in NEW: extra"]);
}

/// This is the import path for a source server that is too old for ibb to connect to.
fn imports_bcp_files_in_history_mode(engine: Engine) {
    let schema_source = TestDatabase::with_script(
        Engine::Sqlite,
        "CREATE TABLE T (ID INTEGER PRIMARY KEY, NAME VARCHAR(9), SEEN DATETIME)",
    );
    let db = TestDatabase::new(engine);
    let directory = TestDirectory::new();
    directory
        .run_ibb(&["copy", &schema_source.url, &db.url, "--mode", "history", "--create", "--as-of", "2000-01-01"])
        .assert_success();
    let import_rows = |rows: &str| {
        directory.write("nightly/T.bcp", super::encode_utf16(&format!("\u{feff}{rows}")));
        let imported = directory
            .run_ibb(&["import", "nightly", &db.url, "--mode", "history", "--json"])
            .assert_success()
            .parse_json();
        ["inserted", "updated", "deleted", "unchanged"].map(|count| imported["targets"][0]["tables"][0][count].clone())
    };
    assert_eq!(import_rows("1\tAnn\t2005-01-02 13:02:03.997\r\n2\tBo\t\r\n3\tCy\t\r\n"), [3, 0, 0, 0]);
    assert_eq!(import_rows("1\tAnn\t2005-01-02 13:02:03.997\r\n2\tBob\t\r\n4\tDi\t\r\n"), [1, 1, 1, 1]);
    directory.run_ibb(&["import", "nightly", &db.url, "--mode", "history"]).assert_success();
    assert_eq!(db.query_rows(r#"SELECT "ID", "NAME" FROM "T""#), ["1|Ann", "2|Bo", "2|Bob", "3|Cy", "4|Di"]);
}

engine_tests![compares_and_syncs_file_with_table, imports_bcp_files_in_history_mode];
tests![compares_two_files_with_different_names, compares_directory_with_multi_schema_bundle];

//! An export reads everything that it planned, as stored, or fails.

use ibb::testing::{
    engine::connection_string,
    schema::{Consistency, TableSelection},
};

use crate::{
    oracle::{execute_as_administrator, get_username},
    servers::{Engine, TestDatabase},
    support::{PausedProcess, TestDirectory, tests},
};

const TWO_TABLES: &str = "CREATE TABLE a (n NUMBER(9));\nCREATE TABLE b (n NUMBER(9));
    INSERT INTO a VALUES (1);\nINSERT INTO b VALUES (2)";
const SWAP_NAMES: &str = "ALTER TABLE a RENAME TO c;\nALTER TABLE b RENAME TO a;\nALTER TABLE c RENAME TO b";

fn export_fails_if_tables_swap_names() {
    let database = TestDatabase::with_script(Engine::Oracle, TWO_TABLES);
    let directory = TestDirectory::new();
    let arguments = ["export", &database.url, "bundle", "--consistency", "none", "--jobs", "1"];
    let export = PausedProcess::spawn_ibb(&directory, "piece-exported:1", &arguments);
    database.run_script(SWAP_NAMES);
    export.resume().assert_failure("concurrent_change", &["renamed", &format!("{}.A", get_username(&database))]);
    assert!(!directory.join_path("bundle/manifest.json").exists());
}

fn snapshot_is_invalid_only_if_selected_table_is_replaced() {
    let database =
        TestDatabase::with_script(Engine::Oracle, &format!("{TWO_TABLES};\nCREATE TABLE other (n NUMBER(9))"));
    let open_source = || connection_string::open(&database.url).unwrap().connect_source().unwrap();
    let selection = TableSelection::new(&[], &["other".to_owned()]);
    let mut source = open_source();
    let position = source.begin_snapshot(Consistency::Snapshot, &selection).unwrap().position;
    let can_resume = || open_source().resume_snapshot(Consistency::Snapshot, &selection, &position).unwrap().is_some();

    database.run_script("DROP TABLE other;\nINSERT INTO a VALUES (3)");
    source.confirm_snapshot().unwrap();
    assert!(can_resume());

    database.run_script(SWAP_NAMES);
    assert!(source.confirm_snapshot().unwrap_err().to_string().contains("renamed"));
    assert!(!can_resume());
}

fn export_by_reader_fails_unless_whole_schema_is_visible() {
    let owner = TestDatabase::with_script(Engine::Oracle, TWO_TABLES);
    let reader = TestDatabase::new(Engine::Oracle);
    let directory = TestDirectory::new();
    owner.run_script(&format!("GRANT SELECT ON a TO {0};\nGRANT SELECT ON b TO {0}", get_username(&reader)));
    let url = format!("{}?schema={}", reader.url, get_username(&owner));
    directory
        .run_ibb(&["export", &format!("{url}&allow_partial=true"), "visible"])
        .assert_exit_code(0, &["allow_partial"]);
    directory
        .run_ibb(&["export", &format!("{url},absent"), "all", "--table", "a"])
        .assert_failure("not_found", &["ABSENT does not exist"]);
    for privilege in ["SELECT ANY TABLE", "SELECT ANY SEQUENCE"] {
        directory
            .run_ibb(&["export", &url, "all"])
            .assert_failure("permission_denied", &[&format!("GRANT {privilege} TO \"{}\"", get_username(&reader))]);
        execute_as_administrator(&format!("GRANT {privilege} TO {}", get_username(&reader)));
    }
    directory.run_ibb(&["export", &url, "all"]).assert_exit_code(0, &["2 tables"]);
}

/// Adds a redaction policy to the column `N` of `table`.
pub fn redact_column(database: &TestDatabase, table: &str) {
    execute_as_administrator(&format!(
        "BEGIN DBMS_REDACT.ADD_POLICY(object_schema => '{}', object_name => '{table}', column_name => 'N', \
         policy_name => 'HIDE', expression => '1=1'); END;",
        get_username(database)
    ));
}

fn query_of_redacted_table_fails() {
    let database = TestDatabase::with_script(Engine::Oracle, TWO_TABLES);
    let directory = TestDirectory::new();
    redact_column(&database, "B");
    let export = |table: &str| {
        directory.write(
            "job.toml",
            format!("[export.tables.report]\nquery = 'SELECT N FROM {}.{table}'\n", get_username(&database)),
        );
        directory.run_ibb(&["export", &database.url, table, "--config", "job.toml", "--table", "report"])
    };
    export("A").assert_success();
    export("B").assert_failure("permission_denied", &["GRANT EXEMPT REDACTION POLICY"]);
}

tests![
    export_fails_if_tables_swap_names,
    snapshot_is_invalid_only_if_selected_table_is_replaced,
    export_by_reader_fails_unless_whole_schema_is_visible,
    query_of_redacted_table_fails,
];

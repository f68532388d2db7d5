//! An import completes, or fails before it changes anything.

use super::export::redact_column;
use crate::{
    oracle::{execute_as_administrator, export_bundle, get_username},
    servers::{Engine, TestDatabase},
    support::tests,
};

fn create_database(value: u32) -> TestDatabase {
    TestDatabase::with_script(
        Engine::Oracle,
        &format!("CREATE TABLE t (n NUMBER(9) PRIMARY KEY);\nINSERT INTO t VALUES ({value})"),
    )
}

fn replace_loads_large_xml_and_json() {
    let definition = "CREATE TABLE t (id NUMBER(9), x XMLTYPE, j JSON)";
    let source = TestDatabase::with_script(Engine::Oracle, definition);
    let target = TestDatabase::with_script(Engine::Oracle, definition);
    if target.server.is_emulator() {
        target.run_script("CREATE TABLE plan_table (statement_id VARCHAR2(30), id NUMBER, other_xml CLOB)");
    }
    let build_row = |length| {
        format!(
            "{length}, XMLTYPE(RPAD(TO_CLOB('<a>'), {length}, 'é') || '</a>'), \
             JSON(RPAD(TO_CLOB('[\"'), {length}, 'y') || '\"]')"
        )
    };
    source.insert_rows("t", [10, 40_000, 200_000, 200_001].map(build_row));
    export_bundle(&source).run_ibb(&["import", "bundle", &target.url, "--mode", "replace"]).assert_success();
    let select = "SELECT id, XMLSERIALIZE(CONTENT x AS CLOB), JSON_SERIALIZE(j RETURNING CLOB) FROM t";
    let rows = target.query_rows(select);
    assert!(rows.len() == 4 && rows == source.query_rows(select));
}

fn references_grant_stops_replace_before_truncate() {
    let directory = export_bundle(&create_database(1));
    let target = create_database(2);
    let grantee = TestDatabase::new(Engine::Oracle);
    target.run_script(&format!("GRANT REFERENCES ON t TO {}", get_username(&grantee)));
    let replace = |url: &str| directory.run_ibb(&["import", "bundle", url, "--mode", "replace"]);
    replace(&target.url)
        .assert_failure("permission_denied", &[&format!("{} holds REFERENCES", get_username(&grantee))]);
    assert_eq!(target.read_rows("t"), ["2"]);
    replace(&format!("{}?allow_partial=true", target.url)).assert_success();
    assert_eq!(target.read_rows("t"), ["1"]);
}

fn invisible_foreign_key_fails_before_any_table_is_emptied() {
    let create_tables = |value| {
        let database = create_database(value);
        for table in ["a", "z"] {
            database.run_script(&format!("CREATE TABLE {table} (n NUMBER(9));\nINSERT INTO {table} VALUES ({value})"));
        }
        database
    };
    let directory = export_bundle(&create_tables(1));
    for (constraints, action, expected_code, server_code) in [
        ("rebuild", "ON DELETE CASCADE", "server_error", "ORA-02297"),
        ("keep", "", "constraint_violation", "ORA-02292"),
    ] {
        let target = create_tables(2);
        let grantee = TestDatabase::new(Engine::Oracle);
        target.run_script(&format!("GRANT REFERENCES ON t TO {}", get_username(&grantee)));
        grantee.run_script(&format!(
            "CREATE TABLE child (n NUMBER(9) REFERENCES {}.t (n) {action});\nINSERT INTO child VALUES (2)",
            get_username(&target)
        ));
        let schema = target.dump_schema();
        let url = format!("{}?allow_partial=true", target.url);
        directory
            .run_ibb(&["import", "bundle", &url, "--mode", "replace", "--constraints", constraints])
            .assert_failure(expected_code, &[server_code]);
        assert_eq!(["a", "t", "z"].map(|table| target.read_rows(table)), [["2"]; 3]);
        assert_eq!(grantee.read_rows("child"), ["2"]);
        assert_eq!(target.dump_schema(), schema);
    }
}

fn duplicates_under_referenced_unvalidated_key_fail_before_emptying() {
    let create_tables = |values: &[&str]| {
        let database = TestDatabase::with_script(
            Engine::Oracle,
            "CREATE TABLE t (n NUMBER(9));\nCREATE TABLE child (n NUMBER(9))",
        );
        database.insert_rows("t", values.iter().copied());
        database.run_script(
            "ALTER TABLE t ADD CONSTRAINT t_key UNIQUE (n) USING INDEX (CREATE INDEX t_key ON t (n)) ENABLE NOVALIDATE;\n\
             ALTER TABLE child ADD CONSTRAINT child_t FOREIGN KEY (n) REFERENCES t (n)",
        );
        database
    };
    let directory = export_bundle(&create_tables(&["1", "1"]));
    let target = create_tables(&["2"]);
    target.insert_rows("child", ["2"]);
    directory
        .run_ibb(&["import", "bundle", &target.url, "--mode", "replace"])
        .assert_failure("unique_violation", &["collide in T_KEY"]);
    assert_eq!(["t", "child"].map(|table| target.read_rows(table)), [["2"]; 2]);
}

fn import_into_redacted_table_fails_in_every_mode() {
    let directory = export_bundle(&create_database(1));
    let target = create_database(2);
    redact_column(&target, "T");
    let grant = format!("GRANT EXEMPT REDACTION POLICY TO \"{}\"", get_username(&target));
    for mode in ["replace", "append", "sync"] {
        directory
            .run_ibb(&["import", "bundle", &target.url, "--mode", mode])
            .assert_failure("permission_denied", &[&grant]);
    }
    execute_as_administrator(&grant);
    assert_eq!(target.read_rows("t"), ["2"]);
    directory.run_ibb(&["import", "bundle", &target.url, "--mode", "sync"]).assert_success();
    assert_eq!(target.read_rows("t"), ["1"]);
}

fn origin_is_recognized_in_any_position_of_schema_list() {
    let source = create_database(1);
    let other_database = TestDatabase::new(Engine::Oracle);
    let url =
        format!("{}?schema={},{}", source.url, get_username(&other_database), get_username(&source).to_lowercase());
    export_bundle(&source)
        .run_ibb(&["import", "bundle", &url, "--mode", "replace"])
        .assert_failure("protected_target", &["--allow-origin"]);
}

tests![
    replace_loads_large_xml_and_json,
    references_grant_stops_replace_before_truncate,
    invisible_foreign_key_fails_before_any_table_is_emptied,
    duplicates_under_referenced_unvalidated_key_fail_before_emptying,
    import_into_redacted_table_fails_in_every_mode,
    origin_is_recognized_in_any_position_of_schema_list,
];

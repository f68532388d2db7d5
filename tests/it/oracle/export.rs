//! Consistent snapshots across sessions, table segmentation, and exporting another user's schema.

use ibb::testing::{
    engine::{ReadRequest, Source, connection_string},
    schema::{Consistency, Table, TableSelection},
};

use super::{execute_as_administrator, get_username};
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, tests},
};

fn create_numbers_database(definition: &str) -> TestDatabase {
    let rows =
        "INSERT INTO t SELECT LEVEL FROM dual CONNECT BY LEVEL <= 1000;\nINSERT INTO t VALUES (1800000000000000000)";
    TestDatabase::with_script(
        Engine::Oracle,
        &format!("CREATE TABLE t (n NUMBER(19) PRIMARY KEY) {definition};\n{rows}"),
    )
}

/// Splits `table` into four segments and returns the row count of each.
fn count_rows_per_segment(source: &mut dyn Source, table: &Table) -> Vec<usize> {
    let segments = source.split_table(table, 4).unwrap();
    let count = |segment| {
        let mut row_count = 0;
        let mut add = |batch: ibb::testing::batch::Batch| {
            row_count += batch.row_count;
            Ok(())
        };
        source.read(&ReadRequest { segment, ..ReadRequest::from_table(table, &table.columns) }, &mut add).unwrap();
        row_count
    };
    segments.iter().map(count).collect()
}

fn joined_and_resumed_sessions_read_same_scn_in_rowid_ranges() {
    let db = create_numbers_database("");
    let database = connection_string::open(&db.url).unwrap();
    let selection = TableSelection::default();
    let mut first = database.connect_source().unwrap();
    let snapshot = first.begin_snapshot(Consistency::Snapshot, &selection).unwrap();
    db.run_script("DELETE FROM t WHERE n > 10");

    let mut resumed = database.connect_source().unwrap();
    resumed.resume_snapshot(Consistency::Snapshot, &selection, &snapshot.position).unwrap().unwrap();
    for mut source in [first.open_snapshot_connection().unwrap().unwrap(), resumed] {
        assert_eq!(count_rows_per_segment(source.as_mut(), &snapshot.catalog.tables[0]), [251, 250, 250, 250]);
    }
}

fn splits_index_organized_table_by_key() {
    let db = create_numbers_database("ORGANIZATION INDEX");
    let mut source = connection_string::open(&db.url).unwrap().connect_source().unwrap();
    let mut table =
        source.begin_snapshot(Consistency::Lock, &TableSelection::default()).unwrap().catalog.tables.remove(0);
    // The emulator's data dictionary does not report index organization.
    table.native.insert("index_organized".to_owned(), "true".to_owned());
    assert_eq!(source.split_table(&table, 2).unwrap()[0].predicate.as_deref(), Some("\"N\" < 502"));
    assert_eq!(count_rows_per_segment(source.as_mut(), &table), [251, 250, 250, 250]);
}

fn records_scn_or_reports_missing_grant() {
    let db = create_numbers_database("");
    let directory = TestDirectory::new();
    directory.run_ibb(&["export", &db.url, "with"]).assert_success();
    assert!(directory.read_manifest("with")["position"]["scn"].as_str().unwrap().parse::<u64>().unwrap() > 0);

    execute_as_administrator(&format!("REVOKE EXECUTE ON SYS.DBMS_FLASHBACK FROM {}", get_username(&db)));
    directory.run_ibb(&["export", &db.url, "without"]).assert_exit_code(0, &["GRANT EXECUTE ON SYS.DBMS_FLASHBACK"]);
    let manifest = directory.read_manifest("without");
    assert_eq!(manifest["consistency"], "snapshot");
    assert_eq!(manifest["tables"][0]["rows"], 1001);
}

fn exporting_another_schema_requires_select_privilege() {
    let owner = create_numbers_database("");
    let grantee = TestDatabase::new(Engine::Oracle);
    let directory = TestDirectory::new();
    let url = format!("{}?schema={}", grantee.url, get_username(&owner).to_lowercase());
    owner.run_script(&format!("GRANT INSERT ON t TO {}", get_username(&grantee)));
    let grant = format!(r#"GRANT SELECT ON "{}"."T" TO "{}""#, get_username(&owner), get_username(&grantee));
    directory.run_ibb(&["export", &url, "bundle"]).assert_failure("permission_denied", &[&grant]);

    owner.run_script(&grant);
    directory.run_ibb(&["export", &url, "bundle", "--table", "t"]).assert_success();
    assert_eq!(directory.read_manifest("bundle")["tables"][0]["rows"], 1001);
}

fn hidden_redaction_policy_fails_export() {
    let db = create_numbers_database("");
    let directory = TestDirectory::new();
    db.run_script("CREATE TABLE pay (salary NUMBER(9))");
    execute_as_administrator(&format!(
        "BEGIN DBMS_REDACT.ADD_POLICY(object_schema => '{}', object_name => 'PAY', column_name => 'SALARY', \
         policy_name => 'HIDE', expression => '1=1'); END;",
        get_username(&db)
    ));
    let grant = format!("GRANT EXEMPT REDACTION POLICY TO \"{}\"", get_username(&db));
    directory
        .run_ibb(&["export", &db.url, "all"])
        .assert_failure("permission_denied", &[&format!("PAY; {grant}"), "allow_policies=true"]);
    directory.run_ibb(&["compare", &db.url, &db.url]).assert_failure("permission_denied", &[&grant]);
    directory.run_ibb(&["export", &db.url, "other", "--table", "t"]).assert_success();
    directory.run_ibb(&["export", &format!("{}?allow_policies=true", db.url), "shown"]).assert_success();
    execute_as_administrator(&grant);
    directory.run_ibb(&["export", &db.url, "all"]).assert_success();
}

fn query_columns_get_same_types_as_table_columns() {
    let db = TestDatabase::with_script(
        Engine::Oracle,
        "CREATE TABLE t (n NUMBER(5,2), v VARCHAR2(7 CHAR), c CLOB, t TIMESTAMP(3), x XMLTYPE)",
    );
    let mut source = connection_string::open(&db.url).unwrap().connect_source().unwrap();
    let catalog = source.read_catalog().unwrap();
    let columns = source.describe_query("SELECT t.*, n / 3 AS third FROM t -- all", &catalog).unwrap();
    let types: Vec<_> = columns.iter().map(|column| format!("{} {}", column.name, column.logical_type)).collect();
    assert_eq!(types, ["N decimal(5,2)", "V text(7)", "C text", "T timestamp(3)", "X xml", "THIRD number"]);
}

tests![
    query_columns_get_same_types_as_table_columns,
    joined_and_resumed_sessions_read_same_scn_in_rowid_ranges,
    splits_index_organized_table_by_key,
    records_scn_or_reports_missing_grant,
    exporting_another_schema_requires_select_privilege,
    hidden_redaction_policy_fails_export,
];

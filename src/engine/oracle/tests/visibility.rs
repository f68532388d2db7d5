//! Rows, tables and sequences that a session could miss without an error.

use super::{NON_OWNER_SCRIPT, Oracle, OracleConnectionString, assert_fixture, connect_mock, get_orders_table};
use crate::{
    engine::{
        DdlGenerator, Session, Source, Target,
        oracle::{
            liveness::{SessionId, is_session_stalled},
            object_ids::ObjectIds,
            policies,
        },
    },
    schema::{Catalog, Consistency, QualifiedName, TableSelection},
    sql::SqlValidator,
};

const TABLE_GRANTS: &str =
    "== FROM all_tab_privs\ntable_schema|table_name|privilege\nAPP|ORDERS|SELECT\nAPP|KINDS|READ";

fn get_snapshot_error(script: &str, selection: &TableSelection) -> Option<String> {
    connect_mock(23, script).0.begin_snapshot(Consistency::None, selection).err().map(|error| error.to_string())
}

#[test]
fn export_fails_if_tables_may_be_invisible() {
    let script = format!("{NON_OWNER_SCRIPT}\n\n{TABLE_GRANTS}");
    let all_tables = TableSelection::default();
    assert!(get_snapshot_error(&script, &all_tables).unwrap().contains("GRANT SELECT ANY TABLE"));
    assert_eq!(get_snapshot_error(&script, &TableSelection::new(&["orders".to_owned()], &[])), None);

    let dba_tables = format!("{script}\n\n== FROM dba_tables\nowner|table_name\nAPP|ORDERS\nAPP|TOTALS");
    assert_eq!(get_snapshot_error(&dba_tables, &all_tables), None);
    let error = get_snapshot_error(&format!("{dba_tables}\nAPP|PAY"), &all_tables).unwrap();
    assert!(error.contains(r#"GRANT SELECT ON "APP"."PAY" TO "GUEST""#), "{error}");

    let error = get_snapshot_error(&format!("{script}\n\n== FROM all_users\ncount\n0"), &all_tables).unwrap();
    assert_eq!(error, "the schema APP does not exist");
}

#[test]
fn unreadable_sequences_name_their_grants() {
    let (mut connection, _) =
        connect_mock(23, &format!("{NON_OWNER_SCRIPT}\n\n{TABLE_GRANTS}\n\n== FROM all_sequences\nsequence_owner"));
    connection.connection_string = OracleConnectionString::parse("oracle://guest@db/orcl?allow_partial=true").unwrap();
    let catalog = connection.begin_snapshot(Consistency::None, &TableSelection::default()).unwrap().catalog;
    let tables: Vec<_> = catalog.tables.iter().collect();
    assert_eq!(
        Vec::from_iter(connection.check_dependencies(&tables, &[]).unwrap_err().to_string().lines()),
        [
            "2 problems:",
            r#"  - cannot read the identity of APP.ORDERS.ID; GRANT SELECT ANY SEQUENCE TO "GUEST""#,
            r#"  - cannot read the sequence APP.KIND_IDS; GRANT SELECT ON "APP"."KIND_IDS" TO "GUEST""#
        ]
    );
    connection.connection_string.allows_partial = false;
    assert!(connection.check_dependencies(&[], &[]).unwrap_err().to_string().contains("APP may have sequences"));
}

#[test]
fn omitted_objects_are_named_and_hybrid_tables_are_exported() {
    let script = "== FROM all_external_tables\nkind|owner|name\nexternal table|APP|FEED\nexternal table|APP|ORDERS\n\n\
        == FROM all_tables\nowner|table_name|hybrid\nAPP|FEED|NO\nAPP|ORDERS|YES";
    let snapshot = connect_mock(23, script).0.begin_snapshot(Consistency::None, &TableSelection::default()).unwrap();
    assert_eq!(
        Vec::from_iter(snapshot.catalog.tables.iter().map(|table| &table.name)),
        [&QualifiedName::new("APP", "ORDERS")]
    );
    let [view, external] = snapshot.notes.try_into().unwrap();
    assert!(view.starts_with("materialized view APP.TOTALS") && external.starts_with("external table APP.FEED"));
}

#[test]
fn object_table_with_rows_must_be_excluded() {
    let empty = "== FROM all_external_tables\nkind|owner|name\nobject table|APP|SHAPES";
    assert_eq!(get_snapshot_error(empty, &TableSelection::default()), None);
    let populated = format!("{empty}\n\n== \"SHAPES\"\none\n1");
    assert!(get_snapshot_error(&populated, &TableSelection::default()).unwrap().contains("--exclude APP.SHAPES"));
    let selection = TableSelection::new(&[], &["APP.SHAPES".to_owned()]);
    let catalog = connect_mock(23, &populated).0.begin_snapshot(Consistency::None, &selection).unwrap().catalog;
    selection.validate(catalog.tables.iter().map(|table| &table.name)).unwrap();
}

#[test]
fn archived_rows_are_read_with_their_state() {
    let script = "== FROM all_tables\nowner|table_name\nAPP|LEDGER\n\n\
        == FROM all_sequences\nsequence_owner\n\n\
        == FROM all_tab_cols\n\
        owner|table_name|column_name|column_id|data_type|data_length|nullable|data_default|hidden_column|user_generated\n\
        APP|LEDGER|SYS_NC00001$||RAW|126|Y||YES|NO\nAPP|LEDGER|ORA_ARCHIVE_STATE||VARCHAR2|4000|Y|0|YES|NO\n\
        APP|LEDGER|ID|1|NUMBER|22|Y||NO|YES";
    let (mut connection, log) = connect_mock(23, script);
    let catalog = connection.read_catalog().unwrap();
    let columns = serde_json::to_string(&catalog.tables[0].columns).unwrap();
    let ddl_script = Oracle.generate_ddl(&catalog, &Catalog::default(), &SqlValidator::new(&Oracle, false)).unwrap();
    assert_fixture("row_archival.sql", &[vec![format!("-- {columns}")], ddl_script.statements].concat());
    connection.begin().unwrap();
    connection.get_session_outside_transaction().unwrap();
    assert!(log.take_lines().contains(&"ALTER SESSION SET ROW ARCHIVAL VISIBILITY = ALL".to_owned()));
}

#[test]
fn query_is_checked_through_views_and_synonyms() {
    let dependencies = "== FROM all_dependencies\nowner|name|referenced_owner|referenced_name\n\
        PUBLIC|STAFF|HR|STAFF_VIEW\nHR|STAFF_VIEW|HR|PAY\nOTHER|KINDS|HR|PAY";
    for view in ["all_policies", "redaction_policies"] {
        let (mut connection, _) =
            connect_mock(23, &format!("{dependencies}\n\n== FROM {view}\nobject_owner|object_name\nHR|PAY"));
        let mut count_problems = |select| policies::check_query(&mut connection, select, &[]).unwrap().len();
        assert_eq!(count_problems("select * from staff"), 1);
        assert_eq!(count_problems(r#"select q'["]' from"HR"."PAY""#), 1);
        assert_eq!(count_problems("select pay from kinds"), 0);
    }
}

#[test]
fn target_under_policy_is_reported_without_ending_transaction() {
    let (mut connection, log) =
        connect_mock(23, "== all_policies WHERE 'YES' IN (sel, upd, del)\nobject_owner|object_name\nAPP|ORDERS");
    let catalog = connection.read_catalog().unwrap();
    connection.begin().unwrap();
    log.take_lines();
    let [problem] = connection.check_row_visibility(&[get_orders_table(&catalog)]).unwrap().try_into().unwrap();
    assert!(problem.to_string().contains("APP.ORDERS; GRANT EXEMPT ACCESS POLICY"), "{problem}");
    assert_eq!(log.take_lines()[0], "-- second session");
}

#[test]
fn changed_object_ids_identify_replaced_tables() {
    let read_ids = |rows: &str| {
        let script = format!("== LIKE 'TABLE%'\nowner|object_name|subobject_name|object_id|data_object_id\n{rows}");
        ObjectIds::read(&mut connect_mock(23, &script).0).unwrap()
    };
    let planned = read_ids("APP|T||1|\nAPP|T|P1|2|2");
    for (current, expected) in [
        ("APP|T||1|\nAPP|T|P1|2|2\nAPP|T|SYS_P9|9|9", [false, false]),
        ("APP|T||1|\nAPP|T|P1|2|7", [true, false]),
        ("APP|T||1|", [true, false]),
        ("APP|T||5|\nAPP|T|P1|6|6", [true, true]),
    ] {
        let is_changed = |in_snapshot| !planned.find_changed_tables(&read_ids(current), in_snapshot).is_empty();
        assert_eq!([true, false].map(is_changed), expected, "{current}");
    }
}

#[test]
fn only_idle_or_ended_session_counts_as_stalled() {
    let header = "== v$session\nserial#|status|state|event|seconds_in_wait";
    let hidden = "== v$session\nnone\nORA-00942";
    for (script, expected) in [
        (format!("{header}\n7|INACTIVE|WAITING|SQL*Net message from client|0"), true),
        (format!("{header}\n7|ACTIVE|WAITING|SQL*Net more data from client|30"), true),
        (format!("{header}\n7|ACTIVE|WAITING|SQL*Net more data to client|0"), false),
        (format!("{header}\n7|ACTIVE|WAITING|enq: TX - row lock contention|900"), false),
        (format!("{header}\n7|ACTIVE|WAITED SHORT TIME|SQL*Net more data from client|900"), false),
        (header.to_owned(), true),
        (hidden.to_owned(), false),
        (format!("{hidden}\n\n== IS_SESSION_ALIVE('000500070001')\nnone\nORA-20998"), true),
    ] {
        let session = SessionId { sid: 5, serial_number: 7, unique_id: Some("000500070001".to_owned()) };
        let mut observer = connect_mock(23, &script).0;
        assert_eq!(is_session_stalled(observer.driver.as_mut(), &session).unwrap(), expected, "{script}");
    }
}

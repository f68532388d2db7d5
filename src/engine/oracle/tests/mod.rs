//! Tests the exact SQL for features that the emulator lacks. The statements in `fixtures/oracle` have not run on an
//! Oracle server; `docs/oracle.md` says which were compared with Oracle's manuals.

mod constraints;
mod mock_driver;
mod text;
mod visibility;

use mock_driver::connect_mock;

use super::{Connection, Oracle, OracleConnectionString, sequences};
use crate::{
    batch::Batch,
    engine::{
        DdlGenerator, LoadPreparationPlan, LoadPreparationRequest, LoadRequest, ReadRequest, SequenceRef, Session,
        Source, SqlSyntax, SuspendedForeignKey, TableLoadSpec, Target, TypeMapper,
    },
    error::{Diagnostic, ErrorKind},
    schema::{
        Catalog, Column, Consistency, EngineProperties, LogicalType, QualifiedName, SequenceState, Table,
        TableSelection,
    },
    sql::SqlValidator,
    transform::cast,
    value::{Value, datetime},
};

#[track_caller]
fn assert_fixture(name: &str, lines: &[String]) {
    let path = format!("{}/fixtures/oracle/{name}", env!("CARGO_MANIFEST_DIR"));
    let actual = lines.join("\n") + "\n";
    assert!(std::fs::read_to_string(path).unwrap() == actual, "{name} differs from:\n{actual}");
}

fn format_problems(problems: &[Diagnostic]) -> Vec<String> {
    problems.iter().map(Diagnostic::to_string).collect()
}

fn get_orders_table(catalog: &Catalog) -> &Table {
    catalog.find_table(&QualifiedName::new("APP", "ORDERS")).unwrap()
}

fn get_columns(table: &Table, names: &[&str]) -> Vec<Column> {
    names.iter().map(|name| table.find_column(name).unwrap().clone()).collect()
}

#[test]
fn generates_ddl_from_dictionary() {
    let catalog = connect_mock(23, "").0.read_catalog().unwrap();
    let ddl_script = Oracle.generate_ddl(&catalog, &Catalog::default(), &SqlValidator::new(&Oracle, false)).unwrap();
    let steps = ddl_script.steps.into_iter().flat_map(|step| step.restore_sql);
    let omitted_objects = ddl_script.omitted_objects.iter().map(|description| format!("-- {description}"));
    assert_fixture(
        "create.sql",
        &ddl_script.statements.into_iter().chain(steps).chain(omitted_objects).collect::<Vec<_>>(),
    );
}

#[test]
fn partly_null_keys_treat_nulls_as_equal() {
    let script = "== SELECT * FROM all_constraints\nowner|table_name|constraint_name|constraint_type\n\
        APP|ORDERS|A|U\nAPP|ORDERS|B|U\n\n\
        == FROM all_cons_columns\nowner|constraint_name|column_name\nAPP|A|ID\nAPP|A|KIND\nAPP|B|KIND";
    let catalog = connect_mock(23, script).0.read_catalog().unwrap();
    assert_eq!(
        [0, 1].map(|index_position| get_orders_table(&catalog).indexes[index_position].nulls_equal),
        [true, false]
    );
}

fn plan_replace_from_script(script: &str, atomic: bool) -> LoadPreparationPlan {
    plan_replace_all_tables(connect_mock(23, script).0, atomic)
}

fn plan_replace_all_tables(mut connection: Connection, atomic: bool) -> LoadPreparationPlan {
    let catalog = connection.read_catalog().unwrap();
    let build_load_spec = |table| TableLoadSpec {
        table,
        row_count: 1,
        has_rows_to_delete: true,
        row_filter: None,
        rebuild_indexes: true,
    };
    let table = get_orders_table(&catalog);
    let tables = catalog.tables.iter().map(build_load_spec).collect();
    let foreign_keys =
        vec![SuspendedForeignKey { table, key: &table.foreign_keys[0], is_prevalidated: false, blocks_load: true }];
    let preparation_request =
        LoadPreparationRequest { catalog: &catalog, tables, foreign_keys, rebuild: true, fire_triggers: false, atomic };
    connection.plan_load_preparation(&preparation_request).unwrap()
}

#[test]
fn disables_objects_without_dropping_them() {
    let LoadPreparationPlan { mut steps, delete_sql, single_stream, problems, .. } =
        plan_replace_from_script("", false);
    assert_eq!(single_stream, [QualifiedName::new("APP", "ORDERS")]);
    assert_eq!(problems, []);
    steps.sort_by_key(|step| step.phase);
    let disable_sql = steps.iter().rev().flat_map(|step| &step.disable_sql);
    let restore_sql = steps.iter().flat_map(|step| &step.restore_sql);
    assert_fixture("replace.sql", &disable_sql.chain(&delete_sql).chain(restore_sql).cloned().collect::<Vec<_>>());
}

#[test]
fn atomic_import_reports_objects_that_require_ddl() {
    let preparation_plan = plan_replace_from_script("", true);
    assert!(preparation_plan.steps.is_empty() && !preparation_plan.delete_sql.concat().contains("TRUNCATE"));
    assert_eq!(preparation_plan.session_sql, ["SET CONSTRAINTS ALL DEFERRED"]);
    let [identity, trigger] = format_problems(&preparation_plan.problems).try_into().unwrap();
    assert!(identity.contains("ORDERS.ID is GENERATED ALWAYS") && trigger.contains("--triggers fire"));
}

#[test]
fn non_owner_plan_lists_missing_grants_and_uses_delete() {
    let preparation_plan = plan_replace_from_script(NON_OWNER_SCRIPT, false);
    assert!(preparation_plan.problems.iter().all(|problem| problem.code == ErrorKind::PermissionDenied));
    assert_fixture("visitor.sql", &[format_problems(&preparation_plan.problems), preparation_plan.delete_sql].concat());
}

const NON_OWNER_SCRIPT: &str = "== nls_database_parameters\nuser|schema|value|national\nGUEST|APP|AL32UTF8|AL16UTF16";

#[test]
fn requires_privileges_on_invisible_sequence() {
    let preparation_plan =
        plan_replace_from_script(&format!("{NON_OWNER_SCRIPT}\n\n== FROM all_sequences\nsequence_owner"), false);
    let problems = format_problems(&preparation_plan.problems).concat();
    assert!(problems.contains(r#"SELECT ON "APP"."KIND_IDS""#) && problems.contains(r#"ALTER ON "APP"."KIND_IDS""#));
}

#[test]
fn any_table_privileges_do_not_imply_lock_privilege() {
    let privileges = ["SELECT", "INSERT", "ALTER", "DROP"].map(|verb| format!("\n{verb} ANY TABLE")).concat();
    let script = format!("{NON_OWNER_SCRIPT}\n\n== FROM session_privs\nprivilege{privileges}");
    let grant = r#"a privilege is missing; GRANT LOCK ANY TABLE TO "GUEST""#.to_owned();
    assert!(format_problems(&plan_replace_from_script(&script, false).problems).contains(&grant));
    assert!(
        !format_problems(&plan_replace_from_script(&format!("{script}\nLOCK ANY TABLE"), false).problems)
            .contains(&grant)
    );
    let export =
        |consistency| connect_mock(23, &script).0.begin_snapshot(consistency, &TableSelection::default()).err();
    assert!(export(Consistency::Snapshot).is_none());
    assert_eq!(export(Consistency::Lock).unwrap().to_string(), grant);
}

#[test]
fn finds_identity_sequence_from_column_default() {
    let script =
        "== SELECT * FROM all_tab_identity_cols\nowner|table_name|column_name|generation_type\nAPP|ORDERS|ID|ALWAYS";
    let catalog = connect_mock(12, script).0.read_catalog().unwrap();
    assert_eq!(get_orders_table(&catalog).columns[0].identity.as_ref().unwrap().sequence_state.next, Some(41));
}

#[test]
fn unique_index_is_descending_only_if_nulls_are_equal() {
    let script = "== FROM all_indexes\nowner|index_name|table_owner|table_name|index_type|uniqueness\n\
        APP|BY_DAY|APP|ORDERS|NORMAL|UNIQUE\n\n\
        == FROM all_ind_columns\nindex_owner|index_name|column_name|column_position|descend\nAPP|BY_DAY|DAY|1|DESC";
    let mut catalog = connect_mock(23, script).0.read_catalog().unwrap();
    let is_descending = |catalog: &Catalog| {
        let ddl_script = Oracle.generate_ddl(catalog, &Catalog::default(), &SqlValidator::new(&Oracle, false)).unwrap();
        ddl_script.steps.iter().any(|step| step.restore_sql.concat().contains(r#"("DAY" DESC)"#))
    };
    assert!(is_descending(&catalog));
    catalog.tables.iter_mut().flat_map(|table| &mut table.indexes).for_each(|index| index.nulls_equal = false);
    assert!(!is_descending(&catalog));
}

#[test]
fn privilege_error_names_required_grant() {
    for (sql, grant) in [
        ("LOCK TABLE t IN EXCLUSIVE MODE WAIT 1", "LOCK ANY TABLE"),
        ("ALTER SEQUENCE s RESTART", "ALTER ANY SEQUENCE"),
        ("CREATE TABLE t (n NUMBER GENERATED BY DEFAULT AS IDENTITY)", "CREATE TABLE, CREATE SEQUENCE"),
    ] {
        let error = connect_mock(23, &format!("== {sql}\nnone\nORA-01031")).0.execute(sql).unwrap_err();
        assert_eq!(error.to_string(), format!(r#"a privilege is missing; GRANT {grant} TO "APP""#));
        assert_eq!(Diagnostic::from(&error).server_code.as_deref(), Some("ORA-01031"));
    }
    let error = connect_mock(23, "== TEMPORARY\nnone\nORA-01031").0.create_temp_table(&[]).unwrap_err();
    assert_eq!(error.to_string(), r#"a privilege is missing; GRANT CREATE TABLE TO "APP""#);
}

#[test]
fn detects_truncate_blockers_during_planning() {
    let preparation_plan = plan_replace_from_script(
        "== FROM all_tables\nowner|table_name|cluster_name|read_only\nAPP|ORDERS|BOTH|NO\nAPP|KINDS||YES\n\n\
         == AS parent\nowner|table_name|parent_owner|parent\nSHOP|BASKETS|APP|KINDS",
        false,
    );
    assert!(preparation_plan.delete_sql.contains(&r#"DELETE FROM "APP"."ORDERS""#.to_owned()));
    let [read_only, external_reference] = format_problems(&preparation_plan.problems).try_into().unwrap();
    assert!(read_only.ends_with(r#"ALTER TABLE "APP"."KINDS" READ WRITE"#), "{read_only}");
    assert_eq!(external_reference, "SHOP.BASKETS references APP.KINDS; add ?schema=APP,SHOP to the connection string");
}

#[test]
fn object_type_column_accepts_only_null() {
    let (mut connection, log) = connect_mock(23, "");
    let mut geometry_column =
        Column { native_type: r#""MDSYS"."SDO_GEOMETRY""#.to_owned(), ..Column::new("S", LogicalType::Native) };
    Oracle.resolve_column_type(&mut geometry_column, &Catalog::default());
    assert!(
        cast::cast_exact(Value::Text("x"), cast::SourceProperties::default(), &geometry_column, &mut String::new())
            .is_err()
    );
    let table = Table { name: QualifiedName::without_schema("T"), columns: vec![geometry_column], ..Table::default() };
    let batch = Batch::from_rows(&table.columns, [[Value::Null]]);
    connection.load_rows(&LoadRequest::from_table(&table), &mut [batch].into_iter()).unwrap();
    assert_eq!(log.take_lines()[1..], [r#"INSERT INTO "T" ("S") VALUES (NULL)"#]);
}

#[test]
fn reseeds_sequences_on_old_and_new_releases() {
    let mut lines = Vec::new();
    for (release, next_value) in [(19, 51), (19, 10_000), (11, 51)] {
        let (mut connection, _) = connect_mock(release, "");
        let catalog = connection.read_catalog().unwrap();
        lines.extend(connection.build_reseed_sql(SequenceRef::Sequence(&catalog.sequences[0]), next_value).unwrap());
        if next_value == 10_000 {
            let table = get_orders_table(&catalog);
            lines.extend(
                connection.build_reseed_sql(SequenceRef::Identity(table, &table.columns[0]), next_value).unwrap(),
            );
        }
    }
    assert_fixture("counters.sql", &lines);
}

#[test]
fn cycling_sequence_has_explicit_bound() {
    let ascending = SequenceState { cycle: true, ..SequenceState::default() };
    let descending = SequenceState { start: -1, increment: -1, ..ascending };
    let [ascending, descending] = [ascending, descending]
        .map(|sequence_state| sequences::format_options(&sequence_state, &EngineProperties::new()));
    assert_eq!(ascending, format!("START WITH 1 INCREMENT BY 1 MAXVALUE {} CYCLE NOCACHE", "9".repeat(28)));
    assert_eq!(descending, format!("START WITH -1 INCREMENT BY -1 MINVALUE -{} CYCLE NOCACHE", "9".repeat(27)));
}

#[test]
fn uses_sql_expressions_for_unbindable_values() {
    let (mut connection, log) = connect_mock(23, "");
    let catalog = connection.read_catalog().unwrap();
    let table = get_orders_table(&catalog);
    let text = Value::Text;
    let columns = get_columns(table, &["NOTE", "NAME", "AT", "DAY", "DOC"]);
    let zoned = datetime::parse("2020-01-01 00:00:00.123456789-03:30").unwrap();
    let plain = [text("n"), text("ascii"), zoned, datetime::parse("0000-01-01 00:00:00").unwrap(), text("{}")];
    let repeated_hour = text("2020-10-25 02:30:00+01:00[Europe/Paris]");
    let special_values =
        [text(""), text("かな"), repeated_hour, text("1500-02-29 00:00:00 Julian"), text(r#"{"$rawhex":"00"}"#)];
    let batch = Batch::from_rows(&columns, [plain, special_values, plain]);
    log.take_lines();
    let load_result = connection
        .load_rows(&LoadRequest { columns: &columns, ..LoadRequest::from_table(table) }, &mut [batch].into_iter());
    assert_eq!(load_result.unwrap(), 3);
    assert_fixture("insert.sql", &log.take_lines());
}

#[test]
fn concatenates_long_extended_json_into_clob() {
    let (mut connection, log) = connect_mock(23, "");
    let catalog = connection.read_catalog().unwrap();
    let table = get_orders_table(&catalog);
    let long_text = format!(r#"{{"$rawhex":"{}"}}"#, "0".repeat(2000));
    let columns = get_columns(table, &["DOC"]);
    let batch = Batch::from_rows(&columns, [[Value::Text(&long_text)]]);
    connection
        .load_rows(&LoadRequest { columns: &columns, ..LoadRequest::from_table(table) }, &mut [batch].into_iter())
        .unwrap();
    let expected_suffix = "(JSON(((TO_CLOB(:1) || TO_CLOB(:2)) || (TO_CLOB(:3) || TO_CLOB(:4))) EXTENDED))";
    assert!(log.take_lines().iter().any(|sql| sql.ends_with(expected_suffix)));
}

#[test]
fn batches_of_short_rows_share_round_trips() {
    let (mut connection, log) = connect_mock(23, "");
    let catalog = connection.read_catalog().unwrap();
    let table = get_orders_table(&catalog);
    let columns = get_columns(table, &["NOTE"]);
    let mut batches = (0..5).map(|_| Batch::from_rows(&columns, [[Value::Text("x")]]));
    let load_result =
        connection.load_rows(&LoadRequest { columns: &columns, ..LoadRequest::from_table(table) }, &mut batches);
    assert_eq!(load_result.unwrap(), 5);
    assert_eq!(log.take_lines().iter().filter(|line| line.starts_with("INSERT")).count(), 2);
}

#[test]
fn checks_redaction_before_and_reads_sequences_inside_read_only_transaction() {
    let (mut connection, log) =
        connect_mock(23, &format!("{HIDDEN_REDACTION_SCRIPT}\n\n== GET_SYSTEM_CHANGE_NUMBER\nnone\nORA-00904"));
    connection.begin_snapshot(Consistency::Snapshot, &TableSelection::default()).unwrap();
    let log = log.take_lines();
    let order =
        ["plan_table", "READ ONLY", "all_sequences"].map(|keyword| log.iter().rposition(|sql| sql.contains(keyword)));
    assert!(order[0].is_some() && order.is_sorted(), "{order:?}");
}

#[test]
fn long_value_splits_array_insert() {
    let (mut connection, log) = connect_mock(23, "");
    let catalog = connection.read_catalog().unwrap();
    let table = get_orders_table(&catalog);
    let long_text = "x".repeat(3 << 20);
    let columns = get_columns(table, &["NOTE"]);
    let batch = Batch::from_rows(&columns, (0..100).map(|row| [Value::Text(if row == 50 { &long_text } else { "x" })]));
    let load_result = connection
        .load_rows(&LoadRequest { columns: &columns, ..LoadRequest::from_table(table) }, &mut [batch].into_iter());
    assert_eq!(load_result.unwrap(), 100);
    assert_eq!(log.take_lines().iter().filter(|line| line.starts_with("INSERT")).count(), 3);
}

const TIMESTAMP_SCRIPT: &str = "== SYS_EXTRACT_UTC\nutc|local|zone|day\n\
    @2020-10-25 01:30:00.000000001|@2020-10-25 02:30:00.000000001|EUROPE/PARIS|@1500-02-29 00:00:00\n\
    @2020-01-01 03:30:00|@2020-01-01 00:00:00|-03:30|@-0001-12-31 00:00:00";

fn read_timestamps(script: &str) -> anyhow::Result<(Vec<String>, Vec<String>)> {
    let (mut connection, log) = connect_mock(23, &format!("{script}\n\n== NTILE\ncut\nAAAR5a\nAAAR5b"));
    let catalog = connection.begin_snapshot(Consistency::Snapshot, &TableSelection::default())?.catalog;
    let mut statements = Vec::from_iter(log.take_lines().pop());
    let table = get_orders_table(&catalog);
    let columns = get_columns(table, &["AT", "DAY"]);
    let segments = connection.split_table(table, 3)?;
    let mut values = Vec::new();
    connection.read(
        &ReadRequest { segment: &segments[1], ..ReadRequest::from_table(table, &columns) },
        &mut |batch| {
            values.extend((0..batch.row_count).flat_map(|row| batch.iter_row(row)).map(|value| value.to_string()));
            Ok(())
        },
    )?;
    statements.extend(log.take_lines());
    Ok((values, statements))
}

#[test]
fn reads_regions_nanoseconds_and_julian_dates_exactly() {
    let (values, statements) = read_timestamps(TIMESTAMP_SCRIPT).unwrap();
    let paris = "2020-10-25 02:30:00.000000001+01:00[EUROPE/PARIS]";
    assert_eq!(values, [paris, "1500-02-29 00:00:00 Julian", "2020-01-01 00:00:00-03:30", "0000-12-31 00:00:00"]);
    assert_fixture("read.sql", &statements);
}

#[test]
fn snapshot_too_old_error_fails_read() {
    let error = read_timestamps(&format!("{TIMESTAMP_SCRIPT}\nORA-01555")).unwrap_err();
    assert!(error.to_string().contains("raise UNDO_RETENTION"), "{error}");
}

#[test]
fn policy_error_names_exemption_privilege() {
    for (view, privilege) in
        [("all_policies", "EXEMPT ACCESS POLICY"), ("redaction_policies", "EXEMPT REDACTION POLICY")]
    {
        let policy = format!("{TIMESTAMP_SCRIPT}\n\n== FROM {view}\nobject_owner|object_name\nAPP|ORDERS");
        let error = read_timestamps(&policy).unwrap_err().to_string();
        assert!(error.contains("APP.ORDERS") && error.contains(&format!("GRANT {privilege} TO \"APP\"")), "{error}");
        read_timestamps(&format!("{policy}\n\n== FROM session_privs\nprivilege\n{privilege}")).unwrap();
    }
}

const HIDDEN_REDACTION_SCRIPT: &str = "== FROM redaction_policies\nnone\nORA-00942";

#[test]
fn detects_unlisted_redaction_with_probe_insert() {
    let (mut connection, log) =
        connect_mock(23, &format!("{HIDDEN_REDACTION_SCRIPT}\n\n== LENGTH(\"SECRET\")\nnone\nORA-28081"));
    let error = connection.begin_snapshot(Consistency::Snapshot, &TableSelection::default()).err().unwrap().to_string();
    assert!(error.contains("APP.ORDERS; GRANT EXEMPT REDACTION POLICY") && !error.contains("KINDS"), "{error}");
    let inserts = log.take_lines().into_iter().filter(|sql| sql.starts_with("INSERT"));
    assert_fixture("redaction.sql", &inserts.collect::<Vec<_>>());
}

#[test]
fn failed_redaction_probe_requires_allow_policies() {
    let (mut connection, _) =
        connect_mock(23, &format!("{HIDDEN_REDACTION_SCRIPT}\n\n== INTO plan_table\nnone\nORA-16000"));
    let error = connection.begin_snapshot(Consistency::None, &TableSelection::default()).err().unwrap().to_string();
    assert!(error.contains("ORA-16000") && error.contains("GRANT SELECT ON SYS.REDACTION_POLICIES"), "{error}");
    connection.connection_string = OracleConnectionString::parse("oracle://app@db/orcl?allow_policies=true").unwrap();
    connection.begin_snapshot(Consistency::None, &TableSelection::default()).unwrap();
}

#[test]
fn splits_long_literal_at_character_boundary() {
    let literal = Oracle.format_text_literal(&format!("'{}é", "x".repeat(1998)));
    assert_eq!(literal, format!("TO_CLOB('''{}') || TO_CLOB('é')", "x".repeat(1998)));
}

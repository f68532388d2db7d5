//! Constraints and dependent objects that could make a `replace` fail after its `TRUNCATE`.

use super::{
    NON_OWNER_SCRIPT, Oracle, assert_fixture, connect_mock, format_problems, get_orders_table, plan_replace_all_tables,
    plan_replace_from_script,
};
use crate::{
    engine::{DdlGenerator, DdlPhase, Session, Source, trial_load::TrialLoad},
    schema::{Catalog, Consistency, QualifiedName, TableSelection},
    sql::SqlValidator,
};

const REFERENCES_GRANT: &str = "== 'REFERENCES'\ntable_schema|table_name|grantee\nAPP|KINDS|SHOP";

#[test]
fn references_grant_stops_replace_unless_all_keys_are_visible() {
    let [problem] = format_problems(&plan_replace_from_script(REFERENCES_GRANT, false).problems).try_into().unwrap();
    assert!(problem.contains("SHOP holds REFERENCES on APP.KINDS") && problem.contains("SYS.DBA_CONSTRAINTS"));
    for visibility_script in
        ["== FROM dba_constraints\nowner", "== FROM session_privs\nprivilege\nCREATE TRIGGER\nSELECT ANY TABLE"]
    {
        assert_eq!(
            plan_replace_from_script(&format!("{REFERENCES_GRANT}\n\n{visibility_script}"), false).problems,
            [],
            "{visibility_script}"
        );
    }
}

#[test]
fn visible_key_of_grantee_does_not_exclude_invisible_keys() {
    let key = "== FROM all_constraints c\nowner|table_name|status|parent_owner|parent\nSHOP|BASKETS|DISABLED|APP|KINDS";
    let [problem] =
        plan_replace_from_script(&format!("{REFERENCES_GRANT}\n\n{key}"), false).problems.try_into().unwrap();
    assert!(problem.message.contains("SHOP holds REFERENCES on APP.KINDS"), "{problem}");
}

#[test]
fn invisible_table_in_same_schema_stops_replace() {
    let key = "== FROM dba_constraints\nowner|table_name|status|parent_owner|parent\nAPP|PAY|ENABLED|APP|KINDS";
    let problems = format_problems(&plan_replace_from_script(&format!("{NON_OWNER_SCRIPT}\n\n{key}"), false).problems);
    assert_eq!(problems[0], r#"APP.PAY references APP.KINDS; GRANT SELECT, ALTER ON "APP"."PAY" TO "GUEST""#);
}

#[test]
fn allow_partial_probes_keys_or_empties_in_one_transaction() {
    let plan_replace = |table: &str| {
        let (mut connection, _) = connect_mock(23, &REFERENCES_GRANT.replace("KINDS", table));
        connection.connection_string.allows_partial = true;
        plan_replace_all_tables(connection, false)
    };
    let preparation_plan = plan_replace("ORDERS");
    let probe = preparation_plan.steps.iter().find(|step| step.phase == DdlPhase::Key).unwrap();
    let expected = [
        r#"ALTER TABLE "APP"."ORDERS" DISABLE CONSTRAINT "SYS_C002" KEEP INDEX"#,
        r#"ALTER TABLE "APP"."ORDERS" ENABLE VALIDATE CONSTRAINT "SYS_C002""#,
    ];
    assert_eq!(probe.disable_sql, expected);
    assert!(preparation_plan.problems.is_empty() && preparation_plan.delete_sql.concat().contains("TRUNCATE"));

    // KINDS is index-organized.
    let preparation_plan = plan_replace("KINDS");
    assert!(
        preparation_plan.problems.is_empty() && preparation_plan.steps.iter().all(|step| step.phase != DdlPhase::Key)
    );
    let verbs: Vec<_> = preparation_plan.delete_sql.iter().filter_map(|sql| sql.split(' ').next()).collect();
    assert_eq!(verbs, ["LOCK", "DELETE", "LOCK", "DELETE"]);
}

#[test]
fn queue_table_is_reported_and_its_foreign_key_stops_replace() {
    let script = "== FROM all_queue_tables\nkind|owner|name\nqueue table|APP|JOBS\n\n\
        == FROM all_tables\nowner|table_name\nAPP|ORDERS\nAPP|KINDS\nAPP|JOBS\nAPP|AQ$_JOBS_S\n\n\
        == FROM all_constraints c\nowner|table_name|status|parent_owner|parent\nAPP|JOBS|ENABLED|APP|KINDS";
    let snapshot =
        connect_mock(23, script).0.begin_snapshot(Consistency::Snapshot, &TableSelection::default()).unwrap();
    let names: Vec<_> = snapshot.catalog.tables.iter().map(|table| table.name.to_string()).collect();
    assert_eq!(names, ["APP.KINDS", "APP.ORDERS"]);
    assert!(snapshot.notes.iter().any(|note| note.starts_with("queue table APP.JOBS is not exported")));
    let problems = format_problems(&plan_replace_from_script(script, false).problems);
    assert_eq!(problems, ["APP.JOBS references APP.KINDS; disable that foreign key for the import"]);
}

#[test]
fn unique_key_on_several_nullable_columns_needs_trial_load() {
    let script = "== SELECT * FROM all_constraints\nowner|table_name|constraint_name|constraint_type\n\
        APP|ORDERS|A|U\nAPP|ORDERS|B|U\nAPP|ORDERS|C|U\n\n\
        == FROM all_cons_columns\nowner|constraint_name|column_name\n\
        APP|A|KIND\nAPP|A|NOTE\nAPP|B|KIND\nAPP|C|ID\nAPP|C|KIND";
    let (mut connection, _) = connect_mock(23, script);
    let catalog = connection.read_catalog().unwrap();
    let needs_trial =
        [0, 1, 2].map(|index| connection.has_custom_conflict_rule(&get_orders_table(&catalog).indexes[index]));
    assert_eq!(needs_trial, [true, false, false]);
}

#[test]
fn materialized_view_master_is_emptied_by_delete() {
    let delete_sql = plan_replace_from_script("== FROM all_mview_logs\nowner|master\nAPP|ORDERS", false).delete_sql;
    assert_eq!(delete_sql[1..], [r#"DELETE FROM "APP"."ORDERS""#, r#"TRUNCATE TABLE "APP"."KINDS""#]);
}

fn build_key_script(status: &str, uniqueness: &str) -> String {
    format!(
        "== SELECT * FROM all_constraints\n\
         owner|table_name|constraint_name|constraint_type|status|validated|index_name|r_owner|r_constraint_name\n\
         APP|ORDERS|BY_DAY|U|{status}|BY_DAY||\nAPP|ORDERS|ORDERS_KIND|R|ENABLED|VALIDATED||APP|KINDS_PK\n\n\
         == FROM all_cons_columns\nowner|table_name|constraint_name|column_name\n\
         APP|ORDERS|BY_DAY|DAY\nAPP|KINDS|KINDS_PK|ID\nAPP|ORDERS|ORDERS_KIND|KIND\n\n\
         == FROM all_indexes\nowner|index_name|table_owner|table_name|index_type|uniqueness|status|partitioned\n\
         APP|BY_DAY|APP|ORDERS|NORMAL|{uniqueness}|NO\n\n\
         == FROM all_ind_columns\nindex_owner|index_name|column_name|column_position\nAPP|BY_DAY|DAY|1"
    )
}

#[test]
fn unvalidated_key_accepts_existing_duplicates() {
    let collect_statements = |uniqueness| {
        let script = build_key_script("ENABLED|NOT VALIDATED", uniqueness);
        let catalog = connect_mock(23, &script).0.read_catalog().unwrap();
        let ddl_script =
            Oracle.generate_ddl(&catalog, &Catalog::default(), &SqlValidator::new(&Oracle, false)).unwrap();
        let steps = ddl_script.steps.into_iter().chain(plan_replace_from_script(&script, false).steps);
        let statements = steps
            .filter(|step| step.description.contains("BY_DAY"))
            .flat_map(|step| [step.disable_sql, step.restore_sql].concat());
        (Oracle.is_index_unvalidated(&get_orders_table(&catalog).indexes[0]), statements.collect::<Vec<_>>())
    };
    let (is_unvalidated, statements) = collect_statements("NONUNIQUE|VALID");
    assert!(is_unvalidated);
    assert_fixture("unvalidated_key.sql", &statements);
    let (is_unvalidated, statements) = collect_statements("UNIQUE|VALID");
    assert!(!is_unvalidated && statements.len() == 1 && !statements[0].contains("USING INDEX"), "{statements:?}");
}

#[test]
fn table_that_rejects_inserts_is_not_emptied() {
    for (status, index, expected) in [
        ("DISABLED|VALIDATED", "NONUNIQUE|VALID", r#"DISABLE NOVALIDATE CONSTRAINT "BY_DAY""#),
        ("ENABLED|VALIDATED", "UNIQUE|UNUSABLE", r#"ALTER INDEX "APP"."BY_DAY" REBUILD"#),
    ] {
        let [problem] = plan_replace_from_script(&build_key_script(status, index), false).problems.try_into().unwrap();
        assert!(problem.to_string().ends_with(expected), "{problem}");
    }
}

#[test]
fn sequence_users_include_tables_of_triggers() {
    let script = "== FROM all_dependencies s\nsequence_owner|sequence_name|table_owner|table_name\n\
        APP|KIND_IDS|APP|ORDERS\nAPP|KIND_IDS|APP|KINDS\nAPP|KIND_IDS|APP|WORK";
    let catalog = connect_mock(23, script).0.read_catalog().unwrap();
    assert_eq!(catalog.sequences[0].used_by, [QualifiedName::new("APP", "KINDS"), QualifiedName::new("APP", "ORDERS")]);
}

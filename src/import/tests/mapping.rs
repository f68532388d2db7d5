//! Mapping the bundle's tables and columns to the target's.

use super::{Scenario, build_table};
use crate::{error::ErrorKind, import::MissingTablePolicy, mapping::TableRules};

fn build_scenario_with_missing_table() -> Scenario {
    let scenario = Scenario::new(&[build_table("customers", &[]), build_table("orders", &[])]);
    scenario.database.lock().catalog.tables.pop();
    scenario
}

#[test]
fn a_missing_table_is_a_problem_unless_it_is_skipped_or_created() {
    let mut scenario = build_scenario_with_missing_table();
    let codes = Vec::from_iter(scenario.map_schema().problems.iter().map(|problem| problem.code));
    assert_eq!(codes, [ErrorKind::SchemaMismatch]);

    let list_new_flags = |scenario: &Scenario| {
        let schema_mapping = scenario.map_schema();
        assert!(schema_mapping.problems.is_empty());
        Vec::from_iter(schema_mapping.table_mappings.iter().map(|table_mapping| table_mapping.is_new))
    };
    scenario.options.settings.missing_tables = MissingTablePolicy::Skip;
    assert_eq!(list_new_flags(&scenario), [false]);
    scenario.options.settings.create = true;
    assert_eq!(list_new_flags(&scenario), [false, true]);
}

#[test]
fn rules_rename_a_table_and_its_columns() {
    let mut scenario = Scenario::new(&[build_table("orders", &[])]);
    let mut sales = build_table("sales", &[]);
    sales.columns[0].name = "sale_id".into();
    scenario.database.lock().catalog.tables = vec![sales];
    let rules = TableRules { into: Some("sales".into()), ..TableRules::default() };
    scenario.options.settings.tables.0.insert("orders".into(), rules.clone());
    assert_eq!(scenario.map_schema().problems[0].column.as_deref(), Some("id"));

    let rules = TableRules { columns: [("id".into(), "sale_id".into())].into(), ..rules };
    scenario.options.settings.tables.0.insert("orders".into(), rules);
    let schema_mapping = scenario.map_schema();
    assert!(schema_mapping.problems.is_empty());
    assert_eq!(schema_mapping.table_mappings[0].find_source_column("sale_id").unwrap().name, "id");
}

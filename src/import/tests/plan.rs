//! The plan of a bulk load, and its task graph.

use std::collections::BTreeMap;

use super::{Scenario, build_name, build_table};
use crate::{
    engine::{Database, triggers::Trigger},
    error::ErrorKind,
    import::{
        ConstraintMode, ImportMode, ImportRecord, PendingImport, TriggerMode,
        bulk::{
            plan::{BulkLoadPlan, PlanDraft},
            target_facts::TargetFacts,
            task_graph::{LoadTask, build_schedule},
        },
        load_policy::LoadPolicy,
        preflight::PreflightResult,
    },
    runtime::OnFailure,
};

/// A replacement of `orders` and its parent `customers`, in that order in the bundle.
fn build_scenario() -> Scenario {
    let mut scenario = Scenario::new(&[build_table("orders", &["customers"]), build_table("customers", &[])]);
    scenario.options.settings.mode = Some(ImportMode::Replace);
    scenario
}

/// Plans as if the preflight checks had found no violation.
fn plan_load(scenario: &Scenario) -> BulkLoadPlan<'_> {
    let mut target = scenario.connect();
    let dialect = scenario.database.dialect();
    let policy = LoadPolicy { settings: &scenario.options.settings, dialect, skips_loaded: false };
    let schema_mapping = scenario.map_schema();
    let facts = TargetFacts::read(&mut *target, policy, &schema_mapping, None).unwrap();
    let mut preflight_result = PreflightResult::default();
    preflight_result.rejected_rows = vec![BTreeMap::new(); schema_mapping.table_mappings.len()];
    preflight_result.transaction_reason = facts.find_transaction_reason(policy, &schema_mapping);
    let draft = PlanDraft::new(policy, schema_mapping, ImportRecord::default(), facts, preflight_result);
    let preparation_plan = target.plan_load_preparation(&draft.build_preparation_request()).unwrap();
    draft.finish(preparation_plan, String::new()).unwrap()
}

fn list_disabled_keys(plan: &BulkLoadPlan) -> Vec<String> {
    plan.steps.iter().map(|step| step.description.clone()).collect()
}

/// Describes the loads and restores in the order in which one worker runs them.
fn run_schedule(plan: &BulkLoadPlan) -> Vec<String> {
    let pending = PendingImport {
        run: plan.run.clone(),
        steps: plan.steps.iter().cloned().enumerate().collect(),
        parts: (0..plan.load_order.len()).map(|table_index| (table_index, 0)).collect(),
        ..PendingImport::default()
    };
    let table_mappings =
        Vec::from_iter(plan.load_order.iter().map(|&index| &plan.schema_mapping.table_mappings[index]));
    let mut workers = [Vec::new()];
    let record_task = |events: &mut Vec<String>, task: &LoadTask| {
        match task {
            LoadTask::Load(parts) => events.push(format!("load {}", pending.run.tables[parts[0].0].name.name)),
            LoadTask::Restore(steps) => events.push(format!("restore {}", steps[0].1.description)),
            LoadTask::Verify(_) | LoadTask::Analyze(_) => {}
        }
        Ok(())
    };
    let failures = build_schedule(&table_mappings, &pending, 1).run(&mut workers, |_| OnFailure::Stop, record_task);
    assert!(failures.is_empty());
    workers.concat()
}

#[test]
fn a_rebuild_loads_the_largest_table_first_and_restores_its_key_last() {
    let mut scenario = build_scenario();
    scenario.manifest.tables[0].parts[0].decoded_bytes = 1 << 30;
    let plan = plan_load(&scenario);
    assert!(!plan.is_atomic);
    assert_eq!(run_schedule(&plan), ["load orders", "load customers", "restore orders_customers"]);
}

#[test]
fn an_enforced_key_makes_the_child_wait_for_its_parent() {
    let mut scenario = build_scenario();
    scenario.manifest.tables[0].parts[0].decoded_bytes = 1 << 30;
    scenario.options.settings.constraints = ConstraintMode::Keep;
    let plan = plan_load(&scenario);
    assert_eq!(plan.run.tables[1].dependencies, [0]);
    assert_eq!(run_schedule(&plan), ["load customers", "load orders"]);
}

#[test]
fn keeping_constraints_disables_only_the_keys_that_block_the_load() {
    let mut scenario = Scenario::new(&[build_table("a", &["b", "a"]), build_table("b", &["a"])]);
    scenario.database.lock().catalog.tables.push(build_table("outside", &["a"]));
    scenario.options.settings.mode = Some(ImportMode::Replace);
    scenario.options.settings.constraints = ConstraintMode::Keep;
    let plan = plan_load(&scenario);
    assert_eq!(list_disabled_keys(&plan), ["b_a", "outside_a"]);
    assert_eq!(Vec::from_iter(plan.run.tables.iter().map(|table| table.single_statement)), [false, true]);
}

#[test]
fn a_firing_trigger_makes_a_replacement_atomic() {
    let mut scenario = build_scenario();
    let trigger =
        Trigger { table: build_name("orders"), description: "audit".into(), fires_on_insert: true, step: None };
    scenario.database.lock().triggers.push(trigger);
    assert!(!plan_load(&scenario).is_atomic);
    scenario.options.settings.triggers = Some(TriggerMode::Fire);
    assert!(plan_load(&scenario).is_atomic);
    scenario.options.settings.stage = true;
    assert!(!plan_load(&scenario).is_atomic);
}

#[test]
fn an_insert_into_a_table_with_rows_is_a_problem() {
    let mut scenario = build_scenario();
    scenario.options.settings.mode = Some(ImportMode::Insert);
    scenario.database.lock().query_results.push_back(vec![None, Some("1".into())]);
    let problems = plan_load(&scenario).preview.problems;
    assert_eq!(Vec::from_iter(problems.iter().map(|problem| problem.code)), [ErrorKind::TargetNotEmpty]);
    assert!(problems[0].message.contains("customers") && !problems[0].message.contains("orders"));
}

//! Reads what planning needs to know about the target besides its catalog, and interprets it.

use anyhow::Result;

use super::load_order::list_dependent_tables;
use crate::{
    engine::{Target, trial_load::Replacement, triggers::Trigger},
    error::{Diagnostic, diagnostic},
    import::{
        ImportMode, ImportRecord, TriggerMode, load_policy::LoadPolicy, schema_mapping::SchemaMapping,
        table_mapping::TableMapping, verification,
    },
    schema::QualifiedName,
};

const MAX_LISTED_TABLE_COUNT: usize = 10;

/// A fact that cannot affect the plan is not read, and stays empty.
#[derive(Default)]
pub struct TargetFacts {
    pub visibility_problems: Vec<Diagnostic>,
    /// The tables that have rows, but must be empty.
    pub non_empty_tables: Vec<QualifiedName>,
    /// The triggers that would fire after the old rows are deleted.
    pub triggers: Vec<Trigger>,
    /// Describes a constraint that a trial load cannot test.
    pub uncopyable_rule: Option<String>,
}

impl TargetFacts {
    /// `continued_import` is the import whose unfinished tables are loaded again, so they may have rows.
    pub fn read(
        target: &mut dyn Target,
        policy: LoadPolicy,
        schema_mapping: &SchemaMapping,
        continued_import: Option<&ImportRecord>,
    ) -> Result<Self> {
        let mut existing: Vec<_> =
            schema_mapping.table_mappings.iter().filter(|table_mapping| !table_mapping.is_new).collect();
        let existing_tables: Vec<_> = existing.iter().map(|table_mapping| &table_mapping.table).collect();
        let mut facts = Self { visibility_problems: target.check_row_visibility(&existing_tables)?, ..Self::default() };
        if policy.settings.mode() == ImportMode::Insert {
            if let Some(record) = continued_import {
                existing
                    .retain(|table_mapping| !record.partially_loaded.contains(&table_mapping.table.name.to_string()));
            }
            facts.non_empty_tables = verification::list_non_empty_tables(target, &existing)?;
        }
        if !policy.commits_delete_before_load() {
            return Ok(facts);
        }
        if policy.settings.triggers == Some(TriggerMode::Fire) {
            facts.triggers = target.list_triggers(&existing_tables)?;
        }
        if !existing_tables.is_empty() && facts.find_transaction_reason(policy, schema_mapping).is_none() {
            facts.uncopyable_rule = target.find_uncopyable_rule(&Replacement {
                catalog: &schema_mapping.catalog,
                tables: schema_mapping.table_mappings.iter().map(|table_mapping| &table_mapping.table).collect(),
                suspends_unvalidated_checks: policy.settings.rebuilds_constraints(),
            })?;
        }
        Ok(facts)
    }

    /// The problems that do not depend on the bundle's rows.
    pub fn list_problems(&self) -> Vec<Diagnostic> {
        let mut problems = self.visibility_problems.clone();
        if !self.non_empty_tables.is_empty() {
            let listed_tables = self.non_empty_tables.iter().take(MAX_LISTED_TABLE_COUNT);
            let names = Vec::from_iter(listed_tables.map(ToString::to_string)).join(", ");
            let overflow_suffix = match self.non_empty_tables.len().saturating_sub(MAX_LISTED_TABLE_COUNT) {
                0 => String::new(),
                unlisted_count => format!(" and {unlisted_count} more tables"),
            };
            problems.push(diagnostic!(
                TargetNotEmpty, "there are rows in {names}{overflow_suffix} already";
                hint = "use --mode replace, append, sync or history to specify how to handle them"
            ));
        }
        problems
    }

    /// Finds a trigger that could raise an error after the old rows are deleted.
    pub fn find_firing_trigger(&self, policy: LoadPolicy) -> Option<&Trigger> {
        // Where TRUNCATE commits, a trigger can also fail the DELETE of one table after another has been truncated.
        let can_roll_back_truncate = policy.dialect.get_capabilities().transactional_ddl;
        self.triggers.iter().find(|trigger| trigger.fires_on_insert || !can_roll_back_truncate)
    }

    /// Describes a rule that may reject rows during or after the load, and that a trial load cannot reproduce.
    pub fn find_transaction_reason(&self, policy: LoadPolicy, schema_mapping: &SchemaMapping) -> Option<String> {
        if !policy.commits_delete_before_load() {
            return None;
        }
        if let Some(trigger) = self.find_firing_trigger(policy) {
            return Some(format!("{} fires on {}", trigger.description, trigger.table));
        }
        let table_mappings = &schema_mapping.table_mappings;
        if let Some(&index) = list_dependent_tables(policy, schema_mapping).first() {
            let table = &table_mappings[index].table.name;
            return Some(format!("a check of {table} calls a function that may read other tables"));
        }
        let is_new = |table_mapping: &&TableMapping| table_mapping.is_new;
        let new_tables: Vec<_> =
            table_mappings.iter().filter(is_new).map(|table_mapping| &table_mapping.table).collect();
        if new_tables.len() == table_mappings.len() {
            return None;
        }
        // The server's catalog does not have the checks of new tables yet.
        let created =
            Replacement { catalog: &schema_mapping.catalog, tables: new_tables, suspends_unvalidated_checks: true };
        created.find_function_check(policy.dialect).or_else(|| self.uncopyable_rule.clone())
    }
}

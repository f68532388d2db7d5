//! The start and the end of an incremental import's transaction: locking, then applying and verifying staged changes.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context as _, Result};

use super::{
    IncrementalImport, apply, fallback::ConstraintFallback, get_table_name, locks, savepoint::try_with_savepoint,
    staging_table::StagingTable, strategy::ApplyStrategy, triggers,
};
use crate::{
    bundle::BundleKind,
    diff::ChangeCounts,
    engine::{Target, triggers::Trigger},
    error::{TableContext, diagnostic, fail_on_problems},
    import::{ImportMode, Importer, OrphanPolicy, TriggerMode, verification},
    runtime::{ProgressTracker, failpoint},
    schema::ForeignKeyGraph,
};

impl IncrementalImport<'_> {
    /// Starts the transaction and acquires the locks. DDL that commits implicitly runs first.
    pub(super) fn begin(&mut self, importer: &mut Importer) -> Result<()> {
        let settings = &importer.options.settings;
        let schema_mapping = &self.prepared.schema_mapping;
        let has_transactional_ddl = schema_mapping.dialect.get_capabilities().transactional_ddl;
        let existing = self.target_tables.iter().filter(|target_table| !target_table.table_mapping.is_new);
        let tables: Vec<_> = existing.clone().map(|target_table| target_table.table).collect();
        let changing_tables: Vec<_> =
            existing.filter(|target_table| target_table.may_change()).map(|target_table| target_table.table).collect();
        let plan_disabling = |importer: &mut Importer| match settings.triggers {
            Some(TriggerMode::Disable) => {
                triggers::plan_disabling(importer.connection.get()?, &schema_mapping.catalog, &changing_tables)
            }
            _ => Ok(Vec::new()),
        };
        failpoint::trigger_failpoint("changes-planned")?;
        // A dry run also stages a delta, to check the rows that it affects.
        if !settings.dry_run || importer.manifest().kind == BundleKind::Delta {
            if !has_transactional_ddl {
                self.create_stages(importer.connection.get()?)?;
                let steps = plan_disabling(importer)?;
                self.has_journal_run = !steps.is_empty() && !settings.dry_run;
                if self.has_journal_run {
                    triggers::disable_with_journal(importer, steps)?;
                }
            }
            importer.connection.begin_outer_transaction()?;
        }
        if !settings.dry_run {
            locks::lock_and_check(importer, schema_mapping, self.target_tables)?;
        }
        fail_on_problems(&importer.connection.get()?.check_row_visibility(&tables)?)?;
        if has_transactional_ddl {
            self.trigger_steps = plan_disabling(importer)?;
        }
        if !settings.dry_run {
            let statements: Vec<_> = self.trigger_steps.iter().flat_map(|step| step.disable_sql.clone()).collect();
            importer
                .connection
                .with_lock_diagnostics(|connection| connection.get()?.execute_all(&statements))
                .context("cannot disable the triggers")?;
            self.triggers = importer.connection.get()?.list_triggers(&tables)?;
        }
        if settings.triggers == Some(TriggerMode::Disable) {
            let is_changing = |trigger: &&Trigger| changing_tables.iter().any(|table| table.name == trigger.table);
            let enabled = self.triggers.iter().filter(is_changing);
            let problems = enabled.map(|trigger| {
                let table = &trigger.table;
                diagnostic!(Unsupported, "cannot disable {} on {table}", trigger.description; table = table)
            });
            fail_on_problems(&Vec::from_iter(problems))?;
        }
        if importer.connection.is_in_outer_transaction() {
            let target = importer.connection.get()?;
            schema_mapping
                .dialect
                .get_incremental_session_sql()
                .iter()
                .try_for_each(|sql| target.execute(sql).map(drop))?;
        }
        Ok(())
    }

    /// Creates staging tables for the tables that may change, and for those whose rows may be reinserted with a parent.
    fn create_stages(&mut self, target: &mut dyn Target) -> Result<()> {
        let graph = ForeignKeyGraph::from_tables(self.target_tables.iter().map(|target_table| target_table.table));
        let changing_tables = (0..self.target_tables.len()).filter(|&index| self.target_tables[index].may_change());
        for table_index in graph.find_descendants(changing_tables) {
            let target_table = &self.target_tables[table_index];
            let staging_table = &mut self.staging_tables[table_index];
            if staging_table.is_none() && !target_table.table_mapping.is_new {
                *staging_table =
                    Some(StagingTable::create(target, target_table, &self.prepared.schema_mapping.catalog)?);
            }
        }
        Ok(())
    }

    /// Applies and verifies the changes, and re-enables the triggers. `strategies` and `counts` have one item per table.
    pub(super) fn apply_changes(
        &mut self,
        importer: &mut Importer,
        strategies: &[ApplyStrategy],
        counts: &[ChangeCounts],
        progress_bar: &dyn ProgressTracker,
    ) -> Result<()> {
        let counts_by_table: BTreeMap<_, _> =
            self.target_tables.iter().map(|target_table| &target_table.table.name).zip(counts).collect();
        let may_fire = |trigger: &&Trigger| {
            counts_by_table.get(&trigger.table).is_some_and(|counts| {
                counts.updated + counts.deleted > 0 || counts.inserted > 0 && trigger.fires_on_insert
            })
        };
        let is_default = importer.options.settings.triggers.is_none();
        let unacknowledged_triggers =
            if is_default { self.triggers.iter().filter(may_fire).cloned().collect() } else { Vec::new() };
        self.apply_and_verify(importer, strategies, !unacknowledged_triggers.is_empty(), progress_bar)
            .map_err(|error| triggers::add_trigger_hint(error, &unacknowledged_triggers))?;
        if !self.trigger_steps.is_empty() {
            let target = importer.connection.get()?;
            let statements: Vec<_> = self.trigger_steps.iter().flat_map(|step| step.restore_sql.clone()).collect();
            target.run_deferred_triggers()?;
            target.execute_all(&statements).context("cannot enable the triggers again")?;
        }
        Ok(())
    }

    /// With `has_triggers`, verifies every table, since a trigger can write to any.
    fn apply_and_verify(
        &mut self,
        importer: &mut Importer,
        strategies: &[ApplyStrategy],
        has_triggers: bool,
        progress_bar: &dyn ProgressTracker,
    ) -> Result<()> {
        let mut expected_rows = Vec::new();
        if has_triggers {
            for ((strategy, target_table), staging_table) in
                strategies.iter().zip(self.target_tables).zip(&self.staging_tables)
            {
                let staging_table =
                    staging_table.as_ref().filter(|staging_table| staging_table.counts.count_changes() > 0);
                expected_rows.push(strategy.read_expected_rows(
                    importer.connection.get()?,
                    target_table,
                    staging_table,
                )?);
            }
        }
        if self.run_log.is_none() {
            self.apply_staged(importer, progress_bar)?;
        }
        let target = importer.connection.get()?;
        if has_triggers {
            target.run_deferred_triggers()?;
        }
        target.execute_all(&self.prepared.constraint_statements).context("cannot add the new tables' keys")?;
        for ((strategy, target_table), expected) in strategies.iter().zip(self.target_tables).zip(&expected_rows) {
            let result = match expected {
                Some(expected) => expected.verify(target),
                None if importer.options.settings.verify => Ok(()),
                None => strategy.verify(importer.context, target, target_table),
            };
            result.with_context(|| TableContext(get_table_name(target_table)))?;
        }
        self.verify_tables(importer, strategies)
    }

    fn apply_staged(&mut self, importer: &mut Importer, progress_bar: &dyn ProgressTracker) -> Result<()> {
        let settings = &importer.options.settings;
        let schema_mapping = &self.prepared.schema_mapping;
        let is_enforced = schema_mapping.dialect.get_capabilities().enforces_foreign_keys;
        let mut edges = schema_mapping.build_foreign_key_graph(true).edges;
        if !is_enforced && settings.orphans != OrphanPolicy::Fail {
            edges.clear();
        }
        let counts: Vec<_> = self
            .staging_tables
            .iter()
            .map(|staging_table| staging_table.as_ref().map_or_default(|staging_table| staging_table.counts))
            .collect();
        let get_counts = |index: Option<usize>| index.map_or_default(|index| counts[index]);
        let affected_edges = edges.iter().filter(|edge| {
            get_counts(edge.child_index).inserted
                + get_counts(edge.child_index).updated
                + get_counts(edge.parent_index).updated
                > 0
        });
        let mut unchecked_keys = BTreeSet::new();
        if !is_enforced {
            unchecked_keys.extend(affected_edges.map(|edge| (edge.table.name.clone(), edge.key.name.clone())));
        }

        let used_fallback = importer.connection.with_lock_diagnostics(|connection| {
            let target = connection.get()?;
            let staging_tables = apply::filter_changed(&Vec::from_iter(self.staging_tables.iter().map(Option::as_ref)));
            let Err(error) = try_with_savepoint(target, "plain", |target| {
                apply::apply_in_order(target, &staging_tables, &edges, progress_bar)
            })?
            else {
                return Ok(false);
            };
            if schema_mapping.dialect.get_capabilities().transactional_ddl {
                self.create_stages(target)?;
            }
            let fallback = ConstraintFallback {
                catalog: &schema_mapping.catalog,
                staging_tables: &Vec::from_iter(self.staging_tables.iter().map(Option::as_ref)),
                tables_with_triggers: self.triggers.iter().map(|trigger| &trigger.table).collect(),
                progress_bar,
            };
            fallback.apply_changes(target, edges, error).map(|()| true)
        })?;

        let target = importer.connection.get()?;
        verification::verify_foreign_keys(target, &schema_mapping.catalog, &unchecked_keys)?;
        let mut table_mappings = Vec::new();
        let mut expected_counts = Vec::new();
        for (table_mapping, counts) in
            schema_mapping.table_mappings.iter().zip(counts).filter(|(_, counts)| counts.count_changes() > 0)
        {
            let is_counted =
                if table_mapping.entry.delta.is_some() { used_fallback } else { settings.mode() == ImportMode::Sync };
            if is_counted {
                table_mappings.push(table_mapping);
                expected_counts.push(counts.inserted + counts.updated + counts.unchanged);
            }
        }
        let actual_counts = verification::count_rows(target, &table_mappings)?;
        let mut tables = table_mappings.iter().zip(actual_counts).zip(expected_counts);
        tables.try_for_each(|((table_mapping, actual), expected)| {
            verification::verify_row_count(table_mapping, actual, expected)
        })
    }
}

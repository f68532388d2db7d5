//! Runs a bulk load (insert or replace), from its first journal row to its last. Each phase is resumable.

mod load_order;
pub(super) mod plan;
mod preview;
mod rejects;
pub(super) mod target_facts;
pub(super) mod task_graph;
mod task_runner;

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context as _, Result};
use plan::{BulkLoadPlan, PlanDraft};
use rejects::RejectFile;
use target_facts::TargetFacts;
use task_runner::BulkLoader;

use super::{
    ImportPhase, ImportRecord, Importer, PendingImport, TargetState, incremental,
    journal::{JournalEntry, recover, steps},
    preflight::{
        self,
        recheck::{self, StalePlan},
    },
    schema_mapping::SchemaMapping,
    table_mapping::TableMapping,
    verification,
};
use crate::{
    engine::{DdlPhase, Target, hooks},
    error::{Classify, DatabaseErrorKind, Diagnostic, Error, ErrorKind, append_line, fail_on_problems},
    runtime::{self, failpoint, shutdown::OnInterrupt},
    schema::QualifiedName,
};

const RESUME_HINT: &str =
    "run the same import with --resume to finish it, or ibb recover to restore indexes, constraints and triggers";

impl<'a> Importer<'a> {
    pub(crate) fn run_bulk_load(&mut self) -> Result<()> {
        self.retry_if_stale(Self::plan_and_run)
    }

    /// Alternates between reading the target and the pure decisions of [`plan`]. Does not modify the target.
    fn plan_bulk_load(&mut self) -> Result<BulkLoadPlan<'a>> {
        let policy = self.get_load_policy();
        let mut schema_mapping = self.build_schema_mapping()?;
        let mut expected_record = self.build_expected_record();
        let last_import = self.last_import.as_ref().filter(|_| policy.skips_loaded);
        if let Some(last_import) = last_import {
            plan::skip_loaded_tables(&mut schema_mapping, &mut expected_record, last_import);
        }
        plan::mark_keys_to_revalidate(&mut schema_mapping, &expected_record);
        let facts = TargetFacts::read(self.connection.get()?, policy, &schema_mapping, last_import)?;
        let transaction_reason = facts.find_transaction_reason(policy, &schema_mapping);
        let graph = schema_mapping.build_foreign_key_graph(policy.deletes_existing_rows());
        let preflight_result = preflight::run_preflight_checks(self, &schema_mapping, &graph, transaction_reason)?;
        let draft = PlanDraft::new(policy, schema_mapping, expected_record, facts, preflight_result);
        let preparation_plan = self.connection.get()?.plan_load_preparation(&draft.build_preparation_request())?;
        draft.finish(preparation_plan, runtime::format_current_time())
    }

    fn plan_and_run(&mut self) -> Result<()> {
        self.context.start_step(&self.report.target, "preflight", "");
        let mut plan = self.plan_bulk_load()?;
        self.report.notes =
            [std::mem::take(&mut plan.schema_mapping.notes), std::mem::take(&mut plan.preflight_result.notes)].concat();
        let reseed_check = self.build_reseeder(&plan.schema_mapping).map(drop);
        plan.preview.problems.extend(reseed_check.as_ref().err().map(Diagnostic::from));
        let preflight_result = fail_on_problems(&plan.preview.problems);
        if preflight_result.is_err() || self.options.settings.dry_run || plan.is_atomic {
            // In a single transaction, the server's validation replaces the recheck.
            plan.preflight_result.recheck_queries.clear();
            plan.preflight_result.drop_temp_tables(self.connection.get()?)?;
        }
        if self.options.settings.dry_run {
            self.report.tables = plan
                .load_order
                .iter()
                .map(|&mapping_index| plan.schema_mapping.table_mappings[mapping_index].build_report())
                .collect();
            plan.preview.blockers = self.connection.get()?.list_blocking_sessions().unwrap_or_default();
            self.report.preview = Some(plan.preview);
            return preflight_result;
        }
        preflight_result?;
        failpoint::trigger_failpoint("checked")?;
        self.context.cancellation.fail_if_cancelled()?;
        let rejects = RejectFile::new(self, plan.preflight_result.rejected_count)?;
        rejects.save_preflight_rejects(
            self.part_reader,
            &plan.schema_mapping.table_mappings,
            &plan.preflight_result,
        )?;
        self.journal.create(self.connection.get()?)?;
        if plan.is_atomic {
            self.connection.begin_outer_transaction()?;
        }
        let _interrupt_message = self.register_interrupt_message();
        self.context.start_step(&self.report.target, "prepare target", "");
        match self.prepare_target(&mut plan) {
            Ok((pending, executed_delete_count)) => {
                self.finish_load(&plan.schema_mapping, pending, executed_delete_count, &rejects)
            }
            Err(error) => Err(self.abort_import(error, &[])),
        }
    }

    pub(crate) fn resume_import(&mut self, pending: PendingImport) -> Result<()> {
        self.context
            .progress
            .report_note(&format!("{}: resuming the import begun at {}", self.report.target, pending.run.started));
        let schema_mapping = self.build_schema_mapping()?;
        fail_on_problems(&schema_mapping.problems)?;
        if pending.phase == ImportPhase::Truncating {
            recheck::check_resumed_truncate(&schema_mapping.catalog, &pending.run)?;
        }
        let rejected_count: u64 = pending.rejected_rows.values().map(|rows| rows.len() as u64).sum();
        let rejects = RejectFile::new(self, rejected_count.saturating_sub(pending.run.skipped_count))?;
        let _interrupt_message = self.register_interrupt_message();
        self.finish_load(&schema_mapping, pending, 0, &rejects)
    }

    fn register_interrupt_message(&self) -> OnInterrupt {
        let message = if self.connection.is_in_outer_transaction() {
            "is unchanged".to_owned()
        } else {
            format!("is unfinished: {RESUME_HINT}")
        };
        OnInterrupt::print_message(format!("{} {message}", self.report.target))
    }

    /// Creates new objects, disables indexes, constraints and triggers, and rechecks the target. Also returns the
    /// number of DELETE or TRUNCATE statements already executed.
    fn prepare_target(&mut self, plan: &mut BulkLoadPlan) -> Result<(PendingImport, usize)> {
        let mut pending = PendingImport { run: plan.run.clone(), ..PendingImport::default() };
        let needs_recheck = recheck::is_needed(&plan.schema_mapping);
        let connection = &mut self.connection;
        let journal = &self.journal;
        connection.run_transaction(|target| journal.begin_run(target, &pending))?;
        failpoint::trigger_failpoint("run-begun")?;
        if !plan.ddl_script.statements.is_empty() {
            steps::execute_ddl(connection, journal, &plan.ddl_script.statements).context(
                "cannot create the tables (extensions, collations and functions that they use must exist first)",
            )?;
            failpoint::trigger_failpoint("created")?;
            let catalog = connection.get()?.read_catalog()?;
            if needs_recheck {
                recheck::check_definitions(&plan.schema_mapping, &catalog)?;
            }
            plan.schema_mapping.refresh_new_tables(catalog)?;
        }
        pending.steps = std::mem::take(&mut plan.steps).into_iter().enumerate().collect();
        connection.with_lock_diagnostics(|connection| steps::disable_objects(connection, journal, &pending.steps))?;
        if needs_recheck {
            recheck::check_rows(self, &plan.schema_mapping, &mut plan.preflight_result)?;
        }

        // The last point at which a cancellation keeps the old rows.
        self.context.cancellation.fail_if_cancelled()?;

        let new_object_steps: BTreeMap<_, _> =
            (pending.steps.len()..).zip(std::mem::take(&mut plan.ddl_script.steps)).collect();
        let mut entries: Vec<_> =
            new_object_steps.iter().map(|(index, step)| JournalEntry::from_step(*index, step)).collect();
        pending.steps.extend(new_object_steps);
        for (index, &mapping_index) in plan.load_order.iter().enumerate() {
            let parts = plan.schema_mapping.table_mappings[mapping_index]
                .entry
                .parts
                .iter()
                .enumerate()
                .filter(|(_, part)| part.row_count > 0);
            pending.parts.extend(parts.map(|(part, _)| (index, part)));
            let rejected_rows: Vec<_> = plan.preflight_result.rejected_rows[mapping_index].keys().copied().collect();
            entries.extend(rejected_rows.chunks(100_000).map(|rows| JournalEntry::from_rejected_rows(index, rows)));
            pending.rejected_rows.insert(index, rejected_rows.into_iter().collect());
        }
        entries.extend(pending.parts.iter().copied().map(JournalEntry::from_part));
        pending.phase = ImportPhase::Truncating;
        // Truncating acquires the table locks, so if it can be rolled back, read the catalog after it, before the
        // commit.
        let can_roll_back = self.connection.is_in_outer_transaction()
            || plan.schema_mapping.dialect.get_capabilities().transactional_ddl;
        let batch_size = if can_roll_back { pending.run.delete_sql.len().min(steps::DELETE_BATCH_SIZE) } else { 0 };
        let truncate_and_recheck = |target: &mut dyn Target| {
            self.journal.set_phase(target, pending.phase)?;
            self.journal.add_entries(target, &entries)?;
            steps::execute_deletes(target, &pending.run, &pending.run.delete_sql[..batch_size])?;
            if needs_recheck {
                recheck::check_definitions(&plan.schema_mapping, &target.read_catalog()?)
            } else {
                Ok(())
            }
        };
        let result =
            self.connection.with_lock_diagnostics(|connection| connection.run_transaction(truncate_and_recheck));
        // A new foreign key makes TRUNCATE fail before the catalog is read.
        if result.as_ref().is_err_and(|error| !error.is::<StalePlan>())
            && !self.connection.is_in_outer_transaction()
            && let Ok(catalog) = self.connection.get().and_then(|target| target.read_catalog())
        {
            recheck::check_definitions(&plan.schema_mapping, &catalog)?;
        }
        result.map(|()| (pending, batch_size))
    }

    fn finish_load(
        &mut self,
        schema_mapping: &SchemaMapping,
        pending: PendingImport,
        executed_delete_count: usize,
        rejects: &RejectFile,
    ) -> Result<()> {
        let mappings_by_name: HashMap<_, _> = schema_mapping
            .table_mappings
            .iter()
            .map(|table_mapping| (&table_mapping.table.name, table_mapping))
            .collect();
        let find_mapping = |name| {
            mappings_by_name.get(name).copied().with_context_as(ErrorKind::ConcurrentChange, || {
                format!("{name} no longer exists in the target; use ibb recover")
            })
        };
        let table_mappings =
            pending.run.tables.iter().map(|table| find_mapping(&table.name)).collect::<Result<Vec<_>>>()?;
        let mut failed_verification = Vec::new();
        let result = self.truncate_tables(&pending, executed_delete_count);
        result
            .and_then(|()| {
                self.load_and_finalize(schema_mapping, &table_mappings, &pending, rejects, &mut failed_verification)
            })
            .map_err(|error| {
                if self.connection.is_in_outer_transaction() || DatabaseErrorKind::from_error(&error).is_data_error() {
                    return self.abort_import(error, &failed_verification);
                }
                self.report.state = TargetState::Unfinished;
                append_line(&error, format!("The import is unfinished: {RESUME_HINT}"))
            })?;
        self.report.state = TargetState::Loaded;
        self.report.notes.extend(rejects.build_note());
        Ok(())
    }

    fn truncate_tables(&mut self, pending: &PendingImport, executed_delete_count: usize) -> Result<()> {
        if pending.phase != ImportPhase::Truncating {
            return Ok(());
        }
        failpoint::trigger_failpoint("before-emptying")?;
        self.connection.with_lock_diagnostics(|connection| {
            steps::delete_existing_rows(
                connection,
                &self.journal,
                &pending.run,
                &pending.run.delete_sql[executed_delete_count..],
            )
        })?;
        failpoint::trigger_failpoint("emptied")
    }

    fn load_and_finalize(
        &mut self,
        schema_mapping: &SchemaMapping,
        table_mappings: &[&TableMapping],
        pending: &PendingImport,
        rejects: &RejectFile,
        failed_verification: &mut Vec<QualifiedName>,
    ) -> Result<()> {
        let journal = &self.journal;
        let run = &pending.run;
        let settings = &self.options.settings;
        // Updating statistics and reseeding are DDL, which would commit the outer transaction without transactional
        // DDL.
        let defers_ddl =
            self.connection.is_in_outer_transaction() && !schema_mapping.dialect.get_capabilities().transactional_ddl;
        let loader = BulkLoader {
            context: self.context,
            part_reader: self.part_reader,
            journal,
            settings,
            is_atomic: self.connection.is_in_outer_transaction()
                && !schema_mapping.dialect.get_capabilities().single_writer,
            table_mappings,
            pending,
            rejects,
            label: &self.report.target,
        };
        let load_result = loader.run(&mut self.connection, !defers_ddl);
        self.report.tables = load_result.tables;
        *failed_verification = load_result.failed_verification;
        load_result.result?;
        if !schema_mapping.dialect.get_capabilities().enforces_foreign_keys {
            verification::verify_foreign_keys(self.connection.get()?, &schema_mapping.catalog, &run.unchecked_keys)?;
        }
        if recheck::is_needed(schema_mapping) {
            self.connection.retry_idempotent(|target| {
                recheck::check_after_load(target, table_mappings, run, failed_verification)
            })?;
        }
        let reseeder = self.build_reseeder(schema_mapping)?;
        let connection = &mut self.connection;
        let journal = &self.journal;
        connection.with_lock_diagnostics(|connection| {
            if connection.is_in_outer_transaction() {
                connection.get()?.execute_all(&run.reset_sql)?;
            }
            steps::restore_phase(connection, journal, &pending.steps, DdlPhase::Trigger)?;
            if !defers_ddl {
                connection.retry_idempotent(|target| {
                    journal.check_ownership(target).and_then(|()| reseeder.reseed_tables(target, table_mappings, true))
                })?;
                failpoint::trigger_failpoint("counters-set")?;
            }
            steps::restore_phase(connection, journal, &pending.steps, DdlPhase::WriteBlock)
        })?;
        if connection.was_lost() {
            // A server crash truncates unlogged tables.
            let row_counts = connection.retry_idempotent(|target| verification::count_rows(target, table_mappings))?;
            let tables = table_mappings.iter().zip(row_counts).zip(&self.report.tables);
            let incomplete_tables: Vec<_> =
                tables.filter(|((_, row_count), table)| *row_count < table.row_count).collect();
            failed_verification
                .extend(incomplete_tables.iter().map(|((table_mapping, _), _)| table_mapping.table.name.clone()));
            incomplete_tables.into_iter().try_for_each(|((table_mapping, row_count), table)| {
                verification::verify_row_count(table_mapping, row_count, table.row_count)
            })?;
        }
        connection.retry_idempotent(|target| journal.check_no_pending_work(target))?;
        hooks::run_hooks(&settings.after, connection.get()?)?;
        failpoint::trigger_failpoint("before-end")?;
        if connection.is_in_outer_transaction() {
            self.context.cancellation.fail_if_cancelled()?;
        }
        let mut record = ImportRecord { ended: runtime::format_current_time(), ..run.expected_record.clone() };
        for table in &self.report.tables {
            record.tables.entry(table.name.clone()).and_modify(|entry| entry.row_count = table.row_count);
        }
        record
            .fingerprints
            .extend(connection.retry_idempotent(|target| incremental::compute_fingerprints(target, table_mappings))?);
        connection.retry_transaction(|target| journal.end_run(target, Some(&record)))?;
        connection.commit_outer_transaction()?;
        if defers_ddl {
            self.report.state = TargetState::Loaded;
            reseeder
                .reseed_tables(connection.get()?, table_mappings, true)
                .context("the rows are committed, but their identity columns and sequences are not reseeded")?;
            verification::analyze_tables(connection.get()?, table_mappings)?;
        }
        Ok(())
    }

    /// Restores indexes, constraints and triggers after `error`, and appends the result of the recovery to it.
    fn abort_import(&mut self, error: anyhow::Error, failed_verification: &[QualifiedName]) -> anyhow::Error {
        if self.connection.is_in_outer_transaction() {
            self.report.tables.clear();
            self.connection.rollback_outer_transaction().ok();
            return error;
        }
        match recover::abort_import(&mut self.connection, &self.journal, failed_verification) {
            Ok(recovery) if recovery.state == TargetState::Unchanged && recovery.unvalidated.is_empty() => error,
            Ok(recovery) => {
                self.report.state = recovery.state;
                append_line(&error, recovery.describe())
            }
            Err(restore_error) => {
                self.report.state = TargetState::Unfinished;
                let restore_failure = restore_error.context("Restoring indexes, constraints and triggers also failed");
                let combined = Error::from(error).merge(restore_failure.into());
                append_line(&combined.into(), format!("The import is unfinished: {RESUME_HINT}"))
            }
        }
    }
}

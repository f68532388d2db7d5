//! Incremental imports, which modify tables with ordinary DML: append, sync, history and deltas. All changes to a
//! target, and their journal record, are committed in one transaction.

mod apply;
mod base;
mod delete_limit;
mod delta;
mod fallback;
mod foreign_key_order;
mod history;
mod keyless_delete;
mod locks;
mod options;
mod preparation;
mod reinsertion;
mod savepoint;
mod staging_table;
mod strategy;
mod target_table;
mod transaction;
mod trigger_verification;
mod triggers;
mod unique_conflicts;

use std::{sync::atomic::Ordering::Relaxed, time::Instant};

use anyhow::{Context as _, Result};
pub(crate) use base::compute_fingerprints;
use base::{RecordedBases, UnconfirmedRowCounts};
pub use delete_limit::DeleteLimit;
use history::HistoryRunLog;
pub use options::{HistoryRules, IncrementalOptions};
use preparation::PreparedImport;
use staging_table::StagingTable;
use strategy::ApplyStrategy;
use target_table::TargetTable;

use super::{ImportMode, ImportRecord, Importer, TableImportReport, TargetState, verification};
use crate::{
    diff::ChangeCounts,
    engine::{DdlStep, hooks, triggers::Trigger},
    error::{Error, TableContext, fail_on_problems},
    runtime::{self, StepCompleted, failpoint, shutdown::OnInterrupt},
};

pub(crate) fn run(importer: &mut Importer) -> Result<()> {
    importer.retry_if_stale(|importer| match plan_and_run(importer, true) {
        Err(error) if error.is::<UnconfirmedRowCounts>() => {
            importer.report.state = TargetState::Unchanged;
            plan_and_run(importer, false)
        }
        result => result,
    })
}

fn plan_and_run(importer: &mut Importer, may_overlap_counts: bool) -> Result<()> {
    let manifest = importer.manifest();
    let settings = &importer.options.settings;
    let dialect = importer.connection.database.dialect();
    options::validate_settings(settings, manifest.kind)?;
    let is_history = settings.mode() == ImportMode::History;
    let history_manifest =
        is_history.then(|| history::schema::build_history_manifest(manifest, importer.options, dialect)).transpose()?;
    let run_log = is_history
        .then(|| HistoryRunLog::read(importer.connection.get()?, settings.journal_schema.as_deref()))
        .transpose()?;
    let interrupt_message = OnInterrupt::print_message(format!("{} is unchanged", importer.report.target));
    importer.context.start_step(&importer.report.target, "preflight", "");
    let prepared = PreparedImport::new(importer, history_manifest.as_ref(), run_log.as_ref())?;
    let target_tables = prepared.build_target_tables(importer)?;
    let mut import = IncrementalImport {
        prepared: &prepared,
        target_tables: &target_tables,
        run_log,
        staging_tables: target_tables.iter().map(|_| None).collect(),
        triggers: Vec::new(),
        trigger_steps: Vec::new(),
        has_journal_run: false,
    };
    let result = import.run_transaction(importer, may_overlap_counts);
    drop(interrupt_message);

    if matches!(result, Ok(true)) {
        importer.report.state = TargetState::Loaded;
    } else {
        importer.connection.rollback_outer_transaction().ok();
    }
    let restore_result = if import.has_journal_run { triggers::enable_with_journal(importer) } else { Ok(()) };
    let result = match result {
        Ok(true) => import
            .run_post_commit_steps(importer)
            .context("the changes are committed, but updating the sequences or statistics failed"),
        uncommitted => uncommitted.map(drop).inspect_err(|_| importer.report.tables.clear()),
    };
    // With transactional DDL, temporary tables are dropped when the connection closes.
    if !dialect.get_capabilities().transactional_ddl {
        for staging_table in import.staging_tables.iter().flatten() {
            importer.connection.get().and_then(|target| target.drop_temp_table(&staging_table.temp_table)).ok();
        }
    }
    match (result, restore_result) {
        (Err(error), Err(restore_error)) => Err(Error::from(error).merge(restore_error.into()).into()),
        (result, restore_result) => result.and(restore_result),
    }
}

struct IncrementalImport<'a> {
    prepared: &'a PreparedImport<'a>,
    /// One for each table mapping, as are the staging tables.
    target_tables: &'a [TargetTable<'a>],
    run_log: Option<HistoryRunLog>,
    staging_tables: Vec<Option<StagingTable<'a>>>,
    /// The triggers that fire on the tables.
    triggers: Vec<Trigger>,
    /// The steps that disabled triggers inside the transaction.
    trigger_steps: Vec<DdlStep>,
    /// Triggers were disabled outside the transaction, under a run in the journal.
    has_journal_run: bool,
}

impl<'a> IncrementalImport<'a> {
    /// Returns whether the transaction was committed.
    fn run_transaction(&mut self, importer: &mut Importer, may_overlap_counts: bool) -> Result<bool> {
        importer.context.cancellation.fail_if_cancelled()?;
        self.begin(importer)?;
        let mut bases =
            RecordedBases::read(importer, &self.prepared.schema_mapping.table_mappings, may_overlap_counts)?;
        let result = self.change_tables(importer, &mut bases);
        // A base mismatch takes precedence: it may have caused the error, or an empty change set.
        bases.confirm_row_counts()?;
        result
    }

    fn change_tables(&mut self, importer: &mut Importer, bases: &mut RecordedBases) -> Result<bool> {
        let context = importer.context;
        let settings = &importer.options.settings;
        let schema_mapping = &self.prepared.schema_mapping;
        let strategies = (0..self.target_tables.len()).map(|table_index| {
            ApplyStrategy::new(
                importer,
                &self.target_tables[table_index],
                self.prepared,
                table_index,
                self.run_log.as_ref(),
            )
            .with_context(|| TableContext(get_table_name(&self.target_tables[table_index])))
        });
        let strategies = strategies.collect::<Result<Vec<_>>>()?;
        let progress_bar = context.progress.start_progress_bar(
            "changes",
            schema_mapping.table_mappings.iter().map(|table_mapping| table_mapping.entry.row_count).sum(),
        );
        let mut counts = Vec::new();
        let mut has_changes = !self.prepared.created_tables.is_empty();
        for ((strategy, target_table), staging_table) in
            strategies.iter().zip(self.target_tables).zip(&mut self.staging_tables)
        {
            context.cancellation.fail_if_cancelled()?;
            context.start_step(&importer.report.target, "find changes for", &get_table_name(target_table));
            let started = Instant::now();
            let base = bases.tables.get(&get_table_name(target_table)).copied();
            let found_counts = strategy
                .find_changes(importer, target_table, staging_table, base, &schema_mapping.catalog, &*progress_bar)
                .with_context(|| TableContext(get_table_name(target_table)))?;
            let row_count = found_counts.map(ChangeCounts::count_changes).filter(|&row_count| row_count > 0);
            context.progress.report_step(StepCompleted {
                database: &importer.report.target,
                table: &get_table_name(target_table),
                step: "found changes for",
                row_count,
                elapsed: started.elapsed(),
            });
            has_changes |= found_counts.is_some();
            counts.push(found_counts.unwrap_or(ChangeCounts {
                unchanged: strategy.get_expected_record(target_table).row_count,
                ..ChangeCounts::default()
            }));
        }
        if self.run_log.is_none()
            && let Some(limit) = settings.changes.max_deletes.or(DeleteLimit::get_default(importer.manifest()))
        {
            let synced_tables = self.target_tables.iter().zip(&counts);
            let problems = synced_tables
                .filter_map(|(target_table, &counts)| limit.check_counts(&target_table.table.name, counts));
            fail_on_problems(&Vec::from_iter(problems))?;
        }
        let build_report = |(target_table, &counts): (&TargetTable, &ChangeCounts)| TableImportReport {
            row_count: counts.inserted + counts.updated + counts.unchanged,
            created: target_table.table_mapping.is_new
                || self.prepared.created_tables.contains(&target_table.table.name),
            verified: settings.verify && !settings.dry_run,
            coerced_count: target_table.bundle_rows.coerced_count.load(Relaxed),
            changes: Some(counts),
            ..target_table.table_mapping.build_report()
        };
        importer.report.tables = self.target_tables.iter().zip(&counts).map(build_report).collect();
        if !has_changes && !self.target_tables.is_empty() {
            if !settings.dry_run {
                self.verify_tables(importer, &strategies)?;
            }
            importer.report.state = TargetState::AlreadyLoaded;
        }
        if settings.dry_run || !has_changes {
            return Ok(false);
        }

        failpoint::trigger_failpoint("changes-staged")?;
        context.cancellation.fail_if_cancelled()?;
        context.start_step(&importer.report.target, "apply changes", "");
        self.apply_changes(importer, &strategies, &counts, &*progress_bar)?;
        bases.confirm_row_counts()?;
        if let Some(run_log) = &mut self.run_log {
            run_log.record_runs(
                importer.connection.get()?,
                strategies.iter().filter_map(ApplyStrategy::build_history_run),
            )?;
        }
        if schema_mapping.dialect.get_capabilities().transactional_ddl {
            self.advance_sequences(importer)?;
        }
        let import_record = self.build_import_record(importer, &strategies)?;
        let target = importer.connection.get()?;
        schema_mapping.dialect.get_incremental_reset_sql().iter().try_for_each(|sql| target.execute(sql).map(drop))?;
        hooks::run_hooks(&settings.after, target)?;
        importer.journal.set_last_import(target, &import_record)?;
        failpoint::trigger_failpoint("before-end")?;
        context.cancellation.fail_if_cancelled()?;
        importer.connection.commit_outer_transaction().map(|()| true)
    }

    fn verify_tables(&self, importer: &mut Importer, strategies: &[ApplyStrategy]) -> Result<()> {
        if !importer.options.settings.verify {
            return Ok(());
        }
        let context = importer.context;
        for (strategy, target_table) in strategies.iter().zip(self.target_tables) {
            strategy
                .verify(context, importer.connection.get()?, target_table)
                .with_context(|| TableContext(get_table_name(target_table)))?;
        }
        Ok(())
    }

    /// Builds the journal record of this import. It keeps the entries of the tables that were not imported.
    fn build_import_record(&self, importer: &mut Importer, strategies: &[ApplyStrategy]) -> Result<ImportRecord> {
        let ImportRecord { mut tables, partially_loaded: mut unfinished, mut fingerprints, mut row_filters, .. } =
            importer.last_import.clone().unwrap_or_default();
        for (strategy, target_table) in strategies.iter().zip(self.target_tables) {
            tables.remove(&get_table_name(target_table));
            fingerprints.remove(&get_table_name(target_table));
            row_filters.remove(&get_table_name(target_table));
            if strategy.reproduces_bundle() {
                tables.insert(get_table_name(target_table), strategy.get_expected_record(target_table));
                unfinished.remove(&get_table_name(target_table));
                row_filters.extend(
                    target_table
                        .table_mapping
                        .rules
                        .filter
                        .clone()
                        .map(|filter| (get_table_name(target_table), filter)),
                );
            }
        }
        let mut mode = importer.options.settings.mode();
        if strategies.iter().any(ApplyStrategy::reproduces_bundle) {
            mode = ImportMode::Sync;
            let table_mappings: Vec<_> = self.prepared.schema_mapping.table_mappings.iter().collect();
            fingerprints.extend(compute_fingerprints(importer.connection.get()?, &table_mappings)?);
        }
        let is_complete = unfinished.is_empty();
        Ok(ImportRecord {
            mode,
            complete: is_complete,
            tables,
            partially_loaded: unfinished,
            fingerprints,
            row_filters,
            ended: runtime::format_current_time(),
            ..importer.build_expected_record()
        })
    }

    fn advance_sequences(&self, importer: &mut Importer) -> Result<()> {
        if self.run_log.is_some() {
            return Ok(());
        }
        let table_mappings: Vec<_> = self.prepared.schema_mapping.table_mappings.iter().collect();
        importer.build_reseeder(&self.prepared.schema_mapping)?.reseed_tables(
            importer.connection.get()?,
            &table_mappings,
            false,
        )
    }

    fn run_post_commit_steps(&self, importer: &mut Importer) -> Result<()> {
        let schema_mapping = &self.prepared.schema_mapping;
        if !schema_mapping.dialect.get_capabilities().transactional_ddl {
            self.advance_sequences(importer)?;
        }
        let created_tables: Vec<_> = schema_mapping
            .table_mappings
            .iter()
            .filter(|table_mapping| self.prepared.created_tables.contains(&table_mapping.table.name))
            .collect();
        verification::analyze_tables(importer.connection.get()?, &created_tables)
    }
}

fn get_table_name(target_table: &TargetTable) -> String {
    target_table.table.name.to_string()
}

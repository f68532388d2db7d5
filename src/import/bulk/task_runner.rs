//! Executes a run's schedule: loads parts, verifies tables, and restores indexes and constraints.

use std::{
    collections::BTreeSet,
    ops::Range,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Instant,
};

use anyhow::{Context as _, Result};

use super::{
    rejects::RejectFile,
    task_graph::{self, LoadTask},
};
use crate::{
    engine::{LoadRequest, Target},
    error::{Classify, DatabaseError, DatabaseErrorKind, Diagnostic, ErrorKind},
    import::{
        ImportSettings, PendingImport, TableImportReport, TriggerMode,
        connection::TargetConnection,
        journal::{Journal, JournalEntry, format_part_id, records::PartKey, steps},
        part_cache::SharedPartReader,
        preflight::REJECT_HINT,
        row_reader::{MappedRowReader, NumberedBatch},
        table_mapping::TableMapping,
        verification,
    },
    mapping::ConvertedBatch,
    runtime::{self, Context, OnFailure, ProgressTracker, StepCompleted, failpoint},
    schema::QualifiedName,
};

pub struct BulkLoader<'a> {
    pub context: Context<'a>,
    pub part_reader: &'a SharedPartReader<'a>,
    pub journal: &'a Journal,
    pub settings: &'a ImportSettings,
    /// Other sessions may read the tables during the load.
    pub is_atomic: bool,
    /// In the run's order.
    pub table_mappings: &'a [&'a TableMapping<'a>],
    pub pending: &'a PendingImport,
    pub rejects: &'a RejectFile,
    pub label: &'a str,
}

/// One table's load progress.
#[derive(Default)]
struct TableLoadProgress {
    started: Option<Instant>,
    coerced_count: u64,
    /// The row numbers that the server rejected in this attempt.
    rejected_rows: Vec<u64>,
    is_verified: Option<bool>,
}

pub struct BulkLoadResult {
    /// The tables that were loaded and verified.
    pub tables: Vec<TableImportReport>,
    /// The tables that have all their parts loaded, but failed verification.
    pub failed_verification: Vec<QualifiedName>,
    pub result: Result<()>,
}

struct SharedLoadState {
    progress_bar: Box<dyn ProgressTracker>,
    table_progress: Vec<Mutex<TableLoadProgress>>,
}

impl SharedLoadState {
    fn lock_table_progress(&self, table_index: usize) -> MutexGuard<'_, TableLoadProgress> {
        self.table_progress[table_index].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// With fewer rows, a thread that decodes while the target writes costs more than it saves.
const MIN_DECODE_AHEAD_ROW_COUNT: u64 = 10_000;

static NO_REJECTED_ROWS: BTreeSet<u64> = BTreeSet::new();

impl BulkLoader<'_> {
    pub fn run(&self, connection: &mut TargetConnection, updates_statistics: bool) -> BulkLoadResult {
        let rows = self.pending.parts.iter().filter_map(|&(table_index, part_index)| {
            Some(self.table_mappings.get(table_index)?.entry.parts.get(part_index)?.row_count)
        });
        let shared = SharedLoadState {
            progress_bar: self.context.progress.start_progress_bar(self.label, rows.sum()),
            table_progress: self.table_mappings.iter().map(|_| Mutex::default()).collect(),
        };
        let in_outer_transaction = connection.is_in_outer_transaction();
        let worker_count = if in_outer_transaction {
            1
        } else {
            self.context.get_worker_count(self.part_reader.bundle.reader_bytes())
        };
        let mut worker_connections = connection.open_worker_connections(worker_count - 1);
        let mut connections: Vec<_> = [connection].into_iter().chain(&mut worker_connections).collect();
        let on_failure = |error: &_| {
            if DatabaseErrorKind::from_error(error).is_data_error() && !in_outer_transaction {
                OnFailure::Continue
            } else {
                OnFailure::Stop
            }
        };
        let failures = task_graph::build_schedule(self.table_mappings, self.pending, worker_count).run(
            &mut connections,
            on_failure,
            |connection, task| {
                self.context.cancellation.fail_if_cancelled()?;
                match task {
                    LoadTask::Load(parts) => self.load_parts(connection, parts, &shared),
                    LoadTask::Verify(tables) => self.verify_tables(connection, tables.clone(), &shared),
                    LoadTask::Analyze(tables) if updates_statistics => connection.retry_idempotent(|target| {
                        tables.clone().for_each(|table_index| self.start_table_step("analyze", table_index));
                        verification::analyze_tables(target, &self.table_mappings[tables.clone()])
                    }),
                    LoadTask::Analyze(_) => Ok(()),
                    LoadTask::Restore(steps) => {
                        let started = Instant::now();
                        let first_step = steps[0].1;
                        shared.progress_bar.set_status(&format!("{} on {}", first_step.description, first_step.table));
                        for (_, step) in steps {
                            self.context.start_step(self.label, &step.description, &step.table.to_string());
                        }
                        steps::restore_objects(connection, self.journal, steps, steps::get_restore_sql)?;
                        for (_, step) in steps {
                            let table_name = step.table.to_string();
                            let elapsed = started.elapsed();
                            self.context.progress.report_step(StepCompleted {
                                database: self.label,
                                table: &table_name,
                                step: &step.description,
                                row_count: None,
                                elapsed,
                            });
                        }
                        Ok(())
                    }
                }
            },
        );
        let list_by_verification = |is_verified| {
            (0..self.table_mappings.len())
                .filter(|&index| shared.lock_table_progress(index).is_verified == Some(is_verified))
                .collect::<Vec<_>>()
        };
        let build_report = |index: usize| {
            let rejected_count = self.list_rejected_rows(index, &shared).len() as u64;
            let table_mapping = self.table_mappings[index];
            let created = self.pending.run.tables[index].created;
            let rows = table_mapping.entry.row_count - rejected_count;
            let coerced_count = shared.lock_table_progress(index).coerced_count;
            TableImportReport {
                row_count: rows,
                created,
                verified: self.settings.verify,
                coerced_count,
                rejected_count,
                ..table_mapping.build_report()
            }
        };
        BulkLoadResult {
            tables: list_by_verification(true).into_iter().map(build_report).collect(),
            failed_verification: list_by_verification(false)
                .into_iter()
                .map(|index| self.table_mappings[index].table.name.clone())
                .collect(),
            result: combine_errors(failures),
        }
    }

    fn start_table_step(&self, step: &str, table_index: usize) {
        self.context.start_step(self.label, step, &self.table_mappings[table_index].table.name.to_string());
    }

    fn list_rejected_rows(&self, table_index: usize, shared: &SharedLoadState) -> BTreeSet<u64> {
        self.pending
            .rejected_rows
            .get(&table_index)
            .into_iter()
            .flatten()
            .chain(&shared.lock_table_progress(table_index).rejected_rows)
            .copied()
            .collect()
    }

    fn load_parts(&self, connection: &mut TargetConnection, parts: &[PartKey], shared: &SharedLoadState) -> Result<()> {
        let ids: Vec<_> = parts.iter().copied().map(format_part_id).collect();
        for &(table_index, _) in parts {
            shared.lock_table_progress(table_index).started.get_or_insert_with(|| {
                self.start_table_step("load", table_index);
                Instant::now()
            });
        }
        // Kept if a retry finds the work committed, and replaced if a retry loads the parts again.
        let mut attempt_progress: Vec<(usize, TableLoadProgress)> = Vec::new();
        connection.retry_transaction(|target| {
            target.execute_all(&self.pending.run.session_sql)?;
            if self.journal.dequeue_entries(target, &ids)? {
                attempt_progress
                    .drain(..)
                    .for_each(|(_, progress)| self.rejects.release_reject_quota(progress.rejected_rows.len()));
                for parts in parts.chunk_by(|previous, next| previous.0 == next.0) {
                    let table_index = parts[0].0;
                    let mut progress = TableLoadProgress::default();
                    let result = self.load_table(target, parts, &mut progress, &*shared.progress_bar);
                    attempt_progress.push((table_index, progress));
                    result.with_context(|| format!("cannot load {}", self.table_mappings[table_index].table.name))?;
                }
            }
            failpoint::trigger_failpoint("part-sent")
        })?;
        for (table_index, committed) in attempt_progress {
            let mut progress = shared.lock_table_progress(table_index);
            progress.coerced_count += committed.coerced_count;
            progress.rejected_rows.extend(committed.rejected_rows);
        }
        failpoint::trigger_failpoint("part-loaded")
    }

    fn load_table(
        &self,
        target: &mut dyn Target,
        parts: &[PartKey],
        progress: &mut TableLoadProgress,
        progress_bar: &dyn ProgressTracker,
    ) -> Result<()> {
        let table_index = parts[0].0;
        let table_mapping = self.table_mappings[table_index];
        let reader = MappedRowReader::with_all_columns(
            self.part_reader,
            table_mapping,
            self.pending.rejected_rows.get(&table_index).unwrap_or(&NO_REJECTED_ROWS),
        );
        let row_count = parts
            .iter()
            .map(|&(_, part_index)| Some(table_mapping.entry.parts.get(part_index)?.row_count))
            .sum::<Option<u64>>();
        let load = LoadRequest {
            table: &table_mapping.table,
            columns: &reader.get_target_columns(),
            row_count: Some(
                row_count.context_as(ErrorKind::InvalidJournal, "the journal names a part that the bundle lacks")?,
            ),
            exclusive: !self.is_atomic && table_mapping.rules.filter.is_none(),
            check_constraints: self.pending.run.tables[table_index].enforces_constraints,
            fire_triggers: self.settings.triggers == Some(TriggerMode::Fire),
        };
        let converted = || {
            parts.iter().flat_map(|&(_, part_index)| reader.read_shared_part(part_index)).map(|rows| {
                let rows = rows?;
                reader.convert_batch(&rows.batch).map(|converted| (rows, converted))
            })
        };
        let mut send = |batches: &mut dyn Iterator<Item = Result<(NumberedBatch, ConvertedBatch)>>| {
            let mut batches = batches.inspect(|batch| {
                if let Ok((rows, converted)) = batch {
                    progress.coerced_count += converted.coerced_count;
                    progress_bar.add_rows(rows.batch.row_count as u64);
                }
            });
            if self.settings.max_rejects == 0 {
                return target
                    .load_rows(&load, &mut batches.map(|batch| Ok(batch?.1.batch)))
                    .map(drop)
                    .map_err(suggest_rejects);
            }
            batches.try_for_each(|batch| {
                let (rows, converted) = batch?;
                self.rejects.load_batch(target, &load, &reader, &rows, &converted.batch, &mut progress.rejected_rows)
            })?;
            let entries: Vec<_> = progress
                .rejected_rows
                .chunks(100_000)
                .map(|rows| JournalEntry::from_rejected_rows(table_index, rows))
                .collect();
            self.journal.add_entries(target, &entries)
        };
        if load.row_count < Some(MIN_DECODE_AHEAD_ROW_COUNT) {
            return send(&mut converted());
        }
        runtime::run_pipeline(|send_batch| converted().try_for_each(|batch| send_batch(batch?)), send)
    }

    fn verify_tables(
        &self,
        connection: &mut TargetConnection,
        table_indexes: Range<usize>,
        shared: &SharedLoadState,
    ) -> Result<()> {
        table_indexes.clone().for_each(|table_index| self.start_table_step("verify", table_index));
        let row_counts = connection
            .retry_idempotent(|target| verification::count_rows(target, &self.table_mappings[table_indexes.clone()]))?;
        let mut failures = Vec::new();
        for (table_index, row_count) in table_indexes.zip(row_counts) {
            let table_mapping = self.table_mappings[table_index];
            let rejected_rows = self.list_rejected_rows(table_index, shared);
            let mut result = verification::verify_row_count(
                table_mapping,
                row_count,
                table_mapping.entry.row_count - rejected_rows.len() as u64,
            );
            if result.is_ok() && self.settings.verify {
                shared.progress_bar.set_status(&format!("verifying {}", table_mapping.table.name));
                result = verification::verify_digest(
                    connection,
                    &MappedRowReader::with_all_columns(self.part_reader, table_mapping, &rejected_rows),
                );
            }
            let mut progress = shared.lock_table_progress(table_index);
            progress.is_verified = Some(result.is_ok());
            let table_name = table_mapping.table.name.to_string();
            let elapsed = progress.started.map_or_default(|started| started.elapsed());
            match result {
                Ok(()) => self.context.progress.report_step(StepCompleted {
                    database: self.label,
                    table: &table_name,
                    step: "loaded",
                    row_count: Some(row_count),
                    elapsed,
                }),
                Err(error) => failures.push(error),
            }
        }
        combine_errors(failures).and_then(|()| failpoint::trigger_failpoint("confirmed"))
    }
}

fn suggest_rejects(error: anyhow::Error) -> anyhow::Error {
    if DatabaseErrorKind::from_error(&error).is_data_error() {
        replace_message(&error, format!("{error:#}; {REJECT_HINT}"))
    } else {
        error
    }
}

/// Combines `failures` into one error, which is a data error only if all of them are.
fn combine_errors(failures: Vec<anyhow::Error>) -> Result<()> {
    let first_non_data_error = failures.iter().find(|error| !DatabaseErrorKind::from_error(error).is_data_error());
    let Some(primary_error) = first_non_data_error.or(failures.first()) else { return Ok(()) };
    let mut messages: Vec<_> = failures.iter().map(|error| format!("{error:#}")).collect();
    messages.dedup();
    Err(replace_message(primary_error, messages.join("\n")))
}

/// Builds a database error with `message`, and the kind and codes of `error`.
fn replace_message(error: &anyhow::Error, message: String) -> anyhow::Error {
    let Diagnostic { code, server_code, .. } = Diagnostic::from(error);
    DatabaseError { kind: DatabaseErrorKind::from_error(error), code, server_code, message }.into()
}

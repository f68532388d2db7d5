//! The reject file. Each rejected row is written to it, with its reason, before the load that omits the row commits.

use std::{
    collections::BTreeSet,
    fs::File,
    io::Write,
    ops::ControlFlow,
    path::PathBuf,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
};

use anyhow::{Context, Result};
use serde_json::Value as Json;

use crate::{
    batch::Batch,
    bundle::format::delimited::get_formula_escape,
    engine::{LoadRequest, Target},
    error::{DatabaseError, DatabaseErrorKind, ErrorKind},
    import::{
        Importer,
        part_cache::SharedPartReader,
        preflight::{PreflightResult, isolate_rejected_rows},
        row_reader::{self, MappedRowReader, NumberedBatch},
        table_mapping::TableMapping,
    },
    runtime,
};

const HEADER: &str = "target,table,reason,row\n";
const FLUSH_BYTES: usize = 4 << 20;

pub struct RejectFile {
    path: PathBuf,
    target: String,
    max_reject_count: u64,
    reject_count: AtomicU64,
    has_written_rows: AtomicBool,
}

impl RejectFile {
    pub fn new(importer: &Importer, reject_count: u64) -> Result<Self> {
        let settings = &importer.options.settings;
        let build_default_path =
            || format!("orphans-{}.csv", runtime::format_current_time()[..19].replace(':', "")).into();
        let reject_file = Self {
            path: settings.rejects.clone().unwrap_or_else(build_default_path),
            target: importer.report.target.clone(),
            max_reject_count: settings.max_rejects,
            reject_count: reject_count.into(),
            has_written_rows: false.into(),
        };
        settings.rejects.as_ref().map_or(Ok(()), |_| reject_file.append_lines(&[]))?;
        Ok(reject_file)
    }

    pub fn build_note(&self) -> Option<String> {
        self.has_written_rows.load(Relaxed).then(|| format!("the rejected rows are in {}", self.path.display()))
    }

    /// Saves the rows that the preflight checks rejected.
    pub fn save_preflight_rejects(
        &self,
        part_reader: &SharedPartReader,
        table_mappings: &[TableMapping],
        preflight_result: &PreflightResult,
    ) -> Result<()> {
        for (table_mapping, rejected_rows) in
            table_mappings.iter().zip(&preflight_result.rejected_rows).filter(|(_, rows)| !rows.is_empty())
        {
            let no_rejected_rows = BTreeSet::new();
            let mut lines = Vec::new();
            let reader = MappedRowReader::with_all_columns(part_reader, table_mapping, &no_rejected_rows);
            row_reader::visit_rows(
                &reader,
                &rejected_rows.keys().copied().collect(),
                |row_number, batch, row_index| {
                    self.write_line(
                        &mut lines,
                        &reader,
                        &preflight_result.reasons[rejected_rows[&row_number]],
                        batch,
                        row_index,
                    )?;
                    if lines.len() < FLUSH_BYTES { Ok(()) } else { self.append_lines(&std::mem::take(&mut lines)) }
                },
            )?;
            self.append_lines(&lines)?;
        }
        Ok(())
    }

    /// Loads `converted` without the rows that the server rejects, and adds their row numbers to `rejected_rows`.
    pub fn load_batch(
        &self,
        target: &mut dyn Target,
        load: &LoadRequest,
        reader: &MappedRowReader,
        rows: &NumberedBatch,
        converted: &Batch,
        rejected_rows: &mut Vec<u64>,
    ) -> Result<()> {
        let savepoint = target.dialect().build_savepoint_statements("ibb");
        let try_load = |batch: Batch| {
            target.execute(&savepoint.create)?;
            let load = LoadRequest { row_count: Some(batch.row_count as u64), ..*load };
            let rejection = match target.load_rows(&load, &mut [Ok(batch)].into_iter()) {
                Err(error)
                    if !DatabaseErrorKind::from_error(&error).is_data_error()
                        || target.execute(&savepoint.rollback).is_err() =>
                {
                    return Err(error);
                }
                result => result.err(),
            };
            if let Some(release_sql) = &savepoint.release {
                target.execute(release_sql)?;
            }
            Ok(rejection)
        };
        let mut lines = Vec::new();
        let _ = isolate_rejected_rows(converted, load.columns, try_load, |row_index, mut error| {
            rejected_rows.push(rows.get_row_number(row_index));
            if self.reject_count.fetch_add(1, Relaxed) >= self.max_reject_count {
                // Remains a data error, so that the import is aborted instead of left resumable.
                if let Some(database_error) = error.downcast_mut::<DatabaseError>() {
                    database_error.code = ErrorKind::LimitExceeded;
                }
                return Err(error
                    .context(format!("the target rejected more rows than --max-rejects {}", self.max_reject_count)));
            }
            self.write_line(&mut lines, reader, &format!("{error:#}"), &rows.batch, row_index)
                .map(ControlFlow::Continue)
        })?;
        if lines.is_empty() { Ok(()) } else { self.append_lines(&lines) }
    }

    /// Subtracts the rows rejected in a transaction that is being retried from the `--max-rejects` count.
    pub fn release_reject_quota(&self, row_count: usize) {
        self.reject_count.fetch_sub(row_count as u64, Relaxed);
    }

    fn write_line(
        &self,
        lines: &mut Vec<u8>,
        reader: &MappedRowReader,
        reason: &str,
        batch: &Batch,
        row_index: usize,
    ) -> Result<()> {
        let names = reader
            .mapping
            .columns
            .iter()
            .map(|mapped| reader.table_mapping.entry.columns()[mapped.source_index].name.clone());
        let values =
            batch.iter_row(row_index).map(|value| if value.is_null() { Json::Null } else { value.to_string().into() });
        let row_json = Json::Object(names.zip(values).collect()).to_string();
        let escape_formula = |text: &str| format!("{}{text}", get_formula_escape(text));
        let mut writer = csv::Writer::from_writer(lines);
        writer.write_record(
            [&self.target, &reader.table_mapping.table.name.to_string(), reason, &row_json].map(escape_formula),
        )?;
        self.has_written_rows.store(true, Relaxed);
        Ok(writer.flush()?)
    }

    fn append_lines(&self, lines: &[u8]) -> Result<()> {
        /// Targets may share a file.
        static WRITING: Mutex<()> = Mutex::new(());
        let _write_guard = WRITING.lock().unwrap_or_else(PoisonError::into_inner);
        let append = || {
            let mut file = runtime::open_private_file(&self.path, File::options().create(true).append(true))?;
            let header = if file.metadata()?.len() == 0 { HEADER } else { "" };
            file.write_all(&[header.as_bytes(), lines].concat())?;
            file.sync_data()
        };
        append().with_context(|| format!("cannot write {}", self.path.display()))
    }
}

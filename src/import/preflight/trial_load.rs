//! Loads a table's rows into a copy of its definition, so that the server rejects them while the old rows still exist.

use std::ops::ControlFlow;

use anyhow::{Context, Result};

use super::{
    PreflightChecker, REJECT_HINT, Violation,
    bisection::isolate_rejected_rows,
    temp_table::{build_row_number_column, convert_with_row_numbers},
    trial_scope::TrialScope,
};
use crate::{
    engine::{LoadRequest, clauses, trial_load::TrialRequest},
    error::{DatabaseErrorKind, ErrorKind},
    import::{
        row_reader::MappedRowReader,
        table_mapping::{TableMapping, has_default},
    },
    schema::Table,
};

impl PreflightChecker<'_, '_> {
    /// Runs a trial load if the table needs one. If `keeps_copy`, always runs it, and keeps the copy as the temp table.
    pub(super) fn run_trial_load(&mut self, mapping_index: usize, keeps_copy: bool) -> Result<()> {
        let table_mapping = &self.schema_mapping.table_mappings[mapping_index];
        if table_mapping.is_new
            || !self.risks_data_loss()
            || self.failed_tables.contains(&mapping_index)
            || lacks_required_column(table_mapping)
        {
            return Ok(());
        }
        let scope = if keeps_copy { Some(TrialScope::AllRows) } else { self.get_trial_scope(mapping_index)? };
        let Some(scope) = scope else { return Ok(()) };
        let trial_table = match self.create_trial_table(table_mapping) {
            Ok(trial_table) => trial_table,
            Err(error) if DatabaseErrorKind::from_error(&error) == DatabaseErrorKind::Transient => return Err(error),
            Err(error) => {
                self.require_transaction(format!(
                    "{} cannot be copied for a trial load ({error:#})",
                    table_mapping.table.name
                ));
                return Ok(());
            }
        };
        let result = self.load_trial_table(mapping_index, &trial_table, scope);
        if keeps_copy && result.is_ok() && !self.failed_tables.contains(&mapping_index) {
            self.result.temp_tables.insert(mapping_index, trial_table);
            return Ok(());
        }
        let result = result
            .with_context(|| format!("the trial load of {} failed (--atomic needs none)", table_mapping.table.name));
        result.and(self.importer.connection.get()?.drop_temp_table(&trial_table))
    }

    fn create_trial_table(&mut self, table_mapping: &TableMapping) -> Result<Table> {
        let dialect = self.schema_mapping.dialect;
        let rebuilds = self.importer.options.settings.rebuilds_constraints();
        self.importer.connection.get()?.create_trial_table(&TrialRequest {
            table: &table_mapping.table,
            loaded_columns: &table_mapping.mapping.list_target_columns(&table_mapping.table),
            row_number: &build_row_number_column(dialect),
            enforces_unvalidated_checks: !rebuilds,
        })
    }

    fn load_trial_table(&mut self, mapping_index: usize, trial_table: &Table, scope: TrialScope) -> Result<()> {
        let table_mapping = &self.schema_mapping.table_mappings[mapping_index];
        self.copy_rows_outside_filter(table_mapping, trial_table)?;
        let rejected_rows = self.list_rejected_rows(mapping_index);
        let reader = MappedRowReader::with_all_columns(self.importer.part_reader, table_mapping, &rejected_rows);
        let number_column = build_row_number_column(self.schema_mapping.dialect);
        let names = reader.get_target_columns().into_iter().chain([number_column.clone()]).map(|column| column.name);
        let columns: Vec<_> = names.filter_map(|name| trial_table.find_column(&name).cloned()).collect();
        let remaining_rejects = self.importer.options.settings.max_rejects.saturating_sub(self.result.rejected_count);
        let progress_bar =
            self.importer.context.progress.start_progress_bar("trial load", table_mapping.entry.row_count);
        let connection = &mut self.importer.connection;
        let mut rejections = Vec::new();
        for rows in reader.read_all_parts() {
            let rows = rows?;
            let batch = convert_with_row_numbers(&table_mapping.mapping, &rows, &number_column)?;
            let try_load = |batch: crate::batch::Batch| {
                let load = LoadRequest {
                    columns: &columns,
                    row_count: Some(batch.row_count as u64),
                    ..LoadRequest::from_table(trial_table)
                };
                match connection.run_transaction(|target| target.load_rows(&load, &mut [Ok(batch)].into_iter())) {
                    // The temporary table is dropped when its connection is lost.
                    Err(error) if connection.was_lost() => Err(error),
                    result => Ok(result.err()),
                }
            };
            let flow = isolate_rejected_rows(&batch, &columns, try_load, |row, error| {
                let reason = format!("{error:#}").replace(&trial_table.name.name, &table_mapping.table.name.name);
                rejections.push((rows.get_row_number(row), ErrorKind::from_error(&error), reason));
                Ok(if rejections.len() as u64 > remaining_rejects {
                    ControlFlow::Break(())
                } else {
                    ControlFlow::Continue(())
                })
            })?;
            progress_bar.add_rows(batch.row_count as u64);
            if flow.is_break() || scope == TrialScope::FirstBatch && rejections.is_empty() {
                break;
            }
        }
        self.report_trial_rejections(mapping_index, rejections)
    }

    /// The old rows that the import keeps can conflict with new ones. They get the row number -1.
    fn copy_rows_outside_filter(&mut self, table_mapping: &TableMapping, trial_table: &Table) -> Result<()> {
        let Some(row_filter) = &table_mapping.rules.filter else { return Ok(()) };
        let dialect = self.schema_mapping.dialect;
        let columns: Vec<_> = trial_table.columns.iter().filter(|column| column.is_loadable()).cloned().collect();
        let names = clauses::quote_column_names(dialect, &columns[..columns.len() - 1]);
        let target = self.importer.connection.get()?;
        let target_table = target.build_from_item(&table_mapping.table);
        let select =
            format!("SELECT {names}, -1 FROM {target_table} WHERE CASE WHEN ({row_filter}\n) THEN 1 ELSE 0 END = 0");
        let statements = dialect.build_insert_select(trial_table, &columns, &select).into_statements();
        statements.iter().try_for_each(|sql| target.execute(sql).map(drop))
    }

    fn report_trial_rejections(
        &mut self,
        mapping_index: usize,
        rejections: Vec<(u64, ErrorKind, String)>,
    ) -> Result<()> {
        let Some((_, first_code, first_reason)) = rejections.first() else { return Ok(()) };
        let table = &self.schema_mapping.table_mappings[mapping_index].table.name;
        self.handle_violation(Violation {
            column: None,
            code: *first_code,
            mapping_index: Some(mapping_index),
            description: format!("the server rejected a trial load of {table} ({first_reason}), first"),
            row_count: rejections.len() as u64,
            row_numbers: rejections.iter().map(|(row, ..)| *row).collect(),
            hint: REJECT_HINT.to_owned(),
        })?;
        for (row, _, reason) in rejections {
            if let Some(reason_index) = self.result.rejected_rows[mapping_index].get_mut(&row) {
                *reason_index = self.result.reasons.len();
                self.result.reasons.push(reason);
            }
        }
        Ok(())
    }
}

/// Whether a NOT NULL column has no value and no default. The schema mapping has already reported it.
fn lacks_required_column(table_mapping: &TableMapping) -> bool {
    let mut unloaded =
        table_mapping.mapping.unmapped_target_columns.iter().map(|&index| &table_mapping.table.columns[index]);
    unloaded.any(|column| !column.nullable && !has_default(column))
}

//! Loads some of a table's columns into a temp table, so that the server evaluates constraints with its own semantics.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Context, Result};

use super::{MAX_SAMPLE_COUNT, PreflightChecker, Violation};
use crate::{
    batch::{Batch, BatchLimit, ColumnArray, ColumnBuilder},
    engine::{self, Dialect, LoadRequest, clauses},
    error::{Classify, ErrorKind},
    import::row_reader::{MappedRowReader, NumberedBatch},
    mapping::ColumnMapping,
    schema::{Column, LogicalType, Table},
    sql::tokenizer,
    value::Value,
};

/// The column that stores each row's number.
pub const ROW_NUMBER_COLUMN: &str = "_ibb_row";

/// The columns of `table` that `sql` may reference.
pub fn list_referenced_columns(sql: &str, table: &Table, dialect: &dyn Dialect) -> Vec<String> {
    let tokens = tokenizer::tokenize(sql, dialect.get_capabilities().bracket_quotes).unwrap_or_default();
    let names: BTreeSet<_> =
        tokens.iter().filter(|token| token.is_name()).map(|token| token.to_unquoted().to_lowercase()).collect();
    table
        .columns
        .iter()
        .filter(|column| names.contains(&column.name.to_lowercase()))
        .map(|column| column.name.clone())
        .collect()
}

pub fn build_row_number_column(dialect: &dyn Dialect) -> Column {
    engine::build_internal_column(dialect, ROW_NUMBER_COLUMN, LogicalType::INT64, false)
}

fn build_row_numbers(column: &Column, numbers: impl Iterator<Item = u64>) -> Result<Arc<ColumnArray>> {
    let mut builder = ColumnBuilder::new(column.logical_type);
    for number in numbers {
        builder.push(if column.logical_type == LogicalType::INT64 {
            Value::Int(number.try_into()?)
        } else {
            Value::Decimal(number.into(), 0)
        });
    }
    Ok(Arc::new(builder.finish()?))
}

/// Converts the rows, and appends their numbers. A value that does not fit has been reported already, and becomes NULL.
pub fn convert_with_row_numbers(
    mapping: &ColumnMapping,
    rows: &NumberedBatch,
    number_column: &Column,
) -> Result<Batch> {
    let mut batch = mapping.convert_batch(&rows.batch, &mut |_, _, _| {})?.batch;
    batch.columns.push(build_row_numbers(number_column, (0..batch.row_count).map(|row| rows.get_row_number(row)))?);
    Ok(batch)
}

impl PreflightChecker<'_, '_> {
    /// `columns` are target columns, and the bundle must supply all of them.
    pub(super) fn load_temp_table(&mut self, mapping_index: usize, columns: &BTreeSet<String>) -> Result<Table> {
        let table_mapping = &self.schema_mapping.table_mappings[mapping_index];
        let dialect = self.schema_mapping.dialect;
        let mapping = table_mapping
            .mapping
            .select_columns(&table_mapping.table, &Vec::from_iter(columns))
            .context_as(ErrorKind::Internal, "a checked column is not loaded")?;
        let rejected_rows = self.list_rejected_rows(mapping_index);
        let reader = MappedRowReader {
            part_reader: self.importer.part_reader,
            table_mapping,
            mapping: &mapping,
            rejected_rows: &rejected_rows,
        };
        let number_column = build_row_number_column(dialect);
        let strip_constraints = |column: Column| {
            let mut column = Column { nullable: true, identity: None, default: None, ..column };
            column.native_type = column.value_constraints.wider_type.clone().unwrap_or(column.native_type);
            // The user-defined types of a new table do not exist yet.
            if table_mapping.is_new
                && self
                    .schema_mapping
                    .new_objects
                    .types
                    .iter()
                    .any(|new_type| column.native_type.contains(&new_type.name.name))
            {
                column.native_type = dialect.choose_native_type(&column, None, false);
            }
            column
        };
        let columns: Vec<_> =
            reader.get_target_columns().into_iter().map(strip_constraints).chain([number_column.clone()]).collect();
        let with_numbers = |rows: Result<NumberedBatch>| convert_with_row_numbers(&mapping, &rows?, &number_column);
        let connection = &mut self.importer.connection;
        let temp_table = connection
            .get()?
            .create_temp_table(&columns)
            .context("cannot create a temporary table for the constraint checks")?;
        let load = LoadRequest {
            row_count: Some(table_mapping.entry.row_count),
            exclusive: true,
            ..LoadRequest::from_table(&temp_table)
        };
        let load_result = connection
            .run_transaction(|target| target.load_rows(&load, &mut reader.read_all_parts().map(with_numbers)));
        if load_result.is_err() {
            connection.get()?.drop_temp_table(&temp_table).ok();
        }
        load_result.with_context(|| format!("{} would reject a value", table_mapping.table.name))?;
        Ok(temp_table)
    }

    /// Deletes the row numbers `rows` from a temp table.
    pub(super) fn delete_rows(&mut self, temp_table: &Table, rows: &[u64]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        let dialect = self.schema_mapping.dialect;
        let column = build_row_number_column(dialect);
        let number_table = self.importer.connection.get()?.create_temp_table(std::slice::from_ref(&column))?;
        let build_batch = |rows: &[u64]| {
            Ok(Batch { row_count: rows.len(), columns: vec![build_row_numbers(&column, rows.iter().copied())?] })
        };
        let delete = format!(
            "DELETE FROM {} WHERE {row} IN (SELECT {row} FROM {})",
            dialect.quote_name(&temp_table.name),
            dialect.quote_name(&number_table.name),
            row = dialect.quote_identifier(ROW_NUMBER_COLUMN)
        );
        let result = self.importer.connection.run_transaction(|target| {
            target.load_rows(
                &LoadRequest::from_table(&number_table),
                &mut rows.chunks(BatchLimit::default().max_rows).map(build_batch),
            )?;
            target.execute(&delete).map(drop)
        });
        result.and(self.importer.connection.get()?.drop_temp_table(&number_table))
    }

    /// Builds a `FROM` item for a table's rows after the import: its temp table, and its old rows outside the row
    /// filter.
    pub(super) fn build_future_rows_sql(
        &mut self,
        mapping_index: usize,
        temp_table: &str,
        columns: &[String],
    ) -> Result<String> {
        let table_mapping = &self.schema_mapping.table_mappings[mapping_index];
        let dialect = self.schema_mapping.dialect;
        let row_filter = match &table_mapping.rules.filter {
            Some(row_filter) if !table_mapping.is_new => row_filter,
            _ => return Ok(temp_table.to_owned()),
        };
        let columns = clauses::quote_names(dialect, columns);
        let target_table = self.importer.connection.get()?.build_from_item(&table_mapping.table);
        Ok(format!(
            "(SELECT {columns}, {row} FROM {temp_table} WHERE {row} >= 0 \
             UNION ALL SELECT {columns}, -1 FROM {target_table} WHERE CASE WHEN ({row_filter}\n) THEN 1 ELSE 0 END = 0)",
            row = dialect.quote_identifier(ROW_NUMBER_COLUMN)
        ))
    }

    /// Returns a violation if `from_clause`, a temp table aliased `c` with its joins and conditions, has any rows.
    pub(super) fn find_violation(
        &mut self,
        mapping_index: usize,
        from_clause: &str,
        code: ErrorKind,
        description: String,
        hint: &str,
        lists_all_rows: bool,
    ) -> Result<Option<Violation>> {
        let dialect = self.schema_mapping.dialect;
        let max_rejects = self.importer.options.settings.max_rejects;
        let target = self.importer.connection.get()?;
        let row_count = target.query_count(&format!("SELECT {} FROM {from_clause}", dialect.get_count_expression()))?;
        if row_count == 0 {
            return Ok(None);
        }
        let select = format!(
            "SELECT c.{row} FROM {from_clause} ORDER BY c.{row}",
            row = dialect.quote_identifier(ROW_NUMBER_COLUMN)
        );
        let select = if lists_all_rows || row_count <= max_rejects {
            select
        } else {
            dialect.apply_row_limit(&select, MAX_SAMPLE_COUNT)
        };
        let rows = target
            .query(&select)?
            .into_iter()
            .flatten()
            .flatten()
            .map(|row| row.trim().parse())
            .collect::<Result<_, _>>()?;
        Ok(Some(Violation {
            column: None,
            code,
            mapping_index: Some(mapping_index),
            description,
            row_count,
            row_numbers: rows,
            hint: hint.to_owned(),
        }))
    }
}

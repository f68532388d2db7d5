//! Maps the columns of a source table to those of a target table, with their type conversions.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::{
    identifiers::{self, IdentifierIndex},
    rules::TableRules,
};
use crate::{
    batch::Batch,
    error::{ColumnContext, bail},
    schema::{CastError, Column, Table},
    transform::{ColumnStatistics, Conversion},
};

/// The source table of a column mapping.
#[derive(Clone, Copy)]
pub struct MappingSource<'a> {
    pub table: &'a Table,
    /// The statistics of each column, if available.
    pub statistics: Option<&'a [ColumnStatistics]>,
    /// The source and the target use the same engine.
    pub is_same_engine: bool,
}

#[derive(Clone, Debug)]
pub struct MappedColumn {
    pub source_index: usize,
    pub target_index: usize,
    pub conversion: Option<Conversion>,
}

#[derive(Clone, Debug, Default)]
pub struct ColumnMapping {
    /// In the order of the source's columns.
    pub columns: Vec<MappedColumn>,
    /// The source's columns that have no target column and are not skipped by a rule.
    pub unmapped_source_columns: Vec<usize>,
    /// The source's columns whose target column is computed.
    pub computed_columns: Vec<usize>,
    /// The target's columns that have no source column, except computed ones.
    pub unmapped_target_columns: Vec<usize>,
}

pub struct ConvertedBatch {
    pub batch: Batch,
    /// How many values `coerce` rules changed.
    pub coerced_count: u64,
}

impl ColumnMapping {
    /// `max_identifier_length` is the identifier limit of the target's engine.
    pub fn new(
        source: MappingSource,
        target_table: &Table,
        rules: &TableRules,
        max_identifier_length: usize,
    ) -> Result<Self> {
        let target_names = IdentifierIndex::from_names(target_table.columns.iter().map(|column| column.name.as_str()));
        let columns = &source.table.columns;
        let find_column = |column: &Column| match rules.find_target_name(column) {
            _ if rules.is_skipped(column) => Ok(None),
            _ if column.is_row_id() => Ok(target_table.find_row_id_column().map(|index| (index, 0))),
            Some(name) => match target_names.find_best_match(name, max_identifier_length)? {
                Some((column_index, _)) => Ok(Some((column_index, 0))),
                None => bail!(
                    SchemaMismatch, "the job file maps column {} to {name}, which {} does not have",
                    column.name, target_table.name; table = target_table.name; column = column.name
                ),
            },
            None => Ok(target_names
                .find_best_match(&column.name, max_identifier_length)?
                .map(|(column_index, match_rank)| (column_index, match_rank + 1))),
        };
        let mut matches = columns.iter().map(find_column).collect::<Result<Vec<_>>>()?;
        identifiers::retain_best_matches(&mut matches);

        let mut mapping = Self { columns: Vec::with_capacity(matches.iter().flatten().count()), ..Self::default() };
        let mut source_by_target: Vec<Option<&Column>> = vec![None; target_table.columns.len()];
        for (column_index, (column, best_match)) in columns.iter().zip(matches).enumerate() {
            match best_match.map(|(target_index, _)| (target_index, &target_table.columns[target_index])) {
                None if rules.is_skipped(column) || !column.is_loadable() => {}
                None => mapping.unmapped_source_columns.push(column_index),
                Some((_, target)) if !target.is_loadable() => {
                    if column.is_loadable() {
                        mapping.computed_columns.push(column_index);
                    }
                }
                Some((target_index, target)) => {
                    if let Some(previous) = source_by_target[target_index].replace(column) {
                        bail!(
                            SchemaMismatch, "columns {} and {} would both fill {}",
                            previous.name, column.name, target.name; table = target_table.name; column = target.name
                        );
                    }
                    let statistics = source.statistics.map(|statistics| &statistics[column_index]);
                    let conversion = Conversion::plan(
                        column,
                        statistics,
                        target,
                        source.is_same_engine,
                        rules.resolve_coercion(column, target)?,
                    )
                    .with_context(|| ColumnContext(column.name.clone()))?;
                    mapping.columns.push(MappedColumn { source_index: column_index, target_index, conversion });
                }
            }
        }
        mapping.unmapped_target_columns = (0..target_table.columns.len())
            .filter(|&column_index| {
                source_by_target[column_index].is_none() && target_table.columns[column_index].is_loadable()
            })
            .collect();
        Ok(mapping)
    }

    /// The mapping restricted to the target columns `names`, in that order; `None` if one of them is unmapped.
    pub fn select_columns(&self, target_table: &Table, names: &[impl AsRef<str>]) -> Option<Self> {
        let find_column = |name: &str| {
            self.columns.iter().find(|mapped| target_table.columns[mapped.target_index].name == name).cloned()
        };
        Some(Self {
            columns: names.iter().map(|name| find_column(name.as_ref())).collect::<Option<_>>()?,
            ..Self::default()
        })
    }

    /// The indexes of the source's columns that `convert_batch` takes.
    pub fn list_source_indexes(&self) -> Vec<usize> {
        self.columns.iter().map(|mapped| mapped.source_index).collect()
    }

    /// The target's columns that `convert_batch` returns.
    pub fn list_target_columns(&self, target_table: &Table) -> Vec<Column> {
        self.columns.iter().map(|mapped| target_table.columns[mapped.target_index].clone()).collect()
    }

    /// Calls `on_cast_error` for each value that cannot be cast, with its index in `columns` and its row index. Such a value
    /// is converted to NULL.
    pub fn convert_batch(
        &self,
        batch: &Batch,
        on_cast_error: &mut dyn FnMut(usize, usize, CastError),
    ) -> Result<ConvertedBatch> {
        let mut converted =
            ConvertedBatch { batch: Batch { row_count: batch.row_count, columns: Vec::new() }, coerced_count: 0 };
        for (column_index, (mapped, array)) in self.columns.iter().zip(&batch.columns).enumerate() {
            converted.batch.columns.push(match &mapped.conversion {
                None => array.clone(),
                Some(conversion) => {
                    let (array, coerced_count) = conversion
                        .apply(array, &mut |row_index, reason| on_cast_error(column_index, row_index, reason))?;
                    converted.coerced_count += coerced_count;
                    Arc::new(array)
                }
            });
        }
        Ok(converted)
    }

    /// Like `convert_batch`, but a value that cannot be cast is an error.
    pub fn convert_or_fail(&self, batch: &Batch, target_table: &Table) -> Result<ConvertedBatch> {
        let mut first_error = None;
        let converted = self.convert_batch(batch, &mut |column_index, row_index, reason| {
            _ = first_error.get_or_insert((column_index, row_index, reason))
        })?;
        if let Some((column_index, row_index, reason)) = first_error {
            let column = &target_table.columns[self.columns[column_index].target_index];
            let value = batch.columns[column_index].get(row_index).format_excerpt();
            bail!(
                LossyConversion, "{}.{} ({}) cannot take {value}: {}",
                target_table.name, column.name, column.format_type_name(), reason.get_description(); table = target_table.name; column = column.name
            );
        }
        Ok(converted)
    }
}

//! A subset of a table's columns, converted to the types of the table that it is compared with.

use std::{
    collections::BTreeSet,
    ops::{Deref, DerefMut},
    sync::Arc,
};

use anyhow::Result;

use crate::{
    batch::{Batch, ColumnBuilder},
    bundle::BundleTable,
    mapping::{ColumnMapping, ConvertedBatch, MappedColumn},
    schema::{Column, Table},
    transform::RowHasher,
};

/// Copy-on-write, because a sync keeps several projections of every table.
#[derive(Clone, Default)]
pub struct ColumnProjection(Arc<ProjectionContent>);

#[derive(Clone, Default)]
pub struct ProjectionContent {
    pub mapping: ColumnMapping,
    /// The columns that `convert_batch` returns.
    pub columns: Vec<Column>,
}

impl Deref for ColumnProjection {
    type Target = ProjectionContent;

    fn deref(&self) -> &ProjectionContent {
        &self.0
    }
}

impl DerefMut for ColumnProjection {
    fn deref_mut(&mut self) -> &mut ProjectionContent {
        Arc::make_mut(&mut self.0)
    }
}

impl ColumnProjection {
    /// Projects onto the columns of `target_table` that `mapped` names.
    pub fn new(mapped: impl IntoIterator<Item = MappedColumn>, target_table: &Table) -> Self {
        let mapping = ColumnMapping { columns: mapped.into_iter().collect(), ..ColumnMapping::default() };
        Self(Arc::new(ProjectionContent { columns: mapping.list_target_columns(target_table), mapping }))
    }

    /// Projects the columns of `table` at `column_indexes`, without conversion.
    pub fn from_table_columns(column_indexes: impl IntoIterator<Item = usize>, table: &Table) -> Self {
        Self::new(
            column_indexes.into_iter().map(|column_index| MappedColumn {
                source_index: column_index,
                target_index: column_index,
                conversion: None,
            }),
            table,
        )
    }

    /// Selects the columns at `column_indexes`, which are indexes into this projection.
    pub fn select_columns(&self, column_indexes: &[usize]) -> Self {
        let mapped = column_indexes.iter().map(|&column_index| self.mapping.columns[column_index].clone()).collect();
        Self(Arc::new(ProjectionContent {
            mapping: ColumnMapping { columns: mapped, ..ColumnMapping::default() },
            columns: column_indexes.iter().map(|&column_index| self.columns[column_index].clone()).collect(),
        }))
    }

    pub fn create_hasher(&self) -> RowHasher {
        RowHasher::for_all_columns(&self.columns)
    }

    /// A value that cannot be cast is left unconverted, so that it differs from any value on the other side.
    pub fn convert_batch(&self, batch: &Batch) -> Result<ConvertedBatch> {
        let mut failed_rows = vec![BTreeSet::new(); self.columns.len()];
        let mut converted = self
            .mapping
            .convert_batch(batch, &mut |column_index, row_index, _| _ = failed_rows[column_index].insert(row_index))?;
        for (column_index, rows) in failed_rows.iter().enumerate().filter(|(_, rows)| !rows.is_empty()) {
            let mut builder = ColumnBuilder::new(self.columns[column_index].logical_type);
            for row_index in 0..batch.row_count {
                builder.push(
                    if rows.contains(&row_index) { batch } else { &converted.batch }.columns[column_index]
                        .get(row_index),
                );
            }
            converted.batch.columns[column_index] = Arc::new(builder.finish()?);
        }
        Ok(converted)
    }

    /// Whether hashing this projection would reproduce the row hashes stored in `entry`.
    pub fn has_stored_hashes(&self, entry: &BundleTable) -> bool {
        let is_unchanged = |(mapped, target_column): (&MappedColumn, &Column)| {
            let source_type = entry.columns()[mapped.source_index].logical_type;
            let statistics = &entry.statistics[mapped.source_index];
            let keeps_values = mapped.conversion.as_ref().is_none_or(|conversion| {
                let is_exact = source_type.is_exact_number()
                    && target_column.logical_type.is_exact_number()
                    && !conversion.is_narrowing;
                let is_same_type = source_type == target_column.logical_type
                    && !statistics.has_overflow_values
                    && !(conversion.is_narrowing && target_column.value_constraints.affinity_fallback.is_some());
                !conversion.is_lossy() && (is_exact || is_same_type)
            });
            keeps_values && source_type.is_padded() == target_column.logical_type.is_padded()
        };
        self.mapping.list_source_indexes() == entry.hashed_column_indexes
            && self.mapping.columns.iter().zip(&self.columns).all(is_unchanged)
    }
}

//! A columnar batch of rows, and the builder that splits a stream of rows into batches.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::{ColumnArray, ColumnBuilder};
use crate::{error::ColumnContext, schema::Column, value::Value};

/// Cheap to clone: columns are shared.
#[derive(Clone, Debug, Default)]
pub struct Batch {
    pub row_count: usize,
    pub columns: Vec<Arc<ColumnArray>>,
}

/// A batch ends when it reaches either limit, so it exceeds the byte limit by at most one row.
#[derive(Clone, Copy, Debug)]
pub struct BatchLimit {
    pub max_rows: usize,
    pub max_bytes: usize,
}

impl Default for BatchLimit {
    fn default() -> Self {
        Self { max_rows: 4096, max_bytes: 2 << 20 }
    }
}

impl Batch {
    pub fn get_size_bytes(&self) -> usize {
        self.columns.iter().map(|column_array| column_array.get_size_bytes()).sum()
    }

    pub fn iter_row(&self, row_index: usize) -> impl Iterator<Item = Value<'_>> {
        self.columns.iter().map(move |column_array| column_array.get(row_index))
    }

    /// Selects `column_indexes`, in the given order.
    pub fn project(&self, column_indexes: &[usize]) -> Self {
        Self {
            row_count: self.row_count,
            columns: column_indexes.iter().map(|&column_index| self.columns[column_index].clone()).collect(),
        }
    }

    /// Copies the rows at `row_indexes`, in the given order. `columns` describes this batch.
    pub fn take_rows(&self, row_indexes: &[usize], columns: &[Column]) -> Result<Self> {
        let copy = |(column_array, column): (&Arc<ColumnArray>, &Column)| {
            let mut builder = ColumnBuilder::new(column.logical_type);
            row_indexes.iter().for_each(|&row_index| builder.push(column_array.get(row_index)));
            builder.finish().map(Arc::new)
        };
        Ok(Self {
            row_count: row_indexes.len(),
            columns: self.columns.iter().zip(columns).map(copy).collect::<Result<_>>()?,
        })
    }

    pub fn from_rows<'v, R: IntoIterator<Item = Value<'v>>>(
        columns: &[Column],
        rows: impl IntoIterator<Item = R>,
    ) -> Result<Self> {
        let mut builder = BatchBuilder::new(columns, BatchLimit::default());
        for row in rows {
            builder.columns.iter_mut().zip(row).for_each(|(column, value)| column.push(value));
            builder.row_count += 1;
        }
        Ok(builder.finish()?.unwrap_or_default())
    }
}

pub struct BatchBuilder {
    /// Push one value to each, then call `end_row`.
    pub columns: Vec<ColumnBuilder>,
    names: Vec<String>,
    row_count: usize,
    limit: BatchLimit,
}

impl BatchBuilder {
    pub fn new(columns: &[Column], limit: BatchLimit) -> Self {
        Self {
            columns: columns.iter().map(|column| ColumnBuilder::new(column.logical_type)).collect(),
            names: columns.iter().map(|column| column.name.clone()).collect(),
            row_count: 0,
            limit,
        }
    }

    /// Ends a row, and returns the batch if it is now full. The size is measured every 32 rows and after each large
    /// row, so `row_bytes` needs to be accurate only for large rows.
    #[inline]
    pub fn end_row(&mut self, row_bytes: usize) -> Result<Option<Batch>> {
        self.row_count += 1;
        let should_measure = row_bytes > 4096 || self.row_count.is_multiple_of(32);
        let bytes = || self.columns.iter().map(ColumnBuilder::get_size_bytes).sum::<usize>();
        if self.row_count >= self.limit.max_rows || (should_measure && bytes() >= self.limit.max_bytes) {
            self.finish()
        } else {
            Ok(None)
        }
    }

    /// Returns the remaining rows, if any.
    pub fn finish(&mut self) -> Result<Option<Batch>> {
        if self.row_count == 0 {
            return Ok(None);
        }
        let finish = |(column, name): (&mut ColumnBuilder, &String)| {
            column.finish().map(Arc::new).with_context(|| ColumnContext(name.clone()))
        };
        let columns = self.columns.iter_mut().zip(&self.names).map(finish).collect::<Result<_>>()?;
        Ok(Some(Batch { row_count: std::mem::take(&mut self.row_count), columns }))
    }
}

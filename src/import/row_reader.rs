//! Reads and converts one table's rows for a target. A row is identified by its row number in the bundle's table.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{
    part_cache::{PartBatches, SharedPartReader},
    table_mapping::TableMapping,
};
use crate::{
    batch::Batch,
    bundle::BundleTable,
    mapping::{ColumnMapping, ConvertedBatch},
    schema::Column,
};

/// A batch of unconverted rows, with their row numbers.
pub struct NumberedBatch {
    pub batch: Batch,
    first_row_number: u64,
    /// Each row's index in the original batch; `None` if no row was rejected.
    retained_indexes: Option<Vec<usize>>,
}

impl NumberedBatch {
    pub fn get_row_number(&self, row_index: usize) -> u64 {
        self.first_row_number
            + self.retained_indexes.as_ref().map_or(row_index, |retained_indexes| retained_indexes[row_index]) as u64
    }
}

/// Reads the columns in `mapping` of a table, skipping rejected rows.
pub struct MappedRowReader<'a> {
    pub part_reader: &'a SharedPartReader<'a>,
    pub table_mapping: &'a TableMapping<'a>,
    pub mapping: &'a ColumnMapping,
    pub rejected_rows: &'a BTreeSet<u64>,
}

pub fn get_first_row_number(entry: &BundleTable, part: usize) -> u64 {
    entry.parts[..part].iter().map(|part| part.row_count).sum()
}

impl<'a> MappedRowReader<'a> {
    pub fn with_all_columns(
        part_reader: &'a SharedPartReader<'a>,
        table_mapping: &'a TableMapping<'a>,
        rejected_rows: &'a BTreeSet<u64>,
    ) -> Self {
        Self { part_reader, table_mapping, mapping: &table_mapping.mapping, rejected_rows }
    }

    /// The target's columns that converted batches have.
    pub fn get_target_columns(&self) -> Vec<Column> {
        self.mapping.list_target_columns(&self.table_mapping.table)
    }

    /// The bundle's columns that unconverted batches have.
    pub fn get_source_columns(&self) -> Vec<Column> {
        self.mapping
            .list_source_indexes()
            .into_iter()
            .map(|column_index| self.table_mapping.entry.columns()[column_index].clone())
            .collect()
    }

    pub fn read_part(&self, part_index: usize) -> impl Iterator<Item = Result<NumberedBatch>> {
        let entry = self.table_mapping.entry;
        self.number_batches(
            part_index,
            self.part_reader.read(entry, &entry.parts[part_index], &self.mapping.list_source_indexes()),
        )
    }

    /// Reads through the cache that concurrent targets share.
    pub fn read_shared_part(&self, part_index: usize) -> impl Iterator<Item = Result<NumberedBatch>> {
        let entry = self.table_mapping.entry;
        self.number_batches(
            part_index,
            self.part_reader.read_shared(entry, &entry.parts[part_index], self.mapping.list_source_indexes()),
        )
    }

    pub fn read_all_parts(&self) -> impl Iterator<Item = Result<NumberedBatch>> {
        (0..self.table_mapping.entry.parts.len()).flat_map(|part_index| self.read_part(part_index))
    }

    pub fn convert_batch(&self, batch: &Batch) -> Result<ConvertedBatch> {
        self.mapping.convert_or_fail(batch, &self.table_mapping.table)
    }

    fn number_batches(
        &self,
        part_index: usize,
        batches: PartBatches<'a>,
    ) -> impl Iterator<Item = Result<NumberedBatch>> {
        let mut next_row_number = get_first_row_number(self.table_mapping.entry, part_index);
        let number_batch = move |batch: Result<Batch>| {
            self.part_reader.cancellation.fail_if_cancelled()?;
            let batch = batch?;
            let first_row_number = next_row_number;
            next_row_number += batch.row_count as u64;
            if self.rejected_rows.range(first_row_number..next_row_number).next().is_none() {
                return Ok(NumberedBatch { batch, first_row_number, retained_indexes: None });
            }
            let retained_indexes: Vec<_> = (0..batch.row_count)
                .filter(|&row_index| !self.rejected_rows.contains(&(first_row_number + row_index as u64)))
                .collect();
            Ok(NumberedBatch {
                batch: batch.take_rows(&retained_indexes, &self.get_source_columns())?,
                first_row_number,
                retained_indexes: Some(retained_indexes),
            })
        };
        batches.map(number_batch).filter(|rows| !rows.as_ref().is_ok_and(|rows| rows.batch.row_count == 0))
    }
}

/// Calls `visitor` with the row number, the batch and the index in that batch of each row in `requested_rows`.
pub fn visit_rows(
    reader: &MappedRowReader,
    requested_rows: &BTreeSet<u64>,
    mut visitor: impl FnMut(u64, &Batch, usize) -> Result<()>,
) -> Result<()> {
    let mut next_row_number = 0;
    for (part_index, part) in reader.table_mapping.entry.parts.iter().enumerate() {
        let row_numbers = next_row_number..next_row_number + part.row_count;
        next_row_number = row_numbers.end;
        for rows in requested_rows.range(row_numbers).next().into_iter().flat_map(|_| reader.read_part(part_index)) {
            let rows = rows?;
            let mut row_indexes =
                (0..rows.batch.row_count).filter(|&row_index| requested_rows.contains(&rows.get_row_number(row_index)));
            row_indexes.try_for_each(|row_index| visitor(rows.get_row_number(row_index), &rows.batch, row_index))?;
        }
    }
    Ok(())
}

//! Encodes a stream of one table's batches as parts, and computes their row hashes and column statistics.

use anyhow::{Context, Result};

use super::{
    BundleTable, BundleWriter, Part, PartFormat, WrittenParts, footprint, format::PartEncoder, part::is_large_batch,
};
use crate::{
    batch::Batch,
    runtime::failpoint,
    schema::Column,
    transform::{ColumnStatistics, RowHasher},
    value::Value,
};

/// A part also ends when its decoded size reaches this multiple of its size limit.
const MAX_COMPRESSION_RATIO: usize = 6;

pub struct TableWriter<'a> {
    writer: &'a BundleWriter,
    format: &'a PartFormat,
    entry: &'a BundleTable,
    /// The table's index in the bundle, and this stream's index in the table.
    indexes: (usize, usize),
    part_bytes: usize,
    hasher: RowHasher,
    open_part: Option<OpenPart>,
    written: WrittenParts,
}

struct OpenPart {
    encoder: Box<dyn PartEncoder>,
    row_count: u64,
    decoded_bytes: usize,
}

impl<'a> TableWriter<'a> {
    pub fn new(
        writer: &'a BundleWriter,
        format: &'a PartFormat,
        entry: &'a BundleTable,
        indexes: (usize, usize),
        part_bytes: usize,
    ) -> Self {
        let written = WrittenParts {
            statistics: vec![ColumnStatistics::default(); entry.columns().len()],
            ..WrittenParts::default()
        };
        Self { writer, format, entry, indexes, part_bytes, hasher: entry.create_hasher(), open_part: None, written }
    }

    pub fn write(&mut self, batch: &Batch) -> Result<()> {
        let is_large = is_large_batch(batch);
        if is_large {
            footprint::release_freed_memory_promptly();
        }
        if is_large && let Some(open_part) = self.open_part.take() {
            self.close_part(open_part)?;
        }
        let hashes = self.hasher.hash(batch);
        self.written.digest.add_rows(&hashes);
        self.written.order_checksum = hashes.iter().fold(self.written.order_checksum, |checksum, &hash| {
            checksum
                .rotate_left(29)
                .wrapping_mul(0x2360_ed05_1fc6_5da4_4385_df64_9fcc_f645)
                .wrapping_add(u128::from_le_bytes(hash))
        });
        for ((statistics, column), column_array) in
            self.written.statistics.iter_mut().zip(self.entry.columns()).zip(&batch.columns)
        {
            statistics.observe(column.logical_type, column_array);
        }
        let mut open_part = self.open_part.take().map_or_else(|| self.start_part(), Ok)?;
        open_part.encoder.write(batch, &hashes)?;
        open_part.row_count += batch.row_count as u64;
        open_part.decoded_bytes += batch.get_size_bytes() + estimate_overflow_bytes(batch, self.entry.columns());
        if is_large
            || open_part.encoder.estimate_bytes() >= self.part_bytes
            || open_part.decoded_bytes >= MAX_COMPRESSION_RATIO * self.part_bytes
        {
            return self.close_part(open_part);
        }
        self.open_part = Some(open_part);
        Ok(())
    }

    /// A table's first stream writes a part even without rows, so that other tools can read its schema.
    pub fn finish(mut self) -> Result<WrittenParts> {
        match self.open_part.take() {
            Some(open_part) => self.close_part(open_part)?,
            None if self.written.parts.is_empty() && self.indexes.1 == 0 => self.close_part(self.start_part()?)?,
            None => {}
        }
        Ok(self.written)
    }

    fn start_part(&self) -> Result<OpenPart> {
        Ok(OpenPart { encoder: self.format.create_encoder(self.entry)?, row_count: 0, decoded_bytes: 0 })
    }

    fn close_part(&mut self, open_part: OpenPart) -> Result<()> {
        let (table_index, stream_index) = self.indexes;
        let name = format!("part-{stream_index:04}-{:04}.{}", self.written.parts.len(), self.format.get_extension());
        let content = open_part.encoder.finish().context("cannot encode a part")?;
        let part = self.writer.write_part(table_index, &self.entry.table.name, &name, content)?;
        self.written.parts.push(Part {
            row_count: open_part.row_count,
            decoded_bytes: open_part.decoded_bytes as u64,
            ..part
        });
        failpoint::trigger_failpoint("part-written")
    }
}

/// Estimates the memory of a batch's overflow values. The result is at least half of their size as JSON.
fn estimate_overflow_bytes(batch: &Batch, columns: &[Column]) -> usize {
    let measure_value = |value: Value| match value {
        Value::Text(text) | Value::Number(text) => text.len() + 2 * text.bytes().filter(u8::is_ascii_control).count(),
        Value::Bytes(bytes) | Value::RawText(bytes) => bytes.len(),
        _ => 0,
    };
    let value_sizes = batch.columns.iter().zip(columns).flat_map(|(column_array, column)| {
        column_array.overflow_values().iter().map(move |(_, value)| 64 + column.name.len() + measure_value(value.get()))
    });
    value_sizes.sum()
}

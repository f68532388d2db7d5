//! Buffers rows that can be read only once, such as a query result, in a temporary file for a diff.

use std::io::{Read, Write};

use anyhow::{Context, Result};

use super::{
    RowSource,
    row_codec::{self, ValueDecoder},
    spill::{READ_ERROR_MESSAGE, SpillFile, WRITE_ERROR_MESSAGE},
};
use crate::{batch::Batch, engine::BatchSink, schema::Column, transform::RowHash};

const CHUNK_BYTES: usize = 2 << 20;

pub struct RowSpool {
    columns: Vec<Column>,
    file: SpillFile,
    chunks: Vec<SpoolChunk>,
    /// The last chunk stays in memory.
    hashes: Vec<RowHash>,
    encoded_rows: Vec<u8>,
}

/// A chunk in the file: its row hashes, followed by its encoded rows.
struct SpoolChunk {
    offset: u64,
    row_count: usize,
    encoded_bytes: usize,
}

impl RowSpool {
    pub fn new(columns: Vec<Column>) -> Self {
        Self { columns, file: SpillFile::new(), chunks: Vec::new(), hashes: Vec::new(), encoded_rows: Vec::new() }
    }

    pub fn push(&mut self, batch: &Batch, hashes: &[RowHash]) -> Result<()> {
        self.hashes.extend_from_slice(hashes);
        (0..batch.row_count)
            .flat_map(|row_index| batch.iter_row(row_index))
            .for_each(|value| row_codec::encode_value(&mut self.encoded_rows, value));
        if self.hashes.as_flattened().len() + self.encoded_rows.len() >= CHUNK_BYTES {
            let offset = self.file.size_bytes();
            let file = &mut self.file;
            file.write_all(self.hashes.as_flattened())
                .and_then(|()| file.write_all(&self.encoded_rows))
                .context(WRITE_ERROR_MESSAGE)?;
            self.chunks.push(SpoolChunk {
                offset,
                row_count: self.hashes.len(),
                encoded_bytes: self.encoded_rows.len(),
            });
            self.hashes.clear();
            self.encoded_rows.clear();
        }
        Ok(())
    }

    pub fn count_rows(&self) -> u64 {
        self.chunks.iter().map(|chunk| chunk.row_count as u64).sum::<u64>() + self.hashes.len() as u64
    }

    pub fn read_batches(&self) -> impl Iterator<Item = Result<Batch>> {
        (0..self.count_chunks()).flat_map(|chunk_index| {
            let row_count = self.chunks.get(chunk_index).map_or(self.hashes.len(), |chunk| chunk.row_count);
            let mut batches = Vec::new();
            let fetch_result = self.fetch_rows(chunk_index, &Vec::from_iter(0..row_count), &mut |batch| {
                batches.push(batch);
                Ok(())
            });
            batches.into_iter().map(Ok).chain(fetch_result.err().map(Err))
        })
    }

    fn read_at(&self, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.file.read_from(offset).read_exact(buffer).context(READ_ERROR_MESSAGE)
    }
}

impl RowSource for RowSpool {
    fn get_columns(&self) -> &[Column] {
        &self.columns
    }

    fn count_chunks(&self) -> usize {
        self.chunks.len() + usize::from(!self.hashes.is_empty())
    }

    fn estimate_reader_bytes(&self) -> usize {
        4 * CHUNK_BYTES
    }

    fn read_hashes(&self, chunk_index: usize) -> Result<Vec<RowHash>> {
        let Some(chunk) = self.chunks.get(chunk_index) else { return Ok(self.hashes.clone()) };
        let mut hashes = vec![RowHash::default(); chunk.row_count];
        self.read_at(chunk.offset, hashes.as_flattened_mut())?;
        Ok(hashes)
    }

    fn fetch_rows(&self, chunk_index: usize, row_indexes: &[usize], sink: BatchSink) -> Result<()> {
        let mut buffer = Vec::new();
        let mut values = ValueDecoder(match self.chunks.get(chunk_index) {
            Some(chunk) => {
                buffer.resize(chunk.encoded_bytes, 0);
                self.read_at(chunk.offset + (chunk.row_count * size_of::<RowHash>()) as u64, &mut buffer)?;
                &buffer
            }
            None => &self.encoded_rows,
        });
        let column_count = self.columns.len();
        let mut next_row_index = 0;
        let requested_rows = row_indexes.iter().map(|&row_index| {
            values.by_ref().take((row_index - next_row_index) * column_count).for_each(drop);
            let remaining_bytes = values.0;
            values.by_ref().take(column_count).for_each(drop);
            next_row_index = row_index + 1;
            Ok(&remaining_bytes[..remaining_bytes.len() - values.0.len()])
        });
        row_codec::decode_batches(&self.columns, requested_rows).try_for_each(|batch| sink(batch?))
    }
}

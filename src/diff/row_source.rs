//! One side of a diff: rows in indexed chunks, whose hashes are much cheaper to read than their values.

use anyhow::Result;

use super::row_codec::{self, ValueDecoder};
use crate::{
    engine::BatchSink,
    error::ensure,
    runtime::{self, Context},
    schema::Column,
    transform::{Digest, RowHash},
    value::Value,
};

pub trait RowSource: Sync {
    /// The columns that `fetch_rows` returns.
    fn get_columns(&self) -> &[Column];

    fn count_chunks(&self) -> usize;

    /// The approximate memory needed to read one chunk.
    fn estimate_reader_bytes(&self) -> usize;

    fn read_hashes(&self, chunk_index: usize) -> Result<Vec<RowHash>>;

    /// Sends the rows at `row_indexes`, which must be ascending, to `sink`.
    fn fetch_rows(&self, chunk_index: usize, row_indexes: &[usize], sink: BatchSink) -> Result<()>;
}

/// A row's chunk index in the upper 32 bits, and its index within the chunk in the lower 32 bits.
pub type RowLocator = u64;

pub fn build_locator(chunk_index: usize, row_index: usize) -> RowLocator {
    (chunk_index as u64) << 32 | row_index as u64
}

pub fn split_locator(locator: RowLocator) -> (usize, usize) {
    ((locator >> 32) as usize, locator as u32 as usize)
}

pub fn hash_to_u64_pair(hash: RowHash) -> [u64; 2] {
    let number = u128::from_le_bytes(hash);
    [number as u64, (number >> 64) as u64]
}

pub fn u64_pair_to_hash([low, high]: [u64; 2]) -> RowHash {
    (u128::from(high) << 64 | u128::from(low)).to_le_bytes()
}

#[derive(Clone, Debug)]
pub struct DiffRow {
    pub locator: RowLocator,
    pub hash: RowHash,
    pub encoded: Vec<u8>,
}

impl DiffRow {
    pub fn decode_values(&self) -> Vec<Value<'_>> {
        ValueDecoder(&self.encoded).collect()
    }
}

impl dyn RowSource + '_ {
    /// Calls `on_hashes` with the hashes of every chunk in order, reading up to `thread_count` chunks concurrently.
    pub fn for_each_chunk(
        &self,
        thread_count: usize,
        on_hashes: &mut dyn FnMut(Vec<RowHash>) -> Result<()>,
    ) -> Result<()> {
        let chunk_indexes: Vec<_> = (0..self.count_chunks()).collect();
        for chunk_group in chunk_indexes.chunks(thread_count) {
            runtime::map_in_parallel(thread_count, chunk_group, |&chunk_index| self.read_hashes(chunk_index))?
                .into_iter()
                .try_for_each(&mut *on_hashes)?;
        }
        Ok(())
    }

    pub fn compute_digest(&self, context: Context) -> Result<Digest> {
        let mut digest = Digest::default();
        self.for_each_chunk(context.get_worker_count(self.estimate_reader_bytes()), &mut |hashes| {
            digest.add_rows(&hashes);
            Ok(())
        })?;
        Ok(digest)
    }

    /// Fetches the encoded rows at `locators`, in that order. All of them are held in memory.
    pub fn fetch_encoded_rows(&self, context: Context, locators: &[RowLocator]) -> Result<Vec<Vec<u8>>> {
        let mut sorted = locators.to_vec();
        sorted.sort_unstable();
        let by_chunk: Vec<_> = sorted.chunk_by(|&a, &b| split_locator(a).0 == split_locator(b).0).collect();
        let encoded_rows =
            runtime::map_in_parallel(context.get_worker_count(self.estimate_reader_bytes()), &by_chunk, |locators| {
                let row_indexes: Vec<_> = locators.iter().map(|&locator| split_locator(locator).1).collect();
                let mut encoded_rows = Vec::new();
                self.fetch_rows(split_locator(locators[0]).0, &row_indexes, &mut |batch| {
                    encoded_rows
                        .extend((0..batch.row_count).map(|row_index| row_codec::encode_row(batch.iter_row(row_index))));
                    Ok(())
                })?;
                Ok(encoded_rows)
            })?;
        let mut encoded_rows: Vec<_> = encoded_rows.into_iter().flatten().collect();
        ensure!(
            encoded_rows.len() == locators.len(),
            Internal,
            "the second read returned {} rows; expected {}",
            encoded_rows.len(),
            locators.len()
        );
        let take_row = |locator: &RowLocator| {
            std::mem::take(&mut encoded_rows[sorted.partition_point(|candidate| candidate < locator)])
        };
        Ok(locators.iter().map(take_row).collect())
    }
}

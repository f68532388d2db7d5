//! Writes the chunks of a table in parallel. The parts are deterministic, and in the order of the input files.

use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use crate::{
    bundle::{BundleTable, BundleWriter, DEFAULT_PART_BYTES, PartFormat, TableWriter},
    engine::BatchSink,
    runtime::{self, Context, ProgressTracker},
};

/// The memory of one worker: a chunk, its batches and its part.
const WORKER_BYTES: usize = 32 << 20;

#[derive(Clone, Copy)]
pub struct PartWriter<'a> {
    pub context: Context<'a>,
    pub writer: &'a BundleWriter,
    pub format: &'a PartFormat,
    pub progress_bar: &'a dyn ProgressTracker,
    /// The table's index in the bundle.
    pub table_index: usize,
    /// Hashes the order of the rows and their division into parts, which a table's digest ignores.
    pub row_order: &'a Mutex<blake3::Hasher>,
}

impl PartWriter<'_> {
    /// Maps chunks in parallel, reading each only when a worker is idle. Returns the error of the earliest chunk.
    pub fn map_chunks<T, R: Send>(
        &self,
        chunks: impl Iterator<Item = Result<T>> + Send,
        process: impl Fn(usize, T) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let chunks = Mutex::new(Some(chunks.enumerate()));
        let lock = || chunks.lock().unwrap_or_else(PoisonError::into_inner);
        let next = || {
            let mut chunks = lock();
            let next = chunks.as_mut()?.next();
            if !matches!(next, Some((_, Ok(_)))) {
                *chunks = None;
            }
            next
        };
        let workers = vec![(); self.context.get_worker_count(WORKER_BYTES)];
        let worker_results = runtime::map_in_parallel(workers.len(), &workers, |()| {
            let results = std::iter::from_fn(next).map(|(chunk_index, chunk)| {
                (chunk_index, chunk.and_then(|chunk| process(chunk_index, chunk)).inspect_err(|_| drop(lock().take())))
            });
            Ok(results.collect::<Vec<_>>())
        })?;
        let mut results: Vec<_> = worker_results.into_iter().flatten().collect();
        results.sort_by_key(|(chunk_index, _)| *chunk_index);
        results.into_iter().map(|(_, result)| result).collect()
    }

    /// Writes the batches that `read` produces from each chunk, and adds them to `entry` if all succeed.
    pub fn write_chunks<T, R: Send>(
        &self,
        entry: &mut BundleTable,
        chunks: impl Iterator<Item = Result<T>> + Send,
        read: impl Fn(T, BatchSink) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        let chunk_results = self.map_chunks(chunks, |chunk_index, chunk| {
            let mut parts = TableWriter::new(
                self.writer,
                self.format,
                entry,
                (self.table_index, chunk_index),
                DEFAULT_PART_BYTES / 2,
            );
            let result = read(chunk, &mut |batch| {
                self.context.cancellation.fail_if_cancelled()?;
                self.progress_bar.add_rows(batch.row_count as u64);
                parts.write(&batch)
            })?;
            Ok((parts.finish()?, result))
        })?;
        let (written, results): (Vec<_>, _) = chunk_results.into_iter().unzip();
        let mut row_order = self.row_order.lock().unwrap_or_else(PoisonError::into_inner);
        for written in written {
            row_order.update(&written.order_checksum.to_le_bytes());
            for part in &written.parts {
                row_order.update(&part.row_count.to_le_bytes());
            }
            entry.add_parts(written);
        }
        Ok(results)
    }
}

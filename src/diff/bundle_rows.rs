//! A bundle's table as one side of a diff.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::Result;

use super::{ColumnProjection, RowSource};
use crate::{
    batch::Batch,
    bundle::{Bundle, BundleTable, Part, PartBatchIterator, PartProjection},
    engine::BatchSink,
    schema::Column,
    transform::RowHash,
};

#[derive(Clone)]
pub struct BundleRowSource<'a> {
    pub bundle: &'a Bundle,
    pub entry: &'a BundleTable,
    pub parts: Vec<&'a Part>,
    /// The columns that determine whether two rows are equal.
    pub hashed_columns: ColumnProjection,
    /// The columns to fetch for the rows that differ.
    pub payload_columns: ColumnProjection,
    /// The count of fetched values that `coerce` rules changed, shared between clones.
    pub coerced_count: Arc<AtomicU64>,
    pub part_cache: DecodedPartCache,
}

/// Caches the payload columns of parts whose hashes have been read, so that those parts are not fetched and verified
/// twice. The default capacity is 0.
#[derive(Default)]
pub struct DecodedPartCache {
    available_bytes: AtomicUsize,
    by_chunk: Mutex<HashMap<usize, PartBatchIterator>>,
}

impl DecodedPartCache {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { available_bytes: bytes.into(), ..Self::default() }
    }

    fn lock_entries(&self) -> MutexGuard<'_, HashMap<usize, PartBatchIterator>> {
        self.by_chunk.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn insert_if_fits(&self, chunk_index: usize, open: impl FnOnce() -> Result<PartBatchIterator>) -> Result<()> {
        if self.available_bytes.load(Relaxed) > 0 {
            let rows = open()?;
            let available_bytes = self
                .available_bytes
                .update(Relaxed, Relaxed, |available_bytes| available_bytes.saturating_sub(rows.retained_bytes));
            if rows.retained_bytes <= available_bytes {
                self.lock_entries().insert(chunk_index, rows);
            }
        }
        Ok(())
    }
}

/// A clone starts empty, because its row source may have different payload columns.
impl Clone for DecodedPartCache {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl<'a> BundleRowSource<'a> {
    pub fn new(
        bundle: &'a Bundle,
        entry: &'a BundleTable,
        hashed_columns: ColumnProjection,
        payload_columns: ColumnProjection,
    ) -> Self {
        Self {
            bundle,
            entry,
            parts: entry.parts.iter().filter(|part| part.row_count > 0).collect(),
            hashed_columns,
            payload_columns,
            coerced_count: Arc::default(),
            part_cache: DecodedPartCache::default(),
        }
    }

    fn build_payload_projection(&self) -> PartProjection {
        PartProjection { column_indexes: self.payload_columns.mapping.list_source_indexes(), includes_hashes: false }
    }

    fn convert_payload(&self, batch: &Batch) -> Result<Batch> {
        let converted = self.payload_columns.convert_batch(batch)?;
        self.coerced_count.fetch_add(converted.coerced_count, Relaxed);
        Ok(converted.batch)
    }

    /// Reads all rows, projected to `payload_columns`.
    pub fn read_batches(&self) -> impl Iterator<Item = Result<Batch>> + Send {
        let projection = self.build_payload_projection();
        self.parts.iter().flat_map(move |part| {
            let (rows, failure) = match self.bundle.read_part(self.entry, part, &projection) {
                Ok(rows) => (Some(rows), None),
                Err(error) => (None, Some(Err(error))),
            };
            rows.into_iter().flatten().chain(failure).map(|rows| self.convert_payload(&rows?.batch))
        })
    }
}

impl RowSource for BundleRowSource<'_> {
    fn get_columns(&self) -> &[Column] {
        &self.payload_columns.columns
    }

    fn count_chunks(&self) -> usize {
        self.parts.len()
    }

    fn estimate_reader_bytes(&self) -> usize {
        const MIN_DECODER_BYTES: u64 = 8 << 20;
        // The part file, plus a hash and a locator for each row that is being read or is queued.
        let bytes = |part: &&Part| part.size_bytes.saturating_add(part.row_count.saturating_mul(48));
        // A large value is in memory three times: decompressed, decoded and encoded.
        let largest_row_bytes =
            self.entry.statistics.iter().map(|statistics| statistics.max_bytes).fold(0, u64::saturating_add);
        let decoder_bytes = MIN_DECODER_BYTES.max(largest_row_bytes.saturating_mul(3));
        self.parts.iter().map(bytes).max().unwrap_or(0).saturating_add(decoder_bytes) as usize
    }

    fn read_hashes(&self, chunk_index: usize) -> Result<Vec<RowHash>> {
        let part = self.parts[chunk_index];
        let has_stored_hashes = self.hashed_columns.has_stored_hashes(self.entry);
        let columns = if has_stored_hashes { Vec::new() } else { self.hashed_columns.mapping.list_source_indexes() };
        let batches = {
            let read = self.bundle.create_part_reader(self.entry, part)?;
            self.part_cache.insert_if_fits(chunk_index, || read(&self.build_payload_projection()))?;
            read(&PartProjection { column_indexes: columns, includes_hashes: has_stored_hashes })?
        };
        let mut hasher = self.hashed_columns.create_hasher();
        let mut hashes = Vec::with_capacity(part.row_count.min(1 << 20) as usize);
        for rows in batches {
            let rows = rows?;
            hashes.extend(if has_stored_hashes {
                rows.hashes
            } else {
                hasher.hash(&self.hashed_columns.convert_batch(&rows.batch)?.batch)
            });
        }
        Ok(hashes)
    }

    fn fetch_rows(&self, chunk_index: usize, mut row_indexes: &[usize], sink: BatchSink) -> Result<()> {
        let projection = self.build_payload_projection();
        if projection.column_indexes.is_empty() {
            return sink(Batch { row_count: row_indexes.len(), columns: Vec::new() });
        }
        let column_definitions: Vec<_> =
            projection.column_indexes.iter().map(|&column_index| self.entry.columns()[column_index].clone()).collect();
        let cached = self.part_cache.lock_entries().remove(&chunk_index);
        let mut reader =
            Some(cached.map_or_else(|| self.bundle.read_part(self.entry, self.parts[chunk_index], &projection), Ok)?);
        let mut first_row_index = 0;
        while let Some(part_batch) = reader.as_mut().and_then(Iterator::next) {
            let mut batch = part_batch?.batch;
            let batch_indexes;
            (batch_indexes, row_indexes) = row_indexes
                .split_at(row_indexes.partition_point(|&row_index| row_index < first_row_index + batch.row_count));
            let batch_indexes: Vec<_> = batch_indexes.iter().map(|row_index| row_index - first_row_index).collect();
            first_row_index += batch.row_count;
            // Free the file and its pages before the sink copies a large value.
            reader.take_if(|_| row_indexes.is_empty());
            if batch_indexes.is_empty() {
                continue;
            }
            if batch_indexes.len() < batch.row_count {
                batch = batch.take_rows(&batch_indexes, &column_definitions)?;
            }
            sink(self.convert_payload(&batch)?)?;
        }
        Ok(())
    }
}

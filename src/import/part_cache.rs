//! Reads the bundle's parts as batches. Targets within one window of each other share the decoded batches of a part;
//! a target that falls behind the window decodes the part separately.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::Result;

use crate::{
    batch::Batch,
    bundle::{Bundle, BundleTable, Part, PartBatchIterator, PartProjection},
    runtime::{CancellationToken, Context},
};

pub struct SharedPartReader<'a> {
    pub bundle: &'a Bundle,
    pub cancellation: &'a CancellationToken,
    /// The memory limit for shared parts; 0 with one target.
    budget_bytes: usize,
    window_bytes: usize,
    /// Ordered from oldest to newest.
    cached_parts: Mutex<VecDeque<CachedPart>>,
}

struct CachedPart {
    key: (String, Vec<usize>),
    size_bytes: usize,
    stream: Arc<Mutex<PartStream>>,
}

/// A part being decoded, with its latest batches.
#[derive(Default)]
struct PartStream {
    rows: Option<PartBatchIterator>,
    window: VecDeque<Batch>,
    window_bytes: usize,
    /// The index in the part of the window's first batch.
    first_batch_index: usize,
    has_ended: bool,
    has_failed: bool,
}

pub type PartBatches<'a> = Box<dyn Iterator<Item = Result<Batch>> + 'a>;

impl<'a> SharedPartReader<'a> {
    pub fn new(bundle: &'a Bundle, budget_bytes: usize, context: Context<'a>) -> Self {
        Self {
            bundle,
            cancellation: context.cancellation,
            budget_bytes,
            window_bytes: budget_bytes / (context.jobs + 1) / 2,
            cached_parts: Mutex::default(),
        }
    }

    /// Reads `column_indexes` of `part`, bypassing the cache.
    pub fn read(&self, entry: &BundleTable, part: &Part, column_indexes: &[usize]) -> PartBatches<'static> {
        match self.open_part(entry, part, column_indexes) {
            Ok(rows) => Box::new(rows.map(|rows| Ok(rows?.batch))),
            Err(error) => Box::new(std::iter::once(Err(error))),
        }
    }

    fn open_part(&self, entry: &BundleTable, part: &Part, column_indexes: &[usize]) -> Result<PartBatchIterator> {
        self.cancellation.fail_if_cancelled()?;
        self.bundle.read_part(
            entry,
            part,
            &PartProjection { column_indexes: column_indexes.to_vec(), includes_hashes: false },
        )
    }

    /// Reads `column_indexes` of `part` through the cache, for a part that other targets also load.
    pub fn read_shared<'f>(
        &'f self,
        entry: &'f BundleTable,
        part: &'f Part,
        column_indexes: Vec<usize>,
    ) -> PartBatches<'f> {
        if self.budget_bytes == 0 {
            return self.read(entry, part, &column_indexes);
        }
        let mut stream = Some(self.get_or_insert_stream(part, &column_indexes));
        let mut unshared_batches: PartBatches = Box::new(std::iter::empty());
        Box::new((0..).map_while(move |batch_index| {
            if let Some(shared) = &stream {
                let open = || self.open_part(entry, part, &column_indexes);
                let next =
                    shared.lock().ok().and_then(|mut shared| shared.get_batch(batch_index, self.window_bytes, open));
                if let Some(next) = next {
                    return next.map(Ok);
                }
                let batches = self.read(entry, part, &column_indexes).enumerate();
                unshared_batches = Box::new(
                    batches
                        .filter(move |(index, batch)| *index >= batch_index || batch.is_err())
                        .map(|(_, batch)| batch),
                );
                stream = None;
            }
            unshared_batches.next()
        }))
    }

    fn get_or_insert_stream(&self, part: &Part, column_indexes: &[usize]) -> Arc<Mutex<PartStream>> {
        let key = (part.path.clone(), column_indexes.to_vec());
        let mut cached_parts = self.cached_parts.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(cached_part) = cached_parts.iter().rev().find(|cached_part| cached_part.key == key) {
            return cached_part.stream.clone();
        }
        let size_bytes = (part.decoded_bytes as usize).min(self.window_bytes).saturating_add(part.size_bytes as usize);
        let stream = Arc::<Mutex<PartStream>>::default();
        cached_parts.push_back(CachedPart {
            key,
            size_bytes: size_bytes.clamp(64 << 10, self.budget_bytes.max(64 << 10)),
            stream: stream.clone(),
        });
        while cached_parts.iter().map(|cached_part| cached_part.size_bytes).sum::<usize>() > self.budget_bytes {
            cached_parts.pop_front();
        }
        stream
    }
}

impl PartStream {
    /// Returns the batch at `batch_index`, or `Some(None)` at the end of the part. `None` means that the caller must read
    /// the part separately: the batch was evicted, or decoding failed and each caller needs its own error.
    fn get_batch(
        &mut self,
        batch_index: usize,
        max_window_bytes: usize,
        open: impl FnOnce() -> Result<PartBatchIterator>,
    ) -> Option<Option<Batch>> {
        if self.has_failed {
            return None;
        }
        let window_index = batch_index.checked_sub(self.first_batch_index)?;
        if window_index < self.window.len() || self.has_ended {
            return Some(self.window.get(window_index).cloned());
        }
        self.has_failed = true;
        let mut rows = self.rows.take().or_else(|| open().ok())?;
        let next = rows.next().transpose().ok()?.map(|rows| rows.batch);
        self.has_failed = false;
        self.has_ended = next.is_none();
        self.rows = next.is_some().then_some(rows);
        self.window_bytes += next.as_ref().map_or(0, Batch::get_size_bytes);
        self.window.extend(next.clone());
        while self.window_bytes > max_window_bytes
            && let Some(oldest) = self.window.pop_front()
        {
            self.first_batch_index += 1;
            self.window_bytes -= oldest.get_size_bytes();
        }
        Some(next)
    }
}

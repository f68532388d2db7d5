//! Finds, from hashes alone, the rows of each side that have no equal on the other.
//!
//! Two copies of a table are mostly in the same order, so both are scanned together and runs of equal hashes match at
//! once. Out-of-order rows are kept in a hash map; those that exceed its budget go to an external sort.

use anyhow::Result;
use foldhash::HashMap;

use super::{
    RowSource,
    external_sort::{ExternalSorter, SortedRecords, merge_join},
    row_source::{RowLocator, build_locator, hash_to_u64_pair},
};
use crate::{
    runtime::{self, Context, ProgressTracker},
    transform::RowHash,
};

/// The memory per pending row, including the hash map's unused capacity during a resize.
const PENDING_ROW_BYTES: usize = 80;

pub struct UnmatchedRows {
    /// For each side, `[locator, hash_low, hash_high]` in locator order.
    pub rows: [SortedRecords<3>; 2],
    /// How many pairs of rows were equal.
    pub matched_count: u64,
}

struct HashCursor<'a> {
    chunks: &'a mut dyn Iterator<Item = Result<Vec<RowHash>>>,
    progress_bar: &'a dyn ProgressTracker,
    read_chunk_count: usize,
    hashes: Vec<RowHash>,
    row_index: usize,
    pending_rows: HashMap<RowHash, RowLocator>,
    max_pending_rows: usize,
    /// `[hash_low, hash_high, locator]`
    overflow: ExternalSorter<3>,
}

/// `budget_bytes` applies to each sorter and hash map separately.
pub fn find_unmatched_rows(
    context: Context,
    [old, new]: [&dyn RowSource; 2],
    budget_bytes: usize,
    progress_bar: &dyn ProgressTracker,
) -> Result<UnmatchedRows> {
    // If the memory allows only one reader, this is 0, and both sides are read on the calling thread.
    let thread_count = context.get_worker_count(old.estimate_reader_bytes().max(new.estimate_reader_bytes())) / 2;
    let (overflow, mut matched_count) = read_ahead(old, thread_count, |old| {
        read_ahead(new, thread_count, |new| {
            let check_cancellation = |chunk| context.cancellation.fail_if_cancelled().and(chunk);
            let mut old_chunks = old.map(check_cancellation);
            let mut new_chunks = new.map(check_cancellation);
            let mut old = HashCursor::new(&mut old_chunks, budget_bytes, progress_bar);
            let mut new = HashCursor::new(&mut new_chunks, budget_bytes, progress_bar);
            let matched_count = match_equal_hashes(&mut old, &mut new)?;
            Ok(([old.finish()?, new.finish()?], matched_count))
        })
    })?;
    let mut rows = [ExternalSorter::new(budget_bytes), ExternalSorter::new(budget_bytes)];
    for pair in merge_join(&overflow, 2) {
        let (side, [low, high, locator]) = match pair? {
            [Some(record), None] => (0, record.key),
            [None, Some(record)] => (1, record.key),
            _ => {
                matched_count += 1;
                continue;
            }
        };
        rows[side].push([locator, low, high], |_| ())?;
    }
    let [old, new] = rows;
    Ok(UnmatchedRows { rows: [old.finish()?, new.finish()?], matched_count })
}

fn read_ahead<R>(
    row_source: &dyn RowSource,
    thread_count: usize,
    consume: impl FnOnce(&mut dyn Iterator<Item = Result<Vec<RowHash>>>) -> Result<R>,
) -> Result<R> {
    match row_source.count_chunks() {
        chunk_count if chunk_count <= 1 || thread_count == 0 => {
            consume(&mut (0..chunk_count).map(|chunk_index| row_source.read_hashes(chunk_index)))
        }
        _ => runtime::run_pipeline(|send| row_source.for_each_chunk(thread_count, send), consume),
    }
}

fn match_equal_hashes(old: &mut HashCursor, new: &mut HashCursor) -> Result<u64> {
    let mut matched_count = 0;
    loop {
        let old_hash = old.peek_hash()?;
        let new_hash = new.peek_hash()?;
        let run_length = old.hashes[old.row_index..]
            .iter()
            .zip(&new.hashes[new.row_index..])
            .take_while(|(old_hash, new_hash)| old_hash == new_hash)
            .count();
        // If a row matches a pending row of the opposite side, its side is behind, so only that side advances.
        let (old_step, new_step) = if run_length > 0 {
            (run_length, run_length)
        } else if old_hash.is_some_and(|old_hash| new.pending_rows.remove(&old_hash).is_some()) {
            (1, 0)
        } else if new_hash.is_some_and(|new_hash| old.pending_rows.remove(&new_hash).is_some()) {
            (0, 1)
        } else if old_hash.is_none() && new_hash.is_none() {
            return Ok(matched_count);
        } else {
            old.defer_current_row()?;
            new.defer_current_row()?;
            continue;
        };
        old.row_index += old_step;
        new.row_index += new_step;
        matched_count += old_step.max(new_step) as u64;
    }
}

impl<'a> HashCursor<'a> {
    fn new(
        chunks: &'a mut dyn Iterator<Item = Result<Vec<RowHash>>>,
        budget_bytes: usize,
        progress_bar: &'a dyn ProgressTracker,
    ) -> Self {
        let max_pending_rows = budget_bytes / PENDING_ROW_BYTES;
        let overflow = ExternalSorter::new(budget_bytes);
        Self {
            chunks,
            progress_bar,
            read_chunk_count: 0,
            hashes: Vec::new(),
            row_index: 0,
            pending_rows: HashMap::default(),
            max_pending_rows,
            overflow,
        }
    }

    fn peek_hash(&mut self) -> Result<Option<RowHash>> {
        while self.row_index == self.hashes.len() {
            // Free the previous chunk before reading the next.
            self.hashes = Vec::new();
            self.row_index = 0;
            let Some(hashes) = self.chunks.next() else { break };
            self.hashes = hashes?;
            self.read_chunk_count += 1;
            self.progress_bar.add_rows(self.hashes.len() as u64);
        }
        Ok(self.hashes.get(self.row_index).copied())
    }

    /// Moves the current row, if there is one, to the pending rows.
    fn defer_current_row(&mut self) -> Result<()> {
        let Some(&hash) = self.hashes.get(self.row_index) else { return Ok(()) };
        if let Some(duplicate_locator) =
            self.pending_rows.insert(hash, build_locator(self.read_chunk_count - 1, self.row_index))
        {
            push_hash(&mut self.overflow, hash, duplicate_locator)?;
        }
        self.row_index += 1;
        if self.pending_rows.len() > self.max_pending_rows { self.spill_pending_rows() } else { Ok(()) }
    }

    fn spill_pending_rows(&mut self) -> Result<()> {
        self.pending_rows.drain().try_for_each(|(hash, locator)| push_hash(&mut self.overflow, hash, locator))
    }

    fn finish(mut self) -> Result<SortedRecords<3>> {
        self.spill_pending_rows()?;
        self.overflow.finish()
    }
}

pub fn push_hash(sorter: &mut ExternalSorter<3>, hash: RowHash, locator: RowLocator) -> Result<()> {
    let [low, high] = hash_to_u64_pair(hash);
    sorter.push([low, high, locator], |_| ())
}

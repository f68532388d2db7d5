//! The diff: which rows were inserted, updated and deleted, in bounded memory however many they are.

use std::sync::{Mutex, PoisonError};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    DiffRow, RowSource,
    external_sort::{ExternalSorter, SortRecord, SortedRecords, merge_join},
    hash_anti_join, row_codec,
    row_source::{hash_to_u64_pair, split_locator, u64_pair_to_hash},
};
use crate::{
    batch::Batch,
    bundle::delta::TableDelta,
    error::ensure,
    runtime::{self, Context, MemoryShare, ProgressTracker},
    transform::{RowHash, RowHasher},
    value::{Value, decimal::POWERS_OF_TEN},
};

/// The number of rows with each kind of change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ChangeCounts {
    /// Rows that exist only in the new state.
    pub inserted: u64,
    /// Rows whose key exists in both states, with different values.
    pub updated: u64,
    /// Rows that exist only in the old state.
    pub deleted: u64,
    /// Rows that are equal in both states.
    pub unchanged: u64,
}

impl ChangeCounts {
    /// The sum of the inserted, updated and deleted rows.
    pub fn count_changes(self) -> u64 {
        self.inserted.saturating_add(self.updated).saturating_add(self.deleted)
    }
}

impl From<&TableDelta> for ChangeCounts {
    fn from(
        &TableDelta { inserted_count: inserted, updated_count: updated, deleted_count: deleted, ref new, .. }: &TableDelta,
    ) -> Self {
        Self { inserted, updated, deleted, unchanged: new.row_count.saturating_sub(inserted).saturating_sub(updated) }
    }
}

impl std::iter::Sum for ChangeCounts {
    fn sum<I: Iterator<Item = Self>>(items: I) -> Self {
        items.fold(Self::default(), |sum, counts| Self {
            inserted: sum.inserted + counts.inserted,
            updated: sum.updated + counts.updated,
            deleted: sum.deleted + counts.deleted,
            unchanged: sum.unchanged + counts.unchanged,
        })
    }
}

/// An update has both rows.
#[derive(Clone, Debug)]
pub struct RowChange {
    pub old: Option<DiffRow>,
    pub new: Option<DiffRow>,
}

/// A row source, and the indexes of its key columns. Without a key, rows are compared as a multiset.
pub type KeyedRowSource<'a> = (&'a dyn RowSource, &'a [usize]);

pub struct KeyedDiff {
    pub counts: ChangeCounts,
    /// Sorted by `[prefix, prefix, key_hash_low, key_hash_high, locator]`. A payload is the encoded row and its hash.
    rows: [SortedRecords<5>; 2],
}

impl KeyedDiff {
    /// `progress_bar` counts the rows of both sides.
    pub fn compute(
        context: Context,
        old: KeyedRowSource,
        new: KeyedRowSource,
        progress_bar: &dyn ProgressTracker,
    ) -> Result<Self> {
        let unmatched =
            hash_anti_join::find_unmatched_rows(context, [old.0, new.0], get_sorter_budget(context), progress_bar)?;
        let [old_locators, new_locators] = unmatched.rows;
        let rows = [sort_by_key(context, old, 0, old_locators)?, sort_by_key(context, new, 1, new_locators)?];
        let mut counts = ChangeCounts { unchanged: unmatched.matched_count, ..ChangeCounts::default() };
        for pair in merge_join(&rows, 4) {
            match pair? {
                [None, _] => counts.inserted += 1,
                [_, None] => counts.deleted += 1,
                _ => counts.updated += 1,
            }
        }
        Ok(Self { counts, rows })
    }

    /// Returns the changes in approximate key order.
    pub fn iter_changes(&self) -> impl Iterator<Item = Result<RowChange>> + Send {
        let row = |SortRecord { key, mut payload }: SortRecord<5>| {
            let hash = payload.last_chunk().copied().unwrap_or_default();
            payload.truncate(payload.len() - size_of::<RowHash>());
            DiffRow { locator: key[4], hash, encoded: payload }
        };
        merge_join(&self.rows, 4)
            .map(move |pair| pair.map(|[old, new]| RowChange { old: old.map(row), new: new.map(row) }))
    }

    pub fn iter_old_rows(&self) -> impl Iterator<Item = Result<DiffRow>> + Send {
        self.iter_changes().filter_map(|change| change.map(|change| change.old).transpose())
    }

    pub fn iter_new_rows(&self) -> impl Iterator<Item = Result<DiffRow>> + Send {
        self.iter_changes().filter_map(|change| change.map(|change| change.new).transpose())
    }
}

pub fn get_sorter_budget(context: Context) -> usize {
    context.memory.get_share_bytes(MemoryShare::Sorter)
}

/// Fetches the rows at `locators`, and sorts them by key for the merge join.
fn sort_by_key(
    context: Context,
    (rows, key): KeyedRowSource,
    side: u64,
    locators: SortedRecords<3>,
) -> Result<SortedRecords<5>> {
    let sorter = Mutex::new(ExternalSorter::new(get_sorter_budget(context)));
    let locators = Mutex::new(locators.read_records().peekable());
    let take_next_chunk = || -> Result<Vec<[u64; 3]>> {
        let mut locators = locators.lock().unwrap_or_else(PoisonError::into_inner);
        let mut requested = Vec::from_iter(locators.next().transpose()?.map(|first| first.key));
        let chunk_index = requested.first().map(|first| split_locator(first[0]).0);
        let is_in_chunk = |next: &Result<SortRecord<3>>| {
            next.as_ref().is_ok_and(|next| Some(split_locator(next.key[0]).0) == chunk_index)
        };
        while let Some(next) = locators.next_if(is_in_chunk) {
            requested.push(next?.key);
        }
        Ok(requested)
    };
    let fetch_chunk = |requested: &[[u64; 3]]| {
        context.cancellation.fail_if_cancelled()?;
        let row_indexes: Vec<_> = requested.iter().map(|row| split_locator(row[0]).1).collect();
        let mut hasher = RowHasher::new(rows.get_columns(), key.iter().copied());
        let mut remaining = requested.iter();
        rows.fetch_rows(split_locator(requested[0][0]).0, &row_indexes, &mut |batch| {
            let keys = if key.is_empty() { Vec::new() } else { hasher.hash(&batch) };
            let mut sorter = sorter.lock().unwrap_or_else(PoisonError::into_inner);
            for (row, &[locator, low, high]) in (0..batch.row_count).zip(remaining.by_ref()) {
                let [first, second] = compute_sort_prefix(&batch, key, row);
                let [key_low, key_high] = keys.get(row).map_or([side, 0], |&key| hash_to_u64_pair(key));
                sorter.push([first, second, key_low, key_high, locator], |buffer| {
                    batch.iter_row(row).for_each(|value| row_codec::encode_value(buffer, value));
                    buffer.extend(u64_pair_to_hash([low, high]));
                })?;
            }
            Ok(())
        })?;
        ensure!(
            remaining.len() == 0,
            Internal,
            "chunk {} returned {} rows on the second read; expected {}",
            split_locator(requested[0][0]).0,
            requested.len() - remaining.len(),
            requested.len()
        );
        Ok(())
    };
    let thread_count = context.get_worker_count(rows.estimate_reader_bytes());
    runtime::map_in_parallel(thread_count, &vec![(); rows.count_chunks()], |()| match take_next_chunk()?.as_slice() {
        [] => Ok(()),
        requested => fetch_chunk(requested),
    })?;
    sorter.into_inner().unwrap_or_else(PoisonError::into_inner).finish()
}

/// A sort prefix that preserves the order of most keys, so that reports are sorted and indexes are accessed
/// sequentially. Keys with equal hashes must have equal prefixes.
fn compute_sort_prefix(batch: &Batch, key: &[usize], row: usize) -> [u64; 2] {
    let rank_bytes = |bytes: &[u8]| {
        let mut first = [b' '; 16];
        first.iter_mut().zip(bytes).for_each(|(prefix_byte, &byte)| *prefix_byte = byte);
        u128::from_be_bytes(first)
    };
    let rank_integer = |number: Option<i64>| number.map_or(0, |number| u128::from(number as u64 ^ 1 << 63) << 64);
    let rank = |&index: &usize| match batch.columns[index].get(row) {
        Value::Bool(boolean) => rank_integer(Some(boolean.into())),
        Value::Int(integer) => rank_integer(Some(integer)),
        Value::Decimal(unscaled_value, scale) => {
            rank_integer((unscaled_value / POWERS_OF_TEN[usize::from(scale)]).try_into().ok())
        }
        Value::Number(digits) => rank_integer(digits.split('.').next().and_then(|digits| digits.parse().ok())),
        Value::Text(text) => rank_bytes(text.as_bytes()),
        Value::RawText(bytes) | Value::Bytes(bytes) => rank_bytes(bytes),
        Value::Uuid(bytes) => rank_bytes(&bytes),
        value => rank_integer(value.to_timestamp().map(|timestamp| timestamp.seconds)),
    };
    match key {
        [] => [0, 0],
        [column_index] => [(rank(column_index) >> 64) as u64, rank(column_index) as u64],
        [first, second, ..] => [(rank(first) >> 64) as u64, (rank(second) >> 64) as u64],
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::{
        diff::RowSpool,
        runtime::{MemoryBudget, NoProgress},
        schema::{Column, LogicalType},
        value::property_test::build_config,
    };

    /// The rows are wide enough that a few hundred fill several chunks.
    fn build_spool(rows: &[(i64, i64)]) -> RowSpool {
        let columns = [LogicalType::INT64, LogicalType::INT64, LogicalType::TEXT]
            .map(|logical_type| Column::new("c", logical_type));
        let mut spool = RowSpool::new(columns.to_vec());
        let filler = "x".repeat(12_000);
        for chunk in rows.chunks(50) {
            let values = chunk.iter().map(|&(key, value)| [Value::Int(key), Value::Int(value), Value::Text(&filler)]);
            let batch = Batch::from_rows(&columns, values).unwrap();
            spool.push(&batch, &RowHasher::new(&columns, 0..2).hash(&batch)).unwrap();
        }
        spool
    }

    fn assert_diff_is_correct(old: &[(i64, i64)], new: &[(i64, i64)], key: &[usize], memory_bytes: usize) {
        let context = Context {
            jobs: 3,
            memory: MemoryBudget::new(memory_bytes),
            progress: &NoProgress,
            cancellation: &Default::default(),
        };
        let diff =
            KeyedDiff::compute(context, (&build_spool(old), key), (&build_spool(new), key), &NoProgress).unwrap();
        let mut surplus = BTreeMap::new();
        old.iter().for_each(|&row| *surplus.entry(row).or_insert(0_i64) += 1);
        new.iter().for_each(|&row| *surplus.entry(row).or_insert(0) -= 1);
        let ChangeCounts { inserted, updated, deleted, unchanged } = diff.counts;
        assert_eq!(inserted + 2 * updated + deleted, surplus.values().map(|count| count.unsigned_abs()).sum::<u64>());
        assert_eq!(unchanged + updated + deleted, old.len() as u64);
        let shared = old.iter().filter(|a| new.iter().any(|b| a.0 == b.0 && a.1 != b.1)).count();
        assert_eq!(updated, if key.is_empty() { 0 } else { shared as u64 });
        for (rows, step) in [(diff.iter_old_rows().collect::<Vec<_>>(), -1), (diff.iter_new_rows().collect(), 1)] {
            for row in rows {
                let row = row.unwrap();
                let [Value::Int(id), Value::Int(value), _] = row.decode_values()[..] else {
                    panic!("{:?}", row.locator)
                };
                *surplus.get_mut(&(id, value)).unwrap() += step;
            }
        }
        assert!(surplus.values().all(|&count| count == 0));
    }

    /// Generates a value for each of 450 ids, or `None` for a missing row.
    fn generate_values() -> impl Strategy<Value = Vec<Option<bool>>> {
        vec(proptest::option::weighted(0.9, proptest::bool::weighted(0.1)), 450)
    }

    /// Without a key, ids repeat, so that there are duplicate rows.
    fn build_rows(values: &[Option<bool>], has_key: bool) -> Vec<(i64, i64)> {
        let to_id = |index: i64| if has_key { index - 9 } else { index / 4 };
        (0..).zip(values).filter_map(|(index, value)| Some((to_id(index), i64::from((*value)?)))).collect()
    }

    proptest! {
        #![proptest_config(build_config(1))]

        #[test]
        fn diff_is_correct_for_any_row_order_and_memory_budget(
            old_values in generate_values(),
            new_values in generate_values(),
            ranks in vec(any::<u16>(), 450),
        ) {
            for key in [&[0_usize][..], &[]] {
                let old = build_rows(&old_values, !key.is_empty());
                let new = build_rows(&new_values, !key.is_empty());
                let mut rotated = new.clone();
                rotated.rotate_left(new.len() / 6);
                let ranked: BTreeSet<_> = ranks.iter().zip(0..).zip(&new).collect();
                let shuffled = ranked.into_iter().map(|(_, &row)| row).collect();
                for new in [new, rotated, shuffled] {
                    assert_diff_is_correct(&old, &new, key, 20_000);
                    assert_diff_is_correct(&old, &new, key, 1 << 28);
                }
            }
        }
    }
}

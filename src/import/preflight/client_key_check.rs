//! Checks unique keys and foreign keys on the client, from the bundle alone and in bounded memory.
//! `false` means only that the server must check: the server's equality may differ from hash equality.

use std::{
    collections::BTreeSet,
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anyhow::Result;

use super::key_set::{KEY_BYTES, KeySet, mix_key};
use crate::{
    batch::Batch,
    import::{part_cache::SharedPartReader, row_reader::MappedRowReader, table_mapping::TableMapping},
    mapping::ColumnMapping,
    runtime::{self, Context, MemoryShare},
    schema::{Column, LogicalType},
    transform::RowHasher,
    value::Value,
};

/// Keys that do not fit in memory are partitioned by hash, and checked in at most this many passes.
const MAX_PASS_COUNT: u64 = 8;
/// A set exceeds the larger of this and a quarter of the memory only to stay within `MAX_PASS_COUNT`.
const DEFAULT_SET_BYTES: u64 = 128 << 20;

/// The key columns of a loaded table. A row with a NULL in any of them normally has no key.
pub struct KeyColumns<'a> {
    pub table_mapping: &'a TableMapping<'a>,
    pub mapping: ColumnMapping,
    pub rejected_rows: BTreeSet<u64>,
}

pub struct ClientKeyChecker<'a> {
    pub context: Context<'a>,
    pub part_reader: &'a SharedPartReader<'a>,
}

impl ClientKeyChecker<'_> {
    /// If `nulls_equal`, keys that contain NULL are compared too.
    pub fn is_unique(&self, keys: &KeyColumns, nulls_equal: bool) -> Result<bool> {
        let is_packed = !nulls_equal && can_pack_keys(&[keys]);
        let Some(pass_count) = self.count_passes(keys, is_packed) else { return Ok(false) };
        for pass in 0..pass_count {
            if !self.collect_keys(keys, is_packed, nulls_equal, (pass, pass_count))?.1 {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// For each of `children`, whether all its keys are among the parent's.
    pub fn check_parents_exist(&self, parent: &KeyColumns, children: &[KeyColumns]) -> Result<Vec<bool>> {
        let is_packed = can_pack_keys(&children.iter().chain([parent]).collect::<Vec<_>>());
        let Some(pass_count) = self.count_passes(parent, is_packed) else { return Ok(vec![false; children.len()]) };
        let mut proven = vec![true; children.len()];
        for pass in 0..pass_count {
            let (parents, _) = self.collect_keys(parent, is_packed, false, (pass, pass_count))?;
            for (child, proven) in children.iter().zip(&mut proven).filter(|(_, proven)| **proven) {
                *proven = self.scan_keys(child, is_packed, false, (pass, pass_count), |mut keys| {
                    keys.dedup();
                    keys.iter().all(|&key| parents.contains(key))
                })?;
            }
        }
        Ok(proven)
    }

    /// Builds a bitmap, if the key is one integer and the bitmap is smaller than a hash set.
    fn build_bitmap(&self, keys: &KeyColumns, is_packed: bool) -> Option<KeySet> {
        let [column] = &keys.mapping.columns[..] else { return None };
        if !is_packed {
            return None;
        }
        let entry = keys.table_mapping.entry;
        let max_bytes = entry
            .row_count
            .saturating_mul(KEY_BYTES)
            .min(self.context.memory.get_share_bytes(MemoryShare::MaxKeySet) as u64);
        KeySet::new_bitmap(entry.statistics[column.source_index].integer_digits, max_bytes)
    }

    fn count_passes(&self, keys: &KeyColumns, is_packed: bool) -> Option<u64> {
        if self.build_bitmap(keys, is_packed).is_some() {
            return Some(1);
        }
        let bytes = keys.table_mapping.entry.row_count.saturating_mul(KEY_BYTES);
        let min_pass_count = bytes.div_ceil(self.context.memory.get_share_bytes(MemoryShare::MaxKeySet) as u64).max(1);
        let default_pass_count = bytes
            .div_ceil(DEFAULT_SET_BYTES.max(self.context.memory.get_share_bytes(MemoryShare::PreferredKeySet) as u64));
        (min_pass_count <= MAX_PASS_COUNT).then(|| default_pass_count.clamp(min_pass_count, MAX_PASS_COUNT))
    }

    /// Returns the keys of one pass, and whether they are all distinct.
    fn collect_keys(
        &self,
        keys: &KeyColumns,
        is_packed: bool,
        with_nulls: bool,
        pass: (u64, u64),
    ) -> Result<(KeySet, bool)> {
        let entry = keys.table_mapping.entry;
        let keys_per_pass = (entry.row_count / pass.1) as usize;
        let digit_count =
            keys.mapping.columns.iter().map(|column| entry.statistics[column.source_index].integer_digits).max();
        let build_narrow_set = || if is_packed { KeySet::new_narrow(digit_count?, keys_per_pass) } else { None };
        let set = self
            .build_bitmap(keys, is_packed)
            .or_else(build_narrow_set)
            .unwrap_or_else(|| KeySet::new_hashed(keys_per_pass));
        let set = Mutex::new(set);
        let is_unique = AtomicBool::new(true);
        let is_scan_complete = self.scan_keys(keys, is_packed, with_nulls, pass, |keys| {
            let mut set = set.lock().unwrap_or_else(PoisonError::into_inner);
            let duplicate_count = keys.into_iter().filter(|&key| !set.insert(key)).count();
            is_unique.fetch_and(duplicate_count == 0, Relaxed);
            true
        })?;
        Ok((set.into_inner().unwrap_or_else(PoisonError::into_inner), is_scan_complete && is_unique.into_inner()))
    }

    /// Whether `predicate` returns true for this pass's keys in every batch.
    fn scan_keys(
        &self,
        keys: &KeyColumns,
        is_packed: bool,
        with_nulls: bool,
        (pass, pass_count): (u64, u64),
        predicate: impl Fn(Vec<u128>) -> bool + Sync,
    ) -> Result<bool> {
        let reader = MappedRowReader {
            part_reader: self.part_reader,
            table_mapping: keys.table_mapping,
            mapping: &keys.mapping,
            rejected_rows: &keys.rejected_rows,
        };
        let columns = reader.get_target_columns();
        let is_satisfied = AtomicBool::new(true);
        let part_indexes: Vec<_> = (0..keys.table_mapping.entry.parts.len()).collect();
        let thread_count = self.context.get_worker_count(2 * self.part_reader.bundle.reader_bytes());
        runtime::map_in_parallel(thread_count, &part_indexes, |&part_index| {
            let mut hasher = RowHasher::for_all_columns(&columns);
            for rows in reader.read_part(part_index).take_while(|_| is_satisfied.load(Relaxed)) {
                let batch =
                    keys.mapping.convert_batch(&rows?.batch, &mut |_, _, _| is_satisfied.store(false, Relaxed))?.batch;
                let mut keys = if is_packed {
                    pack_keys(&batch)
                } else {
                    hasher.hash(&batch).into_iter().map(u128::from_le_bytes).collect()
                };
                if !with_nulls && batch.columns.iter().any(|column_array| column_array.array().null_count() > 0) {
                    let mut rows = 0..;
                    keys.retain(|_| {
                        rows.next().is_some_and(|row_index| !batch.iter_row(row_index).any(Value::is_null))
                    });
                }
                if pass_count > 1 {
                    keys.retain(|&key| (mix_key(key) >> 32) % pass_count == pass);
                }
                is_satisfied.fetch_and(predicate(keys), Relaxed);
            }
            Ok(())
        })?;
        Ok(is_satisfied.into_inner())
    }
}

/// Whether every key consists of one or two integers, which are packed instead of hashed.
fn can_pack_keys(key_columns: &[&KeyColumns]) -> bool {
    let is_integer = |column: &Column| matches!(column.logical_type, LogicalType::Int { .. });
    key_columns.iter().all(|keys| {
        let is_packable = |mapped: &crate::mapping::columns::MappedColumn| {
            is_integer(&keys.table_mapping.table.columns[mapped.target_index])
                && !keys.table_mapping.entry.statistics[mapped.source_index].has_overflow_values
                && is_integer(&keys.table_mapping.entry.columns()[mapped.source_index])
        };
        keys.mapping.columns.len() <= 2 && keys.mapping.columns.iter().all(is_packable)
    })
}

fn pack_keys(batch: &Batch) -> Vec<u128> {
    let mut keys = vec![0_u128; batch.row_count];
    for column_array in &batch.columns {
        column_array.for_each(0..batch.row_count, |row_index, value| {
            if let Value::Int(number) = value {
                keys[row_index] = keys[row_index] << 64 | u128::from(number as u64);
            }
        });
    }
    keys
}

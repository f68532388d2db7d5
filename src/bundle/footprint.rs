//! Memory use that no option can reduce: table definitions, and copies of a very large value.

use anyhow::Result;
use bytesize::ByteSize;

use crate::{
    error::ensure,
    runtime::{MemoryBudget, format_thousands, process_hooks},
    schema::{Column, Table},
};

/// The size of a table's names, keys and part, in its entry and in the manifest's JSON.
const TABLE_BYTES: usize = 3 << 10;
/// The size of a column's names and statistics, in its entry and in the manifest's JSON.
const COLUMN_BYTES: usize = size_of::<Column>() + 512;
/// The baseline memory of the process, with one reader of small tables.
const BASE_BYTES: usize = 16 << 20;

pub fn estimate_definition_bytes<'a>(tables: impl IntoIterator<Item = &'a Table>) -> usize {
    tables.into_iter().map(|table| TABLE_BYTES + table.columns.len() * COLUMN_BYTES).sum()
}

/// Fails if `definition_bytes` do not fit in `budget`. The hint gives a sufficient `--memory`.
pub fn check_memory(definition_bytes: usize, table_count: usize, budget: MemoryBudget) -> Result<()> {
    let memory_bytes = budget.total_bytes();
    let required_bytes = definition_bytes + BASE_BYTES;
    ensure!(
        required_bytes <= memory_bytes,
        LimitExceeded,
        "the definitions of {} tables do not fit --memory {}",
        format_thousands(table_count as u64),
        ByteSize(memory_bytes as u64).display().si();
        hint = format!("use --memory {}MB or more", required_bytes.div_ceil(1_000_000).next_multiple_of(16))
    );
    Ok(())
}

/// Disables the allocator's purge delay, which would keep each freed copy of a large value resident.
pub fn release_freed_memory_promptly() {
    process_hooks::disable_purge_delay();
}

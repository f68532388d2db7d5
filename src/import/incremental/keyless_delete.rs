//! Deletes rows from a table without a key. No portable statement deletes just one of two equal rows, so all rows that
//! the server treats as equal are deleted, and those that must remain are reinserted.

use anyhow::Result;

use super::staging_table::{RowOperation, StagingTable};
use crate::{
    diff::{KeyedDiff, RowSpool, keys, row_codec},
    engine::Target,
    error::bail,
    runtime::{Context, NoProgress, format_count},
};

/// Returns a diff whose old rows must be reinserted, with the columns at `payload_columns`. `source_diff` is the diff whose old rows
/// are staged as deletes.
pub fn find_duplicates_to_reinsert(
    context: Context,
    target: &mut dyn Target,
    staging_table: &StagingTable,
    source_diff: &KeyedDiff,
    payload_columns: &[usize],
) -> Result<KeyedDiff> {
    let target_table = staging_table.target_table;
    let columns = &target_table.get_projection().columns;
    let mut hasher = target_table.get_projection().create_hasher();
    let delete_condition =
        staging_table.build_staged_condition(&staging_table.target_qualifier, &[RowOperation::Delete]);
    let matched_rows = target_table.spool_rows(
        target,
        [&target_table.list_mapped_columns(), payload_columns],
        Some(&delete_condition),
        |rows, _| Ok(hasher.hash(rows)),
    )?;
    let mut rows_to_delete = RowSpool::new(columns.clone());
    for batch in row_codec::decode_batches(columns, source_diff.iter_old_rows().map(|row| Ok(row?.encoded))) {
        let batch = batch?;
        rows_to_delete.push(&batch, &hasher.hash(&batch))?;
    }
    let diff = KeyedDiff::compute(context, (&matched_rows, &[]), (&rows_to_delete, &[]), &NoProgress)?;
    if let Some(missing) = diff.iter_new_rows().next() {
        let rows = format_count(diff.counts.inserted, "row");
        let example = keys::format_key(columns, missing?.decode_values());
        bail!(BaseMismatch, "the table lacks {rows} that should be deleted, such as {example}");
    }
    Ok(diff)
}

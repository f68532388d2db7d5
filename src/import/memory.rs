//! Divides `--memory` among the targets of an import.

use anyhow::Result;

use super::{ImportMode, ImportTarget};
use crate::{
    bundle::{Bundle, BundleKind, BundleTable, footprint},
    runtime::{Context, MemoryShare},
};

/// Each running target has a definition in its catalog, its column mapping and its plan, and reads the catalog again.
const DEFINITION_COPIES_PER_TARGET: usize = 4;
/// Append, sync, history and deltas also have a staging table's definition and a projection.
const INCREMENTAL_DEFINITION_COPIES_PER_TARGET: usize = 6;
/// A table's entry in the result, which is kept for every target.
const REPORT_BYTES_PER_TABLE: usize = 1 << 10;

pub struct MemoryPlan {
    /// For the decoded batches that targets share.
    pub shared_bytes: usize,
    pub concurrent_target_count: usize,
    /// For the rows of each running target.
    pub bytes_per_target: usize,
}

impl MemoryPlan {
    /// Fails if the definitions of the `imported_tables` tables cannot fit, even with one target at a time.
    pub fn new(
        context: Context,
        bundle: &Bundle,
        imported_tables: &[&BundleTable],
        targets: &[ImportTarget],
    ) -> Result<Self> {
        let target_count = targets.len();
        let is_bulk =
            |target: &ImportTarget| matches!(target.options.settings.mode(), ImportMode::Insert | ImportMode::Replace);
        let copy_count = if bundle.manifest.kind == BundleKind::Full && targets.iter().all(is_bulk) {
            DEFINITION_COPIES_PER_TARGET
        } else {
            INCREMENTAL_DEFINITION_COPIES_PER_TARGET
        };
        let manifest_bytes =
            footprint::estimate_definition_bytes(bundle.manifest.tables.iter().map(|entry| &entry.table));
        let fixed_bytes = manifest_bytes + imported_tables.len() * target_count * REPORT_BYTES_PER_TABLE;
        let plan_bytes =
            footprint::estimate_definition_bytes(imported_tables.iter().map(|entry| &entry.table)) * copy_count;
        footprint::check_memory(fixed_bytes + plan_bytes, imported_tables.len(), context.memory)?;
        let available = context.memory.without_bytes(fixed_bytes);
        // As in `Context::get_worker_count`, reserve half of a reader's size again for the target's other work.
        let target_bytes = plan_bytes.saturating_add(bundle.reader_bytes().saturating_mul(3) / 2);
        let concurrent_target_count =
            (available.get_share_bytes(MemoryShare::ImportTargets) / target_bytes).clamp(1, target_count.max(1));
        if concurrent_target_count < target_count {
            context.progress.report_note(&format!(
                "loading {concurrent_target_count} of {target_count} targets at a time, to stay within --memory"
            ));
        }
        let shared_bytes =
            if concurrent_target_count > 1 { available.get_share_bytes(MemoryShare::SharedParts) } else { 0 };
        let bytes_per_target = (available.total_bytes() - shared_bytes) / concurrent_target_count - plan_bytes;
        Ok(Self { shared_bytes, concurrent_target_count, bytes_per_target })
    }
}

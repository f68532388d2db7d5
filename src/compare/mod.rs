//! Compares two bundles or databases by key, for a report or for a delta.

pub mod delta;
mod inputs;
mod options;
pub mod report;
mod scope;
mod table_pair;

use std::path::PathBuf;

use anyhow::{Context as _, Result};
pub use inputs::{CompareSnapshots, match_tables, reserve_definition_memory, swap_to_front};
pub use options::{CompareOptions, SourceSide};
use report::{ComparisonReports, HIDDEN_PLACEHOLDER, RowDifference};
pub use scope::{ComparisonScope, Exclusion, ExclusionKind, SideOrigin};
use table_pair::{TablePair, TablePairs};

use crate::{
    diff::{ChangeCounts, DecodedPartCache, KeyedDiff, RowChange, RowSource, keys::DuplicateKeys},
    runtime::{Context, MemoryShare, ProgressTracker},
};

/// The number of differences that each table may show on the terminal before the remaining quota is distributed.
const MIN_SHOWN_PER_TABLE: usize = 5;
const CELLS_PER_LINE: usize = 6;
/// Larger rows go through the spill files, so that the old row is not in memory while the new one is decoded.
const MAX_REFETCHED_ROW_BYTES: usize = 64 << 20;

/// The result of a comparison. In every array of two, OLD's item comes first.
#[derive(Debug)]
pub struct Comparison {
    /// The location or URL of each side.
    pub labels: [String; 2],
    /// What was compared, and what was excluded.
    pub scope: ComparisonScope,
    /// The tables that exist on both sides.
    pub tables: Vec<TableComparison>,
    /// The tables that exist on only one side.
    pub one_sided_tables: [Vec<String>; 2],
    /// The report files that were written.
    pub report_paths: Vec<PathBuf>,
}

/// The differences in one table.
#[derive(Debug)]
pub struct TableComparison {
    /// The table's name.
    pub name: String,
    /// The number of rows with each kind of change from OLD to NEW.
    pub counts: ChangeCounts,
    /// The names of the compared columns.
    pub columns: Vec<String>,
    /// Indexes into `columns`.
    pub key: Vec<usize>,
    /// The columns that exist on only one side.
    pub one_sided_columns: [Vec<String>; 2],
    /// The keys that belong to more than one row, on each side.
    pub duplicates: [Option<DuplicateKeys>; 2],
    /// One line for each of the first differences.
    pub sample_lines: Vec<String>,
}

impl Comparison {
    /// Sums the counts of all tables.
    pub fn get_total_counts(&self) -> ChangeCounts {
        self.tables.iter().map(|table| table.counts).sum()
    }

    /// Whether no row differs, and no table or column exists on only one side.
    pub fn is_same(&self) -> bool {
        let mut one_sided = self.tables.iter().flat_map(|table| &table.one_sided_columns).chain(&self.one_sided_tables);
        self.get_total_counts().count_changes() == 0 && one_sided.all(Vec::is_empty)
    }

    /// Lists the exclusions, the one-sided tables and columns, and the duplicate keys, one line each.
    pub fn list_notes(&self) -> Vec<String> {
        let mut notes = self.scope.describe_exclusions();
        for (side_index, name) in ["OLD", "NEW"].into_iter().enumerate() {
            let columns = |table: &TableComparison| {
                Vec::from_iter(table.one_sided_columns[side_index].iter().map(|c| format!("{}.{c}", table.name)))
            };
            let columns: Vec<_> = self.tables.iter().flat_map(columns).collect();
            for (object_kind, names) in [("Tables", &self.one_sided_tables[side_index]), ("Columns", &columns)] {
                if !names.is_empty() {
                    notes.push(format!("{object_kind} only in {name}: {}", names.join(", ")));
                }
            }
            for table in &self.tables {
                notes.extend(
                    table.duplicates[side_index]
                        .iter()
                        .map(|duplicate_keys| format!("{} in {name} has {duplicate_keys}", table.name)),
                );
            }
        }
        notes
    }
}

/// Keeps up to `options.show_count` differences for the terminal, and passes all of them to `reports`.
pub fn run(
    context: Context,
    snapshots: &CompareSnapshots,
    options: &CompareOptions,
    reports: &mut ComparisonReports,
) -> Result<Comparison> {
    let context = reserve_definition_memory(context, snapshots.bundles.each_ref())?;
    let table_pairs = TablePairs::from_snapshots(snapshots, options, &options.ignored_columns)?;
    let mut show_count = options.show_count;
    let progress_bar = table_pairs.start_progress_bar(context);
    // Each table gets its quota first, so that one table cannot use up the whole limit.
    let table_quota = MIN_SHOWN_PER_TABLE.max(show_count / 4);
    let mut tables = Vec::with_capacity(table_pairs.iter().len());
    for table_pair in table_pairs.iter() {
        context.cancellation.fail_if_cancelled()?;
        let table_pair = table_pair?;
        context.start_step(&snapshots.bundles[1].label, "compare", &table_pair.name);
        let table = compare_table(context, &table_pair, show_count, reports, &*progress_bar)
            .with_context(|| format!("cannot compare {}", table_pair.name))?;
        show_count -= table.sample_lines.len().min(table_quota);
        tables.push(table);
    }
    for table in &mut tables {
        let extra_count = table.sample_lines.len().saturating_sub(table_quota).min(show_count);
        table.sample_lines.truncate(table_quota + extra_count);
        show_count -= extra_count;
    }
    Ok(Comparison {
        labels: snapshots.bundles.each_ref().map(|bundle| bundle.label.clone()),
        scope: ComparisonScope::new(&snapshots.bundles, table_pairs.exclusions),
        tables,
        one_sided_tables: table_pairs.one_sided_tables,
        report_paths: Vec::new(),
    })
}

fn compare_table(
    context: Context,
    table_pair: &TablePair,
    show_count: usize,
    reports: &mut ComparisonReports,
    progress_bar: &dyn ProgressTracker,
) -> Result<TableComparison> {
    let layout = table_pair.build_layout();
    let (mut sides, identical_row_count) = table_pair.build_row_sources();
    let full_rows = sides.clone();
    let mut key = table_pair.key.clone();
    let carries_only_keys = reports.is_empty() && table_pair.estimate_max_row_bytes() <= MAX_REFETCHED_ROW_BYTES;
    if carries_only_keys {
        for side in sides.iter_mut() {
            side.payload_columns = side.payload_columns.select_columns(&table_pair.key);
            side.part_cache = DecodedPartCache::with_capacity(if key.is_empty() {
                0
            } else {
                context.memory.get_share_bytes(MemoryShare::PartCache)
            });
        }
        key = (0..key.len()).collect();
    }
    progress_bar.add_rows(2 * identical_row_count);
    let diff = KeyedDiff::compute(context, (&sides[0], &key), (&sides[1], &key), progress_bar)?;
    // Only a line is kept of each row, and large rows are fetched a few at a time.
    let mut sample_lines = Vec::new();
    let mut changes = diff.iter_changes().take(show_count).peekable();
    let batch_size =
        (context.memory.get_share_bytes(MemoryShare::ReportedRows) / table_pair.estimate_max_row_bytes()).max(1);
    while changes.peek().is_some() {
        let mut change_batch = changes.by_ref().take(batch_size).collect::<Result<Vec<_>>>()?;
        if carries_only_keys {
            fetch_full_rows(context, &mut change_batch, [&full_rows[0], &full_rows[1]])?;
        }
        for change in &change_batch {
            let difference = RowDifference::new(&layout, change)?;
            sample_lines.push(format!(
                "{:<9} {}",
                difference.get_change_kind(),
                difference.format_summary(CELLS_PER_LINE)
            ));
        }
    }
    if !reports.is_empty() {
        for change in diff.iter_changes() {
            context.cancellation.fail_if_cancelled()?;
            reports.add_difference(&table_pair.name, &RowDifference::new(&layout, &change?)?)?;
        }
    }
    let mut duplicates = table_pair.find_duplicate_keys(context)?;
    for (duplicate_keys, hidden) in duplicates.iter_mut().zip(&layout.hidden) {
        if let Some(duplicate_keys) = duplicate_keys
            && layout.key.iter().any(|&column_index| hidden[column_index])
        {
            duplicate_keys.example = HIDDEN_PLACEHOLDER.into();
        }
    }
    Ok(TableComparison {
        name: table_pair.name.clone(),
        counts: ChangeCounts { unchanged: diff.counts.unchanged + identical_row_count, ..diff.counts },
        columns: layout.columns.iter().map(|column| column.name.clone()).collect(),
        key: layout.key,
        one_sided_columns: table_pair.one_sided_columns.clone(),
        duplicates,
        sample_lines,
    })
}

/// Replaces the key-only rows of `changes` with full rows.
fn fetch_full_rows(context: Context, changes: &mut [RowChange], sides: [&dyn RowSource; 2]) -> Result<()> {
    let (old, new): (Vec<_>, Vec<_>) =
        changes.iter_mut().map(|change| (change.old.as_mut(), change.new.as_mut())).unzip();
    for (rows, side) in [old, new].into_iter().zip(sides) {
        let locators: Vec<_> = rows.iter().flatten().map(|row| row.locator).collect();
        rows.into_iter()
            .flatten()
            .zip(side.fetch_encoded_rows(context, &locators)?)
            .for_each(|(row, full_row)| row.encoded = full_row);
    }
    Ok(())
}

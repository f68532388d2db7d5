//! Plans an export: the snapshot, the tables, and the tasks into which large tables are split.

use std::{cmp::Reverse, collections::HashSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{ExportOptions, TableReader, table_plan};
use crate::{
    bundle::{Manifest, PartFormat, Restrictions, WrittenParts, footprint},
    engine::{Segment, Snapshot, Source},
    error::ensure,
    mapping::identifiers::find_similar_tables,
    runtime::Context,
    schema::{Origin, QualifiedName, TableSelection},
};

/// A table is split into tasks of about this size, but no smaller than `MIN_TASK_BYTES`.
const TASK_BYTES: u64 = 128 << 20;
const SMALL_TABLE_BYTES: u64 = 256 << 10;
const MAX_TASK_GROUP_SIZE: usize = 50;
const MIN_TASK_BYTES: u64 = 4 << 20;

pub struct ExportPlan {
    /// Has no tables yet.
    pub manifest: Manifest,
    pub tables: Vec<TableReader>,
    /// The largest first.
    pub tasks: Vec<ExportTask>,
    /// Whether the plan continues an interrupted export.
    pub is_resumed: bool,
    /// The estimated memory of the table definitions.
    pub definition_bytes: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ExportTask {
    #[serde(rename = "table")]
    pub table_index: usize,
    #[serde(rename = "number")]
    pub segment_index: usize,
    pub segment: Segment,
}

impl ExportPlan {
    pub fn is_small(&self, task: &ExportTask) -> bool {
        self.tables[task.table_index].get_source_table().estimated_bytes < SMALL_TABLE_BYTES
    }

    /// `pending` has task indexes. Each large task is its own group; small tasks are grouped to share round trips.
    pub fn group_small_tasks<'a>(&self, pending: &'a [usize], worker_count: usize) -> Vec<&'a [usize]> {
        let small_count = pending.iter().rev().take_while(|&&index| self.is_small(&self.tasks[index])).count();
        let (large, small) = pending.split_at(pending.len() - small_count);
        large.chunks(1).chain(small.chunks((small.len() / (4 * worker_count)).clamp(1, MAX_TASK_GROUP_SIZE))).collect()
    }

    pub fn get_restrictions(&self, options: &ExportOptions) -> Restrictions {
        let skips_columns = options.tables.values().any(|rules| !rules.skip_columns.is_empty());
        Restrictions {
            omits_data: skips_columns || !options.table_selection.to_selection().selects_all_tables(),
            has_unrecorded_sql: (options.has_masks() || skips_columns)
                && self.tables.iter().any(TableReader::has_computed_columns),
        }
    }

    /// `written` has one item for each task.
    pub fn into_manifest(self, written: Vec<WrittenParts>) -> Manifest {
        let mut tables: Vec<_> = self.tables.into_iter().map(|table| table.entry).collect();
        tables.shrink_to_fit();
        let mut written: Vec<_> = self.tasks.iter().zip(written).collect();
        written.sort_unstable_by_key(|(task, _)| (task.table_index, task.segment_index));
        written.into_iter().for_each(|(task, written)| tables[task.table_index].add_parts(written));
        Manifest { tables, ..self.manifest }
    }

    pub fn new(context: Context, source: &mut dyn Source, format: PartFormat, options: &ExportOptions) -> Result<Self> {
        let origin = source.get_origin()?;
        let snapshot =
            source.begin_snapshot(options.read_options.consistency, &options.table_selection.to_selection())?;
        let mut plan = Self::from_snapshot(context, source, snapshot, origin, format, options)?;
        let mut tasks = Vec::new();
        for (table_index, table) in plan.tables.iter().enumerate() {
            let table_bytes = table.get_source_table().estimated_bytes;
            let default_segment_count =
                table_bytes.div_ceil(TASK_BYTES).max((table_bytes / MIN_TASK_BYTES).clamp(1, context.jobs as u64));
            let segments = table.split_into_segments(source, table.segment_count.unwrap_or(default_segment_count))?;
            let task_bytes = table_bytes / segments.len() as u64;
            tasks.extend(
                segments
                    .into_iter()
                    .enumerate()
                    .map(|(segment_index, segment)| (task_bytes, ExportTask { table_index, segment_index, segment })),
            );
        }
        tasks.sort_by_key(|(task_bytes, _)| Reverse(*task_bytes));
        plan.tasks = tasks.into_iter().map(|(_, task)| task).collect();
        Ok(plan)
    }

    /// Builds a plan that has no tasks yet.
    pub fn from_snapshot(
        context: Context,
        source: &mut dyn Source,
        snapshot: Snapshot,
        origin: Origin,
        format: PartFormat,
        options: &ExportOptions,
    ) -> Result<Self> {
        let mut catalog = snapshot.catalog;
        snapshot.notes.iter().for_each(|note| context.progress.report_note(note));
        let definition_bytes = footprint::estimate_definition_bytes(&catalog.tables);
        footprint::check_memory(definition_bytes, catalog.tables.len(), context.memory)?;
        let catalog_names: Vec<_> = catalog.tables.iter().map(|table| table.name.clone()).collect();
        let tables = table_plan::build_table_readers(source, &mut catalog, options, context.progress)?;
        ensure!(
            !tables.is_empty() || options.is_for_comparison,
            NotFound, "{} has no tables that this user can see, so nothing was exported",
            origin.address; hint = "check the database name, the schema and the user's privileges"
        );
        let names: HashSet<_> = tables.iter().map(|table| &table.get_source_table().name).collect();
        let is_needed = |used_by: &[QualifiedName]| match used_by {
            [] => options.table_selection.table.is_empty(),
            dependent_tables => dependent_tables.iter().any(|dependent_table| names.contains(dependent_table)),
        };
        let similar_tables =
            find_similar_tables(names.iter().copied(), catalog_names.iter(), catalog.default_schema.as_deref());
        let mut manifest = Manifest {
            similar_tables,
            consistency: snapshot.consistency,
            position: snapshot.position,
            default_schema: catalog.default_schema,
            sequences: catalog.sequences.into_iter().filter(|sequence| is_needed(&sequence.used_by)).collect(),
            types: catalog.types.into_iter().filter(|user_type| is_needed(&user_type.used_by)).collect(),
            unexported_objects: catalog.unexported_objects,
            native: catalog.native,
            ..Manifest::new(origin, format)
        };
        let exclusions = TableSelection::new(&[], &options.table_selection.exclude);
        manifest.sequences.retain(|sequence| {
            !sequence.used_by.is_empty() || sequence.state.next.is_some() || exclusions.contains(&sequence.name)
        });
        if !options.is_for_comparison {
            let exported_tables: Vec<_> = tables.iter().map(|table| &table.entry.table).collect();
            source.check_dependencies(&exported_tables, &manifest.sequences)?;
        }
        let masked = tables
            .iter()
            .map(|table| &table.entry)
            .flat_map(|entry| entry.masks.keys().filter_map(|name| entry.table.find_column(name)));
        for identity in masked.filter_map(|column| column.identity.as_ref()) {
            let backing_sequences =
                manifest.sequences.iter_mut().filter(|candidate| identity.sequence.as_ref() == Some(&candidate.name));
            backing_sequences.for_each(|sequence| sequence.state = identity.sequence_state);
        }
        Ok(Self { manifest, tables, tasks: Vec::new(), is_resumed: false, definition_bytes })
    }
}

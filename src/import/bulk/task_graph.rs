//! Builds the task schedule for a run's pending work. Small tables are grouped to share transactions and round trips;
//! each part and index of a large table is a separate task.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Range,
};

use crate::{
    engine::DdlPhase,
    import::{
        PendingImport,
        connection::STATEMENT_BATCH_SIZE,
        journal::{
            records::PartKey,
            steps::{IndexedStep, get_restore_sql},
        },
        table_mapping::TableMapping,
    },
    runtime::{ResourceLock, Schedule},
};

const SMALL_TABLE_BYTES: u64 = 256 << 10;
const MAX_GROUP_SIZE: usize = 50;
/// Several groups per worker balance the load, so that the workers finish at about the same time.
const GROUPS_PER_WORKER: usize = 8;

pub enum LoadTask<'a> {
    /// Loads the parts in one transaction.
    Load(Vec<PartKey>),
    /// Verifies the tables at these indexes in the run.
    Verify(Range<usize>),
    Analyze(Range<usize>),
    Restore(Vec<IndexedStep<'a>>),
}

pub fn build_schedule<'a>(
    table_mappings: &[&TableMapping],
    pending: &'a PendingImport,
    worker_count: usize,
) -> Schedule<LoadTask<'a>> {
    let tables = &pending.run.tables;
    let table_bytes: Vec<u64> = table_mappings
        .iter()
        .map(|table_mapping| {
            table_mapping.entry.parts.iter().map(|part| part.decoded_bytes).fold(1, u64::saturating_add)
        })
        .collect();
    let table_groups = group_small_tables(&table_bytes, pending, worker_count);
    let group_indexes: Vec<_> = table_groups
        .iter()
        .enumerate()
        .flat_map(|(group_index, group)| group.clone().map(move |_| group_index))
        .collect();
    let mut resources: HashMap<_, _> =
        tables.iter().zip(&group_indexes).map(|(table, &group)| (&table.name, group)).collect();
    // Keyed by the table's group index; a table that is not loaded gets an index past the last group.
    let mut steps: BTreeMap<(usize, DdlPhase), Vec<IndexedStep>> = BTreeMap::new();
    for (&step_index, step) in pending.steps.iter().filter(|(_, step)| step.phase <= DdlPhase::ForeignKey) {
        for name in step.parent.iter().chain([&step.table]) {
            let next_resource = table_groups.len() + resources.len();
            resources.entry(name).or_insert(next_resource);
        }
        steps.entry((resources[&step.table], step.phase)).or_default().push((step_index, step));
    }

    let build_lock = |group_index: usize, is_shared| match table_groups.get(group_index) {
        Some(group) if tables[group.clone()].iter().any(|table| table.mutually_exclusive) => {
            ResourceLock { resource_index: usize::MAX, is_shared: false }
        }
        _ => ResourceLock { resource_index: group_index, is_shared },
    };
    let mut schedule = Schedule::default();
    let mut load_tasks = Vec::<Vec<usize>>::new();
    let mut final_tasks = Vec::<Vec<usize>>::new();
    for (group_index, group) in table_groups.iter().enumerate() {
        let weight = table_bytes[group.clone()].iter().sum::<u64>();
        let build_locks = |is_shared| vec![build_lock(group_index, is_shared)];
        let parts: Vec<_> = pending.parts.range((group.start, 0)..(group.end, 0)).copied().collect();
        let first_table = &tables[group.start];
        let dependencies: Vec<_> = first_table
            .dependencies
            .iter()
            .filter(|&&parent| parent < group.start)
            .flat_map(|&parent| load_tasks[group_indexes[parent]].clone())
            .collect();
        let parts_per_load = if group.len() > 1 || first_table.single_statement { usize::MAX } else { 1 };
        // Each part has the weight of its whole table, so it is scheduled before smaller tables.
        let loads = parts.chunks(parts_per_load).map(|parts| {
            schedule.add_task(
                LoadTask::Load(parts.to_vec()),
                weight,
                &dependencies,
                build_locks(!first_table.single_stream),
            )
        });
        let mut previous_tasks: Vec<_> = loads.collect();
        if previous_tasks.is_empty() {
            previous_tasks = dependencies;
        }
        load_tasks.push(previous_tasks.clone());
        let verify_task =
            schedule.add_task(LoadTask::Verify(group.clone()), weight / 16, &previous_tasks, build_locks(true));
        for phase in [DdlPhase::Index, DdlPhase::Key, DdlPhase::Check] {
            let Some(steps) = steps.get(&(group_index, phase)) else { continue };
            let tasks = steps.chunks(if group.len() > 1 { STATEMENT_BATCH_SIZE } else { 1 }).map(|steps| {
                let is_shared = steps.iter().all(|(_, step)| step.shared);
                schedule.add_task(
                    LoadTask::Restore(steps.to_vec()),
                    weight / 4,
                    &previous_tasks,
                    build_locks(is_shared),
                )
            });
            previous_tasks = tasks.collect();
        }
        schedule.add_task(LoadTask::Analyze(group.clone()), weight / 16, &previous_tasks, build_locks(false));
        final_tasks.push([previous_tasks, vec![verify_task]].concat());
    }
    for (&(group_index, _), steps) in steps
        .iter()
        .filter(|((group_index, phase), _)| *phase == DdlPhase::ForeignKey || *group_index >= table_groups.len())
    {
        let is_multi_table_group = table_groups.get(group_index).is_some_and(|group| group.len() > 1);
        for steps in steps.chunks(if is_multi_table_group { STATEMENT_BATCH_SIZE } else { 1 }) {
            let parents = steps.iter().filter_map(|(_, step)| step.parent.as_ref()).map(|parent| resources[parent]);
            let involved_groups: BTreeSet<_> = parents.chain([group_index]).collect();
            let dependencies: Vec<_> =
                involved_groups.iter().filter_map(|&group| final_tasks.get(group)).flatten().copied().collect();
            let has_statements = steps.iter().any(|(_, step)| !get_restore_sql(step).is_empty());
            let mut locks = Vec::new();
            let mut weight = 0;
            if has_statements {
                locks.extend(involved_groups.iter().map(|&group| build_lock(group, false)));
                weight = table_groups.get(group_index).map_or(0, |group| table_bytes[group.start] / 4);
            }
            schedule.add_task(LoadTask::Restore(steps.to_vec()), weight, &dependencies, locks);
        }
    }
    schedule
}

/// Groups adjacent small tables. A table with enforced constraints may have dependencies, so it is never grouped.
fn group_small_tables(table_bytes: &[u64], pending: &PendingImport, worker_count: usize) -> Vec<Range<usize>> {
    let is_small = |table_index: usize| {
        table_bytes[table_index] < SMALL_TABLE_BYTES && !pending.run.tables[table_index].enforces_constraints
    };
    let group_size = ((0..table_bytes.len()).filter(|&table_index| is_small(table_index)).count()
        / (worker_count * GROUPS_PER_WORKER))
        .clamp(1, MAX_GROUP_SIZE);
    let mut table_groups: Vec<Range<usize>> = Vec::new();
    for table_index in 0..table_bytes.len() {
        match table_groups.last_mut() {
            Some(group) if group.len() < group_size && is_small(group.start) && is_small(table_index) => group.end += 1,
            _ => table_groups.push(table_index..table_index + 1),
        }
    }
    table_groups
}

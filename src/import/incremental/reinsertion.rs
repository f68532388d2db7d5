//! The final fallback for a valid change: deletes each row that releases a unique value, with all rows that reference
//! it, and then inserts their new values, parents first. The remaining updates cannot conflict.

use std::collections::HashSet;

use anyhow::{Context as _, Result};

use super::{
    foreign_key_order::{ForeignKeyOrder, build_reference_condition},
    staging_table::{RowOperation, StagingTable, check_affected_rows},
};
use crate::{
    engine::Target,
    error::{bail, ensure},
    runtime::format_count,
    schema::{ForeignKeyEdge, QualifiedName},
};

const REMOVED: [RowOperation; 2] = [RowOperation::Delete, RowOperation::Reinsert];

/// Conditions on the qualifier `qualifier` that together select the rows that `apply_changes` deletes.
pub fn build_removal_conditions(staging_table: &StagingTable, qualifier: &str) -> Vec<String> {
    let deleted = (staging_table.counts.deleted > 0)
        .then(|| staging_table.build_staged_condition(qualifier, &[RowOperation::Delete]));
    deleted.into_iter().chain(build_update_conditions(staging_table, qualifier)).collect()
}

/// The conditions for the updated rows that change an indexed value that can conflict, or an identity.
fn build_update_conditions(staging_table: &StagingTable, qualifier: &str) -> Vec<String> {
    let target_table = staging_table.target_table;
    let indexes =
        target_table.table.indexes.iter().filter(|index| (index.is_unique() || index.is_non_btree) && !index.disabled);
    let indexed: Vec<_> = indexes
        .flat_map(|index| staging_table.list_index_columns(index))
        .flat_map(|column_index| staging_table.list_input_columns(column_index))
        .collect();
    let key = target_table.list_key_columns();
    let mut column_indexes = target_table.list_mapped_columns();
    column_indexes.retain(|column_index| {
        !key.contains(column_index)
            && (indexed.contains(column_index) || target_table.is_immutable_identity(*column_index))
    });
    let mut conditions = Vec::from_iter(
        (staging_table.key_update_count > 0)
            .then(|| staging_table.build_staged_condition(qualifier, &[RowOperation::UpdateKey])),
    );
    if staging_table.counts.updated > 0 && !column_indexes.is_empty() {
        let is_comparable = column_indexes
            .iter()
            .all(|&column_index| staging_table.dialect.supports_equality(&target_table.table.columns[column_index]));
        conditions.push(if is_comparable {
            staging_table.build_changed_condition(qualifier, &column_indexes)
        } else {
            staging_table.build_staged_condition(qualifier, &[RowOperation::Update])
        });
    }
    conditions
}

/// `staging_tables` has one item for each table mapping, including the tables without changes.
pub fn apply_changes(
    target: &mut dyn Target,
    staging_tables: &[Option<&StagingTable>],
    edges: &[ForeignKeyEdge],
    tables_with_triggers: &HashSet<&QualifiedName>,
) -> Result<()> {
    for staging_table in staging_tables.iter().flatten() {
        for condition in build_update_conditions(staging_table, &staging_table.target_qualifier) {
            staging_table.mark_updates_for_reinsertion(
                target,
                &[RowOperation::Update, RowOperation::UpdateKey],
                &condition,
            )?;
        }
    }
    let removed_counts = stage_referencing_rows(target, staging_tables, edges, tables_with_triggers)?;
    let has_work = |index: usize, staging_table: &StagingTable| {
        staging_table.counts.count_changes() > 0 || removed_counts[index] > 0
    };
    let staging_tables: Vec<_> = staging_tables
        .iter()
        .enumerate()
        .map(|(index, staging_table)| staging_table.filter(|staging_table| has_work(index, staging_table)))
        .collect();
    let key_order = ForeignKeyOrder::new(&staging_tables, edges);
    let ordered =
        key_order.order.iter().filter_map(|&index| Some((staging_tables[index]?, &key_order.deferred_columns[index])));
    let ordered: Vec<_> = ordered.collect();
    let describe_failure =
        |staging_table: &StagingTable| format!("cannot change {}", staging_table.target_table.table.name);

    for &(staging_table, deferred_columns) in
        ordered.iter().filter(|(_, deferred_columns)| !deferred_columns.is_empty())
    {
        staging_table
            .set_null(
                target,
                deferred_columns,
                &staging_table.build_staged_condition(&staging_table.target_qualifier, &REMOVED),
            )
            .with_context(|| describe_failure(staging_table))?;
    }
    if !key_order.has_unbroken_cycle || !replace_rows_in_all_tables(target, &ordered)? {
        for &(staging_table, _) in ordered.iter().rev() {
            staging_table
                .delete_target_rows(
                    target,
                    &staging_table.build_staged_condition(&staging_table.target_qualifier, &REMOVED),
                )
                .with_context(|| describe_failure(staging_table))?;
        }
        for &(staging_table, deferred_columns) in &ordered {
            insert_rows(target, staging_table, deferred_columns).with_context(|| describe_failure(staging_table))?;
        }
    }
    for &(staging_table, deferred_columns) in &ordered {
        update_rows(target, staging_table, deferred_columns).with_context(|| describe_failure(staging_table))?;
    }
    for &(staging_table, deferred_columns) in
        ordered.iter().filter(|(_, deferred_columns)| !deferred_columns.is_empty())
    {
        let operations = [RowOperation::Insert, RowOperation::Update, RowOperation::Reinsert];
        staging_table
            .update_target_rows(target, &operations, deferred_columns)
            .with_context(|| describe_failure(staging_table))?;
    }
    Ok(())
}

/// Marks for reinsertion every row that references a removed row, directly or transitively. Returns the count of
/// removed rows for each table.
fn stage_referencing_rows(
    target: &mut dyn Target,
    staging_tables: &[Option<&StagingTable>],
    edges: &[ForeignKeyEdge],
    tables_with_triggers: &HashSet<&QualifiedName>,
) -> Result<Vec<u64>> {
    let mut removed_counts = vec![0; staging_tables.len()];
    for (index, staging_table) in staging_tables.iter().enumerate() {
        if let Some(staging_table) = staging_table.filter(|staging_table| staging_table.counts.count_changes() > 0) {
            removed_counts[index] = staging_table.count_staged(target, &REMOVED)?;
        }
    }
    let mut pending: Vec<_> = (0..staging_tables.len()).filter(|&index| removed_counts[index] > 0).collect();
    while let Some(parent_index) = pending.pop() {
        let Some(parent) = staging_tables[parent_index] else { continue };
        for edge in edges.iter().filter(|edge| edge.parent_index == Some(parent_index)) {
            let added_count = stage_children(target, edge, parent, staging_tables, tables_with_triggers)?;
            if added_count > 0
                && let Some(child_index) = edge.child_index
            {
                removed_counts[child_index] += added_count;
                if !pending.contains(&child_index) {
                    pending.push(child_index);
                }
            }
        }
    }
    for (staging_table, &removed_count) in staging_tables.iter().zip(&removed_counts) {
        if removed_count > 0
            && let Some(staging_table) = staging_table
        {
            let matched_count = staging_table.count_target_rows(
                target,
                &staging_table.build_staged_condition(&staging_table.target_qualifier, &REMOVED),
            )?;
            ensure!(
                matched_count == removed_count,
                UniqueViolation, "the keys of {} to reinsert match {matched_count} in {}",
                format_count(removed_count, "row"), staging_table.target_table.table.name;
                hint = "give a unique `key` in the job file"; table = staging_table.target_table.table.name
            );
        }
    }
    Ok(removed_counts)
}

/// Returns how many more rows of the edge's child are now marked for reinsertion.
fn stage_children(
    target: &mut dyn Target,
    edge: &ForeignKeyEdge,
    parent: &StagingTable,
    staging_tables: &[Option<&StagingTable>],
    tables_with_triggers: &HashSet<&QualifiedName>,
) -> Result<u64> {
    let qualifier = parent.dialect.quote_identifier(&edge.table.name.name);
    let child = edge.child_index.and_then(|index| staging_tables[index]);
    let count_rows = |target: &mut dyn Target, condition: &str| {
        let table = target.build_from_item(edge.table);
        target.query_count(&format!("SELECT {} FROM {table} WHERE {condition}", parent.dialect.get_count_expression()))
    };
    // With a self-reference, this also changes how the parent's staged rows are matched.
    child.inspect(|child| child.allow_null_keys());
    let reference_condition =
        build_reference_condition(edge, &qualifier, parent, &parent.build_staged_condition("ibb_p", &REMOVED));
    let remaining = child.map_or(reference_condition.clone(), |child| {
        format!("{reference_condition} AND {}", child.build_unstaged_condition(&qualifier, &REMOVED))
    });
    let remaining_count = count_rows(target, &remaining)?;
    if remaining_count == 0 {
        return Ok(0);
    }
    let describe_problem = |row_count| {
        let rows = format_count(row_count, "row");
        format!(
            "foreign key {} of {} references rows that must be reinserted, in {rows}",
            edge.key.name, edge.table.name
        )
    };
    let Some(child) = child else {
        bail!(ConstraintViolation, "{}", describe_problem(remaining_count); hint = "import that table too");
    };
    if let Some(filter) = &child.target_table.table_mapping.rules.filter {
        let outside_count =
            count_rows(target, &format!("{remaining} AND CASE WHEN ({filter}\n) THEN 1 ELSE 0 END = 0"))?;
        ensure!(outside_count == 0, ConstraintViolation, "{} outside its `where`", describe_problem(outside_count));
    }
    target.lock_table(&edge.table.name)?;
    let updated_count = child.mark_updates_for_reinsertion(target, &[RowOperation::Update], &reference_condition)?;
    let unchanged_count = child.copy_rows_for_reinsertion(target, &remaining)?;
    ensure!(
        unchanged_count == 0 || !tables_with_triggers.contains(&edge.table.name),
        PreconditionFailed, "{}, whose triggers would fire although they are unchanged",
        describe_problem(unchanged_count); hint = "use --triggers disable"
    );
    child.prepare_for_joins(target)?;
    Ok(updated_count + unchanged_count)
}

/// The operations and the columns of each `INSERT`. One statement, where possible, lets its rows reference each other.
fn plan_inserts(staging_table: &StagingTable) -> Vec<(&'static [RowOperation], Vec<usize>)> {
    let mapped_columns = staging_table.target_table.list_mapped_columns();
    let loadable_columns = staging_table.list_loadable_columns();
    if mapped_columns.len() == loadable_columns.len() {
        vec![(&[RowOperation::Reinsert, RowOperation::Insert], mapped_columns)]
    } else {
        vec![(&[RowOperation::Reinsert], loadable_columns), (&[RowOperation::Insert], mapped_columns)]
    }
}

/// Runs all the deletes as one statement and all the inserts as another, which satisfies a cycle of NOT NULL foreign
/// keys. Returns `false` if the engine cannot.
fn replace_rows_in_all_tables(target: &mut dyn Target, tables: &[(&StagingTable, &Vec<usize>)]) -> Result<bool> {
    let mut deletes = Vec::new();
    let mut inserts = Vec::new();
    for &(staging_table, deferred_columns) in tables {
        deletes.push(
            staging_table
                .build_delete(&staging_table.build_staged_condition(&staging_table.target_qualifier, &REMOVED)),
        );
        for (operations, column_indexes) in plan_inserts(staging_table) {
            inserts.extend(staging_table.build_insert(operations, &column_indexes, deferred_columns).into_statements());
        }
    }
    let Some((delete, insert)) = target.combine_statements(&deletes).zip(target.combine_statements(&inserts)) else {
        return Ok(false);
    };
    target.execute(&delete)?;
    target.execute(&insert).map(|_| true)
}

/// `deferred_columns` lists the columns that stay NULL until their parent rows are inserted.
fn insert_rows(target: &mut dyn Target, staging_table: &StagingTable, deferred_columns: &[usize]) -> Result<()> {
    for (operations, column_indexes) in plan_inserts(staging_table) {
        let row_count = staging_table.count_staged(target, operations)?;
        if row_count > 0 {
            check_affected_rows(
                "inserted",
                staging_table.insert_target_rows(target, operations, &column_indexes, deferred_columns)?,
                row_count,
            )?;
        }
    }
    Ok(())
}

fn update_rows(target: &mut dyn Target, staging_table: &StagingTable, deferred_columns: &[usize]) -> Result<()> {
    let target_table = staging_table.target_table;
    let key = target_table.list_key_columns();
    let mut column_indexes = target_table.list_mapped_columns();
    column_indexes.retain(|column_index| {
        !key.contains(column_index)
            && !deferred_columns.contains(column_index)
            && !target_table.is_immutable_identity(*column_index)
    });
    let row_count = staging_table.count_staged(target, &[RowOperation::Update])?;
    if row_count > 0 && !column_indexes.is_empty() {
        check_affected_rows(
            "updated",
            staging_table.update_target_rows(target, &[RowOperation::Update], &column_indexes)?,
            row_count,
        )?;
    }
    Ok(())
}

//! Applies the staged changes of all tables, in an order that their constraints allow:
//!
//! 1. Children first, the deletes of unreferenced rows. This frees their unique values.
//! 2. Parents first, the updates and inserts; then the foreign key columns that were deferred for a later table.
//! 3. Children first, the remaining deletes, whose referencing rows have been updated by now.

use anyhow::{Context as _, Result};

use super::{
    foreign_key_order::ForeignKeyOrder,
    staging_table::{RowOperation, StagingTable, check_affected_rows, ensure_no_conflict},
    unique_conflicts::UniqueConflictResolver,
};
use crate::{
    engine::Target,
    error::ensure,
    runtime::{ProgressTracker, failpoint, format_count},
    schema::ForeignKeyEdge,
};

/// `staging_tables` without those that have no changes.
pub fn filter_changed<'s, 'a>(staging_tables: &[Option<&'s StagingTable<'a>>]) -> Vec<Option<&'s StagingTable<'a>>> {
    staging_tables
        .iter()
        .map(|staging_table| staging_table.filter(|staging_table| staging_table.counts.count_changes() > 0))
        .collect()
}

pub fn apply_in_order(
    target: &mut dyn Target,
    staging_tables: &[Option<&StagingTable>],
    edges: &[ForeignKeyEdge],
    progress_bar: &dyn ProgressTracker,
) -> Result<()> {
    let key_order = ForeignKeyOrder::new(staging_tables, edges);
    let ordered_tables: Vec<_> =
        key_order.order.iter().filter_map(|&table_index| Some((table_index, staging_tables[table_index]?))).collect();
    let report_table = |staging_table: &StagingTable| {
        progress_bar.set_status(&format!("changing {}", staging_table.target_table.table.name));
        format!("cannot change {}", staging_table.target_table.table.name)
    };
    let mut still_referenced = Vec::new();
    for &(table_index, staging_table) in
        ordered_tables.iter().rev().filter(|(_, staging_table)| staging_table.counts.deleted > 0)
    {
        let error_context = report_table(staging_table);
        if delete_unreferenced(target, &key_order, table_index, staging_table).context(error_context)? {
            still_referenced.push((table_index, staging_table));
        }
    }
    failpoint::trigger_failpoint("changes-deleted")?;
    // Also check before any update: by the time a table is updated, a cascade may already have modified it.
    for &(table_index, staging_table) in
        ordered_tables.iter().filter(|(_, staging_table)| staging_table.counts.updated > 0)
    {
        key_order.check_update_cascades(target, table_index, staging_table).context(report_table(staging_table))?;
    }
    for &(table_index, staging_table) in &ordered_tables {
        let error_context = report_table(staging_table);
        update_and_insert(target, &key_order, table_index, staging_table).context(error_context)?;
    }
    for &(table_index, staging_table) in
        ordered_tables.iter().filter(|(table_index, _)| !key_order.deferred_columns[*table_index].is_empty())
    {
        let error_context = report_table(staging_table);
        let columns = &key_order.deferred_columns[table_index];
        // A delete is staged with NULL in its non-key columns, so this also breaks cycles among rows to delete.
        let operations = [
            RowOperation::Insert,
            RowOperation::Update,
            RowOperation::UpdateKey,
            RowOperation::Reinsert,
            RowOperation::Delete,
        ];
        staging_table.update_target_rows(target, &operations, columns).context(error_context)?;
    }
    // Run all checks first: in a cycle, one table's delete cascades to the next table's rows to delete.
    for &(table_index, staging_table) in &still_referenced {
        key_order.check_deletes(target, table_index, staging_table).context(report_table(staging_table))?;
    }
    for (_, staging_table) in still_referenced {
        let error_context = report_table(staging_table);
        let delete_condition =
            staging_table.build_staged_condition(&staging_table.target_qualifier, &[RowOperation::Delete]);
        let mut delete = || {
            staging_table.delete_target_rows(target, &delete_condition)?;
            let deleted_count = staging_table.counts.deleted;
            check_affected_rows(
                "deleted",
                deleted_count.saturating_sub(staging_table.count_target_rows(target, &delete_condition)?),
                deleted_count,
            )
        };
        delete().context(error_context)?;
    }
    Ok(())
}

/// Merges a delete and an insert into one update where the server treats their keys as equal.
pub fn merge_equivalent_keys(target: &mut dyn Target, staging_table: &mut StagingTable) -> Result<()> {
    if staging_table.target_table.key.is_empty()
        || staging_table.counts.inserted == 0
        || staging_table.counts.deleted == 0
    {
        return Ok(());
    }
    let temp_table = staging_table.quote_temp_table();
    let temp_qualifier = staging_table.dialect.quote_identifier(&staging_table.temp_table.name.name);
    let build_counterpart_filter = |operation, counterpart| {
        let has_counterpart =
            staging_table.build_semi_join(&[counterpart], &staging_table.list_join_columns(), |column_index| {
                format!("{temp_qualifier}.{}", staging_table.quote_temp_column(column_index))
            });
        format!("WHERE {} AND {has_counterpart}", staging_table.build_operation_filter(&[operation]))
    };
    let assignment = staging_table.build_operation_assignment(RowOperation::UpdateKey);
    let key_update_filter = build_counterpart_filter(RowOperation::Insert, RowOperation::Delete);
    let key_update_count = target.execute(&format!("UPDATE {temp_table} SET {assignment} {key_update_filter}"))?;
    if key_update_count > 0 {
        let removed_count = target.execute(&format!(
            "DELETE FROM {temp_table} {}",
            build_counterpart_filter(RowOperation::Delete, RowOperation::UpdateKey)
        ))?;
        ensure!(
            removed_count == key_update_count,
            UniqueViolation,
            "the bundle has keys that differ only in ways that the target ignores, such as case"
        );
        staging_table.counts.inserted -= key_update_count;
        staging_table.counts.deleted -= key_update_count;
        staging_table.counts.updated += key_update_count;
        staging_table.key_update_count = key_update_count;
    }
    Ok(())
}

/// Returns whether any row to delete remains because it is still referenced.
fn delete_unreferenced(
    target: &mut dyn Target,
    key_order: &ForeignKeyOrder,
    table_index: usize,
    staging_table: &StagingTable,
) -> Result<bool> {
    let delete_condition =
        staging_table.build_staged_condition(&staging_table.target_qualifier, &[RowOperation::Delete]);
    let unreferenced = key_order.build_unreferenced_conditions(target, table_index, &staging_table.target_qualifier);
    if staging_table.target_table.key.is_empty() {
        key_order.check_deletes(target, table_index, staging_table)?;
        check_affected_rows(
            "deleted",
            staging_table.delete_target_rows(target, &delete_condition)?,
            staging_table.counts.deleted + staging_table.reinsert_count,
        )?;
        if staging_table.reinsert_count > 0 {
            check_affected_rows(
                "reinserted",
                staging_table.insert_target_rows(
                    target,
                    &[RowOperation::Reinsert],
                    &staging_table.list_loadable_columns(),
                    &[],
                )?,
                staging_table.reinsert_count,
            )?;
        }
        return Ok(false);
    }
    let deleted_count =
        staging_table.delete_target_rows(target, &[vec![delete_condition], unreferenced].concat().join(" AND "))?;
    Ok(deleted_count != staging_table.counts.deleted)
}

fn update_and_insert(
    target: &mut dyn Target,
    key_order: &ForeignKeyOrder,
    table_index: usize,
    staging_table: &StagingTable,
) -> Result<()> {
    let target_table = staging_table.target_table;
    let counts = staging_table.counts;
    let deferred_columns = &key_order.deferred_columns[table_index];
    let key = target_table.list_key_columns();
    let mapped_columns = target_table.list_mapped_columns();
    let is_immutable = |index: &usize| target_table.is_immutable_identity(*index);
    let updatable_columns: Vec<_> = mapped_columns
        .iter()
        .copied()
        .filter(|index| !is_immutable(index) && !deferred_columns.contains(index))
        .collect();
    let value_columns: Vec<_> = updatable_columns.iter().copied().filter(|index| !key.contains(index)).collect();
    if counts.updated > 0 {
        for identity_index in mapped_columns.iter().filter(|index| is_immutable(index) && !key.contains(index)) {
            let row_count = staging_table.count_target_rows(
                target,
                &staging_table.build_changed_condition(&staging_table.target_qualifier, &[*identity_index]),
            )?;
            let name = &target_table.table.columns[*identity_index].name;
            ensure_no_conflict(row_count == 0, || {
                let row_count = format_count(row_count, "row");
                format!(
                    "identity column {name} differs in {row_count}, and cannot be updated; list it in `skip_columns`"
                )
            })?;
        }
        key_order.check_update_cascades(target, table_index, staging_table)?;
    }
    let update = |target: &mut dyn Target, reinsert_count: u64| {
        let plain_update_count = counts.updated - staging_table.key_update_count - reinsert_count;
        for (operation, columns, row_count) in [
            (RowOperation::Update, &value_columns, plain_update_count),
            (RowOperation::UpdateKey, &updatable_columns, staging_table.key_update_count),
        ] {
            if row_count > 0 && !columns.is_empty() {
                check_affected_rows(
                    "updated",
                    staging_table.update_target_rows(target, &[operation], columns)?,
                    row_count,
                )?;
            }
        }
        if reinsert_count > 0 {
            check_affected_rows(
                "reinserted",
                staging_table.insert_target_rows(
                    target,
                    &[RowOperation::Reinsert],
                    &staging_table.list_loadable_columns(),
                    deferred_columns,
                )?,
                reinsert_count,
            )?;
        }
        anyhow::Ok(())
    };
    let insert = |target: &mut dyn Target| match counts.inserted {
        0 => Ok(()),
        row_count => check_affected_rows(
            "inserted",
            staging_table.insert_target_rows(target, &[RowOperation::Insert], &mapped_columns, deferred_columns)?,
            row_count,
        ),
    };
    // With a self-reference, an updated row may reference an inserted one. Otherwise updates run first, to free their
    // old unique values.
    let is_self_referencing =
        key_order.list_incoming_edges(table_index).any(|edge| edge.child_index == Some(table_index));
    UniqueConflictResolver { staging_table, key_order, table_index, value_columns: &value_columns }.apply_changes(
        target,
        |target, reinsert_count| {
            if is_self_referencing {
                insert(target)?;
                update(target, reinsert_count)
            } else {
                update(target, reinsert_count)?;
                insert(target)
            }
        },
    )
}

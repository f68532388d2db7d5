//! Resolves transient unique violations when a sync moves a unique value between rows.
//!
//! The plain statements run first. After a unique violation, the conflicting rows are set to placeholder values. If a
//! constraint rejects those, the conflicting rows are deleted and reinserted, provided that no row references them.

use anyhow::{Context as _, Result};
use uuid::Uuid;

use super::{
    foreign_key_order::ForeignKeyOrder,
    savepoint::try_with_savepoint,
    staging_table::{RowOperation, StagingTable, ensure_no_conflict},
};
use crate::{
    batch::{Batch, ColumnBuilder},
    engine::Target,
    error::{DatabaseError, DatabaseErrorKind},
    schema::{Column, Index, LogicalType},
    transform::{RowHash, cast},
    value::{OwnedValue, Value},
};

pub struct UniqueConflictResolver<'a> {
    pub staging_table: &'a StagingTable<'a>,
    pub key_order: &'a ForeignKeyOrder<'a>,
    pub table_index: usize,
    /// The columns that an update sets.
    pub value_columns: &'a [usize],
}

/// A unique index, and a SQL condition for the rows whose current values in it may block other rows.
struct UniqueConflict<'a> {
    index: &'a Index,
    columns: Vec<usize>,
    condition: String,
}

impl<'a> UniqueConflictResolver<'a> {
    /// Runs `apply`, whose second argument is the count of updated rows that were deleted and must be reinserted.
    pub fn apply_changes(
        &self,
        target: &mut dyn Target,
        apply: impl Fn(&mut dyn Target, u64) -> Result<()>,
    ) -> Result<()> {
        let counts = self.staging_table.counts;
        let conflicts = if counts.updated + counts.deleted > 0 { self.list_conflicts() } else { Vec::new() };
        if conflicts.is_empty() {
            return apply(target, 0);
        }
        let unique_violation = match try_with_savepoint(target, "unique", |target| apply(target, 0))? {
            Err(error) if DatabaseErrorKind::from_error(&error) == DatabaseErrorKind::UniqueViolation => error,
            outcome => return outcome,
        };
        let placeholder_result = try_with_savepoint(target, "unique", |target| {
            conflicts.iter().try_for_each(|conflict| self.set_placeholders(target, conflict))?;
            apply(target, 0)
        })?;
        let Err(placeholder_error) = placeholder_result else { return Ok(()) };
        let reinsert_count = self
            .delete_for_reinsertion(target, &conflicts)
            .with_context(|| format!("{unique_violation:#}; placeholder values failed too ({placeholder_error:#})"))?;
        apply(target, reinsert_count)
    }

    fn list_conflicts(&self) -> Vec<UniqueConflict<'a>> {
        let staging_table = self.staging_table;
        let table = staging_table.target_table.table;
        let key = staging_table.target_table.list_key_columns();
        let build_conflicts = |index: &'a Index| {
            let index_columns = staging_table.list_index_columns(index);
            let inputs = index_columns.iter().flat_map(|&column_index| staging_table.list_input_columns(column_index));
            let columns: Vec<_> = inputs.filter(|column_index| self.value_columns.contains(column_index)).collect();
            let is_plain = index.get_unique_columns().is_some()
                && index_columns.iter().all(|&column_index| table.columns[column_index].is_loadable());
            if columns.is_empty() || is_plain && key.iter().all(|column_index| index_columns.contains(column_index)) {
                return None;
            }
            let writing_operations =
                [RowOperation::Insert, RowOperation::Update, RowOperation::UpdateKey, RowOperation::Reinsert];
            let is_value_needed = staging_table.build_semi_join(&writing_operations, &columns, |column_index| {
                staging_table.qualify_column(&staging_table.target_qualifier, column_index)
            });
            let changed = format!(
                "{} AND {}",
                staging_table.build_staged_condition(&staging_table.target_qualifier, &writing_operations[1..]),
                staging_table.build_changed_condition(&staging_table.target_qualifier, &columns)
            );
            // Separate conditions, because query planners do not turn a subquery under an OR into a join.
            let condition = [
                changed,
                staging_table.build_staged_condition(&staging_table.target_qualifier, &[RowOperation::Delete]),
            ];
            let condition = condition.map(|release_condition| {
                if is_plain { format!("{release_condition} AND {is_value_needed}") } else { release_condition }
            });
            Some(condition.map(|condition| UniqueConflict { index, columns: columns.clone(), condition }))
        };
        table
            .indexes
            .iter()
            .filter(|index| index.is_unique() && !index.disabled)
            .filter_map(build_conflicts)
            .flatten()
            .collect()
    }

    fn set_placeholders(
        &self,
        target: &mut dyn Target,
        UniqueConflict { index, columns, condition }: &UniqueConflict,
    ) -> Result<()> {
        let staging_table = self.staging_table;
        let target_table = staging_table.target_table;
        if staging_table.count_target_rows(target, condition)? == 0 {
            return Ok(());
        }
        let get_column_name = |column_index: usize| &target_table.table.columns[column_index].name;
        let is_referenced = |column_index: usize| {
            self.key_order
                .list_incoming_edges(self.table_index)
                .any(|edge| edge.key.parent_columns.contains(get_column_name(column_index)))
        };
        let is_reference = |column_index: usize| {
            target_table.table.foreign_keys.iter().any(|key| key.columns.contains(get_column_name(column_index)))
        };
        let mut non_cascading_columns = Vec::new();
        for &column_index in columns {
            if !self.key_order.would_cascade(target, self.table_index, staging_table, column_index, condition)? {
                non_cascading_columns.push(column_index);
            }
        }
        let mut columns = non_cascading_columns;
        columns.sort_by_key(|&column_index| is_referenced(column_index));
        if let Some(&column_index) = columns
            .iter()
            .find(|&&column_index| target_table.table.columns[column_index].nullable && !index.nulls_equal)
        {
            return staging_table.set_null(target, &[column_index], condition);
        }
        let column_index = columns
            .into_iter()
            .find(|&column_index| !is_reference(column_index))
            .ok_or_else(|| build_no_placeholder_error(index))?;
        let column = &target_table.table.columns[column_index];
        let key = target_table.list_key_columns();
        let mut counter_value =
            if column.logical_type.is_exact_number() { self.query_max_value(target, column_index)? } else { 0 };
        let keys = target_table.spool_rows(target, [&[], &key], Some(condition), |batch, _| {
            Ok(vec![RowHash::default(); batch.row_count])
        })?;
        let column_indexes = [key, vec![column_index]].concat();
        let append_placeholders = |batch: Result<Batch>| {
            let mut batch = batch?;
            let mut builder = ColumnBuilder::new(column.logical_type);
            for _ in 0..batch.row_count {
                counter_value = counter_value.saturating_add(1);
                builder.push(
                    generate_placeholder(column, counter_value).ok_or_else(|| build_no_placeholder_error(index))?.get(),
                );
            }
            batch.columns.push(builder.finish()?.into());
            Ok(batch)
        };
        staging_table.load_batches(
            target,
            RowOperation::SetPlaceholder,
            &column_indexes,
            keys.read_batches().map(append_placeholders),
        )?;
        staging_table.update_target_rows(target, &[RowOperation::SetPlaceholder], &[column_index])?;
        staging_table.delete_staged(target, RowOperation::SetPlaceholder)
    }

    /// The largest integer part of the column at `column_index`, in the target table and the staged rows.
    fn query_max_value(&self, target: &mut dyn Target, column_index: usize) -> Result<i64> {
        let staging_table = self.staging_table;
        let column = staging_table.qualify_column(&staging_table.target_qualifier, column_index);
        let temp_column = staging_table.quote_temp_column(column_index);
        let sql = format!(
            "SELECT MAX({column}) FROM {} UNION ALL SELECT MAX({temp_column}) FROM {}",
            staging_table.target_sql,
            staging_table.quote_temp_table()
        );
        let parse_integer_part = |text: String| text.trim().split('.').next()?.parse::<i64>().ok();
        Ok(target.query(&sql)?.into_iter().flatten().flatten().filter_map(parse_integer_part).max().unwrap_or(0))
    }

    /// Deletes the conflicting rows that are updated, after staging their unmapped columns. Returns their count.
    fn delete_for_reinsertion(&self, target: &mut dyn Target, conflicts: &[UniqueConflict]) -> Result<u64> {
        let staging_table = self.staging_table;
        let mut reinsert_count = 0;
        for UniqueConflict { condition, .. } in conflicts {
            reinsert_count += staging_table.mark_updates_for_reinsertion(target, &[RowOperation::Update], condition)?;
        }
        let delete_terms = [
            vec![staging_table.build_staged_condition(&staging_table.target_qualifier, &[RowOperation::Reinsert])],
            self.key_order.build_unreferenced_conditions(target, self.table_index, &staging_table.target_qualifier),
        ];
        ensure_no_conflict(
            staging_table.delete_target_rows(target, &delete_terms.concat().join(" AND "))? == reinsert_count,
            || {
                "rows that exchange unique values cannot be deleted and reinserted, because other rows reference them"
                    .to_owned()
            },
        )?;
        Ok(reinsert_count)
    }
}

fn build_no_placeholder_error(index: &Index) -> anyhow::Error {
    let message = format!(
        "cannot resolve a conflict on unique index {}: none of its columns accepts a placeholder value",
        index.name
    );
    DatabaseError::build_error(DatabaseErrorKind::Data, message)
}

/// Generates a value of `column`'s type that no row is likely to have. `number` increases with each call.
fn generate_placeholder(column: &Column, number: i64) -> Option<OwnedValue> {
    const YEAR_1901: i64 = -25_202;
    let random = Uuid::new_v4();
    let text = random.simple().to_string();
    let value = match column.logical_type {
        LogicalType::Text { length, .. } => Value::Text(&text[..length.map_or(32, |length| length.min(32) as usize)]),
        LogicalType::Any | LogicalType::Native => Value::Text(&text),
        LogicalType::Binary { length, .. } => {
            Value::Bytes(&random.as_bytes()[..length.map_or(16, |length| length.min(16) as usize)])
        }
        LogicalType::Uuid => Value::Uuid(random.into_bytes()),
        LogicalType::Float32 | LogicalType::Float64 => Value::Int(-(1 << 23) - number),
        logical_type if logical_type.is_exact_number() => Value::Int(number),
        _ => Value::Date((YEAR_1901 + number).try_into().ok()?),
    };
    cast::cast_exact(value, cast::SourceProperties { padded: false, assumed_utc: true }, column, &mut String::new())
        .ok()
        .map(Value::to_owned)
}

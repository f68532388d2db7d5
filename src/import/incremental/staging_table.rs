//! Stages a table's changes in a temporary table on the server, and builds the set-based SQL that applies them.
//!
//! Statements name the target table without an alias, because not every engine allows one in DML. The temporary
//! table's columns are named by index, so that column names in a user's `where` always resolve to the target table.

use std::{cell::Cell, sync::Arc};

use anyhow::{Context, Result};

use super::target_table::{ChangeSet, TargetTable};
use crate::{
    batch::{Batch, ColumnArray, ColumnBuilder},
    diff::{ChangeCounts, DiffRow, RowChange, row_codec},
    engine::{Dialect, InsertSelect, LoadRequest, Target, UpdateStatement, build_internal_column},
    error::{DatabaseError, DatabaseErrorKind, ensure},
    import::preflight::list_referenced_columns,
    runtime::format_count,
    schema::{Catalog, Column, Generated, Index, LogicalType, Table},
    value::Value,
};

/// The operation that a staged row represents.
#[derive(Clone, Copy, PartialEq)]
pub enum RowOperation {
    Insert,
    Update,
    /// An update that also changes the key to a value that the server treats as equal, such as `ca` to `CA`.
    UpdateKey,
    Delete,
    /// A temporary value that frees a unique value for another row.
    SetPlaceholder,
    /// A complete row that is deleted and reinserted.
    Reinsert,
}

pub struct StagingTable<'a> {
    pub target_table: &'a TargetTable<'a>,
    pub dialect: &'static dyn Dialect,
    pub temp_table: Table,
    /// The target table, as the target of a DML statement.
    pub target_sql: String,
    /// The target table, as a column qualifier.
    pub target_qualifier: String,
    pub counts: ChangeCounts,
    pub key_update_count: u64,
    pub reinsert_count: u64,
    /// For each of the target's columns, whether a staged value may be NULL.
    has_null: Vec<Cell<bool>>,
}

const OPERATION_COLUMN: &str = "_ibb_mark";
const MAX_INDEXED_COLUMNS: usize = 16;

/// Copies `column` for a table that ibb creates. Outside a SQLite STRICT table, type ANY would convert '007' to 7.
pub fn copy_column_definition(column: &Column) -> Column {
    let is_any = column.logical_type == LogicalType::Any && column.native_type.eq_ignore_ascii_case("ANY");
    Column { native_type: if is_any { String::new() } else { column.native_type.clone() }, ..column.clone() }
}

/// Builds an array that repeats `value` `row_count` times.
pub fn build_constant_array(column: &Column, value: Value, row_count: usize) -> Result<Arc<ColumnArray>> {
    let mut builder = ColumnBuilder::new(column.logical_type);
    (0..row_count).for_each(|_| builder.push(value));
    builder.finish().map(Arc::new)
}

impl<'a> StagingTable<'a> {
    pub fn create(target: &mut dyn Target, target_table: &'a TargetTable<'a>, catalog: &Catalog) -> Result<Self> {
        let dialect = target.dialect();
        let build_temp_column = |(column_index, column): (usize, &Column)| {
            let mut column = Column {
                name: format!("_ibb_{column_index}"),
                nullable: true,
                identity: None,
                default: None,
                ..copy_column_definition(column)
            };
            // Use a domain's base type: the domain may reject the NULLs in the non-key columns of a staged delete.
            for user_type in catalog.types.iter().rev() {
                if let Some(base) = &user_type.base
                    && column.native_type.replace('"', "") == user_type.name.to_string()
                {
                    column.native_type.clone_from(base);
                }
            }
            column
        };
        let columns = target_table
            .table
            .columns
            .iter()
            .enumerate()
            .filter(|(_, column)| column.is_loadable())
            .map(build_temp_column);
        let columns: Vec<_> =
            columns.chain([build_internal_column(dialect, OPERATION_COLUMN, LogicalType::varchar(1), false)]).collect();
        Ok(Self {
            target_table,
            dialect,
            temp_table: target
                .create_temp_table(&columns)
                .context("cannot create a temporary table for the changes")?,
            target_sql: target.build_from_item(target_table.table),
            target_qualifier: dialect.quote_identifier(&target_table.table.name.name),
            counts: ChangeCounts::default(),
            key_update_count: 0,
            reinsert_count: 0,
            has_null: vec![Cell::new(false); target_table.table.columns.len()],
        })
    }

    /// The temporary table's columns for the target's columns at `column_indexes`.
    pub fn get_temp_columns(&self, column_indexes: &[usize]) -> Vec<Column> {
        column_indexes
            .iter()
            .filter_map(|column_index| self.temp_table.find_column(&format!("_ibb_{column_index}")).cloned())
            .collect()
    }

    /// `batches` have the target's columns at `column_indexes`.
    pub fn load_batches(
        &self,
        target: &mut dyn Target,
        operation: RowOperation,
        column_indexes: &[usize],
        batches: impl Iterator<Item = Result<Batch>>,
    ) -> Result<u64> {
        let mut columns = self.get_temp_columns(column_indexes);
        columns.extend(self.temp_table.find_column(OPERATION_COLUMN).cloned());
        let operation_code = (operation as u8).to_string();
        let mut tagged_batches = batches.map(|batch| {
            self.target_table.cancellation.fail_if_cancelled()?;
            let mut batch = batch?;
            column_indexes
                .iter()
                .zip(&batch.columns)
                .filter(|(_, array)| array.array().null_count() > 0)
                .for_each(|(&column_index, _)| self.has_null[column_index].set(true));
            batch.columns.push(build_constant_array(
                &columns[column_indexes.len()],
                Value::Text(&operation_code),
                batch.row_count,
            )?);
            Ok(batch)
        });
        target.load_rows(
            &LoadRequest { columns: &columns, ..LoadRequest::from_table(&self.temp_table) },
            &mut tagged_batches,
        )
    }

    pub fn load_rows(
        &self,
        target: &mut dyn Target,
        operation: RowOperation,
        column_indexes: &[usize],
        rows: impl Iterator<Item = Result<DiffRow>>,
    ) -> Result<u64> {
        let mut rows = rows.map(|row| Ok(row?.encoded)).peekable();
        if rows.peek().is_none() {
            return Ok(0);
        }
        self.load_batches(
            target,
            operation,
            column_indexes,
            row_codec::decode_batches(&self.target_table.get_columns(column_indexes), rows),
        )
    }

    /// Loads the rows of each operation whose count in `counts` is not zero.
    pub fn load_changes(
        &mut self,
        target: &mut dyn Target,
        change_set: &ChangeSet,
        counts: ChangeCounts,
    ) -> Result<()> {
        let target_table = self.target_table;
        let mapped_columns = target_table.list_mapped_columns();
        self.counts = counts;
        match change_set {
            ChangeSet::AllInserts => drop(self.load_batches(
                target,
                RowOperation::Insert,
                &mapped_columns,
                target_table.bundle_rows.read_batches(),
            )?),
            ChangeSet::Changes(diff) => {
                let kinds = [
                    (RowOperation::Insert, counts.inserted, &mapped_columns),
                    (RowOperation::Update, counts.updated, &mapped_columns),
                    (RowOperation::Delete, counts.deleted, &target_table.list_identifying_columns()),
                ];
                for (operation, _, column_indexes) in kinds.into_iter().filter(|(_, count, _)| *count > 0) {
                    let select_row = |RowChange { old, new }| match (operation, old, new) {
                        (RowOperation::Insert, None, row)
                        | (RowOperation::Update, Some(_), row)
                        | (RowOperation::Delete, row, None) => row,
                        _ => None,
                    };
                    self.load_rows(
                        target,
                        operation,
                        column_indexes,
                        diff.iter_changes().filter_map(|change| change.map(select_row).transpose()),
                    )?;
                }
            }
        }
        self.prepare_for_joins(target)
    }

    /// Indexes the temporary table where the engine needs that, and updates its statistics.
    pub fn prepare_for_joins(&self, target: &mut dyn Target) -> Result<()> {
        let temp_columns: Vec<_> = self
            .list_join_columns()
            .into_iter()
            .take(MAX_INDEXED_COLUMNS)
            .map(|column_index| self.quote_temp_column(column_index))
            .collect();
        if self.dialect.get_capabilities().lacks_semi_join && !temp_columns.is_empty() {
            let index = self.dialect.quote_identifier(&format!("{}_key", self.temp_table.name.name));
            target.execute(&format!(
                "CREATE INDEX IF NOT EXISTS {index} ON {} ({})",
                self.quote_temp_table(),
                temp_columns.join(", ")
            ))?;
        }
        // Without transactional DDL, gathering statistics would commit the transaction.
        let statements = if self.dialect.get_capabilities().transactional_ddl {
            target.build_analyze_sql(&self.temp_table)?
        } else {
            Vec::new()
        };
        target.execute_all(&statements)
    }

    pub fn quote_temp_table(&self) -> String {
        self.dialect.quote_name(&self.temp_table.name)
    }

    /// The target's column at `column_index`, qualified with `qualifier`.
    pub fn qualify_column(&self, qualifier: &str, column_index: usize) -> String {
        format!("{qualifier}.{}", self.dialect.quote_identifier(&self.target_table.table.columns[column_index].name))
    }

    /// The quoted name of the temporary table's column for the target's column at `column_index`.
    pub fn quote_temp_column(&self, column_index: usize) -> String {
        self.dialect.quote_identifier(&format!("_ibb_{column_index}"))
    }

    pub fn quote_operation_column(&self) -> String {
        self.dialect.quote_identifier(OPERATION_COLUMN)
    }

    /// A condition that selects the temporary table's rows with one of `operations`.
    pub fn build_operation_filter(&self, operations: &[RowOperation]) -> String {
        let operation_codes: Vec<_> = operations.iter().map(|&operation| format!("'{}'", operation as u8)).collect();
        format!("{} IN ({})", self.quote_operation_column(), operation_codes.join(", "))
    }

    pub fn build_operation_assignment(&self, operation: RowOperation) -> String {
        format!("{} = '{}'", self.quote_operation_column(), operation as u8)
    }

    /// The columns that join a staged row to its target row: the key, or else all columns that support equality.
    pub fn list_join_columns(&self) -> Vec<usize> {
        let is_usable = |column_index: &usize| {
            !self.target_table.key.is_empty()
                || self.dialect.supports_equality(&self.target_table.table.columns[*column_index])
        };
        self.target_table.list_identifying_columns().into_iter().filter(is_usable).collect()
    }

    /// A condition that the expressions from `build_operand` equal the staged row `ibb_s` in the columns `join_columns`.
    pub fn build_join_condition(&self, join_columns: &[usize], build_operand: impl Fn(usize) -> String) -> String {
        self.build_equality("ibb_s", join_columns, build_operand)
    }

    fn build_equality(
        &self,
        staged_row: &str,
        join_columns: &[usize],
        build_operand: impl Fn(usize) -> String,
    ) -> String {
        let build_term = |&column_index: &usize| match (
            build_operand(column_index),
            format!("{staged_row}.{}", self.quote_temp_column(column_index)),
        ) {
            (left, right) if self.has_null[column_index].get() => self.dialect.build_null_safe_equals(&left, &right),
            (left, right) => format!("{left} = {right}"),
        };
        if join_columns.is_empty() {
            return "1 = 1".to_owned();
        }
        join_columns.iter().map(build_term).collect::<Vec<_>>().join(" AND ")
    }

    /// A condition that a staged row with one of `operations` equals `build_operand` in the columns `join_columns`. It can evaluate to NULL,
    /// so it must not be negated.
    pub fn build_semi_join(
        &self,
        operations: &[RowOperation],
        join_columns: &[usize],
        build_operand: impl Fn(usize) -> String,
    ) -> String {
        let from = format!("{} ibb_s WHERE ibb_s.{}", self.quote_temp_table(), self.build_operation_filter(operations));
        if self.dialect.get_capabilities().lacks_semi_join
            && !join_columns.is_empty()
            && !join_columns.iter().any(|&column_index| self.has_null[column_index].get())
        {
            let (operands, staged_columns): (Vec<_>, Vec<_>) = join_columns
                .iter()
                .map(|&column_index| {
                    (build_operand(column_index), format!("ibb_s.{}", self.quote_temp_column(column_index)))
                })
                .unzip();
            return format!("({}) IN (SELECT {} FROM {from})", operands.join(", "), staged_columns.join(", "));
        }
        format!("EXISTS (SELECT 1 FROM {from} AND {})", self.build_join_condition(join_columns, build_operand))
    }

    /// The table's row filters, if rows outside them can have the same keys.
    fn build_row_filter(&self) -> Option<String> {
        let filter = self.target_table.table_mapping.rules.filter.iter().map(|filter| format!("({filter}\n)"));
        let terms: Vec<_> = filter.chain(self.target_table.current_version_filter.clone()).collect();
        (!terms.is_empty() && !self.target_table.is_key_enforced()).then(|| terms.join(" AND "))
    }

    /// A condition that the target row `qualifier` is staged with one of `operations`.
    pub fn build_staged_condition(&self, qualifier: &str, operations: &[RowOperation]) -> String {
        let staged = self.build_semi_join(operations, &self.list_join_columns(), |column_index| {
            self.qualify_column(qualifier, column_index)
        });
        self.build_row_filter().map_or(staged.clone(), |row_filter| format!("{staged} AND {row_filter}"))
    }

    /// The NULL-safe negation of `build_staged_condition`.
    pub fn build_unstaged_condition(&self, qualifier: &str, operations: &[RowOperation]) -> String {
        format!("CASE WHEN {} THEN 1 ELSE 0 END = 0", self.build_staged_condition(qualifier, operations))
    }

    /// A condition that a staged update changes the target row `qualifier` in the columns at `column_indexes`.
    pub fn build_changed_condition(&self, qualifier: &str, column_indexes: &[usize]) -> String {
        let build_comparison = |&column_index: &usize| {
            self.dialect.build_null_safe_equals(
                &self.qualify_column(qualifier, column_index),
                &format!("ibb_s.{}", self.quote_temp_column(column_index)),
            )
        };
        format!(
            "EXISTS (SELECT 1 FROM {} ibb_s WHERE ibb_s.{} AND {} AND CASE WHEN {} THEN 0 ELSE 1 END = 1)",
            self.quote_temp_table(),
            self.build_operation_filter(&[RowOperation::Update, RowOperation::UpdateKey, RowOperation::Reinsert]),
            self.build_join_condition(&self.list_join_columns(), |column_index| self
                .qualify_column(qualifier, column_index)),
            column_indexes.iter().map(build_comparison).collect::<Vec<_>>().join(" AND ")
        )
    }

    pub fn count_target_rows(&self, target: &mut dyn Target, condition: &str) -> Result<u64> {
        target.query_count(&format!(
            "SELECT {} FROM {} WHERE {condition}",
            self.dialect.get_count_expression(),
            self.target_sql
        ))
    }

    pub fn delete_target_rows(&self, target: &mut dyn Target, condition: &str) -> Result<u64> {
        target.execute(&self.build_delete(condition))
    }

    pub fn build_delete(&self, condition: &str) -> String {
        format!("DELETE FROM {} WHERE {condition}", self.target_sql)
    }

    /// Sets the columns at `column_indexes` to the values of the staged rows with one of `operations`.
    pub fn update_target_rows(
        &self,
        target: &mut dyn Target,
        operations: &[RowOperation],
        column_indexes: &[usize],
    ) -> Result<u64> {
        let build_assignment = |&column_index: &usize| {
            (
                self.dialect.quote_identifier(&self.target_table.table.columns[column_index].name),
                format!("ibb_s.{}", self.quote_temp_column(column_index)),
            )
        };
        target.execute(&self.dialect.build_update_from(&UpdateStatement {
            table: &self.target_sql,
            assignments: &column_indexes.iter().map(build_assignment).collect::<Vec<_>>(),
            from: &format!(
                "(SELECT * FROM {} WHERE {}) ibb_s",
                self.quote_temp_table(),
                self.build_operation_filter(operations)
            ),
            join_condition: &self.build_join_condition(&self.list_join_columns(), |column_index| {
                self.qualify_column(&self.target_qualifier, column_index)
            }),
            filter: self.build_row_filter().as_deref(),
        }))
    }

    pub fn count_staged(&self, target: &mut dyn Target, operations: &[RowOperation]) -> Result<u64> {
        let count = self.dialect.get_count_expression();
        target.query_count(&format!(
            "SELECT {count} FROM {} WHERE {}",
            self.quote_temp_table(),
            self.build_operation_filter(operations)
        ))
    }

    pub fn delete_staged(&self, target: &mut dyn Target, operation: RowOperation) -> Result<()> {
        target
            .execute(&format!(
                "DELETE FROM {} WHERE {}",
                self.quote_temp_table(),
                self.build_operation_filter(&[operation])
            ))
            .map(drop)
    }

    pub fn set_null(&self, target: &mut dyn Target, column_indexes: &[usize], condition: &str) -> Result<()> {
        let columns = self.target_table.get_columns(column_indexes);
        let assignments =
            columns.iter().map(|column| format!("{} = NULL", self.dialect.quote_identifier(&column.name)));
        let assignments = Vec::from_iter(assignments).join(", ");
        target.execute(&format!("UPDATE {} SET {assignments} WHERE {condition}", self.target_sql)).map(drop)
    }

    /// Changes to `Reinsert` the staged rows with one of `operations` whose old row meets `condition`, and copies into them the
    /// columns that only the target has. Returns their number.
    pub fn mark_updates_for_reinsertion(
        &self,
        target: &mut dyn Target,
        operations: &[RowOperation],
        condition: &str,
    ) -> Result<u64> {
        if self.counts.updated == 0 {
            return Ok(0);
        }
        let temp_qualifier = self.dialect.quote_identifier(&self.temp_table.name.name);
        let same_key = self.build_equality(&temp_qualifier, &self.list_join_columns(), |column_index| {
            self.qualify_column(&self.target_qualifier, column_index)
        });
        let row_filter = self.build_row_filter().map_or_default(|row_filter| format!(" AND {row_filter}"));
        let from = format!("FROM {} WHERE {same_key}{row_filter}", self.target_sql);
        let mapped_columns = self.target_table.list_mapped_columns();
        let copy_column = |column_index| {
            format!(
                "{} = (SELECT {} {from})",
                self.quote_temp_column(column_index),
                self.qualify_column(&self.target_qualifier, column_index)
            )
        };
        let assignments = self
            .list_loadable_columns()
            .into_iter()
            .filter(|column_index| !mapped_columns.contains(column_index))
            .map(copy_column);
        target.execute(&format!(
            "UPDATE {} SET {} WHERE {} AND EXISTS (SELECT 1 {from} AND {condition})",
            self.quote_temp_table(),
            Vec::from_iter(assignments.chain([self.build_operation_assignment(RowOperation::Reinsert)])).join(", "),
            self.build_operation_filter(operations)
        ))
    }

    /// Must precede conditions on rows from `copy_rows_for_reinsertion`, whose NULLs the client never reads.
    pub fn allow_null_keys(&self) {
        for (has_null, column) in self.has_null.iter().zip(&self.target_table.table.columns) {
            has_null.set(has_null.get() || column.nullable);
        }
    }

    /// Stages unchanged copies of the rows that meet `condition` as `Reinsert`. Returns their count.
    pub fn copy_rows_for_reinsertion(&self, target: &mut dyn Target, condition: &str) -> Result<u64> {
        let column_indexes = self.list_loadable_columns();
        let temp_columns = column_indexes
            .iter()
            .map(|&column_index| self.quote_temp_column(column_index))
            .chain([self.quote_operation_column()]);
        let values =
            column_indexes.iter().map(|&column_index| self.qualify_column(&self.target_qualifier, column_index));
        let values = values.chain([format!("'{}'", RowOperation::Reinsert as u8)]);
        target.execute(&format!(
            "INSERT INTO {} ({}) SELECT {} FROM {} WHERE {condition}",
            self.quote_temp_table(),
            Vec::from_iter(temp_columns).join(", "),
            Vec::from_iter(values).join(", "),
            self.target_sql
        ))
    }

    /// Returns the setup statement, the `INSERT` and the cleanup statement for `insert_target_rows`.
    pub fn build_insert(
        &self,
        operations: &[RowOperation],
        column_indexes: &[usize],
        deferred_columns: &[usize],
    ) -> InsertSelect {
        let value = |column_index: &usize| {
            if deferred_columns.contains(column_index) {
                "NULL".to_owned()
            } else {
                self.quote_temp_column(*column_index)
            }
        };
        let values = column_indexes.iter().map(value).collect::<Vec<_>>().join(", ");
        let select = format!(
            "SELECT {values} FROM {} WHERE {}",
            self.quote_temp_table(),
            self.build_operation_filter(operations)
        );
        self.dialect.build_insert_select(
            self.target_table.table,
            &self.target_table.get_columns(column_indexes),
            &select,
        )
    }

    /// Inserts the staged values of the columns at `column_indexes`, with NULL for those in `deferred_columns`.
    pub fn insert_target_rows(
        &self,
        target: &mut dyn Target,
        operations: &[RowOperation],
        column_indexes: &[usize],
        deferred_columns: &[usize],
    ) -> Result<u64> {
        // INSERT has no portable form with an empty column list.
        if column_indexes.is_empty() {
            let batch = Batch { row_count: self.count_staged(target, operations)?.try_into()?, columns: Vec::new() };
            return target.load_rows(
                &LoadRequest { columns: &[], ..LoadRequest::from_table(self.target_table.table) },
                &mut [Ok(batch)].into_iter(),
            );
        }
        let InsertSelect { setup, insert, cleanup } = self.build_insert(operations, column_indexes, deferred_columns);
        let mut execute_if_present = |sql: Option<String>| sql.map_or(Ok(0), |sql| target.execute(&sql));
        execute_if_present(setup)?;
        let insert_result = execute_if_present(Some(insert));
        let cleanup_result = execute_if_present(cleanup);
        insert_result.and_then(|row_count| cleanup_result.map(|_| row_count))
    }

    /// The positions of the columns that `index` has, or names in an expression or its filter.
    pub fn list_index_columns(&self, index: &Index) -> Vec<usize> {
        let table = self.target_table.table;
        let expressions = index.key_columns.iter().filter(|part| part.expression).map(|part| &part.column);
        let referenced_columns =
            expressions.chain(&index.filter).flat_map(|sql| list_referenced_columns(sql, table, self.dialect));
        let key_columns = index.key_columns.iter().filter(|part| !part.expression).map(|part| part.column.clone());
        key_columns.chain(referenced_columns).filter_map(|name| table.find_column_index(&name)).collect()
    }

    /// The loadable columns from which the column at `column_index` is computed, or the column itself if it is not computed.
    pub fn list_input_columns(&self, column_index: usize) -> Vec<usize> {
        let table = self.target_table.table;
        let mut input_indexes = vec![column_index];
        let mut next_index = 0;
        while let Some(&column_index) = input_indexes.get(next_index) {
            if let Some(Generated::Stored(sql) | Generated::Virtual(sql)) = &table.columns[column_index].generated {
                let referenced_columns = list_referenced_columns(sql, table, self.dialect)
                    .into_iter()
                    .filter_map(|name| table.find_column_index(&name));
                let new_inputs: Vec<_> = referenced_columns.filter(|input| !input_indexes.contains(input)).collect();
                input_indexes.extend(new_inputs);
            }
            next_index += 1;
        }
        input_indexes.retain(|&column_index| table.columns[column_index].is_loadable());
        input_indexes
    }

    pub fn list_loadable_columns(&self) -> Vec<usize> {
        (0..self.target_table.table.columns.len())
            .filter(|&column_index| self.target_table.table.columns[column_index].is_loadable())
            .collect()
    }

    /// Fails if an unenforced key matches several rows under the server's collation, which can be looser than ibb's.
    pub fn check_unambiguous(&self, target: &mut dyn Target) -> Result<()> {
        if self.target_table.key.is_empty() || self.target_table.is_key_unambiguous() {
            return Ok(());
        }
        let key: Vec<_> = self
            .list_join_columns()
            .into_iter()
            .map(|column_index| self.qualify_column(&self.target_qualifier, column_index))
            .collect();
        let table = &self.target_sql;
        let staged = self.build_staged_condition(&self.target_qualifier, &[RowOperation::Update, RowOperation::Delete]);
        let groups =
            format!("SELECT 1 AS one FROM {table} WHERE {staged} GROUP BY {} HAVING COUNT(*) > 1", key.join(", "));
        let ambiguous_key_count = target.query_count(&format!("SELECT COUNT(*) FROM ({groups}) ibb_g"))?;
        ensure!(
            ambiguous_key_count == 0,
            UniqueViolation, "the target has several rows for {}, for example under a case-insensitive collation",
            format_count(ambiguous_key_count, "key"); hint = "give a unique `key` in the job file"
        );
        Ok(())
    }
}

/// Fails with an error that another order of the changes may avoid.
pub fn ensure_no_conflict(is_satisfied: bool, describe: impl FnOnce() -> String) -> Result<()> {
    if is_satisfied { Ok(()) } else { Err(DatabaseError::build_error(DatabaseErrorKind::Data, describe())) }
}

/// Checks the affected-row count that the server reported for a statement.
pub fn check_affected_rows(verb: &str, actual_count: u64, expected_count: u64) -> Result<()> {
    ensure!(
        actual_count == expected_count,
        VerificationFailed, "the server {verb} {} instead of {expected_count}", format_count(actual_count, "row");
        hint = "check whether a trigger or a rule intercepts the statement"
    );
    Ok(())
}

//! Checks the bundle's rows against each table's constraints, except those that the source already enforced.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{
    PreflightChecker, REJECT_HINT,
    temp_table::list_referenced_columns,
    unique::{UniqueTest, list_key_expressions},
};
use crate::{
    error::{DatabaseErrorKind, ErrorKind},
    import::table_mapping::TableMapping,
    schema::{CheckConstraint, Index, Table},
    sql::calls_user_function,
};

/// Finds the rows for which `condition` is true.
struct RowTest {
    condition: String,
    code: ErrorKind,
    description: String,
    hint: &'static str,
}

/// The tests of one table, and the columns that they read.
#[derive(Default)]
struct TableTests<'a> {
    row_tests: Vec<RowTest>,
    unique_tests: Vec<UniqueTest<'a>>,
    columns: BTreeSet<String>,
}

impl<'a> PreflightChecker<'a, '_> {
    pub(super) fn check_constraints(&mut self, mapping_index: usize) -> Result<()> {
        let table_mapping = &self.schema_mapping.table_mappings[mapping_index];
        let mut tests = TableTests::default();
        self.add_row_filter_test(table_mapping, &mut tests);
        self.add_check_tests(table_mapping, &mut tests);
        self.add_unique_tests(mapping_index, &mut tests)?;
        self.add_type_tests(table_mapping, &mut tests);
        if tests.columns.is_empty() {
            return Ok(());
        }
        let result = self.load_temp_table(mapping_index, &tests.columns).and_then(|temp_table| {
            let result = self.run_tests(mapping_index, &temp_table, tests);
            result.and(self.importer.connection.get()?.drop_temp_table(&temp_table))
        });
        // The server does not report which row caused an error. A trial load can isolate it.
        let isolates_rows = self.importer.options.settings.max_rejects > 0;
        if isolates_rows && result.as_ref().is_err_and(|error| DatabaseErrorKind::from_error(error).is_data_error()) {
            self.unverified_tables.insert(mapping_index);
            return Ok(());
        }
        result
    }

    /// Whether the load runs without the check, or adds it afterwards without validating it.
    pub(super) fn is_check_suspended(&self, table_mapping: &TableMapping, check: &CheckConstraint) -> bool {
        let is_dropped_for_load = check.native.contains_key(CheckConstraint::DROPPED_FOR_LOAD)
            && self.importer.options.settings.rebuilds_constraints();
        check.disabled || check.unvalidated && (table_mapping.is_new || is_dropped_for_load)
    }

    fn is_index_suspended(&self, table_mapping: &TableMapping, index: &Index) -> bool {
        let is_dropped_for_load = index.native.contains_key(CheckConstraint::DROPPED_FOR_LOAD)
            && self.importer.options.settings.rebuilds_constraints();
        index.disabled
            || is_dropped_for_load
            || table_mapping.is_new && self.schema_mapping.dialect.is_index_unvalidated(index)
    }

    fn add_row_filter_test(&self, table_mapping: &TableMapping, tests: &mut TableTests) {
        let Some(row_filter) = &table_mapping.rules.filter else { return };
        let names = list_referenced_columns(row_filter, &table_mapping.table, self.schema_mapping.dialect);
        if is_loaded(table_mapping, &names) {
            tests.row_tests.push(RowTest {
                condition: format!("CASE WHEN ({row_filter}\n) THEN 1 ELSE 0 END = 0"),
                description: format!("{} would get rows outside its `where`", table_mapping.table.name),
                code: ErrorKind::ConstraintViolation,
                hint: "export only the rows that match the `where`",
            });
            tests.columns.extend(names);
        }
    }

    fn add_check_tests(&self, table_mapping: &TableMapping, tests: &mut TableTests) {
        let dialect = self.schema_mapping.dialect;
        for check in table_mapping.table.checks.iter().filter(|check| !self.is_check_suspended(table_mapping, check)) {
            let names = list_referenced_columns(&check.expression, &table_mapping.table, dialect);
            let may_read_other_tables =
                self.schema_mapping.table_mappings.len() > 1 && calls_user_function(&check.expression, dialect);
            // If `risks_data_loss`, planning has established that the check functions of existing tables read no table.
            let is_deferred = may_read_other_tables && (table_mapping.is_new || !self.risks_data_loss());
            if is_deferred || !is_loaded(table_mapping, &names) || self.is_check_proven(table_mapping, check) {
                continue;
            }
            tests.row_tests.push(RowTest {
                condition: format!("NOT ({}\n)", check.expression),
                description: format!("{} would violate check constraint {}", table_mapping.table.name, check.name),
                code: ErrorKind::ConstraintViolation,
                hint: REJECT_HINT,
            });
            tests.columns.extend(names);
        }
    }

    fn add_unique_tests(&self, mapping_index: usize, tests: &mut TableTests<'a>) -> Result<()> {
        let table_mapping = &self.schema_mapping.table_mappings[mapping_index];
        let dialect = self.schema_mapping.dialect;
        for index in table_mapping
            .table
            .indexes
            .iter()
            .filter(|index| index.is_unique() && !self.is_index_suspended(table_mapping, index))
        {
            let keys = list_key_expressions(&table_mapping.table, index, dialect);
            let sql = format!("{} {}", keys.join(","), index.filter.as_deref().unwrap_or_default());
            let names = list_referenced_columns(&sql, &table_mapping.table, dialect);
            if is_loaded(table_mapping, &names)
                && (table_mapping.rules.filter.is_some() || !self.is_unique_proven(mapping_index, index)?)
            {
                tests.unique_tests.push(UniqueTest { index, keys });
                tests.columns.extend(names);
            }
        }
        Ok(())
    }

    /// For a column whose values only the server can validate, loading it into the temp table is itself the test.
    fn add_type_tests(&self, table_mapping: &TableMapping, tests: &mut TableTests) {
        let has_stricter_types = self.has_stricter_types(table_mapping);
        for mapped in &table_mapping.mapping.columns {
            let column = &table_mapping.table.columns[mapped.target_index];
            if !column.value_constraints.requires_server_validation
                || !has_stricter_types && self.is_copied(table_mapping, mapped)
            {
                continue;
            }
            if let Some(wider_type) = &column.value_constraints.wider_type {
                let name = self.schema_mapping.dialect.quote_identifier(&column.name);
                let target_type = &column.native_type;
                tests.row_tests.push(RowTest {
                    condition: format!("CAST(CAST({name} AS {target_type}) AS {wider_type}) <> {name}"),
                    description: format!(
                        "{}.{} ({target_type}) would round or truncate values",
                        table_mapping.table.name, column.name
                    ),
                    code: ErrorKind::LossyConversion,
                    hint: REJECT_HINT,
                });
            }
            tests.columns.insert(column.name.clone());
        }
    }

    fn run_tests(&mut self, mapping_index: usize, temp_table: &Table, tests: TableTests) -> Result<()> {
        let temp_table_name = self.schema_mapping.dialect.quote_name(&temp_table.name);
        let mut rejected_rows = Vec::new();
        for test in tests.row_tests {
            let from_clause = format!("{temp_table_name} c WHERE {}", test.condition);
            let Some(violation) =
                self.find_violation(mapping_index, &from_clause, test.code, test.description, test.hint, false)?
            else {
                continue;
            };
            rejected_rows.extend_from_slice(&violation.row_numbers);
            self.handle_violation(violation)?;
        }
        if !tests.unique_tests.is_empty() && self.importer.options.settings.max_rejects > 0 {
            self.delete_rows(temp_table, &rejected_rows)?;
        }
        let rows = self.build_future_rows_sql(mapping_index, &temp_table_name, &Vec::from_iter(tests.columns))?;
        self.check_unique_keys(mapping_index, &rows, &tests.unique_tests)
    }
}

/// Whether the bundle supplies all these columns of the target.
pub fn is_loaded(table_mapping: &TableMapping, names: &[String]) -> bool {
    table_mapping.mapping.select_columns(&table_mapping.table, names).is_some()
}

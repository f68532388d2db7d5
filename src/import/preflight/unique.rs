//! Finds the rows that would violate a unique index.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::{
    PreflightChecker, REJECT_HINT, Violation,
    client_key_check::{ClientKeyChecker, KeyColumns},
    source_proof::{get_generation_expression, is_unchanged},
    temp_table::ROW_NUMBER_COLUMN,
};
use crate::{
    engine::Dialect,
    error::{Classify, ErrorKind},
    schema::{Index, LogicalType, Table},
};

pub struct UniqueTest<'a> {
    pub index: &'a Index,
    /// Its keys as SQL over the loaded columns.
    pub keys: Vec<String>,
}

pub fn list_key_expressions(table: &Table, index: &Index, dialect: &dyn Dialect) -> Vec<String> {
    let keys = index.key_columns.iter().map(|part| match get_generation_expression(table, &part.column) {
        Some(sql) => format!("({sql})"),
        None if part.expression => format!("({})", part.column),
        None => dialect.quote_identifier(&part.column),
    });
    keys.collect()
}

impl PreflightChecker<'_, '_> {
    /// `rows` is a `FROM` item for the table's future rows.
    pub(super) fn check_unique_keys(&mut self, mapping_index: usize, rows: &str, tests: &[UniqueTest]) -> Result<()> {
        let dialect = self.schema_mapping.dialect;
        let row = dialect.quote_identifier(ROW_NUMBER_COLUMN);
        let max_rejects = self.importer.options.settings.max_rejects;
        // For each colliding row, its tests with the number of the first row that has the same key.
        let mut collisions: BTreeMap<u64, Vec<(usize, i64)>> = BTreeMap::new();
        for (test_index, test) in tests.iter().enumerate() {
            let collision_clause = build_collision_clause(test, rows, dialect);
            let target = self.importer.connection.get()?;
            let duplicate_count_sql =
                format!("SELECT {} FROM {collision_clause} AND {row} > first_row", dialect.get_count_expression());
            if max_rejects == 0 || target.query_count(&duplicate_count_sql)? > max_rejects {
                let description = self.describe_collision(mapping_index, test);
                let violation = self.find_violation(
                    mapping_index,
                    &collision_clause,
                    ErrorKind::UniqueViolation,
                    description,
                    REJECT_HINT,
                    false,
                )?;
                violation.map_or(Ok(()), |violation| self.handle_violation(violation))?;
                continue;
            }
            for values in target.query(&format!("SELECT {row}, first_row FROM {collision_clause}"))? {
                let get_value = |index: usize| {
                    values
                        .get(index)
                        .and_then(Option::as_deref)
                        .context_as(ErrorKind::ProtocolError, "the server returned NULL as a row number")
                };
                let entry = collisions.entry(get_value(0)?.trim().parse()?).or_default();
                entry.push((test_index, get_value(1)?.trim().parse()?));
            }
        }
        for (test_index, rows) in select_duplicates(&collisions) {
            let duplicate_description = self.describe_collision(mapping_index, &tests[test_index]);
            let row_count = rows.len() as u64;
            self.handle_violation(Violation {
                column: None,
                code: ErrorKind::UniqueViolation,
                mapping_index: Some(mapping_index),
                description: duplicate_description,
                row_count,
                row_numbers: rows,
                hint: REJECT_HINT.to_owned(),
            })?;
        }
        Ok(())
    }

    fn describe_collision(&self, mapping_index: usize, test: &UniqueTest) -> String {
        let table = &self.schema_mapping.table_mappings[mapping_index].table.name;
        let key = test.index.key_columns.iter().map(|part| part.column.as_str()).collect::<Vec<_>>().join(", ");
        format!("{table} would get keys that collide in {} ({key})", test.index.name)
    }

    /// Whether the source's unique indexes, or a client-side scan, show that the rows satisfy `index`.
    pub(super) fn is_unique_proven(&self, mapping_index: usize, index: &Index) -> Result<bool> {
        let table_mapping = &self.schema_mapping.table_mappings[mapping_index];
        if !self.find_source_indexes(table_mapping, index).is_empty() {
            return Ok(true);
        }
        let Some(mapping) = index
            .get_column_names()
            .and_then(|names| table_mapping.mapping.select_columns(&table_mapping.table, &names))
        else {
            return Ok(false);
        };
        if mapping
            .list_target_columns(&table_mapping.table)
            .iter()
            .any(|column| column.value_constraints.loose_equality)
        {
            return Ok(false);
        }
        let stays_distinct = |name: &&str| {
            mapping.columns.iter().any(|mapped| {
                let source_column = &table_mapping.entry.columns()[mapped.source_index];
                let target_column = &table_mapping.table.columns[mapped.target_index];
                let statistics = &table_mapping.entry.statistics[mapped.source_index];
                let is_text = |logical_type| matches!(logical_type, LogicalType::Text { fixed: false, .. });
                let is_same_kind = source_column.logical_type == target_column.logical_type
                    || source_column.logical_type.is_exact_number() && target_column.logical_type.is_exact_number()
                    || is_text(source_column.logical_type) && is_text(target_column.logical_type);
                source_column.name == *name
                    && is_same_kind
                    && is_unchanged(table_mapping, mapped)
                    && !statistics.has_overflow_values
                    && !(index.nulls_equal && statistics.has_null)
            })
        };
        let mut source_keys = table_mapping
            .entry
            .table
            .indexes
            .iter()
            .filter(|source| self.is_source_index_validated(source))
            .filter_map(Index::get_unique_columns);
        if source_keys.any(|names| names.iter().all(stays_distinct)) {
            return Ok(true);
        }
        let key_checker = ClientKeyChecker { context: self.importer.context, part_reader: self.importer.part_reader };
        key_checker.is_unique(
            &KeyColumns { table_mapping, mapping, rejected_rows: self.list_rejected_rows(mapping_index) },
            index.nulls_equal,
        )
    }
}

/// `(…) c WHERE …` for the new rows that share their key with another row.
fn build_collision_clause(test: &UniqueTest, rows: &str, dialect: &dyn Dialect) -> String {
    let row = dialect.quote_identifier(ROW_NUMBER_COLUMN);
    let non_null_keys = if test.index.nulls_equal { &[][..] } else { &test.keys };
    let not_null_conditions = non_null_keys.iter().map(|key| format!("{key} IS NOT NULL"));
    let filter = test.index.filter.iter().map(|filter| format!("({filter})"));
    let conditions: Vec<_> = not_null_conditions.chain(filter).chain(["1 = 1".to_owned()]).collect();
    let window = format!("OVER (PARTITION BY {})", test.keys.join(", "));
    format!(
        "(SELECT {row}, COUNT(*) {window} AS n, MIN({row}) {window} AS first_row FROM {rows} r WHERE {}) c \
         WHERE n > 1 AND {row} >= 0",
        conditions.join(" AND ")
    )
}

/// The rows that inserts in the bundle's order would reject, by test. A negative first row is one that the target
/// keeps.
fn select_duplicates(collisions: &BTreeMap<u64, Vec<(usize, i64)>>) -> BTreeMap<usize, Vec<u64>> {
    let mut inserted_keys = HashSet::new();
    let mut duplicates: BTreeMap<usize, Vec<u64>> = BTreeMap::new();
    for (&row, keys) in collisions {
        match keys.iter().find(|key| key.1 < 0 || inserted_keys.contains(*key)) {
            Some(&(test_index, _)) => duplicates.entry(test_index).or_default().push(row),
            None => inserted_keys.extend(keys.iter().copied()),
        }
    }
    duplicates
}

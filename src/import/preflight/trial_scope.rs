//! Decides which tables need a trial load: those with a rule that neither the source nor the other checks have
//! validated.

use anyhow::Result;

use super::{
    PreflightChecker, constraints::is_loaded, source_proof::get_generation_expression,
    temp_table::list_referenced_columns,
};
use crate::{
    engine::Dialect,
    import::table_mapping::{TableMapping, has_default},
    schema::{Column, Index, LengthUnit, LogicalType, Table},
    sql::tokenizer::{self, TokenKind},
};

/// The maximum size in an index entry of a fixed-size value, or of the header and padding of any other value.
const FIXED_VALUE_BYTES: u64 = 24;
/// The maximum text length of a value that was not text in the source.
const FORMATTED_VALUE_BYTES: u64 = 64;
/// `{1,1}` takes two bytes an element as text, and up to 16 in binary.
const MAX_BINARY_EXPANSION: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrialScope {
    /// Only defaults can fail, and they do not depend on the row.
    FirstBatch,
    AllRows,
}

impl PreflightChecker<'_, '_> {
    pub(super) fn get_trial_scope(&mut self, mapping_index: usize) -> Result<Option<TrialScope>> {
        let table_mapping = &self.schema_mapping.table_mappings[mapping_index];
        let mut needs_all_rows = self.unverified_tables.contains(&mapping_index)
            || self.has_unproven_unlisted_constraints(table_mapping)
            || self.has_unproven_generated_column(table_mapping)
            || self.has_untested_check(table_mapping)
            || list_unloaded_columns(table_mapping)
                .any(|column| may_exhaust_identity(column, table_mapping.entry.row_count));
        needs_all_rows = needs_all_rows || self.may_row_overflow(table_mapping)?;
        for index in table_mapping.table.indexes.iter().filter(|index| !index.disabled) {
            needs_all_rows = needs_all_rows || self.may_index_fail(table_mapping, index)?;
        }
        let has_fallible_default = list_unloaded_columns(table_mapping).any(|column| {
            column.identity.is_none()
                && (column.default.is_some() || column.value_constraints.requires_server_validation)
        });
        Ok(if needs_all_rows {
            Some(TrialScope::AllRows)
        } else {
            has_fallible_default.then_some(TrialScope::FirstBatch)
        })
    }

    fn has_unproven_unlisted_constraints(&self, table_mapping: &TableMapping) -> bool {
        let Some(digest) = table_mapping.table.native.get(Table::UNLISTED_CONSTRAINTS) else { return false };
        table_mapping.entry.table.native.get(Table::UNLISTED_CONSTRAINTS) != Some(digest)
            || table_mapping.rules.filter.is_some()
            || !table_mapping.table.columns.iter().all(|column| self.has_source_values(table_mapping, &column.name))
    }

    fn has_unproven_generated_column(&self, table_mapping: &TableMapping) -> bool {
        let mut generated = table_mapping
            .table
            .columns
            .iter()
            .filter(|column| get_generation_expression(&table_mapping.table, &column.name).is_some());
        generated.any(|column| !self.has_source_values(table_mapping, &column.name))
    }

    /// A check on a column that the target supplies cannot be tested on a copy of the bundle's columns.
    fn has_untested_check(&self, table_mapping: &TableMapping) -> bool {
        table_mapping.table.checks.iter().filter(|check| !self.is_check_suspended(table_mapping, check)).any(|check| {
            !is_loaded(
                table_mapping,
                &list_referenced_columns(&check.expression, &table_mapping.table, self.schema_mapping.dialect),
            ) && !self.is_check_proven(table_mapping, check)
        })
    }

    fn may_row_overflow(&mut self, table_mapping: &TableMapping) -> Result<bool> {
        let row_bytes: u64 = table_mapping.table.columns.iter().map(estimate_in_row_bytes).sum();
        let is_large = self.importer.connection.get()?.get_row_size_limit().is_some_and(|limit| row_bytes > limit);
        let is_copied = || table_mapping.mapping.columns.iter().all(|mapped| self.is_copied(table_mapping, mapped));
        Ok(is_large && !(table_mapping.mapping.unmapped_target_columns.is_empty() && is_copied()))
    }

    fn may_index_fail(&mut self, table_mapping: &TableMapping, index: &Index) -> Result<bool> {
        let source_indexes = self.find_source_indexes(table_mapping, index);
        let inputs = self.list_index_inputs(&table_mapping.table, index);
        let target = self.importer.connection.get()?;
        if target.has_custom_conflict_rule(index) {
            let is_proven = source_indexes.iter().any(|source| source.native == index.native);
            return Ok(!is_proven || table_mapping.rules.filter.is_some());
        }
        if source_indexes.iter().any(|source| source.include == index.include) {
            return Ok(false);
        }
        let is_supplied = |name: &String| {
            let is_default = |column: &Column| column.identity.is_none() && (has_default(column) || index.nulls_equal);
            list_unloaded_columns(table_mapping).any(|column| column.name == *name && is_default(column))
        };
        let entry_bytes =
            inputs.iter().map(|name| estimate_max_bytes(table_mapping, name)).fold(0, u64::saturating_add);
        Ok(index.key_columns.iter().any(|part| part.expression)
            || index.filter.as_ref().is_some_and(|filter| may_raise_error(filter, self.schema_mapping.dialect))
            || index.is_unique() && inputs.iter().any(is_supplied)
            || target.get_index_entry_limit(index).is_some_and(|limit| entry_bytes > limit))
    }
}

fn list_unloaded_columns<'p>(table_mapping: &'p TableMapping) -> impl Iterator<Item = &'p Column> {
    table_mapping.mapping.unmapped_target_columns.iter().map(|&index| &table_mapping.table.columns[index])
}

fn may_exhaust_identity(column: &Column, row_count: u64) -> bool {
    let Some(sequence_state) = column.identity.as_ref().map(|identity| identity.sequence_state) else { return false };
    let step = i128::from(sequence_state.increment).saturating_mul(row_count.into());
    let last = sequence_state.next.unwrap_or(sequence_state.start).saturating_add(step);
    let exceeds_type =
        matches!(column.logical_type, LogicalType::Int { bits } if last.unsigned_abs() >> (bits - 1) > 0);
    exceeds_type || sequence_state.max.is_some_and(|max| last > max) || sequence_state.min.is_some_and(|min| last < min)
}

/// An upper bound on what a column adds to a row whose long values are replaced by pointers.
fn estimate_in_row_bytes(column: &Column) -> u64 {
    match column.logical_type {
        LogicalType::Bool
        | LogicalType::Int { .. }
        | LogicalType::Float32
        | LogicalType::Float64
        | LogicalType::Date => 8,
        LogicalType::Text { length: Some(length), fixed: true, .. }
        | LogicalType::Binary { length: Some(length), fixed: true } => FIXED_VALUE_BYTES.max(2 * u64::from(length)),
        _ => FIXED_VALUE_BYTES + 2,
    }
}

/// An upper bound on what the values of a target column add to an index entry.
fn estimate_max_bytes(table_mapping: &TableMapping, name: &str) -> u64 {
    let Some(mapping) = table_mapping.mapping.select_columns(&table_mapping.table, &[name]) else {
        return FIXED_VALUE_BYTES;
    };
    let mapped = &mapping.columns[0];
    let statistics = &table_mapping.entry.statistics[mapped.source_index];
    let digit_count = u64::from(statistics.integer_digits) + u64::from(statistics.fraction_digits);
    let is_measured = matches!(
        table_mapping.entry.columns()[mapped.source_index].logical_type,
        LogicalType::Text { .. } | LogicalType::Binary { .. }
    ) && !statistics.has_overflow_values;
    let text_bytes = if is_measured {
        statistics.max_bytes
    } else {
        statistics.max_bytes.max(digit_count).max(FORMATTED_VALUE_BYTES)
    };
    let value_bytes = match table_mapping.table.columns[mapped.target_index].logical_type {
        LogicalType::Text { length, unit, fixed } => {
            let padding = if fixed { length.unwrap_or(0) } else { 0 };
            text_bytes.saturating_add(padding.into()).saturating_mul(if unit == LengthUnit::Utf16 { 2 } else { 1 })
        }
        LogicalType::Binary { length: Some(length), fixed: true } => text_bytes.max(length.into()),
        LogicalType::Binary { .. } => text_bytes,
        LogicalType::Native | LogicalType::Json | LogicalType::Xml | LogicalType::Any => {
            statistics.max_bytes.saturating_mul(MAX_BINARY_EXPANSION)
        }
        LogicalType::Number { .. } => digit_count,
        _ => 0,
    };
    value_bytes.saturating_add(FIXED_VALUE_BYTES)
}

/// Whether a predicate does more than compare columns and constants: it calls, calculates or casts to a type other than
/// text.
fn may_raise_error(predicate: &str, dialect: &dyn Dialect) -> bool {
    let Ok(tokens) = tokenizer::tokenize(predicate, dialect.get_capabilities().bracket_quotes) else { return true };
    let calculates = tokens.iter().any(|token| token.kind == TokenKind::Symbol && !"()<>=!,:".contains(token.text));
    let calls = tokens.array_windows().any(|[name, parenthesis]| {
        name.is_name()
            && parenthesis.is_keyword_or_symbol("(")
            && !["AND", "OR", "NOT", "IN"].iter().any(|word| name.is_keyword_or_symbol(word))
    });
    let casts = tokens.array_windows().any(|[operand, colon, _, type_name]| {
        operand.kind != TokenKind::String
            && !operand.is_keyword_or_symbol(":")
            && colon.is_keyword_or_symbol(":")
            && !type_name.is_keyword_or_symbol("text")
    });
    calculates || calls || casts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_comparisons_cannot_raise_errors() {
        let dialect = crate::engine::postgres::DIALECT;
        for predicate in
            ["(deleted IS NULL)", "((state)::text = 'a'::text)", "((a > 1) AND (NOT b))", "(d > '2020-01-01'::date)"]
        {
            assert!(!may_raise_error(predicate, dialect), "{predicate}");
        }
        for predicate in ["((10 / id) > 1)", "((v)::integer > 1)", "(ln(a) > 1)"] {
            assert!(may_raise_error(predicate, dialect), "{predicate}");
        }
    }
}

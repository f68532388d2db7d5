//! In a job with masks, each column that SQL computes on the server needs a rule of its own.
//!
//! That SQL sees the unmasked values, and its text does not reveal which of them reach which column.

use std::collections::HashSet;

use anyhow::Result;

use super::resolved_table::{ResolvedColumn, ResolvedTable};
use crate::{error::bail, export::ExportOptions, schema::NamePattern, transform::mask::Mask};

pub struct MaskCoverage<'a> {
    options: &'a ExportOptions,
    /// In lower case, from all tables.
    masked_names: &'a HashSet<String>,
}

impl<'a> MaskCoverage<'a> {
    pub fn new(options: &'a ExportOptions, masked_names: &'a HashSet<String>) -> Self {
        Self { options, masked_names }
    }

    pub fn check_columns(&self, resolved_table: &ResolvedTable) -> Result<()> {
        if self.masked_names.is_empty() {
            return Ok(());
        }
        let computed = resolved_table.columns.iter().filter(|resolved_column| {
            !resolved_column.is_skipped && (resolved_table.is_derived || resolved_column.added_sql.is_some())
        });
        let uncovered: Vec<_> = computed
            .filter(|resolved_column| !self.is_covered(resolved_table, resolved_column))
            .map(|resolved_column| format!("column {}", resolved_column.column.name))
            .collect();
        if !uncovered.is_empty() {
            bail!(
                UnmaskedData,
                "no mask for {}. Queries, views and add_columns see unmasked values, so in a job with masks each of \
                 their columns needs a mask, or \"keep\" in this table's own section if it reveals nothing",
                uncovered.join(", ")
            );
        }
        Ok(())
    }

    fn is_covered(&self, resolved_table: &ResolvedTable, resolved_column: &ResolvedColumn) -> bool {
        resolved_column.has_mask_rule
            || resolved_column.mask == Some(Mask::Null)
            || (resolved_column.added_sql.is_some() && resolved_column.mask == Some(Mask::Keep))
            || self.has_table_specific_keep(resolved_table, resolved_column)
    }

    /// A `keep` in a section for many tables exempts their columns from a glob. It does not approve a query's column.
    fn has_table_specific_keep(&self, resolved_table: &ResolvedTable, resolved_column: &ResolvedColumn) -> bool {
        let column_name = resolved_column.column.name.to_lowercase();
        let table_name = &resolved_table.table.name;
        let approves_column = |pattern: &str| {
            pattern.to_lowercase() == column_name
                || !self.masked_names.contains(&column_name)
                    && NamePattern::new(pattern).matches_column(&resolved_column.column)
        };
        self.options.tables.iter().any(|(section, rules)| {
            let names_table = [&table_name.name, &table_name.to_string()]
                .iter()
                .any(|name| name.to_lowercase() == section.to_lowercase());
            let adds_column = || {
                resolved_column.added_sql.is_some()
                    && rules.add_columns.keys().any(|name| name.to_lowercase() == column_name)
                    && NamePattern::new(section).matches(table_name)
            };
            (names_table && resolved_column.added_sql.is_none() || adds_column())
                && rules.mask.iter().any(|(pattern, mask)| *mask == Mask::Keep && approves_column(pattern))
        })
    }
}

//! Selects the bundle's tables to import, and pairs one with its target table.

use anyhow::Result;

use super::{ImportOptions, TableImportReport};
use crate::{
    bundle::{BundleTable, Manifest},
    engine::{self, Dialect},
    mapping::{ColumnMapping, TableMatcher, TableRules},
    schema::{Catalog, Column, QualifiedName, RowIdWrite, Table, is_reserved_name},
};

pub struct TableMapping<'a> {
    pub entry: &'a BundleTable,
    /// The target's table, or the definition of a new one.
    pub table: Table,
    pub rules: TableRules,
    pub mapping: ColumnMapping,
    pub is_new: bool,
}

pub fn build_table_matcher<'a>(
    manifest: &'a Manifest,
    options: &'a ImportOptions,
    dialect: &dyn Dialect,
    catalog: &'a Catalog,
) -> TableMatcher<'a> {
    TableMatcher {
        source_default_schema: manifest.default_schema.as_deref(),
        source_case: engine::dialect(&manifest.origin.engine)
            .and_then(|source| source.get_capabilities().identifier_case),
        target_default_schema: catalog.default_schema.as_deref(),
        target: dialect.get_capabilities(),
        into_schema: &options.settings.into_schema,
    }
}

/// The tables that `--table` and `--exclude` select, with their rules.
pub fn list_selected_tables<'a>(
    manifest: &'a Manifest,
    options: &ImportOptions,
) -> Result<Vec<(&'a BundleTable, TableRules)>> {
    let is_selected = build_table_filter(manifest, options)?;
    let tables = manifest.tables.iter().zip(resolve_rules(manifest, options)?);
    Ok(tables.filter(|(entry, _)| is_selected(&entry.table.name)).collect())
}

pub fn build_table_filter(
    manifest: &Manifest,
    options: &ImportOptions,
) -> Result<impl Fn(&QualifiedName) -> bool + use<>> {
    let selection = options.table_selection.to_selection();
    selection.validate(manifest.tables.iter().map(|entry| &entry.table.name))?;
    // A delta stores its old rows in internal tables with reserved names.
    Ok(move |name: &QualifiedName| selection.contains(name) && !is_reserved_name(&name.name))
}

pub fn resolve_rules(manifest: &Manifest, options: &ImportOptions) -> Result<Vec<TableRules>> {
    options.settings.tables.resolve_tables(&manifest.tables.iter().map(|entry| &entry.table).collect::<Vec<_>>())
}

pub fn has_default(column: &Column) -> bool {
    column.default.is_some() || column.identity.is_some()
}

impl TableMapping<'_> {
    /// Merges if the table has a `where`, as rows outside it remain, or if `skip_columns` names the row id.
    pub fn get_row_id_write(&self, default: RowIdWrite) -> RowIdWrite {
        let is_skipped = self.entry.columns().iter().any(|column| column.is_row_id() && self.rules.is_skipped(column));
        if is_skipped || self.rules.filter.is_some() { RowIdWrite::Merge } else { default }
    }

    /// Builds a report that assumes no rejected rows and no coerced values.
    pub fn build_report(&self) -> TableImportReport {
        TableImportReport {
            name: self.table.name.to_string(),
            row_count: self.entry.row_count,
            created: self.is_new,
            ..TableImportReport::default()
        }
    }

    /// The bundle's column that maps to the target's `column`.
    pub fn find_source_column(&self, column: &str) -> Option<&Column> {
        let mapped =
            self.mapping.columns.iter().find(|mapped| self.table.columns[mapped.target_index].name == column)?;
        Some(&self.entry.columns()[mapped.source_index])
    }
}

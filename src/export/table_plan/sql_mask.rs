//! A `sql` mask is evaluated on unmasked rows. One that refers to another masked column, or to a row or a relation
//! that may contain one, is rejected.

use anyhow::Result;

use super::{
    identifier_scan::ReferencedIdentifiers,
    resolved_table::{ResolvedColumn, ResolvedTable},
};
use crate::{error::bail, schema::Catalog, transform::mask::Mask};

/// The other names of a table's key column.
const KEY_ALIASES: [&str; 5] = ["rowid", "_rowid_", "oid", "identity", "rowguid"];

pub fn check_inputs(
    resolved_table: &ResolvedTable,
    resolved_tables: &[ResolvedTable],
    catalog: &Catalog,
) -> Result<()> {
    for resolved_column in resolved_table.columns.iter().filter(|resolved_column| !resolved_column.is_skipped) {
        let Some(Mask::Sql(sql)) = &resolved_column.mask else { continue };
        let identifiers = ReferencedIdentifiers::from_sql(sql, resolved_table.dialect);
        let input = find_masked_sibling(&identifiers, resolved_table, resolved_column);
        if let Some(input) =
            input.or_else(|| find_masked_relation(&identifiers, resolved_column, resolved_tables, catalog))
        {
            bail!(
                UnmaskedData,
                "the sql mask of {} would read the unmasked values of {input}", resolved_column.column.name;
                column = resolved_column.column.name
            );
        }
    }
    Ok(())
}

fn find_masked_sibling(
    identifiers: &ReferencedIdentifiers,
    resolved_table: &ResolvedTable,
    resolved_column: &ResolvedColumn,
) -> Option<String> {
    let reads_whole_row =
        identifiers.has_wildcard() || identifiers.contains_non_qualifier(&resolved_table.table.name.name);
    let reads_key_alias = KEY_ALIASES
        .iter()
        .any(|alias| resolved_table.find_column_index(alias).is_none() && identifiers.contains(alias));
    let key = resolved_table.table.find_row_key();
    let siblings = resolved_table.list_masked_columns().map(|(sibling, _)| &*sibling.column);
    let input = siblings.filter(|column| column.name != resolved_column.column.name).find(|column| {
        let is_key = column.identity.is_some() || key.contains(&column.name);
        reads_whole_row || identifiers.contains(&column.name) || (reads_key_alias && is_key)
    })?;
    Some(format!("{}, which is masked", input.name))
}

fn find_masked_relation(
    identifiers: &ReferencedIdentifiers,
    checked_column: &ResolvedColumn,
    resolved_tables: &[ResolvedTable],
    catalog: &Catalog,
) -> Option<String> {
    if !identifiers.contains("select") && !identifiers.contains("table") {
        return None;
    }
    let find_masked_column = |candidate: &ResolvedTable| {
        let (resolved_column, _) = candidate
            .list_masked_columns()
            .find(|(resolved_column, _)| !std::ptr::eq(*resolved_column, checked_column))?;
        // A table's rows can also be read through its ancestors and its partitions.
        let partitions = candidate.dialect.list_partition_names(&candidate.table);
        let mut names = candidate.ancestors.iter().chain([&candidate.table.name]).chain(&partitions);
        let is_read = names.any(|name| identifiers.contains_non_qualifier(&name.name));
        is_read.then(|| format!("{}.{}, which is masked", candidate.table.name, resolved_column.column.name))
    };
    let find_view = || {
        let is_relation = |kind: &str| ["view", "table", "synonym"].iter().any(|suffix| kind.ends_with(suffix));
        let view = catalog
            .unexported_objects
            .iter()
            .find(|candidate| is_relation(&candidate.kind) && identifiers.contains_object(&candidate.name))?;
        Some(format!("any masked column behind the {} {}", view.kind, view.name))
    };
    resolved_tables.iter().find_map(find_masked_column).or_else(find_view)
}

//! Builds the bundle's definition of a table whose columns were skipped, added, renamed or masked. The definition
//! can still be created, and contains no masked value.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::{
    identifier_scan::{self, ReferencedIdentifiers},
    redaction,
    resolved_table::{ResolvedColumn, ResolvedTable},
};
use crate::{
    bundle::BundleTable,
    error::{Classify, ErrorKind, bail, ensure},
    schema::{Column, ForeignKey, Generated, Index, LogicalType, QualifiedName, SequenceState, Table},
    transform::mask::{self, Mask},
};

/// From a column's name in the source to that in the bundle, for the columns that are exported.
type ColumnNameMap<'a> = HashMap<&'a str, &'a str>;

pub struct OutputSchemaBuilder<'a> {
    resolved_tables: &'a [ResolvedTable],
    /// Only for the tables that are reshaped.
    names: HashMap<&'a QualifiedName, ColumnNameMap<'a>>,
    masked_names: &'a HashSet<String>,
}

impl<'a> OutputSchemaBuilder<'a> {
    pub fn new(resolved_tables: &'a [ResolvedTable], masked_names: &'a HashSet<String>) -> Self {
        // A query that replaces a table comes after it, and so overwrites its entry.
        let reshaped = resolved_tables.iter().filter(|resolved_table| resolved_table.is_reshaped());
        Self {
            resolved_tables,
            names: reshaped
                .map(|resolved_table| (&resolved_table.table.name, map_column_names(resolved_table)))
                .collect(),
            masked_names,
        }
    }

    pub fn build_entry(&self, resolved_table: &ResolvedTable) -> Result<BundleTable> {
        let column_names = &map_column_names(resolved_table);
        let mut table = if resolved_table.is_reshaped() {
            project_table(resolved_table, column_names)?
        } else {
            Table::clone(&resolved_table.table)
        };
        let foreign_keys = resolved_table
            .table
            .foreign_keys
            .iter()
            .filter_map(|key| translate_foreign_key(key, column_names, &self.names));
        table.foreign_keys = foreign_keys.collect();
        // The engine-specific properties, such as the CREATE statement, no longer describe the table.
        if table.foreign_keys != resolved_table.table.foreign_keys
            || resolved_table.ancestors.iter().chain([&table.name]).any(|name| self.names.contains_key(name))
        {
            table.native.clear();
            table.foreign_keys.retain(|key| key.filter.is_none());
        }
        let mut entry = build_masked_entry(resolved_table, table);
        if !resolved_table.rules.key.is_empty() {
            let exported = |name: &String| {
                let resolved_column = resolved_table
                    .find_column_index(name)
                    .map(|column_index| &resolved_table.columns[column_index])
                    .filter(|resolved_column| !resolved_column.is_skipped);
                resolved_column
                    .map(|resolved_column| resolved_table.get_new_name(resolved_column).to_owned())
                    .with_context_as(ErrorKind::InvalidJobFile, || format!("the key column {name} is not exported"))
            };
            entry.key = resolved_table.rules.key.iter().map(exported).collect::<Result<_>>()?;
        }
        entry.filter = redaction::build_recorded_filter(resolved_table, self.resolved_tables, self.masked_names);
        Ok(entry)
    }
}

fn map_column_names(resolved_table: &ResolvedTable) -> ColumnNameMap<'_> {
    let exported = resolved_table.columns.iter().filter(|resolved_column| !resolved_column.is_skipped);
    exported
        .map(|resolved_column| (resolved_column.column.name.as_str(), resolved_table.get_new_name(resolved_column)))
        .collect()
}

fn translate_column_names(columns: &[String], names: &ColumnNameMap) -> Option<Vec<String>> {
    columns.iter().map(|name| names.get(name.as_str()).map(|&new| new.to_owned())).collect()
}

fn translate_foreign_key(
    key: &ForeignKey,
    column_names: &ColumnNameMap,
    names: &HashMap<&QualifiedName, ColumnNameMap>,
) -> Option<ForeignKey> {
    let columns = translate_column_names(&key.columns, column_names)?;
    let parent_columns = match names.get(&key.parent) {
        Some(parent) => translate_column_names(&key.parent_columns, parent)?,
        None => key.parent_columns.clone(),
    };
    let native = if columns == key.columns { key.native.clone() } else { Default::default() };
    Some(ForeignKey { columns, parent_columns, native, ..key.clone() })
}

/// Omits the indexes and checks that use a column which is not exported.
fn project_table(resolved_table: &ResolvedTable, names: &ColumnNameMap) -> Result<Table> {
    let renames: Vec<_> = names.iter().map(|(&old, &new)| (old, new)).filter(|(old, new)| old != new).collect();
    let rewrite = |sql: &str| {
        let identifiers = ReferencedIdentifiers::from_sql(sql, resolved_table.dialect);
        let has_all_columns = !resolved_table
            .declared
            .columns
            .iter()
            .map(|column| &column.name)
            .any(|name| !names.contains_key(name.as_str()) && identifiers.contains(name));
        has_all_columns.then(|| identifier_scan::rename_columns(sql, &renames, resolved_table.dialect))
    };
    let column = |resolved_column: &ResolvedColumn| {
        let generated = resolved_column.column.generated.as_ref().and_then(|generated| match generated {
            Generated::Stored(sql) => rewrite(sql).map(Generated::Stored),
            Generated::Virtual(sql) => rewrite(sql).map(Generated::Virtual),
            Generated::RowVersion => Some(Generated::RowVersion),
        });
        Column {
            name: resolved_table.get_new_name(resolved_column).to_owned(),
            generated,
            ..resolved_column.column.clone()
        }
    };
    let index = |old: &Index| {
        let mut new = old.clone();
        for part in &mut new.key_columns {
            part.column =
                if part.expression { rewrite(&part.column)? } else { (*names.get(part.column.as_str())?).to_owned() };
        }
        new.include =
            old.include.iter().filter_map(|name| names.get(name.as_str()).map(|&new| new.to_owned())).collect();
        new.filter = old.filter.as_deref().map_or(Some(None), |filter| rewrite(filter).map(Some))?;
        if new != *old {
            new.native.clear();
        }
        Some(new).filter(|new| new == old || !new.is_non_btree)
    };
    let mut table = Table::clone(&resolved_table.table);
    table.columns =
        resolved_table.columns.iter().filter(|resolved_column| !resolved_column.is_skipped).map(column).collect();
    table.indexes = resolved_table.table.indexes.iter().filter_map(index).collect();
    table.checks.retain_mut(|check| rewrite(&check.expression).map(|sql| check.expression = sql).is_some());
    ensure!(!table.columns.is_empty(), InvalidJobFile, "all columns are skipped"; hint = "use exclude to omit a table");
    let mut used_names = HashSet::new();
    let source_names: HashSet<_> = resolved_table.table.columns.iter().map(|column| &column.name).collect();
    for Column { name, .. } in &table.columns {
        let is_new = !source_names.contains(name);
        let has_same_name = |candidate: &&Column| candidate.name.eq_ignore_ascii_case(name);
        if name.is_empty()
            || !used_names.insert(name)
            || (is_new && table.columns.iter().filter(has_same_name).count() > 1)
        {
            bail!(InvalidJobFile, "a column cannot be added or renamed as `{name}`: each needs a unique name");
        }
    }
    Ok(table)
}

fn build_masked_entry(resolved_table: &ResolvedTable, mut table: Table) -> BundleTable {
    let mut masks = Vec::new();
    for (resolved_column, column) in
        resolved_table.columns.iter().filter(|resolved_column| !resolved_column.is_skipped).zip(&mut table.columns)
    {
        let Some(mask) = resolved_column.get_effective_mask() else { continue };
        masks.push((column.name.clone(), mask.get_name().to_owned()));
        column.nullable |= !column.is_loadable();
        if let (Some(identity), Mask::Digits | Mask::Hash) = (&mut column.identity, mask) {
            advance_past_masked_values(&mut identity.sequence_state, column.logical_type);
        }
    }
    let mut entry = BundleTable::new(table);
    entry.masks.extend(masks);
    if entry.key.iter().any(|name| entry.masks.get(name).is_some_and(|kind| kind == Mask::Null.get_name())) {
        entry.key.clear();
    }
    entry
}

/// Advances a sequence past every value to which its issued values can be masked.
fn advance_past_masked_values(sequence_state: &mut SequenceState, logical_type: LogicalType) {
    let (type_min, type_max) =
        LogicalType::get_integer_range(if let LogicalType::Int { bits } = logical_type { bits } else { 64 });
    let min = sequence_state.min.unwrap_or(type_min.into());
    let max = sequence_state.max.unwrap_or(type_max.into());
    sequence_state.next = sequence_state.next.map(|next| match sequence_state.increment.signum() as i128 {
        step if step != next.signum() => next,
        1 => (mask::get_max_masked_value(next - 1) + 1).min(max).max(next),
        _ => (mask::get_max_masked_value(next + 1) - 1).max(min).min(next),
    });
}

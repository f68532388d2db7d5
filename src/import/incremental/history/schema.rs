//! The schema of history tables: the source's columns without constraints, plus the validity period and the row hash.

use std::collections::HashMap;

use anyhow::{Context, Result};

use crate::{
    bundle::{BundleTable, Manifest},
    engine::{Dialect, IdentifierCase, build_internal_column},
    error::{Classify, ErrorKind, ensure},
    import::{
        ImportOptions,
        incremental::{options::HistoryRules, staging_table::copy_column_definition},
        schema_mapping::SchemaMapping,
        table_mapping::{self, TableMapping},
    },
    mapping::{TableRules, identifiers::convert_identifier_in_bytes},
    schema::{Catalog, Column, Index, IndexKind, LogicalType, Table},
    transform::ColumnStatistics,
};

/// The indexes of a history table's metadata columns.
#[derive(Clone, Copy)]
pub struct HistoryColumnIndexes {
    pub valid_from: usize,
    pub valid_to: usize,
    pub row_hash: usize,
    /// The bundle has a column with the row hash column's name, which supplies its values.
    pub hash_is_supplied: bool,
}

/// A manifest that describes the history tables, for table mapping and for `--create`. It has no parts.
pub fn build_history_manifest(manifest: &Manifest, options: &ImportOptions, dialect: &dyn Dialect) -> Result<Manifest> {
    let selected_rules: HashMap<_, _> = table_mapping::list_selected_tables(manifest, options)?
        .into_iter()
        .map(|(entry, rules)| (&entry.table.name, rules))
        .collect();
    let build_table = |entry: &BundleTable| match selected_rules.get(&entry.table.name) {
        Some(rules) => build_history_table(entry, rules, &options.settings.changes.history, dialect)
            .with_context(|| format!("table {}", entry.table.name)),
        None => Ok(entry.clone()),
    };
    Ok(Manifest {
        tables: manifest.tables.iter().map(build_table).collect::<Result<_>>()?,
        sequences: Vec::new(),
        ..manifest.clone()
    })
}

fn has_target_name(column: &Column, rules: &TableRules, name: &str) -> bool {
    !rules.is_skipped(column) && rules.find_target_name(column).unwrap_or(&column.name).eq_ignore_ascii_case(name)
}

fn build_history_table(
    entry: &BundleTable,
    rules: &TableRules,
    names: &HistoryRules,
    dialect: &dyn Dialect,
) -> Result<BundleTable> {
    let key = if rules.key.is_empty() { &entry.key } else { &rules.key };
    let is_key = |column: &Column| key.iter().any(|name| name.eq_ignore_ascii_case(&column.name));
    let is_long = |column: &Column| match (column.logical_type, names.skip_longer_than) {
        (LogicalType::Text { length, .. } | LogicalType::Binary { length, .. }, Some(max_length)) => {
            length.is_none_or(|length| length > max_length)
        }
        (logical_type, Some(_)) => matches!(logical_type, LogicalType::Json | LogicalType::Xml),
        (_, None) => false,
    };
    // Keep the columns that a rule skips, because a rule that matches no column is an error.
    let is_kept = |column: &Column| {
        is_key(column)
            || rules.is_skipped(column)
            || has_target_name(column, rules, &names.row_hash)
            || column.is_loadable() && !is_long(column)
    };
    let strip_constraints = |(column, statistics): (&Column, &ColumnStatistics)| {
        let nullable = !is_key(column) || statistics.has_null;
        (
            Column { nullable, default: None, generated: None, identity: None, ..copy_column_definition(column) },
            statistics.clone(),
        )
    };
    let (mut columns, mut statistics): (Vec<_>, Vec<_>) = entry
        .columns()
        .iter()
        .zip(&entry.statistics)
        .filter(|(column, _)| is_kept(column))
        .map(strip_constraints)
        .unzip();
    let timestamp_type = LogicalType::Timestamp { precision: 6 };
    for (name, logical_type) in [
        (&names.valid_from, timestamp_type),
        (&names.valid_to, timestamp_type),
        (&names.row_hash, LogicalType::Binary { length: Some(16), fixed: true }),
    ] {
        let is_taken = columns.iter().any(|column| has_target_name(column, rules, name) || column.name == *name);
        ensure!(
            !is_taken || logical_type != timestamp_type,
            SchemaMismatch, "the source already has a column {name}";
            hint = "choose other names under [import.history] in the job file"; table = entry.table.name; column = name
        );
        if !is_taken {
            let name = convert_identifier_in_bytes(name, Some(IdentifierCase::Lower), dialect.get_capabilities());
            columns.push(Column {
                nullable: false,
                logical_type,
                ..build_internal_column(dialect, &name, logical_type, false)
            });
            statistics.push(ColumnStatistics::default());
        }
    }
    let key_columns: Vec<_> = columns.iter().filter(|column| is_key(column)).collect();
    let kind = if key_columns.iter().any(|column| column.nullable) { IndexKind::NonUnique } else { IndexKind::Primary };
    let valid_from =
        convert_identifier_in_bytes(&names.valid_from, Some(IdentifierCase::Lower), dialect.get_capabilities());
    let index_columns: Vec<_> = key_columns.iter().map(|column| &column.name).chain([&valid_from]).collect();
    let indexes = Vec::from_iter(
        (!key_columns.is_empty())
            .then(|| Index::from_columns(format!("{}_versions", entry.table.name.name), kind, &index_columns)),
    );
    let table = Table { name: entry.table.name.clone(), columns, indexes, ..Table::default() };
    Ok(BundleTable { statistics, row_count: entry.row_count, ..BundleTable::new(table) })
}

/// With `--create`, adds to `catalog` the source's columns that existing history tables lack, and returns
/// the statements that do so.
pub fn add_columns(
    history_manifest: &Manifest,
    options: &ImportOptions,
    dialect: &'static dyn Dialect,
    catalog: &mut Catalog,
) -> Result<Vec<String>> {
    let names = &options.settings.changes.history;
    let mut statements = Vec::new();
    let existing = SchemaMapping::new(history_manifest, options, dialect, catalog.clone())?;
    let incomplete_mappings: Vec<_> = existing
        .table_mappings
        .iter()
        .filter(|table_mapping| !table_mapping.mapping.unmapped_source_columns.is_empty())
        .collect();
    if incomplete_mappings.is_empty() {
        return Ok(statements);
    }
    let created_schema =
        SchemaMapping::new(history_manifest, options, dialect, Catalog { tables: Vec::new(), ..catalog.clone() })?;
    for table_mapping in incomplete_mappings {
        let name = &table_mapping.table.name;
        for column in table_mapping
            .mapping
            .unmapped_source_columns
            .iter()
            .map(|&column_index| &table_mapping.entry.columns()[column_index].name)
        {
            let is_history_column = [&names.valid_from, &names.valid_to, &names.row_hash]
                .iter()
                .any(|history_column| history_column.eq_ignore_ascii_case(column));
            ensure!(
                !is_history_column, SchemaMismatch, "{name} is not a history table: it has no column {column}";
                hint = "name its columns under [import.history] in the job file, or use --create with --into-schema to \
                        create history tables in another schema";
                table = name; column = column
            );
        }
        if !options.settings.create {
            continue;
        }
        let created_mapping = created_schema
            .table_mappings
            .iter()
            .find(|created_mapping| created_mapping.entry.table.name == table_mapping.entry.table.name);
        let table = catalog.tables.iter_mut().find(|table| table.name == *name);
        let Some((created_mapping, table)) = created_mapping.zip(table) else { continue };
        for mapped in created_mapping
            .mapping
            .columns
            .iter()
            .filter(|mapped| table_mapping.mapping.unmapped_source_columns.contains(&mapped.source_index))
        {
            let column = Column {
                nullable: true,
                collation: None,
                ..created_mapping.table.columns[mapped.target_index].clone()
            };
            statements.push(format!(
                "ALTER TABLE {} ADD {} {}",
                dialect.quote_name(name),
                dialect.quote_identifier(&column.name),
                column.native_type
            ));
            table.columns.push(column);
        }
    }
    Ok(statements)
}

/// Rebinds `table_mapping` from the history manifest's entry to the entry of `manifest`, and locates the metadata columns.
pub fn restore_bundle_entry<'a>(
    table_mapping: &mut TableMapping<'a>,
    manifest: &'a Manifest,
    names: &HistoryRules,
) -> Result<HistoryColumnIndexes> {
    let entry = manifest
        .tables
        .iter()
        .find(|entry| entry.table.name == table_mapping.entry.table.name)
        .with_context_as(ErrorKind::Internal, || {
            format!("table {} is missing from the manifest", table_mapping.entry.table.name)
        })?;
    let get_source_column = |source_index: usize| &table_mapping.entry.columns()[source_index];
    let find_mapped_column = |name: &String| {
        let mapped = table_mapping
            .mapping
            .columns
            .iter()
            .find(|mapped| has_target_name(get_source_column(mapped.source_index), &table_mapping.rules, name));
        mapped.cloned().with_context_as(ErrorKind::SchemaMismatch, || {
            format!("{} has no writable column {name}", table_mapping.table.name)
        })
    };
    let valid_from = find_mapped_column(&names.valid_from)?.target_index;
    let valid_to = find_mapped_column(&names.valid_to)?.target_index;
    let row_hash = find_mapped_column(&names.row_hash)?;
    let hash_is_supplied = entry.table.find_column_index(&get_source_column(row_hash.source_index).name).is_some();
    table_mapping.mapping.columns.retain_mut(|mapped| {
        entry
            .table
            .find_column_index(&get_source_column(mapped.source_index).name)
            .map(|source_index| mapped.source_index = source_index)
            .is_some()
    });
    table_mapping.entry = entry;
    Ok(HistoryColumnIndexes { valid_from, valid_to, row_hash: row_hash.target_index, hash_is_supplied })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::oracle;

    #[test]
    fn history_columns_are_uppercase_on_oracle() {
        let table = Table { columns: vec![Column::new("ID", LogicalType::INT64)], ..Table::default() };
        let entry = BundleTable { key: vec!["ID".into()], ..BundleTable::new(table) };
        let history =
            build_history_table(&entry, &TableRules::default(), &HistoryRules::default(), oracle::DIALECT).unwrap();
        let names = Vec::from_iter(history.columns().iter().map(|column| column.name.as_str()));
        assert_eq!(
            (names, history.key.join(",")),
            (vec!["ID", "VALID_FROM", "VALID_TO", "ROW_HASH"], "ID,VALID_FROM".into())
        );
    }
}

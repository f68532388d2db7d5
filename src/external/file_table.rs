//! Groups external files by table, and matches each group to the target table that provides its column types.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{
    ExternalFileOptions,
    discovery::{DataFile, FileKind, FileListing},
    options::FileReadOptions,
};
use crate::{
    bundle::BundleTable,
    engine::Capabilities,
    error::{bail, ensure},
    mapping::{MappingRules, TableIndex, TableMatcher, TableRules, identifiers::IdentifierIndex},
    schema::{Column, QualifiedName, Table, TableSelection},
};

/// The tables that the files are imported into, or compared with.
pub struct TargetSchemaHint {
    pub tables: Vec<Table>,
    pub default_schema: Option<String>,
    pub capabilities: Capabilities,
    pub into_schema: Vec<String>,
    pub rules: MappingRules,
    pub selection: TableSelection,
    pub unmatched: UnmatchedFilePolicy,
}

/// How to handle a file that matches no target table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UnmatchedFilePolicy {
    /// Infer the column types, for a new table.
    CreateTable,
    /// Do not read the file, since nothing uses its rows.
    Skip,
}

pub struct FileTable<'a> {
    pub name: QualifiedName,
    pub files: Vec<DataFile>,
    pub read_options: FileReadOptions,
    pub target: Option<&'a Table>,
    pub rules: TableRules,
    /// Whether any target uses the rows.
    pub is_selected: bool,
    columns: IdentifierIndex<'a>,
}

/// A `TargetSchemaHint` with its tables indexed once for all files.
struct IndexedSchemaHint<'a> {
    schema_hint: &'a TargetSchemaHint,
    by_qualified_name: TableIndex<'a>,
    by_bare_name: IdentifierIndex<'a>,
}

impl<'a> IndexedSchemaHint<'a> {
    fn new(schema_hint: &'a TargetSchemaHint) -> Self {
        let names = schema_hint.tables.iter().map(|table| &table.name);
        let by_bare_name = IdentifierIndex::from_names(names.clone().map(|name| name.name.as_str()));
        Self { schema_hint, by_qualified_name: TableIndex::new(names), by_bare_name }
    }

    /// Returns the name for a file's table, and the target table that it matches.
    fn find_table(&self, name: &QualifiedName) -> Result<Option<(QualifiedName, &'a Table)>> {
        let schema_hint = self.schema_hint;
        let matcher = TableMatcher {
            source_default_schema: None,
            source_case: None,
            target_default_schema: schema_hint.default_schema.as_deref(),
            target: schema_hint.capabilities,
            into_schema: &schema_hint.into_schema,
        };
        let into = schema_hint.rules.resolve_unvalidated(name).into;
        if let Some((table_index, _)) = matcher.find_best_match(&self.by_qualified_name, name, into.as_deref(), true)? {
            return Ok(Some((name.clone(), &schema_hint.tables[table_index])));
        }
        let has_explicit_target = name.schema.is_some() || into.is_some() || !schema_hint.into_schema.is_empty();
        if has_explicit_target || schema_hint.unmatched == UnmatchedFilePolicy::CreateTable {
            return Ok(None);
        }
        // File names are rarely schema-qualified, so match a table name that is unique across all schemas.
        match self.by_bare_name.find_best_match(&name.name, usize::MAX) {
            Ok(table_match) => Ok(table_match.map(|(table_index, _)| {
                (schema_hint.tables[table_index].name.clone(), &schema_hint.tables[table_index])
            })),
            Err(_) => {
                bail!(
                    SchemaMismatch,
                    "several schemas have a table {name}";
                    hint = format!("name the file SCHEMA.{name}, or pass --into-schema")
                )
            }
        }
    }
}

impl<'a> FileTable<'a> {
    /// Builds one table for each group of files, and moves non-data files to `listing.ignored`.
    pub fn from_listing(
        listing: &mut FileListing,
        options: &ExternalFileOptions,
        schema_hints: &'a [TargetSchemaHint],
    ) -> Result<Vec<Self>> {
        let mut tables = std::mem::take(&mut listing.tables);
        if let Some(name) = &options.as_table {
            tables = [(name.clone(), tables.into_values().flatten().collect())].into();
        }
        let has_only_text_files = |files: &[DataFile]| files.iter().all(|file| file.kind == FileKind::Text);
        let are_all_text_files = tables.values().all(|files| has_only_text_files(files));
        let mut sources = Vec::new();
        let mut names = BTreeSet::new();
        let indexed_hints: Vec<_> = schema_hints.iter().map(IndexedSchemaHint::new).collect();
        for (stem, files) in tables {
            // In `orders.2021`, the dot does not separate a schema from a table.
            let is_identifier = |text: &str| text.starts_with(|first: char| !first.is_ascii_digit());
            let qualified = stem.split_once('.').filter(|(schema, name)| is_identifier(schema) && is_identifier(name));
            let parsed_name = qualified.map_or_else(
                || QualifiedName::without_schema(&stem),
                |(schema, name)| QualifiedName::new(schema, name),
            );
            let mut candidates = indexed_hints.iter().flat_map(|schema_hint| {
                [(schema_hint, parsed_name.clone()), (schema_hint, QualifiedName::without_schema(&stem))]
            });
            let table_match = candidates.find_map(|(schema_hint, name)| {
                Some(
                    schema_hint
                        .find_table(&name)
                        .transpose()?
                        .map(|table_match| (schema_hint.schema_hint, table_match)),
                )
            });
            let (schema_hint, name, target) = match table_match.transpose()? {
                Some((schema_hint, (name, table))) => (Some(schema_hint), name, Some(table)),
                None if has_only_text_files(&files) && !are_all_text_files => {
                    listing.ignored.extend(files.iter().map(DataFile::format_path));
                    continue;
                }
                None => (schema_hints.first(), parsed_name, None),
            };
            ensure!(
                names.insert(name.clone()),
                InvalidFile,
                "{} is not the only file for the table {name}",
                files[0].format_path()
            );
            let is_used = |schema_hint: &TargetSchemaHint| {
                schema_hint.selection.contains(&name)
                    && (target.is_some() || schema_hint.unmatched != UnmatchedFilePolicy::Skip)
            };
            sources.push(Self {
                is_selected: schema_hints.is_empty() || schema_hints.iter().any(is_used),
                rules: schema_hint.map_or_default(|schema_hint| schema_hint.rules.resolve_unvalidated(&name)),
                columns: IdentifierIndex::from_names(
                    target.iter().flat_map(|table| &table.columns).map(|column| column.name.as_str()),
                ),
                read_options: FileReadOptions::default(),
                name,
                files,
                target,
            });
        }
        let table_options = options.resolve(&sources.iter().map(|source| &source.name).collect::<Vec<_>>())?;
        sources.iter_mut().zip(table_options).for_each(|(source, read_options)| source.read_options = read_options);
        Ok(sources)
    }

    /// Returns the target column that the file's column `name` maps to.
    pub fn find_target_column(&self, name: &str) -> Option<&'a Column> {
        let column = Column { name: name.to_owned(), ..Column::default() };
        let (column_index, _) =
            self.columns.find_best_match(self.rules.find_target_name(&column).unwrap_or(name), usize::MAX).ok()??;
        if self.skips_column(name) { None } else { self.target.map(|table| &table.columns[column_index]) }
    }

    pub fn skips_column(&self, name: &str) -> bool {
        self.rules.is_skipped(&Column { name: name.to_owned(), ..Column::default() })
    }

    /// Builds an entry with no rows. It has the target's key if the files contain all of the key's columns.
    pub fn build_entry(&self, columns: Vec<Column>) -> Result<BundleTable> {
        let mut names = BTreeSet::new();
        if let Some(duplicate) = columns.iter().find(|column| !names.insert(&column.name)) {
            bail!(InvalidFile, "{}: two columns are named {}", self.files[0].format_path(), duplicate.name);
        }
        let find_source_column = |key: &String| {
            let maps_to_key =
                |column: &&Column| self.find_target_column(&column.name).is_some_and(|target| target.name == *key);
            columns.iter().find(maps_to_key).map(|column| column.name.clone())
        };
        let key = self
            .target
            .and_then(|table| table.find_row_key().iter().map(find_source_column).collect())
            .unwrap_or_default();
        Ok(BundleTable { key, ..BundleTable::new(Table { name: self.name.clone(), columns, ..Table::default() }) })
    }
}

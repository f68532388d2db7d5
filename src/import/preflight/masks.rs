//! Enforces `require_masked`: rejects an import of tables or columns that were exported without a mask.

use std::collections::HashMap;

use anyhow::Result;

use crate::{
    bundle::BundleTable,
    error::{diagnostic, ensure, fail_on_problems},
    import::{
        Importer, MissingTablePolicy,
        table_mapping::{self, TableMapping},
    },
    schema::{NamePattern, QualifiedName},
};

/// `table.column`, or `column` for every table. Each part is a name or a glob.
struct ColumnPattern {
    table: NamePattern,
    column: NamePattern,
}

impl ColumnPattern {
    fn parse(text: &str) -> Self {
        let (table, column) = text.rsplit_once('.').unwrap_or(("*", text));
        Self { table: NamePattern::new(table), column: NamePattern::new(column) }
    }

    fn matches(&self, table: &QualifiedName, column: &str) -> bool {
        self.column.matches_text(column) && self.table.matches(table)
    }
}

/// The imported columns that match, by their names in the bundle or in the target, and have no mask.
fn find_unmasked_columns<'a>(
    pattern: &ColumnPattern,
    entry: &'a BundleTable,
    table_mapping: Option<&'a TableMapping>,
) -> Vec<&'a str> {
    let source_name = &entry.table.name;
    let mut columns: Vec<_> = match table_mapping {
        None => {
            let names = entry.columns().iter().map(|column| column.name.as_str());
            names.filter(|name| pattern.matches(source_name, name)).collect()
        }
        Some(table_mapping) => (table_mapping.mapping.columns.iter())
            .map(|mapped| {
                [
                    entry.columns()[mapped.source_index].name.as_str(),
                    &table_mapping.table.columns[mapped.target_index].name,
                ]
            })
            .filter(|[from, to]| pattern.matches(source_name, from) || pattern.matches(&table_mapping.table.name, to))
            .map(|[from, _]| from)
            .collect(),
    };
    columns.retain(|column| !entry.masks.contains_key(*column));
    columns
}

impl Importer<'_> {
    pub(crate) fn check_masks(&mut self) -> Result<()> {
        let options = self.options;
        let requirement = &options.settings.require_masked;
        if !requirement.is_enabled() {
            return Ok(());
        }
        let manifest = self.manifest();
        let schema_mapping = self.build_schema_mapping()?;
        let table_mappings: HashMap<_, _> = schema_mapping
            .table_mappings
            .iter()
            .map(|table_mapping| (&table_mapping.entry.table.name, table_mapping))
            .collect();
        let mut imported_tables: Vec<_> =
            table_mapping::list_selected_tables(manifest, options)?.into_iter().map(|(entry, _)| entry).collect();
        let skips_missing = options.settings.missing_tables == MissingTablePolicy::Skip;
        let is_loaded = |entry: &BundleTable| !skips_missing || table_mappings.contains_key(&entry.table.name);
        // A computed column can get the mask `null` without any rule for its table.
        let has_stored_mask = |entry: &BundleTable| {
            entry.columns().iter().any(|column| column.is_loadable() && entry.masks.contains_key(&column.name))
        };
        ensure!(
            !requirement.needs_any_mask
                || imported_tables.iter().any(|entry| is_loaded(entry) && has_stored_mask(entry)),
            UnmaskedData,
            "the target accepts only masked data (require_masked), and none of the tables to import has a mask"
        );
        // A `before` hook may still create a missing table, so its columns are checked too.
        imported_tables.retain(|entry| is_loaded(entry) || !options.settings.before.is_empty());

        let mut problems = Vec::new();
        for text in &requirement.columns {
            let pattern = ColumnPattern::parse(text);
            let mut tables = manifest.tables.iter().map(|entry| &entry.table).chain(&schema_mapping.catalog.tables);
            if !tables.any(|table| table.columns.iter().any(|column| pattern.matches(&table.name, &column.name))) {
                problems.push(diagnostic!(
                    InvalidJobFile,
                    "require_masked lists `{text}`, which matches no column of the bundle or the target"
                ));
            }
            for entry in &imported_tables {
                let table = &entry.table.name;
                let unmasked = find_unmasked_columns(&pattern, entry, table_mappings.get(table).copied());
                problems.extend(unmasked.iter().map(|column| {
                    diagnostic!(
                        UnmaskedData, "{table}.{column} has no mask, and require_masked lists `{text}`";
                        table = table; column = column
                    )
                }));
            }
        }
        fail_on_problems(&problems)
    }
}

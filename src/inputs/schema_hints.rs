//! The schemas from which external files take their column types.

use anyhow::Result;

use super::snapshots::{OpenedInput, OpenedOperand};
use crate::{
    engine::{self, Database},
    external::{TargetSchemaHint, UnmatchedFilePolicy},
    import::{self, ImportMode, ImportTarget},
    schema::{Catalog, Table, TableSelection},
};

fn read_catalog(database: &dyn Database) -> Result<Catalog> {
    database.connect_source()?.read_catalog()
}

/// Fails only if no target is usable. Otherwise the import reports or creates a target whose catalog cannot be read.
pub fn build_target_schema_hints(targets: &[ImportTarget]) -> Result<Vec<TargetSchemaHint>> {
    let mut schema_hints = Vec::new();
    let mut failure = None;
    for ImportTarget { database, options: import::ImportOptions { table_selection, settings, .. } } in targets {
        let catalog =
            read_catalog(*database).map_err(|error| failure = Some(error.context(database.get_redacted_url())));
        let is_usable = catalog.is_ok() || settings.create;
        let Catalog { mut tables, default_schema, .. } = catalog.unwrap_or_default();
        if settings.mode() == ImportMode::History {
            let history_columns = &settings.changes.history;
            tables.iter_mut().for_each(|table| {
                remove_columns(
                    table,
                    [&history_columns.valid_from, &history_columns.valid_to, &history_columns.row_hash],
                )
            });
        }
        let schema_hint = TargetSchemaHint {
            tables,
            default_schema,
            capabilities: database.dialect().get_capabilities(),
            into_schema: settings.into_schema.clone(),
            rules: settings.tables.clone(),
            selection: table_selection.to_selection(),
            unmatched: if settings.create { UnmatchedFilePolicy::CreateTable } else { UnmatchedFilePolicy::Skip },
        };
        schema_hints.push((is_usable, schema_hint));
    }
    if let Some(error) = failure
        && schema_hints.iter().all(|(is_usable, _)| !is_usable)
    {
        return Err(error);
    }
    Ok(schema_hints.into_iter().map(|(_, schema_hint)| schema_hint).collect())
}

/// Removes the SCD Type 2 columns in `names`, so that a history table has the source's columns and key.
fn remove_columns(table: &mut Table, names: [&String; 3]) {
    let is_kept = |column: &String| !names.iter().any(|name| name.eq_ignore_ascii_case(column));
    table.columns.retain(|column| is_kept(&column.name));
    table.indexes.iter_mut().for_each(|index| index.key_columns.retain(|part| is_kept(&part.column)));
    table.indexes.retain(|index| !index.key_columns.is_empty());
}

/// The schema of a comparison's other side. Empty if that side is external files too, whose types are only inferred.
pub fn build_operand_schema_hints(
    other_input: &OpenedOperand,
    selection: TableSelection,
) -> Result<Vec<TargetSchemaHint>> {
    let (tables, default_schema, dialect) = match &other_input.input {
        OpenedInput::Database(database) => {
            let catalog = read_catalog(*database)?;
            (catalog.tables, catalog.default_schema, database.dialect())
        }
        OpenedInput::Bundle(bundle) => {
            let manifest = &bundle.manifest;
            let Some(dialect) = engine::dialect(&manifest.origin.engine) else { return Ok(Vec::new()) };
            (
                manifest.tables.iter().map(|entry| entry.table.clone()).collect(),
                manifest.default_schema.clone(),
                dialect,
            )
        }
    };
    Ok(vec![TargetSchemaHint {
        tables,
        default_schema,
        capabilities: dialect.get_capabilities(),
        into_schema: other_input.into_schema.clone(),
        rules: other_input.rules.clone(),
        selection,
        unmatched: UnmatchedFilePolicy::Skip,
    }])
}

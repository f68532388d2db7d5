//! `--unstaged-tables keep-live`: copies the live rows of unstaged tables to the staging database.

use std::collections::HashSet;

use anyhow::Result;

use crate::{
    engine::DatabaseSwap,
    error::ensure,
    export,
    import::{ImportMode, ImportOptions, ImportSettings, ImportTarget},
    mapping::TableRules,
    runtime::Context,
    schema::QualifiedName,
    swap::{get_staging_database, unstaged::UnstagedTable},
};

/// Replaces the staging database's rows of `tables` with the live ones, in one transaction.
pub fn copy_live_rows(
    context: Context,
    database_swap: &mut dyn DatabaseSwap,
    settings: &ImportSettings,
    tables: &[&UnstagedTable],
) -> Result<()> {
    let mut export_options = export::ExportOptions::default();
    let mut options = ImportOptions::default();
    for UnstagedTable { live, filter, .. } in tables {
        let name = live.name.to_string();
        export_options.table_selection.table.push(name.clone());
        if filter.is_some() {
            export_options
                .tables
                .insert(name.clone(), export::ExportTableRules { filter: filter.clone(), ..Default::default() });
            options.settings.tables.0.insert(name, TableRules { filter: filter.clone(), ..TableRules::default() });
        }
    }
    let (bundle, _) = export::export_to_temp_bundle(context, &*database_swap.get_live_database()?, export_options)?;
    // A name is also a case-insensitive glob, so it can select a staged table too.
    let names: HashSet<&QualifiedName> = tables.iter().map(|table| &table.live.name).collect();
    for name in bundle.manifest.tables.iter().map(|entry| &entry.table.name) {
        ensure!(names.contains(name), Unsupported, "the name of {name} is too similar to that of a table to copy"; table = name);
    }
    options.settings = ImportSettings {
        mode: Some(ImportMode::Replace),
        atomic: true,
        lock_timeout: settings.lock_timeout,
        journal_schema: settings.journal_schema.clone(),
        // `_ibb_journal` must keep its record of the staged bundle.
        journal: Some("swap".to_owned()),
        ..options.settings
    };
    let destination = ImportTarget { database: &*get_staging_database(database_swap)?, options };
    match crate::import::run(context, &bundle, &[destination])?.into_iter().find_map(|report| report.error) {
        Some(error) => Err(error.into()),
        None => Ok(()),
    }
}

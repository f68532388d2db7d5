//! Locks the tables, and then confirms that the definitions that the checks used are still current.

use std::collections::HashSet;

use anyhow::Result;

use super::target_table::TargetTable;
use crate::{
    engine::Target,
    import::{ImportMode, Importer, preflight::recheck, schema_mapping::SchemaMapping},
    schema::{ForeignKey, ReferentialAction, Table},
};

pub fn lock_and_check(
    importer: &mut Importer,
    schema_mapping: &SchemaMapping,
    target_tables: &[TargetTable],
) -> Result<()> {
    // On a single-writer engine, the write transaction began before the catalog was read.
    if schema_mapping.dialect.get_capabilities().single_writer {
        return Ok(());
    }
    let is_append = importer.options.settings.mode() == ImportMode::Append;
    importer
        .connection
        .with_lock_diagnostics(|connection| lock_tables(connection.get()?, schema_mapping, target_tables, is_append))?;
    recheck::check_definitions(schema_mapping, &importer.connection.get()?.read_catalog()?)
}

fn lock_tables(
    target: &mut dyn Target,
    schema_mapping: &SchemaMapping,
    target_tables: &[TargetTable],
    is_append: bool,
) -> Result<()> {
    let mut exclusive = HashSet::new();
    let mut shared = Vec::new();
    for target_table in target_tables {
        if target_table.may_change() && !is_append {
            target.lock_table(&target_table.table.name)?;
            exclusive.insert(&target_table.table.name);
        } else {
            shared.push(target_table.table);
        }
    }
    target.lock_definitions(&shared)?;
    let has_action = |action| !matches!(action, ReferentialAction::NoAction | ReferentialAction::Restrict);
    let may_cascade = |key: &ForeignKey| {
        !key.disabled && exclusive.contains(&key.parent) && (has_action(key.on_delete) || has_action(key.on_update))
    };
    let is_cascade_target =
        |table: &&Table| !exclusive.contains(&table.name) && table.foreign_keys.iter().any(may_cascade);
    target.lock_referencing_tables(&Vec::from_iter(schema_mapping.catalog.tables.iter().filter(is_cascade_target)))
}

//! Resolves the job file's rules into a reader for each table, which filters rows, projects columns and masks values.

mod coverage;
mod identifier_scan;
mod mask_propagation;
mod output_schema;
mod redaction;
mod resolved_table;
mod sql_mask;
mod table_reader;
mod uniqueness_check;

use std::{collections::HashSet, sync::Arc};

use anyhow::{Context, Result};
use coverage::MaskCoverage;
use output_schema::OutputSchemaBuilder;
use resolved_table::ResolvedTable;
pub use table_reader::TableReader;

use super::{ExportOptions, options::Secret};
use crate::{
    engine::Source,
    error::{Diagnostic, Error},
    runtime::Progress,
    schema::{Catalog, Table},
    transform::mask::{Mask, MaskKey},
};

const MIN_KEY_BYTES: usize = 16;

/// Builds a reader and a bundle entry for each selected table of `catalog`, which was read from `source`, and for
/// each of the job's queries. Every rule is validated, and the problems of all tables are reported together.
/// The tables are moved out of `catalog`.
pub fn build_table_readers(
    source: &mut dyn Source,
    catalog: &mut Catalog,
    options: &ExportOptions,
    progress: &dyn Progress,
) -> Result<Vec<TableReader>> {
    let mut resolved_tables = resolved_table::resolve_tables(source, catalog, options)
        .map_err(|error| options.redact_planning_error(error))?;
    mask_propagation::propagate_masks(&mut resolved_tables, catalog, progress)?;
    let secret = options.mask_key.as_ref().map(|Secret::Text(secret)| secret).filter(|secret| !secret.is_empty());
    if secret.is_some_and(|secret| secret.len() < MIN_KEY_BYTES) {
        progress.report_note(&format!(
            "mask_key has under {MIN_KEY_BYTES} characters; anyone who guesses it can reverse the masks"
        ));
    }
    let key = secret.map(|secret| MaskKey::new(secret));
    let masked_names: HashSet<_> = resolved_tables
        .iter()
        .flat_map(ResolvedTable::list_masked_columns)
        .map(|(resolved_column, _)| resolved_column.column.name.to_lowercase())
        .collect();
    let coverage = MaskCoverage::new(options, &masked_names);
    let schema_builder = OutputSchemaBuilder::new(&resolved_tables, &masked_names);
    let filter_hasher = redaction::FilterHasher::new(secret.map(String::as_str));
    let mut tables =
        Vec::with_capacity(resolved_tables.iter().filter(|resolved_table| resolved_table.is_selected).count());
    let mut problems = Vec::new();
    for resolved_table in resolved_tables.iter().filter(|resolved_table| resolved_table.is_selected) {
        let mut build_reader = || {
            let mut entry = schema_builder.build_entry(resolved_table)?;
            entry.filter_digest = filter_hasher.compute_digest(resolved_table, entry.filter.as_deref());
            coverage.check_columns(resolved_table)?;
            sql_mask::check_inputs(resolved_table, &resolved_tables, catalog)?;
            let reader =
                TableReader::new(source, catalog, resolved_table, entry, key.as_ref(), !masked_names.is_empty())?;
            uniqueness_check::check_unique_keys(source, resolved_table, &reader).map(|()| reader)
        };
        match build_reader().with_context(|| format!("table {}", resolved_table.table.name)) {
            Ok(reader) => tables.push(reader),
            // A server may reject all further statements of a transaction in which one failed.
            Err(error) if error.is::<crate::error::DatabaseError>() => return Err(options.redact_planning_error(error)),
            Err(error) => {
                let mut problem = Diagnostic::from(&error);
                problem.table = Some(resolved_table.table.name.to_string());
                problems.push(problem);
            }
        }
    }
    if let Some(error) = problems.into_iter().map(Error::from).reduce(Error::merge) {
        return Err(error.into());
    }
    drop(schema_builder);
    drop(resolved_tables);
    tables.iter_mut().for_each(TableReader::complete_entry);
    Ok(tables)
}

/// A table or query as the source has it, for `ibb init`.
pub struct TableInventory {
    pub table: Arc<Table>,
    pub is_selected: bool,
    /// For each column, whether it is skipped, masked or explicitly unmasked with `keep`.
    pub has_rule: Vec<bool>,
}

pub fn list_table_inventories(
    source: &mut dyn Source,
    catalog: &mut Catalog,
    options: &ExportOptions,
    progress: &dyn Progress,
) -> Result<Vec<TableInventory>> {
    let _redaction = options.redact_quoted_names();
    let mut resolved_tables = resolved_table::resolve_tables(source, catalog, options)
        .map_err(|error| options.redact_planning_error(error))?;
    mask_propagation::propagate_masks(&mut resolved_tables, catalog, progress)?;
    let build_inventory = |resolved_table: ResolvedTable| {
        let has_rule = |resolved_column: &resolved_table::ResolvedColumn| {
            resolved_column.is_skipped || resolved_column.mask.is_some() || resolved_column.is_explicitly_unmasked
        };
        let has_rule = resolved_table.columns.iter().map(has_rule).collect();
        TableInventory { table: resolved_table.table, is_selected: resolved_table.is_selected, has_rule }
    };
    Ok(resolved_tables.into_iter().map(build_inventory).collect())
}

fn is_effective_mask(mask: &Mask) -> bool {
    *mask != Mask::Keep
}

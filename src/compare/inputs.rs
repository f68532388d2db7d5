//! The two bundles of a comparison, and how their tables are matched.

use anyhow::Result;

use super::Exclusion;
use crate::{
    bundle::{Bundle, Manifest, footprint},
    engine::{self, Dialect},
    error::Error,
    mapping::{MappingRules, TableAssigner, TableMatcher, TableRules},
    runtime::Context,
    schema::{QualifiedName, TableSelection},
};

/// Values are converted from one side to the types of the other, as an import would.
pub struct CompareSnapshots {
    pub bundles: [Bundle; 2],
    /// The index of the side whose values are converted.
    pub source_index: usize,
    pub rules: MappingRules,
    pub into_schema: Vec<String>,
    /// Which sides were databases.
    pub is_database: [bool; 2],
    /// The tables that were not read: those excluded, and a target's that have no counterpart.
    pub unread_tables: Vec<QualifiedName>,
    /// The tables and columns of a database that the selection or the job file's `[export]` rules left unread.
    pub exclusions: Vec<Exclusion>,
}

/// Returns `context` without the memory that the table definitions of `bundles` take, or fails if they do not fit.
pub fn reserve_definition_memory<'a>(context: Context<'a>, bundles: [&Bundle; 2]) -> Result<Context<'a>> {
    let [old_tables, new_tables] = bundles.map(|bundle| &bundle.manifest.tables);
    let definition_bytes =
        footprint::estimate_definition_bytes(old_tables.iter().chain(new_tables).map(|entry| &entry.table));
    footprint::check_memory(definition_bytes, old_tables.len().max(new_tables.len()), context.memory)?;
    Ok(Context { memory: context.memory.without_bytes(definition_bytes), ..context })
}

/// Swaps the item at `first_index` with the item at index 0. Applying it twice restores the order.
pub fn swap_to_front<T>(mut items: [T; 2], first_index: usize) -> [T; 2] {
    items.swap(0, first_index);
    items
}

/// External files have no engine, and are matched like SQLite's tables: by their unqualified names.
pub fn get_dialect(manifest: &Manifest) -> &'static dyn Dialect {
    engine::dialect(&manifest.origin.engine).unwrap_or(engine::sqlite::DIALECT)
}

/// For each of the source's tables, returns its index in `names` and its rules.
pub fn match_tables<'n>(
    source: &Manifest,
    rules: &MappingRules,
    into_schema: &[String],
    (dialect, default_schema): (&dyn Dialect, Option<&str>),
    names: impl IntoIterator<Item = &'n QualifiedName>,
    selection: &TableSelection,
) -> Result<Vec<(Option<usize>, TableRules)>> {
    let tables: Vec<_> = source.tables.iter().map(|entry| &entry.table).collect();
    let rules = rules.resolve_tables(&tables)?;
    let matcher = TableMatcher {
        source_default_schema: source.default_schema.as_deref(),
        source_case: get_dialect(source).get_capabilities().identifier_case,
        target_default_schema: default_schema,
        target: dialect.get_capabilities(),
        into_schema,
    };
    let assigner = TableAssigner { matcher: &matcher, target_dialect: dialect, schemas_for_creation: None };
    let assignment = assigner.assign_tables(source, &rules, |name| selection.contains(name), &Vec::from_iter(names))?;
    if let Some(error) = assignment.conflicts.into_iter().map(Error::from).reduce(Error::merge) {
        return Err(error.into());
    }
    Ok(assignment.target_indexes.into_iter().zip(rules).collect())
}

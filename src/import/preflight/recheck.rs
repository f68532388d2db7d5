//! The preflight checks of a bulk load run without locks. These rechecks run under the locks, and again after the load,
//! to detect what other sessions have committed since.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    fmt,
};

use anyhow::Result;

use crate::{
    engine::Target,
    error::{DatabaseError, DatabaseErrorKind, Diagnostic, ErrorKind, ensure},
    import::{
        ImportMode, Importer,
        journal::records::ImportRun,
        preflight::{self, PreflightResult},
        schema_mapping::SchemaMapping,
        table_mapping::TableMapping,
        verification,
    },
    schema::{Catalog, ForeignKey, QualifiedName},
};

/// How often an import is planned before it fails because the target keeps changing.
const MAX_PLAN_COUNT: usize = 3;

/// The target has changed since it was checked, so the import must be planned again.
#[derive(Debug)]
pub struct StalePlan(Vec<String>);

impl fmt::Display for StalePlan {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "the target changed after it was checked: {}", self.0.join("; "))
    }
}

impl std::error::Error for StalePlan {}

impl Importer<'_> {
    /// Repeats `run` while it fails with [`StalePlan`], which leaves the target unchanged.
    pub(crate) fn retry_if_stale(&mut self, mut run: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        for _ in 1..MAX_PLAN_COUNT {
            match run(self) {
                Err(error) if error.is::<StalePlan>() => {
                    self.context
                        .progress
                        .report_note(&format!("{}: checking again, because {error}", self.report.target));
                }
                result => return result,
            }
        }
        run(self).map_err(|error| {
            if !error.is::<StalePlan>() {
                return error;
            }
            Diagnostic { code: ErrorKind::ConcurrentChange, ..Diagnostic::from(&error) }.into()
        })
    }
}

pub fn fail_if_changed(changes: Vec<String>) -> Result<()> {
    if changes.is_empty() { Ok(()) } else { Err(StalePlan(changes).into()) }
}

/// A single-writer engine is locked before the first check, and no other session uses the tables that an import
/// creates.
pub fn is_needed(schema_mapping: &SchemaMapping) -> bool {
    !schema_mapping.dialect.get_capabilities().single_writer
        && schema_mapping.table_mappings.iter().any(|table_mapping| !table_mapping.is_new)
}

pub fn check_definitions(schema_mapping: &SchemaMapping, current: &Catalog) -> Result<()> {
    let existing = schema_mapping
        .table_mappings
        .iter()
        .filter(|table_mapping| !table_mapping.is_new)
        .map(|table_mapping| &table_mapping.table.name)
        .collect();
    fail_if_changed(preflight::find_definition_changes(&schema_mapping.catalog, current, &existing))
}

/// Repeats the checks that read the target's rows, after the write-blocking triggers are installed.
pub fn check_rows(
    importer: &mut Importer,
    schema_mapping: &SchemaMapping,
    preflight_result: &mut PreflightResult,
) -> Result<()> {
    let must_be_empty = importer.options.settings.mode() == ImportMode::Insert && !importer.skips_loaded;
    let target = importer.connection.get()?;
    let mut changes = Vec::new();
    for check in std::mem::take(&mut preflight_result.recheck_queries) {
        if target.query_count(&check.query)? > 0 {
            changes.push(check.description);
        }
    }
    preflight_result.drop_temp_tables(target)?;
    let existing: Vec<_> =
        schema_mapping.table_mappings.iter().filter(|table_mapping| must_be_empty && !table_mapping.is_new).collect();
    changes.extend(
        verification::list_non_empty_tables(target, &existing)?.iter().map(|name| format!("{name} now has rows")),
    );
    fail_if_changed(changes)
}

/// Runs before a resumed import deletes the old rows: a foreign key created after planning could cascade the deletes.
pub fn check_resumed_truncate(catalog: &Catalog, run: &ImportRun) -> Result<()> {
    if run.delete_sql.is_empty() {
        return Ok(());
    }
    let loaded: HashSet<_> = run.tables.iter().map(|table| &table.name).collect();
    for (table, key) in list_unplanned_keys(catalog, run) {
        ensure!(
            loaded.contains(table),
            PreconditionFailed,
            "foreign key {} on {table} was created after the import began", key.name;
            hint = "drop it, or run ibb recover and import again"; table = table
        );
    }
    Ok(())
}

/// Fails if DDL during the load may have rounded values or left orphans. Such tables are added to `failed_verification`.
pub fn check_after_load(
    target: &mut dyn Target,
    table_mappings: &[&TableMapping],
    run: &ImportRun,
    failed_verification: &mut Vec<QualifiedName>,
) -> Result<()> {
    let catalog = target.read_catalog()?;
    let tables: HashMap<_, _> = catalog.tables.iter().map(|table| (&table.name, table)).collect();
    let is_unchanged = |table_mapping: &TableMapping| {
        tables
            .get(&table_mapping.table.name)
            .is_some_and(|table| preflight::has_same_columns(&table_mapping.table, table))
    };
    let altered: Vec<_> = table_mappings
        .iter()
        .filter(|table_mapping| !table_mapping.is_new && !is_unchanged(table_mapping))
        .map(|table_mapping| table_mapping.table.name.clone())
        .collect();
    if !altered.is_empty() {
        let names = altered.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        failed_verification.extend(altered);
        let message =
            format!("another session changed the columns of {names} during the load, which may have changed values");
        return Err(DatabaseError::new(DatabaseErrorKind::Data, message).with_code(ErrorKind::ConcurrentChange).into());
    }
    let keys = list_unplanned_keys(&catalog, run).map(|(table, key)| (table.clone(), key.name.clone()));
    verification::verify_foreign_keys(target, &catalog, &keys.collect::<BTreeSet<_>>())
}

/// The validated foreign keys from or to the run's tables that are not in its plan.
fn list_unplanned_keys<'c>(
    catalog: &'c Catalog,
    run: &ImportRun,
) -> impl Iterator<Item = (&'c QualifiedName, &'c ForeignKey)> {
    let loaded: HashSet<_> = run.tables.iter().map(|table| &table.name).collect();
    let created: HashSet<_> = run.tables.iter().filter(|table| table.created).map(|table| &table.name).collect();
    let keys = catalog.tables.iter().flat_map(|table| table.foreign_keys.iter().map(move |key| (&table.name, key)));
    keys.filter(move |(table, key)| {
        let is_affected = loaded.contains(table) || !run.delete_sql.is_empty() && loaded.contains(&key.parent);
        is_affected
            && !created.contains(table)
            && !key.disabled
            && !key.unvalidated
            && !key.native.contains_key(ForeignKey::SERVER_VALIDATED)
            && !run.valid_keys.contains(&(QualifiedName::clone(table), key.name.clone()))
    })
}

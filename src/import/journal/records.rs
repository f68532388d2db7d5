//! The journal's records, as `docs/journal.md` specifies them.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    bundle::{BundleTable, Manifest},
    engine::DdlStep,
    import::ImportMode,
    runtime,
    schema::QualifiedName,
    transform::Digest,
};

/// The record of the last import into a target.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ImportRecord {
    pub bundle: String,
    /// When the bundle's rows were read.
    pub created: String,
    pub origin: String,
    pub mode: ImportMode,
    /// A hash of the bundle id and the options that determine which rows go to which tables.
    #[serde(rename = "job")]
    pub job_hash: String,
    pub ended: String,
    pub complete: bool,
    /// Whether the import had other targets that are not known to have finished.
    #[serde(rename = "others_pending")]
    pub has_pending_targets: bool,
    /// The tables that finished, by their names in the target.
    pub tables: BTreeMap<String, TableRecord>,
    /// The tables that did not finish loading.
    #[serde(rename = "unfinished")]
    pub partially_loaded: BTreeSet<String>,
    /// Foreign keys, with their tables, that were valid before an import and should be again.
    #[serde(rename = "owed_keys")]
    pub keys_to_revalidate: BTreeSet<(QualifiedName, String)>,
    /// For each of `tables`, a hash of its catalog identity, its column mapping and its row filter. Absent in older
    /// journals.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub fingerprints: BTreeMap<String, String>,
    /// The `where` of each of `tables` that was loaded with one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub row_filters: BTreeMap<String, String>,
}

/// A loaded table's row count, and its digest in the bundle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TableRecord {
    #[serde(rename = "rows")]
    pub row_count: u64,
    pub digest: Digest,
}

impl ImportRecord {
    pub fn new(manifest: &Manifest, mode: ImportMode) -> Self {
        Self {
            bundle: manifest.id.clone(),
            created: manifest.created.clone(),
            origin: manifest.origin.address.clone(),
            mode,
            ended: runtime::format_current_time(),
            complete: true,
            ..Self::default()
        }
    }
}

impl TableRecord {
    pub fn from_entry(entry: &BundleTable) -> Self {
        Self { row_count: entry.row_count, digest: entry.digest }
    }
}

/// An import that has begun and not ended.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ImportRun {
    pub started: String,
    /// The record to write if the import succeeds.
    #[serde(rename = "goal")]
    pub expected_record: ImportRecord,
    pub tables: Vec<ImportRunTable>,
    /// The foreign keys that should be valid afterwards, with their tables.
    pub valid_keys: BTreeSet<(QualifiedName, String)>,
    /// The foreign keys that the preflight checks could not validate.
    #[serde(rename = "unjudged_keys")]
    pub unchecked_keys: BTreeSet<(QualifiedName, String)>,
    /// The number of rejected rows that do not count against `--max-rejects`.
    #[serde(rename = "skipped")]
    pub skipped_count: u64,
    #[serde(rename = "settings")]
    pub session_sql: Vec<String>,
    #[serde(rename = "afterwards")]
    pub reset_sql: Vec<String>,
    #[serde(rename = "emptying")]
    pub delete_sql: Vec<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ImportRunTable {
    pub name: QualifiedName,
    pub created: bool,
    /// The indexes of earlier tables that must finish loading before this one starts.
    #[serde(rename = "after")]
    pub dependencies: Vec<usize>,
    /// Whether the table allows only one load at a time.
    #[serde(rename = "serial")]
    pub single_stream: bool,
    /// Tables with this flag share one exclusive scheduler lock, because they underlie indexed views.
    #[serde(rename = "entangled")]
    pub mutually_exclusive: bool,
    /// Whether all parts load in one statement, because a self-referencing foreign key is enforced.
    #[serde(rename = "one_load")]
    pub single_statement: bool,
    /// Whether the table's constraints are enforced during the load.
    #[serde(rename = "enforced")]
    pub enforces_constraints: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImportPhase {
    /// Tables are being created, and indexes, constraints and triggers disabled. No row has changed.
    #[default]
    Preparing,
    #[serde(rename = "emptying")]
    Truncating,
    Loading,
}

/// Identifies a part by its table's index in the run and its index in that table.
pub type PartKey = (usize, usize);

/// A run and its pending work.
#[derive(Clone, Debug, Default)]
pub struct PendingImport {
    pub run: ImportRun,
    pub phase: ImportPhase,
    /// The steps still to be restored, in index order within each phase.
    pub steps: BTreeMap<usize, DdlStep>,
    /// Still to be loaded.
    pub parts: BTreeSet<PartKey>,
    /// The row numbers of rejected rows, by table index.
    pub rejected_rows: BTreeMap<usize, BTreeSet<u64>>,
    /// Set when an abort begins to restore objects, after which no part may load. Lists the tables that failed
    /// verification.
    pub aborted: Option<Vec<QualifiedName>>,
}

impl PendingImport {
    /// The tables whose old rows may be deleted and whose new rows are not all loaded.
    pub fn list_partially_loaded_tables(&self) -> BTreeSet<&QualifiedName> {
        let has_pending_parts =
            |table_index: usize| self.parts.range((table_index, 0)..(table_index + 1, 0)).next().is_some();
        let is_partially_loaded = |table_index| self.phase == ImportPhase::Truncating || has_pending_parts(table_index);
        self.run
            .tables
            .iter()
            .enumerate()
            .filter(|(table_index, _)| is_partially_loaded(*table_index))
            .map(|(_, table)| &table.name)
            .collect()
    }
}

//! The result of an import, or of a dry run, for one target.

use serde::Serialize;

use crate::{
    diff::ChangeCounts,
    error::{Diagnostic, Error},
    schema::is_default,
};

/// The result of an import, or of a dry run, for one target.
#[derive(Debug, Default, Serialize)]
pub struct ImportReport {
    /// The target's URL, without credentials.
    pub target: String,
    /// Whether the import succeeded.
    pub ok: bool,
    /// The state in which the import left the target.
    pub state: TargetState,
    /// Why it failed. [`import()`](crate::import()) returns this as its error instead.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<Error>,
    /// The imported tables.
    pub tables: Vec<TableImportReport>,
    /// Informational messages that do not fail the import.
    pub notes: Vec<String>,
    /// The elapsed time.
    pub seconds: f64,
    /// The plan, for a dry run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preview: Option<ImportPreview>,
}

/// The state of a target after an import.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TargetState {
    /// The import did not modify the target.
    #[default]
    Unchanged,
    /// Every selected table was loaded.
    Loaded,
    /// The target already contained this bundle.
    AlreadyLoaded,
    /// The import needs `--resume` or `ibb recover`.
    Unfinished,
    /// Indexes, constraints and triggers are restored, but some tables lack rows.
    PartlyLoaded,
}

/// The result of an import for one table.
#[derive(Clone, Debug, Default, Serialize)]
pub struct TableImportReport {
    /// The table's name in the target.
    pub name: String,
    /// The number of imported rows.
    #[serde(rename = "rows")]
    pub row_count: u64,
    /// Whether the import created the table.
    #[serde(skip_serializing_if = "is_default")]
    pub created: bool,
    /// Whether the rows were read back and matched their digest.
    #[serde(skip_serializing_if = "is_default")]
    pub verified: bool,
    /// Values that `coerce` rules changed.
    #[serde(rename = "coerced")]
    pub coerced_count: u64,
    /// Rows written to the reject file.
    #[serde(rename = "rejected")]
    pub rejected_count: u64,
    /// Set by incremental imports only.
    #[serde(flatten)]
    pub changes: Option<ChangeCounts>,
}

/// The plan that a dry run reports.
#[derive(Debug, Default, Serialize)]
pub struct ImportPreview {
    /// Parents first.
    #[serde(rename = "order")]
    pub load_order: Vec<PlannedTable>,
    /// The indexes, constraints and triggers that are disabled and restored, as `table: description`.
    #[serde(rename = "taken_down")]
    pub disabled_objects: Vec<String>,
    /// How the target's tables differ from the bundle's.
    pub differences: Vec<String>,
    /// The privileges that the import requires.
    #[serde(rename = "rights")]
    pub required_privileges: Vec<String>,
    /// Which readers and writers the import blocks.
    #[serde(rename = "blocks")]
    pub locking_impact: String,
    /// The sessions that currently hold locks in the target.
    pub blockers: Vec<String>,
    /// The problems that would fail the import.
    #[serde(serialize_with = "crate::error::serialize_messages")]
    pub problems: Vec<Diagnostic>,
}

/// One table in the load order of a dry run.
#[derive(Debug, Default, Serialize)]
pub struct PlannedTable {
    /// The table's name.
    pub name: String,
    /// The number of rows to load.
    #[serde(rename = "rows")]
    pub row_count: u64,
    /// The size of its parts.
    #[serde(rename = "bytes")]
    pub size_bytes: u64,
    /// The number of its parts.
    #[serde(rename = "parts")]
    pub part_count: usize,
    /// The loaded tables that it references.
    pub parents: Vec<String>,
    /// The tables that must finish loading before this one starts.
    #[serde(rename = "after")]
    pub dependencies: Vec<String>,
}

//! The documents of the commands that take targets: `import`, `copy`, `plan`, `swap`, `status` and `recover`.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{ErrorJson, OutcomeJson};
use crate::{
    error::Error,
    import::{
        ImportMode, ImportRecord, ImportReport, PendingImport, PlannedTable,
        journal::{records::ImportPhase, recover::RecoveryReport},
    },
};

/// The document of every command here except `plan`.
#[derive(Serialize)]
pub struct TargetsJson<T> {
    pub targets: Vec<T>,
}

/// A target of `import`, `copy` or `plan`.
#[derive(Serialize)]
pub struct ImportTargetJson<'a> {
    #[serde(flatten)]
    report: &'a ImportReport,
    #[serde(flatten)]
    error: Option<ErrorJson<'a>>,
}

impl<'a> ImportTargetJson<'a> {
    pub fn new(report: &'a ImportReport) -> Self {
        Self { report, error: report.error.as_ref().map(ErrorJson::new) }
    }
}

#[derive(Serialize)]
pub struct PlanJson<'a> {
    pub tables: &'a [PlannedTable],
    pub targets: Vec<ImportTargetJson<'a>>,
    pub problems: Vec<String>,
    /// Only if the input is a database.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<PlanSourceJson<'a>>,
    /// Only with `--graph`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub graph: Option<&'a str>,
}

#[derive(Serialize)]
pub struct PlanSourceJson<'a> {
    pub address: &'a str,
    #[serde(rename = "rights")]
    pub required_privileges: &'a [String],
    #[serde(rename = "blocks")]
    pub locking_impact: &'a str,
}

/// A target of `status` or `recover`.
#[derive(Serialize)]
pub struct TargetJson<'a, T> {
    target: &'a str,
    /// Unlike the `error` of `outcome`, this is present, as `null`, after a success.
    error: Option<&'a Error>,
    #[serde(flatten)]
    outcome: OutcomeJson<'a>,
    /// `None` if the operation failed without a result.
    #[serde(flatten)]
    result: Option<T>,
}

impl<'a, T> TargetJson<'a, T> {
    pub fn new(target: &'a str, result: Option<T>, error: Option<&'a Error>) -> Self {
        Self { target, error, outcome: OutcomeJson::new(error), result }
    }
}

#[derive(Serialize)]
pub struct RecoveryJson {
    recovered: bool,
    #[serde(flatten)]
    report: Option<RecoveryReport>,
}

impl RecoveryJson {
    /// `report` is `None` if no import was unfinished.
    pub fn new(report: Option<RecoveryReport>) -> Self {
        Self { recovered: report.is_some(), report }
    }
}

#[derive(Serialize)]
pub struct StatusJson {
    #[serde(rename = "holds")]
    pub last_import: Option<LastImportJson>,
    pub unfinished: Option<PendingImportJson>,
    pub journal: String,
}

#[derive(Serialize)]
pub struct LastImportJson {
    bundle: String,
    created: String,
    origin: String,
    mode: ImportMode,
    ended: String,
    complete: bool,
    tables: Vec<TableRowsJson>,
    #[serde(rename = "half_loaded")]
    partially_loaded: BTreeSet<String>,
}

impl LastImportJson {
    pub fn new(record: ImportRecord) -> Self {
        let ImportRecord { bundle, created, origin, mode, ended, complete, tables, partially_loaded, .. } = record;
        let tables = tables.into_iter().map(|(name, table)| TableRowsJson { name, rows: table.row_count }).collect();
        Self { bundle, created, origin, mode, ended, complete, tables, partially_loaded }
    }
}

#[derive(Serialize)]
struct TableRowsJson {
    name: String,
    rows: u64,
}

#[derive(Serialize)]
pub struct PendingImportJson {
    bundle: String,
    started: String,
    #[serde(rename = "stage")]
    phase: ImportPhase,
    parts_left: usize,
    steps_left: usize,
    #[serde(rename = "half_loaded")]
    partially_loaded: Vec<String>,
}

impl PendingImportJson {
    pub fn new(pending: PendingImport) -> Self {
        let partially_loaded = pending.list_partially_loaded_tables().iter().map(ToString::to_string).collect();
        Self {
            bundle: pending.run.expected_record.bundle,
            started: pending.run.started,
            phase: pending.phase,
            parts_left: pending.parts.len(),
            steps_left: pending.steps.len(),
            partially_loaded,
        }
    }
}

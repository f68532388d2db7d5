//! The options of an export.

use std::{collections::BTreeMap, fmt, num::NonZero, time::Duration};

use serde::{Deserialize, Serialize};

use super::{ExportTableRules, OnNew, SchemaBaseline};
use crate::{
    bundle::{BundleWriteOptions, FormatOptions, ResumeOptions},
    runtime::{QuotedNameRedaction, redact_server_message},
    schema::{Consistency, TablePatterns},
    sql::hooks::Hook,
};

/// The options of an export. The default writes every table to a new Parquet bundle, from one snapshot.
#[derive(Clone, Debug, Default)]
pub struct ExportOptions {
    /// The tables to export.
    pub table_selection: TablePatterns,
    /// Whether an interrupted export is resumed.
    pub resume_options: ResumeOptions,
    /// How the source is read.
    pub read_options: ReadOptions,
    /// The format of the bundle's files.
    pub format: FormatOptions,
    /// Overwriting, encryption and signing.
    pub storage: BundleWriteOptions,
    /// SQL to run on the source before the snapshot begins.
    pub before: Vec<Hook>,
    /// The key of the keyed masks.
    pub mask_key: Option<Secret>,
    /// The filters, column rules and masks, keyed by table name or glob.
    pub tables: BTreeMap<String, ExportTableRules>,
    /// The tables, columns and sequences that are not new, for [`ReadOptions::on_new`].
    pub baseline: SchemaBaseline,
    /// Only the rows are needed, so the source may have no tables, and its sequences need not be readable.
    pub(crate) is_for_comparison: bool,
}

/// How the source is read.
#[derive(Clone, Debug, Default)]
pub struct ReadOptions {
    /// How to get a consistent snapshot of all tables.
    pub consistency: Consistency,
    /// The maximum bytes to read per second, over all connections.
    pub max_rate: Option<NonZero<u64>>,
    /// Fail, and release the snapshot and the locks, after this duration.
    pub max_duration: Option<Duration>,
    /// The action for an object that is not in the baseline. `None` is `Stop` if there are masks, else `Include`.
    pub on_new: Option<OnNew>,
}

/// A value that `Debug` does not print.
#[derive(Clone, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected text")]
pub enum Secret {
    /// The value as text.
    Text(String),
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Secret")
    }
}

impl ExportOptions {
    pub(crate) fn has_masks(&self) -> bool {
        self.tables.values().any(|rules| !rules.mask.is_empty())
    }

    fn list_sql(&self) -> impl Iterator<Item = &str> {
        self.tables.values().flat_map(ExportTableRules::list_sql)
    }

    /// In a job with masks, a double-quoted token of its SQL may be an unmasked value, which `-vv` must not print.
    pub(super) fn redact_quoted_names(&self) -> Option<QuotedNameRedaction> {
        (self.has_masks() && self.list_sql().any(|sql| sql.contains('"'))).then(QuotedNameRedaction::start)
    }

    /// In a job with masks, a server's error may quote an unmasked value from the job's SQL.
    pub(super) fn redact_planning_error(&self, error: anyhow::Error) -> anyhow::Error {
        if self.has_masks() { redact_server_message(error, self.list_sql()) } else { error }
    }
}

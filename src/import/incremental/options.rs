//! The options of incremental imports.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::delete_limit::DeleteLimit;
use crate::{
    bundle::BundleKind,
    error::ensure,
    import::{ImportMode, ImportSettings, OrphanPolicy},
};

/// The options of modes sync and history.
#[derive(Clone, Debug, Default)]
pub struct IncrementalOptions {
    /// The effective time of the rows in mode history, in RFC 3339. `None` is the export's time.
    pub as_of: Option<String>,
    /// The most rows that a sync may delete from a table. `None` is 50% for files without a manifest, else no limit.
    pub max_deletes: Option<DeleteLimit>,
    /// The columns of the history tables.
    pub history: HistoryRules,
}

/// The SCD Type 2 columns of a history table: `[import.history]`.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct HistoryRules {
    /// The name of the column with the start of a version's validity period.
    pub valid_from: String,
    /// The name of the column with the end of that period.
    pub valid_to: String,
    /// The name of the column with the hash of the version's values.
    pub row_hash: String,
    /// Skip text and binary columns whose declared length exceeds this value or is unbounded.
    pub skip_longer_than: Option<u32>,
}

impl Default for HistoryRules {
    fn default() -> Self {
        Self {
            valid_from: "valid_from".into(),
            valid_to: "valid_to".into(),
            row_hash: "row_hash".into(),
            skip_longer_than: None,
        }
    }
}

/// Rejects the options that incremental modes would otherwise ignore.
pub fn validate_settings(settings: &ImportSettings, kind: BundleKind) -> Result<()> {
    ensure!(
            kind == BundleKind::Full || matches!(settings.mode, None | Some(ImportMode::Sync)) && !settings.stage,
    InvalidOption, "a delta contains only changes, and cannot be used with another mode or with --stage"; hint = "use --mode sync, or omit --mode"
        );
    for (flag, is_given) in [
        ("--max-rejects", settings.max_rejects > 0),
        ("--orphans skip", settings.orphans == OrphanPolicy::Skip),
        ("--skip-loaded", settings.skip_loaded),
    ] {
        ensure!(!is_given, InvalidOption, "{flag} is for the modes insert and replace");
    }
    Ok(())
}

//! The options of an import into one target.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{MaskRequirement, incremental::IncrementalOptions};
use crate::{engine::ConnectOptions, error::ensure, mapping::MappingRules, schema::TablePatterns, sql::hooks::Hook};

/// The options of an import into one target. The default loads every table into an existing, empty table.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// The bundle's tables to load.
    pub table_selection: TablePatterns,
    /// Resume an interrupted import, if there is one.
    pub resume: bool,
    /// How the tables are loaded.
    pub settings: ImportSettings,
}

/// The import options that have no counterpart in an export.
#[derive(Clone, Debug)]
pub struct ImportSettings {
    /// `None` is `Insert`; or `Replace` with `stage`; or `Sync` for a delta.
    pub mode: Option<ImportMode>,
    /// Create the tables that the target lacks, with their constraints and indexes.
    pub create: bool,
    /// Read the rows back and compare their digests.
    pub verify: bool,
    /// Load in one transaction.
    pub atomic: bool,
    /// Check everything and report the plan, but change nothing.
    pub dry_run: bool,
    /// Load the target's staging database instead of the target.
    pub stage: bool,
    /// Whether constraints and indexes are rebuilt. A nonzero `max_rejects` implies `Keep`.
    pub constraints: ConstraintMode,
    /// How to handle rows whose parent row is missing.
    pub orphans: OrphanPolicy,
    /// `None` disables triggers in modes insert and replace. In the others they fire, and the rows are verified.
    pub triggers: Option<TriggerMode>,
    /// The target's schema for every table, or `FROM=TO` for those of one schema.
    pub into_schema: Vec<String>,
    /// How to handle tables that the target lacks.
    pub missing_tables: MissingTablePolicy,
    /// Load only the tables that the last import did not finish.
    pub skip_loaded: bool,
    /// The CSV file to which rejected rows are appended.
    pub rejects: Option<PathBuf>,
    /// The number of rows that the target may reject before the import fails.
    pub max_rejects: u64,
    /// How long to wait for another session's lock.
    pub lock_timeout: Duration,
    /// The schema of `_ibb_journal` and `_ibb_history`. `None` is the one in which the role has or may create them.
    pub journal_schema: Option<String>,
    /// Run the SQL of an unfinished import even though a less privileged role can write to the journal.
    pub trust_journal: bool,
    /// Allow the bundle's source database as the target.
    pub allow_origin: bool,
    /// Trust the functions that the bundle's defaults and check constraints call, for `create`.
    pub trust_expressions: bool,
    /// The options of modes sync and history.
    pub changes: IncrementalOptions,
    /// The columns that must have been masked by the export.
    pub require_masked: MaskRequirement,
    /// Used by a swap only.
    pub unstaged_tables: UnstagedTablePolicy,
    /// SQL to run before the load.
    pub before: Vec<Hook>,
    /// SQL to run after the load.
    pub after: Vec<Hook>,
    /// The mapping rules, keyed by table name or glob.
    pub tables: MappingRules,
    /// Keyed by the name of the target's sequence, or a glob.
    pub sequences: BTreeMap<String, SequenceStart>,
    /// For a dry run on a bundle that has tables and estimates, but no parts.
    pub(crate) rows_unknown: bool,
    /// The suffix of a separate journal table, for an import that must not change the target's last import record.
    pub(crate) journal: Option<String>,
}

impl Default for ImportSettings {
    fn default() -> Self {
        Self {
            mode: None,
            create: false,
            verify: false,
            atomic: false,
            dry_run: false,
            stage: false,
            constraints: ConstraintMode::default(),
            orphans: OrphanPolicy::default(),
            triggers: None,
            into_schema: Vec::new(),
            missing_tables: MissingTablePolicy::default(),
            skip_loaded: false,
            rejects: None,
            max_rejects: 0,
            lock_timeout: ConnectOptions::default().lock_timeout,
            journal_schema: None,
            trust_journal: false,
            allow_origin: false,
            trust_expressions: false,
            changes: IncrementalOptions::default(),
            require_masked: MaskRequirement::default(),
            unstaged_tables: UnstagedTablePolicy::default(),
            before: Vec::new(),
            after: Vec::new(),
            tables: MappingRules::default(),
            sequences: BTreeMap::new(),
            rows_unknown: false,
            journal: None,
        }
    }
}

/// How each table is loaded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ImportMode {
    /// Load into empty tables
    #[default]
    Insert,
    /// Delete the existing rows, then load
    Replace,
    /// Add only the rows that the target lacks
    Append,
    /// Insert, update and delete only what differs, in one transaction
    Sync,
    /// Keep every version of each row in a history table (SCD Type 2)
    History,
}

/// What happens to constraints and indexes during the load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConstraintMode {
    /// Disable or drop them, load, then re-enable or rebuild them
    #[default]
    Rebuild,
    /// Leave them enforced, and load parents first
    Keep,
}

/// How to handle rows whose parent row is missing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OrphanPolicy {
    /// Fail before any change
    #[default]
    Fail,
    /// Load them, and leave their constraint unvalidated
    Leave,
    /// Skip them and their descendants, and save them to the reject file
    Skip,
}

/// Whether the target's triggers fire during the load.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TriggerMode {
    /// Disable them for the load
    Disable,
    /// Let them fire
    Fire,
}

/// How to handle tables that the target lacks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MissingTablePolicy {
    /// Fail before any change
    #[default]
    Error,
    /// Load the other tables
    Skip,
}

/// How a swap handles a table that was not staged, and whose rows differ between live and staging.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UnstagedTablePolicy {
    /// Fail without swapping
    #[default]
    Fail,
    /// Copy the live rows to the staging database first
    KeepLive,
    /// Make the staging database's rows live
    KeepStaged,
}

/// The value from which a sequence continues after the import.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, expecting = "\"source\", a number, or { max = \"table.column\" }")]
pub enum SequenceStart {
    /// The source sequence's value.
    Source(SourceKeyword),
    /// A fixed value.
    Value(i64),
    /// Determined by the maximum of a column.
    Max {
        /// The column, as `table.column`.
        max: String,
    },
}

/// The keyword `"source"` in [`SequenceStart`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceKeyword {
    /// The only value.
    Source,
}

impl ImportSettings {
    pub(crate) fn mode(&self) -> ImportMode {
        self.mode.unwrap_or(if self.stage { ImportMode::Replace } else { ImportMode::Insert })
    }

    /// `--max-rejects` prevents a rebuild: the server can reject single rows only while constraints are enforced.
    pub(crate) fn rebuilds_constraints(&self) -> bool {
        self.constraints == ConstraintMode::Rebuild && self.max_rejects == 0
    }

    pub(crate) fn build_connect_options(&self) -> ConnectOptions {
        ConnectOptions { create_if_missing: self.create, lock_timeout: self.lock_timeout }
    }

    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(
            self.max_rejects == 0 || self.rejects.is_some(),
            InvalidOption,
            "--max-rejects needs --rejects FILE to store the rejected rows"
        );
        ensure!(
            !self.stage || self.mode() == ImportMode::Replace,
            InvalidOption,
            "--stage replaces the staging database's rows"; hint = "remove --mode"
        );
        ensure!(
            self.changes.max_deletes.is_none() || !matches!(self.mode(), ImportMode::Replace | ImportMode::History),
            InvalidOption,
            "--max-deletes applies only to --mode sync and deltas"
        );
        Ok(())
    }
}

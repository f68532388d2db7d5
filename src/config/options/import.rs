//! The flags of an import, and the keys of `[import]`.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::RawTableSelection;
use crate::{
    error::{Classify, ErrorKind, ensure},
    import::{
        ConstraintMode, ImportMode, ImportOptions, ImportSettings, MaskRequirement, MissingTablePolicy, OrphanPolicy,
        SequenceStart, TriggerMode, UnstagedTablePolicy,
        incremental::{DeleteLimit, HistoryRules, IncrementalOptions},
    },
    mapping::MappingRules,
    schema::deserialize_string_or_list,
    sql::hooks::Hook,
};

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[group(id = "import")]
#[serde(default)]
pub struct RawImportOptions {
    #[command(flatten)]
    #[serde(flatten)]
    pub table_selection: RawTableSelection,

    /// Resume an interrupted import; if there is none, run a new one
    #[arg(long)]
    pub resume: bool,

    #[command(flatten)]
    #[serde(flatten)]
    pub settings: RawImportSettings,
}

/// The import options that have no counterpart in an export.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct RawImportSettings {
    /// How to load each table [default: insert]
    #[arg(long)]
    pub mode: Option<ImportMode>,

    /// Create the tables that the target lacks, with their constraints and indexes
    #[arg(long)]
    pub create: bool,

    /// Read the rows back and compare their digests
    #[arg(long)]
    pub verify: bool,

    /// Load in one transaction: readers see the old rows or the new, and a failure rolls back to the old
    #[arg(long)]
    pub atomic: bool,

    /// Check everything and show what would be done, but change nothing
    #[arg(long)]
    pub dry_run: bool,

    /// Replace the rows in each target's staging database, <name>_load, for `ibb swap` to make live
    #[arg(long)]
    pub stage: bool,

    /// Whether constraints and indexes are rebuilt or stay enforced during the load [default: rebuild]
    #[arg(long, value_name = "HOW")]
    pub constraints: Option<ConstraintMode>,

    /// How to handle orphans: rows whose parent row is missing [default: fail]
    #[arg(long, value_name = "HOW")]
    pub orphans: Option<OrphanPolicy>,

    /// Whether triggers fire [default: disable in modes insert and replace; in the others they fire, and the rows are
    /// verified]
    #[arg(long, value_name = "HOW")]
    pub triggers: Option<TriggerMode>,

    /// The target's schema for every table, or FROM=TO for those of one schema
    #[arg(long, value_name = "NAME")]
    #[serde(deserialize_with = "deserialize_string_or_list")]
    pub into_schema: Vec<String>,

    /// How to handle tables that the target lacks [default: error]
    #[arg(long, value_name = "HOW")]
    pub missing_tables: Option<MissingTablePolicy>,

    /// Load only the tables that the last import did not finish
    #[arg(long)]
    pub skip_loaded: bool,

    /// Append rejected rows to this CSV file, each with its reason
    #[arg(long, value_name = "FILE")]
    pub rejects: Option<PathBuf>,

    /// Skip up to this many rows that a target rejects; implies --constraints keep [default: 0]
    #[arg(long, value_name = "N")]
    pub max_rejects: Option<u64>,

    /// How long to wait for another session's lock [default: 60s]
    #[arg(long, value_name = "TIME")]
    pub lock_timeout: Option<String>,

    /// The schema of _ibb_journal and _ibb_history [default: the one in which this role has or may create them]
    #[arg(long, value_name = "NAME")]
    pub journal_schema: Option<String>,

    /// Run the SQL of an unfinished import even though a less privileged role can write to the journal
    #[arg(long)]
    pub trust_journal: bool,

    /// Allow the bundle's source database as a target
    #[arg(long)]
    pub allow_origin: bool,

    /// Trust the functions that the bundle's defaults and check constraints call, for --create
    #[arg(long)]
    pub trust_expressions: bool,

    #[command(flatten)]
    #[serde(flatten)]
    pub changes: RawIncrementalOptions,

    #[arg(skip)]
    pub require_masked: MaskRequirement,
    /// For `ibb swap`.
    #[arg(skip)]
    pub unstaged_tables: Option<UnstagedTablePolicy>,
    #[arg(skip)]
    pub before: Vec<Hook>,
    #[arg(skip)]
    pub after: Vec<Hook>,
    #[arg(skip)]
    pub tables: MappingRules,
    /// Keyed by the name of the target's sequence, or a glob.
    #[arg(skip)]
    pub sequences: BTreeMap<String, SequenceStart>,
}

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[group(id = "changes")]
#[serde(default)]
pub struct RawIncrementalOptions {
    /// Effective time of the rows in mode history, such as 2026-01-31T18:00:00Z [default: the export's time]
    #[arg(long, value_name = "TIME")]
    pub as_of: Option<String>,

    /// Fail if a sync would delete more rows from a table [default: 50% for files without a manifest, else no limit]
    #[arg(long, value_name = "N|N%")]
    pub max_deletes: Option<DeleteLimit>,

    #[arg(skip)]
    pub history: HistoryRules,
}

impl RawImportOptions {
    pub fn resolve(self) -> Result<ImportOptions> {
        let table_selection = self.table_selection.resolve();
        Ok(ImportOptions { table_selection, resume: self.resume, settings: self.settings.resolve()? })
    }
}

impl RawImportSettings {
    fn resolve(self) -> Result<ImportSettings> {
        self.validate_explicit_values()?;
        let defaults = ImportSettings::default();
        let lock_timeout = self.lock_timeout.as_deref().map_or(Ok(defaults.lock_timeout), humantime::parse_duration);
        let RawIncrementalOptions { as_of, max_deletes, history } = self.changes;
        Ok(ImportSettings {
            mode: self.mode,
            create: self.create,
            verify: self.verify,
            atomic: self.atomic,
            dry_run: self.dry_run,
            stage: self.stage,
            constraints: self.constraints.unwrap_or_default(),
            orphans: self.orphans.unwrap_or_default(),
            triggers: self.triggers,
            into_schema: self.into_schema,
            missing_tables: self.missing_tables.unwrap_or_default(),
            skip_loaded: self.skip_loaded,
            rejects: self.rejects,
            max_rejects: self.max_rejects.unwrap_or_default(),
            lock_timeout: lock_timeout
                .context_as(ErrorKind::InvalidOption, "--lock-timeout takes a duration such as 30s")?,
            journal_schema: self.journal_schema,
            trust_journal: self.trust_journal,
            allow_origin: self.allow_origin,
            trust_expressions: self.trust_expressions,
            changes: IncrementalOptions { as_of, max_deletes, history },
            require_masked: self.require_masked,
            unstaged_tables: self.unstaged_tables.unwrap_or_default(),
            before: self.before,
            after: self.after,
            tables: self.tables,
            sequences: self.sequences,
            ..defaults
        })
    }

    /// The checks that distinguish an explicit value from the default. [`ImportSettings::validate`] has the others.
    fn validate_explicit_values(&self) -> Result<()> {
        ensure!(
            self.rejects.is_none() || self.max_rejects.is_some() || self.orphans == Some(OrphanPolicy::Skip),
            InvalidOption,
            "--rejects needs --max-rejects N to limit the number of rejected rows"
        );
        let stores_rejects = self.rejects.is_some() && self.max_rejects.is_some_and(|count| count > 0);
        ensure!(
            !(stores_rejects && self.constraints == Some(ConstraintMode::Rebuild)),
            InvalidOption,
            "--max-rejects needs the constraints enforced"; hint = "remove --constraints rebuild"
        );
        Ok(())
    }
}

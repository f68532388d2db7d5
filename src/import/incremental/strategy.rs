//! How each mode finds a table's changes, and stages them on the server.

use anyhow::Result;

use super::{
    apply,
    base::RecordedBase,
    delta::{DeltaImport, TableState},
    history::{HistoryImport, HistoryRun, HistoryRunLog},
    keyless_delete,
    preparation::PreparedImport,
    staging_table::{RowOperation, StagingTable},
    target_table::{ChangeSet, MatchCriteria, TargetTable},
    trigger_verification::ExpectedRows,
};
use crate::{
    bundle::BundleKind,
    diff::ChangeCounts,
    engine::Target,
    error::ensure,
    import::{ImportMode, Importer, journal::records::TableRecord},
    runtime::{Context, NoProgress, ProgressTracker},
    schema::{Catalog, IdentityKind},
};

pub enum ApplyStrategy<'a> {
    Append,
    Sync,
    Delta(Box<DeltaImport<'a>>),
    History(Box<HistoryImport<'a>>),
}

impl<'a> ApplyStrategy<'a> {
    pub fn new(
        importer: &mut Importer,
        target_table: &'a TargetTable<'a>,
        prepared: &PreparedImport,
        table_index: usize,
        run_log: Option<&HistoryRunLog>,
    ) -> Result<Self> {
        let manifest = importer.manifest();
        let settings = &importer.options.settings;
        let target = importer.connection.get()?;
        Ok(match (run_log, manifest.kind, settings.mode()) {
            (Some(run_log), ..) => {
                let as_of = settings.changes.as_of.as_ref().unwrap_or(&manifest.created);
                let last_run = run_log.find_last_run(target_table.table_mapping);
                Self::History(Box::new(HistoryImport::new(
                    target,
                    target_table,
                    prepared.history_columns[table_index],
                    as_of,
                    last_run,
                )?))
            }
            (_, BundleKind::Delta, _) => Self::Delta(Box::new(DeltaImport::new(target, target_table)?)),
            (_, _, ImportMode::Append) => Self::Append,
            _ => Self::Sync,
        })
    }

    /// Whether the table ends up with exactly the rows of a full bundle.
    pub fn reproduces_bundle(&self) -> bool {
        matches!(self, Self::Sync | Self::Delta(_))
    }

    /// The row count and digest of the table in that full bundle.
    pub fn get_expected_record(&self, target_table: &TargetTable) -> TableRecord {
        if let Self::Delta(delta) = self {
            delta.get_expected_record()
        } else {
            TableRecord::from_entry(target_table.table_mapping.entry)
        }
    }

    pub fn build_history_run(&self) -> Option<HistoryRun> {
        if let Self::History(history) = self { Some(history.build_run_record()) } else { None }
    }

    /// Finds the changes and loads them into `staging_table`, which is created if needed. History changes are applied at once,
    /// because they need no ordering between tables. Returns `None` if a delta has been applied already.
    pub fn find_changes<'s>(
        &self,
        importer: &mut Importer,
        target_table: &'s TargetTable<'s>,
        staging_table: &mut Option<StagingTable<'s>>,
        base: Option<RecordedBase>,
        catalog: &Catalog,
        progress_bar: &dyn ProgressTracker,
    ) -> Result<Option<ChangeCounts>> {
        let context = importer.context;
        let dry_run = importer.options.settings.dry_run;
        let target = importer.connection.get()?;
        let state = if let Self::Delta(delta) = self { delta.detect_state(target, base)? } else { TableState::Old };
        if matches!(state, TableState::New) {
            return Ok(None);
        }
        let (change_set, mut counts) = match self {
            Self::Delta(delta) => delta
                .find_changes(context)
                .inspect(|_| progress_bar.add_rows(target_table.table_mapping.entry.row_count))?,
            Self::History(history) => history.find_changes(context, target, progress_bar)?,
            _ => target_table.find_changes(context, target, &self.build_match_criteria(target_table), progress_bar)?,
        };
        if counts.inserted > 0 && !target.dialect().get_capabilities().can_override_identity {
            for column in target_table.get_columns(&target_table.list_mapped_columns()) {
                ensure!(
                    column.identity.is_none_or(|identity| identity.kind != IdentityKind::Always),
                    PreconditionFailed, "{} is GENERATED ALWAYS, so new rows cannot keep their values", column.name;
                    hint = "make it BY DEFAULT, or list it in `skip_columns`"; column = column.name
                );
            }
        }
        let needs_staging_table = match self {
            Self::Delta(_) => counts.count_changes() > 0 && !target_table.table_mapping.is_new,
            Self::History(history) => !dry_run && history.needs_staging_table(&change_set, counts),
            _ => !dry_run && counts.count_changes() > 0,
        };
        if needs_staging_table && staging_table.is_none() {
            *staging_table = Some(StagingTable::create(target, target_table, catalog)?);
        }
        match (self, staging_table.as_mut().filter(|_| needs_staging_table)) {
            (Self::History(history), staging_table) if !dry_run => {
                history.apply_changes(context, target, &change_set, staging_table.as_deref())?
            }
            (_, Some(staging_table)) => {
                counts = self.stage_changes(context, target, staging_table, &change_set, counts)?
            }
            _ => {}
        }
        if let TableState::Modified(error) = state { Err(error) } else { Ok(Some(counts)) }
    }

    fn stage_changes(
        &self,
        context: Context,
        target: &mut dyn Target,
        staging_table: &mut StagingTable,
        change_set: &ChangeSet,
        counts: ChangeCounts,
    ) -> Result<ChangeCounts> {
        staging_table.load_changes(target, change_set, counts)?;
        if let Self::Delta(delta) = self {
            delta.check_affected_keys(context, target, staging_table)?;
        }
        staging_table.check_unambiguous(target)?;
        if let ChangeSet::Changes(diff) = change_set
            && staging_table.target_table.key.is_empty()
            && counts.deleted > 0
        {
            let duplicates_to_reinsert = keyless_delete::find_duplicates_to_reinsert(
                context,
                target,
                staging_table,
                diff,
                &staging_table.list_loadable_columns(),
            )?;
            staging_table.reinsert_count = staging_table.load_rows(
                target,
                RowOperation::Reinsert,
                &staging_table.list_loadable_columns(),
                duplicates_to_reinsert.iter_old_rows(),
            )?;
        }
        apply::merge_equivalent_keys(target, staging_table)?;
        Ok(staging_table.counts)
    }

    fn build_match_criteria(&self, target_table: &TargetTable) -> MatchCriteria {
        let full_row_criteria = target_table.build_full_row_criteria();
        match self {
            Self::Append if target_table.key.is_empty() => MatchCriteria { inserts_only: true, ..full_row_criteria },
            Self::Append => MatchCriteria {
                hashed_columns: full_row_criteria.hashed_columns.select_columns(&target_table.key),
                inserts_only: true,
                ..full_row_criteria
            },
            _ => full_row_criteria,
        }
    }

    /// Called before the changes are applied. `None` where `verify` detects what triggers change.
    pub fn read_expected_rows<'s>(
        &self,
        target: &mut dyn Target,
        target_table: &'s TargetTable<'s>,
        staging_table: Option<&StagingTable<'s>>,
    ) -> Result<Option<ExpectedRows<'s>>> {
        let is_normalized = target_table
            .get_projection()
            .columns
            .iter()
            .any(|column| column.value_constraints.requires_server_validation);
        match (self, staging_table) {
            (Self::Append, Some(staging_table)) if !target_table.key.is_empty() => {
                ExpectedRows::read_inserted_rows(target, staging_table).map(Some)
            }
            (Self::Sync, _) if !is_normalized => Ok(None),
            (Self::Sync | Self::Delta(_), _) => {
                ExpectedRows::read_whole_table(target, target_table, staging_table).map(Some)
            }
            _ => Ok(None),
        }
    }

    /// Reads the table after its changes, and checks it against the bundle.
    pub fn verify(&self, context: Context, target: &mut dyn Target, target_table: &TargetTable) -> Result<()> {
        let matches_bundle = match self {
            Self::Delta(delta) => delta.read_table_record(target)? == delta.get_expected_record(),
            _ => {
                target_table
                    .find_changes(context, target, &self.build_match_criteria(target_table), &NoProgress)?
                    .1
                    .count_changes()
                    == 0
            }
        };
        ensure!(
            matches_bundle, VerificationFailed, "the table does not read back as the bundle's rows";
            hint = "check whether a trigger modifies them"
        );
        Ok(())
    }
}

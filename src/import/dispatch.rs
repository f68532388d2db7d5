//! Checks that an import may start, then runs a bulk load, a resume or an incremental import.

use std::{collections::HashSet, thread, time::Duration};

use anyhow::Result;

use super::{
    ImportMode, ImportPhase, ImportRecord, ImportReport, PendingImport, TargetState,
    connection::RETRY_BACKOFF_MS,
    importer::{Importer, lock_target},
    incremental,
    journal::recover,
    verification,
};
use crate::{
    bundle::BundleKind,
    engine::hooks,
    error::{DatabaseErrorKind, bail},
};

impl Importer<'_> {
    /// Retries after a lost connection or a deadlock, as long as the target is unchanged.
    pub fn run(mut self) -> Result<()> {
        // Hooks need not be idempotent, and a commit whose response was lost may have included the `after` hooks.
        let is_repeatable = self.options.settings.before.is_empty() && self.options.settings.after.is_empty();
        let mut result = self.run_once();
        for backoff_ms in RETRY_BACKOFF_MS {
            let Err(error) = &result else { break };
            if DatabaseErrorKind::from_error(error) != DatabaseErrorKind::Transient
                || self.report.state != TargetState::Unchanged
                || !is_repeatable
            {
                break;
            }
            self.context.progress.report_note(&format!("{}: starting again after: {error:#}", self.report.target));
            self.connection.reset();
            thread::sleep(Duration::from_millis(backoff_ms));
            result = self.restart();
        }
        self.report.notes.extend(self.connection.notes.take());
        result
    }

    fn restart(&mut self) -> Result<()> {
        *self.report = ImportReport { target: self.report.target.clone(), ..ImportReport::default() };
        self.journal = lock_target(&mut self.connection, self.options)?;
        self.is_retry = true;
        self.run_once()
    }

    fn run_once(&mut self) -> Result<()> {
        self.context.cancellation.fail_if_cancelled()?;
        self.check_masks()?;
        let options = self.options;
        let expected_record = self.build_expected_record();
        let contents = self.journal.read(self.connection.get()?)?;
        self.last_import = contents.last_import;
        if let Some(pending) = contents.pending {
            self.report.state = TargetState::Unfinished;
            let is_same_job = options.resume && pending.run.expected_record.job_hash == expected_record.job_hash;
            let has_changed_no_rows = options.resume && pending.phase == ImportPhase::Preparing;
            if options.settings.dry_run || !(is_same_job || has_changed_no_rows || options.settings.skip_loaded) {
                return fail_on_pending_import(&pending, &expected_record);
            }
            // Fails on untrusted SQL before `acquire_ownership` updates any journal row.
            self.journal.read_to_execute(self.connection.get()?)?;
            recover::acquire_ownership(&mut self.connection, &self.journal)?;
            let Some(pending) = self.journal.read_to_execute(self.connection.get()?)?.pending else {
                return self.run_once();
            };
            if is_same_job && pending.phase != ImportPhase::Preparing {
                if pending.aborted.is_none() {
                    return self.resume_import(pending);
                }
                // Some triggers and keys may be restored already, so the remaining tables need a new plan.
                self.skips_loaded = true;
            }
            self.report.state = recover::abort_import(&mut self.connection, &self.journal, &[])?.state;
            self.last_import = self.journal.read(self.connection.get()?)?.last_import;
        }
        self.check_other_journals()?;
        if (options.resume || self.is_retry) && self.is_already_loaded(&expected_record)? {
            self.report.state = TargetState::AlreadyLoaded;
            return Ok(());
        }
        if !options.settings.dry_run {
            hooks::run_hooks(&options.settings.before, self.connection.get()?)?;
        }
        match (self.manifest().kind, options.settings.mode()) {
            (BundleKind::Full, ImportMode::Insert | ImportMode::Replace) => {
                if let Some(exposure) = self.journal.describe_exposure()
                    && !self.connection.is_in_outer_transaction()
                {
                    self.context.progress.report_note(&format!(
                        "{}: {exposure}, so --resume and ibb recover would need --trust-journal; revoke that access",
                        self.report.target
                    ));
                }
                self.run_bulk_load()
            }
            _ => incremental::run(self),
        }
    }

    /// Fails if another role's unfinished import has yet to restore the constraints of a table to load.
    fn check_other_journals(&mut self) -> Result<()> {
        let other_journals = self.journal.read_other_journals(self.connection.get()?);
        if other_journals.iter().all(|(_, contents)| contents.pending.is_none()) {
            return Ok(());
        }
        let schema_mapping = self.build_schema_mapping()?;
        let table_names: HashSet<_> =
            schema_mapping.table_mappings.iter().map(|table_mapping| &table_mapping.table.name).collect();
        recover::check_other_journals(&other_journals, |pending| {
            pending.run.tables.iter().any(|table| table_names.contains(&table.name))
        })
    }

    /// Whether the same job already finished on this target, so that a second run would repeat its work or fail.
    fn is_already_loaded(&mut self, expected_record: &ImportRecord) -> Result<bool> {
        let Some(last_import) = self
            .last_import
            .as_ref()
            .filter(|last_import| last_import.job_hash == expected_record.job_hash && last_import.complete)
        else {
            return Ok(false);
        };
        if last_import.has_pending_targets
            || last_import.mode != ImportMode::Insert
            || self.manifest().kind != BundleKind::Full
        {
            return Ok(last_import.has_pending_targets);
        }
        let schema_mapping = self.build_schema_mapping()?;
        if !schema_mapping.problems.is_empty()
            || schema_mapping.table_mappings.iter().any(|table_mapping| table_mapping.is_new)
        {
            return Ok(false);
        }
        let row_counts =
            verification::count_rows(self.connection.get()?, &Vec::from_iter(&schema_mapping.table_mappings))?;
        Ok(schema_mapping.table_mappings.iter().map(|table_mapping| table_mapping.entry.row_count).eq(row_counts))
    }
}

fn fail_on_pending_import(pending: &PendingImport, expected_record: &ImportRecord) -> Result<()> {
    let run = &pending.run;
    let bundle_description = if run.expected_record.bundle == expected_record.bundle {
        "this bundle".to_owned()
    } else {
        format!("bundle {}", run.expected_record.bundle)
    };
    bail!(
        UnfinishedImport,
        "an import of {bundle_description}, begun at {}, is unfinished", run.started;
        hint = "run that same import with --resume to finish it, or abort it with ibb recover"
    )
}

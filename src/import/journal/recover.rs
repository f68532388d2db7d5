//! Reads a target's import status, and aborts an unfinished import by restoring indexes, constraints and triggers.

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;

pub use super::JournalContents;
use super::{
    Journal,
    steps::{self, IndexedStep},
};
use crate::{
    engine::{ConnectOptions, Database, DdlPhase, DdlStep, Target, journal::InternalTable},
    error::{DatabaseError, DatabaseErrorKind, Error, append_line, bail},
    import::{
        ImportPhase, ImportRecord, ImportSettings, PendingImport, TargetState,
        connection::{STATEMENT_BATCH_SIZE, TargetConnection},
        sequences::SequenceReseeder,
    },
    runtime::{self, Context},
    schema::QualifiedName,
};

#[derive(Debug, Default, Serialize)]
pub struct RecoveryReport {
    pub state: TargetState,
    /// The tables that lack some of their rows.
    #[serde(rename = "half_loaded")]
    pub partially_loaded: Vec<String>,
    /// The constraints that are restored, but not validated.
    pub unvalidated: Vec<String>,
    /// The keys and indexes of new tables that could not be created.
    pub not_created: Vec<String>,
}

impl RecoveryReport {
    pub fn describe(&self) -> String {
        let mut lines = vec!["Indexes, constraints and triggers are restored.".to_owned()];
        if !self.partially_loaded.is_empty() {
            let tables = self.partially_loaded.join(", ");
            lines.push(format!(
                "These tables are not fully loaded; import again with --skip-loaded to load just them: {tables}"
            ));
        }
        if !self.unvalidated.is_empty() {
            lines.push(format!("These are enforced for new rows, but not validated: {}", self.unvalidated.join(", ")));
        }
        if !self.not_created.is_empty() {
            lines.push(format!("These could not be created: {}", self.not_created.join(", ")));
        }
        lines.join("\n")
    }
}

pub struct JournalStatus {
    pub journal: QualifiedName,
    /// The journal's owner, if this role does not use that journal itself.
    pub other_owner: Option<String>,
    /// No less privileged role could have written the journal.
    pub is_trusted: bool,
    pub contents: JournalContents,
}

/// Reads the journal, and changes nothing. A role that has imported nothing is shown the latest import of another.
pub fn read_status(target: &mut dyn Target, settings: &ImportSettings) -> Result<JournalStatus> {
    let journal = Journal::locate(target, settings)?;
    let contents = journal.read(target)?;
    if contents.last_import.is_none() && contents.pending.is_none() && settings.journal_schema.is_none() {
        let latest = journal.read_other_journals(target).into_iter().max_by_key(|(_, contents)| {
            (contents.pending.is_some(), contents.last_import.as_ref().map(|last_import| last_import.ended.clone()))
        });
        if let Some((table, contents)) = latest {
            let is_trusted = settings.trust_journal || table.untrusted_writers.is_empty();
            return Ok(JournalStatus { journal: table.name, other_owner: Some(table.owner), is_trusted, contents });
        }
    }
    let is_trusted = journal.describe_exposure().is_none();
    Ok(JournalStatus { journal: journal.get_name().clone(), other_owner: None, is_trusted, contents })
}

/// Fails if another role's journal has an unfinished import for which `is_relevant` holds.
pub(crate) fn check_other_journals(
    other_journals: &[(InternalTable, JournalContents)],
    is_relevant: impl Fn(&PendingImport) -> bool,
) -> Result<()> {
    for (InternalTable { name, owner, .. }, contents) in other_journals {
        if let Some(pending) = contents.pending.as_ref().filter(|pending| is_relevant(pending)) {
            bail!(
                UnfinishedImport,
                "{name}, which belongs to {owner}, has an unfinished import that began at {}", pending.run.started;
                hint = "finish it with --resume, or abort it with ibb recover, as the role that began it; \
                        or choose that journal with --journal-schema"
            );
        }
    }
    Ok(())
}

/// `None` if no import is unfinished.
pub fn run(context: Context, database: &dyn Database, settings: &ImportSettings) -> Result<Option<RecoveryReport>> {
    let mut connection = TargetConnection::new(
        database,
        ConnectOptions { create_if_missing: false, ..settings.build_connect_options() },
        context.progress,
    );
    connection.acquire_import_lock()?;
    let journal = Journal::locate(connection.get()?, settings)?;
    if journal.read_to_execute(connection.get()?)?.pending.is_none() {
        check_other_journals(&journal.read_other_journals(connection.get()?), |_| settings.journal_schema.is_none())?;
        return Ok(None);
    }
    context.start_step(&database.get_redacted_url(), "recover", "");
    acquire_ownership(&mut connection, &journal)?;
    connection.with_lock_diagnostics(|connection| abort_import(connection, &journal, &[]).map(Some))
}

/// Makes this attempt the owner of the unfinished run. If an earlier attempt's session blocks it, the error names it.
pub(crate) fn acquire_ownership(connection: &mut TargetConnection, journal: &Journal) -> Result<()> {
    connection
        .with_lock_diagnostics(|connection| connection.retry_transaction(|target| journal.acquire_ownership(target)))
        .map_err(|error| {
            if DatabaseErrorKind::from_error(&error) != DatabaseErrorKind::LockTimeout {
                return error;
            }
            DatabaseError::build_error(
                DatabaseErrorKind::LockTimeout,
                format!("cannot lock {}: {error:#}{}", journal.get_name(), connection.describe_import_sessions()),
            )
        })
}

/// Records that every target of the last import finished.
pub(crate) fn mark_all_targets_finished(database: &dyn Database, settings: &ImportSettings) -> Result<()> {
    let mut target = database.connect_target(ConnectOptions::default())?;
    let journal = Journal::locate(&mut *target, settings)?;
    target.begin()?;
    if let Some(last_import) =
        journal.read(&mut *target)?.last_import.filter(|last_import| last_import.has_pending_targets)
    {
        journal.set_last_import(&mut *target, &ImportRecord { has_pending_targets: false, ..last_import })?;
    }
    target.commit()
}

/// Aborts the run that `journal` owns. The `failed_verification` tables count as partially loaded.
pub(crate) fn abort_import(
    connection: &mut TargetConnection,
    journal: &Journal,
    failed_verification: &[QualifiedName],
) -> Result<RecoveryReport> {
    let JournalContents { last_import, pending: Some(pending) } =
        connection.retry_idempotent(|target| journal.read_to_execute(target))?
    else {
        return Ok(RecoveryReport::default());
    };
    let failed_verification: Vec<_> = pending.aborted.iter().flatten().chain(failed_verification).cloned().collect();
    connection.retry_transaction(|target| journal.mark_aborted(target, &failed_verification))?;
    let mut partially_loaded = pending.list_partially_loaded_tables();
    partially_loaded.extend(&failed_verification);
    let is_partially_loaded =
        |step: &DdlStep| step.parent.iter().chain([&step.table]).any(|table| partially_loaded.contains(table));
    let mut pending_steps: Vec<_> = pending.steps.iter().map(|(step_index, step)| (*step_index, step)).collect();
    pending_steps.sort_by_key(|(step_index, step)| (step.phase, *step_index));
    let (object_steps, write_block_steps) =
        pending_steps.split_at(pending_steps.partition_point(|(_, step)| step.phase < DdlPhase::WriteBlock));

    let mut recovery = RecoveryReport::default();
    let is_new = |step: &DdlStep| pending.run.tables.iter().any(|table| table.created && table.name == step.table);
    let mut failures =
        restore_after_abort(connection, journal, object_steps, &is_partially_loaded, &is_new, &mut recovery)?;
    connection.retry_idempotent(|target| clean_up_tables(target, &pending))?;
    // Remove the write blocks even if steps failed, so that the rows that caused the failures can be corrected.
    failures.extend(restore_after_abort(
        connection,
        journal,
        write_block_steps,
        &is_partially_loaded,
        &is_new,
        &mut recovery,
    )?);
    if let Some(error) = failures.into_iter().reduce(Error::merge) {
        return Err(append_line(
            &error.into(),
            "Correct that and run ibb recover again, or finish the import with --resume",
        ));
    }
    let run = &pending.run;
    let last_import = if pending.phase == ImportPhase::Preparing {
        // No row has changed, but a key that was to be left unvalidated now is.
        let add_keys_to_revalidate = |last_import: ImportRecord| ImportRecord {
            keys_to_revalidate: &last_import.keys_to_revalidate | &run.expected_record.keys_to_revalidate,
            ..last_import
        };
        (!run.expected_record.keys_to_revalidate.is_empty())
            .then(|| add_keys_to_revalidate(last_import.unwrap_or_default()))
    } else {
        recovery.partially_loaded = partially_loaded.iter().map(ToString::to_string).collect();
        recovery.state = TargetState::PartlyLoaded;
        let partially_loaded_names = recovery.partially_loaded.iter().cloned().collect();
        let mut last_import = ImportRecord {
            ended: runtime::format_current_time(),
            complete: false,
            partially_loaded: partially_loaded_names,
            keys_to_revalidate: run.valid_keys.clone(),
            ..run.expected_record.clone()
        };
        last_import.tables.retain(|name, _| !last_import.partially_loaded.contains(name));
        Some(last_import)
    };
    connection.retry_transaction(|target| journal.end_run(target, last_import.as_ref()))?;
    Ok(recovery)
}

/// Restores every step that it can, and returns the errors of the others. A failed step on a new table is discarded.
fn restore_after_abort<'s>(
    connection: &mut TargetConnection,
    journal: &Journal,
    pending_steps: &[IndexedStep<'s>],
    is_partially_loaded: &dyn Fn(&DdlStep) -> bool,
    is_new: &dyn Fn(&DdlStep) -> bool,
    recovery: &mut RecoveryReport,
) -> Result<Vec<Error>> {
    let mut failures = Vec::new();
    let is_permanent = |error: &anyhow::Error| {
        !matches!(DatabaseErrorKind::from_error(error), DatabaseErrorKind::Transient | DatabaseErrorKind::LockTimeout)
    };
    let mut restore = |steps: &[IndexedStep<'s>], select_sql: &dyn Fn(&'s DdlStep) -> &'s [String]| {
        steps::restore_objects(connection, journal, steps, select_sql)
    };
    let select_default_sql = |step: &'s DdlStep| {
        if is_partially_loaded(step) { &step.restore_sql[..] } else { steps::get_restore_sql(step) }
    };
    for steps in pending_steps.chunks(STATEMENT_BATCH_SIZE) {
        match restore(steps, &select_default_sql) {
            Err(error) if is_permanent(&error) => {}
            Err(error) => return Err(error),
            Ok(()) => continue,
        }
        for &(step_index, step) in steps {
            let single_step = [(step_index, step)];
            let description = format!("{} on {}", step.description, step.table);
            let Err(error) = restore(&single_step, &select_default_sql) else { continue };
            let kind = DatabaseErrorKind::from_error(&error);
            if kind.is_data_error()
                && !step.restore_novalidate_sql.is_empty()
                && restore(&single_step, &|step| &step.restore_novalidate_sql).is_ok()
            {
                recovery.unvalidated.push(description);
            } else if (kind.is_data_error() || kind == DatabaseErrorKind::Other) && is_new(step) {
                restore(&single_step, &|_| &[])?;
                recovery.not_created.push(format!("{description} ({})", error.root_cause()));
            } else {
                failures.push(error.into());
            }
        }
    }
    Ok(failures)
}

/// Drops the tables created by a run that loaded nothing; otherwise advances sequences past the loaded values.
fn clean_up_tables(target: &mut dyn Target, pending: &PendingImport) -> Result<()> {
    let is_preparing = pending.phase == ImportPhase::Preparing;
    let names: HashSet<_> =
        pending.run.tables.iter().filter(|table| table.created || !is_preparing).map(|table| &table.name).collect();
    let catalog = target.read_catalog()?;
    let mut tables: Vec<_> = catalog.tables.iter().filter(|table| names.contains(&table.name)).collect();
    if !is_preparing {
        return SequenceReseeder::advance_past_rows(target, &catalog, &tables);
    }
    // Repeat, because a foreign key can block a drop. Keep a table with rows: another session has begun to use it.
    let dialect = target.dialect();
    for _ in 0..tables.len() {
        let previous_count = tables.len();
        tables.retain(|table| {
            let name = dialect.quote_name(&table.name);
            let is_empty =
                target.query_count(&format!("SELECT COUNT(*) FROM {name}")).is_ok_and(|row_count| row_count == 0);
            !(is_empty && target.execute(&format!("DROP TABLE {name}")).is_ok())
        });
        if tables.len() == previous_count {
            break;
        }
    }
    Ok(())
}

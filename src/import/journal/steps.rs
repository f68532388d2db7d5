//! Disables and restores indexes, constraints and triggers. A step is in the journal from before its object is disabled
//! until it is restored.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::{
    engine::{DdlPhase, DdlStep, Target},
    import::{
        ImportPhase,
        connection::{STATEMENT_BATCH_SIZE, TargetConnection},
        journal::{Journal, JournalEntry, format_step_id, records::ImportRun},
    },
    runtime::failpoint,
};

/// DELETE or TRUNCATE statements per transaction. The first transaction also checks the catalog under its locks.
pub const DELETE_BATCH_SIZE: usize = 500;

pub type IndexedStep<'a> = (usize, &'a DdlStep);

fn has_transactional_ddl(connection: &TargetConnection) -> bool {
    connection.database.dialect().get_capabilities().transactional_ddl
}

/// Runs DDL while the run is being prepared.
pub fn execute_ddl(connection: &mut TargetConnection, journal: &Journal, statements: &[String]) -> Result<()> {
    statements.chunks(STATEMENT_BATCH_SIZE).try_for_each(|statements| {
        connection.run_transaction(|target| {
            journal.set_phase(target, ImportPhase::Preparing).and_then(|()| target.execute_all(statements))
        })
    })
}

pub fn disable_objects(
    connection: &mut TargetConnection,
    journal: &Journal,
    steps: &BTreeMap<usize, DdlStep>,
) -> Result<()> {
    let mut steps: Vec<_> = steps.iter().collect();
    steps.sort_by_key(|(step_index, step)| std::cmp::Reverse((step.phase, **step_index)));
    let is_transactional = has_transactional_ddl(connection);
    for steps in steps.chunks(STATEMENT_BATCH_SIZE) {
        let entries: Vec<_> =
            steps.iter().map(|(step_index, step)| JournalEntry::from_step(**step_index, step)).collect();
        let disable_sql: Vec<_> = steps.iter().flat_map(|(_, step)| step.disable_sql.clone()).collect();
        connection
            .run_transaction(|target| {
                journal.set_phase(target, ImportPhase::Preparing)?;
                journal.add_entries(target, &entries)?;
                if is_transactional { target.execute_all(&disable_sql) } else { Ok(()) }
            })
            .and_then(|()| failpoint::trigger_failpoint("steps-journalled"))
            .and_then(|()| if is_transactional { Ok(()) } else { connection.get()?.execute_all(&disable_sql) })
            .context("cannot disable indexes, constraints and triggers")?;
    }
    failpoint::trigger_failpoint("taken-down")
}

/// Runs the statements that remove old rows inside the caller's transaction.
pub fn execute_deletes(target: &mut dyn Target, run: &ImportRun, statements: &[String]) -> Result<()> {
    if statements.is_empty() {
        return Ok(());
    }
    target.execute_all(&[&run.session_sql, statements].concat()).context("cannot empty the tables")
}

/// Deletes the old rows, and then sets the phase to `Loading`.
pub fn delete_existing_rows(
    connection: &mut TargetConnection,
    journal: &Journal,
    run: &ImportRun,
    statements: &[String],
) -> Result<()> {
    for statements in statements.chunks(DELETE_BATCH_SIZE) {
        connection.retry_transaction(|target| {
            journal.set_phase(target, ImportPhase::Truncating)?;
            execute_deletes(target, run, statements)
        })?;
    }
    connection.retry_transaction(|target| journal.set_phase(target, ImportPhase::Loading))
}

/// Runs the statements that `select_sql` returns for each step, and deletes the steps from the journal.
pub fn restore_objects<'s>(
    connection: &mut TargetConnection,
    journal: &Journal,
    steps: &[IndexedStep<'s>],
    select_sql: impl Fn(&'s DdlStep) -> &'s [String],
) -> Result<()> {
    let ids: Vec<_> = steps.iter().map(|(step_index, _)| format_step_id(*step_index)).collect();
    let statements: Vec<_> = steps.iter().flat_map(|(_, step)| select_sql(step).to_vec()).collect();
    let result = if has_transactional_ddl(connection) {
        connection.retry_transaction(|target| {
            if journal.dequeue_entries(target, &ids)? { target.execute_all(&statements) } else { Ok(()) }
        })
    } else {
        connection
            .retry_idempotent(|target| journal.check_ownership(target).and_then(|()| target.execute_all(&statements)))
            .and_then(|()| failpoint::trigger_failpoint("step-run"))
            .and_then(|()| connection.retry_transaction(|target| journal.dequeue_entries(target, &ids).map(drop)))
    };
    result.with_context(|| match steps {
        [(_, step)] => format!("cannot restore {} on {}", step.description, step.table),
        _ => "cannot restore indexes, constraints and triggers".to_owned(),
    })?;
    failpoint::trigger_failpoint("step-up")
}

/// The statements that restore `step` after a successful load.
pub fn get_restore_sql(step: &DdlStep) -> &[String] {
    if step.only_if_unfinished { &[] } else { &step.restore_sql }
}

pub fn restore_phase(
    connection: &mut TargetConnection,
    journal: &Journal,
    steps: &BTreeMap<usize, DdlStep>,
    phase: DdlPhase,
) -> Result<()> {
    let steps: Vec<_> =
        steps.iter().filter(|(_, step)| step.phase == phase).map(|(step_index, step)| (*step_index, step)).collect();
    steps
        .chunks(STATEMENT_BATCH_SIZE)
        .try_for_each(|steps| restore_objects(connection, journal, steps, get_restore_sql))
}

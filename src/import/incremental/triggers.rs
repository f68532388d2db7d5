//! `--triggers disable`, and the error for triggers that made the result differ from the bundle.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context as _, Result};

use crate::{
    engine::{DdlPhase, DdlStep, LoadPreparationRequest, TableLoadSpec, Target, triggers::Trigger},
    error::{DatabaseErrorKind, append_line, fail_on_problems},
    import::{
        Importer, PendingImport, TargetState,
        journal::{records::ImportRun, recover, steps},
    },
    runtime,
    schema::{Catalog, Table},
};

const MAX_LISTED_TRIGGERS: usize = 10;

/// The steps that disable the triggers of `tables`. Fails if the role lacks a privilege for them.
pub fn plan_disabling(target: &mut dyn Target, catalog: &Catalog, tables: &[&Table]) -> Result<Vec<DdlStep>> {
    let triggers = target.list_triggers(tables)?;
    if triggers.is_empty() {
        return Ok(Vec::new());
    }
    let names: HashSet<_> = triggers.iter().map(|trigger| &trigger.table).collect();
    let tables = tables.iter().filter(|table| names.contains(&table.name));
    let preparation_plan = target.plan_load_preparation(&LoadPreparationRequest {
        catalog,
        tables: tables
            .map(|table| TableLoadSpec {
                table,
                row_count: 0,
                has_rows_to_delete: false,
                row_filter: None,
                rebuild_indexes: false,
            })
            .collect(),
        foreign_keys: Vec::new(),
        rebuild: false,
        fire_triggers: false,
        atomic: target.dialect().get_capabilities().transactional_ddl,
    })?;
    fail_on_problems(&preparation_plan.problems).context("cannot use --triggers disable")?;
    let descriptions: HashSet<_> = triggers.iter().map(|trigger| (&trigger.table, &trigger.description)).collect();
    // A step that disables nothing rebuilds what the triggers maintain, such as a full-text index.
    let is_needed = |step: &DdlStep| {
        descriptions.contains(&(&step.table, &step.description))
            || step.phase == DdlPhase::WriteBlock
            || step.disable_sql.is_empty()
    };
    let mut steps: Vec<_> = preparation_plan.steps.into_iter().filter(is_needed).collect();
    steps.extend(triggers.iter().filter_map(|trigger| trigger.step.clone()));
    Ok(steps)
}

/// For engines without transactional DDL: journals `steps` as an unfinished run that has changed no row, and then runs
/// them. After a crash, `ibb recover` and `--resume` revert them.
pub fn disable_with_journal(importer: &mut Importer, steps: Vec<DdlStep>) -> Result<()> {
    let run = ImportRun {
        started: runtime::format_current_time(),
        expected_record: importer.build_expected_record(),
        ..ImportRun::default()
    };
    let pending_import = PendingImport { run, ..PendingImport::default() };
    let journal = &importer.journal;
    importer.connection.run_transaction(|target| journal.begin_run(target, &pending_import))?;
    let steps = steps.into_iter().enumerate().collect();
    importer.connection.with_lock_diagnostics(|connection| steps::disable_objects(connection, journal, &steps))
}

/// Reverts `disable_with_journal`, after the transaction has ended.
pub fn enable_with_journal(importer: &mut Importer) -> Result<()> {
    let journal = &importer.journal;
    let result =
        importer.connection.with_lock_diagnostics(|connection| recover::abort_import(connection, journal, &[]));
    if result.is_err() {
        importer.report.state = TargetState::Unfinished;
    }
    result.map(drop).context("cannot enable the triggers again; run ibb recover")
}

/// Adds to `error` the `triggers` that may have caused it, and both values of `--triggers`.
pub fn add_trigger_hint(error: anyhow::Error, triggers: &[Trigger]) -> anyhow::Error {
    let kind = DatabaseErrorKind::from_error(&error);
    if triggers.is_empty() || !(kind.is_data_error() || kind == DatabaseErrorKind::Other) {
        return error;
    }
    let descriptions: BTreeSet<_> =
        triggers.iter().map(|trigger| format!("{} on {}", trigger.description, trigger.table)).collect();
    let mut listed: Vec<_> = descriptions.iter().take(MAX_LISTED_TRIGGERS).cloned().collect();
    if descriptions.len() > listed.len() {
        listed.push(format!("{} more", descriptions.len() - listed.len()));
    }
    let hint = format!(
        "All changes were rolled back. The changed tables have {}. Use --triggers disable to store exactly the \
         bundle's rows, or --triggers fire to accept what the triggers do",
        listed.join(", ")
    );
    append_line(&error, hint)
}

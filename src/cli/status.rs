//! `ibb status`.

use anyhow::Result;

use super::{
    CommandContext, CommandOutcome,
    import::JournalFlags,
    json::targets::{LastImportJson, PendingImportJson, StatusJson},
    multi_target::{TargetResult, run_on_each_target},
};
use crate::{
    config::options::RawImportSettings,
    engine::ConnectOptions,
    import::{
        ImportRecord, PendingImport,
        journal::recover::{self, JournalContents},
    },
    runtime::format_count,
};

/// Show each target's last imported bundle, and any unfinished import
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ibb status mssql://test/Sales postgres://dev/sales")]
pub struct Args {
    #[arg(required = true)]
    targets: Vec<String>,

    #[command(flatten)]
    journal: JournalFlags,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        let targets = run.job.resolve_databases(&self.targets)?;
        run_on_each_target(&self.journal.resolve(run, &targets, RawImportSettings::default())?, |target| {
            let mut connection = target.database.connect_target(ConnectOptions::default())?;
            connection.allow_dirty_reads()?;
            let status = recover::read_status(&mut *connection, &target.options.settings)?;
            let JournalContents { last_import, pending: unfinished } = status.contents;
            let last_import = last_import.filter(|last_import| !last_import.bundle.is_empty());
            let mut text = match (&unfinished, &last_import) {
                (Some(unfinished), _) => format_pending_import(unfinished),
                (None, Some(last_import)) => format_last_import(last_import),
                (None, None) => "ibb has imported nothing here".to_owned(),
            };
            if let Some(owner) = &status.other_owner {
                text += &format!("\n  according to {}, which belongs to {owner}", status.journal);
            }
            let json = StatusJson {
                last_import: last_import.map(LastImportJson::new),
                unfinished: unfinished.map(PendingImportJson::new),
                journal: status.journal.to_string(),
            };
            Ok(TargetResult { json, text, error: None })
        })
    }
}

fn format_last_import(last_import: &ImportRecord) -> String {
    let tables = format_count(last_import.tables.len() as u64, "table");
    let rows = format_count(last_import.tables.values().map(|table| table.row_count).sum(), "row");
    let mut text = format!(
        "contains {} {}: {tables} ({rows})\n  read from {} at {}\n  imported at {}",
        if last_import.complete { "bundle" } else { "part of bundle" },
        last_import.bundle,
        last_import.origin,
        last_import.created,
        last_import.ended
    );
    if !last_import.partially_loaded.is_empty() {
        text += &format!(
            "\n  not fully loaded: {}",
            Vec::from_iter(last_import.partially_loaded.iter().cloned()).join(", ")
        );
    }
    text
}

fn format_pending_import(pending: &PendingImport) -> String {
    format!(
        "an import of bundle {}, begun at {}, is running or unfinished\n  {} to load and {} to restore\n  \
         if it has stopped, run it again with --resume, or run ibb recover",
        pending.run.expected_record.bundle,
        pending.run.started,
        format_count(pending.parts.len() as u64, "part"),
        format_count(pending.steps.len() as u64, "step"),
    )
}

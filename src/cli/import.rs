//! `ibb import`, and the import options and reports that other commands share.

use anyhow::Result;

use super::{
    CommandContext, CommandOutcome,
    json::targets::{ImportTargetJson, TargetsJson},
    output::format_table,
};
use crate::{
    config::{
        ResolvedConnection,
        options::{RawBundleOpenOptions, RawExternalFileOptions, RawImportOptions, RawImportSettings},
    },
    error::Error,
    import::{self, ImportReport, ImportTarget, TableImportReport, TargetState},
    runtime::{format_count, format_thousands},
};

const EXAMPLES: &str = "\
Examples:
  ibb import sales-bundle sqlite:sales.db --create
  ibb import sales-bundle mssql://test/Sales postgres://dev/sales --mode replace --verify
  ibb import sales-bundle @marts --stage && ibb swap @marts";

/// Load a bundle into one or more databases
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A bundle; or a Parquet, CSV, TSV or bcp file, or a directory of such files named after their tables
    bundle: String,

    /// The target databases
    #[arg(required = true)]
    targets: Vec<String>,

    #[command(flatten)]
    options: RawImportOptions,

    #[command(flatten)]
    open: RawBundleOpenOptions,

    #[command(flatten)]
    files: RawExternalFileOptions,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        let connections = run.job.resolve_targets(&self.targets)?;
        let targets = run.job.resolve_import_targets(&connections, &self.options)?;
        let input = run.job.resolve_file_input(&self.bundle, &self.open, &self.files)?;
        let bundle = input.open_for_import(run.context, &targets)?;
        Ok(build_outcome(&import::run(run.context, &bundle, &targets)?))
    }
}

/// The flags of the commands that use a target's journal without importing.
#[derive(clap::Args)]
pub struct JournalFlags {
    /// The schema of _ibb_journal [default: the schema that contains this role's journal]
    #[arg(long, value_name = "NAME")]
    journal_schema: Option<String>,
}

impl JournalFlags {
    /// Resolves each target's options: these flags and `settings` override the job file's options for that target.
    pub fn resolve<'a>(
        self,
        run: CommandContext,
        targets: &'a [ResolvedConnection],
        settings: RawImportSettings,
    ) -> Result<Vec<ImportTarget<'a>>> {
        let settings = RawImportSettings { journal_schema: self.journal_schema, ..settings };
        run.job.resolve_journal_targets(targets, settings)
    }
}

pub fn build_outcome(reports: &[ImportReport]) -> CommandOutcome {
    let text: Vec<_> = reports.iter().map(format_report).collect();
    let targets = reports.iter().map(ImportTargetJson::new).collect();
    CommandOutcome::new(TargetsJson { targets }, text.join("\n")).with_target_errors(list_target_errors(reports))
}

/// The label and the error of each failed target.
pub fn list_target_errors(reports: &[ImportReport]) -> impl Iterator<Item = (&str, Error)> {
    reports.iter().filter_map(|report| Some((report.target.as_str(), report.error.clone()?)))
}

pub fn format_report(report: &ImportReport) -> String {
    let rows = format_count(report.tables.iter().map(|table| table.row_count).sum(), "row");
    let totals = format!("{} ({rows})", format_count(report.tables.len() as u64, "table"));
    let verified = if report.tables.iter().any(|table| table.verified) { " and verified" } else { "" };
    let changes = report.tables.iter().filter_map(|table| table.changes);
    let changed = changes
        .map(|changes| changes.inserted + changes.updated + changes.deleted)
        .reduce(|total, count| total + count);
    let changed = changed
        .map(|rows| format!("{} of {}", format_count(rows, "row"), format_count(report.tables.len() as u64, "table")));
    let state = match report.state {
        TargetState::Loaded if let Some(changed) = &changed => {
            format!("changed{verified} {changed} in {:.2} s", report.seconds)
        }
        TargetState::Unchanged
            if report.ok
                && let Some(changed) = &changed =>
        {
            format!("would change {changed}")
        }
        TargetState::Loaded => format!("loaded{verified} {totals} in {:.2} s", report.seconds),
        TargetState::Unchanged if report.ok => format!("unchanged, after checking {totals}"),
        TargetState::Unchanged => "failed, and unchanged".to_owned(),
        TargetState::AlreadyLoaded => "already contains this bundle".to_owned(),
        TargetState::Unfinished => "failed, and unfinished".to_owned(),
        TargetState::PartlyLoaded => format!("failed, with {totals} loaded"),
    };
    let notes: String = report.notes.iter().map(|note| format!("note: {note}\n")).collect();
    let body = report.preview.as_ref().map_or_else(
        || format_table_reports(&report.tables),
        |preview| super::plan::format_preview(&report.target, preview),
    );
    format!("{body}{notes}{}: {state}.\n", report.target)
}

/// Formats the per-table counts, and omits the columns for which no table has a value.
fn format_table_reports(tables: &[TableImportReport]) -> String {
    type CountGetter = fn(&TableImportReport) -> Option<u64>;
    let counts: [(&str, CountGetter); 7] = [
        ("Rows", |table| Some(table.row_count)),
        ("Inserted", |table| Some(table.changes?.inserted)),
        ("Updated", |table| Some(table.changes?.updated)),
        ("Deleted", |table| Some(table.changes?.deleted)),
        ("Unchanged", |table| Some(table.changes?.unchanged)),
        ("Values coerced", |table| Some(table.coerced_count).filter(|&count| count > 0)),
        ("Rejected", |table| Some(table.rejected_count).filter(|&count| count > 0)),
    ];
    let visible_columns: Vec<_> =
        counts.iter().filter(|(_, get_count)| tables.iter().any(|table| get_count(table).is_some())).collect();
    let header: Vec<_> = ["Table"].into_iter().chain(visible_columns.iter().map(|(name, _)| *name)).collect();
    let build_row = |table: &TableImportReport| {
        let counts = visible_columns.iter().map(|(_, get_count)| get_count(table).map_or_default(format_thousands));
        [table.name.clone()].into_iter().chain(counts).collect()
    };
    if tables.is_empty() { String::new() } else { format_table(&header, 1, tables.iter().map(build_row)) }
}

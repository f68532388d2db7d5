//! `ibb plan`: a dry run of an import, or of an export followed by an import.

mod graph;
mod text;

use anyhow::Result;
use graph::GraphNotation;
pub use text::format_preview;

use super::{
    CommandContext, CommandOutcome, import as import_command,
    json::targets::{ImportTargetJson, PlanJson, PlanSourceJson},
};
use crate::{
    config::{
        ResolvedConnection,
        options::{RawBundleOpenOptions, RawExportOptions, RawExternalFileOptions, RawImportOptions, RawReadOptions},
    },
    error::{Error, ensure},
    plan::{self, Plan},
};

const EXAMPLES: &str = "\
Examples:
  ibb plan sales-bundle mssql://test/Sales --mode replace
  ibb plan @prod @lower
  ibb plan sales-bundle --graph dot | dot -Tsvg > order.svg

Exit status: 0 if no problem is found, else 2.";

/// Show the load order, the planned steps and every predictable problem; changes nothing
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A bundle, files that import takes, or the database to export
    #[arg(value_name = "BUNDLE|SOURCE")]
    from: String,

    /// The target databases
    targets: Vec<String>,

    /// Print only the dependency graph
    #[arg(long, value_name = "NOTATION", num_args = 0..=1, default_missing_value = "mermaid")]
    graph: Option<GraphNotation>,

    #[command(flatten, next_help_heading = "Loading")]
    options: RawImportOptions,

    #[command(flatten, next_help_heading = "Reading")]
    reading: RawReadOptions,

    #[command(flatten)]
    open: RawBundleOpenOptions,

    #[command(flatten)]
    files: RawExternalFileOptions,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        let connections = run.job.resolve_targets(&self.targets)?;
        ensure!(self.graph.is_none() || connections.len() < 2, InvalidOption, "--graph takes at most one target");
        let is_source = run.job.is_database(&self.from);
        let Plan { label, load_order: order, mut export, reports } =
            if is_source { self.plan_copy(run, &connections)? } else { self.plan_import(run, &connections)? };

        let preview = reports.first().and_then(|report| report.preview.as_ref());
        let graph_order = preview.map_or(&order, |preview| &preview.load_order);
        let graph_text = self.graph.map(|notation| graph::render_graph(graph_order, notation));
        let json = PlanJson {
            tables: &order,
            targets: reports.iter().map(ImportTargetJson::new).collect(),
            problems: export.problems.iter().map(ToString::to_string).collect(),
            source: is_source.then_some(PlanSourceJson {
                address: &label,
                required_privileges: &export.required_privileges,
                locking_impact: &export.locking_impact,
            }),
            graph: graph_text.as_deref(),
        };
        let mut outcome = CommandOutcome::new(json, String::new());
        outcome.text = if let Some(graph_text) = graph_text {
            graph_text
        } else {
            let sizes = if is_source && !reports.is_empty() { text::format_table_sizes(&order) } else { String::new() };
            export.load_order = if reports.is_empty() { order } else { Vec::new() };
            let input_section = format_preview(&label, &export) + &sizes;
            let sections = [input_section].into_iter().chain(reports.iter().map(import_command::format_report));
            sections.filter(|section| !section.is_empty()).collect::<Vec<_>>().join("\n")
        };
        let source_errors = export.problems.into_iter().map(|problem| (label.as_str(), Error::from(problem)));
        Ok(outcome.with_target_errors(source_errors.chain(import_command::list_target_errors(&reports))))
    }

    fn plan_import(&self, run: CommandContext, connections: &[ResolvedConnection]) -> Result<Plan> {
        let targets = run.job.resolve_import_targets(connections, &self.options)?;
        let input = run.job.resolve_file_input(&self.from, &self.open, &self.files)?;
        let selection = run.job.resolve_import_selection(&self.options)?.to_selection();
        plan::plan_import(run.context, &input, &selection, targets)
    }

    fn plan_copy(&self, run: CommandContext, connections: &[ResolvedConnection]) -> Result<Plan> {
        // The export applies the table selection, not the import.
        let mut import_flags = self.options.clone();
        let table_selection = std::mem::take(&mut import_flags.table_selection);
        let targets = run.job.resolve_import_targets(connections, &import_flags)?;
        let source = run.job.resolve_source(&self.from)?;
        let selection_override = table_selection.get_override();
        let export_flags =
            RawExportOptions { table_selection, read_options: self.reading.clone(), ..Default::default() };
        let export_options = run.job.resolve_temporary_export_options(&export_flags)?;
        plan::plan_copy(run.context, &*source.database, export_options, targets, selection_override)
    }
}

//! `ibb compare`.

use anyhow::Result;

use super::{
    CommandContext, CommandOutcome, compare_inputs::CompareInputArgs, json::comparisons::CompareJson,
    output::format_table,
};
use crate::{
    compare::Comparison,
    config::options::RawCompareOptions,
    diff::ChangeCounts,
    inputs,
    runtime::{format_count, format_thousands},
};

const EXAMPLES: &str = "\
Examples:
  ibb compare monday-bundle tuesday-bundle --html changes.html
  ibb compare sales-bundle mssql://test/Sales --ignore-column ModifiedDate --rows changes.csv

Exit status: 0 the same, 1 different, 2 failure.";

/// Show which rows were inserted, updated and deleted between two bundles or databases
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    operands: CompareInputArgs,

    #[command(flatten)]
    flags: RawCompareOptions,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        let (options, into_schema) = run.job.resolve_compare_options(&self.flags)?;
        let comparison = self.operands.run_with_operands(run.job, &into_schema, |operands, export_rules| {
            inputs::compare_operands(run.context, operands, options, export_rules)
        })?;
        let written: String =
            comparison.report_paths.iter().map(|path| format!("Wrote {}.\n", path.display())).collect();
        Ok(CommandOutcome::new(CompareJson::new(&comparison), format_comparison(&comparison) + &written)
            .with_differences(!comparison.is_same()))
    }
}

pub fn format_counts_table<'a>(tables: impl Iterator<Item = (&'a str, ChangeCounts)>) -> String {
    let build_row = |(name, ChangeCounts { inserted, updated, deleted, unchanged }): (&str, ChangeCounts)| {
        [name.to_owned()].into_iter().chain([inserted, updated, deleted, unchanged].map(format_thousands)).collect()
    };
    format_table(&["Table", "Inserted", "Updated", "Deleted", "Unchanged"], 1, tables.map(build_row))
}

fn format_comparison(comparison: &Comparison) -> String {
    let total = comparison.get_total_counts();
    let mut text = format!("OLD: {}\nNEW: {}\n\n", comparison.scope.old_origin, comparison.scope.new_origin);
    let differing: Vec<_> = comparison.tables.iter().filter(|table| table.counts.count_changes() > 0).collect();
    if !differing.is_empty() {
        text += &format_counts_table(differing.iter().map(|table| (table.name.as_str(), table.counts)));
        text += "\n";
    }
    for table in differing.iter().filter(|table| !table.sample_lines.is_empty()) {
        text += &format!("{}{}\n", table.name, if table.key.is_empty() { " (no key)" } else { "" });
        text.extend(table.sample_lines.iter().map(|line| format!("  {line}\n")));
        match table.counts.count_changes() - table.sample_lines.len() as u64 {
            0 => text += "\n",
            omitted_count => text += &format!("  and {} more\n\n", format_thousands(omitted_count)),
        }
    }
    text.extend(comparison.list_notes().into_iter().map(|note| note + "\n"));
    let tables = format_count(comparison.tables.len() as u64, "table");
    text += &match total.count_changes() {
        0 if comparison.is_same() => format!("The same: {} in {tables}.\n", format_count(total.unchanged, "row")),
        0 => format!(
            "The shared tables and columns are the same: {} in {tables}.\n",
            format_count(total.unchanged, "row")
        ),
        changed_count => {
            format!("{} changed in {} of {tables}.\n", format_count(changed_count, "row"), differing.len())
        }
    };
    text
}

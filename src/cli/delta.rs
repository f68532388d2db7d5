//! `ibb delta`.

use anyhow::Result;

use super::{
    CommandContext, CommandOutcome,
    compare::format_counts_table,
    compare_inputs::CompareInputArgs,
    json::comparisons::{DeltaJson, TableCountsJson},
    output::format_size,
};
use crate::{
    bundle::{BundleTable, BundleWriter},
    config::options::RawDeltaOptions,
    diff::ChangeCounts,
    error::ensure,
    inputs,
    runtime::format_count,
};

const EXAMPLES: &str = "\
Examples:
  ibb delta monday-bundle tuesday-bundle tuesday-changes
  ibb import tuesday-changes postgres://far-side/sales";

/// Write a bundle of only the changes from OLD to NEW, which `ibb import` applies
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    operands: CompareInputArgs,

    /// The output directory
    bundle: String,

    #[command(flatten)]
    flags: RawDeltaOptions,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        ensure!(!run.job.is_database(&self.bundle), InvalidOption, "the third argument must be a directory");
        let options = run.job.resolve_delta_options(&self.flags)?;
        let writer = BundleWriter::create(&self.bundle, &options.storage)?;
        let manifest = self
            .operands
            .run_with_operands(run.job, &[], |operands, export_rules| {
                inputs::write_delta(
                    run.context,
                    operands,
                    options.compare,
                    export_rules,
                    options.includes_old_values,
                    &writer,
                )
            })
            .inspect_err(|_| writer.abort())?;

        let counts =
            |entry: &BundleTable| Some((entry.table.name.to_string(), ChangeCounts::from(entry.delta.as_ref()?)));
        let tables: Vec<_> = manifest.tables.iter().filter_map(counts).collect();
        let size_bytes = manifest.tables.iter().map(BundleTable::sum_part_bytes).sum();
        let json = DeltaJson {
            id: &manifest.id,
            base: manifest.base.as_deref(),
            bytes: size_bytes,
            tables: tables.iter().map(|(name, counts)| TableCountsJson { name, counts: *counts }).collect(),
        };
        let changes = format_count(tables.iter().map(|(_, counts)| counts.count_changes()).sum(), "change");
        let table = format_counts_table(tables.iter().map(|(name, counts)| (name.as_str(), *counts)));
        Ok(CommandOutcome::new(
            json,
            format!("{table}\nWrote {changes} to {} ({}).", self.bundle, format_size(size_bytes)),
        ))
    }
}

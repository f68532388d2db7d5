//! `ibb export`.

use std::time::Instant;

use anyhow::Result;

use super::{CommandContext, CommandOutcome, inspect, json::bundles::ManifestJson, output::format_seconds};
use crate::{config::options::RawExportOptions, error::ensure, export, runtime::shutdown::OnInterrupt};

const EXAMPLES: &str = "\
Examples:
  ibb export postgres://reader@prod/sales sales-bundle
  ibb export mssql://reader@prod/Sales sales-bundle --table 'dbo.*' --exclude '*Log'";

/// Write a database's tables to a bundle, from one consistent snapshot
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The source database
    source: String,

    /// The output directory, or an s3://, az:// or gs:// URL
    bundle: String,

    #[command(flatten)]
    options: RawExportOptions,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        ensure!(
            !run.job.is_database(&self.bundle),
            InvalidOption,
            "the second argument must be a directory";
            hint = "to load a database, use ibb copy"
        );
        let started = Instant::now();
        let source = run.job.resolve_source(&self.source)?;
        let options = run.job.resolve_export_options(&self.options)?;
        let _resume_hint = OnInterrupt::print_message(format!(
            "{} is unfinished. Run the export again, or add --resume.",
            self.bundle
        ));
        let manifest = export::run(run.context, &*source.database, &self.bundle, &options)?;
        let tables = inspect::format_tables(&manifest);
        let totals = inspect::format_totals(&manifest);
        let text = format!("{tables}\nExported {totals} to {} in {}.", self.bundle, format_seconds(started.elapsed()));
        Ok(CommandOutcome::new(ManifestJson::new(&manifest), text))
    }
}

//! `ibb swap`: the blue/green swap of staging and live databases.

use anyhow::Result;

use super::{CommandContext, CommandOutcome, import::JournalFlags, json::targets::TargetsJson};
use crate::{
    config::options::RawImportSettings,
    cutover::{self, SwapReport},
    import::UnstagedTablePolicy,
};

const EXAMPLES: &str = "\
Examples:
  ibb import nightly @marts --stage && ibb swap @marts
  ibb swap @marts --back";

/// Make the staging databases live (blue/green swap), on all targets or on none
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[arg(required = true)]
    targets: Vec<String>,

    /// Undo the last swap
    #[arg(long)]
    back: bool,

    /// The action for a table that was not staged, and whose rows differ between live and staging [default: fail]
    #[arg(long, value_name = "HOW")]
    unstaged_tables: Option<UnstagedTablePolicy>,

    #[command(flatten)]
    journal: JournalFlags,

    /// Run a `where` that the journal records even though a less privileged role can write to it
    #[arg(long)]
    trust_journal: bool,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        let targets = run.job.resolve_targets(&self.targets)?;
        let flags = RawImportSettings {
            unstaged_tables: self.unstaged_tables,
            trust_journal: self.trust_journal,
            ..RawImportSettings::default()
        };
        let destinations = self.journal.resolve(run, &targets, flags)?;
        for destination in &destinations {
            run.job.check_staging_guards(destination.database, destination.options.settings.build_connect_options())?;
        }
        let swap_reports = cutover::run(run.context, &destinations, self.back)?;
        let format_summary =
            |SwapReport { target, bundle, created, .. }: &SwapReport| match bundle.as_ref().zip(created.as_ref()) {
                Some((bundle, created)) => format!("{target}: bundle {bundle}, of {created}, is live.\n"),
                None => format!("{target}: the database from before the first swap is live.\n"),
            };
        let format_report = |target: &SwapReport| {
            let notes: String = target.notes.iter().map(|note| format!("note: {note}\n")).collect();
            notes + &format_summary(target)
        };
        let text = swap_reports.iter().map(format_report).collect();
        Ok(CommandOutcome::new(TargetsJson { targets: swap_reports }, text))
    }
}

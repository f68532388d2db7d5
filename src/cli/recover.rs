//! `ibb recover`.

use anyhow::Result;

use super::{
    CommandContext, CommandOutcome,
    import::JournalFlags,
    json::targets::RecoveryJson,
    multi_target::{TargetResult, run_on_each_target},
};
use crate::{config::options::RawImportSettings, error::diagnostic, import::journal::recover};

/// Abort an unfinished import, and restore constraints, indexes and triggers
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ibb recover mssql://test/Sales")]
pub struct Args {
    #[arg(required = true)]
    targets: Vec<String>,

    /// How long to wait for another session's lock [default: 60s]
    #[arg(long, value_name = "TIME")]
    lock_timeout: Option<String>,

    #[command(flatten)]
    journal: JournalFlags,

    /// Run the journal's SQL even though a less privileged role can write to it
    #[arg(long)]
    trust_journal: bool,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        let targets = run.job.resolve_targets(&self.targets)?;
        let flags = RawImportSettings {
            lock_timeout: self.lock_timeout,
            trust_journal: self.trust_journal,
            ..RawImportSettings::default()
        };
        run_on_each_target(&self.journal.resolve(run, &targets, flags)?, |target| {
            let Some(recovery) = recover::run(run.context, target.database, &target.options.settings)? else {
                return Ok(TargetResult {
                    json: RecoveryJson::new(None),
                    text: "no import is unfinished".to_owned(),
                    error: None,
                });
            };
            let unrestored_objects = [("not validated", &recovery.unvalidated), ("not created", &recovery.not_created)];
            let messages: Vec<_> = unrestored_objects
                .iter()
                .filter(|(_, names)| !names.is_empty())
                .map(|(status, names)| format!("{status}: {}", names.join(", ")))
                .collect();
            let error = if messages.is_empty() {
                None
            } else {
                Some(diagnostic!(ConstraintViolation, "{}", messages.join("; ")).into())
            };
            let text = recovery.describe();
            Ok(TargetResult { json: RecoveryJson::new(Some(recovery)), text, error })
        })
    }
}

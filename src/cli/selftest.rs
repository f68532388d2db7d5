//! `ibb selftest`.

use anyhow::Result;

use super::{CommandContext, CommandOutcome, json::tools::SelftestJson, output::format_table};
use crate::{
    error::{bail, diagnostic},
    selftest::{self, SelftestItem, SelftestStatus},
};

/// Test this build against a server, on tables that it creates and drops
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ibb selftest mssql://me@test/Scratch")]
pub struct Args {
    /// A database in which you may create tables
    url: String,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        let targets = run.job.resolve_targets(&[self.url])?;
        let [target] = &targets[..] else { bail!(InvalidOption, "selftest takes one database, not a group") };
        let items = selftest::run(run.context, &*target.database)?;
        let build_row = |item: &SelftestItem| {
            vec![item.name.clone(), format!("{:?}", item.result).to_lowercase(), item.detail.clone()]
        };
        let count_items = |status| items.iter().filter(|item| item.result == status).count();
        let passed_count = count_items(SelftestStatus::Pass);
        let failed_count = count_items(SelftestStatus::Fail);
        let unsupported_count = count_items(SelftestStatus::Unsupported);
        let results = format_table(&["Item", "Result", ""], 3, items.iter().map(build_row));
        let text = format!(
            "{results}\n{passed_count} passed, {failed_count} failed, {unsupported_count} unsupported by the server."
        );
        let outcome = CommandOutcome::new(SelftestJson { items: &items }, text);
        if failed_count > 0 {
            return Ok(outcome.with_error(diagnostic!(VerificationFailed, "{failed_count} of the items failed")));
        }
        Ok(outcome)
    }
}

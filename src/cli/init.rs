//! `ibb init`.

use anyhow::Result;

use super::{CommandContext, CommandOutcome, json::tools::InitJson};
use crate::{config::init, error::ensure, runtime::format_count};

const EXAMPLES: &str = "\
Examples:
  ibb init mssql://reader@prod/Sales
  ibb init @source --update";

/// Write an ibb.toml that lists a source's tables and suggests masks, or update its schema baseline
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The source database
    source: String,

    /// Add the new tables, columns and sequences to the job file, and leave the rest of it unchanged
    #[arg(long)]
    update: bool,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        let path = run.job.get_path();
        let file = path.display();
        ensure!(
            self.update || run.job.path.is_none(),
            AlreadyExists,
            "{file} exists";
            hint = "--update adds new tables, columns and sequences to it"
        );
        ensure!(
            !self.update || run.job.path.is_some(),
            NotFound,
            "there is no {file} to update";
            hint = "omit --update"
        );
        let changes = init::run(run.job, &self.source, run.context.progress)?;
        let is_unchanged = changes.added.is_empty() && changes.removed.is_empty();
        let mut text = if !self.update {
            format!("Wrote {file}, with {}.\n", format_count(changes.table_count as u64, "table"))
        } else if is_unchanged && changes.pending.is_empty() {
            format!("{file} is up to date.\n")
        } else if is_unchanged {
            format!("{file} accepted nothing new.\n")
        } else {
            let added = changes.added.iter().map(|object| format!("  + {object}\n"));
            let removed = changes.removed.iter().map(|object| format!("  - {object}\n"));
            format!("Updated {file}:\n{}", added.chain(removed).collect::<String>())
        };
        if !changes.suggestions.is_empty() {
            text += "These columns may contain personal data, and are NOT masked until you enable the masks at the \
                     end of the file:\n";
            text.extend(
                changes
                    .suggestions
                    .iter()
                    .map(|suggestion| format!("  {}.{}: {}\n", suggestion.table, suggestion.column, suggestion.mask)),
            );
        }
        if !changes.pending.is_empty() {
            text += "They were not added to [export.seen], so a job with masks fails on them. Give each a mask or \
                     \"keep\", and run this again.\n";
        }
        let json = InitJson { file: path.to_string_lossy(), changes: &changes };
        Ok(CommandOutcome::new(json, text))
    }
}

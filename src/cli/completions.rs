//! `ibb completions`.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use super::{Cli, CommandOutcome, json::tools::CompletionsJson};

const EXAMPLES: &str = "\
Examples:
  ibb completions bash > ~/.local/share/bash-completion/completions/ibb
  ibb completions zsh > ~/.zfunc/_ibb
  ibb completions fish > ~/.config/fish/completions/ibb.fish
  ibb completions powershell >> $PROFILE";

/// Print the completion script for a shell
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    shell: Shell,
}

impl Args {
    pub fn run(self) -> Result<CommandOutcome> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "ibb", &mut script);
        let script = String::from_utf8(script)?;
        Ok(CommandOutcome::new(CompletionsJson { script: &script }, script.clone()))
    }
}

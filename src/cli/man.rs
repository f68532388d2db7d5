//! `ibb man`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::{Cli, CommandOutcome, json::tools::ManJson};

/// Write a man page for each command
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ibb man ~/.local/share/man/man1")]
pub struct Args {
    /// The output directory
    directory: PathBuf,
}

impl Args {
    pub fn run(self) -> Result<CommandOutcome> {
        let directory = self.directory.display().to_string();
        std::fs::create_dir_all(&self.directory)
            .and_then(|()| clap_mangen::generate_to(Cli::command(), &self.directory))
            .with_context(|| format!("cannot write to {directory}"))?;
        Ok(CommandOutcome::new(ManJson { directory: &directory }, format!("Wrote the man pages to {directory}.")))
    }
}

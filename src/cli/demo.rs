//! `ibb demo`: runs the main commands on a sample SQLite database.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Parser;

use super::{
    Cli, CommandContext, CommandOutcome,
    json::tools::{DemoJson, DemoStepJson},
};
use crate::{
    config::Job,
    engine::{ConnectOptions, connection_string},
    error::ensure,
};

/// Demonstrate export, import and compare on SQLite, with nothing else installed
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ibb demo")]
pub struct Args {
    /// A new or empty working directory [default: a new one in the temporary directory]
    dir: Option<PathBuf>,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        let directory = match self.dir {
            Some(directory) => directory,
            None => tempfile::Builder::new().prefix("ibb-demo-").tempdir()?.keep(),
        };
        let is_empty = std::fs::create_dir_all(&directory).and_then(|()| Ok(directory.read_dir()?.next().is_none()));
        let is_empty = is_empty.with_context(|| format!("cannot use {}", directory.display()))?;
        ensure!(is_empty, AlreadyExists, "{} is not empty", directory.display());
        std::env::set_current_dir(&directory)?;
        let mut demo =
            Demo { run: CommandContext { job: &Job::default(), ..run }, text: String::new(), steps: Vec::new() };
        demo.run_sql("Build a small shop database.", include_str!("demo.sql"))?;
        demo.run_command("Export it to a bundle.", "export sqlite:shop.db bundle")?;
        demo.run_command("Check every file and row hash.", "verify bundle")?;
        demo.run_command(
            "Seed two new databases from it.",
            "import bundle sqlite:test.db sqlite:dev.db --create --verify",
        )?;
        demo.run_sql("Insert, update and delete rows in the shop.", include_str!("demo_changes.sql"))?;
        demo.run_command("Export it again.", "export sqlite:shop.db later")?;
        demo.run_command("See what changed.", "compare bundle later --html changes.html")?;
        demo.run_command("Apply only that to one copy.", "import later sqlite:test.db --mode sync")?;
        demo.run_command("Check it against the shop.", "compare sqlite:shop.db sqlite:test.db")?;
        let text =
            format!("{}Everything is in {}. Open changes.html there in a browser.", demo.text, directory.display());
        Ok(CommandOutcome::new(DemoJson { directory: directory.to_string_lossy(), steps: demo.steps }, text))
    }
}

struct Demo<'a> {
    run: CommandContext<'a>,
    text: String,
    steps: Vec<DemoStepJson>,
}

impl Demo<'_> {
    fn run_sql(&mut self, purpose: &str, script: &str) -> Result<()> {
        self.text += &format!("# {purpose}\n\n");
        connection_string::open("sqlite:shop.db")?
            .connect_target(ConnectOptions { create_if_missing: true, ..ConnectOptions::default() })?
            .execute(script)
            .map(drop)
    }

    fn run_command(&mut self, purpose: &str, arguments: &str) -> Result<()> {
        let outcome = Cli::try_parse_from(["ibb"].into_iter().chain(arguments.split(' ')))?.command.run(self.run)?;
        if let Some(error) = outcome.error() {
            return Err(error.clone().into());
        }
        self.text += &format!("# {purpose}\n$ ibb {arguments}\n{}\n\n", outcome.text.trim_end());
        self.steps.push(DemoStepJson { command: format!("ibb {arguments}"), result: outcome.json });
        Ok(())
    }
}

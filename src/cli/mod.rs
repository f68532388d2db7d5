//! The command line: parses the arguments, resolves the options, runs the command, and prints its result or error.

mod compare;
mod compare_inputs;
mod completions;
mod copy;
mod delta;
mod demo;
mod export;
mod import;
mod init;
mod inspect;
mod json;
mod keygen;
mod log_file;
mod logging;
mod man;
mod multi_target;
mod output;
mod plan;
mod process;
mod progress;
mod recover;
mod schema;
mod selftest;
mod signals;
mod status;
mod swap;
mod verify;

use std::{path::PathBuf, process::ExitCode};

use anyhow::Result;
use bytesize::ByteSize;
use clap::Parser;
use output::CommandOutcome;
use progress::TerminalProgress;

use crate::{
    config::{Job, Settings},
    error::{Error, ErrorKind, diagnostic},
    runtime::{Context, Progress},
};

/// Below this `--memory`, the free pages that the allocator retains would exceed the limit.
const EAGER_PURGE_THRESHOLD: ByteSize = ByteSize::mb(384);

const EXAMPLES: &str = "\
Examples:
  ibb demo
  ibb export mssql://reader@prod/Sales sales-bundle
  ibb import sales-bundle mssql://test/Sales postgres://dev/sales --mode replace --verify
  ibb compare sales-bundle mssql://test/Sales --html changes.html

Connection strings:
  mssql://user@host:1433/db   oracle://user@host:1521/service   postgres://user@host/db   sqlite:path.db
  @name for a connection or group in the job file

Exit status: 0 success, 1 compare found differences, 2 failure.";

/// Move whole databases through files
#[derive(Parser)]
#[command(name = "ibb", version, after_help = EXAMPLES)]
struct Cli {
    #[command(flatten)]
    global: GlobalArgs,

    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct GlobalArgs {
    /// The job file [default: ./ibb.toml, if there is one]
    #[arg(long, global = true, env = "IBB_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,
}

#[derive(clap::Subcommand)]
enum Command {
    Demo(demo::Args),
    Export(Box<export::Args>),
    Import(Box<import::Args>),
    Copy(Box<copy::Args>),
    Plan(Box<plan::Args>),
    Schema(schema::Args),
    Status(status::Args),
    Recover(recover::Args),
    Swap(swap::Args),
    Compare(compare::Args),
    Delta(delta::Args),
    Verify(verify::Args),
    Inspect(inspect::Args),
    Selftest(selftest::Args),
    Init(init::Args),
    Keygen(keygen::Args),
    Completions(completions::Args),
    Man(man::Args),
}

/// The runtime context and the job file, which are passed to every command.
#[derive(Clone, Copy)]
struct CommandContext<'a> {
    context: Context<'a>,
    job: &'a Job,
}

impl Command {
    fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        match self {
            Self::Export(args) => args.run(run),
            Self::Import(args) => args.run(run),
            Self::Copy(args) => args.run(run),
            Self::Plan(args) => args.run(run),
            Self::Demo(args) => args.run(run),
            Self::Schema(args) => args.run(run),
            Self::Selftest(args) => args.run(run),
            Self::Status(args) => args.run(run),
            Self::Swap(args) => args.run(run),
            Self::Recover(args) => args.run(run),
            Self::Compare(args) => args.run(run),
            Self::Delta(args) => args.run(run),
            Self::Verify(args) => args.run(run),
            Self::Inspect(args) => args.run(run),
            Self::Init(args) => args.run(run),
            Self::Keygen(args) => args.run(run),
            Self::Completions(args) => args.run(),
            Self::Man(args) => args.run(),
        }
    }
}

/// Runs the command that the process's arguments name.
/// Runs the `ibb` binary with the arguments of the process.
pub fn main() -> ExitCode {
    process::configure_process();
    let Cli { global, command } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() => return print_usage_error(&error),
        Err(error) => error.exit(),
    };
    let load_job = match command {
        Command::Init(_) => Job::load_or_new,
        Command::Completions(_) => |_: Option<&_>| Ok(Job::default()),
        _ => Job::load,
    };
    let load_result =
        load_job(global.config.as_deref()).and_then(|job| Ok((job.resolve_settings(&global.settings)?, job)));
    let json = load_result.as_ref().map_or(global.settings.json, |(settings, _)| settings.json);
    if let Err(error) = &load_result
        && let Ok(log) = log_file::LogFile::open(global.settings.log.as_deref())
    {
        log.write_end(Some(&Error::from(error)));
    }
    let outcome = load_result.and_then(|(settings, job)| {
        signals::install_handler(json)?;
        run(&settings, &job, command)
    });
    outcome.unwrap_or_else(|error| CommandOutcome::default().with_error(error)).print(json)
}

fn print_usage_error(error: &clap::Error) -> ExitCode {
    if std::env::args_os().any(|argument| argument == "--json") {
        return CommandOutcome::default().with_error(diagnostic!(InvalidOption, "{}", error.render())).print(true);
    }
    error.print().ok();
    output::print_error_code(ErrorKind::InvalidOption)
}

fn run(global: &Settings, job: &Job, command: Command) -> Result<CommandOutcome> {
    let display = TerminalProgress::new(global.quiet, global.log.as_deref())?;
    let outcome = run_command(global, job, command, &display);
    let error = match &outcome {
        Ok(outcome) => outcome.error().cloned(),
        Err(error) => Some(Error::from(error)),
    };
    display.finish(error.as_ref());
    outcome
}

fn run_command(global: &Settings, job: &Job, command: Command, display: &TerminalProgress) -> Result<CommandOutcome> {
    logging::install_subscriber(global.verbose, display.get_progress_bars())?;
    job.path.iter().for_each(|path| display.report_note(&format!("using the job file {}", path.display())));
    let job_context = global.resolve_context(display)?;
    let context = job_context.build_runtime_context()?;
    if ByteSize(job_context.memory_bytes as u64) < EAGER_PURGE_THRESHOLD {
        process::disable_purge_delay();
    }
    command.run(CommandContext { context, job })
}

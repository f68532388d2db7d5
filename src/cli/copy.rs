//! `ibb copy`: an export to a temporary bundle, followed by an import.

use anyhow::Result;

use super::{CommandContext, CommandOutcome, import as import_command};
use crate::{
    config::options::{RawExportOptions, RawImportOptions, RawImportSettings, RawReadOptions, RawTableSelection},
    copy,
};

const EXAMPLES: &str = "\
Examples:
  ibb copy postgres://reader@prod/sales sqlite:sales.db --create
  ibb copy @prod @lower --mode replace --verify --max-rate 20MB

The bundle is written to the temporary directory (TMPDIR), encrypted with a key that exists only in memory.";

/// Export, then import, through a temporary bundle
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The source database
    source: String,

    /// The target databases
    #[arg(required = true)]
    targets: Vec<String>,

    #[command(flatten, next_help_heading = "Reading")]
    table_selection: RawTableSelection,

    #[command(flatten)]
    reading: RawReadOptions,

    #[command(flatten, next_help_heading = "Loading")]
    import: RawImportSettings,

    /// With --mode replace, abort the import that an interrupted copy left unfinished
    #[arg(long)]
    resume: bool,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        let source = run.job.resolve_source(&self.source)?;
        let connections = run.job.resolve_targets(&self.targets)?;
        let import_flags = RawImportOptions { resume: self.resume, settings: self.import, ..Default::default() };
        let targets = run.job.resolve_import_targets(&connections, &import_flags)?;
        let selection_override = self.table_selection.get_override();
        let export_flags = RawExportOptions {
            table_selection: self.table_selection,
            read_options: self.reading,
            ..Default::default()
        };
        let export_options = run.job.resolve_temporary_export_options(&export_flags)?;
        let reports = copy::run(run.context, &*source.database, export_options, targets, selection_override)?;
        Ok(import_command::build_outcome(&reports))
    }
}

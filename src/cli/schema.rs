//! `ibb schema`.

use anyhow::Result;

use super::{CommandContext, CommandOutcome, json::tools::SchemaJson};
use crate::{
    bundle::Bundle,
    config::options::{RawBundleOpenOptions, RawImportOptions, RawImportSettings, RawTableSelection},
    engine,
    error::{Classify, ErrorKind},
    import,
};

/// Print the DDL that import --create would run in an empty database
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ibb schema sales-bundle --dialect mssql > sales.sql")]
pub struct Args {
    bundle: String,

    /// The SQL dialect to generate [default: that of the bundle's source]
    #[arg(long, value_name = "ENGINE", value_parser = engine::DIALECTS.map(|dialect| dialect.name()))]
    dialect: Option<String>,

    #[command(flatten)]
    table_selection: RawTableSelection,

    /// The schema for every table, or FROM=TO for those of one schema
    #[arg(long, value_name = "NAME")]
    into_schema: Vec<String>,

    /// Trust the functions that the bundle's defaults and checks call
    #[arg(long)]
    trust_expressions: bool,

    #[command(flatten)]
    open: RawBundleOpenOptions,
}

impl Args {
    pub fn run(self, run: CommandContext) -> Result<CommandOutcome> {
        let open_options = run.job.resolve_open_options(&self.bundle, &self.open)?;
        let manifest = &Bundle::open(&self.bundle, &open_options)?.manifest;
        let dialect = engine::dialect(self.dialect.as_ref().unwrap_or(&manifest.origin.engine))
            .context_as(ErrorKind::InvalidOption, "choose an engine with --dialect")?;
        let settings = RawImportSettings {
            create: true,
            into_schema: self.into_schema,
            trust_expressions: self.trust_expressions,
            ..Default::default()
        };
        let flags = RawImportOptions { table_selection: self.table_selection, resume: false, settings };
        let options = run.job.resolve_ddl_options(&flags)?;
        let (statements, notes) = import::generate_schema_script(manifest, &options, dialect)?;
        // A line break in a name would end the comment.
        let comments = notes.iter().map(|note| format!("-- {}\n", note.replace(char::is_control, " ")));
        let text = statements.iter().map(|sql| dialect.terminate_statement(sql) + "\n\n").chain(comments).collect();
        Ok(CommandOutcome::new(SchemaJson { statements: &statements, notes: &notes }, text))
    }
}

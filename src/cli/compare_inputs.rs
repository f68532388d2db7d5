//! The OLD and NEW arguments of `compare` and `delta`.

use anyhow::Result;

use crate::{
    config::{
        Job, ResolvedConnection,
        options::{RawBundleOpenOptions, RawExportOptions, RawExternalFileOptions},
    },
    inputs::{CompareOperand, ExportRules, OperandInput},
};

#[derive(clap::Args)]
pub struct CompareInputArgs {
    /// A bundle, a database, or data files
    old: String,

    /// A bundle, a database, or data files
    new: String,

    #[command(flatten)]
    open: RawBundleOpenOptions,

    #[command(flatten)]
    files: RawExternalFileOptions,
}

impl CompareInputArgs {
    /// Resolves the operands against `job`, and calls `operation` with them.
    pub fn run_with_operands<T>(
        &self,
        job: &Job,
        into_schema: &[String],
        operation: impl FnOnce([CompareOperand; 2], ExportRules) -> Result<T>,
    ) -> Result<T> {
        let resolve_connection = |text: &str| job.is_database(text).then(|| job.resolve_source(text)).transpose();
        let old_connection = resolve_connection(&self.old)?;
        let new_connection = resolve_connection(&self.new)?;
        let old = self.resolve_operand(job, &self.old, old_connection.as_ref(), into_schema)?;
        let new = self.resolve_operand(job, &self.new, new_connection.as_ref(), into_schema)?;
        let export_rules = ExportRules {
            load_options: &|| job.resolve_temporary_export_options(&RawExportOptions::default()),
            static_options: &job.resolve_static_export_options()?,
        };
        operation([old, new], export_rules)
    }

    fn resolve_operand<'a>(
        &self,
        job: &Job,
        location: &str,
        connection: Option<&'a ResolvedConnection>,
        into_schema: &[String],
    ) -> Result<CompareOperand<'a>> {
        let input = match connection {
            Some(connection) => OperandInput::Database(&*connection.database),
            None => OperandInput::Files(Box::new(job.resolve_file_input(location, &self.open, &self.files)?)),
        };
        job.resolve_compare_operand(input, connection, into_schema)
    }
}

//! The library's entry points. Each calls the job that the command of the same name calls, without a job file.

mod context;
mod database;
mod export_report;

pub use context::JobContext;
pub use database::Database;
pub use export_report::{ExportReport, TableExportReport};

use crate::{
    compare::{CompareOptions, Comparison},
    error::{Error, diagnostic},
    export::ExportOptions,
    import::{ImportOptions, ImportReport, ImportTarget},
    inputs::{self, CompareOperand, ExportRules, FileInput, OperandInput},
    mapping::MappingRules,
};

/// Writes the tables of `source` to a bundle at `location`: a directory, or an `s3://`, `az://` or `gs://` URL.
///
/// # Errors
///
/// A failed or cancelled export publishes no manifest, and leaves a bundle that was already at `location` unchanged.
pub fn export(
    context: &JobContext,
    source: &Database,
    location: &str,
    options: &ExportOptions,
) -> Result<ExportReport, Error> {
    let manifest = crate::export::run(context.build_runtime_context()?, &*source.0, location, options)?;
    Ok(ExportReport::from_manifest(manifest))
}

/// Loads a bundle or external files into `target`.
///
/// # Errors
///
/// Preflight checks report their problems before `target` is modified. After a later failure or a cancellation, an
/// import with [`atomic`](crate::ImportSettings::atomic) or in an incremental mode rolls back. Any other may leave the
/// import unfinished; run it again with [`ImportOptions::resume`].
pub fn import(
    context: &JobContext,
    input: &FileInput,
    target: &Database,
    options: &ImportOptions,
) -> Result<ImportReport, Error> {
    let context = context.build_runtime_context()?;
    let targets = [ImportTarget { database: &*target.0, options: options.clone() }];
    let bundle = input.open_for_import(context, &targets)?;
    let report = crate::import::run(context, &bundle, &targets)?.pop();
    let mut report = report.ok_or_else(|| diagnostic!(Internal, "the import returned no report for {target}"))?;
    report.error.take().map_or(Ok(report), Err)
}

/// One side of a comparison.
#[derive(Clone, Copy, Debug)]
pub enum CompareInput<'a> {
    /// A bundle or external files.
    Files(&'a FileInput),
    /// A database, which is read from one snapshot into an encrypted temporary bundle.
    Database(&'a Database),
}

impl<'a> CompareInput<'a> {
    fn into_operand(self) -> CompareOperand<'a> {
        let input = match self {
            Self::Files(files) => OperandInput::Files(Box::new(files.clone())),
            Self::Database(database) => OperandInput::Database(&*database.0),
        };
        CompareOperand { input, rules: MappingRules::default(), into_schema: Vec::new() }
    }
}

/// Finds the rows that were inserted, updated and deleted between `old` and `new`.
///
/// # Errors
///
/// A difference is not an error: see [`Comparison::is_same`].
pub fn compare(
    context: &JobContext,
    old: CompareInput,
    new: CompareInput,
    options: &CompareOptions,
) -> Result<Comparison, Error> {
    let operands = [old.into_operand(), new.into_operand()];
    let export_rules =
        ExportRules { load_options: &|| Ok(ExportOptions::default()), static_options: &ExportOptions::default() };
    Ok(inputs::compare_operands(context.build_runtime_context()?, operands, options.clone(), export_rules)?)
}

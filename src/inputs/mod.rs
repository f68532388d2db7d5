//! Turns the inputs of an import, a comparison or a delta into bundles: bundles, external files and databases.

mod operands;
mod schema_hints;
mod snapshots;

use anyhow::Result;
pub use operands::{CompareOperand, OperandInput, compare_operands, write_delta};
pub use snapshots::ExportRules;

use crate::{
    bundle::{Bundle, BundleOpenOptions},
    external::{self, ExternalFileOptions, TargetSchemaHint},
    import::ImportTarget,
    runtime::Context,
};

/// A bundle or external files, and how to open them.
#[derive(Clone, Debug)]
pub struct FileInput {
    /// A bundle's directory or URL; or a Parquet, CSV, TSV or bcp file, or a directory of such files.
    pub location: String,
    /// The keys and limits for a bundle.
    pub bundle_options: BundleOpenOptions,
    /// The options for files that have no manifest.
    pub file_options: ExternalFileOptions,
}

impl FileInput {
    /// Describes `location` with the default options. Nothing is read until a job runs.
    pub fn new(location: impl Into<String>) -> Self {
        Self {
            location: location.into(),
            bundle_options: BundleOpenOptions::default(),
            file_options: ExternalFileOptions::default(),
        }
    }

    /// External files are parsed with the column types of `targets`.
    pub(crate) fn open_for_import(&self, context: Context, targets: &[ImportTarget]) -> Result<Bundle> {
        self.open(context, || schema_hints::build_target_schema_hints(targets))
    }

    fn open(
        &self,
        context: Context,
        build_schema_hints: impl FnOnce() -> Result<Vec<TargetSchemaHint>>,
    ) -> Result<Bundle> {
        external::open(context, &self.location, &self.bundle_options, &self.file_options, build_schema_hints)
    }
}

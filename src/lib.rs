//! `ibb` moves whole databases through files: [`export()`] writes a database to a bundle, [`import()`] loads a bundle
//! into a database, and [`compare()`] finds the rows that differ between any two of them.
//!
//! ```
//! use ibb::{CompareInput, CompareOptions, Database, ExportOptions, FileInput, ImportOptions, JobContext};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let directory = tempfile::tempdir()?;
//! let source_path = directory.path().join("shop.db");
//! rusqlite::Connection::open(&source_path)?.execute_batch(
//!     "CREATE TABLE item (id INTEGER PRIMARY KEY, name TEXT);
//!      INSERT INTO item VALUES (1, 'tea'), (2, 'coffee');",
//! )?;
//!
//! let context = JobContext::default();
//! let source = Database::new(&format!("sqlite:{}", source_path.display()))?;
//! let bundle = FileInput::new(directory.path().join("bundle").to_string_lossy());
//! let exported = ibb::export(&context, &source, &bundle.location, &ExportOptions::default())?;
//! assert_eq!(exported.tables[0].row_count, 2);
//!
//! let target = Database::new(&format!("sqlite:{}", directory.path().join("copy.db").display()))?;
//! let mut options = ImportOptions::default();
//! options.settings.create = true;
//! options.settings.verify = true;
//! let imported = ibb::import(&context, &bundle, &target, &options)?;
//! assert!(imported.tables[0].verified);
//!
//! let [old, new] = [&source, &target].map(CompareInput::Database);
//! assert!(ibb::compare(&context, old, new, &CompareOptions::default())?.is_same());
//! # Ok(())
//! # }
//! ```
//!
//! The functions block, so call them outside an async runtime's worker threads. They never print, prompt or exit, and
//! they read no job file. A [`JobContext`] has the resource limits, a [`Progress`] and a [`CancellationToken`]. An
//! [`Error`] has an [`ErrorKind`], and a [`Diagnostic`] for each problem. `docs/architecture.md` describes the layers.

#![warn(missing_docs)]

mod api;
mod cli;
mod compare;
mod config;
mod copy;
mod cutover;
mod diff;
mod export;
mod import;
mod inputs;
mod mapping;
mod plan;
mod selftest;
mod storage;
mod swap;

// `testing` re-exports the undocumented internals of these modules. `cargo doc` still checks their public types.
#[cfg_attr(not(doc), allow(missing_docs))]
mod batch;
#[cfg_attr(not(doc), allow(missing_docs))]
mod bundle;
#[cfg_attr(not(doc), allow(missing_docs))]
mod engine;
#[cfg_attr(not(doc), allow(missing_docs))]
mod error;
#[cfg_attr(not(doc), allow(missing_docs))]
mod external;
#[cfg_attr(not(doc), allow(missing_docs))]
mod runtime;
#[cfg_attr(not(doc), allow(missing_docs))]
mod schema;
#[cfg_attr(not(doc), allow(missing_docs))]
mod sql;
#[cfg_attr(not(doc), allow(missing_docs))]
mod transform;
#[cfg_attr(not(doc), allow(missing_docs))]
mod value;

pub use api::{CompareInput, Database, ExportReport, JobContext, TableExportReport, compare, export, import};
pub use bundle::{BundleOpenOptions, BundleWriteOptions, Compression, FormatName, FormatOptions, ResumeOptions};
#[doc(hidden)]
pub use cli::main as run_cli;
pub use compare::{
    CompareOptions, Comparison, ComparisonScope, Exclusion, ExclusionKind, SideOrigin, SourceSide, TableComparison,
};
pub use diff::{ChangeCounts, keys::DuplicateKeys};
pub use error::{Diagnostic, Error, ErrorKind, Severity};
pub use export::{
    AddedColumn, ColumnTemplate, ExportOptions, ExportTableRules, OnNew, ReadOptions, SchemaBaseline, Secret,
};
pub use external::{BlankRows, DecimalMark, ExternalFileOptions, FileReadOptions};
pub use import::{
    ConstraintMode, ImportMode, ImportOptions, ImportPreview, ImportReport, ImportSettings, MaskRequirement,
    MissingTablePolicy, OrphanPolicy, PlannedTable, SequenceStart, SourceKeyword, TableImportReport, TargetState,
    TriggerMode, UnstagedTablePolicy,
    incremental::{DeleteLimit, HistoryRules, IncrementalOptions},
};
pub use inputs::FileInput;
pub use mapping::{MappingRules, TableRules};
pub use runtime::{CancellationToken, NoProgress, Progress, ProgressTracker, StepCompleted, StepStarted};
pub use schema::{Consistency, TablePatterns};
pub use sql::hooks::Hook;
pub use transform::mask::Mask;

/// The internals that the integration tests use. They are not part of the API, and change without notice.
#[cfg(not(doc))]
#[doc(hidden)]
pub mod testing {
    macro_rules! reexport_modules {
        ($($name:ident),+) => {
            $(pub mod $name {
                pub use crate::$name::*;
            })+
        };
    }

    reexport_modules!(batch, bundle, engine, error, external, runtime, schema, sql, transform, value);
}

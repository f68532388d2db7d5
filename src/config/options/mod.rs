//! Raw options: the flags and job-file keys as the user wrote them. After the layers are merged, each struct's
//! `resolve` applies the defaults, parses sizes and durations, and returns the typed options of a job.

mod bundle;
mod compare;
mod export;
mod files;
mod import;
mod selection;
mod values;

pub use bundle::RawBundleOpenOptions;
pub use compare::{RawCompareOptions, RawDeltaOptions};
pub use export::{RawExportOptions, RawReadOptions};
pub use files::RawExternalFileOptions;
pub use import::{RawImportOptions, RawImportSettings};
pub use selection::RawTableSelection;

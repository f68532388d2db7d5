//! The bundle: a manifest and the parts it lists, as `docs/format.md` specifies them.

pub mod crypto;
pub mod delta;
mod envelope;
mod exposure;
pub mod footprint;
pub mod format;
pub mod limits;
mod manifest;
mod metadata_columns;
mod open_options;
mod part;
mod publisher;
mod raw_bundle;
mod reader;
mod run_directory;
mod side_files;
mod table_entry;
mod table_writer;
mod temp_directory;
mod temporary;
pub mod verify;
mod writer;

pub use crypto::encryption::generate_key;
pub use exposure::Restrictions;
pub use format::{FormatName, FormatOptions, HashedBatch, PartFormat, PartProjection, delimited::Compression};
pub use manifest::{BundleKind, FILES_ENGINE, Manifest};
pub use metadata_columns::MetadataColumns;
pub use open_options::BundleOpenOptions;
pub use part::{DEFAULT_PART_BYTES, MIN_PART_BYTES, Part, WrittenParts, is_large_batch};
pub use raw_bundle::RawBundle;
pub use reader::{Bundle, PartBatchIterator};
pub use table_entry::BundleTable;
pub use table_writer::TableWriter;
pub use temporary::TempBundle;
pub use writer::{BundleWriteOptions, BundleWriter, ResumeOptions};

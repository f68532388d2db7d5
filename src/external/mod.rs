//! External files: those that ibb did not write. They are converted to a temporary bundle, so that import and compare
//! need only one code path, and so that the target is not modified until every value has been parsed.

mod delimited;
mod discovery;
mod file_table;
mod options;
mod parquet;
mod part_writer;

use std::{
    path::Path,
    sync::{Mutex, PoisonError},
    time::{Instant, SystemTime, UNIX_EPOCH},
};

use anyhow::Result;
use discovery::{FileKind, FileListing};
use file_table::FileTable;
use part_writer::PartWriter;

use crate::{
    bundle::{Bundle, BundleOpenOptions, BundleTable, FILES_ENGINE, FormatName, Manifest, PartFormat, TempBundle},
    error::{bail, ensure},
    runtime::{Context, StepCompleted},
    schema::{Column, LogicalType, Origin},
};

pub use discovery::is_external_data;
pub use file_table::{TargetSchemaHint, UnmatchedFilePolicy};
pub use options::{BlankRows, DecimalMark, ExternalFileOptions, FileReadOptions};

/// Opens the bundle at `location`, or converts the external files there to one. `schema_hints` is called only for external
/// files; the first target that has a file's table provides its column types.
pub fn open(
    context: Context,
    location: &str,
    open_options: &BundleOpenOptions,
    options: &ExternalFileOptions,
    schema_hints: impl FnOnce() -> Result<Vec<TargetSchemaHint>>,
) -> Result<Bundle> {
    if !is_external_data(location) {
        return Bundle::open(location, open_options);
    }
    ensure!(
        open_options.trust.is_empty(),
        InvalidSignature,
        "{location} is not a bundle, so it has no signature for --trust to check"
    );
    let mut listing = FileListing::from_path(Path::new(location), options.as_table.is_some())?;
    let schema_hints = schema_hints()?;
    let sources = FileTable::from_listing(&mut listing, options, &schema_hints)?;
    if !listing.ignored.is_empty() {
        context.progress.report_note(&format!("skipped files that match no table: {}", listing.ignored.join(", ")));
    }
    let origin = Origin { engine: FILES_ENGINE.into(), address: location.into(), ..Origin::default() };
    let mut manifest = Manifest::new(origin, PartFormat::Parquet);
    // File names may or may not be schema-qualified, and two sets of files are matched on both schema and name.
    manifest.default_schema = Some(String::new());
    // History mode uses `created` as the time at which the rows were valid.
    let files = sources.iter().filter(|source| source.is_selected).flat_map(|source| &source.files);
    let modified_time =
        files.filter_map(|file| file.path.metadata().and_then(|metadata| metadata.modified()).ok()).max();
    if let Some(modified_time) =
        modified_time.filter(|modified_time| (UNIX_EPOCH..SystemTime::now()).contains(modified_time))
    {
        manifest.created = humantime::format_rfc3339_micros(modified_time).to_string();
    }
    let temp_bundle = TempBundle::new()?;
    let writer = temp_bundle.create_writer()?;
    let progress_bar = context.progress.start_progress_bar("read", 0);
    let row_order = Mutex::default();
    for (table_index, source) in sources.iter().enumerate() {
        let part_writer = PartWriter {
            context,
            writer: &writer,
            format: &manifest.format,
            progress_bar: &*progress_bar,
            table_index,
            row_order: &row_order,
        };
        if source.is_selected {
            context.start_step(location, "read", &source.name.to_string());
        }
        let started = Instant::now();
        let entry = read_table(part_writer, source)?;
        if source.is_selected {
            let table = &source.name.to_string();
            let row_count = Some(entry.row_count);
            context.progress.report_step(StepCompleted {
                database: location,
                table,
                step: "read",
                row_count,
                elapsed: started.elapsed(),
            });
        }
        manifest.tables.push(entry);
    }
    manifest.id = compute_bundle_id(&manifest, row_order.into_inner().unwrap_or_else(PoisonError::into_inner))?;
    writer.finish(&manifest)?;
    temp_bundle.open(location)
}

/// An unselected table is listed without rows, so that `--exclude` and the job file can name it.
fn read_table(part_writer: PartWriter, source: &FileTable) -> Result<BundleTable> {
    if let Some(file) =
        source.files.iter().find(|file| file.kind == FileKind::Other && source.read_options.format.is_none())
    {
        bail!(
            InvalidFile,
            "{} is not a bundle's directory, and its extension does not identify a format",
            file.format_path();
            hint = "pass --format for a data file, write sqlite:PATH for a SQLite database, or save a workbook as CSV"
        );
    }
    let is_parquet =
        |kind| source.read_options.format.map_or(kind == FileKind::Parquet, |name| name == FormatName::Parquet);
    let entry = match source.files.iter().filter(|file| is_parquet(file.kind)).count() {
        0 => delimited::read(part_writer, source),
        parquet_count if parquet_count == source.files.len() => parquet::read(part_writer, source),
        _ => bail!(InvalidFile, "the files of {} are not all of one format", source.name),
    };
    if source.is_selected {
        return entry;
    }
    // No table has this column, so the entry cannot be mistaken for an empty file.
    let columns = entry.map_or_default(|entry| entry.table.columns);
    source.build_entry([columns, vec![Column::new("(the file was not read)", LogicalType::TEXT)]].concat())
}

/// Derives the bundle's id from its rows, their order and their division into parts, as `--resume` requires. `hasher`
/// already contains the row order.
fn compute_bundle_id(manifest: &Manifest, mut hasher: blake3::Hasher) -> Result<String> {
    for entry in &manifest.tables {
        serde_json::to_writer(&mut hasher, &(&entry.table, entry.parts.len(), &entry.digest))?;
    }
    Ok(uuid::Uuid::from_slice(&hasher.finalize().as_bytes()[..16])?.to_string())
}

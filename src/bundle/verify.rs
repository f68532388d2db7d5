//! Verifies a bundle against its manifest, and lists all integrity errors.

use std::{collections::HashSet, fmt};

use anyhow::Result;

use super::{Bundle, BundleTable, Part, PartProjection, RawBundle, envelope::StoredFile};
use crate::{
    error::{ensure, error},
    runtime::{self, Context, ProgressTracker},
    transform::{ColumnStatistics, Digest},
};

pub struct IntegrityError {
    /// The affected file, if the error concerns one.
    pub path: Option<String>,
    pub error: anyhow::Error,
}

impl fmt::Display for IntegrityError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#}", self.error)
    }
}

/// Verifies the checksums of the parts of `tables`. Returns one message for each missing or corrupt part.
pub fn verify_parts(context: Context, bundle: &Bundle, tables: &[&BundleTable]) -> Result<Vec<String>> {
    let parts: Vec<_> = tables.iter().flat_map(|entry| &entry.parts).map(StoredFile::from).collect();
    Ok(verify_files(context, &bundle.raw_bundle, &parts, "part")?.iter().map(IntegrityError::to_string).collect())
}

/// Verifies every file's checksum, and the signature. This needs no decryption key.
pub fn verify_checksums(context: Context, raw_bundle: &RawBundle) -> Result<Vec<IntegrityError>> {
    Ok(append_signature_error(raw_bundle, verify_files(context, raw_bundle, &raw_bundle.list_files()?, "file")?))
}

/// Verifies every checksum, row hash, table digest and column statistic, and the signature.
pub fn verify_bundle(context: Context, bundle: &Bundle) -> Result<Vec<IntegrityError>> {
    let tables = &bundle.manifest.tables;
    context.start_step(&bundle.label, "verify", "");
    let progress_bar = context.progress.start_progress_bar("verify", tables.iter().map(|entry| entry.row_count).sum());
    let parts: Vec<_> = tables.iter().flat_map(|entry| entry.parts.iter().map(move |part| (entry, part))).collect();
    let thread_count = context.get_worker_count(bundle.reader_bytes());
    let mut digests = runtime::map_in_parallel(thread_count, &parts, |(entry, part)| {
        Ok(rehash_part(bundle, entry, part, &*progress_bar))
    })?
    .into_iter();
    let mut integrity_errors = Vec::new();
    for entry in tables {
        let mut table_digest = Digest::default();
        let previous_error_count = integrity_errors.len();
        for (part, digest) in entry.parts.iter().zip(digests.by_ref()) {
            match digest {
                Ok(digest) => table_digest.merge(digest),
                Err(error) => integrity_errors.push(IntegrityError { path: Some(part.path.clone()), error }),
            }
        }
        if integrity_errors.len() == previous_error_count && table_digest != entry.digest {
            let name = &entry.table.name;
            let error = error!(InvalidBundle, "table {name}: the row hashes do not add up to its digest"; table = name);
            integrity_errors.push(IntegrityError { path: None, error });
        }
    }
    let decoded_paths: HashSet<_> = parts.iter().map(|(_, part)| &part.path).collect();
    let remaining_files: Vec<_> =
        bundle.raw_bundle.envelope.iter_files().filter(|file| !decoded_paths.contains(&file.path)).cloned().collect();
    integrity_errors.extend(verify_files(context, &bundle.raw_bundle, &remaining_files, "file")?);
    Ok(append_signature_error(&bundle.raw_bundle, integrity_errors))
}

fn append_signature_error(raw_bundle: &RawBundle, mut integrity_errors: Vec<IntegrityError>) -> Vec<IntegrityError> {
    integrity_errors
        .extend(raw_bundle.find_signature_error().map(|(path, error)| build_file_error("file", &path, error)));
    integrity_errors
}

fn verify_files(
    context: Context,
    raw_bundle: &RawBundle,
    files: &[StoredFile],
    file_kind: &str,
) -> Result<Vec<IntegrityError>> {
    let max_file_bytes = files.iter().map(|file| file.size_bytes).max().unwrap_or(0);
    let thread_count = context.get_worker_count(usize::try_from(max_file_bytes)?);
    let check = |file: &StoredFile| {
        raw_bundle.fetch_file(file).err().map(|error| build_file_error(file_kind, &file.path, error))
    };
    Ok(runtime::map_in_parallel(thread_count, files, |file| Ok(check(file)))?.into_iter().flatten().collect())
}

fn build_file_error(file_kind: &str, path: &str, error: anyhow::Error) -> IntegrityError {
    IntegrityError { path: Some(path.to_owned()), error: error.context(format!("{file_kind} {path}")) }
}

fn rehash_part(
    bundle: &Bundle,
    entry: &BundleTable,
    part: &Part,
    progress_bar: &dyn ProgressTracker,
) -> Result<Digest> {
    let projection = PartProjection { column_indexes: (0..entry.columns().len()).collect(), includes_hashes: true };
    let mut hasher = entry.create_hasher();
    let mut digest = Digest::default();
    let mut statistics: Vec<ColumnStatistics> = entry.statistics.clone();
    for rows in bundle.read_part(entry, part, &projection)? {
        let rows = rows?;
        ensure!(
            hasher.hash(&rows.batch) == rows.hashes,
            InvalidBundle,
            "part {}: a row does not match its hash",
            part.path
        );
        digest.add_rows(&rows.hashes);
        for ((statistics, column), column_array) in statistics.iter_mut().zip(entry.columns()).zip(&rows.batch.columns)
        {
            statistics.observe(column.logical_type, column_array);
        }
        progress_bar.add_rows(rows.batch.row_count as u64);
    }
    // These only guide the choice of a new column's type, and manifests of earlier releases lack them.
    for (observed, recorded) in statistics.iter_mut().zip(&entry.statistics) {
        observed.mismatch_statistics.clone_from(&recorded.mismatch_statistics);
        observed.unmeasured_values = recorded.unmeasured_values;
        observed.exceeds_int64 = recorded.exceeds_int64;
    }
    ensure!(
        statistics == entry.statistics,
        InvalidBundle,
        "part {}: values exceed the manifest's column statistics",
        part.path
    );
    Ok(digest)
}

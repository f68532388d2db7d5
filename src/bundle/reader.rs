//! Opens a bundle and reads its parts. A part is decoded only after its checksum has been verified.

use anyhow::{Context, Result};
use bytes::Bytes;

use super::{
    BundleOpenOptions, BundleTable, HashedBatch, Manifest, Part, PartProjection, RawBundle,
    crypto::encryption::Identities,
    envelope::{EncryptedManifest, StoredFile},
    footprint,
    format::PartDecoder,
    limits,
    raw_bundle::format_open_error,
    temp_directory::TempDirectory,
};
use crate::{
    error::{Classify, ErrorKind, ensure, error},
    runtime::{catch_expected_panic, failpoint},
};

/// A part that reaches either threshold may contain a very large value.
const MIN_LARGE_ROW_BYTES: u64 = 1 << 20;
const MIN_LARGE_PART_BYTES: u64 = 32 << 20;

pub struct Bundle {
    pub manifest: Manifest,
    /// The bundle's location, for messages.
    pub label: String,
    pub raw_bundle: RawBundle,
    /// Empty unless the bundle is encrypted.
    identities: Identities,
    reader_bytes: usize,
    _temp_directory: Option<TempDirectory>,
}

impl Bundle {
    pub fn open(location: &str, options: &BundleOpenOptions) -> Result<Self> {
        Self::from_raw_bundle(RawBundle::open(location, options)?, location, options)
    }

    pub fn from_raw_bundle(raw_bundle: RawBundle, label: &str, options: &BundleOpenOptions) -> Result<Self> {
        Self::load_manifest(raw_bundle, label, || Identities::from_files("--identity", &options.identity), None)
    }

    pub(crate) fn load_manifest(
        mut raw_bundle: RawBundle,
        label: &str,
        load_identities: impl FnOnce() -> Result<Identities>,
        temp_directory: Option<TempDirectory>,
    ) -> Result<Self> {
        let read = || {
            let (manifest, identities) = match (raw_bundle.parse_plaintext_manifest()?, &raw_bundle.envelope.encrypted)
            {
                (None, Some(encrypted)) => decrypt_manifest(&raw_bundle, encrypted, label, load_identities)?,
                (manifest, _) => (
                    manifest.context_as(ErrorKind::InvalidBundle, "the bundle has no manifest")?,
                    Identities::default(),
                ),
            };
            for part in manifest.iter_parts() {
                raw_bundle
                    .check_size(part.size_bytes.max(part.decoded_bytes))
                    .with_context(|| format!("part {}", part.path))?;
            }
            anyhow::Ok((manifest, identities))
        };
        let (manifest, identities) = read().with_context(|| format_open_error(label))?;
        raw_bundle.release_json();
        let reader_bytes = estimate_reader_bytes(&manifest, raw_bundle.is_encrypted());
        Ok(Self {
            reader_bytes,
            manifest,
            label: label.to_owned(),
            raw_bundle,
            identities,
            _temp_directory: temp_directory,
        })
    }

    /// Reads a part, verifies its checksum and decrypts it.
    pub fn fetch_part(&self, part: &Part) -> Result<Bytes> {
        let decrypt =
            |file: Bytes| if self.identities.is_empty() { Ok(file) } else { self.identities.decrypt_owned(file) };
        self.raw_bundle.fetch_file(&part.into()).and_then(decrypt).with_context(|| format!("part {}", part.path))
    }

    pub fn read_part(
        &self,
        entry: &BundleTable,
        part: &Part,
        projection: &PartProjection,
    ) -> Result<PartBatchIterator> {
        // As the only owner of the file, the decoder can reuse or free its buffer.
        self.decode_part(entry, part, self.fetch_for_decoding(part)?, projection)
    }

    /// Fetches `part` once, and returns a function that decodes it any number of times.
    pub fn create_part_reader(
        &self,
        entry: &BundleTable,
        part: &Part,
    ) -> Result<impl Fn(&PartProjection) -> Result<PartBatchIterator>> {
        let file = self.fetch_for_decoding(part)?;
        Ok(move |projection: &PartProjection| self.decode_part(entry, part, file.clone(), projection))
    }

    fn fetch_for_decoding(&self, part: &Part) -> Result<Bytes> {
        failpoint::trigger_failpoint("before-part-read")?;
        if part.decoded_bytes / part.row_count.max(1) >= MIN_LARGE_ROW_BYTES || part.size_bytes >= MIN_LARGE_PART_BYTES
        {
            footprint::release_freed_memory_promptly();
        }
        self.fetch_part(part)
    }

    fn decode_part(
        &self,
        entry: &BundleTable,
        part: &Part,
        file: Bytes,
        projection: &PartProjection,
    ) -> Result<PartBatchIterator> {
        let (decoder, retained_bytes) =
            catch_decoder_panic(&part.path, || self.manifest.format.create_decoder(entry, part, file, projection))?;
        Ok(PartBatchIterator { decoder, retained_bytes, path: part.path.clone(), remaining_row_count: part.row_count })
    }

    /// Estimates the memory of the parsed manifest.
    pub fn estimate_definition_bytes(&self) -> usize {
        footprint::estimate_definition_bytes(self.manifest.tables.iter().map(|entry| &entry.table))
    }

    /// The estimated memory needed to read one part.
    pub fn reader_bytes(&self) -> usize {
        self.reader_bytes
    }
}

fn estimate_reader_bytes(manifest: &Manifest, is_encrypted: bool) -> usize {
    const BUFFER_BYTES: usize = 16 << 20;
    // A very large value may be stored in a small part.
    let value_sizes = manifest.tables.iter().flat_map(|entry| &entry.statistics).map(|statistics| statistics.max_bytes);
    let max_bytes = manifest.iter_parts().map(|part| part.size_bytes).chain(value_sizes).max().unwrap_or(0) as usize;
    max_bytes.saturating_mul(1 + usize::from(is_encrypted)).saturating_add(BUFFER_BYTES)
}

fn decrypt_manifest(
    raw_bundle: &RawBundle,
    encrypted: &EncryptedManifest,
    label: &str,
    load_identities: impl FnOnce() -> Result<Identities>,
) -> Result<(Manifest, Identities)> {
    let fetch = |file: &StoredFile, max_bytes: u64| {
        ensure!(
            file.size_bytes <= max_bytes,
            LimitExceeded,
            "file {} is over the limit of {max_bytes} bytes",
            file.path
        );
        raw_bundle.fetch_file(file).with_context(|| format!("file {}", file.path))
    };
    let identities = match &encrypted.key {
        Some(key) => Identities::from_wrapped_key(&fetch(key, limits::MAX_KEY_BYTES)?, label)?,
        None => load_identities()?,
    };
    ensure!(
        !identities.is_empty(),
        InvalidKey,
        "the bundle is encrypted";
        hint = "give its secret key with --identity KEYFILE"
    );
    let json = identities.decrypt(&fetch(&encrypted.manifest, limits::MAX_MANIFEST_BYTES + limits::MAX_KEY_BYTES)?)?;
    Ok((Manifest::parse(&json)?, identities))
}

/// Iterates over the batches of one part. Yields an error if their row count differs from the manifest's.
pub struct PartBatchIterator {
    decoder: PartDecoder,
    /// The estimated memory retained until the first batch is read.
    pub retained_bytes: usize,
    path: String,
    remaining_row_count: u64,
}

impl Iterator for PartBatchIterator {
    type Item = Result<HashedBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        let next = catch_decoder_panic(&self.path, || {
            let rows = self.decoder.next().transpose()?;
            let remaining_row_count = match &rows {
                Some(rows) => self.remaining_row_count.checked_sub(rows.batch.row_count as u64),
                None => (self.remaining_row_count == 0).then_some(0),
            };
            self.remaining_row_count = remaining_row_count
                .context_as(ErrorKind::InvalidBundle, "the row count differs from the manifest's")?;
            Ok(rows)
        });
        if next.is_err() {
            self.decoder = Box::new(std::iter::empty());
            self.remaining_row_count = 0;
        }
        next.transpose()
    }
}

/// Runs `decode`, and silently converts a panic into an error: the Parquet library panics on malformed files.
fn catch_decoder_panic<T>(path: &str, decode: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_expected_panic(decode)
        .unwrap_or_else(|_| Err(error!(InvalidBundle, "the file is malformed")))
        // The text decoder also reads files without a manifest, and reports their code.
        .map_err(|cause| match ErrorKind::find(&cause) {
            Some(ErrorKind::InvalidFile) => error!(InvalidBundle, "{cause:#}"),
            _ => cause,
        })
        .with_context_as(ErrorKind::InvalidBundle, || format!("cannot decode part {path}"))
}

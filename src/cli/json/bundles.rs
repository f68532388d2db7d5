//! The documents of `export`, `inspect` and `verify`.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::{
    bundle::{BundleKind, BundleTable, Manifest, PartFormat, RawBundle},
    schema::{Consistency, Origin},
    transform::Digest,
};

/// The document of `export`.
#[derive(Serialize)]
pub struct ManifestJson<'a> {
    id: &'a str,
    kind: BundleKind,
    base: Option<&'a str>,
    created: &'a str,
    origin: &'a Origin,
    consistency: Consistency,
    position: &'a BTreeMap<String, String>,
    format: &'a PartFormat,
    tables: Vec<BundleTableJson<'a>>,
}

impl<'a> ManifestJson<'a> {
    pub fn new(manifest: &'a Manifest) -> Self {
        Self {
            id: &manifest.id,
            kind: manifest.kind,
            base: manifest.base.as_deref(),
            created: &manifest.created,
            origin: &manifest.origin,
            consistency: manifest.consistency,
            position: &manifest.position,
            format: &manifest.format,
            tables: crate::cli::inspect::list_visible_tables(manifest).map(BundleTableJson::new).collect(),
        }
    }
}

#[derive(Serialize)]
struct BundleTableJson<'a> {
    name: String,
    rows: u64,
    bytes: u64,
    parts: usize,
    key: &'a [String],
    digest: &'a Digest,
    filter: Option<&'a str>,
    masks: &'a BTreeMap<String, String>,
    /// Only in a delta.
    #[serde(flatten)]
    changes: Option<DeltaCountsJson>,
}

impl<'a> BundleTableJson<'a> {
    fn new(entry: &'a BundleTable) -> Self {
        Self {
            name: entry.table.name.to_string(),
            rows: entry.row_count,
            bytes: entry.sum_part_bytes(),
            parts: entry.parts.len(),
            key: &entry.key,
            digest: &entry.digest,
            filter: entry.filter.as_deref(),
            masks: &entry.masks,
            changes: entry.delta.as_ref().map(|delta| DeltaCountsJson {
                inserted: delta.inserted_count,
                updated: delta.updated_count,
                deleted: delta.deleted_count,
            }),
        }
    }
}

#[derive(Serialize)]
struct DeltaCountsJson {
    inserted: u64,
    updated: u64,
    deleted: u64,
}

#[derive(Serialize)]
pub struct SecurityJson<'a> {
    encrypted: bool,
    signed_by: Option<&'a str>,
    trusted: bool,
}

impl<'a> SecurityJson<'a> {
    pub fn new(raw_bundle: &'a RawBundle) -> Self {
        Self {
            encrypted: raw_bundle.is_encrypted(),
            signed_by: raw_bundle.get_signer(),
            trusted: raw_bundle.trusted_key.is_some(),
        }
    }
}

#[derive(Serialize)]
pub struct InspectJson<'a> {
    #[serde(flatten)]
    pub manifest: ManifestJson<'a>,
    #[serde(flatten)]
    pub security: SecurityJson<'a>,
}

#[derive(Serialize)]
pub struct VerifyJson<'a> {
    /// `None` if only the checksums of the files were verified.
    #[serde(flatten)]
    pub manifest: Option<ManifestJson<'a>>,
    #[serde(flatten)]
    pub security: SecurityJson<'a>,
    pub problems: &'a [String],
    /// The paths of the corrupt files.
    pub damaged: Vec<&'a str>,
}

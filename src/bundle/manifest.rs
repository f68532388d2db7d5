//! `manifest.json`: a bundle's metadata. Every parsed manifest has also passed `validate`.

use std::collections::{BTreeMap, HashSet};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{BundleTable, Part, PartFormat, limits};
use crate::{
    error::{Classify, ErrorKind, bail, ensure},
    runtime,
    schema::{Consistency, EngineProperties, Origin, QualifiedName, SchemaObjectRef, Sequence, UserType, is_default},
    transform::hash,
};

pub const MANIFEST_FILE: &str = "manifest.json";
/// The `origin.engine` of a bundle that was converted from external files.
pub const FILES_ENGINE: &str = "files";
const FORMAT_VERSION: u32 = 1;
/// The features that this release supports.
const FEATURES: [&str; 3] = ["delta", "delimited", ENCRYPTION_FEATURE];
const ENCRYPTION_FEATURE: &str = "age";

/// The fields that every version has.
#[derive(Serialize, Deserialize)]
pub(crate) struct ManifestVersion {
    format_version: u32,
    #[serde(default)]
    features: Vec<String>,
}

impl ManifestVersion {
    pub(crate) fn new_encrypted() -> Self {
        Self { format_version: FORMAT_VERSION, features: vec![ENCRYPTION_FEATURE.into()] }
    }
}

/// Rejects a manifest that exceeds the limits, or has an unsupported format version or feature.
pub(crate) fn check_version(json: &[u8]) -> Result<()> {
    limits::check_json(json)?;
    let ManifestVersion { format_version, features } =
        serde_json::from_slice(json).context_as(ErrorKind::InvalidBundle, "the manifest is damaged")?;
    ensure!(
        format_version == FORMAT_VERSION,
        Unsupported,
        "the bundle has format version {format_version}, which needs a newer ibb"
    );
    if let Some(feature) = features.iter().find(|feature| !FEATURES.contains(&feature.as_str())) {
        bail!(Unsupported, "the bundle uses the feature {feature:?}, which needs a newer ibb");
    }
    Ok(())
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Manifest {
    pub format_version: u32,
    /// A reader must reject the bundle unless it supports all of these.
    pub features: Vec<String>,
    pub id: String,
    pub kind: BundleKind,
    /// The bundle that a delta applies to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    /// When the rows were read.
    pub created: String,
    pub written_by: String,
    pub origin: Origin,
    pub consistency: Consistency,
    pub position: BTreeMap<String, String>,
    pub format: PartFormat,
    pub hash_version: u32,
    pub default_schema: Option<String>,
    pub tables: Vec<BundleTable>,
    pub sequences: Vec<Sequence>,
    pub types: Vec<UserType>,
    /// Views, routines and triggers: listed by name, but not exported.
    #[serde(rename = "others")]
    pub unexported_objects: Vec<SchemaObjectRef>,
    /// Source tables that were not exported, but whose names another engine could confuse with an exported table's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub similar_tables: Vec<QualifiedName>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub native: EngineProperties,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BundleKind {
    Full,
    Delta,
}

impl Manifest {
    /// A full bundle with no tables yet.
    pub fn new(origin: Origin, format: PartFormat) -> Self {
        Self {
            format_version: FORMAT_VERSION,
            features: format.list_features(),
            id: uuid::Uuid::new_v4().to_string(),
            kind: BundleKind::Full,
            base: None,
            created: runtime::format_current_time(),
            written_by: concat!("ibb ", env!("CARGO_PKG_VERSION")).to_owned(),
            origin,
            consistency: Consistency::None,
            position: BTreeMap::new(),
            format,
            hash_version: hash::VERSION,
            default_schema: None,
            tables: Vec::new(),
            sequences: Vec::new(),
            types: Vec::new(),
            unexported_objects: Vec::new(),
            similar_tables: Vec::new(),
            native: EngineProperties::new(),
        }
    }

    pub fn parse(json: &[u8]) -> Result<Self> {
        check_version(json)?;
        let manifest: Self =
            serde_json::from_slice(json).context_as(ErrorKind::InvalidBundle, "the manifest is damaged")?;
        manifest.validate().context_as(ErrorKind::InvalidBundle, "the manifest is not valid")?;
        Ok(manifest)
    }

    pub(crate) fn validate(&self) -> Result<()> {
        ensure!(
            self.hash_version == hash::VERSION,
            Unsupported,
            "hash version {} needs a newer ibb",
            self.hash_version
        );
        let mut names = HashSet::new();
        let mut paths = HashSet::new();
        for entry in &self.tables {
            entry.check_name_lengths()?;
            ensure!(names.insert(&entry.table.name), InvalidBundle, "table {} is listed twice", entry.table.name);
            entry.validate().with_context(|| format!("table {}", entry.table.name))?;
            for part in &entry.parts {
                ensure!(
                    paths.insert(part.path.to_ascii_lowercase()),
                    InvalidBundle,
                    "part {} is listed twice",
                    part.path
                );
            }
        }
        self.tables
            .iter()
            .try_fold(0_u64, |sum, entry| sum.checked_add(entry.row_count))
            .context_as(ErrorKind::InvalidBundle, "too many rows: the total overflows 64 bits")?;
        Ok(())
    }

    pub fn iter_parts(&self) -> impl Iterator<Item = &Part> {
        self.tables.iter().flat_map(|entry| &entry.parts)
    }
}

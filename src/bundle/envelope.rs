//! The plaintext fields of `manifest.json`, which describe how a bundle is stored.
//!
//! In an unencrypted bundle they follow the manifest's fields. In an encrypted one they follow only the version.

use anyhow::Result;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Manifest, Part, limits, manifest};
use crate::{
    error::{Classify, ErrorKind, ensure},
    schema::is_default,
    storage::{self, Store},
};

const CHECKSUM_START: &str = ",\n  \"checksum\": \"";
const CHECKSUM_END: &str = "\"\n}\n";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ManifestEnvelope {
    #[serde(skip_serializing_if = "is_default")]
    pub encrypted: Option<EncryptedManifest>,
    /// Side files and, if the manifest is encrypted, the parts too.
    #[serde(skip_serializing_if = "is_default")]
    pub files: Vec<StoredFile>,
    #[serde(skip_serializing_if = "is_default")]
    pub signature: Option<SignatureRef>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EncryptedManifest {
    pub manifest: StoredFile,
    /// With a passphrase: the wrapped key that decrypts the other files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<StoredFile>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignatureRef {
    pub path: String,
    pub key: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredFile {
    pub path: String,
    #[serde(rename = "bytes")]
    pub size_bytes: u64,
    pub blake3: String,
}

impl EncryptedManifest {
    pub fn iter_files(&self) -> impl Iterator<Item = &StoredFile> {
        self.key.iter().chain([&self.manifest])
    }
}

impl ManifestEnvelope {
    pub fn parse(json: &[u8]) -> Result<Self> {
        manifest::check_version(json)?;
        let envelope: Self =
            serde_json::from_slice(json).context_as(ErrorKind::InvalidBundle, "the manifest is damaged")?;
        envelope
            .list_paths(None)
            .iter()
            .try_for_each(|path| storage::check_path(path))
            .context_as(ErrorKind::InvalidBundle, "the manifest is not valid")?;
        Ok(envelope)
    }

    pub fn iter_files(&self) -> impl Iterator<Item = &StoredFile> {
        self.encrypted.iter().flat_map(EncryptedManifest::iter_files).chain(&self.files)
    }

    /// Lists every path in the envelope and in a plaintext `manifest`.
    pub fn list_paths(&self, manifest: Option<&Manifest>) -> Vec<String> {
        let parts = manifest.into_iter().flat_map(Manifest::iter_parts).map(|part| &part.path);
        let signature = self.signature.iter().map(|signature| &signature.path);
        parts.chain(self.iter_files().map(|file| &file.path)).chain(signature).cloned().collect()
    }

    /// Serializes `manifest.json`. Its last field is the checksum of all preceding bytes.
    pub fn to_json(&self, manifest: &Manifest) -> Result<Bytes> {
        let mut json = match self.encrypted {
            Some(_) => serde_json::to_string_pretty(&ManifestWithEnvelope {
                manifest: manifest::ManifestVersion::new_encrypted(),
                envelope: self,
            }),
            None => serde_json::to_string_pretty(&ManifestWithEnvelope { manifest, envelope: self }),
        }?;
        let fields = json.strip_suffix("\n}").context_as(ErrorKind::Internal, "the manifest is not an object")?;
        let end = format!("{CHECKSUM_START}{}{CHECKSUM_END}", blake3::hash(fields.as_bytes()));
        json.replace_range(fields.len().., &end);
        limits::check_json(json.as_bytes())?;
        Ok(json.into())
    }
}

#[derive(Serialize)]
struct ManifestWithEnvelope<'a, T> {
    #[serde(flatten)]
    manifest: T,
    #[serde(flatten)]
    envelope: &'a ManifestEnvelope,
}

/// Detects accidental corruption of `manifest.json`. A file that another tool rewrote has no checksum, and passes.
pub fn check_checksum(json: &[u8]) -> Result<()> {
    let split = || {
        let (prefix, checksum) = json.strip_suffix(CHECKSUM_END.as_bytes())?.split_last_chunk::<64>()?;
        Some((prefix.strip_suffix(CHECKSUM_START.as_bytes())?, checksum))
    };
    let is_intact = split().is_none_or(|(fields, checksum)| blake3::hash(fields).to_hex().as_bytes() == checksum);
    ensure!(is_intact, InvalidBundle, "the manifest is damaged: its checksum differs");
    Ok(())
}

/// Removes the byte order mark and converts the CRLF line endings that a text-mode copy or a Windows editor adds.
pub fn normalize_text(text: &Bytes) -> Bytes {
    let text = text.slice_ref(text.trim_prefix(b"\xEF\xBB\xBF"));
    if !text.contains(&b'\r') {
        return text;
    }
    let is_crlf = |index: usize| text[index..].starts_with(b"\r\n");
    (0..text.len()).filter(|&index| !is_crlf(index)).map(|index| text[index]).collect()
}

impl StoredFile {
    pub fn from_content(path: String, content: &[u8]) -> Self {
        Self { path, size_bytes: content.len() as u64, blake3: blake3::hash(content).to_hex().to_string() }
    }

    /// Reads the file, and verifies its size and checksum.
    pub fn fetch(&self, store: &dyn Store) -> Result<Bytes> {
        let file =
            store.get(&self.path, self.size_bytes)?.context_as(ErrorKind::InvalidBundle, "the file is missing")?;
        ensure!(
            file.len() as u64 == self.size_bytes,
            InvalidBundle,
            "the file is truncated: {} of {} bytes",
            file.len(),
            self.size_bytes
        );
        ensure!(
            blake3::hash(&file).to_hex().as_str() == self.blake3,
            InvalidBundle,
            "the file is damaged: its checksum differs"
        );
        Ok(file)
    }
}

impl From<&Part> for StoredFile {
    fn from(part: &Part) -> Self {
        Self { path: part.path.clone(), size_bytes: part.size_bytes, blake3: part.blake3.clone() }
    }
}

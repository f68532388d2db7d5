//! Access to a bundle's stored files, with the checks that need no decryption key.

use anyhow::{Context, Result};
use bytes::Bytes;
use bytesize::ByteSize;
use minisign::PublicKey;

use super::{
    BundleOpenOptions, Manifest,
    crypto::signature,
    envelope::{self, EncryptedManifest, ManifestEnvelope, StoredFile},
    limits, manifest,
};
use crate::{
    error::{Classify, ErrorKind, bail, ensure},
    storage::{self, Store},
};

/// Where `minisign -Sm manifest.json` puts the signature of a bundle that ibb did not sign.
const EXTERNAL_SIGNATURE_FILE: &str = "manifest.json.minisig";

pub struct RawBundle {
    pub(crate) store: Box<dyn Store>,
    pub(crate) envelope: ManifestEnvelope,
    /// The trusted key that signed the bundle.
    pub trusted_key: Option<String>,
    /// `None` once released. It is then read again on demand.
    json: Option<Bytes>,
    json_hash: blake3::Hash,
    max_file_size: ByteSize,
}

impl RawBundle {
    /// Verifies the signature if `options` has trusted keys.
    pub fn open(location: &str, options: &BundleOpenOptions) -> Result<Self> {
        let keys = options.trust.iter().map(|key| signature::load_trusted_key(key)).collect::<Result<Vec<_>>>()?;
        let max_file_size = ByteSize(options.max_part_size);
        Self::read(storage::open_store(location)?, &keys, max_file_size).with_context(|| format_open_error(location))
    }

    pub(crate) fn read(store: Box<dyn Store>, trusted_keys: &[PublicKey], max_file_size: ByteSize) -> Result<Self> {
        let Some(json) =
            store.get(manifest::MANIFEST_FILE, limits::MAX_MANIFEST_BYTES).context(manifest::MANIFEST_FILE)?
        else {
            ensure!(!store.list_names("")?.is_empty(), NotFound, "the directory does not exist or is empty");
            bail!(
                InvalidBundle,
                "the directory has no {}, so it is an unfinished export or not a bundle",
                manifest::MANIFEST_FILE
            );
        };
        let json = envelope::normalize_text(&json);
        let mut raw_bundle = Self {
            envelope: ManifestEnvelope::parse(&json)?,
            store,
            trusted_key: None,
            json_hash: blake3::hash(&json),
            json: Some(json),
            max_file_size,
        };
        if !trusted_keys.is_empty() {
            raw_bundle.trusted_key = Some(raw_bundle.check_signature(trusted_keys)?);
        }
        Ok(raw_bundle)
    }

    /// Frees the text of a large manifest that has been parsed.
    pub(crate) fn release_json(&mut self) {
        const MAX_RETAINED_BYTES: usize = 1 << 20;
        self.json.take_if(|json| json.len() > MAX_RETAINED_BYTES);
    }

    fn get_json(&self) -> Result<Bytes> {
        if let Some(json) = &self.json {
            return Ok(json.clone());
        }
        let json =
            self.store.get(manifest::MANIFEST_FILE, limits::MAX_MANIFEST_BYTES)?.as_ref().map(envelope::normalize_text);
        json.filter(|json| blake3::hash(json) == self.json_hash)
            .context_as(ErrorKind::ConcurrentChange, "the bundle was replaced while it was read")
    }

    pub fn is_encrypted(&self) -> bool {
        self.envelope.encrypted.is_some()
    }

    /// The signer's public key. Unless it is a trusted key, this is only the manifest's unverified claim.
    pub fn get_signer(&self) -> Option<&str> {
        self.trusted_key.as_deref().or(self.envelope.signature.as_ref().map(|signature| signature.key.as_str()))
    }

    /// Whether the encrypted manifest and its key file match their checksums.
    pub fn has_intact_manifest(&self) -> bool {
        self.envelope.encrypted.iter().flat_map(EncryptedManifest::iter_files).all(|file| self.fetch_file(file).is_ok())
    }

    /// Returns `None` if the bundle is encrypted.
    pub(crate) fn parse_plaintext_manifest(&self) -> Result<Option<Manifest>> {
        let json = self.get_json()?;
        let manifest = if self.is_encrypted() { None } else { Some(Manifest::parse(&json)?) };
        envelope::check_checksum(&json)?;
        Ok(manifest)
    }

    /// Lists every file except `manifest.json` and its signature.
    pub fn list_files(&self) -> Result<Vec<StoredFile>> {
        let manifest = self.parse_plaintext_manifest()?;
        let parts = manifest.iter().flat_map(Manifest::iter_parts).map(StoredFile::from);
        Ok(parts.chain(self.envelope.iter_files().cloned()).collect())
    }

    pub(crate) fn fetch_file(&self, file: &StoredFile) -> Result<Bytes> {
        self.check_size(file.size_bytes)?;
        file.fetch(&*self.store)
    }

    pub(crate) fn check_size(&self, size_bytes: u64) -> Result<()> {
        let size = ByteSize(size_bytes);
        let limit = self.max_file_size;
        ensure!(
            size <= limit,
            LimitExceeded,
            "the size is {size}, over the limit of {limit}";
            hint = "if that is expected, raise --max-part-size"
        );
        Ok(())
    }

    /// Verifies the signature that ibb wrote, if any. On failure, returns its path and the error.
    pub(crate) fn find_signature_error(&self) -> Option<(String, anyhow::Error)> {
        let signature = self.envelope.signature.as_ref()?;
        let key = PublicKey::from_base64(&signature.key)
            .ok()
            .context_as(ErrorKind::InvalidSignature, "the public key in the manifest is damaged");
        Some((signature.path.clone(), key.and_then(|key| self.check_signature(&[key])).err()?))
    }

    fn check_signature(&self, keys: &[PublicKey]) -> Result<String> {
        let recorded_path = self.envelope.signature.as_ref().map(|signature| signature.path.as_str());
        let file = self
            .store
            .get(recorded_path.unwrap_or(EXTERNAL_SIGNATURE_FILE), limits::MAX_KEY_BYTES)
            .context("cannot read the signature")?;
        let message =
            if recorded_path.is_some() { "the bundle's signature is missing" } else { "the bundle is not signed" };
        let file = file.context_as(ErrorKind::InvalidSignature, message)?;
        signature::verify_signature(&self.get_json()?, &envelope::normalize_text(&file), keys, recorded_path.is_some())
    }
}

pub(crate) fn format_open_error(location: &str) -> String {
    format!("cannot open the bundle {location}")
}

//! Writes a bundle. Readers see it only after `finish` has published its manifest.
//!
//! With encryption, every file is encrypted in memory, and no path reveals a file's content.

use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Manifest, Part, Restrictions,
    crypto::{
        encryption::{Encryption, Identities},
        signature::Signer,
        temporary_key::TempBundleKey,
    },
    envelope::{EncryptedManifest, ManifestEnvelope, SignatureRef, StoredFile},
    limits,
    publisher::Publisher,
    run_directory::{self, RunDirectory},
    side_files::build_side_files,
};
use crate::{
    error::ensure,
    schema::QualifiedName,
    storage::{self, LocalStore},
};

/// The only checkpoint that is never encrypted. It stores the encryption fingerprint of the others.
const ENCRYPTION_CHECKPOINT: &str = "encryption";

/// How a bundle's files are stored.
#[derive(Clone, Debug, Default)]
pub struct BundleWriteOptions {
    /// Replace the existing bundle, once the new one is complete.
    pub overwrite: bool,
    /// Encrypt to an age public key, to a file of them, or with `passphrase`.
    pub encrypt_to: Vec<String>,
    /// Sign the bundle with a minisign secret key.
    pub sign: Option<String>,
    pub(crate) temporary: Option<TempBundleKey>,
}

/// Whether to resume an unfinished export or remove its files.
#[derive(Clone, Debug, Default)]
pub struct ResumeOptions {
    /// Keep the finished parts of an interrupted export, if its snapshot is still available.
    pub resume: bool,
    /// A recipient's secret key; without it, `resume` restarts an export that is encrypted to public keys.
    pub resume_identity: Option<String>,
}

pub struct BundleWriter {
    publisher: Publisher,
    encryption: Option<Encryption>,
    signer: Option<Signer>,
    /// `None` until the first file is written, and after `abort`.
    run: Mutex<Option<RunDirectory>>,
    /// The run directory of the unfinished export that was resumed.
    resumed_run: Option<RunDirectory>,
    /// A temporary bundle has deterministic paths, so that an import of the same files can resume.
    is_temporary: bool,
}

impl BundleWriter {
    pub fn create(location: &str, options: &BundleWriteOptions) -> Result<Self> {
        Self::create_or_resume(location, options, &ResumeOptions::default())
    }

    pub fn create_or_resume(
        location: &str,
        options: &BundleWriteOptions,
        resume_options: &ResumeOptions,
    ) -> Result<Self> {
        let signer = options.sign.as_deref().map(Signer::from_file).transpose()?;
        let (store, encryption) = match &options.temporary {
            Some(key) => (Box::new(LocalStore::without_fsync(location.into())) as _, Some(key.to_encryption())),
            None if options.encrypt_to.is_empty() => (storage::open_store(location)?, None),
            None => {
                let identities =
                    Identities::from_files("--resume-identity", resume_options.resume_identity.as_slice())?;
                (storage::open_store(location)?, Some(Encryption::from_recipients(&options.encrypt_to, identities)?))
            }
        };
        let prepare = || {
            let publisher = Publisher::open(store, options.overwrite)?;
            let is_temporary = options.temporary.is_some();
            let mut writer =
                Self { publisher, encryption, signer, run: Mutex::default(), resumed_run: None, is_temporary };
            for run in writer.publisher.list_unfinished_runs()? {
                if resume_options.resume && writer.resumed_run.is_none() && writer.can_resume(&run)? {
                    writer.run = Mutex::new(Some(run.clone()));
                    writer.resumed_run = Some(run);
                } else if writer.publisher.is_exclusive() {
                    writer.publisher.discard_run(&run)?;
                }
            }
            anyhow::Ok(writer)
        };
        prepare().with_context(|| format!("cannot write a bundle to {location}"))
    }

    /// Whether `run` has this writer's encryption fingerprint, and its checkpoints can be decrypted.
    fn can_resume(&mut self, run: &RunDirectory) -> Result<bool> {
        let store = &self.publisher.store;
        let fingerprint = self.get_encryption_fingerprint();
        if store
            .get(&run.build_checkpoint_path(ENCRYPTION_CHECKPOINT), limits::MAX_KEY_BYTES)?
            .is_none_or(|recorded| recorded != fingerprint)
        {
            return Ok(false);
        }
        let wrapped_key = store.get(&run.build_path(run_directory::KEY_FILE), limits::MAX_KEY_BYTES)?;
        self.encryption.as_mut().map_or(Ok(true), |encryption| encryption.try_resume(wrapped_key))
    }

    fn get_encryption_fingerprint(&self) -> String {
        self.encryption.as_ref().map_or("none", |encryption| &encryption.fingerprint).to_owned()
    }

    fn lock_run(&self) -> MutexGuard<'_, Option<RunDirectory>> {
        self.run.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the current run directory, and creates it on first use.
    fn get_or_start_run(&self) -> Result<RunDirectory> {
        let mut current = self.lock_run();
        if let Some(run) = &*current {
            return Ok(run.clone());
        }
        let run =
            current.insert(if self.is_temporary { RunDirectory::new_fixed() } else { RunDirectory::new_random() });
        let store = &self.publisher.store;
        if let Some(wrapped_key) = self.encryption.as_ref().and_then(|encryption| encryption.wrapped_key.clone()) {
            store.put(&run.build_path(run_directory::KEY_FILE), wrapped_key)?;
        }
        store.put(&run.build_checkpoint_path(ENCRYPTION_CHECKPOINT), self.get_encryption_fingerprint().into())?;
        Ok(run.clone())
    }

    fn write_file(&self, path: String, mut content: Vec<u8>) -> Result<StoredFile> {
        if let Some(encryption) = &self.encryption {
            content = encryption.encrypt_owned(content)?;
        }
        let file = StoredFile::from_content(path, &content);
        self.publisher.store.put(&file.path, content.into())?;
        Ok(file)
    }

    /// Stores a part of the table at `table_index` under `file_name`. The caller sets the row count and the decoded size.
    pub(crate) fn write_part(
        &self,
        table_index: usize,
        table: &QualifiedName,
        file_name: &str,
        content: Vec<u8>,
    ) -> Result<Part> {
        // The numeric prefix makes names unique on case-insensitive file systems, and avoids Windows' reserved names.
        let sanitize = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '_' };
        let table: String = table.to_string().chars().map(sanitize).take(60).collect();
        let run = self.get_or_start_run()?;
        let name = match self.encryption {
            Some(_) if self.is_temporary => format!("{table_index}/{file_name}"),
            Some(_) => format!("{}.age", run_directory::generate_random_name(24)),
            None if self.is_shared(&run) => {
                format!(
                    "{:04}-{table}/{}",
                    table_index + 1,
                    file_name.replacen('.', &format!("-{}.", run_directory::generate_random_name(8)), 1)
                )
            }
            None => format!("{:04}-{table}/{file_name}", table_index + 1),
        };
        let StoredFile { path, size_bytes: bytes, blake3 } = self.write_file(run.build_path(&name), content)?;
        Ok(Part { path, size_bytes: bytes, row_count: 0, decoded_bytes: 0, blake3 })
    }

    /// Whether the export that began this run may still be writing to it.
    fn is_shared(&self, run: &RunDirectory) -> bool {
        self.resumed_run.as_ref() == Some(run) && !self.publisher.is_exclusive()
    }

    pub fn is_intact(&self, part: &Part) -> bool {
        StoredFile::from(part).fetch(&*self.publisher.store).is_ok()
    }

    pub fn write_checkpoint(&self, name: &str, checkpoint: &impl Serialize) -> Result<()> {
        self.write_file(self.get_or_start_run()?.build_checkpoint_path(name), serde_json::to_vec(checkpoint)?).map(drop)
    }

    /// Returns `None` if the checkpoint is missing or truncated.
    pub fn read_checkpoint<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>> {
        let Some(run) = self.lock_run().clone() else { return Ok(None) };
        let mut json = self.publisher.store.get(&run.build_checkpoint_path(name), limits::MAX_MANIFEST_BYTES)?;
        if let Some(encryption) = &self.encryption {
            json = json.and_then(|file| encryption.identities.decrypt(&file).ok());
        }
        Ok(json.and_then(|json| serde_json::from_slice(&json).ok()))
    }

    pub fn is_temporary(&self) -> bool {
        self.is_temporary
    }

    pub fn finish(&self, manifest: &Manifest) -> Result<()> {
        self.publish(manifest, Restrictions::default()).map(drop)
    }

    /// Like `finish`. If the replaced bundle's files were removed immediately, returns the reason.
    pub fn publish(&self, manifest: &Manifest, restrictions: Restrictions) -> Result<Option<String>> {
        ensure!(
            !manifest.tables.is_empty() || !self.publisher.has_bundle(),
            PreconditionFailed,
            "the new bundle has no tables, so the existing one was not replaced"
        );
        self.publisher.store.start_flush();
        manifest.validate().context("the manifest would not be valid")?;
        let run = self.get_or_start_run()?;
        let store = &self.publisher.store;
        let mut envelope =
            ManifestEnvelope { files: self.write_side_files(&run, manifest)?, ..ManifestEnvelope::default() };
        if let Some(encryption) = &self.encryption {
            let json = serde_json::to_vec_pretty(manifest)?;
            limits::check_json(&json)?;
            let key = encryption
                .wrapped_key
                .as_ref()
                .map(|key| StoredFile::from_content(run.build_path(run_directory::KEY_FILE), key));
            envelope.encrypted = Some(EncryptedManifest {
                manifest: self.write_file(run.build_path(run_directory::ENCRYPTED_MANIFEST), json)?,
                key,
            });
            envelope.files.extend(manifest.iter_parts().map(StoredFile::from));
            // The manifest's order would show which parts make up a table.
            envelope.files.sort_by(|left, right| left.path.cmp(&right.path));
        }
        // Stored in the run directory, so that replacing the manifest atomically replaces the signature too.
        let path = run.build_path(run_directory::SIGNATURE_FILE);
        envelope.signature =
            self.signer.as_ref().map(|signer| SignatureRef { path: path.clone(), key: signer.encode_public_key() });
        let json = envelope.to_json(manifest)?;
        self.signer.iter().try_for_each(|signer| store.put(&path, signer.sign(&json)?.into()))?;
        let excess_exposure = self
            .publisher
            .get_exposure()
            .and_then(|previous| previous.find_excess_exposure(&envelope, manifest, restrictions));
        self.publisher.publish(&run, json, envelope.list_paths(Some(manifest)), excess_exposure.is_some())?;
        Ok(excess_exposure)
    }

    fn write_side_files(&self, run: &RunDirectory, manifest: &Manifest) -> Result<Vec<StoredFile>> {
        let (names, contents): (Vec<_>, Vec<_>) = build_side_files(manifest).into_iter().unzip();
        let suffix = if self.encryption.is_some() { ".age" } else { "" };
        let paths: Vec<_> = names.iter().map(|name| run.build_path(&format!("{name}{suffix}"))).collect();
        if !paths.is_empty() {
            run.record_side_files(&*self.publisher.store, &paths)?;
        }
        paths.into_iter().zip(contents).map(|(path, content)| self.write_file(path, content)).collect()
    }

    /// Removes the files written so far, ignoring errors. A later write starts a new run.
    pub fn abort(&self) {
        if let Some(run) = self.lock_run().take().filter(|run| !self.is_shared(run)) {
            self.publisher.discard_run(&run).ok();
        }
    }
}

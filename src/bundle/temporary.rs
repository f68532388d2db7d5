//! A temporary bundle for one process. Its key exists only in memory, so a killed process leaves unreadable files.

use anyhow::Result;
use bytesize::ByteSize;

use super::{
    Bundle, BundleWriteOptions, BundleWriter, RawBundle, crypto::temporary_key::TempBundleKey,
    temp_directory::TempDirectory,
};
use crate::storage::LocalStore;

pub struct TempBundle {
    directory: TempDirectory,
    key: TempBundleKey,
}

impl TempBundle {
    pub fn new() -> Result<Self> {
        Ok(Self { directory: TempDirectory::new()?, key: TempBundleKey::generate() })
    }

    pub fn location(&self) -> &str {
        self.directory.location()
    }

    /// Returns the options for writing a bundle to `location`.
    pub fn build_write_options(&self) -> BundleWriteOptions {
        BundleWriteOptions { temporary: Some(self.key.clone()), ..BundleWriteOptions::default() }
    }

    pub fn create_writer(&self) -> Result<BundleWriter> {
        BundleWriter::create(self.location(), &self.build_write_options())
    }

    /// Opens the finished bundle. `label` names it in messages.
    pub fn open(self, label: &str) -> Result<Bundle> {
        let raw_bundle = RawBundle::read(Box::new(LocalStore::new(self.location().into())), &[], ByteSize(u64::MAX))?;
        let identities = self.key.to_encryption().identities;
        Bundle::load_manifest(raw_bundle, label, || Ok(identities), Some(self.directory))
    }
}

//! The directory of a temporary bundle.

use std::{
    fs::{self, File},
    path::Path,
};

use anyhow::{Context, Result};

use crate::{
    error::{Classify, ErrorKind},
    runtime::shutdown::OnInterrupt,
};

const PREFIX: &str = "ibb-bundle-";
/// Locked for the lifetime of the process that owns the directory.
const LOCK_FILE: &str = "in-use";
const BUNDLE_DIRECTORY: &str = "bundle";

/// Removed on drop and on Ctrl-C. If the process is killed, creating the next temporary bundle removes it.
pub struct TempDirectory {
    location: String,
    _lock_file: File,
    _directory: tempfile::TempDir,
    _on_interrupt: OnInterrupt,
}

impl TempDirectory {
    pub fn new() -> Result<Self> {
        let parent_directory = std::env::temp_dir();
        remove_orphaned_bundles(&parent_directory);
        Self::create(&parent_directory)
            .with_context(|| format!("cannot create a temporary directory in {}", parent_directory.display()))
    }

    fn create(parent_directory: &Path) -> Result<Self> {
        let mut builder = tempfile::Builder::new();
        #[cfg(unix)]
        builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700));
        let directory = builder.prefix(PREFIX).tempdir_in(parent_directory)?;
        let path = directory.path().to_owned();
        let lock_file = File::create_new(path.join(LOCK_FILE))?;
        // If the file system has no locks, `remove_orphaned_bundles` cannot acquire one either.
        lock_file.lock().ok();
        Ok(Self {
            location: path
                .join(BUNDLE_DIRECTORY)
                .to_str()
                .context_as(ErrorKind::Unsupported, "the path is not valid Unicode")?
                .to_owned(),
            _lock_file: lock_file,
            _directory: directory,
            _on_interrupt: OnInterrupt::run(move || remove_with_retries(&path)),
        })
    }

    pub fn location(&self) -> &str {
        &self.location
    }
}

/// Retries, because other threads may create a file during the removal.
fn remove_with_retries(directory: &Path) {
    (0..3).find(|_| fs::remove_dir_all(directory).is_ok());
}

fn remove_orphaned_bundles(parent_directory: &Path) {
    let entries = fs::read_dir(parent_directory).into_iter().flatten().flatten();
    for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX)) {
        let directory = entry.path();
        let lock_path = directory.join(LOCK_FILE);
        // The owner creates the bundle directory only after it has acquired the lock.
        let is_started = directory.join(BUNDLE_DIRECTORY).is_dir() && lock_path.is_file();
        if is_started && File::open(lock_path).is_ok_and(|file| file.try_lock().is_ok()) {
            fs::remove_dir_all(directory).ok();
        }
    }
}

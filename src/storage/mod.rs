//! Storage for a bundle's files: a local directory, or a prefix in an object store.
//!
//! Paths are relative to the bundle, with `/` as the separator.

mod local;
mod object_storage;

use anyhow::Result;
use bytes::Bytes;
pub use local::{ExportLock, LocalStore};

use crate::error::ensure;

const MAX_PATH_BYTES: usize = 200;

pub trait Store: Send + Sync {
    /// Reads a whole file, or returns `None` if it is missing. Fails without reading if it exceeds `max_bytes`.
    fn get(&self, path: &str, max_bytes: u64) -> Result<Option<Bytes>>;

    /// Lists the names in `directory`. A missing directory has none.
    fn list_names(&self, directory: &str) -> Result<Vec<String>>;

    /// Lists the paths of the files under `directory`, recursively. Symbolic links are not followed.
    fn list_files(&self, directory: &str) -> Result<Vec<String>>;

    /// Writes a file, which is durable after the next `publish`.
    fn put(&self, path: &str, content: Bytes) -> Result<()>;

    /// Starts flushing the written files in the background. The next `publish` waits for it, and returns its error.
    fn start_flush(&self) {}

    /// Makes all written files durable, and then replaces `path` atomically. Fails unless the existing file's hash is
    /// `expected_hash` (compare-and-swap).
    fn publish(&self, path: &str, content: Bytes, expected_hash: Option<blake3::Hash>) -> Result<()>;

    /// Removes files, and the directories that become empty.
    fn remove(&self, paths: &[String]) -> Result<()>;

    /// Acquires an exclusive lock against other writers. Returns `None` if the store has no locks.
    fn lock(&self) -> Result<Option<ExportLock>>;
}

const PUBLISH_CONFLICT_MESSAGE: &str = "another export to the same location finished first";

/// Whether `location` is a URL rather than a path. A Windows drive has one letter.
fn is_url(location: &str) -> bool {
    location.split_once("://").is_some_and(|(scheme, _)| scheme.len() > 1 && !scheme.contains(['/', '\\']))
}

/// After this succeeds, `location` contains no credentials and is safe to display.
pub fn open_store(location: &str) -> Result<Box<dyn Store>> {
    ensure!(!location.is_empty(), InvalidOption, "the bundle's path is empty");
    Ok(if is_url(location) {
        Box::new(object_storage::CloudStore::from_url(location)?)
    } else {
        Box::new(LocalStore::new(location.into()))
    })
}

/// Accepts only paths that stay inside the bundle on every operating system.
pub fn check_path(path: &str) -> Result<()> {
    let is_portable_name = |name: &str| {
        !name.is_empty()
            && !name.starts_with('.')
            && !name.ends_with('.')
            && !is_windows_device(name)
            && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
    };
    ensure!(path.len() <= MAX_PATH_BYTES, LimitExceeded, "a path is longer than {MAX_PATH_BYTES} bytes");
    ensure!(path.split('/').all(is_portable_name), InvalidBundle, "the path {path:?} is not allowed");
    Ok(())
}

fn is_windows_device(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or_default().to_ascii_lowercase();
    matches!(
        stem.as_bytes(),
        b"con" | b"prn" | b"aux" | b"nul" | [b'c', b'o', b'm', b'0'..=b'9'] | [b'l', b'p', b't', b'0'..=b'9']
    )
}

fn check_size(size_bytes: u64, max_bytes: u64) -> Result<()> {
    ensure!(
        size_bytes <= max_bytes,
        InvalidBundle,
        "the file has {size_bytes} bytes, more than the {max_bytes} expected"
    );
    Ok(())
}

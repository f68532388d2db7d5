//! The run directories under `data/`, one for each export. Only files that an export wrote are ever removed.

use std::collections::HashSet;

use anyhow::Result;

use super::limits;
use crate::storage::Store;

pub const DATA_DIRECTORY: &str = "data";
pub const ENCRYPTED_MANIFEST: &str = "manifest.json.age";
pub const KEY_FILE: &str = "key.age";
pub const SIGNATURE_FILE: &str = "manifest.minisig";
/// Contains the checkpoints for `export --resume`, until the run ends.
const CHECKPOINT_DIRECTORY: &str = "unfinished";
/// A checkpoint that lists the side files, which cannot be recognized by name.
const SIDE_FILES_CHECKPOINT: &str = "side-files";
/// Lists the files of a bundle that `--overwrite` replaced.
const REPLACED_FILE: &str = "replaced.json";

/// `data/<run>`
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RunDirectory(String);

impl RunDirectory {
    pub fn new_fixed() -> Self {
        Self(format!("{DATA_DIRECTORY}/{:012}", 1))
    }

    pub fn new_random() -> Self {
        Self(format!("{DATA_DIRECTORY}/{}", generate_random_name(12)))
    }

    /// Returns `None` unless `name` is a valid run name.
    pub fn from_name(name: &str) -> Option<Self> {
        is_hex(name, 12).then(|| Self(format!("{DATA_DIRECTORY}/{name}")))
    }

    pub fn from_file_path(path: &str) -> Option<Self> {
        Self::from_name(path.strip_prefix(DATA_DIRECTORY)?.strip_prefix('/')?.split_once('/')?.0)
    }

    pub fn build_path(&self, name: &str) -> String {
        format!("{}/{name}", self.0)
    }

    pub fn build_checkpoint_path(&self, name: &str) -> String {
        self.build_path(&format!("{CHECKPOINT_DIRECTORY}/{name}"))
    }

    pub fn list_files(&self, store: &dyn Store) -> Result<Vec<String>> {
        store.list_files(&self.0)
    }

    pub fn is_checkpoint(&self, path: &str) -> bool {
        path.starts_with(&self.build_checkpoint_path(""))
    }

    pub fn record_side_files(&self, store: &dyn Store, paths: &[String]) -> Result<()> {
        store.put(&self.build_checkpoint_path(SIDE_FILES_CHECKPOINT), serde_json::to_vec(paths)?.into())
    }

    pub fn mark_replaced(&self, store: &dyn Store, paths: &[String]) -> Result<()> {
        store.put(&self.build_path(REPLACED_FILE), serde_json::to_vec(paths)?.into())
    }

    pub fn is_replaced(&self, store: &dyn Store) -> Result<bool> {
        Ok(read_path_list(store, &self.build_path(REPLACED_FILE))?.is_some())
    }

    /// Removes the files that an export wrote here, and keeps all others.
    pub fn remove(&self, store: &dyn Store) -> Result<()> {
        let record_path = self.build_path(REPLACED_FILE);
        let replaced = read_path_list(store, &record_path)?;
        let side_files = read_path_list(store, &self.build_checkpoint_path(SIDE_FILES_CHECKPOINT))?.unwrap_or_default();
        let is_export_file = |path: &String| match &replaced {
            Some(replaced_paths) => replaced_paths.contains(path) || self.is_checkpoint(path),
            None => side_files.contains(path) || self.is_checkpoint(path) || self.has_generated_name(path),
        };
        let (export_files, remaining_files): (Vec<_>, Vec<_>) =
            self.list_files(store)?.into_iter().partition(is_export_file);
        store.remove(&export_files)?;
        // Keep `REPLACED` while other files remain, so that a later call does not select them by name.
        if remaining_files == [record_path] { store.remove(&remaining_files) } else { Ok(()) }
    }

    pub fn has_generated_name(&self, path: &str) -> bool {
        let Some(name) = path.strip_prefix(&self.build_path("")) else { return false };
        match name.split_once('/') {
            Some((table, part)) => table.starts_with(|c: char| c.is_ascii_digit()) && is_part_name(part),
            None => {
                [ENCRYPTED_MANIFEST, KEY_FILE, SIGNATURE_FILE].contains(&name)
                    || name.strip_suffix(".age").is_some_and(|stem| is_hex(stem, 24))
            }
        }
    }
}

/// Returns `None` if the list is missing or truncated.
fn read_path_list(store: &dyn Store, path: &str) -> Result<Option<HashSet<String>>> {
    Ok(store.get(path, limits::MAX_MANIFEST_BYTES)?.and_then(|json| serde_json::from_slice(&json).ok()))
}

/// `part-0000-0000.csv.gz`
fn is_part_name(name: &str) -> bool {
    let name = name.trim_end_matches(".gz").trim_end_matches(".zst");
    let Some((numbers, extension)) = name.strip_prefix("part-").and_then(|suffix| suffix.split_once('.')) else {
        return false;
    };
    numbers.split('-').all(|number| number.len() >= 4 && is_hex(number, number.len()))
        && extension.bytes().all(|byte| byte.is_ascii_lowercase())
}

fn is_hex(name: &str, digit_count: usize) -> bool {
    name.len() == digit_count && name.bytes().all(|byte| byte.is_ascii_hexdigit())
}

pub fn generate_random_name(digit_count: usize) -> String {
    hex::encode(rand::random::<[u8; 16]>())[..digit_count].to_owned()
}

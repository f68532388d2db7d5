//! Publishes a bundle at its destination, and removes the files of earlier exports.
//!
//! Each export writes to a separate run directory, so readers see a change only when `manifest.json` is atomically
//! replaced. On a store without locks, exports may overlap: the first to publish succeeds.

use std::collections::HashSet;

use anyhow::{Context, Result};
use bytes::Bytes;

use super::{
    Manifest,
    envelope::{self, ManifestEnvelope},
    exposure::Exposure,
    limits, manifest,
    run_directory::{DATA_DIRECTORY, RunDirectory},
};
use crate::{
    error::{bail, ensure, error},
    runtime::failpoint,
    storage::{ExportLock, Store},
};

/// Files that operating systems create in any directory or volume.
const IGNORED_SYSTEM_FILES: [&str; 4] = ["thumbs.db", "desktop.ini", "lost+found", "system volume information"];

pub struct Publisher {
    pub store: Box<dyn Store>,
    lock: Option<ExportLock>,
    previous: Option<PreviousBundle>,
    /// The run directories that existed at the start, and do not belong to the previous bundle.
    other_runs: Vec<RunDirectory>,
}

/// The bundle to be replaced.
struct PreviousBundle {
    manifest_hash: blake3::Hash,
    /// Every file that its `manifest.json` names.
    paths: Vec<String>,
    exposure: Exposure,
}

impl PreviousBundle {
    fn parse(stored_json: Bytes) -> Result<Self> {
        let json = envelope::normalize_text(&stored_json);
        let envelope = ManifestEnvelope::parse(&json)?;
        let manifest = if envelope.encrypted.is_none() { Some(Manifest::parse(&json)?) } else { None };
        let paths = envelope.list_paths(manifest.as_ref());
        Ok(Self { manifest_hash: blake3::hash(&stored_json), paths, exposure: Exposure::new(&envelope, manifest) })
    }
}

impl Publisher {
    pub fn open(store: Box<dyn Store>, overwrite: bool) -> Result<Self> {
        let lock = store.lock()?;
        // List the runs before reading the manifest, so that none of them can publish after this export has.
        let names = store.list_names("")?;
        let runs = store.list_names(DATA_DIRECTORY)?;
        let previous = store.get(manifest::MANIFEST_FILE, limits::MAX_MANIFEST_BYTES)?;
        let previous = previous.map(PreviousBundle::parse).transpose();
        let previous = previous.map_err(|cause| {
            error!(
                AlreadyExists,
                "the directory contains a manifest.json that ibb cannot read, and so will not replace: {cause:#}"
            )
        })?;
        if previous.is_some() {
            ensure!(
                overwrite,
                AlreadyExists,
                "the directory already contains a bundle";
                hint = "add --overwrite to replace it"
            );
        } else {
            let is_system_file =
                |name: &str| name.starts_with(['.', '$']) || IGNORED_SYSTEM_FILES.contains(&&*name.to_lowercase());
            let is_bundle_file = |name: &str| {
                [DATA_DIRECTORY, ExportLock::FILE].contains(&name) || name.starts_with(manifest::MANIFEST_FILE)
            };
            let is_available = names.iter().all(|name| is_bundle_file(name) || is_system_file(name))
                && runs.iter().all(|name| RunDirectory::from_name(name).is_some() || is_system_file(name));
            ensure!(
                is_available,
                AlreadyExists,
                "the directory contains other files";
                hint = "choose a new or empty directory"
            );
        }
        let published_runs = collect_run_directories(previous.iter().flat_map(|previous| &previous.paths));
        let other_runs = runs
            .iter()
            .filter_map(|name| RunDirectory::from_name(name))
            .filter(|run| !published_runs.contains(run))
            .collect();
        Ok(Self { store, lock, previous, other_runs })
    }

    /// Whether no other export can be writing here.
    pub fn is_exclusive(&self) -> bool {
        self.lock.is_some()
    }

    pub fn has_bundle(&self) -> bool {
        self.previous.is_some()
    }

    pub fn get_exposure(&self) -> Option<&Exposure> {
        self.previous.as_ref().map(|previous| &previous.exposure)
    }

    pub fn list_unfinished_runs(&self) -> Result<Vec<RunDirectory>> {
        let select_unfinished = |run: &RunDirectory| Ok((!run.is_replaced(&*self.store)?).then(|| run.clone()));
        self.other_runs.iter().map(select_unfinished).filter_map(Result::transpose).collect()
    }

    /// Removes `run`, unless the current manifest references it.
    pub fn discard_run(&self, run: &RunDirectory) -> Result<()> {
        let current = self.store.get(manifest::MANIFEST_FILE, limits::MAX_MANIFEST_BYTES)?;
        if collect_run_directories(
            &current.map(PreviousBundle::parse).transpose()?.map_or_default(|bundle| bundle.paths),
        )
        .contains(run)
        {
            return Ok(());
        }
        run.remove(&*self.store)
    }

    /// Publishes `run` by replacing the manifest with `json`. The previous bundle's files remain until the next
    /// publication, unless `removes_previous` is set.
    pub fn publish(
        &self,
        run: &RunDirectory,
        json: Bytes,
        listed_paths: Vec<String>,
        removes_previous: bool,
    ) -> Result<()> {
        let store = &*self.store;
        let listed_paths = HashSet::<String>::from_iter(listed_paths);
        let existing_paths = HashSet::<String>::from_iter(run.list_files(store)?);
        if let Some(missing) = listed_paths.difference(&existing_paths).next() {
            bail!(ConcurrentChange, "{missing} was removed during the export, perhaps by another export");
        }
        let previous_paths = self.previous.as_ref().map_or_default(|previous| previous.paths.as_slice());
        let replaced_runs = collect_run_directories(previous_paths);
        replaced_runs.iter().try_for_each(|replaced| replaced.mark_replaced(store, previous_paths))?;
        let is_obsolete =
            |path: &&String| run.is_checkpoint(path) || (run.has_generated_name(path) && !listed_paths.contains(*path));
        let obsolete_paths: Vec<_> = existing_paths.iter().filter(is_obsolete).cloned().collect();
        failpoint::trigger_failpoint("before-publish")?;
        store.publish(manifest::MANIFEST_FILE, json, self.previous.as_ref().map(|previous| previous.manifest_hash))?;
        failpoint::trigger_failpoint("published")?;
        // Ignore errors: the bundle is complete, and the next export retries the removal.
        store.remove(&obsolete_paths).ok();
        let older_runs = self.other_runs.iter().filter(|old_run| *old_run != run);
        if !removes_previous {
            older_runs.for_each(|old_run| drop(old_run.remove(store)));
            return Ok(());
        }
        // A bundle that another tool rearranged has files outside any run directory.
        let external_paths: Vec<_> = previous_paths
            .iter()
            .filter(|path| RunDirectory::from_file_path(path).is_none() && *path != manifest::MANIFEST_FILE)
            .cloned()
            .collect();
        let removals = replaced_runs.iter().chain(older_runs).map(|old_run| old_run.remove(store));
        removals.fold(store.remove(&external_paths), Result::and).with_context(|| {
            format!(
                "the new bundle is complete, but files of the previous one remain, and may be less masked, less \
                 filtered or unencrypted; delete everything under {DATA_DIRECTORY}/ except {}",
                run.build_path("")
            )
        })
    }
}

fn collect_run_directories<'a>(paths: impl IntoIterator<Item = &'a String>) -> HashSet<RunDirectory> {
    paths.into_iter().filter_map(|path| RunDirectory::from_file_path(path)).collect()
}

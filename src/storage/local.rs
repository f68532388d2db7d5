//! A bundle in a local directory. No read, write or removal follows a symbolic link out of it.

use std::{
    collections::BTreeSet,
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard, PoisonError},
    thread::{self, JoinHandle},
};

use anyhow::{Context, Result};
use bytes::Bytes;

use super::{PUBLISH_CONFLICT_MESSAGE, Store, check_size};
use crate::{
    error::{bail, ensure, error},
    runtime,
};

/// A file of this size is flushed in the background at once; smaller files are flushed together later.
const FLUSH_EARLY_BYTES: usize = 1 << 20;
const FLUSH_THREAD_COUNT: usize = 16;

pub struct LocalStore {
    root: PathBuf,
    /// `None` if the files need not be durable.
    flush_queue: Option<Mutex<FlushQueue>>,
}

#[derive(Default)]
struct FlushQueue {
    pending_paths: BTreeSet<PathBuf>,
    threads: Vec<JoinHandle<Result<()>>>,
}

impl LocalStore {
    pub fn new(root: PathBuf) -> Self {
        Self { root, flush_queue: Some(Mutex::default()) }
    }

    pub fn without_fsync(root: PathBuf) -> Self {
        Self { root, flush_queue: None }
    }

    fn lock_flush_queue(&self) -> Option<MutexGuard<'_, FlushQueue>> {
        self.flush_queue.as_ref().map(|flush_queue| flush_queue.lock().unwrap_or_else(PoisonError::into_inner))
    }

    /// Returns the metadata of `path`, if it exists. Only the root directory may be a symbolic link.
    fn find_metadata(&self, path: &str) -> Result<Option<fs::Metadata>> {
        let mut full_path = self.root.clone();
        let mut metadata = ignore_not_found(fs::metadata(&self.root))?;
        for name in path.split_terminator('/') {
            full_path.push(name);
            metadata = ignore_not_found(fs::symlink_metadata(&full_path))?;
            ensure!(
                !metadata.as_ref().is_some_and(fs::Metadata::is_symlink),
                InvalidBundle,
                "{} is a symbolic link",
                full_path.display()
            );
        }
        Ok(metadata)
    }

    /// The caller has checked that `directory` is not a symbolic link.
    fn list_entries(&self, directory: &str) -> Result<Vec<(String, fs::FileType)>> {
        let describe = |entry: fs::DirEntry| Ok((entry.file_name().to_string_lossy().into_owned(), entry.file_type()?));
        let entries = ignore_not_found(fs::read_dir(self.root.join(directory)))?;
        entries.into_iter().flatten().map(|entry| describe(entry?)).collect()
    }

    fn flush_all(&self) -> Result<()> {
        self.start_flush();
        self.lock_flush_queue()
            .map_or(Ok(()), |mut flush_queue| flush_queue.threads.drain(..).try_for_each(join_flush_thread))
    }
}

impl Store for LocalStore {
    fn get(&self, path: &str, max_bytes: u64) -> Result<Option<Bytes>> {
        let Some(metadata) = self.find_metadata(path)? else { return Ok(None) };
        // Opening a FIFO would block indefinitely.
        ensure!(metadata.is_file(), InvalidBundle, "{path} is not a regular file");
        let Some(file) = ignore_not_found(File::open(self.root.join(path)))? else { return Ok(None) };
        let size = file.metadata()?.len();
        check_size(size, max_bytes)?;
        let mut content = Vec::new();
        content.try_reserve_exact(usize::try_from(size)?)?;
        file.take(size).read_to_end(&mut content)?;
        Ok(Some(content.into()))
    }

    fn list_names(&self, directory: &str) -> Result<Vec<String>> {
        self.find_metadata(directory)?;
        Ok(self.list_entries(directory)?.into_iter().map(|(name, _)| name).collect())
    }

    fn list_files(&self, directory: &str) -> Result<Vec<String>> {
        self.find_metadata(directory)?;
        let mut files = Vec::new();
        let mut directories = vec![directory.to_owned()];
        while let Some(directory) = directories.pop() {
            for (name, file_type) in self.list_entries(&directory)? {
                if file_type.is_dir() { &mut directories } else { &mut files }.push(format!("{directory}/{name}"));
            }
        }
        Ok(files)
    }

    fn put(&self, path: &str, content: Bytes) -> Result<()> {
        let full_path = self.root.join(path);
        let write = || {
            match self.find_metadata(path)? {
                Some(_) => fs::remove_file(&full_path)?,
                None => full_path.parent().map_or(Ok(()), fs::create_dir_all)?,
            }
            let mut file = File::create_new(&full_path)?;
            file.write_all(&content)?;
            anyhow::Ok(file)
        };
        let file = write().with_context(|| format!("cannot write {}", full_path.display()))?;
        let Some(mut flush_queue) = self.lock_flush_queue() else { return Ok(()) };
        if content.len() >= FLUSH_EARLY_BYTES {
            flush_queue
                .threads
                .extract_if(.., |flush_thread| flush_thread.is_finished())
                .try_for_each(join_flush_thread)?;
            let flush =
                move || file.sync_all().map(|()| evict_from_page_cache(&file)).context("cannot flush a part to disk");
            flush_queue.threads.push(thread::spawn(flush));
        }
        flush_queue.pending_paths.insert(full_path);
        Ok(())
    }

    fn start_flush(&self) {
        let Some(mut flush_queue) = self.lock_flush_queue() else { return };
        let files = std::mem::take(&mut flush_queue.pending_paths);
        let root = self.root.clone();
        flush_queue.threads.push(thread::spawn(move || {
            let with_ancestors =
                files.iter().flat_map(|file| file.ancestors().take_while(|ancestor| ancestor.starts_with(&root)));
            let paths = Vec::from_iter(BTreeSet::from_iter(with_ancestors));
            runtime::map_on_threads(FLUSH_THREAD_COUNT, &paths, |path| flush_path(path)).map(drop)
        }));
    }

    fn publish(&self, path: &str, content: Bytes, expected_hash: Option<blake3::Hash>) -> Result<()> {
        let temp_path = format!("{path}.tmp");
        let swap = || {
            self.put(&temp_path, content)?;
            self.flush_all()?;
            ensure!(
                self.get(path, u64::MAX)?.as_deref().map(blake3::hash) == expected_hash,
                ConcurrentChange,
                "{}",
                PUBLISH_CONFLICT_MESSAGE
            );
            Ok(fs::rename(self.root.join(&temp_path), self.root.join(path))?)
        };
        swap().inspect_err(|_| drop(fs::remove_file(self.root.join(&temp_path))))?;
        self.lock_flush_queue().map_or(Ok(()), |_| flush_path(&self.root))
    }

    fn remove(&self, paths: &[String]) -> Result<()> {
        for path in paths {
            let full_path = self.root.join(path);
            if self.find_metadata(path)?.is_some() {
                fs::remove_file(&full_path).with_context(|| format!("cannot remove {}", full_path.display()))?;
            }
            self.lock_flush_queue().map(|mut flush_queue| flush_queue.pending_paths.remove(&full_path));
            let directories = full_path.ancestors().skip(1).take(path.matches('/').count());
            directories.map(fs::remove_dir).find(Result::is_err);
        }
        Ok(())
    }

    fn lock(&self) -> Result<Option<ExportLock>> {
        const LOCK_CONFLICT_MESSAGE: &str = "another export is writing to the directory";
        let created_directory = self.find_metadata("")?.is_none().then(|| self.root.clone());
        fs::create_dir_all(&self.root)?;
        ensure!(
            self.find_metadata(ExportLock::FILE)?.is_none_or(|metadata| metadata.is_file()),
            InvalidBundle,
            "{} is not a file",
            ExportLock::FILE
        );
        let path = self.root.join(ExportLock::FILE);
        let file = File::options().write(true).create(true).truncate(false).open(&path)?;
        let is_locked = match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!(ImportInProgress, "{}", LOCK_CONFLICT_MESSAGE),
            // Some network file systems have no locks.
            locked => locked.is_ok(),
        };
        ensure!(file.metadata()?.len() == 0, ImportInProgress, "{}", LOCK_CONFLICT_MESSAGE);
        Ok(is_locked.then_some(ExportLock { file, path, created_directory }))
    }
}

/// An exclusive lock on a bundle's directory. The operating system releases it if the process is killed.
pub struct ExportLock {
    file: File,
    path: PathBuf,
    /// The bundle's directory, if it was created for this lock.
    created_directory: Option<PathBuf>,
}

impl ExportLock {
    pub const FILE: &str = "export.lock";
}

impl Drop for ExportLock {
    fn drop(&mut self) {
        // The content tells a process that opened the file before its removal that the lock is stale.
        fs::remove_file(&self.path).and_then(|()| self.file.write_all(b"released")).ok();
        self.created_directory.as_ref().map(fs::remove_dir);
    }
}

fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => Ok(None),
        other_result => other_result.map(Some),
    }
}

/// A large bundle in the page cache would evict the pages of a database on the same machine.
fn evict_from_page_cache(_flushed: &File) {
    #[cfg(target_os = "linux")]
    rustix::fs::fadvise(_flushed, 0, None, rustix::fs::Advice::DontNeed).ok();
}

fn join_flush_thread(flush_thread: JoinHandle<Result<()>>) -> Result<()> {
    flush_thread.join().map_err(|_| error!(Internal, "the flush thread panicked"))?
}

fn flush_path(path: &Path) -> Result<()> {
    // Windows cannot open a directory, and flushes only files that are open for writing.
    let is_directory = path.is_dir();
    if is_directory && cfg!(windows) {
        return Ok(());
    }
    let opened = File::options().read(true).write(!is_directory).open(path);
    opened.and_then(|file| file.sync_all()).with_context(|| format!("cannot flush {} to disk", path.display()))
}

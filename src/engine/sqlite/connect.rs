//! One connection to a SQLite file.

use std::{
    fs,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result};
use rusqlite::{OpenFlags, fallible_iterator::FallibleIterator, types::ValueRef};

use super::{DIALECT, catalog, error::classify_error, read, types};
use crate::{
    engine::{BatchSink, ConnectOptions, Dialect, ReadRequest, Session, TextRows},
    error::{bail, ensure},
    runtime::SqlTrace,
    schema::{Catalog, Origin},
};

pub struct Connection {
    pub db: rusqlite::Connection,
    pub path: PathBuf,
    /// A second connection, and the `data_version` that it read before this connection's snapshot began.
    pub version_monitor: Option<(Box<Connection>, u64)>,
    pub temp_table_count: u32,
    /// The tables to analyze before the open transaction commits.
    pub tables_to_analyze: Vec<String>,
    /// Declared after `db`, so that it is dropped once the file is closed.
    _new_file: Option<CreatedFileGuard>,
}

/// A file created for an import. It is removed on drop if nothing was committed to it.
struct CreatedFileGuard(PathBuf);

impl Drop for CreatedFileGuard {
    fn drop(&mut self) {
        if fs::metadata(&self.0).is_ok_and(|file| file.len() == 0) {
            fs::remove_file(&self.0).ok();
        }
    }
}

impl Connection {
    /// Read-only unless `connect_options` is given.
    pub fn open(path: &Path, connect_options: Option<ConnectOptions>) -> Result<Self> {
        Self::open_with_timeout(path, connect_options, connect_options.unwrap_or_default().lock_timeout)
    }

    /// Read-only, and fails immediately if the file is locked.
    pub fn open_without_waiting(path: &Path) -> Result<Self> {
        Self::open_with_timeout(path, None, Duration::ZERO)
    }

    fn open_with_timeout(path: &Path, connect_options: Option<ConnectOptions>, busy_timeout: Duration) -> Result<Self> {
        let open = || -> Result<Self> {
            let exists = path.exists();
            match connect_options {
                _ if exists => {}
                Some(connect_options) => {
                    ensure!(connect_options.create_if_missing, NotFound, "there is no such file"; hint = "import --create creates it")
                }
                None => bail!(NotFound, "there is no such file"),
            }
            let mode = if connect_options.is_some() {
                OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_CREATE
            } else {
                OpenFlags::SQLITE_OPEN_READ_WRITE
            };
            // An absolute path cannot be parsed as a `file:` URI.
            let db = rusqlite::Connection::open_with_flags(
                std::path::absolute(path)?,
                mode | OpenFlags::SQLITE_OPEN_NO_MUTEX,
            )
            .map_err(classify_error)?;
            db.busy_timeout(busy_timeout.min(Duration::from_millis(i32::MAX as u64)))?;
            // A reader opens the file for writing if permitted, to roll back the hot journal of a crashed writer.
            let settings = match connect_options {
                Some(_) => {
                    "PRAGMA foreign_keys = OFF; PRAGMA cache_size = -65536; PRAGMA threads = 4; PRAGMA analysis_limit = 1000"
                }
                None => "PRAGMA query_only = ON",
            };
            let sql = format!("{settings}; SELECT 1 FROM sqlite_schema WHERE 0");
            let _trace = SqlTrace::start(&sql);
            db.execute_batch(&sql).map_err(classify_error)?;
            Ok(Self {
                db,
                path: path.to_owned(),
                version_monitor: None,
                temp_table_count: 0,
                tables_to_analyze: Vec::new(),
                _new_file: (!exists).then(|| CreatedFileGuard(path.to_owned())),
            })
        };
        open().with_context(|| format!("cannot open sqlite:{}", path.display()))
    }
}

/// The same `file_id` on another machine, or on a file that replaced an older one, is another database.
fn compute_fingerprint(path: &Path, file_id: &str) -> Result<String> {
    let created = fs::metadata(path)?.created().ok();
    let identity = format!("{:?} {file_id} {created:?}", whoami::hostname().ok());
    Ok(blake3::hash(identity.as_bytes()).to_hex()[..32].to_owned())
}

/// Returns the same id for every path to a file, including hard links. A device number can change at a reboot, so it
/// is used only if the file has no creation time to distinguish it from the same inode on another file system.
#[cfg(unix)]
fn get_file_id(path: &Path) -> Result<String> {
    use std::os::unix::fs::MetadataExt;
    let metadata = fs::metadata(path)?;
    let device = metadata.created().is_err().then(|| metadata.dev());
    Ok(format!("{device:?} {}", metadata.ino()))
}

#[cfg(not(unix))]
fn get_file_id(path: &Path) -> Result<String> {
    Ok(fs::canonicalize(path)?.display().to_string())
}

impl Session for Connection {
    fn dialect(&self) -> &'static dyn Dialect {
        DIALECT
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        let _trace = SqlTrace::start(sql);
        let previous_change_count = self.db.total_changes();
        self.db.execute_batch(sql).map_err(classify_error)?;
        Ok(if self.db.total_changes() == previous_change_count { 0 } else { self.db.changes() })
    }

    fn execute_all(&mut self, statements: &[String]) -> Result<()> {
        statements.iter().try_for_each(|sql| self.execute(sql).map(drop))?;
        // Outside a transaction, no commit follows the statements that `analyze` returned.
        if self.db.is_autocommit() { self.refresh_statistics() } else { Ok(()) }
    }

    fn query(&mut self, sql: &str) -> Result<TextRows> {
        let _trace = SqlTrace::start(sql);
        let mut statement = self.db.prepare(sql).map_err(classify_error)?;
        let column_count = statement.column_count();
        let to_text = |stored: ValueRef| (stored != ValueRef::Null).then(|| types::to_value(stored).to_string());
        let rows = statement
            .raw_query()
            .map(|row| (0..column_count).map(|column_index| row.get_ref(column_index).map(to_text)).collect());
        rows.collect().map_err(classify_error)
    }

    fn limit_memory(&mut self, bytes: usize) -> Result<()> {
        let kibibytes = (bytes >> 10).clamp(2_000, 65_536);
        self.execute(&format!("PRAGMA cache_size = -{kibibytes}")).map(drop)
    }

    fn read_catalog(&mut self) -> Result<Catalog> {
        catalog::read(self)
    }

    fn get_origin(&mut self) -> Result<Origin> {
        Ok(Origin {
            engine: DIALECT.name().to_owned(),
            version: rusqlite::version().to_owned(),
            address: format!("sqlite:{}", self.path.display()),
            fingerprint: compute_fingerprint(&self.path, &get_file_id(&self.path)?)?,
        })
    }

    /// Bundles of earlier releases identify a file by its canonical path.
    fn get_fingerprints(&mut self) -> Result<Vec<String>> {
        let canonical_path = fs::canonicalize(&self.path)?.display().to_string();
        Ok(vec![self.get_origin()?.fingerprint, compute_fingerprint(&self.path, &canonical_path)?])
    }

    fn read(&mut self, request: &ReadRequest, sink: BatchSink) -> Result<()> {
        read::read_rows(self, request, sink)
    }
}

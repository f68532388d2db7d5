//! Blue/green swap of two SQLite files. A rename would leave open readers on the old file, so the pages of the staging
//! database are copied into the live one in a transaction, after the old pages are saved to a backup file.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use rusqlite::backup::{Backup, StepResult};

use super::{Connection, DIALECT, SqliteDatabase, error::classify_error};
use crate::{
    engine::{ConnectOptions, Database, DatabaseSwap, STAGING_SUFFIX, Session},
    error::{Classify, Diagnostic, ErrorKind, diagnostic, ensure},
};

pub struct SqliteFileSwap {
    live_path: PathBuf,
    staging_path: PathBuf,
    connect_options: ConnectOptions,
    lock_file: Option<fs::File>,
    /// Blocks writers of the live file between `close` and `exchange`, because their rows would be in neither copy.
    live_writer: Option<Connection>,
}

impl SqliteFileSwap {
    pub fn new(live_path: &Path, connect_options: ConnectOptions) -> Result<Self> {
        Connection::open(live_path, None)?;
        let mut name = live_path.file_stem().unwrap_or_default().to_owned();
        name.push(STAGING_SUFFIX);
        let staging_path =
            live_path.with_file_name(name).with_added_extension(live_path.extension().unwrap_or_default());
        Ok(Self { live_path: live_path.to_owned(), staging_path, connect_options, lock_file: None, live_writer: None })
    }

    fn get_auxiliary_path(&self, extension: &str) -> PathBuf {
        self.staging_path.with_added_extension(extension)
    }

    /// Copies the pages of `source_path` in one transaction on `target_path`.
    fn copy_database(&self, source_path: &Path, target_path: &Path) -> Result<()> {
        copy_pages(source_path, &mut Connection::open(target_path, Some(self.connect_options))?, || Ok(()))
    }

    /// Creates `target_path` atomically, with the permissions of the live file.
    fn copy_live_to_new_file(&self, target_path: &Path) -> Result<()> {
        let partial_path = self.get_auxiliary_path("partial");
        fs::File::create(&partial_path)?.set_permissions(fs::metadata(&self.live_path)?.permissions())?;
        self.copy_database(&self.live_path, &partial_path)?;
        Ok(fs::rename(partial_path, target_path)?)
    }

    /// Copies the backup of the old rows into the staging database, once the live file has the new rows.
    fn finish_swap(&self) -> Result<()> {
        self.copy_database(&self.get_auxiliary_path("old"), &self.staging_path)?;
        Ok(fs::remove_file(self.get_auxiliary_path("old"))?)
    }
}

/// `check` runs once `target` is locked, before any page changes.
fn copy_pages(source_path: &Path, target: &mut Connection, check: impl FnOnce() -> Result<()>) -> Result<()> {
    let source = Connection::open(source_path, None)?;
    let message = format!("timed out waiting for a lock on {} or {}", source_path.display(), target.path.display());
    let backup = Backup::new(&source.db, &mut target.db).map_err(classify_error)?;
    ensure!(
        matches!(backup.step(0).map_err(classify_error)?, StepResult::More | StepResult::Done),
        LockTimeout,
        "{message}"
    );
    check()?;
    ensure!(backup.step(-1).map_err(classify_error)? == StepResult::Done, LockTimeout, "{message}");
    Ok(())
}

fn query_values(path: &Path, sql: &str) -> Result<BTreeSet<String>> {
    Ok(Connection::open(path, None)?.query(sql)?.into_iter().flatten().flatten().collect())
}

/// Reads the journal's attempt ids, which differ between the live and the staging database until they are swapped.
fn read_journal_attempts(path: &Path) -> Result<BTreeSet<String>> {
    if query_values(path, "SELECT 1 FROM sqlite_schema WHERE name = '_ibb_journal'")?.is_empty() {
        return Ok(BTreeSet::new());
    }
    query_values(path, "SELECT attempt FROM _ibb_journal")
}

impl DatabaseSwap for SqliteFileSwap {
    fn try_advisory_lock(&mut self) -> Result<bool> {
        let path = self.get_auxiliary_path("lock");
        let file = fs::File::create(&path).with_context(|| format!("cannot write {}", path.display()))?;
        self.lock_file = file.try_lock().is_ok().then_some(file);
        Ok(self.lock_file.is_some())
    }

    fn recover_interrupted_swap(&mut self) -> Result<bool> {
        self.live_writer = None;
        let backup_path = self.get_auxiliary_path("old");
        if !backup_path.exists() {
            return Ok(false);
        }
        if read_journal_attempts(&self.live_path)? == read_journal_attempts(&self.staging_path)? {
            self.finish_swap()?
        } else {
            fs::remove_file(backup_path)?
        }
        Ok(true)
    }

    fn get_live_database(&mut self) -> Result<Box<dyn Database>> {
        Ok(Box::new(SqliteDatabase(self.live_path.clone())))
    }

    fn find_staging_database(&mut self) -> Result<Option<Box<dyn Database>>> {
        Ok(self.staging_path.exists().then(|| Box::new(SqliteDatabase(self.staging_path.clone())) as _))
    }

    fn create_staging_database(&mut self) -> Result<()> {
        self.copy_live_to_new_file(&self.staging_path)
    }

    fn list_object_definitions(&mut self) -> Result<[BTreeSet<String>; 2]> {
        let sql = r"SELECT type || ' ' || name || ': ' || sql FROM sqlite_schema
            WHERE tbl_name NOT LIKE '\_ibb\_%' ESCAPE '\' AND name NOT LIKE 'sqlite\_%' ESCAPE '\'";
        Ok([query_values(&self.live_path, sql)?, query_values(&self.staging_path, sql)?])
    }

    fn find_differences_outside_catalog(&mut self) -> Result<Vec<String>> {
        // An import rebuilds a full-text index whose content is another table.
        let shadow_tables = r#"SELECT owner.name, shadow.name FROM pragma_table_list shadow JOIN main.sqlite_schema owner
            ON owner.type = 'table' AND owner.rootpage = 0 AND substr(shadow.name, 1, length(owner.name) + 1) = owner.name || '_'
            WHERE shadow.schema = 'main' AND shadow.type = 'shadow'
            AND replace(replace(replace(owner.sql, ' ', ''), '"', ''''), 'content=''''', '') NOT LIKE '%content=%'"#;
        let mut connection = Connection::open(&self.live_path, None)?;
        let staging_path = std::path::absolute(&self.staging_path)?;
        let rows = connection.query(shadow_tables)?;
        if !rows.is_empty() {
            connection.execute(&format!(
                "ATTACH {} AS staging",
                DIALECT.format_text_literal(&staging_path.to_string_lossy())
            ))?;
        }
        let mut differences = BTreeSet::new();
        for row in rows {
            let [Some(owner), Some(shadow)] = &row[..] else { continue };
            let table = DIALECT.quote_identifier(shadow);
            let has_extra_rows = |left_schema, right_schema| {
                format!("EXISTS (SELECT * FROM {left_schema}.{table} EXCEPT SELECT * FROM {right_schema}.{table})")
            };
            let query =
                format!("SELECT {} OR {}", has_extra_rows("main", "staging"), has_extra_rows("staging", "main"));
            if connection.query_count(&query)? == 1 {
                differences.insert(format!("the virtual table {owner}"));
            }
        }
        Ok(differences.into_iter().collect())
    }

    fn check_preconditions(&mut self) -> Result<Vec<Diagnostic>> {
        let check_writable = |path: &PathBuf| {
            let error = fs::File::options().write(true).open(path).err()?;
            Some(diagnostic!(IoError, "cannot write {}: {error}", path.display()))
        };
        Ok([&self.live_path, &self.staging_path].into_iter().filter_map(check_writable).collect())
    }

    fn block_connections(&mut self) -> Result<()> {
        let mut writer = Connection::open(&self.live_path, Some(self.connect_options))?;
        writer.execute("BEGIN IMMEDIATE")?;
        self.live_writer = Some(writer);
        self.copy_live_to_new_file(&self.get_auxiliary_path("old"))
    }

    fn swap_databases(&mut self) -> Result<()> {
        let mut writer =
            self.live_writer.take().context_as(ErrorKind::Internal, "the live file was not locked before the swap")?;
        // A backup cannot start inside a transaction. With a rollback journal, exclusive mode keeps the lock past its end.
        // WAL mode cannot, but it lets a second connection see whether anyone committed in between.
        let is_wal = writer.query("PRAGMA journal_mode")? == [[Some("wal".to_owned())]];
        let mut observer = Connection::open(&self.live_path, None)?;
        let version = observer.query_count("PRAGMA data_version")?;
        writer.execute(if is_wal { "ROLLBACK" } else { "PRAGMA locking_mode = EXCLUSIVE; ROLLBACK" })?;
        copy_pages(&self.staging_path, &mut writer, || {
            ensure!(
                !is_wal || observer.query_count("PRAGMA data_version")? == version,
                ConcurrentChange,
                "{} was written to during the swap",
                self.live_path.display()
            );
            Ok(())
        })?;
        drop(writer);
        crate::runtime::failpoint::trigger_failpoint("swap-copied")?;
        self.finish_swap()
    }
}

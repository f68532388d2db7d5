//! A worker's connection to a target. It connects lazily, and reconnects after a transient error.

use std::{
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::notes::SharedNotes;
use crate::{
    engine::{ConnectOptions, Database, Target},
    error::{DatabaseErrorKind, bail},
    runtime::{self, Progress},
};

/// The delay before each retry, in milliseconds. The total exceeds a server's restart time.
pub const RETRY_BACKOFF_MS: [u64; 7] = [100, 500, 1_000, 2_000, 4_000, 8_000, 15_000];
/// Statements or steps per transaction. Balances the number of round trips against the number of locks held.
pub const STATEMENT_BATCH_SIZE: usize = 100;
/// Gives the server time to detect a killed process and release its lock.
const ADVISORY_LOCK_TIMEOUT: Duration = Duration::from_secs(3);
const LOCK_WARNING_DELAY: Duration = Duration::from_secs(2);

pub struct TargetConnection<'a> {
    pub database: &'a dyn Database,
    connect_options: ConnectOptions,
    progress: &'a dyn Progress,
    session: Option<Box<dyn Target>>,
    has_import_lock: bool,
    /// Whether one open transaction spans all operations.
    in_outer_transaction: bool,
    was_lost: bool,
    /// The tag of the latest session, which the server may keep after the connection is lost.
    session_tag: Option<u32>,
    /// The budget for the caches of an embedded engine.
    cache_bytes: Option<usize>,
    pub notes: SharedNotes,
}

impl<'a> TargetConnection<'a> {
    pub fn new(database: &'a dyn Database, connect_options: ConnectOptions, progress: &'a dyn Progress) -> Self {
        Self {
            database,
            connect_options,
            progress,
            session: None,
            has_import_lock: false,
            in_outer_transaction: false,
            was_lost: false,
            session_tag: None,
            cache_bytes: None,
            notes: SharedNotes::default(),
        }
    }

    pub fn with_cache_limit(self, bytes: usize) -> Self {
        Self { cache_bytes: Some(bytes), ..self }
    }

    /// Opens up to `connection_count` more connections, or fewer if the server rejects some.
    pub fn open_worker_connections(&self, connection_count: usize) -> Vec<Self> {
        let database = self.database;
        let connect_options = self.connect_options;
        let progress = self.progress;
        let open = |(): &()| {
            let mut connection = Self::new(database, connect_options, progress);
            Ok(connection.get().map(drop).map(|()| connection))
        };
        let mut connections = Vec::new();
        let mut last_error = None;
        for result in runtime::map_on_threads(connection_count, &vec![(); connection_count], open).into_iter().flatten()
        {
            match result {
                Ok(connection) => connections.push(connection),
                Err(error) => last_error = Some(error),
            }
        }
        if let Some(error) = last_error {
            let note = format!(
                "--jobs was reduced from {} to {}, because the server refused more connections: {}",
                connection_count + 1,
                connections.len() + 1,
                error.root_cause()
            );
            progress.report_note(&format!("{}: {note}", database.get_redacted_url()));
            self.notes.add(note);
        }
        connections
    }

    pub fn get(&mut self) -> Result<&mut dyn Target> {
        let connection = match self.session.take() {
            Some(connection) => connection,
            None => self.connect()?,
        };
        Ok(&mut **self.session.insert(connection))
    }

    fn connect(&mut self) -> Result<Box<dyn Target>> {
        let mut connection = self.database.connect_target(self.connect_options)?;
        // A server that has not detected the disconnect keeps the stale session and its locks.
        if let Some(stale_tag) = self.session_tag {
            ignore_unless_transient(connection.terminate_session(stale_tag))?;
        }
        let tag = uuid::Uuid::new_v4().as_fields().0;
        self.session_tag = Some(tag);
        ignore_unless_transient(connection.tag_session(tag))?;
        if let Some(bytes) = self.cache_bytes {
            connection.limit_memory(bytes)?;
        }
        // The result is ignored. If a stale session of this run holds the lock, it still excludes other runs; if
        // another run holds it, the journal's fencing token stops this one.
        if self.has_import_lock {
            wait_for_import_lock(&mut *connection)?;
        }
        Ok(connection)
    }

    fn disconnect(&mut self) {
        self.session = None;
        self.was_lost = true;
    }

    /// Drops the connection, its transaction and the import lock, so that the import can restart.
    pub fn reset(&mut self) {
        self.session = None;
        self.in_outer_transaction = false;
        self.has_import_lock = false;
    }

    /// Acquires the advisory lock that excludes every other ibb process from the database.
    pub fn acquire_import_lock(&mut self) -> Result<()> {
        self.has_import_lock = wait_for_import_lock(self.get()?)?;
        if !self.has_import_lock {
            bail!(
                ImportInProgress,
                "cannot acquire the import lock within {} s: another ibb holds it, or the server still has the session \
                 of one that was killed or disconnected{}",
                ADVISORY_LOCK_TIMEOUT.as_secs(),
                self.describe_import_sessions()
            );
        }
        Ok(())
    }

    /// Lists the sessions of other imports, with the SQL that terminates them. Empty if there are none.
    pub fn describe_import_sessions(&mut self) -> String {
        let sessions = self.get().and_then(|target| target.list_import_sessions()).unwrap_or_default();
        if sessions.is_empty() {
            return String::new();
        }
        let lines = sessions.iter().map(|session| format!("\n  {}: {};", session.description, session.kill_command));
        format!(". If that import is no longer running, end its sessions and try again:{}", String::from_iter(lines))
    }

    /// Whether the server may have restarted since the first connect.
    pub fn was_lost(&self) -> bool {
        self.was_lost
    }

    pub fn is_in_outer_transaction(&self) -> bool {
        self.in_outer_transaction
    }

    /// Begins a transaction that spans all operations until `commit_outer_transaction`.
    pub fn begin_outer_transaction(&mut self) -> Result<()> {
        if !self.in_outer_transaction {
            self.run_with_lock_monitor(true, |connection| connection.get()?.begin())?;
            self.in_outer_transaction = true;
        }
        Ok(())
    }

    pub fn commit_outer_transaction(&mut self) -> Result<()> {
        if self.in_outer_transaction {
            self.get()?.commit()?;
            self.in_outer_transaction = false;
        }
        Ok(())
    }

    /// Rolls back the transaction that `begin_outer_transaction` began.
    pub fn rollback_outer_transaction(&mut self) -> Result<()> {
        self.in_outer_transaction = false;
        self.get()?.rollback()
    }

    /// Runs `operation` in a new transaction, or in the outer transaction if one is open.
    pub fn run_transaction<T>(&mut self, operation: impl FnOnce(&mut dyn Target) -> Result<T>) -> Result<T> {
        let in_outer_transaction = self.in_outer_transaction;
        let target = self.get()?;
        if in_outer_transaction {
            return operation(target);
        }
        let result = target.begin().and_then(|()| operation(target)).and_then(|value| target.commit().map(|()| value));
        // After a transient error, the connection may not respond to a rollback either.
        if let Err(error) = &result
            && (DatabaseErrorKind::from_error(error) == DatabaseErrorKind::Transient || target.rollback().is_err())
        {
            self.disconnect();
        }
        result
    }

    /// Retries on transient errors. `operation` may run again after it committed, if the response to the commit was lost.
    pub fn retry_transaction<T>(&mut self, mut operation: impl FnMut(&mut dyn Target) -> Result<T>) -> Result<T> {
        self.retry_on_transient_error(|connection| connection.run_transaction(&mut operation))
    }

    /// Retries on transient errors, so `operation` must be idempotent.
    pub fn retry_idempotent<T>(&mut self, mut operation: impl FnMut(&mut dyn Target) -> Result<T>) -> Result<T> {
        self.retry_on_transient_error(|connection| operation(connection.get()?))
    }

    fn retry_on_transient_error<T>(&mut self, mut operation: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        for backoff_ms in RETRY_BACKOFF_MS {
            match operation(self) {
                Err(error)
                    if !self.in_outer_transaction
                        && DatabaseErrorKind::from_error(&error) == DatabaseErrorKind::Transient =>
                {
                    self.progress
                        .report_note(&format!("{}: trying again after: {error:#}", self.database.get_redacted_url()));
                    self.disconnect();
                    thread::sleep(Duration::from_millis(backoff_ms));
                }
                result => return result,
            }
        }
        operation(self)
    }

    /// Runs `operation`, which acquires locks. If it is slow or times out, reports the sessions that hold locks.
    pub fn with_lock_diagnostics<T>(&mut self, operation: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.run_with_lock_monitor(false, operation)
    }

    fn run_with_lock_monitor<T>(
        &mut self,
        always_warns: bool,
        operation: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let database = self.database;
        let progress = self.progress;
        // The blocked connection cannot run the query, and on a single-writer engine no other connection can.
        let describe_blockers = || {
            let query_blockers = || database.connect_target(ConnectOptions::default())?.list_blocking_sessions();
            let blockers =
                if database.dialect().get_capabilities().single_writer { Ok(Vec::new()) } else { query_blockers() };
            blockers.unwrap_or_default().iter().map(|blocker| format!("; {blocker}")).collect::<String>()
        };
        let (finished_sender, finished_receiver) = mpsc::channel::<()>();
        let result = thread::scope(|scope| {
            scope.spawn(move || {
                if finished_receiver.recv_timeout(LOCK_WARNING_DELAY) == Err(mpsc::RecvTimeoutError::Timeout) {
                    let blocker_list = describe_blockers();
                    if always_warns || !blocker_list.is_empty() {
                        progress.report_note(&format!(
                            "{}: may be waiting for a lock{blocker_list}",
                            database.get_redacted_url()
                        ));
                    }
                }
            });
            let result = operation(self);
            drop(finished_sender);
            result
        });
        result.map_err(|error| match DatabaseErrorKind::from_error(&error) {
            DatabaseErrorKind::LockTimeout => {
                error.context(format!("timed out waiting for a lock (see --lock-timeout){}", describe_blockers()))
            }
            _ => error,
        })
    }
}

/// `false` if another session holds the lock throughout the timeout.
fn wait_for_import_lock(target: &mut dyn Target) -> Result<bool> {
    let started = Instant::now();
    while !target.try_advisory_lock()? {
        if started.elapsed() >= ADVISORY_LOCK_TIMEOUT {
            return Ok(false);
        }
        thread::sleep(Duration::from_millis(100));
    }
    Ok(true)
}

/// For optional statements, which the server or the role's privileges may not allow.
fn ignore_unless_transient(result: Result<()>) -> Result<()> {
    result.or_else(|error| {
        if DatabaseErrorKind::from_error(&error) == DatabaseErrorKind::Transient { Err(error) } else { Ok(()) }
    })
}

//! One SQL Server connection, driven from the thread that owns it.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use mssql_tds::{connection::tds_client::TdsClient, core::CancelHandle};
use tokio::{runtime::Runtime, time::timeout};

use super::{
    DIALECT, MssqlConnectionString,
    error::classify_error,
    read_plan::ReadPlan,
    snapshot::DatabaseSnapshot,
    watchdog::Watchdog,
    wire::{self, TextResultSet},
};
use crate::{
    engine::{ConnectOptions, Session},
    error::{DatabaseError, DatabaseErrorKind, bail, ensure},
};

/// The application name of a writing connection. The write-blocking trigger exempts only this name.
pub const IMPORT_APPLICATION_NAME: &str = "ibb import";

/// Indexed views, filtered indexes and indexed computed columns reject changes under any other ANSI settings.
const SESSION_SETTINGS: &str = "SET ANSI_NULLS ON; SET ANSI_PADDING ON; SET ANSI_WARNINGS ON; SET ARITHABORT ON;
    SET CONCAT_NULL_YIELDS_NULL ON; SET QUOTED_IDENTIFIER ON; SET NUMERIC_ROUNDABORT OFF; SET IMPLICIT_TRANSACTIONS OFF;
    SET XACT_ABORT OFF; SET NOCOUNT OFF; SET TEXTSIZE 2147483647; SET TRANSACTION ISOLATION LEVEL READ COMMITTED";

pub struct Connection {
    pub client: TdsClient,
    pub runtime: Runtime,
    pub watchdog: Watchdog,
    pub connection_string: MssqlConnectionString,
    pub transaction: TransactionState,
    /// The server has `ALTER INDEX` and `UPDATE STATISTICS`. Known only to a writing connection.
    pub supports_index_maintenance: bool,
    /// The statements that make another connection read the same snapshot; `None` if it cannot be shared.
    pub snapshot_join_sql: Option<Vec<String>>,
    /// Set under `--consistency none`, where tables may change between the reads of different connections.
    pub has_no_snapshot: bool,
    pub read_plan: Arc<ReadPlan>,
    /// An expression that is 0 while the session exists whose table locks this reader relies on.
    pub lock_holder_test: Option<String>,
    pub snapshot: Option<Arc<DatabaseSnapshot>>,
    pub cancel_handle: Option<Arc<CancelHandle>>,
    pub temp_table_count: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub enum TransactionState {
    None,
    Open,
    /// An error ended the transaction. Further statements would autocommit, so only `rollback` is allowed.
    Failed,
}

impl Connection {
    /// Opens a reading connection, or a writing one if `connect_options` is given.
    pub fn open(connection_string: &MssqlConnectionString, connect_options: Option<ConnectOptions>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let login = connection_string.build_client_context(if connect_options.is_some() {
            IMPORT_APPLICATION_NAME
        } else {
            "ibb export"
        })?;
        let lock_timeout =
            connect_options.map_or(Duration::from_secs(60), |connect_options| connect_options.lock_timeout);
        let settings =
            format!("{SESSION_SETTINGS}; SET LOCK_TIMEOUT {}", lock_timeout.as_millis().min(i32::MAX as u128));
        let connect = async {
            let mut client = wire::log_in(connection_string, login).await.map_err(classify_error)?;
            // No watchdog monitors these statements.
            let initialize = async {
                wire::query_result_sets(&mut client, &settings).await?;
                Watchdog::new(connection_string, &mut client).await
            };
            let watchdog = timeout(connection_string.get_login_timeout()?, initialize).await.map_err(|_| {
                DatabaseError::build_error(
                    DatabaseErrorKind::Transient,
                    "the server did not answer within connect_timeout after the login",
                )
            })??;
            anyhow::Ok((client, watchdog))
        };
        let (client, watchdog) =
            runtime.block_on(Box::pin(connect)).with_context(|| format!("cannot connect to {connection_string}"))?;
        let mut connection = Self {
            client,
            runtime,
            watchdog,
            connection_string: connection_string.clone(),
            transaction: TransactionState::None,
            supports_index_maintenance: false,
            snapshot_join_sql: None,
            has_no_snapshot: false,
            read_plan: Arc::default(),
            lock_holder_test: None,
            snapshot: None,
            cancel_handle: None,
            temp_table_count: 0,
        };
        connection.supports_index_maintenance = connect_options.is_some()
            && connection.execute("IF 1 = 0 BEGIN ALTER INDEX ALL ON t REBUILD; UPDATE STATISTICS t END").is_ok();
        Ok(connection)
    }

    /// Runs a batch and passes each result set to `read`. Returns the outputs of `read`, and the row count of the
    /// last counted statement.
    pub fn run_batch<T>(
        &mut self,
        sql: &str,
        read: impl AsyncFnMut(&mut TdsClient) -> Result<T>,
    ) -> Result<(Vec<T>, u64)> {
        if self.client.is_connection_dead() {
            return Err(DatabaseError::build_error(DatabaseErrorKind::Transient, "the connection was lost"));
        }
        ensure!(self.transaction != TransactionState::Failed, ServerError, "the transaction has been rolled back");
        let request = wire::run_batch(&mut self.client, sql, self.cancel_handle.as_deref(), read);
        let outcome = self.runtime.block_on(self.watchdog.monitor(Box::pin(request)));
        self.finish_request(outcome)
    }

    /// Takes the output of [`Watchdog::monitor`], and restores the connection's state after an error.
    pub fn finish_request<T>(&mut self, outcome: Result<Result<T>>) -> Result<T> {
        if outcome.is_err() {
            self.client.mark_connection_dead();
        }
        outcome.flatten().inspect_err(|_| self.recover_from_error())
    }

    /// After an error, cancels the statement and updates `transaction` from `XACT_STATE()`.
    fn recover_from_error(&mut self) {
        if !self.client.is_connection_dead() && self.runtime.block_on(Box::pin(self.client.cancel_query(10))).is_err() {
            self.client.mark_connection_dead();
        }
        if self.transaction == TransactionState::Open {
            self.transaction = TransactionState::None;
            let is_committable = self.query_count("SELECT XACT_STATE()").is_ok_and(|state| state == 1);
            self.transaction = if is_committable { TransactionState::Open } else { TransactionState::Failed };
        }
    }

    pub fn query_result_sets(&mut self, sql: &str) -> Result<Vec<TextResultSet>> {
        Ok(self.run_batch(sql, wire::read_result_set)?.0)
    }

    /// The first value of a query's result, unless it is NULL.
    pub fn query_scalar(&mut self, sql: &str) -> Result<Option<String>> {
        Ok(self.query(sql)?.into_iter().flatten().next().flatten())
    }

    /// Acquires the application lock `name` in the current database until the connection closes. Returns `false` if
    /// another session holds it.
    pub fn try_application_lock(&mut self, name: &str) -> Result<bool> {
        // Babelfish raises an error for a lock that is already held, so test it first.
        let name = DIALECT.format_text_literal(name);
        let status = self.query_scalar(&format!(
            "DECLARE @status int; SET @status = -1; IF APPLOCK_TEST('public', {name}, 'Exclusive', 'Session') = 1
EXEC @status = sp_getapplock {name}, 'Exclusive', 'Session', 0; SELECT @status"
        ))?;
        match status.as_deref() {
            Some("0" | "1") => Ok(true),
            Some("-1") => Ok(false),
            unexpected_status => {
                bail!(ServerError, "sp_getapplock failed with status {}", unexpected_status.unwrap_or("NULL"))
            }
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A snapshot cannot be dropped while a session is in it, and the server is slow to notice a closed socket.
        if self.snapshot.is_some() {
            self.cancel_handle = None;
            self.execute(&format!("USE {}", DIALECT.quote_identifier(&self.connection_string.database))).ok();
        }
    }
}

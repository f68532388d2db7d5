//! Distinguishes a stalled connection from a long statement, by observing its session from a second connection.
//!
//! Each session holds an application lock with a random name, so any login can see that it has ended. Only a login
//! with `VIEW SERVER STATE` can see that it is idle.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
    time::Duration,
};

use anyhow::Result;
use mssql_tds::{connection::tds_client::TdsClient, error::Error};
use tokio::time::timeout;

use super::{DIALECT, MssqlConnectionString, system_views::SystemViews, wire};
use crate::engine::watchdog::{self, Observation, SessionProbe};

/// The scope of an application lock.
const LOCK_SCOPE: &str = "SERVERPROPERTY('ServerName') AS server_name, DB_ID() AS database_id";

pub struct ServerSession {
    id: u32,
    /// The name of the application lock that it holds, as a literal.
    lock_name: String,
    server_name: String,
    database_id: String,
    /// One listener may balance connections over many read-only replicas, which report the same server name.
    is_writable: bool,
}

pub struct Watchdog {
    connection_string: MssqlConnectionString,
    /// `None` if the server refused the application lock.
    pub session: Option<ServerSession>,
    stall_timeout: Option<Duration>,
    login_timeout: Duration,
    wake_count: Arc<AtomicU64>,
}

/// The driver does not expose its socket, but wakes a request only when the socket is ready.
struct CountingWaker {
    wake_count: Arc<AtomicU64>,
    inner: Waker,
}

impl Wake for CountingWaker {
    fn wake(self: Arc<Self>) {
        self.wake_count.fetch_add(1, Relaxed);
        self.inner.wake_by_ref();
    }
}

impl ServerSession {
    async fn register(client: &mut TdsClient) -> Option<Self> {
        let lock_name = DIALECT.format_text_literal(&format!("ibb session {}", uuid::Uuid::new_v4()));
        let sql = format!(
            "DECLARE @status int; EXEC @status = sp_getapplock {lock_name}, 'Exclusive', 'Session', 0;
            SELECT 'session' AS label, @status AS status, @@SPID AS session_id, {LOCK_SCOPE},
                DATABASEPROPERTYEX(DB_NAME(), 'Updateability') AS updateability"
        );
        let views = SystemViews::from_result_sets(wire::query_result_sets(client, &sql).await.ok()?);
        let row = views.get_rows("session").first().filter(|row| row.get("status") == Some("0"))?;
        Some(Self {
            id: row.parse("session_id")?,
            lock_name,
            server_name: row.get_text("server_name").to_owned(),
            database_id: row.get_text("database_id").to_owned(),
            is_writable: row.get_text("updateability") != "READ_ONLY",
        })
    }

    /// An expression that is 0 in another session of the database while this one exists, else 1.
    pub fn build_lock_test(&self) -> String {
        format!("APPLOCK_TEST('public', {}, 'Exclusive', 'Session')", self.lock_name)
    }

    pub fn build_release_sql(&self) -> String {
        format!("EXEC sp_releaseapplock {}, 'Session'", self.lock_name)
    }

    async fn observe(&self, client: &mut TdsClient, min_wait_time: Duration) -> Result<Observation> {
        let lock_query = format!("{} AS is_free, {LOCK_SCOPE}", self.build_lock_test());
        let state_query =
            format!("status, last_request_end_time FROM sys.dm_exec_sessions WHERE session_id = {}", self.id);
        let request_query =
            format!("wait_type, wait_time, start_time FROM sys.dm_exec_requests WHERE session_id = {}", self.id);
        let queries = [
            ("session_lock", "", lock_query.as_str()),
            ("session_state", "", &state_query),
            ("session_request", "sys.dm_exec_requests", &request_query),
        ];
        let views =
            SystemViews::from_result_sets(wire::query_result_sets(client, &SystemViews::build_batch(&queries)).await?);
        let Some(lock) = views.get_rows("session_lock").first() else { return Ok(Observation::NoEvidence) };
        if !lock.is_false("is_free") {
            let is_same_scope =
                lock.get_text("server_name") == self.server_name && lock.get_text("database_id") == self.database_id;
            let has_exited = lock.is_true("is_free") && is_same_scope && self.is_writable;
            return Ok(if has_exited { Observation::Exited } else { Observation::NoEvidence });
        }
        if let Some(request) = views.get_rows("session_request").first() {
            // A slow link also causes this wait, but in many short periods.
            let is_waiting = request.get_text("wait_type") == "ASYNC_NETWORK_IO"
                && request.parse("wait_time").is_some_and(|millis| Duration::from_millis(millis) >= min_wait_time);
            let summary = request.get_text("start_time").to_owned();
            return Ok(if is_waiting { Observation::WaitingForClient(summary) } else { Observation::NoEvidence });
        }
        let Some(state) = views.get_rows("session_state").first() else { return Ok(Observation::NoEvidence) };
        // Babelfish reports PostgreSQL's states.
        let status = state.get_text("status").to_lowercase();
        let is_idle = status == "sleeping" || status.starts_with("idle");
        let summary = state.get_text("last_request_end_time").to_owned();
        Ok(if is_idle { Observation::WaitingForClient(summary) } else { Observation::NoEvidence })
    }
}

impl Watchdog {
    pub async fn new(connection_string: &MssqlConnectionString, client: &mut TdsClient) -> Result<Self> {
        Ok(Self {
            connection_string: connection_string.clone(),
            session: ServerSession::register(client).await,
            stall_timeout: connection_string.get_stall_timeout()?,
            login_timeout: connection_string.get_login_timeout()?,
            wake_count: Arc::default(),
        })
    }

    /// Awaits `request`, or fails if its connection stalls.
    pub async fn monitor<T>(&self, request: impl Future<Output = T>) -> Result<T> {
        let Some(stall_timeout) = self.stall_timeout else { return Ok(request.await) };
        let inner = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        let waker = Waker::from(Arc::new(CountingWaker { wake_count: self.wake_count.clone(), inner }));
        let mut request = pin!(request);
        tokio::select! {
            biased;
            output = poll_fn(|_| request.as_mut().poll(&mut Context::from_waker(&waker))) => Ok(output),
            error = watchdog::wait_for_stall(self, stall_timeout) => Err(error),
        }
    }

    /// Opens the monitoring connection. On failure, returns the observation that the failure implies.
    async fn connect(&self) -> Result<TdsClient, Observation> {
        let login = self.connection_string.build_client_context("ibb watchdog").map_err(|_| Observation::NoEvidence)?;
        match timeout(self.login_timeout, wire::log_in(&self.connection_string, login)).await {
            Ok(Ok(client)) => Ok(client),
            Err(_) | Ok(Err(Error::TimeoutError(_))) => Err(Observation::Unreachable),
            // A rejected login, as by a database in single-user mode, is no evidence about the session.
            Ok(Err(_)) => Err(Observation::NoEvidence),
        }
    }
}

impl SessionProbe for Watchdog {
    fn describe_session(&self) -> String {
        self.session.as_ref().map_or("the session".to_owned(), |session| format!("session {}", session.id))
    }

    fn get_transfer_count(&self) -> u64 {
        self.wake_count.load(Relaxed)
    }

    async fn observe_session(&self) -> Observation {
        let mut client = match self.connect().await {
            Ok(client) => client,
            Err(observation) => return observation,
        };
        let Some(session) = &self.session else { return Observation::NoEvidence };
        let min_wait_time = self.stall_timeout.unwrap_or_default() / 2;
        let observation = timeout(self.login_timeout, session.observe(&mut client, min_wait_time)).await;
        observation.ok().and_then(Result::ok).unwrap_or(Observation::NoEvidence)
    }

    async fn terminate_session(&self) -> bool {
        let Some(session) = &self.session else { return false };
        let Ok(mut client) = self.connect().await else { return false };
        // The server reuses the id of a session that has ended.
        let sql = format!("IF {} = 0 KILL {}", session.build_lock_test(), session.id);
        timeout(self.login_timeout, wire::query_result_sets(&mut client, &sql)).await.is_ok_and(|result| result.is_ok())
    }
}

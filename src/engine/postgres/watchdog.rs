//! Inspects the backend of a stalled connection, through a second connection.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use tokio::time::timeout;

use super::{
    PostgresConnectionString,
    copy_coalescing::SocketActivity,
    login::{log_in, query_first_row},
};
use crate::{
    engine::watchdog::{Observation, SessionProbe},
    error::{Classify, ErrorKind},
};

/// A busy server may be slow to accept a connection, however short `stall_timeout` is.
const MIN_PROBE_TIMEOUT: Duration = Duration::from_secs(5);

/// Identifies a server process. Times are seconds since the epoch.
pub struct Backend {
    pub pid: i32,
    /// A process that started later has merely reused the pid.
    pub login_time: f64,
    pub server_start_time: f64,
    pub is_on_standby: bool,
    pub has_copy_progress: bool,
}

pub struct BackendWatchdog {
    pub connection_string: PostgresConnectionString,
    pub backend: Backend,
    pub activity: Arc<SocketActivity>,
    pub timeout: Duration,
}

impl SessionProbe for BackendWatchdog {
    fn describe_session(&self) -> String {
        format!("backend {}", self.backend.pid)
    }

    fn get_transfer_count(&self) -> u64 {
        self.activity.transfer_count.load(Relaxed)
    }

    async fn observe_session(&self) -> Observation {
        match timeout(self.get_probe_timeout(), log_in(&self.connection_string)).await {
            Err(_) => Observation::Unreachable,
            // A rejected connection, such as for too many clients, is no evidence about the backend.
            Ok(Err(_)) => Observation::NoEvidence,
            Ok(Ok(login)) => {
                let observation = timeout(self.get_probe_timeout(), self.query_backend(&login.client)).await;
                observation.ok().and_then(Result::ok).unwrap_or(Observation::NoEvidence)
            }
        }
    }

    async fn terminate_session(&self) -> bool {
        let terminate = async {
            let login = log_in(&self.connection_string).await?;
            let sql = format!(
                "SET ROLE NONE; SELECT pg_catalog.pg_terminate_backend(pid) FROM pg_catalog.pg_stat_activity WHERE {}",
                self.build_backend_condition()
            );
            query_first_row(&login.client, &sql).await
        };
        matches!(timeout(self.get_probe_timeout(), terminate).await, Ok(Ok(_)))
    }
}

impl BackendWatchdog {
    fn get_probe_timeout(&self) -> Duration {
        self.timeout.max(MIN_PROBE_TIMEOUT)
    }

    async fn query_backend(&self, client: &tokio_postgres::Client) -> Result<Observation> {
        let Backend { pid, server_start_time, is_on_standby, has_copy_progress, .. } = self.backend;
        let copied_bytes = if has_copy_progress {
            format!("(SELECT bytes_processed FROM pg_catalog.pg_stat_progress_copy WHERE pid = {pid})")
        } else {
            "NULL".to_owned()
        };
        let sql = format!(
            "SET ROLE NONE;
             SELECT pg_catalog.abs(pg_catalog.date_part('epoch', pg_catalog.pg_postmaster_start_time()) - {server_start_time}) < 0.002,
                pg_catalog.pg_is_in_recovery(), pid, wait_event_type, pg_catalog.concat(wait_event, state_change, {copied_bytes})
             FROM (SELECT) AS one LEFT JOIN pg_catalog.pg_stat_activity ON {}",
            self.build_backend_condition()
        );
        let row = query_first_row(client, &sql).await?.unwrap_or_default();
        let [is_same_server, is_standby, backend_pid, wait_type, summary] =
            row.as_array().context_as(ErrorKind::ProtocolError, "the server returned no backend state")?;
        Ok(if is_same_server != "t" {
            // One host name may resolve to many standbys, but another primary means a restart or a failover.
            if is_on_standby || is_standby == "t" { Observation::NoEvidence } else { Observation::Exited }
        } else if backend_pid.is_empty() {
            Observation::Exited
        } else if wait_type == "Client" {
            Observation::WaitingForClient(summary.clone())
        } else {
            Observation::NoEvidence
        })
    }

    /// For `pg_stat_activity`, which shows `backend_start` only for the role's own sessions.
    fn build_backend_condition(&self) -> String {
        let Backend { pid, login_time, .. } = self.backend;
        format!("pid = {pid} AND (pg_catalog.date_part('epoch', backend_start) > {login_time} + 1) IS NOT TRUE")
    }
}

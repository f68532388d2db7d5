//! Runs a connection's futures on the calling thread, and closes the connection.

use std::time::Duration;

use anyhow::Result;
use tokio::{runtime::Runtime, task::JoinHandle};

use super::{login::ConnectionTask, watchdog::BackendWatchdog};
use crate::engine::watchdog;

/// Polls the connection task, and closes it on drop. The server logs an error if it gets no Terminate message.
pub struct ConnectionDriver {
    runtime: Runtime,
    task: ConnectionTask,
    watchdog: Option<BackendWatchdog>,
    /// If set, dropping does not wait for the pending result rows.
    pub has_unread_rows: bool,
}

impl ConnectionDriver {
    pub fn new(runtime: Runtime, task: ConnectionTask, watchdog: Option<BackendWatchdog>) -> Self {
        Self { runtime, task, watchdog, has_unread_rows: false }
    }

    /// Blocks until `request` completes or the connection stalls. After a stall, every request fails at once.
    pub fn run<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(watchdog) = &self.watchdog else { return self.runtime.block_on(request) };
        self.runtime.block_on(async {
            tokio::select! {
                biased;
                result = request => result,
                error = watchdog::wait_for_stall(watchdog, watchdog.timeout) => {
                    self.task.abort();
                    Err(error)
                }
            }
        })
    }

    /// `request` makes progress only during `run`.
    pub fn spawn<T: Send + 'static>(&self, request: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        self.runtime.spawn(request)
    }
}

impl Drop for ConnectionDriver {
    fn drop(&mut self) {
        // The driver first waits for pending responses, such as to the Close message of a prepared statement.
        if !self.has_unread_rows {
            self.runtime.block_on(async { tokio::time::timeout(Duration::from_secs(1), &mut self.task).await.ok() });
        }
    }
}

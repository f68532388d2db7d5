//! Detects a connection that has stopped carrying data although TCP reports no error, as behind a stuck proxy.
//!
//! An idle socket is inconclusive, since a statement may run or wait for a lock for hours. A second connection
//! therefore queries the session's state: the connection has stalled if both ends wait for each other.

use std::time::Duration;

use tokio::time::sleep;

use crate::error::{DatabaseError, DatabaseErrorKind};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(20);
/// The timeout is divided into this many intervals. The first probe follows the second.
const INTERVAL_COUNT: u32 = 4;
/// The number of consecutive equal observations, with no traffic between them, that proves a stall.
const OBSERVATION_COUNT: u32 = 3;
/// The longest delay between the probes of a long statement, in intervals.
const MAX_PROBE_DELAY: u32 = 12;

#[derive(PartialEq)]
pub enum Observation {
    /// The session is executing or waiting for a lock, or its state cannot be read.
    NoEvidence,
    /// With a summary that changes whenever the session receives or sends something.
    WaitingForClient(String),
    Exited,
    /// A new connection gets no answer either.
    Unreachable,
}

/// The engine's view of one monitored connection.
pub trait SessionProbe {
    /// The server's name for the session, such as `backend 123`.
    fn describe_session(&self) -> String;

    /// Changes whenever the monitored connection transfers data.
    fn get_transfer_count(&self) -> u64;

    /// Reads the session's state on a new connection.
    fn observe_session(&self) -> impl Future<Output = Observation>;

    /// Ends the session from a new connection, so that its locks are released. Returns whether that succeeded.
    fn terminate_session(&self) -> impl Future<Output = bool>;
}

/// Returns only if the connection has stalled, with a transient error.
pub async fn wait_for_stall(probe: &impl SessionProbe, timeout: Duration) -> anyhow::Error {
    let observation = loop {
        if let Some(observation) = observe_while_silent(probe, timeout).await {
            break observation;
        }
    };
    let outcome = match observation {
        Observation::Exited => "has exited",
        Observation::NoEvidence | Observation::Unreachable => "cannot be reached on a new connection either",
        Observation::WaitingForClient(_) if Box::pin(probe.terminate_session()).await => {
            "was waiting for the client, and has been terminated"
        }
        Observation::WaitingForClient(_) => "is waiting for the client, and could not be terminated",
    };
    let seconds = timeout.as_secs();
    let session = probe.describe_session();
    let message =
        format!("the connection stalled: no data moved for stall_timeout ({seconds} s), and {session} {outcome}");
    DatabaseError::build_error(DatabaseErrorKind::Transient, message)
}

/// The observation that proves a stall, or `None` once the connection has transferred data.
async fn observe_while_silent(probe: &impl SessionProbe, timeout: Duration) -> Option<Observation> {
    let transfer_count = probe.get_transfer_count();
    let is_silent = || probe.get_transfer_count() == transfer_count;
    let mut previous = Observation::NoEvidence;
    let mut equal_count = 0;
    let mut delay = INTERVAL_COUNT + 1 - OBSERVATION_COUNT;
    loop {
        // Separate sleeps, so that time for which the caller blocks this thread counts as one interval at most.
        for _ in 0..delay {
            sleep(timeout / INTERVAL_COUNT).await;
            if !is_silent() {
                return None;
            }
        }
        let observation = Box::pin(probe.observe_session()).await;
        if !is_silent() {
            return None;
        }
        equal_count = if observation == previous { equal_count + 1 } else { 1 };
        if observation == Observation::NoEvidence {
            delay = (2 * delay).min(MAX_PROBE_DELAY);
        } else if equal_count == OBSERVATION_COUNT {
            return Some(observation);
        } else {
            delay = 1;
        }
        previous = observation;
    }
}

//! Aborts a driver call on an unresponsive connection.
//!
//! No timeout can distinguish that from a slow statement. So while a call is pending, a thread asks the server about
//! the session, and shuts the socket down only if the server repeatedly reports that it is not executing anything.

use std::{
    net::{Shutdown, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
        mpsc::{self, Receiver, RecvTimeoutError, Sender},
    },
    thread,
    time::Duration,
};

use anyhow::Result;

use crate::error::{DatabaseError, DatabaseErrorKind};

pub const POLL_INTERVAL: Duration = Duration::from_secs(10);
/// Consecutive probes of one call that must find the session stalled.
const REQUIRED_CONFIRMATIONS: u32 = 4;

#[derive(Default)]
struct CallState {
    /// Incremented as each call starts and ends, so it is odd while one is pending.
    sequence: AtomicU64,
    is_aborted: AtomicBool,
}

/// The default monitors nothing.
#[derive(Default)]
pub struct Watchdog {
    state: Arc<CallState>,
    close_sender: Option<Sender<()>>,
}

impl Watchdog {
    /// `is_stalled` returns `true` only if the server is certainly not executing a call of this session.
    pub fn start(
        socket: TcpStream,
        interval: Duration,
        is_stalled: impl FnMut() -> bool + Send + 'static,
    ) -> Result<Self> {
        let state = Arc::<CallState>::default();
        let thread_state = Arc::clone(&state);
        let (close_sender, close_receiver) = mpsc::channel();
        thread::Builder::new().name("oracle-watchdog".to_owned()).spawn(move || {
            if wait_for_stall(&thread_state, &close_receiver, interval, is_stalled) {
                thread_state.is_aborted.store(true, Relaxed);
                socket.shutdown(Shutdown::Both).ok();
            }
        })?;
        Ok(Self { state, close_sender: Some(close_sender) })
    }

    #[inline]
    pub fn monitor_call<T>(&self, call: impl FnOnce() -> Result<T>) -> Result<T> {
        // Only the connection's own thread writes the sequence.
        let sequence = self.state.sequence.load(Relaxed);
        self.state.sequence.store(sequence + 1, Relaxed);
        let result = call();
        self.state.sequence.store(sequence + 2, Relaxed);
        result.map_err(|error| {
            if !self.state.is_aborted.load(Relaxed) {
                return error;
            }
            DatabaseError::build_error(
                DatabaseErrorKind::Transient,
                "the connection is unresponsive: the server is not executing its request",
            )
        })
    }

    /// Limits the logoff that follows to one interval. Dropping the watchdog marks its end.
    pub fn begin_close(&self) {
        self.close_sender.iter().for_each(|sender| _ = sender.send(()));
    }
}

/// Returns `false` once the connection has closed normally.
fn wait_for_stall(
    state: &CallState,
    close_receiver: &Receiver<()>,
    interval: Duration,
    mut is_stalled: impl FnMut() -> bool,
) -> bool {
    let mut previous_sequence = 0;
    let mut confirmations = 0;
    while confirmations < REQUIRED_CONFIRMATIONS {
        match close_receiver.recv_timeout(interval) {
            Ok(()) => return close_receiver.recv_timeout(interval) == Err(RecvTimeoutError::Timeout),
            Err(RecvTimeoutError::Disconnected) => return false,
            Err(RecvTimeoutError::Timeout) => {}
        }
        let sequence = state.sequence.load(Relaxed);
        let is_pending = || sequence % 2 == 1 && state.sequence.load(Relaxed) == previous_sequence;
        // The call may complete during the probe.
        confirmations = if is_pending() && is_stalled() && is_pending() { confirmations + 1 } else { 0 };
        previous_sequence = sequence;
    }
    true
}

#[cfg(test)]
mod tests {
    use std::{
        io::{Read, Write},
        net::TcpListener,
    };

    use super::*;

    /// Reads one byte, which the peer sends during the twentieth probe.
    fn read_with_probe(is_stalled: fn(u32) -> bool) -> Result<()> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let mut client = TcpStream::connect(listener.local_addr()?)?;
        let mut server = listener.accept()?.0;
        let _open_handle = server.try_clone()?;
        let mut probe_count = 0;
        let watchdog = Watchdog::start(client.try_clone()?, Duration::from_millis(1), move || {
            probe_count += 1;
            if probe_count == 20 {
                server.write_all(b"x").unwrap();
            }
            is_stalled(probe_count)
        })?;
        watchdog.monitor_call(|| Ok(client.read_exact(&mut [0])?))
    }

    #[test]
    fn aborts_call_of_stalled_session() {
        assert_eq!(
            DatabaseErrorKind::from_error(&read_with_probe(|_| true).unwrap_err()),
            DatabaseErrorKind::Transient
        );
    }

    #[test]
    fn waits_while_session_executes() {
        read_with_probe(|_| false).unwrap();
        read_with_probe(|probe_count| probe_count % REQUIRED_CONFIRMATIONS != 0).unwrap();
    }
}

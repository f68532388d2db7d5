//! Enforces an export's `--max-rate` and `--max-duration`.

use std::{
    sync::{
        Mutex, PoisonError,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::ReadOptions;
use crate::{
    batch::BatchLimit,
    engine::{Canceller, Source},
    error::{DatabaseError, DatabaseErrorKind, ErrorKind, diagnostic, ensure, error},
    runtime::process_hooks,
};

/// A cancel request that arrives between two statements has no effect, so it is repeated.
const CANCEL_INTERVAL: Duration = Duration::from_millis(250);
/// How long after `--max-duration` an export may take to stop before the process exits.
const SHUTDOWN_GRACE_PERIOD: Duration = Duration::from_secs(5);
/// Under a rate limit, a batch has at most `bytes_per_second` divided by this many bytes.
const BATCHES_PER_SECOND: u64 = 20;

pub struct ExportLimiter {
    bytes_per_second: Option<u64>,
    /// The earliest time at which the bytes read so far are within the rate limit.
    next_read_time: Mutex<Option<Instant>>,
    max_duration: Option<Duration>,
    started: Instant,
    cancellers: Mutex<Vec<Canceller>>,
    _stops_process_unless_dropped: mpsc::Sender<()>,
}

fn format_timeout_message(max_duration: Duration) -> String {
    format!(
        "export exceeded --max-duration {}; the snapshot and locks were released",
        humantime::format_duration(max_duration)
    )
}

impl ExportLimiter {
    /// Starts the timer. If a statement cannot be cancelled, the `ibb` binary exits, which closes its connection.
    pub fn new(read_options: &ReadOptions) -> Self {
        let max_duration = read_options.max_duration;
        let (guard_sender, guard_receiver) = mpsc::channel();
        if let Some(max_duration) = max_duration {
            thread::spawn(move || {
                if guard_receiver.recv_timeout(max_duration.saturating_add(SHUTDOWN_GRACE_PERIOD))
                    == Err(RecvTimeoutError::Timeout)
                {
                    process_hooks::abort_job(
                        &diagnostic!(DeadlineExceeded, "{}", format_timeout_message(max_duration)).into(),
                    );
                }
            });
        }
        Self {
            bytes_per_second: read_options.max_rate.map(u64::from),
            next_read_time: Mutex::default(),
            max_duration,
            started: Instant::now(),
            cancellers: Mutex::default(),
            _stops_process_unless_dropped: guard_sender,
        }
    }

    pub fn get_batch_limit(&self) -> BatchLimit {
        let default_limit = BatchLimit::default();
        let max_batch_bytes = self.bytes_per_second.map_or(u64::MAX, |rate| rate / BATCHES_PER_SECOND);
        BatchLimit { max_bytes: max_batch_bytes.min(default_limit.max_bytes as u64) as usize, ..default_limit }
    }

    pub fn get_remaining_time(&self) -> Duration {
        self.max_duration.map_or(Duration::MAX, |max_duration| max_duration.saturating_sub(self.started.elapsed()))
    }

    /// Sleeps until the rate limit allows `bytes` more. A sleeping reader applies backpressure to the server.
    pub fn acquire_bytes(&self, bytes: usize) -> Result<()> {
        if let Some(rate) = self.bytes_per_second {
            let mut next_read_time = self.next_read_time.lock().unwrap_or_else(PoisonError::into_inner);
            let now = Instant::now();
            let transfer_time = Duration::from_secs_f64(bytes as f64 / rate as f64);
            // Idle time accumulates no rate-limit credit.
            let wake_time =
                next_read_time.map_or(now + transfer_time, |next_read_time| (next_read_time + transfer_time).max(now));
            *next_read_time = Some(wake_time);
            drop(next_read_time);
            thread::sleep((wake_time - now).min(self.get_remaining_time()));
        }
        ensure!(!self.get_remaining_time().is_zero(), DeadlineExceeded, "export exceeded --max-duration");
        Ok(())
    }

    /// Registers `source`, so that its running statement is cancelled at the deadline.
    pub fn register_canceller(&self, source: &mut dyn Source) -> Result<()> {
        if self.max_duration.is_some() {
            let canceller = source.create_canceller()?;
            self.cancellers.lock().map_err(|_| error!(Internal, "a cancel request panicked"))?.extend(canceller);
        }
        Ok(())
    }

    /// Runs `work`. A failure after the deadline is reported as a transient timeout, which allows a resume.
    pub fn run_with_deadline<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(max_duration) = self.max_duration else { return work() };
        let outcome = thread::scope(|scope| {
            let (_guard_sender, guard_receiver) = mpsc::channel::<()>();
            scope.spawn(move || {
                let mut timeout = self.get_remaining_time();
                while guard_receiver.recv_timeout(timeout) == Err(RecvTimeoutError::Timeout) {
                    self.cancellers.lock().unwrap_or_else(PoisonError::into_inner).iter().for_each(|cancel| cancel());
                    timeout = CANCEL_INTERVAL;
                }
            });
            work()
        });
        outcome.map_err(|error| match self.get_remaining_time() {
            Duration::ZERO => DatabaseError::new(DatabaseErrorKind::Transient, format_timeout_message(max_duration))
                .with_code(ErrorKind::DeadlineExceeded)
                .into(),
            _ => error,
        })
    }
}

//! What jobs need at run time: resource limits, scheduling, progress reporting and shutdown.

mod atomic_write;
mod cancellation;
mod expected_panic;
pub mod failpoint;
mod memory_budget;
mod message_redaction;
mod parallel;
mod pipeline;
mod private_file;
pub(crate) mod process_hooks;
mod progress;
mod scheduler;
pub mod shutdown;
mod sql_trace;

pub use atomic_write::{replace_file, replace_private_file};
pub use cancellation::CancellationToken;
pub(crate) use expected_panic::catch_expected_panic;
pub use expected_panic::is_panic_expected;
pub use memory_budget::{MemoryBudget, MemoryShare};
pub use message_redaction::redact_server_message;
pub use parallel::{map_in_parallel, map_on_threads};
pub use pipeline::run_pipeline;
pub use private_file::open_private_file;
pub use progress::{NoProgress, Progress, ProgressTracker, StepCompleted, StepStarted, format_count, format_thousands};
pub use scheduler::{OnFailure, ResourceLock, Schedule, map_on_workers};
pub(crate) use sql_trace::QuotedNameRedaction;
pub use sql_trace::{SQL_TARGET, SqlTrace, hide_sql_text, trace_sql};

/// The `tracing` target of the event at the start of each step.
pub const STEP_TARGET: &str = "ibb::step";

/// The resource limits and the progress reporter of a job.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    /// The maximum number of concurrent connections or threads.
    pub jobs: usize,
    pub memory: MemoryBudget,
    pub progress: &'a dyn Progress,
    pub cancellation: &'a CancellationToken,
}

impl Context<'_> {
    /// The number of workers of `worker_bytes` each that fit in their share of the memory budget, from 1 to `jobs`.
    pub fn get_worker_count(&self, worker_bytes: usize) -> usize {
        (self.memory.get_share_bytes(MemoryShare::Workers) / worker_bytes.max(1)).clamp(1, self.jobs)
    }

    /// Reports the start of `step` to `progress` and to `tracing`. `table` is empty for a step on the whole database.
    pub(crate) fn start_step(&self, database: &str, step: &str, table: &str) {
        let separator = if table.is_empty() { "" } else { " " };
        tracing::info!(target: STEP_TARGET, database, step, table, "{database}: {step}{separator}{table}");
        self.progress.report_step_start(StepStarted { database, table, step });
    }
}

/// The current time in UTC, as RFC 3339.
pub fn format_current_time() -> String {
    humantime::format_rfc3339_micros(std::time::SystemTime::now()).to_string()
}

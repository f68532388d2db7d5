//! The resources that a caller gives to a job.

use std::{num::NonZero, thread};

use anyhow::Result;

use crate::{
    error::ensure,
    runtime::{CancellationToken, Context, MemoryBudget, NoProgress, Progress},
};

const DEFAULT_MEMORY_BYTES: usize = 512_000_000;
const MIN_MEMORY_BYTES: usize = 64_000_000;

/// A job's resource limits, progress reporter and cancellation token.
#[derive(Clone)]
pub struct JobContext<'a> {
    /// The number of concurrent connections to each database. The default is the number of CPU cores, from 2 to 8.
    pub jobs: usize,
    /// The job's memory budget: at least 64 MB, and 512 MB by default.
    pub memory_bytes: usize,
    /// Receives steps, row counts and notes, from any thread. The default discards them.
    pub progress: &'a dyn Progress,
    /// Keep a clone of it to cancel the job from another thread.
    pub cancellation: CancellationToken,
}

impl Default for JobContext<'_> {
    fn default() -> Self {
        Self {
            jobs: thread::available_parallelism().map_or(1, NonZero::get).clamp(2, 8),
            memory_bytes: DEFAULT_MEMORY_BYTES,
            progress: &NoProgress,
            cancellation: CancellationToken::default(),
        }
    }
}

impl JobContext<'_> {
    /// Validates the limits.
    pub(crate) fn build_runtime_context(&self) -> Result<Context<'_>> {
        ensure!(self.jobs > 0, InvalidOption, "--jobs must be at least 1");
        ensure!(self.memory_bytes >= MIN_MEMORY_BYTES, InvalidOption, "--memory must be at least 64MB");
        Ok(Context {
            jobs: self.jobs,
            memory: MemoryBudget::new(self.memory_bytes),
            progress: self.progress,
            cancellation: &self.cancellation,
        })
    }
}

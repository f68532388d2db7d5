//! Cooperative cancellation. A job checks its token between batches, and then fails like after any other error.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use anyhow::Result;

use crate::error::ensure;

/// Cancels the jobs that were given a clone of it, from any thread.
///
/// A statement that a server is already running finishes first.
#[derive(Clone, Debug, Default)]
pub struct CancellationToken(Arc<AtomicBool>);

impl CancellationToken {
    /// Asks the jobs to stop. They fail with [`ErrorKind::Cancelled`](crate::error::ErrorKind::Cancelled).
    pub fn cancel(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether [`Self::cancel`] has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    pub(crate) fn fail_if_cancelled(&self) -> Result<()> {
        ensure!(!self.is_cancelled(), Cancelled, "the job was cancelled");
        Ok(())
    }
}

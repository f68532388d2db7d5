//! Exchanges the live and staging databases on all targets, or on none.

use anyhow::{Context as _, Result};

use crate::{
    engine::DatabaseSwap,
    error::{Diagnostic, Error, append_line, error, fail_on_problems},
    runtime::failpoint,
};

/// A target whose preconditions have been checked.
pub trait ExchangeTarget: Send {
    fn get_label(&self) -> &str;

    fn get_database_swap(&mut self) -> &mut dyn DatabaseSwap;

    /// Fails if the former live database was written to after it was checked.
    fn check_for_late_writes(&mut self) -> Result<()>;

    /// Makes the former live database live again, however far the exchange got.
    fn roll_back_swap(&mut self) -> Result<()>;
}

/// Blocks connections on every target before swapping any, so that no reader sees both the old and the new bundle.
pub fn swap_all_targets(swap_targets: &mut [&mut impl ExchangeTarget]) -> Result<()> {
    let block_result =
        run_on_all_targets(swap_targets, |swap_target| swap_target.get_database_swap().block_connections())
            .and_then(|()| failpoint::trigger_failpoint("swap-closed"));
    let swap_result = block_result.and_then(|()| {
        run_on_all_targets(swap_targets, |swap_target| {
            failpoint::trigger_failpoint("swap-exchanging")
                .and_then(|()| swap_target.get_database_swap().swap_databases())
        })
    });
    let verify_result =
        swap_result.and_then(|()| run_on_all_targets(swap_targets, |swap_target| swap_target.check_for_late_writes()));
    let Err(error) = verify_result else { return Ok(()) };
    match run_on_all_targets(swap_targets, |swap_target| swap_target.roll_back_swap()) {
        Ok(()) => Err(append_line(&error, "Every target is unchanged.")),
        Err(rollback_error) => {
            let combined = Error::from(error).merge(rollback_error.context("Rolling back the swap also failed").into());
            Err(append_line(&combined.into(), "Run ibb swap again, or ibb swap --back."))
        }
    }
}

/// Runs `operation` on all targets concurrently, and collects every error.
fn run_on_all_targets<T: ExchangeTarget>(
    swap_targets: &mut [&mut T],
    operation: impl Fn(&mut T) -> Result<()> + Sync,
) -> Result<()> {
    let errors: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = swap_targets
            .iter_mut()
            .map(|swap_target| {
                scope.spawn(|| operation(swap_target).with_context(|| swap_target.get_label().to_owned()))
            })
            .collect();
        let results = threads.into_iter().map(|thread| {
            thread.join().unwrap_or_else(|_| Err(error!(Internal, "internal error: a swap thread panicked")))
        });
        results.filter_map(|result| result.as_ref().err().map(Diagnostic::from)).collect()
    });
    fail_on_problems(&errors)
}

//! Parallel maps. Both start their items in order, return the results in order, and stop at the first failure.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;
use rayon::{
    ThreadPoolBuilder,
    iter::{ParallelBridge, ParallelIterator},
};

use super::scheduler::map_on_workers;
use crate::error::error;

/// For CPU work, on at most `thread_count` threads, since each thread's buffers count against the memory budget.
pub fn map_in_parallel<T: Sync, R: Send>(
    thread_count: usize,
    items: &[T],
    perform: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let perform = |item| {
        let outcome = catch_unwind(AssertUnwindSafe(|| perform(item)));
        outcome.unwrap_or_else(|_| Err(error!(Internal, "a worker thread panicked"; hint = "please report it")))
    };
    let thread_count = thread_count.min(items.len());
    if thread_count <= 1 {
        return items.iter().map(perform).collect();
    }
    let results: Vec<_> = items.iter().map(|_| std::sync::Mutex::new(None)).collect();
    run_on_pool(thread_count, items.len(), &|index| {
        *results[index].lock().unwrap() = Some(perform(&items[index])?);
        Ok(())
    })?;
    Ok(results.into_iter().filter_map(|result| result.into_inner().unwrap()).collect())
}

/// Not generic, so that rayon's iterators are compiled once.
fn run_on_pool(thread_count: usize, item_count: usize, perform: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
    let pool = ThreadPoolBuilder::new().num_threads(thread_count).build()?;
    pool.install(|| (0..item_count).par_bridge().try_for_each(perform))
}

/// For work that waits for a server. Rayon's work stealing would let one slow server delay the others.
pub fn map_on_threads<T: Sync, R: Send>(
    thread_count: usize,
    items: &[T],
    perform: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    map_on_workers(&mut vec![(); thread_count.max(1)], items, |(), item| perform(item))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;
    use crate::error::ErrorKind;

    #[test]
    fn keeps_order_and_limits_concurrency() {
        let items = Vec::from_iter(0..200);
        let running_count = AtomicUsize::new(0);
        let results = map_in_parallel(3, &items, |&item| {
            assert!(running_count.fetch_add(1, SeqCst) < 3);
            std::thread::yield_now();
            running_count.fetch_sub(1, SeqCst);
            Ok(item)
        });
        assert_eq!(results.unwrap(), items);
    }

    #[test]
    fn reports_a_panic_as_an_internal_error() {
        let outcome = map_in_parallel(2, &[1, 0], |&divisor| Ok(1 / divisor));
        assert_eq!(ErrorKind::from_error(&outcome.unwrap_err()), ErrorKind::Internal);
    }
}

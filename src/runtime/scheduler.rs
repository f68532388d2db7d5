//! Runs a graph of dependent tasks on a fixed set of workers, the critical path first.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Condvar, Mutex, PoisonError},
    thread,
};

use anyhow::{Error, Result};

use crate::error::error;

/// A shared or exclusive lock on a numbered resource, such as a table, held while a task runs.
#[derive(Clone, Copy, Debug)]
pub struct ResourceLock {
    pub resource_index: usize,
    pub is_shared: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OnFailure {
    /// Start no further tasks.
    Stop,
    /// Continue with the tasks that do not depend on the failed one.
    Continue,
}

struct ScheduledTask<T> {
    work: T,
    weight: u64,
    locks: Vec<ResourceLock>,
    dependency_count: usize,
    dependents: Vec<usize>,
}

pub struct Schedule<T> {
    tasks: Vec<ScheduledTask<T>>,
}

#[derive(Default)]
struct SchedulerState {
    ready: BTreeSet<(Reverse<u64>, usize)>,
    pending_dependency_counts: Vec<usize>,
    /// The locks of the running tasks, by task index.
    running: HashMap<usize, Vec<ResourceLock>>,
    failures: Vec<Error>,
    is_stopped: bool,
}

impl<T> Default for Schedule<T> {
    fn default() -> Self {
        Self { tasks: Vec::new() }
    }
}

impl<T: Sync> Schedule<T> {
    /// Adds a task that starts after the tasks at `dependencies`, and returns its index.
    pub fn add_task(&mut self, work: T, weight: u64, dependencies: &[usize], locks: Vec<ResourceLock>) -> usize {
        let task_index = self.tasks.len();
        dependencies.iter().for_each(|&dependency_index| self.tasks[dependency_index].dependents.push(task_index));
        self.tasks.push(ScheduledTask {
            work,
            weight,
            locks,
            dependency_count: dependencies.len(),
            dependents: Vec::new(),
        });
        task_index
    }

    /// Returns the failures, in the order they happened.
    pub fn run<W: Send>(
        &self,
        workers: &mut [W],
        on_failure: impl Fn(&Error) -> OnFailure + Sync,
        perform: impl Fn(&mut W, &T) -> Result<()> + Sync,
    ) -> Vec<Error> {
        let mut path_weights = vec![0_u64; self.tasks.len()];
        for (task_index, task) in self.tasks.iter().enumerate().rev() {
            path_weights[task_index] = task.weight.saturating_add(
                task.dependents.iter().map(|&dependent_index| path_weights[dependent_index]).max().unwrap_or(0),
            );
        }
        let mut state = SchedulerState {
            pending_dependency_counts: self.tasks.iter().map(|task| task.dependency_count).collect(),
            ..SchedulerState::default()
        };
        state.ready = (0..path_weights.len())
            .filter(|&task_index| state.pending_dependency_counts[task_index] == 0)
            .map(|task_index| (Reverse(path_weights[task_index]), task_index))
            .collect();
        let state = Mutex::new(state);
        let state_changed = Condvar::new();
        let lock = || state.lock().unwrap_or_else(PoisonError::into_inner);
        let run_worker = |worker: &mut W| {
            let mut state = lock();
            while !(state.is_stopped || state.ready.is_empty() && state.running.is_empty()) {
                let Some(task_index) = self.start_next_task(&mut state) else {
                    state = state_changed.wait(state).unwrap_or_else(PoisonError::into_inner);
                    continue;
                };
                drop(state);
                let outcome = catch_unwind(AssertUnwindSafe(|| perform(worker, &self.tasks[task_index].work)));
                state = lock();
                state.running.remove(&task_index);
                match outcome.unwrap_or_else(|_| Err(error!(Internal, "internal error"; hint = "please report it"))) {
                    Ok(()) => {
                        for &dependent_index in &self.tasks[task_index].dependents {
                            state.pending_dependency_counts[dependent_index] -= 1;
                            if state.pending_dependency_counts[dependent_index] == 0 {
                                state.ready.insert((Reverse(path_weights[dependent_index]), dependent_index));
                            }
                        }
                    }
                    Err(error) => {
                        state.is_stopped |= on_failure(&error) == OnFailure::Stop;
                        state.failures.push(error);
                    }
                }
                state_changed.notify_all();
            }
        };
        thread::scope(|scope| {
            let mut workers = workers.iter_mut().take(self.tasks.len());
            let first_worker = workers.next();
            workers.for_each(|worker| drop(scope.spawn(|| run_worker(worker))));
            first_worker.map(run_worker);
        });
        std::mem::take(&mut lock().failures)
    }

    fn start_next_task(&self, state: &mut SchedulerState) -> Option<usize> {
        let is_free = |requested_lock: &ResourceLock| {
            state.running.values().flatten().all(|granted_lock| {
                granted_lock.resource_index != requested_lock.resource_index
                    || granted_lock.is_shared && requested_lock.is_shared
            })
        };
        let next = *state.ready.iter().find(|(_, task_index)| self.tasks[*task_index].locks.iter().all(is_free))?;
        state.ready.remove(&next);
        state.running.insert(next.1, self.tasks[next.1].locks.clone());
        Some(next.1)
    }
}

/// Maps `items` on one thread for each of `workers`, such as connections, starting them in order, and stops at the first failure.
pub fn map_on_workers<W: Send, T: Sync, R: Send>(
    workers: &mut [W],
    items: &[T],
    perform: impl Fn(&mut W, &T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let mut schedule = Schedule::default();
    for task_index in 0..items.len() {
        schedule.add_task(task_index, 0, &[], Vec::new());
    }
    let results = Mutex::new(Vec::with_capacity(items.len()));
    let failures = schedule.run(
        workers,
        |_| OnFailure::Stop,
        |worker, &task_index| {
            let result = perform(worker, &items[task_index])?;
            results.lock().unwrap_or_else(PoisonError::into_inner).push((task_index, result));
            Ok(())
        },
    );
    let mut results = results.into_inner().unwrap_or_else(PoisonError::into_inner);
    results.sort_unstable_by_key(|(task_index, _)| *task_index);
    failures.into_iter().next().map_or_else(|| Ok(results.into_iter().map(|(_, result)| result).collect()), Err)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn critical_path_starts_first_and_failure_skips_only_dependents() {
        let mut schedule = Schedule::default();
        schedule.add_task("alone", 5, &[], vec![]);
        let parent = schedule.add_task("parent", 1, &[], vec![]);
        let child = schedule.add_task("fails", 9, &[parent], vec![]);
        schedule.add_task("never", 1, &[child], vec![]);
        let mut executed_tasks = [Vec::new()];
        let failures = schedule.run(
            &mut executed_tasks,
            |_| OnFailure::Continue,
            |executed_tasks, &name| {
                executed_tasks.push(name);
                if name == "fails" { Err(error!(Other, "injected failure")) } else { Ok(()) }
            },
        );
        assert_eq!((&executed_tasks[0][..], failures.len()), (&["parent", "fails", "alone"][..], 1));
    }
}

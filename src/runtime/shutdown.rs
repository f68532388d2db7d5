//! What to do if the process ends before a job does. Every job is crash-safe, so this is only cleanup and advice.

use std::{
    collections::BTreeMap,
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::error::Error;

pub(crate) enum ShutdownAction {
    /// Receives the cause of the shutdown.
    Cleanup(Box<dyn FnOnce(&Error) + Send>),
    /// Tells the user the state in which the job was left.
    Message(String),
}

static ACTIONS: Mutex<BTreeMap<u64, ShutdownAction>> = Mutex::new(BTreeMap::new());

fn lock_actions() -> MutexGuard<'static, BTreeMap<u64, ShutdownAction>> {
    ACTIONS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A guard whose action is pending until the guard is dropped.
pub struct OnInterrupt(u64);

impl OnInterrupt {
    pub fn run(action: impl FnOnce() + Send + 'static) -> Self {
        Self::run_with_error(|_| action())
    }

    /// Like [`Self::run`], but `action` receives the cause of the shutdown.
    pub fn run_with_error(action: impl FnOnce(&Error) + Send + 'static) -> Self {
        Self::register(ShutdownAction::Cleanup(Box::new(action)))
    }

    /// Has the binary print `message`.
    pub fn print_message(message: impl Into<String>) -> Self {
        Self::register(ShutdownAction::Message(message.into()))
    }

    fn register(action: ShutdownAction) -> Self {
        let mut actions = lock_actions();
        let id = actions.last_key_value().map_or(0, |(last, _)| last + 1);
        actions.insert(id, action);
        Self(id)
    }
}

impl Drop for OnInterrupt {
    fn drop(&mut self) {
        lock_actions().remove(&self.0);
    }
}

/// Removes and returns the pending actions, newest first.
pub(crate) fn take_pending_actions() -> impl Iterator<Item = ShutdownAction> {
    std::mem::take(&mut *lock_actions()).into_values().rev()
}

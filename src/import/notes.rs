//! Collects notes from code that has no access to the import's report.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex, PoisonError},
};

/// A set, because a retry repeats its notes. Clones share it.
#[derive(Clone, Default)]
pub struct SharedNotes(Arc<Mutex<BTreeSet<String>>>);

impl SharedNotes {
    pub fn add(&self, note: String) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(note);
    }

    pub fn take(&self) -> BTreeSet<String> {
        std::mem::take(&mut self.0.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

//! Preflight checks of insert and replace: the old rows are preserved after every error that the new rows cause.

mod concurrent_changes;
mod deferred_checks;
mod rejects;
mod trial_loads;

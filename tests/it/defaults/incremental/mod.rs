//! Sync, append, deltas and history under default settings.

mod concurrency;
mod constraints;
mod files;
mod generator;
mod property;
mod records;
mod triggers;

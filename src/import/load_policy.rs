//! How a bulk load treats the target's old rows.

use super::{ImportMode, ImportSettings};
use crate::engine::Dialect;

#[derive(Clone, Copy)]
pub struct LoadPolicy<'a> {
    pub settings: &'a ImportSettings,
    pub dialect: &'static dyn Dialect,
    /// Whether to skip the tables that the last import finished.
    pub skips_loaded: bool,
}

impl LoadPolicy<'_> {
    /// Whether the existing rows of the loaded tables are deleted first.
    pub fn deletes_existing_rows(self) -> bool {
        self.settings.mode() == ImportMode::Replace || self.skips_loaded
    }

    /// Whether old rows are deleted in a transaction that commits before the load. False for a staging database, whose
    /// old rows need no protection.
    pub fn commits_delete_before_load(self) -> bool {
        self.deletes_existing_rows()
            && !self.settings.atomic
            && !self.settings.stage
            && !self.dialect.get_capabilities().single_writer
    }
}

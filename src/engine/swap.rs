//! Blue/green swap: a staging database is loaded while the live database stays in use, and then replaces it.

use std::collections::BTreeSet;

use anyhow::Result;

use super::Database;
use crate::error::Diagnostic;

/// Appended to the live database's name to form the staging database's name.
pub const STAGING_SUFFIX: &str = "_load";

/// Holds no connection to either database between calls.
pub trait DatabaseSwap: Send {
    /// Acquires the swap lock of this database until `self` is dropped. Returns `false` if another swap holds it.
    fn try_advisory_lock(&mut self) -> Result<bool>;

    /// Completes or rolls back an interrupted swap, and re-enables connections. Returns `true` if there was one.
    /// Each database has a separate journal, from which the caller determines the outcome.
    fn recover_interrupted_swap(&mut self) -> Result<bool>;

    /// The database that currently contains the live rows and journal.
    fn get_live_database(&mut self) -> Result<Box<dyn Database>>;

    /// `None` if the staging database does not exist yet.
    fn find_staging_database(&mut self) -> Result<Option<Box<dyn Database>>>;

    /// Copies the live database to the staging database, without disconnecting any session. If that is not possible,
    /// the error lists the commands that create the copy.
    fn create_staging_database(&mut self) -> Result<()>;

    /// The views, routines, users, grants and settings of the live and the staging database, one normalized line each.
    /// The staging database must have every line of the live one. All grants on an object form one line, so that a
    /// grant that exists only in the staging database is also a difference.
    fn list_object_definitions(&mut self) -> Result<[BTreeSet<String>; 2]>;

    /// Strips from a journal's table name any component that differs between the live and staging databases.
    fn normalize_table_name<'a>(&self, table: &'a str) -> &'a str {
        table
    }

    /// Data that differs between the two databases and is in no table of the catalog, so that no import loads it.
    fn find_differences_outside_catalog(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// The problems that would prevent the swap, each with a hint.
    fn check_preconditions(&mut self) -> Result<Vec<Diagnostic>>;

    /// Blocks connections, if the swap requires that. `recover_interrupted_swap` re-enables them.
    fn block_connections(&mut self) -> Result<()>;

    /// Swaps the live and staging databases, and re-enables connections. On failure, the caller must call `recover_interrupted_swap`.
    fn swap_databases(&mut self) -> Result<()>;
}

//! Finds or creates the staging database of a target.

use anyhow::{Context as _, Result};

use crate::{
    engine::{ConnectOptions, Database, DatabaseSwap},
    error::{Classify, ErrorKind, ensure, error},
    runtime::Context,
};

/// Returns the staging database that `--stage` loads, and creates it if it is missing.
pub fn get_or_create_staging_database(
    context: Context,
    database: &dyn Database,
    connect_options: ConnectOptions,
    dry_run: bool,
) -> Result<Box<dyn Database>> {
    let mut database_swap = database.open_swap(connect_options)?;
    if !dry_run {
        ensure!(
            database_swap.try_advisory_lock()?,
            ImportInProgress,
            "cannot acquire the swap lock: an ibb swap is running on this database"
        );
        database_swap.recover_interrupted_swap()?;
    }
    match database_swap.find_staging_database()? {
        Some(staging_database) => Ok(staging_database),
        None if dry_run => database_swap.get_live_database(),
        None => {
            context.progress.report_note(&format!("{}: creating the staging database", database.get_redacted_url()));
            database_swap.create_staging_database().context("cannot create the staging database")?;
            database_swap
                .find_staging_database()?
                .context_as(ErrorKind::NotFound, "the staging database does not exist after its creation")
        }
    }
}

pub fn get_staging_database(database_swap: &mut dyn DatabaseSwap) -> Result<Box<dyn Database>> {
    database_swap
        .find_staging_database()?
        .ok_or_else(|| error!(NotFound, "the staging database does not exist"; hint = "run ibb import --stage first"))
}

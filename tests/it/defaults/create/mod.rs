//! `--create`, table and column mapping, and what `compare` reports about its scope.

mod compare_reports;
mod constraints;
mod default_values;
mod relocation;
mod resources;
mod table_mapping;

use crate::{
    servers::TestDatabase,
    support::{CommandOutput, TestDirectory},
};

/// Exports `source` to `bundle` in a new directory.
#[track_caller]
fn export_bundle(source: &TestDatabase) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_ibb(&["export", &source.url, "bundle"]).assert_success();
    directory
}

fn import_with_create(directory: &TestDirectory, target: &TestDatabase, flags: &[&str]) -> CommandOutput {
    directory.run_ibb(&[&["import", "bundle", &target.url, "--create"], flags].concat())
}

fn is_accepted(database: &TestDatabase, sql: &str) -> bool {
    database.connect().execute(sql).is_ok()
}

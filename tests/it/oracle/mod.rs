//! Oracle-specific behaviour.

mod connect;
mod export;
mod import;
mod types;

use crate::{
    servers::{TestDatabase, connect},
    support::{TestDirectory, require_env},
};

pub fn get_username(db: &TestDatabase) -> String {
    url::Url::parse(&db.url).unwrap().username().to_uppercase()
}

pub fn execute_as_administrator(sql: &str) {
    connect(&require_env("IBB_TEST_ORACLE_URL")).execute(sql).unwrap();
}

/// Exports `source` to `bundle` in a new temporary directory.
pub fn export_bundle(source: &TestDatabase) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_ibb(&["export", &source.url, "bundle"]).assert_success();
    directory
}

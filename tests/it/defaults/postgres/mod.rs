//! PostgreSQL under default settings: values load exactly or are rejected, and no connection hangs.

mod connections;
mod constraints;
mod exports;
mod nested_values;
mod text;

use crate::{
    servers::TestDatabase,
    support::{CommandOutput, TestDirectory, skip},
};

/// `url` with one more query parameter.
fn append_option(url: &str, option: &str) -> String {
    format!("{url}{}{option}", if url.contains('?') { '&' } else { '?' })
}

fn run_copy(source_url: &str, target_url: &str, flags: &str) -> CommandOutput {
    let arguments: Vec<_> = ["copy", source_url, target_url].into_iter().chain(flags.split_whitespace()).collect();
    TestDirectory::new().run_ibb(&arguments)
}

fn require_version(db: &TestDatabase, major_version: u32) {
    if db.query_rows(&format!("SELECT current_setting('server_version_num')::int >= {major_version} * 10000")) != ["t"]
    {
        skip(format!("the server is older than PostgreSQL {major_version}"));
    }
}

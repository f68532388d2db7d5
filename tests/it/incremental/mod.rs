//! The incremental import modes. Each test edits and exports a SQLite source, imports the bundle, and queries the
//! target server to verify the result.

mod append;
mod constraints;
mod delta;
mod history;
mod random;
mod sync;

use std::cell::Cell;

use serde_json::Value;

use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory},
};

pub struct Scenario {
    pub source: TestDatabase,
    pub target: TestDatabase,
    pub directory: TestDirectory,
    pub export_count: Cell<u32>,
}

impl Scenario {
    /// Runs `script` in both the source and the target.
    #[track_caller]
    pub fn new(engine: Engine, script: &str) -> Self {
        Self::with_target(TestDatabase::with_script(engine, script), script)
    }

    #[track_caller]
    pub fn with_target(target: TestDatabase, source_script: &str) -> Self {
        Self {
            target,
            source: TestDatabase::with_script(Engine::Sqlite, source_script),
            directory: TestDirectory::new(),
            export_count: Cell::new(0),
        }
    }

    /// Inserts `rows` into both the source and the target.
    pub fn insert_rows(&self, table: &str, rows: &[&str]) {
        self.source.insert_rows(table, rows);
        self.target.insert_rows(table, rows);
    }

    /// Runs `edits` in the source, exports it, and returns the new bundle's name.
    #[track_caller]
    pub fn export_bundle(&self, edits: &str) -> String {
        self.source.run_script(edits);
        let bundle = format!("bundle{}", self.export_count.replace(self.export_count.get() + 1));
        self.directory.run_ibb(&["export", &self.source.url, &bundle]).assert_success();
        bundle
    }

    pub fn import_bundle(&self, bundle: &str, flags: &[&str]) -> CommandOutput {
        self.directory.run_ibb(&[&["import", bundle, &self.target.url, "--json"], flags].concat())
    }

    #[track_caller]
    pub fn sync_edits(&self, edits: &str) -> CommandOutput {
        self.import_bundle(&self.export_bundle(edits), &["--mode", "sync", "--verify"])
    }

    #[track_caller]
    pub fn assert_tables_equal(&self, tables: &[&str]) {
        for table in tables {
            assert_eq!(self.target.read_rows(table), self.source.read_rows(table), "table {table}");
        }
    }
}

/// Returns the inserted, updated, deleted and unchanged row counts of `table`, from any command's JSON output.
#[track_caller]
pub fn get_change_counts(output: &CommandOutput, table: &str) -> [u64; 4] {
    let json = output.parse_json();
    assert_eq!(json["ok"], true, "{}", output.stderr);
    let tables = json["tables"].as_array().or(json["targets"][0]["tables"].as_array()).unwrap();
    let matches_table =
        |entry: &&Value| entry["name"].as_str().unwrap().rsplit('.').next().unwrap().eq_ignore_ascii_case(table);
    let entry = tables.iter().find(matches_table).unwrap_or_else(|| panic!("no {table} in {json:#}"));
    ["inserted", "updated", "deleted", "unchanged"].map(|kind| entry[kind].as_u64().unwrap())
}

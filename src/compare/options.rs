//! The options that `compare` and `delta` share.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::schema::{Column, NamePattern, QualifiedName, TablePatterns};

const DEFAULT_SHOW_COUNT: usize = 20;

/// The options of a comparison. The default compares every column of every table, and writes no file.
#[derive(Clone, Debug)]
pub struct CompareOptions {
    /// The tables to compare.
    pub table_selection: TablePatterns,
    /// The columns that identify a row, each entry as `TABLE=COLUMN,...`. Other tables use their own keys.
    pub key: Vec<String>,
    /// The columns to ignore, each as a glob for `NAME`, `TABLE.NAME` or `type:NAME`.
    pub ignored_columns: Vec<String>,
    /// `None` is `Both` for two bundles, or a bundle and its origin; else the bundle's side; else `Old`.
    pub source: Option<SourceSide>,
    /// The `.csv` or `.parquet` file to which every difference is written.
    pub rows: Option<PathBuf>,
    /// The file to which an HTML report is written.
    pub html: Option<PathBuf>,
    /// The total number of differences that the report describes in its `sample_lines`.
    pub show_count: usize,
}

impl Default for CompareOptions {
    fn default() -> Self {
        Self {
            table_selection: TablePatterns::default(),
            key: Vec::new(),
            ignored_columns: Vec::new(),
            source: None,
            rows: None,
            html: None,
            show_count: DEFAULT_SHOW_COUNT,
        }
    }
}

/// The side of a comparison whose values are converted to the types of the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SourceSide {
    /// NEW is a target that OLD was imported into
    Old,
    /// OLD is a target that NEW was imported into
    New,
    /// They are two states of one source
    Both,
}

impl CompareOptions {
    /// Each `--key` as a pattern for tables, and its columns.
    pub(crate) fn parse_keys(&self) -> Vec<(NamePattern, Vec<String>)> {
        let parse = |argument: &String| {
            let (table, columns) = argument.split_once('=').unwrap_or(("*", argument));
            (NamePattern::new(table), columns.split(',').map(|column| column.trim().to_owned()).collect())
        };
        self.key.iter().map(parse).collect()
    }
}

/// Whether `pattern` matches `column` by its name, by its type, or as `table.column`.
pub fn matches_column(pattern: &NamePattern, table: &QualifiedName, column: &Column) -> bool {
    let qualified = [format!("{}.{}", table.name, column.name), format!("{table}.{}", column.name)];
    pattern.matches_column(column)
        || pattern.text.contains('.') && qualified.iter().any(|name| pattern.matches_text(name))
}

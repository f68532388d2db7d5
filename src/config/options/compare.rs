//! The flags of `compare` and `delta`, and the keys of `[compare]` and `[delta]`.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{RawTableSelection, bundle::RawBundleWriteOptions};
use crate::compare::{CompareOptions, SourceSide};

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[group(id = "compare")]
#[serde(default)]
pub struct RawRowMatching {
    #[command(flatten)]
    #[serde(flatten)]
    pub table_selection: RawTableSelection,

    /// The columns that identify a row, for the tables that match; may be given more than once
    #[arg(long, value_name = "TABLE=COLUMN,...")]
    pub key: Vec<String>,
}

/// `[compare]`
#[derive(Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct RawCompareOptions {
    #[command(flatten)]
    #[serde(flatten)]
    pub matching: RawRowMatching,

    /// Ignore the columns that match NAME, TABLE.NAME or type:NAME; may be given more than once
    #[arg(long, value_name = "GLOB")]
    pub ignore_column: Vec<String>,

    /// The side to which the job file's [export] rules apply [default: both for a bundle and its origin, else old]
    #[arg(long, value_name = "SIDE")]
    pub source: Option<SourceSide>,

    /// The target's schema for every table, or FROM=TO for those of one schema
    #[arg(long, value_name = "NAME")]
    pub into_schema: Vec<String>,

    /// Write every difference to this .csv or .parquet file
    #[arg(long, value_name = "FILE")]
    pub rows: Option<PathBuf>,

    /// Write a self-contained HTML report to this file
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,

    /// How many differences to print [default: 20]
    #[arg(long, value_name = "N")]
    pub show: Option<usize>,
}

/// `[delta]`
#[derive(Default, clap::Args, Serialize, Deserialize)]
#[serde(default)]
pub struct RawDeltaOptions {
    #[command(flatten)]
    #[serde(flatten)]
    pub matching: RawRowMatching,

    /// Include all columns of the old rows, for targets whose import skips columns or coerces values
    #[arg(long)]
    pub old_values: bool,

    #[command(flatten)]
    #[serde(flatten)]
    pub storage: RawBundleWriteOptions,
}

impl RawRowMatching {
    pub fn resolve(self) -> CompareOptions {
        CompareOptions { table_selection: self.table_selection.resolve(), key: self.key, ..CompareOptions::default() }
    }
}

impl RawCompareOptions {
    /// Omits `into_schema`, which is merged with the `[import]` options of each operand.
    pub fn resolve(self) -> CompareOptions {
        let options = self.matching.resolve();
        CompareOptions {
            ignored_columns: self.ignore_column,
            source: self.source,
            rows: self.rows,
            html: self.html,
            show_count: self.show.unwrap_or(options.show_count),
            ..options
        }
    }
}

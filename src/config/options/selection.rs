//! `--table`, `--exclude` and `--group`.

use crate::{copy::SelectionOverride, schema::TablePatterns};

/// The flags that choose tables.
#[derive(Clone, Debug, Default, clap::Args, serde::Serialize, serde::Deserialize)]
#[serde(default)]
pub struct RawTableSelection {
    /// Only the tables that match; may be given more than once
    #[arg(long, short, value_name = "GLOB")]
    pub table: Vec<String>,

    /// Exclude the tables that match; may be given more than once
    #[arg(long, short = 'x', value_name = "GLOB")]
    pub exclude: Vec<String>,

    /// Only the tables that the job file puts in this group; may be given more than once
    #[arg(long, value_name = "NAME")]
    pub group: Vec<String>,
}

impl RawTableSelection {
    /// Merging the layers has already replaced `group` with the patterns of its tables.
    pub fn resolve(self) -> TablePatterns {
        TablePatterns { table: self.table, exclude: self.exclude }
    }

    /// How these flags change the job file's selection.
    pub fn get_override(&self) -> SelectionOverride {
        if !self.table.is_empty() || !self.group.is_empty() {
            SelectionOverride::Replace
        } else if !self.exclude.is_empty() {
            SelectionOverride::Exclude
        } else {
            SelectionOverride::None
        }
    }
}

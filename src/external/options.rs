//! The options for reading external files.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{
    bundle::FormatName,
    error::bail,
    schema::{NamePattern, QualifiedName, format_suggestion},
};

/// The options for reading CSV, TSV, bcp and Parquet files that have no manifest.
#[derive(Clone, Debug, Default)]
pub struct ExternalFileOptions {
    /// The name of the single table that the files contain. `None` is each file's name.
    pub as_table: Option<String>,
    /// The options for all files.
    pub reading: FileReadOptions,
    /// Overrides of `reading`, keyed by table name or glob.
    pub tables: BTreeMap<String, FileReadOptions>,
}

/// How to parse the files of one table. `None` is the default, or the value that is detected from the files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FileReadOptions {
    /// The files' format. Default: detected from their names and first rows.
    pub format: Option<FormatName>,
    /// The field delimiter, such as ';' or '\t'.
    pub delimiter: Option<String>,
    /// The row terminator of a bcp file, such as '&|\n' or 0x0a.
    pub terminator: Option<String>,
    /// The encoding of files without a byte order mark, such as windows-1252. Default: utf-8.
    pub encoding: Option<String>,
    /// Whether the first row names the columns.
    pub header: Option<bool>,
    /// The number of lines to skip before the header or the first row.
    pub skip_rows: Option<u64>,
    /// The number of lines to skip after the last row, such as totals.
    pub skip_last: Option<u32>,
    /// How to handle a row with no values. Default: skip.
    pub blank_rows: Option<BlankRows>,
    /// The text that represents NULL. Default: an empty field without quotes.
    pub null: Option<Vec<String>>,
    /// dmy, mdy, excel, or a pattern such as DD.MM.YYYY or '%d %b %y'.
    pub date_format: Option<Vec<String>>,
    /// The decimal mark.
    pub decimal: Option<DecimalMark>,
    /// The offset for timestamps without one that go into a time zone column: UTC, or such as +02:00.
    pub time_zone: Option<String>,
    /// Remove leading and trailing spaces from text.
    pub trim: Option<bool>,
}

/// How to handle a row with no values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BlankRows {
    /// Ignore the row
    Skip,
    /// Load a row of NULLs
    Keep,
}

/// The character before the fractional part of a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DecimalMark {
    /// 1,234.5
    Point,
    /// 1.234,5
    Comma,
}

impl ExternalFileOptions {
    /// Merges each table's options. An exact name overrides a glob, which overrides the general options.
    pub(super) fn resolve(&self, names: &[&QualifiedName]) -> Result<Vec<FileReadOptions>> {
        let mut merged = vec![self.reading.clone(); names.len()];
        let mut sections: Vec<_> = self.tables.iter().collect();
        sections.sort_by_key(|(pattern, _)| crate::mapping::rules::compute_specificity(pattern));
        for (pattern, section) in sections {
            let pattern = NamePattern::new(pattern);
            let mut matching = merged.iter_mut().zip(names).filter(|(_, name)| pattern.matches(name)).peekable();
            if matching.peek().is_none() {
                let suggestion_text = format_suggestion(&pattern.text, names.iter().map(|name| &name.name));
                bail!(
                    InvalidJobFile,
                    "the job file's [files.tables] has `{}`, which matches no file{suggestion_text}",
                    pattern.text
                );
            }
            matching.for_each(|(options, _)| options.apply_overrides(section));
        }
        Ok(merged)
    }
}

impl FileReadOptions {
    fn apply_overrides(&mut self, overrides: &Self) {
        let upper = overrides.clone();
        let lower = std::mem::take(self);
        *self = Self {
            format: upper.format.or(lower.format),
            delimiter: upper.delimiter.or(lower.delimiter),
            terminator: upper.terminator.or(lower.terminator),
            encoding: upper.encoding.or(lower.encoding),
            header: upper.header.or(lower.header),
            skip_rows: upper.skip_rows.or(lower.skip_rows),
            skip_last: upper.skip_last.or(lower.skip_last),
            blank_rows: upper.blank_rows.or(lower.blank_rows),
            null: upper.null.or(lower.null),
            date_format: upper.date_format.or(lower.date_format),
            decimal: upper.decimal.or(lower.decimal),
            time_zone: upper.time_zone.or(lower.time_zone),
            trim: upper.trim.or(lower.trim),
        };
    }
}

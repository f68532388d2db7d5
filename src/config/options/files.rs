//! The flags for reading external files, and the keys of `[files]`.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{
    bundle::FormatName,
    error::{Classify, ErrorKind},
    external::{BlankRows, DecimalMark, ExternalFileOptions, FileReadOptions},
    schema::deserialize_string_or_list,
};

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[group(id = "files")]
#[command(next_help_heading = "Files that ibb did not write")]
#[serde(default)]
pub struct RawExternalFileOptions {
    /// The name of the single table that the files contain [default: each file's name]
    #[arg(long, value_name = "NAME")]
    pub as_table: Option<String>,

    #[command(flatten)]
    #[serde(flatten)]
    pub reading: RawFileReadOptions,

    /// Per-table options, keyed by table name or glob.
    #[arg(skip)]
    pub tables: BTreeMap<String, toml::Table>,
}

#[derive(Clone, Debug, Default, PartialEq, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RawFileReadOptions {
    /// The files' format [default: detected from their names and first rows]
    #[arg(long)]
    pub format: Option<FormatName>,

    /// The field delimiter, such as ';' or '\t'
    #[arg(long, alias = "field-terminator", value_name = "TEXT")]
    pub delimiter: Option<String>,

    /// The row terminator of a bcp file, such as '&|\n' or 0x0a
    #[arg(long, alias = "row-terminator", value_name = "TEXT")]
    pub terminator: Option<String>,

    /// The encoding of files without a byte order mark, such as windows-1252 [default: utf-8]
    #[arg(long, value_name = "NAME")]
    pub encoding: Option<String>,

    /// Whether the first row names the columns
    #[arg(long, value_name = "yes|no", value_parser = clap::builder::BoolishValueParser::new(), hide_possible_values = true)]
    pub header: Option<bool>,

    /// The number of lines to skip before the header or the first row
    #[arg(long, value_name = "N")]
    pub skip_rows: Option<u64>,

    /// The number of lines to skip after the last row, such as totals
    #[arg(long, value_name = "N")]
    pub skip_last: Option<u32>,

    /// How to handle a row with no values [default: skip]
    #[arg(long, value_name = "HOW")]
    pub blank_rows: Option<BlankRows>,

    /// The text that represents NULL; may be given more than once [default: an empty field without quotes]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    #[serde(deserialize_with = "deserialize_string_or_list")]
    pub null: Vec<String>,

    /// dmy, mdy, excel, or a pattern such as DD.MM.YYYY or '%d %b %y'; may be given more than once
    #[arg(long, value_name = "FORMAT")]
    #[serde(deserialize_with = "deserialize_string_or_list")]
    pub date_format: Vec<String>,

    /// The decimal mark
    #[arg(long, value_name = "MARK")]
    pub decimal: Option<DecimalMark>,

    /// The offset for timestamps without one that go into a time zone column: UTC, or such as +02:00
    #[arg(long, value_name = "OFFSET", allow_hyphen_values = true)]
    pub time_zone: Option<String>,

    /// Remove leading and trailing spaces from text
    #[arg(long)]
    pub trim: bool,
}

impl RawExternalFileOptions {
    pub fn resolve(self) -> Result<ExternalFileOptions> {
        let tables = self.tables.into_iter().map(|(pattern, section)| Ok((pattern, resolve_table_section(section)?)));
        let tables = tables.collect::<Result<_>>()?;
        Ok(ExternalFileOptions { as_table: self.as_table, reading: self.reading.resolve(|_| true), tables })
    }
}

fn resolve_table_section(section: toml::Table) -> Result<FileReadOptions> {
    let options: RawFileReadOptions =
        section.clone().try_into().context_as(ErrorKind::InvalidJobFile, "the job file's [files.tables]")?;
    Ok(options.resolve(|key| section.contains_key(key)))
}

impl RawFileReadOptions {
    /// `has_key` distinguishes an explicit `[]` or `false`, which overrides a lower layer, from a missing key.
    fn resolve(self, has_key: impl Fn(&str) -> bool) -> FileReadOptions {
        FileReadOptions {
            format: self.format,
            delimiter: self.delimiter,
            terminator: self.terminator,
            encoding: self.encoding,
            header: self.header,
            skip_rows: self.skip_rows,
            skip_last: self.skip_last,
            blank_rows: self.blank_rows,
            null: has_key("null").then_some(self.null),
            date_format: has_key("date_format").then_some(self.date_format),
            decimal: self.decimal,
            time_zone: self.time_zone,
            trim: has_key("trim").then_some(self.trim),
        }
    }
}

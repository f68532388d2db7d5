//! The flags of an export, and the keys of `[export]`.

use std::{collections::BTreeMap, num::NonZero, time::Duration};

use anyhow::Result;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::{
    RawTableSelection,
    bundle::{RawBundleWriteOptions, RawFormatOptions, RawResumeOptions},
};
use crate::{
    error::{Classify, ErrorKind},
    export::{ExportOptions, ExportTableRules, OnNew, ReadOptions, SchemaBaseline, Secret},
    schema::Consistency,
    sql::hooks::Hook,
};

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[group(id = "export")]
#[serde(default)]
pub struct RawExportOptions {
    #[command(flatten)]
    #[serde(flatten)]
    pub table_selection: RawTableSelection,

    #[command(flatten)]
    #[serde(flatten)]
    pub resume_options: RawResumeOptions,

    #[command(flatten)]
    #[serde(flatten)]
    pub read_options: RawReadOptions,

    #[command(flatten)]
    #[serde(flatten)]
    pub format: RawFormatOptions,

    #[command(flatten)]
    #[serde(flatten)]
    pub storage: RawBundleWriteOptions,

    #[arg(skip)]
    pub before: Vec<Hook>,

    /// Has no flag, because any user of the machine can read a command line.
    #[arg(skip)]
    pub mask_key: Option<Secret>,

    /// By a table's name or a glob.
    #[arg(skip)]
    pub tables: BTreeMap<String, ExportTableRules>,

    #[arg(skip)]
    #[serde(rename = "seen")]
    pub baseline: SchemaBaseline,
}

/// How the source is read.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
#[group(id = "source_reading")]
#[serde(default)]
pub struct RawReadOptions {
    /// How to get a consistent snapshot of all tables [default: snapshot]
    #[arg(long, value_name = "HOW")]
    pub consistency: Option<Consistency>,

    /// The maximum bytes to read per second, over all connections, as in 20MB
    #[arg(long, value_name = "SIZE")]
    pub max_rate: Option<String>,

    /// Fail, and release the snapshot and the locks, after this duration, as in 2h
    #[arg(long, value_name = "TIME")]
    pub max_duration: Option<String>,

    /// The action for a table, column or sequence that is not in [export.seen] [default: stop if the job has masks]
    #[arg(long, value_name = "WHAT")]
    pub on_new: Option<OnNew>,
}

impl RawExportOptions {
    pub fn resolve(self) -> Result<ExportOptions> {
        Ok(ExportOptions {
            table_selection: self.table_selection.resolve(),
            resume_options: self.resume_options.resolve(),
            read_options: self.read_options.resolve()?,
            format: self.format.resolve(),
            storage: self.storage.resolve(),
            before: self.before,
            mask_key: self.mask_key,
            tables: self.tables,
            baseline: self.baseline,
            ..ExportOptions::default()
        })
    }
}

impl RawReadOptions {
    fn resolve(self) -> Result<ReadOptions> {
        Ok(ReadOptions {
            consistency: self.consistency.unwrap_or_default(),
            max_duration: self.max_duration.as_deref().map(parse_max_duration).transpose()?,
            max_rate: self.max_rate.as_deref().map(parse_max_rate).transpose()?,
            on_new: self.on_new,
        })
    }
}

fn parse_max_duration(text: &str) -> Result<Duration> {
    let max_duration = humantime::parse_duration(text).ok().filter(|max_duration| !max_duration.is_zero());
    max_duration.with_context_as(ErrorKind::InvalidOption, || {
        format!("--max-duration `{text}` is not a time such as 90s, 30m or 2h")
    })
}

fn parse_max_rate(text: &str) -> Result<NonZero<u64>> {
    let size = text.trim_end_matches("/s").parse::<ByteSize>().ok();
    size.and_then(|size| NonZero::new(size.as_u64()))
        .with_context_as(ErrorKind::InvalidOption, || format!("--max-rate `{text}` is not a size such as 20MB"))
}

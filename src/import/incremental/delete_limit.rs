//! `--max-deletes`: the limit on the rows that a sync deletes from each table.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::{
    bundle::{BundleKind, FILES_ENGINE, Manifest},
    diff::ChangeCounts,
    error::{Diagnostic, diagnostic},
    runtime::{format_count, format_thousands},
    schema::QualifiedName,
};

/// The limit on the rows that a sync deletes from each table.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "NumberOrText", into = "String")]
pub enum DeleteLimit {
    /// A row count.
    Rows(u64),
    /// A percentage of the table's row count before the sync.
    Percent(f64),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a row count, or a percentage such as \"10%\"")]
enum NumberOrText {
    Number(u64),
    Text(String),
}

impl DeleteLimit {
    /// Files without a manifest get a default limit, because their completeness cannot be verified.
    pub(crate) fn get_default(manifest: &Manifest) -> Option<Self> {
        (manifest.kind == BundleKind::Full && manifest.origin.engine == FILES_ENGINE).then_some(Self::Percent(50.0))
    }

    /// Describes the problem if `counts` exceeds the limit.
    pub(crate) fn check_counts(self, table: &QualifiedName, counts: ChangeCounts) -> Option<Diagnostic> {
        let row_count = counts.deleted.saturating_add(counts.updated).saturating_add(counts.unchanged);
        let is_exceeded = match self {
            Self::Rows(limit) => counts.deleted > limit,
            Self::Percent(limit) => counts.deleted as f64 * 100.0 > row_count as f64 * limit,
        };
        is_exceeded.then(|| {
            diagnostic!(
                LimitExceeded, "the sync would delete {} of the {} of {table}, which exceeds --max-deletes {self}",
                format_thousands(counts.deleted), format_count(row_count, "row");
                hint = "if the input is complete, raise --max-deletes (100% for no limit); to add its new rows only, \
                        use --mode append";
                table = table
            )
        })
    }
}

impl FromStr for DeleteLimit {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let limit = match text.strip_suffix('%') {
            Some(number) => number.parse().ok().filter(|percent| (0.0..=100.0).contains(percent)).map(Self::Percent),
            None => text.parse().ok().map(Self::Rows),
        };
        limit.ok_or_else(|| format!("{text:?} is not a row count or a percentage from 0% to 100%"))
    }
}

impl TryFrom<NumberOrText> for DeleteLimit {
    type Error = String;

    fn try_from(value: NumberOrText) -> Result<Self, String> {
        match value {
            NumberOrText::Number(limit) => Ok(Self::Rows(limit)),
            NumberOrText::Text(text) => text.parse(),
        }
    }
}

impl fmt::Display for DeleteLimit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Rows(limit) => write!(formatter, "{limit}"),
            Self::Percent(limit) => write!(formatter, "{limit}%"),
        }
    }
}

impl From<DeleteLimit> for String {
    fn from(limit: DeleteLimit) -> Self {
        limit.to_string()
    }
}

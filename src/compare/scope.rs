//! What a comparison covered: where and when each side was read, and what was excluded from it. Every report states it.

use std::fmt;

use serde::Serialize;

use crate::{bundle::Bundle, schema::Consistency};

/// What a comparison covered.
#[derive(Debug, Serialize)]
pub struct ComparisonScope {
    /// Where and when OLD was read.
    pub old_origin: SideOrigin,
    /// Where and when NEW was read.
    pub new_origin: SideOrigin,
    /// What was not compared, or not compared exactly.
    pub exclusions: Vec<Exclusion>,
}

/// Where and when one side of a comparison was read.
#[derive(Debug, Serialize)]
pub struct SideOrigin {
    /// The engine's name, or `files`.
    pub engine: String,
    /// The database or the files that the rows were read from.
    pub address: String,
    /// In UTC, as RFC 3339.
    pub snapshot_time: String,
    /// The consistency with which the rows were read.
    pub consistency: Consistency,
}

/// A table, column or set of rows that was not compared, or not compared exactly.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Exclusion {
    /// Why it was excluded.
    pub kind: ExclusionKind,
    /// The table, if the exclusion is limited to one.
    pub table: Option<String>,
    /// The column, if the exclusion is limited to one.
    pub column: Option<String>,
    /// The pattern, predicate, coercion or mask.
    pub rule: Option<String>,
}

/// The reason for an [`Exclusion`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ExclusionKind {
    /// By the table selection.
    ExcludedTable,
    /// By `ignored_columns` in the options.
    IgnoredColumn,
    /// By `skip_columns` in the job file.
    SkippedColumn,
    /// OLD has only the rows that satisfy a predicate.
    OldRowFilter,
    /// NEW has only the rows that satisfy a predicate.
    NewRowFilter,
    /// A `coerce` rule changed the column's values.
    Coercion,
    /// The column was masked by an export.
    MaskedColumn,
    /// The server computes the column.
    ComputedColumn,
}

impl ComparisonScope {
    pub(crate) fn new([old, new]: &[Bundle; 2], mut exclusions: Vec<Exclusion>) -> Self {
        exclusions.sort_unstable();
        exclusions.dedup();
        Self { old_origin: SideOrigin::from_bundle(old), new_origin: SideOrigin::from_bundle(new), exclusions }
    }

    /// Returns one line for each kind of exclusion.
    pub fn describe_exclusions(&self) -> Vec<String> {
        let describe_group = |group: &[Exclusion]| {
            let items: Vec<_> = group.iter().map(Exclusion::to_string).collect();
            format!("{}: {}", group[0].kind.get_heading(), items.join(", "))
        };
        self.exclusions.chunk_by(|first, second| first.kind == second.kind).map(describe_group).collect()
    }
}

impl SideOrigin {
    fn from_bundle(bundle: &Bundle) -> Self {
        let manifest = &bundle.manifest;
        let address = if manifest.origin.address.is_empty() { &bundle.label } else { &manifest.origin.address };
        Self {
            engine: manifest.origin.engine.clone(),
            address: address.clone(),
            snapshot_time: manifest.created.clone(),
            consistency: manifest.consistency,
        }
    }
}

impl fmt::Display for SideOrigin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let caveat = if self.consistency == Consistency::None { ", without a consistent snapshot" } else { "" };
        write!(formatter, "{} as of {}{caveat}", self.address, self.snapshot_time)
    }
}

impl Exclusion {
    pub(crate) fn for_table(kind: ExclusionKind, table: impl ToString, rule: Option<String>) -> Self {
        Self { kind, table: Some(table.to_string()), column: None, rule }
    }

    pub(crate) fn for_column(kind: ExclusionKind, table: impl ToString, column: &str, rule: Option<String>) -> Self {
        Self { column: Some(column.to_owned()), ..Self::for_table(kind, table, rule) }
    }
}

impl fmt::Display for Exclusion {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.table.iter().chain(&self.column).map(String::as_str).collect();
        formatter.write_str(&names.join("."))?;
        self.rule.iter().try_for_each(|rule| write!(formatter, " ({rule})"))
    }
}

impl ExclusionKind {
    /// Whether it can hide a difference that the source's own rows determine.
    pub(crate) fn can_hide_differences(self) -> bool {
        !matches!(self, Self::MaskedColumn | Self::ComputedColumn)
    }

    pub(crate) fn get_heading(self) -> &'static str {
        match self {
            Self::ExcludedTable => "Excluded tables",
            Self::IgnoredColumn => "Ignored columns",
            Self::SkippedColumn => "Columns that the job file skips",
            Self::OldRowFilter => "Row filters on OLD",
            Self::NewRowFilter => "Row filters on NEW",
            Self::Coercion => "Columns compared after coercion",
            Self::MaskedColumn => "Columns compared as masked",
            Self::ComputedColumn => "Computed columns, not compared",
        }
    }
}

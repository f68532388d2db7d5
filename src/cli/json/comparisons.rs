//! The documents of `compare` and `delta`.

use serde::Serialize;

use crate::{
    compare::{Comparison, ComparisonScope, TableComparison},
    diff::ChangeCounts,
};

#[derive(Serialize)]
pub struct CompareJson<'a> {
    same: bool,
    old: &'a str,
    new: &'a str,
    totals: ChangeCounts,
    only_in_old: &'a [String],
    only_in_new: &'a [String],
    scope: &'a ComparisonScope,
    tables: Vec<TableComparisonJson<'a>>,
}

impl<'a> CompareJson<'a> {
    pub fn new(comparison: &'a Comparison) -> Self {
        Self {
            same: comparison.is_same(),
            old: &comparison.labels[0],
            new: &comparison.labels[1],
            totals: comparison.get_total_counts(),
            only_in_old: &comparison.one_sided_tables[0],
            only_in_new: &comparison.one_sided_tables[1],
            scope: &comparison.scope,
            tables: comparison.tables.iter().map(TableComparisonJson::new).collect(),
        }
    }
}

#[derive(Serialize)]
struct TableComparisonJson<'a> {
    #[serde(flatten)]
    counts: TableCountsJson<'a>,
    key: Vec<&'a str>,
    columns_only_in_old: &'a [String],
    columns_only_in_new: &'a [String],
    duplicate_keys_in_old: u64,
    duplicate_keys_in_new: u64,
}

impl<'a> TableComparisonJson<'a> {
    fn new(table: &'a TableComparison) -> Self {
        let count_duplicates =
            |side_index: usize| table.duplicates[side_index].as_ref().map_or(0, |duplicates| duplicates.key_count);
        Self {
            counts: TableCountsJson { name: &table.name, counts: table.counts },
            key: table.key.iter().map(|&index| table.columns[index].as_str()).collect(),
            columns_only_in_old: &table.one_sided_columns[0],
            columns_only_in_new: &table.one_sided_columns[1],
            duplicate_keys_in_old: count_duplicates(0),
            duplicate_keys_in_new: count_duplicates(1),
        }
    }
}

#[derive(Serialize)]
pub struct TableCountsJson<'a> {
    pub name: &'a str,
    #[serde(flatten)]
    pub counts: ChangeCounts,
}

#[derive(Serialize)]
pub struct DeltaJson<'a> {
    pub id: &'a str,
    pub base: Option<&'a str>,
    pub bytes: u64,
    pub tables: Vec<TableCountsJson<'a>>,
}

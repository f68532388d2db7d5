//! A table's entry in the manifest.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{MetadataColumns, Part, WrittenParts, limits};
use crate::{
    error::{bail, ensure},
    schema::{Column, QualifiedName, Table, is_default},
    transform::{ColumnStatistics, Digest, RowHasher},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BundleTable {
    #[serde(flatten)]
    pub table: Table,
    /// The columns that identify a row; empty if none do.
    pub key: Vec<String>,
    /// The predicate or query that selected the rows.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// Set if `filter` is redacted: a digest of the whole filter under the mask key, or empty without a key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub filter_digest: Option<String>,
    /// Maps a column to its mask label.
    #[serde(default, skip_serializing_if = "is_default")]
    pub masks: BTreeMap<String, String>,
    /// The indexes of the columns in the row hash, in ascending order.
    #[serde(rename = "hashed")]
    pub hashed_column_indexes: Vec<usize>,
    #[serde(rename = "own_columns")]
    pub metadata_columns: MetadataColumns,
    #[serde(rename = "rows")]
    pub row_count: u64,
    pub digest: Digest,
    /// One for each column.
    #[serde(rename = "seen")]
    pub statistics: Vec<ColumnStatistics>,
    pub parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delta: Option<TableDelta>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableDelta {
    #[serde(rename = "inserted")]
    pub inserted_count: u64,
    #[serde(rename = "updated")]
    pub updated_count: u64,
    #[serde(rename = "deleted")]
    pub deleted_count: u64,
    pub old: TableVersion,
    pub new: TableVersion,
    /// The table with the old versions of updated and deleted rows, if there are any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "old_rows")]
    pub old_rows_table: Option<QualifiedName>,
    /// The old rows have all their values. Otherwise every column except the key and the hash is NULL.
    #[serde(rename = "old_values")]
    pub has_old_values: bool,
}

/// The row count and digest of a whole table at one point in time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableVersion {
    /// The id of the bundle that contained this version.
    #[serde(rename = "bundle")]
    pub bundle_id: String,
    #[serde(rename = "rows")]
    pub row_count: u64,
    pub digest: Digest,
}

impl BundleTable {
    /// An entry with no rows yet, which hashes every column that the server does not compute.
    pub fn new(table: Table) -> Self {
        Self {
            key: table.find_row_key(),
            filter: None,
            filter_digest: None,
            masks: BTreeMap::new(),
            hashed_column_indexes: (0..table.columns.len())
                .filter(|&column_index| table.columns[column_index].is_loadable())
                .collect(),
            metadata_columns: MetadataColumns::from_columns(&table.columns),
            row_count: 0,
            digest: Digest::default(),
            statistics: vec![ColumnStatistics::default(); table.columns.len()],
            parts: Vec::new(),
            delta: None,
            table,
        }
    }

    pub fn columns(&self) -> &[Column] {
        &self.table.columns
    }

    /// Creates a row hasher for batches that have all the columns.
    pub fn create_hasher(&self) -> RowHasher {
        RowHasher::new(self.columns(), self.hashed_column_indexes.iter().copied())
    }

    pub fn sum_part_bytes(&self) -> u64 {
        self.parts.iter().fold(0, |sum, part| sum.saturating_add(part.size_bytes))
    }

    pub fn add_parts(&mut self, written: WrittenParts) {
        self.row_count += written.parts.iter().map(|part| part.row_count).sum::<u64>();
        self.digest.merge(written.digest);
        self.statistics.iter_mut().zip(&written.statistics).for_each(|(total, addition)| total.merge(addition));
        self.parts.reserve_exact(written.parts.len());
        self.parts.extend(written.parts);
    }

    pub(super) fn check_name_lengths(&self) -> Result<()> {
        let name = &self.table.name;
        let mut names = name.schema.iter().chain([&name.name]).chain(self.columns().iter().map(|column| &column.name));
        let max_bytes = limits::MAX_NAME_BYTES;
        ensure!(
            names.all(|name| name.len() <= max_bytes),
            LimitExceeded,
            "a table or column name is over the limit of {max_bytes} bytes"
        );
        Ok(())
    }

    pub(super) fn validate(&self) -> Result<()> {
        let table = &self.table;
        let column_count = table.columns.len();
        ensure!(
            column_count <= limits::MAX_COLUMNS,
            LimitExceeded,
            "the table is over the limit of {} columns",
            limits::MAX_COLUMNS
        );
        let mut names = HashSet::new();
        for column in &table.columns {
            ensure!(names.insert(column.name.as_str()), InvalidBundle, "column {} is listed twice", column.name);
            column.logical_type.validate()?;
        }
        let indexed = table.indexes.iter().flat_map(|index| &index.key_columns).filter(|part| !part.expression);
        let referencing_columns = table.foreign_keys.iter().flat_map(|key| &key.columns);
        let mut key_columns = self.key.iter().chain(indexed.map(|part| &part.column)).chain(referencing_columns);
        if let Some(missing) = key_columns.find(|name| !names.contains(name.as_str())) {
            bail!(InvalidBundle, "a key names {missing}, which is not a column");
        }
        for key in &table.foreign_keys {
            ensure!(
                key.columns.len() == key.parent_columns.len(),
                InvalidBundle,
                "foreign key {} has {} columns but references {}",
                key.name,
                key.columns.len(),
                key.parent_columns.len()
            );
        }
        if let Some(duplicate) = self.metadata_columns.iter_names().find(|name| !names.insert(name)) {
            bail!(InvalidBundle, "column {duplicate} is listed twice");
        }
        ensure!(
            self.parts.iter().all(|part| part.row_count <= limits::MAX_PART_ROWS),
            LimitExceeded,
            "a part is over the limit of {} rows",
            limits::MAX_PART_ROWS
        );
        let are_hashed_columns_valid = self.hashed_column_indexes.is_sorted_by(|a, b| a < b)
            && self.hashed_column_indexes.iter().all(|&column_index| column_index < column_count);
        ensure!(
            are_hashed_columns_valid && self.statistics.len() == column_count,
            InvalidBundle,
            "the hashed column list or the statistics do not match the table's {column_count} columns"
        );
        let row_count = self.parts.iter().try_fold(0_u64, |sum, part| sum.checked_add(part.row_count));
        ensure!(
            row_count == Some(self.row_count),
            InvalidBundle,
            "the row counts of the parts do not add up to the table's {}",
            self.row_count
        );
        self.parts.iter().try_for_each(|part| crate::storage::check_path(&part.path))
    }
}

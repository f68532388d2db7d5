//! The additional metadata of a delta bundle.
//!
//! A table's parts contain its inserted and updated rows. The old versions of its updated and deleted rows are a
//! second table of the bundle, so that both are verified, encrypted and signed like any other.

use anyhow::Result;

pub use super::table_entry::{TableDelta, TableVersion};
use super::{BundleTable, Manifest};
use crate::{
    error::{Classify, ErrorKind, ensure},
    schema::{Column, LogicalType, QualifiedName, Table},
};

pub const FEATURE: &str = "delta";

/// Builds an empty entry for the old rows of `entry`: its columns, followed by the row hash.
pub fn build_old_rows_entry(entry: &BundleTable) -> BundleTable {
    let strip_constraints = |column: &Column| Column {
        native_type: column.native_type.clone(),
        ..Column::new(&column.name, column.logical_type)
    };
    let hash = Column::new(
        format!("{}_old", entry.metadata_columns.hash),
        LogicalType::Binary { length: Some(16), fixed: true },
    );
    let QualifiedName { schema, name } = &entry.table.name;
    BundleTable::new(Table {
        name: QualifiedName { schema: schema.clone(), name: format!("_ibb_old_{name}") },
        columns: entry.columns().iter().map(strip_constraints).chain([hash]).collect(),
        ..Table::default()
    })
}

impl Manifest {
    /// Returns the validated delta metadata of `entry`, and the entry of its old rows.
    pub fn get_table_delta<'a>(&'a self, entry: &'a BundleTable) -> Result<(&'a TableDelta, Option<&'a BundleTable>)> {
        let delta = entry.delta.as_ref().context_as(ErrorKind::InvalidBundle, "the table has no delta metadata")?;
        let find_entry = |name: &QualifiedName| {
            self.tables
                .iter()
                .find(|old| old.table.name == *name)
                .context_as(ErrorKind::InvalidBundle, "the table's old rows are missing")
        };
        let old = delta.old_rows_table.as_ref().map(find_entry).transpose()?;
        let list_types = |entry: &BundleTable| Vec::from_iter(entry.columns().iter().map(|column| column.logical_type));
        ensure!(
            old.is_none_or(|old| list_types(old) == list_types(&build_old_rows_entry(entry)))
                && delta.updated_count.checked_add(delta.inserted_count) == Some(entry.row_count)
                && delta.updated_count.checked_add(delta.deleted_count) == Some(old.map_or(0, |old| old.row_count))
                && (delta.has_old_values || !entry.key.is_empty()),
            InvalidBundle,
            "the table's delta metadata does not match its rows"
        );
        Ok((delta, old))
    }
}

//! The public summary of a bundle that an export wrote.

use std::collections::BTreeMap;

use crate::bundle::{BundleTable, Manifest};

/// The result of an export.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ExportReport {
    /// The bundle's unique identifier, which an import records in its target.
    pub bundle_id: String,
    /// When the rows were read, in RFC 3339.
    pub snapshot_time: String,
    /// The snapshot's position in the source, such as an LSN or an SCN, keyed by its name.
    pub position: BTreeMap<String, String>,
    /// The exported tables.
    pub tables: Vec<TableExportReport>,
}

/// One exported table.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableExportReport {
    /// The table's name, with its schema if it has one.
    pub name: String,
    /// The number of exported rows.
    pub row_count: u64,
    /// The total size of its files.
    pub size_bytes: u64,
}

impl ExportReport {
    pub(super) fn from_manifest(manifest: Manifest) -> Self {
        let build_table_report = |entry: &BundleTable| TableExportReport {
            name: entry.table.name.to_string(),
            row_count: entry.row_count,
            size_bytes: entry.sum_part_bytes(),
        };
        Self {
            tables: manifest.tables.iter().map(build_table_report).collect(),
            bundle_id: manifest.id,
            snapshot_time: manifest.created,
            position: manifest.position,
        }
    }
}

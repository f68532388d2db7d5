//! Parquet parts: the table's columns in their native types, then auxiliary columns, overflow values and the row hash.

mod bounded_reader;
mod encodings;
mod hashes;
mod large_column;
pub mod overflow_column;
mod read;
mod write;

use anyhow::Result;
use arrow_schema::{DataType, Field, Schema};
pub use read::create_decoder;
pub use write::create_encoder;

use crate::{
    batch::PhysicalType,
    bundle::BundleTable,
    error::{Classify, ErrorKind},
};

/// The schema of a table's Parquet files, and the indexes of their metadata columns.
struct FileLayout {
    schema: Schema,
    /// For each of the table's columns, the indexes of its auxiliary columns.
    nanos_indexes: Vec<Option<usize>>,
    offsets_indexes: Vec<Option<usize>>,
    overflow_index: usize,
    hash_index: usize,
}

impl FileLayout {
    fn from_entry(entry: &BundleTable) -> Result<Self> {
        let columns = entry.columns();
        let metadata_columns = &entry.metadata_columns;
        let mut fields: Vec<_> = columns
            .iter()
            .map(|column| {
                Field::new(&column.name, PhysicalType::from_logical_type(column.logical_type).to_arrow_type(), true)
            })
            .collect();
        let mut add_field = |name: &String, data_type, nullable| {
            fields.push(Field::new(name, data_type, nullable));
            fields.len() - 1
        };
        let mut nanos = Vec::new();
        let mut offsets = Vec::new();
        for column in columns {
            let physical_type = PhysicalType::from_logical_type(column.logical_type);
            for (is_required, names, data_type, indexes) in [
                (physical_type.has_nanos(), &metadata_columns.nanos, DataType::Int16, &mut nanos),
                (physical_type.has_offsets(), &metadata_columns.offsets, DataType::Int32, &mut offsets),
            ] {
                if is_required {
                    let name = names.get(&column.name).with_context_as(ErrorKind::InvalidBundle, || {
                        format!("an auxiliary column of {} has no name", column.name)
                    })?;
                    indexes.push(Some(add_field(name, data_type, false)));
                } else {
                    indexes.push(None);
                }
            }
        }
        let overflow_index = add_field(&metadata_columns.overflow, DataType::Utf8, true);
        let hash_index = add_field(&metadata_columns.hash, DataType::FixedSizeBinary(16), false);
        Ok(Self {
            schema: Schema::new(fields),
            nanos_indexes: nanos,
            offsets_indexes: offsets,
            overflow_index,
            hash_index,
        })
    }
}

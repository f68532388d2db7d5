//! Decodes the projected columns of a Parquet part, in batches of about the default size in bytes.

use std::{collections::HashMap, sync::Arc};

use anyhow::{Context, Result};
use arrow_array::{RecordBatch, cast::AsArray, types::*};
use bytes::Bytes;
use parquet::arrow::{
    ProjectionMask,
    arrow_reader::{ParquetRecordBatchReader, RowGroups},
    parquet_to_arrow_field_levels,
};

use super::{FileLayout, bounded_reader::BoundedFile, overflow_column};
use crate::{
    batch::{Batch, BatchLimit, ColumnArray, PhysicalType},
    bundle::{
        BundleTable, HashedBatch, Part, PartProjection,
        format::{DECODER_BYTES, PartDecoder},
        limits,
    },
    error::{Classify, ColumnContext, ErrorKind},
};

/// The indexes in the file of a projected column and its auxiliary columns.
struct ProjectedColumn {
    name: String,
    physical_type: PhysicalType,
    column_index: usize,
    nanos_index: Option<usize>,
    offsets_index: Option<usize>,
}

pub fn create_decoder(
    entry: &BundleTable,
    part: &Part,
    file: Bytes,
    projection: &PartProjection,
) -> Result<(PartDecoder, usize)> {
    let layout = FileLayout::from_entry(entry)?;
    let projected_columns: Vec<_> = (projection.column_indexes.iter())
        .map(|&column_index| ProjectedColumn {
            name: entry.columns()[column_index].name.clone(),
            physical_type: PhysicalType::from_logical_type(entry.columns()[column_index].logical_type),
            column_index,
            nanos_index: layout.nanos_indexes[column_index],
            offsets_index: layout.offsets_indexes[column_index],
        })
        .collect();
    let overflow_index = projection
        .column_indexes
        .iter()
        .any(|&column_index| entry.statistics[column_index].has_overflow_values)
        .then_some(layout.overflow_index);
    // With no column to decode, the hash column provides the row count.
    let hash_index = (projection.includes_hashes || projected_columns.is_empty()).then_some(layout.hash_index);
    let file_column_indexes = projected_columns
        .iter()
        .flat_map(|column| [Some(column.column_index), column.nanos_index, column.offsets_index]);
    let mut file_column_indexes: Vec<usize> =
        file_column_indexes.chain([overflow_index, hash_index]).flatten().collect();
    file_column_indexes.sort_unstable();
    file_column_indexes.dedup();

    let file = BoundedFile::open(file, &layout.schema, part, &file_column_indexes)?;
    let limit = BatchLimit::default();
    let mut remaining_bytes = part.compute_max_decoded_bytes();
    let average_row_bytes = part.decoded_bytes / part.row_count.max(1);
    let max_row_bytes = file_column_indexes
        .iter()
        .map(|&column_index| file.find_max_dictionary_value_bytes(column_index))
        .sum::<Result<u64>>()?;
    let batch_row_count =
        (limit.max_bytes as u64 / average_row_bytes.max(1)).min(remaining_bytes / max_row_bytes.max(1));
    let schema = file.metadata().file_metadata().schema_descr();
    let mask = ProjectionMask::leaves(schema, file_column_indexes.iter().copied());
    let levels = parquet_to_arrow_field_levels(schema, mask, Some(layout.schema.fields()))?;
    let batch_row_count = batch_row_count.clamp(1, limit.max_rows as u64) as usize;
    let reader = ParquetRecordBatchReader::try_new_with_row_groups(&levels, &file, batch_row_count, None)?;

    let mut assemble = move |record: RecordBatch| {
        let get_array = |column_index: usize| {
            record.column(file_column_indexes.partition_point(|&file_index| file_index < column_index))
        };
        let overflow_bytes =
            overflow_index.map_or(0, |column_index| get_array(column_index).as_string::<i32>().value_data().len());
        let overflow_values = overflow_index
            .map_or(Ok(HashMap::new()), |column_index| overflow_column::decode(get_array(column_index).as_string()))?;
        let build_column_array = |column: &ProjectedColumn| {
            let nanos = column
                .nanos_index
                .map(|column_index| get_array(column_index).as_primitive::<Int16Type>().values().clone());
            let offsets = column
                .offsets_index
                .map(|column_index| get_array(column_index).as_primitive::<Int32Type>().values().clone());
            let overflow_values = overflow_values.get(&column.name).cloned().unwrap_or_default();
            ColumnArray::new(
                column.physical_type,
                get_array(column.column_index).clone(),
                nanos.unwrap_or_default(),
                offsets.unwrap_or_default(),
                overflow_values,
            )
            .map(Arc::new)
            .with_context(|| ColumnContext(column.name.clone()))
        };
        let batch = Batch {
            row_count: record.num_rows(),
            columns: projected_columns.iter().map(build_column_array).collect::<Result<_>>()?,
        };
        remaining_bytes = remaining_bytes
            .checked_sub((batch.get_size_bytes().max(overflow_bytes)) as u64)
            .context_as(ErrorKind::InvalidBundle, limits::EXPANSION_LIMIT_MESSAGE)?;
        let hashes = hash_index
            .map(|column_index| get_array(column_index).as_fixed_size_binary().value_data().as_chunks().0.to_vec());
        Ok(HashedBatch { batch, hashes: hashes.unwrap_or_default() })
    };
    let mut reader = Some(reader);
    let mut remaining_row_count = part.row_count;
    let read_batch = move || {
        let record = reader.as_mut()?.next()?;
        remaining_row_count =
            remaining_row_count.saturating_sub(record.as_ref().map_or(0, RecordBatch::num_rows) as u64);
        // The file and its last pages, which may be a very large value, are freed before the rows are used.
        if remaining_row_count == 0 {
            reader = None;
        }
        Some(record.map_err(Into::into).and_then(&mut assemble))
    };
    Ok((Box::new(std::iter::from_fn(read_batch)), file.retained_bytes + DECODER_BYTES))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        schema::{Column, LogicalType, Table},
        value::Value,
    };

    #[test]
    fn single_column_decoder_accounts_for_whole_footer() {
        let columns =
            Vec::from_iter((0..2000).map(|column_index| Column::new(format!("c{column_index}"), LogicalType::INT64)));
        let entry = BundleTable::new(Table { columns, ..Table::default() });
        let mut encoder = crate::bundle::format::parquet::create_encoder(&entry).unwrap();
        encoder.write(&Batch::from_rows(entry.columns(), [[Value::Int(1); 2000]]).unwrap(), &[[0; 16]]).unwrap();
        let file = Bytes::from(encoder.finish().unwrap());
        let part =
            Part { path: String::new(), size_bytes: 0, row_count: 1, decoded_bytes: 16_000, blake3: String::new() };
        let (_, retained_bytes) =
            create_decoder(&entry, &part, file, &PartProjection { column_indexes: vec![0], includes_hashes: false })
                .unwrap();
        assert!(
            retained_bytes > DECODER_BYTES + 2000 * size_of::<parquet::file::metadata::ColumnChunkMetaData>(),
            "{retained_bytes}"
        );
    }
}

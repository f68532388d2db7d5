//! Encodes a Parquet part, as one row group.

use std::{collections::HashMap, sync::Arc};

use anyhow::Result;
use arrow_array::{ArrayRef, Int16Array, Int32Array};
use arrow_schema::SchemaRef;
use parquet::{
    arrow::{
        ArrowSchemaConverter,
        arrow_writer::{ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves},
    },
    file::{properties::WriterPropertiesBuilder, reader::Length, writer::SerializedFileWriter},
};

use super::{FileLayout, encodings, hashes::HashColumn, large_column::LargeColumn, overflow_column};
use crate::{
    batch::{Batch, PhysicalType},
    bundle::{BundleTable, format::PartEncoder, part::is_large_batch},
    error::ensure,
    transform::RowHash,
};

struct ParquetEncoder {
    schema: SchemaRef,
    physical_types: Vec<PhysicalType>,
    names: Vec<String>,
    /// The first batch, buffered while it is too small to compress and may be the only one.
    buffered_batch: Option<Batch>,
    open_file: Option<OpenFile>,
    hashes: HashColumn,
}

struct OpenFile {
    file: SerializedFileWriter<Vec<u8>>,
    /// The writers of all columns except the last, which is the row hash.
    columns: Vec<ArrowColumnWriter>,
    /// By index, the columns that are written in place of their entries in `physical_types`. No more rows can follow them.
    large_columns: HashMap<usize, LargeColumn>,
}

pub fn create_encoder(entry: &BundleTable) -> Result<Box<dyn PartEncoder>> {
    Ok(Box::new(ParquetEncoder {
        schema: Arc::new(FileLayout::from_entry(entry)?.schema),
        physical_types: entry
            .columns()
            .iter()
            .map(|column| PhysicalType::from_logical_type(column.logical_type))
            .collect(),
        names: entry.columns().iter().map(|column| column.name.clone()).collect(),
        buffered_batch: None,
        open_file: None,
        hashes: HashColumn::new(),
    }))
}

impl ParquetEncoder {
    fn open_file(&mut self, properties: WriterPropertiesBuilder) -> Result<OpenFile> {
        let root = ArrowSchemaConverter::new().convert(&self.schema)?.root_schema_ptr();
        let file = SerializedFileWriter::new(Vec::new(), root, Arc::new(properties.build()))?;
        let mut columns = ArrowRowGroupWriterFactory::try_new(&file, self.schema.clone())?.create_column_writers(0)?;
        columns.pop();
        let mut open_file = OpenFile { file, columns, large_columns: HashMap::new() };
        self.buffered_batch.take().map_or(Ok(()), |batch| self.encode_batch(&batch, &mut open_file, false))?;
        Ok(open_file)
    }

    fn encode_batch(&self, batch: &Batch, open_file: &mut OpenFile, is_only_batch: bool) -> Result<()> {
        ensure!(open_file.large_columns.is_empty(), Internal, "a large batch must be the only one of its part");
        let mut arrays: Vec<ArrayRef> = batch.columns.iter().map(|column_array| column_array.array().clone()).collect();
        for (column_array, physical_type) in batch.columns.iter().zip(&self.physical_types) {
            if physical_type.has_nanos() {
                arrays.push(Arc::new(Int16Array::new(column_array.nanos().clone(), None)));
            }
            if physical_type.has_offsets() {
                arrays.push(Arc::new(Int32Array::new(column_array.offsets().clone(), None)));
            }
        }
        arrays.push(Arc::new(overflow_column::encode(batch, &self.names)?));
        ensure!(
            arrays.len() == open_file.columns.len(),
            Internal,
            "the batch has {} physical columns; expected {}",
            arrays.len(),
            open_file.columns.len()
        );
        for (index, ((array, field), column)) in
            arrays.iter().zip(self.schema.fields()).zip(&mut open_file.columns).enumerate()
        {
            ensure!(
                array.data_type() == field.data_type(),
                Internal,
                "column {} has the Arrow type {}; expected {}",
                field.name(),
                array.data_type(),
                field.data_type()
            );
            if is_only_batch && let Some(large_column) = LargeColumn::encode(array)? {
                open_file.large_columns.insert(index, large_column);
                continue;
            }
            compute_leaves(field, array)?.iter().try_for_each(|leaf| column.write(leaf))?;
        }
        Ok(())
    }
}

impl PartEncoder for ParquetEncoder {
    fn write(&mut self, batch: &Batch, hashes: &[RowHash]) -> Result<()> {
        if batch.row_count == 0 {
            return Ok(());
        }
        let is_only_batch = self.hashes.get_size_bytes() == 0 && is_large_batch(batch);
        self.hashes.add_page(hashes)?;
        let mut open_file = match self.open_file.take() {
            Some(open_file) => open_file,
            None if self.buffered_batch.is_none() && encodings::is_too_small_to_compress(batch) => {
                self.buffered_batch = Some(batch.clone());
                return Ok(());
            }
            None => self.open_file(encodings::choose_properties(&self.schema, batch)?)?,
        };
        self.encode_batch(batch, &mut open_file, is_only_batch)?;
        self.open_file = Some(open_file);
        Ok(())
    }

    fn estimate_bytes(&self) -> usize {
        let columns = self.open_file.iter().flat_map(|open_file| &open_file.columns);
        let large_columns = self.open_file.iter().flat_map(|open_file| open_file.large_columns.values());
        self.hashes.get_size_bytes()
            + large_columns.map(|column| column.len() as usize).sum::<usize>()
            + columns.map(ArrowColumnWriter::get_estimated_total_bytes).sum::<usize>()
    }

    fn finish(mut self: Box<Self>) -> Result<Vec<u8>> {
        // Reserve capacity for the footer too, so that the buffer is not reallocated.
        let capacity_bytes = self.estimate_bytes() + 4096 + 256 * self.schema.fields().len();
        let OpenFile { mut file, columns, mut large_columns } =
            self.open_file.take().map_or_else(|| self.open_file(encodings::build_plain_properties()), Ok)?;
        if self.hashes.get_size_bytes() > 0 {
            file.inner_mut().reserve(capacity_bytes);
            let hash = file.schema_descr().column(columns.len());
            let descriptors = file.schema_descr().columns().to_vec();
            let mut group = file.next_row_group()?;
            for (index, (column, descriptor)) in columns.into_iter().zip(descriptors).enumerate() {
                match large_columns.remove(&index) {
                    Some(large_column) => large_column.append_to(&mut group, descriptor)?,
                    None => column.close()?.append_to_row_group(&mut group)?,
                }
            }
            self.hashes.append_to(&mut group, hash)?;
            group.close()?;
        }
        Ok(file.into_inner()?)
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::{cast::AsArray, types::Int64Type};
    use parquet::arrow::arrow_reader::ParquetRecordBatchReader;

    use super::*;
    use crate::{
        schema::{Column, LogicalType, Table},
        value::Value,
    };

    #[test]
    fn preserves_row_order_and_hashes_for_any_batch_size() {
        let entry = BundleTable::new(Table { columns: vec![Column::new("n", LogicalType::INT64)], ..Table::default() });
        let hash = |n: i64| i128::from(n).to_le_bytes();
        for boundaries in [&[0][..], &[0, 3], &[0, 3, 5], &[0, 2, 4000, 4001], &[0, 4000, 4002]] {
            let mut encoder = create_encoder(&entry).unwrap();
            for rows in boundaries.windows(2).map(|range| range[0]..range[1]) {
                let batch = Batch::from_rows(entry.columns(), rows.clone().map(|n| [Value::Int(n)])).unwrap();
                encoder.write(&batch, &Vec::from_iter(rows.map(hash))).unwrap();
            }
            let mut actual = Vec::new();
            for record in ParquetRecordBatchReader::try_new(bytes::Bytes::from(encoder.finish().unwrap()), 999).unwrap()
            {
                let record = record.unwrap();
                let hashes = record.column(2).as_fixed_size_binary().value_data().as_chunks().0.iter().copied();
                actual.extend(record.column(0).as_primitive::<Int64Type>().values().iter().copied().zip(hashes));
            }
            assert_eq!(actual, Vec::from_iter((0..boundaries[boundaries.len() - 1]).map(|n| (n, hash(n)))));
        }
    }
}

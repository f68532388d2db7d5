//! Reads flat Parquet files from any writer. Columns are read as physical values, since Arrow's types would lose
//! INT96's range and an interval's months.

mod footer;
mod types;

use std::{
    fs::File,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use anyhow::{Context, Result};
use parquet::{
    basic::Repetition,
    column::reader::{ColumnReader, ColumnReaderImpl, get_column_reader},
    data_type::DataType,
    file::{
        metadata::{ParquetMetaData, RowGroupMetaData},
        serialized_reader::SerializedPageReader,
    },
};
use types::{ParquetAnnotation, ParquetValue};

use super::{delimited::parse_time_zone, discovery::DataFile, file_table::FileTable, part_writer::PartWriter};
use crate::{
    batch::{Batch, BatchLimit, ColumnBuilder},
    bundle::BundleTable,
    engine::BatchSink,
    error::{Classify, ColumnContext, ErrorKind, ensure, error},
    schema::{Column, LogicalType},
};

/// A column of the file.
#[derive(PartialEq)]
struct LeafColumn {
    name: String,
    logical_type: LogicalType,
    /// The column's leaf index in the file, and its annotation; `None` if it is skipped.
    encoding: Option<(usize, ParquetAnnotation)>,
}

pub fn read(part_writer: PartWriter, source: &FileTable) -> Result<BundleTable> {
    let describe = |file| with_open_file(file, |handle| describe_columns(&footer::read(&handle)?, source));
    let leaves = &describe(&source.files[0])?;
    for file in &source.files[1..] {
        ensure!(
            describe(file)? == *leaves,
            SchemaMismatch,
            "{} does not have the columns of {}",
            file.format_path(),
            source.files[0].format_path()
        );
    }
    let mut entry =
        source.build_entry(leaves.iter().map(|leaf| Column::new(&leaf.name, leaf.logical_type)).collect())?;
    if source.is_selected {
        let groups = source.files.iter().flat_map(|file| match with_open_file(file, |handle| footer::read(&handle)) {
            Ok(footer) => footer.row_groups().iter().map(|group| Ok((file, group.clone()))).collect(),
            Err(error) => vec![Err(error)],
        });
        part_writer.write_chunks(&mut entry, groups, |(file, group), sink| {
            with_open_file(file, |handle| read_row_group(handle, &group, leaves, sink))
        })?;
    }
    Ok(entry)
}

/// Opens `file` for each call, as readers of one handle share its offset. The library can panic on a malformed file.
fn with_open_file<T>(file: &DataFile, operation: impl FnOnce(File) -> Result<T>) -> Result<T> {
    let handle = File::open(&file.path).with_context(|| file.format_path())?;
    catch_unwind(AssertUnwindSafe(|| operation(handle)))
        .unwrap_or_else(|_| Err(error!(InvalidFile, "the file is malformed")))
        .with_context(|| file.format_path())
}

fn describe_columns(footer: &ParquetMetaData, source: &FileTable) -> Result<Vec<LeafColumn>> {
    let schema = footer.file_metadata().schema_descr();
    let zone = parse_time_zone(&source.read_options)?;
    let mut leaves = Vec::new();
    let mut nested = Vec::new();
    let mut leaf_index = 0;
    for (root_index, field) in schema.root_schema().get_fields().iter().enumerate() {
        let name = field.name();
        let info = field.get_basic_info();
        while leaf_index < schema.num_columns() && schema.get_column_root_idx(leaf_index) < root_index {
            leaf_index += 1;
        }
        if source.skips_column(name) {
            leaves.push(LeafColumn { name: name.to_owned(), logical_type: LogicalType::TEXT, encoding: None });
        } else if field.is_group() || (info.has_repetition() && info.repetition() == Repetition::REPEATED) {
            nested.push(name);
        } else {
            let target = source.find_target_column(name).map(|target| target.logical_type);
            let (logical_type, annotation) = types::resolve_column_type(&schema.column(leaf_index), target, zone)
                .with_context(|| ColumnContext(name.to_owned()))?;
            leaves.push(LeafColumn { name: name.to_owned(), logical_type, encoding: Some((leaf_index, annotation)) });
        }
    }
    ensure!(
        nested.is_empty(),
        Unsupported,
        "nested columns (lists, maps and structs) cannot be loaded: {}",
        nested.join(", ");
        hint = "list them in `skip_columns` in the job file to load the others"
    );
    ensure!(!leaves.is_empty(), InvalidFile, "the file has no columns");
    Ok(leaves)
}

fn read_row_group(file: File, group: &RowGroupMetaData, leaves: &[LeafColumn], sink: BatchSink) -> Result<()> {
    let file = Arc::new(file);
    let limit = BatchLimit::default();
    let mut remaining_row_count = usize::try_from(group.num_rows())?;
    let open = |(leaf_index, annotation)| {
        let chunk = group.column(leaf_index);
        // Some writers store offset 0 if there is no dictionary.
        let dictionary = chunk.dictionary_page_offset().filter(|&offset| offset > 0);
        let chunk = chunk.clone().into_builder().set_dictionary_page_offset(dictionary).build()?;
        let pages = SerializedPageReader::new(file.clone(), &chunk, remaining_row_count, None)?;
        anyhow::Ok((get_column_reader(chunk.column_descr_ptr(), Box::new(pages)), annotation))
    };
    let mut readers = leaves.iter().map(|leaf| leaf.encoding.map(open).transpose()).collect::<Result<Vec<_>>>()?;
    // Stored sizes do not predict the size of dictionary-encoded values, so each batch is sized from the previous one.
    let mut row_count = 8;
    while remaining_row_count > 0 {
        let mut batch = Batch { row_count: row_count.min(remaining_row_count), columns: Vec::new() };
        for (leaf, reader) in leaves.iter().zip(&mut readers) {
            let mut column_builder = ColumnBuilder::new(leaf.logical_type);
            let result = match reader {
                Some((reader, annotation)) => read_column(reader, *annotation, batch.row_count, &mut column_builder),
                None => {
                    (0..batch.row_count).for_each(|_| column_builder.push_null());
                    Ok(())
                }
            };
            let column_array =
                result.and_then(|()| column_builder.finish()).with_context(|| ColumnContext(leaf.name.clone()))?;
            batch.columns.push(Arc::new(column_array));
        }
        remaining_row_count -= batch.row_count;
        row_count = (limit.max_bytes / (batch.get_size_bytes() / batch.row_count).max(1))
            .clamp(1, limit.max_rows.min(8 * row_count));
        sink(batch)?;
    }
    Ok(())
}

fn read_column(
    reader: &mut ColumnReader,
    annotation: ParquetAnnotation,
    row_count: usize,
    column_builder: &mut ColumnBuilder,
) -> Result<()> {
    fn copy_values<T: DataType>(
        reader: &mut ColumnReaderImpl<T>,
        (annotation, row_count, column_builder): (ParquetAnnotation, usize, &mut ColumnBuilder),
        to_physical_value: impl Fn(&T::T) -> ParquetValue,
    ) -> Result<()> {
        let mut levels = Vec::new();
        let mut values = Vec::new();
        let mut buffer = String::new();
        let (read_count, ..) = reader
            .read_records(row_count, Some(&mut levels), None, &mut values)
            .context_as(ErrorKind::InvalidFile, "cannot decode the values")?;
        ensure!(read_count == row_count, InvalidFile, "the column has fewer values than the file has rows");
        let mut values = values.iter();
        for row in 0..row_count {
            match levels.get(row) {
                Some(0) => column_builder.push_null(),
                _ => {
                    let value = values.next().context_as(ErrorKind::InvalidFile, "a value is missing")?;
                    column_builder.push(annotation.convert_value(to_physical_value(value), &mut buffer)?);
                }
            }
        }
        Ok(())
    }
    let destination = (annotation, row_count, column_builder);
    match reader {
        ColumnReader::BoolColumnReader(reader) => {
            copy_values(reader, destination, |&boolean| ParquetValue::Bool(boolean))
        }
        ColumnReader::Int32ColumnReader(reader) => {
            copy_values(reader, destination, |&number| ParquetValue::Int(number.into()))
        }
        ColumnReader::Int64ColumnReader(reader) => {
            copy_values(reader, destination, |&number| ParquetValue::Int(number))
        }
        ColumnReader::Int96ColumnReader(reader) => copy_values(reader, destination, |&time| ParquetValue::Int96(time)),
        ColumnReader::FloatColumnReader(reader) => {
            copy_values(reader, destination, |&float| ParquetValue::Float(float))
        }
        ColumnReader::DoubleColumnReader(reader) => {
            copy_values(reader, destination, |&float| ParquetValue::Double(float))
        }
        ColumnReader::ByteArrayColumnReader(reader) => {
            copy_values(reader, destination, |bytes| ParquetValue::Bytes(bytes.data()))
        }
        ColumnReader::FixedLenByteArrayColumnReader(reader) => {
            copy_values(reader, destination, |bytes| ParquetValue::Bytes(bytes.data()))
        }
    }
}

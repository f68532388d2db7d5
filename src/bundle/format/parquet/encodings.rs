//! Chooses each column's encoding and compression from a part's first rows.

use anyhow::Result;
use arrow_schema::{DataType, Schema};
use foldhash::HashSet;
use parquet::{
    basic::{Compression, Encoding, ZstdLevel},
    file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder},
    schema::types::ColumnPath,
};

use crate::batch::{Batch, ColumnArray};

/// The total memory of the open pages of all columns.
const TOTAL_PAGE_BYTES: usize = 8 << 20;
/// zstd's smaller tables for input under 256 KB stay in the processor's cache.
const TEXT_PAGE_BYTES: usize = 192 << 10;
/// Compressing less than this saves no disk block, and initializing zstd for each column would dominate the time.
const MAX_UNCOMPRESSED_BATCH_BYTES: usize = 2 << 10;

/// Whether a part with only `batch` should be written uncompressed.
pub fn is_too_small_to_compress(batch: &Batch) -> bool {
    batch.get_size_bytes() <= MAX_UNCOMPRESSED_BATCH_BYTES
        && batch.columns.iter().all(|column_array| column_array.overflow_values().is_empty())
}

pub fn build_plain_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true)
        .set_dictionary_enabled(false)
}

pub fn choose_properties(schema: &Schema, sample: &Batch) -> Result<WriterPropertiesBuilder> {
    let page_bytes = (TOTAL_PAGE_BYTES / schema.fields().len()).clamp(8 << 10, 512 << 10);
    let mut properties = build_plain_properties()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?))
        .set_write_batch_size(4096)
        .set_data_page_row_count_limit(page_bytes / 8)
        .set_data_page_size_limit(page_bytes)
        .set_dictionary_page_size_limit(page_bytes.min(128 << 10));
    for (column_index, field) in schema.fields().iter().enumerate() {
        let path = ColumnPath::new(vec![field.name().clone()]);
        let encoding = match field.data_type() {
            DataType::Utf8 | DataType::Binary => Encoding::DELTA_LENGTH_BYTE_ARRAY,
            DataType::Boolean | DataType::Float32 | DataType::Float64 => Encoding::PLAIN,
            DataType::Decimal128(..) | DataType::FixedSizeBinary(_) => Encoding::PLAIN,
            _ => Encoding::DELTA_BINARY_PACKED,
        };
        let column_array = sample.columns.get(column_index);
        let use_dictionary = column_array.is_some_and(|column_array| has_low_cardinality(column_array));
        properties = properties.set_column_encoding(path.clone(), encoding);
        properties = properties.set_column_dictionary_enabled(path.clone(), use_dictionary);
        if !use_dictionary && column_array.is_some_and(|column_array| is_natural_language(column_array)) {
            properties = properties
                .set_column_compression(path.clone(), Compression::ZSTD(ZstdLevel::try_new(3)?))
                .set_column_data_page_size_limit(path, page_bytes.min(TEXT_PAGE_BYTES));
        }
    }
    Ok(properties)
}

/// Whether there are few enough distinct values for dictionary encoding to save space.
fn has_low_cardinality(column_array: &ColumnArray) -> bool {
    const MAX_AVERAGE_VALUE_BYTES: usize = 1024;
    let data = column_array.array().to_data();
    let row_indexes = (0..data.len()).filter(|&row_index| data.is_valid(row_index));
    let (distinct, min_repeat_count): (HashSet<&[u8]>, _) =
        match (column_array.get_variable_width_data(), data.data_type().primitive_width()) {
            (Some((ends, bytes)), _) if bytes.len() <= MAX_AVERAGE_VALUE_BYTES * data.len() => (
                row_indexes.map(|row_index| &bytes[ends[row_index] as usize..ends[row_index + 1] as usize]).collect(),
                2,
            ),
            (None, Some(width)) => {
                (row_indexes.map(|row_index| &data.buffers()[0][row_index * width..][..width]).collect(), 8)
            }
            _ => return false,
        };
    distinct.len() * min_repeat_count <= data.len() - data.null_count()
}

/// Whether the values are ASCII words. A higher zstd level compresses those better, but not codes or other scripts.
fn is_natural_language(column_array: &ColumnArray) -> bool {
    const MAX_AVERAGE_WORD_BYTES: usize = 12;
    let Some((_, bytes)) = column_array.get_variable_width_data() else { return false };
    let sample = &bytes[..bytes.len().min(4096)];
    let word_count = sample.windows(2).filter(|pair| pair[0].is_ascii_alphabetic() && pair[1] == b' ').count();
    sample.is_ascii() && word_count * MAX_AVERAGE_WORD_BYTES > sample.len()
}

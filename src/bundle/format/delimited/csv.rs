//! CSV and TSV parts: a header, then rows of the table's columns, the overflow values and the row hash. An empty
//! field is NULL, and `""` is an empty value.

use anyhow::Result;
use arrow_array::{Array, StringArray};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Compression, LARGE_TEXT_BYTES, TextDialect, TextRecord, compression::Compressor, parse_canonical_text, read,
};
use crate::{
    batch::{Batch, BatchBuilder, ColumnArray, PhysicalType},
    bundle::{
        BundleTable, Part, PartProjection,
        format::{PartDecoder, PartEncoder, parquet::overflow_column},
    },
    error::{Classify, ErrorKind, ensure},
    transform::RowHash,
    value::Value,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CsvFormat {
    pub compression: Compression,
}

/// A longer value is written to the file in blocks of this size, rather than copied into its row.
const STREAMED_BYTES: usize = 4 << 20;

fn build_header(entry: &BundleTable) -> Vec<String> {
    let metadata_columns = [&entry.metadata_columns.overflow, &entry.metadata_columns.hash];
    entry.columns().iter().map(|column| &column.name).chain(metadata_columns).cloned().collect()
}

impl CsvFormat {
    pub(in crate::bundle) fn create_encoder(&self, delimiter: u8, entry: &BundleTable) -> Result<Box<dyn PartEncoder>> {
        let names = build_header(entry);
        let mut text = String::new();
        for (column_index, name) in names.iter().enumerate() {
            push_text(name, delimiter, &mut text);
            text.push(if column_index + 1 < names.len() { delimiter.into() } else { '\n' });
        }
        let mut file = self.compression.create_compressor()?;
        file.write(text.as_bytes())?;
        let physical_types =
            entry.columns().iter().map(|column| PhysicalType::from_logical_type(column.logical_type)).collect();
        Ok(Box::new(CsvEncoder { file, delimiter, names, physical_types, text }))
    }

    pub(in crate::bundle) fn create_decoder(
        &self,
        delimiter: u8,
        (entry, part): (&BundleTable, &Part),
        file: Bytes,
        projection: &PartProjection,
    ) -> Result<PartDecoder> {
        let columns: Vec<_> =
            projection.column_indexes.iter().map(|&column_index| entry.columns()[column_index].clone()).collect();
        let column_types: Vec<_> = projection
            .column_indexes
            .iter()
            .zip(&columns)
            .map(|(&column_index, column)| (column_index, PhysicalType::from_logical_type(column.logical_type)))
            .collect();
        let column_count = entry.columns().len();
        let with_hashes = projection.includes_hashes;
        let projected_columns = columns.clone();
        let mut header = Some(build_header(entry));
        let mut bytes = Vec::new();
        let push = move |record: &TextRecord, builder: &mut BatchBuilder, hashes: &mut Vec<RowHash>| {
            if let Some(header) = header.take() {
                ensure!(
                    record.fields.iter().eq(&header),
                    InvalidBundle,
                    "the header does not name the table's columns"
                );
                return Ok(false);
            }
            let json = Some(&record.fields[column_count]).filter(|json| !json.is_empty());
            let overflow_values =
                json.map(|json| overflow_column::decode(&StringArray::from(vec![json]))).transpose()?;
            for ((&(column_index, physical_type), column_builder), column) in
                column_types.iter().zip(&mut builder.columns).zip(&projected_columns)
            {
                let overflow_value =
                    overflow_values.as_ref().and_then(|overflow_values| overflow_values.get(&column.name)?.first());
                let value = match &record.fields[column_index] {
                    "" if !record.is_quoted(column_index) => Some(Value::Null),
                    text if text.len() >= LARGE_TEXT_BYTES
                        && overflow_value.is_none()
                        && column_builder.try_push_hex(text) =>
                    {
                        continue;
                    }
                    text => parse_canonical_text(text, physical_type, &mut bytes),
                };
                match overflow_value {
                    Some((_, exact_value)) => {
                        column_builder.push_overflow_value(exact_value.get(), value.unwrap_or(Value::Null))
                    }
                    None => column_builder.push(
                        value.with_context_as(ErrorKind::InvalidBundle, || read::format_invalid_value_error(column))?,
                    ),
                }
            }
            if with_hashes {
                let mut hash = RowHash::default();
                hex::decode_to_slice(&record.fields[column_count + 1], &mut hash)
                    .context_as(ErrorKind::InvalidBundle, "the row hash is damaged")?;
                hashes.push(hash);
            }
            Ok(true)
        };
        let utf8 = encoding_rs::UTF_8.new_decoder_without_bom_handling();
        let file = (part, file, self.compression, utf8);
        read::create_decoder(
            file,
            TextDialect::Quoted { delimiter, skips_initial_space: false },
            column_count + 2,
            &columns,
            push,
        )
    }
}

struct CsvEncoder {
    file: Compressor,
    delimiter: u8,
    names: Vec<String>,
    physical_types: Vec<PhysicalType>,
    text: String,
}

impl PartEncoder for CsvEncoder {
    fn write(&mut self, batch: &Batch, hashes: &[RowHash]) -> Result<()> {
        let overflow_values = overflow_column::encode(batch, &self.names)?;
        let strip_overflow_values = |(column_array, &physical_type): (&std::sync::Arc<ColumnArray>, &PhysicalType)| {
            ColumnArray::new(
                physical_type,
                column_array.array().clone(),
                column_array.nanos().clone(),
                column_array.offsets().clone(),
                Vec::new(),
            )
        };
        let placeholder_columns: Vec<_> =
            batch.columns.iter().zip(&self.physical_types).map(strip_overflow_values).collect::<Result<_>>()?;
        let text = &mut self.text;
        let delimiter = self.delimiter;
        text.clear();
        for (row_index, hash) in hashes.iter().enumerate() {
            for (column_index, column_array) in placeholder_columns.iter().enumerate() {
                match column_array.get(row_index) {
                    Value::Null if overflow_values.is_valid(row_index) => {
                        push_overflow_value(
                            batch.columns[column_index].get(row_index),
                            self.physical_types[column_index],
                            delimiter,
                            text,
                        );
                    }
                    Value::Text(value) if value.len() > STREAMED_BYTES => {
                        stream_text(value, delimiter, text, &mut self.file)?
                    }
                    Value::Bytes(value) if value.len() > STREAMED_BYTES => stream_bytes(value, text, &mut self.file)?,
                    Value::Text(value) => push_text(value, delimiter, text),
                    Value::Bytes([]) => text.push_str("\"\""),
                    value => value.write_text(text),
                }
                text.push(delimiter.into());
            }
            if overflow_values.is_valid(row_index) {
                push_text(overflow_values.value(row_index), delimiter, text);
            }
            text.push(delimiter.into());
            let mut digits = [0; 32];
            hex::encode_to_slice(hash, &mut digits)?;
            text.push_str(str::from_utf8(&digits)?);
            text.push('\n');
        }
        Ok(self.file.write(text.as_bytes())?)
    }

    fn estimate_bytes(&self) -> usize {
        self.file.get_size_bytes()
    }

    fn finish(self: Box<Self>) -> Result<Vec<u8>> {
        Ok(self.file.finish()?)
    }
}

/// Writes an overflow value that has no placeholder, such as `Infinity`, unless it would be parsed as a placeholder.
#[cold]
fn push_overflow_value(value: Value, physical_type: PhysicalType, delimiter: u8, output: &mut String) {
    let text = value.to_string();
    if !text.is_empty() && parse_canonical_text(&text, physical_type, &mut Vec::new()).is_none() {
        push_text(&text, delimiter, output);
    }
}

/// Writes and clears `pending`, the text that precedes the value, and leaves in it what follows.
#[cold]
fn stream_text(value: &str, delimiter: u8, pending: &mut String, file: &mut Compressor) -> Result<()> {
    let quote = if needs_quotes(value, delimiter) { "\"" } else { "" };
    file.reserve(pending.len() + value.len() + value.matches('"').count() + STREAMED_BYTES);
    pending.push_str(quote);
    let mut remaining = value;
    while !remaining.is_empty() {
        let (block, tail) = remaining.split_at(remaining.floor_char_boundary(STREAMED_BYTES));
        pending.push_str(&block.replace('"', "\"\""));
        file.write(pending.as_bytes())?;
        pending.clear();
        remaining = tail;
    }
    pending.push_str(quote);
    Ok(())
}

#[cold]
fn stream_bytes(value: &[u8], pending: &mut String, file: &mut Compressor) -> Result<()> {
    file.reserve(pending.len() + 2 * value.len() + STREAMED_BYTES);
    for block in value.chunks(STREAMED_BYTES) {
        Value::Bytes(block).write_text(pending);
        file.write(pending.as_bytes())?;
        pending.clear();
    }
    Ok(())
}

/// Also quotes text that other readers would drop: a leading U+FEFF, and PostgreSQL's end-of-data marker.
#[inline]
fn needs_quotes(text: &str, delimiter: u8) -> bool {
    let is_special = |byte: u8| (byte == delimiter) | (byte == b'"') | (byte == b'\n') | (byte == b'\r');
    let special = text.bytes().fold(false, |has_special, byte| has_special | is_special(byte));
    special || text.is_empty() || text == "\\." || text.starts_with('\u{feff}')
}

#[inline]
fn push_text(text: &str, delimiter: u8, output: &mut String) {
    if !needs_quotes(text, delimiter) {
        return output.push_str(text);
    }
    output.push('"');
    for segment in text.split_inclusive('"') {
        output.push_str(segment);
        output.push_str(if segment.ends_with('"') { "\"" } else { "" });
    }
    output.push('"');
}

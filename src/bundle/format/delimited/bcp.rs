//! Parts as `bcp -c` and `bcp -w` write them: only the table's columns, with no header and no quoting. An
//! empty field is NULL, and a lone NUL is empty. Hashes are not stored, so reading computes them.

use anyhow::Result;
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Compression, LARGE_TEXT_BYTES, TextDialect, TextRecord, parse_canonical_text, read, utf16};
use crate::{
    batch::{Batch, BatchBuilder, PhysicalType},
    bundle::{
        BundleTable, HashedBatch, Part, PartProjection,
        format::{PartDecoder, PartEncoder},
        part::is_large_batch,
    },
    error::{Classify, ErrorKind, bail, ensure},
    schema::{Column, LogicalType},
    transform::RowHash,
    value::{Value, datetime},
};

/// The maximum number of characters in a bcp terminator.
const MAX_TERMINATOR_LENGTH: usize = 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BcpFormat {
    pub field_terminator: String,
    pub row_terminator: String,
    /// UTF-16LE with a byte order mark, rather than UTF-8.
    pub wide: bool,
}

impl BcpFormat {
    pub(in crate::bundle) fn validate(&self) -> Result<()> {
        let field = &self.field_terminator;
        let row = &self.row_terminator;
        for terminator in [field, row] {
            let is_valid = (1..=MAX_TERMINATOR_LENGTH).contains(&terminator.len()) && terminator.is_ascii();
            ensure!(
                is_valid,
                InvalidOption,
                "the terminator {terminator:?} is not 1 to {MAX_TERMINATOR_LENGTH} ASCII characters"
            );
        }
        ensure!(
            !field.contains(row),
            InvalidOption,
            "the field terminator {field:?} contains the row terminator {row:?}"
        );
        Ok(())
    }

    pub(in crate::bundle) fn create_encoder(&self, entry: &BundleTable) -> Box<dyn PartEncoder> {
        Box::new(BcpEncoder {
            format: self.clone(),
            columns: entry.columns().to_vec(),
            key_column_indexes: entry.key.iter().filter_map(|name| entry.table.find_column_index(name)).collect(),
            file: if self.wide { utf16::BYTE_ORDER_MARK.to_vec() } else { Vec::new() },
            text: String::new(),
        })
    }

    pub(in crate::bundle) fn create_decoder(
        &self,
        (entry, part): (&BundleTable, &Part),
        file: Bytes,
        projection: &PartProjection,
    ) -> Result<PartDecoder> {
        self.validate()?;
        let column_count = entry.columns().len();
        let column_indexes: Vec<_> =
            if projection.includes_hashes { (0..column_count).collect() } else { projection.column_indexes.clone() };
        let columns: Vec<_> =
            column_indexes.iter().map(|&column_index| entry.columns()[column_index].clone()).collect();
        let column_types: Vec<_> = column_indexes
            .iter()
            .zip(&columns)
            .map(|(&column_index, column)| {
                (column_index, PhysicalType::from_logical_type(column.logical_type), column.clone())
            })
            .collect();
        let mut bytes = Vec::new();
        let push = move |record: &TextRecord, builder: &mut BatchBuilder, _: &mut Vec<RowHash>| {
            for ((column_index, physical_type, column), column_builder) in column_types.iter().zip(&mut builder.columns)
            {
                let value = match &record.fields[*column_index] {
                    "" => Some(Value::Null),
                    text if text.len() >= LARGE_TEXT_BYTES && column_builder.try_push_hex(text) => continue,
                    text => parse_canonical_text(if text == "\0" { "" } else { text }, *physical_type, &mut bytes),
                };
                column_builder.push(
                    value.with_context_as(ErrorKind::InvalidBundle, || read::format_invalid_value_error(column))?,
                );
            }
            Ok(true)
        };
        let text = if self.wide {
            encoding_rs::UTF_16LE.new_decoder_with_bom_removal()
        } else {
            encoding_rs::UTF_8.new_decoder_without_bom_handling()
        };
        let file = (part, file, Compression::None, text);
        let dialect = TextDialect::Terminated {
            field_terminator: self.field_terminator.clone(),
            row_terminator: self.row_terminator.clone(),
            field_count: column_count,
        };
        let batches = read::create_decoder(file, dialect, column_count, &columns, push)?;
        if !projection.includes_hashes {
            return Ok(batches);
        }
        let mut hasher = entry.create_hasher();
        let projected_indexes = projection.column_indexes.clone();
        Ok(Box::new(batches.map(move |rows| {
            rows.map(|HashedBatch { batch, .. }| HashedBatch {
                hashes: hasher.hash(&batch),
                batch: batch.project(&projected_indexes),
            })
        })))
    }
}

struct BcpEncoder {
    format: BcpFormat,
    columns: Vec<Column>,
    key_column_indexes: Vec<usize>,
    file: Vec<u8>,
    text: String,
}

impl BcpEncoder {
    #[cold]
    fn reject_value(
        &self,
        batch: &Batch,
        row_index: usize,
        column_index: usize,
        reason: &str,
        hint: &str,
    ) -> Result<()> {
        let value = |column_index: usize| batch.columns[column_index].get(row_index).format_excerpt();
        let key: Vec<_> = self
            .key_column_indexes
            .iter()
            .map(|&column_index| format!("{} = {}", self.columns[column_index].name, value(column_index)))
            .collect();
        let key_predicate = if key.is_empty() { String::new() } else { format!(" where {}", key.join(", ")) };
        let name = &self.columns[column_index].name;
        bail!(LossyConversion, "column {name}{key_predicate} contains {}, {reason}", value(column_index); hint = hint; column = name)
    }
}

impl PartEncoder for BcpEncoder {
    fn write(&mut self, batch: &Batch, _: &[RowHash]) -> Result<()> {
        const UNREPRESENTABLE_REASON: &str = "which a bcp file cannot represent";
        const FORMAT_HINT: &str = "use --format csv or parquet";
        for (column_index, column_array) in batch.columns.iter().enumerate() {
            column_array.overflow_values().first().map_or(Ok(()), |(row_index, _)| {
                self.reject_value(batch, *row_index, column_index, UNREPRESENTABLE_REASON, FORMAT_HINT)
            })?;
        }
        let mut text = std::mem::take(&mut self.text);
        let terminators = [self.format.field_terminator.as_str(), &self.format.row_terminator];
        let [field_start, row_start] = terminators.map(|terminator| terminator.as_bytes()[0]);
        text.clear();
        let is_large = is_large_batch(batch);
        if is_large {
            // Reallocation would copy a very large value, while unused capacity is never resident.
            let expansion_factor = if self.format.wide { 4 } else { 2 };
            text.reserve_exact(expansion_factor * batch.get_size_bytes() + LARGE_TEXT_BYTES);
        }
        for row_index in 0..batch.row_count {
            for (column_index, (value, column)) in batch.iter_row(row_index).zip(&self.columns).enumerate() {
                let start = text.len();
                if !write_bcp_value(value, column.logical_type, &mut text) {
                    return self.reject_value(batch, row_index, column_index, UNREPRESENTABLE_REASON, FORMAT_HINT);
                }
                let length = text.len() - start;
                let may_contain_terminator =
                    text.as_bytes()[start..].iter().any(|&byte| byte == field_start || byte == row_start);
                text.push_str(terminators[usize::from(column_index + 1 == self.columns.len())]);
                // A match may also start in the value and end in the terminator that follows it.
                let is_contained =
                    |terminator: &&&str| text[start..].find(**terminator).is_some_and(|offset| offset < length);
                if may_contain_terminator && let Some(contained) = terminators.iter().find(is_contained) {
                    let reason = format!("in which bcp would find the terminator {contained:?}");
                    return self.reject_value(
                        batch,
                        row_index,
                        column_index,
                        &reason,
                        "choose others with --delimiter and --terminator",
                    );
                }
            }
        }
        if is_large && self.file.is_empty() {
            self.file = text.into_bytes();
            return Ok(());
        }
        if is_large && self.format.wide && self.file == utf16::BYTE_ORDER_MARK {
            self.file = utf16::encode_in_place(text);
            return Ok(());
        }
        if self.format.wide {
            self.file.extend(text.encode_utf16().flat_map(u16::to_le_bytes));
        } else {
            self.file.extend_from_slice(text.as_bytes());
        }
        self.text = text;
        Ok(())
    }

    fn estimate_bytes(&self) -> usize {
        self.file.len()
    }

    fn finish(self: Box<Self>) -> Result<Vec<u8>> {
        Ok(self.file)
    }
}

/// Appends `value` in bcp's text format. Returns false if that format cannot represent it.
#[inline]
fn write_bcp_value(value: Value, logical_type: LogicalType, output: &mut String) -> bool {
    let start = output.len();
    match value {
        Value::Text("\0") => return false,
        Value::Float32(float) if !float.is_finite() => return false,
        Value::Float64(float) if !float.is_finite() => return false,
        Value::Text("") | Value::Bytes([]) => output.push('\0'),
        Value::Bool(boolean) => output.push(if boolean { '1' } else { '0' }),
        Value::Bytes(_) | Value::Uuid(_) => {
            value.write_text(output);
            output[start..].make_ascii_uppercase();
        }
        Value::Time(_) | Value::Timestamp(_) => {
            value.write_text(output);
            let decimal_count = output[start..].split_once('.').map(|(_, decimals)| decimals.len());
            let padding_length = usize::from(logical_type.get_fractional_precision().unwrap_or(0))
                .saturating_sub(decimal_count.unwrap_or(0));
            if padding_length > 0 && decimal_count.is_none() {
                output.push('.');
            }
            output.extend(std::iter::repeat_n('0', padding_length));
        }
        Value::Zoned(timestamp, offset) => {
            write_bcp_value(Value::Timestamp(timestamp.add_seconds(offset.into())), logical_type, output);
            output.push(' ');
            datetime::write_offset(offset, output);
        }
        _ => value.write_text(output),
    }
    true
}

//! Writes batches as the ROW tokens of a TDS bulk load ([MS-TDS] 2.2.7.20, with the values of 2.2.5.5).
//!
//! The driver's own writer neither rescales nor checks a value, and awaits once for each.

use std::{borrow::Cow, iter};

use anyhow::Result;
use mssql_tds::datatypes::{
    bulk_copy_metadata::{BulkCopyColumnMetadata, SqlDbType},
    sql_string::EncodingType,
};

use super::types::{DAY_1900, FIRST_DAY, LARGE_VALUE_BYTES, MONEY_SCALE};
use crate::{
    batch::Batch,
    error::{Classify, ErrorKind, bail},
    schema::Column,
    value::{CodePage, Timestamp, Value, datetime::NANOS_PER_SECOND, decimal},
};

const ROW_TOKEN: u8 = 0xD1;

/// The TDS encoding of one column's values.
#[derive(Clone, Copy)]
enum WireFormat {
    Bit,
    Int {
        size_bytes: usize,
    },
    Real,
    Float,
    Decimal {
        size_bytes: usize,
        scale: u8,
    },
    Money,
    SmallMoney,
    Date,
    Time(TimeEncoding),
    DateTime2(TimeEncoding),
    DateTimeOffset(TimeEncoding),
    DateTime,
    SmallDateTime,
    Guid,
    CodePageText(LengthPrefix, CodePage),
    /// `char`, of this many bytes. SQL Server would pad it; Babelfish would not, and then could not read it.
    Padded(usize, CodePage),
    Utf16Text(LengthPrefix),
    Bytes(LengthPrefix),
    /// Supports only NULL.
    Variant,
}

/// The encoding of a time of day as a tick count.
#[derive(Clone, Copy)]
struct TimeEncoding {
    tick_nanos: i64,
    size_bytes: usize,
}

/// The length prefix of a variable-length value.
#[derive(Clone, Copy)]
enum LengthPrefix {
    Short,
    /// For the `(max)` types.
    Chunked,
    /// For `text`, `ntext` and `image`.
    Pointer,
}

/// The ROW tokens of a batch. Large values stay in the batch until they are sent.
pub struct EncodedRows {
    batch: Batch,
    tokens: Vec<u8>,
    large_values: Vec<LargeValue>,
}

struct LargeValue {
    /// The offset in `tokens` at which the value's bytes are inserted.
    offset: usize,
    column_index: usize,
    row_index: usize,
    is_utf16: bool,
}

impl EncodedRows {
    /// Every byte after the first row's token, in order.
    pub fn iter_chunks(&self) -> impl Iterator<Item = Cow<'_, [u8]>> + Send {
        let offsets = self.large_values.iter().map(|value| value.offset);
        let ranges = [1].into_iter().chain(offsets.clone()).zip(offsets.chain([self.tokens.len()]));
        ranges.enumerate().flat_map(|(index, (start, end))| {
            let value_chunks = self.large_values.get(index).into_iter().flat_map(|value| self.iter_value_chunks(value));
            iter::once(Cow::Borrowed(&self.tokens[start..end])).chain(value_chunks)
        })
    }

    fn iter_value_chunks(&self, value: &LargeValue) -> impl Iterator<Item = Cow<'_, [u8]>> + Send + use<'_> {
        let mut pending_text = "";
        let bytes = match self.batch.columns[value.column_index].get(value.row_index) {
            Value::Text(text) if value.is_utf16 => {
                pending_text = text;
                None
            }
            Value::Text(text) => Some(text.as_bytes()),
            Value::Bytes(bytes) => Some(bytes),
            _ => None,
        };
        let utf16_chunks = iter::from_fn(move || {
            let (text, remainder) = pending_text.split_at(pending_text.floor_char_boundary(LARGE_VALUE_BYTES));
            pending_text = remainder;
            let mut chunk = Vec::new();
            encode_utf16(text, &mut chunk);
            (!chunk.is_empty()).then_some(Cow::Owned(chunk))
        });
        bytes.map(Cow::Borrowed).into_iter().chain(utf16_chunks)
    }
}

pub struct BulkRowEncoder<'a> {
    columns: &'a [Column],
    wire_formats: Vec<WireFormat>,
    utf16_buffer: Vec<u8>,
}

impl<'a> BulkRowEncoder<'a> {
    /// `metadata` is the server's metadata for `columns`.
    pub fn new(columns: &'a [Column], metadata: &[BulkCopyColumnMetadata]) -> Result<Self> {
        let wire_formats =
            columns.iter().zip(metadata).map(|(column, metadata)| WireFormat::from_metadata(column, metadata));
        Ok(Self { columns, wire_formats: wire_formats.collect::<Result<_>>()?, utf16_buffer: Vec::new() })
    }

    pub fn encode(&mut self, batch: Batch) -> Result<EncodedRows> {
        let mut output = Vec::with_capacity(2 * batch.get_size_bytes().min(16 * LARGE_VALUE_BYTES));
        let mut large_values = Vec::new();
        for row_index in 0..batch.row_count {
            output.push(ROW_TOKEN);
            for (column_index, (wire_format, column_array)) in self.wire_formats.iter().zip(&batch.columns).enumerate()
            {
                let value = column_array.get(row_index);
                if is_large(value)
                    && let Some(offset) = wire_format.write_frame_only(value, &mut output)
                {
                    let is_utf16 = matches!(wire_format, WireFormat::Utf16Text(_));
                    large_values.push(LargeValue { offset, column_index, row_index, is_utf16 });
                } else if wire_format.write(value, &mut self.utf16_buffer, &mut output).is_none() {
                    let column = &self.columns[column_index];
                    bail!(
                        LossyConversion, "column {} ({}) cannot hold {}", column.name, column.format_type_name(), value.format_excerpt();
                        column = column.name
                    );
                }
            }
        }
        Ok(EncodedRows { batch, tokens: output, large_values })
    }
}

#[inline(always)]
fn is_large(value: Value) -> bool {
    match value {
        Value::Text(text) => text.len() >= LARGE_VALUE_BYTES,
        Value::Bytes(bytes) => bytes.len() >= LARGE_VALUE_BYTES,
        _ => false,
    }
}

impl WireFormat {
    fn from_metadata(column: &Column, metadata: &BulkCopyColumnMetadata) -> Result<Self> {
        let scale = metadata.scale;
        let time_encoding = TimeEncoding {
            tick_nanos: 10_i64.pow(9 - u32::from(scale.min(7))),
            size_bytes: 3 + usize::from(scale > 2) + usize::from(scale > 4),
        };
        let length_prefix = match metadata {
            _ if metadata.is_long() => LengthPrefix::Pointer,
            _ if metadata.is_plp() => LengthPrefix::Chunked,
            _ => LengthPrefix::Short,
        };
        Ok(match metadata.sql_type {
            SqlDbType::Bit => Self::Bit,
            SqlDbType::TinyInt => Self::Int { size_bytes: 1 },
            SqlDbType::SmallInt => Self::Int { size_bytes: 2 },
            SqlDbType::Int => Self::Int { size_bytes: 4 },
            SqlDbType::BigInt => Self::Int { size_bytes: 8 },
            SqlDbType::Real => Self::Real,
            SqlDbType::Float => Self::Float,
            SqlDbType::Decimal | SqlDbType::Numeric => {
                let word_count = 1 + [9, 19, 28].iter().filter(|&&digits| metadata.precision > digits).count();
                Self::Decimal { size_bytes: 4 * word_count, scale }
            }
            SqlDbType::Money => Self::Money,
            SqlDbType::SmallMoney => Self::SmallMoney,
            SqlDbType::Date => Self::Date,
            SqlDbType::Time => Self::Time(time_encoding),
            SqlDbType::DateTime2 => Self::DateTime2(time_encoding),
            SqlDbType::DateTimeOffset => Self::DateTimeOffset(time_encoding),
            SqlDbType::DateTime => Self::DateTime,
            SqlDbType::SmallDateTime => Self::SmallDateTime,
            SqlDbType::UniqueIdentifier => Self::Guid,
            SqlDbType::Char | SqlDbType::VarChar | SqlDbType::Text => {
                let get_wire_code_page = || {
                    EncodingType::LcidBased(metadata.collation?)
                        .resolved_encoding()
                        .and_then(CodePage::from_driver_encoding)
                };
                let code_page = CodePage::from_column(column).or_else(get_wire_code_page);
                let code_page = code_page
                    .with_context_as(ErrorKind::Unsupported, || format!("column {} has no code page", column.name))?;
                match metadata.sql_type {
                    SqlDbType::Char => Self::Padded(usize::try_from(metadata.length)?, code_page),
                    _ => Self::CodePageText(length_prefix, code_page),
                }
            }
            SqlDbType::NChar | SqlDbType::NVarChar | SqlDbType::NText | SqlDbType::Xml | SqlDbType::Json => {
                Self::Utf16Text(length_prefix)
            }
            SqlDbType::Binary | SqlDbType::VarBinary | SqlDbType::Image | SqlDbType::Udt | SqlDbType::Vector => {
                Self::Bytes(length_prefix)
            }
            SqlDbType::Variant => Self::Variant,
        })
    }

    /// Writes what precedes and follows a value's bytes, and returns the offset between. `None`, with nothing written,
    /// if the value needs a code page conversion or does not fit.
    #[cold]
    fn write_frame_only(self, value: Value, output: &mut Vec<u8>) -> Option<usize> {
        let (length_prefix, length) = match (self, value) {
            (Self::Utf16Text(length_prefix), Value::Text(text)) => (length_prefix, 2 * text.encode_utf16().count()),
            (Self::CodePageText(length_prefix, _), Value::Text(text)) if text.is_ascii() => (length_prefix, text.len()),
            (Self::Bytes(length_prefix), Value::Bytes(bytes)) => (length_prefix, bytes.len()),
            _ => return None,
        };
        length_prefix.write_header(length, output)?;
        let offset = output.len();
        length_prefix.write_trailer(length, output);
        Some(offset)
    }

    /// `None` if the value cannot be written exactly.
    #[inline(always)]
    fn write(self, value: Value, utf16_buffer: &mut Vec<u8>, output: &mut Vec<u8>) -> Option<()> {
        match (self, value) {
            (
                Self::CodePageText(length_prefix, _) | Self::Utf16Text(length_prefix) | Self::Bytes(length_prefix),
                Value::Null,
            ) => length_prefix.write_null(output),
            (Self::Padded(..), Value::Null) => LengthPrefix::Short.write_null(output),
            (Self::Variant, Value::Null) => output.extend([0; 4]),
            (_, Value::Null) => output.push(0),
            (Self::Bit, Value::Bool(bit)) => output.extend([1, u8::from(bit)]),
            (Self::Int { size_bytes: bytes }, Value::Int(number)) => {
                let (min, max) = crate::schema::LogicalType::get_integer_range(8 * bytes as u8);
                if !(min..=max).contains(&number) {
                    return None;
                }
                write_length_prefixed(output, bytes, number as u128);
            }
            (Self::Real, Value::Float32(float)) => write_length_prefixed(output, 4, float.to_bits().into()),
            (Self::Float, Value::Float64(float)) => write_length_prefixed(output, 8, float.to_bits().into()),
            (Self::Decimal { size_bytes: bytes, scale }, Value::Decimal(unscaled_value, source_scale)) => {
                let magnitude = if source_scale == scale {
                    unscaled_value
                } else {
                    decimal::rescale(unscaled_value, source_scale, scale)?
                }
                .unsigned_abs();
                output.extend([1 + bytes as u8, u8::from(unscaled_value >= 0)]);
                if magnitude.bit_width() as usize > 8 * bytes {
                    return None;
                }
                write_low_bytes(output, bytes, magnitude);
            }
            // The high half goes first.
            (Self::Money, Value::Decimal(unscaled_value, MONEY_SCALE)) => {
                write_length_prefixed(output, 8, (i64::try_from(unscaled_value).ok()? as u64).rotate_left(32).into());
            }
            (Self::SmallMoney, Value::Decimal(unscaled_value, MONEY_SCALE)) => {
                write_length_prefixed(output, 4, i32::try_from(unscaled_value).ok()? as u128)
            }
            (Self::Date, Value::Date(days)) => write_length_prefixed(output, 3, encode_day_number(days.into())?),
            (Self::Time(time_encoding), Value::Time(nanos)) => {
                write_length_prefixed(output, time_encoding.size_bytes, time_encoding.count_ticks(nanos)?)
            }
            (Self::DateTime2(time_encoding), Value::Timestamp(timestamp)) => {
                write_length_prefixed(output, time_encoding.size_bytes + 3, time_encoding.encode_timestamp(timestamp)?)
            }
            (Self::DateTimeOffset(time_encoding), Value::Zoned(utc, offset)) if offset % 60 == 0 => {
                let minutes = u128::from((offset / 60) as u16);
                write_length_prefixed(
                    output,
                    time_encoding.size_bytes + 5,
                    time_encoding.encode_timestamp(utc)? | minutes << (8 * (time_encoding.size_bytes + 3)),
                );
            }
            (Self::DateTime, Value::Timestamp(timestamp)) => {
                let days = i32::try_from(timestamp.to_days() - DAY_1900).ok()? as u32;
                let three_hundredths = (timestamp.nanos_of_day() / 1_000_000 * 3 + 5) / 10;
                write_length_prefixed(output, 8, u128::from(days) | (three_hundredths as u128) << 32);
            }
            (Self::SmallDateTime, Value::Timestamp(timestamp)) => {
                let days = u16::try_from(timestamp.to_days() - DAY_1900).ok()?;
                let minutes = timestamp.nanos_of_day() / (60 * NANOS_PER_SECOND);
                write_length_prefixed(output, 4, u128::from(days) | (minutes as u128) << 16);
            }
            (Self::Guid, Value::Uuid(id)) => {
                write_length_prefixed(output, 16, u128::from_le_bytes(uuid::Uuid::from_bytes(id).to_bytes_le()));
            }
            (Self::CodePageText(length_prefix, code_page), Value::Text(text)) => {
                length_prefix.write(&code_page.encode(text)?, output)?
            }
            (Self::Padded(length, code_page), Value::Text(text)) => {
                let bytes = code_page.encode(text)?;
                let end = output.len() + 2 + length;
                if bytes.len() > length {
                    return None;
                }
                output.extend(u16::try_from(length).ok()?.to_le_bytes());
                output.extend_from_slice(&bytes);
                output.resize(end, b' ');
            }
            (Self::Utf16Text(length_prefix), Value::Text(text)) => {
                length_prefix.write(encode_utf16(text, utf16_buffer), output)?
            }
            (Self::Bytes(length_prefix), Value::Bytes(bytes)) => length_prefix.write(bytes, output)?,
            _ => return None,
        }
        Some(())
    }
}

#[inline(always)]
fn write_low_bytes(output: &mut Vec<u8>, bytes: usize, bits: u128) {
    // A fixed-size copy is inlined, which avoids a `memcpy` call.
    output.extend_from_slice(&bits.to_le_bytes());
    output.truncate(output.len() - 16 + bytes);
}

#[inline(always)]
fn write_length_prefixed(output: &mut Vec<u8>, bytes: usize, bits: u128) {
    output.push(bytes as u8);
    write_low_bytes(output, bytes, bits);
}

fn encode_day_number(days: i64) -> Option<u128> {
    u128::try_from(days - FIRST_DAY).ok().filter(|&number| number < 1 << 24)
}

fn encode_utf16<'s>(text: &str, utf16_buffer: &'s mut Vec<u8>) -> &'s [u8] {
    utf16_buffer.clear();
    if text.is_ascii() {
        utf16_buffer.extend(text.bytes().flat_map(|byte| [byte, 0]));
    } else {
        utf16_buffer.extend(text.encode_utf16().flat_map(u16::to_le_bytes));
    }
    utf16_buffer
}

impl TimeEncoding {
    fn count_ticks(self, nanos: i64) -> Option<u128> {
        (nanos % self.tick_nanos == 0).then(|| (nanos / self.tick_nanos) as u128)
    }

    fn encode_timestamp(self, timestamp: Timestamp) -> Option<u128> {
        Some(
            self.count_ticks(timestamp.nanos_of_day())?
                | encode_day_number(timestamp.to_days())? << (8 * self.size_bytes),
        )
    }
}

impl LengthPrefix {
    const UNKNOWN_LENGTH: u64 = u64::MAX - 1;

    fn write_null(self, output: &mut Vec<u8>) {
        match self {
            Self::Short => output.extend([0xFF; 2]),
            Self::Chunked => output.extend([0xFF; 8]),
            Self::Pointer => output.push(0),
        }
    }

    #[inline(always)]
    fn write(self, bytes: &[u8], output: &mut Vec<u8>) -> Option<()> {
        self.write_header(bytes.len(), output)?;
        output.extend_from_slice(bytes);
        self.write_trailer(bytes.len(), output);
        Some(())
    }

    #[inline(always)]
    fn write_header(self, byte_count: usize, output: &mut Vec<u8>) -> Option<()> {
        let length = i32::try_from(byte_count).ok()?.to_le_bytes();
        match self {
            Self::Short => output.extend(i16::try_from(byte_count).ok()?.to_le_bytes()),
            Self::Chunked => output.extend(Self::UNKNOWN_LENGTH.to_le_bytes().into_iter().chain(length)),
            // The server ignores the pointer's 16 bytes and the timestamp's 8.
            Self::Pointer => output.extend([16].into_iter().chain([0xFF; 24]).chain(length)),
        }
        Some(())
    }

    #[inline(always)]
    fn write_trailer(self, byte_count: usize, output: &mut Vec<u8>) {
        // An empty chunk terminates the value, so an empty value needs no further terminator.
        if matches!(self, Self::Chunked) && byte_count > 0 {
            output.extend([0; 4]);
        }
    }
}

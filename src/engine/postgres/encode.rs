//! Encodes Arrow columns as COPY rows: in binary format, or in text format if any column is `WireFormat::TextOnly`.

use anyhow::Result;
use bytes::Bytes;

use super::{
    decode::{HEADER, WireFormat},
    numeric,
    types::{EPOCH_DAYS, EPOCH_SECONDS},
};
use crate::{
    batch::Batch,
    error::bail,
    schema::Column,
    value::{NonFinite, Value, datetime},
};

/// The server buffers each message entirely in memory.
const MESSAGE_BYTES: usize = 256 << 10;
/// A value of at least this size is encoded one message at a time, so that it is never copied in full.
const LARGE_VALUE_BYTES: usize = 1 << 20;

/// The rows of a batch, as COPY data.
pub struct EncodedBatch<'a> {
    /// Everything but the content of the large values.
    data: Bytes,
    large_values: Vec<LargeValue<'a>>,
}

struct LargeValue<'a> {
    /// The offset in `data` at which `content` is inserted.
    offset: usize,
    content: &'a [u8],
    encode: fn(&[u8], &mut Vec<u8>),
}

impl EncodedBatch<'_> {
    pub fn iter_messages(&self) -> impl Iterator<Item = Bytes> {
        let split_data = move |start: usize, end: usize| {
            (start..end)
                .step_by(MESSAGE_BYTES)
                .map(move |offset| self.data.slice(offset..end.min(offset + MESSAGE_BYTES)))
        };
        let mut start = 0;
        let leading = self.large_values.iter().flat_map(move |value| {
            let content = value.content.chunks(MESSAGE_BYTES).map(|chunk| {
                let mut message = Vec::with_capacity(chunk.len());
                (value.encode)(chunk, &mut message);
                Bytes::from(message)
            });
            split_data(std::mem::replace(&mut start, value.offset), value.offset).chain(content)
        });
        leading.chain(split_data(self.large_values.last().map_or(0, |value| value.offset), self.data.len()))
    }
}

pub struct CopyEncoder<'a> {
    columns: &'a [Column],
    wire_formats: Vec<WireFormat>,
    pub is_binary: bool,
    text_buffer: String,
}

impl<'a> CopyEncoder<'a> {
    pub fn new(columns: &'a [Column]) -> Self {
        let wire_formats: Vec<_> = columns.iter().map(WireFormat::from_column).collect();
        Self {
            columns,
            is_binary: !wire_formats.contains(&WireFormat::TextOnly),
            wire_formats,
            text_buffer: String::new(),
        }
    }

    pub fn get_header(&self) -> &'static [u8] {
        if self.is_binary { HEADER } else { b"" }
    }

    pub fn get_trailer(&self) -> &'static [u8] {
        if self.is_binary { &[0xFF; 2] } else { b"" }
    }

    pub fn encode<'b>(&mut self, batch: &'b Batch) -> Result<EncodedBatch<'b>> {
        if batch.get_size_bytes() < 4 * LARGE_VALUE_BYTES {
            self.encode_rows::<false>(batch)
        } else {
            self.encode_rows::<true>(batch)
        }
    }

    fn encode_rows<'b, const IS_LARGE: bool>(&mut self, batch: &'b Batch) -> Result<EncodedBatch<'b>> {
        let value_bytes = if IS_LARGE { 0 } else { batch.get_size_bytes() };
        let mut out = Vec::with_capacity(value_bytes + batch.row_count * (2 + 8 * self.wire_formats.len()));
        let mut large_values = Vec::new();
        for row_index in 0..batch.row_count {
            if self.is_binary {
                out.extend_from_slice(&(self.wire_formats.len() as i16).to_be_bytes());
            }
            for (column_index, (&wire_format, array)) in self.wire_formats.iter().zip(&batch.columns).enumerate() {
                if !self.is_binary && column_index > 0 {
                    out.push(b'\t');
                }
                let written = if IS_LARGE
                    && let Some(large) = self.begin_large_value(wire_format, array.get(row_index), &mut out)
                {
                    large_values.push(large);
                    Some(())
                } else if self.is_binary {
                    encode_binary(wire_format, array.get(row_index), &mut out)
                } else {
                    encode_text(wire_format, array.get(row_index), &mut self.text_buffer, &mut out);
                    Some(())
                };
                if written.is_none() {
                    let column = &self.columns[column_index];
                    let value = array.get(row_index).format_excerpt();
                    bail!(LossyConversion, "{value} is not a valid value for {} {}", column.name, column.format_type_name(); column = column.name);
                }
            }
            if !self.is_binary {
                out.push(b'\n');
            }
        }
        Ok(EncodedBatch { data: out.into(), large_values })
    }

    /// Writes what precedes the content of `value`, if it is large.
    fn begin_large_value<'b>(
        &self,
        wire_format: WireFormat,
        value: Value<'b>,
        out: &mut Vec<u8>,
    ) -> Option<LargeValue<'b>> {
        let content = match (value, wire_format) {
            (Value::Text(text), WireFormat::Text | WireFormat::Jsonb | WireFormat::TextOnly) => text.as_bytes(),
            (Value::RawText(bytes), WireFormat::Text | WireFormat::Jsonb | WireFormat::TextOnly)
            | (Value::Bytes(bytes), WireFormat::Bytea) => bytes,
            _ => return None,
        };
        if content.len() < LARGE_VALUE_BYTES {
            return None;
        }
        let encode: fn(&[u8], &mut Vec<u8>) = if self.is_binary {
            write_string_header(wire_format, content.len(), out)?;
            |chunk, out| out.extend_from_slice(chunk)
        } else if wire_format == WireFormat::Bytea {
            out.extend_from_slice(br"\\x");
            |chunk, out| out.extend_from_slice(hex::encode(chunk).as_bytes())
        } else {
            write_escaped
        };
        Some(LargeValue { offset: out.len(), content, encode })
    }
}

#[inline(always)]
fn encode_binary(wire_format: WireFormat, value: Value, out: &mut Vec<u8>) -> Option<()> {
    #[inline(always)]
    fn write_field(out: &mut Vec<u8>, bytes: &[u8]) -> Option<()> {
        out.extend_from_slice(&i32::try_from(bytes.len()).ok()?.to_be_bytes());
        out.extend_from_slice(bytes);
        Some(())
    }
    match (value, wire_format) {
        (Value::Null, _) => {
            out.extend_from_slice(&[0xFF; 4]);
            Some(())
        }
        (Value::Bool(boolean), WireFormat::Bool) => write_field(out, &[boolean.into()]),
        (Value::Int(integer), WireFormat::Int2) => write_field(out, &i16::try_from(integer).ok()?.to_be_bytes()),
        (Value::Int(integer), WireFormat::Int4) => write_field(out, &i32::try_from(integer).ok()?.to_be_bytes()),
        (Value::Int(integer), WireFormat::Int8) => write_field(out, &integer.to_be_bytes()),
        (Value::Float32(float), WireFormat::Float4) => write_field(out, &float.to_be_bytes()),
        (Value::Float64(float), WireFormat::Float8) => write_field(out, &float.to_be_bytes()),
        (Value::Decimal(unscaled_value, _), WireFormat::Money(_)) => {
            write_field(out, &i64::try_from(unscaled_value).ok()?.to_be_bytes())
        }
        (_, WireFormat::Decimal(_) | WireFormat::Numeric) => numeric::encode(value, out),
        (Value::Text(text), WireFormat::Text) => write_field(out, text.as_bytes()),
        (Value::Text(text), WireFormat::Jsonb) => write_string(wire_format, text.as_bytes(), out),
        (Value::RawText(bytes), WireFormat::Text | WireFormat::Jsonb) => write_string(wire_format, bytes, out),
        (Value::Bytes(bytes), WireFormat::Bytea) => write_field(out, bytes),
        (Value::Date(days), WireFormat::Date) => write_field(out, &days.checked_sub(EPOCH_DAYS)?.to_be_bytes()),
        (Value::Time(nanos), WireFormat::Time) => write_field(out, &(nanos / 1000).to_be_bytes()),
        (Value::Timestamp(timestamp), WireFormat::Timestamp)
        | (Value::Zoned(timestamp, 0), WireFormat::Timestamptz) => {
            write_field(out, &timestamp.add_seconds(-EPOCH_SECONDS).to_micros()?.to_be_bytes())
        }
        (Value::Interval(interval), WireFormat::Interval) => {
            let micros = i64::try_from(interval.get_time_nanos() / 1000).ok()?;
            let packed = u128::from(micros as u64) << 64
                | u128::from(interval.days as u32) << 32
                | u128::from(interval.months as u32);
            write_field(out, &packed.to_be_bytes())
        }
        (Value::Uuid(bytes), WireFormat::Uuid) => write_field(out, &bytes),
        (Value::NonFinite(non_finite @ (NonFinite::Infinity | NonFinite::NegativeInfinity)), _) => {
            let (int4, int8) =
                if non_finite == NonFinite::Infinity { (i32::MAX, i64::MAX) } else { (i32::MIN, i64::MIN) };
            match wire_format {
                WireFormat::Date => write_field(out, &int4.to_be_bytes()),
                WireFormat::Timestamp | WireFormat::Timestamptz => write_field(out, &int8.to_be_bytes()),
                WireFormat::Interval => {
                    write_field(out, &[&int8.to_be_bytes()[..], &int4.to_be_bytes(), &int4.to_be_bytes()].concat())
                }
                _ => None,
            }
        }
        _ => None,
    }
}

/// The field's length and, for `jsonb`, the version of its binary form.
fn write_string_header(wire_format: WireFormat, content_length: usize, out: &mut Vec<u8>) -> Option<()> {
    let version: &[u8] = if wire_format == WireFormat::Jsonb { &[1] } else { &[] };
    out.extend_from_slice(&i32::try_from(version.len() + content_length).ok()?.to_be_bytes());
    out.extend_from_slice(version);
    Some(())
}

fn write_string(wire_format: WireFormat, content: &[u8], out: &mut Vec<u8>) -> Option<()> {
    write_string_header(wire_format, content.len(), out)?;
    out.extend_from_slice(content);
    Some(())
}

fn write_escaped(text: &[u8], out: &mut Vec<u8>) {
    for &byte in text {
        match byte {
            b'\\' => out.extend_from_slice(br"\\"),
            b'\t' => out.extend_from_slice(br"\t"),
            b'\n' => out.extend_from_slice(br"\n"),
            b'\r' => out.extend_from_slice(br"\r"),
            _ => out.push(byte),
        }
    }
}

fn encode_text(wire_format: WireFormat, value: Value, text_buffer: &mut String, out: &mut Vec<u8>) {
    text_buffer.clear();
    match (value, value.to_timestamp()) {
        (Value::Null, _) => text_buffer.push_str(r"\N"),
        (Value::Text(text), _) => write_escaped(text.as_bytes(), out),
        (Value::RawText(bytes), _) => write_escaped(bytes, out),
        (Value::Bytes(_), _) => {
            text_buffer.push_str(r"\\x");
            value.write_text(text_buffer);
        }
        // The session's monetary locale is C, where the stored integer counts hundredths.
        (Value::Decimal(unscaled_value, _), _) if matches!(wire_format, WireFormat::Money(_)) => {
            Value::Decimal(unscaled_value, 2).write_text(text_buffer)
        }
        (_, Some(timestamp)) => {
            let (year, month, day) = datetime::civil_from_days(timestamp.to_days());
            datetime::write_civil(if year > 0 { year } else { 1 - year }, month, day, text_buffer);
            if wire_format != WireFormat::Date {
                text_buffer.push(' ');
                datetime::write_time(timestamp.nanos_of_day(), text_buffer);
            }
            text_buffer.push_str(if wire_format == WireFormat::Timestamptz { "+00" } else { "" });
            text_buffer.push_str(if year > 0 { "" } else { " BC" });
        }
        _ => value.write_text(text_buffer),
    }
    out.extend_from_slice(text_buffer.as_bytes());
}

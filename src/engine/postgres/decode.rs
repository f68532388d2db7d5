//! Decodes binary COPY rows into Arrow columns.

use anyhow::Result;

use super::{
    DIALECT,
    copy_coalescing::LARGE_ROW_MARKER,
    numeric,
    types::{EPOCH_DAYS, EPOCH_SECONDS, get_base_type},
};
use crate::{
    batch::{BatchBuilder, BatchLimit, ColumnBuilder},
    engine::BatchSink,
    error::{Classify, ErrorKind, bail, ensure},
    schema::{Column, LogicalType},
    value::{Interval, NonFinite, Timestamp, Value, decimal::DecimalDigits},
};

/// The signature, then no flags and no extension.
pub const HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

/// A type's wire format in binary COPY.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WireFormat {
    Bool,
    Int2,
    Int4,
    Int8,
    Float4,
    Float8,
    Decimal(u8),
    Numeric,
    Money(u8),
    Text,
    Jsonb,
    Bytea,
    Date,
    Time,
    Timestamp,
    Timestamptz,
    Interval,
    Uuid,
    /// Transferred in text format, which a binary COPY into the column does not accept.
    TextOnly,
    /// Only for reading: text that need not be UTF-8, after this many bytes of version number.
    RawText(u8),
}

impl WireFormat {
    pub fn from_column(column: &Column) -> Self {
        match (column.logical_type, get_base_type(column)) {
            (LogicalType::Bool, _) => Self::Bool,
            (LogicalType::Int { bits: ..=16 }, _) => Self::Int2,
            (LogicalType::Int { bits: ..=32 }, _) => Self::Int4,
            (LogicalType::Int { .. }, _) => Self::Int8,
            (LogicalType::Decimal { scale, .. }, "money") => Self::Money(scale),
            (LogicalType::Decimal { scale, .. }, _) => Self::Decimal(scale),
            (LogicalType::Number { .. }, _) => Self::Numeric,
            (LogicalType::Float32, _) => Self::Float4,
            (LogicalType::Float64, _) => Self::Float8,
            (LogicalType::Json, "jsonb") => Self::Jsonb,
            (LogicalType::Text { .. } | LogicalType::Json, _) => Self::Text,
            (LogicalType::Binary { .. }, _) => Self::Bytea,
            (LogicalType::Date, _) => Self::Date,
            (LogicalType::Time { .. }, _) => Self::Time,
            (LogicalType::Timestamp { .. }, _) => Self::Timestamp,
            (LogicalType::TimestampUtc { .. } | LogicalType::TimestampWithOffset { .. }, _) => Self::Timestamptz,
            (LogicalType::Interval { .. }, _) => Self::Interval,
            (LogicalType::Uuid, _) => Self::Uuid,
            (LogicalType::Xml | LogicalType::Native | LogicalType::Any, _) => Self::TextOnly,
        }
    }
}

/// The select-list expression that returns `column` in its [`WireFormat`] format.
pub fn build_select_expression(column: &Column) -> String {
    let name = DIALECT.quote_identifier(&column.name);
    match column.logical_type {
        // Unlike the type's output function, the cast preserves the XML declaration.
        LogicalType::Xml => format!("{name}::pg_catalog.text"),
        // `concat` calls the output function, where a cast might not. IS NULL is also true of a row of NULLs.
        LogicalType::Native | LogicalType::Any => {
            format!("CASE pg_catalog.num_nulls({name}) WHEN 0 THEN pg_catalog.concat({name}) END")
        }
        _ => name,
    }
}

pub struct Decoder<'a> {
    columns: &'a [Column],
    wire_formats: Vec<WireFormat>,
    builder: BatchBuilder,
    text_buffer: String,
    started: bool,
    ended: bool,
    /// The fragments of a large row received so far, and the row's total length.
    large_row: Option<(Vec<u8>, usize)>,
}

impl<'a> Decoder<'a> {
    pub fn new(columns: &'a [Column], limit: BatchLimit) -> Self {
        let wire_formats = columns.iter().map(WireFormat::from_column).collect();
        Self {
            columns,
            wire_formats,
            builder: BatchBuilder::new(columns, limit),
            text_buffer: String::new(),
            started: false,
            ended: false,
            large_row: None,
        }
    }

    /// Decodes invalid UTF-8 as `Value::RawText` instead of failing.
    pub fn accept_raw_text(&mut self) {
        for wire_format in &mut self.wire_formats {
            *wire_format = match *wire_format {
                WireFormat::Text | WireFormat::TextOnly => WireFormat::RawText(0),
                WireFormat::Jsonb => WireFormat::RawText(1),
                unchanged => unchanged,
            };
        }
    }

    /// Decodes one message: complete rows, or the announcement or a fragment of a large row.
    pub fn decode_message(&mut self, message: &[u8], sink: BatchSink) -> Result<()> {
        if let Some((row, _)) = &mut self.large_row {
            row.extend_from_slice(message);
            let Some((row, _)) = self.large_row.take_if(|(row, length)| row.len() >= *length) else { return Ok(()) };
            // The row is freed before the sink allocates its copies.
            let mut batches = Vec::new();
            self.decode_rows(&row, &mut |batch| {
                batches.push(batch);
                Ok(())
            })?;
            drop(row);
            return batches.into_iter().try_for_each(sink);
        }
        if let Some(&length) = message.strip_prefix(&LARGE_ROW_MARKER).and_then(<[u8]>::first_chunk) {
            let length = u32::from_be_bytes(length) as usize;
            let mut row = Vec::new();
            row.try_reserve_exact(length)
                .with_context_as(ErrorKind::LimitExceeded, || format!("cannot allocate a row of {length} bytes"))?;
            self.large_row = Some((row, length));
            return Ok(());
        }
        self.decode_rows(message, sink)
    }

    fn decode_rows(&mut self, mut remaining: &[u8], sink: BatchSink) -> Result<()> {
        if !self.started {
            remaining = remaining
                .strip_prefix(HEADER)
                .context_as(ErrorKind::ProtocolError, "the server's COPY data has no header")?;
            self.started = true;
        }
        while let Some((&field_count, fields)) = remaining.split_first_chunk() {
            if field_count == [0xFF; 2] {
                self.ended = true;
                return Ok(());
            }
            ensure!(
                usize::from(u16::from_be_bytes(field_count)) == self.wire_formats.len(),
                ProtocolError,
                "the server sent a row with {} fields; expected {}",
                u16::from_be_bytes(field_count),
                self.wire_formats.len()
            );
            remaining = fields;
            for (column_index, (wire_format, builder)) in
                self.wire_formats.iter().zip(&mut self.builder.columns).enumerate()
            {
                if decode_field(*wire_format, &mut remaining, builder, &mut self.text_buffer).is_none() {
                    let name = &self.columns[column_index].name;
                    bail!(ProtocolError, "the server sent a malformed value for column {name}"; column = name);
                }
            }
            if let Some(batch) = self.builder.end_row(fields.len())? {
                sink(batch)?;
            }
        }
        ensure!(remaining.is_empty(), ProtocolError, "the server sent an incomplete row");
        Ok(())
    }

    pub fn finish(mut self, sink: BatchSink) -> Result<()> {
        ensure!(self.ended, ProtocolError, "the server's COPY data ended without a trailer");
        self.builder.finish()?.map_or(Ok(()), sink)
    }
}

#[inline(always)]
fn decode_field(
    wire_format: WireFormat,
    remaining: &mut &[u8],
    builder: &mut ColumnBuilder,
    text_buffer: &mut String,
) -> Option<()> {
    let (&length, payload) = remaining.split_first_chunk()?;
    if length == [0xFF; 4] {
        *remaining = payload;
        builder.push_null();
        return Some(());
    }
    let field;
    (field, *remaining) = payload.split_at_checked(u32::from_be_bytes(length) as usize)?;
    let int4 = || field.try_into().ok().map(i32::from_be_bytes);
    let int8 = || field.try_into().ok().map(i64::from_be_bytes);
    match wire_format {
        WireFormat::Int4 => builder.push(Value::Int(int4()?.into())),
        WireFormat::Int8 => builder.push(Value::Int(int8()?)),
        WireFormat::Text | WireFormat::TextOnly => builder.push_utf8_prefix(payload, field.len()),
        WireFormat::Decimal(scale) if let Some(unscaled_value) = numeric::decode_small(payload, field.len(), scale) => {
            builder.push(Value::Decimal(unscaled_value.into(), scale))
        }
        WireFormat::Date if let days @ -2_451_545..=2_145_031_948 = int4()? => {
            builder.push(Value::Date(days + EPOCH_DAYS))
        }
        _ => decode_uncommon_field(wire_format, field, builder, text_buffer)?,
    }
    Some(())
}

fn decode_uncommon_field(
    wire_format: WireFormat,
    field: &[u8],
    builder: &mut ColumnBuilder,
    text_buffer: &mut String,
) -> Option<()> {
    let int8 = || field.try_into().ok().map(i64::from_be_bytes);
    let infinity =
        |positive| Value::NonFinite(if positive { NonFinite::Infinity } else { NonFinite::NegativeInfinity });
    builder.push(match wire_format {
        WireFormat::Bool => Value::Bool(*field.first()? != 0),
        WireFormat::Int2 => Value::Int(i16::from_be_bytes(field.try_into().ok()?).into()),
        WireFormat::Float4 => Value::Float32(f32::from_be_bytes(field.try_into().ok()?)),
        WireFormat::Float8 => Value::Float64(f64::from_be_bytes(field.try_into().ok()?)),
        WireFormat::Numeric => numeric::decode(field, text_buffer)?,
        WireFormat::Decimal(scale) => match numeric::decode(field, text_buffer)? {
            Value::Number(text) if let Some(unscaled_value) = DecimalDigits::parse(text)?.to_unscaled(scale) => {
                Value::Decimal(unscaled_value, scale)
            }
            unchanged => unchanged,
        },
        WireFormat::Money(scale) => Value::Decimal(int8()?.into(), scale),
        WireFormat::Jsonb => Value::Text(simdutf8::basic::from_utf8(field.strip_prefix(&[1])?).ok()?),
        WireFormat::RawText(version_length) => {
            let bytes = field.get(version_length.into()..)?;
            simdutf8::basic::from_utf8(bytes).map_or(Value::RawText(bytes), Value::Text)
        }
        WireFormat::Bytea => Value::Bytes(field),
        WireFormat::Date => match i32::from_be_bytes(field.try_into().ok()?) {
            days @ (i32::MIN | i32::MAX) => infinity(days > 0),
            _ => return None,
        },
        WireFormat::Time => Value::Time(int8()?.checked_mul(1000)?),
        WireFormat::Timestamp | WireFormat::Timestamptz => match int8()? {
            micros @ (i64::MIN | i64::MAX) => infinity(micros > 0),
            micros if wire_format == WireFormat::Timestamp => {
                Value::Timestamp(Timestamp::from_micros(micros).add_seconds(EPOCH_SECONDS))
            }
            micros => Value::Zoned(Timestamp::from_micros(micros).add_seconds(EPOCH_SECONDS), 0),
        },
        WireFormat::Interval => {
            let packed = u128::from_be_bytes(field.try_into().ok()?);
            match ((packed >> 64) as i64, (packed >> 32) as i32, packed as i32) {
                (micros @ i64::MAX, i32::MAX, i32::MAX) | (micros @ i64::MIN, i32::MIN, i32::MIN) => {
                    infinity(micros > 0)
                }
                (micros, days, months) => Value::Interval(Interval::new(months, days, i128::from(micros) * 1000)?),
            }
        }
        WireFormat::Uuid => Value::Uuid(field.try_into().ok()?),
        WireFormat::Int4 | WireFormat::Int8 | WireFormat::Text | WireFormat::TextOnly => return None,
    });
    Some(())
}

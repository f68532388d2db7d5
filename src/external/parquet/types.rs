//! Maps Parquet's physical types and annotations to logical types and values.

use anyhow::Result;
use arrow_buffer::i256;
use parquet::{
    basic::{ConvertedType as Converted, LogicalType as ParquetLogicalType, TimeUnit, Type as Physical},
    data_type::Int96,
    schema::types::ColumnDescriptor,
};

use crate::{
    error::{Classify, ErrorKind, bail, ensure},
    schema::LogicalType,
    value::{
        Interval, Timestamp, Value,
        datetime::{NANOS_PER_DAY, NANOS_PER_SECOND},
    },
};

#[derive(Clone, Copy)]
pub enum ParquetValue<'a> {
    Bool(bool),
    Int(i64),
    Int96(Int96),
    Float(f32),
    Double(f64),
    Bytes(&'a [u8]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ParquetAnnotation {
    Unannotated,
    Unsigned32,
    Unsigned64,
    Decimal { scale: u8, wide: bool },
    Date,
    Time { digits: u8 },
    Timestamp { digits: u8, zone: Option<OffsetConversion> },
    Text,
    Uuid,
    Float16,
    Interval,
}

/// The UTC offset of the stored timestamps, and the offset that the output values get.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct OffsetConversion {
    stored_offset: i32,
    output_offset: i32,
}

/// `offset` applies to timestamps without a time zone, if the `target` type needs one.
pub fn resolve_column_type(
    column: &ColumnDescriptor,
    target: Option<LogicalType>,
    offset: Option<i32>,
) -> Result<(LogicalType, ParquetAnnotation)> {
    let digits = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => 3,
        TimeUnit::MICROS => 6,
        TimeUnit::NANOS => 9,
    };
    let time = |digits| (LogicalType::Time { precision: digits }, ParquetAnnotation::Time { digits });
    let timestamp = |digits, utc| {
        let zoned = |logical_type, stored_offset, output_offset| {
            (
                logical_type,
                ParquetAnnotation::Timestamp { digits, zone: Some(OffsetConversion { stored_offset, output_offset }) },
            )
        };
        match (target, offset) {
            _ if utc => zoned(LogicalType::TimestampUtc { precision: digits }, 0, 0),
            (Some(LogicalType::TimestampUtc { .. }), Some(offset)) => {
                zoned(LogicalType::TimestampUtc { precision: digits }, offset, 0)
            }
            (Some(LogicalType::TimestampWithOffset { .. }), Some(offset)) => {
                zoned(LogicalType::TimestampWithOffset { precision: digits }, offset, offset)
            }
            _ => (LogicalType::Timestamp { precision: digits }, ParquetAnnotation::Timestamp { digits, zone: None }),
        }
    };
    let unannotated = |logical_type| (logical_type, ParquetAnnotation::Unannotated);
    Ok(match (column.logical_type_ref(), column.converted_type(), column.physical_type()) {
        (Some(ParquetLogicalType::Time(annotation)), ..) => time(digits(&annotation.unit)),
        (Some(ParquetLogicalType::Timestamp(annotation)), ..) => {
            timestamp(digits(&annotation.unit), annotation.is_adjusted_to_u_t_c)
        }
        (Some(ParquetLogicalType::Uuid), ..) => (LogicalType::Uuid, ParquetAnnotation::Uuid),
        (Some(ParquetLogicalType::Float16), ..) => (LogicalType::Float32, ParquetAnnotation::Float16),
        (_, Converted::DECIMAL, _) => {
            let precision = column.type_precision();
            let scale = column.type_scale();
            ensure!(
                (1..=76).contains(&precision) && (0..=precision).contains(&scale),
                Unsupported,
                "decimal({precision},{scale}) is too wide"
            );
            (
                LogicalType::from_precision_and_scale(precision as u32, scale),
                ParquetAnnotation::Decimal { scale: scale as u8, wide: precision > 38 },
            )
        }
        (_, Converted::TIME_MILLIS, _) => time(3),
        (_, Converted::TIME_MICROS, _) => time(6),
        (_, Converted::TIMESTAMP_MILLIS, _) => timestamp(3, true),
        (_, Converted::TIMESTAMP_MICROS, _) => timestamp(6, true),
        (_, Converted::DATE, _) => (LogicalType::Date, ParquetAnnotation::Date),
        (_, Converted::INTERVAL, _) => (LogicalType::Interval { precision: 3 }, ParquetAnnotation::Interval),
        (_, Converted::UTF8 | Converted::ENUM, _) => (LogicalType::TEXT, ParquetAnnotation::Text),
        (_, Converted::JSON, _) => (LogicalType::Json, ParquetAnnotation::Text),
        (_, Converted::INT_8 | Converted::INT_16 | Converted::UINT_8, _) => unannotated(LogicalType::Int { bits: 16 }),
        (_, Converted::UINT_32, _) => (LogicalType::INT64, ParquetAnnotation::Unsigned32),
        (_, Converted::UINT_64, _) => (LogicalType::Decimal { precision: 20, scale: 0 }, ParquetAnnotation::Unsigned64),
        (.., Physical::BOOLEAN) => unannotated(LogicalType::Bool),
        (.., Physical::INT32) => unannotated(LogicalType::Int { bits: 32 }),
        (.., Physical::INT64) => unannotated(LogicalType::INT64),
        (.., Physical::INT96) => timestamp(9, false),
        (.., Physical::FLOAT) => unannotated(LogicalType::Float32),
        (.., Physical::DOUBLE) => unannotated(LogicalType::Float64),
        // Impala and old Hive wrote text as bytes with no annotation.
        (None, ..) if target.is_some_and(|target| target.is_textual()) => (LogicalType::TEXT, ParquetAnnotation::Text),
        (.., Physical::BYTE_ARRAY | Physical::FIXED_LEN_BYTE_ARRAY) => unannotated(LogicalType::BINARY),
    })
}

impl ParquetAnnotation {
    #[inline]
    pub fn convert_value<'a>(self, physical_value: ParquetValue<'a>, buffer: &'a mut String) -> Result<Value<'a>> {
        let nanos_per_unit = |digits: u8| 10_i64.pow(9 - u32::from(digits));
        Ok(match (self, physical_value) {
            (Self::Unannotated, ParquetValue::Bool(boolean)) => Value::Bool(boolean),
            (Self::Unannotated, ParquetValue::Int(number)) => Value::Int(number),
            (Self::Unannotated, ParquetValue::Float(float)) => Value::Float32(float),
            (Self::Unannotated, ParquetValue::Double(float)) => Value::Float64(float),
            (Self::Unannotated, ParquetValue::Bytes(bytes)) => Value::Bytes(bytes),
            (Self::Unsigned32, ParquetValue::Int(bits)) => Value::Int((bits as u32).into()),
            (Self::Unsigned64, ParquetValue::Int(bits)) => Value::Decimal((bits as u64).into(), 0),
            (Self::Decimal { scale, .. }, ParquetValue::Int(units)) => Value::Decimal(units.into(), scale),
            (Self::Decimal { scale, wide }, ParquetValue::Bytes(bytes)) => decode_decimal(bytes, scale, wide, buffer)?,
            (Self::Date, ParquetValue::Int(days)) => Value::Date(days.try_into()?),
            (Self::Time { digits }, ParquetValue::Int(units)) => {
                let nanos =
                    units.checked_mul(nanos_per_unit(digits)).filter(|nanos| (0..=NANOS_PER_DAY).contains(nanos));
                Value::Time(nanos.context_as(ErrorKind::InvalidFile, "a time value is outside the day")?)
            }
            (Self::Timestamp { zone, .. }, ParquetValue::Int96(time)) => apply_offset(decode_int96(time), zone),
            (Self::Timestamp { digits, zone }, ParquetValue::Int(units)) => {
                let per_second = NANOS_PER_SECOND / nanos_per_unit(digits);
                let nanos = (units.rem_euclid(per_second) * nanos_per_unit(digits)) as u32;
                apply_offset(Timestamp { seconds: units.div_euclid(per_second), nanos }, zone)
            }
            (Self::Text, ParquetValue::Bytes(bytes)) => {
                simdutf8::basic::from_utf8(bytes).map_or(Value::RawText(bytes), Value::Text)
            }
            (Self::Uuid, ParquetValue::Bytes(bytes)) => Value::Uuid(bytes.try_into()?),
            (Self::Float16, ParquetValue::Bytes(bytes)) => {
                Value::Float32(half::f16::from_le_bytes(bytes.try_into()?).to_f32())
            }
            (Self::Interval, ParquetValue::Bytes(bytes)) if let [months, days, millis] = bytes.as_chunks().0 => {
                let [months, days, millis] = [months, days, millis].map(|count| u32::from_le_bytes(*count));
                let interval = Interval::new(months.try_into()?, days.try_into()?, i128::from(millis) * 1_000_000);
                Value::Interval(interval.context_as(ErrorKind::InvalidFile, "an interval is out of range")?)
            }
            _ => bail!(InvalidFile, "the column's physical type does not match its annotation"),
        })
    }
}

#[inline]
fn apply_offset(timestamp: Timestamp, zone: Option<OffsetConversion>) -> Value<'static> {
    zone.map_or(Value::Timestamp(timestamp), |zone| {
        Value::Zoned(timestamp.add_seconds((-zone.stored_offset).into()), zone.output_offset)
    })
}

/// Spark writes far-future timestamps with an overflowed microsecond count, and reads them with the same wrapping
/// arithmetic.
fn decode_int96(time: Int96) -> Timestamp {
    let nanos = time.to_nanos().wrapping_sub(time.to_micros().wrapping_mul(1000));
    let timestamp = Timestamp::from_micros(time.to_micros().wrapping_add(nanos.div_euclid(1000)));
    Timestamp { nanos: timestamp.nanos + nanos.rem_euclid(1000) as u32, ..timestamp }
}

/// Decodes big-endian two's complement.
fn decode_decimal<'a>(bytes: &[u8], scale: u8, wide: bool, buffer: &'a mut String) -> Result<Value<'a>> {
    let mut extended = [if bytes.first().is_some_and(|&first| first >= 0x80) { 0xFF } else { 0 }; 32];
    let start = extended
        .len()
        .checked_sub(bytes.len())
        .context_as(ErrorKind::InvalidFile, "a decimal has more than 32 bytes")?;
    extended[start..].copy_from_slice(bytes);
    let unscaled_value = i256::from_be_bytes(extended);
    if !wide && let Some(unscaled_value) = unscaled_value.to_i128() {
        return Ok(Value::Decimal(unscaled_value, scale));
    }
    let digits = unscaled_value.to_string();
    let scale = usize::from(scale);
    let sign = if unscaled_value.is_negative() { "-" } else { "" };
    *buffer = format!("{sign}{:0>width$}", &digits[sign.len()..], width = scale + 1);
    if scale > 0 {
        buffer.insert(buffer.len() - scale, '.');
    }
    Ok(Value::Number(buffer))
}

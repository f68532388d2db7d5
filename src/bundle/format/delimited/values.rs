//! Parses the canonical text form of values.

use uuid::Uuid;

use crate::{
    batch::PhysicalType,
    value::{
        Interval, Value,
        datetime::{self, NANOS_PER_DAY},
        decimal::{DecimalDigits, POWERS_OF_TEN},
    },
};

/// Parses `text` as a value of `physical_type`, if that type represents it exactly. Binary values are decoded into `bytes`.
#[inline(always)]
pub fn parse_canonical_text<'a>(
    text: &'a str,
    physical_type: PhysicalType,
    bytes: &'a mut Vec<u8>,
) -> Option<Value<'a>> {
    match physical_type {
        PhysicalType::Text => Some(Value::Text(text)),
        PhysicalType::Bool => match text {
            "true" | "1" => Some(Value::Bool(true)),
            "false" | "0" => Some(Value::Bool(false)),
            _ => None,
        },
        PhysicalType::Int16 => text.parse::<i16>().ok().map(|number| Value::Int(number.into())),
        PhysicalType::Int32 => text.parse::<i32>().ok().map(|number| Value::Int(number.into())),
        PhysicalType::Int64 => text.parse().ok().map(Value::Int),
        PhysicalType::Decimal64 { precision, scale } | PhysicalType::Decimal128 { precision, scale } => {
            let unscaled_value =
                parse_short_decimal(text, scale).or_else(|| DecimalDigits::parse(text)?.to_unscaled(scale))?;
            (unscaled_value.abs() < POWERS_OF_TEN[usize::from(precision)])
                .then_some(Value::Decimal(unscaled_value, scale))
        }
        PhysicalType::Number => DecimalDigits::parse(text).map(|_| Value::Number(text)),
        PhysicalType::Float32 => text.parse().ok().map(Value::Float32),
        PhysicalType::Float64 => text.parse().ok().map(Value::Float64),
        PhysicalType::Date => datetime::parse(text).filter(|value| matches!(value, Value::Date(_))),
        PhysicalType::Time { nanos } => {
            let is_representable = |time: &i64| *time < NANOS_PER_DAY && (nanos || time % 1000 == 0);
            datetime::parse_time(text).filter(is_representable).map(Value::Time)
        }
        PhysicalType::Timestamp { .. } | PhysicalType::Zoned { .. } => {
            let value = datetime::parse(text)?;
            let timestamp = match (value, physical_type) {
                (Value::Timestamp(timestamp), PhysicalType::Timestamp { .. }) => timestamp,
                (Value::Zoned(timestamp, offset), PhysicalType::Zoned { offsets, .. }) if offsets || offset == 0 => {
                    timestamp
                }
                _ => return None,
            };
            (timestamp.to_micros().is_some() && (physical_type.has_nanos() || timestamp.nanos % 1000 == 0))
                .then_some(value)
        }
        PhysicalType::Uuid => Uuid::try_parse(text).ok().map(|id| Value::Uuid(id.into_bytes())),
        PhysicalType::Interval => Interval::parse(text).map(Value::Interval),
        PhysicalType::Bytes => {
            bytes.resize(text.len() / 2, 0);
            hex::decode_to_slice(text, bytes).ok().map(|()| Value::Bytes(bytes))
        }
    }
}

/// A single-pass fast path for decimals with up to 18 digits and at most `scale` fractional digits.
#[inline(always)]
fn parse_short_decimal(text: &str, scale: u8) -> Option<i128> {
    let digits = text.trim_prefix('-').as_bytes();
    if !(1..=18).contains(&digits.len()) || digits == b"." {
        return None;
    }
    let mut unscaled_value = 0_i64;
    let mut decimal_count = None;
    for (index, &byte) in digits.iter().enumerate() {
        match byte {
            b'0'..=b'9' => unscaled_value = unscaled_value * 10 + i64::from(byte - b'0'),
            b'.' if decimal_count.is_none() => decimal_count = Some(digits.len() - index - 1),
            _ => return None,
        }
    }
    let factor = *POWERS_OF_TEN[..=18].get(usize::from(scale).checked_sub(decimal_count.unwrap_or(0))?)?;
    Some(
        i128::from(if digits.len() < text.len() { -unscaled_value } else { unscaled_value })
            * i128::from(factor as i64),
    )
}

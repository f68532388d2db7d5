//! Casts one value to a column's type losslessly, or returns the reason why that is impossible.
//!
//! The result is the canonical variant for the column's logical type (`Decimal` at the column's scale, `Zoned` for a
//! UTC timestamp, `Text` for JSON), or NULL or a `NonFinite` that the column allows.

use std::cmp::Ordering;

use uuid::Uuid;

use crate::{
    schema::{CastError, Column, LengthUnit, LogicalType, TimeResolution},
    value::{
        Interval, NonFinite, Timestamp, Value,
        datetime::{self},
        decimal::{self, DecimalDigits, POWERS_OF_TEN},
    },
};

/// The properties of the source column that affect a cast.
#[derive(Clone, Copy, Debug, Default)]
pub struct SourceProperties {
    pub padded: bool,
    pub assumed_utc: bool,
}

impl SourceProperties {
    pub fn from_column(column: &Column) -> Self {
        Self { padded: column.logical_type.is_padded(), assumed_utc: column.assumed_utc }
    }
}

type CastResult<'a> = Result<Value<'a>, CastError>;

#[inline]
pub fn cast_exact<'a>(
    value: Value<'a>,
    source: SourceProperties,
    target: &Column,
    text_buffer: &'a mut String,
) -> CastResult<'a> {
    let constraints = &target.value_constraints;
    let converted = match (value, target.logical_type) {
        (Value::Null, _) => return if target.nullable { Ok(value) } else { Err(CastError::Null) },
        (_, LogicalType::Any) => Err(CastError::Type),
        (_, LogicalType::Text { .. } | LogicalType::Json | LogicalType::Xml | LogicalType::Native) => {
            cast_to_text(value, source, target, text_buffer)
        }
        (_, LogicalType::Binary { length, fixed }) => cast_to_bytes(value, length, fixed, target),
        (Value::Text(text), _) => cast_to_scalar(
            parse_text(if source.padded { text.trim_end_matches(' ') } else { text }, target.logical_type)?,
            source,
            target,
            text_buffer,
        ),
        _ => cast_to_scalar(value, source, target, text_buffer),
    }?;
    if let Some((min, max)) = &constraints.range
        && !matches!(converted, Value::NonFinite(_))
    {
        check_range(converted, min.get(), max.get())?;
    }
    constraints.check.as_ref().map_or(Ok(()), |check| check.0(converted))?;
    Ok(converted)
}

fn check_range(value: Value, min: Value, max: Value) -> Result<(), CastError> {
    match (value.compare(min), value.compare(max)) {
        (Some(Ordering::Less), _) => Err(CastError::TooLow),
        (_, Some(Ordering::Greater)) => Err(CastError::TooHigh),
        _ => Ok(()),
    }
}

/// Parses `text` as a value of `logical_type`, at any precision. A number with a leading zero is rejected: it is an
/// identifier, such as a postal code, and would lose the zero.
pub fn parse_text(text: &str, logical_type: LogicalType) -> CastResult<'_> {
    let has_leading_zero = || matches!(text.trim_start_matches('-').as_bytes(), [b'0', b'0'..=b'9', ..]);
    let number = || if has_leading_zero() { None } else { DecimalDigits::parse(text).map(|_| Value::Number(text)) };
    let non_finite = || NonFinite::parse(text).map(Value::NonFinite);
    match logical_type {
        LogicalType::Bool => match text {
            "true" | "TRUE" | "True" | "t" => Some(Value::Bool(true)),
            "false" | "FALSE" | "False" | "f" => Some(Value::Bool(false)),
            _ => number(),
        },
        LogicalType::Int { .. } | LogicalType::Decimal { .. } | LogicalType::Number { .. } => {
            number().or_else(non_finite)
        }
        LogicalType::Float32 | LogicalType::Float64 => {
            let exponent = || text.parse().ok().filter(|float: &f64| float.is_normal() && !has_leading_zero());
            number().or_else(non_finite).or_else(|| exponent().map(Value::Float64))
        }
        LogicalType::Date
        | LogicalType::Timestamp { .. }
        | LogicalType::TimestampUtc { .. }
        | LogicalType::TimestampWithOffset { .. } => {
            // A region may follow the offset, as in RFC 9557.
            let without_region =
                text.strip_suffix(']').and_then(|text| text.split_once('[')).map_or(text, |(time, _)| time);
            datetime::parse(without_region).or_else(non_finite)
        }
        LogicalType::Time { .. } => datetime::parse_time(text).map(Value::Time),
        LogicalType::Interval { .. } => Interval::parse(text).map(Value::Interval).or_else(non_finite),
        LogicalType::Uuid => Uuid::try_parse(text).ok().map(|id| Value::Uuid(id.into_bytes())),
        _ => Some(Value::Text(text)),
    }
    .ok_or(CastError::Type)
}

#[inline]
fn cast_to_scalar<'a>(
    value: Value<'a>,
    source: SourceProperties,
    target: &Column,
    text_buffer: &'a mut String,
) -> CastResult<'a> {
    let is_float = matches!(target.logical_type, LogicalType::Float32 | LogicalType::Float64);
    let non_finite = match value {
        Value::NonFinite(non_finite) => Some(non_finite),
        Value::Float32(float) if is_float || target.logical_type.is_exact_number() => {
            NonFinite::from_float(float.into())
        }
        Value::Float64(float) if is_float || target.logical_type.is_exact_number() => NonFinite::from_float(float),
        _ => None,
    };
    match (non_finite, target.logical_type) {
        (Some(NonFinite::NaN), _) if !target.value_constraints.allows_nan => Err(CastError::NotANumber),
        (Some(NonFinite::Infinity), _) if !target.value_constraints.allows_infinity => Err(CastError::TooHigh),
        (Some(NonFinite::NegativeInfinity), _) if !target.value_constraints.allows_infinity => Err(CastError::TooLow),
        (Some(non_finite), LogicalType::Float32) => Ok(Value::Float32(non_finite.to_float() as f32)),
        (Some(non_finite), LogicalType::Float64) => Ok(Value::Float64(non_finite.to_float())),
        (Some(non_finite), _) => Ok(Value::NonFinite(non_finite)),
        (_, LogicalType::Bool) => {
            cast_to_unscaled(value, 0, 0, 1, text_buffer).map(|unscaled_value| Value::Bool(unscaled_value == 1))
        }
        (_, LogicalType::Int { bits }) => {
            let (min, max) = LogicalType::get_integer_range(bits);
            cast_to_unscaled(value, 0, min.into(), max.into(), text_buffer)
                .map(|unscaled_value| Value::Int(unscaled_value as i64))
        }
        (_, LogicalType::Decimal { precision, scale }) => {
            let max = POWERS_OF_TEN[usize::from(precision)] - 1;
            cast_to_unscaled(value, scale, -max, max, text_buffer)
                .map(|unscaled_value| Value::Decimal(unscaled_value, scale))
        }
        (_, LogicalType::Number { precision, scale }) => cast_to_number(value, precision, scale, text_buffer),
        (_, LogicalType::Float32 | LogicalType::Float64) => {
            cast_to_float(value, target.logical_type == LogicalType::Float32, text_buffer)
        }
        (_, LogicalType::Uuid) => match value {
            Value::Uuid(_) => Ok(value),
            Value::Bytes(bytes) => bytes.try_into().map(Value::Uuid).map_err(|_| CastError::Type),
            _ => Err(CastError::Type),
        },
        _ => cast_to_temporal(value, source, target),
    }
}

fn get_range_error(negative: bool) -> CastError {
    if negative { CastError::TooLow } else { CastError::TooHigh }
}

#[inline]
fn cast_to_unscaled(
    value: Value,
    scale: u8,
    min: i128,
    max: i128,
    text_buffer: &mut String,
) -> Result<i128, CastError> {
    let fast_result = match value {
        Value::Int(integer) => decimal::rescale(integer.into(), 0, scale),
        Value::Decimal(unscaled_value, source_scale) => decimal::rescale(unscaled_value, source_scale, scale),
        Value::Float64(float) => decimal::float_to_unscaled(float, scale).map(i128::from),
        _ => None,
    };
    let unscaled_value = match fast_result {
        Some(unscaled_value) => unscaled_value,
        None => match DecimalDigits::from_value(value, text_buffer).ok_or(CastError::Type)? {
            digits if digits.fraction.len() > scale.into() => return Err(CastError::Precision),
            digits => digits.to_unscaled(scale).ok_or(get_range_error(digits.negative))?,
        },
    };
    if (min..=max).contains(&unscaled_value) { Ok(unscaled_value) } else { Err(get_range_error(unscaled_value < 0)) }
}

fn cast_to_number<'a>(
    value: Value<'a>,
    precision: Option<u32>,
    scale: Option<i32>,
    text_buffer: &'a mut String,
) -> CastResult<'a> {
    let digits = DecimalDigits::from_value(value, text_buffer).ok_or(CastError::Type)?;
    match (precision.map(i64::from), scale.map(i64::from)) {
        _ if digits.is_zero() => {}
        (_, Some(scale)) if digits.get_min_scale() > scale => return Err(CastError::Precision),
        (Some(precision), Some(scale)) if digits.get_magnitude() > precision - scale => {
            return Err(get_range_error(digits.negative));
        }
        (Some(precision), None) if digits.get_magnitude() + digits.get_min_scale() > precision => {
            return Err(CastError::Precision);
        }
        _ => {}
    }
    Ok(if let Value::Number(_) = value { value } else { Value::Number(text_buffer) })
}

/// A decimal casts exactly to a float if the float's shortest representation equals the decimal.
fn cast_to_float(value: Value, is_float32: bool, text_buffer: &mut String) -> CastResult<'static> {
    let (float, decimal) = match value {
        Value::Float32(float) => (float.into(), None),
        Value::Float64(float) => (float, None),
        Value::Decimal(unscaled_value, scale)
            if !is_float32 && let Some(float) = decimal::unscaled_to_float(unscaled_value, scale) =>
        {
            (float, None)
        }
        _ => {
            let digits = DecimalDigits::from_value(value, text_buffer).ok_or(CastError::Type)?;
            let mut text = String::new();
            digits.write(&mut text);
            (text.parse().map_err(|_| CastError::Type)?, Some(digits))
        }
    };
    let (converted, stored) = if is_float32 {
        (Value::Float32(float as f32), f64::from(float as f32))
    } else {
        (Value::Float64(float), float)
    };
    match decimal {
        _ if stored.is_infinite() => Err(get_range_error(stored < 0.0)),
        Some(digits) if DecimalDigits::from_value(converted, &mut String::new()) == Some(digits) => Ok(converted),
        None if stored == float => Ok(converted),
        _ => Err(CastError::Precision),
    }
}

fn cast_to_temporal(value: Value, source: SourceProperties, target: &Column) -> CastResult<'static> {
    let check_resolution = |nanos: i64| {
        if round_to_resolution(nanos, target, false) == nanos { Ok(()) } else { Err(CastError::Precision) }
    };
    let (timestamp, offset) = match (value, target.logical_type) {
        (Value::Time(nanos), LogicalType::Time { .. }) => return check_resolution(nanos).map(|()| Value::Time(nanos)),
        (Value::Interval(interval), LogicalType::Interval { .. }) => {
            return check_resolution(interval.nanos.abs().into()).map(|()| Value::Interval(interval));
        }
        (_, LogicalType::Time { .. } | LogicalType::Interval { .. }) => return Err(CastError::Type),
        (Value::Zoned(timestamp, offset), _) => (timestamp, Some(offset)),
        _ => (value.to_timestamp().ok_or(CastError::Type)?, source.assumed_utc.then_some(0)),
    };
    check_resolution(timestamp.nanos_of_day())?;
    match (target.logical_type, offset) {
        (LogicalType::TimestampWithOffset { .. }, Some(offset))
        | (LogicalType::TimestampUtc { .. }, Some(offset @ 0)) => Ok(Value::Zoned(timestamp, offset)),
        (LogicalType::Timestamp { .. }, None | Some(0)) => Ok(Value::Timestamp(timestamp)),
        (LogicalType::Date, None | Some(0)) => timestamp
            .to_days()
            .try_into()
            .map(Value::Date)
            .map_err(|_| get_range_error(timestamp < Timestamp::from_days(0))),
        _ => Err(CastError::Zone),
    }
}

/// Rounds `nanos` to the time resolution of `target`: to the nearest value if `round`, else down. `nanos` is not negative.
pub(super) fn round_to_resolution(nanos: i64, target: &Column, round: bool) -> i64 {
    let step = match (target.value_constraints.time_resolution, target.logical_type.get_fractional_precision()) {
        (Some(TimeResolution::ThreeHundredth), _) => {
            let ticks_to_nanos = |ticks: i64| (ticks * 10 + 1) / 3 * 1_000_000;
            let nearest = (nanos.saturating_mul(3) / 5_000_000 + 1) / 2;
            return ticks_to_nanos(if round || ticks_to_nanos(nearest) <= nanos { nearest } else { nearest - 1 });
        }
        (Some(TimeResolution::Minute), _) => 60 * datetime::NANOS_PER_SECOND,
        (None, Some(digits)) => 10_i64.pow(9 - u32::from(digits)),
        (None, None) => datetime::NANOS_PER_DAY,
    };
    nanos.saturating_add(if round { step / 2 } else { 0 }) / step * step
}

#[inline]
fn cast_to_text<'a>(
    value: Value<'a>,
    source: SourceProperties,
    target: &Column,
    text_buffer: &'a mut String,
) -> CastResult<'a> {
    let constraints = &target.value_constraints;
    let mut text = match value {
        Value::Text(text) => text,
        Value::RawText(bytes) if constraints.accepts_raw_text => return cast_to_raw_text(bytes, source, target),
        Value::RawText(_) => return Err(CastError::Charset),
        Value::Bytes(_) => return Err(CastError::Type),
        _ => {
            text_buffer.clear();
            value.write_text(text_buffer);
            text_buffer
        }
    };
    if constraints.rejects_nul && text.as_bytes().contains(&0) {
        return Err(CastError::Nul);
    }
    if constraints.charset.as_ref().is_some_and(|charset| charset.0(text).is_none()) {
        return Err(CastError::Charset);
    }
    if source.padded
        && (!is_within_length_limit(text, target)
            || !matches!(target.logical_type, LogicalType::Text { .. })
            || constraints.labels.is_some())
    {
        text = text.trim_end_matches(' ');
    }
    match text {
        "" if constraints.rejects_empty => Err(CastError::Empty),
        _ if !is_within_length_limit(text, target) => Err(CastError::Length),
        _ if constraints.labels.as_ref().is_some_and(|labels| !labels.iter().any(|label| label == text)) => {
            Err(CastError::Label)
        }
        _ if target.logical_type == LogicalType::Json
            && serde_json::from_str::<serde::de::IgnoredAny>(text).is_err() =>
        {
            Err(CastError::Type)
        }
        _ => Ok(Value::Text(text)),
    }
}

/// Checks text that is not UTF-8 through a placeholder, in which each invalid byte is one byte of text.
#[cold]
#[inline(never)]
fn cast_to_raw_text<'a>(bytes: &'a [u8], source: SourceProperties, target: &Column) -> CastResult<'a> {
    if target.value_constraints.labels.is_some() {
        return Err(CastError::Label);
    }
    let placeholder: String =
        bytes.utf8_chunks().flat_map(|chunk| [chunk.valid(), &"???"[..chunk.invalid().len()]]).collect();
    match cast_to_text(Value::Text(&placeholder), source, target, &mut String::new())? {
        Value::Text(converted) => Ok(Value::RawText(&bytes[..converted.len()])),
        _ => Err(CastError::Type),
    }
}

#[inline]
pub(super) fn is_within_length_limit(text: &str, target: &Column) -> bool {
    let LogicalType::Text { length: Some(length), unit, .. } = target.logical_type else { return true };
    let length = length as usize;
    match (unit, &target.value_constraints.charset) {
        (LengthUnit::Bytes, Some(charset)) => charset.0(text).is_some_and(|bytes| bytes <= length),
        _ if text.len() <= length => true,
        (LengthUnit::Bytes, None) => false,
        (LengthUnit::Chars, _) => text.chars().count() <= length,
        (LengthUnit::Utf16, _) => text.encode_utf16().count() <= length,
    }
}

/// A UUID's bytes cannot be borrowed from the value, so [`super::Conversion`] converts it to bytes first.
fn cast_to_bytes<'a>(value: Value<'a>, length: Option<u32>, fixed: bool, target: &Column) -> CastResult<'a> {
    match value {
        Value::Bytes([]) if target.value_constraints.rejects_empty => Err(CastError::Empty),
        Value::Bytes(bytes) => match length.map(|length| bytes.len().cmp(&(length as usize))) {
            Some(Ordering::Greater) => Err(CastError::Length),
            // The server would pad the value with zero bytes, which changes it.
            Some(Ordering::Less) if fixed => Err(CastError::Type),
            _ => Ok(value),
        },
        _ => Err(CastError::Type),
    }
}

//! One cell's value, independent of any engine, and its exact text form.

use std::{
    cmp::Ordering,
    fmt::{self, NumBuffer, Write},
};

use anyhow::Result;
use uuid::Uuid;

use super::{
    datetime::{
        Timestamp, {self},
    },
    decimal::{self, DecimalDigits},
    interval::Interval,
};
use crate::error::{Classify, ErrorKind};

/// Binary values are encoded in blocks of this size, so that a very large one needs no temporary copy.
const HEX_BLOCK_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    /// The unscaled value and the scale: `Decimal(150, 2)` is 1.50.
    Decimal(i128, u8),
    /// An exact number of any size, as `-123.450`, with no exponent.
    Number(&'a str),
    Float32(f32),
    Float64(f64),
    Text(&'a str),
    /// Text that is not valid UTF-8, which only some engines can store.
    RawText(&'a [u8]),
    Bytes(&'a [u8]),
    /// Days since 1970-01-01, in the proleptic Gregorian calendar.
    Date(i32),
    /// Nanoseconds since midnight.
    Time(i64),
    Timestamp(Timestamp),
    /// The timestamp in UTC, and the offset east of UTC in seconds.
    Zoned(Timestamp, i32),
    Interval(Interval),
    /// In the byte order of its text form.
    Uuid([u8; 16]),
    /// NaN or an infinity in an exact numeric or temporal column. Floats use their IEEE 754 values.
    NonFinite(NonFinite),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NonFinite {
    NaN,
    Infinity,
    NegativeInfinity,
}

#[derive(Clone, Debug, PartialEq)]
pub enum OwnedValue {
    Plain(Value<'static>),
    Number(String),
    Text(String),
    RawText(Vec<u8>),
    Bytes(Vec<u8>),
}

impl NonFinite {
    pub fn parse(text: &str) -> Option<Self> {
        [Self::NaN, Self::Infinity, Self::NegativeInfinity]
            .into_iter()
            .find(|non_finite| non_finite.as_str().eq_ignore_ascii_case(text))
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::NaN => "NaN",
            Self::Infinity => "Infinity",
            Self::NegativeInfinity => "-Infinity",
        }
    }

    pub fn from_float(float: f64) -> Option<Self> {
        match float {
            f64::INFINITY => Some(Self::Infinity),
            f64::NEG_INFINITY => Some(Self::NegativeInfinity),
            _ => float.is_nan().then_some(Self::NaN),
        }
    }

    pub fn to_float(self) -> f64 {
        match self {
            Self::NaN => f64::NAN,
            Self::Infinity => f64::INFINITY,
            Self::NegativeInfinity => f64::NEG_INFINITY,
        }
    }
}

impl Value<'_> {
    #[inline]
    pub fn is_null(self) -> bool {
        matches!(self, Self::Null)
    }

    pub fn to_owned(self) -> OwnedValue {
        OwnedValue::Plain(match self {
            Self::Number(digits) => return OwnedValue::Number(digits.to_owned()),
            Self::Text(text) => return OwnedValue::Text(text.to_owned()),
            Self::RawText(bytes) => return OwnedValue::RawText(bytes.to_owned()),
            Self::Bytes(bytes) => return OwnedValue::Bytes(bytes.to_owned()),
            Self::Null => Value::Null,
            Self::Bool(v) => Value::Bool(v),
            Self::Int(v) => Value::Int(v),
            Self::Decimal(unscaled_value, scale) => Value::Decimal(unscaled_value, scale),
            Self::Float32(v) => Value::Float32(v),
            Self::Float64(v) => Value::Float64(v),
            Self::Date(v) => Value::Date(v),
            Self::Time(v) => Value::Time(v),
            Self::Timestamp(v) => Value::Timestamp(v),
            Self::Zoned(timestamp, offset) => Value::Zoned(timestamp, offset),
            Self::Interval(v) => Value::Interval(v),
            Self::Uuid(v) => Value::Uuid(v),
            Self::NonFinite(v) => Value::NonFinite(v),
        })
    }

    /// The name under which [`OwnedValue::parse`] reads the text form back.
    pub fn get_class(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Bool(_) => "bool",
            Self::Int(_) => "int",
            Self::Decimal(..) | Self::Number(_) => "number",
            Self::Float32(_) => "float32",
            Self::Float64(_) => "float64",
            Self::Text(_) => "text",
            Self::RawText(_) => "raw_text",
            Self::Bytes(_) => "bytes",
            Self::Date(_) => "date",
            Self::Time(_) => "time",
            Self::Timestamp(_) => "timestamp",
            Self::Zoned(..) => "zoned",
            Self::Interval(_) => "interval",
            Self::Uuid(_) => "uuid",
            Self::NonFinite(_) => "special",
        }
    }

    /// Appends the exact text form: ISO 8601 for times, hexadecimal for bytes, nothing for NULL.
    pub fn write_text(self, out: &mut String) {
        use fmt::Write;
        // Writing to a String cannot fail.
        let mut display = |value: fmt::Arguments| out.write_fmt(value).unwrap_or_default();
        match self {
            Self::Null => {}
            Self::Bool(v) => out.push_str(if v { "true" } else { "false" }),
            Self::Int(v) => out.push_str(v.format_into(&mut NumBuffer::new())),
            Self::Decimal(unscaled_value, scale) => decimal::write_decimal(unscaled_value, scale, out),
            Self::Number(text) | Self::Text(text) => out.push_str(text),
            Self::Float32(v) if v.is_finite() => display(format_args!("{v:?}")),
            Self::Float32(v) => Value::Float64(v.into()).write_text(out),
            Self::Float64(v) => match NonFinite::from_float(v) {
                Some(non_finite) => out.push_str(non_finite.as_str()),
                None => display(format_args!("{v:?}")),
            },
            Self::RawText(bytes) | Self::Bytes(bytes) => {
                bytes.chunks(HEX_BLOCK_BYTES).for_each(|block| out.push_str(&hex::encode(block)))
            }
            Self::Date(days) => datetime::write_date(days.into(), out),
            Self::Time(nanos) => datetime::write_time(nanos, out),
            Self::Timestamp(timestamp) => timestamp.write(out),
            Self::Zoned(timestamp, offset) => {
                timestamp.add_seconds(offset.into()).write(out);
                datetime::write_offset(offset, out);
            }
            Self::Interval(interval) => display(format_args!("{interval}")),
            Self::Uuid(bytes) => out.push_str(Uuid::from_bytes(bytes).hyphenated().encode_lower(&mut [0; 36])),
            Self::NonFinite(non_finite) => out.push_str(non_finite.as_str()),
        }
    }

    /// A short form for messages: text is quoted and escaped, and long values are truncated.
    pub fn format_excerpt(self) -> String {
        const MAX_EXCERPT_LENGTH: usize = 40;
        match self {
            Self::Null => "NULL".to_owned(),
            Self::Text(text) => match text.char_indices().nth(MAX_EXCERPT_LENGTH) {
                Some((end, _)) => format!("{:?}…", &text[..end]),
                None => format!("{text:?}"),
            },
            Self::Bytes(bytes) | Self::RawText(bytes) => {
                let ellipsis = if bytes.len() > MAX_EXCERPT_LENGTH / 2 { "…" } else { "" };
                format!("0x{}{ellipsis}", hex::encode(&bytes[..bytes.len().min(MAX_EXCERPT_LENGTH / 2)]))
            }
            Self::Number(digits) if digits.len() > 2 * MAX_EXCERPT_LENGTH => {
                format!("{}…", digits.chars().take(MAX_EXCERPT_LENGTH).collect::<String>())
            }
            other => other.to_string(),
        }
    }

    /// Orders two numbers, or two points in time. Other pairs have no order.
    pub fn compare(self, other: Value) -> Option<Ordering> {
        match (self, other) {
            (Self::NonFinite(NonFinite::NaN), _) | (_, Value::NonFinite(NonFinite::NaN)) => None,
            (Self::NonFinite(a), Value::NonFinite(b)) if a == b => Some(Ordering::Equal),
            (Self::NonFinite(NonFinite::Infinity), _) | (_, Value::NonFinite(NonFinite::NegativeInfinity)) => {
                Some(Ordering::Greater)
            }
            (Self::NonFinite(_), _) | (_, Value::NonFinite(_)) => Some(Ordering::Less),
            (Self::Int(a), Value::Int(b)) | (Self::Time(a), Value::Time(b)) => Some(a.cmp(&b)),
            (Self::Decimal(a, scale), Value::Decimal(b, other_scale)) if scale == other_scale => Some(a.cmp(&b)),
            (Self::Float32(a), b) => Value::Float64(a.into()).compare(b),
            (a, Value::Float32(b)) => a.compare(Value::Float64(b.into())),
            (Self::Float64(a), Value::Float64(b)) => a.partial_cmp(&b),
            (Self::Float64(a), b) if !a.is_finite() => Value::NonFinite(NonFinite::from_float(a)?).compare(b),
            (a, b) => match (a.to_timestamp(), b.to_timestamp()) {
                (Some(a), Some(b)) => Some(a.cmp(&b)),
                _ => Some(
                    decimal::DecimalDigits::from_value(a, &mut String::new())?
                        .compare(&decimal::DecimalDigits::from_value(b, &mut String::new())?),
                ),
            },
        }
    }

    /// The timestamp of a date, timestamp or timestamp with offset.
    #[inline]
    pub fn to_timestamp(self) -> Option<Timestamp> {
        match self {
            Self::Date(days) => Some(Timestamp::from_days(days.into())),
            Self::Timestamp(timestamp) | Self::Zoned(timestamp, _) => Some(timestamp),
            _ => None,
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        self.write_text(&mut text);
        f.write_str(&text)
    }
}

impl OwnedValue {
    pub const NULL: Self = Self::Plain(Value::Null);

    #[inline]
    pub fn get(&self) -> Value<'_> {
        match self {
            Self::Plain(value) => *value,
            Self::Number(digits) => Value::Number(digits),
            Self::Text(text) => Value::Text(text),
            Self::RawText(bytes) => Value::RawText(bytes),
            Self::Bytes(bytes) => Value::Bytes(bytes),
        }
    }

    /// The inverse of [`Value::get_class`] and [`Value::write_text`].
    pub fn parse(class: &str, text: &str) -> Result<Self> {
        let plain = |value: Option<Value<'static>>| value.map(Self::Plain);
        match class {
            "text" => Some(Self::Text(text.to_owned())),
            "number" => decimal::DecimalDigits::parse(text).map(|_| Self::Number(text.to_owned())),
            "raw_text" => hex::decode(text).ok().map(Self::RawText),
            "bytes" => hex::decode(text).ok().map(Self::Bytes),
            "bool" => plain(text.parse().ok().map(Value::Bool)),
            "int" => plain(text.parse().ok().map(Value::Int)),
            "float32" => plain(text.parse().ok().map(Value::Float32)),
            "float64" => plain(text.parse().ok().map(Value::Float64)),
            "date" | "timestamp" | "zoned" => plain(datetime::parse(text).filter(|value| value.get_class() == class)),
            "time" => plain(datetime::parse_time(text).map(Value::Time)),
            "interval" => plain(Interval::parse(text).map(Value::Interval)),
            "uuid" => plain(Uuid::try_parse(text).ok().map(|id| Value::Uuid(id.into_bytes()))),
            "special" => plain(NonFinite::parse(text).map(Value::NonFinite)),
            _ => None,
        }
        .with_context_as(ErrorKind::InvalidBundle, || {
            format!("{} is not a value of class {class:?}", Value::Text(text).format_excerpt())
        })
    }
}

impl<'a> DecimalDigits<'a> {
    /// The digits of a numeric `value`. A float yields its shortest round-trip representation.
    pub fn from_value(value: Value<'a>, text_buffer: &'a mut String) -> Option<Self> {
        text_buffer.clear();
        match value {
            Value::Number(text) => return Self::parse(text),
            Value::Bool(boolean) => text_buffer.push(if boolean { '1' } else { '0' }),
            Value::Int(_) | Value::Decimal(..) => value.write_text(text_buffer),
            Value::Float32(float) => write!(text_buffer, "{float}").ok()?,
            Value::Float64(float) => write!(text_buffer, "{float}").ok()?,
            _ => return None,
        }
        Self::parse(text_buffer)
    }
}

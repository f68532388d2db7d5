//! The one logical type that every engine's types map to and from.

use std::fmt;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::error::ensure;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum LogicalType {
    Bool,
    /// Signed for 16, 32 and 64 bits; 8 bits means 0 to 255.
    Int {
        bits: u8,
    },
    /// At most 38 digits, with a scale from 0 to the precision.
    Decimal {
        precision: u8,
        scale: u8,
    },
    /// Any other exact number. A precision without a scale counts significant digits.
    Number {
        precision: Option<u32>,
        scale: Option<i32>,
    },
    Float32,
    Float64,
    /// `fixed` text is padded with insignificant trailing spaces.
    Text {
        length: Option<u32>,
        unit: LengthUnit,
        fixed: bool,
    },
    Binary {
        length: Option<u32>,
        fixed: bool,
    },
    Date,
    /// `precision` is the number of fractional second digits, up to 9.
    Time {
        #[serde(rename = "digits")]
        precision: u8,
    },
    /// A date and time with no zone.
    Timestamp {
        #[serde(rename = "digits")]
        precision: u8,
    },
    /// A point in time, normalized to UTC.
    #[serde(rename = "instant")]
    TimestampUtc {
        #[serde(rename = "digits")]
        precision: u8,
    },
    /// A point in time with its original UTC offset.
    #[serde(rename = "zoned")]
    TimestampWithOffset {
        #[serde(rename = "digits")]
        precision: u8,
    },
    Interval {
        #[serde(rename = "digits")]
        precision: u8,
    },
    Uuid,
    Json,
    Xml,
    /// An engine-specific type, stored in that engine's text format.
    Native,
    /// A dynamically typed column.
    #[default]
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LengthUnit {
    Chars,
    Utf16,
    /// In the column's character set, or UTF-8 if it names none.
    Bytes,
}

impl LogicalType {
    pub const TEXT: Self = Self::Text { length: None, unit: LengthUnit::Chars, fixed: false };
    pub const BINARY: Self = Self::Binary { length: None, fixed: false };
    pub const NUMBER: Self = Self::Number { precision: None, scale: None };
    pub const INT64: Self = Self::Int { bits: 64 };

    pub fn varchar(length: u32) -> Self {
        Self::Text { length: Some(length), unit: LengthUnit::Chars, fixed: false }
    }

    /// `Decimal` if `precision` and `scale` are within its range, else `Number`.
    pub fn from_precision_and_scale(precision: u32, scale: i32) -> Self {
        match (u8::try_from(precision), u8::try_from(scale)) {
            (Ok(precision @ 1..=38), Ok(scale)) if scale <= precision => Self::Decimal { precision, scale },
            _ => Self::Number { precision: Some(precision), scale: Some(scale) },
        }
    }

    pub fn get_integer_range(bits: u8) -> (i64, i64) {
        match bits {
            8 => (0, 255),
            16 => (i16::MIN.into(), i16::MAX.into()),
            32 => (i32::MIN.into(), i32::MAX.into()),
            _ => (i64::MIN, i64::MAX),
        }
    }

    pub fn is_padded(self) -> bool {
        matches!(self, Self::Text { fixed: true, .. })
    }

    pub fn is_exact_number(self) -> bool {
        matches!(self, Self::Int { .. } | Self::Decimal { .. } | Self::Number { .. })
    }

    pub fn is_textual(self) -> bool {
        matches!(self, Self::Text { .. } | Self::Json | Self::Xml | Self::Native)
    }

    /// The number of fractional second digits, for temporal types.
    pub fn get_fractional_precision(self) -> Option<u8> {
        match self {
            Self::Time { precision: digits }
            | Self::Timestamp { precision: digits }
            | Self::TimestampUtc { precision: digits }
            | Self::TimestampWithOffset { precision: digits }
            | Self::Interval { precision: digits } => Some(digits),
            _ => None,
        }
    }

    /// Checks that the parameters of a type from a bundle are within the ranges that the rest of the code assumes.
    pub fn validate(self) -> Result<()> {
        let is_valid = match self {
            Self::Int { bits } => matches!(bits, 8 | 16 | 32 | 64),
            Self::Decimal { precision, scale } => (1..=38).contains(&precision) && scale <= precision,
            Self::Number { precision, scale } => {
                precision.is_none_or(|p| p <= 200_000) && scale.is_none_or(|s| s.unsigned_abs() <= 200_000)
            }
            other => other.get_fractional_precision().is_none_or(|digits| digits <= 9),
        };
        ensure!(is_valid, InvalidBundle, "{self} is not a valid type");
        Ok(())
    }
}

impl fmt::Display for LogicalType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Int { bits } => write!(f, "int{bits}"),
            Self::Decimal { precision, scale } => write!(f, "decimal({precision},{scale})"),
            Self::Number { .. } => f.write_str("number"),
            Self::Text { length: Some(n), fixed, .. } => write!(f, "{}({n})", if fixed { "char" } else { "text" }),
            Self::Text { .. } => f.write_str("text"),
            Self::Binary { length: Some(n), .. } => write!(f, "binary({n})"),
            Self::Binary { .. } => f.write_str("binary"),
            Self::Time { precision: digits } => write!(f, "time({digits})"),
            Self::Timestamp { precision: digits } => write!(f, "timestamp({digits})"),
            Self::TimestampUtc { precision: digits } => write!(f, "instant({digits})"),
            Self::TimestampWithOffset { precision: digits } => write!(f, "zoned({digits})"),
            Self::Interval { precision: digits } => write!(f, "interval({digits})"),
            other => f.write_str(&format!("{other:?}").to_lowercase()),
        }
    }
}

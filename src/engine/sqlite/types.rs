//! Maps SQLite's declared types and storage classes to and from logical types.
//!
//! A declared type is only a hint. A stored value is read as that type if it round-trips exactly, as with 0.99 in
//! `NUMERIC(10,2)` or '2009-01-01' in `DATE`. Any other value keeps its storage class, as an overflow value.

use rusqlite::types::ValueRef;

use crate::{
    schema::{CastError, Column, LengthUnit, LogicalType, ValueCheck, ValueConstraints},
    transform::{ColumnStatistics, cast},
    value::{
        OwnedValue, Value,
        decimal::{self, DecimalDigits},
    },
};

/// The storage class that SQLite converts a column's values to, where possible.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Affinity {
    Text,
    /// Also represents INTEGER affinity, which stores values identically.
    Numeric,
    Real,
    None,
}

impl Affinity {
    pub fn from_declared_type(declared: &str) -> Self {
        let declared = declared.to_ascii_uppercase();
        let contains_any = |keywords: &[&str]| keywords.iter().any(|keyword| declared.contains(keyword));
        if contains_any(&["INT"]) {
            Self::Numeric
        } else if contains_any(&["CHAR", "CLOB", "TEXT"]) {
            Self::Text
        } else if declared.is_empty() || contains_any(&["BLOB"]) {
            Self::None
        } else if contains_any(&["REAL", "FLOA", "DOUB"]) {
            Self::Real
        } else {
            Self::Numeric
        }
    }
}

/// A `strict` column, which is a row id or is in a STRICT table, accepts only its own storage class.
pub fn resolve_column_type(column: &mut Column, strict: bool) {
    let declared = column.native_type.to_ascii_uppercase();
    let (name, arguments) = declared.split_once('(').unwrap_or((&declared, ""));
    let mut numbers = arguments.trim_end_matches(')').split(',').map(|number| number.trim().parse::<u32>().ok());
    let first_argument = numbers.next().flatten();
    let second_argument = numbers.next().flatten();
    let digits = first_argument.map_or(6, |digits| digits.min(9) as u8);
    let affinity = Affinity::from_declared_type(&declared);
    column.logical_type = match (name.trim(), affinity) {
        ("BOOL" | "BOOLEAN" | "BIT", _) => LogicalType::Bool,
        ("DECIMAL" | "NUMERIC" | "NUMBER" | "MONEY" | "DECIMAL TEXT", _) => {
            match first_argument.filter(|&precision| (1..=1000).contains(&precision)) {
                Some(precision) => {
                    LogicalType::from_precision_and_scale(precision, second_argument.unwrap_or(0).min(1000) as i32)
                }
                None => LogicalType::NUMBER,
            }
        }
        ("DATE", _) => LogicalType::Date,
        ("TIME", _) => LogicalType::Time { precision: digits },
        ("DATETIME" | "TIMESTAMP", _) => LogicalType::Timestamp { precision: digits },
        ("TIMESTAMPTZ", _) => LogicalType::TimestampUtc { precision: digits },
        ("DATETIMEOFFSET", _) => LogicalType::TimestampWithOffset { precision: digits },
        ("DURATION", _) => LogicalType::Interval { precision: digits },
        ("UUID", _) => LogicalType::Uuid,
        (_, Affinity::Text) => LogicalType::Text {
            length: first_argument.filter(|&length| length > 0),
            unit: LengthUnit::Chars,
            fixed: false,
        },
        (_, Affinity::Real) => LogicalType::Float64,
        _ if declared.contains("INT") => LogicalType::INT64,
        _ if declared.contains("BLOB") => LogicalType::BINARY,
        _ => LogicalType::Any,
    };
    column.assumed_utc = matches!(
        column.logical_type,
        LogicalType::Date | LogicalType::Timestamp { .. } | LogicalType::Text { .. } | LogicalType::Any
    );
    let is_stored_as_float =
        matches!(column.logical_type, LogicalType::Decimal { precision: 16.., .. } | LogicalType::Number { .. })
            && affinity == Affinity::Numeric;
    column.value_constraints = ValueConstraints {
        allows_infinity: affinity == Affinity::Real,
        check: match affinity {
            Affinity::Real => Some(ValueCheck::new(reject_negative_zero)),
            _ => is_stored_as_float
                .then(|| ValueCheck::new(|value| encode_exact_number(value).map(drop).ok_or(CastError::Precision))),
        },
        affinity_fallback: match (strict, column.logical_type) {
            (false, _) => Some(|value, column| {
                apply_affinity_fallback(value, column.logical_type, Affinity::from_declared_type(&column.native_type))
            }),
            (true, LogicalType::Any) => {
                Some(|value, _| apply_affinity_fallback(value, LogicalType::Any, Affinity::None))
            }
            (true, _) => None,
        },
        numbers_as_text: affinity == Affinity::Text && column.logical_type.is_exact_number(),
        loose_equality: column.collation.is_some() || column.logical_type == LogicalType::Any,
        ..ValueConstraints::default()
    };
}

/// A REAL column stores integral values as integers, which have no -0.
fn reject_negative_zero(value: Value) -> Result<(), CastError> {
    if matches!(value, Value::Float64(float) if float == 0.0 && float.is_sign_negative()) {
        Err(CastError::Type)
    } else {
        Ok(())
    }
}

/// Whether a column too wide for `NUMERIC` is an integer column whose values all fit `INTEGER`. A number
/// without a declared scale counts as one only where a key or an index uses it.
fn is_narrow_integer(column: &Column, statistics: Option<&ColumnStatistics>, is_indexed: bool) -> bool {
    let is_integer = match column.logical_type {
        LogicalType::Decimal { precision, scale } => precision > 18 && scale == 0,
        LogicalType::Number { scale: Some(scale), .. } => scale <= 0,
        LogicalType::Number { scale: None, .. } => is_indexed || column.identity.is_some(),
        _ => false,
    };
    is_integer && statistics.is_some_and(ColumnStatistics::fits_int64)
}

pub fn choose_native_type(column: &Column, statistics: Option<&ColumnStatistics>, is_indexed: bool) -> String {
    let format_with_precision =
        |name: &str, digits: u8| if digits == 6 { name.to_owned() } else { format!("{name}({digits})") };
    match column.logical_type {
        _ if is_narrow_integer(column, statistics, is_indexed) => "INTEGER".into(),
        LogicalType::Bool => "BOOLEAN".into(),
        LogicalType::Int { .. } => "INTEGER".into(),
        LogicalType::Decimal { precision: precision @ ..=15, scale }
        | LogicalType::Decimal { precision: precision @ ..=18, scale: scale @ 0 } => {
            format!("NUMERIC({precision},{scale})")
        }
        // A float cannot represent these, and TEXT in the type name prevents the conversion to one.
        LogicalType::Decimal { precision, scale } => format!("DECIMAL TEXT({precision},{scale})"),
        LogicalType::Number { .. } => "DECIMAL TEXT".into(),
        LogicalType::Float32 | LogicalType::Float64 => "REAL".into(),
        LogicalType::Text { length: Some(length), .. } => format!("VARCHAR({length})"),
        LogicalType::Text { .. } | LogicalType::Json | LogicalType::Xml | LogicalType::Native => "TEXT".into(),
        LogicalType::Binary { .. } => "BLOB".into(),
        LogicalType::Date => "DATE".into(),
        LogicalType::Time { precision: digits } => format_with_precision("TIME", digits),
        LogicalType::Timestamp { precision: digits } => format_with_precision("DATETIME", digits),
        LogicalType::TimestampUtc { precision: digits } => format_with_precision("TIMESTAMPTZ", digits),
        LogicalType::TimestampWithOffset { precision: digits } => format_with_precision("DATETIMEOFFSET", digits),
        LogicalType::Interval { precision: digits } => format_with_precision("DURATION", digits),
        LogicalType::Uuid => "UUID".into(),
        LogicalType::Any => String::new(),
    }
}

#[inline(always)]
pub fn to_value(stored: ValueRef<'_>) -> Value<'_> {
    match stored {
        ValueRef::Null => Value::Null,
        ValueRef::Integer(integer) => Value::Int(integer),
        ValueRef::Real(float) => Value::Float64(float),
        ValueRef::Text(bytes) => simdutf8::basic::from_utf8(bytes).map_or(Value::RawText(bytes), Value::Text),
        ValueRef::Blob(bytes) => Value::Bytes(bytes),
    }
}

/// Returns the unscaled value of `stored` at `scale`, or `None` if it has more fractional digits.
#[inline(always)]
pub fn get_unscaled_value(stored: Value, scale: u8) -> Option<i128> {
    match stored {
        Value::Int(integer) => decimal::rescale(integer.into(), 0, scale),
        Value::Float64(float) => decimal::float_to_unscaled(float, scale).map(i128::from),
        _ => None,
    }
}

/// Converts `stored` to the type `logical_type`, if [`encode_value`] would convert the result back to `stored`.
pub fn decode_stored_value<'a>(
    stored: Value<'a>,
    logical_type: LogicalType,
    affinity: Affinity,
    text_buffer: &'a mut String,
) -> Option<Value<'a>> {
    let typed = match (stored, logical_type) {
        (Value::Text(_), LogicalType::Text { .. } | LogicalType::Any) => return Some(stored),
        (Value::Int(integer @ (0 | 1)), LogicalType::Bool) => return Some(Value::Bool(integer == 1)),
        (Value::Int(_) | Value::Float64(_), LogicalType::Decimal { scale, .. }) => {
            return Some(Value::Decimal(get_unscaled_value(stored, scale)?, scale));
        }
        (Value::Int(_), LogicalType::Number { .. }) => return Some(stored),
        (Value::Float64(float), LogicalType::Number { .. }) if float.fract() != 0.0 && float.is_finite() => {
            DecimalDigits::from_value(stored, text_buffer)?;
            return Some(Value::Number(text_buffer));
        }
        (Value::Text(text), LogicalType::Decimal { scale, .. }) if affinity == Affinity::Text => {
            Value::Decimal(DecimalDigits::parse(text)?.to_unscaled(scale)?, scale)
        }
        (Value::Text(text), LogicalType::Number { .. }) if affinity == Affinity::Text => {
            cast::parse_text(text, logical_type).ok()?
        }
        (Value::Text(text), _) if !logical_type.is_exact_number() && logical_type != LogicalType::Bool => {
            cast::parse_text(text, logical_type).ok()?
        }
        _ => return None,
    };
    let matches_logical_type = matches!(
        (typed, logical_type),
        (Value::Decimal(..), _)
            | (Value::Number(_), LogicalType::Number { .. })
            | (Value::Date(_), LogicalType::Date)
            | (Value::Timestamp(_), LogicalType::Timestamp { .. })
            | (Value::Zoned(..), LogicalType::TimestampUtc { .. } | LogicalType::TimestampWithOffset { .. })
            | (Value::Time(_) | Value::Interval(_) | Value::Uuid(_), _)
    );
    text_buffer.clear();
    typed.write_text(text_buffer);
    (matches_logical_type && stored == Value::Text(text_buffer)).then_some(typed)
}

/// Converts `value` to the value to bind, or `None` if SQLite cannot store it exactly.
#[inline(always)]
pub fn encode_value<'a>(value: Value<'a>, affinity: Affinity, text_buffer: &'a mut String) -> Option<ValueRef<'a>> {
    Some(match value {
        Value::Null => ValueRef::Null,
        Value::Bool(boolean) => ValueRef::Integer(boolean.into()),
        Value::Int(integer) => ValueRef::Integer(integer),
        Value::Float32(float) if !float.is_nan() => ValueRef::Real(float.into()),
        Value::Float64(float) if !float.is_nan() => ValueRef::Real(float),
        Value::Float32(_) | Value::Float64(_) | Value::NonFinite(_) => return None,
        Value::Decimal(..) | Value::Number(_) if affinity != Affinity::Text => encode_exact_number(value)?,
        Value::Text(text) => ValueRef::Text(text.as_bytes()),
        Value::RawText(bytes) => ValueRef::Text(bytes),
        Value::Bytes(bytes) => ValueRef::Blob(bytes),
        _ => {
            text_buffer.clear();
            value.write_text(text_buffer);
            ValueRef::Text(text_buffer.as_bytes())
        }
    })
}

/// Converts an exact number to an integer, or to a float whose shortest representation equals it.
#[inline]
fn encode_exact_number(value: Value) -> Option<ValueRef<'static>> {
    if let Value::Decimal(unscaled_value, scale) = value
        && let Some(float) = decimal::unscaled_to_float(unscaled_value, scale)
    {
        return Some(if float as i64 as f64 == float {
            ValueRef::Integer(float as i64)
        } else {
            ValueRef::Real(float)
        });
    }
    let mut text_buffer = String::new();
    let digits = DecimalDigits::from_value(value, &mut text_buffer)?;
    if let Some(Ok(integer)) = digits.to_unscaled(0).map(i64::try_from) {
        return Some(ValueRef::Integer(integer));
    }
    let float: f64 = value.to_string().parse().ok()?;
    (DecimalDigits::from_value(Value::Float64(float), &mut String::new())? == digits).then_some(ValueRef::Real(float))
}

/// Returns a `value` outside the declared type as it will be read back, or `None` if `affinity` would change it.
fn apply_affinity_fallback(value: Value, logical_type: LogicalType, affinity: Affinity) -> Option<OwnedValue> {
    let mut text_buffer = String::new();
    let is_exact = matches!(value, Value::Decimal(..) | Value::Number(_));
    let stored = match (encode_value(value, affinity, &mut text_buffer)?, affinity) {
        // An integer beyond 64 bits would be rounded to a float.
        (ValueRef::Real(float), _) if is_exact && logical_type == LogicalType::INT64 && float.fract() == 0.0 => {
            return None;
        }
        (ValueRef::Text(text), Affinity::Numeric | Affinity::Real) if is_numeric_text(text) => return None,
        (ValueRef::Integer(_) | ValueRef::Real(_), Affinity::Text) | (ValueRef::Integer(_), Affinity::Real) => {
            return None;
        }
        (ValueRef::Real(float), Affinity::Numeric | Affinity::Real) if float == 0.0 && float.is_sign_negative() => {
            return None;
        }
        (ValueRef::Real(float), Affinity::Numeric) if float.fract() == 0.0 && float.abs() < 2_f64.powi(63) => {
            ValueRef::Integer(float as i64)
        }
        (stored, _) => stored,
    };
    let stored = to_value(stored);
    Some(decode_stored_value(stored, logical_type, affinity, &mut String::new()).unwrap_or(stored).to_owned())
}

fn is_numeric_text(text: &[u8]) -> bool {
    let text = String::from_utf8_lossy(text.split(|&byte| byte == 0).next().unwrap_or_default());
    let text = text.trim_matches(|c: char| c.is_ascii_whitespace() || c == '\x0b');
    text.bytes().any(|byte| byte.is_ascii_digit()) && text.parse::<f64>().is_ok()
}

//! Checks whether a built-in type's input function is lossless for a text, for the types that round or truncate.

use super::types::{build_interval_check, check_distinct_keys, split_modifiers};
use crate::{
    schema::ValueCheck,
    value::{Interval, Value},
};

pub enum ScalarType {
    Numeric {
        scale: i64,
    },
    Float32,
    Float64,
    /// The server rejects a longer text, unless the excess is spaces.
    Varchar {
        max_length: usize,
        counts_bytes: bool,
    },
    Name,
    /// The one-byte type `"char"`.
    Byte,
    Temporal {
        has_date: bool,
        fraction_digits: Option<usize>,
        has_zone: bool,
    },
    Interval {
        fraction_digits: usize,
        field_check: Option<ValueCheck>,
    },
    Jsonb,
}

impl ScalarType {
    /// `None` for a type whose input function is always lossless.
    pub fn parse(native_type: &str, counts_bytes: bool) -> Option<Self> {
        let (name, [first, second]) = split_modifiers(native_type);
        let digits = first.map_or(6, |digits| digits.clamp(0, 6) as usize);
        Some(match name.as_str() {
            "numeric" => Self::Numeric { scale: first.map(|_| second.unwrap_or(0))?.into() },
            // The session's monetary locale is C.
            "money" => Self::Numeric { scale: 2 },
            "real" => Self::Float32,
            "double precision" => Self::Float64,
            "character varying" => Self::Varchar { max_length: first?.try_into().ok()?, counts_bytes },
            "name" => Self::Name,
            "\"char\"" => Self::Byte,
            "jsonb" => Self::Jsonb,
            "date" => Self::Temporal { has_date: true, fraction_digits: None, has_zone: false },
            _ if name.ends_with(" time zone") => Self::Temporal {
                has_date: name.starts_with("timestamp"),
                fraction_digits: Some(digits),
                has_zone: name.ends_with("with time zone"),
            },
            _ if name.split(' ').next() == Some("interval") => {
                let last_field = name.rsplit(' ').next().filter(|field| !["interval", "second"].contains(field));
                Self::Interval { fraction_digits: digits, field_check: last_field.map(build_interval_check) }
            }
            _ => return None,
        })
    }

    pub fn is_exact(&self, text: &str) -> bool {
        match *self {
            Self::Numeric { scale } => Mantissa::parse(text).is_none_or(|number| number.scale <= scale),
            Self::Float32 => is_exact_float::<f32>(text),
            Self::Float64 => is_exact_float::<f64>(text),
            Self::Varchar { max_length, counts_bytes } => {
                text.len() <= max_length || !counts_bytes && text.chars().count() <= max_length
            }
            Self::Name => text.len() <= 63,
            Self::Byte => matches!(text.as_bytes(), [] | [_] | [b'\\', b'0'..=b'3', b'0'..=b'7', b'0'..=b'7']),
            Self::Temporal { has_date, fraction_digits, has_zone } => {
                is_exact_temporal(text.trim(), has_date, fraction_digits, has_zone)
            }
            Self::Interval { fraction_digits, ref field_check } => {
                let fits_fields = |check: &ValueCheck| {
                    parse_interval(text).is_some_and(|interval| check.0(Value::Interval(interval)).is_ok())
                };
                count_fraction_digits(text) <= fraction_digits
                    && (!has_digit(text) || field_check.as_ref().is_none_or(fits_fields))
            }
            Self::Jsonb => check_distinct_keys(Value::Text(text)).is_ok(),
        }
    }
}

/// A nonzero number as `digits` × 10^-`scale`, without leading or trailing zeros.
#[derive(PartialEq)]
struct Mantissa {
    digits: String,
    scale: i64,
}

impl Mantissa {
    /// `None` for zero, NaN, the infinities, and integers in another base. Signs and separators are ignored.
    fn parse(text: &str) -> Option<Self> {
        if text.contains(['x', 'X', 'o', 'O', 'b', 'B']) {
            return None;
        }
        let (mantissa, exponent) = text.trim().split_once(['e', 'E']).unwrap_or((text, "0"));
        let fraction = mantissa.split_once('.').map_or("", |(_, fraction)| fraction);
        let digits: String = mantissa.chars().filter(char::is_ascii_digit).collect();
        let trailing_zero_count = digits.len() - digits.trim_end_matches('0').len();
        let scale = fraction.bytes().filter(u8::is_ascii_digit).count() as i64
            - trailing_zero_count as i64
            - i64::from(exponent.parse::<i32>().ok()?);
        Some(Self { digits: digits.trim_matches('0').to_owned(), scale }).filter(|number| !number.digits.is_empty())
    }
}

/// Whether the nearest float round-trips to `text`, in its shortest form or with the same number of digits.
fn is_exact_float<F: std::str::FromStr + std::fmt::LowerExp>(text: &str) -> bool {
    // No float has more significant digits.
    const MAX_PRECISION: usize = 800;
    let (Some(expected), Ok(float)) = (Mantissa::parse(text), text.trim().parse::<F>()) else { return true };
    let is_expected = |printed: String| Mantissa::parse(&printed).as_ref() == Some(&expected);
    let precision = (expected.digits.len() - 1).min(MAX_PRECISION);
    is_expected(format!("{float:e}")) || is_expected(format!("{float:.precision$e}"))
}

fn has_digit(text: &str) -> bool {
    text.bytes().any(|byte| byte.is_ascii_digit())
}

fn has_nonzero_digit(text: &str) -> bool {
    text.bytes().any(|byte| matches!(byte, b'1'..=b'9'))
}

/// The significant digits after the last decimal point.
fn count_fraction_digits(text: &str) -> usize {
    let fraction = text.rsplit_once('.').map_or("", |(_, fraction)| fraction);
    let end = fraction.find(|c: char| !c.is_ascii_digit()).unwrap_or(fraction.len());
    fraction[..end].trim_end_matches('0').len()
}

/// `fraction_digits` is `None` for a type without a time of day. As for a column of the type, an offset of zero may be
/// dropped, and a missing offset must not be assumed.
fn is_exact_temporal(text: &str, has_date: bool, fraction_digits: Option<usize>, has_zone: bool) -> bool {
    let is_time_character = |c: char| c.is_ascii_digit() || c == ':' || c == '.';
    let Some(colon) = text.find(':') else {
        // Without colons, only a plain date, or a word such as `infinity`, is known to have no time of day.
        let digit_count = text.bytes().filter(u8::is_ascii_digit).count();
        return digit_count == 0 || has_date && !has_zone && digit_count <= 11 && !text.contains('T');
    };
    let date = text[..colon].trim_end_matches(is_time_character);
    let suffix = text[colon..].trim_start_matches(is_time_character);
    let time_of_day = &text[date.len()..text.len() - suffix.len()];
    let zone = suffix.trim_end_matches("BC").trim().trim_start_matches("AM").trim_start_matches("PM").trim();
    let is_utc = matches!(zone, "" | "Z" | "UTC" | "GMT") || zone.starts_with(['+', '-']) && !has_nonzero_digit(zone);
    let preserves_time = match fraction_digits {
        Some(digits) => count_fraction_digits(time_of_day) <= digits,
        None => !has_nonzero_digit(time_of_day),
    };
    preserves_time && (has_date || !has_digit(date)) && if has_zone { !zone.is_empty() } else { is_utc }
}

/// Parses ISO 8601, or PostgreSQL's `1 year 2 mons 3 days 04:05:06`.
fn parse_interval(text: &str) -> Option<Interval> {
    if text.starts_with('P') {
        return Interval::parse(text);
    }
    let mut iso = "P".to_owned();
    let mut words = text.split_whitespace().map(|word| word.trim_start_matches('+'));
    while let Some(word) = words.next() {
        if word.contains(':') {
            iso.push('T');
            let sign = if word.starts_with('-') { "-" } else { "" };
            for (count, unit) in word.trim_start_matches('-').split(':').zip(['H', 'M', 'S']) {
                iso += &format!("{sign}{count}{unit}");
            }
            continue;
        }
        let designator = match words.next()?.trim_end_matches('s') {
            "year" => "Y",
            "mon" | "month" => "M",
            "day" => "D",
            "hour" if words.next().is_none() => return Interval::parse(&format!("{iso}T{word}H")),
            _ => return None,
        };
        iso += &format!("{word}{designator}");
    }
    Interval::parse(&iso)
}

//! Normalizes locale-formatted numbers to the form `-1234.5`.

use std::fmt::Write;

use crate::{
    external::options::DecimalMark,
    value::{Value, decimal::DecimalDigits},
};

/// Exceeds the range of every float, and keeps the expanded number short.
const MAX_EXPONENT: u32 = 400;
/// The maximum number of significant digits in the exact decimal expansion of a float.
const MAX_FLOAT_DIGITS: usize = 767;

/// The notation of a number in the input.
#[derive(Clone, Copy, Debug, Default)]
pub struct NumberNotation {
    pub has_fraction: bool,
    pub has_exponent: bool,
    pub has_grouping: bool,
    /// Formatted like an identifier or a telephone number: `007`, `+4912`, `(12)`, `12-`, `123 456` or `12E3`.
    pub resembles_identifier: bool,
}

/// Writes the normalized number to `output`. Returns `None` unless `text` is a number with the decimal mark `mark`.
pub fn normalize_number(text: &str, mark: DecimalMark, output: &mut String) -> Option<NumberNotation> {
    const MINUS: [char; 2] = ['-', '\u{2212}'];
    let (mark, thousands_separator) = if mark == DecimalMark::Point { ('.', ',') } else { (',', '.') };
    let strip_accounting_sign = || text.strip_circumfix('(', ')').or(text.strip_suffix(MINUS));
    let (unsigned, negative, has_nonstandard_sign) = match text.strip_prefix(MINUS) {
        Some(unsigned_text) => (unsigned_text, true, false),
        None if let Some(unsigned_text) = strip_accounting_sign() => (unsigned_text, true, true),
        None => text.strip_prefix('+').map_or((text, false, false), |unsigned_text| (unsigned_text, false, true)),
    };
    let (mantissa, exponent) = split_at_byte(unsigned, |byte| byte | 0x20 == b'e');
    let (integer_part, fraction) = split_at_byte(mantissa, |byte| byte == mark as u8);
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    if !fraction.is_none_or(is_digits) || integer_part.len() + fraction.map_or(0, str::len) == 0 {
        return None;
    }
    output.clear();
    output.push_str(if negative { "-" } else { "" });
    let start = output.len();
    let separator = integer_part.chars().find(|c| !c.is_ascii_digit());
    match separator {
        None => output.push_str(integer_part),
        Some(separator) if [thousands_separator, ' ', '\u{a0}', '\u{202f}', '\'', '’'].contains(&separator) => {
            for (group_index, group) in integer_part.split(separator).enumerate() {
                let has_valid_length = if group_index == 0 {
                    (1..=3).contains(&group.len()) && !group.starts_with('0')
                } else {
                    group.len() == 3
                };
                if !(has_valid_length && is_digits(group)) {
                    return None;
                }
                output.push_str(group);
            }
        }
        Some(_) => return None,
    }
    let mut point = (output.len() - start) as i32;
    output.push_str(fraction.unwrap_or_default());
    if let Some(exponent) = exponent {
        point += exponent.parse::<i32>().ok().filter(|exponent| exponent.unsigned_abs() <= MAX_EXPONENT)?;
    }
    if point < 1 {
        output.insert_str(start, &"0".repeat((1 - point) as usize));
    }
    let point = start + point.max(1) as usize;
    output.extend(std::iter::repeat_n('0', point.saturating_sub(output.len())));
    if point < output.len() {
        output.insert(point, '.');
    }
    let is_ambiguous_integer = fraction.is_none() && (separator == Some(' ') || exponent.is_some_and(is_digits));
    Some(NumberNotation {
        has_fraction: fraction.is_some(),
        has_exponent: exponent.is_some(),
        has_grouping: separator.is_some(),
        resembles_identifier: (has_nonstandard_sign && !(negative && fraction.is_some()))
            || is_ambiguous_integer
            || fraction == Some("")
            || (integer_part.len() > 1 && integer_part.starts_with('0')),
    })
}

fn split_at_byte(text: &str, is_separator: impl Fn(u8) -> bool) -> (&str, Option<&str>) {
    text.bytes().position(is_separator).map_or((text, None), |index| (&text[..index], Some(&text[index + 1..])))
}

/// Parses `normalized` as a float, if formatting that float with the same number of digits reproduces it. For example,
/// bcp's 0.10000000000000001 is 0.1, but 16777217 is not a single-precision float.
pub fn parse_exact_float(normalized: &str, is_float32: bool) -> Option<Value<'static>> {
    let (value, float, guaranteed_digits, is_normal) = if is_float32 {
        let float: f32 = normalized.parse().ok()?;
        (Value::Float32(float), f64::from(float), f32::DIGITS, float.is_normal())
    } else {
        let float: f64 = normalized.parse().ok()?;
        (Value::Float64(float), float, f64::DIGITS, float.is_normal())
    };
    let digits = DecimalDigits::parse(normalized)?;
    let significant = digits.get_magnitude() + digits.get_min_scale();
    let mut rendered = String::new();
    if digits.is_zero()
        || (is_normal && significant <= guaranteed_digits.into())
        || DecimalDigits::from_value(value, &mut rendered) == Some(digits)
    {
        return Some(value);
    }
    let mut rounded = String::new();
    write!(
        rounded,
        "{float:.*e}",
        usize::try_from(significant - 1).ok().filter(|&precision| precision < MAX_FLOAT_DIGITS)?
    )
    .ok()?;
    normalize_number(&rounded, DecimalMark::Point, &mut rendered)?;
    (DecimalDigits::parse(&rendered) == Some(digits)).then_some(value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn normalizes_numbers_for_each_decimal_mark() {
        for (text, point, comma) in [
            ("1,234", Some("1234"), Some("1.234")),
            ("1.234,5", None, Some("1234.5")),
            ("0,123", None, Some("0.123")),
            ("(1,234.50)", Some("-1234.50"), None),
            ("1\u{a0}234,5-", None, Some("-1234.5")),
            ("\u{2212}.5", Some("-0.5"), None),
            ("1.25E+03", Some("1250"), None),
            ("-1,5e-3", None, Some("-0.0015")),
            ("12,34,5", None, None),
            ("1e999", None, None),
            ("-", None, None),
            ("e5", None, None),
            ("--1", None, None),
        ] {
            for (mark, expected) in [(DecimalMark::Point, point), (DecimalMark::Comma, comma)] {
                let mut output = String::new();
                assert_eq!(
                    normalize_number(text, mark, &mut output).map(|_| output).as_deref(),
                    expected,
                    "{text} {mark:?}"
                );
            }
        }
    }

    #[test]
    fn accepts_float_only_if_it_round_trips() {
        assert_eq!(parse_exact_float("0.10000000000000001", false), Some(Value::Float64(0.1)));
        assert_eq!(parse_exact_float("0.100000001", true), Some(Value::Float32(0.1)));
        assert_eq!(parse_exact_float("16777217", true), None);
        assert_eq!(parse_exact_float("9007199254740993", false), None);
        assert_eq!(parse_exact_float(&format!("1{}", "0".repeat(40)), true), None);
        assert_eq!(parse_exact_float(&format!("0.{}1", "0".repeat(60)), true), None);
    }
}

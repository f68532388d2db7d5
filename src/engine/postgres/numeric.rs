//! The binary form of `numeric`: a count, a weight, a sign and a display scale, then digits in base 10,000.

use std::fmt::Write;

use crate::value::{
    NonFinite, Value,
    decimal::{DecimalDigits, POWERS_OF_TEN},
};

const NEGATIVE: u16 = 0x4000;
const NON_FINITE_SIGNS: [(u16, NonFinite); 3] =
    [(0xC000, NonFinite::NaN), (0xD000, NonFinite::Infinity), (0xF000, NonFinite::NegativeInfinity)];

/// Fast path for numbers of up to 16 digits: returns the unscaled value at `scale`. The field is `bytes[..length]`.
/// Reading 16 bytes regardless of `length` avoids a loop with an unpredictable branch.
#[inline(always)]
pub fn decode_small(bytes: &[u8], length: usize, scale: u8) -> Option<i64> {
    let padded = || std::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
    let [0, digit_count @ ..=4, w0, w1, sign @ (0 | 0x40), 0, _, _, digits @ ..] =
        bytes.first_chunk::<16>().copied().unwrap_or_else(padded)
    else {
        return None;
    };
    if length != 8 + 2 * usize::from(digit_count) {
        return None;
    }
    let digits = u64::from_be_bytes(digits) & !u64::MAX.unbounded_shr(16 * u32::from(digit_count));
    let combined = [48, 32, 16, 0].iter().fold(0, |combined, shift| combined * 10_000 + (digits >> shift & 0xFFFF));
    let exponent = 4 * (i32::from(i16::from_be_bytes([w0, w1])) - 3) + i32::from(scale);
    let power = *POWERS_OF_TEN[..=18].get(exponent.unsigned_abs() as usize)? as u64;
    let unscaled_value = if exponent < 0 {
        combined.is_multiple_of(power).then_some(combined / power)
    } else {
        combined.checked_mul(power)
    };
    i64::try_from(unscaled_value?).ok().map(|unscaled_value| if sign == 0 { unscaled_value } else { -unscaled_value })
}

/// Decodes any number into `text`, at its display scale.
pub fn decode<'a>(bytes: &[u8], text: &'a mut String) -> Option<Value<'a>> {
    let word = |index: usize| bytes.as_chunks().0.get(index).map(|&word| u16::from_be_bytes(word));
    let digit_count = word(0)?;
    let weight = i32::from(word(1)? as i16);
    let sign = word(2)?;
    let scale = usize::from(word(3)?);
    if let Some((_, non_finite)) = NON_FINITE_SIGNS.iter().find(|(code, _)| *code == sign) {
        return Some(Value::NonFinite(*non_finite));
    }
    let digit = |index: i32| {
        if (0..digit_count.into()).contains(&index) {
            word(4 + index as usize).filter(|&d| d < 10_000)
        } else {
            Some(0)
        }
    };
    text.clear();
    write!(text, "{}{}", if sign == NEGATIVE { "-" } else { "" }, if weight < 0 { 0 } else { digit(0)? }).ok()?;
    for index in 1..=weight {
        write!(text, "{:04}", digit(index)?).ok()?;
    }
    if scale > 0 {
        text.push('.');
        let end = text.len() + scale;
        for index in 1..=scale.div_ceil(4) as i32 {
            write!(text, "{:04}", digit(weight + index)?).ok()?;
        }
        text.truncate(end);
    }
    Some(Value::Number(text))
}

/// Appends the field with its length.
#[inline]
pub fn encode(value: Value, out: &mut Vec<u8>) -> Option<()> {
    match value {
        Value::Decimal(unscaled_value, scale) if unscaled_value.unsigned_abs() < 10_u128.pow(16) => {
            // Aligns the decimal point with a digit boundary.
            let mut remaining = unscaled_value.unsigned_abs() as u64 * [1, 1000, 100, 10][usize::from(scale % 4)];
            let mut digits = [0; 5];
            let mut first_index = 5;
            while remaining > 0 {
                first_index -= 1;
                digits[first_index] = (remaining % 10_000) as u16;
                remaining /= 10_000;
            }
            write_field(
                &digits[first_index..],
                scale.div_ceil(4).into(),
                if unscaled_value < 0 { NEGATIVE } else { 0 },
                scale.into(),
                out,
            )
        }
        Value::Decimal(..) => encode_text(&value.to_string(), out),
        Value::Number(text) => encode_text(text, out),
        Value::NonFinite(non_finite) => {
            write_field(&[], 0, NON_FINITE_SIGNS.iter().find(|(_, candidate)| *candidate == non_finite)?.0, 0, out)
        }
        _ => None,
    }
}

fn encode_text(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let DecimalDigits { negative, integer, fraction } = DecimalDigits::parse(text)?;
    let group = |digits: &[u8]| digits.iter().fold(0, |group, digit| group * 10 + u16::from(digit - b'0'));
    let decimals = fraction.as_bytes().chunks(4).map(|digits| group(digits) * 10_u16.pow(4 - digits.len() as u32));
    let digits: Vec<u16> = integer.as_bytes().rchunks(4).rev().map(group).chain(decimals).collect();
    let display_scale = text.split_once('.').map_or(0, |(_, decimals)| decimals.len());
    write_field(
        &digits,
        fraction.len().div_ceil(4),
        if negative { NEGATIVE } else { 0 },
        display_scale.try_into().ok()?,
        out,
    )
}

/// The last `decimals` items of `digits` follow the decimal point. The server strips leading and trailing zeros.
#[inline(always)]
fn write_field(digits: &[u16], decimals: usize, sign: u16, scale: u16, out: &mut Vec<u8>) -> Option<()> {
    let digit_count = u16::try_from(digits.len()).ok()?;
    let weight = i16::try_from(digits.len() as i64 - decimals as i64 - 1).ok()?;
    out.extend_from_slice(&(8 + 2 * i32::from(digit_count)).to_be_bytes());
    out.extend_from_slice([digit_count, weight as u16, sign, scale].map(u16::to_be_bytes).as_flattened());
    digits.iter().for_each(|digit| out.extend_from_slice(&digit.to_be_bytes()));
    Some(())
}

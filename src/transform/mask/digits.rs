//! Format-preserving permutation of digit strings. The result depends only on the digits, so it is the same in text
//! and in a number of any type.

use super::{MaskKey, permutation::permute};
use crate::value::decimal::DecimalDigits;

const CHUNK_DIGITS: usize = 30;
/// The exclusive upper bounds of the integer types. No result crosses one, so it fits every type that its input fits.
const INTEGER_TYPE_BOUNDS: [u128; 4] = [1 << 8, 1 << 15, 1 << 31, 1 << 63];

/// The range of possible results for `number`, written with `length` digits.
fn get_output_range(number: u128, length: usize, negative: bool) -> std::ops::Range<u128> {
    let min = 10_u128.pow(length as u32 - 1);
    let same_length_range = if number < min { 0..min } else { min..min * 10 };
    INTEGER_TYPE_BOUNDS.iter().map(|end| end + u128::from(negative)).fold(same_length_range, |range, end| match end {
        _ if range.start == 0 => range,
        end if number < end => range.start..range.end.min(end),
        end => range.start.max(end)..range.end,
    })
}

/// Permutes ASCII `digits` in place. A nonzero first digit does not become zero.
fn permute_digits(key: &MaskKey, digits: &mut [u8], negative: bool) {
    let mut key = key.clone();
    let is_long = digits.len() > CHUNK_DIGITS;
    for chunk in digits.chunks_mut(CHUNK_DIGITS) {
        let number = chunk.iter().fold(0, |number, digit| number * 10 + u128::from(digit - b'0'));
        let range = get_output_range(number, chunk.len(), negative);
        let mut result = range.start + permute(&key, number - range.start, range.end - range.start);
        for digit in chunk.iter_mut().rev() {
            *digit = b'0' + (result % 10) as u8;
            result /= 10;
        }
        if is_long {
            key = key.derive(chunk);
        }
    }
}

/// Masks the digits in `text`, and keeps all other characters. `digit_buffer` is a reusable buffer.
pub fn mask_text(key: &MaskKey, text: &str, digit_buffer: &mut Vec<u8>, out: &mut String) {
    digit_buffer.clear();
    digit_buffer.extend(text.bytes().filter(u8::is_ascii_digit));
    permute_digits(key, digit_buffer, false);
    let mut replaced = digit_buffer.iter().map(|&digit| char::from(digit));
    out.extend(text.chars().filter_map(|c| if c.is_ascii_digit() { replaced.next() } else { Some(c) }));
}

/// Keeps the sign, and how many digits are before and after the point.
pub fn mask_number(key: &MaskKey, number: DecimalDigits, digit_buffer: &mut Vec<u8>, out: &mut String) {
    digit_buffer.clear();
    // The fraction is reversed, so that its last digit, which must not become zero, comes first.
    digit_buffer.extend(number.integer.bytes().chain(number.fraction.bytes().rev()));
    let (integer, fraction) = digit_buffer.split_at_mut(number.integer.len());
    permute_digits(key, integer, number.negative);
    if !fraction.is_empty() {
        permute_digits(&key.derive(integer), fraction, false);
        fraction.reverse();
    }
    let text = |digits| std::str::from_utf8(digits).unwrap_or_default();
    DecimalDigits { negative: number.negative, integer: text(integer), fraction: text(fraction) }.write(out);
}

/// The result of largest magnitude for any input between zero and `number`.
pub fn get_max_masked_value(number: i128) -> i128 {
    let magnitude = number.unsigned_abs();
    let end = magnitude
        .checked_ilog10()
        .filter(|&log| log < 37)
        .map(|log| get_output_range(magnitude, log as usize + 1, number < 0).end);
    end.map_or(number, |end| (end as i128 - 1) * number.signum())
}

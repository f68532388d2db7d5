//! Exact decimal numbers: scaled integers, and digit strings for those of any size.

use std::{cmp::Ordering, fmt::NumBuffer};

pub const POWERS_OF_TEN: [i128; 39] = {
    let mut powers = [1; 39];
    let mut exponent = 1;
    while exponent < powers.len() {
        powers[exponent] = powers[exponent - 1] * 10;
        exponent += 1;
    }
    powers
};

pub fn write_decimal(unscaled_value: i128, scale: u8, out: &mut String) {
    let mut narrow = NumBuffer::new();
    let mut wide = NumBuffer::new();
    let digits = match u64::try_from(unscaled_value.unsigned_abs()) {
        Ok(small) => small.format_into(&mut narrow),
        Err(_) => unscaled_value.unsigned_abs().format_into(&mut wide),
    };
    let (integer, fraction) = digits.split_at(digits.len().saturating_sub(scale.into()));
    if unscaled_value < 0 {
        out.push('-');
    }
    out.push_str(if integer.is_empty() { "0" } else { integer });
    if scale > 0 {
        out.push('.');
        out.extend(std::iter::repeat_n('0', usize::from(scale) - fraction.len()));
        out.push_str(fraction);
    }
}

/// The same number at another scale, if that is exact and fits.
#[inline]
pub fn rescale(unscaled_value: i128, source_scale: u8, target_scale: u8) -> Option<i128> {
    let factor = *POWERS_OF_TEN.get(usize::from(source_scale.abs_diff(target_scale)))?;
    match source_scale.cmp(&target_scale) {
        Ordering::Equal => Some(unscaled_value),
        // Checked 128-bit multiplication is slow, and the product of two 64-bit values cannot overflow.
        Ordering::Less
            if let (Ok(unscaled_value), Ok(factor)) = (i64::try_from(unscaled_value), i64::try_from(factor)) =>
        {
            Some(i128::from(unscaled_value) * i128::from(factor))
        }
        Ordering::Less => unscaled_value.checked_mul(factor),
        Ordering::Greater => (unscaled_value % factor == 0).then(|| unscaled_value / factor),
    }
}

/// The unscaled value at `scale` of the shortest decimal that round-trips to `float`: 99 for 0.99 at scale 2.
/// This fast path handles up to 15 digits, where distinct decimals map to distinct floats.
#[inline]
pub fn float_to_unscaled(float: f64, scale: u8) -> Option<i64> {
    let factor = *POWERS_OF_TEN[..=18].get(usize::from(scale))? as i64 as f64;
    let unscaled_value = (float * factor + 0.5_f64.copysign(float)) as i64;
    (unscaled_value.unsigned_abs() < 1_000_000_000_000_000
        && (unscaled_value as f64 / factor).to_bits() == float.to_bits())
    .then_some(unscaled_value)
}

/// The float that round-trips to this decimal; see [`float_to_unscaled`].
#[inline]
pub fn unscaled_to_float(unscaled_value: i128, scale: u8) -> Option<f64> {
    let factor = *POWERS_OF_TEN[..=18].get(usize::from(scale))? as i64 as f64;
    (unscaled_value.unsigned_abs() < 1_000_000_000_000_000).then(|| unscaled_value as i64 as f64 / factor)
}

/// A number without its leading and trailing zeros. Zero has no digits and no sign.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DecimalDigits<'a> {
    pub negative: bool,
    pub integer: &'a str,
    pub fraction: &'a str,
}

impl<'a> DecimalDigits<'a> {
    /// Reads `-123.450` and `.5`; no exponent, plus sign or spaces.
    pub fn parse(text: &'a str) -> Option<Self> {
        let unsigned = text.trim_prefix('-');
        let (integer, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
        if integer.len() + fraction.len() == 0 || !integer.bytes().chain(fraction.bytes()).all(|b| b.is_ascii_digit()) {
            return None;
        }
        let integer = integer.trim_start_matches('0');
        let fraction = fraction.trim_end_matches('0');
        Some(Self { negative: unsigned.len() < text.len() && integer.len() + fraction.len() > 0, integer, fraction })
    }

    /// The number in units of 10^-`scale`, if that is exact and fits.
    #[inline]
    pub fn to_unscaled(&self, scale: u8) -> Option<i128> {
        let padding = usize::from(scale).checked_sub(self.fraction.len())?;
        let mut digits = self.integer.bytes().chain(self.fraction.bytes()).map(|digit| digit - b'0');
        let unscaled_value = match self.integer.len() + self.fraction.len() {
            ..=18 => digits.fold(0, |unscaled_value, digit| unscaled_value * 10 + i64::from(digit)).into(),
            _ => digits
                .try_fold(0_i128, |unscaled_value, digit| unscaled_value.checked_mul(10)?.checked_add(digit.into()))?,
        };
        rescale(if self.negative { -unscaled_value } else { unscaled_value }, 0, padding as u8)
    }

    /// The power of ten above the first digit: 3 for 123.4, -1 for 0.05.
    pub fn get_magnitude(&self) -> i64 {
        match self.integer.len() {
            0 => self.fraction.trim_start_matches('0').len() as i64 - self.fraction.len() as i64,
            digits => digits as i64,
        }
    }

    /// The minimum scale that represents the number exactly: 1 for 123.4, -2 for 1200.
    pub fn get_min_scale(&self) -> i64 {
        match self.fraction.len() {
            0 => self.integer.trim_end_matches('0').len() as i64 - self.integer.len() as i64,
            digits => digits as i64,
        }
    }

    pub fn is_zero(&self) -> bool {
        self.integer.is_empty() && self.fraction.is_empty()
    }

    pub fn compare(&self, other: &DecimalDigits) -> Ordering {
        let magnitude_order = (self.integer.len(), self.integer, self.fraction).cmp(&(
            other.integer.len(),
            other.integer,
            other.fraction,
        ));
        other.negative.cmp(&self.negative).then(if self.negative { magnitude_order.reverse() } else { magnitude_order })
    }

    pub fn write(&self, out: &mut String) {
        out.push_str(if self.negative { "-" } else { "" });
        out.push_str(if self.integer.is_empty() { "0" } else { self.integer });
        if !self.fraction.is_empty() {
            out.push('.');
            out.push_str(self.fraction);
        }
    }

    /// Formats the number at `scale`, rounded half away from zero if `round`, else truncated.
    pub fn format_at_scale(&self, scale: i64, round: bool) -> String {
        // The leading zero absorbs a carry.
        let mut digits: Vec<u8> = [b"0", self.integer.as_bytes(), self.fraction.as_bytes()].concat();
        let point = 1 + self.integer.len();
        let retained_count = (point as i64 + scale).clamp(0, digits.len() as i64) as usize;
        let mut carry = round && digits.get(retained_count).is_some_and(|&digit| digit >= b'5');
        digits[retained_count..].fill(b'0');
        for digit in digits[..retained_count].iter_mut().rev() {
            *digit += u8::from(carry);
            carry = *digit > b'9';
            *digit -= 10 * u8::from(carry);
        }
        let mut text: String = digits.into_iter().map(char::from).collect();
        text.insert(point, '.');
        text.insert_str(0, if self.negative { "-" } else { "" });
        let mut reduced = String::new();
        DecimalDigits::parse(&text).unwrap_or(*self).write(&mut reduced);
        reduced
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::value::{Value, property_test::build_config};

    #[test]
    fn rounds_half_away_from_zero() {
        for (text, scale, rounded) in [
            ("1.005", 2, "1.01"),
            ("-9.995", 2, "-10"),
            ("-0.004", 2, "0"),
            ("1250", -2, "1300"),
            ("49", -5, "0"),
            ("1.5", 4, "1.5"),
        ] {
            assert_eq!(DecimalDigits::parse(text).unwrap().format_at_scale(scale, true), rounded);
        }
        assert_eq!(DecimalDigits::parse("-1.999").unwrap().format_at_scale(1, false), "-1.9");
    }

    proptest! {
        #![proptest_config(build_config(5000))]

        #[test]
        fn float_fast_paths_match_shortest_representation(scale in 0..10_u8, bits in any::<i64>(), shift in 15..63_u32) {
            let unscaled_value: i64 = bits >> shift;
            let float: f64 = Value::Decimal(unscaled_value.into(), scale).to_string().parse().unwrap();
            prop_assert_eq!(unscaled_to_float(unscaled_value.into(), scale), Some(float));
            prop_assert_eq!(float_to_unscaled(float, scale), Some(unscaled_value));
            prop_assert_eq!(float_to_unscaled(float.next_up(), scale), None);
            let mut buffer = String::new();
            let digits = DecimalDigits::from_value(Value::Float64(float), &mut buffer).unwrap();
            prop_assert_eq!(digits.to_unscaled(scale), Some(unscaled_value.into()));
        }
    }
}

//! Parses a NUMBER without allocating: the thin driver exposes it only through `Display`, so this accumulates digits.

use std::fmt::{self, Display, Write};

const MAX_DIGIT_COUNT: u8 = 18;

#[derive(Default)]
struct DigitAccumulator {
    unscaled_value: i64,
    digit_count: u8,
    /// The number of digits before the decimal point.
    integer_digit_count: Option<u8>,
    is_negative: bool,
}

/// Returns the unscaled value and the scale of `number`, or `None` if it has more than `MAX_DIGIT_COUNT` digits.
#[inline]
pub fn parse_short_number(number: &impl Display) -> Option<(i64, u8)> {
    let mut accumulator = DigitAccumulator::default();
    write!(accumulator, "{number}").ok()?;
    let DigitAccumulator { unscaled_value, digit_count, integer_digit_count, is_negative } = accumulator;
    Some((
        if is_negative { -unscaled_value } else { unscaled_value },
        digit_count - integer_digit_count.unwrap_or(digit_count),
    ))
}

impl Write for DigitAccumulator {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.chars().try_for_each(|character| self.write_char(character))
    }

    fn write_char(&mut self, character: char) -> fmt::Result {
        match character {
            '0'..='9' if self.digit_count < MAX_DIGIT_COUNT => {
                self.unscaled_value = 10 * self.unscaled_value + i64::from(character as u8 - b'0');
                self.digit_count += 1;
            }
            '.' => self.integer_digit_count = Some(self.digit_count),
            '-' => self.is_negative = true,
            _ => return Err(fmt::Error),
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use oracledb::OracleNumber;
    use rand::{RngExt, SeedableRng, rngs::StdRng};

    use super::*;
    use crate::value::Value;

    #[test]
    fn parses_short_numbers_and_rejects_long_ones() {
        let mut random = StdRng::seed_from_u64(5);
        for _ in 0..20_000 {
            let decimal =
                Value::Decimal(random.random::<i128>() >> random.random_range(50..128), random.random_range(0..24));
            let number: OracleNumber = decimal.to_string().parse().unwrap();
            let text = number.to_string();
            let is_short = text.bytes().filter(u8::is_ascii_digit).count() <= MAX_DIGIT_COUNT.into();
            assert_eq!(
                parse_short_number(&number)
                    .map(|(unscaled_value, scale)| Value::Decimal(unscaled_value.into(), scale).to_string()),
                is_short.then_some(text)
            );
        }
    }
}

//! A length of time, and its ISO 8601 text.

use std::fmt;

use super::datetime::{NANOS_PER_SECOND, take_byte, take_fraction, write_fraction};

/// Months, days and seconds are separate fields, as a month or a day has no fixed length. Each has its own sign;
/// `nanos` has the sign of `seconds`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Interval {
    pub months: i32,
    pub days: i32,
    pub seconds: i64,
    pub nanos: i32,
}

impl Interval {
    pub fn new(months: i32, days: i32, nanos: i128) -> Option<Self> {
        let second = i128::from(NANOS_PER_SECOND);
        Some(Self { months, days, seconds: (nanos / second).try_into().ok()?, nanos: (nanos % second) as i32 })
    }

    /// The part that is neither months nor days.
    pub fn get_time_nanos(self) -> i128 {
        i128::from(self.seconds) * i128::from(NANOS_PER_SECOND) + i128::from(self.nanos)
    }

    /// Reads `P1Y-2M3DT4H5M6.5S`.
    pub fn parse(text: &str) -> Option<Self> {
        let mut remaining = text.strip_prefix('P').filter(|remaining| !remaining.is_empty())?.as_bytes();
        let mut months = 0_i128;
        let mut days = 0_i128;
        let mut nanos = 0_i128;
        let mut in_time = false;
        while !remaining.is_empty() {
            in_time |= take_byte(&mut remaining, b"T");
            let sign = if take_byte(&mut remaining, b"-") { -1 } else { 1 };
            let digits = remaining.split_off(..remaining.iter().position(|byte| !byte.is_ascii_digit())?)?;
            let count = sign * i128::from(str::from_utf8(digits).ok()?.parse::<u64>().ok()?);
            let fraction = sign * i128::from(take_fraction(&mut remaining)?);
            let as_nanos = count * i128::from(NANOS_PER_SECOND);
            match (in_time, remaining.split_off_first()?, fraction) {
                (false, b'Y', 0) => months += 12 * count,
                (false, b'M', 0) => months += count,
                (false, b'D', 0) => days += count,
                (true, b'H', 0) => nanos = nanos.checked_add(3600 * as_nanos)?,
                (true, b'M', 0) => nanos = nanos.checked_add(60 * as_nanos)?,
                (true, b'S', _) => nanos = nanos.checked_add(as_nanos + fraction)?,
                _ => return None,
            }
        }
        Self::new(months.try_into().ok()?, days.try_into().ok()?, nanos)
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let write_field =
            |f: &mut fmt::Formatter, count: i64, unit| if count == 0 { Ok(()) } else { write!(f, "{count}{unit}") };
        f.write_str("P")?;
        write_field(f, (self.months / 12).into(), 'Y')?;
        write_field(f, (self.months % 12).into(), 'M')?;
        write_field(f, self.days.into(), 'D')?;
        if *self == Self::default() {
            return f.write_str("T0S");
        }
        if self.get_time_nanos() != 0 {
            f.write_str("T")?;
        }
        write_field(f, self.seconds / 3600, 'H')?;
        write_field(f, self.seconds / 60 % 60, 'M')?;
        if self.seconds % 60 != 0 || self.nanos != 0 {
            let mut fraction = String::new();
            write_fraction(self.nanos.unsigned_abs().into(), &mut fraction);
            let sign = if self.get_time_nanos() < 0 { "-" } else { "" };
            write!(f, "{sign}{}{fraction}S", (self.seconds % 60).abs())?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_round_trips() {
        for text in
            ["PT0S", "P1Y2M3DT4H5M6.5S", "P-1Y-2M3DT-4H-0.000000001S", "P-178956970Y-8M", "PT2562047788H54.775807S"]
        {
            assert_eq!(Interval::parse(text).unwrap().to_string(), text);
        }
        for text in ["P", "1D", "P1", "P1.5D", "PT1Y", "P99999999999D"] {
            assert_eq!(Interval::parse(text), None, "{text}");
        }
    }
}

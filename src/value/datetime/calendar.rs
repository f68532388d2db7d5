//! Dates and times in the proleptic Gregorian calendar, and their ISO 8601 text.
//!
//! PostgreSQL's dates reach the year 5874897, which is outside the range of the date libraries.

use std::fmt::NumBuffer;

pub const SECONDS_PER_DAY: i64 = 86_400;
pub const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub const NANOS_PER_DAY: i64 = SECONDS_PER_DAY * NANOS_PER_SECOND;

const DAYS_PER_ERA: i64 = 146_097;
/// From 0000-03-01 to 1970-01-01. Years that start in March end with their leap day.
const MARCH_EPOCH: i64 = 719_468;

/// Time since 1970-01-01 00:00:00.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp {
    pub seconds: i64,
    pub nanos: u32,
}

impl Timestamp {
    #[inline]
    pub fn from_days(days: i64) -> Self {
        Self { seconds: days * SECONDS_PER_DAY, nanos: 0 }
    }

    #[inline]
    pub fn new(days: i64, nanos_of_day: i64) -> Self {
        let seconds = days * SECONDS_PER_DAY + nanos_of_day.div_euclid(NANOS_PER_SECOND);
        Self { seconds, nanos: nanos_of_day.rem_euclid(NANOS_PER_SECOND) as u32 }
    }

    #[inline]
    pub fn from_micros(micros: i64) -> Self {
        Self { seconds: micros.div_euclid(1_000_000), nanos: micros.rem_euclid(1_000_000) as u32 * 1000 }
    }

    /// Whole microseconds, rounded down.
    #[inline]
    pub fn to_micros(self) -> Option<i64> {
        self.seconds.checked_mul(1_000_000)?.checked_add((self.nanos / 1000).into())
    }

    #[inline]
    pub fn to_days(self) -> i64 {
        self.seconds.div_euclid(SECONDS_PER_DAY)
    }

    #[inline]
    pub fn nanos_of_day(self) -> i64 {
        self.seconds.rem_euclid(SECONDS_PER_DAY) * NANOS_PER_SECOND + i64::from(self.nanos)
    }

    #[inline]
    pub fn add_seconds(self, seconds: i64) -> Self {
        Self { seconds: self.seconds.saturating_add(seconds), ..self }
    }

    pub fn write(self, out: &mut String) {
        write_date(self.to_days(), out);
        out.push(' ');
        write_time(self.nanos_of_day(), out);
    }
}

/// Days since 1970-01-01, or `None` for a day that does not exist. Year 0 is 1 BC.
#[inline]
pub fn days_from_civil(year: i64, month: u32, day: u32) -> Option<i64> {
    const LENGTHS: [u32; 13] = [0, 31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let is_leap_day = || (month, day) == (2, 29) && year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    if day.wrapping_sub(1) >= *LENGTHS.get(month as usize)? && !is_leap_day() {
        return None;
    }
    let year = year - i64::from(month <= 2);
    let day_of_year = (153 * ((month + 9) % 12) + 2) / 5 + day - 1;
    let leap_days = year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    Some(year * 365 + leap_days + i64::from(day_of_year) - MARCH_EPOCH)
}

/// Year, month and day.
#[inline]
pub fn civil_from_days(days: i64) -> (i64, u32, u32) {
    let days = days + MARCH_EPOCH;
    let day_of_era = days.rem_euclid(DAYS_PER_ERA) as u32;
    let year_of_era = (day_of_era - day_of_era / 1460 + day_of_era / 36_524 - day_of_era / 146_096) / 365;
    let day_of_year = day_of_era - (365 * year_of_era + year_of_era / 4 - year_of_era / 100);
    let months_since_march = (5 * day_of_year + 2) / 153;
    let month = (months_since_march + 2) % 12 + 1;
    let year = days.div_euclid(DAYS_PER_ERA) * 400 + i64::from(year_of_era) + i64::from(month <= 2);
    (year, month, day_of_year - (153 * months_since_march + 2) / 5 + 1)
}

#[inline(always)]
fn write_separated_digits(separator: char, number: u32, out: &mut String) {
    out.push(separator);
    write_two_digits(number, out);
}

#[inline(always)]
fn write_two_digits(number: u32, out: &mut String) {
    out.push(char::from(b'0' + (number / 10 % 10) as u8));
    out.push(char::from(b'0' + (number % 10) as u8));
}

fn write_padded(number: u64, width: usize, out: &mut String) {
    let mut buffer = NumBuffer::new();
    let digits = number.format_into(&mut buffer);
    out.extend(std::iter::repeat_n('0', width.saturating_sub(digits.len())));
    out.push_str(digits);
}

pub fn write_date(days: i64, out: &mut String) {
    let (year, month, day) = civil_from_days(days);
    write_civil(year, month, day, out);
}

pub fn write_civil(year: i64, month: u32, day: u32, out: &mut String) {
    if year < 0 {
        out.push('-');
    }
    match year.unsigned_abs() {
        year @ ..10_000 => {
            [year / 100, year].into_iter().for_each(|two_digits| write_two_digits(two_digits as u32, out))
        }
        year => write_padded(year, 4, out),
    }
    write_separated_digits('-', month, out);
    write_separated_digits('-', day, out);
}

/// `HH:MM:SS`, with only as many decimals as it needs.
pub fn write_time(nanos_of_day: i64, out: &mut String) {
    let seconds = (nanos_of_day / NANOS_PER_SECOND).unsigned_abs();
    write_padded(seconds / 3600, 2, out);
    write_separated_digits(':', (seconds / 60 % 60) as u32, out);
    write_separated_digits(':', (seconds % 60) as u32, out);
    write_fraction((nanos_of_day % NANOS_PER_SECOND).unsigned_abs(), out);
}

pub(crate) fn write_fraction(nanos: u64, out: &mut String) {
    if nanos != 0 {
        out.push('.');
        write_padded(nanos, 9, out);
        out.truncate(out.trim_end_matches('0').len());
    }
}

pub fn write_offset(offset: i32, out: &mut String) {
    let seconds = offset.unsigned_abs();
    write_separated_digits(if offset < 0 { '-' } else { '+' }, seconds / 3600, out);
    write_separated_digits(':', seconds / 60 % 60, out);
    if !seconds.is_multiple_of(60) {
        write_separated_digits(':', seconds % 60, out);
    }
}

/// Fast path that parses exactly `YYYY-MM-DD`.
#[inline(always)]
pub fn parse_plain_date(text: &[u8]) -> Option<i32> {
    let &[y0, y1, y2, y3, b'-', m0, m1, b'-', d0, d1] = text else { return None };
    let digits = [y0, y1, y2, y3, m0, m1, d0, d1].map(|digit| digit.wrapping_sub(b'0'));
    let number = |digits: &[u8]| digits.iter().fold(0, |number, &digit| number * 10 + u32::from(digit));
    if !digits.iter().fold(true, |are_digits, &digit| are_digits & (digit < 10)) {
        return None;
    }
    days_from_civil(number(&digits[..4]).into(), number(&digits[4..6]), number(&digits[6..])).map(|days| days as i32)
}

/// Reads `HH:MM[:SS[.fffffffff]]` as nanoseconds, up to 24:00:00.
pub fn parse_time(text: &str) -> Option<i64> {
    let mut remaining = text.as_bytes();
    let nanos = take_time(&mut remaining)?;
    remaining.is_empty().then_some(nanos)
}

pub(super) fn take_time(remaining: &mut &[u8]) -> Option<i64> {
    let hour = take_digits(remaining, 2, 2)?;
    let minute = take_separated_digits(remaining, b":")?;
    let second = if remaining.starts_with(b":") { take_separated_digits(remaining, b":")? } else { 0 };
    let nanos = i64::from(hour * 3600 + minute * 60 + second) * NANOS_PER_SECOND + take_fraction(remaining)?;
    (minute < 60 && second < 60 && nanos <= NANOS_PER_DAY).then_some(nanos)
}

pub(crate) fn take_fraction(remaining: &mut &[u8]) -> Option<i64> {
    if !take_byte(remaining, b".") {
        return Some(0);
    }
    let initial_length = remaining.len();
    let digits = take_digits(remaining, 1, 9)?;
    Some(i64::from(digits) * 10_i64.pow((9 + remaining.len() - initial_length) as u32))
}

pub(super) fn take_offset(remaining: &mut &[u8]) -> Option<i32> {
    if take_byte(remaining, b"Z") {
        return Some(0);
    }
    let sign = if remaining.starts_with(b"-") { -1 } else { 1 };
    let mut seconds = take_separated_digits(remaining, b"+-").filter(|&hours| hours < 24)? * 3600;
    for unit in [60, 1] {
        if !remaining.is_empty() {
            take_byte(remaining, b":");
            seconds += unit * take_digits(remaining, 2, 2).filter(|&count| count < 60)?;
        }
    }
    Some(sign * seconds as i32)
}

#[inline]
pub(crate) fn take_byte(remaining: &mut &[u8], any_of: &[u8]) -> bool {
    let is_match = remaining.first().is_some_and(|byte| any_of.contains(byte));
    *remaining = &remaining[usize::from(is_match)..];
    is_match
}

#[inline]
pub(super) fn take_separated_digits(remaining: &mut &[u8], separators: &[u8]) -> Option<u32> {
    if take_byte(remaining, separators) { take_digits(remaining, 2, 2) } else { None }
}

#[inline]
pub(super) fn take_digits(remaining: &mut &[u8], min_count: usize, max_count: usize) -> Option<u32> {
    let mut number = 0;
    let mut count = 0;
    while count < max_count
        && let Some(digit @ b'0'..=b'9') = remaining.get(count)
    {
        number = number * 10 + u32::from(digit - b'0');
        count += 1;
    }
    *remaining = &remaining[count..];
    (count >= min_count).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_and_civil_dates_are_inverses() {
        assert_eq!(days_from_civil(1, 1, 1), Some(-719_162));
        assert_eq!(days_from_civil(9999, 12, 31), Some(2_932_896));
        assert_eq!(days_from_civil(1900, 2, 29), None);
        for days in (-2_500_000..3_000_000).step_by(37).chain([i32::MIN.into(), i32::MAX.into()]) {
            let (year, month, day) = civil_from_days(days);
            assert_eq!(days_from_civil(year, month, day), Some(days));
        }
    }
}

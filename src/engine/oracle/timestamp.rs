//! Oracle's dates and times, to and from the proleptic Gregorian calendar.
//!
//! A date keeps its year, month and day, as in any other engine's text form. Oracle's calendar is Julian before
//! October 1582 and has no year 0, so each calendar has a few dates that the other lacks. Julian-only dates are
//! exported as text that no other engine parses as a date; Gregorian-only dates are rejected.

use std::fmt;

use crate::value::{
    Timestamp,
    datetime::{self, NANOS_PER_SECOND},
};

/// Marks the text of a day that only Oracle has.
pub const JULIAN_SUFFIX: &str = " Julian";

/// The fields as Oracle stores them: the year -1 is 1 BC.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CivilTimestamp {
    pub year: i16,
    pub month: u8,
    pub day: u8,
    pub time_fields: [u8; 3],
    pub nanos: u32,
}

impl CivilTimestamp {
    /// Returns `None` for a date that the Gregorian calendar lacks, or that could not be imported into Oracle again.
    #[inline]
    pub fn to_timestamp(self) -> Option<Timestamp> {
        let year = i64::from(self.year) + i64::from(self.year < 0);
        let days =
            datetime::days_from_civil(year, self.month.into(), self.day.into()).filter(|_| self.is_valid_date())?;
        Some(Timestamp { nanos: self.nanos, ..Timestamp::from_days(days).add_seconds(self.get_seconds_of_day()) })
    }

    /// `None` for a day that Oracle lacks.
    #[inline]
    pub fn from_timestamp(timestamp: Timestamp) -> Option<Self> {
        let (year, month, day) = datetime::civil_from_days(timestamp.to_days());
        let civil_timestamp = Self::from_fields(
            (year - i64::from(year <= 0)).try_into().ok()?,
            month as u8,
            day as u8,
            timestamp.nanos_of_day(),
        );
        civil_timestamp.is_valid_date().then_some(civil_timestamp)
    }

    /// Parses the text form of a Julian-only date.
    pub fn parse_julian(text: &str) -> Option<Self> {
        let (date, time) = text.strip_suffix(JULIAN_SUFFIX)?.split_once(' ')?;
        let mut fields = date.rsplitn(3, '-');
        let day = fields.next()?.parse().ok()?;
        let month = fields.next()?.parse().ok()?;
        let year = fields.next()?.parse().ok()?;
        (-4712..=9999).contains(&year).then_some(Self::from_fields(year, month, day, datetime::parse_time(time)?))
    }

    #[inline]
    fn from_fields(year: i16, month: u8, day: u8, nanos_of_day: i64) -> Self {
        let seconds = (nanos_of_day / NANOS_PER_SECOND) as u32;
        let time_fields = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(|field| field as u8);
        Self { year, month, day, time_fields, nanos: (nanos_of_day % NANOS_PER_SECOND) as u32 }
    }

    #[inline]
    fn get_seconds_of_day(self) -> i64 {
        self.time_fields.iter().fold(0, |seconds, &field| seconds * 60 + i64::from(field))
    }

    #[inline]
    fn is_valid_date(self) -> bool {
        !matches!((self.year, self.month, self.day), (1582, 10, 5..=14) | (0 | ..-4712 | 10_000.., ..) | (..0, 2, 29))
    }
}

impl fmt::Display for CivilTimestamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut text = String::new();
        datetime::write_civil(self.year.into(), self.month.into(), self.day.into(), &mut text);
        text.push(' ');
        datetime::write_time(self.get_seconds_of_day() * NANOS_PER_SECOND + i64::from(self.nanos), &mut text);
        f.write_str(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse_gregorian(text: &str) -> Option<CivilTimestamp> {
        CivilTimestamp::from_timestamp(datetime::parse(text).unwrap().to_timestamp().unwrap())
    }

    #[test]
    fn conversion_preserves_fields_and_skips_year_zero() {
        for (gregorian, oracle) in [
            ("9999-12-31 23:59:59.999999999", "9999-12-31 23:59:59.999999999"),
            ("0001-01-01", "0001-01-01 00:00:00"),
            ("0000-12-31", "-0001-12-31 00:00:00"),
            ("-4711-01-01", "-4712-01-01 00:00:00"),
        ] {
            assert_eq!(parse_gregorian(gregorian).unwrap().to_string(), oracle);
            assert_eq!(
                parse_gregorian(gregorian).unwrap().to_timestamp(),
                datetime::parse(gregorian).unwrap().to_timestamp()
            );
        }
        for missing in ["1582-10-05", "1582-10-14", "10000-01-01", "-4712-12-31", "0000-02-29"] {
            assert_eq!(parse_gregorian(missing), None, "{missing}");
        }
    }

    #[test]
    fn julian_leap_day_round_trips_as_text() {
        let leap_day = CivilTimestamp { year: 1500, month: 2, day: 29, time_fields: [1, 2, 3], nanos: 0 };
        let text = format!("{leap_day}{JULIAN_SUFFIX}");
        assert_eq!((leap_day.to_timestamp(), datetime::parse(&text)), (None, None));
        assert_eq!(CivilTimestamp::parse_julian(&text), Some(leap_day));
    }
}

//! Parses dates, times and intervals in the formats of common locales and programs.

use std::{fmt::Write, sync::LazyLock};

use anyhow::Result;
use chrono::{
    DateTime, Datelike, NaiveTime, Timelike,
    format::{Item, Numeric, Parsed, StrftimeItems, parse_and_remainder},
};

use crate::{
    error::{Classify, ErrorKind},
    value::{
        Interval, Timestamp, Value,
        datetime::{self, NANOS_PER_SECOND, SECONDS_PER_DAY},
        decimal::DecimalDigits,
    },
};

type DatePattern = Vec<Item<'static>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DateOrder {
    DayFirst,
    MonthFirst,
}

fn compile_patterns(format_strings: &[&'static str]) -> Vec<DatePattern> {
    format_strings.iter().map(|pattern| StrftimeItems::new(pattern).collect()).collect()
}

static DAY_FIRST: LazyLock<Vec<DatePattern>> =
    LazyLock::new(|| compile_patterns(&["%d/%m/%Y", "%d.%m.%Y", "%d-%m-%Y"]));
static MONTH_FIRST: LazyLock<Vec<DatePattern>> =
    LazyLock::new(|| compile_patterns(&["%m/%d/%Y", "%m.%d.%Y", "%m-%d-%Y"]));
static UNAMBIGUOUS: LazyLock<Vec<DatePattern>> = LazyLock::new(|| {
    compile_patterns(&["%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d %B %Y", "%d-%B-%Y", "%d/%B/%Y", "%B %d, %Y", "%B %d %Y"])
});
static COMPACT: LazyLock<Vec<DatePattern>> = LazyLock::new(|| compile_patterns(&["%Y%m%d"]));
/// The third is SQL Server's format, with a colon before the milliseconds.
static TIMES: LazyLock<Vec<DatePattern>> =
    LazyLock::new(|| compile_patterns(&["%I:%M:%S%.f %p", "%I:%M %p", "%I:%M:%S:%3f %p", "%H:%M:%S%.f", "%H:%M"]));

/// The parsed arguments of `--date-format`.
#[derive(Clone, Debug, Default)]
pub struct DateFormats {
    pub order: Option<DateOrder>,
    patterns: Vec<DatePattern>,
    /// Numbers are Excel serial dates.
    accepts_excel_serial: bool,
    /// A pattern has the order year, day, month, so also accepting ISO 8601 would be ambiguous.
    has_year_day_month_pattern: bool,
}

/// Translates a format such as `D/M/YYYY hh:mm` to strftime codes.
fn translate_to_strftime(format: &str) -> Option<String> {
    let letters: Vec<_> = format.to_lowercase().replace("month", "mmm").replace("mon", "mmm").chars().collect();
    let mut pattern = String::new();
    for token in letters.chunk_by(|previous, next| previous == next).map(String::from_iter) {
        let follows_hour = pattern.rsplit_once('%').is_some_and(|(_, code)| code.starts_with('H'));
        pattern += match token.as_str() {
            "yyyy" => "%Y",
            "yy" => "%y",
            "mmm" | "mmmm" => "%B",
            "m" | "mm" if follows_hour => "%M",
            "m" | "mm" => "%m",
            "d" | "dd" => "%d",
            "h" | "hh" => "%H",
            "s" | "ss" => "%S%.f",
            "t" => "T",
            literal if literal.starts_with(|first: char| first.is_ascii_alphanumeric()) => return None,
            literal => literal,
        };
    }
    Some(pattern)
}

/// Whether `pattern` parses its own output, which one without a day cannot. Parse-only codes are accepted.
fn can_match(pattern: &DatePattern) -> bool {
    let mut text = String::new();
    write!(text, "{}", DateTime::UNIX_EPOCH.format_with_items(pattern.iter())).is_err()
        || parse_with_pattern(&text, pattern).is_some()
}

impl DateFormats {
    pub fn new(format_strings: &[String]) -> Result<Self> {
        let mut formats = Self::default();
        for format in format_strings {
            match format.to_lowercase().as_str() {
                "dmy" => formats.order = Some(DateOrder::DayFirst),
                "mdy" => formats.order = Some(DateOrder::MonthFirst),
                "ymd" | "iso" => {}
                "excel" => formats.accepts_excel_serial = true,
                _ => {
                    let build_message =
                        || format!("--date-format {format} is not dmy, mdy, excel or a pattern such as DD/MM/YYYY");
                    let codes = if format.contains('%') {
                        format.clone()
                    } else {
                        translate_to_strftime(format).with_context_as(ErrorKind::InvalidOption, build_message)?
                    };
                    let pattern = StrftimeItems::new(&codes).parse_to_owned().ok().filter(can_match);
                    formats.patterns.push(pattern.with_context_as(ErrorKind::InvalidOption, build_message)?);
                    let code_offsets = ["%Y", "%d", "%m"].map(|code| codes.find(code));
                    formats.has_year_day_month_pattern |= code_offsets[0].is_some() && code_offsets.is_sorted();
                }
            }
        }
        Ok(formats)
    }

    pub fn has_patterns(&self) -> bool {
        !self.patterns.is_empty()
    }

    /// Parses a date, or a timestamp with or without an offset.
    pub fn parse(&self, text: &str, order: DateOrder) -> Option<Value<'static>> {
        let parse_with_any =
            |patterns: &[DatePattern]| patterns.iter().find_map(|pattern| parse_with_pattern(text, pattern));
        let is_compact = || text.bytes().take_while(u8::is_ascii_digit).count() == 8;
        let custom_value = parse_with_any(&self.patterns);
        if custom_value.is_some() || self.has_year_day_month_pattern {
            return custom_value;
        }
        // Text that no given pattern matches must not be parsed with its day and month swapped.
        let numeric: &[DatePattern] = match order {
            _ if self.has_patterns() && self.order.is_none() => &[],
            DateOrder::DayFirst => &DAY_FIRST,
            DateOrder::MonthFirst => &MONTH_FIRST,
        };
        datetime::parse(text)
            .or_else(|| if self.accepts_excel_serial { parse_excel_serial(text) } else { None })
            .or_else(|| parse_with_any(numeric))
            .or_else(|| parse_with_any(if is_compact() { &COMPACT } else { &UNAMBIGUOUS }))
    }
}

/// A time of day and an offset may follow a pattern that has none.
fn parse_with_pattern(text: &str, pattern: &DatePattern) -> Option<Value<'static>> {
    let mut parsed = Parsed::new();
    let mut remainder = parse_and_remainder(&mut parsed, text, pattern.iter()).ok()?;
    let date = parsed.to_naive_date().ok()?;
    // chrono would parse a two-digit year such as 21 as the year 21.
    if date.year() < 1000 && pattern.iter().any(|item| matches!(item, Item::Numeric(Numeric::Year, _))) {
        return None;
    }
    let days = datetime::days_from_civil(date.year().into(), date.month(), date.day())?;
    let time = match parsed.hour_mod_12() {
        Some(_) => to_nanos_of_day(parsed.to_naive_time().ok()?, text)?,
        None if remainder.is_empty() => return Some(Value::Date(days.try_into().ok()?)),
        None => {
            let time;
            (time, remainder) = parse_time_prefix(remainder.strip_prefix([' ', 'T', ','])?)?;
            time
        }
    };
    let local = Timestamp::new(days, time);
    let offset = match remainder.trim() {
        "" if parsed.offset().is_none() => return Some(Value::Timestamp(local)),
        "" => parsed.offset()?,
        zone => parse_offset(zone)?,
    };
    Some(Value::Zoned(local.add_seconds((-offset).into()), offset))
}

fn parse_time_prefix(text: &str) -> Option<(i64, &str)> {
    TIMES.iter().find_map(|pattern| {
        let mut parsed = Parsed::new();
        let remainder = parse_and_remainder(&mut parsed, text, pattern.iter()).ok()?;
        Some((to_nanos_of_day(parsed.to_naive_time().ok()?, text)?, remainder))
    })
}

/// Rejects what chrono accepts: a leap second, and fractional digits that it would truncate.
fn to_nanos_of_day(time: NaiveTime, text: &str) -> Option<i64> {
    let decimals =
        text.rsplit_once('.').map_or(0, |(_, remainder)| remainder.bytes().take_while(u8::is_ascii_digit).count());
    let nanos = Some(i64::from(time.nanosecond())).filter(|&nanos| nanos < NANOS_PER_SECOND && decimals <= 9)?;
    Some(i64::from(time.num_seconds_from_midnight()) * NANOS_PER_SECOND + nanos)
}

/// Returns nanoseconds since midnight. bcp writes a time without a date with the prefix 1900-01-01.
pub fn parse_time(text: &str) -> Option<i64> {
    let text = text.trim_prefix("1900-01-01 ");
    datetime::parse_time(text)
        .or_else(|| parse_time_prefix(text).filter(|(_, remainder)| remainder.is_empty()).map(|(time, _)| time))
}

/// Parses `zone` as seconds east of UTC.
pub fn parse_offset(zone: &str) -> Option<i32> {
    if ["UTC", "GMT"].iter().any(|name| zone.eq_ignore_ascii_case(name)) {
        return Some(0);
    }
    match datetime::parse(&format!("2000-01-01 00:00:00 {zone}"))? {
        Value::Zoned(_, offset) => Some(offset),
        _ => None,
    }
}

/// Parses an Excel serial date, to the nearest second. Excel is wrong before March 1900, so those dates are rejected.
fn parse_excel_serial(text: &str) -> Option<Value<'static>> {
    const DAYS_TO_1970: f64 = 25_569.0;
    let text = text.replace(',', ".");
    let days =
        DecimalDigits::parse(&text).and(text.parse::<f64>().ok()).filter(|days| (61.0..2_958_466.0).contains(days))?;
    Some(Value::Timestamp(Timestamp {
        seconds: ((days - DAYS_TO_1970) * SECONDS_PER_DAY as f64).round() as i64,
        nanos: 0,
    }))
}

/// Parses ISO 8601, or PostgreSQL's `1 year 2 mons -3 days 04:05:06`.
pub fn parse_interval(text: &str) -> Option<Interval> {
    let mut date = String::from("P");
    let mut time = String::new();
    let mut words = text.split(' ');
    while let Some(word) = words.next() {
        let (sign, count) = word.strip_prefix('-').map_or(("", word.trim_start_matches('+')), |count| ("-", count));
        if let [hours, minutes, seconds] = count.split(':').collect::<Vec<_>>()[..] {
            time += &format!("T{sign}{hours}H{sign}{minutes}M{sign}{seconds}S");
            continue;
        }
        let unit = match words.next().map(|unit| unit.trim_end_matches('s')) {
            Some("year") => 'Y',
            Some("mon" | "month") => 'M',
            Some("day") => 'D',
            _ => return Interval::parse(text),
        };
        date += &format!("{sign}{count}{unit}");
    }
    Interval::parse(&(date + &time))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_date_formats_exactly_or_rejects_them() {
        for (format, text, expected) in [
            ("dmy", "3/4/2021", Some("2021-04-03")),
            ("dmy", "03.04.2021 9:05", Some("2021-04-03 09:05:00")),
            ("dmy", "03/04/21", None),
            ("dmy", "31/04/2021", None),
            ("dmy", "2021/4/3 12:05:06 AM", Some("2021-04-03 00:05:06")),
            ("dmy", "Jan  2 2005  1:02:03:997PM", Some("2005-01-02 13:02:03.997")),
            ("dmy", "March 4, 2021", Some("2021-03-04")),
            ("dmy", "20210304", Some("2021-03-04")),
            ("dmy", "2021304", None),
            ("dmy", "2021-03-04 10:00:00 UTC", Some("2021-03-04 10:00:00+00:00")),
            ("dmy", "2021-03-04 10:00:00 EST", None),
            ("dmy", "2021-03-04 10:00:00.1234567891", None),
            ("dmy", "2016-12-31 23:59:60", None),
            ("dmy", "44259", None),
            ("excel", "44259.604166667", Some("2021-03-04 14:30:00")),
            ("DD-MON-YY", "04-MAR-21 14:30", Some("2021-03-04 14:30:00")),
            ("D/M/YYYY h:mm", "3/4/2021 9:05", Some("2021-04-03 09:05:00")),
            ("DD/MM/YYYY", "03-25-2021", None),
            ("YYYY-DD-MM", "2021-03-25", None),
            ("%m/%d/%Y %H%M %z", "03/04/2021 1430 -0500", Some("2021-03-04 14:30:00-05:00")),
        ] {
            let value = DateFormats::new(&[format.to_owned()]).unwrap().parse(text, DateOrder::DayFirst);
            assert_eq!(value.map(|value| value.to_string()).as_deref(), expected, "{text}");
        }
        assert_eq!(parse_interval("1 year 2 mons -3 days +04:05:06.5").unwrap().to_string(), "P1Y2M-3DT4H5M6.5S");
        assert_eq!(parse_interval("3 weeks"), None);
    }
}

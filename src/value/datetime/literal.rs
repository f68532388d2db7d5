//! Parses the text form of a date or a timestamp into a value.

use super::calendar::{
    Timestamp, days_from_civil, parse_plain_date, take_byte, take_digits, take_offset, take_separated_digits, take_time,
};
use crate::value::Value;

/// Reads an ISO date, timestamp or zoned time, with a space or `T` before the time.
#[inline]
pub fn parse(text: &str) -> Option<Value<'static>> {
    let mut remaining = text.as_bytes();
    if let Some(days) = parse_plain_date(remaining) {
        return Some(Value::Date(days));
    }
    let sign = if take_byte(&mut remaining, b"-") { -1 } else { 1 };
    let year = sign * i64::from(take_digits(&mut remaining, 4, 7)?);
    let month = take_separated_digits(&mut remaining, b"-")?;
    let day = take_separated_digits(&mut remaining, b"-")?;
    let days = i32::try_from(days_from_civil(year, month, day)?).ok()?;
    if remaining.is_empty() {
        return Some(Value::Date(days));
    }
    if !take_byte(&mut remaining, b" T") {
        return None;
    }
    let local = Timestamp::new(days.into(), take_time(&mut remaining)?);
    if remaining.is_empty() {
        return Some(Value::Timestamp(local));
    }
    take_byte(&mut remaining, b" ");
    let offset = take_offset(&mut remaining)?;
    if !remaining.is_empty() {
        return None;
    }
    Some(Value::Zoned(local.add_seconds((-offset).into()), offset))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::value::property_test::build_config;

    #[test]
    fn text_round_trips() {
        for text in [
            "-0043-03-15",
            "9999-12-31 23:59:59.9999999",
            "2020-02-29 00:00:00.05-03:30",
            "294276-12-31 00:00:00+00:19:32",
        ] {
            assert_eq!(parse(text).unwrap().to_string(), text);
        }
        assert_eq!(parse("2020-01-01T10:30Z").unwrap().to_string(), "2020-01-01 10:30:00+00:00");
        for text in ["", "2021-02-29", "2020-01-01 25:00", "2020-01-01 10:00:00.1234567891", "20-01-01", "2020-01-01x"]
        {
            assert_eq!(parse(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(build_config(2000))]

        #[test]
        fn formatted_values_parse_to_themselves(
            days in -2_500_000..3_000_000_i32,
            nanos_of_day in 0..crate::value::datetime::NANOS_PER_DAY,
            offset in -50_400..=50_400_i32,
        ) {
            let timestamp = Timestamp::new(days.into(), nanos_of_day);
            for value in [Value::Date(days), Value::Timestamp(timestamp), Value::Zoned(timestamp, offset)] {
                prop_assert_eq!(parse(&value.to_string()), Some(value));
            }
        }
    }
}

//! Shifts dates by whole days, which preserves the time of day and the column's time resolution.

use std::ops::Range;

use super::{MaskKey, permutation::permute};
use crate::{
    schema::Column,
    value::{
        Value,
        datetime::{self, SECONDS_PER_DAY},
    },
};

/// 0001-01-01 and 9999-01-01. Dates from the latter on are open-ended sentinels, and are not shifted.
const FIRST_DAY: i64 = -719_162;
const FIRST_SENTINEL_DAY: i64 = 2_932_532;

pub struct DateShifter {
    days: i64,
    /// The column's range, in days since 1970-01-01.
    range: Range<i64>,
}

impl DateShifter {
    pub fn new(days: u32, column: &Column) -> Self {
        let limits = column.value_constraints.range.as_ref();
        let limits = limits
            .and_then(|(min, max)| Some(min.get().to_timestamp()?.to_days()..max.get().to_timestamp()?.to_days()));
        let Range { start, end } = limits.unwrap_or(i32::MIN.into()..FIRST_SENTINEL_DAY);
        Self { days: days.into(), range: start..end.min(FIRST_SENTINEL_DAY) }
    }

    /// `None` if the value is not a date. `group` is the text of the row's `by` column.
    pub fn apply<'a>(
        &self,
        key: &MaskKey,
        value: Value,
        group: Option<&str>,
        out: &'a mut String,
    ) -> Option<Value<'a>> {
        let get_shift_seconds = |day: i64| (self.shift_day(key, day, group) - day) * SECONDS_PER_DAY;
        Some(match value {
            Value::Date(day) => Value::Date(self.shift_day(key, day.into(), group).try_into().ok()?),
            Value::Timestamp(timestamp) => {
                Value::Timestamp(timestamp.add_seconds(get_shift_seconds(timestamp.to_days())))
            }
            Value::Zoned(timestamp, offset) => {
                Value::Zoned(timestamp.add_seconds(get_shift_seconds(timestamp.to_days())), offset)
            }
            Value::Text(text) => {
                let (date, time) = text.split_at_checked("2000-01-01".len())?;
                datetime::parse(text.trim_end())?;
                datetime::write_date(self.shift_day(key, datetime::parse(date)?.to_timestamp()?.to_days(), group), out);
                out.push_str(time);
                Value::Text(out)
            }
            _ => return None,
        })
    }

    fn shift_day(&self, key: &MaskKey, day: i64, group: Option<&str>) -> i64 {
        // Few engines and languages support years before 1, so no date is shifted across that boundary.
        let start = if day >= FIRST_DAY { self.range.start.max(FIRST_DAY) } else { self.range.start };
        let range = start..if day >= FIRST_DAY { self.range.end } else { FIRST_DAY };
        if !range.contains(&day) {
            return day;
        }
        if let Some(group) = group {
            let choice = (key.derive(b"shift").derive(group.as_bytes()).to_u128() % (2 * self.days as u128)) as i64;
            let shift = if choice < self.days { -1 - choice } else { choice + 1 - self.days };
            return [day + shift, day - shift].into_iter().find(|day| range.contains(day)).unwrap_or(range.start);
        }
        // Days are permuted within their block, so that one known date reveals nothing about another.
        let block = day.div_euclid(self.days);
        let first = (block * self.days).max(range.start);
        let end = ((block + 1) * self.days).min(range.end);
        let block_key = key.derive(&block.to_le_bytes());
        first + permute(&block_key, (day - first) as u128, (end - first) as u128) as i64
    }
}

//! Infers a column's type, decimal mark and date order from all of its values.

use super::{
    dates::{self, DateOrder},
    field_parser::{FieldContent, FieldParser, ParseConventions, parse_non_finite},
    numbers,
};
use crate::{
    external::options::DecimalMark,
    schema::LogicalType,
    value::{Value, datetime, decimal::DecimalDigits},
};

const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
const ORDERS: [DateOrder; 2] = [DateOrder::DayFirst, DateOrder::MonthFirst];

/// The profile of the values under one convention, or the first line that the convention cannot parse.
type ParseOutcome<T> = Result<T, u64>;

#[derive(Clone, Copy, Debug, Default)]
struct NumberProfile {
    integer_digits: usize,
    scale: usize,
    significant_digits: i64,
    has_fraction: bool,
    has_grouping: bool,
    is_floating_point: bool,
    has_finite_value: bool,
    exceeds_int64: bool,
    /// The minimum scale of values with a decimal point, and the maximum scale of those with a trailing zero.
    min_scale: Option<usize>,
    max_zero_padded_scale: usize,
}

#[derive(Clone, Copy, Debug, Default)]
struct TemporalProfile {
    has_nanoseconds: bool,
    has_time: bool,
    has_local: bool,
    has_zone: bool,
    has_nonzero_offset: bool,
}

impl NumberProfile {
    fn merge(self, other: Self) -> Self {
        Self {
            integer_digits: self.integer_digits.max(other.integer_digits),
            scale: self.scale.max(other.scale),
            significant_digits: self.significant_digits.max(other.significant_digits),
            has_fraction: self.has_fraction | other.has_fraction,
            has_grouping: self.has_grouping | other.has_grouping,
            is_floating_point: self.is_floating_point | other.is_floating_point,
            has_finite_value: self.has_finite_value | other.has_finite_value,
            exceeds_int64: self.exceeds_int64 | other.exceeds_int64,
            min_scale: self.min_scale.into_iter().chain(other.min_scale).min(),
            max_zero_padded_scale: self.max_zero_padded_scale.max(other.max_zero_padded_scale),
        }
    }

    fn from_text(text: &str, mark: DecimalMark, infers_type: bool, normalized: &mut String) -> Option<Self> {
        if parse_non_finite(text).is_some() {
            return Some(Self { is_floating_point: true, ..Self::default() });
        }
        let notation = numbers::normalize_number(text, mark, normalized)
            .filter(|notation| !(infers_type && notation.resembles_identifier))?;
        let digits = DecimalDigits::parse(normalized)?;
        let significant = digits.get_magnitude() + digits.get_min_scale();
        let exceeds_float = significant > f64::DIGITS.into() && numbers::parse_exact_float(normalized, false).is_none();
        let decimals = normalized.split_once('.').map_or(0, |(_, decimals)| decimals.len());
        let is_dotted = mark == DecimalMark::Point
            && notation.has_fraction
            && !(notation.has_exponent || notation.has_grouping || digits.negative);
        Some(Self {
            integer_digits: digits.integer.len(),
            scale: decimals,
            min_scale: is_dotted.then_some(decimals),
            max_zero_padded_scale: if is_dotted && normalized.ends_with('0') { decimals } else { 0 },
            significant_digits: if exceeds_float { i64::MAX } else { significant },
            has_fraction: notation.has_fraction,
            has_grouping: notation.has_grouping,
            is_floating_point: notation.has_exponent,
            has_finite_value: true,
            exceeds_int64: digits.integer.len() > 18 && normalized.parse::<i64>().is_err(),
        })
    }

    /// Rounds the precision up, to allow for larger values in later imports.
    fn to_logical_type(self) -> LogicalType {
        let precision =
            [15, 28, 38].into_iter().find(|&precision| self.integer_digits + self.scale <= usize::from(precision));
        match precision {
            _ if self.is_floating_point && self.significant_digits < i64::MAX => LogicalType::Float64,
            _ if self.scale == 0 && !self.exceeds_int64 => LogicalType::INT64,
            Some(precision) => LogicalType::Decimal { precision, scale: self.scale as u8 },
            None => LogicalType::NUMBER,
        }
    }
}

impl TemporalProfile {
    fn merge(self, other: Self) -> Self {
        Self {
            has_nanoseconds: self.has_nanoseconds | other.has_nanoseconds,
            has_time: self.has_time | other.has_time,
            has_local: self.has_local | other.has_local,
            has_zone: self.has_zone | other.has_zone,
            has_nonzero_offset: self.has_nonzero_offset | other.has_nonzero_offset,
        }
    }

    fn from_value(value: Value) -> Self {
        Self {
            has_nanoseconds: matches!(value, Value::Time(nanos) if nanos % 1000 != 0)
                || value.to_timestamp().is_some_and(|timestamp| timestamp.nanos % 1000 != 0),
            has_time: !matches!(value, Value::Date(_)),
            has_local: !matches!(value, Value::Zoned(..)),
            has_zone: matches!(value, Value::Zoned(..)),
            has_nonzero_offset: matches!(value, Value::Zoned(_, offset) if offset != 0),
        }
    }

    fn get_precision(self) -> u8 {
        if self.has_nanoseconds { 9 } else { 6 }
    }

    fn to_logical_type(self) -> LogicalType {
        let digits = self.get_precision();
        match self {
            Self { has_zone: true, has_local: true, .. } => LogicalType::TEXT,
            Self { has_nonzero_offset: true, .. } => LogicalType::TimestampWithOffset { precision: digits },
            Self { has_zone: true, .. } => LogicalType::TimestampUtc { precision: digits },
            Self { has_time: true, .. } => LogicalType::Timestamp { precision: digits },
            _ => LogicalType::Date,
        }
    }
}

#[derive(Clone, Debug)]
pub struct ColumnProfile {
    infers_type: bool,
    value_count: u64,
    /// The number of values that are plain decimal numbers.
    numeric_count: u64,
    /// Some value is definitely text: `""`, or a number with a leading zero.
    has_definite_text: bool,
    is_boolean: bool,
    times: Option<TemporalProfile>,
    /// For each of `MARKS`, and for each of `ORDERS`.
    numbers: [ParseOutcome<NumberProfile>; 2],
    dates: [ParseOutcome<TemporalProfile>; 2],
}

fn merge_outcomes<T>(left: ParseOutcome<T>, right: ParseOutcome<T>, merge: impl Fn(T, T) -> T) -> ParseOutcome<T> {
    match (left, right) {
        (Ok(left), Ok(right)) => Ok(merge(left, right)),
        (Err(left), Err(right)) => Err(left.min(right)),
        (Err(line), _) | (_, Err(line)) => Err(line),
    }
}

/// Whether a date could equally be a version or account number, such as `2021.1.2` or `4000/1/2`.
fn resembles_identifier(text: &str, value: Value) -> bool {
    let Value::Date(days) = value else { return false };
    let start_of = |year| datetime::days_from_civil(year, 1, 1);
    let is_implausible_year = || {
        let day = Some(i64::from(days));
        day < start_of(1800) || (start_of(2200)..start_of(9999)).contains(&day)
    };
    (text.len() < 10 && text.find('.') == Some(4))
        || (is_implausible_year() && datetime::parse(text).is_none() && !text.contains(char::is_alphabetic))
}

/// Returns the convention that parses more lines of the column, or `None` for a tie.
fn choose_convention<T, W: Copy>(outcome: &[ParseOutcome<T>; 2], conventions: [W; 2]) -> Option<W> {
    let [left, right] = outcome.each_ref().map(|outcome| outcome.as_ref().err().copied().unwrap_or(u64::MAX));
    (left != right).then(|| conventions[usize::from(right > left)])
}

impl ColumnProfile {
    /// Infers the type of a `field` of type `Any`, and only the conventions of any other.
    pub fn new(field: &FieldParser) -> Self {
        let infers_type = field.column.logical_type == LogicalType::Any;
        let initial_outcome = |is_applicable: bool, is_excluded: bool| {
            if (infers_type || is_applicable) && !is_excluded { Ok(()) } else { Err(0) }
        };
        Self {
            infers_type,
            value_count: 0,
            numeric_count: 0,
            has_definite_text: false,
            is_boolean: infers_type,
            times: infers_type.then(TemporalProfile::default),
            numbers: MARKS.map(|mark| {
                initial_outcome(field.is_number(), field.decimal_mark.is_some_and(|configured| configured != mark))
                    .map(|()| NumberProfile::default())
            }),
            dates: ORDERS.map(|order| {
                initial_outcome(field.is_date(), field.date_order.is_some_and(|configured| configured != order))
                    .map(|()| TemporalProfile::default())
            }),
        }
    }

    pub fn observe(
        &mut self,
        content: FieldContent,
        conventions: &ParseConventions,
        line: impl Fn() -> u64,
        normalized: &mut String,
    ) {
        let FieldContent::Text(text) = content else { return self.has_definite_text = true };
        let Some(text) = conventions.trim_non_null(text) else { return };
        self.value_count += 1;
        self.numeric_count += u64::from(DecimalDigits::parse(text).is_some());
        self.has_definite_text |=
            matches!(text.as_bytes(), [b'0', b'0'..=b'9', ..]) && DecimalDigits::parse(text).is_some();
        self.is_boolean = self.is_boolean && ["true", "false"].iter().any(|word| word.eq_ignore_ascii_case(text));
        // Without seconds, the text could equally be a score or a ratio.
        let time = || dates::parse_time(text).filter(|_| text.matches(':').count() == 2 && !text.contains('-'));
        self.times = self.times.and_then(|times| Some(times.merge(TemporalProfile::from_value(Value::Time(time()?)))));
        for (outcome, mark) in self.numbers.iter_mut().zip(MARKS) {
            *outcome = outcome.and_then(|profile| {
                Ok(profile.merge(NumberProfile::from_text(text, mark, self.infers_type, normalized).ok_or_else(&line)?))
            });
        }
        let rejects_identifiers = self.infers_type && !conventions.date_formats.has_patterns();
        let date = |order| {
            conventions
                .date_formats
                .parse(text, order)
                .filter(|&date| !(rejects_identifiers && resembles_identifier(text, date)))
        };
        if self.infers_type || parse_non_finite(text).is_none() {
            for (outcome, order) in self.dates.iter_mut().zip(ORDERS) {
                *outcome = outcome
                    .and_then(|profile| Ok(profile.merge(TemporalProfile::from_value(date(order).ok_or_else(&line)?))));
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.value_count += other.value_count;
        self.numeric_count += other.numeric_count;
        self.has_definite_text |= other.has_definite_text;
        self.is_boolean &= other.is_boolean;
        self.times = self.times.zip(other.times).map(|(left, right)| left.merge(right));
        for index in 0..2 {
            self.numbers[index] = merge_outcomes(self.numbers[index], other.numbers[index], NumberProfile::merge);
            self.dates[index] = merge_outcomes(self.dates[index], other.dates[index], TemporalProfile::merge);
        }
    }

    /// Returns the decimal mark, if the values determine it.
    pub fn infer_decimal_mark(&self) -> Option<DecimalMark> {
        choose_convention(&self.numbers, MARKS)
    }

    pub fn infer_date_order(&self) -> Option<DateOrder> {
        choose_convention(&self.dates, ORDERS)
    }

    /// Returns a type that represents every value losslessly, when parsed with the conventions of `field`.
    pub fn infer_logical_type(
        &self,
        field: &FieldParser,
        conventions: &ParseConventions,
        comma_separated: bool,
    ) -> LogicalType {
        let comma = field.decimal_mark == Some(DecimalMark::Comma);
        let guessed_comma = comma && conventions.decimal_mark.is_none() && self.numbers[0].is_err();
        // Under a decimal comma, 1,2 could be a list and 192.168.100.200 a number.
        let is_unambiguous = |profile: &NumberProfile| {
            profile.has_finite_value && !(guessed_comma && (comma_separated || !profile.has_fraction))
        };
        let number = self.numbers[usize::from(comma)].ok().filter(is_unambiguous).map(NumberProfile::to_logical_type);
        let date = self.dates[usize::from(field.date_order == Some(DateOrder::MonthFirst))]
            .ok()
            .map(TemporalProfile::to_logical_type);
        let time = self.times.map(|times| LogicalType::Time { precision: times.get_precision() });
        let inferred_type = if self.value_count == 0 || self.has_definite_text || self.has_version_numbers(conventions)
        {
            None
        } else if self.is_boolean {
            Some(LogicalType::Bool)
        } else if conventions.date_formats.has_patterns() {
            date.or(number).or(time)
        } else {
            number.or(date).or(time)
        };
        inferred_type.unwrap_or(LogicalType::TEXT)
    }

    /// Whether a trailing zero may distinguish values, as in `1.1` and `1.10`. Amounts are padded to a uniform scale.
    pub fn has_version_numbers(&self, conventions: &ParseConventions) -> bool {
        let is_uneven =
            |profile: NumberProfile| profile.min_scale.is_some_and(|shortest| shortest < profile.max_zero_padded_scale);
        conventions.decimal_mark.is_none() && self.numbers[0].is_ok_and(is_uneven)
    }

    /// Returns the first line that prevents a mostly numeric column from being parsed as numbers or dates.
    pub fn find_first_unparsed_line(&self) -> Option<u64> {
        let lines =
            self.numbers.iter().map(|outcome| outcome.err()).chain(self.dates.iter().map(|outcome| outcome.err()));
        let line = lines.collect::<Option<Vec<_>>>()?.into_iter().max();
        if !self.has_definite_text && self.numeric_count * 2 > self.value_count { line } else { None }
    }
}

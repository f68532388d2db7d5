//! Column statistics. They let `--create` choose a bounded type for an unbounded one, and let an import skip scanning
//! a column whose cast cannot fail.

use std::collections::BTreeSet;

use arrow_array::{Array, cast::AsArray, types::*};
use serde::{Deserialize, Serialize};

use super::cast::{SourceProperties, cast_exact};
use crate::{
    batch::{ColumnArray, PhysicalType},
    schema::{Column, LogicalType, is_default},
    value::{Value, decimal::DecimalDigits},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ColumnStatistics {
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "null")]
    pub has_null: bool,
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "empty")]
    pub has_empty: bool,
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "nul")]
    pub has_nul: bool,
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "non_ascii")]
    pub has_non_ascii: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub max_bytes: u64,
    /// In UTF-16 code units, which is an upper bound on the character count.
    #[serde(skip_serializing_if = "is_default")]
    pub max_length: u64,
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "whole_digits")]
    pub integer_digits: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub fraction_digits: u32,
    /// The lower and upper bounds of the dates and timestamps, in days since 1970-01-01.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "days")]
    pub day_range: (i64, i64),
    /// At least one value is stored as an overflow value.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "exceptions")]
    pub has_overflow_values: bool,
    /// The classes of the overflow values that cannot be cast to the column's declared type.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "strays")]
    pub mismatched_types: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "stray_summary")]
    pub mismatch_statistics: Option<MismatchStatistics>,
    /// The column has a value of its declared type, such as a time of day, that no other statistic reflects.
    #[serde(skip_serializing_if = "is_default")]
    pub unmeasured_values: bool,
    /// Whether an integer of 19 digits is outside the 64-bit range; `None` if it has no such integer.
    #[serde(skip_serializing_if = "is_default")]
    pub exceeds_int64: Option<bool>,
}

/// Statistics of the values whose classes are in `ColumnStatistics::mismatched_types`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct MismatchStatistics {
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "whole_digits")]
    pub integer_digits: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub fraction_digits: u32,
    /// Some value is not the text of a timestamp in UTC with at most six decimals.
    #[serde(skip_serializing_if = "is_default")]
    pub non_timestamp: bool,
}

/// The digits of the largest 64-bit integer.
const INT64_DIGITS: u32 = 19;

impl MismatchStatistics {
    fn observe(&mut self, value: Value, text_buffer: &mut String) {
        if let Some(digits) = DecimalDigits::from_value(value, text_buffer) {
            self.integer_digits = self.integer_digits.max(digits.integer.len() as u32);
            self.fraction_digits = self.fraction_digits.max(digits.fraction.len() as u32);
        } else if let Value::Float64(_) = value {
            // An infinity needs more digits than any finite float.
            self.integer_digits = f64::MAX_10_EXP as u32 + 2;
        }
        if !self.non_timestamp {
            let timestamp = Column::new("", LogicalType::Timestamp { precision: 6 });
            self.non_timestamp =
                cast_exact(value, SourceProperties { padded: false, assumed_utc: true }, &timestamp, text_buffer)
                    .is_err();
        }
    }

    fn merge(&mut self, other: &Self) {
        self.integer_digits = self.integer_digits.max(other.integer_digits);
        self.fraction_digits = self.fraction_digits.max(other.fraction_digits);
        self.non_timestamp |= other.non_timestamp;
    }
}

impl ColumnStatistics {
    /// Whether every value of an exact number column is a 64-bit integer.
    pub fn fits_int64(&self) -> bool {
        let is_in_range = self.integer_digits < INT64_DIGITS
            || self.integer_digits == INT64_DIGITS && self.exceeds_int64 == Some(false);
        is_in_range && self.fraction_digits == 0 && self.mismatched_types.is_empty()
    }

    pub fn observe(&mut self, logical_type: LogicalType, column_array: &ColumnArray) {
        let array = column_array.array();
        let mismatched_values =
            column_array.overflow_values().iter().filter(|(row_index, _)| array.is_null(*row_index));
        self.has_null |= array.null_count() > mismatched_values.clone().count();
        self.has_overflow_values |= !column_array.overflow_values().is_empty();
        let mut text_buffer = String::new();
        for (_, value) in mismatched_values {
            self.mismatch_statistics.get_or_insert_default().observe(value.get(), &mut text_buffer);
            if !self.mismatched_types.contains(value.get().get_class()) {
                self.mismatched_types.insert(value.get().get_class().to_owned());
            }
        }
        match PhysicalType::from_logical_type(logical_type) {
            PhysicalType::Int16 => self.observe_unscaled_values(array.as_primitive::<Int16Type>().values(), 0),
            PhysicalType::Int32 => self.observe_unscaled_values(array.as_primitive::<Int32Type>().values(), 0),
            PhysicalType::Int64 => self.observe_unscaled_values(array.as_primitive::<Int64Type>().values(), 0),
            PhysicalType::Decimal64 { scale, .. } => {
                self.observe_unscaled_values(array.as_primitive::<Decimal64Type>().values(), scale)
            }
            PhysicalType::Decimal128 { scale, .. } => {
                self.observe_unscaled_values(array.as_primitive::<Decimal128Type>().values(), scale)
            }
            PhysicalType::Date => self.observe_days(array.as_primitive::<Date32Type>().values(), 1),
            PhysicalType::Timestamp { .. } | PhysicalType::Zoned { .. } => {
                self.observe_days(array.as_primitive::<TimestampMicrosecondType>().values(), 86_400_000_000);
            }
            PhysicalType::Number => column_array.for_each(
                0..array.len(),
                #[inline(always)]
                |_, value| {
                    if !value.is_null() {
                        self.observe_number(value)
                    }
                },
            ),
            physical_type @ (PhysicalType::Text | PhysicalType::Bytes) => {
                self.observe_lengths(column_array, physical_type == PhysicalType::Text)
            }
            _ => {}
        }
        let is_unmeasured = match PhysicalType::from_logical_type(logical_type) {
            PhysicalType::Date | PhysicalType::Timestamp { .. } | PhysicalType::Zoned { .. } => {
                self.day_range == (0, 0)
            }
            physical_type => {
                matches!(physical_type, PhysicalType::Time { .. } | PhysicalType::Interval | PhysicalType::Uuid)
            }
        };
        self.unmeasured_values |= is_unmeasured && array.null_count() < array.len();
    }

    fn observe_unscaled_values<T: Copy + Ord + Default + Into<i128>>(&mut self, unscaled_values: &[T], scale: u8) {
        let (min, max) = find_min_max(unscaled_values);
        let digits = min.into().unsigned_abs().max(max.into().unsigned_abs()).checked_ilog10().map_or(0, |log| log + 1);
        self.integer_digits = self.integer_digits.max(digits.saturating_sub(scale.into()));
        self.fraction_digits = scale.into();
        if scale == 0 && digits == INT64_DIGITS {
            self.observe_wide_integer(Some(min.into()));
            self.observe_wide_integer(Some(max.into()));
        }
    }

    fn observe_wide_integer(&mut self, integer: Option<i128>) {
        let exceeds_int64 = integer.is_none_or(|integer| i64::try_from(integer).is_err());
        self.exceeds_int64 = self.exceeds_int64.max(Some(exceeds_int64));
    }

    fn observe_days<T: Copy + Ord + Default + Into<i64>>(&mut self, times: &[T], per_day: i64) {
        let (min, max) = find_min_max(times);
        self.day_range = (
            self.day_range.0.min(min.into().div_euclid(per_day)),
            self.day_range.1.max(max.into().div_euclid(per_day)),
        );
    }

    fn observe_number(&mut self, value: Value) {
        if let Some(digits) = DecimalDigits::from_value(value, &mut String::new()) {
            self.integer_digits = self.integer_digits.max(digits.integer.len() as u32);
            self.fraction_digits = self.fraction_digits.max(digits.fraction.len() as u32);
            if digits.integer.len() as u32 == INT64_DIGITS {
                self.observe_wide_integer(digits.to_unscaled(0));
            }
        }
    }

    fn observe_lengths(&mut self, column_array: &ColumnArray, is_text: bool) {
        let Some((offsets, data)) = column_array.get_variable_width_data() else { return };
        let lengths = || offsets.iter().zip(&offsets[1..]).map(|(start, end)| end - start);
        let max_bytes = lengths().max().unwrap_or(0) as u64;
        self.max_bytes = self.max_bytes.max(max_bytes);
        self.has_empty |= lengths().filter(|&length| length == 0).count() > column_array.array().null_count();
        if !is_text {
            return;
        }
        let (min, max) = data.iter().fold((u8::MAX, 0), |(min, max), &byte| (min.min(byte), max.max(byte)));
        self.has_nul |= min == 0;
        if max.is_ascii() {
            self.max_length = self.max_length.max(max_bytes);
            return;
        }
        self.has_non_ascii = true;
        for ends in offsets.windows(2) {
            let text = &data[ends[0] as usize..ends[1] as usize];
            if text.len() as u64 > self.max_length {
                self.max_length = self.max_length.max(count_utf16_units(text));
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.has_null |= other.has_null;
        self.has_empty |= other.has_empty;
        self.has_nul |= other.has_nul;
        self.has_non_ascii |= other.has_non_ascii;
        self.has_overflow_values |= other.has_overflow_values;
        self.max_bytes = self.max_bytes.max(other.max_bytes);
        self.max_length = self.max_length.max(other.max_length);
        self.integer_digits = self.integer_digits.max(other.integer_digits);
        self.fraction_digits = self.fraction_digits.max(other.fraction_digits);
        self.day_range = (self.day_range.0.min(other.day_range.0), self.day_range.1.max(other.day_range.1));
        self.mismatched_types.extend(other.mismatched_types.iter().cloned());
        if let Some(summary) = &other.mismatch_statistics {
            self.mismatch_statistics.get_or_insert_default().merge(summary);
        }
        self.unmeasured_values |= other.unmeasured_values;
        self.exceeds_int64 = self.exceeds_int64.max(other.exceeds_int64);
    }
}

/// Counts in chunks whose sum fits in a `u8`, so that the loop is vectorized.
fn count_utf16_units(utf8: &[u8]) -> u64 {
    let count_units =
        |chunk: &[u8]| chunk.iter().map(|&byte| u8::from(byte & 0xC0 != 0x80) + u8::from(byte >= 0xF0)).sum::<u8>();
    let (chunks, remainder) = utf8.as_chunks::<96>();
    chunks.iter().map(|chunk| u64::from(count_units(chunk))).sum::<u64>() + u64::from(count_units(remainder))
}

/// The minimum and maximum of `values` and zero.
fn find_min_max<T: Copy + Ord + Default>(values: &[T]) -> (T, T) {
    values.iter().fold((T::default(), T::default()), |(min, max), &value| (min.min(value), max.max(value)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn long_text_is_measured_in_utf_16() {
        for text in ["🙂".repeat(500), "aé数🙂".repeat(77)] {
            assert_eq!(count_utf16_units(text.as_bytes()), text.encode_utf16().count() as u64);
        }
    }
}

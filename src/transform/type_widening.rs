//! Chooses a logical type that can represent all of a column's values, where the declared type is not enforced.

use super::ColumnStatistics;
use crate::schema::LogicalType;

/// The widest decimal that every engine has.
const MAX_DECIMAL_DIGITS: u32 = 38;
/// A 64-bit float round-trips every decimal of this many digits.
const MAX_FLOAT_DIGITS: u32 = 15;

impl ColumnStatistics {
    /// The type of a new column for these values, and their statistics if those are valid for that type.
    pub fn choose_type(&self, declared: LogicalType) -> (LogicalType, Option<Self>) {
        let logical_type = self.widen_type(declared);
        let statistics = match &self.mismatch_statistics {
            _ if self.mismatched_types.is_empty() => Some(self.clone()),
            Some(mismatches) if logical_type == LogicalType::NUMBER => Some(Self {
                integer_digits: self.integer_digits.max(mismatches.integer_digits).max(1),
                fraction_digits: self.fraction_digits.max(mismatches.fraction_digits),
                ..self.clone()
            }),
            _ => None,
        };
        (logical_type, statistics)
    }

    fn has_only_mismatched_types(&self, classes: &[&str]) -> bool {
        !self.mismatched_types.is_empty() && self.mismatched_types.iter().all(|class| classes.contains(&class.as_str()))
    }

    fn widen_type(&self, declared: LogicalType) -> LogicalType {
        if !self.has_only_mismatched_types(&["int", "number", "float64", "text", "raw_text", "bytes"]) {
            return match declared {
                LogicalType::Text { length: Some(length), unit, fixed } if self.max_length > length.into() => {
                    LogicalType::Text { length: u32::try_from(self.max_length).ok(), unit, fixed }
                }
                unchanged => unchanged,
            };
        }
        if self.mismatched_types.contains("bytes") || self.mismatched_types.contains("raw_text") {
            return LogicalType::BINARY;
        }
        let is_numeric = declared.is_exact_number() || matches!(declared, LogicalType::Bool | LogicalType::Float64);
        if !self.mismatched_types.contains("text") && (is_numeric || !self.has_declared_values()) {
            return self.choose_number_type(declared, is_numeric);
        }
        let has_only_timestamps = self.mismatch_statistics.as_ref().is_some_and(|mismatches| !mismatches.non_timestamp);
        match declared {
            LogicalType::Date | LogicalType::Timestamp { .. } if has_only_timestamps => {
                LogicalType::Timestamp { precision: 6 }
            }
            LogicalType::Binary { .. } => LogicalType::BINARY,
            _ => LogicalType::TEXT,
        }
    }

    /// Whether a non-numeric column has any value of its declared type.
    fn has_declared_values(&self) -> bool {
        self.unmeasured_values || self.day_range != (0, 0) || self.max_bytes > 0 || self.has_empty
    }

    fn choose_number_type(&self, declared: LogicalType, is_numeric: bool) -> LogicalType {
        if self.has_only_mismatched_types(&["int"]) && (!is_numeric || declared == LogicalType::Bool) {
            return LogicalType::INT64;
        }
        let has_only_floats = self.has_only_mismatched_types(&["float64"]);
        if has_only_floats && !is_numeric {
            return LogicalType::Float64;
        }
        // The digits of the declared type's floats are not measured.
        if declared == LogicalType::Float64 {
            return LogicalType::TEXT;
        }
        let mismatches = self.mismatch_statistics.clone().unwrap_or_default();
        let integer_digits = self.integer_digits.max(mismatches.integer_digits);
        let fraction_digits = self.fraction_digits.max(mismatches.fraction_digits);
        let exceeds_decimal = integer_digits.saturating_add(fraction_digits) > MAX_DECIMAL_DIGITS;
        let fits_float =
            has_only_floats && self.integer_digits.saturating_add(self.fraction_digits) <= MAX_FLOAT_DIGITS;
        if exceeds_decimal && fits_float { LogicalType::Float64 } else { LogicalType::NUMBER }
    }
}

//! Converts a column array to the type of another column. A conversion is planned once per column, and only if needed.

use anyhow::Result;

use super::{
    CoercionRules, ColumnStatistics,
    cast::{SourceProperties, cast_exact},
};
use crate::{
    batch::{ColumnArray, ColumnBuilder, PhysicalType},
    schema::{CastError, Column, LengthUnit, LogicalType},
    value::{OwnedValue, Value},
};

#[derive(Clone, Debug)]
pub struct Conversion {
    source: SourceProperties,
    target: Column,
    rules: CoercionRules,
    recoding: Recoding,
    /// Both columns have the same physical type, text or bytes, so the array may be reused.
    may_reuse_array: bool,
    /// The cast may fail for some value, so the column must be scanned before the target is modified.
    pub is_narrowing: bool,
}

/// How values are converted between text and bytes before the cast.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Recoding {
    None,
    /// Bytes that are valid UTF-8 become that text.
    BytesToText,
    /// Text becomes its UTF-8 bytes.
    TextToBytes,
    /// The source mixes bytes with other classes, which all become the bytes of their text form.
    AllToBytes,
}

impl Recoding {
    fn choose(source: &Column, statistics: Option<&ColumnStatistics>, target: &Column, same_engine: bool) -> Self {
        let has_binary_mismatches = statistics.is_some_and(|statistics| {
            statistics.mismatched_types.contains("bytes") || statistics.mismatched_types.contains("raw_text")
        });
        match target.logical_type {
            // Within an engine that stores any value in any column, each value keeps its storage class.
            _ if same_engine && target.value_constraints.affinity_fallback.is_some() => Self::None,
            LogicalType::Text { .. } | LogicalType::Json | LogicalType::Xml => Self::BytesToText,
            LogicalType::Binary { .. }
                if has_binary_mismatches || matches!(source.logical_type, LogicalType::Binary { .. }) =>
            {
                Self::AllToBytes
            }
            LogicalType::Binary { .. } => Self::TextToBytes,
            _ => Self::None,
        }
    }

    #[inline]
    fn apply<'a>(
        self,
        value: Value<'a>,
        source_properties: SourceProperties,
        text_buffer: &'a mut String,
    ) -> Value<'a> {
        match (self, value) {
            (Self::None, _) | (_, Value::Null) => value,
            (Self::BytesToText, Value::Bytes(bytes)) => simdutf8::basic::from_utf8(bytes).map_or(value, Value::Text),
            (Self::BytesToText, _) | (_, Value::Bytes(_)) => value,
            (_, Value::Text(text)) if source_properties.padded => Value::Bytes(text.trim_end_matches(' ').as_bytes()),
            (_, Value::Text(text)) => Value::Bytes(text.as_bytes()),
            (_, Value::RawText(bytes)) => Value::Bytes(bytes),
            (Self::TextToBytes, _) => value,
            (Self::AllToBytes, _) => {
                text_buffer.clear();
                value.write_text(text_buffer);
                Value::Bytes(text_buffer.as_bytes())
            }
        }
    }
}

/// The maximum number of coercions that one value can need, applied in sequence.
const MAX_COERCION_COUNT: usize = 6;

impl Conversion {
    /// `None` if the values can be loaded unchanged. `statistics` describes the values of `source`.
    pub fn plan(
        source: &Column,
        statistics: Option<&ColumnStatistics>,
        target: &Column,
        same_engine: bool,
        rules: CoercionRules,
    ) -> Result<Option<Self>> {
        rules.validate(target)?;
        let constraints = &target.value_constraints;
        // Invalid UTF-8 can be cast only to a column that stores raw text.
        let may_reject_raw_text = target.logical_type.is_textual()
            && statistics.is_some_and(|statistics| statistics.has_overflow_values)
            && !constraints.accepts_raw_text
            && constraints.affinity_fallback.is_none();
        let is_same_type = same_engine
            && !may_reject_raw_text
            && !(constraints.has_user_type && constraints.check.is_some())
            && source.native_type == target.native_type
            && source.logical_type == target.logical_type
            && source.collation == target.collation;
        let is_infallible = !rules.is_unconditional()
            && (target.nullable || statistics.map_or(!source.nullable, |statistics| !statistics.has_null))
            && constraints.labels.is_none()
            && (constraints.charset.is_none()
                || statistics.is_some_and(|statistics| {
                    !statistics.has_non_ascii && (is_same_type || !statistics.has_overflow_values)
                }))
            && (is_same_type
                || statistics.is_some_and(|statistics| is_always_castable(source.logical_type, statistics, target)));
        let same_variant = match (
            PhysicalType::from_logical_type(source.logical_type),
            PhysicalType::from_logical_type(target.logical_type),
        ) {
            (
                PhysicalType::Int16 | PhysicalType::Int32 | PhysicalType::Int64,
                PhysicalType::Int16 | PhysicalType::Int32 | PhysicalType::Int64,
            ) => true,
            (
                PhysicalType::Decimal64 { scale, .. } | PhysicalType::Decimal128 { scale, .. },
                PhysicalType::Decimal64 { scale: other_scale, .. }
                | PhysicalType::Decimal128 { scale: other_scale, .. },
            ) => scale == other_scale,
            (source, target) => std::mem::discriminant(&source) == std::mem::discriminant(&target),
        };
        if is_infallible && same_variant {
            return Ok(None);
        }
        Ok(Some(Self {
            source: SourceProperties::from_column(source),
            target: target.clone(),
            rules,
            recoding: Recoding::choose(source, statistics, target, same_engine),
            may_reuse_array: same_variant
                && matches!(
                    PhysicalType::from_logical_type(target.logical_type),
                    PhysicalType::Text | PhysicalType::Bytes
                ),
            is_narrowing: !is_infallible,
        }))
    }

    /// Whether a rule may change values, so that distinct values may become equal.
    pub fn is_lossy(&self) -> bool {
        self.rules != CoercionRules::default()
    }

    /// Returns the converted array and the number of coerced values. A value that cannot be cast becomes NULL, and
    /// `on_error` is called with its row index and the error.
    pub fn apply(&self, array: &ColumnArray, on_error: &mut dyn FnMut(usize, CastError)) -> Result<(ColumnArray, u64)> {
        if self.may_reuse_array && self.leaves_unchanged(array) {
            return Ok((array.clone(), 0));
        }
        let mut out = ColumnBuilder::new(self.target.logical_type);
        let mut recoded_text = String::new();
        let mut text_buffer = String::new();
        let mut coerced_count = 0;
        let unconditional = self.rules.is_unconditional();
        for row_index in 0..array.array().len() {
            let original = array.get(row_index);
            let substitute = if unconditional { self.rules.find_substitute(original, &self.target) } else { None };
            let chosen = substitute.unwrap_or(original);
            let value = match (&chosen, self.target.logical_type) {
                (Value::Uuid(bytes), LogicalType::Binary { .. }) => Value::Bytes(bytes),
                _ => self.recoding.apply(chosen, self.source, &mut recoded_text),
            };
            match cast_exact(value, self.source, &self.target, &mut text_buffer) {
                Ok(converted) => {
                    out.push(converted);
                    coerced_count += u64::from(substitute.is_some());
                }
                Err(cast_error) => match self.coerce_or_fail(value, cast_error) {
                    Ok((coerced_value, changed)) => {
                        out.push(coerced_value.get());
                        coerced_count += u64::from(changed || substitute.is_some());
                    }
                    Err(cast_error) => {
                        on_error(row_index, cast_error);
                        out.push_null();
                    }
                },
            }
        }
        Ok((out.finish()?, coerced_count))
    }

    /// Whether the cast leaves every text or binary value unchanged, so that the array needs no copy.
    fn leaves_unchanged(&self, array: &ColumnArray) -> bool {
        let mut text_buffer = String::new();
        let is_unchanged = |row_index| {
            let value = array.get(row_index);
            match (value, cast_exact(value, self.source, &self.target, &mut text_buffer)) {
                // Casting text can only trim it.
                (Value::Text(text), Ok(Value::Text(converted))) => text.len() == converted.len(),
                (_, converted) => converted.is_ok(),
            }
        };
        !self.rules.is_unconditional()
            && array.overflow_values().is_empty()
            && (0..array.array().len()).all(is_unchanged)
    }

    /// Applies the rules that handle `cast_error`. If the cast still fails, falls back to the column's type affinity, if it
    /// has one. Also returns whether the value was changed.
    #[cold]
    fn coerce_or_fail(&self, value: Value, mut cast_error: CastError) -> Result<(OwnedValue, bool), CastError> {
        let mut coerced_value: Option<OwnedValue> = None;
        for _ in 0..MAX_COERCION_COUNT {
            let Some(next) = self.rules.apply_coercion(
                coerced_value.as_ref().map_or(value, OwnedValue::get),
                cast_error,
                &self.target,
            ) else {
                break;
            };
            match cast_exact(next.get(), self.source, &self.target, &mut String::new()) {
                Ok(converted) => return Ok((converted.to_owned(), true)),
                Err(remaining) => cast_error = remaining,
            }
            coerced_value = Some(next);
        }
        let last = coerced_value.as_ref().map_or(value, OwnedValue::get);
        if last.is_null() {
            return Err(cast_error);
        }
        let fallback_value =
            self.target.value_constraints.affinity_fallback.and_then(|fallback| fallback(last, &self.target));
        fallback_value.map(|fallback_value| (fallback_value, coerced_value.is_some())).ok_or(cast_error)
    }
}

/// Whether the types and the column statistics prove that every value can be cast exactly.
fn is_always_castable(source: LogicalType, statistics: &ColumnStatistics, target: &Column) -> bool {
    use LogicalType::*;
    let constraints = &target.value_constraints;
    let in_range = constraints.range.as_ref().is_none_or(|(min, max)| {
        let days =
            min.get().to_timestamp().zip(max.get().to_timestamp()).map(|(min, max)| (min.to_days(), max.to_days()));
        // A margin of one day on each side allows for time zone offsets.
        days.is_some_and(|(min, max)| min + 1 < statistics.day_range.0 && statistics.day_range.1 < max - 1)
    });
    if statistics.has_overflow_values
        || !in_range
        || constraints.time_resolution.is_some()
        || constraints.check.is_some()
        || (constraints.rejects_empty && statistics.has_empty)
    {
        return false;
    }
    let is_within_limit =
        |statistics: u64, length: Option<u32>| length.is_none_or(|length| statistics <= length.into());
    match (source, target.logical_type) {
        (Bool, Bool | Int { .. }) | (Uuid, Uuid) | (Date, Date | Timestamp { .. }) => true,
        (Int { bits }, Int { bits: target_bits }) if bits <= target_bits => true,
        (Int { .. } | Decimal { .. } | Number { .. }, _) => match target.logical_type {
            Int { bits: bits @ 16.. } => {
                statistics.fraction_digits == 0
                    && statistics.integer_digits <= LogicalType::get_integer_range(bits).1.ilog10()
            }
            Decimal { precision, scale } => {
                statistics.fraction_digits <= scale.into() && statistics.integer_digits <= (precision - scale).into()
            }
            target_type => target_type == LogicalType::NUMBER,
        },
        (Float32, Float32) | (Float32 | Float64, Float64) => constraints.allows_nan && constraints.allows_infinity,
        (Time { precision: digits }, Time { precision: target_digits })
        | (Timestamp { precision: digits }, Timestamp { precision: target_digits })
        | (
            TimestampUtc { precision: digits },
            TimestampUtc { precision: target_digits } | TimestampWithOffset { precision: target_digits },
        )
        | (TimestampWithOffset { precision: digits }, TimestampWithOffset { precision: target_digits })
        | (Interval { precision: digits }, Interval { precision: target_digits }) => digits <= target_digits,
        (Text { .. } | Json | Xml | Native | Any, Text { length, unit, .. }) => {
            !(constraints.rejects_nul && statistics.has_nul)
                && is_within_limit(
                    if unit == LengthUnit::Bytes { statistics.max_bytes } else { statistics.max_length },
                    length,
                )
        }
        (Binary { .. }, Binary { length, fixed: false }) => is_within_limit(statistics.max_bytes, length),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        schema::{Charset, TimeResolution, ValueConstraints},
        value::datetime,
    };

    fn convert_value(value: Value, target: &Column, rules: &str) -> Result<String, CastError> {
        let mut array = ColumnBuilder::new(LogicalType::Any);
        array.push(value);
        let rules = CoercionRules::try_from(rules.parse::<toml::Value>().unwrap()).unwrap();
        let conversion =
            Conversion::plan(&Column::new("c", LogicalType::Any), None, target, false, rules).unwrap().unwrap();
        let mut first_error = None;
        let (array, _) =
            conversion.apply(&array.finish().unwrap(), &mut |_, cast_error| first_error = Some(cast_error)).unwrap();
        first_error.map_or_else(|| Ok(array.get(0).format_excerpt()), Err)
    }

    fn build_column(logical_type: LogicalType, constraints: ValueConstraints) -> Column {
        Column { value_constraints: constraints, ..Column::new("c", logical_type) }
    }

    #[test]
    fn rejects_lossy_number_casts() {
        let price = build_column(LogicalType::Decimal { precision: 4, scale: 2 }, ValueConstraints::default());
        assert_eq!(convert_value(Value::Float64(0.99), &price, "[]").unwrap(), "0.99");
        assert_eq!(convert_value(Value::Number("1.005"), &price, "[]"), Err(CastError::Precision));
        assert_eq!(convert_value(Value::Number("1.005"), &price, "'round'").unwrap(), "1.01");
        assert_eq!(convert_value(Value::Number("99.995"), &price, "'round'"), Err(CastError::TooHigh));
        assert_eq!(convert_value(Value::Number("99.995"), &price, "['round', 'clamp']").unwrap(), "99.99");
        assert_eq!(convert_value(Value::Float64(f64::NAN), &price, "[]"), Err(CastError::NotANumber));
        assert_eq!(convert_value(Value::Float64(f64::NAN), &price, "{ to_null = 'nan' }").unwrap(), "NULL");
        assert_eq!(
            convert_value(Value::Text("00123"), &build_column(LogicalType::INT64, ValueConstraints::default()), "[]"),
            Err(CastError::Type)
        );
        let float = build_column(LogicalType::Float64, ValueConstraints::default());
        assert_eq!(convert_value(Value::Number("64.8"), &float, "[]").unwrap(), "64.8");
        assert_eq!(convert_value(Value::Int((1 << 53) + 1), &float, "[]"), Err(CastError::Precision));
    }

    #[test]
    fn enforces_time_resolution_and_range() {
        let parse_timestamp = |text| datetime::parse(text).unwrap();
        let range =
            Some((parse_timestamp("1753-01-01").to_owned(), parse_timestamp("9999-12-31 23:59:59.997").to_owned()));
        let datetime = build_column(
            LogicalType::Timestamp { precision: 3 },
            ValueConstraints {
                range,
                time_resolution: Some(TimeResolution::ThreeHundredth),
                ..ValueConstraints::default()
            },
        );
        assert_eq!(
            convert_value(parse_timestamp("2020-01-01 09:37:10.007"), &datetime, "[]").unwrap(),
            "2020-01-01 09:37:10.007"
        );
        assert_eq!(
            convert_value(parse_timestamp("2020-01-01 09:37:10.005"), &datetime, "[]"),
            Err(CastError::Precision)
        );
        assert_eq!(
            convert_value(parse_timestamp("2020-01-01 09:37:10.005"), &datetime, "'truncate'").unwrap(),
            "2020-01-01 09:37:10.003"
        );
        assert_eq!(
            convert_value(parse_timestamp("2020-01-01 23:59:59.999"), &datetime, "'round'").unwrap(),
            "2020-01-02 00:00:00"
        );
        assert_eq!(convert_value(parse_timestamp("1701-10-05"), &datetime, "[]"), Err(CastError::TooLow));
        assert_eq!(
            convert_value(Value::Text("1701-10-05"), &datetime, "{ clamp_min = '1753-01-01' }").unwrap(),
            "1753-01-01 00:00:00"
        );
        assert_eq!(convert_value(parse_timestamp("2020-01-01 12:00+02:00"), &datetime, "[]"), Err(CastError::Zone));
        assert_eq!(
            convert_value(parse_timestamp("2020-01-01 12:00+02:00"), &datetime, "'utc'").unwrap(),
            "2020-01-01 10:00:00"
        );
    }

    #[test]
    fn measures_text_in_target_length_unit() {
        let bytes = LogicalType::Text { length: Some(4), unit: LengthUnit::Bytes, fixed: false };
        let build_text_column = |encoding| {
            build_column(
                bytes,
                ValueConstraints {
                    charset: Some(Charset::from_encoding(encoding)),
                    rejects_nul: true,
                    ..ValueConstraints::default()
                },
            )
        };
        assert_eq!(
            convert_value(Value::Text("かな"), &build_text_column(encoding_rs::SHIFT_JIS), "[]").unwrap(),
            "\"かな\""
        );
        assert_eq!(
            convert_value(Value::Text("かなか"), &build_text_column(encoding_rs::SHIFT_JIS), "[]"),
            Err(CastError::Length)
        );
        assert_eq!(
            convert_value(Value::Text("aかなか"), &build_text_column(encoding_rs::SHIFT_JIS), "'truncate'").unwrap(),
            "\"aか\""
        );
        assert_eq!(
            convert_value(Value::Text("か"), &build_text_column(encoding_rs::WINDOWS_1252), "[]"),
            Err(CastError::Charset)
        );
        assert_eq!(
            convert_value(
                Value::Text("a\0か"),
                &build_text_column(encoding_rs::WINDOWS_1252),
                "['strip_nul', { replace_chars = '?' }]"
            )
            .unwrap(),
            "\"a?\""
        );
    }
}

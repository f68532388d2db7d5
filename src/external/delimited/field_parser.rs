//! Parses one column's fields as its type. Ambiguous text is an error; no interpretation is chosen by default.

use anyhow::Result;

use super::{
    dates::{self, DateFormats, DateOrder},
    numbers,
};
use crate::{
    batch::{ColumnBuilder, PhysicalType},
    bundle::format::delimited::{LARGE_TEXT_BYTES, parse_canonical_text},
    error::{Classify, ErrorKind},
    external::options::{DecimalMark, FileReadOptions},
    schema::{Column, LogicalType},
    transform::cast::{self, SourceProperties},
    value::{NonFinite, Value, datetime::NANOS_PER_SECOND, decimal::DecimalDigits},
};

/// The parsing conventions that apply to all columns of a file.
#[derive(Clone, Debug)]
pub struct ParseConventions {
    pub date_formats: DateFormats,
    pub decimal_mark: Option<DecimalMark>,
    null_markers: Vec<String>,
    offset: Option<i32>,
    trim: bool,
}

/// A field that is not NULL.
#[derive(Clone, Copy, PartialEq)]
pub enum FieldContent<'a> {
    /// An empty value in a text or binary column, and NULL in any other.
    Empty,
    Text(&'a str),
}

/// Parses `--time-zone` as seconds east of UTC.
pub fn parse_time_zone(read_options: &FileReadOptions) -> Result<Option<i32>> {
    let offset = |zone| {
        dates::parse_offset(zone)
            .context_as(ErrorKind::InvalidOption, "--time-zone takes UTC or an offset such as +02:00")
    };
    read_options.time_zone.as_deref().map(offset).transpose()
}

impl ParseConventions {
    pub fn new(read_options: &FileReadOptions) -> Result<Self> {
        Ok(Self {
            date_formats: DateFormats::new(read_options.date_format.as_deref().unwrap_or_default())?,
            decimal_mark: read_options.decimal,
            null_markers: read_options.null.clone().unwrap_or_default(),
            offset: parse_time_zone(read_options)?,
            trim: read_options.trim.unwrap_or_default(),
        })
    }

    /// Returns `None` for NULL. `is_quoted` is set if the field is quoted, or is bcp's NUL for empty text.
    #[inline]
    pub fn classify_field<'a>(&self, text: &'a str, is_quoted: bool) -> Option<FieldContent<'a>> {
        let text = if self.trim { text.trim() } else { text };
        match text {
            _ if self
                .null_markers
                .iter()
                .any(|null_marker| null_marker == text && (!is_quoted || null_marker.is_empty())) =>
            {
                None
            }
            "" => (is_quoted || !self.null_markers.is_empty()).then_some(FieldContent::Empty),
            _ => Some(FieldContent::Text(text)),
        }
    }

    /// Trims a field of a non-text column. Returns `None` for NULL.
    pub fn trim_non_null<'a>(&self, text: &'a str) -> Option<&'a str> {
        Some(text.trim())
            .filter(|text| !text.is_empty() && !self.null_markers.iter().any(|null_marker| null_marker == text))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FieldError {
    Invalid,
    MissingOffset,
    /// The column's other values may determine the convention.
    Ambiguous,
}

#[derive(Default)]
pub struct ParseBuffers {
    normalized: String,
    alternative: String,
    bytes: Vec<u8>,
}

#[derive(Clone, Debug)]
pub struct FieldParser {
    pub column: Column,
    pub decimal_mark: Option<DecimalMark>,
    pub date_order: Option<DateOrder>,
    /// If the decimal mark is unknown, `1.234` is parsed with a decimal point.
    pub assumes_point: bool,
    /// Texts that a `coerce` rule will replace.
    pub coerced: Vec<String>,
    physical_type: PhysicalType,
    /// The column's time resolution, in nanoseconds.
    resolution_nanos: i64,
}

impl FieldParser {
    pub fn new(name: &str, logical_type: LogicalType, conventions: &ParseConventions, assumes_point: bool) -> Self {
        // An integer is not written with three decimals, so in an integer column 1.000 may mean one thousand.
        let is_integer = matches!(
            logical_type,
            LogicalType::Int { .. }
                | LogicalType::Decimal { scale: 0, .. }
                | LogicalType::Number { scale: Some(..=0), .. }
        );
        let mut field = Self {
            column: Column::new(name, logical_type),
            decimal_mark: conventions.decimal_mark,
            date_order: conventions.date_formats.order,
            assumes_point: assumes_point && !is_integer,
            coerced: Vec::new(),
            physical_type: PhysicalType::Text,
            resolution_nanos: 1,
        };
        field.set_logical_type(logical_type);
        field
    }

    pub fn set_logical_type(&mut self, logical_type: LogicalType) {
        self.column.logical_type = logical_type;
        self.physical_type = PhysicalType::from_logical_type(logical_type);
        self.resolution_nanos =
            logical_type.get_fractional_precision().map_or(1, |digits| NANOS_PER_SECOND / 10_i64.pow(digits.into()));
    }

    pub fn is_text(&self) -> bool {
        self.physical_type == PhysicalType::Text
    }

    pub fn is_number(&self) -> bool {
        self.column.logical_type.is_exact_number()
            || matches!(self.physical_type, PhysicalType::Float32 | PhysicalType::Float64)
    }

    pub fn is_date(&self) -> bool {
        matches!(self.physical_type, PhysicalType::Date | PhysicalType::Timestamp { .. } | PhysicalType::Zoned { .. })
    }

    fn has_decimal_point(&self) -> bool {
        self.decimal_mark.map_or(self.assumes_point, |mark| mark == DecimalMark::Point)
    }

    /// Whether the type's canonical text form is unambiguous, so that `natural` can parse it.
    pub fn has_fast_path(&self, conventions: &ParseConventions) -> bool {
        self.coerced.is_empty()
            && match self.physical_type {
                _ if self.column.logical_type == (LogicalType::Int { bits: 8 }) => false,
                PhysicalType::Decimal64 { scale, .. } | PhysicalType::Decimal128 { scale, .. } => {
                    scale == 0 || self.has_decimal_point()
                }
                PhysicalType::Number | PhysicalType::Float32 | PhysicalType::Float64 | PhysicalType::Interval => false,
                _ => !(self.is_date() && conventions.date_formats.has_patterns()),
            }
    }

    /// Pushes a value that does not fit the column as an overflow value, which the import rejects or coerces.
    #[inline(always)]
    pub fn push(
        &self,
        (content, has_fast_path): (FieldContent, bool),
        conventions: &ParseConventions,
        buffers: &mut ParseBuffers,
        column_builder: &mut ColumnBuilder,
    ) -> Result<(), FieldError> {
        match (content, self.physical_type) {
            (FieldContent::Text(text), PhysicalType::Text) => column_builder.push_utf8(text.as_bytes()),
            (FieldContent::Empty, PhysicalType::Text) => column_builder.push_utf8(&[]),
            (FieldContent::Empty, PhysicalType::Bytes) => column_builder.push(Value::Bytes(&[])),
            (FieldContent::Empty, _) => column_builder.push_null(),
            (FieldContent::Text(text), PhysicalType::Bytes)
                if text.len() >= LARGE_TEXT_BYTES && column_builder.try_push_hex(strip_hex_prefix(text.trim())) => {}
            (FieldContent::Text(text), physical_type) => {
                match has_fast_path.then(|| parse_canonical_text(text, physical_type, &mut buffers.bytes)).flatten() {
                    Some(value) if self.is_canonical(value, text) => column_builder.push(value),
                    _ => return self.push_slow_path(text, conventions, buffers, column_builder),
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn is_canonical(&self, value: Value, text: &str) -> bool {
        match value {
            Value::Decimal(_, 0) => !text.bytes().any(|byte| byte == b'.'),
            Value::Time(nanos) => nanos % self.resolution_nanos == 0,
            Value::Timestamp(timestamp) | Value::Zoned(timestamp, _) => {
                timestamp.nanos == 0 || i64::from(timestamp.nanos) % self.resolution_nanos == 0
            }
            _ => true,
        }
    }

    #[inline(never)]
    fn push_slow_path(
        &self,
        text: &str,
        conventions: &ParseConventions,
        buffers: &mut ParseBuffers,
        column_builder: &mut ColumnBuilder,
    ) -> Result<(), FieldError> {
        let Some(text) = conventions.trim_non_null(text) else {
            column_builder.push_null();
            return Ok(());
        };
        let is_float32 = self.physical_type == PhysicalType::Float32;
        let mut cast_buffer = String::new();
        match self.parse(text, conventions, buffers) {
            Err(FieldError::Invalid) if self.coerced.iter().any(|coerced_text| coerced_text == text) => {
                column_builder.push(Value::Text(text))
            }
            Err(field_error) => return Err(field_error),
            Ok(value @ Value::Bytes(_)) => column_builder.push(value),
            Ok(value) if is_float32 || self.physical_type == PhysicalType::Float64 => {
                column_builder.push(match value {
                    Value::Number(normalized) => numbers::parse_exact_float(normalized, is_float32).unwrap_or(value),
                    Value::NonFinite(non_finite) if is_float32 => Value::Float32(non_finite.to_float() as f32),
                    Value::NonFinite(non_finite) => Value::Float64(non_finite.to_float()),
                    _ => value,
                })
            }
            Ok(value) => match cast::cast_exact(value, SourceProperties::default(), &self.column, &mut cast_buffer) {
                Ok(value) => column_builder.push(value),
                Err(_) => column_builder.push_overflow_value(value, Value::Null),
            },
        }
        Ok(())
    }

    /// Parses trimmed text, at any precision.
    pub fn parse<'a>(
        &self,
        text: &'a str,
        conventions: &ParseConventions,
        buffers: &'a mut ParseBuffers,
    ) -> Result<Value<'a>, FieldError> {
        let matches_any = |words: [&str; 5]| words.iter().any(|word| word.eq_ignore_ascii_case(text));
        match self.physical_type {
            _ if (self.is_number() || self.is_date())
                && let Some(non_finite) = parse_non_finite(text) =>
            {
                Some(Value::NonFinite(non_finite))
            }
            _ if self.is_number() => return self.parse_number(text, buffers),
            _ if self.is_date() => return self.parse_date(text, conventions),
            PhysicalType::Bool if matches_any(["true", "t", "yes", "y", "1"]) => Some(Value::Bool(true)),
            PhysicalType::Bool if matches_any(["false", "f", "no", "n", "0"]) => Some(Value::Bool(false)),
            PhysicalType::Time { .. } => dates::parse_time(text).map(Value::Time),
            PhysicalType::Interval => dates::parse_interval(text).map(Value::Interval),
            PhysicalType::Bytes => {
                parse_canonical_text(strip_hex_prefix(text), PhysicalType::Bytes, &mut buffers.bytes)
            }
            physical_type => parse_canonical_text(text, physical_type, &mut buffers.bytes),
        }
        .ok_or(FieldError::Invalid)
    }

    fn parse_number<'a>(
        &self,
        text: &str,
        ParseBuffers { normalized, alternative, .. }: &'a mut ParseBuffers,
    ) -> Result<Value<'a>, FieldError> {
        let first = numbers::normalize_number(text, self.decimal_mark.unwrap_or(DecimalMark::Point), normalized);
        if self.decimal_mark.is_none() && !(self.assumes_point && first.is_some() && !text.contains(',')) {
            match (first, numbers::normalize_number(text, DecimalMark::Comma, alternative)) {
                (Some(_), Some(_)) if normalized == alternative => {}
                (Some(_), None) if !text.contains(',') => {}
                (None, None) => {}
                _ => return Err(FieldError::Ambiguous),
            }
        }
        first.ok_or(FieldError::Invalid)?;
        // An unbounded numeric column stores the text, so remove leading zeros and the sign of zero.
        let digits = DecimalDigits::parse(normalized).ok_or(FieldError::Invalid)?;
        if self.physical_type == PhysicalType::Number {
            let prefix_length = normalized.bytes().take_while(|byte| b"-0".contains(byte)).count();
            let start = prefix_length - usize::from(digits.integer.is_empty());
            let sign = if digits.negative { "-" } else { "" };
            normalized.replace_range(..start, sign);
        }
        Ok(Value::Number(normalized))
    }

    fn parse_date(&self, text: &str, conventions: &ParseConventions) -> Result<Value<'static>, FieldError> {
        let read = |order| conventions.date_formats.parse(text, order);
        let value = read(self.date_order.unwrap_or(DateOrder::DayFirst));
        if self.date_order.is_none() && value != read(DateOrder::MonthFirst) {
            return Err(FieldError::Ambiguous);
        }
        let value = value.ok_or(FieldError::Invalid)?;
        let PhysicalType::Zoned { offsets, .. } = self.physical_type else { return Ok(value) };
        let (timestamp, offset) = match (value, value.to_timestamp().zip(conventions.offset)) {
            (Value::Zoned(timestamp, offset), _) => (timestamp, offset),
            (_, Some((local, offset))) => (local.add_seconds((-offset).into()), offset),
            (_, None) => return Err(FieldError::MissingOffset),
        };
        Ok(Value::Zoned(timestamp, if offsets { offset } else { 0 }))
    }

    /// Returns the error message for `text`, and the hint if there is one.
    pub fn describe_error(
        &self,
        text: &str,
        field_error: FieldError,
        conventions: &ParseConventions,
    ) -> (String, Option<String>) {
        const NULL_HINT: &str = "if it represents NULL, name it with --null";
        let excerpt = Value::Text(text).format_excerpt();
        let unconstrained_parser = Self { decimal_mark: None, date_order: None, assumes_point: false, ..self.clone() };
        let is_parsable = unconstrained_parser.parse(text.trim(), conventions, &mut ParseBuffers::default())
            != Err(FieldError::Invalid);
        let with_hint = |reason: &str, hint: &str| (format!("{excerpt} {reason}"), Some(hint.to_owned()));
        match field_error {
            FieldError::MissingOffset => {
                with_hint("has no zone offset, which the column needs", "give one with --time-zone")
            }
            FieldError::Ambiguous if self.is_date() => with_hint(
                "is ambiguous: the day or the month may come first",
                "pass --date-format dmy or --date-format mdy",
            ),
            FieldError::Ambiguous => with_hint(
                "is ambiguous: the mark may be for decimals or for thousands",
                "pass --decimal point or --decimal comma",
            ),
            FieldError::Invalid if is_parsable && self.is_date() => {
                (format!("{excerpt} has its day and month in another order than the other rows or --date-format"), None)
            }
            FieldError::Invalid if is_parsable => {
                (format!("{excerpt} has another decimal mark than the other rows or --decimal"), None)
            }
            FieldError::Invalid if self.is_date() && conventions.date_formats.has_patterns() => {
                with_hint("does not match --date-format, which may be given more than once", NULL_HINT)
            }
            FieldError::Invalid if self.is_date() => with_hint(
                "is not a date in a known format",
                &format!(
                    "give its pattern with --date-format, such as DD/MM/YY, or `excel` for a spreadsheet's day \
                     numbers; {NULL_HINT}"
                ),
            ),
            FieldError::Invalid if self.is_number() => with_hint("is not a number", NULL_HINT),
            FieldError::Invalid if self.physical_type == PhysicalType::Bytes => {
                with_hint("is not binary data in hexadecimal", NULL_HINT)
            }
            FieldError::Invalid => {
                with_hint(&format!("is not a value of type {}", self.column.logical_type), NULL_HINT)
            }
        }
    }
}

fn strip_hex_prefix(text: &str) -> &str {
    ["0x", "0X", "\\x"].iter().find_map(|prefix| text.strip_prefix(prefix)).unwrap_or(text)
}

pub fn parse_non_finite(text: &str) -> Option<NonFinite> {
    match text.trim_prefix('+') {
        "inf" | "Inf" | "INF" => Some(NonFinite::Infinity),
        "-inf" | "-Inf" | "-INF" => Some(NonFinite::NegativeInfinity),
        text => NonFinite::parse(text),
    }
}

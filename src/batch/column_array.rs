//! One column of a batch.
//!
//! Values are stored in the Arrow array for the column's type. What that array cannot represent is stored separately:
//! sub-microsecond digits, UTC offsets, and overflow values such as `infinity`. [`ColumnArray::get`] combines them, so
//! callers see whole values.

use anyhow::Result;
use arrow_array::{Array, ArrayRef, BinaryArray, StringArray, cast::AsArray, types::*};
use arrow_buffer::{BooleanBuffer, NullBuffer, ScalarBuffer};
use arrow_schema::{DataType, TimeUnit::Microsecond};
use uuid::Uuid;

use crate::{
    error::ensure,
    schema::LogicalType,
    value::{Interval, OwnedValue, Timestamp, Value},
};

/// The representation of a logical type in memory and in Parquet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PhysicalType {
    Bool,
    Int16,
    Int32,
    Int64,
    Decimal64 { precision: u8, scale: u8 },
    Decimal128 { precision: u8, scale: u8 },
    Float32,
    Float64,
    Date,
    Time { nanos: bool },
    Timestamp { nanos: bool },
    Zoned { nanos: bool, offsets: bool },
    Text,
    Number,
    Uuid,
    Interval,
    Bytes,
}

impl PhysicalType {
    pub fn from_logical_type(logical_type: LogicalType) -> Self {
        let nanos = logical_type.get_fractional_precision().is_some_and(|digits| digits > 6);
        match logical_type {
            LogicalType::Bool => Self::Bool,
            LogicalType::Int { bits: ..=16 } => Self::Int16,
            LogicalType::Int { bits: ..=32 } => Self::Int32,
            LogicalType::Int { .. } => Self::Int64,
            LogicalType::Decimal { precision: precision @ ..=18, scale } => Self::Decimal64 { precision, scale },
            LogicalType::Decimal { precision, scale } => Self::Decimal128 { precision, scale },
            LogicalType::Number { .. } => Self::Number,
            LogicalType::Float32 => Self::Float32,
            LogicalType::Float64 => Self::Float64,
            LogicalType::Binary { .. } => Self::Bytes,
            LogicalType::Date => Self::Date,
            LogicalType::Time { .. } => Self::Time { nanos },
            LogicalType::Timestamp { .. } => Self::Timestamp { nanos },
            LogicalType::TimestampUtc { .. } => Self::Zoned { nanos, offsets: false },
            LogicalType::TimestampWithOffset { .. } => Self::Zoned { nanos, offsets: true },
            LogicalType::Interval { .. } => Self::Interval,
            LogicalType::Uuid => Self::Uuid,
            LogicalType::Text { .. }
            | LogicalType::Json
            | LogicalType::Xml
            | LogicalType::Native
            | LogicalType::Any => Self::Text,
        }
    }

    pub fn to_arrow_type(self) -> DataType {
        match self {
            Self::Bool => DataType::Boolean,
            Self::Int16 => DataType::Int16,
            Self::Int32 => DataType::Int32,
            Self::Int64 => DataType::Int64,
            Self::Decimal64 { precision, scale } => DataType::Decimal64(precision, scale as i8),
            Self::Decimal128 { precision, scale } => DataType::Decimal128(precision, scale as i8),
            Self::Float32 => DataType::Float32,
            Self::Float64 => DataType::Float64,
            Self::Date => DataType::Date32,
            Self::Time { .. } => DataType::Time64(Microsecond),
            Self::Timestamp { .. } => DataType::Timestamp(Microsecond, None),
            Self::Zoned { .. } => DataType::Timestamp(Microsecond, Some("UTC".into())),
            Self::Text | Self::Number | Self::Uuid | Self::Interval => DataType::Utf8,
            Self::Bytes => DataType::Binary,
        }
    }

    #[inline]
    pub fn has_nanos(self) -> bool {
        matches!(self, Self::Time { nanos: true } | Self::Timestamp { nanos: true } | Self::Zoned { nanos: true, .. })
    }

    #[inline]
    pub fn has_offsets(self) -> bool {
        matches!(self, Self::Zoned { offsets: true, .. })
    }
}

#[derive(Clone, Debug)]
pub struct ColumnArray {
    array: ArrayRef,
    typed: TypedArray,
    nulls: Option<NullBuffer>,
    /// Nanoseconds beyond the array's microseconds; empty unless the physical type has them.
    nanos: ScalarBuffer<i16>,
    /// Seconds east of UTC; empty unless the physical type has them.
    offsets: ScalarBuffer<i32>,
    /// Sorted by row index. Each overrides the array's value in that row.
    overflow_values: Vec<(usize, OwnedValue)>,
    has_nulls_or_overflow: bool,
}

/// The array, downcast once.
#[derive(Clone, Debug)]
#[repr(u8)]
enum TypedArray {
    Bool(BooleanBuffer),
    Int16(ScalarBuffer<i16>),
    Int32(ScalarBuffer<i32>),
    Int64(ScalarBuffer<i64>),
    Decimal64(ScalarBuffer<i64>, u8),
    Decimal128(ScalarBuffer<i128>, u8),
    Float32(ScalarBuffer<f32>),
    Float64(ScalarBuffer<f64>),
    Date(ScalarBuffer<i32>),
    Time(ScalarBuffer<i64>),
    Timestamp(ScalarBuffer<i64>),
    Zoned(ScalarBuffer<i64>),
    Text(StringArray),
    Number(StringArray),
    Uuid(StringArray),
    Interval(StringArray),
    Bytes(BinaryArray),
}

impl ColumnArray {
    pub fn new(
        physical_type: PhysicalType,
        array: ArrayRef,
        nanos: ScalarBuffer<i16>,
        offsets: ScalarBuffer<i32>,
        overflow_values: Vec<(usize, OwnedValue)>,
    ) -> Result<Self> {
        fn clone_values<T: ArrowPrimitiveType>(array: &ArrayRef) -> ScalarBuffer<T::Native> {
            array.as_primitive::<T>().values().clone()
        }
        ensure!(
            *array.data_type() == physical_type.to_arrow_type(),
            InvalidBundle,
            "the array has type {}; expected {}",
            array.data_type(),
            physical_type.to_arrow_type()
        );
        ensure!(
            nanos.iter().all(|nanos| (0..1000).contains(nanos)),
            InvalidBundle,
            "a value has nanoseconds outside 0 to 999"
        );
        ensure!(
            offsets.iter().all(|offset| offset.unsigned_abs() < 86_400),
            InvalidBundle,
            "a value has a zone offset of a day or more"
        );
        let typed = match physical_type {
            PhysicalType::Bool => TypedArray::Bool(array.as_boolean().values().clone()),
            PhysicalType::Int16 => TypedArray::Int16(clone_values::<Int16Type>(&array)),
            PhysicalType::Int32 => TypedArray::Int32(clone_values::<Int32Type>(&array)),
            PhysicalType::Int64 => TypedArray::Int64(clone_values::<Int64Type>(&array)),
            PhysicalType::Decimal64 { scale, .. } => {
                TypedArray::Decimal64(clone_values::<Decimal64Type>(&array), scale)
            }
            PhysicalType::Decimal128 { scale, .. } => {
                TypedArray::Decimal128(clone_values::<Decimal128Type>(&array), scale)
            }
            PhysicalType::Float32 => TypedArray::Float32(clone_values::<Float32Type>(&array)),
            PhysicalType::Float64 => TypedArray::Float64(clone_values::<Float64Type>(&array)),
            PhysicalType::Date => TypedArray::Date(clone_values::<Date32Type>(&array)),
            PhysicalType::Time { .. } => TypedArray::Time(clone_values::<Time64MicrosecondType>(&array)),
            PhysicalType::Timestamp { .. } => TypedArray::Timestamp(clone_values::<TimestampMicrosecondType>(&array)),
            PhysicalType::Zoned { .. } => TypedArray::Zoned(clone_values::<TimestampMicrosecondType>(&array)),
            PhysicalType::Text => TypedArray::Text(array.as_string().clone()),
            PhysicalType::Number => TypedArray::Number(array.as_string().clone()),
            PhysicalType::Uuid => TypedArray::Uuid(array.as_string().clone()),
            PhysicalType::Interval => TypedArray::Interval(array.as_string().clone()),
            PhysicalType::Bytes => TypedArray::Bytes(array.as_binary().clone()),
        };
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned();
        let has_nulls_or_overflow = nulls.is_some() || !overflow_values.is_empty();
        Ok(Self { array, typed, nulls, nanos, offsets, overflow_values, has_nulls_or_overflow })
    }

    #[inline(always)]
    pub fn get(&self, row_index: usize) -> Value<'_> {
        if self.has_nulls_or_overflow {
            if !self.overflow_values.is_empty()
                && let Ok(overflow_index) =
                    self.overflow_values.binary_search_by_key(&row_index, |(overflow_row_index, _)| *overflow_row_index)
            {
                return self.overflow_values[overflow_index].1.get();
            }
            if self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row_index)) {
                return Value::Null;
            }
        }
        self.get_array_value(row_index)
    }

    /// Calls `visit` with the value of each row in `rows`. Faster than `get` in a loop, because each common type has a
    /// specialized loop, into which `visit` is inlined.
    #[inline(always)]
    pub fn for_each<'a>(&'a self, rows: std::ops::Range<usize>, mut visit: impl FnMut(usize, Value<'a>)) {
        macro_rules! visit_values {
            ($values:expr, $wrap:expr) => {
                rows.clone().zip(&$values[rows.clone()]).for_each(|(row, &v)| visit(row, $wrap(v)))
            };
        }
        match &self.typed {
            TypedArray::Int32(values) if !self.has_nulls_or_overflow => {
                visit_values!(values, |v| Value::Int(i64::from(v)))
            }
            TypedArray::Int64(values) if !self.has_nulls_or_overflow => visit_values!(values, Value::Int),
            TypedArray::Decimal64(values, scale) if !self.has_nulls_or_overflow => {
                visit_values!(values, |v| Value::Decimal(i128::from(v), *scale))
            }
            TypedArray::Date(values) if !self.has_nulls_or_overflow => visit_values!(values, Value::Date),
            TypedArray::Text(texts) if !self.has_nulls_or_overflow => {
                rows.for_each(|row_index| visit(row_index, Value::Text(texts.value(row_index))))
            }
            _ => {
                let nulls = if self.overflow_values.is_empty() { self.nulls.as_ref() } else { None };
                for row_index in rows {
                    match nulls {
                        Some(nulls) if nulls.is_null(row_index) => visit(row_index, Value::Null),
                        _ => visit(row_index, self.get(row_index)),
                    }
                }
            }
        }
    }

    #[inline(always)]
    fn get_array_value(&self, row_index: usize) -> Value<'_> {
        let nanos = || self.nanos.get(row_index).map_or(0, |&nanos| nanos as u32);
        let to_timestamp = |micros| {
            let timestamp = Timestamp::from_micros(micros);
            Timestamp { nanos: timestamp.nanos + nanos(), ..timestamp }
        };
        match &self.typed {
            TypedArray::Bool(values) => Value::Bool(values.value(row_index)),
            TypedArray::Int16(values) => Value::Int(values[row_index].into()),
            TypedArray::Int32(values) => Value::Int(values[row_index].into()),
            TypedArray::Int64(values) => Value::Int(values[row_index]),
            TypedArray::Decimal64(values, scale) => Value::Decimal(values[row_index].into(), *scale),
            TypedArray::Decimal128(values, scale) => Value::Decimal(values[row_index], *scale),
            TypedArray::Float32(values) => Value::Float32(values[row_index]),
            TypedArray::Float64(values) => Value::Float64(values[row_index]),
            TypedArray::Date(values) => Value::Date(values[row_index]),
            TypedArray::Time(values) => {
                Value::Time(values[row_index].saturating_mul(1000).saturating_add(nanos().into()))
            }
            TypedArray::Timestamp(values) => Value::Timestamp(to_timestamp(values[row_index])),
            TypedArray::Zoned(values) => {
                Value::Zoned(to_timestamp(values[row_index]), self.offsets.get(row_index).copied().unwrap_or(0))
            }
            TypedArray::Text(texts) => Value::Text(texts.value(row_index)),
            TypedArray::Number(texts) => Value::Number(texts.value(row_index)),
            // Text that does not parse is returned as text, which a writer for the type then rejects.
            TypedArray::Uuid(texts) => {
                let text = texts.value(row_index);
                Uuid::try_parse(text).map_or(Value::Text(text), |id| Value::Uuid(id.into_bytes()))
            }
            TypedArray::Interval(texts) => {
                let text = texts.value(row_index);
                Interval::parse(text).map_or(Value::Text(text), Value::Interval)
            }
            TypedArray::Bytes(values) => Value::Bytes(values.value(row_index)),
        }
    }

    pub fn array(&self) -> &ArrayRef {
        &self.array
    }

    pub fn nanos(&self) -> &ScalarBuffer<i16> {
        &self.nanos
    }

    pub fn offsets(&self) -> &ScalarBuffer<i32> {
        &self.offsets
    }

    pub fn overflow_values(&self) -> &[(usize, OwnedValue)] {
        &self.overflow_values
    }

    /// Returns the offsets and bytes of a variable-width column.
    pub fn get_variable_width_data(&self) -> Option<(&[i32], &[u8])> {
        match &self.typed {
            TypedArray::Text(texts)
            | TypedArray::Number(texts)
            | TypedArray::Uuid(texts)
            | TypedArray::Interval(texts) => Some((texts.value_offsets(), texts.value_data())),
            TypedArray::Bytes(values) => Some((values.value_offsets(), values.value_data())),
            _ => None,
        }
    }

    /// Like `get_variable_width_data`, but only for a text column without NULLs or overflow values.
    pub fn get_non_null_text_data(&self) -> Option<(&[i32], &[u8])> {
        if matches!(self.typed, TypedArray::Text(_)) && !self.has_nulls_or_overflow {
            self.get_variable_width_data()
        } else {
            None
        }
    }

    pub fn get_size_bytes(&self) -> usize {
        match self.get_variable_width_data() {
            Some((offsets, data)) => size_of_val(offsets) + data.len(),
            None => self.array.len() * self.array.data_type().primitive_width().unwrap_or(1),
        }
    }
}

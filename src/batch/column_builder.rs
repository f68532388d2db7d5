//! Builds one column of a batch, losslessly: a value that the physical type cannot represent exactly is stored as
//! an overflow value.

use std::{mem::take, sync::Arc};

use anyhow::Result;
use arrow_array::{ArrayRef, BinaryArray, BooleanArray, PrimitiveArray, StringArray, types::*};
use arrow_buffer::{BooleanBuffer, Buffer, MutableBuffer, NullBuffer, OffsetBuffer, ScalarBuffer};

use super::{ColumnArray, PhysicalType};
use crate::{
    error::{Classify, ErrorKind, ensure},
    schema::LogicalType,
    value::{OwnedValue, Timestamp, Value, datetime::NANOS_PER_DAY, decimal::POWERS_OF_TEN},
};

pub struct ColumnBuilder {
    physical_type: PhysicalType,
    row_count: usize,
    data: MutableBuffer,
    /// The end offset of each variable-width value.
    end_offsets: Vec<i32>,
    /// A bitmap of NULL rows. It grows only when a NULL is pushed.
    nulls: Vec<u8>,
    nanos: Vec<i16>,
    offsets: Vec<i32>,
    overflow_values: Vec<(usize, OwnedValue)>,
    overflow_bytes: usize,
    text: String,
}

impl ColumnBuilder {
    pub fn new(logical_type: LogicalType) -> Self {
        Self {
            physical_type: PhysicalType::from_logical_type(logical_type),
            row_count: 0,
            data: MutableBuffer::new(0),
            end_offsets: vec![0],
            nulls: Vec::new(),
            nanos: Vec::new(),
            offsets: Vec::new(),
            overflow_values: Vec::new(),
            overflow_bytes: 0,
            text: String::new(),
        }
    }

    #[inline(always)]
    pub fn push(&mut self, value: Value) {
        // Building a separate value for the cold call lets the most common types stay in registers.
        match value {
            Value::Null => self.push_null(),
            Value::Int(v) => self.push_with(|| Value::Int(v)),
            Value::Decimal(unscaled_value, scale) => self.push_with(|| Value::Decimal(unscaled_value, scale)),
            Value::Date(days) => self.push_with(|| Value::Date(days)),
            _ => self.push_with(|| value),
        }
    }

    #[inline(always)]
    fn push_with<'v>(&mut self, value: impl Fn() -> Value<'v>) {
        if !self.try_push(value()) {
            self.push_overflow_value(value(), Value::Null);
        }
    }

    /// Pushes text whose UTF-8 is checked only in `finish`, all at once. For textual columns only.
    #[inline(always)]
    pub fn push_utf8(&mut self, text: &[u8]) {
        debug_assert_eq!(self.physical_type, PhysicalType::Text);
        self.append(text);
        self.row_count += 1;
    }

    /// Like `push_utf8`, for the first `length` of `bytes`. A fixed-size copy is faster than a short variable one.
    #[inline(always)]
    pub fn push_utf8_prefix(&mut self, bytes: &[u8], length: usize) {
        let Some(fixed_chunk) = bytes.first_chunk::<64>().filter(|fixed_chunk| length <= fixed_chunk.len()) else {
            return self.push_utf8(&bytes[..length]);
        };
        let end = self.data.len() + length;
        self.data.extend_from_slice(fixed_chunk);
        self.data.truncate(end);
        self.push_utf8(&[]);
    }

    /// Decodes `digits` directly into a binary column. Returns false, having pushed nothing, if the column is not
    /// binary or `digits` is not hexadecimal.
    #[cold]
    pub fn try_push_hex(&mut self, digits: &str) -> bool {
        if self.physical_type != PhysicalType::Bytes {
            return false;
        }
        let start = self.data.len();
        self.data.resize(start + digits.len() / 2, 0);
        if hex::decode_to_slice(digits, &mut self.data[start..]).is_err() {
            self.data.truncate(start);
            return false;
        }
        self.try_push(Value::Bytes(&[]))
    }

    /// Pushes `exact_value` as an overflow value. Other tools, which read only the Arrow array, see `placeholder`.
    #[cold]
    pub fn push_overflow_value(&mut self, exact_value: Value, placeholder: Value) {
        self.overflow_bytes += size_of::<(usize, OwnedValue)>()
            + match exact_value {
                Value::Text(text) | Value::Number(text) => text.len(),
                Value::Bytes(bytes) | Value::RawText(bytes) => bytes.len(),
                _ => 0,
            };
        self.overflow_values.push((self.row_count, exact_value.to_owned()));
        if !self.try_push(placeholder) {
            self.push_null();
        }
    }

    #[inline]
    pub fn push_null(&mut self) {
        match self.physical_type {
            PhysicalType::Bool => self.data.push(0_u8),
            PhysicalType::Int16 => self.data.push(0_i16),
            PhysicalType::Int32 | PhysicalType::Float32 | PhysicalType::Date => self.data.push(0_i32),
            PhysicalType::Int64 | PhysicalType::Float64 | PhysicalType::Decimal64 { .. } => self.data.push(0_i64),
            PhysicalType::Decimal128 { .. } => self.data.push(0_i128),
            PhysicalType::Time { .. } | PhysicalType::Timestamp { .. } | PhysicalType::Zoned { .. } => {
                self.append_time(0, 0, 0)
            }
            PhysicalType::Text
            | PhysicalType::Number
            | PhysicalType::Uuid
            | PhysicalType::Interval
            | PhysicalType::Bytes => self.end_offsets.push(self.data.len() as i32),
        }
        if self.nulls.len() <= self.row_count / 8 {
            self.nulls.resize(2 * (self.row_count / 8) + 8, 0);
        }
        self.nulls[self.row_count / 8] |= 1 << (self.row_count % 8);
        self.row_count += 1;
    }

    #[inline(always)]
    fn try_push(&mut self, value: Value) -> bool {
        let fits_precision = |unscaled_value: i128, precision: u8| {
            unscaled_value.unsigned_abs() < POWERS_OF_TEN[usize::from(precision)] as u128
        };
        match (value, self.physical_type) {
            (Value::Bool(v), PhysicalType::Bool) => self.data.push(u8::from(v)),
            (Value::Int(v), PhysicalType::Int64) => self.data.push(v),
            (Value::Int(v), PhysicalType::Int32) if i32::try_from(v).is_ok() => self.data.push(v as i32),
            (Value::Int(v), PhysicalType::Int16) if i16::try_from(v).is_ok() => self.data.push(v as i16),
            (Value::Decimal(unscaled_value, value_scale), PhysicalType::Decimal64 { precision, scale })
                if value_scale == scale && fits_precision(unscaled_value, precision) =>
            {
                self.data.push(unscaled_value as i64);
            }
            (Value::Decimal(unscaled_value, value_scale), PhysicalType::Decimal128 { precision, scale })
                if value_scale == scale && fits_precision(unscaled_value, precision) =>
            {
                self.data.push(unscaled_value);
            }
            (Value::Float32(v), PhysicalType::Float32) => self.data.push(v),
            (Value::Float64(v), PhysicalType::Float64) => self.data.push(v),
            (Value::Date(v), PhysicalType::Date) => self.data.push(v),
            (Value::Time(v @ 0..NANOS_PER_DAY), PhysicalType::Time { nanos }) if nanos || v % 1000 == 0 => {
                self.append_time(v / 1000, (v % 1000) as i16, 0);
            }
            (Value::Timestamp(timestamp), PhysicalType::Timestamp { .. }) => {
                return self.try_push_timestamp(timestamp, 0);
            }
            (Value::Zoned(timestamp, offset), PhysicalType::Zoned { offsets, .. }) if offsets || offset == 0 => {
                return self.try_push_timestamp(timestamp, offset);
            }
            (Value::Text(text), PhysicalType::Text) | (Value::Number(text), PhysicalType::Number) => {
                self.append(text.as_bytes())
            }
            (Value::Bytes(bytes), PhysicalType::Bytes) => self.append(bytes),
            (Value::Int(v), PhysicalType::Number) => self.append_as_text(Value::Int(v)),
            (Value::Decimal(unscaled_value, scale), PhysicalType::Number) => {
                self.append_as_text(Value::Decimal(unscaled_value, scale))
            }
            (Value::Uuid(_), PhysicalType::Uuid) | (Value::Interval(_), PhysicalType::Interval) => {
                self.append_as_text(value)
            }
            _ => return false,
        }
        self.row_count += 1;
        true
    }

    #[inline]
    fn try_push_timestamp(&mut self, timestamp: Timestamp, offset: i32) -> bool {
        let nanos = (timestamp.nanos % 1000) as i16;
        if nanos != 0 && !self.physical_type.has_nanos() {
            return false;
        }
        let Some(micros) = timestamp.to_micros() else { return false };
        self.append_time(micros, nanos, offset);
        self.row_count += 1;
        true
    }

    #[inline]
    fn append_time(&mut self, micros: i64, nanos: i16, offset: i32) {
        self.data.push(micros);
        if self.physical_type.has_nanos() {
            self.nanos.push(nanos);
        }
        if self.physical_type.has_offsets() {
            self.offsets.push(offset);
        }
    }

    #[inline(always)]
    fn append(&mut self, bytes: &[u8]) {
        self.data.extend_from_slice(bytes);
        // `finish` fails if this cast wrapped.
        self.end_offsets.push(self.data.len() as i32);
    }

    fn append_as_text(&mut self, value: Value) {
        let mut text = take(&mut self.text);
        text.clear();
        value.write_text(&mut text);
        self.append(text.as_bytes());
        self.text = text;
    }

    #[inline]
    pub fn get_size_bytes(&self) -> usize {
        self.data.len() + 4 * self.end_offsets.len() + self.overflow_bytes
    }

    /// Returns the values pushed so far, and resets the builder with capacity for a batch of similar size.
    pub fn finish(&mut self) -> Result<ColumnArray> {
        fn build_primitive_array<T: ArrowPrimitiveType>(
            data: Buffer,
            nulls: Option<NullBuffer>,
            physical_type: PhysicalType,
        ) -> ArrayRef {
            Arc::new(
                PrimitiveArray::<T>::new(ScalarBuffer::from(data), nulls).with_data_type(physical_type.to_arrow_type()),
            )
        }
        ensure!(
            i32::try_from(self.data.len()).is_ok(),
            LimitExceeded,
            "a value is too large to move: the limit is just under 2 GB"
        );
        let physical_type = self.physical_type;
        let row_count = take(&mut self.row_count);
        self.overflow_bytes = 0;
        let nulls = Some(take(&mut self.nulls)).filter(|nulls| !nulls.is_empty()).map(|mut nulls| {
            nulls.resize(row_count.div_ceil(8), 0);
            NullBuffer::new(!&BooleanBuffer::new(nulls.into(), 0, row_count))
        });
        let capacity_bytes = (self.data.len() + self.data.len() / 16).min(1 << 20);
        let data = Buffer::from(std::mem::replace(&mut self.data, MutableBuffer::new(capacity_bytes)));
        let mut end_offsets = || {
            let mut new_offsets = Vec::with_capacity(row_count + 1);
            new_offsets.push(0);
            OffsetBuffer::new(std::mem::replace(&mut self.end_offsets, new_offsets).into())
        };
        let array: ArrayRef = match physical_type {
            PhysicalType::Bool => Arc::new(BooleanArray::new(data.iter().map(|&byte| byte != 0).collect(), nulls)),
            PhysicalType::Int16 => build_primitive_array::<Int16Type>(data, nulls, physical_type),
            PhysicalType::Int32 => build_primitive_array::<Int32Type>(data, nulls, physical_type),
            PhysicalType::Int64 => build_primitive_array::<Int64Type>(data, nulls, physical_type),
            PhysicalType::Decimal64 { .. } => build_primitive_array::<Decimal64Type>(data, nulls, physical_type),
            PhysicalType::Decimal128 { .. } => build_primitive_array::<Decimal128Type>(data, nulls, physical_type),
            PhysicalType::Float32 => build_primitive_array::<Float32Type>(data, nulls, physical_type),
            PhysicalType::Float64 => build_primitive_array::<Float64Type>(data, nulls, physical_type),
            PhysicalType::Date => build_primitive_array::<Date32Type>(data, nulls, physical_type),
            PhysicalType::Time { .. } => build_primitive_array::<Time64MicrosecondType>(data, nulls, physical_type),
            PhysicalType::Timestamp { .. } | PhysicalType::Zoned { .. } => {
                build_primitive_array::<TimestampMicrosecondType>(data, nulls, physical_type)
            }
            PhysicalType::Text | PhysicalType::Number | PhysicalType::Uuid | PhysicalType::Interval => Arc::new(
                validate_utf8(BinaryArray::try_new(end_offsets(), data, nulls)?)
                    .context_as(ErrorKind::LossyConversion, "a text value is not valid UTF-8")?,
            ),
            PhysicalType::Bytes => Arc::new(BinaryArray::try_new(end_offsets(), data, nulls)?),
        };
        ColumnArray::new(
            physical_type,
            array,
            take(&mut self.nanos).into(),
            take(&mut self.offsets).into(),
            take(&mut self.overflow_values),
        )
    }
}

/// Arrow's UTF-8 validation does not use SIMD, and is slow for non-ASCII text.
#[expect(unsafe_code, reason = "avoids a second UTF-8 validation")]
fn validate_utf8(values: BinaryArray) -> Option<StringArray> {
    let (end_offsets, data, nulls) = values.into_parts();
    let text = simdutf8::basic::from_utf8(&data).ok()?;
    if !end_offsets.iter().all(|&end| text.is_char_boundary(end as usize)) {
        return None;
    }
    // SAFETY: the parts are those of a valid binary array, and each value has just been found to be UTF-8.
    Some(unsafe { StringArray::new_unchecked(end_offsets, data, nulls) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rejects_utf8_character_split_across_values() {
        let mut builder = ColumnBuilder::new(LogicalType::TEXT);
        "é".as_bytes().chunks(1).for_each(|byte| builder.push_utf8(byte));
        assert!(builder.finish().is_err());
    }

    #[test]
    fn preserves_null_positions_across_batches() {
        let mut builder = ColumnBuilder::new(LogicalType::INT64);
        for (row_count, null_interval) in [(1, 1), (700, 3), (65, 64), (5000, 4999), (9, 10)] {
            let value = |row: i64| if (row + 1) % null_interval == 0 { Value::Null } else { Value::Int(row) };
            (0..row_count).for_each(|row| builder.push(value(row)));
            let column_array = builder.finish().unwrap();
            assert!((0..row_count).all(|row| column_array.get(row as usize) == value(row)), "{row_count} rows");
        }
    }
}

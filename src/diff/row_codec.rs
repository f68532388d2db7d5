//! Encodes rows as byte strings, for sorting and spilling. The concatenation of two encoded rows is a valid row.
//!
//! Only the process that encoded a row decodes it, so the format is unversioned and trusted.

use anyhow::Result;

use crate::{
    batch::{Batch, BatchBuilder, BatchLimit},
    schema::Column,
    value::{Interval, NonFinite, Timestamp, Value},
};

pub fn encode_value(buffer: &mut Vec<u8>, value: Value) {
    let mut write_fields = |tag: u8, fields: &[&[u8]]| {
        buffer.push(tag);
        fields.iter().for_each(|field| buffer.extend_from_slice(field));
    };
    let length = |bytes: &[u8]| (bytes.len() as u32).to_le_bytes();
    match value {
        Value::Null => write_fields(0, &[]),
        Value::Bool(boolean) => write_fields(1, &[&[boolean.into()]]),
        Value::Int(integer) => write_fields(2, &[&integer.to_le_bytes()]),
        Value::Decimal(unscaled_value, scale) => write_fields(3, &[&unscaled_value.to_le_bytes(), &[scale]]),
        Value::Number(digits) => write_fields(4, &[&length(digits.as_bytes()), digits.as_bytes()]),
        Value::Float32(float) => write_fields(5, &[&float.to_le_bytes()]),
        Value::Float64(float) => write_fields(6, &[&float.to_le_bytes()]),
        Value::Text(text) => write_fields(7, &[&length(text.as_bytes()), text.as_bytes()]),
        Value::RawText(bytes) => write_fields(8, &[&length(bytes), bytes]),
        Value::Bytes(bytes) => write_fields(9, &[&length(bytes), bytes]),
        Value::Date(days) => write_fields(10, &[&days.to_le_bytes()]),
        Value::Time(nanos) => write_fields(11, &[&nanos.to_le_bytes()]),
        Value::Timestamp(timestamp) => {
            write_fields(12, &[&timestamp.seconds.to_le_bytes(), &timestamp.nanos.to_le_bytes()])
        }
        Value::Zoned(timestamp, utc_offset) => write_fields(
            13,
            &[&timestamp.seconds.to_le_bytes(), &timestamp.nanos.to_le_bytes(), &utc_offset.to_le_bytes()],
        ),
        Value::Interval(Interval { months, days, seconds, nanos }) => {
            write_fields(
                14,
                &[&months.to_le_bytes(), &days.to_le_bytes(), &seconds.to_le_bytes(), &nanos.to_le_bytes()],
            );
        }
        Value::Uuid(bytes) => write_fields(15, &[&bytes]),
        Value::NonFinite(NonFinite::NaN) => write_fields(16, &[]),
        Value::NonFinite(NonFinite::Infinity) => write_fields(17, &[]),
        Value::NonFinite(NonFinite::NegativeInfinity) => write_fields(18, &[]),
    }
}

pub fn encode_row<'a>(values: impl IntoIterator<Item = Value<'a>>) -> Vec<u8> {
    let mut encoded = Vec::new();
    values.into_iter().for_each(|value| encode_value(&mut encoded, value));
    encoded
}

/// Iterates over the values of an encoded row.
pub struct ValueDecoder<'a>(pub &'a [u8]);

impl<'a> ValueDecoder<'a> {
    fn read_fixed<const N: usize, T>(&mut self, decode: fn([u8; N]) -> T) -> Option<T> {
        let (bytes, remaining) = self.0.split_first_chunk()?;
        self.0 = remaining;
        Some(decode(*bytes))
    }

    fn read_bytes(&mut self) -> Option<&'a [u8]> {
        let length = self.read_fixed(u32::from_le_bytes)?;
        self.0.split_off(..length as usize)
    }

    fn read_text(&mut self) -> Option<&'a str> {
        simdutf8::basic::from_utf8(self.read_bytes()?).ok()
    }

    fn read_timestamp(&mut self) -> Option<Timestamp> {
        Some(Timestamp { seconds: self.read_fixed(i64::from_le_bytes)?, nanos: self.read_fixed(u32::from_le_bytes)? })
    }
}

impl<'a> Iterator for ValueDecoder<'a> {
    type Item = Value<'a>;

    fn next(&mut self) -> Option<Value<'a>> {
        Some(match self.read_fixed(u8::from_le_bytes)? {
            0 => Value::Null,
            1 => Value::Bool(self.read_fixed(u8::from_le_bytes)? == 1),
            2 => Value::Int(self.read_fixed(i64::from_le_bytes)?),
            3 => Value::Decimal(self.read_fixed(i128::from_le_bytes)?, self.read_fixed(u8::from_le_bytes)?),
            4 => Value::Number(self.read_text()?),
            5 => Value::Float32(self.read_fixed(f32::from_le_bytes)?),
            6 => Value::Float64(self.read_fixed(f64::from_le_bytes)?),
            7 => Value::Text(self.read_text()?),
            8 => Value::RawText(self.read_bytes()?),
            9 => Value::Bytes(self.read_bytes()?),
            10 => Value::Date(self.read_fixed(i32::from_le_bytes)?),
            11 => Value::Time(self.read_fixed(i64::from_le_bytes)?),
            12 => Value::Timestamp(self.read_timestamp()?),
            13 => Value::Zoned(self.read_timestamp()?, self.read_fixed(i32::from_le_bytes)?),
            14 => Value::Interval(Interval {
                months: self.read_fixed(i32::from_le_bytes)?,
                days: self.read_fixed(i32::from_le_bytes)?,
                seconds: self.read_fixed(i64::from_le_bytes)?,
                nanos: self.read_fixed(i32::from_le_bytes)?,
            }),
            15 => Value::Uuid(self.read_fixed(|bytes| bytes)?),
            16 => Value::NonFinite(NonFinite::NaN),
            17 => Value::NonFinite(NonFinite::Infinity),
            _ => Value::NonFinite(NonFinite::NegativeInfinity),
        })
    }
}

/// Decodes `rows` into batches. A row with fewer values than `columns` is padded with NULLs.
pub fn decode_batches<R: AsRef<[u8]>, I: Iterator<Item = Result<R>>>(
    columns: &[Column],
    mut rows: I,
) -> impl Iterator<Item = Result<Batch>> + use<R, I> {
    let mut builder = BatchBuilder::new(columns, BatchLimit::default());
    let mut next_batch = move || {
        for row in rows.by_ref() {
            let row = row?;
            let mut values = ValueDecoder(row.as_ref());
            builder.columns.iter_mut().for_each(|column| column.push(values.next().unwrap_or(Value::Null)));
            if let Some(batch) = builder.end_row(row.as_ref().len())? {
                return Ok(Some(batch));
            }
        }
        builder.finish()
    };
    std::iter::from_fn(move || next_batch().transpose())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::value::property_test::build_config;

    #[test]
    fn round_trips_every_value_variant() {
        let timestamp = Timestamp { seconds: -62_135_596_800, nanos: 999_999_900 };
        let values = [
            Value::Null,
            Value::Bool(true),
            Value::Int(i64::MIN),
            Value::Decimal(i128::MAX, 38),
            Value::Number("-1.50"),
            Value::Float32(0.1),
            Value::Float64(f64::MIN_POSITIVE),
            Value::Text(""),
            Value::Text("é\0"),
            Value::RawText(b"\xff"),
            Value::Bytes(b"\0"),
            Value::Date(-1),
            Value::Time(1),
            Value::Timestamp(timestamp),
            Value::Zoned(timestamp, -3600),
            Value::Interval(Interval { months: 1, days: -2, seconds: 3, nanos: 4 }),
            Value::Uuid([7; 16]),
            Value::NonFinite(NonFinite::NaN),
            Value::NonFinite(NonFinite::Infinity),
            Value::NonFinite(NonFinite::NegativeInfinity),
        ];
        assert_eq!(ValueDecoder(&encode_row(values)).collect::<Vec<_>>(), values);
    }

    proptest! {
        #![proptest_config(build_config(256))]

        #[test]
        fn concatenated_rows_decode_as_one(
            text in ".{0,40}",
            bytes in any::<Vec<u8>>(),
            integer in any::<i64>(),
            decimal in any::<(i128, u8)>(),
            split_index in 0..=5_usize,
        ) {
            let decimal = Value::Decimal(decimal.0, decimal.1);
            let values = [Value::Text(&text), Value::Int(integer), Value::Null, Value::Bytes(&bytes), decimal];
            let (left, right) = values.split_at(split_index);
            let encoded = [encode_row(left.to_vec()), encode_row(right.to_vec())].concat();
            prop_assert_eq!(ValueDecoder(&encoded).collect::<Vec<_>>(), values);
        }
    }
}

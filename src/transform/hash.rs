//! The row hash and the table digest, as `docs/format.md` specifies them.
//!
//! Equal values give equal bytes whatever their engine or declared type. A change to the encoding
//! needs a new [`VERSION`].

use std::{fmt, hint::select_unpredictable, ops::Range};

use blake3::BLOCK_LEN;
use serde::{Deserialize, Serialize};

use super::blake3_simd::SimdHasher;
use crate::{
    batch::{Batch, ColumnArray},
    schema::Column,
    value::{NonFinite, Timestamp, Value, decimal::DecimalDigits},
};

pub const VERSION: u32 = 1;

pub type RowHash = [u8; 16];

mod tag {
    pub const NULL: u8 = 1;
    pub const INTEGER: u8 = 2;
    pub const DECIMAL: u8 = 3;
    pub const LONG_NUMBER: u8 = 4;
    pub const FLOAT: u8 = 5;
    pub const TEXT: u8 = 6;
    pub const BYTES: u8 = 7;
    pub const TIMESTAMP: u8 = 8;
    pub const ZONED: u8 = 9;
    pub const TIME: u8 = 10;
    pub const INTERVAL: u8 = 11;
    pub const UUID: u8 = 12;
    pub const SPECIAL: u8 = 13;
}

/// No value of fixed width encodes to more than this.
const MAX_FIXED_WIDTH_BYTES: usize = 48;
/// Rows are encoded in groups of about this size, so that the buffer stays in the CPU cache.
const WORKING_BYTES: usize = 96 << 10;

/// Hashes some columns of each row of a batch: all the loadable ones for the row hash, or a key's.
pub struct RowHasher {
    /// Each column's index in the batch, and whether its trailing spaces are padding.
    columns: Vec<(usize, bool)>,
    simd_hasher: SimdHasher,
    buffer: Vec<u8>,
    slot_sizes: Vec<usize>,
    starts: Vec<usize>,
    ends: Vec<usize>,
}

impl RowHasher {
    /// Hashes `column_indexes` of batches whose columns are `columns`.
    pub fn new(columns: &[Column], column_indexes: impl IntoIterator<Item = usize>) -> Self {
        Self {
            columns: column_indexes.into_iter().map(|index| (index, columns[index].logical_type.is_padded())).collect(),
            simd_hasher: SimdHasher::default(),
            buffer: Vec::new(),
            slot_sizes: Vec::new(),
            starts: Vec::new(),
            ends: Vec::new(),
        }
    }

    pub fn for_all_columns(columns: &[Column]) -> Self {
        Self::new(columns, 0..columns.len())
    }

    pub fn hash(&mut self, batch: &Batch) -> Vec<RowHash> {
        self.compute_slot_sizes(batch);
        let mut hashes = vec![RowHash::default(); batch.row_count];
        let mut first_row_index = 0;
        while first_row_index < batch.row_count {
            let rows = self.allocate_slots(first_row_index);
            for &(column, padded) in &self.columns {
                let buffer = self.buffer.as_mut_slice();
                let ends = self.ends.as_mut_slice();
                if let Some((offsets, data)) = batch.columns[column].get_non_null_text_data() {
                    for (end, text) in ends.iter_mut().zip(offsets[first_row_index..].windows(2)) {
                        let from = &data[text[0] as usize..];
                        let length = (text[1] - text[0]) as usize;
                        let length = if padded { trim_padding(&from[..length]).len() } else { length };
                        *end += write_text_prefix(&mut buffer[*end..], from, length);
                    }
                    continue;
                }
                batch.columns[column].for_each(
                    rows.clone(),
                    #[inline(always)]
                    |row, value| {
                        let end = &mut ends[row - first_row_index];
                        *end += encode_value(value, padded, &mut buffer[*end..]);
                    },
                );
            }
            first_row_index = rows.end;
            self.ends.iter().for_each(|&end| self.buffer[end..][..BLOCK_LEN].fill(0));
            self.simd_hasher.hash(&self.buffer, &self.starts, &self.ends, &mut hashes[rows]);
        }
        if self.buffer.capacity() > 16 * WORKING_BYTES {
            self.buffer = Vec::new();
        }
        hashes
    }

    /// Computes an upper bound on each row's encoded size.
    fn compute_slot_sizes(&mut self, batch: &Batch) {
        let columns = || self.columns.iter().map(|&(index, _)| &batch.columns[index]);
        self.slot_sizes.clear();
        self.slot_sizes.resize(batch.row_count, columns().map(|array| get_max_fixed_width(array)).sum());
        for array in columns() {
            if let Some((offsets, _)) = array.get_variable_width_data() {
                self.slot_sizes
                    .iter_mut()
                    .zip(offsets.windows(2))
                    .for_each(|(slot, ends)| *slot += (ends[1] - ends[0]) as usize);
            }
            for (row, value) in array.overflow_values() {
                self.slot_sizes[*row] += MAX_FIXED_WIDTH_BYTES
                    + match value.get() {
                        Value::Text(text) | Value::Number(text) => text.len(),
                        Value::Bytes(bytes) | Value::RawText(bytes) => bytes.len(),
                        _ => 0,
                    };
            }
        }
    }

    /// Allocates buffer slots for the rows from `first_row_index` that fit in `WORKING_BYTES`, and for at least one. Each slot
    /// has one extra block of padding.
    fn allocate_slots(&mut self, first_row_index: usize) -> Range<usize> {
        self.starts.clear();
        let mut size = 0;
        for slot in &self.slot_sizes[first_row_index..] {
            self.starts.push(size);
            size += slot.next_multiple_of(BLOCK_LEN) + BLOCK_LEN;
            if size >= WORKING_BYTES {
                break;
            }
        }
        self.ends.clone_from(&self.starts);
        self.buffer.resize(size.max(self.buffer.len()), 0);
        first_row_index..first_row_index + self.starts.len()
    }
}

/// The maximum encoded size of one value in `array`, excluding variable-length data.
fn get_max_fixed_width(array: &ColumnArray) -> usize {
    use arrow_schema::DataType::*;
    match array.array().data_type() {
        Decimal128(..) => MAX_FIXED_WIDTH_BYTES,
        Timestamp(..) => 17,
        Date32 => 13,
        // The shortest interval text, of three bytes, encodes to 21.
        Utf8 => 18,
        _ => 10,
    }
}

#[inline(always)]
fn encode_value(value: Value, padded: bool, out: &mut [u8]) -> usize {
    match value {
        Value::Null => write_tagged(out, tag::NULL, &[]),
        Value::Bool(boolean) => write_tagged(out, tag::INTEGER, &[&i64::from(boolean).to_le_bytes()]),
        Value::Int(integer) => write_tagged(out, tag::INTEGER, &[&integer.to_le_bytes()]),
        Value::Decimal(unscaled_value, scale) => match i64::try_from(unscaled_value) {
            Ok(unscaled_value) => encode_decimal(unscaled_value, scale, out),
            Err(_) => encode_long_number(value, out),
        },
        Value::Number(_) => encode_long_number(value, out),
        Value::Float32(float) => encode_float(float.into(), out),
        Value::Float64(float) => encode_float(float, out),
        Value::Text(text) => {
            write_length_prefixed(out, tag::TEXT, if padded { trim_padding(text.as_bytes()) } else { text.as_bytes() })
        }
        Value::RawText(text) => write_length_prefixed(out, tag::TEXT, if padded { trim_padding(text) } else { text }),
        Value::Bytes(bytes) => write_length_prefixed(out, tag::BYTES, bytes),
        Value::Date(days) => {
            write_tagged(out, tag::TIMESTAMP, &[&Timestamp::from_days(days.into()).seconds.to_le_bytes(), &[0; 4]])
        }
        Value::Timestamp(timestamp) => {
            write_tagged(out, tag::TIMESTAMP, &[&timestamp.seconds.to_le_bytes(), &timestamp.nanos.to_le_bytes()])
        }
        Value::Zoned(timestamp, offset) => write_tagged(
            out,
            tag::ZONED,
            &[&timestamp.seconds.to_le_bytes(), &timestamp.nanos.to_le_bytes(), &offset.to_le_bytes()],
        ),
        Value::Time(nanos) => write_tagged(out, tag::TIME, &[&nanos.to_le_bytes()]),
        Value::Interval(interval) => write_tagged(
            out,
            tag::INTERVAL,
            &[
                &interval.months.to_le_bytes(),
                &interval.days.to_le_bytes(),
                &interval.seconds.to_le_bytes(),
                &interval.nanos.to_le_bytes(),
            ],
        ),
        Value::Uuid(bytes) => write_tagged(out, tag::UUID, &[&bytes]),
        Value::NonFinite(NonFinite::NaN) => write_tagged(out, tag::SPECIAL, &[&[1]]),
        Value::NonFinite(NonFinite::Infinity) => write_tagged(out, tag::SPECIAL, &[&[2]]),
        Value::NonFinite(NonFinite::NegativeInfinity) => write_tagged(out, tag::SPECIAL, &[&[3]]),
    }
}

#[inline(always)]
fn encode_decimal(mut unscaled_value: i64, mut scale: u8, out: &mut [u8]) -> usize {
    while scale > 0 && unscaled_value % 10 == 0 {
        unscaled_value /= 10;
        scale -= 1;
    }
    match scale {
        0 => write_tagged(out, tag::INTEGER, &[&unscaled_value.to_le_bytes()]),
        _ => write_tagged(out, tag::DECIMAL, &[&[scale], &unscaled_value.to_le_bytes()]),
    }
}

#[inline(never)]
fn encode_long_number(value: Value, out: &mut [u8]) -> usize {
    let mut text_buffer = String::new();
    let mut canonical = String::new();
    let Some(digits) = DecimalDigits::from_value(value, &mut text_buffer) else {
        // Only a corrupt part contains a `Value::Number` that cannot be parsed.
        return write_length_prefixed(out, tag::TEXT, value.to_string().as_bytes());
    };
    if let Ok(scale @ ..=38) = u8::try_from(digits.fraction.len())
        && let Some(Ok(unscaled_value)) = digits.to_unscaled(scale).map(i64::try_from)
    {
        return encode_decimal(unscaled_value, scale, out);
    }
    digits.write(&mut canonical);
    write_length_prefixed(out, tag::LONG_NUMBER, canonical.as_bytes())
}

#[inline(always)]
fn encode_float(float: f64, out: &mut [u8]) -> usize {
    const CANONICAL_NAN: u64 = 0x7FF8_0000_0000_0000;
    write_tagged(out, tag::FLOAT, &[&if float.is_nan() { CANONICAL_NAN } else { float.to_bits() }.to_le_bytes()])
}

/// Trims trailing spaces. It scans all of `text` without branching, because an early exit would be mispredicted.
#[inline(always)]
fn trim_padding(text: &[u8]) -> &[u8] {
    let (start, words) = text.as_rchunks::<8>();
    let mut length = 0;
    for (index, &byte) in start.iter().enumerate() {
        length = select_unpredictable(byte == b' ', length, index + 1);
    }
    for (index, &word) in words.iter().enumerate() {
        let spaces = (u64::from_le_bytes(word) ^ u64::from_le_bytes([b' '; 8])).leading_zeros() as usize / 8;
        length = select_unpredictable(spaces == 8, length, start.len() + 8 * (index + 1) - spaces);
    }
    &text[..length]
}

#[inline(always)]
fn write_tagged(out: &mut [u8], tag: u8, fields: &[&[u8]]) -> usize {
    out[0] = tag;
    let mut end = 1;
    for field in fields {
        out[end..end + field.len()].copy_from_slice(field);
        end += field.len();
    }
    end
}

#[inline(always)]
fn write_length_prefixed(out: &mut [u8], tag: u8, bytes: &[u8]) -> usize {
    match bytes.len() {
        length @ ..255 => write_tagged(out, tag, &[&[length as u8], bytes]),
        length => write_tagged(out, tag, &[&[255], &(length as u32).to_le_bytes(), bytes]),
    }
}

/// Encodes `bytes[..length]`. A fixed-size copy is faster, so it may overwrite the slot's padding block.
#[inline(always)]
fn write_text_prefix(out: &mut [u8], bytes: &[u8], length: usize) -> usize {
    let Some(block) = bytes.first_chunk::<BLOCK_LEN>().filter(|block| length <= block.len()) else {
        return write_length_prefixed(out, tag::TEXT, &bytes[..length]);
    };
    write_tagged(out, tag::TEXT, &[&[length as u8], block]) - (block.len() - length)
}

/// The wrapping sum of row hashes, each read as a little-endian number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct Digest(u128);

impl Digest {
    pub fn add_rows(&mut self, hashes: &[RowHash]) {
        self.0 = hashes.iter().fold(self.0, |sum, &hash| sum.wrapping_add(u128::from_le_bytes(hash)));
    }

    pub fn merge(&mut self, other: Self) {
        self.0 = self.0.wrapping_add(other.0);
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

impl From<Digest> for String {
    fn from(digest: Digest) -> Self {
        digest.to_string()
    }
}

impl TryFrom<String> for Digest {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u128::from_str_radix(&text, 16).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::{
        schema::{LengthUnit, LogicalType},
        value::{Interval, property_test::build_config},
    };

    fn hash_row(row: &[(LogicalType, Value)]) -> RowHash {
        let columns: Vec<_> = row.iter().map(|(logical_type, _)| Column::new("c", *logical_type)).collect();
        RowHasher::for_all_columns(&columns).hash(&Batch::from_rows(&columns, [row.iter().map(|cell| cell.1)]).unwrap())
            [0]
    }

    fn hash_untyped_row(values: &[Value]) -> RowHash {
        hash_row(&values.iter().map(|&value| (LogicalType::Any, value)).collect::<Vec<_>>())
    }

    #[test]
    fn equal_values_have_equal_hashes() {
        let wide = Value::Decimal(15 * 10_i128.pow(29), 30);
        for (a, b) in [
            (Value::Decimal(150, 2), Value::Number("1.5")),
            (wide, Value::Number("01.500")),
            (Value::Int(7), Value::Decimal(700, 2)),
            (Value::Int(0), Value::Number("-0.0")),
            (Value::Bool(true), Value::Int(1)),
            (Value::Date(3), Value::Timestamp(Timestamp::from_days(3))),
            (Value::Float32(0.5), Value::Float64(0.5)),
            (Value::Float64(f64::NAN), Value::Float64(-f64::NAN)),
        ] {
            assert_eq!(hash_untyped_row(&[a]), hash_untyped_row(&[b]), "{a:?} {b:?}");
        }
        let char20 = LogicalType::Text { length: Some(20), unit: LengthUnit::Chars, fixed: true };
        for length in 0..=20 {
            let text = "x".repeat(length);
            assert_eq!(
                hash_row(&[(char20, Value::Text(&format!("{text:20}")))]),
                hash_untyped_row(&[Value::Text(&text)])
            );
        }
    }

    #[test]
    fn different_rows_have_different_hashes() {
        let text = Value::Text;
        let rows = [
            vec![Value::Null],
            vec![Value::Null, Value::Null],
            vec![text("")],
            vec![Value::Bytes(b"")],
            vec![Value::Int(0)],
            vec![Value::Float64(0.0)],
            vec![Value::Float64(-0.0)],
            vec![text("abc"), text("def")],
            vec![text("ab"), text("cdef")],
            vec![text("a\x1f"), text("b")],
            vec![text("a"), text("\x1fb")],
            vec![Value::Zoned(Timestamp::from_days(0), 0)],
            vec![Value::Zoned(Timestamp::from_days(0), 3600)],
        ];
        let hashes: std::collections::HashSet<_> = rows.iter().map(|row| hash_untyped_row(row)).collect();
        assert_eq!(hashes.len(), rows.len());
    }

    #[test]
    fn slot_size_covers_widest_values() {
        let day = Value::Interval(Interval { days: 1, ..Interval::default() });
        let tiny = Value::Decimal(1 - 10_i128.pow(38), 38);
        for cell in
            [(LogicalType::Interval { precision: 6 }, day), (LogicalType::Decimal { precision: 38, scale: 38 }, tiny)]
        {
            assert_eq!(hash_row(&[cell; 64]), hash_untyped_row(&[cell.1; 64]));
        }
    }

    proptest! {
        #![proptest_config(build_config(12))]

        #[test]
        fn hash_is_independent_of_adjacent_text(
            long_rows in vec(["( {0,9}x){0,29} {0,9}"; 2], 1..80),
            medium_rows in vec(["( {0,9}x){0,6} {0,9}"; 2], 1..80),
            short_rows in vec(["[ x]{0,8}"; 2], 1..80),
        ) {
            let padded = LogicalType::Text { length: Some(300), unit: LengthUnit::Chars, fixed: true };
            let columns = [Column::new("a", LogicalType::TEXT), Column::new("b", padded)];
            let mut hasher = RowHasher::for_all_columns(&columns);
            // The hasher reuses its buffer, so shorter rows follow longer ones.
            for rows in [long_rows, medium_rows, short_rows] {
                let values = rows.iter().map(|row| row.iter().map(|text| Value::Text(text)));
                let batch = Batch::from_rows(&columns, values).unwrap();
                for ([a, b], hash) in rows.iter().zip(hasher.hash(&batch)) {
                    let mut bytes = [0; 1024];
                    let mut length = write_length_prefixed(&mut bytes, tag::TEXT, a.as_bytes());
                    length += write_length_prefixed(&mut bytes[length..], tag::TEXT, b.trim_end().as_bytes());
                    let expected = blake3::hash(&bytes[..length.next_multiple_of(BLOCK_LEN)]);
                    prop_assert_eq!(&hash[..], &expected.as_bytes()[..16]);
                }
            }
        }
    }
}

//! Decodes the driver's column data into borrowed values.

use std::borrow::Cow;

use anyhow::Result;
use mssql_tds::datatypes::{
    column_values::*, decoder::DecimalParts, row_writer::RowWriter, sql_json::SqlJson, sql_string::EncodingType,
    sql_vector::SqlVector,
};

use super::types::{DAY_1900, FIRST_DAY, LARGE_VALUE_BYTES, MONEY_SCALE};
use crate::{
    batch::{Batch, BatchBuilder, BatchLimit, PhysicalType},
    error::bail,
    schema::Column,
    value::{CodePage, Timestamp, Value, datetime::NANOS_PER_SECOND},
};

const UNPAIRED_SURROGATE: &str = "half of a surrogate pair, which is not Unicode text";

/// Receives the decoded values of a row.
pub trait ValueSink: Send {
    fn push(&mut self, column_index: usize, value: Value);

    fn push_ascii(&mut self, column_index: usize, text: &[u8]) {
        self.push(column_index, Value::Text(&String::from_utf8_lossy(text)));
    }
}

/// One row as text.
impl ValueSink for Vec<Option<String>> {
    fn push(&mut self, _: usize, value: Value) {
        let text = match value {
            Value::Null => None,
            Value::Bool(bit) => Some(u8::from(bit).to_string()),
            _ => Some(value.to_string()),
        };
        Vec::push(self, text);
    }
}

pub struct BatchValueSink {
    builder: BatchBuilder,
    is_text_column: Vec<bool>,
}

impl ValueSink for BatchValueSink {
    #[inline(always)]
    fn push(&mut self, column_index: usize, value: Value) {
        self.builder.columns[column_index].push(value);
    }

    #[inline(always)]
    fn push_ascii(&mut self, column_index: usize, text: &[u8]) {
        if self.is_text_column[column_index] {
            self.builder.columns[column_index].push_utf8(text);
        } else {
            self.push(column_index, Value::Text(&String::from_utf8_lossy(text)));
        }
    }
}

#[derive(Default)]
pub struct RowDecoder<C> {
    pub sink: C,
    code_pages: Vec<Option<CodePage>>,
    ascii_buffer: Vec<u8>,
    row_bytes: usize,
    /// The index of this row's first undecodable column, and the reason. `RowWriter` methods cannot return errors.
    pub failure: Option<(usize, &'static str)>,
}

impl RowDecoder<BatchValueSink> {
    pub fn new(columns: &[Column], limit: BatchLimit) -> Self {
        let is_text_column = columns
            .iter()
            .map(|column| PhysicalType::from_logical_type(column.logical_type) == PhysicalType::Text)
            .collect();
        Self {
            sink: BatchValueSink { builder: BatchBuilder::new(columns, limit), is_text_column },
            code_pages: columns.iter().map(CodePage::from_column).collect(),
            ascii_buffer: Vec::new(),
            row_bytes: 0,
            failure: None,
        }
    }

    #[inline]
    pub fn finish_row(&mut self, columns: &[Column]) -> Result<Option<Batch>> {
        match self.failure {
            None => self.sink.builder.end_row(std::mem::take(&mut self.row_bytes)),
            Some((column_index, reason)) => bail!(
                LossyConversion, "column {} contains {reason}", columns[column_index].name;
                hint = "correct the value, or exclude it with skip_columns or where";
                column = columns[column_index].name
            ),
        }
    }

    pub fn finish(&mut self) -> Result<Option<Batch>> {
        self.sink.builder.finish()
    }
}

impl<C: ValueSink> RowDecoder<C> {
    #[cold]
    fn record_failure(&mut self, column_index: usize, reason: &'static str) {
        self.failure.get_or_insert((column_index, reason));
        self.sink.push(column_index, Value::Null);
    }

    fn push_utf16(&mut self, column_index: usize, bytes: &[u8]) {
        self.ascii_buffer.clear();
        let (units, trailing_bytes) = bytes.as_chunks::<2>();
        let units = units.iter().map(|&unit| u16::from_le_bytes(unit));
        if trailing_bytes.is_empty() && units.clone().fold(0, |combined_bits, unit| combined_bits | unit) < 0x80 {
            self.ascii_buffer.extend(units.map(|unit| unit as u8));
            return self.sink.push_ascii(column_index, &self.ascii_buffer);
        }
        match encoding_rs::UTF_16LE.decode_without_bom_handling_and_without_replacement(bytes) {
            Some(text) => self.sink.push(column_index, Value::Text(&text)),
            None => self.record_failure(column_index, UNPAIRED_SURROGATE),
        }
    }

    /// Reuses or frees the driver's buffer before the batch copies the text.
    #[cold]
    fn push_large_utf16(&mut self, column_index: usize, mut bytes: Vec<u8>) {
        let (units, trailing_bytes) = bytes.as_chunks::<2>();
        if trailing_bytes.is_empty() && units.iter().all(|&unit| u16::from_le_bytes(unit) < 0x80) {
            let length = units.len();
            (0..length).for_each(|index| bytes[index] = bytes[2 * index]);
            return self.sink.push_ascii(column_index, &bytes[..length]);
        }
        let text =
            encoding_rs::UTF_16LE.decode_without_bom_handling_and_without_replacement(&bytes).map(Cow::into_owned);
        drop(bytes);
        match text {
            Some(text) => self.sink.push(column_index, Value::Text(&text)),
            None => self.record_failure(column_index, UNPAIRED_SURROGATE),
        }
    }

    fn push_code_page_text(&mut self, column_index: usize, bytes: &[u8], encoding: EncodingType) {
        let declared =
            if encoding == EncodingType::Utf8 { None } else { self.code_pages.get(column_index).copied().flatten() };
        match declared
            .or_else(|| encoding.resolved_encoding().and_then(CodePage::from_driver_encoding))
            .and_then(|code_page| code_page.decode(bytes))
        {
            Some(text) => self.sink.push(column_index, Value::Text(&text)),
            None => self.record_failure(column_index, "bytes that are not text in its code page"),
        }
    }
}

/// Despite its name, the driver's `time_nanoseconds` counts units of 100 ns.
fn decode_time_nanos(time: &SqlTime) -> i64 {
    (time.time_nanoseconds as i64).saturating_mul(100)
}

fn decode_timestamp(value: &SqlDateTime2) -> Timestamp {
    Timestamp::new(FIRST_DAY + i64::from(value.days), decode_time_nanos(&value.time))
}

macro_rules! write_scalar_methods {
    ($($method:ident($value:ident: $kind:ty) => $converted:expr;)*) => {$(
        #[inline(always)]
        fn $method(&mut self, column: usize, $value: $kind) {
            self.sink.push(column, $converted);
        }
    )*};
}

impl<C: ValueSink> RowWriter for RowDecoder<C> {
    write_scalar_methods! {
        write_bool(v: bool) => Value::Bool(v);
        write_u8(v: u8) => Value::Int(v.into());
        write_i16(v: i16) => Value::Int(v.into());
        write_i32(v: i32) => Value::Int(v.into());
        write_i64(v: i64) => Value::Int(v);
        write_f32(v: f32) => Value::Float32(v);
        write_f64(v: f64) => Value::Float64(v);
        write_money(v: SqlMoney) =>
            Value::Decimal((i64::from(v.msb_part) << 32 | i64::from(v.lsb_part as u32)).into(), MONEY_SCALE);
        write_smallmoney(v: SqlSmallMoney) => Value::Decimal(v.int_val.into(), MONEY_SCALE);
        write_date(v: SqlDate) => Value::Date((FIRST_DAY + i64::from(v.get_days())) as i32);
        write_time(v: SqlTime) => Value::Time(decode_time_nanos(&v));
        write_smalldatetime(v: SqlSmallDateTime) =>
            Value::Timestamp(Timestamp::new(DAY_1900 + i64::from(v.days), i64::from(v.time) * 60 * NANOS_PER_SECOND));
        write_datetime(v: SqlDateTime) =>
            Value::Timestamp(Timestamp::new(DAY_1900 + i64::from(v.days), (i64::from(v.time) * 10 + 1) / 3 * 1_000_000));
        write_datetime2(v: SqlDateTime2) => Value::Timestamp(decode_timestamp(&v));
        write_datetimeoffset(v: SqlDateTimeOffset) => Value::Zoned(decode_timestamp(&v.datetime2), i32::from(v.offset) * 60);
        write_uuid(v: uuid::Uuid) => Value::Uuid(v.into_bytes());
    }

    #[inline(always)]
    fn write_null(&mut self, column_index: usize) {
        self.sink.push(column_index, Value::Null);
    }

    #[inline(always)]
    fn write_decimal(&mut self, column_index: usize, value: DecimalParts) {
        match i128::try_from(value.magnitude()) {
            Ok(units) if value.scale <= 38 => {
                self.sink
                    .push(column_index, Value::Decimal(if value.is_positive { units } else { -units }, value.scale));
            }
            _ => self.record_failure(column_index, "a decimal of more than 38 digits"),
        }
    }

    #[inline(always)]
    fn write_numeric(&mut self, column_index: usize, value: DecimalParts) {
        self.write_decimal(column_index, value);
    }

    #[inline]
    fn write_string(&mut self, column_index: usize, bytes: Cow<[u8]>, encoding: EncodingType) {
        self.row_bytes += bytes.len();
        match encoding {
            EncodingType::Utf16 if bytes.len() >= LARGE_VALUE_BYTES => {
                self.push_large_utf16(column_index, bytes.into_owned())
            }
            EncodingType::Utf16 => self.push_utf16(column_index, &bytes),
            _ if bytes.is_ascii() => self.sink.push_ascii(column_index, &bytes),
            _ => self.push_code_page_text(column_index, &bytes, encoding),
        }
    }

    #[inline]
    fn write_bytes(&mut self, column_index: usize, bytes: Cow<[u8]>) {
        self.row_bytes += bytes.len();
        self.sink.push(column_index, Value::Bytes(&bytes));
    }

    fn write_xml(&mut self, column_index: usize, xml: SqlXml) {
        let text = xml.bytes.trim_prefix(b"\xff\xfe");
        self.write_string(column_index, text.into(), EncodingType::Utf16);
    }

    fn write_json(&mut self, column_index: usize, json: SqlJson) {
        self.write_string(column_index, json.bytes.into(), EncodingType::Utf8);
    }

    fn write_vector(&mut self, column_index: usize, _: SqlVector) {
        self.record_failure(column_index, "a vector");
    }

    fn end_row(&mut self) {}
}

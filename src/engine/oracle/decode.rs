//! Selects each column in a form that both drivers read exactly, and appends the results to column arrays.

use anyhow::Result;
use encoding_rs::Encoding;

use super::{
    Connection, Oracle, charset,
    driver::{BindType, DriverRow, DriverValue},
    timestamp::JULIAN_SUFFIX,
    types::{self, TransferFormat},
};
use crate::{
    batch::ColumnBuilder,
    engine::SqlSyntax,
    error::{Classify, ErrorKind, bail, ensure},
    schema::{Column, LogicalType},
    value::{
        Value,
        decimal::{DecimalDigits, rescale},
    },
};

/// The longest RAW that SQL allows, and the longest VARCHAR2.
const MAX_RAW_BYTES: usize = 2000;
const MAX_VARCHAR_BYTES: u32 = 32_767;

pub struct OracleColumnDecoder {
    pub form: TransferFormat,
    logical_type: LogicalType,
    /// The items of the select list. The first is the value.
    pub select_items: Vec<String>,
    /// The items are the stored bytes of text in this encoding.
    stored_encoding: Option<&'static Encoding>,
    /// The database's character set has no U+FFFD, so that character marks a byte that the server could not convert.
    rejects_replacement: bool,
}

impl OracleColumnDecoder {
    pub fn new(column: &Column, connection: &Connection) -> Result<Self> {
        let Some(form) = types::get_transfer_format(column) else {
            bail!(
                Unsupported,
                "column {} is of type {}, which ibb does not support",
                column.name,
                column.native_type;
                hint = "name it in skip_columns";
                column = column.name
            )
        };
        let name = Oracle.quote_identifier(&column.name);
        let local = format!("CAST({name} AS TIMESTAMP(9))");
        let is_national = matches!(form, TransferFormat::Plain(kind) | TransferFormat::Lob(kind) if matches!(kind, BindType::Text { is_national: true, .. }));
        // Only a Unicode database can convert national text without loss.
        let converts_national_text =
            is_national && !connection.decodes_national_text && charset::is_unicode(&connection.charset);
        let stored_encoding = if form == TransferFormat::Plain(BindType::SHORT_TEXT) {
            connection.connection_string.stored_encoding
        } else {
            None
        };
        let not_null = format!("CASE WHEN {name} IS NOT NULL THEN 1 END");
        let select_items = match form {
            TransferFormat::Plain(_) if stored_encoding.is_some() => select_stored_bytes(&name, column.logical_type),
            TransferFormat::Plain(_) if converts_national_text => vec![format!("TO_CHAR({name})")],
            TransferFormat::Lob(_) if converts_national_text => vec![format!("TO_CLOB({name})"), not_null],
            TransferFormat::Plain(_) => vec![name],
            // An empty LOB that is fetched inline is indistinguishable from NULL.
            TransferFormat::Lob(_) => vec![name, not_null],
            // The thin driver drops offsets, and OCI needs the server's own zone file for regions.
            TransferFormat::WithTimeZone => {
                vec![format!("SYS_EXTRACT_UTC({name})"), local, format!("TO_CHAR({name}, 'TZR')")]
            }
            // The session's zone is UTC.
            TransferFormat::WithLocalTimeZone => vec![local],
            TransferFormat::Xml => vec![format!("XMLSERIALIZE(CONTENT {name} AS CLOB)")],
            // EXTENDED marks the dates, floats and bytes that plain JSON would turn into strings.
            TransferFormat::Json => vec![format!("JSON_SERIALIZE({name} RETURNING CLOB EXTENDED)")],
            TransferFormat::Rowid => vec![format!("CAST({name} AS VARCHAR2(4000))")],
        };
        let rejects_replacement = !is_national && !charset::has_replacement_character(&connection.charset);
        Ok(Self { form, logical_type: column.logical_type, select_items, stored_encoding, rejects_replacement })
    }

    /// Appends the value that starts at select-list index `item_index` to `column_array`, and returns its approximate size in bytes.
    #[inline]
    pub fn push_value(
        &self,
        row: &mut dyn DriverRow,
        item_index: usize,
        column_array: &mut ColumnBuilder,
    ) -> Result<usize> {
        if let Some(encoding) = self.stored_encoding {
            return self.push_stored_text(encoding, row, item_index, column_array);
        }
        match row.get_value(item_index)? {
            DriverValue::Value(Value::Decimal(unscaled_value, source_scale)) => self.push_number(
                |target_scale| rescale(unscaled_value, source_scale, target_scale),
                Value::Decimal(unscaled_value, source_scale),
                column_array,
            ),
            DriverValue::Value(value @ Value::Int(integer)) => {
                self.push_number(|target_scale| rescale(integer.into(), 0, target_scale), value, column_array)
            }
            DriverValue::Value(value @ Value::Number(text)) => self.push_number(
                |target_scale| DecimalDigits::parse(text)?.to_unscaled(target_scale),
                value,
                column_array,
            ),
            DriverValue::Value(value @ Value::Text(text)) => {
                ensure!(
                    !self.rejects_replacement || !text.contains(char::REPLACEMENT_CHARACTER),
                    LossyConversion,
                    "a value has bytes that are not valid in the database's character set";
                    hint = "for CHAR and VARCHAR2 in a US7ASCII database, add stored_encoding=NAME to the connection \
                            string; otherwise select the bytes in a `query`"
                );
                column_array.push(value);
                return Ok(text.len());
            }
            DriverValue::Value(value @ Value::Bytes(bytes)) => {
                column_array.push(value);
                return Ok(bytes.len());
            }
            DriverValue::Value(Value::Null) => match self.form {
                TransferFormat::Lob(kind) if row.get_value(item_index + 1)? != DriverValue::NULL => {
                    column_array.push(if matches!(kind, BindType::Bytes { .. }) {
                        Value::Bytes(&[])
                    } else {
                        Value::Text("")
                    });
                }
                _ => column_array.push_null(),
            },
            DriverValue::Value(value) => column_array.push(value),
            DriverValue::OwnedText(text) => column_array.push(Value::Text(&text)),
            DriverValue::Timestamp(oracle_timestamp) => match (oracle_timestamp.to_timestamp(), self.form) {
                (utc, TransferFormat::WithTimeZone) => {
                    let local = if let DriverValue::Timestamp(local) = row.get_value(item_index + 1)? {
                        local.to_timestamp()
                    } else {
                        None
                    };
                    let offset =
                        utc.zip(local).and_then(|(utc, local)| i32::try_from(local.seconds - utc.seconds).ok());
                    let (utc, offset) = utc.zip(offset).with_context_as(ErrorKind::Unsupported, || {
                        format!("{oracle_timestamp} is not a Gregorian date")
                    })?;
                    push_zoned(Value::Zoned(utc, offset), row.get_value(item_index + 2)?, column_array);
                }
                (Some(utc), TransferFormat::WithLocalTimeZone) => column_array.push(Value::Zoned(utc, 0)),
                (Some(timestamp), _) => column_array.push(Value::Timestamp(timestamp)),
                (None, _) => column_array.push(Value::Text(&format!("{oracle_timestamp}{JULIAN_SUFFIX}"))),
            },
        }
        Ok(8)
    }

    #[cold]
    fn push_stored_text(
        &self,
        encoding: &'static Encoding,
        row: &mut dyn DriverRow,
        first_index: usize,
        column_array: &mut ColumnBuilder,
    ) -> Result<usize> {
        let mut bytes = Vec::new();
        for index in first_index..first_index + self.select_items.len() {
            if let DriverValue::Value(Value::Bytes(chunk)) = row.get_value(index)? {
                bytes.extend_from_slice(chunk);
            }
        }
        let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes);
        let text = text.with_context_as(ErrorKind::LossyConversion, || {
            format!("a value has bytes that are not valid {}", encoding.name())
        })?;
        if text.is_empty() {
            column_array.push_null();
        } else {
            column_array.push(Value::Text(&text));
        }
        Ok(text.len())
    }

    /// A value outside the range of its declared type, which `NUMBER(*,0)` allows, is appended unconverted.
    #[inline(always)]
    fn push_number(&self, rescale_to: impl Fn(u8) -> Option<i128>, value: Value, column_array: &mut ColumnBuilder) {
        match self.logical_type {
            LogicalType::Int { .. } if let Some(Ok(integer)) = rescale_to(0).map(i64::try_from) => {
                column_array.push(Value::Int(integer))
            }
            LogicalType::Decimal { scale, .. } if let Some(unscaled_value) = rescale_to(scale) => {
                column_array.push(Value::Decimal(unscaled_value, scale))
            }
            LogicalType::Number { .. } => column_array.push(value),
            _ => column_array.push(Value::Number(&value.to_string())),
        }
    }
}

fn select_stored_bytes(quoted_name: &str, logical_type: LogicalType) -> Vec<String> {
    let length =
        if let LogicalType::Text { length: Some(length), .. } = logical_type { length } else { MAX_VARCHAR_BYTES };
    let offsets = (1..=length.max(1)).step_by(MAX_RAW_BYTES);
    offsets.map(|offset| format!("UTL_RAW.CAST_TO_RAW(SUBSTRB({quoted_name}, {offset}, {MAX_RAW_BYTES}))")).collect()
}

/// A region follows the offset in brackets, as in RFC 9557.
fn push_zoned(time: Value, zone: DriverValue, column_array: &mut ColumnBuilder) {
    match zone {
        DriverValue::Value(Value::Text(region)) if region.starts_with(|c: char| c.is_ascii_alphabetic()) => {
            column_array.push_overflow_value(Value::Text(&format!("{time}[{}]", region.trim_end())), time);
        }
        _ => column_array.push(time),
    }
}

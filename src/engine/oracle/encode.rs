//! Converts batches to array inserts.
//!
//! Some values cannot be bound directly: an empty LOB, for example, would become NULL. Each such case has its own SQL
//! expression, and rows that need the same expressions share one statement.

use anyhow::Result;

use super::{
    Oracle, charset,
    documents::{self, CHUNK_BYTES, DocumentTransfer},
    driver::{BindType, Driver, DriverValue},
    timestamp::CivilTimestamp,
    types::{self, TransferFormat},
};
use crate::{
    batch::Batch,
    engine::{LoadRequest, SqlSyntax},
    error::{DatabaseError, DatabaseErrorKind, ErrorKind},
    schema::{CastError, Column},
    value::{Value, datetime},
};

const MAX_ARRAY_BYTES: usize = 8 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum BindExpression {
    Plain,
    EmptyLob,
    /// The only value that a column of an unsupported type accepts.
    Null,
    /// National text, as the argument of `UNISTR`.
    Escaped,
    /// A timestamp with a time zone region name.
    Region,
    /// XML or JSON, as a CLOB for its constructor.
    Document(DocumentTransfer),
    /// JSON that may contain Oracle's extended scalar types.
    Extended(DocumentTransfer),
}

/// The expressions of one statement, and the rows that it inserts.
type InsertGroup<'b> = (Vec<BindExpression>, Vec<(&'b Batch, usize)>);

struct InsertColumn<'a> {
    /// The index of the column in the batch.
    batch_column_index: usize,
    column: &'a Column,
    form: TransferFormat,
    is_supported: bool,
    needs_escaping: bool,
}

pub struct InsertEncoder<'a> {
    table: String,
    insert_columns: Vec<InsertColumn<'a>>,
    /// The table references itself, so a row may depend on an earlier row.
    preserves_row_order: bool,
}

impl<'a> InsertEncoder<'a> {
    pub fn new(load: &LoadRequest<'a>, escapes_national: bool) -> Self {
        let insert_column = |(batch_column_index, column): (usize, &'a Column)| {
            let supported_form = types::get_transfer_format(column);
            let form = supported_form.unwrap_or(TransferFormat::Rowid);
            let is_national = matches!(get_bind_type(form), BindType::Text { is_national: true, .. });
            InsertColumn {
                batch_column_index,
                column,
                form,
                is_supported: supported_form.is_some(),
                needs_escaping: escapes_national && is_national,
            }
        };
        let mut insert_columns: Vec<_> = load.columns.iter().enumerate().map(insert_column).collect();
        // ORA-24816: nothing else may be bound after a LONG or a LOB.
        insert_columns.sort_by_key(|insert_column| {
            (
                get_bind_type(insert_column.form).is_long(),
                matches!(insert_column.form, TransferFormat::Xml | TransferFormat::Json),
            )
        });
        let preserves_row_order = load.table.foreign_keys.iter().any(|key| key.parent == load.table.name);
        Self { table: Oracle.quote_name(&load.table.name), insert_columns, preserves_row_order }
    }

    pub fn insert_batches(&self, driver: &mut dyn Driver, batches: &[Batch]) -> Result<u64> {
        let mut inserted_count = 0;
        for (expressions, rows) in self.group_rows(batches) {
            let (sql, bind_types) = self.build_statement(&expressions);
            if bind_types.is_empty() {
                inserted_count += rows.iter().map(|_| driver.execute(&sql)).sum::<Result<u64>>()?;
                continue;
            }
            let mut data = Vec::with_capacity(rows.len() * bind_types.len());
            let mut staged_texts = Vec::new();
            for (batch, row_index) in rows {
                for (insert_column, &expression) in self.insert_columns.iter().zip(&expressions) {
                    match (batch.columns[insert_column.batch_column_index].get(row_index), expression) {
                        (
                            Value::Text(text),
                            BindExpression::Document(transfer) | BindExpression::Extended(transfer),
                        ) => {
                            transfer.push_binds(text, &mut data, &mut staged_texts);
                        }
                        (value, _) => insert_column
                            .push_binds(value, expression, &mut data)
                            .map_err(|cast_error| insert_column.build_cast_error(value, cast_error))?,
                    }
                }
            }
            documents::run_with_staged(driver, &staged_texts, |driver| {
                let mut remaining = data.as_slice();
                while !remaining.is_empty() {
                    let array = remaining
                        .split_off(..count_array_rows(remaining, bind_types.len()) * bind_types.len())
                        .unwrap_or_default();
                    inserted_count += driver.insert_rows(&sql, &bind_types, array)?;
                }
                Ok(())
            })?;
        }
        Ok(inserted_count)
    }

    fn group_rows<'b>(&self, batches: &'b [Batch]) -> Vec<InsertGroup<'b>> {
        let rows = batches.iter().flat_map(|batch| (0..batch.row_count).map(move |row_index| (batch, row_index)));
        let mut expressions = vec![BindExpression::Plain; self.insert_columns.len()];
        let varying_columns: Vec<_> = self
            .insert_columns
            .iter()
            .enumerate()
            .filter(|(_, insert_column)| {
                insert_column.needs_escaping || !matches!(insert_column.form, TransferFormat::Plain(_))
            })
            .collect();
        if varying_columns.is_empty() {
            return vec![(expressions, rows.collect())];
        }
        let mut groups: Vec<InsertGroup> = Vec::new();
        for (batch, row_index) in rows {
            varying_columns.iter().for_each(|&(column_index, insert_column)| {
                expressions[column_index] =
                    insert_column.choose_expression(batch.columns[insert_column.batch_column_index].get(row_index))
            });
            let candidate_group_count = if self.preserves_row_order { 1 } else { groups.len() };
            match groups
                .iter_mut()
                .rev()
                .take(candidate_group_count)
                .find(|(group_expressions, _)| *group_expressions == expressions)
            {
                Some((_, rows)) => rows.push((batch, row_index)),
                None => groups.push((expressions.clone(), vec![(batch, row_index)])),
            }
        }
        groups
    }

    fn build_statement(&self, expressions: &[BindExpression]) -> (String, Vec<BindType>) {
        let mut bind_types = Vec::new();
        let mut bind = |kind| {
            bind_types.push(kind);
            format!(":{}", bind_types.len())
        };
        let values = self.insert_columns.iter().zip(expressions).map(|(insert_column, expression)| {
            match (expression, insert_column.form) {
                (BindExpression::EmptyLob, TransferFormat::Lob(BindType::Bytes { .. })) => "EMPTY_BLOB()".to_owned(),
                (BindExpression::EmptyLob, _) => "EMPTY_CLOB()".to_owned(),
                (BindExpression::Null, _) => "NULL".to_owned(),
                (BindExpression::Escaped, _) => format!("UNISTR({})", bind(BindType::SHORT_TEXT)),
                (BindExpression::Document(transfer), TransferFormat::Xml) => {
                    format!("XMLTYPE({})", transfer.build_expression(&mut bind))
                }
                (BindExpression::Document(transfer), _) => format!("JSON({})", transfer.build_expression(&mut bind)),
                (BindExpression::Extended(transfer), _) => {
                    format!("JSON({} EXTENDED)", transfer.build_expression(&mut bind))
                }
                // Binding UTC disambiguates the hour that repeats at the end of daylight saving time.
                (BindExpression::Region, _) => {
                    format!(
                        "FROM_TZ({}, '+00:00') AT TIME ZONE TO_CHAR({})",
                        bind(BindType::Timestamp),
                        bind(BindType::SHORT_TEXT)
                    )
                }
                (BindExpression::Plain, TransferFormat::WithTimeZone) => {
                    format!("FROM_TZ({}, {})", bind(BindType::Timestamp), bind(BindType::SHORT_TEXT))
                }
                (BindExpression::Plain, form) => bind(get_bind_type(form)),
            }
        });
        let values = values.collect::<Vec<_>>().join(", ");
        let names: Vec<_> =
            self.insert_columns.iter().map(|insert_column| insert_column.column.name.as_str()).collect();
        (format!("INSERT INTO {} ({}) VALUES ({values})", self.table, Oracle.quote_list(&names)), bind_types)
    }
}

/// Counts the leading rows of `data` that fit in `MAX_ARRAY_BYTES`. An array bind allocates each column's maximum length
/// for every row, so one long value multiplies the buffer size.
fn count_array_rows(data: &[DriverValue], column_count: usize) -> usize {
    let mut max_lengths = vec![0; column_count];
    let fitting_rows = data.chunks(column_count).zip(1..).take_while(|(row_values, row_count)| {
        max_lengths
            .iter_mut()
            .zip(*row_values)
            .for_each(|(max_lengths, datum)| *max_lengths = datum.size_bytes().max(*max_lengths));
        max_lengths.iter().sum::<usize>() * row_count <= MAX_ARRAY_BYTES
    });
    fitting_rows.count().max(1)
}

fn get_bind_type(form: TransferFormat) -> BindType {
    match form {
        TransferFormat::Plain(kind) | TransferFormat::Lob(kind) => kind,
        TransferFormat::WithTimeZone | TransferFormat::WithLocalTimeZone => BindType::Timestamp,
        TransferFormat::Xml | TransferFormat::Json | TransferFormat::Rowid => BindType::SHORT_TEXT,
    }
}

impl InsertColumn<'_> {
    fn choose_expression(&self, value: Value) -> BindExpression {
        match (value, self.form) {
            _ if !self.is_supported => BindExpression::Null,
            (Value::Text("") | Value::Bytes([]), TransferFormat::Lob(_)) => BindExpression::EmptyLob,
            (Value::Text(_), TransferFormat::WithTimeZone) => BindExpression::Region,
            (Value::Text(text), TransferFormat::Json) if text.contains("{\"$") => {
                BindExpression::Extended(DocumentTransfer::from_text(text))
            }
            (Value::Text(text), TransferFormat::Xml | TransferFormat::Json) if text.len() > CHUNK_BYTES => {
                BindExpression::Document(DocumentTransfer::from_text(text))
            }
            (Value::Text(text), _) if self.needs_escaping && !text.is_ascii() => BindExpression::Escaped,
            _ => BindExpression::Plain,
        }
    }

    /// Appends the binds for `value` to `data`. Rejects values that the server would alter, as the drivers do not.
    #[inline]
    fn push_binds<'v>(
        &self,
        value: Value<'v>,
        expression: BindExpression,
        data: &mut Vec<DriverValue<'v>>,
    ) -> Result<(), CastError> {
        let convert_timestamp =
            |timestamp| CivilTimestamp::from_timestamp(timestamp).map(DriverValue::Timestamp).ok_or(CastError::Type);
        match (value, expression, get_bind_type(self.form)) {
            (_, BindExpression::EmptyLob, _) | (Value::Null, BindExpression::Null, _) => {}
            (_, BindExpression::Null, _) => return Err(CastError::Type),
            (Value::Text(text), BindExpression::Escaped, _) => {
                data.push(DriverValue::OwnedText(charset::escape_for_unistr(text).ok_or(CastError::Charset)?.into()));
            }
            (Value::Text(text), BindExpression::Region, _) => {
                let (time, region) =
                    text.strip_suffix(']').and_then(|text| text.split_once('[')).ok_or(CastError::Type)?;
                let utc = datetime::parse(time).and_then(Value::to_timestamp).ok_or(CastError::Type)?;
                data.extend([convert_timestamp(utc)?, DriverValue::Value(Value::Text(region))]);
            }
            (Value::Null, ..) if self.form == TransferFormat::WithTimeZone => {
                data.extend([DriverValue::NULL, DriverValue::Value(Value::Text("+00:00"))])
            }
            (Value::Zoned(utc, offset), ..) if self.form == TransferFormat::WithTimeZone => {
                let mut zone = String::new();
                datetime::write_offset(offset, &mut zone);
                data.extend([convert_timestamp(utc.add_seconds(offset.into()))?, DriverValue::OwnedText(zone.into())]);
            }
            (Value::Timestamp(timestamp) | Value::Zoned(timestamp, 0), _, BindType::Timestamp)
                if self.form != TransferFormat::WithTimeZone =>
            {
                data.push(convert_timestamp(timestamp)?);
            }
            (Value::Text(text), _, BindType::Timestamp) => {
                data.push(DriverValue::Timestamp(CivilTimestamp::parse_julian(text).ok_or(CastError::Type)?))
            }
            (Value::Text("") | Value::Bytes([]), ..) => return Err(CastError::Empty),
            (Value::Number(_), ..) => data.push(types::check_number(value).map(|()| DriverValue::Value(value))?),
            (Value::Interval(_), _, kind) => {
                data.push(types::check_interval(value, kind, 1_000_000_000).map(|()| DriverValue::Value(value))?);
            }
            _ => data.push(DriverValue::Value(value)),
        }
        Ok(())
    }

    #[cold]
    fn build_cast_error(&self, value: Value, cast_error: CastError) -> anyhow::Error {
        let hint = if cast_error == CastError::Charset { "; ?driver=oci can load it" } else { "" };
        let message = format!(
            "column {}: {} is {}{hint}",
            self.column.name,
            value.format_excerpt(),
            cast_error.get_description()
        );
        DatabaseError::new(DatabaseErrorKind::Data, message).with_code(ErrorKind::LossyConversion).into()
    }
}

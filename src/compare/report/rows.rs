//! `--rows`: every difference, one cell per line, so that one file can contain tables with different columns.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    sync::Arc,
};

use anyhow::Result;
use arrow_array::{
    ArrayRef, RecordBatch,
    builder::{ArrayBuilder, Int64Builder, StringBuilder},
};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use parquet::{
    arrow::ArrowWriter,
    basic::{Compression, ZstdLevel},
    file::{metadata::KeyValue, properties::WriterProperties},
};

use super::RowDifference;
use crate::{bundle::format::delimited::get_formula_escape, compare::ComparisonScope, error::bail, value::Value};

/// After `row`, which numbers the differing rows.
const TEXT_COLUMNS: [&str; 6] = ["table", "change", "key", "column", "old", "new"];
const SCOPE_METADATA_KEY: &str = "ibb.scope";
const BATCH_BYTES: usize = 1 << 20;
const ROW_GROUP_BYTES: usize = 8 << 20;

pub struct RowReport {
    writer: RowReportWriter,
    row_count: i64,
    text_buffer: String,
}

enum RowReportWriter {
    Csv(BufWriter<File>),
    Parquet(Box<Parquet>),
}

struct Parquet {
    writer: ArrowWriter<File>,
    schema: SchemaRef,
    row_numbers: Int64Builder,
    texts: [StringBuilder; 6],
}

impl RowReport {
    pub fn new(path: &Path, file: File) -> Result<Self> {
        let writer = match path.extension().map(|extension| extension.to_ascii_lowercase()) {
            Some(extension) if extension == "csv" => {
                let mut writer = BufWriter::new(file);
                writeln!(writer, "row,{}", TEXT_COLUMNS.join(","))?;
                RowReportWriter::Csv(writer)
            }
            Some(extension) if extension == "parquet" => RowReportWriter::Parquet(Box::new(Parquet::new(file)?)),
            _ => bail!(InvalidOption, "--rows takes a file that ends in .csv or .parquet"),
        };
        Ok(Self { writer, row_count: 0, text_buffer: String::new() })
    }

    /// Writes the changed cells of an update, or all cells of an insert or a delete.
    pub fn add_difference(&mut self, table: &str, difference: &RowDifference) -> Result<()> {
        self.row_count += 1;
        let columns = &difference.layout.columns;
        let key_values = difference.layout.key.iter().zip(difference.get_key_values());
        let key = key_values
            .map(|(&column_index, value)| format!("{}={value}", columns[column_index].name))
            .collect::<Vec<_>>()
            .join(", ");
        let key = if difference.layout.key.is_empty() { Value::Null } else { Value::Text(&key) };
        let list_all_columns = || (0..columns.len()).collect();
        let indexes =
            if difference.changed_columns.is_empty() { list_all_columns() } else { difference.changed_columns.clone() };
        let cells = indexes.into_iter().map(|column_index| {
            let [old, new] =
                [&difference.old, &difference.new].map(|row| row.as_ref().map_or(Value::Null, |row| row[column_index]));
            [Value::Text(&columns[column_index].name), old, new]
        });
        // A row of a table without columns still gets a line.
        for [column, old, new] in cells.chain(columns.is_empty().then_some([Value::Null; 3])) {
            let line = [Value::Text(table), Value::Text(difference.get_change_kind()), key, column, old, new];
            match &mut self.writer {
                RowReportWriter::Csv(writer) => write_csv(writer, Some(self.row_count), line, &mut self.text_buffer)?,
                RowReportWriter::Parquet(writer) => writer.write(self.row_count, line, &mut self.text_buffer)?,
            }
        }
        Ok(())
    }

    /// Whether the format has file metadata in which to store the scope.
    pub fn has_metadata(&self) -> bool {
        matches!(self.writer, RowReportWriter::Parquet(_))
    }

    pub fn finish(mut self, scope: &ComparisonScope) -> Result<File> {
        match self.writer {
            RowReportWriter::Csv(mut writer) => {
                for exclusion in scope.exclusions.iter().filter(|exclusion| exclusion.kind.can_hide_differences()) {
                    let [table, column, rule] = [&exclusion.table, &exclusion.column, &exclusion.rule]
                        .map(|field| field.as_deref().map_or(Value::Null, Value::Text));
                    let kind = Value::Text(exclusion.kind.get_heading());
                    write_csv(
                        &mut writer,
                        None,
                        [table, Value::Text("excluded"), Value::Null, column, kind, rule],
                        &mut self.text_buffer,
                    )?;
                }
                Ok(writer.into_inner()?)
            }
            RowReportWriter::Parquet(mut writer) => {
                writer.flush()?;
                writer
                    .writer
                    .append_key_value_metadata(KeyValue::new(SCOPE_METADATA_KEY.into(), serde_json::to_string(scope)?));
                Ok(writer.writer.into_inner()?)
            }
        }
    }
}

/// NULL is an empty field, and text is always quoted. It is escaped against formula injection.
fn write_csv(writer: &mut impl Write, row: Option<i64>, line: [Value; 6], buffer: &mut String) -> std::io::Result<()> {
    row.iter().try_for_each(|row| write!(writer, "{row}"))?;
    for value in line {
        if let Value::Bytes(bytes) = value {
            // In chunks, because the hexadecimal form of a large value is twice its size.
            writer.write_all(b",\"")?;
            bytes
                .chunks(BATCH_BYTES)
                .try_for_each(|chunk| writer.write_all(format_value(Value::Bytes(chunk), buffer).as_bytes()))?;
            writer.write_all(b"\"")?;
            continue;
        }
        let text = format_value(value, buffer);
        let is_number = || text.trim_prefix('-').parse::<f64>().is_ok_and(f64::is_finite);
        if value.is_null() || !matches!(value, Value::Text(_)) && is_number() {
            write!(writer, ",{text}")?;
            continue;
        }
        write!(writer, ",\"{}", get_formula_escape(text))?;
        for (index, segment) in text.split('"').enumerate() {
            write!(writer, "{}{segment}", if index == 0 { "" } else { "\"\"" })?;
        }
        writer.write_all(b"\"")?;
    }
    writeln!(writer)
}

/// Returns the text form of `value`. Text is not copied.
fn format_value<'a>(value: Value<'a>, buffer: &'a mut String) -> &'a str {
    if let Value::Text(text) = value {
        return text;
    }
    buffer.clear();
    value.write_text(buffer);
    buffer
}

impl Parquet {
    fn new(file: File) -> Result<Self> {
        let texts = TEXT_COLUMNS.map(|name| Field::new(name, DataType::Utf8, true));
        let schema =
            Arc::new(Schema::new(Vec::from_iter([Field::new("row", DataType::Int64, false)].into_iter().chain(texts))));
        let properties = WriterProperties::builder().set_compression(Compression::ZSTD(ZstdLevel::try_new(1)?));
        let writer = ArrowWriter::try_new(file, schema.clone(), Some(properties.build()))?;
        Ok(Self { writer, schema, row_numbers: Int64Builder::new(), texts: Default::default() })
    }

    fn write(&mut self, row: i64, line: [Value; 6], text: &mut String) -> Result<()> {
        self.row_numbers.append_value(row);
        for (column, value) in self.texts.iter_mut().zip(line) {
            column.append_option((!value.is_null()).then_some(format_value(value, text)));
        }
        let bytes: usize = self.texts.iter().map(|column| column.values_slice().len()).sum();
        if bytes >= BATCH_BYTES { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<()> {
        let texts = self.texts.iter_mut().map(ArrayBuilder::finish);
        let arrays: Vec<ArrayRef> = [ArrayBuilder::finish(&mut self.row_numbers)].into_iter().chain(texts).collect();
        self.writer.write(&RecordBatch::try_new(self.schema.clone(), arrays)?)?;
        if self.writer.memory_size() >= ROW_GROUP_BYTES {
            self.writer.flush()?;
        }
        Ok(())
    }
}

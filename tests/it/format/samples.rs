//! A bundle with the boundary values of every logical type.

use ibb::testing::{
    batch::Batch,
    bundle::{BundleTable, BundleWriteOptions, BundleWriter, Manifest, PartFormat, TableWriter},
    schema::{Column, LengthUnit, LogicalType, QualifiedName, Table},
    value::{OwnedValue, Value},
};

use crate::support::TestDirectory;

/// Each logical type's values, as pairs of a `class text` literal and DuckDB's expected text.
#[rustfmt::skip]
pub const SAMPLES: [(LogicalType, &[(&str, &str)]); 24] = [
    (LogicalType::Bool, &[("bool true", "true"), ("bool false", "false")]),
    (LogicalType::Int { bits: 8 }, &[("int 0", "0"), ("int 255", "255")]),
    (LogicalType::Int { bits: 16 }, &[("int -32768", "-32768"), ("int 32767", "32767")]),
    (LogicalType::Int { bits: 32 }, &[("int -2147483648", "-2147483648"), ("int 2147483647", "2147483647")]),
    (LogicalType::INT64, &[
        ("int -9223372036854775808", "-9223372036854775808"), ("int 9223372036854775807", "9223372036854775807"),
        ("text seven", "NULL"),
    ]),
    (LogicalType::Decimal { precision: 9, scale: 2 }, &[("decimal -9999999.99", "-9999999.99"), ("decimal 1.50", "1.50")]),
    (LogicalType::Decimal { precision: 18, scale: 4 }, &[
        ("decimal 99999999999999.9999", "99999999999999.9999"), ("decimal 7.0000", "7.0000"), ("special NaN", "NULL"),
    ]),
    (LogicalType::Decimal { precision: 38, scale: 10 }, &[
        ("decimal -9999999999999999999999999999.9999999999", "-9999999999999999999999999999.9999999999"),
        ("decimal 0.0000000001", "0.0000000001"), ("decimal 922337203685477.5807000000", "922337203685477.5807000000"),
    ]),
    (LogicalType::NUMBER, &[
        ("number 64.80", "64.80"), ("number 9223372036854775808", "9223372036854775808"), ("special -Infinity", "NULL"),
        ("number -0.000000000000000000000000000000000000001", "-0.000000000000000000000000000000000000001"),
    ]),
    (LogicalType::Float32, &[("float32 3.4028235e38", "3.4028235e+38"), ("float32 0.1", "0.1"), ("float32 NaN", "nan")]),
    (LogicalType::Float64, &[("float64 -0.0", "-0.0"), ("float64 5e-324", "5e-324"), ("float64 -Infinity", "-inf")]),
    (LogicalType::TEXT, &[
        ("text ", ""), ("text \u{feff}a\0\"\n😀 ", "\u{feff}a\0\"\n😀 "), ("raw_text ff20", "NULL"), ("bytes 00", "NULL"),
    ]),
    (LogicalType::Text { length: Some(4), unit: LengthUnit::Chars, fixed: true }, &[("text ab  ", "ab  "), ("text     ", "    ")]),
    (LogicalType::BINARY, &[("bytes ", ""), ("bytes 00ff", r"\x00\xFF")]),
    (LogicalType::Date, &[
        ("date 0001-01-01", "0001-01-01"), ("date 9999-12-31", "9999-12-31"), ("date -4712-01-01", "4713-01-01 (BC)"),
        ("date 5874897-12-31", "5874897-12-31"), ("special Infinity", "NULL"),
    ]),
    (LogicalType::Time { precision: 7 }, &[("time 00:00:00", "00:00:00"), ("time 23:59:59.9999999", "23:59:59.999999"), ("time 24:00:00", "NULL")]),
    (LogicalType::Timestamp { precision: 7 }, &[
        ("timestamp 0001-01-01 00:00:00", "0001-01-01 00:00:00"),
        ("timestamp 9999-12-31 23:59:59.9999999", "9999-12-31 23:59:59.999999"),
        ("timestamp 1969-12-31 23:59:59.0000001", "1969-12-31 23:59:59"),
        ("timestamp 294276-12-31 23:59:59.999999", "NULL"),
    ]),
    (LogicalType::TimestampUtc { precision: 6 }, &[("zoned 2024-02-29 12:00:00.000001+00:00", "2024-02-29 12:00:00.000001+00")]),
    (LogicalType::TimestampWithOffset { precision: 9 }, &[
        ("zoned 9999-12-31 23:59:59.999999999+14:00", "9999-12-31 09:59:59.999999+00"),
        ("zoned 1900-01-01 00:00:00-00:25:21", "1900-01-01 00:25:21+00"),
    ]),
    (LogicalType::Interval { precision: 9 }, &[
        ("interval PT0S", "PT0S"), ("interval P-1Y-2M3DT-4H-0.000000001S", "P-1Y-2M3DT-4H-0.000000001S"),
    ]),
    (LogicalType::Uuid, &[("uuid 00112233-4455-6677-8899-aabbccddeeff", "00112233-4455-6677-8899-aabbccddeeff")]),
    (LogicalType::Json, &[(r#"text {"b": 1,  "a": 1.0}"#, r#"{"b": 1,  "a": 1.0}"#)]),
    (LogicalType::Xml, &[("text <a/>", "<a/>")]),
    (LogicalType::Native, &[("text [0:1]={1,NULL}", "[0:1]={1,NULL}")]),
];

/// Parses a `class text` literal. The class `decimal` preserves its scale.
pub fn parse_value(literal: &str) -> OwnedValue {
    match literal.split_once(' ') {
        None => OwnedValue::NULL,
        Some(("decimal", text)) => {
            let scale = text.split_once('.').map_or(0, |(_, fraction)| fraction.len() as u8);
            OwnedValue::Plain(Value::Decimal(text.replace('.', "").parse().unwrap(), scale))
        }
        Some((class, text)) => OwnedValue::parse(class, text).unwrap(),
    }
}

/// Writes `bundle`: a table with a column for each sample, padded with NULLs, and then a table with
/// every value, and some long ones, in a column of any type.
pub fn write_bundle(directory: &TestDirectory, format: PartFormat) -> Manifest {
    let typed_columns = SAMPLES
        .iter()
        .enumerate()
        .map(|(column_index, (logical, _))| Column::new(format!("c{column_index}"), *logical))
        .collect();
    let get_value =
        |values: &[(&str, &str)], row: usize| values.get(row).map_or(OwnedValue::NULL, |(text, _)| parse_value(text));
    let rows = (0..6).map(|row| SAMPLES.iter().map(|(_, values)| get_value(values, row)).collect()).collect();
    let long_values =
        [61, 62, 63, 254, 255, 256, 1018, 1019, 70_000].map(|length| OwnedValue::Text("x".repeat(length)));
    let all_values =
        SAMPLES.iter().flat_map(|(_, values)| *values).map(|(text, _)| parse_value(text)).chain(long_values);
    let tables: [(_, Vec<_>, Vec<Vec<_>>); 2] = [
        ("typed", typed_columns, rows),
        ("mixed", vec![Column::new("_row_hash", LogicalType::Any)], all_values.map(|value| vec![value]).collect()),
    ];

    let writer =
        BundleWriter::create(directory.join_path("bundle").to_str().unwrap(), &BundleWriteOptions::default()).unwrap();
    let mut manifest = Manifest::new(Default::default(), format.clone());
    for (table_index, (name, columns, rows)) in tables.into_iter().enumerate() {
        let mut entry =
            BundleTable::new(Table { name: QualifiedName::without_schema(name), columns, ..Table::default() });
        let batch = Batch::from_rows(entry.columns(), rows.iter().map(|row| row.iter().map(OwnedValue::get))).unwrap();
        let mut table_writer = TableWriter::new(&writer, &format, &entry, (table_index, 0), 1 << 20);
        table_writer.write(&batch).unwrap();
        entry.add_parts(table_writer.finish().unwrap());
        manifest.tables.push(entry);
    }
    writer.finish(&manifest).unwrap();
    manifest
}

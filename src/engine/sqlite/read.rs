//! Reads a consistent snapshot of a SQLite file.
//!
//! Connections cannot share a snapshot, but two see the same data if nothing was committed between the starts of their
//! transactions. A third connection verifies that with `PRAGMA data_version`.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::types::ValueRef;

use super::{
    Connection, DIALECT,
    cursor::SqliteCursor,
    error::classify_error,
    row_ids::{ROW_ID_NAMES, find_row_id_name},
    types::{self, Affinity},
};
use crate::{
    batch::{BatchBuilder, ColumnBuilder, PhysicalType},
    engine::{BatchSink, Canceller, ReadRequest, Segment, Session, Snapshot, Source, clauses},
    error::{DatabaseErrorKind, bail},
    runtime::SqlTrace,
    schema::{Catalog, Column, Consistency, LogicalType, QualifiedName, Table, TableSelection},
    transform::cast::{SourceProperties, cast_exact},
    value::{Value, datetime},
};

const BEGIN_SNAPSHOT_SQL: &str = "BEGIN; SELECT 1 FROM sqlite_schema LIMIT 1";
const SAMPLE_ROW_COUNT: usize = 200;

impl Source for Connection {
    fn begin_snapshot(&mut self, consistency: Consistency, selection: &TableSelection) -> Result<Snapshot> {
        if consistency == Consistency::DatabaseSnapshot {
            bail!(Unsupported, "SQLite has no database snapshots"; hint = "use the default, --consistency snapshot");
        }
        let mut version_monitor = Self::open(&self.path, None)?;
        if consistency == Consistency::Lock {
            version_monitor.execute("PRAGMA query_only = OFF; BEGIN IMMEDIATE")?;
        }
        let version = version_monitor.query_count("PRAGMA data_version")?;
        self.version_monitor = Some((Box::new(version_monitor), version));
        self.execute(BEGIN_SNAPSHOT_SQL)?;
        let mut catalog = self.read_catalog()?;
        let file_bytes = self.query_count("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")?;
        let references = self.read_row_id_references()?;
        for table in catalog.tables.iter_mut().filter(|table| selection.contains(&table.name)) {
            table.set_row_id_usage(self.find_row_id_usage(table, &references)?);
            self.sample_table(table, file_bytes)?;
        }
        let virtual_tables = catalog.unexported_objects.iter().filter(|object| object.kind == "virtual table");
        let notes =
            virtual_tables.map(|table| format!("{} is a virtual table, and is not exported", table.name)).collect();
        Ok(Snapshot { catalog, consistency, position: BTreeMap::new(), notes })
    }

    fn open_snapshot_connection(&mut self) -> Result<Option<Box<dyn Source>>> {
        let Some((version_monitor, version)) = &mut self.version_monitor else { return Ok(None) };
        // A writer that is waiting for the first reader holds a PENDING lock, which blocks new readers.
        let mut open_connection = || {
            let mut connection = Self::open_without_waiting(&self.path)?;
            connection.execute(BEGIN_SNAPSHOT_SQL)?;
            version_monitor.db.busy_timeout(std::time::Duration::ZERO)?;
            Ok((version_monitor.query_count("PRAGMA data_version")? == *version)
                .then(|| Box::new(connection) as Box<dyn Source>))
        };
        open_connection().or_else(|error| {
            if DatabaseErrorKind::from_error(&error) == DatabaseErrorKind::LockTimeout { Ok(None) } else { Err(error) }
        })
    }

    fn split_table(&mut self, table: &Table, chunk_count: u64) -> Result<Vec<Segment>> {
        let row_id = match find_row_id_name(table) {
            Some(row_id) if chunk_count > 1 => row_id,
            _ => return Ok(vec![Segment::default()]),
        };
        let (min_row_id, max_row_id) = self.read_row_id_range(table, row_id)?.unwrap_or_default();
        let mut boundaries: Vec<i128> = Vec::new();
        if max_row_id - min_row_id <= table.estimated_row_count.into() {
            boundaries.extend(
                (1..i128::from(chunk_count))
                    .map(|boundary| min_row_id + (max_row_id - min_row_id) * boundary / i128::from(chunk_count)),
            );
        } else {
            // The row ids are sparse, so ranges of equal width would have unequal row counts.
            let name = DIALECT.quote_name(&table.name);
            let step = table.estimated_row_count.div_ceil(chunk_count).max(1);
            let build_boundary_query = |start_row_id| {
                format!(
                    "SELECT {row_id} FROM {name} WHERE {row_id} >= {start_row_id} ORDER BY {row_id} LIMIT 1 OFFSET {step}"
                )
            };
            while let Some(boundary) = self
                .query(&build_boundary_query(*boundaries.last().unwrap_or(&min_row_id)))?
                .into_iter()
                .flatten()
                .flatten()
                .next()
            {
                boundaries.push(boundary.parse()?);
            }
        }
        Ok(Segment::from_boundaries(row_id, &boundaries.iter().map(i128::to_string).collect::<Vec<_>>(), false))
    }

    fn describe_query(&mut self, select: &str, _: &Catalog) -> Result<Vec<Column>> {
        let describe = |described: rusqlite::Column| {
            let native_type = described.decl_type().unwrap_or_default().to_owned();
            let mut column = Column { native_type, ..Column::new(described.name(), LogicalType::Any) };
            types::resolve_column_type(&mut column, false);
            column
        };
        let from_item = format!("({select}\n)");
        let columns = self
            .db
            .prepare(&format!("SELECT * FROM {from_item}"))
            .map_err(classify_error)?
            .columns()
            .map(describe)
            .collect();
        let mut table = Table { name: QualifiedName::without_schema("q"), columns, ..Table::default() };
        if table.columns.iter().any(|column| column.logical_type == LogicalType::Any) {
            // Ignore errors: the table reader reports them, and redacts any masked values.
            self.infer_column_types(&mut table, &from_item).ok();
        }
        Ok(table.columns)
    }

    fn create_canceller(&mut self) -> Result<Option<Canceller>> {
        let handle = self.db.get_interrupt_handle();
        Ok(Some(Box::new(move || handle.interrupt())))
    }
}

impl Connection {
    /// Infers the type of each untyped column from the first `SAMPLE_ROW_COUNT` rows. That affects only the Parquet type:
    /// any other value becomes an overflow value. Returns the row count and the byte size of the sample.
    fn infer_column_types(&mut self, table: &mut Table, from_item: &str) -> Result<(u64, u64)> {
        let mut row_count = 0;
        let mut bytes = 0;
        let mut classes = vec![Vec::new(); table.columns.len()];
        let sample_request = ReadRequest {
            segment: &Segment {
                from: Some(format!("(SELECT * FROM {from_item} LIMIT {SAMPLE_ROW_COUNT})")),
                predicate: None,
            },
            ..ReadRequest::from_table(table, &table.columns)
        };
        read_rows(self, &sample_request, &mut |batch| {
            row_count += batch.row_count as u64;
            bytes += batch.get_size_bytes() as u64;
            for ((column_array, value_classes), _) in batch
                .columns
                .iter()
                .zip(&mut classes)
                .zip(&table.columns)
                .filter(|(_, column)| column.logical_type == LogicalType::Any)
            {
                value_classes.extend(
                    (0..batch.row_count).map(|row| column_array.get(row).get_class()).filter(|&class| class != "null"),
                );
            }
            Ok(())
        })?;
        for (column, mut value_classes) in table.columns.iter_mut().zip(classes) {
            value_classes.dedup();
            column.logical_type = match value_classes.as_slice() {
                ["int"] => LogicalType::INT64,
                ["float64"] => LogicalType::Float64,
                ["bytes"] => LogicalType::BINARY,
                _ => column.logical_type,
            };
        }
        Ok((row_count, bytes))
    }

    /// Infers the types of the untyped columns of `table`, and estimates its size from its first rows.
    fn sample_table(&mut self, table: &mut Table, file_bytes: u64) -> Result<()> {
        let name = DIALECT.quote_name(&table.name);
        let (row_count, bytes) = self.infer_column_types(table, &name)?;
        let row_bytes = bytes / row_count.max(1) + 1;
        let row_id_span = find_row_id_name(table)
            .map(|row_id| self.read_row_id_range(table, row_id))
            .transpose()?
            .flatten()
            .and_then(|(min_row_id, max_row_id)| u64::try_from(max_row_id - min_row_id + 1).ok());
        table.estimated_row_count = match row_id_span.filter(|span| span.saturating_mul(row_bytes) <= 2 * file_bytes) {
            _ if row_count < SAMPLE_ROW_COUNT as u64 => row_count,
            Some(span) => span,
            None => self.query_count(&format!("SELECT count(*) FROM {name}"))?,
        };
        table.estimated_bytes = table.estimated_row_count.saturating_mul(row_bytes).min(file_bytes);
        Ok(())
    }
}

pub fn read_rows(connection: &Connection, request: &ReadRequest, sink: BatchSink) -> Result<()> {
    let name = DIALECT.quote_name(&request.table.name);
    let select_list = if request.columns.is_empty() {
        "NULL".to_owned()
    } else {
        clauses::quote_column_names(DIALECT, request.columns)
    };
    let sql = format!(
        "SELECT {select_list} FROM {} AS {name}{}{}",
        request.segment.from.as_ref().unwrap_or(&name),
        if is_table_scan(request) { " NOT INDEXED" } else { "" },
        request.build_where_clause()
    );
    let _trace = SqlTrace::start(&sql);
    let mut cursor = SqliteCursor::open(&connection.db, &sql)?;
    let affinities: Vec<_> =
        request.columns.iter().map(|column| Affinity::from_declared_type(&column.native_type)).collect();
    let mut builder = BatchBuilder::new(request.columns, request.limit);
    let mut text_buffer = String::new();
    let mut has_row = cursor.step()?;
    while has_row {
        let mut row_bytes = 0;
        for (column_index, ((column_array, column), &affinity)) in
            builder.columns.iter_mut().zip(request.columns).zip(&affinities).enumerate()
        {
            let stored = cursor.get_value(column_index)?;
            if let ValueRef::Text(bytes) | ValueRef::Blob(bytes) = stored {
                row_bytes += bytes.len();
            }
            match (stored, column.logical_type) {
                (ValueRef::Null, _) => column_array.push_null(),
                (ValueRef::Integer(integer), LogicalType::Int { .. }) => column_array.push(Value::Int(integer)),
                (ValueRef::Real(float), LogicalType::Float64) => column_array.push(Value::Float64(float)),
                (ValueRef::Text(text), LogicalType::Text { .. } | LogicalType::Any) if is_ascii(text) => {
                    column_array.push_utf8(text)
                }
                (ValueRef::Blob(bytes), LogicalType::Binary { .. }) => column_array.push(Value::Bytes(bytes)),
                (ValueRef::Text(text), LogicalType::Date) if let Some(days) = datetime::parse_plain_date(text) => {
                    column_array.push(Value::Date(days));
                }
                (_, LogicalType::Decimal { scale, .. })
                    if let Some(unscaled_value) = types::get_unscaled_value(types::to_value(stored), scale) =>
                {
                    column_array.push(Value::Decimal(unscaled_value, scale));
                }
                _ => push_converted_value(types::to_value(stored), column, affinity, column_array, &mut text_buffer),
            }
        }
        // Stepping first lets SQLite free its copy of a large last row before the sink makes its own.
        has_row = cursor.step()?;
        if let Some(batch) = builder.end_row(row_bytes)? {
            sink(batch)?;
        }
    }
    builder.finish()?.map_or(Ok(()), sink)
}

/// Whether a request reads a whole table or a range of its row ids. A covering index would return those rows in
/// another order than that of their row ids.
fn is_table_scan(request: &ReadRequest) -> bool {
    let is_row_id_range = |predicate: &str| ROW_ID_NAMES.iter().any(|name| predicate.starts_with(name));
    let Segment { from, predicate } = request.segment;
    from.is_none() && request.filter.is_none() && predicate.as_deref().is_none_or(is_row_id_range)
}

/// Checks 8 bytes at a time. `<[u8]>::is_ascii` checks short text byte by byte.
#[inline(always)]
fn is_ascii(text: &[u8]) -> bool {
    let Some(&last) = text.last_chunk() else { return text.iter().all(u8::is_ascii) };
    let combined_bits = text
        .as_chunks()
        .0
        .iter()
        .fold(u64::from_ne_bytes(last), |combined_bits, &word| combined_bits | u64::from_ne_bytes(word));
    combined_bits & u64::from_ne_bytes([0x80; 8]) == 0
}

#[inline(never)]
fn push_converted_value(
    stored: Value,
    column: &Column,
    affinity: Affinity,
    column_array: &mut ColumnBuilder,
    text_buffer: &mut String,
) {
    match types::decode_stored_value(stored, column.logical_type, affinity, text_buffer) {
        Some(typed) => column_array.push(typed),
        None => push_overflow_value(stored, column, column_array),
    }
}

/// Appends `stored` as an overflow value. For other Parquet readers, the placeholder is its exact cast, or else NULL.
#[cold]
fn push_overflow_value(stored: Value, column: &Column, column_array: &mut ColumnBuilder) {
    if let (Value::Bytes(bytes), LogicalType::Text { .. }) = (stored, column.logical_type) {
        let text = simdutf8::basic::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
        return column_array.push_overflow_value(stored, text.map_or(Value::Null, Value::Text));
    }
    let mut text_buffer = String::new();
    let placeholder_column = Column::new(
        "",
        if PhysicalType::from_logical_type(column.logical_type) == PhysicalType::Text {
            LogicalType::TEXT
        } else {
            column.logical_type
        },
    );
    column_array.push_overflow_value(
        stored,
        cast_exact(
            stored,
            SourceProperties { padded: false, assumed_utc: true },
            &placeholder_column,
            &mut text_buffer,
        )
        .unwrap_or(Value::Null),
    );
}

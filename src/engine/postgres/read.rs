//! Reads the tables of an export, in segments and through binary COPY.

use std::{collections::HashSet, pin::pin};

use anyhow::Result;
use futures_util::{StreamExt, future::try_join_all};
use tokio::task::JoinHandle;
use tokio_postgres::{CopyOutStream, types::Kind};

use super::{
    Connection, DIALECT,
    decode::{Decoder, WireFormat, build_select_expression},
    dependencies,
    error::classify_error,
    from_item::build_from_item,
    properties,
    read_plan::{self, PlannedObjects},
    settings::{build_restore_sql, build_save_sql},
    snapshot, types,
};
use crate::{
    engine::{BatchSink, Canceller, ReadRequest, Segment, Session, Snapshot, Source},
    error::DatabaseErrorKind,
    runtime::{SqlTrace, trace_sql},
    schema::{Catalog, Column, Consistency, LogicalType, Sequence, Table, TableSelection},
};

/// The server allocates 1 KB for each value that it sends. From this column count on, glibc may trim the heap after
/// every row, which makes COPY five times slower. Freeing one large block raises its trim threshold.
const WIDE_TABLE_COLUMN_COUNT: usize = 64;
const RAISE_TRIM_THRESHOLD_SQL: &str =
    "SELECT pg_catalog.octet_length(pg_catalog.repeat(pg_catalog.repeat(' ', 1024), 4096))";

impl Source for Connection {
    fn begin_snapshot(&mut self, consistency: Consistency, selection: &TableSelection) -> Result<Snapshot> {
        snapshot::begin_snapshot(self, consistency, selection)
    }

    fn check_dependencies(&mut self, tables: &[&Table], sequences: &[Sequence]) -> Result<()> {
        dependencies::check_sequences(self, tables, sequences)?;
        dependencies::check_large_objects(self, tables)
    }

    fn open_snapshot_connection(&mut self) -> Result<Option<Box<dyn Source>>> {
        let Some(snapshot_import_sql) = &self.snapshot_import_sql else { return Ok(None) };
        match Self::open(&self.connection_string, None)
            .and_then(|mut new_connection| new_connection.execute_all(snapshot_import_sql).map(|()| new_connection))
        {
            Ok(mut new_connection) => {
                new_connection.planned_objects.clone_from(&self.planned_objects);
                Ok(Some(Box::new(new_connection)))
            }
            // The server is out of locks or connections: continue with fewer readers.
            Err(error)
                if matches!(
                    DatabaseErrorKind::from_error(&error),
                    DatabaseErrorKind::LockTimeout
                        | DatabaseErrorKind::Transient
                        | DatabaseErrorKind::ResourceExhausted
                        | DatabaseErrorKind::Other
                ) =>
            {
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    fn split_table(&mut self, table: &Table, segment_count: u64) -> Result<Vec<Segment>> {
        // Outside a snapshot an update can move a row from one range of pages to another. Before
        // version 14, each range would scan the whole table.
        let by_page = self.version >= 140_000
            && self.snapshot_import_sql.as_ref().is_some_and(|snapshot_import_sql| !snapshot_import_sql.is_empty());
        let predicate = self.planned_objects.as_ref().and_then(|planned| planned.build_partition_filter(&table.name));
        let full_scan = vec![Segment { from: None, predicate }];
        if segment_count <= 1 || !by_page {
            return Ok(full_scan);
        }
        let page_ranges = |bytes: u64, total_bytes: u64| {
            let page_count = bytes / 8192;
            let range_count = (bytes * segment_count).div_ceil(total_bytes.max(1)).clamp(1, page_count.max(1));
            let boundaries: Vec<_> = (1..range_count)
                .map(|boundary_index| format!("'({},0)'", page_count * boundary_index / range_count))
                .collect();
            Segment::from_boundaries("ctid", &boundaries, false)
        };
        if !table.native.contains_key(properties::PARTITION_KEY) {
            // `estimated_bytes` includes the TOAST table, whose pages are not scanned by ctid.
            let name = DIALECT.format_text_literal(&DIALECT.quote_name(&table.name));
            let bytes =
                self.query_count(&format!("SELECT pg_catalog.pg_relation_size({name}::pg_catalog.regclass)"))?;
            return Ok(page_ranges(bytes, bytes));
        }
        let leaves: Vec<_> =
            properties::list_partitions(table)?.into_iter().filter(|partition| partition.key.is_none()).collect();
        let total_bytes = leaves.iter().map(|leaf| leaf.bytes).sum();
        // Privileges and row-level security are per table, and only the parent's were checked.
        if leaves.is_empty() || leaves.iter().any(|leaf| !leaf.readable) {
            return Ok(full_scan);
        }
        let split_partition = |leaf: properties::Partition| {
            let from = Some(format!("ONLY {}", DIALECT.quote_name(&leaf.name)));
            page_ranges(leaf.bytes, total_bytes).into_iter().map(move |range| Segment { from: from.clone(), ..range })
        };
        Ok(leaves.into_iter().flat_map(split_partition).collect())
    }

    fn describe_query(&mut self, select: &str, catalog: &Catalog) -> Result<Vec<Column>> {
        let sql = format!("SELECT * FROM ({select}\n) AS q");
        let statement =
            trace_sql(&sql, || self.driver.run(async { self.client.prepare(&sql).await.map_err(classify_error) }))?;
        let build_format_type_sql = |column: &tokio_postgres::Column| {
            format!("pg_catalog.format_type({}, {})", column.type_().oid(), column.type_modifier())
        };
        let type_names = self.query(&format!(
            "SELECT {}",
            Vec::from_iter(statement.columns().iter().map(build_format_type_sql)).join(", ")
        ))?;
        let describe = |(described, native_type): (&tokio_postgres::Column, String)| {
            let mut column = Column { native_type, ..Column::new(described.name(), LogicalType::Any) };
            types::resolve_column_type(&mut column, catalog);
            // A target may lack the source's user-defined types, so their values are exported as text.
            let kind = described.type_();
            if kind.schema() != "pg_catalog" {
                let is_text = matches!(kind.kind(), Kind::Enum(_)) || kind.name() == "citext";
                column.native_type = "text".to_owned();
                column.logical_type = if is_text { LogicalType::TEXT } else { LogicalType::Native };
            }
            column
        };
        Ok(statement.columns().iter().zip(type_names.into_iter().flatten().flatten()).map(describe).collect())
    }

    fn prefetch_reads(&mut self, requests: &[ReadRequest]) -> Result<()> {
        let requests: Vec<_> = requests.iter().take_while(|request| !needs_settings(request)).collect();
        read_plan::lock_for_reading(self, &requests)?;
        let copies: Vec<_> = requests.iter().map(|request| build_copy_sql(request, None)).collect();
        let prepare =
            async { try_join_all(copies.iter().map(|copy| self.client.prepare(copy))).await.map_err(classify_error) };
        let statements = self.driver.run(prepare)?;
        for ((request, sql), statement) in requests.into_iter().zip(copies).zip(statements) {
            self.driver.has_unread_rows = true;
            let client = self.client.clone();
            let rows = self.driver.spawn(async move { client.copy_out(&statement).await });
            // A COPY without a query cannot contain the assertion, so it is sent as the next statement.
            let assertion = self.planned_objects.as_ref().map(|planned| {
                let client = self.client.clone();
                let sql = format!("SELECT WHERE {}", planned.build_name_assertion(request));
                self.driver.spawn(async move {
                    let _trace = SqlTrace::start(&sql);
                    client.batch_execute(&sql).await
                })
            });
            self.pending_copies.push_back(PendingCopy { sql, rows, assertion });
        }
        Ok(())
    }

    fn create_canceller(&mut self) -> Result<Option<Canceller>> {
        let cancel =
            format!("SELECT pg_catalog.pg_cancel_backend({})", self.query_count("SELECT pg_catalog.pg_backend_pid()")?);
        let connection_string = self.connection_string.clone();
        Ok(Some(Box::new(move || {
            drop(Self::open(&connection_string, None).and_then(|mut new_connection| new_connection.execute(&cancel)))
        })))
    }
}

/// A pipelined COPY. Its rows stay on the server until the results of earlier statements are read.
pub struct PendingCopy {
    sql: String,
    rows: JoinHandle<Result<CopyOutStream, tokio_postgres::Error>>,
    /// Fails if the table's name no longer resolves to the planned table.
    assertion: Option<JoinHandle<Result<(), tokio_postgres::Error>>>,
}

/// With `planned`, the statement fails unless its names resolve to the planned objects.
fn build_copy_sql(request: &ReadRequest, planned: Option<&PlannedObjects>) -> String {
    let list = request.columns.iter().map(build_select_expression).collect::<Vec<_>>().join(", ");
    if planned.is_none() && can_copy_without_query(request) {
        return format!("COPY {} ({list}) TO STDOUT (FORMAT binary)", DIALECT.quote_name(&request.table.name));
    }
    let from = request.segment.from.clone().unwrap_or_else(|| build_from_item(request.table));
    let alias = DIALECT.quote_identifier(&request.table.name.name);
    let mut condition = request.build_where_clause();
    if let Some(planned) = planned {
        condition += if condition.is_empty() { " WHERE " } else { " AND " };
        condition += &planned.build_name_assertion(request);
    }
    format!("COPY (SELECT {list} FROM {from} AS {alias}{condition}) TO STDOUT (FORMAT binary)")
}

/// Whether the table can be copied without a query, whose planning time exceeds its run time for a small table.
fn can_copy_without_query(ReadRequest { table, columns, segment, filter, .. }: &ReadRequest) -> bool {
    let mut names = HashSet::new();
    let is_stored = |column| {
        WireFormat::from_column(column) != WireFormat::TextOnly && column.is_loadable() && names.insert(&column.name)
    };
    **segment == Segment::default()
        && filter.is_none()
        && !table.native.contains_key(properties::PARTITION_KEY)
        && !columns.is_empty()
        && columns.iter().all(is_stored)
}

/// Text output depends on `search_path` and `TimeZone`. They are not changed for user SQL, which may depend on them.
fn needs_settings(request: &ReadRequest) -> bool {
    request.filter.is_none()
        && !request.segment.from.as_ref().is_some_and(|from| from.starts_with('('))
        && request.columns.iter().any(|column| column.logical_type == LogicalType::Native)
}

pub fn copy_out(connection: &mut Connection, request: &ReadRequest, sink: BatchSink) -> Result<()> {
    const TEXT_FORM_SETTINGS: [(&str, &str); 2] = [("search_path", ""), ("TimeZone", "UTC")];
    let pending_copy =
        connection.pending_copies.pop_front().filter(|pending_copy| pending_copy.sql == build_copy_sql(request, None));
    if pending_copy.is_none() {
        connection.pending_copies.clear();
        read_plan::lock_for_reading(connection, &[request])?;
    }
    if needs_settings(request) {
        connection.execute(&build_save_sql(&TEXT_FORM_SETTINGS, false))?;
    }
    if pending_copy.is_none() && request.columns.len() >= WIDE_TABLE_COLUMN_COUNT {
        connection.execute(RAISE_TRIM_THRESHOLD_SQL)?;
    }
    let mut decoder = Decoder::new(request.columns, request.limit);
    if connection.has_raw_text {
        decoder.accept_raw_text();
    }
    connection.driver.has_unread_rows = true;
    let sql = match &pending_copy {
        Some(pending_copy) => pending_copy.sql.clone(),
        None => build_copy_sql(request, connection.planned_objects.as_deref()),
    };
    let copied = connection.driver.run(async {
        let _trace = SqlTrace::start(&sql);
        let (messages, assertion) = match pending_copy {
            Some(pending_copy) => (pending_copy.rows.await?, pending_copy.assertion),
            None => (connection.client.copy_out(&sql).await, None),
        };
        let mut messages = pin!(messages.map_err(classify_error)?);
        while let Some(message) = messages.next().await {
            decoder.decode_message(&message.map_err(classify_error)?, sink)?;
        }
        if let Some(assertion) = assertion {
            assertion.await?.map_err(classify_error)?;
        }
        decoder.finish(sink)
    });
    copied.map_err(read_plan::explain_assertion_failure)?;
    connection.driver.has_unread_rows = !connection.pending_copies.is_empty();
    if needs_settings(request) {
        connection.execute(&build_restore_sql(&TEXT_FORM_SETTINGS, false))?;
    }
    if connection.pending_copies.is_empty() {
        read_plan::release_read_locks(connection)?;
    }
    Ok(())
}

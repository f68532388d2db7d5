//! Streams a table's rows, in fetches that are sized in bytes although the drivers count rows.

use anyhow::{Context, Result};

use super::{
    Connection, Oracle, decode::OracleColumnDecoder, driver::FetchOptions, read::SnapshotMode, types::TransferFormat,
};
use crate::{
    batch::BatchBuilder,
    engine::{BatchSink, ReadRequest, Session, SqlSyntax},
    error::ColumnContext,
    schema::{Column, LogicalType},
};

/// The driver's memory overhead per value.
const VALUE_OVERHEAD_BYTES: usize = 64;
const MAX_FETCH_ROW_COUNT: usize = 20_000;
/// A row is large if the total length of its LOBs exceeds this.
const LARGE_ROW_LOB_LENGTH: usize = 32 << 10;
/// A LONG cannot be measured before it is read.
const ASSUMED_LONG_BYTES: usize = 256 << 10;

pub fn read_rows(connection: &mut Connection, request: &ReadRequest, sink: BatchSink) -> Result<()> {
    let decoders: Vec<_> =
        request.columns.iter().map(|column| OracleColumnDecoder::new(column, connection)).collect::<Result<_>>()?;
    let items: Vec<_> = decoders.iter().flat_map(|decoder| &decoder.select_items).map(String::as_str).collect();
    let select_list = if items.is_empty() { "1".to_owned() } else { items.join(", ") };
    let source = request.segment.from.clone().unwrap_or_else(|| connection.build_from_item(request.table));
    let from_clause =
        format!("FROM {source} {}{}", Oracle.quote_identifier(&request.table.name.name), request.build_where_clause());

    let mut builder = BatchBuilder::new(request.columns, request.limit);
    for (condition, fetch) in plan_fetch_passes(connection, request, &decoders, &from_clause)? {
        connection.driver.query(&format!("SELECT {select_list} {from_clause}{condition}"), fetch, &mut |row| {
            let mut item_index = 0;
            let mut bytes = 0;
            for ((decoder, column_array), column) in decoders.iter().zip(&mut builder.columns).zip(request.columns) {
                bytes += decoder
                    .push_value(row, item_index, column_array)
                    .with_context(|| ColumnContext(column.name.clone()))?;
                item_index += decoder.select_items.len();
            }
            if bytes > request.limit.max_bytes {
                row.release_buffers();
            }
            builder.end_row(bytes)?.map_or(Ok(()), &mut *sink)
        })?;
    }
    builder.finish()?.map_or(Ok(()), sink)
}

/// Returns the predicate and fetch size of each query. One large LOB would reduce the fixed fetch size to one row, so
/// if two queries can share a snapshot, the large rows are read separately.
fn plan_fetch_passes(
    connection: &mut Connection,
    request: &ReadRequest,
    decoders: &[OracleColumnDecoder],
    from_clause: &str,
) -> Result<Vec<(String, FetchOptions)>> {
    let declared_row_bytes: usize =
        request.columns.iter().zip(decoders).map(|(column, decoder)| estimate_max_bytes(column, decoder.form)).sum();
    let average_row_bytes = request
        .table
        .estimated_bytes
        .checked_div(request.table.estimated_row_count)
        .map_or(declared_row_bytes / 4, |bytes| bytes as usize);
    let budget_bytes = request.limit.max_bytes.saturating_mul(8);
    let max_reply_bytes = connection.driver.get_features().max_reply_bytes;
    let fetch = |lobs: usize| FetchOptions {
        row_count: (budget_bytes / (declared_row_bytes + decoders.len() * VALUE_OVERHEAD_BYTES + 2 * lobs + 1))
            .min(max_reply_bytes / (average_row_bytes + lobs + 1))
            .clamp(1, MAX_FETCH_ROW_COUNT),
        max_lob_length: lobs,
    };
    let lobs = decoders
        .iter()
        .filter(|decoder| matches!(decoder.form, TransferFormat::Lob(_) | TransferFormat::Xml | TransferFormat::Json));
    let length =
        lobs.map(|lob| format!("COALESCE(LENGTH({}), 0)", lob.select_items[0])).collect::<Vec<_>>().join(" + ");
    if length.is_empty() {
        return Ok(vec![(String::new(), fetch(0))]);
    }
    let max_lob_length = connection.query_count(&format!("SELECT COALESCE(MAX({length}), 0) {from_clause}"))? as usize;
    if max_lob_length <= LARGE_ROW_LOB_LENGTH || connection.snapshot_mode == SnapshotMode::PerStatement {
        return Ok(vec![(String::new(), fetch(max_lob_length))]);
    }
    let conjunction = if request.build_where_clause().is_empty() { "WHERE" } else { "AND" };
    let build_pass =
        |operator: &str, lobs| (format!(" {conjunction} {length} {operator} {LARGE_ROW_LOB_LENGTH}"), fetch(lobs));
    Ok(vec![build_pass("<=", LARGE_ROW_LOB_LENGTH), build_pass(">", max_lob_length)])
}

fn estimate_max_bytes(column: &Column, form: TransferFormat) -> usize {
    match (column.logical_type, form) {
        (_, TransferFormat::Plain(kind)) if kind.is_long() => ASSUMED_LONG_BYTES,
        (LogicalType::Text { length: Some(length), .. } | LogicalType::Binary { length: Some(length), .. }, _) => {
            length as usize
        }
        _ => 16,
    }
}

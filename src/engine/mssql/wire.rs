//! Logs in and runs batches asynchronously, for a connection and for its watchdog.

use anyhow::Result;
use mssql_tds::{
    connection::{
        client_context::ClientContext,
        tds_client::{ExecuteOptions, ResultSet, StatementResult, TdsClient},
    },
    connection_provider::tds_connection_provider::TdsConnectionProvider,
    core::{CancelHandle, TdsResult},
};

use super::{MssqlConnectionString, decode::RowDecoder, error::classify_error};
use crate::{engine::TextRows, error::bail, runtime::SqlTrace};

/// One result set of a query, as text.
pub struct TextResultSet {
    pub columns: Vec<String>,
    pub rows: TextRows,
}

pub async fn log_in(connection_string: &MssqlConnectionString, login: ClientContext) -> TdsResult<TdsClient> {
    Box::pin(TdsConnectionProvider::new().create_client(login, &connection_string.server, None)).await
}

/// Passes each result set to `read`. Returns its outputs, and the row count of the last counted statement.
pub async fn run_batch<T>(
    client: &mut TdsClient,
    sql: &str,
    cancel: Option<&CancelHandle>,
    mut read: impl AsyncFnMut(&mut TdsClient) -> Result<T>,
) -> Result<(Vec<T>, u64)> {
    let _trace = SqlTrace::start(sql);
    let options = ExecuteOptions { cancel, ..ExecuteOptions::new() };
    let mut results = Vec::new();
    let mut row_count = 0;
    let mut position = client.execute(sql.to_owned(), options).await.map_err(classify_error)?;
    loop {
        match position {
            StatementResult::Rows => results.push(read(client).await?),
            StatementResult::NoRows { rows_affected } => row_count = rows_affected.unwrap_or(row_count),
            StatementResult::End => break,
        }
        position = client.advance().await.map_err(classify_error)?;
    }
    client.close_query().await.map_err(classify_error)?;
    Ok((results, row_count))
}

pub async fn read_result_set(client: &mut TdsClient) -> Result<TextResultSet> {
    let columns: Vec<_> = client.get_metadata().iter().map(|column| column.column_name.clone()).collect();
    let mut rows = Vec::new();
    let mut decoder = RowDecoder::<Vec<Option<String>>>::default();
    while client.next_row_into(&mut decoder).await.map_err(classify_error)? {
        if let Some((index, reason)) = decoder.failure {
            bail!(ProtocolError, "column {} of a result set contains {reason}", columns[index]);
        }
        rows.push(std::mem::take(&mut decoder.sink));
    }
    Ok(TextResultSet { columns, rows })
}

pub async fn query_result_sets(client: &mut TdsClient, sql: &str) -> Result<Vec<TextResultSet>> {
    Ok(Box::pin(run_batch(client, sql, None, read_result_set)).await?.0)
}

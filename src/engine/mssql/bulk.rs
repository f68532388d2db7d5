//! One bulk load: `INSERT BULK`, then the rows.

use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use mssql_tds::{
    connection::{
        bulk_copy::{BulkCopy, BulkLoadRow},
        tds_client::{ResultSet, TdsClient},
    },
    core::TdsResult,
    datatypes::bulk_copy_metadata::BulkCopyColumnMetadata,
    message::bulk_load::StreamingBulkLoadWriter,
    test_client_support::MetadataRetriever,
};

use super::{
    Connection, DIALECT, catalog_keys,
    connect::TransactionState,
    encode::{BulkRowEncoder, EncodedRows},
    error::classify_error,
    properties,
};
use crate::{
    engine::{BatchIterator, LoadRequest, Session, Target, clauses},
    error::{DatabaseError, DatabaseErrorKind, ensure},
    runtime::trace_sql,
    schema::Column,
};

/// The informational message that is the only indication that an index with `IGNORE_DUP_KEY` discarded rows.
const DUPLICATE_IGNORED: u32 = 3604;

/// Replaces the driver's metadata query, which returns the columns in table order and includes computed columns.
struct FixedMetadataRetriever(Vec<BulkCopyColumnMetadata>);

#[async_trait]
impl MetadataRetriever for FixedMetadataRetriever {
    async fn retrieve_metadata(
        &mut self,
        _: &mut TdsClient,
        _: &str,
        _: u32,
    ) -> TdsResult<Vec<BulkCopyColumnMetadata>> {
        Ok(self.0.clone())
    }
}

/// The encoded rows of a batch, which the driver treats as a single row.
struct EncodedBatch {
    rows: EncodedRows,
    column_count: usize,
}

#[async_trait]
impl BulkLoadRow for EncodedBatch {
    async fn write_to_packet(
        &self,
        writer: &mut StreamingBulkLoadWriter<'_>,
        written_column_count: &mut usize,
    ) -> TdsResult<()> {
        *written_column_count = self.column_count;
        // The driver has written the first row's token.
        for chunk in self.rows.iter_chunks() {
            writer.write_raw_bytes(&chunk).await?;
        }
        Ok(())
    }
}

impl Connection {
    pub fn bulk_load(&mut self, request: &LoadRequest, batches: BatchIterator) -> Result<u64> {
        if self.transaction == TransactionState::None {
            self.begin()?;
            let loaded = self.bulk_load(request, batches).and_then(|row_count| self.commit().map(|()| row_count));
            return loaded.inspect_err(|_| drop(self.rollback()));
        }
        let table = DIALECT.quote_name(&request.table.name);
        if request.columns.is_empty() {
            let row_count = batches.map(|batch| Ok(batch?.row_count)).sum::<Result<usize>>()?;
            return (0..row_count).map(|_| self.execute(&format!("INSERT INTO {table} DEFAULT VALUES"))).sum();
        }
        let native = &request.table.native;
        let takes_table_lock = request.exclusive
            && !native.contains_key(properties::MEMORY_OPTIMIZED)
            && !catalog_keys::is_columnstore(request.table);
        let metadata = self.describe_columns(request, takes_table_lock)?;
        let mut encoder = BulkRowEncoder::new(request.columns, &metadata)?;
        let mut row_count = 0;
        let mut failure = None;
        let encoded = batches
            .filter(|batch| !batch.as_ref().is_ok_and(|batch| batch.row_count == 0))
            .map(|batch| {
                let batch = batch?;
                row_count += batch.row_count as u64;
                Ok(EncodedBatch { rows: encoder.encode(batch)?, column_count: request.columns.len() })
            })
            .map_while(|encoded: Result<_>| encoded.map_err(|error| failure = Some(error)).ok())
            .fuse();
        let statement = format!("INSERT BULK {table}");
        // Constraints to skip are already disabled, and a constraint that a load bypasses becomes untrusted.
        let mut copy = BulkCopy::with_retriever(&mut self.client, table, Box::new(FixedMetadataRetriever(metadata)))
            .timeout(Duration::ZERO)
            .keep_identity(true)
            .keep_nulls(keeps_nulls(request))
            .check_constraints(true)
            .fire_triggers(request.fire_triggers || native.contains_key(properties::MERGE_PUBLISHED))
            .table_lock(takes_table_lock);
        let send_result = trace_sql(&statement, || {
            self.runtime.block_on(self.watchdog.monitor(Box::pin(copy.write_to_server_zerocopy(encoded))))
        });
        drop(copy);
        if let Some(error) = failure {
            if send_result.is_err() {
                self.client.mark_connection_dead();
            }
            // The server treated the truncated stream as a complete load, so this transaction must not commit.
            self.transaction = TransactionState::Failed;
            return Err(error);
        }
        self.finish_request(send_result.map(|result| result.map_err(classify_error)))?;
        if self.client.take_info_messages().iter().any(|message| message.number == DUPLICATE_IGNORED) {
            return Err(DatabaseError::build_error(
                DatabaseErrorKind::UniqueViolation,
                "an index with IGNORE_DUP_KEY dropped rows as duplicates",
            ));
        }
        Ok(row_count)
    }

    /// The column metadata of `query`, which must return no rows.
    pub fn describe_result(&mut self, query: &str) -> Result<Vec<BulkCopyColumnMetadata>> {
        let columns =
            async |client: &mut TdsClient| Ok(client.get_metadata().iter().map(Into::into).collect::<Vec<_>>());
        Ok(self.run_batch(query, columns)?.0.concat())
    }

    fn describe_columns(
        &mut self,
        request: &LoadRequest,
        takes_table_lock: bool,
    ) -> Result<Vec<BulkCopyColumnMetadata>> {
        let columns = clauses::quote_column_names(DIALECT, request.columns);
        let table = DIALECT.quote_name(&request.table.name);
        let mut query = format!("SELECT TOP (0) {columns} FROM {table}");
        if takes_table_lock {
            // The table locks of other streams could block an executed query. FMTONLY is scoped to the EXEC.
            query =
                format!("EXEC({})", DIALECT.format_text_literal(&format!("SET FMTONLY ON; {query}; SET FMTONLY OFF")));
        }
        let mut metadata = self.describe_result(&query)?;
        ensure!(
            metadata.len() == request.columns.len(),
            ProtocolError,
            "the server described {} columns of {table}; expected {}",
            metadata.len(),
            request.columns.len()
        );
        for (metadata, column) in metadata.iter_mut().zip(request.columns) {
            metadata.column_name.clone_from(&column.name);
            // Without it the server would read the bytes in the database's code page.
            metadata.collation_name = column.collation.as_ref().map(|collation| collation.name.clone());
        }
        Ok(metadata)
    }
}

/// Whether to set `KEEP_NULLS`. Without it, a NULL becomes its column's default. With it, an omitted column is not
/// documented to get its default. It is therefore unset if defaults apply only to omitted and NOT NULL columns.
fn keeps_nulls(request: &LoadRequest) -> bool {
    let is_loaded = |column: &&Column| request.columns.iter().any(|loaded| loaded.name == column.name);
    let has_default =
        |column: &&Column| column.default.is_some() || column.native.contains_key(properties::HAS_DEFAULT);
    let (loaded, omitted): (Vec<_>, Vec<_>) = request.table.columns.iter().filter(has_default).partition(is_loaded);
    omitted.is_empty() || loaded.iter().any(|column| column.nullable)
}

//! Implements `Target` for PostgreSQL: transactions, COPY loads, temporary tables and sequence reseeding.

use std::pin::pin;

use anyhow::Result;
use bytes::Bytes;
use futures_util::SinkExt;

use super::{Connection, DIALECT, ddl, encode::CopyEncoder, error::classify_error, load_preparation};
use crate::{
    engine::{
        self, BatchIterator, LoadPreparationPlan, LoadPreparationRequest, LoadRequest, SequenceRef, Session, Target,
    },
    error::{Classify, ErrorKind},
    runtime::SqlTrace,
    schema::{Column, QualifiedName, Table},
};

/// The key of the advisory lock that one import at a time holds: "ibb" in ASCII.
pub const IMPORT_LOCK_KEY: u32 = 0x69_62_62;

impl Target for Connection {
    fn begin(&mut self) -> Result<()> {
        self.execute("BEGIN").map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        // COMMIT silently rolls back a failed transaction; any other statement reports the failure.
        self.execute("SELECT; COMMIT").map(drop)
    }

    fn rollback(&mut self) -> Result<()> {
        self.execute("ROLLBACK").map(drop)
    }

    fn try_advisory_lock(&mut self) -> Result<bool> {
        Ok(self.query_count(&format!("SELECT pg_catalog.pg_try_advisory_lock({IMPORT_LOCK_KEY})::int"))? == 1)
    }

    fn lock_table(&mut self, table: &QualifiedName) -> Result<()> {
        self.execute(&format!("LOCK TABLE {} IN EXCLUSIVE MODE", DIALECT.quote_name(table))).map(drop)
    }

    fn plan_load_preparation(&mut self, request: &LoadPreparationRequest) -> Result<LoadPreparationPlan> {
        load_preparation::plan_load_preparation(self, request)
    }

    fn load_rows(&mut self, load: &LoadRequest, batches: BatchIterator) -> Result<u64> {
        let mut encoder = CopyEncoder::new(load.columns);
        let columns = ddl::build_column_list(load.columns);
        let format = if encoder.is_binary { "binary" } else { "text" };
        let copy = format!("COPY {} {columns} FROM STDIN (FORMAT {format})", DIALECT.quote_name(&load.table.name));
        let _trace = SqlTrace::start(&copy);
        // Dropping the sink before `finish` aborts the COPY.
        self.driver.run(async {
            let mut sink = pin!(self.client.copy_in(&copy).await.map_err(classify_error)?);
            sink.feed(Bytes::from_static(encoder.get_header())).await.map_err(classify_error)?;
            for batch in batches {
                let batch = batch?;
                let encoded = encoder.encode(&batch)?;
                for message in encoded.iter_messages() {
                    sink.feed(message).await.map_err(classify_error)?;
                }
            }
            sink.feed(Bytes::from_static(encoder.get_trailer())).await.map_err(classify_error)?;
            sink.finish().await.map_err(classify_error)
        })
    }

    fn create_temp_table(&mut self, columns: &[Column]) -> Result<Table> {
        self.temp_table_count += 1;
        let name = engine::build_internal_table_name(Some("pg_temp"), &format!("scratch_{}", self.temp_table_count));
        let definitions: Vec<_> = columns.iter().map(ddl::build_column_declaration).collect();
        // A tenth of the default statistics target is enough to plan the table's joins.
        let statistics_clauses = columns
            .iter()
            .map(|column| format!(", ALTER {} SET STATISTICS 10", DIALECT.quote_identifier(&column.name)));
        let table = DIALECT.quote_name(&name);
        let statistics_clauses = String::from_iter(statistics_clauses);
        let alter = statistics_clauses
            .strip_prefix(',')
            .map_or_default(|statistics_clauses| format!("; ALTER TABLE {table}{statistics_clauses}"));
        self.execute(&format!("CREATE TABLE {table} ({}){alter}", definitions.join(", ")))?;
        Ok(Table { name, columns: columns.to_vec(), ..Table::default() })
    }

    fn build_reseed_sql(&mut self, sequence_state: SequenceRef, next_value: i128) -> Result<Vec<String>> {
        let (name, sequence_state) = match sequence_state {
            SequenceRef::Sequence(sequence) => (&sequence.name, &sequence.state),
            SequenceRef::Identity(table, column) => (column.identity.as_ref())
                .and_then(|identity| Some((identity.sequence.as_ref()?, &identity.sequence_state)))
                .with_context_as(ErrorKind::NotFound, || format!("{}.{} has no sequence", table.name, column.name))?,
        };
        // Setting the last used value also works for an exhausted sequence.
        let last_value = next_value.saturating_sub(sequence_state.increment.into());
        let is_called = next_value != sequence_state.start
            && sequence_state.min.is_none_or(|min| last_value >= min)
            && sequence_state.max.is_none_or(|max| last_value <= max);
        let sequence = DIALECT.format_text_literal(&DIALECT.quote_name(name));
        let set = format!(
            "SELECT pg_catalog.setval({sequence}, '{}', {is_called})",
            if is_called { last_value } else { next_value }
        );
        // setval survives a rollback, and would leave the sequence below the old rows. After ALTER it does not.
        let alter = format!(
            "BEGIN ALTER SEQUENCE {} RESTART; EXCEPTION WHEN insufficient_privilege THEN NULL; END",
            DIALECT.quote_name(name)
        );
        let moves_backward = sequence_state.next.is_none_or(|current_value| {
            (next_value - current_value).signum() == -i128::from(sequence_state.increment.signum())
        });
        Ok(if moves_backward { vec![format!("DO {}", DIALECT.format_text_literal(&alter)), set] } else { vec![set] })
    }

    fn build_analyze_sql(&mut self, table: &Table) -> Result<Vec<String>> {
        Ok(vec![format!("ANALYZE {}", DIALECT.quote_name(&table.name))])
    }

    fn list_blocking_sessions(&mut self) -> Result<Vec<String>> {
        let rows = self.query(
            "SELECT format('pid %s (%s, %s) has %s', a.pid, usename, coalesce(nullif(application_name, ''), 'unnamed'),
                left(string_agg(DISTINCT relname, ', '), 200))
             FROM pg_catalog.pg_locks l JOIN pg_catalog.pg_stat_activity a USING (pid) JOIN pg_catalog.pg_class c ON c.oid = relation
             WHERE granted AND datname = current_database() AND database = datid AND relkind IN ('r', 'p') AND c.oid >= 16384
                AND application_name <> current_setting('application_name')
             GROUP BY a.pid, usename, application_name ORDER BY a.pid LIMIT 10",
        )?;
        Ok(rows.into_iter().flatten().flatten().collect())
    }
}

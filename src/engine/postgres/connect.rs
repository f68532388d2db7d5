//! One PostgreSQL connection, driven from the thread that owns it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::{
    DIALECT, PostgresConnectionString, catalog,
    driver::ConnectionDriver,
    error::classify_error,
    from_item::build_from_item,
    login::log_in,
    raw_text, read,
    read_plan::PlannedObjects,
    settings::{self, build_restore_sql, build_save_sql},
    watchdog::BackendWatchdog,
};
use crate::{
    engine::{BatchSink, ConnectOptions, Dialect, ReadRequest, Session, TextRows, watchdog},
    error::{Classify, DatabaseError, DatabaseErrorKind, ErrorKind, ensure},
    runtime::SqlTrace,
    schema::{Catalog, Origin, Table},
};

pub struct Connection {
    pub client: Arc<Client>,
    /// Pipelined COPY statements, in the order in which their results arrive.
    pub pending_copies: VecDeque<read::PendingCopy>,
    /// Declared after every field that references the client, so that it is dropped after them.
    pub driver: ConnectionDriver,
    pub connection_string: PostgresConnectionString,
    pub version: u32,
    /// The scale of `money` in the database's monetary locale.
    pub money_scale: u8,
    /// The database's encoding is SQL_ASCII, so its text is bytes that need not be UTF-8.
    pub has_raw_text: bool,
    /// The statements with which another connection imports this connection's snapshot.
    pub snapshot_import_sql: Option<Vec<String>>,
    /// The objects that the export's table names resolved to at planning time.
    pub planned_objects: Option<Arc<PlannedObjects>>,
    /// An export without a snapshot has opened a transaction to lock the tables being read.
    pub has_read_locks: bool,
    pub temp_table_count: u32,
}

impl Connection {
    /// Read-only unless `connect_options` is given.
    pub fn open(connection_string: &PostgresConnectionString, connect_options: Option<ConnectOptions>) -> Result<Self> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let connect_timeout =
            connection_string.get_timeout("connect_timeout", Duration::from_secs(30))?.unwrap_or(Duration::MAX);
        let stall_timeout = connection_string.get_timeout("stall_timeout", watchdog::DEFAULT_TIMEOUT)?;
        let connect = async {
            let login = log_in(connection_string).await?;
            let server = settings::configure_session(&login, connection_string, connect_options).await?;
            anyhow::Ok((login, server))
        };
        let (login, server) = runtime
            .block_on(async { tokio::time::timeout(connect_timeout, connect).await })
            .unwrap_or_else(|_| {
                Err(DatabaseError::build_error(
                    DatabaseErrorKind::Transient,
                    format!("the server did not respond within {} s", connect_timeout.as_secs()),
                ))
            })
            .with_context(|| format!("cannot connect to {connection_string}"))?;
        let watchdog = stall_timeout.map(|timeout| BackendWatchdog {
            connection_string: connection_string.clone(),
            backend: server.backend,
            activity: login.activity,
            timeout,
        });
        let connection = Self {
            client: Arc::new(login.client),
            pending_copies: VecDeque::new(),
            driver: ConnectionDriver::new(runtime, login.task, watchdog),
            connection_string: connection_string.clone(),
            version: server.version,
            money_scale: server.money_scale,
            has_raw_text: server.has_raw_text,
            snapshot_import_sql: None,
            planned_objects: None,
            has_read_locks: false,
            temp_table_count: 0,
        };
        ensure!(
            connection.version >= 120_000,
            Unsupported,
            "{connection_string} is older than PostgreSQL 12, the oldest that ibb supports"
        );
        Ok(connection)
    }

    fn run_simple_query(&mut self, sql: &str) -> Result<Vec<SimpleQueryMessage>> {
        self.pending_copies.clear();
        let _trace = SqlTrace::start(sql);
        self.driver.run(async { self.client.simple_query(sql).await.map_err(classify_error) })
    }

    /// Runs catalog queries in one round trip, with every name in their results qualified.
    pub fn query_catalog<const N: usize>(&mut self, queries: [&str; N]) -> Result<[JsonRecords; N]> {
        const SETTINGS: [(&str, &str); 2] = [("search_path", ""), ("jit", "off")];
        let selects = queries.map(|query| {
            let json = "coalesce(json_agg(q), '[]')";
            let json = if self.has_raw_text { raw_text::build_hex_sql(json) } else { json.to_owned() };
            format!("SELECT {json} FROM ({query}) q")
        });
        let save = build_save_sql(&SETTINGS, true);
        let restore = build_restore_sql(&SETTINGS, true);
        let mut results = self.query(&format!("{save}; {}; {restore}", selects.join("; ")))?.into_iter().flatten();
        let mut records = std::array::from_fn(|_| JsonRecords(results.next().flatten().unwrap_or_default()));
        if self.has_raw_text {
            for JsonRecords(json) in &mut records {
                *json = raw_text::decode_catalog_json(json)?;
            }
        }
        Ok(records)
    }
}

/// The rows of one query, as JSON.
pub struct JsonRecords(String);

impl JsonRecords {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<Vec<T>> {
        serde_json::from_str(&self.0).context_as(ErrorKind::ProtocolError, "cannot parse the result of a catalog query")
    }
}

impl Session for Connection {
    fn dialect(&self) -> &'static dyn Dialect {
        DIALECT
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        let get_row_count =
            |message| if let SimpleQueryMessage::CommandComplete(row_count) = message { Some(row_count) } else { None };
        Ok(self.run_simple_query(sql)?.into_iter().rev().find_map(get_row_count).unwrap_or(0))
    }

    fn execute_all(&mut self, statements: &[String]) -> Result<()> {
        if statements.is_empty() { Ok(()) } else { self.run_simple_query(&statements.join("\n;")).map(drop) }
    }

    fn query(&mut self, sql: &str) -> Result<TextRows> {
        let mut rows = Vec::new();
        for message in self.run_simple_query(sql)? {
            if let SimpleQueryMessage::Row(row) = message {
                let values = (0..row.len()).map(|index| row.try_get(index).map(|value| value.map(str::to_owned)));
                rows.push(
                    values
                        .collect::<Result<_, _>>()
                        .context_as(ErrorKind::ProtocolError, "a query returned text that is not valid UTF-8")?,
                );
            }
        }
        Ok(rows)
    }

    fn read_catalog(&mut self) -> Result<Catalog> {
        catalog::read(self)
    }

    fn get_origin(&mut self) -> Result<Origin> {
        // A standby or a restored copy has the same system identifier, so the port and cluster name are included too.
        let cluster_sql = "SELECT system_identifier FROM pg_catalog.pg_control_system()";
        let properties = "SELECT pg_catalog.current_setting('server_version'), oid, datname, pg_catalog.current_setting('port'),
            pg_catalog.current_setting('cluster_name') FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()";
        let rows = self.query(&format!("{properties}; {cluster_sql}")).or_else(|_| self.query(properties))?;
        let properties: Vec<String> = rows.into_iter().flatten().flatten().collect();
        let (version, identity) =
            properties.split_first().context_as(ErrorKind::ProtocolError, "the server did not return its version")?;
        Ok(Origin {
            engine: DIALECT.name().to_owned(),
            version: version.clone(),
            address: self.connection_string.to_string(),
            fingerprint: identity.join("/"),
        })
    }

    /// The origin's fingerprint depends on whether the role may call `pg_control_system`. The second one does not.
    fn get_fingerprints(&mut self) -> Result<Vec<String>> {
        let running_database = self.query(
            "SELECT pg_catalog.concat_ws('/', oid, extract(epoch FROM pg_catalog.pg_postmaster_start_time()))
             FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database()",
        )?;
        Ok([self.get_origin()?.fingerprint]
            .into_iter()
            .chain(running_database.into_iter().flatten().flatten())
            .collect())
    }

    fn get_instance_id(&mut self) -> Result<Option<String>> {
        let start_time =
            "SELECT extract(epoch FROM pg_catalog.pg_postmaster_start_time()) WHERE NOT pg_catalog.pg_is_in_recovery()";
        Ok(self.query(start_time)?.into_iter().flatten().flatten().next())
    }

    fn read(&mut self, request: &ReadRequest, sink: BatchSink) -> Result<()> {
        read::copy_out(self, request, sink)
    }

    fn build_from_item(&self, table: &Table) -> String {
        build_from_item(table)
    }
}

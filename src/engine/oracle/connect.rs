//! One Oracle session, with fixed NLS and time zone settings.

use std::{collections::HashMap, slice, time::Duration};

use anyhow::{Context, Result};

use super::{
    Oracle, OracleConnectionString, catalog,
    dictionary::DictionaryRecords,
    driver::{Driver, get_ora_code},
    fetch,
    oci::OciDriver,
    privileges,
    read::{ReadSet, SnapshotMode},
    thin::ThinDriver,
    traced_driver::TracedDriver,
};
use crate::{
    engine::{BatchSink, ConnectOptions, Dialect, ReadRequest, Session, SqlSyntax, TextRows},
    error::{Classify, DatabaseErrorKind, ErrorKind, ensure},
    schema::{Catalog, Origin, QualifiedName, Table},
};

const SESSION_SETTINGS_SQL: &str = "ALTER SESSION SET TIME_ZONE = '+00:00' NLS_CALENDAR = 'GREGORIAN' \
    NLS_NUMERIC_CHARACTERS = '.,' NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS' \
    NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF' NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF TZR' \
    NLS_SORT = BINARY NLS_COMP = BINARY NLS_LENGTH_SEMANTICS = BYTE NLS_NCHAR_CONV_EXCP = TRUE";

/// The first release with In-Database Archiving.
const ROW_ARCHIVAL_RELEASE: usize = 12;

/// The `CLIENT_INFO` by which a write-blocking trigger recognizes an import's sessions.
pub const IMPORT_CLIENT_INFO: &str = "ibb import";

/// A suffix that marks DDL as idempotent. Oracle has no `IF NOT EXISTS` before release 23, and none for constraints.
pub const IF_NOT_EXISTS: &str = " /* if not exists */";

pub struct Connection {
    pub driver: Box<dyn Driver>,
    pub connection_string: OracleConnectionString,
    pub user: String,
    /// The schemas that the catalog covers. The first is the default schema.
    pub schemas: Vec<String>,
    pub charset: String,
    /// Whether the driver can decode the national character set.
    pub decodes_national_text: bool,
    pub lock_timeout: Duration,
    pub in_transaction: bool,
    pub snapshot_mode: SnapshotMode,
    pub read_set: ReadSet,
    /// A second session, for checks that need the current dictionary or a rollback.
    pub auxiliary_connection: Option<Box<Connection>>,
    /// A second session, whose open transaction holds the import lock on the schema.
    pub lock_connection: Option<Box<Connection>>,
    /// The temporary tables through which this transaction loads self-referencing tables, by target table name.
    pub self_reference_temp_tables: HashMap<QualifiedName, Table>,
    /// Whether `DBMS_STATS` is accessible; `None` until the first check.
    pub can_gather_statistics: Option<bool>,
}

impl Connection {
    pub fn open(connection_string: &OracleConnectionString, connect_options: Option<ConnectOptions>) -> Result<Self> {
        let connect = || -> Result<Box<dyn Driver>> {
            Ok(if connection_string.uses_oci {
                Box::new(OciDriver::connect(connection_string)?)
            } else {
                Box::new(ThinDriver::connect(connection_string)?)
            })
        };
        connect()
            .and_then(|driver| Self::from_driver(Box::new(TracedDriver(driver)), connection_string, connect_options))
            .with_context(|| format!("cannot connect to {connection_string}"))
    }

    pub fn from_driver(
        driver: Box<dyn Driver>,
        connection_string: &OracleConnectionString,
        connect_options: Option<ConnectOptions>,
    ) -> Result<Self> {
        let mut connection = Self {
            driver,
            connection_string: connection_string.clone(),
            user: String::new(),
            schemas: connection_string.schemas.clone(),
            charset: String::new(),
            decodes_national_text: true,
            lock_timeout: connect_options.unwrap_or_default().lock_timeout,
            in_transaction: false,
            snapshot_mode: SnapshotMode::PerStatement,
            read_set: ReadSet::default(),
            auxiliary_connection: None,
            lock_connection: None,
            self_reference_temp_tables: HashMap::new(),
            can_gather_statistics: None,
        };
        let ddl_settings =
            format!("DDL_LOCK_TIMEOUT = {} SKIP_UNUSABLE_INDEXES = TRUE", connection.get_lock_timeout_seconds());
        connection.driver.execute(&format!("{SESSION_SETTINGS_SQL} {ddl_settings}"))?;
        if connection.driver.get_features().release >= ROW_ARCHIVAL_RELEASE {
            connection.driver.execute("ALTER SESSION SET ROW ARCHIVAL VISIBILITY = ALL")?;
        }
        if connect_options.is_some() {
            connection
                .driver
                .execute(&format!("BEGIN DBMS_APPLICATION_INFO.SET_CLIENT_INFO('{IMPORT_CLIENT_INFO}'); END;"))?;
        }
        let session_properties = connection.query_values(
            "SELECT USER, SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA'), value, \
             (SELECT value FROM nls_database_parameters WHERE parameter = 'NLS_NCHAR_CHARACTERSET') AS national \
             FROM nls_database_parameters WHERE parameter = 'NLS_CHARACTERSET'",
        )?;
        let [user, schema, charset, national_charset] = session_properties
            .try_into()
            .ok()
            .context_as(ErrorKind::ProtocolError, "the server did not return its character sets")?;
        ensure!(
            connection_string.stored_encoding.is_none() || charset == "US7ASCII",
            InvalidConnectionString,
            "stored_encoding applies only to a US7ASCII database; this one is {charset}"
        );
        connection.decodes_national_text = connection.driver.set_national_charset(&national_charset);
        match connection_string.schemas.first() {
            Some(default_schema) if *default_schema != schema => {
                let set_schema_sql =
                    format!("ALTER SESSION SET CURRENT_SCHEMA = {}", Oracle.quote_identifier(default_schema));
                connection
                    .driver
                    .execute(&set_schema_sql)
                    .with_context(|| format!("cannot use the schema {default_schema}"))?;
            }
            Some(_) => {}
            None => connection.schemas.push(schema),
        }
        connection.user = user;
        connection.charset = charset;
        Ok(connection)
    }

    /// The lock timeout, rounded up to seconds and capped at the server's limit of 1,000,000.
    pub fn get_lock_timeout_seconds(&self) -> u128 {
        self.lock_timeout.as_millis().div_ceil(1000).min(1_000_000)
    }

    /// This session or, if it is in a transaction or a snapshot, a second one that is not.
    pub fn get_session_outside_transaction(&mut self) -> Result<&mut Self> {
        if !self.in_transaction {
            return Ok(self);
        }
        let auxiliary = match self.auxiliary_connection.take() {
            Some(auxiliary) => auxiliary,
            None => Box::new(Self::from_driver(
                self.driver.open_session(&self.connection_string)?,
                &self.connection_string,
                None,
            )?),
        };
        Ok(self.auxiliary_connection.insert(auxiliary))
    }

    pub fn query_records(&mut self, sql: &str) -> Result<DictionaryRecords> {
        DictionaryRecords::fetch(self.driver.as_mut(), sql)
    }

    /// Returns no rows if this release lacks a view or a column in `sql`, or the user has no privilege on it.
    pub fn query_records_if_visible(&mut self, sql: &str) -> Result<DictionaryRecords> {
        match self.query_records(sql) {
            Err(error) if is_inaccessible_object_error(&error) => Ok(DictionaryRecords::default()),
            result => result,
        }
    }

    /// Returns every non-NULL value of the result, in row order.
    pub fn query_values(&mut self, sql: &str) -> Result<Vec<String>> {
        self.query_records(sql).map(DictionaryRecords::into_values)
    }

    /// Whether `sql`, which creates an index or a constraint, failed with `code` because its table already has it.
    fn is_already_applied(&mut self, sql: &str, code: Option<u32>) -> Result<bool> {
        match code {
            // The columns' index, the primary key, the unique key or the foreign key exists.
            Some(1408 | 2260 | 2261 | 2275) => Ok(true),
            // The name is in use, possibly by another object.
            Some(955 | 2264) => {
                let schemas = self.format_schema_filter();
                let named_objects = self.query_records(&format!(
                    "SELECT owner, table_name, index_name AS name FROM all_indexes WHERE owner {schemas} \
                     UNION ALL SELECT owner, table_name, constraint_name FROM all_constraints WHERE owner {schemas}"
                ))?;
                Ok(named_objects.iter().any(|object| {
                    let table = Oracle.quote_name(&object.get_qualified_name("owner", "table_name"));
                    let name = Oracle.quote_identifier(object.get_text("name"));
                    sql.contains(&format!("{name} ON {table} "))
                        || sql.contains(&format!("{table} ADD CONSTRAINT {name} "))
                }))
            }
            _ => Ok(false),
        }
    }

    /// `IN (…)` for the schemas that the catalog covers.
    pub fn format_schema_filter(&self) -> String {
        format!(
            "IN ({})",
            self.schemas.iter().map(|name| Oracle.format_text_literal(name)).collect::<Vec<_>>().join(", ")
        )
    }
}

/// Whether `error` reports an unknown column, function, view or `USERENV` parameter, or a missing privilege.
fn is_inaccessible_object_error(error: &anyhow::Error) -> bool {
    matches!(get_ora_code(error), Some(904 | 942 | 2003))
        || DatabaseErrorKind::from_error(error) == DatabaseErrorKind::Permission
}

impl Session for Connection {
    fn dialect(&self) -> &'static dyn Dialect {
        &Oracle
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        if sql.is_empty() {
            return Ok(0);
        }
        let idempotent_sql = sql.strip_suffix(IF_NOT_EXISTS);
        let changed_row_count = match self.driver.execute(idempotent_sql.unwrap_or(sql)) {
            Err(error) if idempotent_sql.is_some() && self.is_already_applied(sql, get_ora_code(&error))? => 0,
            result => result.map_err(|error| privileges::add_grant_hint(error, sql, self))?,
        };
        let commits_implicitly = ["ALTER ", "CREATE ", "DROP ", "TRUNCATE "].iter().any(|ddl| sql.starts_with(ddl));
        if !self.in_transaction && !commits_implicitly {
            self.driver.commit()?;
        }
        Ok(changed_row_count)
    }

    fn query(&mut self, sql: &str) -> Result<TextRows> {
        self.query_records(sql).map(DictionaryRecords::into_rows)
    }

    fn read_catalog(&mut self) -> Result<Catalog> {
        catalog::read(self)
    }

    fn get_origin(&mut self) -> Result<Origin> {
        Ok(Origin {
            engine: Oracle.name().to_owned(),
            version: self.driver.get_features().release.to_string(),
            address: self.connection_string.to_string(),
            fingerprint: self.get_fingerprints()?.swap_remove(0),
        })
    }

    fn get_fingerprints(&mut self) -> Result<Vec<String>> {
        let build_context_query = |names: &[&str]| {
            let items: Vec<_> = names.iter().map(|name| format!("SYS_CONTEXT('USERENV', '{name}')")).collect();
            format!("SELECT {} FROM dual", items.join(", "))
        };
        let mut identity = self.query_values(&build_context_query(&["DB_UNIQUE_NAME", "DB_DOMAIN"]))?;
        identity.extend(self.query_records_if_visible(&build_context_query(&["DBID", "CON_NAME"]))?.into_values());
        // An Oracle schema corresponds to a database in the other engines.
        Ok(self
            .schemas
            .iter()
            .map(|schema| [identity.as_slice(), slice::from_ref(schema)].concat().join("/"))
            .collect())
    }

    fn read(&mut self, request: &ReadRequest, sink: BatchSink) -> Result<()> {
        // Close the auxiliary session, which would be idle for the rest of the job.
        self.auxiliary_connection = None;
        fetch::read_rows(self, request, sink)
    }
}

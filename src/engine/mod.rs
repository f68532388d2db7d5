//! The traits that a database engine implements.
//!
//! Engines provide reads, writes and SQL syntax. Planning, validation, scheduling and journalling are implemented
//! once, on top of these traits. All calls block; each connection belongs to one thread at a time.

mod capabilities;
pub mod clauses;
pub mod connection_string;
mod ddl_generator;
mod dialect;
#[cfg(test)]
mod grammar_tests;
pub mod hooks;
pub mod journal;
pub mod mssql;
pub mod oracle;
pub mod postgres;
mod registry;
mod source;
mod sql_syntax;
pub mod sqlite;
mod swap;
mod target;
pub mod trial_load;
pub mod triggers;
mod type_mapper;
mod type_samples;
pub mod url;
pub mod watchdog;

use std::path::Path;

use anyhow::Result;

use crate::{
    batch::Batch,
    error::{Classify, ErrorKind, bail},
    schema::{Catalog, Column, LogicalType, Origin, QualifiedName},
};

pub use capabilities::{Capabilities, IdentifierCase, SchemaModel};
pub use ddl_generator::{DdlGenerator, DdlScript};
pub use dialect::Dialect;
pub use registry::{DIALECTS, Engine, dialect};
pub use source::{Canceller, ReadRequest, Segment, Snapshot, Source};
pub use sql_syntax::{
    CurrentTimeSyntax, InsertSelect, SavepointStatements, SqlSyntax, UpdateStatement, WallClockSyntax,
};
pub use swap::{DatabaseSwap, STAGING_SUFFIX};
pub use target::{
    BatchIterator, ConnectOptions, DdlPhase, DdlStep, LoadPreparationPlan, LoadPreparationRequest, LoadRequest,
    SequenceRef, SuspendedForeignKey, TableLoadSpec, Target,
};
pub use type_mapper::TypeMapper;
pub use type_samples::TypeSample;

/// The parsed connection string of one database. Constructing it opens no connection.
pub trait Database: Send + Sync {
    fn dialect(&self) -> &'static dyn Dialect;

    /// The connection URL without credentials, for messages and manifests.
    fn get_redacted_url(&self) -> String;

    /// The database file of an embedded engine.
    fn get_file_path(&self) -> Option<&Path> {
        None
    }

    /// The port of a redacted URL that names none.
    fn get_implied_port(&self) -> &'static str {
        ""
    }

    /// Whether a login without a password can succeed, and sends no secret that was meant for another server.
    fn allows_passwordless_login(&self) -> bool {
        false
    }

    /// Opens a read-only connection.
    fn connect_source(&self) -> Result<Box<dyn Source>>;

    /// Opens a read-write connection, which is exempt from the triggers of a [`DdlPhase::WriteBlock`] step.
    fn connect_target(&self, connect_options: ConnectOptions) -> Result<Box<dyn Target>>;

    fn open_swap(&self, _: ConnectOptions) -> Result<Box<dyn DatabaseSwap>> {
        bail!(Unsupported, "this engine cannot stage and swap")
    }
}

/// A result set with each value in the server's text format.
pub type TextRows = Vec<Vec<Option<String>>>;

pub type BatchSink<'a> = &'a mut dyn FnMut(Batch) -> Result<()>;

/// One connection. Errors from the server carry a [`DatabaseError`].
pub trait Session: Send {
    fn dialect(&self) -> &'static dyn Dialect;

    /// Runs one statement, and returns the number of rows it changed.
    fn execute(&mut self, sql: &str) -> Result<u64>;

    /// Runs `statements` in order up to the first failure, in as few round trips as possible.
    fn execute_all(&mut self, statements: &[String]) -> Result<()> {
        statements.iter().try_for_each(|sql| self.execute(sql).map(drop))
    }

    /// Runs a query with a small result.
    fn query(&mut self, sql: &str) -> Result<TextRows>;

    /// Reads the catalog, including every user table and its columns' value constraints, in a fixed number of
    /// queries. System tables and tables named `_ibb_…` are omitted.
    fn read_catalog(&mut self) -> Result<Catalog>;

    fn get_origin(&mut self) -> Result<Origin>;

    /// The [`Origin::fingerprint`] of each database or schema that the connection string covers.
    fn get_fingerprints(&mut self) -> Result<Vec<String>> {
        Ok(vec![self.get_origin()?.fingerprint])
    }

    /// Identifies the running primary server, where a physical copy has the fingerprint of its original.
    fn get_instance_id(&mut self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Limits the caches that an embedded engine keeps in this process.
    fn limit_memory(&mut self, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// Streams rows into `sink`. Returns `Ok` only after the server has confirmed the end of the result set.
    fn read(&mut self, request: &ReadRequest, sink: BatchSink) -> Result<()>;

    /// The `FROM` item that returns exactly the rows of `table`, without those of inheriting tables.
    fn build_from_item(&self, table: &crate::schema::Table) -> String {
        self.dialect().quote_name(&table.name)
    }

    /// Runs a query that returns a single count.
    fn query_count(&mut self, sql: &str) -> Result<u64> {
        let first_value = self.query(sql)?.into_iter().flatten().next().flatten();
        first_value
            .and_then(|count| count.trim().parse().ok())
            .with_context_as(ErrorKind::ProtocolError, || format!("the query returned no count: {sql}"))
    }
}

/// Builds a nullable column for an internal table, with the native type that `dialect` chooses.
pub fn build_internal_column(dialect: &dyn Dialect, name: &str, logical_type: LogicalType, is_indexed: bool) -> Column {
    let mut column = Column::new(name, logical_type);
    column.native_type = dialect.choose_native_type(&column, None, is_indexed);
    dialect.resolve_column_type(&mut column, &Catalog::default());
    column
}

/// The name of an internal table: `name` with the prefix `_ibb_`, in `schema`.
pub fn build_internal_table_name(schema: Option<&str>, name: &str) -> QualifiedName {
    QualifiedName { schema: schema.map(str::to_owned), name: format!("_ibb_{name}") }
}

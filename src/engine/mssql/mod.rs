//! SQL Server, through Microsoft's `mssql-tds` and the TDS bulk-load protocol.

mod allowed_functions;
mod bulk;
mod catalog;
mod catalog_keys;
mod connect;
mod connection_string;
mod current_time;
mod database_copy;
mod ddl;
mod ddl_fragments;
mod ddl_keys;
mod decode;
mod dialect;
mod encode;
mod error;
mod hidden_definitions;
mod identity;
mod indexed_views;
mod journal;
mod load_preparation;
mod object_definitions;
mod privileges;
mod properties;
mod read;
mod read_plan;
mod sequences;
mod session;
mod snapshot;
mod statistics;
mod swap;
mod system_views;
mod table_names;
mod temporal;
mod trial_load;
mod triggers;
mod type_samples;
mod types;
mod watchdog;
mod wire;
mod write;

use anyhow::Result;
use connect::Connection;
use connection_string::MssqlConnectionString;

use super::{ConnectOptions, Database, DatabaseSwap, Dialect, Engine, Source, Target, url::has_any_key};

pub const DIALECT: &dyn Dialect = &dialect::MssqlDialect;

pub const ENGINE: Engine = Engine {
    display_name: "SQL Server",
    dialect: DIALECT,
    url_schemes: &["mssql", "sqlserver"],
    example_url: "mssql://user@host/db",
    detect_keyword_format: |text| {
        has_any_key(text, ';', &["server", "data source", "address", "addr", "network address"])
    },
    open,
};

fn open(connection_string: &str) -> Result<Box<dyn Database>> {
    Ok(Box::new(MssqlConnectionString::parse(connection_string)?))
}

impl Database for MssqlConnectionString {
    fn dialect(&self) -> &'static dyn Dialect {
        DIALECT
    }

    fn get_redacted_url(&self) -> String {
        self.to_string()
    }

    fn get_implied_port(&self) -> &'static str {
        "1433"
    }

    fn connect_source(&self) -> Result<Box<dyn Source>> {
        Ok(Box::new(Connection::open(self, None)?))
    }

    fn open_swap(&self, connect_options: ConnectOptions) -> Result<Box<dyn DatabaseSwap>> {
        Ok(Box::new(swap::MssqlSwap::new(self, connect_options)?))
    }

    fn connect_target(&self, connect_options: ConnectOptions) -> Result<Box<dyn Target>> {
        Ok(Box::new(Connection::open(self, Some(connect_options))?))
    }
}

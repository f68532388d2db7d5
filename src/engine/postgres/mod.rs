//! PostgreSQL, through `tokio-postgres` and binary COPY.

mod allowed_functions;
mod catalog;
mod catalog_types;
mod connect;
mod connection_string;
mod copy_coalescing;
mod current_time;
mod ddl;
mod decode;
mod deferred_checks;
mod dependencies;
mod dialect;
mod driver;
mod encode;
mod error;
mod from_item;
mod journal;
mod load_preparation;
mod login;
mod nested;
mod nested_scalar;
mod numeric;
mod pooler;
mod properties;
mod raw_text;
mod read;
mod read_plan;
mod settings;
mod snapshot;
mod swap;
mod trial_load;
mod triggers;
mod type_samples;
mod types;
mod watchdog;
mod write;

use anyhow::Result;
use connect::Connection;
use connection_string::PostgresConnectionString;
pub use decode::Decoder as CopyDecoder;

use super::{ConnectOptions, Database, DatabaseSwap, Dialect, Engine, Source, Target, url::has_any_key};

pub const DIALECT: &dyn Dialect = &dialect::Postgres;

pub const ENGINE: Engine = Engine {
    display_name: "PostgreSQL",
    dialect: DIALECT,
    url_schemes: &["postgres", "postgresql"],
    example_url: "postgres://user@host/db",
    detect_keyword_format: |text| has_any_key(text, ' ', &["dbname", "host", "hostaddr"]),
    open,
};

fn open(connection_string: &str) -> Result<Box<dyn Database>> {
    Ok(Box::new(PostgresConnectionString::parse(connection_string)?))
}

impl Database for PostgresConnectionString {
    fn dialect(&self) -> &'static dyn Dialect {
        DIALECT
    }

    fn get_redacted_url(&self) -> String {
        self.to_string()
    }

    fn open_swap(&self, connect_options: ConnectOptions) -> Result<Box<dyn DatabaseSwap>> {
        Ok(Box::new(swap::PostgresSwap::new(self, connect_options)?))
    }

    /// The password file is keyed by host and port, but `PGPASSWORD` would be sent to any server.
    fn allows_passwordless_login(&self) -> bool {
        std::env::var_os("PGPASSWORD").is_none()
    }

    fn connect_source(&self) -> Result<Box<dyn Source>> {
        Ok(Box::new(Connection::open(self, None)?))
    }

    fn connect_target(&self, connect_options: ConnectOptions) -> Result<Box<dyn Target>> {
        Ok(Box::new(Connection::open(self, Some(connect_options))?))
    }
}

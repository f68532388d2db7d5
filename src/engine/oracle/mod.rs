//! The Oracle engine, with a thin and an OCI driver. All SQL, catalog and type logic is above [`driver::Driver`].

mod allowed_functions;
mod catalog;
mod catalog_keys;
mod charset;
mod connect;
mod connection_string;
mod coverage;
mod current_time;
mod ddl;
mod decode;
mod dependencies;
mod dependents;
mod descriptor;
mod dialect;
mod dictionary;
mod documents;
mod driver;
mod encode;
mod fetch;
mod journal;
mod liveness;
mod load;
mod load_preparation;
mod lob_reader;
mod number_parser;
mod object_ids;
mod oci;
mod policies;
mod privileges;
mod properties;
mod read;
mod sequence_users;
mod sequences;
mod socket;
mod swap;
#[cfg(test)]
mod tests;
mod thin;
mod timestamp;
mod tns_names;
mod traced_driver;
mod trial_load;
mod triggers;
mod type_samples;
mod types;
mod watchdog;
mod write;

use anyhow::Result;
use connect::Connection;
use connection_string::OracleConnectionString;
use dialect::Oracle;

use super::{ConnectOptions, Database, DatabaseSwap, Dialect, Engine, Source, Target};

pub const DIALECT: &dyn Dialect = &Oracle;

pub const ENGINE: Engine = Engine {
    display_name: "Oracle",
    dialect: DIALECT,
    url_schemes: &["oracle"],
    example_url: "oracle://user@host/service",
    detect_keyword_format: |_| false,
    open,
};

fn open(connection_string: &str) -> Result<Box<dyn Database>> {
    Ok(Box::new(OracleConnectionString::parse(connection_string)?))
}

impl Database for OracleConnectionString {
    fn dialect(&self) -> &'static dyn Dialect {
        &Oracle
    }

    fn get_redacted_url(&self) -> String {
        self.to_string()
    }

    fn connect_source(&self) -> Result<Box<dyn Source>> {
        Ok(Box::new(Connection::open(self, None)?))
    }

    fn connect_target(&self, connect_options: ConnectOptions) -> Result<Box<dyn Target>> {
        Ok(Box::new(Connection::open(self, Some(connect_options))?))
    }

    fn open_swap(&self, connect_options: ConnectOptions) -> Result<Box<dyn DatabaseSwap>> {
        Ok(Box::new(swap::OracleSchemaSwap::new(self, connect_options)?))
    }
}

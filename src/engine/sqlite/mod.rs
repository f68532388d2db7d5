//! The SQLite engine, which uses the bundled library.

mod allowed_functions;
mod catalog;
mod connect;
mod current_time;
mod cursor;
mod ddl;
mod ddl_parser;
mod dialect;
mod error;
mod journal;
mod properties;
mod read;
mod row_ids;
mod statistics;
mod swap;
mod trial_load;
mod triggers;
mod type_samples;
mod types;
mod write;

use std::path::{Path, PathBuf};

use anyhow::Result;
use connect::Connection;

use super::{ConnectOptions, Database, DatabaseSwap, Dialect, Engine, Source, Target};
use crate::error::ensure;

pub const DIALECT: &dyn Dialect = &dialect::Sqlite;

struct SqliteDatabase(PathBuf);

pub const ENGINE: Engine = Engine {
    display_name: "SQLite",
    dialect: DIALECT,
    url_schemes: &["sqlite", "sqlite3"],
    example_url: "sqlite:path.db",
    detect_keyword_format: |_| false,
    open,
};

fn open(connection_string: &str) -> Result<Box<dyn Database>> {
    let path = connection_string.split_once(':').map_or("", |(_, path)| path.trim_prefix("//"));
    ensure!(
        !path.is_empty() && path != ":memory:",
        InvalidConnectionString,
        "a SQLite connection string names a file, as in sqlite:shop.db"
    );
    Ok(Box::new(SqliteDatabase(path.into())))
}

impl Database for SqliteDatabase {
    fn dialect(&self) -> &'static dyn Dialect {
        DIALECT
    }

    fn get_redacted_url(&self) -> String {
        format!("sqlite:{}", self.0.display())
    }

    fn open_swap(&self, connect_options: ConnectOptions) -> Result<Box<dyn DatabaseSwap>> {
        Ok(Box::new(swap::SqliteFileSwap::new(&self.0, connect_options)?))
    }

    fn get_file_path(&self) -> Option<&Path> {
        Some(&self.0)
    }

    fn connect_source(&self) -> Result<Box<dyn Source>> {
        Ok(Box::new(Connection::open(&self.0, None)?))
    }

    fn connect_target(&self, connect_options: ConnectOptions) -> Result<Box<dyn Target>> {
        Ok(Box::new(Connection::open(&self.0, Some(connect_options))?))
    }
}

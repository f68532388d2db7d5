//! The public handle of a database, which hides the engine traits.

use std::fmt;

use crate::{
    engine::{self, connection_string},
    error::Error,
};

/// A parsed connection string. Each job opens and closes its own connections.
///
/// `Display` and `Debug` print the URL without credentials.
pub struct Database(pub(super) Box<dyn engine::Database>);

impl Database {
    /// Parses `mssql://user@host/db`, `oracle://user@host/service`, `postgres://user@host/db` or `sqlite:path.db`.
    /// Opens no connection.
    pub fn new(connection_string: &str) -> Result<Self, Error> {
        Ok(Self(connection_string::open(connection_string)?))
    }
}

impl fmt::Display for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.get_redacted_url())
    }
}

impl fmt::Debug for Database {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Database").field(&self.0.get_redacted_url()).finish()
    }
}

//! Where the rows of a bundle came from, and how consistently they were read.

use serde::{Deserialize, Serialize};

/// Identifies the source database of a bundle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    pub engine: String,
    pub version: String,
    pub address: String,
    /// Equal for all connection strings of one database, and different for every other database, including copies.
    pub fingerprint: String,
}

/// How an export gets a consistent view of all tables.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Consistency {
    /// Read all tables from one consistent snapshot, without blocking writers where the engine allows
    #[default]
    Snapshot,
    /// Read from a temporary database snapshot (SQL Server)
    DatabaseSnapshot,
    /// Lock the tables against writes until the export ends
    Lock,
    /// Read each table, and each chunk of a large table, at a different point in time
    None,
}

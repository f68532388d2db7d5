//! The keys of the `native` maps in PostgreSQL's catalog.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Classify, ErrorKind},
    schema::{QualifiedName, Table},
};

pub const PARTITION_KEY: &str = "partition_key";
pub const PARTITIONS: &str = "partitions";
pub const INHERITS: &str = "inherits";
pub const INHERITED: &str = "inherited";
pub const UNLOGGED: &str = "unlogged";
pub const OPTIONS: &str = "options";
pub const DEFINITION: &str = "definition";
pub const CONSTRAINT: &str = "constraint";
pub const NO_INHERIT: &str = "no_inherit";
pub const ON_PARTITION: &str = "on_partition";
pub const TO_PARTITION: &str = "to_partition";
pub const SET_COLUMNS: &str = "set_columns";
pub const OWNED_BY: &str = "owned_by";
pub const CACHE: &str = "cache";
/// In a check: the column of the unvalidated NOT NULL constraint that the check represents.
pub const NOT_NULL: &str = "not_null";
/// The value of [`ForeignKey::SERVER_VALIDATED`] for a temporal key.
pub const PERIOD: &str = "period";
/// In the catalog: `server_version_num`.
pub const VERSION: &str = "version";
#[derive(Serialize, Deserialize)]
pub struct Partition {
    pub name: QualifiedName,
    pub parent: QualifiedName,
    pub bound: String,
    /// The partition key, if the partition has subpartitions.
    pub key: Option<String>,
    pub bytes: u64,
    pub readable: bool,
}

/// Lists the partitions of `table`, each parent before its subpartitions.
pub fn list_partitions(table: &Table) -> Result<Vec<Partition>> {
    serde_json::from_str(table.native.get(PARTITIONS).map_or("[]", String::as_str))
        .context_as(ErrorKind::InvalidBundle, "the list of partitions is malformed")
}

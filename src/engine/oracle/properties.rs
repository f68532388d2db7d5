//! The keys of the `native` maps in Oracle's catalog.

use crate::schema::EngineProperties;

/// In the catalog's `native`: the server has no identity columns.
pub const NO_IDENTITY: &str = "no_identity";
/// In a table's `native`. `PARTITIONED` is also in an index's.
pub const INDEX_ORGANIZED: &str = "index_organized";
pub const PARTITIONED: &str = "partitioned";
pub const CLUSTERED: &str = "clustered";
pub const READ_ONLY: &str = "read_only";
/// In a table's `native`: the table has both internal and external partitions.
pub const HYBRID: &str = "hybrid";
/// In a column's `native`: the hidden column that `ROW ARCHIVAL` adds.
pub const ARCHIVE_STATE: &str = "archive_state";
/// In a column's `native`.
pub const INVISIBLE: &str = "invisible";
pub const ON_NULL: &str = "on_null";
/// In the `native` of a sequence or an identity column.
pub const CACHE: &str = "cache";
pub const ORDERED: &str = "ordered";
pub fn set_flag(native: &mut EngineProperties, key: &str, is_set: bool) {
    if is_set {
        native.insert(key.to_owned(), "true".to_owned());
    }
}

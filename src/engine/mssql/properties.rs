//! The keys of the `native` maps in SQL Server's catalog.

use crate::schema::EngineProperties;

/// In a table's `native`.
pub const MEMORY_OPTIMIZED: &str = "memory_optimized";
pub const SCHEMA_ONLY: &str = "schema_only";
pub const MERGE_PUBLISHED: &str = "merge_published";
pub const COLUMN_SET: &str = "column_set";
/// The features that `--create` does not reproduce, for display.
pub const NOT_REPRODUCED: &str = "not_reproduced";
/// In a column's `native`.
pub const DEFAULT_NAME: &str = "default_name";
/// The column has a default, even if it is a bound default or is hidden from this login.
pub const HAS_DEFAULT: &str = "defaulted";
pub const SPARSE: &str = "sparse";
pub const ROW_GUID: &str = "rowguidcol";
pub const HIDDEN: &str = "hidden";
/// In the `native` of a column with an identity, a foreign key or a check.
pub const NOT_FOR_REPLICATION: &str = "not_for_replication";
/// In the catalog's `native`: the database's default collation.
pub const COLLATION: &str = "collation_name";
/// In a sequence's `native`: the cache size, or 0 for `NO CACHE`.
pub const CACHE: &str = "cache";
/// The keys whose condition holds, as a `native` map.
pub fn build_flag_properties<const N: usize>(conditions: [(&str, bool); N]) -> EngineProperties {
    conditions.into_iter().filter(|(_, is_set)| *is_set).map(|(key, _)| (key.to_owned(), "true".to_owned())).collect()
}

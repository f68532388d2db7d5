//! Names a table in a query, so that no row of another table is read.

use super::{DIALECT, properties};
use crate::schema::Table;

/// The FROM item for `table`: it includes partitions, and excludes inheritance children.
pub fn build_from_item(table: &Table) -> String {
    let only = if table.native.contains_key(properties::PARTITION_KEY) { "" } else { "ONLY " };
    format!("{only}{}", DIALECT.quote_name(&table.name))
}

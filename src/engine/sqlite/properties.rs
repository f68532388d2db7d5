//! The keys of the `native` maps in SQLite's catalog.

use crate::schema::Table;

pub const SQL: &str = Table::CREATE_STATEMENT;
pub const WITHOUT_ROWID: &str = "without_rowid";
pub const AUTOINCREMENT: &str = "autoincrement";

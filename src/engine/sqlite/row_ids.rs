//! Determines which tables have row ids that an export must preserve.

use std::collections::HashSet;

use anyhow::Result;

use super::{Connection, DIALECT, ddl_parser, error::classify_error, properties::WITHOUT_ROWID};
use crate::{
    engine::Session,
    runtime::SqlTrace,
    schema::{RowIdUsage, Table},
};

/// In order of preference: the first is the least likely to be a column of another engine's table.
pub const ROW_ID_NAMES: [&str; 3] = ["_rowid_", "rowid", "oid"];

/// Returns a name for the row id that no column shadows.
pub fn find_row_id_name(table: &Table) -> Option<&'static str> {
    if table.native.contains_key(WITHOUT_ROWID) {
        return None;
    }
    let is_unused = |name: &&str| table.columns.iter().all(|column| !column.name.eq_ignore_ascii_case(name));
    ROW_ID_NAMES.into_iter().find(is_unused)
}

/// The schema objects that may depend on row ids.
pub struct RowIdReferences {
    /// Applications join a virtual table, such as a full-text index, to any table by row id.
    has_virtual_table: bool,
    /// In lower case, the names in the views and triggers that mention a row id.
    names: HashSet<String>,
}

impl Connection {
    pub fn read_row_id_references(&mut self) -> Result<RowIdReferences> {
        let virtual_tables = "SELECT count(*) FROM sqlite_schema WHERE type = 'table' AND rootpage = 0";
        let has_virtual_table = self.query_count(virtual_tables)? > 0;
        let definitions = "SELECT sql FROM sqlite_schema WHERE type IN ('view', 'trigger')";
        let mut names = HashSet::new();
        for sql in self.query(definitions)?.into_iter().flatten().flatten() {
            let tokens = ddl_parser::tokenize_without_comments(&sql).unwrap_or_default();
            let mentioned: Vec<_> = tokens.iter().map(|token| token.to_unquoted().to_ascii_lowercase()).collect();
            if mentioned.iter().any(|name| ROW_ID_NAMES.contains(&name.as_str())) {
                names.extend(mentioned);
            }
        }
        Ok(RowIdReferences { has_virtual_table, names })
    }

    /// `None` for a table without an implicit row id, and for one whose row ids merely have gaps.
    pub fn find_row_id_usage(&mut self, table: &Table, references: &RowIdReferences) -> Result<Option<RowIdUsage>> {
        if !table.has_implicit_row_id() {
            return Ok(None);
        }
        let Some(row_id) = find_row_id_name(table) else { return Ok(None) };
        if references.has_virtual_table || references.names.contains(&table.name.name.to_ascii_lowercase()) {
            return Ok(Some(RowIdUsage::Referenced));
        }
        let is_sequential = match self.read_row_id_range(table, row_id)? {
            None => true,
            Some((1, max)) => {
                let row_count =
                    self.query_count(&format!("SELECT count(*) FROM {}", DIALECT.quote_name(&table.name)))?;
                max == row_count.into()
            }
            Some(_) => false,
        };
        Ok(is_sequential.then_some(RowIdUsage::Sequential))
    }

    /// The smallest and the largest row id; `None` for an empty table.
    pub fn read_row_id_range(&self, table: &Table, row_id: &str) -> Result<Option<(i128, i128)>> {
        let name = DIALECT.quote_name(&table.name);
        let sql = format!("SELECT (SELECT min({row_id}) FROM {name}), (SELECT max({row_id}) FROM {name})");
        let _trace = SqlTrace::start(&sql);
        let (min, max): (Option<i64>, Option<i64>) =
            self.db.query_row(&sql, [], |row| row.try_into()).map_err(classify_error)?;
        Ok(min.map(i128::from).zip(max.map(i128::from)))
    }
}

//! What all connections of an export know about its tables, so that each reads the object that was planned.
//!
//! A query names its table and columns, and `sp_rename` or `ALTER SCHEMA … TRANSFER` can give those names to others.

use std::collections::{HashMap, HashSet};

use super::{
    Connection, DIALECT,
    error::{LOCKS_RELEASED_MESSAGE, TABLE_CHANGED_MESSAGE},
    privileges::LoginPrivileges,
    system_views::{GroupedRows, SystemViewRow},
};
use crate::{engine::ReadRequest, schema::QualifiedName};

#[derive(Default)]
pub struct ReadPlan {
    /// Empty where no DDL can run, as in a database snapshot.
    pub tables: HashMap<QualifiedName, TableIdentity>,
    /// The `FROM` item of each table that a plain `SELECT` would not read completely.
    pub from_items: HashMap<QualifiedName, String>,
    /// Describes each default, check, formula and index filter whose SQL the login cannot read.
    pub hidden_definitions: HashMap<QualifiedName, Vec<String>>,
    /// As of the snapshot.
    pub privileges: Option<LoginPrivileges>,
}

pub struct TableIdentity {
    object_id: i64,
    schema_name: String,
    table_name: String,
    columns: Vec<(i64, String)>,
}

impl TableIdentity {
    /// `row` is from `sys.tables`, and `columns` from `sys.columns`, by table.
    pub fn new(row: &SystemViewRow, columns: &GroupedRows) -> Self {
        let columns = columns.iter_group(row.get_text("object_id"));
        Self {
            object_id: row.get_integer("object_id"),
            schema_name: row.get_text("schema_name").to_owned(),
            table_name: row.get_text("name").to_owned(),
            columns: columns
                .map(|column| (column.get_integer("column_id"), column.get_text("name").to_owned()))
                .collect(),
        }
    }

    /// Uses only metadata functions, since anyone's DDL can fail a catalog query in a SNAPSHOT transaction.
    fn build_check(&self, request: &ReadRequest) -> String {
        let id = self.object_id;
        let requested_names: HashSet<_> = request.columns.iter().map(|column| &column.name).collect();
        // A derived table may use any column.
        let columns =
            self.columns.iter().filter(|(_, name)| request.segment.from.is_some() || requested_names.contains(name));
        let mut conditions = vec![
            format!("OBJECT_SCHEMA_NAME({id}) = {}", DIALECT.format_text_literal(&self.schema_name)),
            format!("OBJECT_NAME({id}) = {}", DIALECT.format_text_literal(&self.table_name)),
        ];
        conditions.extend(
            columns.map(|(column_id, name)| {
                format!("COL_NAME({id}, {column_id}) = {}", DIALECT.format_text_literal(name))
            }),
        );
        build_assertion(&conditions.join(" AND "), TABLE_CHANGED_MESSAGE)
    }
}

impl Connection {
    /// Adds the checks to `select`. DDL waits for a running statement, so a check on each side covers all of it.
    pub fn add_read_checks(&self, select: String, request: &ReadRequest) -> String {
        if let Some(test) = &self.lock_holder_test {
            return format!("{select};\n{}", build_assertion(&format!("{test} = 0"), LOCKS_RELEASED_MESSAGE));
        }
        let Some(table) = self.read_plan.tables.get(&request.table.name) else { return select };
        let check = table.build_check(request);
        format!("{check};\n{select};\n{check}")
    }
}

/// Raises `message` if `condition` is false or NULL.
fn build_assertion(condition: &str, message: &str) -> String {
    format!(
        "IF CASE WHEN {condition} THEN 1 ELSE 0 END = 0 RAISERROR ({}, 16, 1)",
        DIALECT.format_text_literal(message)
    )
}

//! Verifies that the names that an export reads still resolve to the objects that it planned.
//!
//! The server resolves names in its current catalog, whatever the snapshot. A table's lock stops most DDL, but
//! neither the renaming of its schema nor ATTACH PARTITION.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Error, Result};
use serde::Deserialize;

use super::{Connection, DIALECT, catalog::USER_RELATION};
use crate::{
    engine::{ReadRequest, Session},
    error::{DatabaseError, ensure, error},
    schema::{QualifiedName, TableSelection},
    sql::tokenizer,
};

/// A failed assertion reads a parameter with this name, which no server has.
const ASSERTION_MARKER: &str = "ibb_schema_was_renamed";

/// `pg_inherits` is read in the snapshot, which `pg_partition_tree` would ignore.
const TABLES: &str = "SELECT c.oid::bigint, nspname AS schema, relname AS name, row_security_active(c.oid) AS is_filtered,
    has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AS is_allowed,
    pg_is_in_recovery() AND (relpersistence = 'u' AND relkind = 'r' OR relkind = 'p' AND EXISTS (
        SELECT FROM pg_class p WHERE p.relpersistence = 'u' AND p.relkind = 'r' AND pg_partition_root(p.oid) = c.oid)) AS is_unavailable,
    CASE WHEN relkind = 'p' THEN ARRAY(WITH RECURSIVE tree (oid) AS (SELECT c.oid UNION ALL SELECT inhrelid FROM pg_inherits, tree WHERE inhparent = tree.oid)
        SELECT oid::bigint FROM tree ORDER BY 1) END AS members,
    CASE WHEN {with_columns} THEN ARRAY(SELECT concat_ws(' ', attnum, atttypid, atttypmod, attname) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum) ELSE '{}' END AS columns
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p') AND NOT relispartition AND {condition}";

/// `is_renamed` compares the snapshot with the current catalog.
const SCHEMAS: &str = "SELECT nspname AS name, oid::bigint, oid::regnamespace::text NOT IN (quote_ident(nspname), oid::text) AS is_renamed
    FROM pg_namespace WHERE nspname !~ '^pg_'";

/// One table in the load order of a dry run.
#[derive(Deserialize, PartialEq)]
pub struct PlannedTable {
    pub oid: u32,
    /// The table's name.
    #[serde(flatten)]
    pub name: QualifiedName,
    pub is_allowed: bool,
    pub is_filtered: bool,
    /// It is unlogged, and the server is a standby.
    pub is_unavailable: bool,
    /// For a partitioned table, its own oid and those of all its partitions.
    members: Option<Vec<u32>>,
    /// The number, type and name of each column. Empty if the table stays locked.
    columns: Vec<String>,
}

#[derive(Deserialize)]
struct PlannedSchema {
    name: String,
    oid: u32,
    is_renamed: bool,
}

pub struct PlannedObjects {
    pub tables: BTreeMap<QualifiedName, PlannedTable>,
    schemas: BTreeMap<String, PlannedSchema>,
    search_path: Vec<String>,
    /// The tables are locked for the whole export, not just for each read.
    stays_locked: bool,
}

impl PlannedObjects {
    pub fn read(connection: &mut Connection, selection: &TableSelection, stays_locked: bool) -> Result<Self> {
        let [tables, schemas] = connection.query_catalog([&build_tables_sql(USER_RELATION, !stays_locked), SCHEMAS])?;
        let tables = tables.parse::<PlannedTable>()?.into_iter().filter(|table| selection.contains(&table.name));
        let search_path = connection.query("SELECT pg_catalog.unnest(pg_catalog.current_schemas(false))")?;
        Ok(Self {
            tables: tables.map(|table| (table.name.clone(), table)).collect(),
            schemas: schemas
                .parse::<PlannedSchema>()?
                .into_iter()
                .map(|schema| (schema.name.clone(), schema))
                .collect(),
            search_path: search_path.into_iter().flatten().flatten().collect(),
            stays_locked,
        })
    }

    /// Schemas may have been added or dropped, but none renamed.
    pub fn is_unchanged_in(&self, later: &Self) -> bool {
        let is_same_schema = |schema: &PlannedSchema| {
            later.schemas.get(&schema.name).is_none_or(|later| later.oid == schema.oid && !later.is_renamed)
        };
        self.tables == later.tables && self.schemas.values().all(is_same_schema)
    }

    /// A predicate that excludes partitions attached to `table` after the snapshot, where they are separate tables.
    pub fn build_partition_filter(&self, table: &QualifiedName) -> Option<String> {
        if !self.stays_locked {
            return None;
        }
        let members = self.tables.get(table)?.members.as_ref()?;
        let oids: Vec<_> = members.iter().map(u32::to_string).collect();
        Some(format!("tableoid = ANY ('{{{}}}'::pg_catalog.oid[])", oids.join(",")))
    }

    /// A condition that is constant true, and raises an error if a schema that `request` may name has been replaced.
    pub fn build_name_assertion(&self, request: &ReadRequest) -> String {
        let mut names: BTreeSet<_> = request.table.name.schema.iter().cloned().collect();
        for sql in request.segment.from.as_deref().into_iter().chain(request.filter) {
            for [name, dot] in
                tokenizer::tokenize(sql, DIALECT.get_lexical_syntax()).unwrap_or_default().array_windows()
            {
                if name.is_name() && dot.is_keyword_or_symbol(".") {
                    names.extend([name.to_unquoted(), name.text.to_ascii_lowercase()]);
                }
            }
            names.extend(self.search_path.iter().cloned());
        }
        let build_comparison = |schema: &PlannedSchema| {
            let name = DIALECT.format_text_literal(&DIALECT.quote_identifier(&schema.name));
            format!("{name}::pg_catalog.regnamespace = '{}'::pg_catalog.oid AND ", schema.oid)
        };
        let comparisons: String =
            names.iter().filter_map(|name| self.schemas.get(name)).map(build_comparison).collect();
        format!(
            "CASE WHEN {comparisons}true THEN true ELSE pg_catalog.current_setting('{ASSERTION_MARKER}') IS NULL END"
        )
    }
}

fn build_tables_sql(condition: &str, with_columns: bool) -> String {
    TABLES.replace("{with_columns}", &with_columns.to_string()).replace("{condition}", condition)
}

pub fn explain_assertion_failure(error: Error) -> Error {
    if error
        .downcast_ref::<DatabaseError>()
        .is_some_and(|database_error| database_error.message.contains(ASSERTION_MARKER))
    {
        return error!(
            ConcurrentChange,
            "a schema was renamed during the export, so the name now resolves to another table";
            hint = "run the export again"
        );
    }
    error
}

/// In an export without a snapshot, locks the tables of `requests` until [`release_read_locks`], and checks that
/// they are the planned ones.
pub fn lock_for_reading(connection: &mut Connection, requests: &[&ReadRequest]) -> Result<()> {
    let Some(planned) = connection.planned_objects.clone().filter(|planned| !planned.stays_locked) else {
        return Ok(());
    };
    release_read_locks(connection)?;
    let tables: Vec<_> = requests.iter().filter_map(|request| planned.tables.get(&request.table.name)).collect();
    if tables.is_empty() {
        return Ok(());
    }
    let names: Vec<_> = tables.iter().map(|table| DIALECT.quote_name(&table.name)).collect();
    connection.has_read_locks = true;
    connection.execute(&format!("BEGIN; LOCK TABLE {} IN ACCESS SHARE MODE", names.join(", ")))?;
    let oids: Vec<_> = tables.iter().map(|table| table.oid.to_string()).collect();
    let [current] = connection.query_catalog([&build_tables_sql(&format!("c.oid IN ({})", oids.join(", ")), true)])?;
    let current: Vec<PlannedTable> = current.parse()?;
    for table in tables {
        // An added column does not affect the columns that are read.
        let is_same = |current: &PlannedTable| {
            current.oid == table.oid
                && current.name == table.name
                && current.members == table.members
                && current.columns.starts_with(&table.columns)
        };
        ensure!(
                    current.iter().any(is_same),
        ConcurrentChange,
        "{} was renamed or replaced, or its columns or partitions changed, during the export",
        table.name;
        hint = "run the export again";
        table = table.name
                );
    }
    Ok(())
}

pub fn release_read_locks(connection: &mut Connection) -> Result<()> {
    if std::mem::take(&mut connection.has_read_locks) {
        connection.execute("COMMIT")?;
    }
    Ok(())
}

//! Reads SQLite's catalog.

use std::collections::HashMap;

use anyhow::{Context, Result};
use rusqlite::Row;

use super::{
    Connection, DIALECT, ddl_parser,
    error::classify_error,
    properties::{AUTOINCREMENT, SQL, WITHOUT_ROWID},
    row_ids::find_row_id_name,
    types,
};
use crate::{
    engine::Session,
    error::{Classify, ErrorKind},
    runtime::SqlTrace,
    schema::{
        Catalog, Column, ForeignKey, Generated, Identity, IdentityKind, Index, IndexKeyColumn, IndexKind, LogicalType,
        QualifiedName, ReferentialAction, SchemaObjectRef, SequenceState, Table, is_reserved_name,
    },
};

impl Connection {
    fn query_rows<T>(
        &self,
        sql: &str,
        argument: Option<&str>,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let _trace = SqlTrace::start(sql);
        let mut statement = self.db.prepare_cached(sql).map_err(classify_error)?;
        statement
            .query_map(rusqlite::params_from_iter(argument), read)
            .and_then(Iterator::collect)
            .map_err(classify_error)
    }

    /// Lists the table, name and definition of each trigger, in creation order.
    pub fn list_trigger_definitions(&self) -> Result<Vec<(String, String, String)>> {
        self.query_rows("SELECT tbl_name, name, sql FROM sqlite_schema WHERE type = 'trigger'", None, |row| {
            row.try_into()
        })
    }
}

pub fn read(connection: &mut Connection) -> Result<Catalog> {
    let definitions: HashMap<String, String> = connection
        .query_rows(
            "SELECT name, sql FROM sqlite_schema WHERE type IN ('table', 'index') AND sql NOT NULL",
            None,
            |row| row.try_into(),
        )?
        .into_iter()
        .collect();
    let entries: Vec<(String, String, bool, bool)> = connection.query_rows(
        r"SELECT name, type, wr, strict FROM pragma_table_list WHERE schema = 'main' AND name NOT LIKE 'sqlite\_%' ESCAPE '\' ORDER BY name",
        None,
        |row| row.try_into(),
    )?;
    let sequences = read_sequences(connection, &definitions)?;
    let mut catalog = Catalog::default();
    for (name, kind, without_rowid, strict) in entries.into_iter().filter(|(name, ..)| !is_reserved_name(name)) {
        match kind.as_str() {
            "table" => catalog.tables.push(
                read_table(connection, &name, without_rowid, strict, &definitions, &sequences)
                    .with_context(|| format!("table {name}"))?,
            ),
            "view" => catalog.unexported_objects.push(SchemaObjectRef { kind, name }),
            "virtual" => catalog.unexported_objects.push(SchemaObjectRef { kind: "virtual table".to_owned(), name }),
            _ => {}
        }
    }
    let triggers = connection.list_trigger_definitions()?.into_iter();
    catalog.unexported_objects.extend(
        triggers
            .map(|(table, name, _)| SchemaObjectRef { kind: "trigger".to_owned(), name: format!("{name} on {table}") }),
    );
    resolve_references(&mut catalog.tables);
    Ok(catalog)
}

/// The last value of each AUTOINCREMENT column, by table. `sqlite_sequence` has no index to look one up by.
fn read_sequences(connection: &Connection, definitions: &HashMap<String, String>) -> Result<HashMap<String, i64>> {
    if !definitions.contains_key("sqlite_sequence") {
        return Ok(HashMap::new());
    }
    let sql = "SELECT name, coalesce(max(CAST(seq AS INTEGER)), 0) FROM sqlite_sequence WHERE typeof(name) = 'text' GROUP BY name";
    Ok(connection.query_rows(sql, None, |row| row.try_into())?.into_iter().collect())
}

fn read_table(
    connection: &mut Connection,
    name: &str,
    without_rowid: bool,
    strict: bool,
    definitions: &HashMap<String, String>,
    sequences: &HashMap<String, i64>,
) -> Result<Table> {
    let mut table = Table { name: QualifiedName::without_schema(name), ..Table::default() };
    let mut key: Vec<(u32, String)> = Vec::new();
    table.columns = connection.query_rows(
        r#"SELECT name, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(?, 'main')"#,
        Some(name),
        |row| {
            let (name, native_type, not_null, default, key_position, hidden): (
                String,
                String,
                bool,
                Option<String>,
                u32,
                u8,
            ) = row.try_into()?;
            if key_position > 0 {
                key.push((key_position, name.clone()));
            }
            let generated = match hidden {
                2 => Some(Generated::Virtual(String::new())),
                3 => Some(Generated::Stored(String::new())),
                _ => None,
            };
            Ok(Column { name, native_type, nullable: !not_null, default, generated, ..Column::default() })
        },
    )?;
    key.sort();
    table.indexes = read_indexes(connection, name, definitions)?;
    table.foreign_keys = read_foreign_keys(connection, name)?;
    let sql = definitions.get(name).context_as(ErrorKind::NotFound, "sqlite_schema has no definition of the table")?;
    let autoincrement = ddl_parser::parse_table_definition(&mut table, sql)?;
    table.native.insert(SQL.to_owned(), sql.clone());
    if without_rowid {
        table.native.insert(WITHOUT_ROWID.to_owned(), String::new());
    }

    // A primary key with no index of its own is the row id.
    let row_id = if table.find_primary_key().is_none() { key.first().map(|(_, column)| column.clone()) } else { None };
    if row_id.is_none()
        && let Some(row_id_name) = find_row_id_name(&table)
    {
        table.set_row_id_name(row_id_name);
    }
    for column in &mut table.columns {
        types::resolve_column_type(column, strict || row_id.as_ref() == Some(&column.name));
    }
    if let Some(column) = table.columns.iter_mut().find(|column| row_id.as_ref() == Some(&column.name)) {
        let max_id = format!(
            "SELECT max(0, coalesce(max({}), 0)) FROM {}",
            DIALECT.quote_identifier(&column.name),
            DIALECT.quote_identifier(name)
        );
        let mut last_value = i128::from(connection.query_count(&max_id)?);
        if autoincrement {
            last_value = last_value.max(sequences.get(name).copied().unwrap_or(0).into());
            column.native.insert(AUTOINCREMENT.to_owned(), String::new());
        }
        let sequence_state = SequenceState { next: Some(last_value + 1), ..SequenceState::default() };
        column.nullable = false;
        column.logical_type = LogicalType::INT64;
        column.identity = Some(Identity { kind: IdentityKind::ByDefault, sequence_state, sequence: None });
        table.indexes.insert(0, Index::from_columns(format!("{name}_pkey"), IndexKind::Primary, &[&column.name]));
    }
    // Spare capacity adds up over thousands of tables.
    table.columns.shrink_to_fit();
    table.indexes.shrink_to_fit();
    Ok(table)
}

fn read_indexes(connection: &Connection, table: &str, definitions: &HashMap<String, String>) -> Result<Vec<Index>> {
    let entries: Vec<(String, bool, String)> = connection.query_rows(
        r#"SELECT name, "unique", origin FROM pragma_index_list(?, 'main') ORDER BY seq DESC"#,
        Some(table),
        |row| row.try_into(),
    )?;
    let mut indexes = Vec::new();
    for (name, unique, origin) in entries {
        let parts = connection.query_rows(
            r#"SELECT name, "desc" FROM pragma_index_xinfo(?, 'main') WHERE key"#,
            Some(&name),
            |row| {
                let (column, descending): (Option<String>, bool) = row.try_into()?;
                Ok(IndexKeyColumn { expression: column.is_none(), column: column.unwrap_or_default(), descending })
            },
        )?;
        let columns = parts.iter().map(|part| part.column.as_str()).collect::<Vec<_>>().join("_");
        let (kind, name) = match origin.as_str() {
            "pk" => (IndexKind::Primary, format!("{table}_pkey")),
            "u" => (IndexKind::UniqueConstraint, format!("{table}_{columns}_key")),
            _ => (if unique { IndexKind::Unique } else { IndexKind::NonUnique }, name),
        };
        let mut index = Index { name, kind, key_columns: parts, ..Index::default() };
        if !index.is_constraint()
            && let Some(sql) = definitions.get(&index.name)
        {
            ddl_parser::parse_index_definition(&mut index, sql)?;
            index.native.insert(SQL.to_owned(), sql.clone());
        }
        indexes.push(index);
    }
    Ok(indexes)
}

/// Returns the foreign keys in declaration order, which is descending `id` order.
fn read_foreign_keys(connection: &Connection, table: &str) -> Result<Vec<ForeignKey>> {
    let sql = r#"SELECT seq, "table", "from", "to", on_update, on_delete FROM pragma_foreign_key_list(?, 'main') ORDER BY id DESC, seq"#;
    let mut keys: Vec<ForeignKey> = Vec::new();
    connection.query_rows(sql, Some(table), |row| {
        let (column_position, parent, column, parent_column, on_update, on_delete): (
            u32,
            String,
            String,
            Option<String>,
            String,
            String,
        ) = row.try_into()?;
        if column_position == 0 {
            keys.push(ForeignKey {
                name: format!("{table}_{column}_fkey"),
                parent: QualifiedName::without_schema(parent),
                on_update: ReferentialAction::from_sql(&on_update),
                on_delete: ReferentialAction::from_sql(&on_delete),
                ..ForeignKey::default()
            });
        }
        if let Some(key) = keys.last_mut() {
            key.columns.push(column);
            key.parent_columns.extend(parent_column);
        }
        Ok(())
    })?;
    Ok(keys)
}

/// Normalizes foreign keys, which may differ in case or omit the parent columns, and removes those without a parent.
fn resolve_references(tables: &mut [Table]) {
    let table_indexes: HashMap<_, _> = tables
        .iter()
        .enumerate()
        .map(|(table_index, table)| (table.name.name.to_ascii_lowercase(), table_index))
        .collect();
    for table_index in 0..tables.len() {
        let resolve = |key: &ForeignKey| {
            let parent = &tables[*table_indexes.get(&key.parent.name.to_ascii_lowercase())?];
            let resolve_column_name = |name: &String| {
                Some(parent.columns.iter().find(|column| column.name.eq_ignore_ascii_case(name))?.name.clone())
            };
            let parent_columns: Vec<_> = match key.parent_columns.as_slice() {
                [] => parent.find_primary_key()?.key_columns.iter().map(|part| part.column.clone()).collect(),
                named_columns => named_columns.iter().map(resolve_column_name).collect::<Option<_>>()?,
            };
            (parent_columns.len() == key.columns.len()).then(|| ForeignKey {
                parent: parent.name.clone(),
                parent_columns,
                ..key.clone()
            })
        };
        tables[table_index].foreign_keys = tables[table_index].foreign_keys.iter().filter_map(resolve).collect();
    }
}

//! SQLite as an import target. An import is one transaction, which also blocks every other writer.

use std::collections::HashMap;

use anyhow::Result;

use super::{
    Connection, DIALECT,
    cursor::SqliteCursor,
    ddl,
    properties::{AUTOINCREMENT, SQL},
    types::{self, Affinity},
};
use crate::{
    batch::Batch,
    engine::{
        self, BatchIterator, DdlPhase, DdlStep, LoadPreparationPlan, LoadPreparationRequest, LoadRequest, SequenceRef,
        Session, TableLoadSpec, Target, clauses,
    },
    error::bail,
    runtime::SqlTrace,
    schema::{Column, QualifiedName, Table, is_reserved_name},
    sql::tokenizer,
    value::Value,
};

/// Executing a statement costs more than inserting a row, so each statement inserts about this many values.
const VALUES_PER_INSERT: usize = 512;

/// Only a batch with a very large value exceeds this.
const MAX_GROUPED_BYTES: usize = 8 << 20;

impl Target for Connection {
    fn begin(&mut self) -> Result<()> {
        self.execute("BEGIN IMMEDIATE").map(drop)
    }

    fn commit(&mut self) -> Result<()> {
        self.refresh_statistics()?;
        self.execute("COMMIT").map(drop)
    }

    fn rollback(&mut self) -> Result<()> {
        self.tables_to_analyze.clear();
        if self.db.is_autocommit() { Ok(()) } else { self.execute("ROLLBACK").map(drop) }
    }

    fn try_advisory_lock(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn lock_table(&mut self, _: &QualifiedName) -> Result<()> {
        Ok(())
    }

    /// This connection never enforces foreign keys, so that emptying a table cannot cascade. The import checks for
    /// orphaned rows instead.
    fn plan_load_preparation(&mut self, request: &LoadPreparationRequest) -> Result<LoadPreparationPlan> {
        let mut preparation_plan = LoadPreparationPlan::default();
        let mut triggers: HashMap<String, Vec<(String, String)>> = HashMap::new();
        let existing_triggers = self.list_trigger_definitions()?;
        if !request.fire_triggers {
            for (table, name, sql) in existing_triggers {
                triggers.entry(table.to_ascii_lowercase()).or_default().push((name, sql));
            }
        }
        for load_spec in &request.tables {
            let table = load_spec.table;
            let mut recreate = |phase, kind: &str, name: &str, sql: &str| {
                let disable_sql = vec![format!("DROP {kind} main.{}", DIALECT.quote_identifier(name))];
                preparation_plan.steps.push(DdlStep::new(
                    phase,
                    &table.name,
                    format!("{kind} {name}"),
                    disable_sql,
                    vec![sql.to_owned()],
                ));
            };
            for (name, sql) in triggers.get(&table.name.name.to_ascii_lowercase()).into_iter().flatten() {
                recreate(DdlPhase::Trigger, "trigger", name, sql);
            }
            if request.rebuild && load_spec.rebuild_indexes {
                for index in &table.indexes {
                    if let Some(sql) = index.native.get(SQL) {
                        recreate(DdlPhase::Index, "index", &index.name, sql);
                    }
                }
            }
            if load_spec.has_rows_to_delete {
                let row_filter = load_spec.build_where_clause();
                preparation_plan
                    .delete_sql
                    .insert(0, format!("DELETE FROM {}{row_filter}", DIALECT.quote_name(&table.name)));
            }
        }
        let virtual_tables = "SELECT name, sql FROM sqlite_schema WHERE sql LIKE 'CREATE VIRTUAL TABLE%USING%fts%'";
        for row in self.query(virtual_tables)? {
            let [Some(name), Some(sql)] = &row[..] else { continue };
            let tokens = tokenizer::tokenize(sql, true)?;
            let content = tokens
                .windows(3)
                .find(|option_tokens| {
                    option_tokens[0].is_keyword_or_symbol("content") && option_tokens[1].is_keyword_or_symbol("=")
                })
                .map(|option_tokens| option_tokens[2].to_unquoted());
            let is_content = |load_spec: &&TableLoadSpec| {
                content.as_ref().is_some_and(|content| content.eq_ignore_ascii_case(&load_spec.table.name.name))
            };
            // An external-content full-text index refers to the rows of another table by row id.
            if let Some(load_spec) = request.tables.iter().find(is_content) {
                let restore_sql =
                    vec![format!("INSERT INTO {0} ({0}) VALUES ('rebuild')", DIALECT.quote_identifier(name))];
                preparation_plan.steps.push(DdlStep::new(
                    DdlPhase::Trigger,
                    &load_spec.table.name,
                    format!("full-text index {name}"),
                    vec![],
                    restore_sql,
                ));
            }
        }
        Ok(preparation_plan)
    }

    fn load_rows(&mut self, load: &LoadRequest, batches: BatchIterator) -> Result<u64> {
        // OR ABORT overrides a table's own ON CONFLICT clause, which could silently discard rows.
        let insert_prefix = format!("INSERT OR ABORT INTO {}", DIALECT.quote_name(&load.table.name));
        let insert = |rows: usize| match load.columns.len() {
            0 => format!("{insert_prefix} DEFAULT VALUES"),
            column_count => {
                let row = format!("({})", vec!["?"; column_count].join(","));
                format!(
                    "{insert_prefix} ({}) VALUES {}",
                    clauses::quote_column_names(DIALECT, load.columns),
                    vec![row; rows].join(",")
                )
            }
        };
        let rows_per_insert = VALUES_PER_INSERT.checked_div(load.columns.len()).unwrap_or(1).max(1);
        let affinities: Vec<_> =
            load.columns.iter().map(|column| Affinity::from_declared_type(&column.native_type)).collect();
        let mut loaded_row_count = 0;
        let mut text_buffer = String::new();
        let mut statements = [None, None];
        // One event covers every execution of the prepared statements.
        let _trace = SqlTrace::start(&insert(1));
        for batch in batches {
            let batch = batch?;
            // A statement with several rows copies their values once more.
            let grouped_row_count = if batch.get_size_bytes() > MAX_GROUPED_BYTES {
                0
            } else {
                batch.row_count - batch.row_count % rows_per_insert
            };
            let row_ranges = [(0..grouped_row_count, rows_per_insert), (grouped_row_count..batch.row_count, 1)];
            for ((rows, statement_row_count), prepared) in row_ranges.into_iter().zip(&mut statements) {
                for first_row_index in rows.step_by(statement_row_count) {
                    let statement = match prepared {
                        Some(statement) => statement,
                        None => prepared.insert(SqliteCursor::prepare(&self.db, &insert(statement_row_count))?),
                    };
                    loaded_row_count += insert_rows(
                        statement,
                        &batch,
                        first_row_index..first_row_index + statement_row_count,
                        &affinities,
                        load.columns,
                        &mut text_buffer,
                    )?;
                }
            }
        }
        Ok(loaded_row_count)
    }

    fn create_temp_table(&mut self, columns: &[Column]) -> Result<Table> {
        self.temp_table_count += 1;
        let name = engine::build_internal_table_name(None, &format!("scratch_{}", self.temp_table_count));
        // Outside a STRICT table, the type ANY would turn '007' into 7.
        let as_stored = |column: &Column| Column {
            native_type: column.native_type.to_uppercase().replace("ANY", "BLOB"),
            ..column.clone()
        };
        let definitions: Vec<_> =
            columns.iter().map(|column| ddl::format_column_declaration(&as_stored(column))).collect();
        self.execute(&format!("CREATE TEMP TABLE {} ({})", DIALECT.quote_name(&name), definitions.join(", ")))?;
        Ok(Table { name, columns: columns.to_vec(), ..Table::default() })
    }

    /// Without AUTOINCREMENT there is nothing to reseed: the next row id is the maximum plus 1.
    fn build_reseed_sql(&mut self, sequence: SequenceRef, next_value: i128) -> Result<Vec<String>> {
        let SequenceRef::Identity(table, column) = sequence else { return Ok(Vec::new()) };
        if !column.native.contains_key(AUTOINCREMENT) {
            return Ok(Vec::new());
        }
        let name = DIALECT.format_text_literal(&table.name.name);
        let last_value = next_value.saturating_sub(1).clamp(0, i64::MAX.into());
        let mut statements = vec![format!("DELETE FROM sqlite_sequence WHERE name = {name}")];
        if last_value > 0 {
            statements.push(format!("INSERT INTO sqlite_sequence (name, seq) VALUES ({name}, {last_value})"));
        }
        Ok(statements)
    }

    /// A temporary table is analyzed immediately, and the user's tables together when the transaction commits.
    fn build_analyze_sql(&mut self, table: &Table) -> Result<Vec<String>> {
        if is_reserved_name(&table.name.name) {
            return self.build_temp_table_analyze_sql(&table.name);
        }
        self.tables_to_analyze.push(table.name.name.clone());
        Ok(Vec::new())
    }
}

/// Binds every parameter of `statement`, which inserts as many rows as `rows` has, and runs it.
#[expect(unsafe_code, reason = "binds values without copying them")]
fn insert_rows(
    statement: &mut SqliteCursor,
    batch: &Batch,
    rows: std::ops::Range<usize>,
    affinities: &[Affinity],
    columns: &[Column],
    text_buffer: &mut String,
) -> Result<u64> {
    for (column_index, (cells, &affinity)) in batch.columns.iter().zip(affinities).enumerate() {
        for (row_offset, row) in rows.clone().enumerate() {
            let value = cells.get(row);
            let is_in_batch = matches!(value, Value::Text(_) | Value::RawText(_) | Value::Bytes(_));
            let Some(stored) = types::encode_value(value, affinity, text_buffer) else {
                let column_name = &columns[column_index].name;
                bail!(LossyConversion, "SQLite cannot store {} in column {column_name}", value.format_excerpt(); column = column_name)
            };
            // SAFETY: `store` passes text and bytes through, so they borrow from `batch`, which outlives the
            // execution below. Each execution binds all parameters first.
            unsafe { statement.bind_parameter(row_offset * affinities.len() + column_index, stored, is_in_batch)? };
        }
    }
    statement.execute()
}

//! The triggers, locks and table ids that the incremental import modes need from an engine.

use std::collections::HashMap;

use anyhow::Result;

use super::{DdlStep, TextRows};
use crate::schema::{QualifiedName, Table};

/// An enabled trigger or rewrite rule.
#[derive(Clone, Debug)]
pub struct Trigger {
    /// The table, also for a trigger on one of its partitions.
    pub table: QualifiedName,
    /// `trigger NAME`, as in the step that `plan_load_preparation` returns for it, or `rule NAME`.
    pub description: String,
    pub fires_on_insert: bool,
    /// Disables it, if `plan_load_preparation` returns no step for it.
    pub step: Option<DdlStep>,
}

impl Trigger {
    pub fn new(table: &QualifiedName, name: &str, fires_on_insert: bool) -> Self {
        Self { table: table.clone(), description: format!("trigger {name}"), fires_on_insert, step: None }
    }
}

pub trait TriggerControl {
    /// The user's triggers and rules that an `INSERT`, `UPDATE` or `DELETE` on `tables` fires in this session.
    fn list_triggers(&mut self, tables: &[&Table]) -> Result<Vec<Trigger>>;

    /// Runs the constraint checks and triggers that are waiting for the commit.
    fn run_deferred_triggers(&mut self) -> Result<()> {
        Ok(())
    }

    /// One statement that runs all of `statements` and checks foreign keys only at its end, if the engine has that.
    fn combine_statements(&self, _statements: &[String]) -> Option<String> {
        None
    }

    /// Blocks DDL on `tables` until the transaction ends, without blocking their writers.
    fn lock_definitions(&mut self, tables: &[&Table]) -> Result<()>;

    /// Waits for and then blocks the writers of `tables`, which reference tables that this transaction has locked.
    /// Does nothing where such a writer keeps a lock on the referenced table until it commits.
    fn lock_referencing_tables(&mut self, _tables: &[&Table]) -> Result<()> {
        Ok(())
    }

    /// For each table, a value that changes when it is dropped and created again, or, where possible, loses a column.
    fn list_table_ids(&mut self) -> Result<HashMap<QualifiedName, String>>;
}

/// Each of `rows` has a schema, a table name and an id.
pub(crate) fn collect_table_ids(rows: TextRows) -> HashMap<QualifiedName, String> {
    let parse_row = |row: Vec<Option<String>>| {
        let [schema, name, id] = row.try_into().ok()?;
        Some((QualifiedName { schema, name: name? }, id?))
    };
    rows.into_iter().filter_map(parse_row).collect()
}

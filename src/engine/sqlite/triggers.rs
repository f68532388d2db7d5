//! SQLite's triggers and table ids. The import's transaction is its only lock.

use std::collections::HashMap;

use anyhow::Result;

use super::Connection;
use crate::{
    engine::{
        Session,
        triggers::{Trigger, TriggerControl, collect_table_ids},
    },
    schema::{QualifiedName, Table},
    sql::tokenizer,
};

impl TriggerControl for Connection {
    fn list_triggers(&mut self, tables: &[&Table]) -> Result<Vec<Trigger>> {
        let names: HashMap<_, _> =
            tables.iter().map(|table| (table.name.name.to_ascii_lowercase(), &table.name)).collect();
        let mut triggers = Vec::new();
        for (table, name, sql) in self.list_trigger_definitions()? {
            let Some(table) = names.get(&table.to_ascii_lowercase()) else { continue };
            // These keywords are reserved, so the first one is the trigger's event.
            let tokens = tokenizer::tokenize(&sql, true).unwrap_or_default();
            let event = tokens
                .iter()
                .find(|token| ["insert", "update", "delete"].iter().any(|word| token.is_keyword_or_symbol(word)));
            triggers.push(Trigger::new(table, &name, event.is_none_or(|event| event.is_keyword_or_symbol("insert"))));
        }
        Ok(triggers)
    }

    fn lock_definitions(&mut self, _: &[&Table]) -> Result<()> {
        Ok(())
    }

    fn list_table_ids(&mut self) -> Result<HashMap<QualifiedName, String>> {
        let sql = "SELECT NULL, name, rowid || ':' || rootpage FROM main.sqlite_schema WHERE type = 'table'";
        self.query(sql).map(collect_table_ids)
    }
}

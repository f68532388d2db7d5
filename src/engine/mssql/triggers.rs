//! SQL Server's triggers, locks and table ids.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::{Connection, DIALECT};
use crate::{
    engine::{
        Session,
        triggers::{Trigger, TriggerControl, collect_table_ids},
    },
    schema::{QualifiedName, Table, is_reserved_name},
};

const TRIGGERS: &str = "SELECT s.name, t.name, g.name, OBJECTPROPERTY(g.object_id, 'ExecIsInsertTrigger')
    FROM sys.triggers g JOIN sys.tables t ON t.object_id = g.parent_id JOIN sys.schemas s ON s.schema_id = t.schema_id
    WHERE g.is_disabled = 0 AND g.is_ms_shipped = 0 ORDER BY s.name, t.name, g.name";

const TABLE_IDS: &str = "SELECT s.name, t.name, CAST(t.object_id AS varchar(11)) FROM sys.tables t JOIN sys.schemas s ON s.schema_id = t.schema_id";

impl Connection {
    fn lock_with_hints(&mut self, tables: &[&Table], hints: &str) -> Result<()> {
        for table in tables {
            self.execute(&format!("SELECT TOP (1) 1 FROM {} WITH ({hints})", DIALECT.quote_name(&table.name)))?;
        }
        Ok(())
    }
}

impl TriggerControl for Connection {
    fn list_triggers(&mut self, tables: &[&Table]) -> Result<Vec<Trigger>> {
        let names: HashSet<_> = tables.iter().map(|table| &table.name).collect();
        let mut triggers = Vec::new();
        for row in self.query(TRIGGERS)? {
            let [Some(schema), Some(table), Some(name), is_insert_trigger] = &row[..] else { continue };
            let table = QualifiedName::new(schema, table);
            if names.contains(&table) && !is_reserved_name(name) {
                triggers.push(Trigger::new(&table, name, is_insert_trigger.as_deref() != Some("0")));
            }
        }
        Ok(triggers)
    }

    /// An update lock on one row holds an intent lock on its table, which conflicts with a schema modification lock.
    fn lock_definitions(&mut self, tables: &[&Table]) -> Result<()> {
        self.lock_with_hints(tables, "UPDLOCK")
    }

    /// With row versioning, a query would miss an uncommitted child row that a cascade then deletes.
    fn lock_referencing_tables(&mut self, tables: &[&Table]) -> Result<()> {
        self.lock_with_hints(tables, "TABLOCK, HOLDLOCK")
    }

    fn list_table_ids(&mut self) -> Result<HashMap<QualifiedName, String>> {
        self.query(TABLE_IDS).map(collect_table_ids)
    }
}

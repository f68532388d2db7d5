//! Oracle's triggers, locks and table ids.

use std::collections::HashMap;

use anyhow::Result;

use super::{Connection, load_preparation};
use crate::{
    engine::{
        Session,
        triggers::{Trigger, TriggerControl, collect_table_ids},
    },
    schema::{QualifiedName, Table, is_reserved_name},
};

impl TriggerControl for Connection {
    fn list_triggers(&mut self, tables: &[&Table]) -> Result<Vec<Trigger>> {
        let records = self.query_records(&format!(
            "SELECT trigger_name, triggering_event, table_owner, table_name FROM all_triggers \
             WHERE table_owner {} AND status = 'ENABLED' ORDER BY trigger_name",
            self.format_schema_filter()
        ))?;
        let records = records.group_by_name("table_owner", "table_name");
        let mut triggers = Vec::new();
        for table in tables {
            for record in records.get(&table.name).into_iter().flatten() {
                let name = record.get_text("trigger_name");
                let fires_on_insert = record.get_text("triggering_event").contains("INSERT");
                if !is_reserved_name(name) {
                    triggers.push(Trigger::new(&table.name, name, fires_on_insert));
                }
            }
        }
        Ok(triggers)
    }

    fn lock_definitions(&mut self, tables: &[&Table]) -> Result<()> {
        let timeout_seconds = self.get_lock_timeout_seconds();
        let statements =
            tables.iter().map(|table| load_preparation::build_lock_sql(&table.name, "ROW EXCLUSIVE", timeout_seconds));
        self.execute_all(&Vec::from_iter(statements))
    }

    fn list_table_ids(&mut self) -> Result<HashMap<QualifiedName, String>> {
        let sql = format!(
            "SELECT owner, object_name, object_id FROM all_objects WHERE object_type = 'TABLE' AND owner {}",
            self.format_schema_filter()
        );
        self.query(&sql).map(collect_table_ids)
    }
}

//! PostgreSQL's triggers, rules, locks and table ids.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde::Deserialize;

use super::{Connection, DIALECT, from_item::build_from_item};
use crate::{
    engine::{
        DdlPhase, DdlStep, Session,
        triggers::{Trigger, TriggerControl, collect_table_ids},
    },
    schema::{QualifiedName, Table, is_reserved_name},
};

/// Constraint-enforcing triggers have `tgconstrindid`. A partition's rules do not apply to statements on its root.
const TRIGGERS: &str = "SELECT json_build_object('schema', nspname, 'name', relname) AS table, t.name, is_rule, mode, fires_on_insert
    FROM (SELECT coalesce(pg_partition_root(tgrelid), tgrelid) AS root, tgname AS name, false AS is_rule, tgenabled AS mode,
            tgtype & 4 <> 0 AS fires_on_insert FROM pg_trigger WHERE tgconstrindid = 0 AND tgtype & 28 <> 0
        UNION SELECT ev_class, rulename, true, ev_enabled, ev_type = '3' FROM pg_rewrite WHERE ev_type <> '1') t
    JOIN pg_class c ON c.oid = root JOIN pg_namespace n ON n.oid = relnamespace
    WHERE mode::text IN ('A', CASE current_setting('session_replication_role') WHEN 'replica' THEN 'R' ELSE 'O' END)
    ORDER BY nspname, relname, t.name";

const TABLE_IDS: &str = "SELECT nspname, relname, pg_catalog.concat(c.oid, ':',
        (SELECT pg_catalog.count(*) FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attisdropped))
    FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND NOT relispartition AND c.oid >= 16384";

#[derive(Deserialize)]
struct TriggerRow {
    table: QualifiedName,
    name: String,
    is_rule: bool,
    mode: char,
    fires_on_insert: bool,
}

impl From<TriggerRow> for Trigger {
    fn from(row: TriggerRow) -> Self {
        let trigger = Self::new(&row.table, &row.name, row.fires_on_insert);
        if !row.is_rule {
            return trigger;
        }
        let table = DIALECT.quote_name(&row.table);
        let alter_rule =
            |action| vec![format!("ALTER TABLE ONLY {table} {action} RULE {}", DIALECT.quote_identifier(&row.name))];
        let enable = match row.mode {
            'A' => "ENABLE ALWAYS",
            'R' => "ENABLE REPLICA",
            _ => "ENABLE",
        };
        let description = format!("rule {}", row.name);
        let step = DdlStep::new(DdlPhase::Trigger, &row.table, &description, alter_rule("DISABLE"), alter_rule(enable));
        Self { description, step: Some(step), ..trigger }
    }
}

impl TriggerControl for Connection {
    fn list_triggers(&mut self, tables: &[&Table]) -> Result<Vec<Trigger>> {
        let names: HashSet<_> = tables.iter().map(|table| &table.name).collect();
        let [records] = self.query_catalog([TRIGGERS])?;
        let rows = records.parse::<TriggerRow>()?.into_iter();
        Ok(rows.filter(|row| names.contains(&row.table) && !is_reserved_name(&row.name)).map(Trigger::from).collect())
    }

    fn run_deferred_triggers(&mut self) -> Result<()> {
        self.execute("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED").map(drop)
    }

    fn combine_statements(&self, statements: &[String]) -> Option<String> {
        let queries = statements.iter().enumerate().map(|(index, sql)| format!("ibb_{index} AS ({sql}\n)"));
        (!statements.is_empty()).then(|| format!("WITH {} SELECT", Vec::from_iter(queries).join(", ")))
    }

    fn lock_definitions(&mut self, tables: &[&Table]) -> Result<()> {
        let lock_table = |table: &&Table| format!("LOCK TABLE {} IN ROW EXCLUSIVE MODE", build_from_item(table));
        self.execute_all(&Vec::from_iter(tables.iter().map(lock_table)))
    }

    fn list_table_ids(&mut self) -> Result<HashMap<QualifiedName, String>> {
        self.query(TABLE_IDS).map(collect_table_ids)
    }
}

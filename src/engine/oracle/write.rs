//! Oracle as an import target: transactions, locks, temporary tables and reseeding.

use anyhow::{Context, Result};

use super::{Connection, Oracle, load_preparation, policies, privileges, sequences};
use crate::{
    engine::{
        self, BatchIterator, ConnectOptions, LoadPreparationPlan, LoadPreparationRequest, LoadRequest, SequenceRef,
        Session, SqlSyntax, Target,
    },
    error::{Classify, DatabaseErrorKind, Diagnostic, ErrorKind},
    schema::{Column, IdentityKind, QualifiedName, Table},
};

pub const TEMP_TABLE_PREFIX: &str = "scratch_";

impl Connection {
    fn build_internal_name(&self, name: &str) -> QualifiedName {
        engine::build_internal_table_name(Some(&self.schemas[0]), name)
    }

    pub fn table_exists(&mut self, table: &QualifiedName) -> Result<bool> {
        let owner = Oracle.format_text_literal(table.schema.as_ref().unwrap_or(&self.schemas[0]));
        let name = Oracle.format_text_literal(&table.name);
        Ok(self
            .query_count(&format!("SELECT COUNT(*) FROM all_tables WHERE owner = {owner} AND table_name = {name}"))?
            > 0)
    }

    /// The definition of a temporary table outlives a killed session. One that is in use cannot be dropped.
    fn drop_stale_temp_tables(&mut self) -> Result<()> {
        let prefix = self.build_internal_name(TEMP_TABLE_PREFIX);
        for name in self.query_values(&format!(
            "SELECT table_name FROM all_tables WHERE owner = {} AND INSTR(table_name, {}) = 1",
            Oracle.format_text_literal(&self.schemas[0]),
            Oracle.format_text_literal(&prefix.name)
        ))? {
            self.execute(&format!("DROP TABLE {}", Oracle.quote_name(&QualifiedName { name, ..prefix.clone() }))).ok();
        }
        Ok(())
    }

    fn acquire_table_lock(&mut self, table: &QualifiedName, mode: &str, timeout_seconds: u128) -> Result<()> {
        let sql = load_preparation::build_lock_sql(table, mode, timeout_seconds);
        self.driver.execute(&sql).map(drop).map_err(|error| privileges::add_grant_hint(error, &sql, self))
    }
}

impl Target for Connection {
    fn begin(&mut self) -> Result<()> {
        self.in_transaction = true;
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        self.in_transaction = false;
        self.driver.commit().map(|()| self.drop_self_reference_temp_tables())
    }

    fn rollback(&mut self) -> Result<()> {
        self.in_transaction = false;
        self.driver.rollback().map(|()| self.drop_self_reference_temp_tables())
    }

    /// `DBMS_LOCK` needs a grant that few accounts have, and a table lock ends with its transaction. So a second
    /// session holds a table lock for the whole import.
    fn try_advisory_lock(&mut self) -> Result<bool> {
        if self.lock_connection.is_some() {
            return Ok(true);
        }
        let name = self.build_internal_name("lock");
        let table = Oracle.quote_name(&name);
        if !self.table_exists(&name)?
            && let Err(error) = self.execute(&format!("CREATE TABLE {table} (\"UNUSED\" NUMBER(1))"))
        {
            // Another ibb process may have created it concurrently.
            if !self.table_exists(&name)? {
                return Err(error).with_context(|| format!("cannot create {table}"));
            }
        }
        let mut lock_connection = Self::open(&self.connection_string, Some(ConnectOptions::default()))?;
        // Wait 2 s, because the server needs time to detect that a killed process has disconnected.
        match lock_connection.acquire_table_lock(&name, "EXCLUSIVE", 2) {
            Err(error) if DatabaseErrorKind::from_error(&error) == DatabaseErrorKind::LockTimeout => return Ok(false),
            lock_result => lock_result?,
        };
        self.lock_connection = Some(Box::new(lock_connection));
        self.drop_stale_temp_tables().map(|()| true)
    }

    fn lock_table(&mut self, table: &QualifiedName) -> Result<()> {
        self.execute(&load_preparation::build_lock_sql(table, "EXCLUSIVE", self.get_lock_timeout_seconds())).map(drop)
    }

    /// Archived rows need no check: every session sees them.
    fn check_row_visibility(&mut self, tables: &[&Table]) -> Result<Vec<Diagnostic>> {
        if tables.is_empty() {
            return Ok(Vec::new());
        }
        let problems = policies::check_target_tables(self.get_session_outside_transaction()?, tables);
        self.auxiliary_connection = None;
        problems
    }

    fn plan_load_preparation(&mut self, request: &LoadPreparationRequest) -> Result<LoadPreparationPlan> {
        load_preparation::plan_load_preparation(self, request)
    }

    fn load_rows(&mut self, load: &LoadRequest, batches: BatchIterator) -> Result<u64> {
        self.acquire_table_lock(&load.table.name, "ROW EXCLUSIVE", self.get_lock_timeout_seconds())?;
        let row_count = self.load_table(load, batches)?;
        if !self.in_transaction {
            self.commit()?;
        }
        Ok(row_count)
    }

    fn create_temp_table(&mut self, columns: &[Column]) -> Result<Table> {
        let name =
            self.build_internal_name(&format!("{TEMP_TABLE_PREFIX}{:016x}", uuid::Uuid::new_v4().as_u64_pair().1));
        let definitions: Vec<_> = columns
            .iter()
            .map(|column| format!("{} {}", Oracle.quote_identifier(&column.name), column.native_type))
            .collect();
        self.execute(&format!(
            "CREATE GLOBAL TEMPORARY TABLE {} ({}) ON COMMIT PRESERVE ROWS",
            Oracle.quote_name(&name),
            definitions.join(", ")
        ))?;
        Ok(Table { name, columns: columns.to_vec(), ..Table::default() })
    }

    /// ORA-14452: a temporary table cannot be dropped while it has rows.
    fn drop_temp_table(&mut self, temp_table: &Table) -> Result<()> {
        self.execute_all(
            &["TRUNCATE", "DROP"].map(|verb| format!("{verb} TABLE {}", Oracle.quote_name(&temp_table.name))),
        )
    }

    fn build_reseed_sql(&mut self, sequence_ref: SequenceRef, next_value: i128) -> Result<Vec<String>> {
        let (table, column) = match sequence_ref {
            SequenceRef::Sequence(sequence) => {
                return Ok(sequences::build_reseed_sql(sequence, next_value, self.driver.get_features().release));
            }
            SequenceRef::Identity(table, column) => (&table.name, column),
        };
        let identity = column
            .identity
            .as_ref()
            .with_context_as(ErrorKind::Internal, || format!("{table}.{} is not an identity", column.name))?;
        // The statement also sets the kind, which a resumed import may have read while it was temporarily BY DEFAULT.
        let generation_types = self.query_records_if_visible(&format!(
            "SELECT generation_type FROM all_tab_identity_cols WHERE owner = {} AND table_name = {}",
            Oracle.format_text_literal(table.schema.as_ref().unwrap_or(&self.schemas[0])),
            Oracle.format_text_literal(&table.name)
        ))?;
        let kind = if generation_types.into_values() == ["ALWAYS"] { IdentityKind::Always } else { identity.kind };
        Ok(vec![sequences::build_modify_identity_sql(
            table,
            column,
            kind,
            Some((&identity.sequence_state, next_value)),
        )])
    }

    fn build_analyze_sql(&mut self, table: &Table) -> Result<Vec<String>> {
        if self.can_gather_statistics.is_none() {
            let package_count_sql =
                "SELECT COUNT(*) FROM all_objects WHERE owner = 'SYS' AND object_name = 'DBMS_STATS'";
            self.can_gather_statistics = Some(self.query_count(package_count_sql)? > 0);
        }
        let [owner, name] = [table.name.schema.as_ref().unwrap_or(&self.schemas[0]), &table.name.name]
            .map(|part| Oracle.format_text_literal(&Oracle.quote_identifier(part)));
        // Skips locked statistics, and another user's table without ANALYZE ANY.
        let gather_sql = format!(
            "BEGIN DBMS_STATS.GATHER_TABLE_STATS({owner}, {name}); \
             EXCEPTION WHEN OTHERS THEN IF SQLCODE NOT IN (-20000, -20005) THEN RAISE; END IF; END;"
        );
        Ok(if self.can_gather_statistics == Some(true) { vec![gather_sql] } else { Vec::new() })
    }

    fn list_blocking_sessions(&mut self) -> Result<Vec<String>> {
        let lock_holders = self.query_records_if_visible(&format!(
            "SELECT DISTINCT 'session ' || l.session_id || ' (' || l.oracle_username || ', ' || l.os_user_name || ') has ' || o.object_name \
             FROM v$locked_object l JOIN all_objects o ON o.object_id = l.object_id \
             WHERE o.owner {} AND INSTR(o.object_name, '_ibb_') <> 1",
            self.format_schema_filter()
        ))?;
        if lock_holders.is_inaccessible() {
            let user = Oracle.quote_identifier(&self.user);
            return Ok(vec![format!(
                "to list the sessions that hold locks: GRANT SELECT ON SYS.V_$LOCKED_OBJECT TO {user}"
            )]);
        }
        Ok(lock_holders.into_values().into_iter().take(10).collect())
    }
}

//! Writing to a database, and the DDL steps that disable and restore constraints, indexes and triggers around a load.

use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Session, journal::JournalAccess, trial_load::TrialLoad, triggers::TriggerControl};
use crate::{
    batch::Batch,
    error::Diagnostic,
    schema::{Catalog, Column, ForeignKey, QualifiedName, Sequence, Table},
};

#[derive(Clone, Copy, Debug)]
pub struct ConnectOptions {
    /// Creates a missing database file, for an embedded engine.
    pub create_if_missing: bool,
    /// How long to wait for another session's lock before failing with a lock timeout.
    pub lock_timeout: Duration,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self { create_if_missing: false, lock_timeout: Duration::from_secs(60) }
    }
}

pub type BatchIterator<'a> = &'a mut dyn Iterator<Item = Result<Batch>>;

/// A read-write connection. Outside `begin` and `commit`, it is in autocommit mode.
pub trait Target: Session + JournalAccess + TrialLoad + TriggerControl {
    fn begin(&mut self) -> Result<()>;

    /// Durable once it returns.
    fn commit(&mut self) -> Result<()>;

    /// Does nothing if the server has already ended the transaction.
    fn rollback(&mut self) -> Result<()>;

    /// Acquires the import lock until the connection closes. Returns `false` if another ibb session holds it.
    fn try_advisory_lock(&mut self) -> Result<bool>;

    /// Waits for every transaction that has written to `table`, and blocks other writers until this transaction ends.
    fn lock_table(&mut self, table: &QualifiedName) -> Result<()>;

    /// One problem, with a hint, for each table in which this session would miss rows or read masked values.
    fn check_row_visibility(&mut self, _tables: &[&Table]) -> Result<Vec<Diagnostic>> {
        Ok(Vec::new())
    }

    /// Plans the DDL that prepares tables for a load, and checks the required privileges. Changes nothing.
    fn plan_load_preparation(&mut self, preparation_request: &LoadPreparationRequest) -> Result<LoadPreparationPlan>;

    /// Bulk-loads rows inside the caller's transaction, keeping identity values and NULLs, and
    /// returns the inserted row count. Each value is NULL or the result of `transform::cast_exact` for its column.
    /// If `batches` fails, so does the load.
    fn load_rows(&mut self, request: &LoadRequest, batches: BatchIterator) -> Result<u64>;

    /// Creates an empty table with the types and collations of `columns`, all nullable and without
    /// constraints. Only this connection uses it, and it survives commits. Called outside a
    /// transaction, unless the engine's DDL is transactional.
    fn create_temp_table(&mut self, columns: &[Column]) -> Result<Table>;

    fn drop_temp_table(&mut self, temp_table: &Table) -> Result<()> {
        self.execute(&format!("DROP TABLE {}", self.dialect().quote_name(&temp_table.name))).map(drop)
    }

    /// The statements that reseed an identity column or a sequence, so that it next returns `next_value`.
    fn build_reseed_sql(&mut self, sequence: SequenceRef, next_value: i128) -> Result<Vec<String>>;

    /// The statements that update the optimizer statistics of `table`.
    fn build_analyze_sql(&mut self, table: &Table) -> Result<Vec<String>>;

    /// Describes each session that holds or awaits a lock in this database, for an error message.
    fn list_blocking_sessions(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }
}

#[derive(Clone, Copy)]
pub enum SequenceRef<'a> {
    /// A column whose identity is not of the kind `Sequence`.
    Identity(&'a Table, &'a Column),
    Sequence(&'a Sequence),
}

pub struct LoadRequest<'a> {
    pub table: &'a Table,
    /// The columns of the batches, in order. Other columns get their defaults.
    pub columns: &'a [Column],
    /// The expected row count of this call, if known.
    pub row_count: Option<u64>,
    /// The table started empty and is loaded under a [`LoadPreparationPlan`], so the load may lock it exclusively.
    pub exclusive: bool,
    /// The table's constraints are still enabled, and must be checked during the insert.
    pub check_constraints: bool,
    pub fire_triggers: bool,
}

impl<'a> LoadRequest<'a> {
    /// An ordinary insert of all columns.
    pub fn from_table(table: &'a Table) -> Self {
        Self {
            table,
            columns: &table.columns,
            row_count: None,
            exclusive: false,
            check_constraints: true,
            fire_triggers: true,
        }
    }
}

/// The tables that an import needs prepared for a load. All of them already exist.
pub struct LoadPreparationRequest<'a> {
    pub catalog: &'a Catalog,
    /// Parents come before their children.
    pub tables: Vec<TableLoadSpec<'a>>,
    /// The foreign keys that must not be enforced during the load. Some may belong to tables that
    /// are not loaded; those tables' rows must not be touched. All others stay enforced.
    pub foreign_keys: Vec<SuspendedForeignKey<'a>>,
    /// `--constraints rebuild`: checks and indexes may also be disabled or dropped.
    pub rebuild: bool,
    pub fire_triggers: bool,
    /// Everything runs in one transaction, and readers must see the old or the new rows, never an empty table.
    pub atomic: bool,
}

pub struct TableLoadSpec<'a> {
    pub table: &'a Table,
    pub row_count: u64,
    /// Existing rows must be deleted before the load.
    pub has_rows_to_delete: bool,
    /// Deletes only the existing rows that match this predicate.
    pub row_filter: Option<&'a str>,
    /// The load is large enough that rebuilding the indexes is faster than maintaining them.
    pub rebuild_indexes: bool,
}

impl TableLoadSpec<'_> {
    /// ` WHERE …` for the row filter, or an empty string. The newline terminates a trailing `--` comment.
    pub fn build_where_clause(&self) -> String {
        self.row_filter.map_or_default(|row_filter| format!(" WHERE ({row_filter}\n)"))
    }
}

pub struct SuspendedForeignKey<'a> {
    pub table: &'a Table,
    pub key: &'a ForeignKey,
    /// Both its tables are loaded, with keys that are known to match, so the server need not validate
    /// it again if the engine can suspend it in place.
    pub is_prevalidated: bool,
    /// The load cannot succeed while the key is enforced, even in topological order. An atomic import suspends other
    /// foreign keys only if that does not block readers.
    pub blocks_load: bool,
}

#[derive(Debug, Default)]
pub struct LoadPreparationPlan {
    pub steps: Vec<DdlStep>,
    /// Deletes the existing rows after the `disable_sql` of all steps has run. Never cascades, and is idempotent.
    pub delete_sql: Vec<String>,
    /// Session settings for the start of each transaction that deletes or loads rows.
    pub session_sql: Vec<String>,
    /// Resets `session_sql` in a transaction that continues with other statements.
    pub reset_sql: Vec<String>,
    /// Tables that do not support concurrent load streams.
    pub single_stream: Vec<QualifiedName>,
    /// Tables whose loads block each other, so that only one of them is processed at a time.
    pub mutually_exclusive: Vec<QualifiedName>,
    /// The problems that would prevent the import, each with a hint, such as the `GRANT` for a missing privilege.
    pub problems: Vec<Diagnostic>,
}

/// Reversible DDL that disables or drops one object for a load, and restores it afterwards. It is stored in the
/// journal, so `restore_sql` must work from any connection. Where DDL autocommits, `restore_sql` must also be idempotent, and safe
/// when `disable_sql` has not run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DdlStep {
    /// For display, such as "index orders_customer".
    #[serde(rename = "what")]
    pub description: String,
    pub phase: DdlPhase,
    pub table: QualifiedName,
    /// The referenced table of a foreign key.
    pub parent: Option<QualifiedName>,
    #[serde(rename = "down")]
    pub disable_sql: Vec<String>,
    #[serde(rename = "up")]
    pub restore_sql: Vec<String>,
    /// Restores a constraint without validating existing rows. Used when `restore_sql` fails on a violation.
    #[serde(rename = "up_unvalidated")]
    pub restore_novalidate_sql: Vec<String>,
    /// Marks a prevalidated foreign key that was not dropped: `restore_sql` validates it on the server, and runs only if one
    /// of its tables did not finish loading.
    pub only_if_unfinished: bool,
    /// May run concurrently with other shared steps on its table. Otherwise it needs exclusive access to its tables.
    pub shared: bool,
}

/// Objects are restored in this order, and disabled in the reverse order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DdlPhase {
    /// Restored as soon as its table is loaded.
    #[default]
    Index,
    /// Restored after its table's indexes.
    Key,
    /// Restored after its table's primary and unique keys.
    Check,
    /// Restored after the checks of both its tables.
    ForeignKey,
    /// Restored after all loads and all earlier phases. Also used for indexed views, system versioning and identity
    /// modes.
    Trigger,
    /// A write-blocking trigger that protects a table while its keys are disabled. Removed last.
    #[serde(rename = "guard")]
    WriteBlock,
}

impl DdlStep {
    pub fn new(
        phase: DdlPhase,
        table: &QualifiedName,
        description: impl Into<String>,
        disable_sql: Vec<String>,
        restore_sql: Vec<String>,
    ) -> Self {
        Self {
            description: description.into(),
            phase,
            table: table.clone(),
            disable_sql,
            restore_sql,
            ..Self::default()
        }
    }
}

//! Reads a consistent snapshot of Oracle: every session is flashed back to one SCN.
//!
//! `DBMS_FLASHBACK` applies to a whole session, whereas `AS OF` would miss the tables that a user's filter or query
//! reads. Without `EXECUTE` on that package, one read-only transaction reads all tables.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result};

use super::{
    Connection, Oracle, coverage, dependencies::Dependencies, driver::get_ora_code, object_ids::ObjectIds, policies,
    privileges::UserPrivileges, properties::INDEX_ORGANIZED, types,
};
use crate::{
    engine::{Segment, Session, Snapshot, Source, SqlSyntax},
    error::{bail, ensure, fail_on_problems},
    schema::{Catalog, Column, Consistency, LogicalType, QualifiedName, Sequence, Table, TableSelection},
};

/// The server maps times to SCNs only every few seconds, and until then returns ORA-01466 for an altered table.
const DDL_VISIBILITY_DELAY: Duration = Duration::from_secs(6);
/// The sample size from which `split` computes range boundaries.
const SAMPLE_ROW_COUNT: u64 = 50_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SnapshotMode {
    /// Each query has its own snapshot.
    PerStatement,
    Scn(u64),
    ReadOnlyTransaction,
    /// Share locks block all writers of the tables.
    Locked,
}

/// What an export planned to read.
#[derive(Clone, Default)]
pub struct ReadSet {
    selection: TableSelection,
    table_names: HashSet<QualifiedName>,
    queries: Vec<String>,
    object_ids: Arc<ObjectIds>,
    /// The table locks of `SnapshotMode::Locked` belong to another session.
    is_secondary_session: bool,
}

impl Connection {
    fn get_current_scn(&mut self) -> Result<Option<u64>> {
        let scn =
            self.query_records_if_visible("SELECT DBMS_FLASHBACK.GET_SYSTEM_CHANGE_NUMBER FROM dual")?.into_values();
        Ok(scn.first().map(|scn| scn.parse()).transpose()?)
    }

    fn enter_snapshot_mode(&mut self, snapshot_mode: SnapshotMode) -> Result<()> {
        let begin_sql = match snapshot_mode {
            SnapshotMode::Scn(scn) => Some(format!("BEGIN DBMS_FLASHBACK.ENABLE_AT_SYSTEM_CHANGE_NUMBER({scn}); END;")),
            SnapshotMode::ReadOnlyTransaction => Some("SET TRANSACTION READ ONLY".to_owned()),
            SnapshotMode::PerStatement | SnapshotMode::Locked => None,
        };
        if let Some(sql) = begin_sql {
            self.driver.execute(&sql)?;
        }
        self.snapshot_mode = snapshot_mode;
        // Disables autocommit, which would end the transaction or release the locks.
        self.in_transaction = snapshot_mode != SnapshotMode::PerStatement;
        Ok(())
    }

    fn wait_after_recent_ddl(&mut self) -> Result<()> {
        let recently_altered = self.query_records_if_visible(&format!(
            "SELECT MIN(object_name) FROM all_objects WHERE owner {} AND object_type = 'TABLE' \
             AND last_ddl_time > SYSDATE - {} / 86400",
            self.format_schema_filter(),
            DDL_VISIBILITY_DELAY.as_secs()
        ))?;
        if !recently_altered.into_values().is_empty() {
            std::thread::sleep(DDL_VISIBILITY_DELAY);
        }
        Ok(())
    }

    /// Fails unless the user can read every row of each selected table, unfiltered and unredacted.
    fn check_readable(
        &mut self,
        catalog: &Catalog,
        selection: &TableSelection,
        consistency: Consistency,
    ) -> Result<()> {
        let tables = list_selected_tables(catalog, selection);
        let mut privileges = UserPrivileges::read(self)?;
        for table in &tables {
            privileges.require_object_privilege("SELECT", "TABLE", &table.name);
            if consistency == Consistency::Lock {
                privileges.require_lock_privilege(&table.name);
            }
        }
        let mut problems = privileges.list_problems();
        if problems.is_empty() {
            problems = policies::check_source_tables(self, &privileges, &tables)?;
        }
        problems.extend(coverage::check_tables(self, &privileges, catalog, selection)?);
        fail_on_problems(&problems)
    }

    /// Reads the catalog again for current sequence values. Fails on a selected table that is not in `checked_catalog`.
    fn reread_catalog(&mut self, checked_catalog: &Catalog, selection: &TableSelection) -> Result<Catalog> {
        let catalog = self.read_catalog()?;
        let checked_names: HashSet<_> = checked_catalog.tables.iter().map(|table| &table.name).collect();
        if let Some(table) =
            list_selected_tables(&catalog, selection).iter().find(|table| !checked_names.contains(&table.name))
        {
            bail!(ConcurrentChange, "{} was created or renamed as the export started", table.name; hint = "run the export again"; table = table.name);
        }
        Ok(catalog)
    }

    /// Fails if the session that acquired the table locks has ended, which releases them.
    fn verify_locks(&mut self) -> Result<()> {
        if self.snapshot_mode == SnapshotMode::Locked {
            let is_held = !self.read_set.is_secondary_session && self.query_records("SELECT 1 FROM dual").is_ok();
            ensure!(is_held, ConnectionFailed, "the session that held the table locks was lost"; hint = "run the export again");
        }
        Ok(())
    }

    /// The tables in the read set that are no longer the objects of `ReadSet::object_ids`.
    fn find_replaced_tables(&mut self) -> Result<Vec<QualifiedName>> {
        let current_ids = ObjectIds::read(self.get_session_outside_transaction()?)?;
        let changed = self
            .read_set
            .object_ids
            .find_changed_tables(&current_ids, self.snapshot_mode != SnapshotMode::PerStatement);
        if changed.is_empty() {
            return Ok(Vec::new());
        }
        let queries = self.read_set.queries.join("\n");
        let dependencies = Dependencies::read(self.get_session_outside_transaction()?, &queries)?;
        let is_read = |table: &QualifiedName| self.read_set.table_names.contains(table) || dependencies.contains(table);
        Ok(changed.into_iter().filter(is_read).collect())
    }

    fn build_snapshot(
        &mut self,
        mut catalog: Catalog,
        selection: &TableSelection,
        consistency: Consistency,
        scn: Option<u64>,
    ) -> Snapshot {
        self.read_set.selection = selection.clone();
        self.read_set.table_names =
            list_selected_tables(&catalog, selection).iter().map(|table| table.name.clone()).collect();
        let mut notes = coverage::describe_omissions(self, &catalog, selection);
        coverage::add_excluded_object_tables(&mut catalog, selection);
        if self.snapshot_mode == SnapshotMode::ReadOnlyTransaction {
            notes.push(format!(
                "one session reads everything, and no SCN is recorded; for both: GRANT EXECUTE ON SYS.DBMS_FLASHBACK TO {}",
                Oracle.quote_identifier(&self.user)
            ));
        }
        Snapshot {
            catalog,
            consistency,
            position: scn.iter().map(|scn| ("scn".to_owned(), scn.to_string())).collect(),
            notes,
        }
    }
}

fn list_selected_tables<'a>(catalog: &'a Catalog, selection: &TableSelection) -> Vec<&'a Table> {
    catalog.tables.iter().filter(|table| selection.contains(&table.name)).collect()
}

impl Source for Connection {
    fn begin_snapshot(&mut self, consistency: Consistency, selection: &TableSelection) -> Result<Snapshot> {
        let mut scn = None;
        match consistency {
            Consistency::DatabaseSnapshot => {
                bail!(Unsupported, "Oracle has no database snapshots"; hint = "use the default, --consistency snapshot")
            }
            Consistency::Snapshot => self.wait_after_recent_ddl()?,
            Consistency::Lock | Consistency::None => {}
        }
        // Before the SCN and the catalog, so that `confirm_snapshot` covers any DDL in between.
        self.read_set.object_ids = ObjectIds::read(self)?.into();
        if consistency == Consistency::Snapshot {
            scn = self.get_current_scn()?;
        }
        let mut catalog = self.read_catalog()?;
        let tables = list_selected_tables(&catalog, selection);
        self.check_readable(&catalog, selection, consistency)?;
        if let Some(scn) = scn {
            self.enter_snapshot_mode(SnapshotMode::Scn(scn))?;
        } else if consistency == Consistency::Snapshot {
            self.enter_snapshot_mode(SnapshotMode::ReadOnlyTransaction)?;
            // Sequence values must not be older than the rows.
            let has_identity = tables.iter().flat_map(|table| &table.columns).any(|column| column.identity.is_some());
            if has_identity || !catalog.sequences.is_empty() {
                catalog = self.reread_catalog(&catalog, selection)?;
            }
        } else if consistency == Consistency::Lock && !tables.is_empty() {
            let names: Vec<_> = tables.iter().map(|table| Oracle.quote_name(&table.name)).collect();
            let lock =
                format!("LOCK TABLE {} IN SHARE MODE WAIT {}", names.join(", "), self.get_lock_timeout_seconds());
            self.driver.execute(&lock).context("cannot lock the tables against writers")?;
            self.enter_snapshot_mode(SnapshotMode::Locked)?;
            // Sequences may have advanced during the wait for the locks.
            catalog = self.reread_catalog(&catalog, selection)?;
            scn = self.get_current_scn()?;
            self.read_set.object_ids = ObjectIds::read(self)?.into();
        }
        Ok(self.build_snapshot(catalog, selection, consistency, scn))
    }

    fn resume_snapshot(
        &mut self,
        consistency: Consistency,
        selection: &TableSelection,
        position: &BTreeMap<String, String>,
    ) -> Result<Option<Snapshot>> {
        let scn = match (consistency, position.get("scn").and_then(|scn| scn.parse().ok())) {
            (Consistency::None, _) => return self.begin_snapshot(consistency, selection).map(Some),
            (Consistency::Snapshot, Some(scn)) => scn,
            _ => return Ok(None),
        };
        let catalog = self.read_catalog()?;
        self.check_readable(&catalog, selection, consistency)?;
        // In a flashback the dictionary views show the objects as of the SCN.
        match self.enter_snapshot_mode(SnapshotMode::Scn(scn)).and_then(|()| ObjectIds::read(self)) {
            Err(error) if matches!(get_ora_code(&error), Some(1466 | 1555 | 8180 | 8181)) => return Ok(None),
            object_ids => self.read_set.object_ids = object_ids?.into(),
        }
        let snapshot = self.build_snapshot(catalog, selection, consistency, Some(scn));
        Ok(self.find_replaced_tables()?.is_empty().then_some(snapshot))
    }

    fn confirm_snapshot(&mut self) -> Result<()> {
        self.verify_locks()?;
        let names: Vec<_> = self.find_replaced_tables()?.iter().map(QualifiedName::to_string).collect();
        ensure!(
            names.is_empty(),
            ConcurrentChange,
            "renamed, dropped, truncated, moved or exchanged during the export: {}",
            names.join(", ");
            hint = "run it again"
        );
        Ok(())
    }

    fn check_dependencies(&mut self, tables: &[&Table], _: &[Sequence]) -> Result<()> {
        let selection = self.read_set.selection.clone();
        let problems = coverage::check_sequences(self, tables, &selection)?;
        fail_on_problems(&problems)
    }

    fn open_snapshot_connection(&mut self) -> Result<Option<Box<dyn Source>>> {
        if self.snapshot_mode == SnapshotMode::ReadOnlyTransaction {
            return Ok(None);
        }
        self.verify_locks()?;
        // If no more sessions are available, continue with fewer readers.
        let Ok(mut connection) = Self::open(&self.connection_string, None) else { return Ok(None) };
        connection.enter_snapshot_mode(self.snapshot_mode)?;
        connection.read_set = ReadSet { is_secondary_session: true, ..self.read_set.clone() };
        Ok(Some(Box::new(connection)))
    }

    fn has_server_side_streaming(&self) -> bool {
        false
    }

    fn describe_query(&mut self, select: &str, catalog: &Catalog) -> Result<Vec<Column>> {
        let column = |(name, described): (String, String)| {
            let mut column = Column {
                native_type: types::normalize_result_type(&described),
                ..Column::new(name, LogicalType::Native)
            };
            types::resolve_column_type(&mut column, catalog);
            column
        };
        let described = self.driver.describe_query(&format!("SELECT * FROM ({select}\n) q WHERE 1 = 0"))?;
        let columns: Vec<_> = described.into_iter().map(column).collect();
        if !self.connection_string.allows_policies {
            let problems = policies::check_query(self.get_session_outside_transaction()?, select, &columns)?;
            fail_on_problems(&problems)?;
        }
        self.read_set.queries.push(select.to_owned());
        Ok(columns)
    }

    fn split_table(&mut self, table: &Table, chunk_count: u64) -> Result<Vec<Segment>> {
        // Without a shared snapshot, a row can move from one range to another between two queries.
        if chunk_count <= 1 || !matches!(self.snapshot_mode, SnapshotMode::Scn(_) | SnapshotMode::Locked) {
            return Ok(vec![Segment::default()]);
        }
        // An index-organized table has no physical ROWID, so it is split on a numeric key.
        let key = if table.native.contains_key(INDEX_ORGANIZED) {
            match table.find_row_key().first().and_then(|name| table.find_column(name)) {
                Some(key) if key.logical_type.is_exact_number() => Some(Oracle.quote_identifier(&key.name)),
                _ => return Ok(vec![Segment::default()]),
            }
        } else {
            None
        };
        let (column, boundary) = key.as_deref().map_or(("ROWID", "ROWIDTOCHAR(MIN(k))"), |key| (key, "MIN(k)"));
        let row_count = table.estimated_row_count.max(table.estimated_bytes / 200);
        let percent = (100.0 * SAMPLE_ROW_COUNT as f64 / row_count.max(1) as f64).max(0.001);
        let sample = if percent < 50.0 { format!(" SAMPLE BLOCK ({percent:.3})") } else { String::new() };
        let mut boundaries = self.query_values(&format!(
            "SELECT {boundary} FROM (SELECT {column} AS k, NTILE({chunk_count}) OVER (ORDER BY {column}) AS piece FROM {}{sample}) s \
             WHERE piece > 1 GROUP BY piece ORDER BY piece",
            Oracle.quote_name(&table.name)
        ))?;
        boundaries.dedup();
        if key.is_none() {
            boundaries.iter_mut().for_each(|boundary| *boundary = Oracle.format_text_literal(boundary));
        }
        Ok(Segment::from_boundaries(column, &boundaries, false))
    }
}

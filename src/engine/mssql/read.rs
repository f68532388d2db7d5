//! Reads SQL Server from a consistent snapshot. Sessions cannot share a SNAPSHOT transaction, so parallel reads
//! need a database that cannot change: a read-only one, a database snapshot, or locked tables.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use anyhow::{Context, Result};

use super::{
    Connection, DIALECT, catalog,
    catalog_keys::get_index_layout,
    connect::TransactionState,
    database_copy::Edition,
    hidden_definitions::{check_sequence_visibility, list_hidden_definitions},
    privileges::LoginPrivileges,
    properties::{MEMORY_OPTIMIZED, SCHEMA_ONLY},
    read_plan::{ReadPlan, TableIdentity},
    snapshot::DatabaseSnapshot,
    system_views::{SystemViewQuery, SystemViewRow, SystemViews},
    table_names::{CASED_TABLE_NAMES, TABLES, list_user_tables},
    temporal::SystemTimePeriod,
    types,
    watchdog::ServerSession,
};
use crate::{
    engine::{Canceller, Segment, Session, Snapshot, Source, Target},
    error::{Classify, DatabaseErrorKind, Diagnostic, ErrorKind, bail, ensure, fail_with_heading},
    schema::{Catalog, Column, Consistency, IndexKind, LogicalType, QualifiedName, Sequence, Table, TableSelection},
};

type SnapshotPosition = BTreeMap<String, String>;

const DATABASE_SNAPSHOT: &str = "database_snapshot";
const CHANGE_TRACKING_QUERY: SystemViewQuery = (
    "tracked",
    "sys.change_tracking_databases",
    "1 AS tracked FROM sys.change_tracking_databases WHERE database_id = DB_ID()",
);

/// What can change the rows of a database.
#[derive(Clone, Copy, PartialEq)]
enum Mutability {
    Writable,
    /// A readable secondary changes with its primary, and ignores lock hints.
    Replica,
    /// A read-only database or a database snapshot.
    Immutable,
}

impl Mutability {
    /// `database` is from [`Connection::database`].
    fn from_row(database: &SystemViewRow) -> Self {
        // Restoring a log changes a standby, but only after it has ended every session.
        if database.is_true("is_in_standby") {
            return Self::Writable;
        }
        // On Azure, `is_read_only` is not documented to exclude a geo-secondary.
        let is_azure = Edition::from_number(database.parse("edition").unwrap_or_default()) != Edition::Server;
        if database.is_true("source_database_id") || database.is_true("is_read_only") && !is_azure {
            Self::Immutable
        } else if database.is_true("is_read_only") || database.get_text("updateability") == "READ_ONLY" {
            Self::Replica
        } else {
            Self::Writable
        }
    }
}

impl Source for Connection {
    fn begin_snapshot(&mut self, consistency: Consistency, selection: &TableSelection) -> Result<Snapshot> {
        let database = self.query_database_properties()?;
        let tables = self.list_readable_tables(selection)?;
        let is_tracked = !SystemViews::read(self, &[CHANGE_TRACKING_QUERY])?.get_rows("tracked").is_empty();
        let mut position = SnapshotPosition::new();
        // The CDC LSN lags the log, so read it first: later changes may already be in the rows, but none is missed.
        if database.is_true("is_cdc_enabled") {
            let lsn = self.query_scalar("SELECT sys.fn_cdc_get_max_lsn()")?;
            position.extend(lsn.map(|lsn| ("lsn".to_owned(), format!("0x{lsn}"))));
        }
        let is_immutable = Mutability::from_row(&database) == Mutability::Immutable;
        if !is_immutable
            && consistency != Consistency::None
            && let Some(table) = tables.iter().find(|table| table.has_rows_in_memory)
        {
            bail!(
                SnapshotUnavailable,
                "{} is memory-optimized or the history of such a table, so neither a snapshot nor a lock can give a \
                 consistent read",
                table.name;
                hint = "exclude the table, or use --consistency none";
                table = table.name
            );
        }
        let object_ids: HashMap<_, _> = tables.iter().map(|table| (table.name.clone(), table.object_id)).collect();
        let tables: Vec<_> = tables.into_iter().map(|table| table.name).collect();
        match consistency {
            _ if is_immutable => self.snapshot_join_sql = Some(Vec::new()),
            Consistency::None => {
                self.snapshot_join_sql = Some(Vec::new());
                self.has_no_snapshot = true;
            }
            Consistency::Snapshot => self.begin_snapshot_transaction(&database, &tables)?,
            Consistency::Lock => self.lock_tables(&database, &tables)?,
            Consistency::DatabaseSnapshot => {
                let snapshot = DatabaseSnapshot::create(&self.connection_string)?;
                position.insert(DATABASE_SNAPSHOT.to_owned(), snapshot.name.clone());
                self.use_database_snapshot(snapshot)?;
            }
        }
        if is_tracked {
            let version = self.query_scalar("SELECT CHANGE_TRACKING_CURRENT_VERSION()")?;
            position.extend(version.map(|version| ("change_tracking_version".to_owned(), version)));
        }
        // The catalog is not versioned, so concurrent DDL could fail its queries under SNAPSHOT. A transaction that
        // has read at that isolation level may switch to another and back.
        let switches_isolation = consistency == Consistency::Snapshot && !is_immutable && !tables.is_empty();
        if switches_isolation {
            self.set_isolation_level("READ COMMITTED")?;
        }
        let source_snapshot = self.build_snapshot(consistency, position, selection, &object_ids, is_immutable)?;
        if switches_isolation {
            self.set_isolation_level("SNAPSHOT")?;
        }
        Ok(source_snapshot)
    }

    fn resume_snapshot(
        &mut self,
        consistency: Consistency,
        selection: &TableSelection,
        position: &SnapshotPosition,
    ) -> Result<Option<Snapshot>> {
        if consistency == Consistency::None {
            return self.begin_snapshot(consistency, selection).map(Some);
        }
        let Some(name) = position.get(DATABASE_SNAPSHOT) else { return Ok(None) };
        let Some(snapshot) = DatabaseSnapshot::adopt(&self.connection_string, name)? else { return Ok(None) };
        self.use_database_snapshot(snapshot)?;
        let object_ids =
            self.list_readable_tables(selection)?.into_iter().map(|table| (table.name, table.object_id)).collect();
        self.build_snapshot(consistency, position.clone(), selection, &object_ids, true).map(Some)
    }

    fn open_snapshot_connection(&mut self) -> Result<Option<Box<dyn Source>>> {
        let Some(join_sql) = &self.snapshot_join_sql else { return Ok(None) };
        // The table locks were released with the transaction.
        if self.transaction == TransactionState::Failed {
            return Ok(None);
        }
        match Self::open(&self.connection_string, None)
            .and_then(|mut connection| connection.execute_all(join_sql).map(|()| connection))
        {
            Ok(mut connection) => {
                connection.snapshot.clone_from(&self.snapshot);
                connection.read_plan.clone_from(&self.read_plan);
                connection.lock_holder_test = self.build_lock_holder_test();
                Ok(Some(Box::new(connection)))
            }
            // The export can continue with fewer connections.
            Err(error) if DatabaseErrorKind::from_error(&error) == DatabaseErrorKind::Transient => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn split_table(&mut self, table: &Table, segment_count: u64) -> Result<Vec<Segment>> {
        // Ranges of a nonclustered index would each scan the table. Without a snapshot, only a primary key is stable.
        let leading_column = (table.indexes.iter())
            .find(|index| {
                get_index_layout(index) == Some("CLUSTERED")
                    && (!self.has_no_snapshot || index.kind == IndexKind::Primary)
            })
            .and_then(|index| table.find_column(&index.key_columns.first()?.column))
            .filter(|column| {
                matches!(column.logical_type, LogicalType::Int { .. })
                    && segment_count > 1
                    && self.snapshot_join_sql.is_some()
            });
        let Some(column) = leading_column else { return Ok(vec![Segment::default()]) };
        let key = DIALECT.quote_identifier(&column.name);
        let bounds = self.query(&format!("SELECT MIN({key}), MAX({key}) FROM {}", DIALECT.quote_name(&table.name)))?;
        let bounds: Vec<i128> = bounds.into_iter().flatten().flatten().filter_map(|bound| bound.parse().ok()).collect();
        let &[min, max] = bounds.as_slice() else { return Ok(vec![Segment::default()]) };
        let segment_count = i128::from(segment_count).min(max - min + 1);
        let boundaries: Vec<_> = (1..segment_count)
            .map(|boundary_index| (min + (max - min + 1) * boundary_index / segment_count).to_string())
            .collect();
        Ok(Segment::from_boundaries(&key, &boundaries, column.nullable))
    }

    fn describe_query(&mut self, select: &str, _: &Catalog) -> Result<Vec<Column>> {
        self.describe_result(&format!("SELECT TOP (0) * FROM ({select}\n) AS q"))?
            .iter()
            .map(types::build_result_column)
            .collect()
    }

    fn check_dependencies(&mut self, tables: &[&Table], sequences: &[Sequence]) -> Result<()> {
        let privileges =
            self.read_plan.privileges.as_ref().context_as(ErrorKind::Internal, "the export has no snapshot")?;
        let mut problems = Vec::new();
        for table in tables {
            let hidden = self.read_plan.hidden_definitions.get(&table.name);
            problems.extend(hidden.and_then(|hidden| privileges.check_definition_visibility(&table.name, hidden)));
            problems.extend(check_sequence_visibility(table, sequences, privileges));
        }
        fail_on_unreadable_tables(&problems)
    }

    fn get_history_table(&self, table: &Table) -> Option<QualifiedName> {
        SystemTimePeriod::from_table(table).ok()??.history
    }

    fn create_canceller(&mut self) -> Result<Option<Canceller>> {
        let handle = self.cancel_handle.get_or_insert_default().clone();
        Ok(Some(Box::new(move || handle.cancel())))
    }
}

struct SelectedTable {
    name: QualifiedName,
    object_id: i64,
    /// It is memory-optimized, or the history of such a table.
    has_rows_in_memory: bool,
}

impl Connection {
    /// The selected durable tables. Fails unless all of them can be read completely and unmasked.
    fn list_readable_tables(&mut self, selection: &TableSelection) -> Result<Vec<SelectedTable>> {
        let views = SystemViews::read(self, &[TABLES, CASED_TABLE_NAMES])?;
        let privileges = LoginPrivileges::read(self)?;
        let rows = list_user_tables(&views);
        let memory_optimized = rows.iter().filter(|(_, row)| row.is_true("is_memory_optimized"));
        let current_by_history_id: HashMap<_, _> =
            memory_optimized.filter_map(|(name, row)| Some((row.get("history_table_id")?, name))).collect();
        let mut tables = Vec::new();
        let mut read_names = Vec::new();
        for (name, row) in rows.iter().filter(|(name, row)| !row.is_true("durability") && selection.contains(name)) {
            let current = current_by_history_id.get(row.get_text("object_id")).copied();
            read_names.push(name);
            read_names.extend(current.filter(|current| !selection.contains(current)));
            let has_rows_in_memory = row.is_true("is_memory_optimized") || current.is_some();
            tables.push(SelectedTable {
                name: name.clone(),
                object_id: row.get_integer("object_id"),
                has_rows_in_memory,
            });
        }
        let mut problems: Vec<_> =
            read_names.iter().filter_map(|name| privileges.check_privilege("SELECT", name)).collect();
        problems.extend(privileges.check_row_visibility(read_names));
        fail_on_unreadable_tables(&problems).map(|()| tables)
    }

    /// For another connection, if this one holds table locks.
    fn build_lock_holder_test(&self) -> Option<String> {
        let holds_locks = self.transaction == TransactionState::Open;
        if holds_locks { self.watchdog.session.as_ref().map(ServerSession::build_lock_test) } else { None }
    }

    fn set_isolation_level(&mut self, level: &str) -> Result<()> {
        self.execute(&format!("SET TRANSACTION ISOLATION LEVEL {level}")).map(drop)
    }

    fn begin_snapshot_transaction(&mut self, database: &SystemViewRow, tables: &[QualifiedName]) -> Result<()> {
        let is_replica = Mutability::from_row(database) == Mutability::Replica;
        let location = if is_replica { " on the primary" } else { "" };
        let lock_choice =
            if is_replica { "" } else { "--consistency lock                block writers until the export ends\n  " };
        ensure!(
            database.get_integer("snapshot_isolation_state") == 1,
            SnapshotUnavailable,
            "the database does not allow snapshot isolation, so its tables cannot be read consistently. Choose one:\n  \
             ALTER DATABASE {} SET ALLOW_SNAPSHOT_ISOLATION ON, once{location}\n  \
             --consistency database-snapshot   create a database snapshot, and drop it afterwards\n  \
             {lock_choice}--consistency none                read each table at a different time, as bcp does",
            DIALECT.quote_identifier(database.get_text("name"))
        );
        self.set_isolation_level("SNAPSHOT")?;
        self.begin()?;
        // The snapshot starts at the first read.
        let build_first_read = |table| format!("SELECT TOP (1) 1 FROM {}", DIALECT.quote_name(table));
        self.execute_all(&tables.iter().take(1).map(build_first_read).collect::<Vec<_>>())
    }

    fn lock_tables(&mut self, database: &SystemViewRow, tables: &[QualifiedName]) -> Result<()> {
        ensure!(
            Mutability::from_row(database) != Mutability::Replica,
            SnapshotUnavailable,
            "the database is a read-only replica, which ignores table locks while it applies the primary's changes";
            hint = "use --consistency snapshot, or connect to the primary"
        );
        ensure!(
            database.is_true("lock_view"), Unsupported, "this server has no table locks";
            hint = "use --consistency snapshot"
        );
        self.begin()?;
        for table in tables {
            self.execute(&format!("SELECT TOP (1) 1 FROM {} WITH (TABLOCK, HOLDLOCK)", DIALECT.quote_name(table)))
                .with_context(|| format!("cannot lock {table}"))?;
        }
        // Nothing can change now, and a reader that took locks could queue behind a waiting writer.
        self.snapshot_join_sql = Some(vec!["SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED".to_owned()]);
        Ok(())
    }

    fn use_database_snapshot(&mut self, snapshot: DatabaseSnapshot) -> Result<()> {
        let join_sql = vec![format!("USE {}", DIALECT.quote_identifier(&snapshot.name))];
        self.snapshot = Some(Arc::new(snapshot));
        self.execute_all(&join_sql)?;
        self.snapshot_join_sql = Some(join_sql);
        Ok(())
    }

    /// `object_ids` has the tables that were checked and locked. If `is_immutable`, no DDL can run.
    fn build_snapshot(
        &mut self,
        consistency: Consistency,
        position: SnapshotPosition,
        selection: &TableSelection,
        object_ids: &HashMap<QualifiedName, i64>,
        is_immutable: bool,
    ) -> Result<Snapshot> {
        let views = catalog::read_views(self)?;
        let mut catalog = catalog::build_catalog(&views)?;
        let non_durable_tables = catalog.tables.extract_if(.., |table| table.native.contains_key(SCHEMA_ONLY));
        let mut notes: Vec<_> = non_durable_tables
            .filter(|table| selection.contains(&table.name))
            .map(|table| format!("skipped {}: it is memory-optimized and keeps no rows over a restart", table.name))
            .collect();
        let rows: HashMap<_, _> = list_user_tables(&views).into_iter().collect();
        let columns = views.group_by("columns", "object_id");
        let defaults = views.group_by("defaults", "parent_object_id");
        // A policy or a mask may have been added since the first check.
        let privileges = LoginPrivileges::read(self)?;
        fail_on_unreadable_tables(&privileges.check_row_visibility(object_ids.keys()))?;
        let mut plan = ReadPlan { from_items: build_history_from_items(&catalog)?, ..ReadPlan::default() };
        let allows_ddl = !is_immutable && matches!(consistency, Consistency::Snapshot | Consistency::None);
        for table in catalog.tables.iter().filter(|table| selection.contains(&table.name)) {
            let row = rows[&table.name];
            ensure!(
                object_ids.get(&table.name) == Some(&row.get_integer("object_id")),
                ConcurrentChange, "{} was created or renamed as the export began", table.name;
                hint = "run the export again";
                table = table.name
            );
            let hidden = list_hidden_definitions(table, row, &defaults);
            if !hidden.is_empty() {
                notes.push(format!("omitted {} of {}: the login lacks VIEW DEFINITION", hidden.join(", "), table.name));
                plan.hidden_definitions.insert(table.name.clone(), hidden);
            }
            if allows_ddl {
                plan.tables.insert(table.name.clone(), TableIdentity::new(row, &columns));
            }
        }
        plan.privileges = Some(privileges);
        self.read_plan = Arc::new(plan);
        Ok(Snapshot { catalog, consistency, position, notes })
    }
}

fn fail_on_unreadable_tables(problems: &[Diagnostic]) -> Result<()> {
    fail_with_heading("some tables would not be read as they are stored", problems)
}

/// For the history table of each memory-optimized table.
fn build_history_from_items(catalog: &Catalog) -> Result<HashMap<QualifiedName, String>> {
    let mut from_items = HashMap::new();
    for current in catalog.tables.iter().filter(|table| table.native.contains_key(MEMORY_OPTIMIZED)) {
        let Some(period) = SystemTimePeriod::from_table(current)? else { continue };
        let Some(history) = period.history.as_ref().and_then(|name| catalog.find_table(name)) else { continue };
        from_items.insert(history.name.clone(), period.build_history_from_item(current, history));
    }
    Ok(from_items)
}

//! Begins an export: locks its tables, and takes the snapshot that every connection shares.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::{Context, Result};

use super::{
    Connection, DIALECT, dependencies,
    read_plan::{PlannedObjects, PlannedTable},
};
use crate::{
    engine::{Session, Snapshot},
    error::{Classify, DatabaseErrorKind, ErrorKind, bail, ensure},
    schema::{Consistency, TableSelection},
};

const BEGIN: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ, READ ONLY";
const ATTEMPT_COUNT: usize = 3;

pub fn begin_snapshot(
    connection: &mut Connection,
    consistency: Consistency,
    selection: &TableSelection,
) -> Result<Snapshot> {
    let lock_mode = match consistency {
        Consistency::DatabaseSnapshot => {
            bail!(Unsupported, "PostgreSQL has no database snapshots"; hint = "the default, --consistency snapshot, is equivalent")
        }
        Consistency::Lock => Some("SHARE"),
        Consistency::Snapshot => Some("ACCESS SHARE"),
        Consistency::None => None,
    };
    for _ in 0..ATTEMPT_COUNT {
        let planned = PlannedObjects::read(connection, selection, lock_mode.is_some())?;
        check_readable(&planned, &connection.connection_string.user)?;
        let mut position = BTreeMap::new();
        connection.snapshot_import_sql = Some(Vec::new());
        if let Some(lock_mode) = lock_mode {
            connection.snapshot_import_sql = Some(take_snapshot(connection, &planned, lock_mode)?);
            position.extend(query_lsn(connection)?.map(|lsn| ("lsn".to_owned(), lsn)));
        }
        let catalog = connection.read_catalog()?;
        // Tables are locked by name, so DDL that committed meanwhile may have left some unlocked.
        let selected = catalog.tables.iter().map(|table| &table.name).filter(|name| selection.contains(name));
        if selected.eq(planned.tables.keys())
            && planned.is_unchanged_in(&PlannedObjects::read(connection, selection, lock_mode.is_some())?)
        {
            connection.planned_objects = Some(Arc::new(planned));
            let notes = dependencies::describe_large_objects(&catalog).into_iter().collect();
            return Ok(Snapshot { catalog, consistency, position, notes });
        }
        if lock_mode.is_some() {
            connection.execute("ROLLBACK")?;
        }
    }
    bail!(
    ConcurrentChange,
    "tables were created, dropped or renamed during each of {ATTEMPT_COUNT} attempts to begin the export";
    hint = "run the export again"
        )
}

/// Returns the statements with which another connection imports the snapshot.
fn take_snapshot(connection: &mut Connection, planned: &PlannedObjects, lock_mode: &str) -> Result<Vec<String>> {
    let mut tables: Vec<_> = planned.tables.values().collect();
    tables.sort_by_key(|table| table.oid);
    let names: Vec<_> = tables.iter().map(|table| DIALECT.quote_name(&table.name)).collect();
    // TRUNCATE and some ALTERs ignore snapshots, so the locks come first; LOCK itself takes no snapshot.
    let mut statements = vec![BEGIN.to_owned()];
    if !names.is_empty() {
        statements.push(format!("LOCK TABLE {} IN {lock_mode} MODE", names.join(", ")));
    }
    connection.execute_all(&statements).context("cannot lock the tables against TRUNCATE and ALTER")?;
    let rows = connection.query("SELECT pg_catalog.pg_export_snapshot()")?;
    let snapshot = rows
        .into_iter()
        .flatten()
        .flatten()
        .next()
        .context_as(ErrorKind::SnapshotUnavailable, "the server exported no snapshot")?;
    // A worker that queued behind a session waiting for this connection's locks would deadlock the export.
    statements.iter_mut().skip(1).for_each(|lock| lock.push_str(" NOWAIT"));
    statements.insert(1, format!("SET TRANSACTION SNAPSHOT {}", DIALECT.format_text_literal(&snapshot)));
    Ok(statements)
}

/// `None` if the LSN is unavailable, as on an Aurora reader or on Aurora without `wal_level = logical`.
fn query_lsn(connection: &mut Connection) -> Result<Option<String>> {
    let sql = "SAVEPOINT ibb_lsn; SELECT CASE WHEN pg_catalog.pg_is_in_recovery()
        THEN pg_catalog.pg_last_wal_replay_lsn() ELSE pg_catalog.pg_current_wal_lsn() END; RELEASE ibb_lsn";
    match connection.query(sql) {
        Ok(rows) => Ok(rows.into_iter().flatten().flatten().next()),
        Err(error) if DatabaseErrorKind::from_error(&error) == DatabaseErrorKind::Transient => Err(error),
        Err(_) => connection.execute("ROLLBACK TO ibb_lsn; RELEASE ibb_lsn").map(|_| None),
    }
}

fn check_readable(planned: &PlannedObjects, user: &str) -> Result<()> {
    let list_tables = |is_listed: fn(&PlannedTable) -> bool| {
        let tables = planned.tables.values().filter(|table| is_listed(table));
        tables.map(|table| DIALECT.quote_name(&table.name)).collect::<Vec<_>>().join(", ")
    };
    let role = DIALECT.quote_identifier(user);
    let denied = list_tables(|table| !table.is_allowed);
    ensure!(
            denied.is_empty(),
    PermissionDenied,
    "some tables cannot be read";
    hint = format!("exclude them, or grant USAGE on their schemas and: GRANT SELECT ON {denied} TO {role}")
        );
    let filtered = list_tables(|table| table.is_filtered);
    ensure!(
            filtered.is_empty(),
    PermissionDenied,
    "row-level security would hide rows of {filtered}";
    hint = format!("exclude them, or: ALTER ROLE {role} BYPASSRLS")
        );
    let unavailable = list_tables(|table| table.is_unavailable);
    ensure!(
            unavailable.is_empty(),
    PreconditionFailed,
    "a standby has no rows of the unlogged tables {unavailable}";
    hint = "omit them with --exclude, or export from the primary"
        );
    Ok(())
}

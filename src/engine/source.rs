//! Reading a database from a consistent snapshot.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Session;
use crate::{
    batch::BatchLimit,
    error::bail,
    schema::{Catalog, Column, Consistency, QualifiedName, Sequence, Table, TableSelection},
};

/// A read-only connection. Dropping it releases its resources, such as locks or a database snapshot.
pub trait Source: Session {
    /// Starts the snapshot that this connection and those from `open_snapshot_connection` read. Fails if a selected table would not be
    /// read completely and unmodified, as under row-level security.
    fn begin_snapshot(&mut self, consistency: Consistency, selection: &TableSelection) -> Result<Snapshot>;

    /// Reopens the snapshot of an interrupted export, given its [`Snapshot::position`].
    /// Returns `None` if the engine cannot.
    fn resume_snapshot(
        &mut self,
        consistency: Consistency,
        selection: &TableSelection,
        _position: &BTreeMap<String, String>,
    ) -> Result<Option<Snapshot>> {
        if consistency == Consistency::None { self.begin_snapshot(consistency, selection).map(Some) } else { Ok(None) }
    }

    /// Opens another connection on the same snapshot, or returns `None` if the snapshot cannot be shared. Called
    /// immediately after `begin_snapshot`, and again to replace a lost connection, which may be this one. It must never
    /// return a connection that reads a different snapshot.
    fn open_snapshot_connection(&mut self) -> Result<Option<Box<dyn Source>>>;

    /// Divides `table` into about `segment_count` segments that together contain each row exactly once, even under
    /// concurrent writes. Makes no round trip if `segment_count` is 1.
    fn split_table(&mut self, table: &Table, segment_count: u64) -> Result<Vec<Segment>>;

    /// The columns of a `SELECT`, all nullable, typed so that `read` can take them from a segment whose
    /// `from` is that query in parentheses. `catalog` is this connection's.
    fn describe_query(&mut self, _select: &str, _catalog: &Catalog) -> Result<Vec<Column>> {
        bail!(Unsupported, "this engine cannot describe a query")
    }

    /// Fails, with a hint, if the exported `tables` and `sequences` depend on an object that cannot be
    /// exported, such as a sequence that the role may not read.
    fn check_dependencies(&mut self, _tables: &[&Table], _sequences: &[Sequence]) -> Result<()> {
        Ok(())
    }

    /// Fails if a table that was read is no longer the object that `begin_snapshot` planned. Called once, after all reads,
    /// on the connection that began the snapshot or, if that was lost, on one from `open_snapshot_connection`.
    fn confirm_snapshot(&mut self) -> Result<()> {
        Ok(())
    }

    /// The table in which the server keeps the earlier versions of `table`'s rows. It gets the same masks.
    fn get_history_table(&self, _table: &Table) -> Option<QualifiedName> {
        None
    }

    /// Declares the upcoming reads of small tables, so that the engine can batch their round trips.
    fn prefetch_reads(&mut self, _: &[ReadRequest]) -> Result<()> {
        Ok(())
    }

    /// Whether a read makes progress while its sink is processing a batch, because the server continues to send.
    fn has_server_side_streaming(&self) -> bool {
        true
    }

    /// Returns a callback with which another thread can cancel this connection's running statement.
    fn create_canceller(&mut self) -> Result<Option<Canceller>> {
        Ok(None)
    }
}

pub type Canceller = Box<dyn Fn() + Send>;

pub struct Snapshot {
    /// Includes unselected tables. Sequence states are read after the snapshot starts, so none lags behind the rows.
    pub catalog: Catalog,
    pub consistency: Consistency,
    /// The server's identifier for the snapshot: `lsn`, `scn`, `change_tracking_version`.
    pub position: BTreeMap<String, String>,
    /// Notes for the user, such as why a table was omitted from the catalog.
    pub notes: Vec<String>,
}

/// A subset of a table's rows. The default is the entire table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    /// A `FROM` item to read instead of the table, such as one of its partitions.
    pub from: Option<String>,
    pub predicate: Option<String>,
}

#[derive(Clone, Copy)]
pub struct ReadRequest<'a> {
    pub table: &'a Table,
    /// The columns to read, in output order.
    pub columns: &'a [Column],
    pub segment: &'a Segment,
    /// The user's predicate.
    pub filter: Option<&'a str>,
    pub limit: BatchLimit,
}

static FULL_TABLE_SEGMENT: Segment = Segment { from: None, predicate: None };

impl<'a> ReadRequest<'a> {
    pub fn from_table(table: &'a Table, columns: &'a [Column]) -> Self {
        Self { table, columns, segment: &FULL_TABLE_SEGMENT, filter: None, limit: BatchLimit::default() }
    }

    /// ` WHERE …` for the segment and the filter, or an empty string.
    pub fn build_where_clause(&self) -> String {
        // The newline terminates a trailing `--` comment in the user's predicate.
        let terms: Vec<_> = self
            .segment
            .predicate
            .as_deref()
            .into_iter()
            .chain(self.filter)
            .map(|term| format!("({term}\n)"))
            .collect();
        if terms.is_empty() { String::new() } else { format!(" WHERE {}", terms.join(" AND ")) }
    }
}

impl Segment {
    /// Builds the ranges of `key` between the ascending `boundaries`. The first and last are unbounded, and the first
    /// also includes NULL keys if `is_nullable` is set.
    pub fn from_boundaries(key: &str, boundaries: &[String], is_nullable: bool) -> Vec<Self> {
        let build_predicate = |segment_index: usize| match (
            segment_index.checked_sub(1).map(|previous_index| &boundaries[previous_index]),
            boundaries.get(segment_index),
        ) {
            (None, None) => None,
            (None, Some(end)) if is_nullable => Some(format!("{key} < {end} OR {key} IS NULL")),
            (None, Some(end)) => Some(format!("{key} < {end}")),
            (Some(start), Some(end)) => Some(format!("{key} >= {start} AND {key} < {end}")),
            (Some(start), None) => Some(format!("{key} >= {start}")),
        };
        (0..=boundaries.len())
            .map(|segment_index| Self { from: None, predicate: build_predicate(segment_index) })
            .collect()
    }
}

//! Finds and compares the rows that `--stage` did not load, which a swap would replace with stale ones.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context as _, Result};

use super::get_staging_database;
use crate::{
    diff::read_digest,
    engine::{ConnectOptions, Database, DatabaseSwap, ReadRequest, Target},
    schema::Table,
    transform::Digest,
};

/// A table that was not staged, or the rest of one that was staged with a `where`.
pub struct UnstagedTable {
    pub live: Table,
    staging: Table,
    /// Selects the rows that were not staged. `None` for all rows.
    pub filter: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TableChecksum {
    pub row_count: u64,
    digest: Digest,
}

/// The tables in both databases that are not among `staged_tables`, or that were staged with one of `row_filters`.
pub fn find_unstaged_tables<'a>(
    database_swap: &mut dyn DatabaseSwap,
    connect_options: ConnectOptions,
    staged_tables: impl Iterator<Item = &'a String>,
    row_filters: &BTreeMap<String, String>,
) -> Result<Vec<UnstagedTable>> {
    let live_catalog = database_swap.get_live_database()?.connect_target(connect_options)?.read_catalog()?;
    let staging_catalog = get_staging_database(database_swap)?.connect_target(connect_options)?.read_catalog()?;
    let get_key = |table: &Table| database_swap.normalize_table_name(&table.name.to_string()).to_owned();
    let mut staging_tables: HashMap<_, _> =
        staging_catalog.tables.into_iter().map(|table| (get_key(&table), table)).collect();
    let staged: HashSet<_> = staged_tables.map(|name| database_swap.normalize_table_name(name)).collect();
    let filters: HashMap<_, _> =
        row_filters.iter().map(|(name, filter)| (database_swap.normalize_table_name(name), filter)).collect();
    let mut unstaged = Vec::new();
    for live in live_catalog.tables {
        let key = get_key(&live);
        let filter = filters.get(key.as_str()).map(|filter| format!("CASE WHEN ({filter}\n) THEN 1 ELSE 0 END = 0"));
        // The comparison of definitions reports a table that one side lacks.
        if let Some(staging) = staging_tables.remove(&key)
            && (filter.is_some() || !staged.contains(key.as_str()))
        {
            unstaged.push(UnstagedTable { live, staging, filter });
        }
    }
    Ok(unstaged)
}

impl UnstagedTable {
    pub fn describe(&self) -> String {
        format!("{}{}", self.live.name, if self.filter.is_some() { " outside its `where`" } else { "" })
    }

    fn read_checksum(&self, target: &mut dyn Target, table: &Table) -> Result<TableChecksum> {
        // Use the live table's column order, which the staging table's may differ from. Skip generated columns.
        let stored_columns = self.live.columns.iter().filter(|column| column.generated.is_none());
        let columns: Vec<_> = stored_columns
            .filter_map(|column| table.columns.iter().find(|candidate| candidate.name == column.name))
            .cloned()
            .collect();
        let request = ReadRequest { filter: self.filter.as_deref(), ..ReadRequest::from_table(table, &columns) };
        let count_all = target.dialect().get_count_expression();
        let row_count = target.query_count(&format!(
            "SELECT {count_all} FROM {}{}",
            target.build_from_item(table),
            request.build_where_clause()
        ))?;
        let digest =
            if columns.is_empty() || row_count == 0 { Digest::default() } else { read_digest(target, &request)? };
        Ok(TableChecksum { row_count, digest })
    }
}

#[derive(Clone, Copy)]
pub enum DefinitionSide {
    Live,
    Staging,
}

/// One checksum for each table, in a `database` that has the tables as `definition` describes them.
pub fn read_checksums(
    database: &dyn Database,
    connect_options: ConnectOptions,
    tables: &[UnstagedTable],
    definition: DefinitionSide,
) -> Result<Vec<TableChecksum>> {
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    let mut target = database.connect_target(connect_options)?;
    let read = |unstaged: &UnstagedTable| {
        let table = match definition {
            DefinitionSide::Live => &unstaged.live,
            DefinitionSide::Staging => &unstaged.staging,
        };
        unstaged
            .read_checksum(&mut *target, table)
            .with_context(|| format!("cannot read {}, which was not staged", table.name))
    };
    tables.iter().map(read).collect()
}

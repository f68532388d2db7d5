//! Confirms that the journal's record of a table still describes it, without reading its rows.

use std::{
    collections::BTreeMap,
    fmt,
    thread::{self, JoinHandle},
    time::Duration,
};

use anyhow::Result;

use crate::{
    bundle::BundleKind,
    engine::{ConnectOptions, Target},
    import::{ImportRecord, Importer, journal::records::TableRecord, table_mapping::TableMapping, verification},
};

/// Below this, counting takes less time than a second login.
const MIN_OVERLAPPED_ROW_COUNT: u64 = 100_000;
/// One process counts about this many rows in the time that applying one change takes.
const COUNTED_ROWS_PER_CHANGE: u64 = 200;
/// The count may queue behind DDL that waits for the import's locks, a deadlock that the server cannot detect.
const COUNT_LOCK_TIMEOUT: Duration = Duration::from_secs(1);

/// The journal's record of a table, with the table's current state on the server.
#[derive(Clone, Copy)]
pub struct RecordedBase {
    pub record: TableRecord,
    /// `None` if the journal has no fingerprint for the table.
    pub has_same_fingerprint: Option<bool>,
    pub row_count: u64,
    /// The last import was this delta, with the same tables and rules.
    pub is_from_same_job: bool,
}

/// By table name, a hash of the table's id, its row filter and its column mapping.
pub fn compute_fingerprints(
    target: &mut dyn Target,
    table_mappings: &[&TableMapping],
) -> Result<BTreeMap<String, String>> {
    let table_ids = target.list_table_ids()?;
    let mut fingerprints = BTreeMap::new();
    for table_mapping in table_mappings {
        let hashed = table_mapping
            .mapping
            .columns
            .iter()
            .filter(|mapped| table_mapping.entry.hashed_column_indexes.contains(&mapped.source_index));
        let columns = hashed.map(|mapped| {
            let column = &table_mapping.table.columns[mapped.target_index];
            (
                &table_mapping.entry.columns()[mapped.source_index].name,
                mapped.target_index,
                &column.name,
                &column.native_type,
            )
        });
        let input = (table_ids.get(&table_mapping.table.name), &table_mapping.rules.filter, Vec::from_iter(columns));
        let hash = blake3::hash(&serde_json::to_vec(&input)?);
        fingerprints.insert(table_mapping.table.name.to_string(), hash.to_hex()[..32].to_owned());
    }
    Ok(fingerprints)
}

/// The existing tables among `table_mappings` that `last_import` records.
fn filter_recorded<'p, 'a>(
    last_import: &ImportRecord,
    table_mappings: &'p [TableMapping<'a>],
) -> Vec<&'p TableMapping<'a>> {
    table_mappings
        .iter()
        .filter(|table_mapping| {
            !table_mapping.is_new && last_import.tables.contains_key(&table_mapping.table.name.to_string())
        })
        .collect()
}

/// The recorded tables of a delta, by name, and the check of their row counts if it is still running.
#[derive(Default)]
pub struct RecordedBases {
    pub tables: BTreeMap<String, RecordedBase>,
    pending_count: Option<JoinHandle<bool>>,
}

/// The recorded row counts were assumed and not confirmed, so the delta must be applied again after a count.
#[derive(Debug)]
pub struct UnconfirmedRowCounts;

impl fmt::Display for UnconfirmedRowCounts {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("the recorded row counts were not confirmed")
    }
}

impl std::error::Error for UnconfirmedRowCounts {}

impl RecordedBases {
    /// With `may_overlap`, large tables are assumed to have their recorded row counts while a second connection counts
    /// them. The tables must be locked against writers.
    pub fn read(importer: &mut Importer, table_mappings: &[TableMapping], may_overlap: bool) -> Result<Self> {
        if importer.manifest().kind != BundleKind::Delta {
            return Ok(Self::default());
        }
        let Some(last_import) = &importer.last_import else {
            return Ok(Self::default());
        };
        let table_mappings = filter_recorded(last_import, table_mappings);
        let names: Vec<_> = table_mappings.iter().map(|table_mapping| table_mapping.table.name.to_string()).collect();
        let mut row_counts: Vec<_> = names.iter().map(|name| last_import.tables[name].row_count).collect();
        let expected_record = importer.build_expected_record();
        let is_from_same_job =
            last_import.job_hash == expected_record.job_hash && last_import.bundle == expected_record.bundle;
        let database = importer.connection.database;
        let should_overlap = may_overlap
            && importer.context.jobs > 1
            && database.dialect().get_capabilities().has_nonblocking_reads
            // A hook may set session state that the row filters use.
            && importer.options.settings.before.is_empty()
            && row_counts.iter().sum::<u64>() >= MIN_OVERLAPPED_ROW_COUNT;
        let connect_options = ConnectOptions { lock_timeout: COUNT_LOCK_TIMEOUT, ..ConnectOptions::default() };
        let second_connection = if should_overlap { database.connect_target(connect_options).ok() } else { None };
        let target = importer.connection.get()?;
        let queries = verification::build_count_queries(target, &table_mappings);
        let mut pending_count = None;
        if let Some(mut connection) = second_connection {
            let expected = row_counts.clone();
            let change_count: u64 = table_mappings.iter().map(|table_mapping| table_mapping.entry.row_count).sum();
            let is_count_shorter = change_count * COUNTED_ROWS_PER_CHANGE >= expected.iter().sum();
            let settings = if is_count_shorter { database.dialect().get_serial_query_settings() } else { &[] };
            let count_rows = move || {
                settings.iter().all(|sql| connection.execute(sql).is_ok())
                    && verification::run_count_queries(&mut *connection, &queries)
                        .is_ok_and(|actual| actual == expected)
            };
            pending_count = Some(thread::spawn(count_rows));
        } else {
            row_counts = verification::run_count_queries(target, &queries)?;
        }
        let fingerprints = compute_fingerprints(target, &table_mappings)?;
        let mut tables = BTreeMap::new();
        for (name, row_count) in names.into_iter().zip(row_counts) {
            let has_same_fingerprint =
                last_import.fingerprints.get(&name).map(|recorded| *recorded == fingerprints[&name]);
            let record = last_import.tables[&name];
            tables.insert(name, RecordedBase { record, has_same_fingerprint, row_count, is_from_same_job });
        }
        Ok(Self { tables, pending_count })
    }

    /// Waits for the second connection's count, if there is one.
    pub fn confirm_row_counts(&mut self) -> Result<()> {
        let is_confirmed = self.pending_count.take().is_none_or(|count| count.join().unwrap_or(false));
        if is_confirmed { Ok(()) } else { Err(UnconfirmedRowCounts.into()) }
    }
}

//! Mode history (SCD Type 2): keeps every version of each row, valid from `valid_from` until `valid_to`, exclusive.

mod run_log;
pub mod schema;
mod validity_period;

use anyhow::Result;
pub use run_log::{HistoryRun, HistoryRunLog};
pub use schema::HistoryColumnIndexes;
use validity_period::ValidityPeriod;
pub use validity_period::build_current_version_filter;

use super::{
    keyless_delete,
    staging_table::{RowOperation, StagingTable, build_constant_array, check_affected_rows},
    target_table::{ChangeSet, MatchCriteria, TargetTable},
};
use crate::{
    batch::{Batch, ColumnBuilder},
    diff::{ChangeCounts, DiffRow, KeyedDiff, row_codec},
    engine::{LoadRequest, ReadRequest, Segment, Target},
    error::{bail, ensure},
    import::verification,
    runtime::{self, Context, NoProgress, ProgressTracker},
    value::Value,
};

pub struct HistoryImport<'a> {
    target_table: &'a TargetTable<'a>,
    history_columns: HistoryColumnIndexes,
    validity_period: ValidityPeriod,
    last_run: Option<HistoryRun>,
    /// The table's latest timestamp equals this run's `--as-of`.
    is_rerun: bool,
    has_external_rows: bool,
    /// The columns that the last run did not have, but in which current versions have values from earlier runs.
    restored_columns: Vec<String>,
}

impl<'a> HistoryImport<'a> {
    pub fn new(
        target: &mut dyn Target,
        target_table: &'a TargetTable<'a>,
        history_columns: HistoryColumnIndexes,
        as_of: &str,
        last_run: Option<&HistoryRun>,
    ) -> Result<Self> {
        let period = ValidityPeriod::new(target_table, history_columns, validity_period::parse_as_of(as_of)?)?;
        let has_rows = !target_table.table_mapping.is_new
            && !verification::list_non_empty_tables(target, &[target_table.table_mapping])?.is_empty();
        let last_run = if has_rows { last_run } else { None };
        let latest = if has_rows {
            ValidityPeriod::find_latest_timestamp(target, target_table, history_columns, last_run)?
        } else {
            None
        };
        if let Some(latest) = latest.filter(|&latest| latest > period.as_of) {
            let [latest, as_of] = [latest, period.as_of].map(Value::Timestamp);
            bail!(
                BaseMismatch,
                "the table's history reaches {latest}, and this bundle is older: it is as of {as_of} (both in UTC)"
            );
        }
        let has_external_rows = last_run.map_or(has_rows, |last_run| last_run.has_external_rows);
        let restored_columns =
            last_run.map_or(Ok(Vec::new()), |last_run| find_restored_columns(target, target_table, last_run))?;
        let is_rerun = latest == Some(period.as_of);
        Ok(Self {
            target_table,
            history_columns,
            has_external_rows,
            is_rerun,
            validity_period: period,
            last_run: last_run.cloned(),
            restored_columns,
        })
    }

    /// The run log's entry for this run.
    pub fn build_run_record(&self) -> HistoryRun {
        HistoryRun {
            table: self.target_table.table.name.clone(),
            row_filter: self.target_table.table_mapping.rules.filter.clone(),
            has_external_rows: self.has_external_rows,
            as_of: Value::Timestamp(self.validity_period.as_of).to_string(),
            columns: self.target_table.get_projection().columns.iter().map(|column| column.name.clone()).collect(),
            hash_is_supplied: self.history_columns.hash_is_supplied,
        }
    }

    /// The last run, if it hashed different columns. `None` for a keyless table, whose rows cannot be matched then.
    fn find_run_with_different_columns(&self) -> Option<&HistoryRun> {
        if self.target_table.key.is_empty() {
            return None;
        }
        let current_run = self.build_run_record();
        let differs = |last_run: &&HistoryRun| {
            last_run.columns != current_run.columns || last_run.hash_is_supplied != current_run.hash_is_supplied
        };
        self.last_run.as_ref().filter(differs)
    }

    /// Partitions the projection's column indexes into those that `last_run` also had, and new ones.
    fn partition_shared_columns(&self, last_run: &HistoryRun) -> (Vec<usize>, Vec<usize>) {
        let projection = self.target_table.get_projection();
        let is_shared = |&column_index: &usize| {
            let name = &projection.columns[column_index].name;
            self.target_table.key.contains(&column_index)
                || (last_run.columns.contains(name) || self.restored_columns.contains(name))
                    && projection.mapping.columns[column_index].target_index != self.history_columns.row_hash
        };
        (0..projection.columns.len()).partition(is_shared)
    }

    pub fn find_changes(
        &self,
        context: Context,
        target: &mut dyn Target,
        progress_bar: &dyn ProgressTracker,
    ) -> Result<(ChangeSet, ChangeCounts)> {
        let (change_set, counts) =
            self.target_table.find_changes(context, target, &self.build_match_criteria(), progress_bar)?;
        ensure!(
            !self.is_rerun || counts.count_changes() == 0,
            BaseMismatch, "the table's history has other rows for {} already", Value::Timestamp(self.validity_period.as_of);
            hint = "give a later --as-of"
        );
        Ok((change_set, counts))
    }

    fn build_match_criteria(&self) -> MatchCriteria {
        let full_row_criteria = self.target_table.build_full_row_criteria();
        match self.find_run_with_different_columns() {
            Some(last_run) => MatchCriteria {
                hashed_columns: full_row_criteria
                    .hashed_columns
                    .select_columns(&self.partition_shared_columns(last_run).0),
                ..full_row_criteria
            },
            None => MatchCriteria { hash_column_index: self.find_trusted_hash_column(), ..full_row_criteria },
        }
    }

    /// The index of the row hash column, if its values can be compared instead of the current versions' columns.
    fn find_trusted_hash_column(&self) -> Option<usize> {
        let is_trusted =
            !(self.history_columns.hash_is_supplied || self.has_external_rows || self.target_table.key.is_empty());
        is_trusted.then_some(self.history_columns.row_hash)
    }

    /// Whether applying these changes requires a staging table.
    pub fn needs_staging_table(&self, change_set: &ChangeSet, counts: ChangeCounts) -> bool {
        counts.updated + counts.deleted > 0
            || self.find_run_with_different_columns().is_some() && matches!(change_set, ChangeSet::Changes(_))
    }

    pub fn apply_changes(
        &self,
        context: Context,
        target: &mut dyn Target,
        change_set: &ChangeSet,
        staging_table: Option<&StagingTable>,
    ) -> Result<()> {
        let target_table = self.target_table;
        let diff = match change_set {
            ChangeSet::AllInserts => {
                return self.insert_versions(
                    target,
                    target_table.bundle_rows.read_batches(),
                    target_table.table_mapping.entry.row_count,
                );
            }
            ChangeSet::Changes(diff) => diff,
        };
        let counts = diff.counts;
        if counts.updated + counts.deleted > 0
            && let Some(staging_table) = staging_table
        {
            self.close_versions(context, target, staging_table, diff)?;
        }
        self.insert_versions(target, self.decode_batches(diff.iter_new_rows()), counts.inserted + counts.updated)?;
        staging_table.zip(self.find_run_with_different_columns()).map_or(Ok(()), |(staging_table, last_run)| {
            self.backfill_new_columns(context, target, staging_table, last_run)
        })
    }

    fn decode_batches(&self, rows: impl Iterator<Item = Result<DiffRow>>) -> impl Iterator<Item = Result<Batch>> {
        row_codec::decode_batches(&self.target_table.get_projection().columns, rows.map(|row| Ok(row?.encoded)))
    }

    fn close_versions(
        &self,
        context: Context,
        target: &mut dyn Target,
        staging_table: &StagingTable,
        diff: &KeyedDiff,
    ) -> Result<()> {
        let target_table = self.target_table;
        let valid_to = self.history_columns.valid_to;
        let encoded_valid_to = row_codec::encode_row([self.validity_period.valid_to.get()]);
        let rows = diff
            .iter_old_rows()
            .map(|row| row.map(|row| DiffRow { encoded: [row.encoded, encoded_valid_to.clone()].concat(), ..row }));
        let closed_count = staging_table.load_rows(
            target,
            RowOperation::Delete,
            &[target_table.list_identifying_columns(), vec![valid_to]].concat(),
            rows,
        )?;
        staging_table.prepare_for_joins(target)?;
        staging_table.check_unambiguous(target)?;
        let duplicates = if target_table.key.is_empty() {
            Some(keyless_delete::find_duplicates_to_reinsert(
                context,
                target,
                staging_table,
                diff,
                &target_table.list_mapped_columns(),
            )?)
        } else {
            None
        };
        let reopened_count = duplicates.as_ref().map_or(0, |duplicates| duplicates.counts.deleted);
        let column = staging_table.dialect.quote_identifier(&target_table.table.columns[valid_to].name);
        let close_condition =
            staging_table.build_staged_condition(&staging_table.target_qualifier, &[RowOperation::Delete]);
        let valid_to_sql = format!(
            "(SELECT MAX({}) FROM {})",
            staging_table.quote_temp_column(valid_to),
            staging_table.quote_temp_table()
        );
        check_affected_rows(
            "closed",
            target.execute(&format!(
                "UPDATE {} SET {column} = {valid_to_sql} WHERE {close_condition}",
                staging_table.target_sql
            ))?,
            closed_count + reopened_count,
        )?;
        duplicates.map_or(Ok(()), |duplicates| {
            self.insert_versions(target, self.decode_batches(duplicates.iter_old_rows()), reopened_count)
        })
    }

    fn insert_versions(
        &self,
        target: &mut dyn Target,
        batches: impl Iterator<Item = Result<Batch>> + Send,
        row_count: u64,
    ) -> Result<()> {
        if row_count == 0 {
            return Ok(());
        }
        let target_table = self.target_table;
        let batches = batches.map(|batch| target_table.cancellation.fail_if_cancelled().and(batch));
        let history_columns = self.history_columns;
        let period_values = [
            (history_columns.valid_from, self.validity_period.valid_from.get()),
            (history_columns.valid_to, self.validity_period.open_end.get()),
        ];
        let columns = target_table.get_columns(
            &[
                target_table.list_mapped_columns(),
                self.list_computed_hash_column(),
                vec![history_columns.valid_from, history_columns.valid_to],
            ]
            .concat(),
        );
        let load = LoadRequest {
            columns: &columns,
            row_count: Some(row_count),
            ..LoadRequest::from_table(target_table.table)
        };
        let produce_versions = |send: &mut dyn FnMut(Batch) -> Result<()>| {
            for batch in self.append_hashes(batches) {
                let mut batch = batch?;
                for (column_index, value) in period_values {
                    batch.columns.push(build_constant_array(
                        &target_table.table.columns[column_index],
                        value,
                        batch.row_count,
                    )?);
                }
                send(batch)?;
            }
            Ok(())
        };
        check_affected_rows(
            "inserted",
            runtime::run_pipeline(produce_versions, |batches| target.load_rows(&load, batches))?,
            row_count,
        )
    }

    /// The column that `append_hashes` adds, if it adds one.
    fn list_computed_hash_column(&self) -> Vec<usize> {
        Vec::from_iter((!self.history_columns.hash_is_supplied).then_some(self.history_columns.row_hash))
    }

    fn append_hashes(&self, batches: impl Iterator<Item = Result<Batch>>) -> impl Iterator<Item = Result<Batch>> {
        let column = &self.target_table.table.columns[self.history_columns.row_hash];
        let mut hasher = self.target_table.get_projection().create_hasher();
        batches.map(move |batch| {
            let mut batch = batch?;
            if !self.history_columns.hash_is_supplied {
                let mut builder = ColumnBuilder::new(column.logical_type);
                for hash in hasher.hash(&batch) {
                    if column.logical_type.is_textual() {
                        builder.push(Value::Text(&hex::encode(hash)));
                    } else {
                        builder.push(Value::Bytes(&hash));
                    }
                }
                batch.columns.push(builder.finish()?.into());
            }
            Ok(batch)
        })
    }

    /// Backfills new columns and their row hashes in the current versions, without creating new versions.
    fn backfill_new_columns(
        &self,
        context: Context,
        target: &mut dyn Target,
        staging_table: &StagingTable,
        last_run: &HistoryRun,
    ) -> Result<()> {
        // A row hash does not cover column names, so it is unchanged after a rename. Compare the values first.
        self.update_in_place(context, target, staging_table, last_run, None)?;
        self.find_trusted_hash_column()
            .map_or(Ok(()), |hash| self.update_in_place(context, target, staging_table, last_run, Some(hash)))
    }

    /// Updates the current versions that differ from the bundle in their values, or else in the hash column `hash_column_index`.
    fn update_in_place(
        &self,
        context: Context,
        target: &mut dyn Target,
        staging_table: &StagingTable,
        last_run: &HistoryRun,
        hash_column_index: Option<usize>,
    ) -> Result<()> {
        let target_table = self.target_table;
        let (change_set, counts) = target_table.find_changes(
            context,
            target,
            &MatchCriteria { hash_column_index, ..target_table.build_full_row_criteria() },
            &NoProgress,
        )?;
        ensure!(
            counts.inserted + counts.deleted == 0,
            ConcurrentChange,
            "the table's current versions changed during the import"
        );
        let ChangeSet::Changes(diff) = change_set else { return Ok(()) };
        if counts.updated == 0 {
            return Ok(());
        }
        let new_columns = self
            .partition_shared_columns(last_run)
            .1
            .into_iter()
            .map(|column_index| target_table.list_mapped_columns()[column_index]);
        let updated_columns: Vec<_> = new_columns.chain(self.list_computed_hash_column()).collect();
        let rows = self.append_hashes(self.decode_batches(diff.iter_new_rows()));
        staging_table.load_batches(
            target,
            RowOperation::Update,
            &[target_table.list_mapped_columns(), self.list_computed_hash_column()].concat(),
            rows,
        )?;
        staging_table.prepare_for_joins(target)?;
        check_affected_rows(
            "updated",
            staging_table.update_target_rows(target, &[RowOperation::Update], &updated_columns)?,
            counts.updated,
        )?;
        staging_table.delete_staged(target, RowOperation::Update)
    }
}

/// Finds the columns that `last_run` lacked but that have values in current versions. A backfill would overwrite those.
fn find_restored_columns(
    target: &mut dyn Target,
    target_table: &TargetTable,
    last_run: &HistoryRun,
) -> Result<Vec<String>> {
    let mut restored = Vec::new();
    for column in target_table.get_projection().columns.iter().filter(|column| !last_run.columns.contains(&column.name))
    {
        let dialect = target.dialect();
        let terms = target_table
            .current_version_filter
            .iter()
            .cloned()
            .chain([format!("{} IS NOT NULL", dialect.quote_identifier(&column.name))]);
        let segment = Segment { from: None, predicate: Some(Vec::from_iter(terms).join(" AND ")) };
        let request = ReadRequest {
            segment: &segment,
            filter: target_table.table_mapping.rules.filter.as_deref(),
            ..ReadRequest::from_table(target_table.table, &[])
        };
        let select = format!(
            "SELECT 1 AS one FROM {}{}",
            target.build_from_item(target_table.table),
            request.build_where_clause()
        );
        if !target.query(&dialect.apply_row_limit(&select, 1))?.is_empty() {
            restored.push(column.name.clone());
        }
    }
    Ok(restored)
}

//! Applies a delta. The table must contain the base bundle OLD, and the affected rows must still have OLD's values.

use anyhow::Result;

use super::{
    base::RecordedBase,
    staging_table::{RowOperation, StagingTable},
    target_table::{ChangeSet, TargetTable, decode_stored_hashes},
};
use crate::{
    bundle::{
        BundleTable,
        delta::{TableDelta, TableVersion},
    },
    diff::{BundleRowSource, ChangeCounts, ColumnProjection, KeyedDiff, RowSpool, keys},
    engine::Target,
    error::{Classify, ErrorKind, bail, ensure, error},
    import::journal::records::TableRecord,
    mapping::{ColumnMapping, MappedColumn, MappingSource},
    runtime::{Context, NoProgress, format_count},
    transform::{CoercionRules, Conversion, Digest},
};

pub struct DeltaImport<'a> {
    target_table: &'a TargetTable<'a>,
    is_same_engine: bool,
    table_delta: &'a TableDelta,
    /// OLD's version of the updated and deleted rows, in the target's types.
    old_rows: Option<BundleRowSource<'a>>,
}

/// Which of the delta's two states a table is in.
pub enum TableState {
    Old,
    New,
    /// The table was loaded with OLD, and has changed since. `check_affected_keys` may give a more precise error.
    Modified(anyhow::Error),
}

fn build_table_record(state: &TableVersion) -> TableRecord {
    TableRecord { row_count: state.row_count, digest: state.digest }
}

impl<'a> DeltaImport<'a> {
    pub fn new(target: &dyn Target, target_table: &'a TargetTable<'a>) -> Result<Self> {
        let bundle = target_table.bundle_rows.bundle;
        let table_mapping = target_table.table_mapping;
        let dialect = target.dialect();
        let (table_delta, old) = bundle.manifest.get_table_delta(table_mapping.entry)?;
        let is_same_engine = bundle.manifest.origin.engine == dialect.name();
        let build_old_rows = |old: &'a BundleTable| {
            let source =
                MappingSource { table: &table_mapping.entry.table, statistics: Some(&old.statistics), is_same_engine };
            let projection = ColumnProjection::new(
                ColumnMapping::new(
                    source,
                    target_table.table,
                    &table_mapping.rules,
                    dialect.get_capabilities().max_identifier_length,
                )?
                .columns,
                target_table.table,
            );
            anyhow::Ok(BundleRowSource::new(
                bundle,
                old,
                ColumnProjection::from_table_columns([table_mapping.entry.columns().len()], &old.table),
                projection,
            ))
        };
        Ok(Self { target_table, is_same_engine, table_delta, old_rows: old.map(build_old_rows).transpose()? })
    }

    pub fn get_counts(&self) -> ChangeCounts {
        self.table_delta.into()
    }

    pub fn get_expected_record(&self) -> TableRecord {
        build_table_record(&self.table_delta.new)
    }

    /// Trusts `base` only if it still describes the table, and reads the table otherwise.
    pub fn detect_state(&self, target: &mut dyn Target, base: Option<RecordedBase>) -> Result<TableState> {
        let old = build_table_record(&self.table_delta.old);
        let new = self.get_expected_record();
        let is_readable = !self.is_converted() && self.build_reverse_projection()?.is_some();
        let base = base.filter(|base| base.record == old || base.record == new);
        let was_loaded_with_old = base.is_some_and(|base| base.record == old);
        let base = base.filter(|base| base.has_same_fingerprint.unwrap_or(!is_readable));
        let actual = match base {
            _ if self.target_table.table_mapping.is_new => TableRecord::default(),
            Some(base) if base.row_count == base.record.row_count => base.record,
            Some(base) if !is_readable => TableRecord { row_count: base.row_count, ..base.record },
            _ => self.read_table_record(target)?,
        };
        // Row ids are not hashed, so the digest cannot show whether a change of only those was applied.
        let was_applied = base.is_some_and(|base| base.is_from_same_job);
        if actual == old
            && !was_applied
            && self.target_table.table.find_row_id_column().is_some()
            && self.get_counts().count_changes() > 0
        {
            return Ok(TableState::Old);
        }
        if actual == new {
            return Ok(TableState::New);
        }
        if actual == old {
            return Ok(TableState::Old);
        }
        let error = error!(
            BaseMismatch,
            "the table does not hold the rows that this delta starts from (bundle {}, {}; the table has {})",
            self.table_delta.old.bundle_id, format_count(old.row_count, "row"), format_count(actual.row_count, "row");
            hint = "apply deltas in the order they were made, or start again from a full bundle with --mode sync"
        );
        if was_loaded_with_old { Ok(TableState::Modified(error)) } else { Err(error) }
    }

    /// Whether the import may store other values than the source's.
    fn is_converted(&self) -> bool {
        let target_table = self.target_table;
        let is_retyped = |mapped: &MappedColumn| {
            target_table.table_mapping.entry.columns()[mapped.source_index].logical_type
                != target_table.table.columns[mapped.target_index].logical_type
        };
        !target_table.table_mapping.rules.coerce.is_empty()
            || target_table.get_projection().mapping.columns.iter().any(is_retyped)
    }

    /// Reads the table, and computes the row count and digest that an export of it would have.
    pub fn read_table_record(&self, target: &mut dyn Target) -> Result<TableRecord> {
        let Some(reverse_projection) = self.build_reverse_projection()? else {
            bail!(
                BaseMismatch, "the journal has no valid record of the table, which lacks some of the delta's columns";
                hint = "start again from a full bundle with --mode sync"
            );
        };
        let mut hasher = reverse_projection.create_hasher();
        let mut record = TableRecord { row_count: 0, digest: Digest::default() };
        self.target_table.read_rows(target, &reverse_projection.mapping.list_source_indexes(), None, |batch| {
            record.digest.add_rows(&hasher.hash(&reverse_projection.convert_batch(&batch)?.batch));
            record.row_count += batch.row_count as u64;
            Ok(())
        })?;
        Ok(record)
    }

    /// Projects the target's columns back to the bundle's hashed columns. `None` if one of those is unmapped.
    fn build_reverse_projection(&self) -> Result<Option<ColumnProjection>> {
        let table_mapping = self.target_table.table_mapping;
        let mut columns = Vec::new();
        for &column_index in &table_mapping.entry.hashed_column_indexes {
            let Some(mapped) = table_mapping.mapping.columns.iter().find(|mapped| mapped.source_index == column_index)
            else {
                return Ok(None);
            };
            let target_column = &table_mapping.table.columns[mapped.target_index];
            let source_column = &table_mapping.entry.columns()[column_index];
            let conversion = if target_column.logical_type == source_column.logical_type {
                None
            } else {
                Conversion::plan(target_column, None, source_column, self.is_same_engine, CoercionRules::default())?
            };
            columns.push(MappedColumn { source_index: mapped.target_index, target_index: column_index, conversion });
        }
        Ok(Some(ColumnProjection::new(columns, &table_mapping.entry.table)))
    }

    pub fn find_changes(&self, context: Context) -> Result<(ChangeSet, ChangeCounts)> {
        let target_table = self.target_table;
        let counts = self.get_counts();
        let Some(old) = &self.old_rows else { return Ok((ChangeSet::AllInserts, counts)) };
        let payload_columns = if target_table.key.is_empty() {
            old.payload_columns.clone()
        } else {
            old.payload_columns.select_columns(&target_table.key)
        };
        let old = BundleRowSource { payload_columns, ..old.clone() };
        let old_key = Vec::from_iter(0..target_table.key.len());
        // The old rows are hashed by their hash column, so none equals a new row, and all are paired by key.
        let diff =
            KeyedDiff::compute(context, (&old, &old_key), (&target_table.bundle_rows, &target_table.key), &NoProgress)?;
        ensure!(
            ChangeCounts { unchanged: counts.unchanged, ..diff.counts } == counts,
            UniqueViolation,
            "keys that differ in the delta are equal in the target's types"
        );
        Ok((ChangeSet::Changes(Box::new(diff)), counts))
    }

    /// Fails unless the staged keys match exactly the delta's old rows in the target.
    pub fn check_affected_keys(&self, context: Context, target: &mut dyn Target, stage: &StagingTable) -> Result<()> {
        let target_table = self.target_table;
        let key = target_table.list_key_columns();
        if key.is_empty() {
            return Ok(());
        }
        let key_columns = target_table.get_columns(&key);
        let hashed = &target_table.table_mapping.entry.hashed_column_indexes;
        let compared_columns = (0..target_table.get_projection().columns.len()).filter(|&column_index| {
            hashed.contains(&target_table.get_projection().mapping.columns[column_index].source_index)
        });
        let compared_columns: Vec<_> = compared_columns.collect();
        let mut expected = RowSpool::new(key_columns.clone());
        let projection = match (&self.old_rows, self.table_delta.has_old_values) {
            (None, _) => ColumnProjection::from_table_columns(key.iter().copied(), target_table.table),
            (_, true) => ColumnProjection::from_table_columns(
                compared_columns.iter().map(|&column_index| target_table.list_mapped_columns()[column_index]),
                target_table.table,
            ),
            (_, false) => self.build_reverse_projection()?.with_context_as(ErrorKind::SchemaMismatch, || {
                format!("the table lacks some of the delta's columns; {OLD_VALUES_HINT}")
            })?,
        };
        let mut hasher = projection.create_hasher();
        if let Some(old) = &self.old_rows {
            let mut payload_columns = old.payload_columns.clone();
            let mut key = target_table.key.clone();
            if !self.table_delta.has_old_values {
                payload_columns = payload_columns.select_columns(&key);
                key = (0..key.len()).collect();
                payload_columns.mapping.columns.extend(old.hashed_columns.mapping.columns.clone());
                payload_columns.columns.extend(old.hashed_columns.columns.clone());
            }
            for batch in (BundleRowSource { payload_columns, ..old.clone() }).read_batches() {
                let batch = batch?;
                let full_row_hashes =
                    self.table_delta.has_old_values.then(|| hasher.hash(&batch.project(&compared_columns)));
                expected.push(
                    &batch.project(&key),
                    &full_row_hashes.unwrap_or_else(|| decode_stored_hashes(&batch, key.len())),
                )?;
            }
        }
        let staged_condition = stage.build_staged_condition(
            &stage.target_qualifier,
            &[RowOperation::Insert, RowOperation::Update, RowOperation::Delete],
        );
        let actual = target_table.spool_rows(
            target,
            [&projection.mapping.list_source_indexes(), &key],
            Some(&staged_condition),
            |rows, _| Ok(hasher.hash(&projection.convert_batch(rows)?.batch)),
        )?;
        let key_indexes = Vec::from_iter(0..key.len());
        let diff = KeyedDiff::compute(context, (&expected, &key_indexes), (&actual, &key_indexes), &NoProgress)?;
        let Some(first_change) = diff.iter_changes().next().transpose()? else { return Ok(()) };
        let example = first_change
            .old
            .or(first_change.new)
            .map_or_default(|row| keys::format_key(&key_columns, row.decode_values()));
        let mut hint = "start again from a full bundle with --mode sync".to_owned();
        if self.is_converted() && !self.table_delta.has_old_values {
            hint += &format!(". If the import changes their values, {OLD_VALUES_HINT}");
        }
        bail!(
            BaseMismatch, "{} that the delta touches changed in the target, such as {example}",
            format_count(diff.counts.count_changes(), "row"); hint = hint
        )
    }
}

const OLD_VALUES_HINT: &str = "write the delta with --old-values";

//! Writes a bundle that contains only the changes from OLD to NEW.

use std::collections::HashSet;

use anyhow::{Context as _, Result};

use super::{
    CompareOptions, CompareSnapshots,
    inputs::reserve_definition_memory,
    table_pair::{TablePair, TablePairs},
};
use crate::{
    batch::Batch,
    bundle::{
        BundleKind, BundleTable, BundleWriter, DEFAULT_PART_BYTES, MIN_PART_BYTES, Manifest, PartFormat, TableWriter,
        delta::{self, TableDelta, TableVersion},
    },
    diff::{BundleRowSource, ChangeCounts, ColumnProjection, KeyedDiff, RowSource, row_codec},
    error::{TableContext, bail, ensure},
    mapping::MappedColumn,
    runtime::{Context, MemoryShare, ProgressTracker, failpoint},
    value::Value,
};

struct DeltaWriter<'a> {
    context: Context<'a>,
    writer: &'a BundleWriter,
    snapshots: &'a CompareSnapshots,
    old_values: bool,
    tables: Vec<BundleTable>,
}

/// `snapshots` must have OLD converted to the types of NEW.
pub fn write(
    context: Context,
    snapshots: &CompareSnapshots,
    options: &CompareOptions,
    old_values: bool,
    writer: &BundleWriter,
) -> Result<Manifest> {
    let [old, new] = &snapshots.bundles;
    let context = reserve_definition_memory(context, [old, new])?;
    let table_pairs = TablePairs::from_snapshots(snapshots, options, &[])?;
    let [dropped, added] = &table_pairs.one_sided_tables;
    ensure!(
        dropped.is_empty(),
        SchemaMismatch,
        "a delta cannot drop tables; --exclude those that only OLD has: {}",
        dropped.join(", ")
    );
    for table_pair in table_pairs.iter() {
        let table_pair = table_pair?;
        check_delta_compatibility(context, &table_pair).with_context(|| TableContext(table_pair.name.clone()))?;
    }

    let mut delta = DeltaWriter { context, writer, snapshots, old_values, tables: Vec::new() };
    let progress_bar = table_pairs.start_progress_bar(context);
    for table_pair in table_pairs.iter() {
        let table_pair = table_pair?;
        context.start_step(&new.label, "compare", &table_pair.name);
        delta
            .add_changes(&table_pair, &*progress_bar)
            .with_context(|| format!("cannot compare {}", table_pair.name))?;
    }
    let added: HashSet<_> = added.iter().collect();
    for entry in new.manifest.tables.iter().filter(|entry| added.contains(&entry.table.name.to_string())) {
        let all_columns = ColumnProjection::from_table_columns(0..entry.columns().len(), &entry.table);
        let mut written = clone_without_parts(entry);
        delta.write_parts(
            &mut written,
            BundleRowSource::new(new, entry, ColumnProjection::default(), all_columns).read_batches(),
        )?;
        written.delta =
            Some(TableDelta { inserted_count: entry.row_count, ..delta.build_descriptor(entry, &written.key) });
        delta.tables.push(written);
    }

    let mut manifest = Manifest::new(new.manifest.origin.clone(), PartFormat::Parquet);
    let source = new.manifest.clone();
    manifest.features.push(delta::FEATURE.to_owned());
    let manifest = Manifest {
        kind: BundleKind::Delta,
        base: Some(old.manifest.id.clone()),
        created: source.created,
        consistency: source.consistency,
        position: source.position,
        default_schema: source.default_schema,
        tables: delta.tables,
        sequences: source.sequences,
        types: source.types,
        similar_tables: source.similar_tables,
        native: source.native,
        ..manifest
    };
    failpoint::trigger_failpoint("before-manifest")?;
    writer.finish(&manifest)?;
    Ok(manifest)
}

/// Fails if the table's differences cannot be expressed as row changes.
fn check_delta_compatibility(context: Context, table_pair: &TablePair) -> Result<()> {
    let [old, new] = table_pair.entries;
    let one_sided = table_pair.one_sided_columns.concat();
    ensure!(
        one_sided.is_empty() && table_pair.projections[1].has_stored_hashes(new),
        SchemaMismatch, "the columns of OLD and NEW differ ({})",
        if one_sided.is_empty() { "in padding or in being computed".to_owned() } else { one_sided.join(", ") };
        hint = "a delta contains only rows, so import the full NEW bundle, or --exclude the table"
    );
    ensure!(
        [old, new].iter().all(|entry| !entry.filter_digest.as_ref().is_some_and(String::is_empty)),
        PreconditionFailed,
        "the row filter is redacted, so OLD's and NEW's cannot be compared";
        hint = "export both with `mask_key` set in the job file"
    );
    ensure!(
        old.filter == new.filter && old.filter_digest == new.filter_digest,
        PreconditionFailed,
        "OLD and NEW were filtered differently, or under different mask keys, so a missing row may not be a deleted row"
    );
    ensure!(
        table_pair.list_masks(0) == table_pair.list_masks(1),
        PreconditionFailed,
        "OLD and NEW were masked differently"
    );
    for (side, duplicates) in ["OLD", "NEW"].into_iter().zip(table_pair.find_duplicate_keys(context)?) {
        if let Some(duplicates) = duplicates {
            bail!(UniqueViolation, "{side} has {duplicates}"; hint = "choose a key that is unique");
        }
    }
    Ok(())
}

fn clone_without_parts(entry: &BundleTable) -> BundleTable {
    let BundleTable { key, filter, filter_digest, masks, hashed_column_indexes: hashed, .. } = entry.clone();
    BundleTable {
        key,
        filter,
        filter_digest,
        masks,
        hashed_column_indexes: hashed,
        ..BundleTable::new(entry.table.clone())
    }
}

impl DeltaWriter<'_> {
    fn add_changes(&mut self, table_pair: &TablePair, progress_bar: &dyn ProgressTracker) -> Result<()> {
        let [old, new] = table_pair.entries;
        let ([mut old_source, mut new_source], identical_row_count) = table_pair.build_row_sources();
        let column_count = new.columns().len();
        let key: Vec<_> = table_pair.key.iter().map(|&column_index| new.hashed_column_indexes[column_index]).collect();
        let mut entry = BundleTable {
            key: key.iter().map(|&column_index| new.columns()[column_index].name.clone()).collect(),
            ..clone_without_parts(new)
        };
        let mut descriptor = self.build_descriptor(new, &entry.key);
        descriptor.old.row_count = old.row_count;
        descriptor.old.digest = if old_source.hashed_columns.has_stored_hashes(old) {
            old.digest
        } else {
            (&table_pair.build_row_source(0) as &dyn RowSource).compute_digest(self.context)?
        };

        // A row whose row id changed counts as updated. Its hash then is not the row hash, so the old values are kept.
        let mut compared = new.hashed_column_indexes.clone();
        match old.table.find_referenced_row_id_column().zip(new.table.find_referenced_row_id_column()) {
            Some((old_index, new_index)) => {
                let projections = [
                    (&mut old_source.hashed_columns, old_index),
                    (&mut old_source.payload_columns, old_index),
                    (&mut new_source.hashed_columns, new_index),
                ];
                for (projection, from) in projections {
                    projection.mapping.columns.push(MappedColumn {
                        source_index: from,
                        target_index: new_index,
                        conversion: None,
                    });
                    projection.columns.push(new.columns()[new_index].clone());
                }
                compared.push(new_index);
                descriptor.has_old_values = true;
            }
            None => entry.table.set_row_id_usage(None),
        }

        // For each retained value of an old row, the index of its column in NEW.
        let (retained_columns, old_key) = if descriptor.has_old_values {
            (compared, table_pair.key.clone())
        } else {
            old_source.payload_columns = old_source.payload_columns.select_columns(&table_pair.key);
            (key.clone(), (0..key.len()).collect())
        };
        new_source.payload_columns = ColumnProjection::from_table_columns(0..column_count, &new.table);
        progress_bar.add_rows(2 * identical_row_count);
        let diff = KeyedDiff::compute(self.context, (&old_source, &old_key), (&new_source, &key), progress_bar)?;
        let ChangeCounts { inserted, updated, deleted, .. } = diff.counts;
        self.write_parts(
            &mut entry,
            row_codec::decode_batches(new.columns(), diff.iter_new_rows().map(|row| Ok(row?.encoded))),
        )?;

        let mut old_rows = delta::build_old_rows_entry(&entry);
        descriptor.old_rows_table = (updated + deleted > 0).then(|| old_rows.table.name.clone());
        entry.delta =
            Some(TableDelta { inserted_count: inserted, updated_count: updated, deleted_count: deleted, ..descriptor });
        self.tables.push(entry);
        if updated + deleted > 0 {
            let widened = diff.iter_old_rows().map(|row| {
                let row = row?;
                let mut values = vec![Value::Null; column_count];
                retained_columns
                    .iter()
                    .zip(row.decode_values())
                    .for_each(|(&column_index, value)| values[column_index] = value);
                Ok(row_codec::encode_row(values.into_iter().chain([Value::Bytes(&row.hash)])))
            });
            let batches = row_codec::decode_batches(old_rows.columns(), widened);
            self.write_parts(&mut old_rows, batches)?;
            self.tables.push(old_rows);
        }
        Ok(())
    }

    /// Builds the initial descriptor, with an empty OLD and zero change counts.
    fn build_descriptor(&self, new: &BundleTable, key: &[String]) -> TableDelta {
        let [old_id, new_id] = self.snapshots.bundles.each_ref().map(|bundle| bundle.manifest.id.clone());
        TableDelta {
            old: TableVersion { bundle_id: old_id, ..TableVersion::default() },
            new: TableVersion { bundle_id: new_id, row_count: new.row_count, digest: new.digest },
            has_old_values: self.old_values || key.is_empty(),
            ..TableDelta::default()
        }
    }

    /// Writes the parts of the next table. A table without rows has no parts.
    fn write_parts(&self, entry: &mut BundleTable, batches: impl Iterator<Item = Result<Batch>>) -> Result<()> {
        let part_bytes =
            (self.context.memory.get_share_bytes(MemoryShare::DeltaPart)).clamp(MIN_PART_BYTES, DEFAULT_PART_BYTES);
        let mut table_writer =
            TableWriter::new(self.writer, &PartFormat::Parquet, entry, (self.tables.len(), 1), part_bytes);
        for batch in batches {
            self.context.cancellation.fail_if_cancelled()?;
            table_writer.write(&batch?)?;
        }
        let written = table_writer.finish()?;
        entry.add_parts(written);
        Ok(())
    }
}

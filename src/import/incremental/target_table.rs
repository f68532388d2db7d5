//! A target table with the bundle's rows for it, and the diff between the two.

use anyhow::Result;

use crate::{
    batch::Batch,
    bundle::Bundle,
    diff::{BundleRowSource, ChangeCounts, ColumnProjection, KeyedDiff, RowSpool, keys},
    engine::{ReadRequest, Segment, Target},
    error::{bail, ensure},
    import::table_mapping::TableMapping,
    runtime::{self, CancellationToken, Context, NoProgress, ProgressTracker},
    schema::{Column, IdentityKind, Table},
    transform::{RowHash, RowHasher},
    value::Value,
};

pub struct TargetTable<'a> {
    pub table_mapping: &'a TableMapping<'a>,
    pub table: &'a Table,
    pub cancellation: &'a CancellationToken,
    /// The bundle's rows, converted to the target's types.
    pub bundle_rows: BundleRowSource<'a>,
    /// Column indexes in `bundle_rows`. Empty for a keyless table, which is compared as a multiset.
    pub key: Vec<usize>,
    /// `key` is a unique index that allows NULL, in columns where the bundle has none.
    has_nullable_unique_key: bool,
    /// In mode history, the SQL condition for current versions. It applies in addition to the user's `where`.
    pub current_version_filter: Option<String>,
}

/// How the target's rows are matched with the bundle's.
pub struct MatchCriteria {
    pub hashed_columns: ColumnProjection,
    /// The target's column that already holds each row's hash.
    pub hash_column_index: Option<usize>,
    /// Find only the rows that are missing from the target.
    pub inserts_only: bool,
}

pub enum ChangeSet {
    /// The target has no rows, so nothing was compared.
    AllInserts,
    /// Old rows contain the key columns, or all mapped columns if there is no key. New rows contain all mapped columns.
    Changes(Box<KeyedDiff>),
}

impl<'a> TargetTable<'a> {
    pub fn new(
        bundle: &'a Bundle,
        table_mapping: &'a TableMapping<'a>,
        cancellation: &'a CancellationToken,
    ) -> Result<Self> {
        let entry = table_mapping.entry;
        let table = &table_mapping.table;
        let projection = ColumnProjection::new(table_mapping.mapping.columns.iter().cloned(), table);
        let key = match entry.delta {
            Some(_) => keys::choose_key(&projection, entry, &entry.key, &[])?,
            None => keys::choose_key(&projection, entry, &table_mapping.rules.key, &table.find_row_key())?,
        };
        ensure!(
            !projection.columns.is_empty() || !entry.columns().iter().any(Column::is_loadable),
            SchemaMismatch, "the bundle fills none of the table's columns";
            hint = "skip fewer columns with `skip_columns` or `skip_longer_than`, or exclude the table"
        );
        let bundle_rows = BundleRowSource::new(bundle, entry, projection.clone(), projection);
        Ok(Self {
            table_mapping,
            table,
            cancellation,
            bundle_rows,
            key,
            has_nullable_unique_key: false,
            current_version_filter: None,
        })
    }

    /// Makes `columns`, which a foreign key references, the key of a table that has none, so that a sync updates a
    /// referenced row in place. The target's rows with NULL there match no row of the bundle, and are deleted.
    pub fn use_referenced_key(&mut self, columns: &[String]) {
        let find_column = |name: &String| {
            let index = self.get_projection().columns.iter().position(|column| column.name == *name)?;
            let mapped = &self.get_projection().mapping.columns[index];
            let may_be_null = self.table_mapping.entry.statistics[mapped.source_index].has_null
                || !self.table_mapping.rules.coerce.is_empty();
            (!may_be_null).then_some(index)
        };
        let is_unique =
            keys::is_enforced(self.table, |column_index| columns.contains(&self.table.columns[column_index].name));
        if self.key.is_empty()
            && is_unique
            && let Some(key) = columns.iter().map(find_column).collect()
        {
            self.key = key;
            self.has_nullable_unique_key = true;
        }
    }

    /// Only a delta records in advance that a table has no changes.
    pub fn may_change(&self) -> bool {
        self.table_mapping.entry.delta.as_ref().is_none_or(|delta| ChangeCounts::from(delta).count_changes() > 0)
    }

    /// Whether the column at `column_index` is an identity that no `UPDATE` can set.
    pub fn is_immutable_identity(&self, column_index: usize) -> bool {
        self.table.columns[column_index].identity.as_ref().is_some_and(|identity| identity.kind == IdentityKind::Always)
    }

    /// Whether the key of each row of the bundle matches at most one row of the target.
    pub fn is_key_unambiguous(&self) -> bool {
        self.has_nullable_unique_key || self.is_key_enforced()
    }

    pub fn get_projection(&self) -> &ColumnProjection {
        &self.bundle_rows.payload_columns
    }

    /// The indexes of the target's columns that are mapped from the bundle.
    pub fn list_mapped_columns(&self) -> Vec<usize> {
        self.get_projection().mapping.columns.iter().map(|mapped| mapped.target_index).collect()
    }

    /// The indexes of the target's key columns.
    pub fn list_key_columns(&self) -> Vec<usize> {
        self.key.iter().map(|&column_index| self.get_projection().mapping.columns[column_index].target_index).collect()
    }

    /// The indexes of the target's columns that identify an existing row.
    pub fn list_identifying_columns(&self) -> Vec<usize> {
        if self.key.is_empty() { self.list_mapped_columns() } else { self.list_key_columns() }
    }

    pub fn get_columns(&self, column_indexes: &[usize]) -> Vec<Column> {
        column_indexes.iter().map(|&column_index| self.table.columns[column_index].clone()).collect()
    }

    /// Whether a unique index on NOT NULL columns enforces the key.
    pub fn is_key_enforced(&self) -> bool {
        let key = self.list_key_columns();
        keys::is_enforced(self.table, |column_index| {
            key.contains(&column_index) && !self.table.columns[column_index].nullable
        })
    }

    pub fn build_full_row_criteria(&self) -> MatchCriteria {
        MatchCriteria { hashed_columns: self.get_projection().clone(), hash_column_index: None, inserts_only: false }
    }

    /// Streams the columns at `column_indexes` of the rows that satisfy the table's row filters and `condition`.
    pub fn read_rows(
        &self,
        target: &mut dyn Target,
        column_indexes: &[usize],
        condition: Option<&str>,
        mut on_batch: impl FnMut(Batch) -> Result<()>,
    ) -> Result<()> {
        let terms: Vec<_> = self.current_version_filter.as_deref().into_iter().chain(condition).collect();
        let segment = Segment { from: None, predicate: (!terms.is_empty()).then(|| terms.join(" AND ")) };
        let columns = self.get_columns(column_indexes);
        let request = ReadRequest {
            segment: &segment,
            filter: self.table_mapping.rules.filter.as_deref(),
            ..ReadRequest::from_table(self.table, &columns)
        };
        runtime::run_pipeline(
            |send| target.read(&request, send),
            |batches| {
                for batch in batches {
                    on_batch(batch?)?;
                }
                Ok(())
            },
        )
    }

    /// Spools the `payload_columns` columns of the same rows, with the hashes that `compute_hashes` computes from the `hashed_columns` columns.
    pub fn spool_rows(
        &self,
        target: &mut dyn Target,
        [hashed_columns, payload_columns]: [&[usize]; 2],
        condition: Option<&str>,
        mut compute_hashes: impl FnMut(&Batch, &Batch) -> Result<Vec<RowHash>>,
    ) -> Result<RowSpool> {
        let mut read_indexes = [hashed_columns, payload_columns].concat();
        read_indexes.sort_unstable();
        read_indexes.dedup();
        let find_batch_indexes = |requested: &[usize]| {
            Vec::from_iter(
                requested
                    .iter()
                    .map(|column_index| read_indexes.partition_point(|read_index| read_index < column_index)),
            )
        };
        let mut spool = RowSpool::new(self.get_columns(payload_columns));
        let hashed_columns = find_batch_indexes(hashed_columns);
        let payload_columns = find_batch_indexes(payload_columns);
        self.read_rows(target, &read_indexes, condition, |batch| {
            let payload_columns = batch.project(&payload_columns);
            spool.push(&payload_columns, &compute_hashes(&batch.project(&hashed_columns), &payload_columns)?)
        })?;
        Ok(spool)
    }

    pub fn find_changes(
        &self,
        context: Context,
        target: &mut dyn Target,
        criteria: &MatchCriteria,
        progress_bar: &dyn ProgressTracker,
    ) -> Result<(ChangeSet, ChangeCounts)> {
        if self.table_mapping.is_new {
            return Ok(self.build_all_inserts(progress_bar));
        }
        let hashed_columns = match criteria.hash_column_index {
            Some(hash_column_index) => vec![hash_column_index],
            None => criteria.hashed_columns.mapping.columns.iter().map(|mapped| mapped.target_index).collect(),
        };
        let payload_columns = if criteria.inserts_only { Vec::new() } else { self.list_identifying_columns() };
        let key: &[usize] = if criteria.inserts_only { &[] } else { &self.key };
        let key_columns = self.get_columns(&self.list_key_columns());
        let mut unenforced_keys =
            (!key.is_empty() && !self.is_key_unambiguous()).then(|| RowSpool::new(key_columns.clone()));
        let mut hasher = criteria.hashed_columns.create_hasher();
        let mut key_hasher = RowHasher::for_all_columns(&key_columns);
        let target_rows =
            self.spool_rows(target, [&hashed_columns, &payload_columns], None, |hashed_columns, payload_columns| {
                progress_bar.add_rows(hashed_columns.row_count as u64);
                unenforced_keys
                    .iter_mut()
                    .try_for_each(|keys| keys.push(payload_columns, &key_hasher.hash(payload_columns)))?;
                Ok(if criteria.hash_column_index.is_some() {
                    decode_stored_hashes(hashed_columns, 0)
                } else {
                    hasher.hash(hashed_columns)
                })
            })?;
        if let Some(duplicates) =
            unenforced_keys.map(|keys| keys::find_duplicates(context, &keys)).transpose()?.flatten()
        {
            bail!(
                UniqueViolation, "the target has {duplicates}";
                hint = "remove them, or give a unique `key` in the job file"
            );
        }
        if target_rows.count_rows() == 0 {
            return Ok(self.build_all_inserts(progress_bar));
        }
        let bundle_rows =
            BundleRowSource { hashed_columns: criteria.hashed_columns.clone(), ..self.bundle_rows.clone() };
        let diff = KeyedDiff::compute(
            context,
            (&target_rows, &Vec::from_iter(0..key.len())),
            (&bundle_rows, key),
            &NoProgress,
        )?;
        let counts = if criteria.inserts_only { ChangeCounts { deleted: 0, ..diff.counts } } else { diff.counts };
        Ok((ChangeSet::Changes(Box::new(diff)), counts))
    }

    fn build_all_inserts(&self, progress_bar: &dyn ProgressTracker) -> (ChangeSet, ChangeCounts) {
        progress_bar.add_rows(self.table_mapping.entry.row_count);
        (
            ChangeSet::AllInserts,
            ChangeCounts { inserted: self.table_mapping.entry.row_count, ..ChangeCounts::default() },
        )
    }
}

/// Decodes a column of binary or hexadecimal row hashes. Any other value becomes zero, which matches no row.
pub fn decode_stored_hashes(batch: &Batch, column_index: usize) -> Vec<RowHash> {
    let decode_hash = |row_index| match batch.columns[column_index].get(row_index) {
        Value::Bytes(bytes) => bytes.try_into().unwrap_or_default(),
        Value::Text(text) => hex::FromHex::from_hex(text.trim_end()).unwrap_or_default(),
        _ => RowHash::default(),
    };
    (0..batch.row_count).map(decode_hash).collect()
}

//! Chooses the key columns of a diff, and detects duplicate keys.

use std::fmt;

use anyhow::Result;

use super::{
    BundleRowSource, ColumnProjection, RowSource, external_sort::ExternalSorter, hash_anti_join, keyed_diff,
    row_codec::ValueDecoder, row_source::build_locator,
};
use crate::{
    bundle::BundleTable,
    error::{Classify, ErrorKind},
    mapping::{MappedColumn, identifiers::IdentifierIndex},
    runtime::{Context, format_count},
    schema::{Column, Table},
    transform::Conversion,
    value::Value,
};

/// Returns the key's column indexes in `projection`: the `configured` columns, else the source's key, else `target_key`, which
/// uses the target's column names. Empty if the projection contains neither key completely.
pub fn choose_key(
    projection: &ColumnProjection,
    source: &BundleTable,
    configured: &[String],
    target_key: &[String],
) -> Result<Vec<usize>> {
    let source_names = IdentifierIndex::from_names(
        projection.mapping.columns.iter().map(|mapped| source.columns()[mapped.source_index].name.as_str()),
    );
    let target_names = IdentifierIndex::from_names(projection.columns.iter().map(|column| column.name.as_str()));
    let find_index = |names: &IdentifierIndex, name: &str| {
        names.find_best_match(name, usize::MAX).ok().flatten().map(|(column_index, _)| column_index)
    };
    if !configured.is_empty() {
        let require_index = |name: &String| {
            find_index(&source_names, name).with_context_as(ErrorKind::InvalidJobFile, || {
                format!("the key names {name}, which is not a column of both sides")
            })
        };
        return configured.iter().map(require_index).collect();
    }
    let find_indexes = |(names, key): (&IdentifierIndex, &[String])| {
        key.iter().map(|name| find_index(names, name)).collect::<Option<Vec<_>>>()
    };
    let mut keys =
        [(&source_names, source.key.as_slice()), (&target_names, target_key)].into_iter().filter_map(find_indexes);
    Ok(keys.find(|key| !key.is_empty()).unwrap_or_default())
}

/// Whether `table` has a unique index whose columns all satisfy `is_non_null_key_column`, that is, are in the key and never NULL.
pub fn is_enforced(table: &Table, is_non_null_key_column: impl Fn(usize) -> bool) -> bool {
    let is_covered = |name: &&str| table.find_column_index(name).is_some_and(&is_non_null_key_column);
    table.indexes.iter().filter_map(|index| index.get_unique_columns()).any(|columns| columns.iter().all(is_covered))
}

/// The keys of a table that are not unique.
#[derive(Clone, Debug)]
pub struct DuplicateKeys {
    /// How many keys belong to more than one row.
    pub key_count: u64,
    /// One of them, as text.
    pub example: String,
}

impl fmt::Display for DuplicateKeys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}, such as {}", format_count(self.key_count, "duplicate key"), self.example)
    }
}

/// Reads the keys only if no unique index of the source guarantees their uniqueness.
pub fn find_bundle_duplicates(
    context: Context,
    rows: &BundleRowSource,
    key: &ColumnProjection,
) -> Result<Option<DuplicateKeys>> {
    let entry = rows.entry;
    let is_intact = |(mapped, target_column): (&MappedColumn, &Column), column_index: usize| {
        let source_column = &entry.columns()[column_index];
        mapped.source_index == column_index
            && !(entry.statistics[column_index].has_null || entry.masks.contains_key(&source_column.name))
            && !mapped.conversion.as_ref().is_some_and(Conversion::is_lossy)
            && (source_column.logical_type.is_padded() || !target_column.logical_type.is_padded())
    };
    let is_non_null_key_column =
        |column_index| key.mapping.columns.iter().zip(&key.columns).any(|column| is_intact(column, column_index));
    if key.columns.is_empty() || is_enforced(&entry.table, is_non_null_key_column) {
        return Ok(None);
    }
    find_duplicates(context, &BundleRowSource::new(rows.bundle, entry, key.clone(), key.clone()))
}

/// The hashed columns and the payload columns of `keys` must both be exactly the key.
pub fn find_duplicates(context: Context, keys: &dyn RowSource) -> Result<Option<DuplicateKeys>> {
    let mut sorter = ExternalSorter::new(keyed_diff::get_sorter_budget(context));
    let mut chunk_count = 0;
    keys.for_each_chunk(context.get_worker_count(keys.estimate_reader_bytes()), &mut |hashes| {
        chunk_count += 1;
        hashes.into_iter().enumerate().try_for_each(|(row_index, hash)| {
            hash_anti_join::push_hash(&mut sorter, hash, build_locator(chunk_count - 1, row_index))
        })
    })?;
    let mut key_count = 0;
    let mut first_locator = u64::MAX;
    let mut previous = None;
    let mut repeat_count = 0;
    for record in sorter.finish()?.read_records() {
        let [low, high, locator] = record?.key;
        repeat_count = if previous.replace([low, high]) == Some([low, high]) { repeat_count + 1 } else { 0 };
        if repeat_count == 1 {
            key_count += 1;
            first_locator = first_locator.min(locator);
        }
    }
    if key_count == 0 {
        return Ok(None);
    }
    let example = format_key(keys.get_columns(), ValueDecoder(&keys.fetch_encoded_rows(context, &[first_locator])?[0]));
    Ok(Some(DuplicateKeys { key_count, example }))
}

/// Formats a key as `id = 7, code = "x"`.
pub fn format_key<'a>(columns: &[Column], values: impl IntoIterator<Item = Value<'a>>) -> String {
    let pairs =
        columns.iter().zip(values).map(|(column, value)| format!("{} = {}", column.name, value.format_excerpt()));
    pairs.collect::<Vec<_>>().join(", ")
}

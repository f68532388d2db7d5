//! Checks that masks preserve unique keys: by the mask's kind, or for a `sql` mask by a query. Any other mask on a
//! unique key is an error.

use anyhow::Result;

use super::{TableReader, resolved_table::ResolvedTable};
use crate::{
    engine::Source,
    error::{bail, ensure},
    schema::Index,
    transform::mask::Mask,
};

pub struct UniqueKey<'a> {
    pub column_indexes: Vec<usize>,
    /// `None` for the job file's `key`.
    index: Option<&'a Index>,
}

/// The column sets that must stay unique, except supersets of a smaller key that is known to stay unique.
pub fn list_unique_keys(resolved_table: &ResolvedTable) -> Vec<UniqueKey<'_>> {
    let list_index_columns = |index: &Index| {
        let list_part_columns = |column: &str, is_expression| {
            if is_expression {
                resolved_table.list_referenced_columns(column)
            } else {
                Vec::from_iter(resolved_table.table.find_column_index(column))
            }
        };
        let column_indexes = index.key_columns.iter().flat_map(|part| list_part_columns(&part.column, part.expression));
        let list_stored_columns = |column_index| {
            Some(resolved_table.list_input_columns(column_index))
                .filter(|inputs| !inputs.is_empty())
                .unwrap_or(vec![column_index])
        };
        column_indexes.flat_map(list_stored_columns).collect()
    };
    let indexes = resolved_table.table.indexes.iter().filter(|index| index.is_unique() && !index.disabled);
    let declared = UniqueKey {
        column_indexes: resolved_table
            .rules
            .key
            .iter()
            .filter_map(|name| resolved_table.find_column_index(name))
            .collect(),
        index: None,
    };
    let unique_keys: Vec<_> = indexes
        .map(|index| UniqueKey { column_indexes: list_index_columns(index), index: Some(index) })
        .chain([declared])
        .collect();
    let is_safe = |&column_index: &usize| {
        resolved_table.columns[column_index].get_effective_mask().is_none_or(Mask::is_one_to_one)
            && !resolved_table.columns[column_index].column.nullable
    };
    let preserved_keys: Vec<_> = unique_keys
        .iter()
        .filter(|key| {
            key.index.is_some_and(|index| index.get_unique_columns().is_some())
                && key.column_indexes.iter().all(is_safe)
        })
        .map(|key| key.column_indexes.clone())
        .collect();
    let is_strict_superset = |key: &UniqueKey, smaller: &Vec<usize>| {
        (1..key.column_indexes.len()).contains(&smaller.len())
            && smaller.iter().all(|column_index| key.column_indexes.contains(column_index))
    };
    unique_keys
        .into_iter()
        .filter(|key| !preserved_keys.iter().any(|smaller| is_strict_superset(key, smaller)))
        .collect()
}

pub fn check_unique_keys(source: &mut dyn Source, resolved_table: &ResolvedTable, reader: &TableReader) -> Result<()> {
    if resolved_table.list_masked_columns().next().is_none() {
        return Ok(());
    }
    for key in &list_unique_keys(resolved_table) {
        let filter = key.index.and_then(|index| index.filter.as_deref());
        let filter_columns = filter.map_or_default(|filter| resolved_table.list_referenced_columns(filter));
        if key
            .column_indexes
            .iter()
            .chain(&filter_columns)
            .any(|&column_index| resolved_table.columns[column_index].is_skipped)
        {
            continue;
        }
        let key_description =
            key.index.map_or("the table's key".to_owned(), |index| format!("the unique key {}", index.name));
        let mut needs_server_check = false;
        for &column_index in &key.column_indexes {
            let Some(mask) = resolved_table.columns[column_index].get_effective_mask() else { continue };
            let preserves_uniqueness = match mask {
                Mask::Sql(_) => {
                    needs_server_check = true;
                    true
                }
                Mask::Null => {
                    key.index.is_some_and(|index| !index.nulls_equal) || filter_columns.contains(&column_index)
                }
                _ => {
                    mask.is_one_to_one()
                        || mask
                            .get_group_column()
                            .and_then(|by| resolved_table.find_column_index(by))
                            .is_some_and(|by| key.column_indexes.contains(&by))
                }
            };
            if !preserves_uniqueness {
                let column_name = &resolved_table.columns[column_index].column.name;
                bail!(InvalidJobFile, "the mask `{}` would violate {key_description} on {column_name}", mask.get_name();
                    hint = "hash, digits, email, name and date_shift keep it unique"; column = column_name);
            }
        }
        ensure!(
            !needs_server_check || !has_duplicates(source, resolved_table, reader, key)?,
            UniqueViolation,
            "a sql mask gives duplicates in {key_description}"
        );
    }
    Ok(())
}

fn has_duplicates(
    source: &mut dyn Source,
    resolved_table: &ResolvedTable,
    reader: &TableReader,
    key: &UniqueKey,
) -> Result<bool> {
    let dialect = resolved_table.dialect;
    let names: Vec<_> = key
        .column_indexes
        .iter()
        .map(|&column_index| dialect.quote_identifier(&resolved_table.columns[column_index].column.name))
        .collect();
    let nulls_differ = key.index.is_some_and(|index| !index.nulls_equal);
    let non_null_names = if nulls_differ { &names[..] } else { &[] };
    let not_null_conditions = non_null_names.iter().map(|name| format!(" AND {name} IS NOT NULL"));
    let filter_condition = key.index.and_then(|index| index.filter.as_ref()).map(|filter| format!(" AND ({filter})"));
    let sql = format!(
        "SELECT COUNT(*) FROM (SELECT 1 AS one FROM {} m WHERE 1 = 1{} GROUP BY {} HAVING COUNT(*) > 1) d",
        reader.build_derived_table(None),
        not_null_conditions.chain(filter_condition).collect::<String>(),
        names.join(", ")
    );
    Ok(source.query_count(&sql).map_err(|error| reader.redact_error(error))? > 0)
}

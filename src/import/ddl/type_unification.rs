//! Chooses each column's logical type for another engine. A declared type may be only a hint, so the column statistics
//! count too; and some engines require both columns of a foreign key to have the same type.

use std::collections::HashMap;

use crate::{
    bundle::Manifest,
    schema::{ForeignKeyGraph, LogicalType, QualifiedName},
    transform::ColumnStatistics,
};

/// Returns each column's type, and its statistics if they apply to that type.
pub fn unify_column_types(
    manifest: &Manifest,
) -> HashMap<(&QualifiedName, &str), (LogicalType, Option<ColumnStatistics>)> {
    let mut column_indexes = HashMap::new();
    let mut columns = Vec::new();
    let mut table_offsets = Vec::new();
    for entry in &manifest.tables {
        table_offsets.push(columns.len());
        for (column, statistics) in entry.columns().iter().zip(&entry.statistics) {
            column_indexes.insert((&entry.table.name, column.name.as_str()), columns.len());
            columns.push((column.logical_type, statistics.clone()));
        }
    }
    // Union-find: each column joins the set of the column that it references.
    let mut parent_indexes: Vec<usize> = (0..columns.len()).collect();
    let graph = ForeignKeyGraph::from_tables(manifest.tables.iter().map(|entry| &entry.table));
    for ((parent_table, parent_column), (child_table, child_column)) in graph.list_column_pairs() {
        let child = find_root(&mut parent_indexes, table_offsets[child_table] + child_column);
        let parent = find_root(&mut parent_indexes, table_offsets[parent_table] + parent_column);
        if child != parent {
            parent_indexes[child] = parent;
            // A child's value of another class has no parent row, so it must not change the parent's type.
            let statistics = ColumnStatistics {
                mismatched_types: Default::default(),
                mismatch_statistics: None,
                ..columns[child].1.clone()
            };
            columns[parent].1.merge(&statistics);
        }
    }
    let resolve_type = |(name, column_index)| {
        let (logical_type, statistics) = &columns[find_root(&mut parent_indexes, column_index)];
        (name, statistics.choose_type(*logical_type))
    };
    column_indexes.into_iter().map(resolve_type).collect()
}

fn find_root(parent_indexes: &mut [usize], mut column_index: usize) -> usize {
    while parent_indexes[column_index] != column_index {
        parent_indexes[column_index] = parent_indexes[parent_indexes[column_index]];
        column_index = parent_indexes[column_index];
    }
    column_index
}

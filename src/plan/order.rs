//! The load order that follows from a bundle's foreign keys, for a plan without a target.

use crate::{
    bundle::Manifest,
    import::PlannedTable,
    schema::{ForeignKeyGraph, TableSelection, graph},
};

/// `bytes` has the size of each of the manifest's tables.
pub fn compute_load_order(manifest: &Manifest, bytes: &[u64], selection: &TableSelection) -> Vec<PlannedTable> {
    let entries: Vec<_> =
        manifest.tables.iter().zip(bytes).filter(|(entry, _)| selection.contains(&entry.table.name)).collect();
    let tables: Vec<_> = entries.iter().map(|(entry, _)| &entry.table).collect();
    let mut edges = graph::list_edges(&tables, &[]);
    edges.retain(|edge| !edge.key.disabled);
    // The order must not depend on the order in which a table declares its keys.
    edges.sort_by_key(|edge| edge.parent_index);
    let graph = ForeignKeyGraph::from_edges(tables.len(), edges);
    let order_indexes = graph.list_order_indexes();
    let plan_table = |table_index: usize| {
        let (entry, &bytes) = entries[table_index];
        let get_name = |&table_index: &usize| entries[table_index].0.table.name.to_string();
        let parents = graph.list_parents(table_index);
        let dependencies = parents.iter().filter(|&&parent| order_indexes[parent] < order_indexes[table_index]);
        PlannedTable {
            name: get_name(&table_index),
            row_count: entry.row_count,
            size_bytes: bytes,
            part_count: entry.parts.len(),
            parents: parents.iter().map(get_name).collect(),
            dependencies: dependencies.map(get_name).collect(),
        }
    };
    graph.order.iter().copied().map(plan_table).collect()
}

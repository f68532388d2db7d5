//! The graph of foreign keys between tables, and the load order that follows from it.

use std::collections::{BTreeSet, HashMap};

use super::{ForeignKey, Table};

/// A table's index in the graph, and a column's index in that table.
pub type ColumnLocation = (usize, usize);

/// A foreign key, as an edge from the child table to the parent table.
#[derive(Clone, Copy)]
pub struct ForeignKeyEdge<'a> {
    /// The child table.
    pub table: &'a Table,
    pub key: &'a ForeignKey,
    /// The indexes of the child and parent tables; `None` for a table outside the graph.
    pub child_index: Option<usize>,
    pub parent_index: Option<usize>,
    /// `None` for a key to a table that does not exist.
    pub parent_table: Option<&'a Table>,
}

pub struct ForeignKeyGraph<'a> {
    pub edges: Vec<ForeignKeyEdge<'a>>,
    /// The table indexes, parents first.
    pub order: Vec<usize>,
    /// The indexes of the back edges, which `order` does not satisfy. Self-references are among them.
    pub cycle_edges: BTreeSet<usize>,
    /// For each table, the indexes of the edges of which it is the child.
    outgoing_edges: Vec<Vec<usize>>,
    /// For each table, the indexes of the edges of which it is the parent.
    incoming_edges: Vec<Vec<usize>>,
}

/// Lists the foreign keys of `tables`, then those of `outside_tables`, which get no index. A key to a name that
/// several tables have gets an edge to each of them.
pub fn list_edges<'a>(tables: &[&'a Table], outside_tables: &[&'a Table]) -> Vec<ForeignKeyEdge<'a>> {
    let indexed_tables = tables.iter().enumerate().map(|(index, &table)| (Some(index), table));
    let all_tables = indexed_tables.chain(outside_tables.iter().map(|&table| (None, table)));
    let mut tables_by_name: HashMap<_, Vec<_>> = HashMap::new();
    for (index, table) in all_tables.clone() {
        tables_by_name.entry(&table.name).or_default().push((index, Some(table)));
    }
    let missing_parent = vec![(None, None)];
    let mut edges = Vec::new();
    for (child_index, table) in all_tables {
        for key in &table.foreign_keys {
            for &(parent_index, parent_table) in tables_by_name.get(&key.parent).unwrap_or(&missing_parent) {
                edges.push(ForeignKeyEdge { table, key, child_index, parent_index, parent_table });
            }
        }
    }
    edges
}

impl<'a> ForeignKeyGraph<'a> {
    /// The graph of all foreign keys of `tables`, including disabled ones.
    pub fn from_tables(tables: impl IntoIterator<Item = &'a Table>) -> Self {
        let tables = Vec::from_iter(tables);
        Self::from_edges(tables.len(), list_edges(&tables, &[]))
    }

    /// Where several orders are valid, the order of the tables and of `edges` decides.
    pub fn from_edges(table_count: usize, edges: Vec<ForeignKeyEdge<'a>>) -> Self {
        let mut outgoing_edges = vec![Vec::new(); table_count];
        let mut incoming_edges = vec![Vec::new(); table_count];
        for (edge_index, edge) in edges.iter().enumerate() {
            if let Some(child) = edge.child_index {
                outgoing_edges[child].push(edge_index);
            }
            if let Some(parent) = edge.parent_index {
                incoming_edges[parent].push(edge_index);
            }
        }
        let (edge_indexes, inner_edges): (Vec<_>, Vec<_>) = edges
            .iter()
            .enumerate()
            .filter_map(|(edge_index, edge)| Some((edge_index, edge.child_index.zip(edge.parent_index)?)))
            .unzip();
        let order = sort_topologically(table_count, &inner_edges);
        let cycle_edges = order.cycle_edges.into_iter().map(|index| edge_indexes[index]).collect();
        Self { edges, order: order.tables, cycle_edges, outgoing_edges, incoming_edges }
    }

    /// The foreign keys that reference the table `parent`.
    pub fn list_incoming_edges(&self, parent: usize) -> impl Iterator<Item = &ForeignKeyEdge<'a>> {
        self.incoming_edges[parent].iter().map(|&edge_index| &self.edges[edge_index])
    }

    /// The other tables that `child` references.
    pub fn list_parents(&self, child: usize) -> BTreeSet<usize> {
        let parents = self.outgoing_edges[child].iter().filter_map(|&edge_index| self.edges[edge_index].parent_index);
        parents.filter(|&parent| parent != child).collect()
    }

    /// `roots`, and the tables that reference one of them, directly or through other tables.
    pub fn find_descendants(&self, roots: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
        let mut descendants = BTreeSet::new();
        let mut pending = Vec::from_iter(roots);
        while let Some(table) = pending.pop() {
            if descendants.insert(table) {
                pending.extend(self.list_incoming_edges(table).filter_map(|edge| edge.child_index));
            }
        }
        descendants
    }

    /// For each table, its index in `order`.
    pub fn list_order_indexes(&self) -> Vec<usize> {
        let mut order_indexes = vec![0; self.order.len()];
        for (order_index, &table) in self.order.iter().enumerate() {
            order_indexes[table] = order_index;
        }
        order_indexes
    }

    /// The (referenced, referencing) column pairs of the foreign keys inside the graph.
    pub fn list_column_pairs(&self) -> Vec<(ColumnLocation, ColumnLocation)> {
        let mut column_pairs = Vec::new();
        for edge in &self.edges {
            for (parent_column, child_column) in edge.key.parent_columns.iter().zip(&edge.key.columns) {
                let parent_column_index = edge.parent_table.and_then(|table| table.find_column_index(parent_column));
                let parent = edge.parent_index.zip(parent_column_index);
                let child = edge.child_index.zip(edge.table.find_column_index(child_column));
                column_pairs.extend(parent.zip(child));
            }
        }
        column_pairs
    }

    /// Moves `tables`, and the tables that must follow them, to the end of the order.
    pub fn postpone_tables(&mut self, tables: &BTreeSet<usize>) {
        let mut is_postponed = vec![false; self.order.len()];
        // The parent of a back edge comes later in `order`, so it is not marked yet.
        for &table in &self.order {
            is_postponed[table] =
                tables.contains(&table) || self.list_parents(table).into_iter().any(|parent| is_postponed[parent]);
        }
        self.order.sort_by_key(|&table| is_postponed[table]);
    }
}

/// Tables in an order with parents first, and the edges that had to be ignored to reach it.
#[derive(Debug, Default)]
pub struct TopologicalOrder {
    pub tables: Vec<usize>,
    /// Indexes into the edge list, including those of self-references.
    pub cycle_edges: Vec<usize>,
}

/// Each edge is `(child, parent)`. The depth-first search is iterative, as a chain may have thousands of tables.
pub fn sort_topologically(table_count: usize, edges: &[(usize, usize)]) -> TopologicalOrder {
    #[derive(Clone, Copy, PartialEq)]
    enum VisitState {
        Unvisited,
        InProgress,
        Finished,
    }
    let mut outgoing = vec![Vec::new(); table_count];
    for (edge, &(child, _)) in edges.iter().enumerate().rev() {
        outgoing[child].push(edge);
    }
    let mut visits = vec![VisitState::Unvisited; table_count];
    let mut order = TopologicalOrder::default();
    for root in 0..table_count {
        let mut path = if visits[root] == VisitState::Unvisited { vec![root] } else { continue };
        while let Some(&table) = path.last() {
            visits[table] = VisitState::InProgress;
            match outgoing[table].pop().map(|edge| (edge, edges[edge].1)) {
                Some((_, parent)) if visits[parent] == VisitState::Unvisited => path.push(parent),
                Some((edge, parent)) if visits[parent] == VisitState::InProgress => order.cycle_edges.push(edge),
                Some(_) => {}
                None => {
                    visits[table] = VisitState::Finished;
                    order.tables.push(table);
                    path.pop();
                }
            }
        }
    }
    order
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::schema::{Column, LogicalType, QualifiedName};

    /// Each reference is `(child, parent)`, from the child's `parent_id` to the parent's `id`.
    fn build_tables(table_count: usize, references: &[(usize, usize)]) -> Vec<Table> {
        let build_name = |index: usize| QualifiedName::without_schema(format!("t{index}"));
        let columns = ["id", "parent_id"].map(|name| Column::new(name, LogicalType::Int { bits: 32 }));
        let build_table = |index| Table { name: build_name(index), columns: columns.to_vec(), ..Table::default() };
        let mut tables: Vec<_> = (0..table_count).map(build_table).collect();
        for &(child, parent) in references {
            tables[child].foreign_keys.push(ForeignKey {
                columns: vec!["parent_id".into()],
                parent: build_name(parent),
                parent_columns: vec!["id".into()],
                ..ForeignKey::default()
            });
        }
        tables
    }

    proptest! {
        #[test]
        fn parents_precede_children_except_on_cycle_edges(references in prop::collection::vec((0..9_usize, 0..9_usize), 0..25)) {
            let tables = build_tables(9, &references);
            let graph = ForeignKeyGraph::from_tables(&tables);
            prop_assert_eq!(graph.order.len(), tables.len());
            let order_indexes = graph.list_order_indexes();
            for (edge_index, edge) in graph.edges.iter().enumerate() {
                let is_satisfied = order_indexes[edge.parent_index.unwrap()] < order_indexes[edge.child_index.unwrap()];
                prop_assert_eq!(is_satisfied, !graph.cycle_edges.contains(&edge_index));
            }
        }
    }

    #[test]
    fn a_long_chain_does_not_overflow_the_stack() {
        let tables = build_tables(50_000, &Vec::from_iter((1..50_000).map(|parent| (parent - 1, parent))));
        assert!(ForeignKeyGraph::from_tables(&tables).order.into_iter().eq((0..50_000).rev()));
    }

    #[test]
    fn outside_and_missing_tables_have_no_index() {
        let tables = build_tables(2, &[(0, 1), (0, 7), (1, 0)]);
        let graph = ForeignKeyGraph::from_edges(1, list_edges(&[&tables[0]], &[&tables[1]]));
        let ends = graph.edges.iter().map(|edge| (edge.child_index, edge.parent_index, edge.parent_table.is_some()));
        assert_eq!(Vec::from_iter(ends), [(Some(0), None, true), (Some(0), None, false), (None, Some(0), true)]);
        assert!(graph.cycle_edges.is_empty());
        assert!(graph.list_column_pairs().is_empty());
    }

    #[test]
    fn parents_and_descendants_are_found_in_a_cycle() {
        let tables = build_tables(4, &[(1, 0), (1, 0), (1, 1), (1, 2), (2, 1)]);
        let graph = ForeignKeyGraph::from_tables(&tables);
        assert_eq!(graph.list_parents(1), BTreeSet::from([0, 2]));
        assert_eq!(graph.find_descendants([2]), BTreeSet::from([1, 2]));
        assert_eq!(graph.find_descendants([0]), BTreeSet::from([0, 1, 2]));
    }

    #[test]
    fn a_key_references_every_table_with_its_parents_name() {
        let tables = build_tables(2, &[(1, 0)]);
        let graph = ForeignKeyGraph::from_tables([&tables[0], &tables[1], &tables[0]]);
        assert_eq!(graph.list_column_pairs(), [((0, 0), (1, 1)), ((2, 0), (1, 1))]);
    }

    #[test]
    fn children_are_postponed_with_their_parent() {
        let tables = build_tables(4, &[(1, 0)]);
        let mut graph = ForeignKeyGraph::from_tables(&tables);
        graph.postpone_tables(&BTreeSet::from([0]));
        assert_eq!(graph.order, [2, 3, 0, 1]);
    }
}

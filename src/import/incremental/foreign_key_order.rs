//! Orders the changed tables by their foreign keys, and checks that no change cascades to a row that the bundle does
//! not change.

use anyhow::Result;

use super::staging_table::{RowOperation, StagingTable, ensure_no_conflict};
use crate::{
    engine::{Dialect, Target},
    runtime::format_count,
    schema::{ForeignKeyEdge, ForeignKeyGraph, ReferentialAction},
};

pub struct ForeignKeyOrder<'a> {
    /// One for each table mapping; `None` for a table without changes.
    staging_tables: &'a [Option<&'a StagingTable<'a>>],
    graph: ForeignKeyGraph<'a>,
    /// The table indexes, parents first.
    pub order: Vec<usize>,
    /// For each table, the foreign key columns that stay NULL until a parent later in `order` is loaded.
    pub deferred_columns: Vec<Vec<usize>>,
    /// Some table precedes a parent, and its foreign key to that parent cannot be set to NULL.
    pub has_unbroken_cycle: bool,
}

/// A foreign key between two different changed tables.
struct ChangedEdge<'a> {
    edge: ForeignKeyEdge<'a>,
    child: usize,
    parent: usize,
    /// Whether the server checks the key after each statement.
    is_immediate: bool,
    deferrable_columns: Vec<usize>,
}

impl<'a> ChangedEdge<'a> {
    fn new(edge: &ForeignKeyEdge<'a>, staging_tables: &[Option<&StagingTable>]) -> Option<Self> {
        let (child, parent) = edge.child_index.zip(edge.parent_index)?;
        let staging_table = staging_tables[child]?;
        (child != parent && staging_tables[parent].is_some()).then(|| Self {
            edge: *edge,
            child,
            parent,
            is_immediate: staging_table.dialect.get_capabilities().enforces_foreign_keys && !edge.key.deferrable,
            deferrable_columns: list_deferrable_columns(staging_table, edge),
        })
    }

    fn requires_parent_first(&self) -> bool {
        self.is_immediate && self.deferrable_columns.is_empty()
    }
}

impl<'a> ForeignKeyOrder<'a> {
    pub fn new(staging_tables: &'a [Option<&'a StagingTable<'a>>], edges: &[ForeignKeyEdge<'a>]) -> Self {
        let table_count = staging_tables.len();
        let changed_edges: Vec<_> = edges.iter().filter_map(|edge| ChangedEdge::new(edge, staging_tables)).collect();
        let build_subgraph = |is_included: fn(&ChangedEdge<'a>) -> bool| {
            let included_edges = changed_edges.iter().filter(|changed| is_included(changed));
            ForeignKeyGraph::from_edges(table_count, included_edges.map(|changed| changed.edge).collect())
        };
        let mut subgraph = build_subgraph(|_| true);
        if subgraph.cycle_edges.iter().any(|&index| changed_edges[index].requires_parent_first()) {
            subgraph = build_subgraph(ChangedEdge::requires_parent_first);
        }
        let order_indexes = subgraph.list_order_indexes();
        let mut deferred_columns = vec![Vec::new(); table_count];
        let mut has_unbroken_cycle = false;
        for changed in
            changed_edges.iter().filter(|changed| order_indexes[changed.parent] > order_indexes[changed.child])
        {
            has_unbroken_cycle |= changed.deferrable_columns.is_empty();
            if changed.is_immediate {
                let columns = &mut deferred_columns[changed.child];
                columns.extend(&changed.deferrable_columns);
                columns.sort_unstable();
                columns.dedup();
            }
        }
        let graph = ForeignKeyGraph::from_edges(table_count, edges.to_vec());
        Self { staging_tables, graph, order: subgraph.order, deferred_columns, has_unbroken_cycle }
    }

    pub fn list_incoming_edges(&self, parent: usize) -> impl Iterator<Item = &ForeignKeyEdge<'a>> {
        self.graph.list_incoming_edges(parent)
    }

    /// For each incoming foreign key, a condition that no row references the row `qualifier`.
    pub fn build_unreferenced_conditions(&self, target: &dyn Target, parent: usize, qualifier: &str) -> Vec<String> {
        let dialect = target.dialect();
        let build_condition = |edge: &ForeignKeyEdge| {
            let child_table = target.build_from_item(edge.table);
            if !dialect.get_capabilities().lacks_semi_join {
                return format!(
                    "NOT EXISTS (SELECT 1 FROM {child_table} ibb_c WHERE {})",
                    build_foreign_key_join(dialect, edge, qualifier, "ibb_c")
                );
            }
            let qualify_columns = |qualifier: &str, names: &[String]| {
                Vec::from_iter(names.iter().map(|name| format!("{qualifier}.{}", dialect.quote_identifier(name))))
            };
            let parent_columns = qualify_columns(qualifier, &edge.key.parent_columns).join(", ");
            let child_columns = qualify_columns("ibb_c", &edge.key.columns);
            let not_null_terms = child_columns.join(" IS NOT NULL AND ");
            format!(
                "CASE WHEN ({parent_columns}) IN (SELECT {} FROM {child_table} ibb_c WHERE {not_null_terms} IS NOT NULL) THEN 1 ELSE 0 END = 0",
                child_columns.join(", ")
            )
        };
        self.list_incoming_edges(parent).map(build_condition).collect()
    }

    /// Fails if a row to delete is referenced by a row that remains.
    pub fn check_deletes(&self, target: &mut dyn Target, parent: usize, staging_table: &StagingTable) -> Result<()> {
        for edge in self.list_incoming_edges(parent) {
            let referencing_count = self.count_unstaged_references(
                target,
                edge,
                staging_table,
                &staging_table.build_staged_condition("ibb_p", &[RowOperation::Delete]),
                &[RowOperation::Delete],
            )?;
            ensure_no_conflict(referencing_count == 0, || {
                format!(
                    "{} of {} would lose the row that they refer to (foreign key {}); import that table too, or remove them",
                    format_count(referencing_count, "row"),
                    edge.table.name,
                    edge.key.name
                )
            })?;
        }
        Ok(())
    }

    /// Fails if an update would cascade to rows that the bundle does not change.
    pub fn check_update_cascades(
        &self,
        target: &mut dyn Target,
        parent: usize,
        staging_table: &StagingTable,
    ) -> Result<()> {
        let target_table = staging_table.target_table;
        let key = target_table.list_key_columns();
        for edge in self.list_cascading_edges(parent, staging_table) {
            let referenced =
                edge.key.parent_columns.iter().filter_map(|name| target_table.table.find_column_index(name));
            let referenced = referenced.flat_map(|column_index| staging_table.list_input_columns(column_index));
            let (key_columns, non_key_columns): (Vec<_>, Vec<_>) = referenced
                .filter(|column_index| target_table.list_mapped_columns().contains(column_index))
                .partition(|column_index| key.contains(column_index));
            let mut conditions = Vec::new();
            if staging_table.key_update_count > 0 && !key_columns.is_empty() {
                conditions.push(staging_table.build_staged_condition("ibb_p", &[RowOperation::UpdateKey]));
            }
            if !non_key_columns.is_empty() {
                conditions.push(staging_table.build_changed_condition("ibb_p", &non_key_columns));
            }
            for change_condition in conditions {
                let referencing_count = self.count_unstaged_references(
                    target,
                    edge,
                    staging_table,
                    &change_condition,
                    &self.list_overwriting_operations(edge),
                )?;
                ensure_no_conflict(referencing_count == 0, || {
                    format!(
                        "an update would cascade to {} of {} (foreign key {}) that the bundle does not change",
                        format_count(referencing_count, "row"),
                        edge.table.name,
                        edge.key.name
                    )
                })?;
            }
        }
        Ok(())
    }

    /// Whether a placeholder in the column `column_index` of the rows that meet `conflict_condition` would cascade to unchanged rows.
    pub fn would_cascade(
        &self,
        target: &mut dyn Target,
        parent: usize,
        staging_table: &StagingTable,
        column_index: usize,
        conflict_condition: &str,
    ) -> Result<bool> {
        for edge in self.list_cascading_edges(parent, staging_table) {
            let mut referenced = edge
                .key
                .parent_columns
                .iter()
                .filter_map(|name| staging_table.target_table.table.find_column_index(name));
            if referenced.any(|column| staging_table.list_input_columns(column).contains(&column_index)) {
                let cascade_condition = format!(
                    "{conflict_condition} AND EXISTS (SELECT 1 FROM {} ibb_c WHERE {}{})",
                    target.build_from_item(edge.table),
                    build_foreign_key_join(staging_table.dialect, edge, &staging_table.target_qualifier, "ibb_c"),
                    self.build_unstaged_suffix(edge, &self.list_overwriting_operations(edge))
                );
                if staging_table.count_target_rows(target, &cascade_condition)? > 0 {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// The foreign keys that reference `parent` and have an `ON UPDATE` action.
    fn list_cascading_edges(&self, parent: usize, staging_table: &StagingTable) -> Vec<&ForeignKeyEdge<'a>> {
        if !staging_table.dialect.get_capabilities().enforces_foreign_keys {
            return Vec::new();
        }
        let has_update_action = |edge: &&ForeignKeyEdge| {
            !matches!(edge.key.on_update, ReferentialAction::NoAction | ReferentialAction::Restrict)
        };
        self.list_incoming_edges(parent).filter(has_update_action).collect()
    }

    /// The operations on the child's rows that overwrite the effect of a cascaded update.
    fn list_overwriting_operations(&self, edge: &ForeignKeyEdge) -> Vec<RowOperation> {
        let Some(child) = edge.child_index.and_then(|child| self.staging_tables[child]) else { return Vec::new() };
        let key = child.target_table.list_key_columns();
        let mapped_columns = child.target_table.list_mapped_columns();
        let mut operations = Vec::new();
        let columns: Vec<_> =
            edge.key.columns.iter().filter_map(|name| child.target_table.table.find_column_index(name)).collect();
        if columns.iter().all(|column_index| mapped_columns.contains(column_index)) {
            operations.extend([RowOperation::Update, RowOperation::UpdateKey]);
        }
        // If the cascade changes the key of a row to delete, the staged delete no longer matches it.
        if !columns.iter().any(|column_index| key.contains(column_index)) {
            operations.push(RowOperation::Delete);
        }
        operations
    }

    /// Counts the rows that reference a parent row that meets `parent_condition`, and are not staged with one of `excluded_operations`.
    fn count_unstaged_references(
        &self,
        target: &mut dyn Target,
        edge: &ForeignKeyEdge,
        parent: &StagingTable,
        parent_condition: &str,
        excluded_operations: &[RowOperation],
    ) -> Result<u64> {
        count_referencing_rows(
            target,
            edge,
            parent,
            parent_condition,
            &self.build_unstaged_suffix(edge, excluded_operations),
        )
    }

    /// A `WHERE` suffix that excludes the child row `ibb_c` if it is staged with one of `operations`.
    fn build_unstaged_suffix(&self, edge: &ForeignKeyEdge, operations: &[RowOperation]) -> String {
        let child = edge.child_index.and_then(|child| self.staging_tables[child]);
        let child = child.filter(|child| !child.target_table.key.is_empty() && !operations.is_empty());
        child.map_or_default(|child| format!(" AND {}", child.build_unstaged_condition("ibb_c", operations)))
    }
}

/// True of the edge's row called `child` if it references a row `ibb_p` that meets `condition`.
pub fn build_reference_condition(edge: &ForeignKeyEdge, child: &str, parent: &StagingTable, condition: &str) -> String {
    let join = build_foreign_key_join(parent.dialect, edge, "ibb_p", child);
    format!("EXISTS (SELECT 1 FROM {} ibb_p WHERE {join} AND {condition})", parent.target_sql)
}

/// Counts the rows `ibb_c` that reference a row `ibb_p` that meets `condition`. `suffix` continues the `WHERE` clause.
pub fn count_referencing_rows(
    target: &mut dyn Target,
    edge: &ForeignKeyEdge,
    parent: &StagingTable,
    condition: &str,
    suffix: &str,
) -> Result<u64> {
    let references = build_reference_condition(edge, "ibb_c", parent, condition);
    let child = target.build_from_item(edge.table);
    target.query_count(&format!(
        "SELECT {} FROM {child} ibb_c WHERE {references}{suffix}",
        parent.dialect.get_count_expression()
    ))
}

/// The join condition of `edge`, for the qualifiers `parent` and `child`.
fn build_foreign_key_join(dialect: &dyn Dialect, edge: &ForeignKeyEdge, parent: &str, child: &str) -> String {
    let column_pairs = edge.key.parent_columns.iter().zip(&edge.key.columns);
    let terms = column_pairs.map(|(parent_column, child_column)| {
        format!(
            "{parent}.{} = {child}.{}",
            dialect.quote_identifier(parent_column),
            dialect.quote_identifier(child_column)
        )
    });
    terms.collect::<Vec<_>>().join(" AND ")
}

/// The columns of a foreign key that can be NULL temporarily. Empty if NULLs there would not suspend its check.
fn list_deferrable_columns(staging_table: &StagingTable, edge: &ForeignKeyEdge) -> Vec<usize> {
    let target_table = staging_table.target_table;
    let key = target_table.list_key_columns();
    let is_deferrable = |column_index: &usize| {
        target_table.table.columns[*column_index].nullable
            && !key.contains(column_index)
            && target_table.list_mapped_columns().contains(column_index)
    };
    let deferrable_columns: Vec<_> = edge
        .key
        .columns
        .iter()
        .filter_map(|name| target_table.table.find_column_index(name))
        .filter(is_deferrable)
        .collect();
    let disables_check =
        !key.is_empty() && (!edge.key.match_full || deferrable_columns.len() == edge.key.columns.len());
    if disables_check { deferrable_columns } else { Vec::new() }
}

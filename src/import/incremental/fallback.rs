//! Applies changes whose result is valid, but for which no order of plain statements satisfies the constraints.
//!
//! Where DDL is transactional and the role may run it, the blocking foreign keys are dropped and added again, which
//! validates them. Whatever still blocks is resolved by deleting and reinserting rows.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::{
    apply,
    foreign_key_order::{ForeignKeyOrder, count_referencing_rows},
    reinsertion,
    savepoint::try_with_savepoint,
    staging_table::{RowOperation, StagingTable},
};
use crate::{
    engine::{DdlPhase, DdlStep, LoadPreparationRequest, SuspendedForeignKey, Target},
    error::{Diagnostic, append_line},
    import::verification,
    runtime::ProgressTracker,
    schema::{Catalog, ForeignKeyEdge, ForeignKeyGraph, QualifiedName},
};

pub struct ConstraintFallback<'a> {
    pub catalog: &'a Catalog,
    /// One for each table mapping, including the tables without changes.
    pub staging_tables: &'a [Option<&'a StagingTable<'a>>],
    pub tables_with_triggers: HashSet<&'a QualifiedName>,
    pub progress_bar: &'a dyn ProgressTracker,
}

impl ConstraintFallback<'_> {
    /// `first_error` is the reason why the plain statements failed.
    pub fn apply_changes(
        &self,
        target: &mut dyn Target,
        edges: Vec<ForeignKeyEdge>,
        first_error: anyhow::Error,
    ) -> Result<()> {
        let changed = apply::filter_changed(self.staging_tables);
        if self.breaks_external_references(target, &edges)? {
            return Err(first_error);
        }
        let blocking = self.find_blocking_edges(target, &edges)?;
        let (steps, problems) =
            self.plan_suspension(target, &Vec::from_iter(blocking.iter().map(|&index| &edges[index])))?;
        let mut suspended = BTreeSet::new();
        let mut enforced = Vec::new();
        for (index, edge) in edges.into_iter().enumerate() {
            if blocking.contains(&index) && problems.is_empty() {
                suspended.insert((edge.table.name.clone(), edge.key.name.clone()));
            } else {
                enforced.push(edge);
            }
        }
        let mut retry = || {
            target.execute_all(&Vec::from_iter(steps.iter().flat_map(|step| step.disable_sql.clone())))?;
            let apply_in_order =
                |target: &mut dyn Target| apply::apply_in_order(target, &changed, &enforced, self.progress_bar);
            if suspended.is_empty() || try_with_savepoint(target, "retry", apply_in_order)?.is_err() {
                reinsertion::apply_changes(target, self.staging_tables, &enforced, &self.tables_with_triggers)?;
            }
            target.run_deferred_triggers()?;
            target.execute_all(&Vec::from_iter(steps.iter().flat_map(|step| step.restore_sql.clone())))?;
            if target.dialect().get_capabilities().enforces_foreign_keys {
                return Ok(());
            }
            verification::verify_foreign_keys(target, self.catalog, &suspended)
        };
        retry().map_err(|error| {
            if error.root_cause().to_string() == first_error.root_cause().to_string() && problems.is_empty() {
                return first_error;
            }
            let hints = problems.iter().map(|problem| format!("\nThe foreign keys cannot be suspended: {problem}"));
            append_line(
                &first_error,
                format!("A retry in another order failed too: {error:#}{}", String::from_iter(hints)),
            )
        })
    }

    /// Whether a reference that the bundle does not supply would lose its row, or be changed by a cascade.
    fn breaks_external_references(&self, target: &mut dyn Target, edges: &[ForeignKeyEdge]) -> Result<bool> {
        let changed = apply::filter_changed(self.staging_tables);
        for edge in edges.iter().filter(|edge| !self.is_supplied(edge)) {
            let Some((parent_index, parent)) = edge.parent_index.and_then(|index| Some((index, changed[index]?)))
            else {
                continue;
            };
            if edge.child_index.is_none() && count_future_orphans(target, edge, parent)? > 0 {
                return Ok(true);
            }
            let key_order = ForeignKeyOrder::new(&changed, std::slice::from_ref(edge));
            let check_cascades =
                |target: &mut dyn Target| key_order.check_update_cascades(target, parent_index, parent);
            if parent.counts.updated > 0 && try_with_savepoint(target, "retry", check_cascades)?.is_err() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether the bundle has the values of the edge's referencing columns.
    fn is_supplied(&self, edge: &ForeignKeyEdge) -> bool {
        edge.child_index.and_then(|index| self.staging_tables[index]).is_some_and(|child| {
            let mapped_columns = child.target_table.list_mapped_columns();
            let mut column_indexes =
                edge.key.columns.iter().filter_map(|name| child.target_table.table.find_column_index(name));
            column_indexes.all(|column_index| {
                child.list_input_columns(column_index).iter().all(|input| mapped_columns.contains(input))
            })
        })
    }

    /// The indexes of the edges that close a cycle of changed tables, or that reference a row that releases a unique
    /// value. An unvalidated key is never suspended, since adding it again would check nothing.
    fn find_blocking_edges(&self, target: &mut dyn Target, edges: &[ForeignKeyEdge]) -> Result<BTreeSet<usize>> {
        let mut blocking = BTreeSet::new();
        if !target.dialect().get_capabilities().transactional_ddl {
            return Ok(blocking);
        }
        let changed = apply::filter_changed(self.staging_tables);
        let mut inner_indexes = Vec::new();
        let mut inner_edges = Vec::new();
        for (index, edge) in edges.iter().enumerate() {
            let Some(parent) = edge.parent_index.and_then(|parent| changed[parent]) else { continue };
            if edge.child_index.is_some_and(|child| changed[child].is_some()) {
                inner_indexes.push(index);
                inner_edges.push(*edge);
            }
            for condition in reinsertion::build_removal_conditions(parent, "ibb_p") {
                if count_referencing_rows(target, edge, parent, &condition, "")? > 0 {
                    blocking.insert(index);
                }
            }
        }
        let cycle_edges = ForeignKeyGraph::from_edges(changed.len(), inner_edges).cycle_edges;
        blocking.extend(cycle_edges.into_iter().map(|index| inner_indexes[index]));
        blocking.retain(|&index| !edges[index].key.unvalidated);
        Ok(blocking)
    }

    /// The steps that suspend `edges`, or else the problems that prevent it.
    fn plan_suspension(
        &self,
        target: &mut dyn Target,
        edges: &[&ForeignKeyEdge],
    ) -> Result<(Vec<DdlStep>, Vec<Diagnostic>)> {
        if edges.is_empty() || !target.dialect().get_capabilities().enforces_foreign_keys {
            return Ok(Default::default());
        }
        let keys = edges.iter().map(|edge| SuspendedForeignKey {
            table: edge.table,
            key: edge.key,
            is_prevalidated: false,
            blocks_load: true,
        });
        let mut preparation_plan = target.plan_load_preparation(&LoadPreparationRequest {
            catalog: self.catalog,
            tables: Vec::new(),
            foreign_keys: keys.collect(),
            rebuild: false,
            fire_triggers: true,
            atomic: true,
        })?;
        preparation_plan
            .steps
            .retain(|step| step.phase == DdlPhase::ForeignKey && preparation_plan.problems.is_empty());
        Ok((preparation_plan.steps, preparation_plan.problems))
    }
}

/// Counts the rows that the changes would orphan, so that an invalid change fails without acquiring DDL locks. Returns
/// 0 if that cannot be determined; the validation of the foreign key then decides.
fn count_future_orphans(target: &mut dyn Target, edge: &ForeignKeyEdge, parent: &StagingTable) -> Result<u64> {
    let dialect = parent.dialect;
    let mapped_columns = parent.target_table.list_mapped_columns();
    let mut terms = vec![parent.build_operation_filter(&[
        RowOperation::Insert,
        RowOperation::Update,
        RowOperation::UpdateKey,
        RowOperation::Reinsert,
    ])];
    for (referenced, referencing) in edge.key.parent_columns.iter().zip(&edge.key.columns) {
        match parent
            .target_table
            .table
            .find_column_index(referenced)
            .filter(|column_index| mapped_columns.contains(column_index))
        {
            Some(column_index) if dialect.get_capabilities().enforces_foreign_keys => {
                terms.push(format!(
                    "{} = ibb_c.{}",
                    parent.quote_temp_column(column_index),
                    dialect.quote_identifier(referencing)
                ));
            }
            _ => return Ok(0),
        }
    }
    let suffix = format!(" AND NOT EXISTS (SELECT 1 FROM {} WHERE {})", parent.quote_temp_table(), terms.join(" AND "));
    let condition =
        parent.build_staged_condition("ibb_p", &[RowOperation::Update, RowOperation::UpdateKey, RowOperation::Delete]);
    count_referencing_rows(target, edge, parent, &condition, &suffix)
}

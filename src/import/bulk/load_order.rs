//! Decides which tables of a bulk load wait for which.

use std::collections::{BTreeSet, HashSet};

use crate::{
    import::{
        PlannedTable, journal::records::ImportRunTable, load_policy::LoadPolicy, schema_mapping::SchemaMapping,
        table_mapping::TableMapping,
    },
    schema::{CheckConstraint, ForeignKeyGraph, QualifiedName},
    sql::calls_user_function,
};

/// Returns the tables in load order, each with its dependencies.
pub fn order_tables(
    policy: LoadPolicy,
    schema_mapping: &SchemaMapping,
    graph: &ForeignKeyGraph,
    suspended_keys: &BTreeSet<usize>,
    single_stream_tables: &[QualifiedName],
    is_atomic: bool,
) -> (Vec<ImportRunTable>, Vec<PlannedTable>) {
    let settings = policy.settings;
    let single_stream_tables: HashSet<_> = single_stream_tables.iter().collect();
    let load_indexes = graph.list_order_indexes();
    let mut tables = Vec::new();
    let mut planned_tables = Vec::new();
    for &index in &graph.order {
        let TableMapping { entry, table, is_new, .. } = &schema_mapping.table_mappings[index];
        let enforced = !settings.rebuilds_constraints() || is_atomic;
        tables.push(ImportRunTable {
            name: table.name.clone(),
            created: *is_new,
            single_stream: single_stream_tables.contains(&table.name),
            enforces_constraints: enforced,
            ..ImportRunTable::default()
        });
        planned_tables.push(PlannedTable {
            name: table.name.to_string(),
            row_count: entry.row_count,
            size_bytes: entry.sum_part_bytes(),
            part_count: entry.parts.len(),
            ..PlannedTable::default()
        });
    }
    for (index, edge) in graph.edges.iter().enumerate() {
        let Some((child, parent)) =
            edge.child_index.zip(edge.parent_index).map(|(child, parent)| (load_indexes[child], load_indexes[parent]))
        else {
            continue;
        };
        // In an atomic import, the engine may keep enforcing a foreign key that it was allowed to suspend.
        let is_enforced = !tables[child].created && (is_atomic || !suspended_keys.contains(&index));
        tables[child].single_statement |= is_enforced && child == parent && settings.max_rejects == 0;
        let name = edge.key.parent.to_string();
        if child != parent && !planned_tables[child].parents.contains(&name) {
            planned_tables[child].parents.push(name.clone());
        }
        if is_enforced && parent < child && !tables[child].dependencies.contains(&parent) {
            tables[child].dependencies.push(parent);
            planned_tables[child].dependencies.push(name);
        }
    }
    (tables, planned_tables)
}

/// The indexes of tables that load under a check that calls a user-defined function, which may read any table.
pub fn list_dependent_tables(policy: LoadPolicy, schema_mapping: &SchemaMapping) -> BTreeSet<usize> {
    let calls_function = |checks: &[CheckConstraint]| {
        checks.iter().any(|check| !check.disabled && calls_user_function(&check.expression, schema_mapping.dialect))
    };
    let domains = schema_mapping.catalog.types.iter().filter(|user_type| calls_function(&user_type.checks));
    let domain_users: HashSet<_> = domains.flat_map(|domain| &domain.used_by).collect();
    let is_dependent = |table_mapping: &TableMapping| {
        domain_users.contains(&table_mapping.table.name)
            || !table_mapping.is_new
                && !policy.settings.rebuilds_constraints()
                && calls_function(&table_mapping.table.checks)
    };
    (0..schema_mapping.table_mappings.len())
        .filter(|&index| schema_mapping.table_mappings.len() > 1 && is_dependent(&schema_mapping.table_mappings[index]))
        .collect()
}

/// Makes each table for which `dependent_flags` is true wait for all tables before it.
pub fn add_function_dependencies(tables: &mut [ImportRunTable], dependent_flags: impl Iterator<Item = bool>) {
    let mut previous_index = 0;
    for (load_index, _) in dependent_flags.enumerate().filter(|(_, is_dependent)| *is_dependent) {
        let table = &mut tables[load_index];
        // The previous such table waits for those before it.
        table.dependencies.retain(|&parent| parent < previous_index);
        table.dependencies.extend(previous_index..load_index);
        table.enforces_constraints = true;
        previous_index = load_index;
    }
}

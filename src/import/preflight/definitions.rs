//! Detects DDL that committed after an import read the catalog, and that invalidates its checks.

use std::collections::{HashMap, HashSet};

use crate::schema::{Catalog, Column, ForeignKey, QualifiedName, SchemaObjectRef, Table, UserType};

/// Describes each difference from `planned` to `current` that concerns `tables`: changed columns and types, and new or
/// changed constraints, indexes and triggers. A dropped constraint invalidates no check, and is not reported.
pub fn find_definition_changes(planned: &Catalog, current: &Catalog, tables: &HashSet<&QualifiedName>) -> Vec<String> {
    let mut changes = find_column_and_key_changes(planned, current, tables);
    let planned_tables = index_by_name(planned);
    for table in current.tables.iter().filter(|table| tables.contains(&table.name)) {
        let Some(planned_table) = planned_tables.get(&table.name) else { continue };
        let indexes = table.indexes.iter().filter(|index| !index.disabled && !planned_table.indexes.contains(index));
        changes.extend(indexes.map(|index| format!("index {} on {} was created or changed", index.name, table.name)));
        let checks = table.checks.iter().filter(|check| !check.disabled).filter(|check| {
            !planned_table.checks.iter().any(|planned| !planned.disabled && planned.expression == check.expression)
        });
        changes.extend(checks.map(|check| format!("check {} on {} was created or changed", check.name, table.name)));
    }
    let planned_types: HashMap<_, _> = planned.types.iter().map(|user_type| (&user_type.name, user_type)).collect();
    for user_type in current.types.iter().filter(|user_type| user_type.used_by.iter().any(|name| tables.contains(name)))
    {
        if planned_types.get(&user_type.name).is_some_and(|planned| !accepts_same_values(planned, user_type)) {
            changes.push(format!("type {} was changed", user_type.name));
        }
    }
    let planned_objects: HashSet<_> =
        planned.unexported_objects.iter().map(|object| (&object.kind, &object.name)).collect();
    let is_new_trigger = |object: &&SchemaObjectRef| {
        ["trigger", "rule"].contains(&object.kind.as_str())
            && !object.name.contains("_ibb_")
            && !planned_objects.contains(&(&object.kind, &object.name))
    };
    let triggers = current.unexported_objects.iter().filter(is_new_trigger);
    changes.extend(triggers.map(|object| format!("{} {} was created", object.kind, object.name)));
    changes
}

fn find_column_and_key_changes(planned: &Catalog, current: &Catalog, tables: &HashSet<&QualifiedName>) -> Vec<String> {
    let planned_tables = index_by_name(planned);
    let current_tables = index_by_name(current);
    let dropped = planned.tables.iter().filter(|table| !current_tables.contains_key(&table.name));
    let dropped = dropped.filter(|table| tables.contains(&table.name));
    let mut changes: Vec<_> = dropped.map(|table| format!("{} was dropped or renamed", table.name)).collect();
    for table in &current.tables {
        let planned_table = planned_tables.get(&table.name);
        let is_imported = tables.contains(&table.name);
        if is_imported && planned_table.is_some_and(|planned| !has_same_columns(planned, table)) {
            changes.push(format!("the columns of {} were changed", table.name));
        }
        let planned_keys = planned_table.map_or_default(|planned| planned.foreign_keys.as_slice());
        let keys =
            table.foreign_keys.iter().filter(|key| !key.disabled && (is_imported || tables.contains(&key.parent)));
        let new_keys = keys.filter(|key| !planned_keys.iter().any(|planned| is_same_foreign_key(planned, key)));
        changes
            .extend(new_keys.map(|key| format!("foreign key {} on {} was created or changed", key.name, table.name)));
    }
    changes
}

fn index_by_name(catalog: &Catalog) -> HashMap<&QualifiedName, &Table> {
    catalog.tables.iter().map(|table| (&table.name, table)).collect()
}

pub fn has_same_columns(planned: &Table, current: &Table) -> bool {
    let is_same_column = |(planned, current): (&Column, &Column)| {
        planned.name == current.name
            && planned.native_type == current.native_type
            && planned.collation == current.collation
            && (current.nullable || !planned.nullable)
    };
    planned.columns.len() == current.columns.len() && planned.columns.iter().zip(&current.columns).all(is_same_column)
}

fn is_same_foreign_key(planned: &ForeignKey, current: &ForeignKey) -> bool {
    !planned.disabled
        && planned.columns == current.columns
        && planned.parent == current.parent
        && planned.parent_columns == current.parent_columns
        && planned.on_delete == current.on_delete
        && planned.on_update == current.on_update
}

fn accepts_same_values(planned: &UserType, current: &UserType) -> bool {
    planned.base == current.base
        && planned.fields == current.fields
        && planned.not_null == current.not_null
        && planned.labels.iter().all(|label| current.labels.contains(label))
        && current.checks.iter().all(|check| planned.checks.contains(check))
}

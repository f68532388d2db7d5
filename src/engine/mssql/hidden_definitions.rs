//! Finds what the catalog views withhold from a login without `VIEW DEFINITION`.

use super::{
    privileges::LoginPrivileges,
    sequences,
    system_views::{GroupedRows, SystemViewRow},
};
use crate::{
    error::{Diagnostic, diagnostic},
    schema::{Generated, IdentityKind, Sequence, Table},
};

/// The checks, index filters and formulas of `table` whose SQL is hidden. The catalog has them with empty SQL.
pub fn list_hidden_expressions(table: &Table) -> Vec<String> {
    let checks = table.checks.iter().filter(|check| check.expression.is_empty());
    let indexes = table.indexes.iter().filter(|index| index.filter.as_deref() == Some(""));
    let columns = table.columns.iter().filter(
        |column| matches!(&column.generated, Some(Generated::Stored(sql) | Generated::Virtual(sql)) if sql.is_empty()),
    );
    (checks.map(|check| format!("check {}", check.name)))
        .chain(indexes.map(|index| format!("the filter of index {}", index.name)))
        .chain(columns.map(|column| format!("the formula of {}", column.name)))
        .collect()
}

/// Everything of `table` that an export could not record. `row` is from `sys.tables`, and `defaults` from
/// `sys.default_constraints`, by table.
pub fn list_hidden_definitions(table: &Table, row: &SystemViewRow, defaults: &GroupedRows) -> Vec<String> {
    let hidden_defaults =
        defaults.iter_group(row.get_text("object_id")).filter(|default| default.get("definition").is_none());
    let mut definitions = list_hidden_expressions(table);
    definitions.extend(hidden_defaults.map(|default| format!("default {}", default.get_text("name"))));
    definitions
}

/// One problem, with its `GRANT`, for each identity or sequence of `table` that would restart in a target.
pub fn check_sequence_visibility(
    table: &Table,
    sequences: &[Sequence],
    privileges: &LoginPrivileges,
) -> Vec<Diagnostic> {
    let unreadable_identities = table.columns.iter().filter(|column| {
        let identity = column.identity.as_ref();
        identity
            .is_some_and(|identity| identity.kind != IdentityKind::Sequence && identity.sequence_state.next.is_none())
    });
    let identity_problems = unreadable_identities.map(|column| {
        let grant = privileges.format_definition_grant(&table.name);
        diagnostic!(
            PermissionDenied, "cannot read the identity value of {}.{}", table.name, column.name;
            hint = grant;
            table = table.name;
            column = column.name
        )
    });
    let sequence_problems = sequences::list_unreadable_sequences(table, sequences).into_iter().map(|sequence| {
        let grant = privileges.format_definition_grant(&sequence);
        diagnostic!(
            PermissionDenied, "cannot read sequence {sequence}, which {} uses", table.name;
            hint = grant;
            table = table.name
        )
    });
    identity_problems.chain(sequence_problems).collect()
}

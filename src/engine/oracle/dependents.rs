//! The objects outside an import that would make it fail after a `TRUNCATE`.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::{Connection, Oracle, privileges::UserPrivileges};
use crate::{
    engine::{LoadPreparationRequest, SqlSyntax},
    error::{Diagnostic, diagnostic},
    schema::{Index, QualifiedName, Table},
};

/// Each of these makes the constraints of every schema visible.
const GLOBAL_PRIVILEGES: [&str; 6] = [
    "SELECT ANY TABLE",
    "READ ANY TABLE",
    "INSERT ANY TABLE",
    "UPDATE ANY TABLE",
    "DELETE ANY TABLE",
    "LOCK ANY TABLE",
];

#[derive(Default)]
pub struct ExternalReferences {
    pub problems: Vec<Diagnostic>,
    /// With `allow_partial`: the tables to be emptied that an invisible foreign key may reference.
    pub unverified_tables: BTreeSet<QualifiedName>,
}

/// The constraints that an enabled foreign key can reference.
pub fn list_enabled_keys(table: &Table) -> impl Iterator<Item = &Index> {
    table.indexes.iter().filter(|index| index.is_constraint() && !index.disabled)
}

/// Finds the foreign keys that reference a table to be emptied from a table outside the catalog, or may do so.
pub fn check_external_references(
    connection: &mut Connection,
    privileges: &UserPrivileges,
    request: &LoadPreparationRequest,
) -> Result<ExternalReferences> {
    let emptied =
        request.tables.iter().filter(|load_spec| load_spec.has_rows_to_delete).map(|load_spec| load_spec.table);
    let emptied: BTreeSet<_> =
        emptied.filter(|table| list_enabled_keys(table).next().is_some()).map(|table| &table.name).collect();
    let mut references = ExternalReferences::default();
    if emptied.is_empty() {
        return Ok(references);
    }
    let schemas = connection.format_schema_filter();
    let build_query = |view: &str| {
        format!(
            "SELECT c.owner, c.table_name, c.status, p.owner AS parent_owner, p.table_name AS parent FROM {view} c \
             JOIN {view} p ON p.owner = c.r_owner AND p.constraint_name = c.r_constraint_name \
             WHERE c.constraint_type = 'R' AND c.r_owner {schemas} AND p.owner {schemas}"
        )
    };
    let mut keys = connection.query_records_if_visible(&build_query("dba_constraints"))?;
    let is_complete =
        !keys.is_inaccessible() || GLOBAL_PRIVILEGES.iter().any(|privilege| privileges.has_system_privilege(privilege));
    if keys.is_inaccessible() {
        keys = connection.query_records(&build_query("all_constraints"))?;
    }
    let known_tables: HashSet<_> = request.catalog.tables.iter().map(|table| &table.name).collect();
    for key in keys.iter() {
        let child = key.get_qualified_name("owner", "table_name");
        let parent = key.get_qualified_name("parent_owner", "parent");
        if key.get_text("status") != "DISABLED" && emptied.contains(&parent) && !known_tables.contains(&child) {
            let hint = build_hint(connection, privileges, &child);
            references
                .problems
                .push(diagnostic!(PreconditionFailed, "{child} references {parent}"; hint = hint; table = parent));
        }
    }
    if is_complete {
        return Ok(references);
    }
    let risks = find_hidden_key_risks(connection, privileges, &emptied)?;
    let user = Oracle.quote_identifier(&connection.user);
    if connection.connection_string.allows_partial {
        references.unverified_tables = risks.into_iter().map(|(table, _)| table).collect();
    } else {
        let causes: BTreeSet<_> = risks.into_iter().map(|(_, cause)| cause).collect();
        let hint = format!(
            "GRANT SELECT ON SYS.DBA_CONSTRAINTS TO {user}; if there is no such key, add allow_partial=true to the \
             connection string"
        );
        references.problems.extend(causes.iter().map(|cause| {
            diagnostic!(PermissionDenied, "{cause}, so a foreign key that {user} cannot see may stop the import or cascade"; hint = hint)
        }));
    }
    Ok(references)
}

/// `child` references a table to be emptied, and is not in the catalog.
fn build_hint(connection: &Connection, privileges: &UserPrivileges, child: &QualifiedName) -> String {
    let owner = child.schema.as_deref().unwrap_or_default();
    if !connection.schemas.iter().any(|schema| schema == owner) {
        format!("add ?schema={},{owner} to the connection string", connection.schemas.join(","))
    } else if privileges.has_object_privilege("SELECT", "TABLE", child) {
        // A queue table, an object table or a materialized view.
        "disable that foreign key for the import".to_owned()
    } else {
        format!("GRANT SELECT, ALTER ON {} TO {}", Oracle.quote_name(child), Oracle.quote_identifier(&connection.user))
    }
}

/// Each of `tables` that an invisible foreign key may reference, with the cause.
fn find_hidden_key_risks(
    connection: &mut Connection,
    privileges: &UserPrivileges,
    tables: &BTreeSet<&QualifiedName>,
) -> Result<Vec<(QualifiedName, String)>> {
    // A foreign key from another schema needs a direct REFERENCES grant. Only the table's owner sees every such grant.
    let mut risks = Vec::new();
    for &table in tables {
        if let Some(owner) = table.schema.as_ref().filter(|owner| **owner != connection.user) {
            risks.push((table.clone(), format!("the tables of {owner} belong to another user")));
        }
    }
    let schemas = connection.format_schema_filter();
    let select_grants = |view: &str| {
        format!(
            "SELECT table_schema, table_name, grantee FROM {view} WHERE privilege = 'REFERENCES' \
             AND table_schema {schemas} AND grantee <> USER AND grantee <> table_schema"
        )
    };
    let grants = connection.query_records(&format!(
        "{} UNION {}",
        select_grants("all_tab_privs"),
        select_grants("all_col_privs")
    ))?;
    for grant in grants.iter() {
        let table = grant.get_qualified_name("table_schema", "table_name");
        let grantee = grant.get_text("grantee");
        // One visible foreign key of the grantee does not exclude another in an invisible table.
        if tables.contains(&table)
            && !privileges.has_object_privilege("SELECT", "TABLE", &QualifiedName::new(grantee, ""))
        {
            let cause = format!("{grantee} holds REFERENCES on {table}");
            risks.push((table, cause));
        }
    }
    Ok(risks)
}

/// The tables whose changes materialized views track. After `TRUNCATE`, a fast refresh fails with ORA-32321, and so
/// does every commit if the view is `ON COMMIT`.
pub fn find_materialized_view_masters(connection: &mut Connection) -> Result<HashSet<QualifiedName>> {
    let schemas = connection.format_schema_filter();
    let masters = connection.query_records_if_visible(&format!(
        "SELECT log_owner AS owner, master FROM all_mview_logs WHERE log_owner {schemas} \
         UNION SELECT d.detailobj_owner, d.detailobj_name FROM all_mview_detail_relations d \
         JOIN all_mviews v ON v.owner = d.owner AND v.mview_name = d.mview_name \
         WHERE d.detailobj_owner {schemas} AND v.refresh_mode IN ('COMMIT', 'STATEMENT')"
    ))?;
    Ok(masters.iter().map(|record| record.get_qualified_name("owner", "master")).collect())
}

//! Finds the tables whose rows are filtered by a VPD policy or masked by a redaction policy.
//!
//! Few users may list redaction policies. But the server rejects any DML that reads a redacted column, so an insert of
//! zero rows detects them too.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::{
    Connection, Oracle,
    dependencies::Dependencies,
    driver::{BindType, get_ora_code},
    privileges::UserPrivileges,
    types::{self, TransferFormat},
};
use crate::{
    engine::SqlSyntax,
    error::{DatabaseErrorKind, Diagnostic, diagnostic},
    schema::{Column, QualifiedName, Table},
};

const ALLOW_POLICIES_HINT: &str = "add allow_policies=true to the connection string";
const EXEMPT_ACCESS: &str = "EXEMPT ACCESS POLICY";
const EXEMPT_REDACTION: &str = "EXEMPT REDACTION POLICY";
const PROBE_BATCH_SIZE: usize = 50;
const ON_SELECT: &str = "sel = 'YES'";
const ON_ANY_STATEMENT: &str = "'YES' IN (sel, upd, del)";

/// The rows that a check covers. `connection` must be outside a transaction and a flashback.
struct PolicyCheckScope<'a> {
    /// A predicate on `ALL_POLICIES`.
    statement_filter: &'a str,
    contains: &'a dyn Fn(&QualifiedName) -> bool,
    /// Zero-row queries that use every redactable column, each with the name to report.
    probes: Vec<(&'a QualifiedName, String)>,
}

pub fn check_source_tables(
    connection: &mut Connection,
    privileges: &UserPrivileges,
    tables: &[&Table],
) -> Result<Vec<Diagnostic>> {
    check_tables(connection, privileges, tables, ON_SELECT)
}

/// A policy on `UPDATE` or `DELETE` makes those statements skip rows without an error.
pub fn check_target_tables(connection: &mut Connection, tables: &[&Table]) -> Result<Vec<Diagnostic>> {
    let privileges = UserPrivileges::read(connection)?;
    check_tables(connection, &privileges, tables, ON_ANY_STATEMENT)
}

/// `columns` are the result columns of `select`.
pub fn check_query(connection: &mut Connection, select: &str, columns: &[Column]) -> Result<Vec<Diagnostic>> {
    let privileges = UserPrivileges::read(connection)?;
    let dependencies = Dependencies::read(connection, select)?;
    let name = QualifiedName::without_schema("the query");
    let probes = Vec::from_iter(build_redaction_probe(&format!("({select}\n) q"), columns).map(|probe| (&name, probe)));
    let contains = |object: &QualifiedName| dependencies.contains(object);
    find_problems(
        connection,
        &privileges,
        PolicyCheckScope { statement_filter: ON_SELECT, contains: &contains, probes },
    )
}

fn check_tables(
    connection: &mut Connection,
    privileges: &UserPrivileges,
    tables: &[&Table],
    statement_filter: &str,
) -> Result<Vec<Diagnostic>> {
    let names: HashSet<_> = tables.iter().map(|table| &table.name).collect();
    // A missing SELECT privilege is reported elsewhere, with its grant.
    let readable = tables.iter().filter(|table| privileges.has_object_privilege("SELECT", "TABLE", &table.name));
    let probes = readable
        .filter_map(|table| {
            Some((&table.name, build_redaction_probe(&Oracle.quote_name(&table.name), &table.columns)?))
        })
        .collect();
    find_problems(
        connection,
        privileges,
        PolicyCheckScope { statement_filter, contains: &|name| names.contains(name), probes },
    )
}

/// Returns one problem for each object in `scope` that has a policy.
fn find_problems(
    connection: &mut Connection,
    privileges: &UserPrivileges,
    mut scope: PolicyCheckScope,
) -> Result<Vec<Diagnostic>> {
    if connection.connection_string.allows_policies {
        return Ok(Vec::new());
    }
    let user = Oracle.quote_identifier(&connection.user);
    let build_problem = |exemption: &str, table: &QualifiedName| {
        let hint =
            format!("GRANT {exemption} TO {user}; to read the data with the policy applied, {ALLOW_POLICIES_HINT}");
        diagnostic!(PermissionDenied, "a policy would hide data of {table}"; hint = hint; table = table)
    };
    let describe = |exemption: &str, names: BTreeSet<QualifiedName>| {
        let affected =
            names.iter().filter(|name| (scope.contains)(name) && !privileges.has_schema_privilege(exemption, name));
        affected.map(|name| build_problem(exemption, name)).collect::<Vec<_>>()
    };
    // ALL_POLICIES omits the base tables of a view on which the user has no privilege.
    let mut filtered = list_policy_objects(connection, &format!("dba_policies WHERE {} AND", scope.statement_filter))?;
    if filtered.is_none() {
        filtered = list_policy_objects(connection, &format!("all_policies WHERE {} AND", scope.statement_filter))?;
    }
    let mut problems = describe(EXEMPT_ACCESS, filtered.unwrap_or_default());
    if let Some(redacted) = list_policy_objects(connection, "redaction_policies WHERE")? {
        problems.extend(describe(EXEMPT_REDACTION, redacted));
        return Ok(problems);
    }
    scope.probes.retain(|(name, _)| !privileges.has_schema_privilege(EXEMPT_REDACTION, name));
    match find_redacted_tables(connection, &scope.probes) {
        Ok(names) => problems.extend(names.iter().map(|table| build_problem(EXEMPT_REDACTION, table))),
        Err(error) if DatabaseErrorKind::from_error(&error) == DatabaseErrorKind::Transient => return Err(error),
        Err(error) => {
            let hint =
                format!("GRANT SELECT ON SYS.REDACTION_POLICIES TO {user}; to skip this check, {ALLOW_POLICIES_HINT}");
            problems.push(
                diagnostic!(PermissionDenied, "cannot tell whether values would be redacted ({error})"; hint = hint),
            );
        }
    }
    Ok(problems)
}

/// Lists the objects with an enabled policy in `policies`; `None` if that view is not accessible.
fn list_policy_objects(connection: &mut Connection, policies: &str) -> Result<Option<BTreeSet<QualifiedName>>> {
    let records = connection.query_records_if_visible(&format!(
        "SELECT DISTINCT object_owner, object_name FROM {policies} enable = 'YES'"
    ))?;
    Ok((!records.is_inaccessible())
        .then(|| records.iter().map(|record| record.get_qualified_name("object_owner", "object_name")).collect()))
}

fn find_redacted_tables(
    connection: &mut Connection,
    selects: &[(&QualifiedName, String)],
) -> Result<Vec<QualifiedName>> {
    let mut names = Vec::new();
    for batch in selects.chunks(PROBE_BATCH_SIZE) {
        if is_redacted(connection, batch)? {
            for single_select in batch.chunks(1) {
                if is_redacted(connection, single_select)? {
                    names.push(single_select[0].0.clone());
                }
            }
        }
    }
    connection.driver.rollback().map(|()| names)
}

/// `PLAN_TABLE` is a temporary table that every user may write to.
fn is_redacted(connection: &mut Connection, selects: &[(&QualifiedName, String)]) -> Result<bool> {
    let selects: Vec<_> = selects.iter().map(|(_, select)| select.as_str()).collect();
    match connection.driver.execute(&format!("INSERT INTO plan_table (id) {}", selects.join(" UNION ALL "))) {
        // ORA-28094 is for a union of redacted columns, in case the server detects that first.
        Err(error) if matches!(get_ora_code(&error), Some(28081 | 28094)) => Ok(true),
        result => result.map(|_| false),
    }
}

/// Builds a zero-row query of every redactable column; `None` if `columns` has none.
fn build_redaction_probe(from_item: &str, columns: &[Column]) -> Option<String> {
    let columns = columns.iter().filter(|column| match types::get_transfer_format(column) {
        Some(TransferFormat::Plain(BindType::Bytes { .. } | BindType::YearToMonth | BindType::DayToSecond)) => false,
        Some(TransferFormat::Plain(kind)) => !kind.is_long(),
        form => matches!(
            form,
            Some(TransferFormat::Lob(_) | TransferFormat::WithTimeZone | TransferFormat::WithLocalTimeZone)
        ),
    });
    let lengths: Vec<_> = columns.map(|column| format!("LENGTH({})", Oracle.quote_identifier(&column.name))).collect();
    (!lengths.is_empty()).then(|| format!("SELECT {} FROM {from_item} WHERE 1 = 0", lengths.join(" + ")))
}

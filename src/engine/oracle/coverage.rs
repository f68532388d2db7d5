//! Verifies that an export omits no table or sequence, and lists the objects that it omits by design.
//!
//! The `ALL_` views list only the objects on which the user holds a privilege.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::{
    Connection, Oracle,
    catalog::{self, OBJECT_TABLE},
    privileges::UserPrivileges,
};
use crate::{
    engine::{Session, SqlSyntax},
    error::{Diagnostic, diagnostic},
    schema::{Catalog, IdentityKind, QualifiedName, SchemaObjectRef, Table, TableSelection, is_reserved_name},
};

const ALLOW_PARTIAL_HINT: &str = "to read only the visible ones, add allow_partial=true to the connection string";

/// Whether `selection` would include a table of `schema` whatever its name. No table can have this name.
fn includes_whole_schema(selection: &TableSelection, schema: &str) -> bool {
    selection.contains(&QualifiedName::new(schema, "\""))
}

fn parse_name(object: &SchemaObjectRef, schemas: &[String]) -> Option<QualifiedName> {
    schemas
        .iter()
        .find_map(|schema| Some(QualifiedName::new(schema, object.name.strip_prefix(schema)?.strip_prefix('.')?)))
}

fn list_objects(catalog: &Catalog, kind: &str) -> Vec<QualifiedName> {
    let objects = catalog.unexported_objects.iter().filter(|object| object.kind == kind);
    objects.filter_map(|object| parse_name(object, &catalog.schemas)).collect()
}

/// One problem for each selected table that the export would miss.
pub fn check_tables(
    connection: &mut Connection,
    privileges: &UserPrivileges,
    catalog: &Catalog,
    selection: &TableSelection,
) -> Result<Vec<Diagnostic>> {
    let mut problems = Vec::new();
    for schema in &catalog.schemas {
        problems.extend(check_schema(connection, privileges, catalog, selection, schema)?);
    }
    for table in list_objects(catalog, OBJECT_TABLE).iter().filter(|table| selection.contains(table)) {
        let first_row = Oracle.apply_row_limit(&format!("SELECT 1 FROM {}", Oracle.quote_name(table)), 1);
        if !privileges.has_object_privilege("SELECT", "TABLE", table) || !connection.query(&first_row)?.is_empty() {
            problems.push(diagnostic!(
                Unsupported,
                "{table} is an object table, which ibb cannot export";
                hint = format!("add --exclude {table}, and select its attributes in a job file's `query` under another name");
                table = table
            ));
        }
    }
    Ok(problems)
}

fn check_schema(
    connection: &mut Connection,
    privileges: &UserPrivileges,
    catalog: &Catalog,
    selection: &TableSelection,
    schema: &str,
) -> Result<Vec<Diagnostic>> {
    let user = Oracle.quote_identifier(&connection.user);
    let owner = Oracle.format_text_literal(schema);
    if schema != connection.user
        && connection.query_count(&format!("SELECT COUNT(*) FROM all_users WHERE username = {owner}"))? == 0
    {
        return Ok(vec![diagnostic!(NotFound, "the schema {schema} does not exist")]);
    }
    if can_read_whole_schema(privileges, "TABLE", schema) || connection.connection_string.allows_partial {
        return Ok(Vec::new());
    }
    let all_tables = connection.query_records_if_visible(&format!("SELECT * FROM dba_tables WHERE owner = {owner}"))?;
    if all_tables.is_inaccessible() {
        if !includes_whole_schema(selection, schema) {
            return Ok(Vec::new());
        }
        let hint = format!(
            "GRANT SELECT ANY TABLE TO {user}, or GRANT SELECT ON SYS.DBA_TABLES TO {user}, or name the tables with \
             --table; {ALLOW_PARTIAL_HINT}"
        );
        return Ok(vec![
            diagnostic!(PermissionDenied, "{schema} may have tables that are not visible to {user}"; hint = hint),
        ]);
    }
    let tables = catalog.tables.iter().map(|table| table.name.to_string());
    let visible: HashSet<_> =
        tables.chain(catalog.unexported_objects.iter().map(|object| object.name.clone())).collect();
    let names = all_tables.iter().filter(|&record| catalog::is_user_table(record));
    let hidden = names
        .map(|record| record.get_qualified_name("owner", "table_name"))
        .filter(|name| !visible.contains(&name.to_string()));
    let describe = |table: QualifiedName| {
        let hint = format!("GRANT SELECT ON {} TO {user}; {ALLOW_PARTIAL_HINT}", Oracle.quote_name(&table));
        diagnostic!(PermissionDenied, "{table} is not visible"; hint = hint; table = table)
    };
    Ok(hidden.filter(|table| selection.contains(table)).map(describe).collect())
}

fn can_read_whole_schema(privileges: &UserPrivileges, kind: &str, schema: &str) -> bool {
    privileges.has_object_privilege("SELECT", kind, &QualifiedName::new(schema, ""))
}

/// One problem for each sequence whose value the export would miss.
pub fn check_sequences(
    connection: &mut Connection,
    tables: &[&Table],
    selection: &TableSelection,
) -> Result<Vec<Diagnostic>> {
    let schemas = connection.schemas.clone();
    if schemas == [connection.user.as_str()] {
        return Ok(Vec::new());
    }
    let user = Oracle.quote_identifier(&connection.user);
    let visible = connection.query_records(&format!(
        "SELECT sequence_owner, sequence_name FROM all_sequences WHERE sequence_owner {}",
        connection.format_schema_filter()
    ))?;
    let visible = visible.group_by_name("sequence_owner", "sequence_name");
    let mut problems = Vec::new();
    let mut hidden = BTreeSet::new();
    for table in tables {
        for column in &table.columns {
            let identity = column.identity.as_ref().filter(|identity| identity.kind != IdentityKind::Sequence);
            if identity.is_some_and(|identity| identity.sequence_state.next.is_none()) {
                problems.push(diagnostic!(
                    PermissionDenied,
                    "cannot read the identity of {}.{}", table.name, column.name;
                    hint = format!("GRANT SELECT ANY SEQUENCE TO {user}");
                    table = table.name;
                    column = column.name
                ));
            }
            hidden.extend(column.default.as_deref().and_then(catalog::parse_nextval_default));
        }
    }
    let privileges = UserPrivileges::read(connection)?;
    let is_uncertain = |schema: &str| {
        includes_whole_schema(selection, schema) && !can_read_whole_schema(&privileges, "SEQUENCE", schema)
    };
    let allows_partial = connection.connection_string.allows_partial;
    for schema in schemas.iter().filter(|schema| !allows_partial && is_uncertain(schema)) {
        let sequences = connection.query_records_if_visible(&format!(
            "SELECT sequence_owner, sequence_name FROM dba_sequences WHERE sequence_owner = {}",
            Oracle.format_text_literal(schema)
        ))?;
        if sequences.is_inaccessible() {
            let hint = format!(
                "GRANT SELECT ANY SEQUENCE TO {user}, or GRANT SELECT ON SYS.DBA_SEQUENCES TO {user}; {ALLOW_PARTIAL_HINT}"
            );
            problems.push(diagnostic!(PermissionDenied, "{schema} may have sequences that are not visible to {user}"; hint = hint));
        }
        hidden.extend(sequences.iter().map(|record| record.get_qualified_name("sequence_owner", "sequence_name")));
    }
    hidden.retain(|name| {
        let is_covered = name.schema.as_ref().is_some_and(|schema| schemas.contains(schema));
        is_covered
            && !visible.contains_key(name)
            && !catalog::is_identity_sequence(name)
            && !is_reserved_name(&name.name)
    });
    let describe = |name| {
        let hint = format!("GRANT SELECT ON {} TO {user}", Oracle.quote_name(name));
        diagnostic!(PermissionDenied, "cannot read the sequence {name}"; hint = hint)
    };
    problems.extend(hidden.iter().map(describe));
    Ok(problems)
}

/// Notes on the selected objects that have rows but are not exported.
pub fn describe_omissions(connection: &Connection, catalog: &Catalog, selection: &TableSelection) -> Vec<String> {
    let mut notes = Vec::new();
    for (kind, reason) in [
        ("materialized view", "its rows are derived; name it in the job file to export them"),
        ("external table", "its rows are stored outside the database"),
        ("queue table", "its messages belong to Advanced Queuing"),
        (OBJECT_TABLE, "it is empty"),
    ] {
        let names = list_objects(catalog, kind).into_iter().filter(|name| selection.contains(name));
        notes.extend(names.map(|name| format!("{kind} {name} is not exported as a table: {reason}")));
    }
    if connection.connection_string.allows_partial {
        notes.push(format!("allow_partial: only the tables and sequences visible to {} are read", connection.user));
    }
    notes
}

/// Lists the object tables that `selection` excludes, so that an `--exclude` pattern can match them.
pub fn add_excluded_object_tables(catalog: &mut Catalog, selection: &TableSelection) {
    let excluded = list_objects(catalog, OBJECT_TABLE).into_iter().filter(|name| !selection.contains(name));
    catalog.tables.extend(excluded.map(|name| Table { name, ..Table::default() }));
}

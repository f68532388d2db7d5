//! Rejects an export that would omit what its tables depend on: sequence state and large objects.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Deserialize;

use super::{Connection, DIALECT, from_item::build_from_item};
use crate::{
    engine::Session,
    error::{bail, ensure},
    schema::{Catalog, LogicalType, QualifiedName, Sequence, Table},
};

const SEQUENCES: &str =
    "SELECT nspname AS schema, relname AS name, has_schema_privilege(n.oid, 'USAGE') AS has_schema_usage,
    relpersistence = 'u' AND pg_is_in_recovery() AS is_unavailable
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'S'";

/// The columns of type `oid` or of a domain over it, such as `lo`, in a database that has large objects.
const OID_COLUMNS: &str = "SELECT nspname AS schema, relname AS name, attname AS column FROM pg_attribute
    JOIN pg_type t ON t.oid = atttypid JOIN pg_class c ON c.oid = attrelid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE EXISTS (SELECT FROM pg_largeobject_metadata) AND 'oid'::regtype IN (t.oid, typbasetype)
        AND relkind IN ('r', 'p') AND attnum > 0 AND nspname !~ '^pg_'";

#[derive(Deserialize)]
struct SequencePrivileges {
    #[serde(flatten)]
    name: QualifiedName,
    has_schema_usage: bool,
    is_unavailable: bool,
}

#[derive(Deserialize)]
struct OidColumn {
    #[serde(flatten)]
    table: QualifiedName,
    column: String,
}

/// A sequence whose next value is unknown would restart in the target, and repeat values that were already used.
pub fn check_sequences(connection: &mut Connection, tables: &[&Table], sequences: &[Sequence]) -> Result<()> {
    let identities = tables.iter().flat_map(|table| &table.columns).filter_map(|column| column.identity.as_ref());
    let unreadable: BTreeSet<_> = identities
        .filter(|identity| identity.sequence_state.next.is_none())
        .filter_map(|identity| identity.sequence.as_ref())
        .chain(sequences.iter().filter(|sequence| sequence.state.next.is_none()).map(|sequence| &sequence.name))
        .collect();
    if unreadable.is_empty() {
        return Ok(());
    }
    let [sequence_privileges] = connection.query_catalog([SEQUENCES])?;
    let mut sequence_privileges: Vec<SequencePrivileges> = sequence_privileges.parse()?;
    sequence_privileges.retain(|privileges| unreadable.contains(&privileges.name));
    let unavailable = sequence_privileges.iter().filter(|privileges| privileges.is_unavailable);
    let unavailable: Vec<_> = unavailable.map(|privileges| privileges.name.to_string()).collect();
    ensure!(
            unavailable.is_empty(),
    PreconditionFailed,
    "a standby has no state for the unlogged sequences {}",
    unavailable.join(", ");
    hint = "export from the primary, or exclude the sequences and their tables"
        );
    let role = DIALECT.quote_identifier(&connection.connection_string.user);
    let inaccessible_schemas: BTreeSet<_> = sequence_privileges
        .iter()
        .filter(|privileges| !privileges.has_schema_usage)
        .filter_map(|privileges| privileges.name.schema.as_ref())
        .collect();
    let schema_grants: String = inaccessible_schemas
        .iter()
        .map(|schema| format!("GRANT USAGE ON SCHEMA {} TO {role}; ", DIALECT.quote_identifier(schema)))
        .collect();
    let names: Vec<_> = unreadable.iter().map(|name| DIALECT.quote_name(name)).collect();
    bail!(
        PermissionDenied,
        "some sequences cannot be read, and would restart in a target";
        hint = format!(
            "choose tables that do not use them with --table, or: {schema_grants}GRANT SELECT ON SEQUENCE {} TO {role}",
            names.join(", ")
        )
    )
}

/// A column that references large objects would be exported as dangling OIDs.
pub fn check_large_objects(connection: &mut Connection, tables: &[&Table]) -> Result<()> {
    match connection.connection_string.get_setting("large_objects") {
        Some("skip") => return Ok(()),
        None | Some("refuse") => {}
        Some(_) => bail!(InvalidConnectionString, "large_objects must be refuse or skip"),
    }
    if !tables.iter().flat_map(|table| &table.columns).any(|column| column.logical_type == LogicalType::Native) {
        return Ok(());
    }
    let [oid_columns] = connection.query_catalog([OID_COLUMNS])?;
    let mut referencing = Vec::new();
    for OidColumn { table, column } in oid_columns.parse()? {
        let Some(table) =
            tables.iter().find(|exported| exported.name == table && exported.find_column(&column).is_some())
        else {
            continue;
        };
        let sql = format!(
            "SELECT EXISTS (SELECT FROM {} t JOIN pg_catalog.pg_largeobject_metadata m ON m.oid = t.{})::int",
            build_from_item(table),
            DIALECT.quote_identifier(&column)
        );
        if connection.query_count(&sql)? == 1 {
            referencing.push(format!("{}.{column}", table.name));
        }
    }
    ensure!(
        referencing.is_empty(),
        Unsupported,
        "large objects are not exported, and these columns refer to some: {}",
        referencing.join(", ");
        hint = "to export their content, put each column in `skip_columns` and lo_get(column) in `add_columns`; \
                to export only the ids, add large_objects=skip to the connection string"
    );
    Ok(())
}

pub fn describe_large_objects(catalog: &Catalog) -> Option<String> {
    let has_large_objects = catalog.unexported_objects.iter().any(|object| object.name == "pg_largeobject");
    has_large_objects.then(|| "the database has large objects, which are not exported".to_owned())
}

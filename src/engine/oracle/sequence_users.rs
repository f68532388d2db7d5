//! Finds the tables that take values from a sequence through triggers and routines.

use std::collections::HashSet;

use anyhow::Result;

use super::Connection;
use crate::schema::{Catalog, QualifiedName};

/// A trigger or routine may store the value in any table that it refers to, so each of those counts. A trigger always
/// refers to its own table.
pub fn attach_sequence_users(connection: &mut Connection, catalog: &mut Catalog) -> Result<()> {
    if catalog.sequences.is_empty() {
        return Ok(());
    }
    let schemas = connection.format_schema_filter();
    let usages = connection.query_records_if_visible(&format!(
        "SELECT DISTINCT s.referenced_owner AS sequence_owner, s.referenced_name AS sequence_name, \
         t.referenced_owner AS table_owner, t.referenced_name AS table_name FROM all_dependencies s \
         JOIN all_dependencies t ON t.owner = s.owner AND t.name = s.name AND t.type = s.type \
         WHERE s.referenced_type = 'SEQUENCE' AND s.referenced_owner {schemas} \
         AND t.referenced_type = 'TABLE' AND t.referenced_owner {schemas}"
    ))?;
    let usages = usages.group_by_name("sequence_owner", "sequence_name");
    let tables: HashSet<&QualifiedName> = catalog.tables.iter().map(|table| &table.name).collect();
    for sequence in &mut catalog.sequences {
        let users = usages
            .get(&sequence.name)
            .into_iter()
            .flatten()
            .map(|usage| usage.get_qualified_name("table_owner", "table_name"));
        sequence.used_by.extend(users.filter(|user| tables.contains(user)));
        sequence.used_by.sort();
        sequence.used_by.dedup();
    }
    Ok(())
}

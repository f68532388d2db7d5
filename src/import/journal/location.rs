//! Chooses which `_ibb_journal` or `_ibb_history` a role uses.

use anyhow::Result;

use crate::{
    engine::{
        Target, build_internal_table_name,
        journal::{InternalTable, add_suffix},
    },
    error::{bail, ensure},
    schema::QualifiedName,
};

pub struct InternalTableLocation {
    pub name: QualifiedName,
    /// `None` if the table has yet to be created.
    pub existing: Option<InternalTable>,
    /// The tables of the same kind that other roles use, and that are safe to read.
    pub other_tables: Vec<InternalTable>,
}

/// Finds `_ibb_{kind}` in the configured `schema`, or else the one that this role or a more privileged one owns.
pub fn find_internal_table(target: &mut dyn Target, kind: &str, schema: Option<&str>) -> Result<InternalTableLocation> {
    let tables = target.inspect_internal_tables(&build_internal_table_name(None, kind).name, schema)?;
    let (mut usable, mut other_tables): (Vec<_>, Vec<_>) = tables.tables.into_iter().partition(|table| {
        if schema.is_some() { table.name.schema == tables.new_name.schema } else { table.is_eligible }
    });
    usable.sort_by_key(|table| (!table.is_owned, !table.is_eligible));
    let mut usable = usable.into_iter();
    let existing = usable.next();
    other_tables.extend(usable);
    if let Some(InternalTable { name, hazard: Some(hazard), .. }) = &existing {
        bail!(
            UntrustedSql, "{name} {hazard}, so using it could run code that ibb did not write";
            hint = "restore it to a plain table"; table = name
        );
    }
    let is_name_in_use = |name: &QualifiedName| other_tables.iter().any(|other_table| other_table.name == *name);
    let mut name = existing.as_ref().map_or(tables.new_name, |table| table.name.clone());
    if is_name_in_use(&name) {
        name.name = add_suffix(&name.name, &tables.role);
        ensure!(
            !is_name_in_use(&name),
            PermissionDenied, "{name} belongs to another role"; hint = "choose another schema with --journal-schema"
        );
    }
    other_tables.retain(|other_table| other_table.is_readable && other_table.hazard.is_none());
    Ok(InternalTableLocation { name, existing, other_tables })
}

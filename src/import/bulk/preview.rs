//! Describes a bulk load for `--dry-run`.

use crate::{
    engine::DdlStep,
    import::{ImportPreview, load_policy::LoadPolicy, schema_mapping::SchemaMapping},
};

pub fn build_preview(
    policy: LoadPolicy,
    schema_mapping: &SchemaMapping,
    steps: &[DdlStep],
    is_atomic: bool,
) -> ImportPreview {
    let new_tables = schema_mapping.table_mappings.iter().filter(|table_mapping| table_mapping.is_new);
    let privileges = [
        (true, "read and insert into the loaded tables, and reseed their identity columns and sequences"),
        (policy.deletes_existing_rows(), "delete from or truncate the loaded tables"),
        (!steps.is_empty(), "alter the tables whose indexes, constraints or triggers are disabled"),
        (new_tables.clone().next().is_some(), "create tables"),
        (true, "write to _ibb_journal, and create it if it is missing"),
    ];
    let locking_impact = if is_atomic || schema_mapping.dialect.get_capabilities().single_writer {
        "writers wait until it commits; readers get the old rows or the new"
    } else if steps.is_empty() {
        "readers see the tables partly loaded"
    } else {
        "writes to these tables are rejected until it ends; readers see them partly loaded, and wait while they are altered"
    };
    ImportPreview {
        disabled_objects: steps
            .iter()
            .filter(|step| !step.disable_sql.is_empty())
            .map(|step| format!("{}: {}", step.table, step.description))
            .collect(),
        differences: new_tables
            .map(|table_mapping| format!("{} will be created", table_mapping.table.name))
            .chain(schema_mapping.differences.clone())
            .collect(),
        required_privileges: privileges
            .into_iter()
            .filter(|(is_required, _)| *is_required)
            .map(|(_, privilege)| privilege.to_owned())
            .collect(),
        locking_impact: locking_impact.to_owned(),
        ..ImportPreview::default()
    }
}

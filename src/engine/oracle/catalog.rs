//! Reads tables, columns and sequences from the `ALL_` views, for the connection's schemas.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::{
    Connection, catalog_keys,
    dictionary::{DictionaryRecord, DictionaryRecords},
    properties::{
        ARCHIVE_STATE, CACHE, CLUSTERED, HYBRID, INDEX_ORGANIZED, INVISIBLE, NO_IDENTITY, ON_NULL, ORDERED,
        PARTITIONED, READ_ONLY, set_flag,
    },
    sequence_users, types,
};
use crate::{
    schema::{
        Catalog, Column, EngineProperties, Generated, Identity, IdentityKind, QualifiedName, SchemaObjectRef, Sequence,
        SequenceState, Table, is_reserved_name,
    },
    sql::tokenizer,
};

/// A kind of [`SchemaObjectRef`] that contains rows, so an export reports it.
pub const OBJECT_TABLE: &str = "object table";

pub fn read(connection: &mut Connection) -> Result<Catalog> {
    let schemas = connection.format_schema_filter();
    let mut catalog = Catalog {
        default_schema: connection.schemas.first().cloned(),
        schemas: connection.schemas.clone(),
        native: types::get_server_properties(connection),
        unexported_objects: list_other_objects(connection)?,
        ..Catalog::default()
    };
    let tables = connection.query_records(&format!("SELECT * FROM all_tables WHERE owner {schemas}"))?;
    let columns = connection.query_records(&format!("SELECT * FROM all_tab_cols WHERE owner {schemas}"))?;
    let sequences = connection.query_records(&format!("SELECT * FROM all_sequences WHERE sequence_owner {schemas}"))?;
    let identities = if columns.iter().any(|column| column.is_set("identity_column")) {
        connection.query_records(&format!("SELECT * FROM all_tab_identity_cols WHERE owner {schemas}"))?
    } else {
        DictionaryRecords::default()
    };
    // Statistics may be missing or stale, but a user can always measure their own segments.
    let sizes = connection.query_records_if_visible(
        "SELECT USER AS owner, segment_name, SUM(bytes) AS bytes FROM user_segments \
         WHERE segment_type LIKE 'TABLE%' GROUP BY segment_name",
    )?;
    // The dictionary gained this column together with identity and invisible columns.
    set_flag(&mut catalog.native, NO_IDENTITY, !columns.has_column("user_generated"));

    let hybrid_tables = tables.iter().filter(|record| record.is_set("hybrid"));
    let hybrid_tables: HashSet<_> =
        hybrid_tables.map(|record| record.get_qualified_name("owner", "table_name").to_string()).collect();
    catalog.unexported_objects.retain(|object| object.kind == "trigger" || !hybrid_tables.contains(&object.name));
    let non_table_names: HashSet<_> = catalog
        .unexported_objects
        .iter()
        .filter(|other_object| other_object.kind != "trigger")
        .map(|other_object| other_object.name.clone())
        .collect();
    let sizes = sizes.group_by_name("owner", "segment_name");
    let identities = identities.group_by_name("owner", "table_name");
    let mut columns = columns.group_by_name("owner", "table_name");
    let mut sequences: HashMap<_, _> = sequences
        .iter()
        .map(parse_sequence)
        .map(|parsed_sequence| (parsed_sequence.name.clone(), parsed_sequence))
        .collect();
    for record in tables.iter().filter(|&record| is_user_table(record)) {
        let mut table = Table { name: record.get_qualified_name("owner", "table_name"), ..Table::default() };
        if non_table_names.contains(&table.name.to_string()) {
            continue;
        }
        set_flag(&mut table.native, INDEX_ORGANIZED, record.get_text("iot_type") == "IOT");
        set_flag(&mut table.native, PARTITIONED, record.is_set("partitioned"));
        set_flag(&mut table.native, CLUSTERED, !record.get_text("cluster_name").is_empty());
        set_flag(&mut table.native, READ_ONLY, record.is_set("read_only"));
        set_flag(&mut table.native, HYBRID, record.is_set("hybrid"));
        table.estimated_row_count = record.get_number("num_rows").unwrap_or(0);
        table.estimated_bytes = (sizes.get(&table.name).and_then(|size| size[0].get_number("bytes")))
            .unwrap_or(table.estimated_row_count * record.get_number("avg_row_len").unwrap_or(0));
        let mut table_columns = columns.remove(&table.name).unwrap_or_default();
        table_columns.retain(|&column| is_declared(column));
        table_columns.sort_by_key(|column_record| {
            (
                column_record.get_number("column_id").unwrap_or(u32::MAX),
                column_record.get_number::<u32>("internal_column_id"),
            )
        });
        table.columns = table_columns.into_iter().map(|record| parse_column(record, &catalog)).collect();
        let identity = identities.get(&table.name).map(|records| records[0]);
        attach_identities(&mut table, identity, &mut sequences);
        catalog.tables.push(table);
    }
    catalog.tables.sort_by(|a, b| a.name.cmp(&b.name));
    let is_user_sequence = |parsed_sequence: &Sequence| {
        !is_identity_sequence(&parsed_sequence.name) && !is_reserved_name(&parsed_sequence.name.name)
    };
    catalog.sequences = sequences.into_values().filter(is_user_sequence).collect();
    catalog.sequences.sort_by(|a, b| a.name.cmp(&b.name));
    catalog_keys::attach_constraints_and_indexes(connection, &mut catalog.tables)?;
    sequence_users::attach_sequence_users(connection, &mut catalog)?;
    Ok(catalog)
}

pub fn is_identity_sequence(sequence: &QualifiedName) -> bool {
    sequence.name.starts_with("ISEQ$$_")
}

fn list_other_objects(connection: &mut Connection) -> Result<Vec<SchemaObjectRef>> {
    let schemas = connection.format_schema_filter();
    let mut objects = Vec::new();
    for sql in [
        format!(
            "SELECT LOWER(object_type) AS kind, owner, object_name AS name FROM all_objects WHERE owner {schemas} \
             AND object_type IN ('VIEW', 'MATERIALIZED VIEW', 'PROCEDURE', 'FUNCTION', 'PACKAGE', 'TRIGGER', 'TYPE', 'SYNONYM')"
        ),
        format!(
            "SELECT 'external table' AS kind, owner, table_name AS name FROM all_external_tables WHERE owner {schemas} \
             UNION ALL SELECT 'queue table', owner, queue_table FROM all_queue_tables WHERE owner {schemas} \
             UNION ALL SELECT '{OBJECT_TABLE}', owner, table_name FROM all_object_tables WHERE owner {schemas} AND nested = 'NO'"
        ),
    ] {
        let records = connection.query_records_if_visible(&sql)?;
        let user_objects = records.iter().filter(|record| {
            !is_reserved_name(record.get_text("name")) && !record.get_text("name").starts_with("BIN$")
        });
        objects.extend(user_objects.map(|record| SchemaObjectRef {
            kind: record.get_text("kind").to_owned(),
            name: record.get_qualified_name("owner", "name").to_string(),
        }));
    }
    objects.sort();
    Ok(objects)
}

/// Whether `table` is neither temporary, dropped, nor internal storage of another table, an index, a log or a queue.
pub fn is_user_table(table: DictionaryRecord) -> bool {
    let name = table.get_text("table_name");
    !(["temporary", "nested", "secondary", "dropped"].iter().any(|column| table.is_set(column))
        || !table.get_text("iot_name").is_empty()
        || !table.get_text("duration").is_empty()
        || ["MLOG$_", "RUPD$_", "AQ$_", "SYS_FBA_"].iter().any(|prefix| name.starts_with(prefix))
        || is_reserved_name(name))
}

/// Whether the user declared `column`. `HIDDEN_COLUMN` is set for both invisible and system-generated columns.
fn is_declared(column: DictionaryRecord) -> bool {
    match column.get_text("user_generated") {
        _ if !column.is_set("hidden_column") || is_archive_state(column) => true,
        "" => !column.get_text("column_name").starts_with("SYS_"),
        generated => generated == "YES",
    }
}

fn is_archive_state(column: DictionaryRecord) -> bool {
    column.get_text("column_name") == "ORA_ARCHIVE_STATE" && column.get_text("user_generated") == "NO"
}

fn parse_column(record: DictionaryRecord, catalog: &Catalog) -> Column {
    let expression =
        Some(record.get_text("data_default").trim()).filter(|sql| !sql.is_empty() && !sql.eq_ignore_ascii_case("null"));
    let is_virtual = record.is_set("virtual_column");
    let mut column = Column {
        name: record.get_text("column_name").to_owned(),
        native_type: types::format_declared_type(record),
        nullable: record.is_set("nullable"),
        default: expression.filter(|_| !is_virtual).map(str::to_owned),
        // An XMLTYPE column is also reported as virtual, but has no expression.
        generated: expression.filter(|_| is_virtual).map(|sql| Generated::Virtual(sql.to_owned())),
        ..Column::default()
    };
    set_flag(&mut column.native, INVISIBLE, record.is_set("hidden_column"));
    set_flag(&mut column.native, ARCHIVE_STATE, is_archive_state(record));
    set_flag(&mut column.native, ON_NULL, record.is_set("default_on_null"));
    set_flag(
        &mut column.native,
        types::EXTENDED,
        record.get_number("data_length").is_some_and(|bytes: u32| bytes > 4000),
    );
    column.logical_type = crate::schema::LogicalType::Native;
    types::resolve_column_type(&mut column, catalog);
    column.value_constraints.loose_equality |=
        !matches!(record.get_text("collation"), "" | "USING_NLS_COMP" | "BINARY");
    column
}

fn parse_sequence(record: DictionaryRecord) -> Sequence {
    let increment = record.get_number("increment_by").unwrap_or(1);
    let min: Option<i128> = record.get_number("min_value");
    let max: Option<i128> = record.get_number("max_value");
    let mut native = EngineProperties::from([(CACHE.to_owned(), record.get_text("cache_size").to_owned())]);
    set_flag(&mut native, ORDERED, record.is_set("order_flag"));
    Sequence {
        name: record.get_qualified_name("sequence_owner", "sequence_name"),
        native_type: "NUMBER".to_owned(),
        state: SequenceState {
            // The first value that no session can have cached.
            next: record.get_number("last_number"),
            // The dictionary does not store `START WITH`.
            start: if increment < 0 { max } else { min }.unwrap_or(1),
            increment,
            min: min.filter(|&min| min > 1 - 10_i128.pow(26)),
            max: max.filter(|&max| max < 10_i128.pow(27) - 1),
            cycle: record.is_set("cycle_flag"),
        },
        used_by: Vec::new(),
        native,
    }
}

fn attach_identities(
    table: &mut Table,
    identity: Option<DictionaryRecord>,
    sequences: &mut HashMap<QualifiedName, Sequence>,
) {
    for column in &mut table.columns {
        if let Some(record) = identity.filter(|record| record.get_text("column_name") == column.name) {
            let name = match record.get_text("sequence_name") {
                // 12.1.0.1 names it only in the default.
                "" => column.default.as_deref().and_then(parse_nextval_default),
                _ => Some(record.get_qualified_name("owner", "sequence_name")),
            };
            // Another user's sequence is invisible without a grant of its own.
            let sequence = name.and_then(|name| sequences.remove(&name));
            let sequence_state = sequence
                .as_ref()
                .map_or(SequenceState { next: None, ..SequenceState::default() }, |identity_sequence| {
                    identity_sequence.state
                });
            let kind = if record.get_text("generation_type") == "ALWAYS" {
                IdentityKind::Always
            } else {
                IdentityKind::ByDefault
            };
            column.native.extend(sequence.into_iter().flat_map(|identity_sequence| identity_sequence.native));
            column.identity = Some(Identity { kind, sequence_state, sequence: None });
            column.default = None;
        } else if let Some(sequence) =
            column.default.as_deref().and_then(parse_nextval_default).and_then(|name| sequences.get_mut(&name))
        {
            sequence.used_by.push(table.name.clone());
            column.identity = Some(Identity {
                kind: IdentityKind::Sequence,
                sequence_state: sequence.state,
                sequence: Some(sequence.name.clone()),
            });
        }
    }
}

/// Returns the sequence that `default` calls. The server stores such a default as `"OWNER"."SEQUENCE"."NEXTVAL"`, and
/// that of an identity with `.nextval`.
pub fn parse_nextval_default(default: &str) -> Option<QualifiedName> {
    match tokenizer::tokenize(default, false).ok()?.as_slice() {
        [owner, _, name, _, call] if call.to_unquoted().eq_ignore_ascii_case("NEXTVAL") => {
            Some(QualifiedName::new(owner.to_unquoted(), name.to_unquoted()))
        }
        _ => None,
    }
}

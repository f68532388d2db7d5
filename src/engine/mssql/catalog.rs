//! Builds the catalog from the `sys` views: tables, columns, sequences and alias types.

use std::collections::HashMap;

use anyhow::Result;

use super::{
    Connection, DIALECT,
    catalog_keys::ConstraintCatalog,
    properties::{
        CACHE, COLLATION, COLUMN_SET, DEFAULT_NAME, HAS_DEFAULT, HIDDEN, MEMORY_OPTIMIZED, MERGE_PUBLISHED,
        NOT_FOR_REPLICATION, NOT_REPRODUCED, ROW_GUID, SCHEMA_ONLY, SPARSE, build_flag_properties,
    },
    sequences::link_sequences,
    system_views::{GroupedRows, SystemViewQuery, SystemViewRow, SystemViews},
    table_names, temporal,
    types::{self, ANSI_PADDING_OFF, BASE_TYPE, CLR, CODE_PAGE, UNSUPPORTED_REASON},
};
use crate::{
    error::{Classify, ErrorKind},
    schema::{
        Catalog, Column, Generated, Identity, IdentityKind, LogicalType, QualifiedName, SchemaObjectRef, Sequence,
        SequenceState, Table, UserType, is_reserved_name,
    },
};

pub const INDEXES: SystemViewQuery = ("indexes", "", "* FROM sys.indexes WHERE is_hypothetical = 0 ORDER BY index_id");
pub const PARTITIONS: SystemViewQuery = ("partitions", "", "* FROM sys.partitions ORDER BY partition_number");
pub const STATISTICS: SystemViewQuery = ("statistics", "", "* FROM sys.stats WHERE auto_created = 0");
pub const FOREIGN_KEYS: SystemViewQuery = ("foreign_keys", "", "* FROM sys.foreign_keys ORDER BY name");

const QUERIES: &[SystemViewQuery] = &[
    (
        "settings",
        "",
        "SCHEMA_NAME() AS default_schema, COLLATIONPROPERTY(collation_name, 'CodePage') AS code_page, *
        FROM sys.databases WHERE name = DB_NAME()",
    ),
    ("schemas", "", "* FROM sys.schemas ORDER BY name"),
    table_names::TABLES,
    table_names::CASED_TABLE_NAMES,
    (
        "columns",
        "",
        "*, COLLATIONPROPERTY(collation_name, 'CodePage') AS code_page FROM sys.columns ORDER BY column_id",
    ),
    ("types", "", "* FROM sys.types ORDER BY name"),
    ("defaults", "", "* FROM sys.default_constraints"),
    INDEXES,
    ("index_columns", "", "* FROM sys.index_columns ORDER BY key_ordinal, index_column_id"),
    PARTITIONS,
    STATISTICS,
    FOREIGN_KEYS,
    ("foreign_key_columns", "", "* FROM sys.foreign_key_columns ORDER BY constraint_column_id"),
    ("checks", "", "* FROM sys.check_constraints ORDER BY name"),
    ("sequences", "sys.sequences", "* FROM sys.sequences WHERE is_ms_shipped = 0 ORDER BY name"),
    (
        "sizes",
        "sys.allocation_units",
        "p.object_id, SUM(a.used_pages) AS pages FROM sys.partitions p
        JOIN sys.allocation_units a ON a.container_id = p.partition_id WHERE p.index_id < 2 GROUP BY p.object_id",
    ),
    ("others", "", "* FROM sys.objects WHERE is_ms_shipped = 0"),
];

/// Each is read only if some column has its flag.
const CONDITIONAL_QUERIES: [(&str, SystemViewQuery); 2] = [
    ("is_computed", ("computed", "", "object_id, column_id, definition, is_persisted FROM sys.computed_columns")),
    (
        "is_identity",
        (
            "identities",
            "",
            "object_id, last_value, is_not_for_replication, IDENT_SEED(name) AS seed, IDENT_INCR(name) AS step,
                IDENT_CURRENT(name) AS present
            FROM (SELECT object_id, last_value, is_not_for_replication,
                QUOTENAME(OBJECT_SCHEMA_NAME(object_id)) + '.' + QUOTENAME(OBJECT_NAME(object_id)) AS name
                FROM sys.identity_columns) named",
        ),
    ),
];

pub fn read_catalog(connection: &mut Connection) -> Result<Catalog> {
    build_catalog(&read_views(connection)?)
}

pub fn read_views(connection: &mut Connection) -> Result<SystemViews> {
    let mut views = SystemViews::read(connection, QUERIES)?;
    let is_used = |flag: &str| views.get_rows("columns").iter().any(|column| column.is_true(flag));
    let additional_queries: Vec<_> =
        CONDITIONAL_QUERIES.into_iter().filter(|(flag, _)| is_used(flag)).map(|(_, query)| query).collect();
    views.read_additional(connection, &additional_queries)?;
    Ok(views)
}

struct CatalogBuilder<'a> {
    schemas: GroupedRows<'a>,
    types: GroupedRows<'a>,
    columns: GroupedRows<'a>,
    defaults: GroupedRows<'a>,
    computed: GroupedRows<'a>,
    identities: GroupedRows<'a>,
    /// Every `nvarchar` is padded, so a server that shows no such column as padded does not track it.
    tracks_padding: bool,
}

pub fn build_catalog(views: &SystemViews) -> Result<Catalog> {
    let mut builder = CatalogBuilder {
        schemas: views.group_by("schemas", "schema_id"),
        types: views.group_by("types", "user_type_id"),
        columns: views.group_by("columns", "object_id"),
        defaults: views.group_by("defaults", "parent_object_id"),
        computed: views.group_by("computed", "object_id"),
        identities: views.group_by("identities", "object_id"),
        tracks_padding: false,
    };
    let is_padded = |column: &SystemViewRow| {
        column.is_true("is_ansi_padded")
            && matches!(builder.format_base_type(column).split('(').next(), Some("varchar" | "nvarchar" | "sysname"))
    };
    builder.tracks_padding = views.get_rows("columns").iter().any(is_padded);
    let settings =
        views.get_rows("settings").first().context_as(ErrorKind::NotFound, "the database is not in sys.databases")?;
    let mut catalog = Catalog {
        default_schema: Some(settings.get("default_schema").unwrap_or("dbo").to_owned()),
        schemas: views.get_rows("schemas").iter().map(|schema| schema.get_text("name").to_owned()).collect(),
        sequences: views.get_rows("sequences").iter().map(|row| builder.build_sequence(row)).collect(),
        native: [CODE_PAGE, COLLATION]
            .into_iter()
            .filter_map(|key| Some((key.to_owned(), settings.get(key)?.to_owned())))
            .collect(),
        ..Catalog::default()
    };
    let rows = table_names::list_user_tables(views);
    let names: HashMap<_, _> = rows.iter().map(|(name, row)| (row.get_text("object_id"), name.clone())).collect();
    let keys = ConstraintCatalog::new(views, &builder.columns, &names);
    let sizes = views.group_by("sizes", "object_id");
    for (name, row) in rows {
        let mut table = builder.build_table(name, row, &catalog);
        temporal::record_period(&mut table, row, &builder.columns, &names);
        keys.populate_table(&mut table, row.get_text("object_id"));
        let fallback_bytes = table.estimated_row_count.saturating_mul(10 * table.columns.len() as u64);
        let pages = sizes.find_first(row.get_text("object_id")).and_then(|size| size.parse::<u64>("pages"));
        table.estimated_bytes = pages.map_or(fallback_bytes, |pages| pages.saturating_mul(8192));
        link_sequences(&mut table, &mut catalog.sequences);
        catalog.tables.push(table);
    }
    catalog.types =
        views.get_rows("types").iter().filter_map(|row| builder.build_alias_type(row, &catalog.tables)).collect();
    catalog.unexported_objects =
        views.get_rows("others").iter().filter_map(|row| builder.build_object_ref(row)).collect();
    catalog.unexported_objects.sort();
    Ok(catalog)
}

impl CatalogBuilder<'_> {
    fn get_qualified_name(&self, row: &SystemViewRow) -> QualifiedName {
        QualifiedName::new(
            self.schemas.find_first(row.get_text("schema_id")).map_or("sys", |schema| schema.get_text("name")),
            row.get_text("name"),
        )
    }

    /// The system type of a column, sequence or alias type.
    fn format_base_type(&self, row: &SystemViewRow) -> String {
        let declared = self.types.find_first(row.get_text("user_type_id"));
        let system = match declared {
            Some(declared) if !declared.is_true("is_user_defined") => Some(declared),
            _ => self.types.find_first(declared.unwrap_or(row).get_text("system_type_id")),
        };
        let [length, precision, scale] = ["max_length", "precision", "scale"].map(|size| row.get_integer(size));
        types::format_native_type(system.map_or("unknown", |system| system.get_text("name")), length, precision, scale)
    }

    fn build_table(&self, name: QualifiedName, row: &SystemViewRow, catalog: &Catalog) -> Table {
        let rows = self.columns.iter_group(row.get_text("object_id"));
        let mut native = build_flag_properties([
            (MEMORY_OPTIMIZED, row.is_true("is_memory_optimized")),
            (SCHEMA_ONLY, row.is_true("durability")),
            (MERGE_PUBLISHED, row.is_true("is_merge_published")),
        ]);
        // A column set is only an XML view of the sparse columns.
        let (column_sets, stored): (Vec<_>, Vec<_>) = rows.clone().partition(|column| column.is_true("is_column_set"));
        native.extend(
            column_sets.first().map(|column_set| (COLUMN_SET.to_owned(), column_set.get_text("name").to_owned())),
        );
        let any_column_has = |flag| rows.clone().any(|column| column.is_true(flag));
        let columns: Vec<_> = stored.into_iter().map(|column| self.build_column(column, catalog)).collect();
        let has_unknown_default = |column: &&Column| {
            column.native.contains_key(HAS_DEFAULT) && column.default.is_none() && column.generated.is_none()
        };
        let unknown_defaults =
            columns.iter().filter(has_unknown_default).map(|column| format!("the default of {}", column.name));
        let omitted_features = [
            (row.is_true("is_memory_optimized"), "memory optimization"),
            (row.is_true("is_node") || row.is_true("is_edge"), "being a graph table"),
            (row.is_true("ledger_type"), "its ledger"),
            (any_column_has("is_masked"), "dynamic data masking"),
            (any_column_has("is_filestream"), "FILESTREAM storage"),
            (any_column_has("xml_collection_id"), "XML schema collections"),
            (any_column_has("rule_object_id"), "bound rules"),
        ];
        let omitted_features =
            omitted_features.into_iter().filter(|(applies, _)| *applies).map(|(_, feature)| feature.to_owned());
        let omitted_features: Vec<_> = omitted_features.chain(unknown_defaults).collect();
        if !omitted_features.is_empty() {
            native.insert(NOT_REPRODUCED.to_owned(), omitted_features.join(", "));
        }
        Table { name, columns, native, ..Table::default() }
    }

    fn build_column(&self, row: &SystemViewRow, catalog: &Catalog) -> Column {
        let table = row.get_text("object_id");
        let id = row.get_text("column_id");
        let identity = if row.is_true("is_identity") { self.identities.find_first(table) } else { None };
        let mut column = Column {
            native_type: self.format_base_type(row),
            nullable: row.is_true("is_nullable"),
            collation: row.get("collation_name").map(QualifiedName::without_schema),
            identity: row.is_true("is_identity").then(|| Identity {
                kind: IdentityKind::Always,
                sequence_state: identity
                    .map_or(SequenceState { next: None, ..SequenceState::default() }, parse_identity_state),
                sequence: None,
            }),
            native: build_flag_properties([
                (HAS_DEFAULT, row.is_true("default_object_id")),
                (SPARSE, row.is_true("is_sparse")),
                (ROW_GUID, row.is_true("is_rowguidcol")),
                (HIDDEN, row.is_true("is_hidden")),
                (NOT_FOR_REPLICATION, identity.is_some_and(|identity| identity.is_true("is_not_for_replication"))),
            ]),
            ..Column::new(row.get_text("name"), LogicalType::Native)
        };
        self.resolve_type(&mut column, row);
        if let Some(computed) = self.computed.filter_group(table, "column_id", id).next() {
            let kind = if computed.is_true("is_persisted") { Generated::Stored } else { Generated::Virtual };
            column.generated = Some(kind(computed.get_text("definition").to_owned()));
        } else if column.native_type == "rowversion" {
            column.generated = Some(Generated::RowVersion);
        } else if let Some(default) = self.defaults.filter_group(table, "parent_column_id", id).next() {
            column.default = default.get("definition").map(str::to_owned);
            if !default.is_true("is_system_named") {
                column.native.insert(DEFAULT_NAME.to_owned(), default.get_text("name").to_owned());
            }
        }
        types::resolve_column_type(&mut column, catalog);
        column
    }

    fn resolve_type(&self, column: &mut Column, row: &SystemViewRow) {
        let mut native = Vec::new();
        if let Some(declared) = self.types.find_first(row.get_text("user_type_id")) {
            if declared.is_true("is_assembly_type") {
                native.extend([(CLR, "true".to_owned()), (BASE_TYPE, "varbinary(max)".to_owned())]);
                column.native_type = declared.get_text("name").to_owned();
            }
            if declared.is_true("is_user_defined") {
                let base =
                    std::mem::replace(&mut column.native_type, DIALECT.quote_name(&self.get_qualified_name(declared)));
                native.insert(0, (BASE_TYPE, base));
            }
        }
        column.native.extend(native.into_iter().map(|(key, value)| (key.to_owned(), value)));
        let family = types::get_type_family(column);
        let unsupported_reason = match family {
            _ if row.is_true("encryption_type") => Some("Always Encrypted"),
            _ if row.is_true("graph_type") => Some("internal to a graph table"),
            _ if row.get_integer("generated_always_type") > 2 => Some("internal to a ledger table"),
            _ if row.is_true("vector_dimensions") => Some("a vector"),
            "sql_variant" => Some("a sql_variant"),
            "unknown" => Some("of a type that this login cannot see"),
            _ => None,
        };
        let trims = self.tracks_padding && !row.is_true("is_ansi_padded") && matches!(family, "varchar" | "varbinary");
        let code_page = if matches!(family, "char" | "varchar" | "text") { row.get("code_page") } else { None };
        let trims = (trims && row.get_integer("max_length") > 0 && !column.native.contains_key(CLR)).then_some("true");
        let properties = [(UNSUPPORTED_REASON, unsupported_reason), (CODE_PAGE, code_page), (ANSI_PADDING_OFF, trims)];
        column
            .native
            .extend(properties.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned()))));
    }

    fn build_sequence(&self, row: &SystemViewRow) -> Sequence {
        let increment: i64 = row.parse("increment").unwrap_or(1);
        // Before SQL Server 2017 there is no `last_used_value`, so assume that the current value has been used.
        let unused = row.has_column("last_used_value") && row.get("last_used_value").is_none();
        let next = row
            .parse::<i128>("current_value")
            .map(|current_value| if unused { current_value } else { current_value + i128::from(increment) });
        let cache = if row.is_true("is_cached") { row.get("cache_size") } else { Some("0") };
        Sequence {
            name: self.get_qualified_name(row),
            native_type: self.format_base_type(row),
            state: SequenceState {
                next,
                start: row.parse("start_value").unwrap_or(1),
                increment,
                min: row.parse("minimum_value"),
                max: row.parse("maximum_value"),
                cycle: row.is_true("is_cycling"),
            },
            native: cache.map(|size| (CACHE.to_owned(), size.to_owned())).into_iter().collect(),
            ..Sequence::default()
        }
    }

    fn build_alias_type(&self, row: &SystemViewRow, tables: &[Table]) -> Option<UserType> {
        let is_alias =
            row.is_true("is_user_defined") && !row.is_true("is_assembly_type") && !row.is_true("is_table_type");
        if !is_alias {
            return None;
        }
        let name = self.get_qualified_name(row);
        let quoted_name = DIALECT.quote_name(&name);
        let dependent_tables =
            tables.iter().filter(|table| table.columns.iter().any(|column| column.native_type == quoted_name));
        Some(UserType {
            name,
            kind: "alias".to_owned(),
            base: Some(self.format_base_type(row)),
            not_null: !row.is_true("is_nullable"),
            used_by: dependent_tables.map(|table| table.name.clone()).collect(),
            ..UserType::default()
        })
    }

    fn build_object_ref(&self, row: &SystemViewRow) -> Option<SchemaObjectRef> {
        let kind = match row.get_text("type").trim_end() {
            "V" => "view",
            "P" | "PC" => "procedure",
            "TR" | "TA" => "trigger",
            "SN" => "synonym",
            "FN" | "IF" | "TF" | "FS" | "FT" => "function",
            _ => return None,
        };
        (!is_reserved_name(row.get_text("name")))
            .then(|| SchemaObjectRef { kind: kind.to_owned(), name: self.get_qualified_name(row).to_string() })
    }
}

fn parse_identity_state(identity: &SystemViewRow) -> SequenceState {
    let increment: i64 = identity.parse("step").unwrap_or(1);
    // Until the first insert, `IDENT_CURRENT` is the next value.
    let next = match identity.parse::<i128>("last_value") {
        Some(last) => Some(last + i128::from(increment)),
        None => identity.parse("present"),
    };
    SequenceState { next, start: identity.parse("seed").unwrap_or(1), increment, ..SequenceState::default() }
}

//! PostgreSQL's SQL syntax and capabilities.

use anyhow::Result;

use super::{
    allowed_functions::ALLOWED_FUNCTIONS,
    ddl, nested,
    properties::{INHERITS, list_partitions},
    types,
};
use crate::{
    engine::{
        Capabilities, CurrentTimeSyntax, DdlGenerator, DdlScript, Dialect, IdentifierCase, InsertSelect, SchemaModel,
        SqlSyntax, TypeMapper, TypeSample,
    },
    schema::{Catalog, Column, LengthUnit, LogicalType, QualifiedName, Table},
    sql::{Grammar, SqlValidator, Syntax},
    transform::ColumnStatistics,
    value::Value,
};

pub struct Postgres;

impl Dialect for Postgres {
    fn name(&self) -> &'static str {
        "postgres"
    }

    fn get_capabilities(&self) -> Capabilities {
        Capabilities {
            transactional_ddl: true,
            single_writer: false,
            checks_keys_after_load: true,
            bracket_quotes: false,
            identifier_case: Some(IdentifierCase::Lower),
            max_identifier_length: 63,
            default_schema: Some("public"),
            is_embedded: false,
            schema_model: SchemaModel::Namespace,
            supports_tables_without_columns: true,
            supports_unvalidated_checks: true,
            has_decimal_arithmetic: true,
            enforces_foreign_keys: true,
            lacks_semi_join: false,
            has_nonblocking_reads: true,
            can_override_identity: true,
            requires_single_statements: false,
            identifier_length_unit: LengthUnit::Bytes,
        }
    }
}

impl Grammar for Postgres {
    fn get_lexical_syntax(&self) -> Syntax {
        Syntax {
            nested_comments: true,
            carriage_return_ends_comment: true,
            escape_strings: true,
            dollar_quotes: true,
            ..Syntax::default()
        }
    }

    fn get_allowed_functions(&self) -> &'static [&'static str] {
        ALLOWED_FUNCTIONS
    }
}

impl SqlSyntax for Postgres {
    fn get_serial_query_settings(&self) -> &'static [&'static str] {
        &["SET max_parallel_workers_per_gather = 0"]
    }

    fn format_literal(&self, value: Value) -> Option<String> {
        Some(match value {
            Value::Bool(_) | Value::Int(_) | Value::Decimal(..) | Value::Number(_) => value.to_string(),
            Value::Bytes(_) => format!(r"'\x{value}'"),
            _ => self.format_text_literal(&value.to_string()),
        })
    }

    fn get_current_time_syntax(&self) -> Option<&'static CurrentTimeSyntax> {
        Some(&super::current_time::SYNTAX)
    }

    fn get_incremental_session_sql(&self) -> &'static [&'static str] {
        // Changes are staged in key order, so index lookups are nearly sequential, unless a hash aggregate reorders the
        // keys. The previous settings are saved for `get_incremental_reset_sql`, as a hook may have set them.
        &["SET CONSTRAINTS ALL DEFERRED;
           SELECT pg_catalog.set_config('ibb.' || name, pg_catalog.current_setting(name), true), pg_catalog.set_config(name, tuned, true)
           FROM (VALUES ('random_page_cost', '1.1'), ('jit', 'off'), ('enable_hashagg', 'off')) AS t (name, tuned)"]
    }

    fn get_incremental_reset_sql(&self) -> &'static [&'static str] {
        &["SELECT pg_catalog.set_config(name, pg_catalog.current_setting('ibb.' || name), true)
           FROM (VALUES ('random_page_cost'), ('jit'), ('enable_hashagg')) AS t (name)"]
    }

    /// Unlike IS NOT DISTINCT FROM, this allows a hash join. COALESCE converts a domain to its base type.
    fn build_null_safe_equals(&self, left: &str, right: &str) -> String {
        format!(
            "(ARRAY[COALESCE({left}, NULL)] = ARRAY[COALESCE({right}, NULL)] AND ({left} IS NULL) = ({right} IS NULL))"
        )
    }

    fn build_insert_select(&self, table: &Table, columns: &[Column], select: &str) -> InsertSelect {
        let table = self.quote_name(&table.name);
        let columns = ddl::build_column_list(columns);
        InsertSelect::new(format!("INSERT INTO {table} {columns} OVERRIDING SYSTEM VALUE {select}"))
    }
}

impl TypeMapper for Postgres {
    fn choose_native_type(&self, column: &Column, _: Option<&ColumnStatistics>, _: bool) -> String {
        types::get_native_type(column)
    }

    fn resolve_column_type(&self, column: &mut Column, target: &Catalog) {
        types::adopt_existing_domain(column, target);
        types::resolve_column_type(column, target);
        nested::add_element_check(column, target);
    }

    fn supports_equality(&self, column: &Column) -> bool {
        !matches!(column.logical_type, LogicalType::Json | LogicalType::Xml | LogicalType::Native)
    }

    fn list_type_samples(&self) -> &'static [TypeSample] {
        super::type_samples::TYPE_SAMPLES
    }
}

impl DdlGenerator for Postgres {
    fn generate_ddl(&self, definitions: &Catalog, target: &Catalog, validator: &SqlValidator) -> Result<DdlScript> {
        ddl::generate_ddl(definitions, target, validator)
    }

    fn list_inherited_tables(&self, table: &Table) -> Vec<QualifiedName> {
        table.native.get(INHERITS).and_then(|names| serde_json::from_str(names).ok()).unwrap_or_default()
    }

    fn list_partition_names(&self, table: &Table) -> Vec<QualifiedName> {
        list_partitions(table).unwrap_or_default().into_iter().map(|partition| partition.name).collect()
    }
}

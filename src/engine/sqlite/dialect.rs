//! SQLite's SQL syntax and capabilities.

use anyhow::Result;

use super::{allowed_functions::ALLOWED_FUNCTIONS, ddl, types};
use crate::{
    engine::{
        Capabilities, CurrentTimeSyntax, DdlGenerator, DdlScript, Dialect, InsertSelect, SchemaModel, SqlSyntax,
        TypeMapper, TypeSample, UpdateStatement, clauses,
    },
    schema::{Catalog, Column, LengthUnit, Table},
    sql::{Grammar, SqlValidator, Syntax},
    transform::ColumnStatistics,
    value::Value,
};

pub struct Sqlite;

impl Dialect for Sqlite {
    fn name(&self) -> &'static str {
        "sqlite"
    }

    fn get_capabilities(&self) -> Capabilities {
        Capabilities {
            transactional_ddl: true,
            single_writer: true,
            checks_keys_after_load: true,
            bracket_quotes: true,
            identifier_case: None,
            max_identifier_length: usize::MAX,
            default_schema: None,
            is_embedded: true,
            schema_model: SchemaModel::NoSchemas,
            supports_tables_without_columns: false,
            supports_unvalidated_checks: false,
            has_decimal_arithmetic: false,
            enforces_foreign_keys: false,
            lacks_semi_join: true,
            has_nonblocking_reads: false,
            can_override_identity: true,
            requires_single_statements: false,
            identifier_length_unit: LengthUnit::Bytes,
        }
    }
}

impl Grammar for Sqlite {
    fn get_lexical_syntax(&self) -> Syntax {
        Syntax { bracket_quotes: true, backtick_quotes: true, ..Syntax::default() }
    }

    fn get_allowed_functions(&self) -> &'static [&'static str] {
        ALLOWED_FUNCTIONS
    }
}

impl SqlSyntax for Sqlite {
    fn format_literal(&self, value: Value) -> Option<String> {
        Some(match value {
            Value::Bool(boolean) => u8::from(boolean).to_string(),
            Value::Int(_) | Value::Decimal(..) | Value::Number(_) | Value::Float32(_) | Value::Float64(_) => {
                value.to_string()
            }
            Value::Bytes(_) => format!("x'{value}'"),
            _ => self.format_text_literal(&value.to_string()),
        })
    }

    fn get_current_time_syntax(&self) -> Option<&'static CurrentTimeSyntax> {
        Some(&super::current_time::SYNTAX)
    }

    fn build_null_safe_equals(&self, left: &str, right: &str) -> String {
        format!("{left} IS {right}")
    }

    /// OR ABORT overrides a table's own ON CONFLICT clause, which could silently discard rows.
    fn build_update_from(&self, update: &UpdateStatement) -> String {
        format!("UPDATE OR ABORT {}", update.format_update_body())
    }

    fn build_insert_select(&self, table: &Table, columns: &[Column], select: &str) -> InsertSelect {
        let table = self.quote_name(&table.name);
        let columns = clauses::quote_column_names(self, columns);
        InsertSelect::new(format!("INSERT OR ABORT INTO {table} ({columns}) {select}"))
    }
}

impl TypeMapper for Sqlite {
    fn choose_native_type(&self, column: &Column, statistics: Option<&ColumnStatistics>, is_indexed: bool) -> String {
        types::choose_native_type(column, statistics, is_indexed)
    }

    fn resolve_column_type(&self, column: &mut Column, _: &Catalog) {
        types::resolve_column_type(column, false);
    }

    fn supports_equality(&self, _: &Column) -> bool {
        true
    }

    fn list_type_samples(&self) -> &'static [TypeSample] {
        super::type_samples::TYPE_SAMPLES
    }
}

impl DdlGenerator for Sqlite {
    fn generate_ddl(&self, desired_catalog: &Catalog, _: &Catalog, _: &SqlValidator) -> Result<DdlScript> {
        ddl::generate_ddl(desired_catalog)
    }
}

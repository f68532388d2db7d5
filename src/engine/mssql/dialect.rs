//! SQL Server's syntax and capabilities.

use anyhow::Result;

use super::{allowed_functions::ALLOWED_FUNCTIONS, current_time, ddl, identity, type_samples, types};
use crate::{
    engine::{
        Capabilities, CurrentTimeSyntax, DdlGenerator, DdlScript, Dialect, InsertSelect, SavepointStatements,
        SchemaModel, SqlSyntax, TypeMapper, TypeSample, clauses,
    },
    schema::{Catalog, Column, LengthUnit, LogicalType, Table},
    sql::{Grammar, SqlValidator, Syntax},
    transform::ColumnStatistics,
    value::Value,
};

pub struct MssqlDialect;

impl Dialect for MssqlDialect {
    fn name(&self) -> &'static str {
        "mssql"
    }

    fn get_capabilities(&self) -> Capabilities {
        Capabilities {
            transactional_ddl: true,
            single_writer: false,
            checks_keys_after_load: true,
            bracket_quotes: true,
            identifier_case: None,
            max_identifier_length: 128,
            default_schema: Some("dbo"),
            is_embedded: false,
            schema_model: SchemaModel::Namespace,
            supports_tables_without_columns: false,
            supports_unvalidated_checks: true,
            has_decimal_arithmetic: true,
            enforces_foreign_keys: true,
            lacks_semi_join: false,
            has_nonblocking_reads: false,
            can_override_identity: true,
            requires_single_statements: false,
            identifier_length_unit: LengthUnit::Utf16,
        }
    }
}

impl Grammar for MssqlDialect {
    fn get_lexical_syntax(&self) -> Syntax {
        Syntax { bracket_quotes: true, doubled_brackets: true, nested_comments: true, ..Syntax::default() }
    }

    fn get_allowed_functions(&self) -> &'static [&'static str] {
        ALLOWED_FUNCTIONS
    }
}

impl SqlSyntax for MssqlDialect {
    fn quote_identifier(&self, identifier: &str) -> String {
        format!("[{}]", identifier.replace(']', "]]"))
    }

    fn format_text_literal(&self, text: &str) -> String {
        // The server removes a backslash followed by a line break (line continuation), so add an extra of each.
        let text = text.replace('\'', "''").replace("\\\r\n", "\\\\\r\n\r\n").replace("\\\n", "\\\\\n\n");
        format!("N'{text}'")
    }

    fn format_literal(&self, value: Value) -> Option<String> {
        match value {
            Value::Bool(boolean) => Some(u8::from(boolean).to_string()),
            Value::Float32(float) if !float.is_finite() => None,
            Value::Float64(float) if !float.is_finite() => None,
            Value::Int(_) | Value::Decimal(..) | Value::Number(_) | Value::Float32(_) | Value::Float64(_) => {
                Some(value.to_string())
            }
            Value::Bytes(_) => Some(format!("0x{value}")),
            // Only the ISO 8601 form with `T` is parsed independently of the session's language.
            Value::Timestamp(_) => Some(self.format_text_literal(&value.to_string().replacen(' ', "T", 1))),
            Value::Null | Value::NonFinite(_) | Value::RawText(_) => None,
            _ => Some(self.format_text_literal(&value.to_string())),
        }
    }

    fn get_current_time_syntax(&self) -> Option<&'static CurrentTimeSyntax> {
        Some(&current_time::SYNTAX)
    }

    fn apply_row_limit(&self, select: &str, row_count: usize) -> String {
        let select = select.trim_start();
        let starts_with =
            |keywords: &&str| select.get(..keywords.len()).is_some_and(|start| start.eq_ignore_ascii_case(keywords));
        match ["SELECT DISTINCT ", "SELECT"].into_iter().find(starts_with) {
            Some(keywords) => {
                format!("{} TOP ({row_count}) {}", keywords.trim_end(), select[keywords.len()..].trim_start())
            }
            None => format!("SELECT TOP ({row_count}) * FROM ({select}) AS first_rows"),
        }
    }

    fn get_count_expression(&self) -> &'static str {
        "COUNT_BIG(*)"
    }

    fn build_savepoint_statements(&self, name: &str) -> SavepointStatements {
        SavepointStatements {
            create: format!("SAVE TRANSACTION {name}"),
            rollback: format!("ROLLBACK TRANSACTION {name}"),
            release: None,
        }
    }

    fn terminate_statement(&self, statement: &str) -> String {
        format!("{statement};\nGO")
    }

    fn build_insert_select(&self, table: &Table, columns: &[Column], select: &str) -> InsertSelect {
        let table = self.quote_name(&table.name);
        let names = clauses::quote_column_names(self, columns);
        let has_identity = identity::has_identity(columns);
        let build_identity_insert = |state| has_identity.then(|| format!("SET IDENTITY_INSERT {table} {state}"));
        InsertSelect {
            setup: build_identity_insert("ON"),
            insert: format!("INSERT INTO {table} ({names}) {select}"),
            cleanup: build_identity_insert("OFF"),
        }
    }
}

impl TypeMapper for MssqlDialect {
    fn choose_native_type(&self, column: &Column, statistics: Option<&ColumnStatistics>, is_indexed: bool) -> String {
        types::choose_native_type(column, statistics, is_indexed)
    }

    fn resolve_column_type(&self, column: &mut Column, target: &Catalog) {
        if types::is_alias(column) {
            column.collation = None;
        }
        types::resolve_column_type(column, target);
    }

    fn supports_equality(&self, column: &Column) -> bool {
        !matches!(column.logical_type, LogicalType::Xml | LogicalType::Json | LogicalType::Native)
            && !["text", "ntext", "image", "geography", "geometry"].contains(&column.native_type.as_str())
    }

    fn list_type_samples(&self) -> &'static [TypeSample] {
        type_samples::TYPE_SAMPLES
    }
}

impl DdlGenerator for MssqlDialect {
    fn generate_ddl(&self, new_objects: &Catalog, target: &Catalog, validator: &SqlValidator) -> Result<DdlScript> {
        ddl::generate_ddl(new_objects, target, validator)
    }
}

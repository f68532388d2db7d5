//! Oracle's SQL syntax and capabilities.

use anyhow::Result;

use super::{
    allowed_functions::ALLOWED_FUNCTIONS, catalog_keys, connect::IF_NOT_EXISTS, current_time, ddl,
    type_samples::TYPE_SAMPLES, types,
};
use crate::{
    engine::{
        Capabilities, CurrentTimeSyntax, DdlGenerator, DdlScript, Dialect, IdentifierCase, SavepointStatements,
        SchemaModel, SqlSyntax, TypeMapper, TypeSample, UpdateStatement,
    },
    schema::{Catalog, Column, Index, LengthUnit},
    sql::{Grammar, SqlValidator, Syntax},
    transform::ColumnStatistics,
    value::Value,
};

/// Half the limit of 4,000 bytes, which is counted in the database's character set.
const MAX_LITERAL_BYTES: usize = 2000;

pub struct Oracle;

impl Dialect for Oracle {
    fn name(&self) -> &'static str {
        "oracle"
    }

    fn get_capabilities(&self) -> Capabilities {
        Capabilities {
            transactional_ddl: false,
            single_writer: false,
            checks_keys_after_load: false,
            bracket_quotes: false,
            identifier_case: Some(IdentifierCase::Upper),
            max_identifier_length: 128,
            default_schema: None,
            is_embedded: false,
            schema_model: SchemaModel::PerUser,
            supports_tables_without_columns: false,
            supports_unvalidated_checks: true,
            has_decimal_arithmetic: true,
            enforces_foreign_keys: true,
            lacks_semi_join: false,
            has_nonblocking_reads: false,
            // Overriding an identity requires DDL, which would commit.
            can_override_identity: false,
            requires_single_statements: true,
            identifier_length_unit: LengthUnit::Bytes,
        }
    }
}

impl Grammar for Oracle {
    fn get_lexical_syntax(&self) -> Syntax {
        Syntax { alternative_quotes: true, ..Syntax::default() }
    }

    fn get_allowed_functions(&self) -> &'static [&'static str] {
        ALLOWED_FUNCTIONS
    }
}

impl SqlSyntax for Oracle {
    /// Text that is too long for one literal is concatenated into a CLOB.
    fn format_text_literal(&self, mut text: &str) -> String {
        let mut chunks = Vec::new();
        while chunks.is_empty() || !text.is_empty() {
            let (chunk, remaining) = text.split_at(text.floor_char_boundary(MAX_LITERAL_BYTES));
            chunks.push(format!("'{}'", chunk.replace('\'', "''")));
            text = remaining;
        }
        if chunks.len() == 1 { chunks.concat() } else { format!("TO_CLOB({})", chunks.join(") || TO_CLOB(")) }
    }

    fn terminate_statement(&self, statement: &str) -> String {
        format!("{};", statement.trim_end_matches(IF_NOT_EXISTS))
    }

    fn build_savepoint_statements(&self, name: &str) -> SavepointStatements {
        SavepointStatements {
            create: format!("SAVEPOINT {name}"),
            rollback: format!("ROLLBACK TO SAVEPOINT {name}"),
            release: None,
        }
    }

    fn format_literal(&self, value: Value) -> Option<String> {
        Some(match value {
            Value::Bool(boolean) => u8::from(boolean).to_string(),
            Value::Int(_) | Value::Decimal(..) | Value::Number(_) => value.to_string(),
            Value::Float32(float) if float.is_finite() => format!("{value}f"),
            Value::Float64(float) if float.is_finite() => format!("{value}d"),
            // '' would be NULL.
            Value::Text(text) if !text.is_empty() => self.format_text_literal(text),
            Value::Bytes([_, ..]) => format!("HEXTORAW('{value}')"),
            Value::Date(_) => format!("DATE '{value}'"),
            Value::Timestamp(_) => format!("TIMESTAMP '{value}'"),
            _ => return None,
        })
    }

    fn get_current_time_syntax(&self) -> Option<&'static CurrentTimeSyntax> {
        Some(&current_time::SYNTAX)
    }

    fn get_dummy_from_clause(&self) -> &'static str {
        " FROM DUAL"
    }

    /// Uses `ROWNUM`, because 11g has no `FETCH FIRST`.
    fn apply_row_limit(&self, select: &str, row_count: usize) -> String {
        format!("SELECT * FROM ({select}) first_rows WHERE ROWNUM <= {row_count}")
    }

    fn get_incremental_session_sql(&self) -> &'static [&'static str] {
        &["SET CONSTRAINTS ALL DEFERRED"]
    }

    /// `UPDATE … FROM` is newer than 21c.
    fn build_update_from(&self, update: &UpdateStatement) -> String {
        let UpdateStatement { table, from, join_condition: on, filter, .. } = update;
        // ORA-38104: MERGE cannot set a column that it joins on.
        if update.assignments.iter().any(|(column, _)| on.contains(&format!(".{column}"))) {
            let (columns, values): (Vec<_>, Vec<_>) = update.assignments.iter().cloned().unzip();
            let columns = columns.join(", ");
            let values = values.join(", ");
            let matching_rows_sql = format!("FROM {from} WHERE {on}");
            let filter = filter.map_or_default(|filter| format!(" AND {filter}"));
            return format!(
                "UPDATE {table} SET ({columns}) = (SELECT {values} {matching_rows_sql}) WHERE EXISTS (SELECT 1 {matching_rows_sql}){filter}"
            );
        }
        let assignments = update.format_assignments();
        let filter = filter.map_or_default(|filter| format!(" WHERE {filter}"));
        format!("MERGE INTO {table} USING {from} ON ({on}) WHEN MATCHED THEN UPDATE SET {assignments}{filter}")
    }
}

impl TypeMapper for Oracle {
    fn choose_native_type(&self, column: &Column, statistics: Option<&ColumnStatistics>, is_indexed: bool) -> String {
        types::choose_native_type(column, statistics, is_indexed)
    }

    fn resolve_column_type(&self, column: &mut Column, target: &Catalog) {
        types::resolve_column_type(column, target);
    }

    fn list_type_samples(&self) -> &'static [TypeSample] {
        TYPE_SAMPLES
    }
}

impl DdlGenerator for Oracle {
    fn generate_ddl(&self, desired_catalog: &Catalog, target: &Catalog, _: &SqlValidator) -> Result<DdlScript> {
        ddl::generate_ddl(desired_catalog, target)
    }

    fn replaces_explicit_null(&self, column: &Column) -> bool {
        column.native.contains_key(super::properties::ON_NULL)
    }

    fn is_index_unvalidated(&self, index: &Index) -> bool {
        catalog_keys::may_have_duplicates(index)
    }
}

//! How an engine writes names, literals and DML statements.

use crate::{
    schema::{Column, QualifiedName, Table},
    sql::Grammar,
    value::Value,
};

/// The defaults are standard SQL.
pub trait SqlSyntax: Grammar {
    fn quote_identifier(&self, identifier: &str) -> String {
        format!("\"{}\"", identifier.replace('"', "\"\""))
    }

    fn quote_name(&self, name: &QualifiedName) -> String {
        name.schema.iter().chain([&name.name]).map(|part| self.quote_identifier(part)).collect::<Vec<_>>().join(".")
    }

    /// The names, quoted and separated by commas.
    fn quote_list(&self, names: &[&str]) -> String {
        names.iter().map(|name| self.quote_identifier(name)).collect::<Vec<_>>().join(", ")
    }

    fn format_text_literal(&self, text: &str) -> String {
        format!("'{}'", text.replace('\'', "''"))
    }

    /// Formats `value` for a column default; `None` if the engine has no literal syntax for it.
    fn format_literal(&self, value: Value) -> Option<String> {
        match value {
            Value::Bool(boolean) => Some(u8::from(boolean).to_string()),
            Value::Int(_) | Value::Decimal(..) | Value::Number(_) | Value::Float32(_) | Value::Float64(_) => {
                Some(value.to_string())
            }
            Value::Text(text) => Some(self.format_text_literal(text)),
            _ => None,
        }
    }

    /// The expressions for the current time; `None` if a column default cannot use one.
    fn get_current_time_syntax(&self) -> Option<&'static CurrentTimeSyntax> {
        None
    }

    /// Limits `select` to its first `row_count` rows.
    fn apply_row_limit(&self, select: &str, row_count: usize) -> String {
        format!("{select} LIMIT {row_count}")
    }

    /// The `FROM` clause, if one is required, of a `SELECT` that reads no table.
    fn get_dummy_from_clause(&self) -> &'static str {
        ""
    }

    /// Appends the terminator that the engine's command-line client requires in a script.
    fn terminate_statement(&self, statement: &str) -> String {
        format!("{statement};")
    }

    /// A row count aggregate that does not overflow at 32 bits.
    fn get_count_expression(&self) -> &'static str {
        "COUNT(*)"
    }

    fn build_savepoint_statements(&self, name: &str) -> SavepointStatements {
        SavepointStatements {
            create: format!("SAVEPOINT {name}"),
            rollback: format!("ROLLBACK TO SAVEPOINT {name}"),
            release: Some(format!("RELEASE SAVEPOINT {name}")),
        }
    }

    /// Session settings to apply at the start of a transaction that changes tables incrementally.
    fn get_incremental_session_sql(&self) -> &'static [&'static str] {
        &[]
    }

    /// Resets the settings of `get_incremental_session_sql` before the user's SQL runs.
    fn get_incremental_reset_sql(&self) -> &'static [&'static str] {
        &[]
    }

    /// A predicate that is true if both operands are equal or both are NULL.
    fn build_null_safe_equals(&self, left: &str, right: &str) -> String {
        format!("({left} = {right} OR {left} IS NULL AND {right} IS NULL)")
    }

    /// Session settings that disable parallel query, so that the connection does not compete with the import for CPU.
    fn get_serial_query_settings(&self) -> &'static [&'static str] {
        &[]
    }

    fn build_update_from(&self, update: &UpdateStatement) -> String {
        format!("UPDATE {}", update.format_update_body())
    }

    /// Inserts the rows of `select` into `table`, including identity values.
    fn build_insert_select(&self, table: &Table, columns: &[Column], select: &str) -> InsertSelect {
        let table = self.quote_name(&table.name);
        let columns = self.quote_list(&Vec::from_iter(columns.iter().map(|column| column.name.as_str())));
        InsertSelect::new(format!("INSERT INTO {table} ({columns}) {select}"))
    }
}

pub struct SavepointStatements {
    pub create: String,
    pub rollback: String,
    /// `None` if the engine cannot release a savepoint.
    pub release: Option<String>,
}

/// An `INSERT … SELECT`, with the session changes that it needs.
pub struct InsertSelect {
    pub setup: Option<String>,
    pub insert: String,
    /// Reverts `setup`.
    pub cleanup: Option<String>,
}

impl InsertSelect {
    pub fn new(insert: String) -> Self {
        Self { setup: None, insert, cleanup: None }
    }

    /// The statements, in execution order.
    pub fn into_statements(self) -> Vec<String> {
        self.setup.into_iter().chain([self.insert]).chain(self.cleanup).collect()
    }
}

/// An `UPDATE … FROM` that sets columns of `table` from the matching rows of a subquery.
pub struct UpdateStatement<'a> {
    pub table: &'a str,
    /// Each column with its value.
    pub assignments: &'a [(String, String)],
    /// A subquery with its alias.
    pub from: &'a str,
    pub join_condition: &'a str,
    /// An additional predicate on the rows of `table`.
    pub filter: Option<&'a str>,
}

impl UpdateStatement<'_> {
    pub fn format_assignments(&self) -> String {
        self.assignments.iter().map(|(column, value)| format!("{column} = {value}")).collect::<Vec<_>>().join(", ")
    }

    /// `table SET … FROM … WHERE …`
    pub fn format_update_body(&self) -> String {
        let filter = self.filter.map_or_default(|filter| format!(" AND {filter}"));
        format!(
            "{} SET {} FROM {} WHERE {}{filter}",
            self.table,
            self.format_assignments(),
            self.from,
            self.join_condition
        )
    }
}

/// The expressions that a column default can use for the current time.
pub struct CurrentTimeSyntax {
    /// `CURRENT_TIMESTAMP`, `CURRENT_DATE` and `CURRENT_TIME` return ISO 8601 text in UTC, not local values.
    pub keywords_return_utc_text: bool,
    /// A column with a time zone interprets a value without one as UTC, not as local time.
    pub assumes_utc: bool,
    /// For a column with a time zone.
    pub instant: &'static str,
    /// The start of the local day, for a column with a time zone.
    pub local_midnight_instant: &'static str,
    /// The start of the UTC day, for a column with a time zone.
    pub utc_midnight_instant: &'static str,
    pub local: WallClockSyntax,
    pub utc: WallClockSyntax,
    /// An integer.
    pub unix_seconds: &'static str,
    /// An integer.
    pub unix_milliseconds: &'static str,
    /// Formats `{timestamp}` as `YYYY-MM-DD HH:MM:SS.fff`, and returns `{length}` characters from position `{start}`.
    pub text_template: &'static str,
    pub concatenation_operator: &'static str,
}

/// The current time in one time zone, as values that have no zone.
pub struct WallClockSyntax {
    pub timestamp: &'static str,
    /// A timestamp without fractional seconds.
    pub whole_seconds: &'static str,
    /// The start of the day, for a timestamp column.
    pub midnight: &'static str,
    pub date: &'static str,
    /// `None` if the engine has no type for a time of day.
    pub time: Option<&'static str>,
}

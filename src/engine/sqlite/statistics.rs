//! Refreshes the query planner's statistics.
//!
//! Each `ANALYZE` statement reloads the statistics of the whole file, so one for each table takes quadratic time.

use anyhow::Result;

use super::{Connection, DIALECT, error::classify_error};
use crate::{engine::Session, schema::QualifiedName};

/// Beyond this many tables, one `ANALYZE` covers the whole file.
const MAX_SEPARATE_ANALYSES: usize = 32;

/// Beyond this many temporary tables, only those with at least `MIN_ANALYZED_TEMP_ROW_COUNT` rows are analyzed.
const MAX_ANALYZED_TEMP_TABLE_COUNT: u32 = 256;
const MIN_ANALYZED_TEMP_ROW_COUNT: u32 = 1000;

impl Connection {
    pub fn build_temp_table_analyze_sql(&mut self, temp_table: &QualifiedName) -> Result<Vec<String>> {
        let name = DIALECT.quote_name(temp_table);
        let count_first_rows =
            format!("SELECT count(*) FROM (SELECT 1 FROM {name} LIMIT {MIN_ANALYZED_TEMP_ROW_COUNT})");
        if self.temp_table_count > MAX_ANALYZED_TEMP_TABLE_COUNT
            && self.query_count(&count_first_rows)? < MIN_ANALYZED_TEMP_ROW_COUNT.into()
        {
            return Ok(Vec::new());
        }
        Ok(vec![format!("ANALYZE {name}")])
    }

    /// Analyzes the tables in `stale_statistics`. The statistics of all other tables stay as they are.
    pub fn refresh_statistics(&mut self) -> Result<()> {
        let tables = std::mem::take(&mut self.tables_to_analyze);
        if tables.len() <= MAX_SEPARATE_ANALYSES {
            let statements: String =
                tables.iter().map(|name| format!("ANALYZE main.{};", DIALECT.quote_identifier(name))).collect();
            return self.execute(&statements).map(drop);
        }
        let names = DIALECT.format_text_literal(&serde_json::to_string(&tables)?);
        let is_other_table = format!("tbl COLLATE NOCASE NOT IN (SELECT value FROM json_each({names}))");
        // Analyzing sqlite_schema only creates the statistics tables if need be, and reloads them.
        self.execute("SAVEPOINT ibb_statistics; ANALYZE main.sqlite_schema")?;
        let mut save = String::new();
        let mut restore = String::new();
        for table in ["sqlite_stat1", "sqlite_stat4"] {
            if self.db.table_exists(Some("main"), table).map_err(classify_error)? {
                save +=
                    &format!("CREATE TEMP TABLE _ibb_{table} AS SELECT * FROM main.{table} WHERE {is_other_table};");
                restore += &format!(
                    "DELETE FROM main.{table} WHERE {is_other_table};
                     INSERT INTO main.{table} SELECT * FROM temp._ibb_{table};
                     DROP TABLE temp._ibb_{table};"
                );
            }
        }
        self.execute(&format!("{save} ANALYZE main; {restore} RELEASE ibb_statistics")).map(drop)
    }
}

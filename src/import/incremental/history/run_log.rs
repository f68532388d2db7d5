//! The table `_ibb_history`: for each history table, the time and the hashed columns of its last run.
//! It is separate from the journal, which any other import into the database resets. `docs/journal.md` specifies it.

use std::collections::HashMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::{
    batch::Batch,
    engine::{LoadRequest, ReadRequest, Target, build_internal_column},
    error::{Classify, ErrorKind},
    import::{find_internal_table, table_mapping::TableMapping},
    schema::{Catalog, LogicalType, QualifiedName, Table},
    sql::SqlValidator,
    value::Value,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct HistoryRun {
    pub table: QualifiedName,
    /// The `where` rule that selected the rows. Runs are recorded separately for each row filter of a table.
    #[serde(rename = "slice")]
    pub row_filter: Option<String>,
    /// In UTC.
    pub as_of: String,
    /// The history table's columns that its current versions were hashed over, in order.
    pub columns: Vec<String>,
    /// The source supplied the hashes.
    pub hash_is_supplied: bool,
    /// Some current versions were not written by ibb, so their stored hashes cannot be trusted.
    #[serde(rename = "is_inherited")]
    pub has_external_rows: bool,
}

pub struct HistoryRunLog {
    table: Table,
    exists: bool,
    last_runs: HashMap<(QualifiedName, Option<String>), HistoryRun>,
}

impl HistoryRunLog {
    pub fn read(target: &mut dyn Target, journal_schema: Option<&str>) -> Result<Self> {
        let location = find_internal_table(target, "history", journal_schema)?;
        let exists = location.existing.is_some();
        let name = location.name;
        let columns = vec![build_internal_column(target.dialect(), "detail", LogicalType::TEXT, false)];
        let table = Table { name, columns, ..Table::default() };
        let mut last_runs = HashMap::new();
        let mut parse_batch = |batch: Batch| {
            for row_index in 0..batch.row_count {
                let run: HistoryRun = serde_json::from_str(&batch.columns[0].get(row_index).to_string())
                    .context_as(ErrorKind::InvalidJournal, "invalid run record")?;
                last_runs.insert((run.table.clone(), run.row_filter.clone()), run);
            }
            Ok(())
        };
        if exists {
            target
                .read(&ReadRequest::from_table(&table, &table.columns), &mut parse_batch)
                .with_context(|| format!("cannot read {}", table.name))?;
        }
        Ok(Self { table, exists, last_runs })
    }

    pub fn find_last_run(&self, table_mapping: &TableMapping) -> Option<&HistoryRun> {
        self.last_runs.get(&(table_mapping.table.name.clone(), table_mapping.rules.filter.clone()))
    }

    /// The statements that create the table, unless it exists.
    pub fn build_create_statements(&self, target: &dyn Target, catalog: &Catalog) -> Result<Vec<String>> {
        if self.exists {
            return Ok(Vec::new());
        }
        let dialect = target.dialect();
        let log_catalog = Catalog { tables: vec![self.table.clone()], ..Catalog::default() };
        Ok(dialect.generate_ddl(&log_catalog, catalog, &SqlValidator::new(dialect, false))?.statements)
    }

    pub fn record_runs(&mut self, target: &mut dyn Target, runs: impl Iterator<Item = HistoryRun>) -> Result<()> {
        self.last_runs.extend(runs.map(|run| ((run.table.clone(), run.row_filter.clone()), run)));
        let details = self.last_runs.values().map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
        let mut batches = details
            .chunks(1000)
            .map(|details| Batch::from_rows(&self.table.columns, details.iter().map(|text| [Value::Text(text)])));
        target.execute(&format!("DELETE FROM {}", target.dialect().quote_name(&self.table.name)))?;
        target
            .load_rows(&LoadRequest::from_table(&self.table), &mut batches)
            .with_context(|| format!("cannot write to {}", self.table.name))
            .map(drop)
    }
}

//! System-versioned temporal tables. Period columns and history rows are transferred as ordinary data, which the
//! server accepts only while the period is dropped and system versioning is off.

use std::collections::HashMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{
    DIALECT,
    properties::HIDDEN,
    system_views::{GroupedRows, SystemViewRow},
};
use crate::{
    engine::{DdlPhase, DdlStep, clauses},
    error::{Classify, ErrorKind},
    schema::{QualifiedName, Table},
    sql::SqlValidator,
};

/// In a table's `native`: a [`SystemTimePeriod`] as JSON.
const PERIOD: &str = "period";

#[derive(Serialize, Deserialize)]
pub struct SystemTimePeriod {
    columns: [String; 2],
    /// The history table; `None` if system versioning is off.
    pub history: Option<QualifiedName>,
    retention: Option<(u32, String)>,
}

pub fn record_period(
    table: &mut Table,
    row: &SystemViewRow,
    columns: &GroupedRows,
    tables: &HashMap<&str, QualifiedName>,
) {
    let find_period_column =
        |kind| columns.filter_group(row.get_text("object_id"), "generated_always_type", kind).next();
    let Some((start, end)) = find_period_column("1").zip(find_period_column("2")) else { return };
    let period = SystemTimePeriod {
        columns: [start, end].map(|column| column.get_text("name").to_owned()),
        history: tables.get(row.get_text("history_table_id")).cloned(),
        retention: (row.parse("history_retention_period"))
            .map(|count| (count, row.get_text("history_retention_period_unit_desc").to_owned())),
    };
    table.native.extend(serde_json::to_string(&period).map(|json| (PERIOD.to_owned(), json)));
}

impl SystemTimePeriod {
    pub fn from_table(table: &Table) -> Result<Option<Self>> {
        let parse = |json: &String| {
            serde_json::from_str(json)
                .with_context_as(ErrorKind::InvalidBundle, || format!("cannot parse the period of {}", table.name))
        };
        table.native.get(PERIOD).map(parse).transpose()
    }

    pub fn has_columns_in(&self, table: &Table) -> bool {
        self.columns.iter().all(|column| table.find_column(column).is_some())
    }

    /// The `FROM` item for all rows of `history`, where `current` is its memory-optimized table. The newest versions
    /// are in an internal staging table, which `FOR SYSTEM_TIME` includes; but that omits versions of zero duration.
    pub fn build_history_from_item(&self, current: &Table, history: &Table) -> String {
        let columns = clauses::quote_column_names(DIALECT, &history.columns);
        let [start, end] = self.columns.each_ref().map(|name| DIALECT.quote_identifier(name));
        let current_name = DIALECT.quote_name(&current.name);
        let history_name = DIALECT.quote_name(&history.name);
        format!(
            "(SELECT {columns} FROM {current_name} FOR SYSTEM_TIME ALL WHERE {end} < '9999-12-31T23:59:59' \
             UNION ALL SELECT {columns} FROM {history_name} WHERE {start} >= {end})"
        )
    }

    pub fn build_versioning_step(&self, table: &Table) -> Result<DdlStep> {
        let alter = |change: &str| format!("ALTER TABLE {} {change}", DIALECT.quote_name(&table.name));
        let [start, end] = &self.columns;
        let hidden =
            self.columns.iter().filter(|name| table.find_column(name).is_some_and(|c| c.native.contains_key(HIDDEN)));
        let period: Vec<_> = [format!("ADD PERIOD FOR SYSTEM_TIME ({})", DIALECT.quote_list(&[start, end]))]
            .into_iter()
            .chain(hidden.map(|name| format!("ALTER COLUMN {} ADD HIDDEN", DIALECT.quote_identifier(name))))
            .map(|change| alter(&change))
            .collect();
        let retention = match &self.retention {
            Some((count, unit)) => {
                format!(
                    ", HISTORY_RETENTION_PERIOD = {count} {}",
                    SqlValidator::new(DIALECT, false).validate_word(unit)?
                )
            }
            None => String::new(),
        };
        let build_restore_sql = |check: &str| {
            let versioning = self.history.as_ref().map(|history| {
                let options =
                    format!("HISTORY_TABLE = {}, DATA_CONSISTENCY_CHECK = {check}", DIALECT.quote_name(history));
                alter(&format!("SET (SYSTEM_VERSIONING = ON ({options}{retention}))"))
            });
            period.iter().cloned().chain(versioning).collect()
        };
        let versioning_off_sql = self.history.as_ref().map(|_| alter("SET (SYSTEM_VERSIONING = OFF)"));
        let disable_sql = versioning_off_sql.into_iter().chain([alter("DROP PERIOD FOR SYSTEM_TIME")]).collect();
        Ok(DdlStep {
            restore_novalidate_sql: build_restore_sql("OFF"),
            ..DdlStep::new(
                DdlPhase::Trigger,
                &table.name,
                format!("system versioning of {}", table.name),
                disable_sql,
                build_restore_sql("ON"),
            )
        })
    }
}

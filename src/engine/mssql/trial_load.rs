//! Copies a table's definition into `tempdb`, for a trial load.

use std::collections::HashSet;

use anyhow::Result;

use super::{
    Connection, DIALECT,
    catalog_keys::get_index_layout,
    indexed_views::{self, IndexedViews},
    system_views::SystemViews,
    temporal::SystemTimePeriod,
    types,
};
use crate::{
    engine::{
        self,
        trial_load::{self, Replacement, TrialLoad, TrialRequest},
    },
    schema::{Index, LogicalType, QualifiedName, Table},
};

/// The limit on a clustered key, and on every key before SQL Server 2016.
const MAX_KEY_BYTES: u64 = 900;
/// A row may take 8,060 bytes, its header and null bitmap included.
const MAX_ROW_BYTES: u64 = 7_900;

impl TrialLoad for Connection {
    fn create_trial_table(&mut self, request: &TrialRequest) -> Result<Table> {
        self.temp_table_count += 1;
        let name = format!("#{}", engine::build_internal_table_name(None, &format!("trial_{}", self.temp_table_count)));
        let mut copy = request.build_copy(QualifiedName::without_schema(name));
        // `tempdb` has its own collation, and none of the database's alias types.
        for column in &mut copy.columns {
            column.native_type = types::get_base_type(column).to_owned();
            column.native.clear();
        }
        let mut definition = copy.clone();
        for column in
            definition.columns.iter_mut().filter(|column| matches!(column.logical_type, LogicalType::Text { .. }))
        {
            column.collation.get_or_insert_with(|| QualifiedName::without_schema("DATABASE_DEFAULT"));
        }
        trial_load::create_copy(self, &definition)?;
        Ok(copy)
    }

    fn find_uncopyable_rule(&mut self, replacement: &Replacement) -> Result<Option<String>> {
        if let Some(description) = replacement.find_function_check(DIALECT) {
            return Ok(Some(description));
        }
        if let Some(table) = find_temporal_table(replacement)? {
            return Ok(Some(format!("the server validates the system-time period of {table} after the load")));
        }
        let views = SystemViews::read(self, &[indexed_views::QUERY])?;
        let indexed_views = IndexedViews::new(&views);
        Ok(replacement.tables.iter().find_map(|table| {
            let view_name = indexed_views.find_view_on(&table.name)?;
            Some(format!("indexed view {view_name} may reject rows of {}", table.name))
        }))
    }

    fn get_index_entry_limit(&self, index: &Index) -> Option<u64> {
        matches!(get_index_layout(index), Some("CLUSTERED" | "NONCLUSTERED")).then_some(MAX_KEY_BYTES)
    }

    fn get_row_size_limit(&self) -> Option<u64> {
        Some(MAX_ROW_BYTES)
    }
}

/// A table with a system-time period that is loaded, or whose history table is.
fn find_temporal_table<'a>(replacement: &Replacement<'a>) -> Result<Option<&'a QualifiedName>> {
    let loaded_names: HashSet<_> = replacement.tables.iter().map(|table| &table.name).collect();
    // The catalog lacks the tables that the import creates.
    for table in replacement.tables.iter().copied().chain(&replacement.catalog.tables) {
        let Some(period) = SystemTimePeriod::from_table(table)? else { continue };
        if loaded_names.contains(&table.name) || period.history.is_some_and(|name| loaded_names.contains(&name)) {
            return Ok(Some(&table.name));
        }
    }
    Ok(None)
}

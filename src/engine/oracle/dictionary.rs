//! Rows of the data dictionary, read by column name. Its views gain columns with each release, so queries use
//! `SELECT *`, and a column that a release lacks reads as an empty string.

use std::{collections::HashMap, str::FromStr};

use anyhow::Result;

use super::{
    Oracle,
    driver::{Driver, DriverValue, FetchOptions},
};
use crate::{
    engine::{SqlSyntax, TextRows},
    schema::QualifiedName,
};

/// ORA-01795: the limit before 23.
const MAX_LIST_LENGTH: usize = 1000;

/// `IN (…)` conditions that together list all of `values`.
pub fn format_in_lists<'a>(values: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let literals: Vec<_> = values.into_iter().map(|value| Oracle.format_text_literal(value)).collect();
    literals.chunks(MAX_LIST_LENGTH).map(|chunk| format!("IN ({})", chunk.join(", "))).collect()
}

#[derive(Default)]
pub struct DictionaryRecords {
    column_indexes: HashMap<String, usize>,
    rows: TextRows,
}

#[derive(Clone, Copy)]
pub struct DictionaryRecord<'a> {
    column_indexes: &'a HashMap<String, usize>,
    values: &'a [Option<String>],
}

impl DictionaryRecords {
    pub fn fetch(driver: &mut dyn Driver, sql: &str) -> Result<Self> {
        let mut rows = TextRows::new();
        let fetch =
            FetchOptions { row_count: (driver.get_features().max_reply_bytes / 256).min(5000), max_lob_length: 0 };
        let names = driver.query(sql, fetch, &mut |row| {
            let values = (0..row.column_count()).map(|column_index| {
                row.get_value(column_index).map(|datum| (datum != DriverValue::NULL).then(|| datum.to_string()))
            });
            rows.push(values.collect::<Result<_>>()?);
            Ok(())
        })?;
        Ok(Self::new(names, rows))
    }

    fn new(names: Vec<String>, rows: TextRows) -> Self {
        Self {
            column_indexes: names
                .iter()
                .enumerate()
                .map(|(column_index, name)| (name.to_lowercase(), column_index))
                .collect(),
            rows,
        }
    }

    /// Whether the view was inaccessible, as opposed to empty.
    pub fn is_inaccessible(&self) -> bool {
        self.column_indexes.is_empty()
    }

    pub fn has_column(&self, column: &str) -> bool {
        self.column_indexes.contains_key(column)
    }

    pub fn iter(&self) -> impl Iterator<Item = DictionaryRecord<'_>> {
        self.rows.iter().map(|values| DictionaryRecord { column_indexes: &self.column_indexes, values })
    }

    /// Groups the rows by the qualified name in the columns `owner` and `name`, and preserves their order.
    pub fn group_by_name(&self, owner: &str, name: &str) -> HashMap<QualifiedName, Vec<DictionaryRecord<'_>>> {
        let mut groups: HashMap<_, Vec<_>> = HashMap::new();
        self.iter().for_each(|record| groups.entry(record.get_qualified_name(owner, name)).or_default().push(record));
        groups
    }

    pub fn into_rows(self) -> TextRows {
        self.rows
    }

    pub fn into_values(self) -> Vec<String> {
        self.rows.into_iter().flatten().flatten().collect()
    }
}

impl<'a> DictionaryRecord<'a> {
    pub fn get_text(self, column: &str) -> &'a str {
        self.column_indexes
            .get(column)
            .and_then(|&column_index| self.values.get(column_index)?.as_deref())
            .unwrap_or_default()
    }

    pub fn get_number<T: FromStr>(self, column: &str) -> Option<T> {
        self.get_text(column).parse().ok()
    }

    /// The dictionary uses both `Y` and `YES`.
    pub fn is_set(self, column: &str) -> bool {
        self.get_text(column).starts_with('Y')
    }

    pub fn get_qualified_name(self, owner: &str, name: &str) -> QualifiedName {
        QualifiedName::new(self.get_text(owner), self.get_text(name))
    }
}

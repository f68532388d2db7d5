//! Reads the server's catalog views in one round trip.
//!
//! Views are read with `*` and their columns looked up by name, so a view or column that an older server lacks is
//! empty. The queries that every run needs are kept simple, and joined on the client: Babelfish's parser
//! spends up to 0.1 s in each session on each new kind of clause.

use std::{collections::HashMap, str::FromStr, sync::Arc};

use anyhow::{Context, Result};

use super::{Connection, DIALECT, wire::TextResultSet};
use crate::error::{Classify, ErrorKind};

/// The label of the result rows, a view that must exist (or ""), and the query text after `SELECT`.
pub type SystemViewQuery<'a> = (&'a str, &'a str, &'a str);

#[derive(Clone)]
pub struct SystemViewRow {
    columns: Arc<HashMap<String, usize>>,
    values: Vec<Option<String>>,
}

pub struct SystemViews(HashMap<String, Vec<SystemViewRow>>);

/// Rows grouped by the value of one column.
pub struct GroupedRows<'a>(HashMap<&'a str, Vec<&'a SystemViewRow>>);

impl SystemViewRow {
    pub fn get(&self, column: &str) -> Option<&str> {
        self.values.get(*self.columns.get(column)?)?.as_deref()
    }

    /// Every value that is not NULL, the label first.
    pub fn iter_values(&self) -> impl Iterator<Item = &str> {
        self.values.iter().flatten().map(String::as_str)
    }

    pub fn has_column(&self, column: &str) -> bool {
        self.columns.contains_key(column)
    }

    pub fn get_text(&self, column: &str) -> &str {
        self.get(column).unwrap_or_default()
    }

    pub fn parse<T: FromStr>(&self, column: &str) -> Option<T> {
        self.get(column)?.parse().ok()
    }

    pub fn get_integer(&self, column: &str) -> i64 {
        self.parse(column).unwrap_or(0)
    }

    pub fn is_true(&self, column: &str) -> bool {
        self.get_integer(column) != 0
    }

    /// Whether `column` is 0, as opposed to NULL or absent.
    pub fn is_false(&self, column: &str) -> bool {
        self.get(column) == Some("0")
    }
}

impl SystemViews {
    pub fn read(connection: &mut Connection, queries: &[SystemViewQuery]) -> Result<Self> {
        let mut views = Self(HashMap::new());
        views.read_additional(connection, queries).map(|()| views)
    }

    pub fn read_additional(&mut self, connection: &mut Connection, queries: &[SystemViewQuery]) -> Result<()> {
        if queries.is_empty() {
            return Ok(());
        }
        self.add_result_sets(
            connection.query_result_sets(&Self::build_batch(queries)).context("cannot read the catalog")?,
        );
        Ok(())
    }

    pub fn build_batch(queries: &[SystemViewQuery]) -> String {
        let statement = |(label, required_view, query): &SystemViewQuery| {
            let select = format!("SELECT '{label}' AS label, {query}");
            match *required_view {
                "" => select,
                // A batch that names a missing view does not compile.
                view => format!("IF OBJECT_ID(N'{view}') IS NOT NULL EXEC({})", DIALECT.format_text_literal(&select)),
            }
        };
        queries.iter().map(statement).collect::<Vec<_>>().join(";\n")
    }

    pub fn from_result_sets(result_sets: Vec<TextResultSet>) -> Self {
        let mut views = Self(HashMap::new());
        views.add_result_sets(result_sets);
        views
    }

    fn add_result_sets(&mut self, result_sets: Vec<TextResultSet>) {
        for result_set in result_sets {
            let columns = Arc::new(result_set.columns.into_iter().zip(0..).collect::<HashMap<_, _>>());
            for values in result_set.rows {
                let row = SystemViewRow { columns: columns.clone(), values };
                self.0.entry(row.get_text("label").to_owned()).or_default().push(row);
            }
        }
    }

    pub fn get_rows(&self, label: &str) -> &[SystemViewRow] {
        self.0.get(label).map_or(&[], Vec::as_slice)
    }

    pub fn group_by(&self, label: &str, column: &str) -> GroupedRows<'_> {
        let mut groups: HashMap<_, Vec<_>> = HashMap::new();
        self.get_rows(label).iter().for_each(|row| groups.entry(row.get_text(column)).or_default().push(row));
        GroupedRows(groups)
    }
}

impl<'a> GroupedRows<'a> {
    pub fn iter_group(&self, key: &str) -> impl Iterator<Item = &'a SystemViewRow> + Clone + use<'a, '_> {
        self.0.get(key).into_iter().flatten().copied()
    }

    pub fn find_first(&self, key: &str) -> Option<&'a SystemViewRow> {
        self.iter_group(key).next()
    }

    /// The rows of a group that also have `value` in `column`.
    pub fn filter_group<'s>(
        &'s self,
        key: &str,
        column: &'s str,
        value: &'s str,
    ) -> impl Iterator<Item = &'a SystemViewRow> + Clone + use<'a, 's> {
        self.iter_group(key).filter(move |row| row.get_text(column) == value)
    }
}

impl Connection {
    /// The row of `sys.databases` for the connection string's database, with some server properties.
    pub fn query_database_properties(&mut self) -> Result<SystemViewRow> {
        // On Azure, this view's ids are not those of DB_ID.
        let query = format!(
            "SERVERPROPERTY('ServerName') AS server, SERVERPROPERTY('ProductVersion') AS product_version,
                SERVERPROPERTY('EngineEdition') AS edition, DATABASEPROPERTYEX(name, 'Updateability') AS updateability,
                OBJECT_ID(N'sys.dm_tran_locks') AS lock_view, * FROM sys.databases WHERE name = {}",
            if self.snapshot.is_some() {
                DIALECT.format_text_literal(&self.connection_string.database)
            } else {
                "DB_NAME()".to_owned()
            }
        );
        let views = SystemViews::read(self, &[("database", "", &query)])?;
        views
            .get_rows("database")
            .first()
            .cloned()
            .context_as(ErrorKind::NotFound, "the database is not in sys.databases")
    }
}

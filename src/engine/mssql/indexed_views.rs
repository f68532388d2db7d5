//! Finds the indexed views that the server maintains when a table changes.

use std::collections::HashMap;

use super::system_views::{SystemViewQuery, SystemViews};
use crate::{schema::QualifiedName, sql::tokenizer};

pub const QUERY: SystemViewQuery = (
    "indexed_views",
    "",
    "name, OBJECT_DEFINITION(object_id) AS definition FROM sys.views WHERE object_id IN (SELECT object_id FROM sys.indexes)",
);

/// An indexed view is schema-bound, so its definition names its base tables.
#[derive(Default)]
pub struct IndexedViews<'a> {
    /// For each lowercase token, the name of a view whose definition contains it.
    views_by_token: HashMap<String, &'a str>,
    /// A view whose definition cannot be read may depend on any table.
    unreadable_view: Option<&'a str>,
}

impl<'a> IndexedViews<'a> {
    /// `views` has the result of [`QUERY`].
    pub fn new(views: &'a SystemViews) -> Self {
        let mut indexed_views = Self::default();
        for row in views.get_rows("indexed_views") {
            let view_name = row.get_text("name");
            let Some(tokens) = row.get("definition").and_then(|sql| tokenizer::tokenize(sql, true).ok()) else {
                indexed_views.unreadable_view = Some(view_name);
                continue;
            };
            let entries = tokens.iter().map(|token| (token.to_unquoted().to_lowercase(), view_name));
            indexed_views.views_by_token.extend(entries);
        }
        indexed_views
    }

    /// The name of a view that may depend on `table`.
    pub fn find_view_on(&self, table: &QualifiedName) -> Option<&'a str> {
        self.views_by_token.get(&table.name.to_lowercase()).copied().or(self.unreadable_view)
    }
}

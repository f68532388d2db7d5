//! Lists the user tables and their names.

use std::collections::HashMap;

use super::system_views::{SystemViewQuery, SystemViewRow, SystemViews};
use crate::schema::{QualifiedName, is_reserved_name};

pub const TABLES: SystemViewQuery =
    ("tables", "", "SCHEMA_NAME(schema_id) AS schema_name, * FROM sys.tables WHERE is_ms_shipped = 0");
/// Babelfish preserves the case of a name only in `INFORMATION_SCHEMA`.
pub const CASED_TABLE_NAMES: SystemViewQuery = ("spellings", "", "* FROM INFORMATION_SCHEMA.TABLES");

pub fn get_qualified_name(row: &SystemViewRow) -> QualifiedName {
    QualifiedName::new(row.get_text("schema_name"), row.get_text("name"))
}

fn to_lowercase_name(name: &QualifiedName) -> QualifiedName {
    QualifiedName { schema: name.schema.as_deref().map(str::to_lowercase), name: name.name.to_lowercase() }
}

/// The rows of [`TABLES`] for user tables, sorted by name. Excludes `sysdiagrams`, which belongs to the database
/// tools, and external tables, which store no rows.
pub fn list_user_tables(views: &SystemViews) -> Vec<(QualifiedName, &SystemViewRow)> {
    let mut cased_names: HashMap<_, Vec<_>> = HashMap::new();
    for row in views.get_rows("spellings") {
        let name = QualifiedName::new(row.get_text("TABLE_SCHEMA"), row.get_text("TABLE_NAME"));
        cased_names.entry(to_lowercase_name(&name)).or_default().push(name.name);
    }
    let attach_name = |row| match cased_names.get(&to_lowercase_name(&get_qualified_name(row))).map(Vec::as_slice) {
        Some([cased_name]) => (QualifiedName { name: cased_name.clone(), ..get_qualified_name(row) }, row),
        _ => (get_qualified_name(row), row),
    };
    let is_user_table = |row: &&SystemViewRow| {
        !is_reserved_name(row.get_text("name")) && row.get_text("name") != "sysdiagrams" && !row.is_true("is_external")
    };
    let mut tables: Vec<_> = views.get_rows("tables").iter().filter(is_user_table).map(attach_name).collect();
    tables.sort_by_cached_key(|(name, _)| (to_lowercase_name(name), name.clone()));
    tables
}

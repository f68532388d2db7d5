//! Finds the journal. SQLite has no roles, schemas or sessions.

use anyhow::Result;

use super::{Connection, DIALECT};
use crate::{
    engine::{
        Session,
        journal::{InternalTable, InternalTables, JournalAccess},
    },
    schema::QualifiedName,
};

impl JournalAccess for Connection {
    fn inspect_internal_tables(&mut self, base_name: &str, _: Option<&str>) -> Result<InternalTables> {
        let objects = self.query(&format!(
            "SELECT CASE WHEN type = 'trigger' THEN 'has the trigger ' || name WHEN rootpage = 0 THEN 'is not a plain table' END
             FROM main.sqlite_schema WHERE type <> 'index' AND tbl_name = {} COLLATE NOCASE",
            DIALECT.format_text_literal(base_name)
        ))?;
        let table = (!objects.is_empty()).then(|| InternalTable {
            name: QualifiedName::without_schema(base_name),
            is_owned: true,
            is_eligible: true,
            is_readable: true,
            hazard: objects.into_iter().flatten().flatten().next(),
            // An import is one transaction, so it never commits SQL to the journal.
            untrusted_writers: vec!["anyone who had the file".to_owned()],
            ..InternalTable::default()
        });
        Ok(InternalTables {
            role: String::new(),
            new_name: QualifiedName::without_schema(base_name),
            tables: Vec::from_iter(table),
        })
    }
}

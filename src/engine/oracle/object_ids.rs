//! Detects a table that was renamed, exchanged, moved or truncated during an export.
//!
//! A flashback query holds no lock, and resolves names in the current dictionary.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use super::Connection;
use crate::schema::QualifiedName;

#[derive(PartialEq)]
struct ObjectId {
    object: String,
    segment: String,
}

/// By table, and by the name of the partition or subpartition; that name is empty for the table itself.
#[derive(Default)]
pub struct ObjectIds(HashMap<(QualifiedName, String), ObjectId>);

impl ObjectIds {
    pub fn read(connection: &mut Connection) -> Result<Self> {
        let schemas = connection.format_schema_filter();
        let objects = connection
            .query_records(&format!("SELECT * FROM all_objects WHERE owner {schemas} AND object_type LIKE 'TABLE%'"))?;
        let entries = objects.iter().map(|record| {
            let key = (record.get_qualified_name("owner", "object_name"), record.get_text("subobject_name").to_owned());
            let object = record.get_text("object_id").to_owned();
            (key, ObjectId { object, segment: record.get_text("data_object_id").to_owned() })
        });
        Ok(Self(entries.collect()))
    }

    /// The tables whose names now refer to other objects or, with `compares_segments`, to other stored rows. A new
    /// partition is not a change: inserts create interval partitions.
    pub fn find_changed_tables(&self, current: &Self, compares_segments: bool) -> BTreeSet<QualifiedName> {
        let is_changed = |(key, planned): &(&(QualifiedName, String), &ObjectId)| {
            let current = current.0.get(*key);
            if compares_segments {
                return current != Some(*planned);
            }
            key.1.is_empty() && current.is_none_or(|current| current.object != planned.object)
        };
        self.0.iter().filter(is_changed).map(|((table, _), _)| table.clone()).collect()
    }
}

//! A superset of the objects that a query reads.
//!
//! The query is not parsed. It can refer to an object only by its name, so every word counts as a name and as an owner.
//! The dictionary then supplies what those views, synonyms and routines depend on.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::{Connection, dictionary::format_in_lists};
use crate::schema::QualifiedName;

const MAX_IDENTIFIER_BYTES: usize = 128;

pub struct Dependencies {
    words: BTreeSet<String>,
    current_schema: String,
    indirect: HashSet<QualifiedName>,
}

impl Dependencies {
    pub fn read(connection: &mut Connection, sql: &str) -> Result<Self> {
        let unquoted = sql.split(|c: char| !c.is_alphanumeric() && !"_$#".contains(c)).map(str::to_uppercase);
        let quoted = sql.split('"').map(str::to_owned);
        let words = unquoted.chain(quoted).filter(|word| (1..=MAX_IDENTIFIER_BYTES).contains(&word.len())).collect();
        let mut dependencies = Self { words, current_schema: connection.schemas[0].clone(), indirect: HashSet::new() };
        let mut pending_names = dependencies.words.clone();
        while !pending_names.is_empty() {
            let mut referenced = Vec::new();
            for names in format_in_lists(&pending_names) {
                let edges = connection.query_records_if_visible(&format!(
                    "SELECT DISTINCT owner, name, referenced_owner, referenced_name FROM all_dependencies \
                     WHERE name {names} AND referenced_owner <> 'SYS' AND referenced_type <> 'NON-EXISTENT' \
                     AND type <> 'TRIGGER'"
                ))?;
                let relevant =
                    edges.iter().filter(|edge| dependencies.contains(&edge.get_qualified_name("owner", "name")));
                referenced.extend(relevant.map(|edge| edge.get_qualified_name("referenced_owner", "referenced_name")));
            }
            referenced.retain(|name| dependencies.indirect.insert(name.clone()));
            pending_names = referenced.into_iter().map(|name| name.name).collect();
        }
        Ok(dependencies)
    }

    pub fn contains(&self, object: &QualifiedName) -> bool {
        let is_possible_owner =
            |owner: &String| owner == "PUBLIC" || *owner == self.current_schema || self.words.contains(owner);
        self.indirect.contains(object)
            || (self.words.contains(&object.name) && object.schema.as_ref().is_none_or(is_possible_owner))
    }
}

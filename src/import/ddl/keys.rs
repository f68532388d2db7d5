//! Translates the indexes and foreign keys of new tables.

use std::{cell::LazyCell, collections::HashMap};

use anyhow::Result;

use super::{SchemaTranslator, TableDraft, UnselectedTables};
use crate::{
    import::table_mapping::TableMapping,
    mapping::{TableIndex, TableRules, identifiers::IdentifierIndex},
    schema::{ForeignKey, Index, IndexKeyColumn, IndexKind, Table},
};

impl SchemaTranslator<'_> {
    pub(super) fn translate_indexes(&mut self, draft: &mut TableDraft) -> Result<()> {
        for source in &draft.source.indexes {
            let description = format!("index {}", source.name);
            let index = if draft.is_verbatim {
                self.copy_index(draft, source, &description)?
            } else {
                self.translate_index(draft, source, &description)?
            };
            let Some(index) = index else { continue };
            if index.kind == IndexKind::Primary && !self.is_same_engine {
                for column in &mut draft.table.columns {
                    column.nullable &= !index.key_columns.iter().any(|part| part.column == column.name);
                }
            }
            let name = self.choose_constraint_name(draft, &source.name);
            draft.table.indexes.push(Index { name, ..index });
        }
        Ok(())
    }

    fn copy_index(&mut self, draft: &TableDraft, source: &Index, description: &str) -> Result<Option<Index>> {
        let expressions = source.key_columns.iter().filter(|part| part.expression).map(|part| &part.column);
        for sql in expressions.chain(&source.filter) {
            if self.translate_predicate(draft, sql, description)?.is_none() {
                return Ok(None);
            }
        }
        Ok(Some(source.clone()))
    }

    fn translate_index(&mut self, draft: &TableDraft, source: &Index, description: &str) -> Result<Option<Index>> {
        let renamed = |name: &String| Some(draft.table.columns[*draft.column_indexes.get(name.as_str())?].name.clone());
        let translate_part = |part: &IndexKeyColumn| {
            if part.expression { None } else { Some(IndexKeyColumn { column: renamed(&part.column)?, ..*part }) }
        };
        let is_supported = !source.is_non_btree && !source.disabled;
        let parts: Option<Vec<_>> =
            if is_supported { source.key_columns.iter().map(translate_part).collect() } else { None };
        let Some(parts) = parts else {
            self.omitted_objects.push(format!("{description} on {}", draft.table.name));
            return Ok(None);
        };
        let filter =
            source.filter.as_ref().map(|filter| self.translate_predicate(draft, filter, description)).transpose()?;
        let include = source.include.iter().filter_map(renamed).collect();
        if filter == Some(None) {
            return Ok(None);
        }
        let mut kind = source.kind;
        let is_nullable =
            |part: &IndexKeyColumn| draft.source.find_column(&part.column).is_some_and(|column| column.nullable);
        if source.is_unique() && self.translator.source.is_index_unvalidated(source) {
            kind = IndexKind::NonUnique;
            self.omitted_objects.push(format!(
                "the uniqueness of {description} on {}, which is not validated in the source, so rows may violate it",
                draft.table.name
            ));
        } else if source.is_unique()
            && source.nulls_equal
            && filter.is_none()
            && source.key_columns.iter().any(is_nullable)
        {
            self.omitted_objects
                .push(format!("the rule of {description} on {} that NULLs are equal", draft.table.name));
        }
        Ok(Some(Index { kind, key_columns: parts, include, filter: filter.flatten(), ..Index::default() }))
    }

    pub(super) fn translate_foreign_keys(
        &mut self,
        table_mappings: &mut [TableMapping],
        unselected_tables: &UnselectedTables,
    ) -> Result<()> {
        let mapping_indexes: HashMap<_, _> = table_mappings
            .iter()
            .enumerate()
            .map(|(mapping_index, table_mapping)| (&table_mapping.entry.table.name, mapping_index))
            .collect();
        let no_rules = TableRules::default();
        let table_index = TableIndex::new(self.target.tables.iter().map(|table| &table.name));
        for mapping_index in 0..table_mappings.len() {
            if !table_mappings[mapping_index].is_new {
                continue;
            }
            let entry = table_mappings[mapping_index].entry;
            for source in &entry.table.foreign_keys {
                let parent = match (mapping_indexes.get(&source.parent), unselected_tables.get(&source.parent)) {
                    (Some(&parent), _) => Some((&table_mappings[parent].table, &table_mappings[parent].rules)),
                    (None, Some(existing)) => existing.as_ref().map(|(table, rules)| (*table, rules)),
                    (None, None) => {
                        let best_match = self.matcher.find_best_match(&table_index, &source.parent, None, false)?;
                        best_match.map(|(index, _)| (&self.target.tables[index], &no_rules))
                    }
                };
                match parent
                    .and_then(|parent| self.translate_foreign_key(&table_mappings[mapping_index], source, parent))
                {
                    Some(key) => table_mappings[mapping_index].table.foreign_keys.push(key),
                    None => self
                        .omitted_objects
                        .push(format!("foreign key {} on {} to {}", source.name, entry.table.name, source.parent)),
                }
            }
        }
        Ok(())
    }

    fn translate_foreign_key(
        &mut self,
        child: &TableMapping,
        source: &ForeignKey,
        parent: (&Table, &TableRules),
    ) -> Option<ForeignKey> {
        let columns = self.map_column_names(&source.columns, (&child.table, &child.rules))?;
        let parent_columns = self.map_column_names(&source.parent_columns, parent)?;
        let mut key = ForeignKey { columns, parent: parent.0.name.clone(), parent_columns, ..source.clone() };
        if self.unrenamed_tables.contains(&child.entry.table.name) {
            key.name = self.keep_constraint_name(&child.entry.table.name, &child.table.name, &source.name);
            key.native = self.relocate_properties(&source.native);
            return key.filter.iter().all(|filter| self.validator.validate_expression(filter).is_ok()).then_some(key);
        }
        let is_referenced = |unique: &Vec<&str>| {
            unique.len() == key.parent_columns.len()
                && key.parent_columns.iter().all(|name| unique.contains(&name.as_str()))
        };
        if key.filter.is_some() || key.disabled {
            return None;
        }
        let unique = parent.0.indexes.iter().filter_map(Index::get_unique_columns).find(is_referenced)?;
        if key.match_full && key.columns.len() > 1 && !self.is_same_engine {
            self.omitted_objects.push(format!("MATCH FULL on foreign key {} of {}", source.name, child.table.name));
        }
        // Some engines require the columns in the order of the parent's key.
        let mut columns: Vec<_> = key.columns.into_iter().zip(key.parent_columns).collect();
        columns.sort_by_key(|(_, parent)| unique.iter().position(|name| name == parent));
        (key.columns, key.parent_columns) = columns.into_iter().unzip();
        key.name = self.allocate_unique_name(&child.table.name, &source.name);
        key.native = Default::default();
        Some(key)
    }

    /// Maps the source's `columns` to their names in the target's `table`.
    fn map_column_names(&self, columns: &[String], (table, rules): (&Table, &TableRules)) -> Option<Vec<String>> {
        let target_names =
            LazyCell::new(|| IdentifierIndex::from_names(table.columns.iter().map(|column| column.name.as_str())));
        let find = |name: &String| {
            let renamed = rules.find_new_name(name).unwrap_or(name);
            if table.find_column(renamed).is_some() {
                return Some(renamed.to_owned());
            }
            let (column_index, _) =
                target_names.find_best_match(renamed, self.matcher.target.max_identifier_length).ok()??;
            Some(table.columns[column_index].name.clone())
        };
        columns.iter().map(find).collect()
    }
}

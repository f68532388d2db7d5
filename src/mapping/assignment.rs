//! Assigns target tables to all of a source's tables at once, whichever of them are selected, so that no sequence of
//! runs makes two source tables share one target table.

use std::collections::HashMap;

use anyhow::Result;

use super::{
    identifiers,
    rules::TableRules,
    table_matcher::{TableIndex, TableMatcher},
};
use crate::{
    bundle::Manifest,
    engine::Dialect,
    error::{Diagnostic, diagnostic},
    schema::{QualifiedName, is_reserved_name},
};

pub struct TableAssigner<'a> {
    pub matcher: &'a TableMatcher<'a>,
    pub target_dialect: &'a dyn Dialect,
    /// The target's schemas, if missing tables will be created.
    pub schemas_for_creation: Option<&'a [String]>,
}

pub struct TableAssignment {
    /// For each of the manifest's tables, the index of its existing target table.
    pub target_indexes: Vec<Option<usize>>,
    /// One problem for each selected table whose target table is also assigned to another.
    pub conflicts: Vec<Diagnostic>,
}

struct SourceTable<'a> {
    name: &'a QualifiedName,
    rules: &'a TableRules,
    is_selected: bool,
}

impl TableAssigner<'_> {
    /// `rules` has one item for each of the manifest's tables.
    pub fn assign_tables(
        &self,
        manifest: &Manifest,
        rules: &[TableRules],
        is_selected: impl Fn(&QualifiedName) -> bool,
        target_names: &[&QualifiedName],
    ) -> Result<TableAssignment> {
        let no_rules = TableRules::default();
        let exported = manifest.tables.iter().zip(rules).map(|(entry, rules)| SourceTable {
            name: &entry.table.name,
            rules,
            is_selected: is_selected(&entry.table.name),
        });
        let unexported =
            manifest.similar_tables.iter().map(|name| SourceTable { name, rules: &no_rules, is_selected: false });
        let sources: Vec<_> = exported.chain(unexported).collect();
        let is_same_engine = manifest.origin.engine == self.target_dialect.name();
        let mut target_indexes = self.find_existing_tables(&sources, target_names, is_same_engine)?;

        let mut sources_by_target: HashMap<QualifiedName, Vec<usize>> = HashMap::new();
        let mut targets = Vec::with_capacity(sources.len());
        // An engine that does not fold unquoted names ignores their case instead.
        let ignores_case = self.matcher.target.identifier_case.is_none() && !is_same_engine;
        for (source_index, (source, target_index)) in sources.iter().zip(&target_indexes).enumerate() {
            let existing_name = target_index.map(|index| target_names[index].clone());
            let target = if is_reserved_name(&source.name.name) {
                None
            } else {
                existing_name.or_else(|| self.build_new_name(source))
            };
            if let Some(mut key) = target.clone() {
                if ignores_case {
                    key.name.make_ascii_lowercase();
                }
                sources_by_target.entry(key).or_default().push(source_index);
            }
            targets.push(target);
        }

        let mut conflicts = Vec::new();
        for group in sources_by_target.values().filter(|group| group.len() > 1) {
            let get_priority =
                |index: usize| (target_indexes[index].is_none(), self.get_rule_priority(&sources[index]));
            for &index in group.iter().filter(|&&index| sources[index].is_selected) {
                let is_conflicting = |&other_index: &usize| {
                    let are_distinct_tables =
                        target_indexes[index].zip(target_indexes[other_index]).is_some_and(|(a, b)| a != b);
                    let has_precedence = sources[other_index].is_selected
                        || get_priority(other_index) <= get_priority(index)
                            && !have_distinct_row_filters(&sources[index], &sources[other_index]);
                    other_index != index && has_precedence && !are_distinct_tables
                };
                // A conflict between two selected tables is reported once.
                let other_index = group
                    .iter()
                    .copied()
                    .find(is_conflicting)
                    .filter(|&other_index| other_index < index || !sources[other_index].is_selected);
                if let Some((other_index, target)) = other_index.zip(targets[index].as_ref()) {
                    conflicts.push(self.describe_conflict(sources[other_index].name, sources[index].name, target));
                }
            }
        }
        conflicts.sort_by_cached_key(Diagnostic::to_string);
        target_indexes.truncate(manifest.tables.len());
        Ok(TableAssignment { target_indexes, conflicts })
    }

    fn find_existing_tables(
        &self,
        sources: &[SourceTable],
        target_names: &[&QualifiedName],
        is_same_engine: bool,
    ) -> Result<Vec<Option<usize>>> {
        let table_index = TableIndex::new(target_names.iter().copied());
        let find_table = |source: &SourceTable| {
            let into = source.rules.into.as_deref();
            let may_drop_schema = self.schemas_for_creation.is_none();
            let best_match = match self.matcher.find_best_match(&table_index, source.name, into, may_drop_schema) {
                Err(_) if !source.is_selected => None,
                result => result?,
            };
            // Names are not converted within one engine, so a name that is only similar belongs to another table.
            let has_same_name =
                |index: usize| target_names[index].name.to_lowercase() == source.name.name.to_lowercase();
            Ok(best_match.filter(|&(index, _)| !is_same_engine || into.is_some() || has_same_name(index)))
        };
        let mut matches = sources.iter().map(find_table).collect::<Result<Vec<_>>>()?;
        identifiers::retain_best_matches(&mut matches);
        Ok(matches.into_iter().map(|best_match| best_match.map(|(index, _)| index)).collect())
    }

    fn build_new_name(&self, source: &SourceTable) -> Option<QualifiedName> {
        let length_unit = self.target_dialect.get_capabilities().identifier_length_unit;
        Some(self.matcher.build_new_name(
            source.name,
            source.rules.into.as_deref(),
            self.schemas_for_creation?,
            length_unit,
        ))
    }

    /// The source with the lowest value has precedence for a target table.
    fn get_rule_priority(&self, source: &SourceTable) -> u8 {
        let schema = source.name.schema.as_deref();
        if source.rules.into.is_some() {
            0
        } else if self.matcher.target_default_schema.is_some() && self.matcher.find_schema_rule(schema).is_some() {
            1
        } else if self.matcher.is_default_schema(schema) {
            2
        } else {
            3
        }
    }

    fn describe_conflict(&self, first: &QualifiedName, second: &QualifiedName, target: &QualifiedName) -> Diagnostic {
        let can_map_schema = first.schema != second.schema && self.matcher.target_default_schema.is_some();
        let alternative = if can_map_schema { ", or map its schema with --into-schema FROM=TO" } else { "" };
        let hint = format!("name a target table with `into` in the job file{alternative}");
        diagnostic!(SchemaMismatch, "{first} and {second} would both fill {target}"; hint = hint; table = target)
    }
}

/// Whether the job file gives each table its own rows of a shared target table.
fn have_distinct_row_filters(first: &SourceTable, second: &SourceTable) -> bool {
    let has_row_filter = |source: &SourceTable| source.rules.into.is_some() && source.rules.filter.is_some();
    has_row_filter(first) && has_row_filter(second) && first.rules.filter != second.rules.filter
}

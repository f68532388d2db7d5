//! The job file's rules on how tables and columns correspond: `[import.tables."…"]`.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{
    error::{Classify, ErrorKind},
    schema::{Column, NamePattern, QualifiedName, Table, deserialize_string_or_list},
    transform::CoercionRules,
};

/// By a table's name or a glob.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct MappingRules(pub BTreeMap<String, TableRules>);

/// How one of a bundle's tables maps to the target.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TableRules {
    /// The target's table, if its name differs.
    pub into: Option<String>,
    /// From the bundle's column to the target's.
    pub columns: BTreeMap<String, String>,
    /// The columns not to import.
    #[serde(deserialize_with = "deserialize_string_or_list")]
    pub skip_columns: Vec<String>,
    /// By a column's name, a glob or `type:NAME`.
    pub coerce: BTreeMap<String, toml::Value>,
    /// The row filter: a SQL condition for the target's rows that the bundle covers.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// The columns that identify a row, instead of the table's own key.
    #[serde(deserialize_with = "deserialize_string_or_list")]
    pub key: Vec<String>,
}

impl MappingRules {
    /// Returns each table's merged rules; those for an exact name override those for globs. A rule that matches nothing
    /// is an error.
    pub(crate) fn resolve_tables(&self, tables: &[&Table]) -> Result<Vec<TableRules>> {
        let mut resolved = vec![TableRules::default(); tables.len()];
        if self.0.is_empty() {
            return Ok(resolved);
        }
        let mut sections: Vec<_> = self.0.iter().collect();
        sections.sort_by_key(|(pattern, _)| compute_specificity(pattern));
        let mut tables_by_name: HashMap<String, Vec<usize>> = HashMap::new();
        for (index, table) in tables.iter().enumerate() {
            for key in NamePattern::build_lookup_keys(&table.name) {
                tables_by_name.entry(key).or_default().push(index);
            }
        }
        for (pattern, rules) in sections {
            let pattern = NamePattern::new(pattern);
            let matching: Vec<_> = match pattern.get_lookup_key() {
                Some(key) => tables_by_name.get(key).cloned().unwrap_or_default(),
                None => (0..tables.len()).filter(|&table_index| pattern.matches(&tables[table_index].name)).collect(),
            };
            if matching.is_empty() {
                pattern.require_table(tables.iter().map(|table| &table.name))?;
            }
            let columns = matching.iter().flat_map(|&table_index| &tables[table_index].columns);
            rules
                .validate(columns)
                .with_context_as(ErrorKind::InvalidJobFile, || format!("the job file's table `{}`", pattern.text))?;
            // `into` must be able to separate tables whose names differ only in case.
            let is_exact = |index: usize| {
                pattern.text == tables[index].name.name || pattern.text == tables[index].name.to_string()
            };
            let requires_exact_name = rules.into.is_some() && matching.iter().any(|&index| is_exact(index));
            for index in matching {
                let into = resolved[index].into.clone();
                resolved[index].merge(rules);
                if requires_exact_name && !is_exact(index) {
                    resolved[index].into = into;
                }
            }
        }
        Ok(resolved)
    }

    /// Returns the rules for `table` without validation, for use before its columns are known.
    pub(crate) fn resolve_unvalidated(&self, table: &QualifiedName) -> TableRules {
        let mut sections: Vec<_> =
            self.0.iter().filter(|(pattern, _)| NamePattern::new(pattern).matches(table)).collect();
        sections.sort_by_key(|(pattern, _)| compute_specificity(pattern));
        let mut resolved = TableRules::default();
        sections.into_iter().for_each(|(_, rules)| resolved.merge(rules));
        resolved
    }
}

/// A sort key that orders `type:` patterns first, then globs from the shortest, then exact names.
pub fn compute_specificity(pattern: &str) -> (bool, bool, usize) {
    (!pattern.starts_with("type:"), !pattern.contains(['*', '?', '[', '{']), pattern.len())
}

impl TableRules {
    fn validate<'a>(&self, columns: impl Iterator<Item = &'a Column> + Clone) -> Result<()> {
        let named_columns = self.columns.keys().chain(&self.skip_columns).chain(&self.key);
        // A coerce rule may name the target's type or column instead, and is checked against those.
        let coerced_columns = self
            .coerce
            .keys()
            .filter(|rule| !rule.starts_with("type:") && !self.columns.values().any(|to| to == *rule));
        for pattern in named_columns.chain(coerced_columns) {
            NamePattern::new(pattern).require_column(columns.clone())?;
        }
        self.coerce.values().try_for_each(|rules| CoercionRules::try_from(rules.clone()).map(drop))
    }

    fn merge(&mut self, other: &Self) {
        self.into = other.into.clone().or(self.into.take());
        self.filter = other.filter.clone().or(self.filter.take());
        self.columns.extend(other.columns.clone());
        self.coerce.extend(other.coerce.clone());
        self.skip_columns.extend(other.skip_columns.clone());
        if !other.key.is_empty() {
            self.key.clone_from(&other.key);
        }
    }

    pub(crate) fn is_skipped(&self, column: &Column) -> bool {
        self.skip_columns.iter().any(|pattern| NamePattern::new(pattern).matches_column(column))
    }

    pub(crate) fn find_target_name(&self, column: &Column) -> Option<&str> {
        self.find_new_name(&column.name)
    }

    pub(crate) fn find_new_name(&self, column_name: &str) -> Option<&str> {
        let find_case_insensitive =
            || self.columns.iter().find(|(from, _)| from.eq_ignore_ascii_case(column_name)).map(|(_, to)| to);
        self.columns.get(column_name).or_else(find_case_insensitive).map(String::as_str)
    }

    /// Merges the `resolve_coercion` rules that apply when converting `source_column` to `target_column`.
    pub(crate) fn resolve_coercion(&self, source_column: &Column, target_column: &Column) -> Result<CoercionRules> {
        let mut rules = CoercionRules::default();
        self.find_coercions(source_column, target_column).try_for_each(|rule| rules.add_rules(rule.clone()))?;
        Ok(rules)
    }

    /// Returns the `resolve_coercion` rules for either column, the least specific first.
    pub(crate) fn find_coercions(
        &self,
        source_column: &Column,
        target_column: &Column,
    ) -> impl Iterator<Item = &toml::Value> {
        let mut matching_rules: Vec<_> = self.coerce.iter().collect();
        matching_rules.retain(|(pattern, _)| {
            let pattern = NamePattern::new(pattern);
            pattern.matches_column(source_column) || pattern.matches_column(target_column)
        });
        matching_rules.sort_by_key(|(pattern, _)| compute_specificity(pattern));
        matching_rules.into_iter().map(|(_, rules)| rules)
    }
}

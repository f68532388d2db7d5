//! The job file's rules on what to export of each table: `[export.tables."…"]`.

use std::{collections::BTreeMap, num::NonZero};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::{
    engine::Dialect,
    error::{Classify, ErrorKind, ensure},
    mapping::compute_specificity,
    schema::{Column, NamePattern, deserialize_string_or_list},
    transform::mask::Mask,
};

/// Columns are identified by their names in the source.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ExportTableRules {
    /// A SQL condition for the rows to export.
    #[serde(rename = "where")]
    pub filter: Option<String>,
    /// A query that replaces the table as the source of its rows.
    pub query: Option<String>,
    /// The columns that identify a row.
    #[serde(deserialize_with = "deserialize_string_or_list")]
    pub key: Vec<String>,
    /// The columns not to export.
    #[serde(deserialize_with = "deserialize_string_or_list")]
    pub skip_columns: Vec<String>,
    /// Computed columns to add, keyed by name.
    pub add_columns: BTreeMap<String, AddedColumn>,
    /// From the source's name to the bundle's.
    pub rename_columns: BTreeMap<String, String>,
    /// By a column's name, a glob or `type:NAME`.
    pub mask: BTreeMap<String, Mask>,
    /// The number of ranges in which the table is read.
    pub segments: Option<NonZero<u16>>,
    /// The group that `--group` selects.
    pub group: Option<String>,
}

/// An added column's SQL, in which `{columns}` stands for the table's columns.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected SQL, or a table of sql, each, separator and except")]
pub enum AddedColumn {
    /// An expression.
    Sql(String),
    /// An expression whose column list is built from a template.
    Template {
        /// The expression.
        sql: String,
        /// The template for each column of the list.
        each: Option<ColumnTemplate>,
        /// The text between two columns of the list.
        separator: Option<String>,
        /// The columns to omit from the list.
        #[serde(default, deserialize_with = "deserialize_string_or_list")]
        except: Vec<String>,
    },
}

/// The SQL template for each `{column}` of the list.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum ColumnTemplate {
    /// One template for all columns.
    All(String),
    /// Templates keyed by a column's name, a glob or `type:NAME`.
    ByPattern(BTreeMap<String, String>),
}

impl ExportTableRules {
    /// Every SQL fragment of these rules.
    pub(super) fn list_sql(&self) -> Vec<&str> {
        let mut fragments: Vec<_> = self.filter.iter().chain(&self.query).collect();
        for mask in self.mask.values() {
            if let Mask::Sql(sql) = mask {
                fragments.push(sql);
            }
        }
        for column in self.add_columns.values() {
            let (AddedColumn::Sql(sql) | AddedColumn::Template { sql, .. }) = column;
            fragments.push(sql);
            match column {
                AddedColumn::Template { each: Some(ColumnTemplate::All(template)), .. } => fragments.push(template),
                AddedColumn::Template { each: Some(ColumnTemplate::ByPattern(templates)), .. } => {
                    fragments.extend(templates.values())
                }
                _ => {}
            }
        }
        fragments.into_iter().map(String::as_str).collect()
    }

    /// Checks that each rule matches one of `columns`, or an added one.
    pub(crate) fn validate<'a>(&self, columns: impl Iterator<Item = &'a Column> + Clone) -> Result<()> {
        let excluded_patterns = self.add_columns.values().flat_map(AddedColumn::get_excluded_patterns);
        let patterns = self.skip_columns.iter().chain(self.mask.keys()).chain(excluded_patterns);
        for pattern in patterns.chain(&self.key).chain(self.rename_columns.keys()) {
            NamePattern::new(pattern).require_column(columns.clone())?;
        }
        for old_name in self.rename_columns.keys() {
            let is_named = columns.clone().any(|column| column.name.to_lowercase() == old_name.to_lowercase());
            ensure!(is_named, InvalidJobFile, "rename_columns takes a column's name, and `{old_name}` is a pattern");
        }
        Ok(())
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.filter = other.filter.clone().or(self.filter.take());
        self.segments = other.segments.or(self.segments);
        self.add_columns.extend(other.add_columns.clone());
        self.rename_columns.extend(other.rename_columns.clone());
        if !other.key.is_empty() {
            self.key.clone_from(&other.key);
        }
        self.merge_skips_and_masks(other);
    }

    /// Merges only `skip_columns` and `mask`, the rules that keep values out of a bundle.
    pub(crate) fn merge_skips_and_masks(&mut self, other: &Self) {
        self.skip_columns.extend(other.skip_columns.clone());
        // Names are case-insensitive, so an earlier `keep` in another case must not override the new mask.
        for (name, _) in other.mask.iter().filter(|(_, mask)| **mask != Mask::Keep) {
            self.mask.retain(|existing_name, _| existing_name.to_lowercase() != name.to_lowercase());
        }
        self.mask.extend(other.mask.clone());
    }
}

/// A lookup table whose keys are column patterns.
pub struct ColumnPatternMap<'a, T>(Vec<(NamePattern, &'a T)>);

impl<'a, T> ColumnPatternMap<'a, T> {
    pub fn new(entries: impl IntoIterator<Item = (&'a String, &'a T)>) -> Self {
        Self(entries.into_iter().map(|(pattern, entry)| (NamePattern::new(pattern), entry)).collect())
    }

    /// The entry with the most specific pattern that matches `column`, and whether that pattern is its exact name.
    pub fn find_best_match(&self, column: &Column) -> Option<(&'a T, bool)> {
        let matching = self.0.iter().filter(|(pattern, _)| pattern.matches_column(column));
        let (pattern, entry) =
            matching.max_by_key(|(pattern, _)| (pattern.text == column.name, compute_specificity(&pattern.text)))?;
        Some((entry, pattern.text.to_lowercase() == column.name.to_lowercase()))
    }
}

/// Returns a predicate that tests whether any of `patterns` matches a column.
pub fn build_column_matcher(patterns: &[String]) -> impl Fn(&Column) -> bool + use<> {
    let patterns: Vec<_> = patterns.iter().map(|pattern| NamePattern::new(pattern)).collect();
    move |column| patterns.iter().any(|pattern| pattern.matches_column(column))
}

/// The index of the column `name`: an exact match, else a case-insensitive one.
pub fn find_column_index(columns: &[Column], name: &str) -> Option<usize> {
    let find_ignoring_case = || columns.iter().position(|column| column.name.to_lowercase() == name.to_lowercase());
    columns.iter().position(|column| column.name == name).or_else(find_ignoring_case)
}

impl AddedColumn {
    fn get_excluded_patterns(&self) -> &[String] {
        if let Self::Template { except, .. } = self { except } else { &[] }
    }

    pub(crate) fn expand_sql(&self, columns: &[&Column], dialect: &dyn Dialect) -> Result<String> {
        let (sql, each, separator) = match self {
            Self::Sql(sql) => (sql, None, None),
            Self::Template { sql, each, separator, .. } => {
                ensure!(sql.contains("{columns}"), InvalidJobFile, "`sql` does not contain {{columns}}");
                (sql, each.as_ref(), separator.as_deref())
            }
        };
        let (default_template, templates) = match each {
            None => (Some("{column}"), ColumnPatternMap::new([])),
            Some(ColumnTemplate::All(template)) => (Some(template.as_str()), ColumnPatternMap::new([])),
            Some(ColumnTemplate::ByPattern(templates)) => (None, ColumnPatternMap::new(templates)),
        };
        let format_column = |column: &&Column| {
            let template = default_template.or_else(|| Some(templates.find_best_match(column)?.0));
            let template = template
                .with_context_as(ErrorKind::InvalidJobFile, || format!("nothing in `each` matches {}", column.name))?;
            Ok(template.replace("{column}", &dialect.quote_identifier(&column.name)))
        };
        let is_excluded = build_column_matcher(self.get_excluded_patterns());
        let list = columns.iter().filter(|column| !is_excluded(column)).map(format_column);
        Ok(sql.replace("{columns}", &list.collect::<Result<Vec<_>>>()?.join(separator.unwrap_or(", "))))
    }
}

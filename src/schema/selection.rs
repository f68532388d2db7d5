//! Selects tables by `--table` and `--exclude`. A pattern that matches nothing is an error, since a
//! misspelled exclusion would transfer the table that it was meant to exclude.

use std::collections::HashSet;

use anyhow::Result;
use globset::{GlobBuilder, GlobMatcher};

use super::{Column, QualifiedName};
use crate::error::ensure;

/// The names or globs that select tables. They match case-insensitively, with or without the schema.
#[derive(Clone, Debug, Default)]
pub struct TablePatterns {
    /// The tables to include. An empty list includes every table.
    pub table: Vec<String>,
    /// The tables to exclude, even if `table` matches them.
    pub exclude: Vec<String>,
}

impl TablePatterns {
    pub(crate) fn to_selection(&self) -> TableSelection {
        TableSelection::new(&self.table, &self.exclude)
    }
}

#[derive(Clone, Debug, Default)]
pub struct TableSelection {
    include: PatternSet,
    exclude: PatternSet,
}

/// Matches a table in a time that does not grow with the number of plain names.
#[derive(Clone, Debug, Default)]
struct PatternSet {
    patterns: Vec<NamePattern>,
    lookup_keys: HashSet<String>,
    globs: Vec<NamePattern>,
}

impl PatternSet {
    fn new(texts: &[String]) -> Self {
        let patterns: Vec<_> = texts.iter().map(|text| NamePattern::new(text)).collect();
        Self {
            lookup_keys: patterns.iter().filter_map(|pattern| pattern.lookup_key.clone()).collect(),
            globs: patterns.iter().filter(|pattern| pattern.lookup_key.is_none()).cloned().collect(),
            patterns,
        }
    }

    fn is_empty(&self) -> bool {
        self.patterns.is_empty()
    }

    fn matches(&self, table: &QualifiedName) -> bool {
        !self.lookup_keys.is_empty() && NamePattern::build_lookup_keys(table).any(|key| self.lookup_keys.contains(&key))
            || self.globs.iter().any(|pattern| pattern.matches(table))
    }
}

/// A name or a glob. Matches case-insensitively, with or without the schema.
#[derive(Clone, Debug)]
pub struct NamePattern {
    pub text: String,
    /// The text in lower case, unless it has wildcards.
    lookup_key: Option<String>,
    glob: Option<GlobMatcher>,
}

impl NamePattern {
    pub fn new(text: &str) -> Self {
        let lower_case = text.to_lowercase();
        if !text.contains(['*', '?', '[', ']', '{', '}']) {
            return Self { text: text.to_owned(), lookup_key: Some(lower_case), glob: None };
        }
        // An invalid glob can still be a table's exact name.
        let glob = GlobBuilder::new(&lower_case).backslash_escape(false).build();
        Self { text: text.to_owned(), lookup_key: None, glob: glob.ok().map(|glob| glob.compile_matcher()) }
    }

    /// A pattern without wildcards matches a table if this is among the table's [`Self::build_lookup_keys`].
    pub fn get_lookup_key(&self) -> Option<&str> {
        self.lookup_key.as_deref()
    }

    pub fn build_lookup_keys(table: &QualifiedName) -> impl Iterator<Item = String> + use<> {
        let qualified_key = table.schema.as_ref().map(|_| table.to_string().to_lowercase());
        std::iter::once(table.name.to_lowercase()).chain(qualified_key)
    }

    pub fn matches_text(&self, name: &str) -> bool {
        self.text == name
            || self.lookup_key.as_ref().is_some_and(|key| *key == name.to_lowercase())
            || self.glob.as_ref().is_some_and(|glob| glob.is_match(name.to_lowercase()))
    }

    /// Matches the column's name or, after `type:`, its native type with or without the arguments.
    pub fn matches_column(&self, column: &Column) -> bool {
        let native = &column.native_type;
        if self.text.starts_with("type:") {
            [native, native.split('(').next().unwrap_or(native)]
                .iter()
                .any(|name| self.matches_text(&format!("type:{name}")))
        } else {
            self.matches_text(&column.name)
        }
    }

    pub fn matches(&self, table: &QualifiedName) -> bool {
        self.matches_text(&table.name) || self.matches_text(&table.to_string())
    }

    /// Fails unless this pattern, from a rule of the job file, matches one of `tables`.
    pub fn require_table<'a>(&self, tables: impl Iterator<Item = &'a QualifiedName> + Clone) -> Result<()> {
        let is_used = tables.clone().any(|table| self.matches(table));
        ensure!(
            is_used,
            InvalidJobFile,
            "the job file's table `{}` matches nothing{}",
            self.text,
            self.suggest_table_name(tables)
        );
        Ok(())
    }

    pub fn require_column<'a>(&self, columns: impl Iterator<Item = &'a Column> + Clone) -> Result<()> {
        let is_used = columns.clone().any(|column| self.matches_column(column));
        ensure!(
            is_used,
            InvalidJobFile,
            "no column matches `{}`{}",
            self.text,
            format_suggestion(&self.text, columns.map(|column| &column.name))
        );
        Ok(())
    }

    fn suggest_table_name<'a>(&self, tables: impl Iterator<Item = &'a QualifiedName>) -> String {
        format_suggestion(&self.text, tables.flat_map(|table| [table.name.clone(), table.to_string()]))
    }
}

impl TableSelection {
    pub fn new(include: &[String], exclude: &[String]) -> Self {
        Self { include: PatternSet::new(include), exclude: PatternSet::new(exclude) }
    }

    pub fn selects_all_tables(&self) -> bool {
        self.include.is_empty() && self.exclude.is_empty()
    }

    pub fn contains(&self, table: &QualifiedName) -> bool {
        (self.include.is_empty() || self.include.matches(table)) && !self.exclude.matches(table)
    }

    /// Checks that every pattern matches one of `tables`, and that at least one table is selected.
    pub fn validate<'a>(&self, tables: impl Iterator<Item = &'a QualifiedName> + Clone) -> Result<()> {
        if self.selects_all_tables() {
            return Ok(());
        }
        let table_keys: HashSet<_> = tables.clone().flat_map(NamePattern::build_lookup_keys).collect();
        for pattern in self.include.patterns.iter().chain(&self.exclude.patterns) {
            let is_used = match pattern.get_lookup_key() {
                Some(key) => table_keys.contains(key),
                None => tables.clone().any(|table| pattern.matches(table)),
            };
            ensure!(is_used, NotFound, "no table matches `{}`{}", pattern.text, pattern.suggest_table_name(tables));
        }
        let has_selected_table = tables.into_iter().any(|table| self.contains(table));
        ensure!(has_selected_table, InvalidOption, "--table and --exclude leave no table");
        Ok(())
    }
}

/// "; did you mean `x`?" for the entry of `candidates` that is most similar to `requested`, or an empty string if none is.
pub fn format_suggestion(requested: &str, candidates: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let requested = requested.to_lowercase();
    candidates
        .into_iter()
        .map(|name| (strsim::jaro_winkler(&requested, &name.as_ref().to_lowercase()), name))
        .filter(|(score, _)| *score > 0.8)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map_or_default(|(_, name)| format!("; did you mean `{}`?", name.as_ref()))
}

//! Finds the target's table or sequence for one of the source's.

use std::collections::BTreeMap;

use anyhow::Result;

use super::identifiers::{self, IdentifierIndex};
use crate::{
    engine::{Capabilities, IdentifierCase, SchemaModel},
    schema::{LengthUnit, QualifiedName},
};

pub struct TableMatcher<'a> {
    pub source_default_schema: Option<&'a str>,
    pub source_case: Option<IdentifierCase>,
    pub target_default_schema: Option<&'a str>,
    pub target: Capabilities,
    /// `NAME` for every table, or `FROM=TO` for those of one schema.
    pub into_schema: &'a [String],
}

/// The names of the target's tables or sequences, indexed for lookup.
pub struct TableIndex<'a> {
    schemas: IdentifierIndex<'a>,
    /// By the position of the schema in `schemas`.
    tables_by_schema: Vec<IdentifierIndex<'a>>,
}

impl<'a> TableIndex<'a> {
    pub fn new(names: impl IntoIterator<Item = &'a QualifiedName>) -> Self {
        let mut by_schema: BTreeMap<&str, IdentifierIndex> = BTreeMap::new();
        for (position, name) in names.into_iter().enumerate() {
            by_schema.entry(name.schema.as_deref().unwrap_or_default()).or_default().add(position, &name.name);
        }
        Self {
            schemas: IdentifierIndex::from_names(by_schema.keys().copied()),
            tables_by_schema: by_schema.into_values().collect(),
        }
    }
}

impl TableMatcher<'_> {
    /// For each of `source_tables`, which is a name and its `into` rule, returns the index of its match in `target_names`.
    pub fn match_tables<'n>(
        &self,
        source_tables: &[(&QualifiedName, Option<&str>)],
        target_names: impl IntoIterator<Item = &'n QualifiedName>,
    ) -> Result<Vec<Option<usize>>> {
        let table_index = TableIndex::new(target_names);
        let match_results =
            source_tables.iter().map(|&(name, into)| self.find_best_match(&table_index, name, into, true));
        let mut best_matches = match_results.collect::<Result<Vec<_>>>()?;
        identifiers::retain_best_matches(&mut best_matches);
        Ok(best_matches.into_iter().map(|best_match| best_match.map(|(index, _)| index)).collect())
    }

    /// Returns the position of the best match for `name`, and its rank, which is 0 for an exact match. With
    /// `may_drop_schema`, `hr.person` also matches `person` on an engine that has no schemas.
    pub fn find_best_match(
        &self,
        index: &TableIndex,
        name: &QualifiedName,
        into: Option<&str>,
        may_drop_schema: bool,
    ) -> Result<Option<(usize, usize)>> {
        let max_length = self.target.max_identifier_length;
        let mut candidates = self.list_candidate_names(name, into);
        if self.target_default_schema.is_none() && !may_drop_schema {
            candidates.truncate(1);
        }
        for (candidate_rank, candidate) in candidates.iter().enumerate() {
            let schema = index.schemas.find_best_match(candidate.schema.as_deref().unwrap_or_default(), max_length)?;
            let Some((schema_position, schema_rank)) = schema else { continue };
            let tables = &index.tables_by_schema[schema_position];
            // The name that `--create` would choose ranks as an exact match.
            let created_name = identifiers::convert_identifier_in_bytes(&candidate.name, self.source_case, self.target);
            let best_match = match (
                tables.find_best_match(&candidate.name, max_length),
                tables.find_best_match(&created_name, max_length),
            ) {
                (Ok(Some(best_match @ (_, 0))), _) | (_, Ok(Some(best_match @ (_, 0)))) => Some(best_match),
                (best_match, _) => best_match?,
            };
            if let Some((position, name_rank)) = best_match {
                // An `into` rule ranks as an exact match.
                let rank = if into.is_some() { 0 } else { candidate_rank * 9 + schema_rank * 3 + name_rank };
                return Ok(Some((position, rank)));
            }
        }
        Ok(None)
    }

    /// The name that `--create` gives to a table or sequence without a match in the target.
    pub fn build_new_name(
        &self,
        name: &QualifiedName,
        into: Option<&str>,
        existing_schemas: &[String],
        length_unit: LengthUnit,
    ) -> QualifiedName {
        let candidate = self.list_candidate_names(name, into).swap_remove(0);
        let source_case = self.source_case.filter(|_| into.is_none());
        let convert_name = |name: &str| identifiers::convert_identifier(name, source_case, self.target, length_unit);
        let schema = candidate.schema.map(|schema| {
            if existing_schemas.contains(&schema) {
                return schema;
            }
            let lower_case = schema.to_lowercase();
            let mut similar = existing_schemas.iter().filter(|existing| existing.to_lowercase() == lower_case);
            match (similar.next(), similar.next()) {
                (Some(existing), None) => existing.clone(),
                _ if name.schema.as_ref() == Some(&schema) => convert_name(&schema),
                _ => schema,
            }
        });
        QualifiedName { schema, name: convert_name(&candidate.name) }
    }

    pub fn is_default_schema(&self, schema: Option<&str>) -> bool {
        schema.is_none() || schema == self.source_default_schema
    }

    /// The candidate target names for `name`, in order of preference.
    fn list_candidate_names(&self, name: &QualifiedName, into: Option<&str>) -> Vec<QualifiedName> {
        let build_name = |schema: Option<&str>, name: &str| QualifiedName {
            schema: schema.map(str::to_owned),
            name: name.to_owned(),
        };
        let schema = name.schema.as_deref();
        let default_schema = self.target_default_schema;
        let is_default_schema = self.is_default_schema(schema);
        let mapped_schema = self.map_schema(schema);
        match (into, default_schema) {
            (Some(into), None) => vec![QualifiedName::without_schema(into)],
            (Some(into), Some(_)) => match into.split_once('.') {
                Some((schema, name)) => vec![QualifiedName::new(schema, name)],
                None => {
                    vec![build_name(mapped_schema.or(if is_default_schema { default_schema } else { schema }), into)]
                }
            },
            (None, None) if is_default_schema => vec![QualifiedName::without_schema(&name.name)],
            (None, None) => {
                vec![
                    QualifiedName::without_schema(format!("{}_{}", schema.unwrap_or_default(), name.name)),
                    QualifiedName::without_schema(&name.name),
                ]
            }
            (None, Some(_)) if mapped_schema.is_some() => vec![build_name(mapped_schema, &name.name)],
            // Between databases of one engine, prefer the source's schema name to the login's default schema.
            (None, Some(_))
                if is_default_schema
                    && self.target.schema_model == SchemaModel::Namespace
                    && self.source_case == self.target.identifier_case
                    && schema.is_some() =>
            {
                vec![name.clone(), build_name(default_schema, &name.name)]
            }
            (None, Some(_))
                if is_default_schema && schema.is_some() && self.target.schema_model == SchemaModel::Namespace =>
            {
                vec![build_name(default_schema, &name.name), name.clone()]
            }
            (None, Some(_)) if is_default_schema => vec![build_name(default_schema, &name.name)],
            (None, Some(_)) => vec![name.clone()],
        }
    }

    /// Returns TO of the `FROM=TO` rule for `schema`.
    pub fn find_schema_rule(&self, schema: Option<&str>) -> Option<&str> {
        let schema = schema?;
        let rules = self.into_schema.iter().filter_map(|rule| rule.split_once('='));
        let matching_rules = rules.filter(|(from, _)| schema.eq_ignore_ascii_case(from));
        matching_rules.min_by_key(|(from, _)| *from != schema).map(|(_, to)| to)
    }

    fn map_schema(&self, schema: Option<&str>) -> Option<&str> {
        self.find_schema_rule(schema)
            .or_else(|| self.into_schema.iter().find(|rule| !rule.contains('=')).map(String::as_str))
    }
}

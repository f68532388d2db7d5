//! Reseeds identity columns and sequences, so that new values follow the loaded ones.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};

use super::{
    ImportOptions, SequenceStart,
    notes::SharedNotes,
    schema_mapping::SchemaMapping,
    table_mapping::{self, TableMapping},
    verification,
};
use crate::{
    bundle::Manifest,
    engine::{SequenceRef, Target},
    error::{Classify, ErrorKind, bail},
    schema::{Catalog, Column, IdentityKind, NamePattern, QualifiedName, SequenceState, Table, format_suggestion},
};

/// Reseeds the target from the bundle's sequence states and the job file's rules.
#[derive(Default)]
pub struct SequenceReseeder<'a> {
    /// The bundle's state for each target sequence that has a counterpart in it.
    source_states: HashMap<&'a QualifiedName, SequenceState>,
    rules: HashMap<&'a QualifiedName, ReseedRule<'a>>,
    /// Whether to also reseed sequences that no table uses.
    includes_unused_sequences: bool,
    catalog: Option<&'a Catalog>,
    notes: SharedNotes,
}

#[derive(Clone, Copy)]
enum ReseedRule<'a> {
    Source,
    Value(i128),
    AfterColumnMax(&'a Table, &'a Column),
}

/// An identity column or sequence of the target, and the inputs that determine its next value.
struct ReseedRequest<'a> {
    sequence_ref: SequenceRef<'a>,
    target_state: SequenceState,
    requested_value: Option<i128>,
    /// The columns whose values the next value must exceed, unless `is_exact`.
    columns: Vec<(&'a Table, &'a Column)>,
    /// Whether the requested value applies without scanning `columns`: they contain only the source's rows.
    is_exact: bool,
    may_rewind: bool,
    /// The sequence to name in a note if it is not rewound because it may have users that ibb cannot detect.
    kept_sequence: Option<&'a QualifiedName>,
}

impl<'a> SequenceReseeder<'a> {
    pub fn new(
        manifest: &Manifest,
        options: &ImportOptions,
        schema_mapping: &'a SchemaMapping,
        notes: SharedNotes,
    ) -> Result<Self> {
        let catalog = &schema_mapping.catalog;
        let source_names: Vec<_> = manifest.sequences.iter().map(|sequence| (&sequence.name, None)).collect();
        let matcher = table_mapping::build_table_matcher(manifest, options, schema_mapping.dialect, catalog);
        let target_indexes =
            matcher.match_tables(&source_names, catalog.sequences.iter().map(|sequence| &sequence.name))?;
        let sources = target_indexes
            .into_iter()
            .zip(&manifest.sequences)
            .filter_map(|(index, source)| Some((&catalog.sequences[index?].name, source.state)));
        let mut rules = HashMap::new();
        for (pattern, start) in &options.settings.sequences {
            let names =
                catalog.sequences.iter().chain(&schema_mapping.new_objects.sequences).map(|sequence| &sequence.name);
            let matching: Vec<_> = names.clone().filter(|name| NamePattern::new(pattern).matches(name)).collect();
            if matching.is_empty() {
                bail!(
                    InvalidJobFile,
                    "the job file's sequence `{pattern}` matches nothing{}",
                    format_suggestion(pattern, names.map(|name| &name.name))
                );
            }
            let start = match start {
                SequenceStart::Source(_) => ReseedRule::Source,
                SequenceStart::Value(value) => ReseedRule::Value((*value).into()),
                SequenceStart::Max { max } => parse_column_rule(max, schema_mapping)
                    .with_context_as(ErrorKind::InvalidJobFile, || {
                        format!("the job file's column `{max}` matches nothing")
                    })?,
            };
            rules.extend(matching.into_iter().map(|name| (name, start)));
        }
        Ok(Self {
            source_states: sources.collect(),
            rules,
            includes_unused_sequences: options.table_selection.table.is_empty(),
            catalog: Some(catalog),
            notes,
        })
    }

    /// If `is_reloaded`, the tables contain only the bundle's rows, so a sequence may be rewound unless something else may
    /// have used it.
    pub fn reseed_tables(
        &self,
        target: &mut dyn Target,
        table_mappings: &[&TableMapping],
        is_reloaded: bool,
    ) -> Result<()> {
        let tables: Vec<_> =
            table_mappings.iter().map(|table_mapping| (&table_mapping.table, Some(*table_mapping))).collect();
        apply_requests(target, self.build_requests(&tables, is_reloaded), &self.notes)
            .context("cannot reseed the identity columns and sequences")
    }

    /// Advances the identity columns and sequences of `tables` past their existing values.
    pub fn advance_past_rows(target: &mut dyn Target, catalog: &'a Catalog, tables: &[&'a Table]) -> Result<()> {
        let tables: Vec<_> = tables.iter().map(|&table| (table, None)).collect();
        apply_requests(
            target,
            Self { catalog: Some(catalog), ..Self::default() }.build_requests(&tables, false),
            &SharedNotes::default(),
        )
    }

    fn build_requests(
        &self,
        tables: &[(&'a Table, Option<&TableMapping>)],
        is_reloaded: bool,
    ) -> Vec<ReseedRequest<'a>> {
        let is_fully_reloaded = |table_mapping: Option<&TableMapping>| {
            is_reloaded && table_mapping.is_some_and(|table_mapping| table_mapping.rules.filter.is_none())
        };
        let reloaded_tables: HashSet<_> = tables
            .iter()
            .filter(|(_, table_mapping)| is_fully_reloaded(*table_mapping))
            .map(|(table, _)| &table.name)
            .collect();
        let untouched = UntouchedTables::new(self.catalog, &reloaded_tables);
        let mut requests = Vec::new();
        let mut requests_by_sequence: HashMap<&QualifiedName, Vec<ReseedRequest>> = HashMap::new();
        for &(table, table_mapping) in tables {
            for (column, identity) in
                table.columns.iter().filter_map(|column| Some((column, column.identity.as_ref()?)))
            {
                let source = table_mapping.and_then(|table_mapping| {
                    table_mapping
                        .find_source_column(&column.name)
                        .filter(|source| !table_mapping.entry.masks.contains_key(&source.name))
                });
                let requested_value = source
                    .and_then(|source| source.identity.as_ref())
                    .and_then(|source| get_compatible_next_value(source.sequence_state, identity.sequence_state));
                let shared_sequence =
                    identity.sequence.as_ref().filter(|sequence| untouched.may_use_sequence(sequence));
                let request = ReseedRequest {
                    sequence_ref: SequenceRef::Identity(table, column),
                    target_state: identity.sequence_state,
                    requested_value,
                    columns: Vec::from_iter(column.logical_type.is_exact_number().then_some((table, column))),
                    is_exact: requested_value.is_some() && is_fully_reloaded(table_mapping),
                    may_rewind: is_fully_reloaded(table_mapping) && shared_sequence.is_none(),
                    kept_sequence: shared_sequence.filter(|_| is_fully_reloaded(table_mapping)),
                };
                match identity.sequence.as_ref().filter(|_| identity.kind == IdentityKind::Sequence) {
                    Some(sequence) => requests_by_sequence.entry(sequence).or_default().push(request),
                    None => requests.push(request),
                }
            }
        }
        let loaded_tables: HashSet<_> = tables.iter().map(|(table, _)| &table.name).collect();
        for sequence in self.catalog.iter().flat_map(|catalog| &catalog.sequences) {
            let users = requests_by_sequence.remove(&sequence.name).unwrap_or_default();
            let target_state = sequence.state;
            let source_value = self
                .source_states
                .get(&sequence.name)
                .and_then(|&source| get_compatible_next_value(source, target_state));
            let requested_value = find_furthest_value(
                target_state,
                users.iter().filter_map(|user| user.requested_value).chain(source_value),
            );
            let rule = self.rules.get(&sequence.name);
            let are_users_reloaded = is_reloaded && sequence.used_by.iter().all(|user| reloaded_tables.contains(user));
            // Functions, triggers and applications can use a sequence undetected, and store its values in any table.
            let is_provably_safe = !sequence.used_by.is_empty() && untouched.table_count == 0;
            let may_rewind = are_users_reloaded && (is_provably_safe || rule.is_some());
            let columns = users.iter().flat_map(|user| user.columns.clone()).collect();
            let is_exact = requested_value.is_some() && are_users_reloaded && users.iter().all(|user| user.is_exact);
            let kept_sequence = is_reloaded.then_some(&sequence.name);
            let sequence_ref = SequenceRef::Sequence(sequence);
            let request = ReseedRequest {
                sequence_ref,
                target_state,
                requested_value,
                columns,
                is_exact,
                may_rewind,
                kept_sequence,
            };
            let is_affected = sequence.used_by.iter().any(|user| loaded_tables.contains(user))
                || sequence.used_by.is_empty() && self.includes_unused_sequences && source_value.is_some();
            requests.extend(match rule {
                Some(&ReseedRule::Value(value)) => Some(ReseedRequest {
                    requested_value: Some(value),
                    is_exact: true,
                    may_rewind: is_reloaded,
                    ..request
                }),
                Some(&ReseedRule::AfterColumnMax(table, column)) => Some(ReseedRequest {
                    requested_value: None,
                    columns: vec![(table, column)],
                    is_exact: false,
                    may_rewind: is_reloaded,
                    ..request
                }),
                Some(ReseedRule::Source) | None => is_affected.then_some(request),
            });
        }
        requests
    }
}

/// The tables that keep some of their rows.
#[derive(Default)]
struct UntouchedTables<'a> {
    table_count: usize,
    /// The sequences that their column defaults use.
    sequences: HashSet<&'a QualifiedName>,
    has_procedural_code: bool,
}

impl<'a> UntouchedTables<'a> {
    fn new(catalog: Option<&'a Catalog>, reloaded_tables: &HashSet<&QualifiedName>) -> Self {
        let Some(catalog) = catalog else { return Self::default() };
        let tables: Vec<_> = catalog.tables.iter().filter(|table| !reloaded_tables.contains(&table.name)).collect();
        let columns = tables.iter().flat_map(|table| &table.columns);
        Self {
            table_count: tables.len(),
            sequences: columns.filter_map(|column| column.identity.as_ref()?.sequence.as_ref()).collect(),
            has_procedural_code: catalog
                .unexported_objects
                .iter()
                .any(|object| ["routine", "trigger", "rule"].contains(&object.kind.as_str())),
        }
    }

    /// Whether these tables may contain values of `sequence`, which backs another table's identity column.
    fn may_use_sequence(&self, sequence: &QualifiedName) -> bool {
        self.table_count > 0 && (self.has_procedural_code || self.sequences.contains(sequence))
    }
}

fn parse_column_rule<'a>(text: &str, schema_mapping: &'a SchemaMapping) -> Option<ReseedRule<'a>> {
    let (table, column) = text.rsplit_once('.')?;
    let mut tables = schema_mapping
        .catalog
        .tables
        .iter()
        .chain(schema_mapping.table_mappings.iter().map(|table_mapping| &table_mapping.table));
    let table = tables.find(|candidate| NamePattern::new(table).matches(&candidate.name))?;
    Some(ReseedRule::AfterColumnMax(
        table,
        table.columns.iter().find(|candidate| candidate.name.eq_ignore_ascii_case(column))?,
    ))
}

/// The source's next value, if the target's sequence has the same direction and the value is within its range.
fn get_compatible_next_value(source: SequenceState, target_state: SequenceState) -> Option<i128> {
    let step = i128::from(target_state.increment.unsigned_abs());
    let in_range = |next: &i128| {
        target_state.min.is_none_or(|min| *next >= min.saturating_sub(step))
            && target_state.max.is_none_or(|max| *next <= max.saturating_add(step))
    };
    if source.increment.signum() != target_state.increment.signum() {
        return None;
    }
    source.next.filter(in_range)
}

fn find_furthest_value(sequence_state: SequenceState, values: impl Iterator<Item = i128>) -> Option<i128> {
    if sequence_state.increment < 0 { values.min() } else { values.max() }
}

struct ReseedDecision {
    /// `None` leaves the sequence unchanged.
    next_value: Option<i128>,
    note: Option<String>,
}

/// `used_values` has the furthest value in each scanned column of `request`.
fn decide_reseed(request: &ReseedRequest, used_values: impl Iterator<Item = i128>) -> ReseedDecision {
    let state = request.target_state;
    let may_restart = request.may_rewind || request.kept_sequence.is_some();
    let start_value = (!request.is_exact && may_restart).then_some(state.start);
    let values_after_rows = used_values.map(|last| last.saturating_add(state.increment.into()));
    let first_safe_value =
        find_furthest_value(state, values_after_rows.chain(request.requested_value).chain(start_value));
    if request.may_rewind {
        return ReseedDecision { next_value: first_safe_value, note: None };
    }
    let next_value = find_furthest_value(state, first_safe_value.into_iter().chain(state.next));
    let mut note = None;
    if let Some((sequence, first_safe_value)) = request.kept_sequence.zip(first_safe_value)
        && (next_value != Some(first_safe_value) || state.next.is_none())
    {
        let current = state.next.map_or("its value, which this role cannot read,".to_owned(), |next| next.to_string());
        note = Some(format!(
            "sequence {sequence} was kept at {current} instead of restarting at {first_safe_value}, because something outside \
             the import may use it"
        ));
    }
    // If the current value cannot be read, any new value could rewind the sequence.
    let is_advanced = state.next.is_some() && next_value != state.next;
    ReseedDecision { next_value: next_value.filter(|_| is_advanced), note }
}

fn apply_requests(target: &mut dyn Target, requests: Vec<ReseedRequest>, notes: &SharedNotes) -> Result<()> {
    let count_scanned_columns = |request: &ReseedRequest| if request.is_exact { 0 } else { request.columns.len() };
    let queries = requests.iter().flat_map(|request| {
        request.columns[..count_scanned_columns(request)].iter().map(move |column| (request.target_state, column))
    });
    let queries = queries.map(|(target_state, (table, column))| {
        let aggregate = if target_state.increment < 0 { "MIN" } else { "MAX" };
        format!(
            "SELECT {aggregate}({}) FROM {}",
            target.dialect().quote_identifier(&column.name),
            target.build_from_item(table)
        )
    });
    let queries: Vec<_> = queries.collect();
    let mut aggregate_values = verification::query_scalars(target, &queries)?.into_iter();
    let mut statements = Vec::new();
    for request in &requests {
        let used_values = aggregate_values
            .by_ref()
            .take(count_scanned_columns(request))
            .flatten()
            .filter_map(|text| text.trim().split('.').next()?.parse::<i128>().ok());
        let decision = decide_reseed(request, used_values);
        if let Some(note) = decision.note {
            notes.add(note);
        }
        if let Some(next_value) = decision.next_value {
            statements.extend(target.build_reseed_sql(request.sequence_ref, next_value)?);
        }
    }
    target.execute_all(&statements)
}

//! Preflight checks: finds the rows that a target would reject, before the target is modified.

mod bisection;
mod client_key_check;
mod constraints;
mod definitions;
mod descendants;
mod key_set;
mod masks;
mod orphans;
pub mod recheck;
mod source_proof;
mod temp_table;
mod trial_load;
mod trial_scope;
mod unique;
pub mod values;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
pub use bisection::isolate_rejected_rows;
pub use definitions::{find_definition_changes, has_same_columns};
pub use temp_table::list_referenced_columns;

use super::{Importer, OrphanPolicy, row_reader::MappedRowReader, schema_mapping::SchemaMapping};
use crate::{
    engine::Target,
    error::{Diagnostic, ErrorKind},
    mapping::ColumnMapping,
    runtime::format_count,
    schema::{ForeignKeyGraph, Table},
};

pub const REJECT_HINT: &str = "correct the rows, or skip them with --rejects and --max-rejects";
const MAX_SAMPLE_COUNT: usize = 3;

/// The rows of one table that violate the same rule.
pub struct Violation {
    pub code: ErrorKind,
    /// The table's index in the table mappings; `None` for a table that is not loaded.
    pub mapping_index: Option<usize>,
    /// `None` unless the values of one column are the cause.
    pub column: Option<String>,
    /// Describes the violation, beginning with the table's name.
    pub description: String,
    pub row_count: u64,
    /// All row numbers if the rows may be rejected; otherwise only the first `SAMPLES`.
    pub row_numbers: Vec<u64>,
    pub hint: String,
}

/// The result of the preflight checks.
#[derive(Default)]
pub struct PreflightResult {
    pub problems: Vec<Diagnostic>,
    pub notes: Vec<String>,
    /// For each table mapping, the rejected row numbers, each with its index in `reasons`.
    pub rejected_rows: Vec<BTreeMap<u64, usize>>,
    pub reasons: Vec<String>,
    /// The number of rejected rows that count against `--max-rejects`.
    pub rejected_count: u64,
    /// The edges of the foreign key graph that were validated on the client.
    pub prevalidated_edges: BTreeSet<usize>,
    /// The edges that will have orphans.
    pub violated_edges: BTreeSet<usize>,
    /// The edges that cannot be checked before the load, because the target supplies some of their values.
    pub unchecked_edges: BTreeSet<usize>,
    /// Why only a single transaction can protect the old rows.
    pub transaction_reason: Option<String>,
    /// The checks that read rows which other sessions can change.
    pub recheck_queries: Vec<RecheckQuery>,
    /// The temp tables of key columns that `recheck_queries` read, by table mapping index.
    temp_tables: BTreeMap<usize, Table>,
}

/// A violation count query that returned 0, to be repeated under the import's locks.
pub struct RecheckQuery {
    pub query: String,
    pub description: String,
}

impl PreflightResult {
    pub fn drop_temp_tables(&mut self, target: &mut dyn Target) -> Result<()> {
        std::mem::take(&mut self.temp_tables).values().try_for_each(|temp_table| target.drop_temp_table(temp_table))
    }
}

pub struct PreflightChecker<'a, 'i> {
    pub importer: &'a mut Importer<'i>,
    pub schema_mapping: &'a SchemaMapping<'a>,
    pub result: PreflightResult,
    /// The indexes of the tables that have a problem.
    failed_tables: BTreeSet<usize>,
    /// The indexes of the tables whose tests failed with an error that only a trial load can attribute to rows.
    unverified_tables: BTreeSet<usize>,
}

/// `transaction_reason` is set if the import is already known to need a single transaction.
pub fn run_preflight_checks(
    importer: &mut Importer,
    schema_mapping: &SchemaMapping,
    graph: &ForeignKeyGraph,
    transaction_reason: Option<String>,
) -> Result<PreflightResult> {
    let rejected_rows = vec![BTreeMap::new(); schema_mapping.table_mappings.len()];
    let preflight_result = PreflightResult { rejected_rows, transaction_reason, ..PreflightResult::default() };
    if importer.options.settings.rows_unknown {
        return Ok(preflight_result);
    }
    let mut checker = PreflightChecker {
        importer,
        schema_mapping,
        result: preflight_result,
        failed_tables: BTreeSet::new(),
        unverified_tables: BTreeSet::new(),
    };
    let result = checker.run_checks(graph);
    if result.is_err() || checker.result.recheck_queries.is_empty() {
        result.and(checker.importer.connection.get().and_then(|target| checker.result.drop_temp_tables(target)))?;
    }
    Ok(checker.result)
}

impl PreflightChecker<'_, '_> {
    fn run_checks(&mut self, graph: &ForeignKeyGraph) -> Result<()> {
        let table_mappings = &self.schema_mapping.table_mappings;
        let max_rejects = self.importer.options.settings.max_rejects;
        for violation in
            values::find_cast_errors(self.importer.context, self.importer.part_reader, table_mappings, max_rejects)?
        {
            self.handle_violation(violation)?;
        }
        let tables_with_supplied_keys = orphans::list_tables_with_supplied_keys(self.schema_mapping, graph);
        for mapping_index in (0..table_mappings.len()).filter(|&index| table_mappings[index].entry.row_count > 0) {
            self.check_constraints(mapping_index)?;
            self.run_trial_load(mapping_index, tables_with_supplied_keys.contains(&mapping_index))?;
        }
        self.check_orphans(graph)
    }

    /// Whether an error during the load would occur after the deletion of the old rows has committed.
    fn risks_data_loss(&self) -> bool {
        self.importer.get_load_policy().commits_delete_before_load() && self.result.transaction_reason.is_none()
    }

    fn require_transaction(&mut self, reason_index: String) {
        self.result.transaction_reason.get_or_insert(reason_index);
    }

    fn list_rejected_rows(&self, mapping_index: usize) -> BTreeSet<u64> {
        self.result.rejected_rows[mapping_index].keys().copied().collect()
    }

    /// Rejects the rows if `--max-rejects` allows that many, and otherwise records a problem.
    fn handle_violation(&mut self, violation: Violation) -> Result<()> {
        let max_rejects = self.importer.options.settings.max_rejects;
        let is_already_rejected = |row: &&u64| {
            violation
                .mapping_index
                .is_some_and(|mapping_index| self.result.rejected_rows[mapping_index].contains_key(row))
        };
        let rejected_count = self.result.rejected_count + violation.row_count
            - violation.row_numbers.iter().filter(is_already_rejected).count() as u64;
        if violation.mapping_index.is_some() && rejected_count <= max_rejects {
            self.result.rejected_count = rejected_count;
            return self.reject_rows(violation);
        }
        self.failed_tables.extend(violation.mapping_index);
        let limit_remark =
            if max_rejects > 0 { format!(" (more than --max-rejects {max_rejects})") } else { String::new() };
        let message = format!("{}{limit_remark}", self.describe_violation(&violation)?);
        let exceeds_max_rejects = max_rejects > 0 && violation.mapping_index.is_some();
        let code = if exceeds_max_rejects { ErrorKind::LimitExceeded } else { violation.code };
        self.result.problems.push(Diagnostic {
            hint: Some(violation.hint),
            column: violation.column,
            table: violation
                .mapping_index
                .map(|mapping_index| self.schema_mapping.table_mappings[mapping_index].table.name.to_string()),
            ..Diagnostic::new(code, message)
        });
        Ok(())
    }

    fn reject_rows(&mut self, violation: Violation) -> Result<()> {
        self.result.notes.push(format!("rejected: {}", self.describe_violation(&violation)?));
        let reason_index = self.result.reasons.len();
        for mapping_index in violation.mapping_index.iter() {
            violation
                .row_numbers
                .iter()
                .for_each(|&row| _ = self.result.rejected_rows[*mapping_index].entry(row).or_insert(reason_index));
        }
        self.result.reasons.push(violation.description);
        Ok(())
    }

    fn describe_violation(&self, violation: &Violation) -> Result<String> {
        describe_violation(self.importer.part_reader, &self.schema_mapping.table_mappings, violation)
    }

    /// Whether `--orphans skip` is set.
    fn skips_orphans(&self) -> bool {
        self.importer.options.settings.orphans == OrphanPolicy::Skip
    }
}

/// Describes the violation, its row count, and the keys of its first rows.
pub fn describe_violation(
    part_reader: &super::part_cache::SharedPartReader,
    table_mappings: &[super::table_mapping::TableMapping],
    violation: &Violation,
) -> Result<String> {
    let summary = format!("{} in {}", violation.description, format_count(violation.row_count, "row"));
    let Some(table_mapping) = violation.mapping_index.map(|mapping_index| &table_mappings[mapping_index]) else {
        return Ok(summary);
    };
    let entry = table_mapping.entry;
    let sample_rows = &violation.row_numbers[..violation.row_numbers.len().min(MAX_SAMPLE_COUNT)];
    let key = if table_mapping.rules.key.is_empty() { &entry.key } else { &table_mapping.rules.key };
    let mut column_indexes: Vec<_> = key.iter().filter_map(|name| entry.table.find_column_index(name)).collect();
    if column_indexes.is_empty() {
        column_indexes = table_mapping.mapping.list_source_indexes().into_iter().take(MAX_SAMPLE_COUNT).collect();
    }
    let columns = column_indexes
        .iter()
        .map(|&from| crate::mapping::columns::MappedColumn { source_index: from, target_index: 0, conversion: None })
        .collect();
    let mapping = ColumnMapping { columns, ..ColumnMapping::default() };
    let no_rejected_rows = BTreeSet::new();
    let reader = MappedRowReader { part_reader, table_mapping, mapping: &mapping, rejected_rows: &no_rejected_rows };
    let mut samples = Vec::new();
    super::row_reader::visit_rows(&reader, &sample_rows.iter().copied().collect(), |_, batch, row| {
        let fields = column_indexes
            .iter()
            .zip(batch.iter_row(row))
            .map(|(&column_index, value)| format!("{}={}", entry.columns()[column_index].name, value.format_excerpt()));
        samples.push(format!("({})", fields.collect::<Vec<_>>().join(", ")));
        Ok(())
    })?;
    Ok(format!(
        "{summary}: {}{}",
        samples.join(", "),
        if violation.row_count > samples.len() as u64 { ", …" } else { "" }
    ))
}

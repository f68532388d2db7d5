//! Plans a bulk load: which objects to disable, whether to use one transaction, and the load order. A plan is a pure
//! function of the catalogs, the options and the facts that the caller has read from the target.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{load_order, preview::build_preview, target_facts::TargetFacts};
use crate::{
    engine::{DdlScript, DdlStep, LoadPreparationPlan, LoadPreparationRequest, SuspendedForeignKey, TableLoadSpec},
    error::{Diagnostic, diagnostic},
    import::{
        ImportPreview, ImportRecord, TriggerMode,
        journal::records::{ImportRun, TableRecord},
        load_policy::LoadPolicy,
        preflight::PreflightResult,
        schema_mapping::SchemaMapping,
    },
    schema::{ForeignKey, ForeignKeyEdge, ForeignKeyGraph, QualifiedName},
};

/// With fewer rows, maintaining an index costs less than dropping and rebuilding it.
const MIN_REBUILD_ROW_COUNT: u64 = 10_000;

/// The hint for when triggers fire and the import cannot run in one transaction.
const TRIGGER_HINT: &str = "correct the problems below, or use --triggers disable, \
    or empty the tables yourself and use --mode insert --triggers fire";

pub struct BulkLoadPlan<'a> {
    pub schema_mapping: SchemaMapping<'a>,
    /// For each of the run's tables, its index in the table mappings.
    pub load_order: Vec<usize>,
    pub run: ImportRun,
    /// The objects to disable before the load and restore after it.
    pub steps: Vec<DdlStep>,
    pub ddl_script: DdlScript,
    pub preflight_result: PreflightResult,
    /// Whether the load runs in one transaction: for `--atomic`, or because nothing else protects the old rows.
    pub is_atomic: bool,
    /// Includes every problem found during planning.
    pub preview: ImportPreview,
}

/// A foreign key's table and name.
type KeyName = (QualifiedName, String);

/// The decisions that come before the engine's DDL for the load.
pub struct PlanDraft<'a> {
    policy: LoadPolicy<'a>,
    schema_mapping: SchemaMapping<'a>,
    expected_record: ImportRecord,
    facts: TargetFacts,
    preflight_result: PreflightResult,
    is_atomic: bool,
    /// The tables whose checks may read other tables.
    dependent_tables: BTreeSet<usize>,
    /// The foreign keys that should be valid after the load.
    valid_keys: BTreeSet<KeyName>,
    /// The foreign keys that an earlier import left unvalidated.
    previous_keys_to_revalidate: BTreeSet<KeyName>,
}

/// Removes the tables that `last_import` finished from the load, and keeps their records.
pub fn skip_loaded_tables(
    schema_mapping: &mut SchemaMapping,
    expected_record: &mut ImportRecord,
    last_import: &ImportRecord,
) {
    expected_record.tables = last_import.tables.clone();
    expected_record.fingerprints = last_import.fingerprints.clone();
    expected_record.row_filters = last_import.row_filters.clone();
    schema_mapping.table_mappings.retain(|table_mapping| {
        let name = table_mapping.table.name.to_string();
        let Some(loaded) = last_import.tables.get(&name).filter(|_| !table_mapping.is_new) else { return true };
        let digest_remark =
            if loaded.digest == table_mapping.entry.digest { "" } else { ", though this bundle has other rows for it" };
        schema_mapping.notes.push(format!("{name} is skipped as loaded{digest_remark}"));
        false
    });
}

/// Treats the foreign keys that an earlier import left unvalidated as valid, so that this one checks them.
pub fn mark_keys_to_revalidate(schema_mapping: &mut SchemaMapping, expected_record: &ImportRecord) {
    for_each_foreign_key(schema_mapping, |name, key| {
        key.unvalidated &= !expected_record.keys_to_revalidate.contains(name)
    });
}

impl<'a> PlanDraft<'a> {
    pub fn new(
        policy: LoadPolicy<'a>,
        mut schema_mapping: SchemaMapping<'a>,
        mut expected_record: ImportRecord,
        facts: TargetFacts,
        preflight_result: PreflightResult,
    ) -> Self {
        let edges = schema_mapping.build_foreign_key_graph(policy.deletes_existing_rows()).edges;
        let is_valid = |edge: &&ForeignKeyEdge| !edge.key.unvalidated;
        let violated_edges = preflight_result.violated_edges.iter().map(|&edge_index| &edges[edge_index]);
        let violated_keys: BTreeSet<_> = violated_edges.filter(is_valid).map(get_key_name).collect();
        let valid_keys: BTreeSet<_> = edges.iter().filter(is_valid).map(get_key_name).collect();
        let previous_keys_to_revalidate = std::mem::take(&mut expected_record.keys_to_revalidate);
        expected_record.keys_to_revalidate = &(&previous_keys_to_revalidate - &valid_keys) | &violated_keys;
        for_each_foreign_key(&mut schema_mapping, |name, key| key.unvalidated |= violated_keys.contains(name));
        for (table_mapping, rejected_rows) in schema_mapping.table_mappings.iter().zip(&preflight_result.rejected_rows)
        {
            let name = table_mapping.table.name.to_string();
            let row_count = table_mapping.entry.row_count - rejected_rows.len() as u64;
            if let Some(filter) = &table_mapping.rules.filter {
                expected_record.row_filters.insert(name.clone(), filter.clone());
            }
            expected_record
                .tables
                .insert(name, TableRecord { row_count, ..TableRecord::from_entry(table_mapping.entry) });
        }
        Self {
            is_atomic: policy.settings.atomic || preflight_result.transaction_reason.is_some(),
            dependent_tables: load_order::list_dependent_tables(policy, &schema_mapping),
            valid_keys: &valid_keys | &previous_keys_to_revalidate,
            policy,
            schema_mapping,
            expected_record,
            facts,
            preflight_result,
            previous_keys_to_revalidate,
        }
    }

    /// Describes the load to the engine, which answers with the DDL that `finish` takes.
    pub fn build_preparation_request(&self) -> LoadPreparationRequest<'_> {
        let graph = self.build_graph();
        let table_mappings =
            graph.order.iter().map(|&mapping_index| &self.schema_mapping.table_mappings[mapping_index]);
        let tables = table_mappings.filter(|table_mapping| !table_mapping.is_new).map(|table_mapping| TableLoadSpec {
            table: &table_mapping.table,
            row_count: table_mapping.entry.row_count,
            has_rows_to_delete: self.policy.deletes_existing_rows(),
            row_filter: table_mapping.rules.filter.as_deref(),
            rebuild_indexes: table_mapping.entry.row_count >= MIN_REBUILD_ROW_COUNT
                && table_mapping.rules.filter.is_none(),
        });
        let foreign_keys = self.list_suspended_edges(&graph).into_iter().map(|edge_index| SuspendedForeignKey {
            table: graph.edges[edge_index].table,
            key: graph.edges[edge_index].key,
            is_prevalidated: self.preflight_result.prevalidated_edges.contains(&edge_index),
            blocks_load: self.is_blocking_edge(&graph, edge_index),
        });
        LoadPreparationRequest {
            catalog: &self.schema_mapping.catalog,
            tables: tables.collect(),
            foreign_keys: foreign_keys.collect(),
            rebuild: self.policy.settings.rebuilds_constraints(),
            fire_triggers: self.policy.settings.triggers == Some(TriggerMode::Fire),
            atomic: self.is_atomic,
        }
    }

    /// `started` is the time to record in the journal.
    pub fn finish(mut self, preparation_plan: LoadPreparationPlan, started: String) -> Result<BulkLoadPlan<'a>> {
        let problems = self.collect_problems(preparation_plan.problems);
        let mut ddl_script = self.schema_mapping.generate_ddl()?;
        self.schema_mapping.notes.append(&mut ddl_script.omitted_objects);
        let graph = self.build_graph();
        let suspended_edges = self.list_suspended_edges(&graph);
        let (mut tables, planned_tables) = load_order::order_tables(
            self.policy,
            &self.schema_mapping,
            &graph,
            &suspended_edges,
            &preparation_plan.single_stream,
            self.is_atomic,
        );
        let dependent_flags = graph.order.iter().map(|index| self.dependent_tables.contains(index));
        load_order::add_function_dependencies(&mut tables, dependent_flags);
        for table in &mut tables {
            table.mutually_exclusive = preparation_plan.mutually_exclusive.contains(&table.name);
        }
        let unchecked_edges = self.preflight_result.unchecked_edges.iter().map(|&edge_index| &graph.edges[edge_index]);
        let unchecked_keys = unchecked_edges.map(get_key_name).collect();
        let load_order = graph.order;
        let omitted_row_count: u64 = self.preflight_result.rejected_rows.iter().map(|rows| rows.len() as u64).sum();
        let run = ImportRun {
            started,
            expected_record: self.expected_record,
            tables,
            valid_keys: self.valid_keys,
            unchecked_keys,
            skipped_count: omitted_row_count.saturating_sub(self.preflight_result.rejected_count),
            session_sql: preparation_plan.session_sql,
            reset_sql: preparation_plan.reset_sql,
            delete_sql: preparation_plan.delete_sql,
        };
        let preview = ImportPreview {
            load_order: planned_tables,
            problems,
            ..build_preview(self.policy, &self.schema_mapping, &preparation_plan.steps, self.is_atomic)
        };
        Ok(BulkLoadPlan {
            schema_mapping: self.schema_mapping,
            load_order,
            run,
            steps: preparation_plan.steps,
            ddl_script,
            preflight_result: self.preflight_result,
            is_atomic: self.is_atomic,
            preview,
        })
    }

    fn build_graph(&self) -> ForeignKeyGraph<'_> {
        let mut graph = self.schema_mapping.build_foreign_key_graph(self.policy.deletes_existing_rows());
        graph.postpone_tables(&self.dependent_tables);
        graph
    }

    /// The foreign keys to disable for the load. Those of new tables are created after it.
    fn list_suspended_edges(&self, graph: &ForeignKeyGraph) -> BTreeSet<usize> {
        let is_suspended = |&edge_index: &usize| {
            let edge = &graph.edges[edge_index];
            let is_new = edge.child_index.is_some_and(|child| self.schema_mapping.table_mappings[child].is_new);
            !is_new
                && (self.policy.settings.rebuilds_constraints()
                    || self.is_blocking_edge(graph, edge_index)
                    || self.previous_keys_to_revalidate.contains(&get_key_name(edge)))
        };
        (0..graph.edges.len()).filter(is_suspended).collect()
    }

    /// Whether the foreign key, if enforced, would fail the load even with parents first, or affect rows that must stay.
    fn is_blocking_edge(&self, graph: &ForeignKeyGraph, edge_index: usize) -> bool {
        let edge = &graph.edges[edge_index];
        let checks_keys_per_statement =
            self.policy.dialect.get_capabilities().checks_keys_after_load && self.policy.settings.max_rejects == 0;
        let loads_in_one_statement = edge.child_index == edge.parent_index && checks_keys_per_statement;
        let child_keeps_rows =
            edge.child_index.is_none_or(|child| self.schema_mapping.table_mappings[child].rules.filter.is_some());
        graph.cycle_edges.contains(&edge_index) && !loads_in_one_statement
            || self.policy.deletes_existing_rows() && edge.parent_index.is_some() && child_keeps_rows
            || self.preflight_result.violated_edges.contains(&edge_index)
    }

    /// Also explains a single transaction that the user did not ask for: in a note, or as the cause of `engine_problems`.
    fn collect_problems(&mut self, mut engine_problems: Vec<Diagnostic>) -> Vec<Diagnostic> {
        let mut problems = std::mem::take(&mut self.schema_mapping.problems);
        problems.extend(self.facts.list_problems());
        problems.append(&mut self.preflight_result.problems);
        let creates_tables = self.schema_mapping.table_mappings.iter().any(|table_mapping| table_mapping.is_new);
        if self.is_atomic && creates_tables && !self.policy.dialect.get_capabilities().transactional_ddl {
            let problem = diagnostic!(
                Unsupported, "--atomic cannot create tables on this engine, because DDL commits";
                hint = "run `ibb schema` first"
            );
            engine_problems.insert(0, problem);
        }
        if let Some(reason) = &self.preflight_result.transaction_reason {
            let note = format!("only a single transaction, as with --atomic, protects the old rows: {reason}");
            if engine_problems.is_empty() {
                self.preflight_result.notes.push(note);
            } else if self.facts.find_firing_trigger(self.policy).is_some() {
                problems.push(diagnostic!(PreconditionFailed, "{note}"; hint = TRIGGER_HINT));
            } else {
                problems.push(diagnostic!(PreconditionFailed, "{note}"));
            }
        }
        problems.append(&mut engine_problems);
        problems
    }
}

fn get_key_name(edge: &ForeignKeyEdge) -> KeyName {
    (edge.table.name.clone(), edge.key.name.clone())
}

/// Applies `change` to each foreign key, in both the catalog and the table mappings.
fn for_each_foreign_key(schema_mapping: &mut SchemaMapping, change: impl Fn(&KeyName, &mut ForeignKey)) {
    for table in schema_mapping
        .catalog
        .tables
        .iter_mut()
        .chain(schema_mapping.table_mappings.iter_mut().map(|table_mapping| &mut table_mapping.table))
    {
        table.foreign_keys.iter_mut().for_each(|key| change(&(table.name.clone(), key.name.clone()), key));
    }
}

//! Finds orphans: rows whose parent would be missing. Most foreign keys are checked on the client, the rest on the
//! server.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::discriminant,
};

use anyhow::Result;
use bytesize::ByteSize;

use super::{
    MAX_SAMPLE_COUNT, PreflightChecker, RecheckQuery, Violation,
    client_key_check::{ClientKeyChecker, KeyColumns},
    constraints::is_loaded,
    descendants::find_descendants,
    temp_table::{ROW_NUMBER_COLUMN, list_referenced_columns},
};
use crate::{
    engine::{Dialect, clauses},
    error::{ErrorKind, ensure},
    import::{OrphanPolicy, schema_mapping::SchemaMapping, table_mapping::has_default},
    runtime::{self, Context},
    schema::{Column, ForeignKey, ForeignKeyEdge, ForeignKeyGraph, Table},
};

const ORPHAN_HINT: &str = "correct them, or use --orphans leave or --orphans skip";
/// From this generation of orphans under one key on, all their descendants are found in one pass, if memory allows.
const ONE_PASS_FROM_GENERATION: usize = 3;
/// Each generation that is found without that pass scans the tables again.
const MAX_GENERATION_COUNT: usize = 32;
/// Foreign keys between tables with fewer rows than this are checked concurrently, each on one thread.
const SMALL_TABLE_ROW_COUNT: u64 = 100_000;

/// The indexes of the tables for which the target computes a referencing or referenced column of a foreign key.
pub fn list_tables_with_supplied_keys(schema_mapping: &SchemaMapping, graph: &ForeignKeyGraph) -> BTreeSet<usize> {
    let edges = graph.edges.iter().filter(|edge| !edge.key.unvalidated && !has_null_key(schema_mapping, edge));
    let ends = edges.flat_map(|edge| {
        [
            (edge.child_index, list_child_columns(edge, schema_mapping.dialect)),
            (edge.parent_index, edge.key.parent_columns.clone()),
        ]
    });
    ends.filter_map(|(mapping_index, names)| {
        mapping_index.filter(|&index| !is_loaded(&schema_mapping.table_mappings[index], &names))
    })
    .collect()
}

/// Whether a column of the key will be NULL in every row, which satisfies it.
fn has_null_key(schema_mapping: &SchemaMapping, edge: &ForeignKeyEdge) -> bool {
    let child = edge.child_index.map(|child| &schema_mapping.table_mappings[child]);
    let Some(child) = child.filter(|child| child.rules.filter.is_none()) else { return false };
    let is_null = |name: &String| {
        child.find_source_column(name).is_none()
            && child.table.find_column(name).is_some_and(|column| column.is_loadable() && !has_default(column))
    };
    if edge.key.match_full { edge.key.columns.iter().all(is_null) } else { edge.key.columns.iter().any(is_null) }
}

fn list_child_columns(edge: &ForeignKeyEdge, dialect: &dyn Dialect) -> Vec<String> {
    let filtered = edge.key.filter.iter().flat_map(|filter| list_referenced_columns(filter, edge.table, dialect));
    edge.key.columns.iter().cloned().chain(filtered).collect::<BTreeSet<_>>().into_iter().collect()
}

fn describe_orphans(edge: &ForeignKeyEdge) -> String {
    let key = edge.key;
    format!("{} would have orphans under {} ({}) to {}", edge.table.name, key.name, key.columns.join(", "), key.parent)
}

impl<'a> PreflightChecker<'a, '_> {
    pub(super) fn check_orphans(&mut self, graph: &ForeignKeyGraph) -> Result<()> {
        let settings = &self.importer.options.settings;
        let enforces_keys = self.schema_mapping.dialect.get_capabilities().enforces_foreign_keys;
        // If no rows are deleted, skip the check: the enforced foreign key fails the load of the violating table.
        let relies_on_server = !settings.rebuilds_constraints()
            && settings.max_rejects == 0
            && !self.importer.get_load_policy().deletes_existing_rows()
            && settings.orphans == OrphanPolicy::Fail
            && enforces_keys;
        let keeps_keys = enforces_keys
            && (!settings.rebuilds_constraints() || settings.atomic || self.result.transaction_reason.is_some());
        let needs_check = |&candidate_index: &usize| {
            let edge = &graph.edges[candidate_index];
            let is_new = edge.child_index.is_some_and(|child| self.schema_mapping.table_mappings[child].is_new);
            // An unvalidated key still rejects new rows while it is enforced.
            let constrains_rows = !edge.key.unvalidated || keeps_keys && edge.child_index.is_some() && !is_new;
            constrains_rows && (is_new || !relies_on_server || graph.cycle_edges.contains(&candidate_index))
        };
        let edge_indexes: Vec<_> = (0..graph.edges.len()).filter(needs_check).collect();
        self.result.prevalidated_edges = self.validate_keys_on_client(graph, &edge_indexes)?;
        let mut pending: BTreeSet<_> =
            edge_indexes.iter().copied().filter(|index| !self.result.prevalidated_edges.contains(index)).collect();
        let mut generation_counts: BTreeMap<usize, usize> = BTreeMap::new();
        let mut recheck_queries = BTreeMap::new();
        while let Some(edge_index) = pending.pop_first() {
            let orphan_rows = self.check_edge(graph, edge_index, &mut recheck_queries)?;
            if orphan_rows.is_empty() {
                continue;
            }
            let Some(child) = graph.edges[edge_index].child_index else { continue };
            *generation_counts.entry(edge_index).or_default() += 1;
            let mut removed_rows = self.reject_descendants(graph, edge_index, &orphan_rows, &generation_counts)?;
            removed_rows.entry(child).or_default().extend(orphan_rows);
            for (mapping_index, rows) in removed_rows {
                self.delete_rows(&self.result.temp_tables[&mapping_index].clone(), &rows)?;
                // The rejected rows may themselves be parents.
                pending.extend(
                    edge_indexes.iter().filter(|&&index| graph.edges[index].parent_index == Some(mapping_index)),
                );
            }
        }
        self.result.recheck_queries = recheck_queries.into_values().collect();
        Ok(())
    }

    /// Rejects the descendants of `orphan_rows` under the foreign keys that had several generations of orphans, and so
    /// form a cycle. Returns the row numbers by table mapping index.
    fn reject_descendants(
        &mut self,
        graph: &ForeignKeyGraph,
        edge_index: usize,
        orphan_rows: &[u64],
        generation_counts: &BTreeMap<usize, usize>,
    ) -> Result<BTreeMap<usize, Vec<u64>>> {
        let mut removed_rows: BTreeMap<usize, Vec<u64>> = BTreeMap::new();
        let edge = &graph.edges[edge_index];
        let generation_count = generation_counts[&edge_index];
        let Some(child) = edge.child_index else { return Ok(removed_rows) };
        if generation_count < ONE_PASS_FROM_GENERATION {
            return Ok(removed_rows);
        }
        let cycle: Vec<_> =
            generation_counts.iter().filter(|(_, row_count)| **row_count > 1).map(|(index, _)| *index).collect();
        let required_bytes: u64 = cycle.iter().map(|&index| self.estimate_reference_bytes(&graph.edges[index])).sum();
        if required_bytes > self.importer.context.memory.total_bytes() as u64 {
            ensure!(
                generation_count < MAX_GENERATION_COUNT,
                LimitExceeded,
                "{} for more than {MAX_GENERATION_COUNT} generations; following them needs {} of --memory for each target",
                describe_orphans(edge),
                ByteSize(required_bytes)
            );
            return Ok(removed_rows);
        }
        let references = cycle.iter().map(|&index| self.read_references(index, &graph.edges[index]));
        let references = references.collect::<Result<Vec<_>>>()?;
        for (index, rows) in find_descendants(&references, child, orphan_rows) {
            let edge = &graph.edges[index];
            let row_count = rows.len() as u64;
            let violation = Violation {
                column: None,
                code: ErrorKind::ConstraintViolation,
                mapping_index: edge.child_index,
                description: describe_orphans(edge),
                row_count,
                row_numbers: rows,
                hint: ORPHAN_HINT.to_owned(),
            };
            let rows = self.handle_orphans(index, violation)?;
            if let Some(child) = edge.child_index {
                removed_rows.entry(child).or_default().extend(rows);
            }
        }
        Ok(removed_rows)
    }

    fn build_key_columns(&self, mapping_index: usize, columns: &[String]) -> Option<KeyColumns<'a>> {
        let table_mapping = &self.schema_mapping.table_mappings[mapping_index];
        if table_mapping.rules.filter.is_some() {
            return None;
        }
        let mapping = table_mapping.mapping.select_columns(&table_mapping.table, columns)?;
        Some(KeyColumns { table_mapping, mapping, rejected_rows: self.list_rejected_rows(mapping_index) })
    }

    fn validate_keys_on_client(&self, graph: &ForeignKeyGraph, edge_indexes: &[usize]) -> Result<BTreeSet<usize>> {
        let mut key_groups: BTreeMap<_, (KeyColumns, Vec<usize>, Vec<KeyColumns>)> = BTreeMap::new();
        for &edge_index in edge_indexes {
            let ForeignKeyEdge { key, child_index: child, parent_index: parent, .. } = graph.edges[edge_index];
            let is_provable = !key.match_full && !key.native.contains_key(ForeignKey::SERVER_VALIDATED);
            if !is_provable {
                continue;
            }
            let Some((child, parent)) = child.zip(parent) else { continue };
            let Some((keys, parent_keys)) =
                self.build_key_columns(child, &key.columns).zip(self.build_key_columns(parent, &key.parent_columns))
            else {
                continue;
            };
            let columns = |keys: &KeyColumns| keys.mapping.list_target_columns(&keys.table_mapping.table);
            if columns(&keys).iter().zip(&columns(&parent_keys)).all(has_compatible_equality) {
                let key_group =
                    key_groups.entry((parent, &key.parent_columns)).or_insert((parent_keys, Vec::new(), Vec::new()));
                key_group.1.push(edge_index);
                key_group.2.push(keys);
            }
        }
        let is_small = |(parent, _, children): &(KeyColumns, _, Vec<KeyColumns>)| {
            children.iter().chain([parent]).all(|keys| keys.table_mapping.entry.row_count < SMALL_TABLE_ROW_COUNT)
        };
        let (small, large): (Vec<_>, Vec<_>) = key_groups.into_values().partition(is_small);
        let context = self.importer.context;
        let part_reader = self.importer.part_reader;
        let mut proven = BTreeSet::new();
        for (key_groups, concurrency) in [(small, context.jobs), (large, 1)] {
            let key_checker =
                ClientKeyChecker { context: Context { jobs: context.jobs / concurrency, ..context }, part_reader };
            let results = runtime::map_in_parallel(concurrency, &key_groups, |(parent, _, children)| {
                key_checker.check_parents_exist(parent, children)
            })?;
            let edges = key_groups.iter().flat_map(|(_, edges, _)| edges);
            proven.extend(
                edges.zip(results.concat()).filter(|(_, is_valid)| *is_valid).map(|(edge_index, _)| edge_index),
            );
        }
        Ok(proven)
    }

    /// Checks one foreign key on the server, and returns the child table's rows that were rejected for it.
    fn check_edge(
        &mut self,
        graph: &ForeignKeyGraph,
        edge_index: usize,
        recheck_queries: &mut BTreeMap<usize, RecheckQuery>,
    ) -> Result<Vec<u64>> {
        let edge = &graph.edges[edge_index];
        let dialect = self.schema_mapping.dialect;
        let row = dialect.quote_identifier(ROW_NUMBER_COLUMN);
        self.result.prevalidated_edges.remove(&edge_index);
        let Some(parent_table) = edge.parent_table else { return Ok(Vec::new()) };
        if has_null_key(self.schema_mapping, edge) {
            return Ok(Vec::new());
        }
        let child_columns = list_child_columns(edge, dialect);
        if edge.key.native.contains_key(ForeignKey::SERVER_VALIDATED)
            || !self.has_values(edge.child_index, &child_columns)
            || !self.has_values(edge.parent_index, &edge.key.parent_columns)
        {
            self.result.unchecked_edges.insert(edge_index);
            let has_old_rows = edge.child_index.is_none_or(|child| !self.schema_mapping.table_mappings[child].is_new);
            if has_old_rows && self.risks_data_loss() && self.failed_tables.is_empty() {
                self.require_transaction(format!(
                    "only the server can validate {} on {}",
                    edge.key.name, edge.table.name
                ));
            }
            return Ok(Vec::new());
        }
        let children = self.build_future_rows(graph, edge.child_index, edge.table, &child_columns)?;
        let parents = self.build_future_rows(graph, edge.parent_index, parent_table, &edge.key.parent_columns)?;
        let filter = edge.key.filter.as_ref().map_or_default(|filter| format!(" AND ({filter})"));
        let from_clause =
            format!("{children} c WHERE {}{filter}", clauses::build_orphan_predicate(dialect, edge.key, &parents));
        let description = describe_orphans(edge);
        let keeps_rows = |mapping_index: Option<usize>| {
            mapping_index.is_none_or(|index| self.schema_mapping.table_mappings[index].rules.filter.is_some())
        };
        let keeps_children = keeps_rows(edge.child_index);
        let keeps_parents = keeps_rows(edge.parent_index);
        let mut orphan_rows = Vec::new();
        if let Some(child) = edge.child_index {
            let new_orphans = format!("{from_clause} AND c.{row} >= 0");
            if let Some(violation) = self.find_violation(
                child,
                &new_orphans,
                ErrorKind::ConstraintViolation,
                description.clone(),
                ORPHAN_HINT,
                self.skips_orphans(),
            )? {
                if edge.key.unvalidated && self.importer.options.settings.rebuilds_constraints() {
                    self.result.violated_edges.insert(edge_index);
                } else {
                    orphan_rows = self.handle_orphans(edge_index, violation)?;
                }
            }
        }
        if keeps_children && !edge.key.unvalidated {
            let existing_orphans =
                edge.child_index.map_or(from_clause.clone(), |_| format!("{from_clause} AND c.{row} < 0"));
            if let Some(violation) = self.find_existing_orphans(edge, &existing_orphans, &description)? {
                self.handle_orphans(edge_index, violation)?;
            }
        }
        let must_hold = !edge.key.unvalidated && !self.result.violated_edges.contains(&edge_index);
        if (keeps_children || keeps_parents) && must_hold && self.risks_data_loss() {
            let query = format!("SELECT {} FROM {from_clause}", dialect.get_count_expression());
            recheck_queries.insert(edge_index, RecheckQuery { query, description });
        }
        Ok(orphan_rows)
    }

    /// Applies `--orphans`, and returns the row numbers that were rejected.
    fn handle_orphans(&mut self, edge_index: usize, violation: Violation) -> Result<Vec<u64>> {
        let mapping_index = violation.mapping_index;
        let mut rows = violation.row_numbers.clone();
        match self.importer.options.settings.orphans {
            OrphanPolicy::Leave => {
                self.result
                    .notes
                    .push(format!("{}. The key is left unvalidated", self.describe_violation(&violation)?));
                self.result.violated_edges.insert(edge_index);
            }
            OrphanPolicy::Skip if violation.mapping_index.is_some() => self.reject_rows(violation)?,
            _ => self.handle_violation(violation)?,
        }
        rows.retain(|row| mapping_index.is_some_and(|index| self.result.rejected_rows[index].contains_key(row)));
        Ok(rows)
    }

    /// Whether the future values of these columns are known: from the target, the bundle or a trial load.
    fn has_values(&self, mapping_index: Option<usize>, names: &[String]) -> bool {
        mapping_index.is_none_or(|index| {
            let temp_table = self.result.temp_tables.get(&index);
            is_loaded(&self.schema_mapping.table_mappings[index], names)
                || temp_table.is_some_and(|temp_table| names.iter().all(|name| temp_table.find_column(name).is_some()))
        })
    }

    /// Builds a `FROM` item for the rows that `table` will contain after the import.
    fn build_future_rows(
        &mut self,
        graph: &ForeignKeyGraph,
        mapping_index: Option<usize>,
        table: &Table,
        columns: &[String],
    ) -> Result<String> {
        let Some(mapping_index) = mapping_index else {
            return Ok(self.importer.connection.get()?.build_from_item(table));
        };
        if !self.result.temp_tables.contains_key(&mapping_index) {
            let temp_table = self.load_temp_table(mapping_index, &self.list_key_columns(graph, mapping_index))?;
            self.index_referenced_columns(graph, mapping_index, &temp_table)?;
            self.result.temp_tables.insert(mapping_index, temp_table);
        }
        let temp_table = self.schema_mapping.dialect.quote_name(&self.result.temp_tables[&mapping_index].name);
        self.build_future_rows_sql(mapping_index, &temp_table, columns)
    }

    /// An engine that runs `NOT EXISTS` once for each child would otherwise scan the parents each time.
    fn index_referenced_columns(
        &mut self,
        graph: &ForeignKeyGraph,
        mapping_index: usize,
        temp_table: &Table,
    ) -> Result<()> {
        let dialect = self.schema_mapping.dialect;
        let edges = graph
            .edges
            .iter()
            .filter(|edge| edge.parent_index == Some(mapping_index) && dialect.get_capabilities().lacks_semi_join);
        let keys: BTreeSet<_> = edges.map(|edge| &edge.key.parent_columns).collect();
        let keys = keys.into_iter().filter(|names| names.iter().all(|name| temp_table.find_column(name).is_some()));
        for (key_index, names) in keys.enumerate() {
            self.importer.connection.get()?.execute(&format!(
                "CREATE INDEX {} ON {} ({})",
                dialect.quote_identifier(&format!("{}_{key_index}", temp_table.name.name)),
                dialect.quote_name(&temp_table.name),
                clauses::quote_names(dialect, names)
            ))?;
        }
        Ok(())
    }

    /// Finds orphans among the existing rows that the import keeps.
    fn find_existing_orphans(
        &mut self,
        edge: &ForeignKeyEdge,
        from_clause: &str,
        description: &str,
    ) -> Result<Option<Violation>> {
        let dialect = self.schema_mapping.dialect;
        let target = self.importer.connection.get()?;
        let row_count = target.query_count(&format!("SELECT {} FROM {from_clause}", dialect.get_count_expression()))?;
        if row_count == 0 {
            return Ok(None);
        }
        let columns = clauses::quote_names(dialect, &edge.key.columns);
        let samples = target.query(&dialect.apply_row_limit(
            &format!("SELECT DISTINCT {columns} FROM {from_clause} ORDER BY {columns}"),
            MAX_SAMPLE_COUNT,
        ))?;
        let samples =
            samples.into_iter().map(|row| format!("({})", row.into_iter().flatten().collect::<Vec<_>>().join(", ")));
        Ok(Some(Violation {
            column: None,
            code: ErrorKind::ConstraintViolation,
            mapping_index: None,
            description: format!("{description}, with missing parent keys {},", samples.collect::<Vec<_>>().join(", ")),
            row_count,
            row_numbers: Vec::new(),
            hint:
                "these rows are not in the bundle and are never modified: import that table too, or use --orphans leave"
                    .to_owned(),
        }))
    }

    /// The loaded columns that the table's incoming and outgoing foreign keys use.
    fn list_key_columns(&self, graph: &ForeignKeyGraph, mapping_index: usize) -> BTreeSet<String> {
        let referencing_columns = graph
            .edges
            .iter()
            .filter(|edge| edge.child_index == Some(mapping_index))
            .flat_map(|edge| list_child_columns(edge, self.schema_mapping.dialect));
        let referenced_columns = graph
            .edges
            .iter()
            .filter(|edge| edge.parent_index == Some(mapping_index))
            .flat_map(|edge| edge.key.parent_columns.clone());
        referencing_columns
            .chain(referenced_columns)
            .filter(|name| self.schema_mapping.table_mappings[mapping_index].find_source_column(name).is_some())
            .collect()
    }
}

/// Whether values of the two columns with equal hashes also compare equal on the server.
fn has_compatible_equality((child, parent): (&Column, &Column)) -> bool {
    let child = child.logical_type;
    let parent = parent.logical_type;
    child.is_exact_number() && parent.is_exact_number()
        || discriminant(&child) == discriminant(&parent) && child.is_padded() == parent.is_padded()
}

//! Maps each of the bundle's tables to a target table: an existing one, or one to create.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, Result};

use super::{
    ImportMode, ImportOptions, MissingTablePolicy, OrphanPolicy,
    ddl::SchemaTranslator,
    table_mapping::{TableMapping, build_table_filter, build_table_matcher, has_default, resolve_rules},
};
use crate::{
    bundle::{BundleKind, Manifest},
    engine::{DdlScript, Dialect, SchemaModel},
    error::{Classify, Diagnostic, Error, ErrorKind, diagnostic},
    mapping::{ColumnMapping, MappingSource, TableAssigner, TableAssignment},
    runtime::format_count,
    schema::{Catalog, ForeignKeyGraph, RowIdWrite, Table, format_suggestion, graph},
    sql::SqlValidator,
};

/// Each suggestion scans all names, so only the first problems get one.
const MAX_SUGGESTIONS: usize = 20;

pub struct SchemaMapping<'a> {
    pub dialect: &'static dyn Dialect,
    pub is_same_engine: bool,
    /// The target's existing objects.
    pub catalog: Catalog,
    /// In the bundle's order.
    pub table_mappings: Vec<TableMapping<'a>>,
    /// The sequences and types to create. New tables are in `table_mappings`.
    pub new_objects: Catalog,
    pub validator: SqlValidator,
    pub problems: Vec<Diagnostic>,
    /// Differences that do not stop the import.
    pub differences: Vec<String>,
    /// Notes on objects and values that are not imported.
    pub notes: Vec<String>,
    row_id_write: RowIdWrite,
}

fn choose_row_id_write(manifest: &Manifest, options: &ImportOptions) -> RowIdWrite {
    let may_omit_rows = options.settings.max_rejects > 0 || options.settings.orphans == OrphanPolicy::Skip;
    match options.settings.mode() {
        ImportMode::Append | ImportMode::History => RowIdWrite::Merge,
        _ if manifest.kind == BundleKind::Delta => RowIdWrite::Delta,
        ImportMode::Sync => RowIdWrite::Sync,
        _ if may_omit_rows => RowIdWrite::PartialLoad,
        _ => RowIdWrite::Load,
    }
}

impl<'a> SchemaMapping<'a> {
    pub fn new(
        manifest: &'a Manifest,
        options: &ImportOptions,
        dialect: &'static dyn Dialect,
        catalog: Catalog,
    ) -> Result<Self> {
        let is_selected = build_table_filter(manifest, options)?;
        let rules = resolve_rules(manifest, options)?;
        let matcher = build_table_matcher(manifest, options, dialect, &catalog);
        let schemas_for_creation = options.settings.create.then_some(catalog.schemas.as_slice());
        let assigner = TableAssigner { matcher: &matcher, target_dialect: dialect, schemas_for_creation };
        let target_names: Vec<_> = catalog.tables.iter().map(|table| &table.name).collect();
        let TableAssignment { target_indexes, conflicts: mut problems } =
            assigner.assign_tables(manifest, &rules, &is_selected, &target_names)?;
        let is_same_engine = manifest.origin.engine == dialect.name();
        let validator = SqlValidator::new(dialect, options.settings.trust_expressions);
        let mut translator = SchemaTranslator::new(manifest, dialect, &catalog, &matcher, &validator);
        let mut table_mappings = Vec::new();
        let mut notes = Vec::new();
        let mut unselected_tables = HashMap::new();
        for ((entry, rules), target_index) in manifest.tables.iter().zip(rules).zip(target_indexes) {
            let name = &entry.table.name;
            if !is_selected(name) {
                unselected_tables.insert(name, target_index.map(|index| (&catalog.tables[index], rules)));
                continue;
            }
            let has_columns = entry.columns().iter().any(|column| !rules.is_skipped(column) && !column.is_row_id());
            let table = match target_index {
                Some(table_index) => catalog.tables[table_index].clone(),
                None if !has_columns && !dialect.get_capabilities().supports_tables_without_columns => {
                    let row_count = format_count(entry.row_count, "empty row");
                    notes.push(format!(
                        "not created: table {name} ({row_count}): it has no columns, and {} requires at least one",
                        dialect.name()
                    ));
                    continue;
                }
                None if options.settings.create => {
                    translator.translate_table(entry, &rules).with_context(|| format!("table {name}"))?
                }
                None if options.settings.missing_tables == MissingTablePolicy::Skip => {
                    notes.push(format!("{name} is skipped: the target has no such table"));
                    continue;
                }
                None => {
                    let names = catalog.tables.iter().map(|table| &table.name.name);
                    let name_suggestion = if problems.len() < MAX_SUGGESTIONS {
                        format_suggestion(&name.name, names)
                    } else {
                        String::new()
                    };
                    problems.push(diagnostic!(
                        SchemaMismatch, "the target has no table {name}";
                        hint = format!("use --create or --missing-tables skip{name_suggestion}"); table = name
                    ));
                    continue;
                }
            };
            table_mappings.push(TableMapping {
                entry,
                table,
                rules,
                mapping: ColumnMapping::default(),
                is_new: target_index.is_none(),
            });
        }
        let mut new_objects = Catalog::default();
        if options.settings.create {
            new_objects =
                translator.finish(&mut table_mappings, &unselected_tables, options.table_selection.table.is_empty())?;
            notes.append(&mut translator.omitted_objects);
        }
        let row_id_write = choose_row_id_write(manifest, options);
        for table_mapping in table_mappings.iter_mut() {
            let write = table_mapping.get_row_id_write(row_id_write);
            let has_row_id =
                if table_mapping.is_new { is_same_engine } else { table_mapping.table.has_implicit_row_id() };
            let loss = write.explain_loss(&table_mapping.entry.table, has_row_id);
            notes.extend(
                loss.map(|reason| format!("the row ids of {} are not kept: {reason}", table_mapping.table.name)),
            );
            if !table_mapping.is_new {
                write.expose_row_id(&table_mapping.entry.table, &mut table_mapping.table);
            }
        }
        let differences = Vec::new();
        let mut schema_mapping = Self {
            dialect,
            is_same_engine,
            catalog,
            table_mappings,
            new_objects,
            validator,
            problems,
            differences,
            notes,
            row_id_write,
        };
        schema_mapping.map_columns()?;
        schema_mapping.compare_columns();
        Ok(schema_mapping)
    }

    pub fn map_columns(&mut self) -> Result<()> {
        for table_mapping in &mut self.table_mappings {
            let side = MappingSource {
                table: &table_mapping.entry.table,
                statistics: Some(&table_mapping.entry.statistics),
                is_same_engine: self.is_same_engine,
            };
            table_mapping.mapping = ColumnMapping::new(
                side,
                &table_mapping.table,
                &table_mapping.rules,
                self.dialect.get_capabilities().max_identifier_length,
            )
            .with_context(|| format!("table {}", table_mapping.entry.table.name))?;
        }
        Ok(())
    }

    fn compare_columns(&mut self) {
        for TableMapping { entry, table, mapping, is_new, .. } in &self.table_mappings {
            let name = &table.name;
            for column in mapping.unmapped_source_columns.iter().map(|&index| &entry.columns()[index].name) {
                let candidates = mapping.unmapped_target_columns.iter().map(|&index| &table.columns[index].name);
                let name_suggestion = if self.problems.len() < MAX_SUGGESTIONS {
                    format_suggestion(column, candidates)
                } else {
                    String::new()
                };
                self.problems.push(diagnostic!(
                    SchemaMismatch, "{name} has no column {column}";
                    hint = format!("map it with `columns` or list it in `skip_columns` in the job file{name_suggestion}");
                    table = name; column = column
                ));
            }
            for column in mapping.unmapped_target_columns.iter().map(|&index| &table.columns[index]) {
                if column.nullable || has_default(column) || entry.row_count == 0 {
                    self.differences
                        .push(format!("{name}.{} is not in the bundle, and takes its default", column.name));
                } else {
                    self.problems.push(diagnostic!(
                        SchemaMismatch, "{name}.{} needs a value, and the bundle has no such column", column.name;
                        table = name; column = column.name
                    ));
                }
            }
            for column in mapping.computed_columns.iter().map(|&index| &entry.columns()[index].name) {
                self.notes
                    .push(format!("{name}.{column} is computed by the target, so the bundle's values are not loaded"));
            }
            if *is_new {
                continue;
            }
            for mapped in &mapping.columns {
                let source_column = &entry.columns()[mapped.source_index];
                let target_column = &table.columns[mapped.target_index];
                if source_column.logical_type != target_column.logical_type {
                    let source_type = source_column.format_type_name();
                    let target_type = target_column.format_type_name();
                    self.differences.push(format!(
                        "{name}.{} is {target_type}, and {source_type} in the bundle",
                        target_column.name
                    ));
                }
            }
        }
    }

    /// The enabled foreign keys of the loaded tables, whose indexes are those of `table_mappings`. With
    /// `includes_outside_children`, also the keys that reference them from other tables.
    pub fn build_foreign_key_graph(&self, includes_outside_children: bool) -> ForeignKeyGraph<'_> {
        let tables: Vec<_> = self.table_mappings.iter().map(|table_mapping| &table_mapping.table).collect();
        let names: HashSet<_> = tables.iter().map(|table| &table.name).collect();
        let outside_tables: Vec<_> = self.catalog.tables.iter().filter(|table| !names.contains(&table.name)).collect();
        let mut edges = graph::list_edges(&tables, &outside_tables);
        edges.retain(|edge| {
            !edge.key.disabled
                && (edge.child_index.is_some() || includes_outside_children && edge.parent_index.is_some())
        });
        ForeignKeyGraph::from_edges(tables.len(), edges)
    }

    /// Generates the DDL for all new objects.
    pub fn generate_ddl(&self) -> Result<DdlScript> {
        let tables = self
            .table_mappings
            .iter()
            .filter(|table_mapping| table_mapping.is_new)
            .map(|table_mapping| table_mapping.table.clone())
            .collect();
        let mut ddl_script = self.dialect.generate_ddl(
            &Catalog { tables, ..self.new_objects.clone() },
            &self.catalog,
            &self.validator,
        )?;
        ddl_script.omitted_objects.iter_mut().for_each(|item| item.insert_str(0, "not created: "));
        Ok(ddl_script)
    }

    /// Replaces the definitions of the new tables with those in `catalog`, which was read after their creation.
    pub fn refresh_new_tables(&mut self, catalog: Catalog) -> Result<()> {
        let tables: HashMap<_, _> = catalog.tables.iter().map(|table| (&table.name, table)).collect();
        for table_mapping in self.table_mappings.iter_mut().filter(|table_mapping| table_mapping.is_new) {
            let created_table = tables
                .get(&table_mapping.table.name)
                .with_context_as(ErrorKind::NotFound, || format!("{} was not created", table_mapping.table.name))?;
            table_mapping.table = Table::clone(created_table);
            table_mapping
                .get_row_id_write(self.row_id_write)
                .expose_row_id(&table_mapping.entry.table, &mut table_mapping.table);
        }
        self.catalog = catalog;
        self.map_columns()
    }
}

/// Returns the statements that `--create` would run in an empty database, and notes on the omitted objects.
pub fn generate_schema_script(
    manifest: &Manifest,
    options: &ImportOptions,
    dialect: &'static dyn Dialect,
) -> Result<(Vec<String>, Vec<String>)> {
    let engine_default_schema = dialect.get_capabilities().default_schema.map(str::to_owned);
    let mut default_schema = engine_default_schema.clone();
    if dialect.get_capabilities().schema_model == SchemaModel::PerUser {
        default_schema = options.settings.into_schema.first().cloned();
    }
    let empty_catalog =
        Catalog { schemas: Vec::from_iter(engine_default_schema), default_schema, ..Catalog::default() };
    let schema_mapping = SchemaMapping::new(manifest, options, dialect, empty_catalog)?;
    if let Some(error) = schema_mapping.problems.iter().cloned().map(Error::from).reduce(Error::merge) {
        return Err(error.into());
    }
    let mut ddl_script = schema_mapping.generate_ddl()?;
    ddl_script.steps.sort_by_key(|step| step.phase);
    ddl_script.statements.extend(ddl_script.steps.into_iter().flat_map(|step| step.restore_sql));
    Ok((ddl_script.statements, [schema_mapping.notes, ddl_script.omitted_objects].concat()))
}

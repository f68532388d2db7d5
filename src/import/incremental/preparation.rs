//! The steps before any row is modified: table mapping, preflight checks and `--create`.

use std::collections::{HashMap, HashSet};

use anyhow::{Context as _, Result};

use super::{
    history::{self, HistoryColumnIndexes, HistoryRunLog, schema},
    target_table::TargetTable,
};
use crate::{
    bundle::{BundleKind, Manifest},
    diff::keys,
    engine::DdlScript,
    error::{Diagnostic, TableContext, diagnostic, fail_on_problems},
    import::{ImportMode, Importer, preflight, schema_mapping::SchemaMapping},
    schema::{IdentityKind, QualifiedName},
};

pub struct PreparedImport<'a> {
    pub schema_mapping: SchemaMapping<'a>,
    /// One for each table mapping in mode history; otherwise empty.
    pub history_columns: Vec<HistoryColumnIndexes>,
    pub created_tables: HashSet<QualifiedName>,
    /// The statements that add the keys and indexes of new tables after they are loaded.
    pub constraint_statements: Vec<String>,
}

impl<'a> PreparedImport<'a> {
    /// `history_manifest` and `run_log` are `Some` in mode history.
    pub fn new<'i: 'a>(
        importer: &mut Importer<'i>,
        history_manifest: Option<&'a Manifest>,
        run_log: Option<&HistoryRunLog>,
    ) -> Result<Self> {
        let (mut prepared, DdlScript { mut statements, mut steps, omitted_objects }) =
            Self::map_tables(importer, history_manifest)?;
        importer.report.notes = [std::mem::take(&mut prepared.schema_mapping.notes), omitted_objects].concat();
        fail_on_problems(&prepared.schema_mapping.problems)?;
        fail_on_problems(&prepared.find_problems(importer)?)?;
        if importer.options.settings.dry_run {
            return Ok(prepared);
        }
        steps.sort_by_key(|step| step.phase);
        let mut constraint_statements: Vec<_> = steps.into_iter().flat_map(|step| step.restore_sql).collect();
        // Outside the transaction, which is rolled back if the import must be planned again.
        importer.journal.create(importer.connection.get()?)?;
        if prepared.schema_mapping.dialect.get_capabilities().transactional_ddl {
            importer.connection.begin_outer_transaction()?;
        } else {
            statements.append(&mut constraint_statements);
        }
        let target = importer.connection.get()?;
        if let Some(run_log) = run_log {
            target
                .execute_all(&run_log.build_create_statements(target, &prepared.schema_mapping.catalog)?)
                .context("cannot create _ibb_history")?;
        }
        if statements.is_empty() {
            return Ok(prepared);
        }
        target.execute_all(&statements).context("cannot create the tables")?;
        let created_tables: HashSet<_> = prepared
            .schema_mapping
            .table_mappings
            .iter()
            .filter(|table_mapping| table_mapping.is_new)
            .map(|table_mapping| table_mapping.table.name.clone())
            .collect();
        let current = Self::map_tables(importer, history_manifest)?.0;
        // Another session's DDL may have committed since the checks.
        let existing_tables = prepared
            .schema_mapping
            .table_mappings
            .iter()
            .filter(|table_mapping| !table_mapping.is_new)
            .map(|table_mapping| &table_mapping.table.name)
            .collect();
        if !preflight::find_definition_changes(
            &prepared.schema_mapping.catalog,
            &current.schema_mapping.catalog,
            &existing_tables,
        )
        .is_empty()
        {
            fail_on_problems(&current.schema_mapping.problems)?;
            fail_on_problems(&current.find_problems(importer)?)?;
        }
        Ok(Self { created_tables, constraint_statements, ..current })
    }

    fn map_tables<'i: 'a>(
        importer: &mut Importer<'i>,
        history_manifest: Option<&'a Manifest>,
    ) -> Result<(Self, DdlScript)> {
        let manifest = importer.manifest();
        let options = importer.options;
        let dialect = importer.connection.database.dialect();
        let mut catalog = importer.connection.get()?.read_catalog()?;
        let add_column_statements = history_manifest
            .map(|history_manifest| schema::add_columns(history_manifest, options, dialect, &mut catalog))
            .transpose()?;
        let mut schema_mapping = SchemaMapping::new(history_manifest.unwrap_or(manifest), options, dialect, catalog)?;
        for table_mapping in schema_mapping
            .table_mappings
            .iter_mut()
            .filter(|table_mapping| table_mapping.is_new && !dialect.get_capabilities().can_override_identity)
        {
            let identities = table_mapping.table.columns.iter_mut().filter_map(|column| column.identity.as_mut());
            for identity in identities.filter(|identity| identity.kind == IdentityKind::Always) {
                identity.kind = IdentityKind::ByDefault;
                schema_mapping.notes.push(format!(
                    "the identity of {} is BY DEFAULT, so that rows can be added",
                    table_mapping.table.name
                ));
            }
        }
        let mut ddl_script =
            if options.settings.create { schema_mapping.generate_ddl()? } else { DdlScript::default() };
        ddl_script.statements.extend(add_column_statements.into_iter().flatten());
        let mut history_columns = Vec::new();
        if history_manifest.is_some() {
            for table_mapping in &mut schema_mapping.table_mappings {
                history_columns.push(schema::restore_bundle_entry(
                    table_mapping,
                    manifest,
                    &options.settings.changes.history,
                )?);
            }
        }
        Ok((
            Self { schema_mapping, history_columns, created_tables: HashSet::new(), constraint_statements: Vec::new() },
            ddl_script,
        ))
    }

    pub fn build_target_tables<'i: 'a>(&'a self, importer: &Importer<'i>) -> Result<Vec<TargetTable<'a>>> {
        let mut referenced_keys: HashMap<_, Vec<_>> = HashMap::new();
        if importer.options.settings.mode() == ImportMode::Sync && importer.manifest().kind == BundleKind::Full {
            for key in self.schema_mapping.catalog.tables.iter().flat_map(|table| &table.foreign_keys) {
                referenced_keys.entry(&key.parent).or_default().push(&key.parent_columns);
            }
        }
        let mut target_tables = Vec::new();
        for (table_index, table_mapping) in self.schema_mapping.table_mappings.iter().enumerate() {
            let mut target_table =
                TargetTable::new(importer.part_reader.bundle, table_mapping, importer.context.cancellation)
                    .with_context(|| TableContext(table_mapping.table.name.to_string()))?;
            let is_current = |history_columns: &HistoryColumnIndexes| {
                history::build_current_version_filter(
                    self.schema_mapping.dialect,
                    &table_mapping.table.columns[history_columns.valid_to],
                )
            };
            target_table.current_version_filter = self.history_columns.get(table_index).map(is_current).transpose()?;
            for columns in referenced_keys.get(&table_mapping.table.name).into_iter().flatten() {
                target_table.use_referenced_key(columns);
            }
            target_tables.push(target_table);
        }
        Ok(target_tables)
    }

    fn find_problems(&self, importer: &Importer) -> Result<Vec<Diagnostic>> {
        let context = importer.context;
        let table_mappings = &self.schema_mapping.table_mappings;
        let mut problems = Vec::new();
        for violation in preflight::values::find_cast_errors(context, importer.part_reader, table_mappings, 0)? {
            let description = preflight::describe_violation(importer.part_reader, table_mappings, &violation)?;
            let table = violation.mapping_index.map(|index| table_mappings[index].table.name.to_string());
            problems.push(Diagnostic {
                hint: Some(violation.hint),
                column: violation.column,
                table,
                ..Diagnostic::new(violation.code, description)
            });
        }
        for target_table in self.build_target_tables(importer)? {
            let entry = target_table.table_mapping.entry;
            let name = &entry.table.name;
            let removes_rows = importer.options.settings.mode() != ImportMode::Append;
            if removes_rows
                && target_table.table_mapping.rules.filter.is_none()
                && let Some(filter) = &entry.filter
            {
                let hint = format!(
                    "set the target's row filter in the job file: [import.tables.{:?}] where = \"…\"",
                    name.to_string()
                );
                problems.push(diagnostic!(
    InvalidJobFile, "{name} was exported with a filter ({filter}), so the bundle does not cover all its rows";
    hint = hint; table = name
));
            }
            if let Some(duplicates) = keys::find_bundle_duplicates(
                context,
                &target_table.bundle_rows,
                &target_table.get_projection().select_columns(&target_table.key),
            )? {
                problems.push(diagnostic!(
                    UniqueViolation, "the bundle's {name} has {duplicates}";
                    hint = "give a unique `key` in the job file"; table = name
                ));
            }
        }
        problems.extend(importer.build_reseeder(&self.schema_mapping).err().map(|error| Diagnostic::from(&error)));
        Ok(problems)
    }
}

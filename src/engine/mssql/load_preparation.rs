//! Plans how to disable foreign keys, indexes and triggers for a SQL Server load, and how to restore them.
//!
//! Foreign keys are dropped, because even a disabled one blocks TRUNCATE. Non-unique indexes are disabled, which keeps
//! their definitions. Unique and clustered indexes, indexed views and ordinary checks stay enabled, and the load
//! maintains them.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;

use super::{
    Connection, DIALECT, catalog,
    catalog_keys::IndexStorage,
    connect::IMPORT_APPLICATION_NAME,
    ddl_keys::build_foreign_key_step,
    hidden_definitions::list_hidden_expressions,
    identity,
    indexed_views::{self, IndexedViews},
    privileges::LoginPrivileges,
    properties,
    system_views::{GroupedRows, SystemViewQuery, SystemViewRow, SystemViews},
    table_names,
    temporal::SystemTimePeriod,
};
use crate::{
    engine::{DdlPhase, DdlStep, LoadPreparationPlan, LoadPreparationRequest, SuspendedForeignKey, TableLoadSpec},
    error::{Classify, ErrorKind, diagnostic},
    schema::{CheckConstraint, QualifiedName, is_reserved_name},
    sql::calls_user_function,
};

const QUERIES: [SystemViewQuery; 9] = [
    table_names::TABLES,
    table_names::CASED_TABLE_NAMES,
    catalog::INDEXES,
    catalog::PARTITIONS,
    catalog::STATISTICS,
    catalog::FOREIGN_KEYS,
    ("triggers", "", "* FROM sys.triggers WHERE is_disabled = 0 AND is_ms_shipped = 0 ORDER BY name"),
    (
        "properties",
        "",
        "major_id, name, CAST(value AS nvarchar(4000)) AS value, SQL_VARIANT_PROPERTY(value, 'BaseType') AS base_type
        FROM sys.extended_properties WHERE class = 1 AND major_id IN (SELECT object_id FROM sys.foreign_keys)",
    ),
    indexed_views::QUERY,
];

/// Flags in `sys.tables` that prevent TRUNCATE.
const TRUNCATE_BLOCKING_FLAGS: [&str; 6] =
    ["is_replicated", "is_published", "is_merge_published", "is_tracked_by_cdc", "is_memory_optimized", "is_node"];

struct LoadPreparationPlanner<'a> {
    request: &'a LoadPreparationRequest<'a>,
    indexed_views: IndexedViews<'a>,
    privileges: LoginPrivileges,
    tables: HashMap<QualifiedName, &'a SystemViewRow>,
    indexes: GroupedRows<'a>,
    storage: IndexStorage<'a>,
    triggers: GroupedRows<'a>,
    outgoing_keys: GroupedRows<'a>,
    incoming_keys: GroupedRows<'a>,
    properties: GroupedRows<'a>,
    /// The ids of the foreign keys that are dropped.
    dropped_key_ids: HashSet<&'a str>,
    supports_index_maintenance: bool,
    preparation_plan: LoadPreparationPlan,
}

pub fn plan_load_preparation(
    connection: &mut Connection,
    request: &LoadPreparationRequest,
) -> Result<LoadPreparationPlan> {
    let views = SystemViews::read(connection, &QUERIES)?;
    let mut planner = LoadPreparationPlanner {
        request,
        indexed_views: IndexedViews::new(&views),
        privileges: LoginPrivileges::read(connection)?,
        tables: table_names::list_user_tables(&views).into_iter().collect(),
        indexes: views.group_by("indexes", "object_id"),
        storage: IndexStorage::new(&views),
        triggers: views.group_by("triggers", "parent_id"),
        outgoing_keys: views.group_by("foreign_keys", "parent_object_id"),
        incoming_keys: views.group_by("foreign_keys", "referenced_object_id"),
        properties: views.group_by("properties", "major_id"),
        dropped_key_ids: HashSet::new(),
        supports_index_maintenance: connection.supports_index_maintenance,
        preparation_plan: LoadPreparationPlan::default(),
    };
    let mut suspended_key =
        request.foreign_keys.iter().filter(|suspended_key| suspended_key.blocks_load || !request.atomic);
    suspended_key.try_for_each(|suspended_key| planner.plan_foreign_key(suspended_key))?;
    request.tables.iter().try_for_each(|load_spec| planner.plan_table(load_spec))?;
    planner.plan_system_versioning()?;
    planner.check_alterations()?;
    planner.plan_write_blocks();
    planner.plan_concurrency()?;
    request
        .tables
        .iter()
        .rev()
        .filter(|load_spec| load_spec.has_rows_to_delete)
        .try_for_each(|load_spec| planner.plan_row_deletion(load_spec))?;

    let is_loaded = |table: &QualifiedName| request.tables.iter().any(|load_spec| load_spec.table.name == *table);
    for sequence in request.catalog.sequences.iter().filter(|sequence| sequence.used_by.iter().any(is_loaded)) {
        planner.require_privilege("ALTER", &sequence.name);
    }
    for table in request.tables.iter().map(|load_spec| load_spec.table).filter(|table| identity::supports_reseed(table))
    {
        planner.preparation_plan.problems.extend(planner.privileges.check_reseed_privilege(connection, &table.name)?);
    }
    let in_memory =
        request.tables.iter().find(|load_spec| load_spec.table.native.contains_key(properties::MEMORY_OPTIMIZED));
    if let Some(load_spec) = in_memory
        && !connection.query_database_properties()?.is_true("is_memory_optimized_elevate_to_snapshot_on")
    {
        planner.preparation_plan.problems.push(diagnostic!(
            PreconditionFailed, "{} is memory-optimized", load_spec.table.name;
            hint = "ALTER DATABASE CURRENT SET MEMORY_OPTIMIZED_ELEVATE_TO_SNAPSHOT ON";
            table = load_spec.table.name
        ));
    }
    let mut unique_messages = HashSet::new();
    planner.preparation_plan.problems.retain(|problem| unique_messages.insert(problem.to_string()));
    Ok(planner.preparation_plan)
}

impl<'a> LoadPreparationPlanner<'a> {
    fn get_table_row(&self, table: &QualifiedName) -> Result<&'a SystemViewRow> {
        self.tables
            .get(table)
            .copied()
            .with_context_as(ErrorKind::ConcurrentChange, || format!("{table} has just been dropped"))
    }

    fn require_privilege(&mut self, privilege: &str, object: &QualifiedName) {
        self.preparation_plan.problems.extend(self.privileges.check_privilege(privilege, object));
    }

    fn plan_foreign_key(&mut self, suspended_key: &SuspendedForeignKey) -> Result<()> {
        let table = &suspended_key.table.name;
        let key = suspended_key.key;
        let key_row =
            self.outgoing_keys.filter_group(self.get_table_row(table)?.get_text("object_id"), "name", &key.name).next();
        let id = key_row
            .with_context_as(ErrorKind::ConcurrentChange, || format!("{} has just been dropped", key.name))?
            .get_text("object_id");
        let mut step = build_foreign_key_step(table, key);
        match self
            .properties
            .iter_group(id)
            .map(|property| build_extended_property_sql(table, &key.name, property))
            .collect::<Option<Vec<_>>>()
        {
            Some(properties) => {
                step.disable_sql.push(format!(
                    "ALTER TABLE {} DROP CONSTRAINT {}",
                    DIALECT.quote_name(table),
                    DIALECT.quote_identifier(&key.name)
                ));
                step.restore_sql.extend_from_slice(&properties);
                step.restore_novalidate_sql.extend(properties);
                self.dropped_key_ids.insert(id);
                self.require_privilege("REFERENCES", &key.parent);
            }
            None if key.disabled => return Ok(()),
            None => step = build_nocheck_step(step, &key.name, key.unvalidated),
        }
        self.preparation_plan.steps.push(step);
        Ok(())
    }

    fn plan_table(&mut self, load_spec: &TableLoadSpec) -> Result<()> {
        let request = self.request;
        let table = &load_spec.table.name;
        let id = self.get_table_row(table)?.get_text("object_id");
        let quoted = DIALECT.quote_name(table);
        ["SELECT", "INSERT"].into_iter().for_each(|privilege| self.require_privilege(privilege, table));
        if identity::has_identity(&load_spec.table.columns) {
            self.require_privilege("ALTER", table);
        }
        // The rows cannot be validated against a hidden constraint before the old ones are removed.
        let hidden = list_hidden_expressions(load_spec.table);
        self.preparation_plan.problems.extend(self.privileges.check_definition_visibility(table, &hidden));
        for trigger in
            self.triggers.iter_group(id).filter(|row| !request.fire_triggers && !is_reserved_name(row.get_text("name")))
        {
            let name = trigger.get_text("name");
            let alter = |action: &str| {
                vec![format!("ALTER TABLE {quoted} {action} TRIGGER {}", DIALECT.quote_identifier(name))]
            };
            self.preparation_plan.steps.push(DdlStep::new(
                DdlPhase::Trigger,
                table,
                format!("trigger {name}"),
                alter("DISABLE"),
                alter("ENABLE"),
            ));
        }
        for check in load_spec.table.checks.iter().filter(|check| request.rebuild && must_suspend_check(check)) {
            // A function may read any table, so the check is restored after all tables are loaded.
            let step = DdlStep::new(DdlPhase::Trigger, table, format!("check {}", check.name), Vec::new(), Vec::new());
            self.preparation_plan.steps.push(build_nocheck_step(step, &check.name, check.unvalidated));
        }
        let may_rebuild = request.rebuild
            && !request.atomic
            && self.supports_index_maintenance
            && !self.get_table_row(table)?.is_true("is_memory_optimized");
        for index in
            self.indexes.iter_group(id).filter(|index| index.is_true("index_id") && !index.is_true("is_disabled"))
        {
            match index.get_integer("type") {
                2 if may_rebuild && load_spec.rebuild_indexes && !index.is_true("is_unique") => {
                    self.preparation_plan.steps.push(self.build_index_rebuild_step(table, index))
                }
                // Before 2016 a nonclustered columnstore makes its table read-only.
                6 if may_rebuild => self.preparation_plan.steps.push(self.build_index_rebuild_step(table, index)),
                _ => {}
            }
        }
        Ok(())
    }

    /// Serializes the loads that would block each other and hit the lock timeout.
    fn plan_concurrency(&mut self) -> Result<()> {
        let write_blocks = self.preparation_plan.steps.iter().filter(|step| step.phase == DdlPhase::WriteBlock);
        let blocked_tables: HashSet<_> = write_blocks.map(|step| step.table.clone()).collect();
        for table in self.request.tables.iter().map(|load_spec| &load_spec.table.name) {
            let row = self.get_table_row(table)?;
            // Concurrent bulk loads are guaranteed compatible table locks only on a heap without indexes, and a load
            // that bypasses a trigger may take a schema lock. A columnstore takes no table lock.
            let is_indexed = self.indexes.iter_group(row.get_text("object_id")).any(|index| index.is_true("index_id"));
            if (is_indexed || blocked_tables.contains(table)) && !self.is_columnstore(row) {
                self.preparation_plan.single_stream.push(table.clone());
            }
            // Maintaining a view locks its rows, and reads its other tables.
            if self.indexed_views.find_view_on(table).is_some() {
                self.preparation_plan.mutually_exclusive.push(table.clone());
            }
        }
        Ok(())
    }

    fn is_columnstore(&self, table: &SystemViewRow) -> bool {
        self.indexes.iter_group(table.get_text("object_id")).any(|index| index.get_integer("type") == 5)
    }

    fn build_index_rebuild_step(&self, table: &QualifiedName, index: &SystemViewRow) -> DdlStep {
        let name = index.get_text("name");
        let alter = |action: &str| {
            vec![format!("ALTER INDEX {} ON {} {action}", DIALECT.quote_identifier(name), DIALECT.quote_name(table))]
        };
        let partitioned = self.storage.list_partitions(index).len() > 1;
        let rebuild = match self.storage.list_rebuild_options(index, partitioned).join(", ").as_str() {
            "" => "REBUILD".to_owned(),
            options => format!("REBUILD {}WITH ({options})", if partitioned { "PARTITION = ALL " } else { "" }),
        };
        DdlStep::new(DdlPhase::Index, table, format!("index {name}"), alter("DISABLE"), alter(&rebuild))
    }

    fn plan_system_versioning(&mut self) -> Result<()> {
        let loaded: HashSet<_> = self.request.tables.iter().map(|load_spec| &load_spec.table.name).collect();
        for table in &self.request.catalog.tables {
            let Some(period) = SystemTimePeriod::from_table(table)? else { continue };
            let versioned_tables = [&table.name].into_iter().chain(&period.history);
            if versioned_tables.clone().any(|table| loaded.contains(table)) {
                versioned_tables.for_each(|table| self.require_privilege("CONTROL", table));
                self.preparation_plan.steps.push(period.build_versioning_step(table)?);
            }
        }
        Ok(())
    }

    fn check_alterations(&mut self) -> Result<()> {
        for table in self.preparation_plan.steps.iter().map(|step| step.table.clone()).collect::<BTreeSet<_>>() {
            self.require_privilege("ALTER", &table);
            if self.get_table_row(&table)?.is_true("is_memory_optimized") {
                self.preparation_plan.problems.push(diagnostic!(
                    Unsupported, "{table} is memory-optimized and cannot be altered in a transaction";
                    hint = "use --constraints keep --triggers fire";
                    table = table
                ));
            }
        }
        Ok(())
    }

    /// Adds a write-blocking trigger to both tables of each foreign key that is dropped or disabled.
    fn plan_write_blocks(&mut self) {
        let keys = self
            .preparation_plan
            .steps
            .iter()
            .filter(|step| step.phase == DdlPhase::ForeignKey && !self.request.atomic);
        let unprotected_tables: BTreeSet<_> =
            keys.flat_map(|step| [Some(step.table.clone()), step.parent.clone()]).flatten().collect();
        for (table, row) in unprotected_tables.iter().filter_map(|table| Some((table, self.tables.get(table)?))) {
            // A table with a clustered columnstore cannot have a trigger.
            if !self.privileges.has_privilege("ALTER", table)
                || row.is_true("is_memory_optimized")
                || self.is_columnstore(row)
            {
                continue;
            }
            let trigger = QualifiedName { name: format!("_ibb_guard_{}", row.get_text("object_id")), ..table.clone() };
            let trigger = DIALECT.quote_name(&trigger);
            let table_name = DIALECT.quote_name(table);
            let create = format!(
                "CREATE TRIGGER {trigger} ON {table_name} AFTER INSERT, UPDATE, DELETE AS IF APP_NAME() NOT LIKE N'%{IMPORT_APPLICATION_NAME}' \
                 BEGIN RAISERROR (N'an ibb import holds this table; see ibb status', 16, 1); ROLLBACK TRANSACTION; END"
            );
            let drop = format!("DROP TRIGGER {trigger}");
            self.preparation_plan.steps.push(DdlStep::new(
                DdlPhase::WriteBlock,
                table,
                format!("guard on {table}"),
                vec![create],
                vec![drop],
            ));
        }
    }

    fn plan_row_deletion(&mut self, load_spec: &TableLoadSpec) -> Result<()> {
        let table = &load_spec.table.name;
        let row = self.get_table_row(table)?;
        let is_referenced = self
            .incoming_keys
            .iter_group(row.get_text("object_id"))
            .any(|key| !self.dropped_key_ids.contains(key.get_text("object_id")));
        let truncates = !self.request.atomic
            && load_spec.row_filter.is_none()
            && self.privileges.has_privilege("ALTER", table)
            && !TRUNCATE_BLOCKING_FLAGS.iter().any(|flag| row.is_true(flag))
            && !is_referenced
            && self.indexed_views.find_view_on(table).is_none();
        let quoted = DIALECT.quote_name(table);
        if truncates {
            self.preparation_plan.delete_sql.push(format!("TRUNCATE TABLE {quoted}"));
        } else {
            self.require_privilege("DELETE", table);
            let where_clause = load_spec.build_where_clause();
            self.preparation_plan.delete_sql.push(format!("DELETE FROM {quoted}{where_clause}"));
        }
        Ok(())
    }
}

/// Existing rows may violate an untrusted check, and a check that calls a function may read rows not yet loaded.
fn must_suspend_check(check: &CheckConstraint) -> bool {
    !check.disabled && (check.unvalidated || calls_user_function(&check.expression, DIALECT))
}

/// Makes `step` disable and re-enable `constraint` instead of dropping it.
fn build_nocheck_step(step: DdlStep, constraint: &str, untrusted: bool) -> DdlStep {
    let table = DIALECT.quote_name(&step.table);
    let name = DIALECT.quote_identifier(constraint);
    let alter = |action: &str| vec![format!("ALTER TABLE {table} {action} CONSTRAINT {name}")];
    let up_unvalidated = alter("WITH NOCHECK CHECK");
    DdlStep {
        disable_sql: alter("NOCHECK"),
        restore_sql: if untrusted { up_unvalidated.clone() } else { alter("WITH CHECK CHECK") },
        restore_novalidate_sql: up_unvalidated,
        ..step
    }
}

/// The SQL that recreates an extended property. `None` unless its value is text, which alone is restored exactly.
fn build_extended_property_sql(table: &QualifiedName, constraint: &str, property: &SystemViewRow) -> Option<String> {
    let base_type = property.get("base_type").filter(|base| matches!(*base, "nvarchar" | "varchar"))?;
    let [name, value, schema, table, constraint] =
        [property.get_text("name"), property.get_text("value"), table.schema.as_deref()?, &table.name, constraint]
            .map(|text| DIALECT.format_text_literal(text));
    let size = if base_type == "varchar" { 7500 } else { 3750 };
    Some(format!(
        "DECLARE @value {base_type}({size}); SET @value = {value}; \
         EXEC sp_addextendedproperty {name}, @value, N'SCHEMA', {schema}, N'TABLE', {table}, N'CONSTRAINT', {constraint}"
    ))
}

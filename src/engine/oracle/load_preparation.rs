//! Plans how to disable foreign keys, triggers and indexes for a load, and how to restore them.
//!
//! Nothing is dropped: constraints and triggers are disabled and indexes marked unusable, so each keeps its name,
//! storage and grants, and each step is idempotent. DDL commits, so an atomic import has no steps.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;

use super::{
    Connection, Oracle, catalog,
    catalog_keys::{REBUILDABLE, REQUIRED_DDL, TYPE, UNVALIDATED, build_alter_constraint_sql},
    connect::IMPORT_CLIENT_INFO,
    dependents,
    dictionary::DictionaryRecord,
    privileges::UserPrivileges,
    properties::{CLUSTERED, HYBRID, INDEX_ORGANIZED, READ_ONLY},
    sequences,
};
use crate::{
    engine::{
        DdlPhase, DdlStep, LoadPreparationPlan, LoadPreparationRequest, SqlSyntax, SuspendedForeignKey, TableLoadSpec,
    },
    error::diagnostic,
    schema::{CheckConstraint, ForeignKey, IdentityKind, QualifiedName, ReferentialAction, Table, is_reserved_name},
};

struct OraclePreparationPlanner<'a> {
    request: &'a LoadPreparationRequest<'a>,
    privileges: UserPrivileges,
    lock_timeout_seconds: u128,
    materialized_view_masters: HashSet<QualifiedName>,
    preparation_plan: LoadPreparationPlan,
}

pub fn plan_load_preparation(
    connection: &mut Connection,
    request: &LoadPreparationRequest,
) -> Result<LoadPreparationPlan> {
    let schemas = connection.format_schema_filter();
    let triggers = connection.query_records(&format!(
        "SELECT owner, trigger_name, table_owner, table_name FROM all_triggers \
         WHERE table_owner {schemas} AND status = 'ENABLED' ORDER BY trigger_name"
    ))?;
    let triggers = triggers.group_by_name("table_owner", "table_name");
    let mut planner = OraclePreparationPlanner {
        request,
        privileges: UserPrivileges::read(connection)?,
        lock_timeout_seconds: connection.get_lock_timeout_seconds(),
        materialized_view_masters: dependents::find_materialized_view_masters(connection)?,
        preparation_plan: LoadPreparationPlan::default(),
    };

    request.foreign_keys.iter().for_each(|suspended_key| planner.disable_foreign_key(suspended_key));
    for load_spec in &request.tables {
        let name = &load_spec.table.name;
        planner.prepare_table(load_spec);
        triggers.get(name).into_iter().flatten().for_each(|&trigger| planner.disable_trigger(name, trigger));
    }
    let references = dependents::check_external_references(connection, &planner.privileges, request)?;
    planner.preparation_plan.problems.extend(references.problems);
    let allows_truncate = planner.probe_hidden_references(&references.unverified_tables);
    planner.add_write_blocks();
    planner.plan_row_deletion(allows_truncate);
    for table in request.tables.iter().map(|load_spec| load_spec.table) {
        planner.privileges.require_lock_privilege(&table.name);
        // Parsing the defaults also finds a sequence that is invisible to this user and could not be reseeded.
        let sequences =
            table.columns.iter().filter_map(|column| catalog::parse_nextval_default(column.default.as_deref()?));
        for sequence in
            sequences.filter(|name| connection.schemas.iter().any(|schema| name.schema.as_ref() == Some(schema)))
        {
            ["SELECT", "ALTER"]
                .iter()
                .for_each(|privilege| planner.privileges.require_object_privilege(privilege, "SEQUENCE", &sequence));
        }
    }
    planner.preparation_plan.problems.extend(planner.privileges.list_problems());
    Ok(planner.preparation_plan)
}

/// Builds a `LOCK TABLE` that times out after `timeout_seconds`. DML alone would wait for a lock indefinitely.
pub fn build_lock_sql(table: &QualifiedName, mode: &str, timeout_seconds: u128) -> String {
    format!("LOCK TABLE {} IN {mode} MODE WAIT {timeout_seconds}", Oracle.quote_name(table))
}

impl<'a> OraclePreparationPlanner<'a> {
    fn is_emptied(&self, table: &QualifiedName) -> bool {
        self.request.tables.iter().any(|load_spec| load_spec.table.name == *table && load_spec.has_rows_to_delete)
    }

    fn report_required_ddl(&mut self, table: &QualifiedName, cause: String, hint: &str) {
        self.preparation_plan.problems.push(diagnostic!(PreconditionFailed, "{cause}, and --atomic rules out the DDL to change that"; hint = hint; table = table));
    }

    fn disable_foreign_key(&mut self, suspended_key: &SuspendedForeignKey) {
        let table = &suspended_key.table.name;
        let key = suspended_key.key;
        if key.disabled || (self.request.atomic && !suspended_key.blocks_load) {
            return;
        }
        if self.request.atomic {
            // Deferring a key does not defer its action.
            let cascades =
                key.on_delete != ReferentialAction::NoAction && self.is_emptied(&key.parent) && !self.is_emptied(table);
            if cascades {
                self.report_required_ddl(
                    table,
                    format!("foreign key {} would change rows of {table}", key.name),
                    "load that table too",
                );
            } else if key.deferrable {
                self.preparation_plan.session_sql = vec!["SET CONSTRAINTS ALL DEFERRED".to_owned()];
            } else if key.parent != *table {
                // A table that references itself loads if parents come first, and is rolled back if not.
                self.report_required_ddl(
                    table,
                    format!("foreign key {} of {table} blocks the load", key.name),
                    "make it DEFERRABLE",
                );
            }
            return;
        }
        let alter = |state: &str| vec![build_alter_constraint_sql(table, state, &key.name)];
        let restore_sql = alter(if key.unvalidated { "ENABLE NOVALIDATE" } else { "ENABLE VALIDATE" });
        self.privileges.require_object_privilege("ALTER", "TABLE", table);
        self.preparation_plan.steps.push(DdlStep {
            parent: Some(key.parent.clone()),
            restore_novalidate_sql: alter("ENABLE NOVALIDATE"),
            ..DdlStep::new(
                DdlPhase::ForeignKey,
                table,
                format!("foreign key {}", key.name),
                alter("DISABLE"),
                restore_sql,
            )
        });
    }

    fn disable_trigger(&mut self, table: &QualifiedName, trigger: DictionaryRecord) {
        let name = trigger.get_qualified_name("owner", "trigger_name");
        if self.request.fire_triggers || is_reserved_name(&name.name) {
            return;
        }
        if self.request.atomic {
            return self.report_required_ddl(
                table,
                format!("trigger {} would fire on {table}", name.name),
                "add --triggers fire",
            );
        }
        let alter = |state: &str| vec![format!("ALTER TRIGGER {} {state}", Oracle.quote_name(&name))];
        self.privileges.require_owner_or_privilege("ALTER ANY TRIGGER", &name);
        self.preparation_plan.steps.push(DdlStep::new(
            DdlPhase::Trigger,
            table,
            format!("trigger {}", name.name),
            alter("DISABLE"),
            alter("ENABLE"),
        ));
    }

    fn prepare_table(&mut self, load_spec: &TableLoadSpec) {
        let request = self.request;
        let table = &load_spec.table.name;
        ["SELECT", "INSERT"]
            .iter()
            .for_each(|privilege| self.privileges.require_object_privilege(privilege, "TABLE", table));
        if load_spec.table.native.contains_key(READ_ONLY) {
            let hint = format!("ALTER TABLE {} READ WRITE", Oracle.quote_name(table));
            self.preparation_plan
                .problems
                .push(diagnostic!(PreconditionFailed, "{table} is read-only"; hint = hint; table = table));
        }
        if let Some(statement) = load_spec.table.native.get(REQUIRED_DDL) {
            self.preparation_plan.problems.push(diagnostic!(PreconditionFailed, "{table} rejects every insert"; hint = format!("run {statement}"); table = table));
        }
        if load_spec.table.native.contains_key(HYBRID) {
            self.preparation_plan.problems.push(diagnostic!(Unsupported, "{table} has external partitions, which cannot be loaded"; hint = "exclude it"; table = table));
        }
        if request.rebuild && !request.atomic {
            self.disable_unvalidated_constraints(load_spec.table);
        }
        for column in &load_spec.table.columns {
            let Some(identity) = column.identity.as_ref().filter(|identity| identity.kind != IdentityKind::Sequence)
            else {
                continue;
            };
            self.privileges.require_object_privilege("ALTER", "TABLE", table);
            if identity.sequence_state.next.is_none() {
                self.privileges.add_missing_privilege("SELECT ANY SEQUENCE");
            }
            if identity.kind == IdentityKind::Always && request.atomic {
                self.report_required_ddl(
                    table,
                    format!("{table}.{} is GENERATED ALWAYS", column.name),
                    "make it BY DEFAULT",
                );
            } else if identity.kind == IdentityKind::Always {
                let [disable_sql, restore_sql] = [IdentityKind::ByDefault, IdentityKind::Always]
                    .map(|kind| vec![sequences::build_modify_identity_sql(table, column, kind, None)]);
                self.preparation_plan.steps.push(DdlStep::new(
                    DdlPhase::Trigger,
                    table,
                    format!("identity {}", column.name),
                    disable_sql,
                    restore_sql,
                ));
            }
        }
        let rebuild = request.rebuild && !request.atomic && load_spec.rebuild_indexes;
        for index in &load_spec.table.indexes {
            let name = index.native.get(REBUILDABLE).map(|owner| QualifiedName::new(owner, &index.name));
            if let Some(name) =
                name.filter(|name| rebuild && self.privileges.is_owner_or_privileged("ALTER ANY INDEX", name))
            {
                let [disable_sql, restore_sql] = ["UNUSABLE", "REBUILD"]
                    .map(|state| vec![format!("ALTER INDEX {} {state}", Oracle.quote_name(&name))]);
                self.preparation_plan.steps.push(DdlStep::new(
                    DdlPhase::Index,
                    table,
                    format!("index {}", index.name),
                    disable_sql,
                    restore_sql,
                ));
            } else if index.native.get(TYPE).is_some_and(|kind| kind == "BITMAP")
                && !self.preparation_plan.single_stream.contains(table)
            {
                // Concurrent loads would deadlock on the entries of a bitmap index.
                self.preparation_plan.single_stream.push(table.clone());
            }
        }
    }

    /// Rows that violate such a constraint may exist, but cannot be inserted while it is enabled.
    fn disable_unvalidated_constraints(&mut self, table: &Table) {
        let checks = table.checks.iter().map(|check| (DdlPhase::Check, &check.name, &check.native, ""));
        let keys = table.indexes.iter().map(|key| (DdlPhase::Key, &key.name, &key.native, " KEEP INDEX"));
        for (phase, name, native, option) in checks.chain(keys) {
            if native.contains_key(CheckConstraint::DROPPED_FOR_LOAD) {
                let disable_sql = vec![build_alter_constraint_sql(&table.name, "DISABLE", name) + option];
                let restore_sql = vec![build_alter_constraint_sql(&table.name, "ENABLE NOVALIDATE", name)];
                self.privileges.require_object_privilege("ALTER", "TABLE", &table.name);
                self.preparation_plan.steps.push(DdlStep::new(
                    phase,
                    &table.name,
                    format!("constraint {name}"),
                    disable_sql,
                    restore_sql,
                ));
            }
        }
    }

    /// The foreign keys that stay enabled during the load, each with its table.
    fn list_enforced_keys(&self) -> Vec<(&'a QualifiedName, &'a ForeignKey)> {
        let request = self.request;
        let suspended: HashSet<_> =
            request.foreign_keys.iter().map(|suspended| (&suspended.table.name, &suspended.key.name)).collect();
        (request.catalog.tables.iter())
            .flat_map(|table| table.foreign_keys.iter().map(move |key| (&table.name, key)))
            .filter(|(table, key)| !key.disabled && !suspended.contains(&(*table, &key.name)))
            .collect()
    }

    /// Disables and enables each key of `tables` before any table is emptied. The server rejects that with ORA-02297 if
    /// an enabled foreign key references it, visible or not. Returns whether `TRUNCATE`, which commits, is then safe.
    fn probe_hidden_references(&mut self, tables: &BTreeSet<QualifiedName>) -> bool {
        let request = self.request;
        let emptied: Vec<_> = request.tables.iter().filter(|load_spec| load_spec.has_rows_to_delete).collect();
        let referenced: HashSet<_> = self.list_enforced_keys().into_iter().map(|(_, key)| &key.parent).collect();
        let mut is_every_table_probed = true;
        for load_spec in emptied.iter().filter(|load_spec| tables.contains(&load_spec.table.name)) {
            let table = load_spec.table;
            // ORA-25188: the primary key of an index-organized table cannot be disabled.
            let can_probe = request.rebuild
                && !request.atomic
                && load_spec.row_filter.is_none()
                && !referenced.contains(&table.name)
                && !table.native.contains_key(INDEX_ORGANIZED)
                && self.privileges.has_object_privilege("ALTER", "TABLE", &table.name)
                && self.privileges.can_create_trigger(&table.name);
            is_every_table_probed &= can_probe;
            if !can_probe {
                continue;
            }
            // A key marked `Check::DROPPED_FOR_LOAD` is disabled for the load in any case.
            let keys = dependents::list_enabled_keys(table)
                .filter(|key| !key.native.contains_key(CheckConstraint::DROPPED_FOR_LOAD));
            for key in keys {
                let state = if key.native.contains_key(UNVALIDATED) { "ENABLE NOVALIDATE" } else { "ENABLE VALIDATE" };
                let enable = build_alter_constraint_sql(&table.name, state, &key.name);
                let disable_sql =
                    vec![build_alter_constraint_sql(&table.name, "DISABLE", &key.name) + " KEEP INDEX", enable.clone()];
                let description = format!("constraint {}", key.name);
                self.preparation_plan.steps.push(DdlStep::new(
                    DdlPhase::Key,
                    &table.name,
                    description,
                    disable_sql,
                    vec![enable],
                ));
            }
        }
        is_every_table_probed || emptied.len() == 1
    }

    /// Adds triggers that reject DML from other sessions. The restore step recreates each first, to be idempotent.
    fn add_write_blocks(&mut self) {
        let is_loaded =
            |name: &&QualifiedName| self.request.tables.iter().any(|load_spec| load_spec.table.name == **name);
        let list_affected_tables =
            |step: &DdlStep| [Some(step.table.clone()), step.parent.as_ref().filter(is_loaded).cloned()];
        let tables: BTreeSet<_> = self.preparation_plan.steps.iter().flat_map(list_affected_tables).flatten().collect();
        for table in tables {
            self.privileges.require_create_privilege("TRIGGER", &table);
            self.privileges.require_owner_or_privilege("DROP ANY TRIGGER", &table);
            let name = format!("_ibb_guard_{:.16}", blake3::hash(table.name.as_bytes()).to_hex());
            let trigger = Oracle.quote_name(&QualifiedName { name, ..table.clone() });
            let create = format!(
                "CREATE OR REPLACE TRIGGER {trigger} BEFORE INSERT OR UPDATE OR DELETE ON {} BEGIN \
                 IF COALESCE(SYS_CONTEXT('USERENV', 'CLIENT_INFO'), '-') <> '{IMPORT_CLIENT_INFO}' THEN \
                 RAISE_APPLICATION_ERROR(-20999, 'an ibb import holds this table; see ibb status'); END IF; END;",
                Oracle.quote_name(&table)
            );
            let restore_sql = vec![create.clone(), format!("DROP TRIGGER {trigger}")];
            self.preparation_plan.steps.push(DdlStep::new(
                DdlPhase::WriteBlock,
                &table,
                format!("guard on {table}"),
                vec![create],
                restore_sql,
            ));
        }
    }

    /// Without `allows_truncate`, every table is emptied by `DELETE`, so that an error rolls all of them back.
    fn plan_row_deletion(&mut self, allows_truncate: bool) {
        let request = self.request;
        // ORA-02266: an enabled key from another table blocks TRUNCATE.
        let referenced: HashSet<_> = (self.list_enforced_keys().into_iter())
            .filter(|(table, key)| key.parent != **table)
            .map(|(_, key)| &key.parent)
            .collect();
        let mut unusable: HashMap<_, Vec<_>> = HashMap::new();
        for step in self.preparation_plan.steps.iter().filter(|step| step.phase == DdlPhase::Index) {
            unusable.entry(&step.table).or_default().extend(step.disable_sql.iter().cloned());
        }
        for load_spec in request.tables.iter().rev().filter(|load_spec| load_spec.has_rows_to_delete) {
            let name = &load_spec.table.name;
            let table = Oracle.quote_name(name);
            let can_truncate = !referenced.contains(name)
                && !load_spec.table.native.contains_key(CLUSTERED)
                && !self.materialized_view_masters.contains(name);
            let truncates = allows_truncate && can_truncate && !request.atomic && load_spec.row_filter.is_none();
            if truncates && self.privileges.is_owner_or_privileged("DROP ANY TABLE", name) {
                self.preparation_plan.delete_sql.push(format!("TRUNCATE TABLE {table}"));
                // TRUNCATE makes unusable indexes usable again.
                self.preparation_plan.delete_sql.extend(unusable.remove(name).unwrap_or_default());
            } else {
                self.privileges.require_object_privilege("DELETE", "TABLE", name);
                let row_filter = load_spec.build_where_clause();
                self.preparation_plan.delete_sql.extend([
                    build_lock_sql(name, "EXCLUSIVE", self.lock_timeout_seconds),
                    format!("DELETE FROM {table}{row_filter}"),
                ]);
            }
        }
    }
}

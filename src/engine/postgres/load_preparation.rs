//! Plans how to disable foreign keys, indexes and triggers for a load, and how to restore them.
//!
//! If the role may set `session_replication_role`, prevalidated foreign keys are kept with their triggers suppressed,
//! which avoids revalidating them. An index is dropped only if its definition and comments fully recreate it.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use serde::Deserialize;

use super::{
    Connection, DIALECT, catalog::USER_RELATION, ddl::get_declaring_relation, deferred_checks,
    from_item::build_from_item,
};
use crate::{
    engine::{
        DdlPhase, DdlStep, LoadPreparationPlan, LoadPreparationRequest, Session, SuspendedForeignKey, TableLoadSpec,
        clauses,
    },
    error::{Classify, ErrorKind, diagnostic},
    schema::{ForeignKey, QualifiedName},
};

/// Below this size DELETE is faster than TRUNCATE, which creates new files.
const MIN_TRUNCATE_BYTES: u64 = 256 << 10;
/// One TRUNCATE locks each table with its indexes, and the server's lock table is small.
const MAX_TRUNCATED_TABLES: usize = 500;

/// The write-blocking trigger. Its WHEN condition raises the error, so that no trigger function has to be created.
const WRITE_BLOCK_TRIGGER: &str = "BEFORE INSERT OR UPDATE OR DELETE OR TRUNCATE ON {table} FOR EACH STATEMENT
    WHEN (CASE WHEN pg_catalog.current_setting('ibb.loading', true) = 'on' THEN false
        ELSE pg_catalog.concat('an ibb import holds this table; see ibb status')::boolean END)
    EXECUTE FUNCTION pg_catalog.suppress_redundant_updates_trigger()";

const RELATIONS: &str = "SELECT nspname AS schema, relname AS name,
    (SELECT json_build_object('schema', rn.nspname, 'name', r.relname) FROM pg_class r JOIN pg_namespace rn ON rn.oid = r.relnamespace
        WHERE r.oid = coalesce(pg_partition_root(c.oid), c.oid)) AS root,
    pg_get_userbyid(relowner) AS owner, pg_has_role(relowner, 'USAGE') AS owned, has_schema_privilege(n.oid, 'CREATE') AS may_index,
    ARRAY(SELECT right_name FROM unnest('{SELECT,INSERT,DELETE,TRUNCATE}'::text[]) right_name WHERE has_table_privilege(c.oid, right_name)) AS rights,
    row_security_active(c.oid) AS filtered, EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '4') AS rewrites_delete,
    relkind = 'p' AND current_setting('server_version_num')::int < 180000 AS needs_valid_keys,
    (relreplident = 'n' OR relreplident = 'd' AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)) AND (nspname, relname) IN
        (SELECT schemaname, tablename FROM pg_publication_tables JOIN pg_publication USING (pubname) WHERE pubdelete) AS refuses_delete,
    ARRAY(SELECT json_build_array(tgname, tgenabled) FROM pg_trigger WHERE tgrelid = c.oid AND tgconstrindid = 0 AND tgenabled <> 'D'
        AND tgname <> '_ibb_guard' ORDER BY tgname) AS triggers,
    ARRAY(SELECT json_build_object('name', conname, 'definition', pg_get_constraintdef(k.oid), 'comment', obj_description(k.oid, 'pg_constraint'),
            'index', conindid::bigint, 'may_reference', has_any_column_privilege(confrelid, 'REFERENCES'))
        FROM pg_constraint k WHERE conrelid = c.oid AND contype = 'f') AS foreign_keys,
    ARRAY(SELECT json_build_object('oid', indexrelid::bigint, 'name', i.relname, 'definition', pg_get_indexdef(indexrelid), 'kind', contype,
            'deferrable', NOT indimmediate, 'deferred', coalesce(condeferred, false),
            'comment', obj_description(indexrelid, 'pg_class'), 'constraint_comment', obj_description(k.oid, 'pg_constraint'),
            'movable', i.relkind = 'i' AND NOT i.relispartition AND indisvalid AND i.reltablespace = 0 AND current_setting('default_tablespace') = ''
                AND NOT (indisclustered OR indisreplident OR indisexclusion)
                AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = indexrelid AND attstattarget >= 0)
                AND NOT EXISTS (SELECT FROM pg_depend WHERE refclassid = 'pg_constraint'::regclass AND refobjid = k.oid AND deptype = 'n')
                AND NOT (indisprimary AND EXISTS (SELECT FROM pg_publication)))
        FROM pg_index JOIN pg_class i ON i.oid = indexrelid LEFT JOIN pg_constraint k ON conrelid = c.oid AND conindid = indexrelid AND contype <> 'f'
        WHERE indrelid = c.oid ORDER BY i.relname) AS indexes
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p') AND {user}";

const READ_ONLY_SEQUENCES: &str =
    "SELECT nspname AS schema, relname AS name FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind = 'S' AND NOT has_table_privilege(c.oid, 'UPDATE')";

#[derive(Deserialize)]
struct TargetRelation {
    #[serde(flatten)]
    name: QualifiedName,
    root: QualifiedName,
    owner: String,
    owned: bool,
    may_index: bool,
    #[serde(rename = "rights")]
    privileges: Vec<String>,
    #[serde(rename = "filtered")]
    has_row_security: bool,
    rewrites_delete: bool,
    needs_valid_keys: bool,
    /// Its deletes are published, and it has no replica identity.
    #[serde(rename = "refuses_delete")]
    rejects_delete: bool,
    triggers: Vec<(String, char)>,
    foreign_keys: Vec<TargetForeignKey>,
    indexes: Vec<TargetIndex>,
}

#[derive(Deserialize)]
struct TargetForeignKey {
    name: String,
    definition: String,
    comment: Option<String>,
    index: u32,
    may_reference: bool,
}

#[derive(Deserialize)]
struct TargetIndex {
    oid: u32,
    name: String,
    definition: String,
    kind: Option<char>,
    deferrable: bool,
    deferred: bool,
    comment: Option<String>,
    constraint_comment: Option<String>,
    #[serde(rename = "movable")]
    is_rebuildable: bool,
}

struct LoadPreparationPlanner<'a> {
    request: &'a LoadPreparationRequest<'a>,
    role: String,
    /// Maps each table to its root relation and its partitions.
    relations_by_root: HashMap<&'a QualifiedName, Vec<&'a TargetRelation>>,
    uses_replica_role: bool,
    /// The foreign keys that are dropped, by relation and name.
    dropped_keys: HashSet<(&'a QualifiedName, &'a str)>,
    preparation_plan: LoadPreparationPlan,
}

pub fn plan_load_preparation(
    connection: &mut Connection,
    request: &LoadPreparationRequest,
) -> Result<LoadPreparationPlan> {
    let [relations, read_only_sequences] =
        connection.query_catalog([&RELATIONS.replace("{user}", USER_RELATION), READ_ONLY_SEQUENCES])?;
    let relations: Vec<TargetRelation> = relations.parse()?;
    let mut relations_by_root: HashMap<_, Vec<_>> = HashMap::new();
    relations.iter().for_each(|relation| relations_by_root.entry(&relation.root).or_default().push(relation));
    let role = DIALECT.quote_identifier(&connection.connection_string.user);
    let mut planner = LoadPreparationPlanner {
        request,
        role,
        relations_by_root,
        uses_replica_role: false,
        dropped_keys: HashSet::new(),
        preparation_plan: LoadPreparationPlan::default(),
    };

    // The setting also suppresses the triggers that check deferrable unique keys.
    let mut loaded = request.tables.iter().flat_map(|load_spec| planner.list_relations(&load_spec.table.name));
    if request.rebuild
        && !request.fire_triggers
        && !loaded.any(|relation| relation.indexes.iter().any(|index| index.deferrable))
    {
        let setting = "SET LOCAL session_replication_role = replica";
        planner.uses_replica_role = connection.execute(&format!("BEGIN; {setting}")).is_ok();
        connection.execute("ROLLBACK")?;
        if planner.uses_replica_role {
            planner.preparation_plan.session_sql.push(setting.to_owned());
            planner.preparation_plan.reset_sql.push("SET LOCAL session_replication_role = DEFAULT".to_owned());
        }
    }
    // A table with deferred checks pending cannot be altered.
    if request.atomic {
        planner.preparation_plan.session_sql.push("SET CONSTRAINTS ALL IMMEDIATE".to_owned());
    }
    request.foreign_keys.iter().try_for_each(|suspended_key| planner.plan_foreign_key(suspended_key))?;
    let existing_keys =
        relations.iter().flat_map(|relation| relation.foreign_keys.iter().map(move |key| (relation, key)));
    let needed_indexes = existing_keys
        .filter(|(relation, key)| !planner.dropped_keys.contains(&(&relation.name, &key.name)))
        .map(|(_, key)| key.index)
        .collect();
    request.tables.iter().for_each(|load_spec| planner.plan_table(load_spec, &needed_indexes));
    if request.rebuild {
        deferred_checks::plan_deferred_checks(connection, request, &mut planner.preparation_plan)?;
    }
    planner.block_writes_and_check_ownership();
    planner.plan_row_deletion()?;

    let loaded: HashSet<_> = request.tables.iter().map(|load_spec| &load_spec.table.name).collect();
    let identities = request
        .tables
        .iter()
        .flat_map(|load_spec| &load_spec.table.columns)
        .filter_map(|column| column.identity.as_ref()?.sequence.as_ref());
    let used_sequences =
        request.catalog.sequences.iter().filter(|sequence| sequence.used_by.iter().any(|table| loaded.contains(table)));
    let reseeded: HashSet<_> = identities.chain(used_sequences.map(|sequence| &sequence.name)).collect();
    for name in read_only_sequences.parse::<QualifiedName>()?.iter().filter(|name| reseeded.contains(name)) {
        planner.report_missing_privilege(format!("UPDATE ON SEQUENCE {}", DIALECT.quote_name(name)));
    }
    Ok(planner.preparation_plan)
}

fn build_comment_sql(object: String, comment: &Option<String>) -> Option<String> {
    comment.as_ref().map(|text| format!("COMMENT ON {object} IS {}", DIALECT.format_text_literal(text)))
}

impl<'a> LoadPreparationPlanner<'a> {
    fn list_relations(&self, table: &QualifiedName) -> Vec<&'a TargetRelation> {
        self.relations_by_root.get(table).cloned().unwrap_or_default()
    }

    fn find_relation(&self, table: &QualifiedName, member: &QualifiedName) -> Result<&'a TargetRelation> {
        self.list_relations(table)
            .into_iter()
            .find(|relation| relation.name == *member)
            .with_context_as(ErrorKind::ConcurrentChange, || format!("table {member} was dropped concurrently"))
    }

    fn report_missing_privilege(&mut self, grant: String) {
        self.preparation_plan.problems.push(
            diagnostic!(PermissionDenied, "a privilege is missing"; hint = format!("GRANT {grant} TO {}", self.role)),
        );
    }

    fn plan_foreign_key(&mut self, suspended_key: &SuspendedForeignKey) -> Result<()> {
        let key = suspended_key.key;
        let atomic = self.request.atomic;
        let relation =
            self.find_relation(&suspended_key.table.name, &get_declaring_relation(suspended_key.table, key)?)?;
        let target_key = relation
            .foreign_keys
            .iter()
            .find(|target_key| target_key.name == key.name)
            .with_context_as(ErrorKind::ConcurrentChange, || {
                format!("foreign key {} was dropped concurrently", key.name)
            })?;
        let definition = target_key.definition.trim_end_matches(" NOT VALID");
        // Only DDL can change a foreign key between valid and NOT VALID.
        let keeps_state = key.unvalidated == (definition != target_key.definition);
        let suspended = self.uses_replica_role && keeps_state && !key.native.contains_key(ForeignKey::SERVER_VALIDATED);
        let in_place = suspended && (suspended_key.is_prevalidated || key.unvalidated);
        if atomic && (in_place || !(self.uses_replica_role || suspended_key.blocks_load)) {
            return Ok(());
        }
        let table = DIALECT.quote_name(&relation.name);
        let name = DIALECT.quote_identifier(&key.name);
        let drop = format!("ALTER TABLE {table} DROP CONSTRAINT {name}");
        let add = |suffix: &str| {
            let add = format!("ALTER TABLE {table} ADD CONSTRAINT {name} {definition}{suffix}");
            let comment = build_comment_sql(format!("CONSTRAINT {name} ON {table}"), &target_key.comment);
            let mut statements = Vec::new();
            if in_place || atomic && suspended {
                statements.push(drop.clone());
            }
            statements.push(add);
            statements.extend(comment);
            statements
        };
        let restore_sql = add(if key.unvalidated { " NOT VALID" } else { "" });
        let mut step = DdlStep::new(
            DdlPhase::ForeignKey,
            &suspended_key.table.name,
            format!("foreign key {}", key.name),
            vec![],
            restore_sql,
        );
        if !relation.needs_valid_keys {
            step.restore_novalidate_sql = add(" NOT VALID");
        } else if key.unvalidated {
            self.preparation_plan.problems.push(diagnostic!(
                Unsupported,
                "{} is partitioned, so before PostgreSQL 18 its foreign keys cannot be left unvalidated", relation.name;
                table = relation.name
            ));
        }
        step.parent = Some(key.parent.clone());
        step.only_if_unfinished = in_place;
        if atomic && suspended {
            step.restore_sql = self.build_orphan_check_sql(suspended_key, &relation.name)?;
        } else if !in_place {
            step.disable_sql.push(drop);
            self.dropped_keys.insert((&relation.name, &target_key.name));
        }
        if !target_key.may_reference {
            self.report_missing_privilege(format!("REFERENCES ON {}", DIALECT.quote_name(&key.parent)));
        }
        self.preparation_plan.steps.push(step);
        Ok(())
    }

    /// Validates a foreign key whose triggers were suppressed, without DDL, which would block readers.
    fn build_orphan_check_sql(
        &self,
        suspended_key: &SuspendedForeignKey,
        relation: &QualifiedName,
    ) -> Result<Vec<String>> {
        let parent =
            self.request.catalog.find_table(&suspended_key.key.parent).with_context_as(ErrorKind::NotFound, || {
                format!("{} is not in the catalog", suspended_key.key.parent)
            })?;
        let child = if *relation == suspended_key.table.name {
            build_from_item(suspended_key.table)
        } else {
            DIALECT.quote_name(relation)
        };
        let orphaned = clauses::build_orphan_predicate(DIALECT, suspended_key.key, &build_from_item(parent));
        let message = DIALECT
            .format_text_literal(&format!("rows of {} have no parent in {}", suspended_key.table.name, parent.name));
        let test = format!(
            "BEGIN IF EXISTS (SELECT FROM {child} c WHERE {orphaned}) THEN RAISE foreign_key_violation USING MESSAGE = {message}; END IF; END"
        );
        Ok(vec![
            format!("LOCK TABLE {child}, {} IN SHARE MODE", build_from_item(parent)),
            format!("DO {}", DIALECT.format_text_literal(&test)),
        ])
    }

    fn plan_table(&mut self, load_spec: &TableLoadSpec, needed_indexes: &HashSet<u32>) {
        let root = &load_spec.table.name;
        for relation in self.list_relations(root) {
            let table = DIALECT.quote_name(&relation.name);
            if relation.name == *root {
                for privilege in ["SELECT", "INSERT"]
                    .into_iter()
                    .filter(|privilege| !relation.privileges.iter().any(|granted| granted == privilege))
                {
                    self.report_missing_privilege(format!("{privilege} ON {table}"));
                }
                if relation.has_row_security {
                    self.preparation_plan.problems.push(diagnostic!(
                        PermissionDenied,
                        "row-level security applies to {root}";
                        hint = format!("ALTER ROLE {} BYPASSRLS", self.role);
                        table = root
                    ));
                }
            }
            let triggers: &[_] = if self.request.fire_triggers { &[] } else { &relation.triggers };
            for (name, mode) in triggers {
                let enable = match (mode, self.uses_replica_role) {
                    ('A', _) => "ENABLE ALWAYS",
                    ('R', true) => "ENABLE REPLICA",
                    ('O', false) => "ENABLE",
                    _ => continue,
                };
                let alter = |action: &str| {
                    vec![format!("ALTER TABLE ONLY {table} {action} TRIGGER {}", DIALECT.quote_identifier(name))]
                };
                self.preparation_plan.steps.push(DdlStep::new(
                    DdlPhase::Trigger,
                    root,
                    format!("trigger {name}"),
                    alter("DISABLE"),
                    alter(enable),
                ));
            }
            if self.request.rebuild && !self.request.atomic && load_spec.rebuild_indexes && relation.may_index {
                let rebuildable = relation
                    .indexes
                    .iter()
                    .filter(|index| index.is_rebuildable && !needed_indexes.contains(&index.oid));
                self.preparation_plan
                    .steps
                    .extend(rebuildable.flat_map(|index| build_index_steps(root, &relation.name, index)));
            }
        }
    }

    fn block_writes_and_check_ownership(&mut self) {
        // A prevalidated foreign key is not validated after the load, so writes to its parent must be blocked too.
        let loaded: HashSet<_> = self.request.tables.iter().map(|load_spec| &load_spec.table.name).collect();
        let prevalidated = self.preparation_plan.steps.iter().filter(|step| step.only_if_unfinished);
        let parents = prevalidated.filter_map(|step| step.parent.as_ref()).filter(|parent| loaded.contains(parent));
        let altered: BTreeSet<QualifiedName> =
            self.preparation_plan.steps.iter().map(|step| &step.table).chain(parents).cloned().collect();
        for (root, relation) in altered
            .iter()
            .flat_map(|root| self.list_relations(root).into_iter().map(move |member| (root, member)))
            .collect::<Vec<_>>()
        {
            let table = DIALECT.quote_name(&relation.name);
            if !relation.owned {
                let hint = if self.request.rebuild { ", or use --constraints keep" } else { "" };
                let grant = format!("GRANT {} TO {}", DIALECT.quote_identifier(&relation.owner), self.role);
                self.preparation_plan.problems.push(diagnostic!(
                    PermissionDenied,
                    "only the owner of {} can disable its constraints and triggers", relation.name;
                    hint = format!("{grant}{hint}");
                    table = relation.name
                ));
            }
            if !self.request.atomic {
                let create = format!("CREATE TRIGGER _ibb_guard {}", WRITE_BLOCK_TRIGGER.replace("{table}", &table));
                let disable_sql = vec![create, format!("ALTER TABLE ONLY {table} ENABLE ALWAYS TRIGGER _ibb_guard")];
                let restore_sql = vec![format!("DROP TRIGGER IF EXISTS _ibb_guard ON {table}")];
                self.preparation_plan.steps.push(DdlStep::new(
                    DdlPhase::WriteBlock,
                    root,
                    format!("guard on {}", relation.name),
                    disable_sql,
                    restore_sql,
                ));
            }
        }
    }

    fn plan_row_deletion(&mut self) -> Result<()> {
        let request = self.request;
        let truncated = self.choose_truncated_tables()?;
        let list_tables = |is_included: &dyn Fn(&TableLoadSpec) -> bool| {
            request
                .tables
                .iter()
                .filter(|load_spec| is_included(load_spec))
                .map(|load_spec| build_from_item(load_spec.table))
                .collect::<Vec<_>>()
                .join(", ")
        };
        let locked =
            list_tables(&|load_spec| request.atomic && (self.uses_replica_role || load_spec.has_rows_to_delete));
        if !locked.is_empty() {
            self.preparation_plan.delete_sql.push(format!("LOCK TABLE {locked} IN SHARE ROW EXCLUSIVE MODE"));
        }
        if !truncated.is_empty() {
            self.preparation_plan
                .delete_sql
                .push(format!("TRUNCATE {}", list_tables(&|load_spec| truncated.contains(&load_spec.table.name))));
        }
        for load_spec in request
            .tables
            .iter()
            .rev()
            .filter(|load_spec| load_spec.has_rows_to_delete && !truncated.contains(&load_spec.table.name))
        {
            let relation = self.find_relation(&load_spec.table.name, &load_spec.table.name)?;
            if !relation.privileges.iter().any(|privilege| privilege == "DELETE") {
                self.report_missing_privilege(format!("DELETE ON {}", DIALECT.quote_name(&relation.name)));
            }
            if relation.rewrites_delete && !self.uses_replica_role {
                self.preparation_plan.problems.push(diagnostic!(
                    PreconditionFailed,
                    "a rule rewrites DELETE on {}, and this import cannot use TRUNCATE on it", relation.name;
                    table = relation.name
                ));
            }
            if let Some(member) = self.list_relations(&relation.name).iter().find(|member| member.rejects_delete) {
                let name = DIALECT.quote_name(&member.name);
                self.preparation_plan.problems.push(diagnostic!(
                    PreconditionFailed,
                    "{} is published without a replica identity, and must be emptied by DELETE", member.name;
                    hint = format!("ALTER TABLE {name} REPLICA IDENTITY FULL");
                    table = member.name
                ));
            }
            let row_filter = load_spec.build_where_clause();
            self.preparation_plan
                .delete_sql
                .push(format!("DELETE FROM {}{row_filter}", build_from_item(load_spec.table)));
        }
        Ok(())
    }

    /// TRUNCATE must include every table that still references a truncated table. If any of those cannot be truncated,
    /// the result is empty, and DELETE is used for all tables.
    fn choose_truncated_tables(&self) -> Result<HashSet<&'a QualifiedName>> {
        let request = self.request;
        let has_privilege = |name: &QualifiedName, privilege: &str| {
            self.find_relation(name, name)
                .is_ok_and(|relation| relation.privileges.iter().any(|granted| granted == privilege))
        };
        let truncatable: HashSet<_> = (request.tables.iter())
            .filter(|load_spec| {
                !request.atomic && load_spec.row_filter.is_none() && has_privilege(&load_spec.table.name, "TRUNCATE")
            })
            .map(|load_spec| &load_spec.table.name)
            .collect();
        let mut children: HashMap<&QualifiedName, Vec<&QualifiedName>> = HashMap::new();
        for (table, key) in
            request.catalog.tables.iter().flat_map(|table| table.foreign_keys.iter().map(move |key| (table, key)))
        {
            if !self.dropped_keys.contains(&(&get_declaring_relation(table, key)?, &key.name)) {
                children.entry(&key.parent).or_default().push(&table.name);
            }
        }
        // While foreign keys are enforced, DELETE searches for each row's children, possibly without an index.
        let prefers_truncate = |load_spec: &&TableLoadSpec| {
            let name = &load_spec.table.name;
            load_spec.table.estimated_bytes >= MIN_TRUNCATE_BYTES
                || (!self.uses_replica_role && children.contains_key(name))
                || !has_privilege(name, "DELETE")
                || self.list_relations(name).iter().any(|member| member.rejects_delete)
                || self.find_relation(name, name).is_ok_and(|relation| relation.rewrites_delete)
        };
        let mut pending: Vec<_> = request
            .tables
            .iter()
            .filter(|load_spec| load_spec.has_rows_to_delete)
            .filter(prefers_truncate)
            .map(|load_spec| &load_spec.table.name)
            .collect();
        pending.retain(|name| truncatable.contains(name));
        let mut truncated = HashSet::new();
        while let Some(name) = pending.pop() {
            if !truncatable.contains(name) || truncated.len() > MAX_TRUNCATED_TABLES {
                return Ok(HashSet::new());
            } else if truncated.insert(name) {
                pending.extend(children.get(name).into_iter().flatten());
            }
        }
        Ok(truncated)
    }
}

/// A constraint's index is built first and attached afterwards, so that a table's indexes can be built concurrently.
fn build_index_steps(root: &QualifiedName, relation: &QualifiedName, index: &TargetIndex) -> Vec<DdlStep> {
    let table = DIALECT.quote_name(relation);
    let name = DIALECT.quote_identifier(&index.name);
    let qualified = DIALECT.quote_name(&QualifiedName { name: index.name.clone(), ..relation.clone() });
    let build = [index.definition.clone()]
        .into_iter()
        .chain(build_comment_sql(format!("INDEX {qualified}"), &index.comment))
        .collect();
    let mut build =
        DdlStep { shared: true, ..DdlStep::new(DdlPhase::Index, root, format!("index {}", index.name), vec![], build) };
    let Some(kind) = index.kind else {
        build.disable_sql.push(format!("DROP INDEX {qualified}"));
        return vec![build];
    };
    build.disable_sql.push(format!("ALTER TABLE {table} DROP CONSTRAINT {name}"));
    let deferral = [(index.deferrable, " DEFERRABLE"), (index.deferred, " INITIALLY DEFERRED")]
        .map(|(set, clause)| if set { clause } else { "" });
    let attach = format!(
        "ALTER TABLE ONLY {table} ADD CONSTRAINT {name} {} USING INDEX {name}{}",
        if kind == 'p' { "PRIMARY KEY" } else { "UNIQUE" },
        deferral.concat()
    );
    let attach = [attach]
        .into_iter()
        .chain(build_comment_sql(format!("CONSTRAINT {name} ON {table}"), &index.constraint_comment))
        .collect();
    vec![build, DdlStep::new(DdlPhase::Key, root, format!("key {}", index.name), vec![], attach)]
}

//! Plans the checks that are dropped for a load and added again after it: those that are `NOT VALID`, which the new rows
//! may violate, and those that call user-defined functions, which may read tables that are not loaded yet.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use serde::Deserialize;

use super::{Connection, DIALECT};
use crate::{
    engine::{
        DdlPhase, DdlStep, LoadPreparationPlan, LoadPreparationRequest,
        trial_load::{Replacement, describe_function_check},
    },
    error::diagnostic,
    schema::{Catalog, QualifiedName},
    sql::calls_user_function,
};

/// Every check that shares its name with one that is unvalidated or calls a function, and every unvalidated check of a domain.
const CHECKS: &str = "WITH candidates AS (SELECT conname FROM pg_constraint k WHERE contype IN ('c', 'n') AND (NOT convalidated
        OR EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_constraint'::regclass AND objid = k.oid AND refclassid = 'pg_proc'::regclass)))
    SELECT conname AS name, conrelid::bigint AS relation, coalesce(c.oid::regclass::text, t.oid::regtype::text) AS object,
        json_build_object('schema', nspname, 'name', coalesce(r.relname, typname)) AS root, t.oid IS NOT NULL AS is_on_domain,
        pg_get_constraintdef(k.oid) AS definition, convalidated AS is_validated, conislocal AS is_local,
        obj_description(k.oid, 'pg_constraint') AS comment, pg_get_userbyid(coalesce(c.relowner, typowner)) AS owner,
        pg_has_role(coalesce(c.relowner, typowner), 'USAGE') AS is_owned,
        ARRAY(SELECT inhparent::bigint FROM pg_inherits WHERE inhrelid = conrelid AND coninhcount > 0) AS parents
    FROM pg_constraint k LEFT JOIN pg_class c ON c.oid = conrelid LEFT JOIN pg_type t ON t.oid = contypid
    LEFT JOIN pg_class r ON r.oid = coalesce(pg_partition_root(c.oid), c.oid)
    JOIN pg_namespace n ON n.oid = coalesce(r.relnamespace, typnamespace)
    WHERE contype IN ('c', 'n') AND conname IN (TABLE candidates) AND (t.oid IS NULL OR NOT convalidated)
        AND pg_get_constraintdef(k.oid) NOT LIKE '% NOT ENFORCED' ORDER BY conname, conrelid";

/// The checks whose functions or operators may read a table. The server does not enforce `IMMUTABLE`, so it is trusted only
/// for compiled code, and for a body that has no query and names no other user-defined function.
const TABLE_READING_CHECKS: &str = "WITH calls AS (SELECT k.oid AS check_id, coalesce(oprcode::oid, refobjid) AS function_id
        FROM pg_constraint k JOIN pg_depend ON classid = 'pg_constraint'::regclass AND objid = k.oid
        LEFT JOIN pg_operator o ON refclassid = 'pg_operator'::regclass AND o.oid = refobjid
        WHERE contype = 'c' AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass)),
    readers AS (SELECT p.oid FROM pg_proc p JOIN pg_language l ON l.oid = prolang,
        lower(CASE WHEN prosrc <> '' THEN prosrc WHEN prokind = 'f' THEN pg_get_functiondef(p.oid) END) body
        WHERE p.oid IN (SELECT function_id FROM calls) AND (provolatile <> 'i' OR lanname NOT IN ('c', 'internal')
            AND (lanname NOT IN ('sql', 'plpgsql') OR body ~ '[[:<:]](from|table|execute)[[:>:]]|_to_xml'
                OR EXISTS (SELECT FROM pg_proc q WHERE q.oid >= 16384 AND q.oid <> p.oid AND strpos(body, lower(q.proname)) > 0))))
    SELECT conname AS name, json_build_object('schema', nspname, 'name', coalesce(r.relname, typname)) AS root,
        t.oid IS NOT NULL AS is_on_domain, convalidated AS is_validated
    FROM pg_constraint k LEFT JOIN pg_type t ON t.oid = contypid
    LEFT JOIN pg_class r ON r.oid = coalesce(pg_partition_root(conrelid), conrelid)
    JOIN pg_namespace n ON n.oid = coalesce(r.relnamespace, typnamespace)
    WHERE k.oid IN (SELECT check_id FROM calls WHERE function_id IN (TABLE readers))
        AND pg_get_constraintdef(k.oid) NOT LIKE '% NOT ENFORCED' ORDER BY conname, conrelid";

#[derive(Deserialize)]
struct TableReadingCheck {
    name: String,
    /// Its table, the root of its partition, or its domain.
    root: QualifiedName,
    is_on_domain: bool,
    is_validated: bool,
}

#[derive(Deserialize)]
struct CheckRow {
    name: String,
    relation: u32,
    /// Its table, partition or domain, qualified and quoted.
    object: String,
    /// Its table, the root of its partition, or its domain.
    root: QualifiedName,
    is_on_domain: bool,
    definition: String,
    is_validated: bool,
    is_local: bool,
    comment: Option<String>,
    owner: String,
    is_owned: bool,
    /// The relations that it may be inherited from.
    parents: Vec<u32>,
}

pub fn plan_deferred_checks(
    connection: &mut Connection,
    request: &LoadPreparationRequest,
    preparation_plan: &mut LoadPreparationPlan,
) -> Result<()> {
    let [checks] = connection.query_catalog([CHECKS])?;
    let checks: Vec<CheckRow> = checks.parse()?;
    let loaded: HashSet<_> = request.tables.iter().map(|load_spec| &load_spec.table.name).collect();
    let get_loaded_table =
        |check: &CheckRow| find_loaded_table(request.catalog, &loaded, &check.root, check.is_on_domain);
    for group in checks.chunk_by(|check, next| check.name == next.name).flat_map(group_by_inheritance) {
        let is_deferred = |check: &&&CheckRow| !check.is_validated || calls_user_function(&check.definition, DIALECT);
        let Some(table) = group.iter().filter(is_deferred).find_map(|check| get_loaded_table(check)) else { continue };
        if let Some(check) = group.iter().find(|check| !check.is_owned) {
            let grant = format!(
                "GRANT {} TO {}",
                DIALECT.quote_identifier(&check.owner),
                DIALECT.quote_identifier(&connection.connection_string.user)
            );
            preparation_plan.problems.push(diagnostic!(
                PermissionDenied,
                "only the owner of {} can drop its check {} for the load", check.object, check.name;
                hint = format!("{grant}, or use --constraints keep");
                table = table
            ));
        }
        preparation_plan.steps.push(build_step(table, &group));
    }
    Ok(())
}

/// Describes a check on the new rows whose result may change when tables are replaced.
pub fn find_table_reading_check(connection: &mut Connection, replacement: &Replacement) -> Result<Option<String>> {
    let [records] = connection.query_catalog([TABLE_READING_CHECKS])?;
    let mut checks: Vec<TableReadingCheck> = records.parse()?;
    checks.retain(|check| check.is_validated || !replacement.suspends_unvalidated_checks);
    let loaded: HashSet<_> = replacement.tables.iter().map(|table| &table.name).collect();
    Ok(checks.iter().find_map(|check| {
        let table = find_loaded_table(replacement.catalog, &loaded, &check.root, check.is_on_domain)?;
        Some(describe_function_check(&check.name, table))
    }))
}

/// The table `root` if it is loaded, or a loaded table that uses the domain `root`.
fn find_loaded_table<'a>(
    catalog: &'a Catalog,
    loaded: &HashSet<&'a QualifiedName>,
    root: &QualifiedName,
    is_domain: bool,
) -> Option<&'a QualifiedName> {
    if !is_domain {
        return loaded.get(root).copied();
    }
    let domain = catalog.types.iter().find(|user_type| user_type.name == *root)?;
    domain.used_by.iter().find(|table| loaded.contains(table))
}

/// Splits checks of one name into those that inherit from each other. In each group, parents precede their children.
fn group_by_inheritance(checks: &[CheckRow]) -> Vec<Vec<&CheckRow>> {
    let indexes: HashMap<_, _> = checks.iter().enumerate().map(|(index, check)| (check.relation, index)).collect();
    let mut edges = Vec::new();
    let mut neighbors = vec![Vec::new(); checks.len()];
    for (child, check) in checks.iter().enumerate() {
        for &parent in check.parents.iter().filter_map(|relation| indexes.get(relation)) {
            edges.push((child, parent));
            neighbors[child].push(parent);
            neighbors[parent].push(child);
        }
    }
    let order = crate::schema::graph::sort_topologically(checks.len(), &edges).tables;
    let ranks: HashMap<_, _> = order.iter().enumerate().map(|(rank, &index)| (index, rank)).collect();
    let mut visited = HashSet::new();
    let mut groups = Vec::new();
    for &first in &order {
        let mut member_ranks = BTreeSet::new();
        let mut pending = vec![first];
        while let Some(index) = pending.pop() {
            if visited.insert(index) {
                member_ranks.insert(ranks[&index]);
                pending.extend(&neighbors[index]);
            }
        }
        groups.push(member_ranks.into_iter().map(|rank| &checks[order[rank]]).collect());
    }
    groups
}

/// A child's local constraint can be dropped only after its parent's, and remains local only if it is added first.
fn build_step(table: &QualifiedName, group: &[&CheckRow]) -> DdlStep {
    let name = DIALECT.quote_identifier(&group[0].name);
    let (alter, comment_on) = if group[0].is_on_domain { ("ALTER DOMAIN", "DOMAIN ") } else { ("ALTER TABLE", "") };
    let local = || group.iter().filter(|check| check.is_local);
    let disable_sql = local().map(|check| format!("{alter} {} DROP CONSTRAINT {name}", check.object)).collect();
    let additions = local().rev().map(|check| {
        format!(
            "{alter} {} ADD CONSTRAINT {name} {} NOT VALID",
            check.object,
            check.definition.trim_end_matches(" NOT VALID")
        )
    });
    let comments = group.iter().filter_map(|check| {
        let text = DIALECT.format_text_literal(check.comment.as_ref()?);
        Some(format!("COMMENT ON CONSTRAINT {name} ON {comment_on}{} IS {text}", check.object))
    });
    let restore_novalidate_sql: Vec<_> = additions.chain(comments).collect();
    let validated = group.iter().filter(|check| check.is_validated);
    let validations = validated.map(|check| format!("{alter} {} VALIDATE CONSTRAINT {name}", check.object));
    let restore_sql = restore_novalidate_sql.iter().cloned().chain(validations).collect();
    DdlStep {
        restore_novalidate_sql,
        ..DdlStep::new(DdlPhase::Trigger, table, format!("check {}", group[0].name), disable_sql, restore_sql)
    }
}

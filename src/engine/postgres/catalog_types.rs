//! The enums, domains, composites and ranges that a PostgreSQL database defines.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;

use super::types::{self, BASE};
use crate::schema::{Catalog, CheckConstraint, Column, EngineProperties, QualifiedName, UserType};

/// Key in a range type's `native`: the name of its multirange type.
const MULTIRANGE: &str = "multirange";

pub const USER_TYPES_SQL: &str = "SELECT t.oid::bigint, nspname AS schema, typname AS name, typtype AS kind, typnotnull AS not_null,
    pg_get_expr(typdefaultbin, 0) AS default,
    CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) WHEN 'r' THEN format_type(rngsubtype, NULL) END AS base,
    ARRAY[typbasetype::bigint, typelem::bigint, coalesce(rngsubtype, 0)::bigint,
        coalesce((SELECT min(refobjid::bigint) FROM pg_depend WHERE typtype = 'm' AND classid = 'pg_type'::regclass AND objid = t.oid AND refclassid = classid), 0)]
        || ARRAY(SELECT atttypid::bigint FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0) AS built_on,
    ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder) AS labels,
    ARRAY(SELECT json_build_array(attname, format_type(atttypid, atttypmod)) FROM pg_attribute
        WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS fields,
    ARRAY(SELECT json_build_object('name', conname, 'expression', pg_get_expr(conbin, 0), 'unvalidated', NOT convalidated)
        FROM pg_constraint WHERE contypid = t.oid AND contype = 'c' ORDER BY conname) AS checks,
    EXISTS (SELECT FROM pg_depend WHERE classid = 'pg_type'::regclass AND objid = t.oid AND deptype = 'e') AS in_extension
    FROM pg_type t JOIN pg_namespace n ON n.oid = typnamespace LEFT JOIN pg_range ON rngtypid = t.oid
    LEFT JOIN pg_class c ON c.oid = typrelid AND relkind = 'c'
    WHERE nspname !~ '^pg_' AND (typrelid = 0 OR c.oid IS NOT NULL)
        AND NOT EXISTS (SELECT FROM pg_type e JOIN pg_class r ON r.oid = e.typrelid WHERE e.oid = t.typelem AND r.relkind <> 'c')";

#[derive(Deserialize)]
pub struct TypeRow {
    oid: u32,
    #[serde(flatten)]
    name: QualifiedName,
    kind: char,
    not_null: bool,
    default: Option<String>,
    base: Option<String>,
    /// The OIDs of the types that this one depends on. A domain's base type is first.
    #[serde(rename = "built_on")]
    dependency_oids: Vec<u32>,
    labels: Vec<String>,
    fields: Vec<(String, String)>,
    checks: Vec<CheckConstraint>,
    in_extension: bool,
    #[serde(skip)]
    used_by: Vec<QualifiedName>,
}

pub struct UserTypeRegistry(BTreeMap<u32, TypeRow>);

impl UserTypeRegistry {
    pub fn new(rows: Vec<TypeRow>) -> Self {
        Self(rows.into_iter().map(|row| (row.oid, row)).collect())
    }

    /// Sets the logical type and value constraints of `column` from its type `oid`, resolving domains.
    pub fn resolve_column_type(&mut self, column: &mut Column, oid: u32, table: &QualifiedName, catalog: &Catalog) {
        self.record_usage(oid, table);
        let mut underlying_type = self.0.get(&oid);
        let mut has_domain_constraints = false;
        while let Some(domain) = underlying_type.filter(|row| row.kind == 'd') {
            column.native.extend(domain.base.clone().map(|base| (BASE.to_owned(), base)));
            has_domain_constraints |= domain.not_null || !domain.checks.is_empty();
            underlying_type = domain.dependency_oids.first().and_then(|base| self.0.get(base));
        }
        let labels = underlying_type.filter(|row| row.kind == 'e').map(|row| row.labels.clone());
        let ignores_case = underlying_type.is_some_and(|row| row.in_extension && row.name.name == "citext");
        if labels.is_some() || ignores_case {
            column.native.insert(BASE.to_owned(), "text".to_owned());
        }
        types::resolve_column_type(column, catalog);
        column.value_constraints.labels = labels;
        column.value_constraints.loose_equality |= ignores_case;
        column.value_constraints.requires_server_validation |= has_domain_constraints;
    }

    fn record_usage(&mut self, oid: u32, table: &QualifiedName) {
        if let Some(row) = self.0.get_mut(&oid).filter(|row| row.used_by.last() != Some(table)) {
            row.used_by.push(table.clone());
            row.dependency_oids.clone().into_iter().for_each(|dependency_oid| self.record_usage(dependency_oid, table));
        }
    }

    /// Returns the types in dependency order.
    pub fn into_user_types(self) -> Vec<UserType> {
        let mut visited = HashSet::new();
        let mut ordered = Vec::new();
        self.0.keys().for_each(|&oid| self.visit_type(oid, &mut visited, &mut ordered));
        ordered
    }

    fn visit_type(&self, oid: u32, visited: &mut HashSet<u32>, ordered: &mut Vec<UserType>) {
        let Some(row) = self.0.get(&oid) else { return };
        if !visited.insert(oid) {
            return;
        }
        row.dependency_oids.iter().for_each(|&dependency_oid| self.visit_type(dependency_oid, visited, ordered));
        let kind = match row.kind {
            _ if row.in_extension || row.name.schema.as_deref() == Some("information_schema") => return,
            'e' => "enum",
            'd' => "domain",
            'c' => "composite",
            'r' => "range",
            _ => return,
        };
        ordered.push(UserType {
            name: row.name.clone(),
            kind: kind.to_owned(),
            base: row.base.clone(),
            labels: row.labels.clone(),
            fields: row.fields.clone(),
            not_null: row.not_null,
            default: row.default.clone(),
            checks: row.checks.clone(),
            used_by: row.used_by.clone(),
            native: EngineProperties::from_iter(
                self.find_custom_multirange(row).map(|name| (MULTIRANGE.to_owned(), name)),
            ),
        });
    }

    /// The name, as JSON, of a range's multirange type, unless the server would derive that name itself.
    fn find_custom_multirange(&self, range: &TypeRow) -> Option<String> {
        if range.kind != 'r' {
            return None;
        }
        let multirange = self.0.values().find(|row| row.kind == 'm' && row.dependency_oids.contains(&range.oid))?;
        let is_custom = get_range_name(&multirange.name).as_ref() != Some(&range.name);
        if is_custom { serde_json::to_string(&multirange.name).ok() } else { None }
    }
}

/// The multirange type of `range`, if it has a non-default name.
pub fn get_custom_multirange(range: &UserType) -> Option<QualifiedName> {
    serde_json::from_str(range.native.get(MULTIRANGE)?).ok()
}

/// The range type after which the server names a multirange type.
pub fn get_range_name(multirange: &QualifiedName) -> Option<QualifiedName> {
    let name = match multirange.name.strip_suffix("_multirange").filter(|stem| !stem.contains("range")) {
        Some(stem) => stem.to_owned(),
        None => multirange.name.replacen("multirange", "range", 1),
    };
    (name != multirange.name).then(|| QualifiedName { name, schema: multirange.schema.clone() })
}

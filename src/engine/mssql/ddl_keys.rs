//! The DDL for indexes, checks and foreign keys, which are created after a load.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::{
    DIALECT,
    catalog_keys::{OPTIONS, get_index_layout},
    ddl_fragments::{get_clause_if_set, parenthesize_expression},
    properties::{COLLATION, NOT_FOR_REPLICATION},
    types,
};
use crate::{
    engine::{DdlPhase, DdlScript, DdlStep, clauses},
    error::{Classify, ErrorKind, ensure},
    schema::{
        Catalog, CheckConstraint, Column, EngineProperties, ForeignKey, Index, IndexKind, LogicalType, QualifiedName,
        ReferentialAction, Table,
    },
    sql::{
        SqlValidator, calls_user_function,
        tokenizer::{self, Token, TokenKind},
    },
};

const KNOWN_OPTIONS: &str = "FILLFACTOR PAD_INDEX IGNORE_DUP_KEY ALLOW_ROW_LOCKS ALLOW_PAGE_LOCKS \
    OPTIMIZE_FOR_SEQUENTIAL_KEY STATISTICS_NORECOMPUTE DATA_COMPRESSION XML_COMPRESSION";

pub fn add_constraint_steps(
    table: &Table,
    [new_objects, target]: [&Catalog; 2],
    validator: &SqlValidator,
    cascades: &mut CascadeGraph,
    ddl_script: &mut DdlScript,
) -> Result<()> {
    for index in &table.indexes {
        match find_unsupported_reason(table, index) {
            Some(reason) => {
                ddl_script.omitted_objects.push(format!("index {} on {}: {reason}", index.name, table.name))
            }
            None => ddl_script.steps.push(build_index_step(table, index, new_objects, validator)?),
        }
    }
    ddl_script.steps.extend(table.checks.iter().map(|check| build_check_step(&table.name, check)));
    for key in &table.foreign_keys {
        if new_objects.find_table(&key.parent).is_none()
            && let Some(reason) = find_key_type_mismatch(table, key, target)
        {
            ddl_script.omitted_objects.push(format!("foreign key {} on {}: {reason}", key.name, table.name));
            continue;
        }
        let mut key = key.clone();
        for (event, action) in [("DELETE", &mut key.on_delete), ("UPDATE", &mut key.on_update)] {
            if !is_action_supported(table, &key.columns, *action) {
                ddl_script.omitted_objects.push(format!(
                    "ON {event} {} of foreign key {} on {}: it would put NULL in a NOT NULL column",
                    std::mem::take(action).as_sql(),
                    key.name,
                    table.name
                ));
            }
            if !matches!(action, ReferentialAction::NoAction | ReferentialAction::Restrict)
                && !cascades.try_add_cascade(event, &key.parent, &table.name)
            {
                ddl_script.omitted_objects.push(format!(
                    "ON {event} {} of foreign key {} on {}: SQL Server allows no cycle or second path of such actions",
                    std::mem::take(action).as_sql(),
                    key.name,
                    table.name
                ));
            }
        }
        ddl_script.steps.push(build_foreign_key_step(&table.name, &key));
    }
    Ok(())
}

/// A foreign key's columns must match in type, length and collation. The server would report that only after the load.
fn find_key_type_mismatch(table: &Table, key: &ForeignKey, target: &Catalog) -> Option<String> {
    let parent = target.find_table(&key.parent)?;
    let format_type = |column: &Column| {
        let collation = column.collation.as_ref().map(|declared| &declared.name).or(target.native.get(COLLATION));
        let collation = if matches!(column.logical_type, LogicalType::Text { .. }) { collation } else { None };
        let base = types::get_base_type(column).replace("sysname", "nvarchar(128)");
        collation.map_or(base.clone(), |collation| format!("{base} COLLATE {collation}"))
    };
    key.columns.iter().zip(&key.parent_columns).find_map(|(name, parent_name)| {
        let child_type = format_type(table.find_column(name)?);
        let parent_type = format_type(parent.find_column(parent_name)?);
        (!child_type.eq_ignore_ascii_case(&parent_type)).then(|| {
            format!("{name} is {child_type}, and SQL Server needs it to be {parent_type} as in {}", parent.name)
        })
    })
}

/// Whether `columns` accept the value that `action` sets. If not, SQL Server rejects the foreign key, whereas other
/// engines fail only when the action fires.
fn is_action_supported(table: &Table, columns: &[String], action: ReferentialAction) -> bool {
    columns.iter().filter_map(|name| table.find_column(name)).all(|column| match action {
        ReferentialAction::SetNull => column.nullable,
        ReferentialAction::SetDefault => column.nullable || column.default.is_some(),
        _ => true,
    })
}

/// ` WITH (…)`, or an empty string.
pub fn build_options_clause(native: &EngineProperties, validator: &SqlValidator) -> Result<String> {
    let Some(options) = native.get(OPTIONS) else { return Ok(String::new()) };
    for option in options.split(", ") {
        let (name, value) =
            option.split_once(" = ").context_as(ErrorKind::InvalidBundle, "a storage option has no value")?;
        ensure!(
            KNOWN_OPTIONS.split_whitespace().any(|known| known == name),
            UntrustedSql,
            "a storage option is not known"
        );
        validator.validate_word(value)?;
    }
    Ok(format!(" WITH ({options})"))
}

fn find_unsupported_reason(table: &Table, index: &Index) -> Option<&'static str> {
    let is_large = |name: &&str| {
        table
            .find_column(name)
            .is_some_and(|column| column.native_type.ends_with("(max)") || column.logical_type == LogicalType::Xml)
    };
    match (get_index_layout(index), index.get_column_names()) {
        (Some("CLUSTERED COLUMNSTORE" | "NONCLUSTERED COLUMNSTORE"), _) => None,
        _ if index.is_non_btree => Some("XML, spatial and other special indexes are not reproduced"),
        _ if index.disabled && index.is_unique() => Some("it is disabled, so its keys may not be unique"),
        (_, None) => Some("SQL Server cannot index an expression"),
        (None, _) if index.filter.as_deref().is_some_and(|sql| !is_simple_filter(sql)) => {
            Some("SQL Server filters an index only by comparisons with constants, joined by AND")
        }
        (_, Some(columns)) => columns.iter().any(is_large).then_some("its values are too long for a key"),
    }
}

/// Whether a translated predicate conforms to the restricted grammar of a filtered index.
fn is_simple_filter(sql: &str) -> bool {
    let Ok(mut tokens) = tokenizer::tokenize(sql, true) else { return false };
    tokens.retain(|token| !token.is_keyword_or_symbol("(") && !token.is_keyword_or_symbol(")"));
    let is_any = |token: &Token, words: &[&str]| words.iter().any(|word| token.is_keyword_or_symbol(word));
    tokens.split(|token| token.is_keyword_or_symbol("and")).all(|term| match term {
        [column, operator, operands @ ..] => {
            column.kind == TokenKind::QuotedName
                && is_any(operator, &["is", "in", "=", "<", ">", "!"])
                && !operands.iter().any(|token| token.kind == TokenKind::QuotedName || is_any(token, &["or", "+", "*"]))
                && !operands
                    .windows(2)
                    .any(|pair| pair[0].kind == TokenKind::Number && pair[1].is_keyword_or_symbol("-"))
        }
        _ => false,
    })
}

fn build_index_step(table: &Table, index: &Index, new_objects: &Catalog, validator: &SqlValidator) -> Result<DdlStep> {
    let table_name = DIALECT.quote_name(&table.name);
    let name = DIALECT.quote_identifier(&index.name);
    let layout = match get_index_layout(index) {
        Some(declared @ ("CLUSTERED" | "NONCLUSTERED" | "CLUSTERED COLUMNSTORE" | "NONCLUSTERED COLUMNSTORE")) => {
            declared
        }
        _ if index.kind == IndexKind::Primary => "CLUSTERED",
        _ => "NONCLUSTERED",
    };
    let keys = match layout {
        "CLUSTERED COLUMNSTORE" => String::new(),
        _ => format!(" ({})", clauses::format_index_keys(DIALECT, index)),
    };
    let filter: Vec<_> = index
        .filter
        .iter()
        .map(|sql| parenthesize_expression(sql))
        .chain(build_null_filter(table, index, new_objects))
        .collect();
    let options = build_options_clause(&index.native, validator)?;
    let mut restore_sql = vec![if index.is_constraint() && filter.is_empty() {
        let kind = if index.kind == IndexKind::Primary { "PRIMARY KEY" } else { "UNIQUE" };
        format!("ALTER TABLE {table_name} ADD CONSTRAINT {name} {kind} {layout}{keys}{options}")
    } else {
        let clause = |words: String, applies: bool| if applies { words } else { String::new() };
        let include =
            clause(format!(" INCLUDE ({})", clauses::quote_names(DIALECT, &index.include)), !index.include.is_empty());
        let filter = clause(format!(" WHERE {}", filter.join(" AND ")), !filter.is_empty());
        let unique = if index.is_unique() { "UNIQUE " } else { "" };
        format!("CREATE {unique}{layout} INDEX {name} ON {table_name}{keys}{include}{filter}{options}")
    }];
    if index.disabled {
        restore_sql.push(format!("ALTER INDEX {name} ON {table_name} DISABLE"));
    }
    // Building a clustered index rebuilds all the others, so it goes first.
    let phase = if layout.starts_with("CLUSTERED") { DdlPhase::Index } else { DdlPhase::Key };
    Ok(DdlStep::new(phase, &table.name, format!("index {}", index.name), Vec::new(), restore_sql))
}

/// SQL Server treats NULLs as equal in a unique index, unless a filter excludes them. A foreign key cannot reference a
/// filtered index.
fn build_null_filter(table: &Table, index: &Index, new_objects: &Catalog) -> Vec<String> {
    let columns = index.get_column_names().unwrap_or_default();
    let mut keys = new_objects.tables.iter().flat_map(|child| &child.foreign_keys);
    let referenced = keys.any(|key| key.parent == table.name && key.parent_columns == columns);
    if !index.is_unique() || index.nulls_equal || index.kind == IndexKind::Primary || referenced {
        return Vec::new();
    }
    let nullable = columns.into_iter().filter(|name| table.find_column(name).is_some_and(|column| column.nullable));
    nullable.map(|name| format!("{} IS NOT NULL", DIALECT.quote_identifier(name))).collect()
}

/// Makes `step` add a constraint in its original trusted and enabled state.
fn build_constraint_step(mut step: DdlStep, name: &str, definition: &str, untrusted: bool, disabled: bool) -> DdlStep {
    let table = DIALECT.quote_name(&step.table);
    let name = DIALECT.quote_identifier(name);
    let add = |validation: &str| {
        let disable = disabled.then(|| format!("ALTER TABLE {table} NOCHECK CONSTRAINT {name}"));
        [format!("ALTER TABLE {table} WITH {validation} ADD CONSTRAINT {name} {definition}")]
            .into_iter()
            .chain(disable)
            .collect()
    };
    step.restore_sql = add(if untrusted || disabled { "NOCHECK" } else { "CHECK" });
    step.restore_novalidate_sql = add("NOCHECK");
    step
}

fn build_check_step(table: &QualifiedName, check: &CheckConstraint) -> DdlStep {
    let replication = get_clause_if_set(&check.native, NOT_FOR_REPLICATION, "NOT FOR REPLICATION ");
    let definition = format!("CHECK {replication}{}", parenthesize_expression(&check.expression));
    // A function may read any table, so its check is validated after all are loaded.
    let phase = if calls_user_function(&check.expression, DIALECT) { DdlPhase::Trigger } else { DdlPhase::Check };
    let step = DdlStep::new(phase, table, format!("check {}", check.name), Vec::new(), Vec::new());
    build_constraint_step(step, &check.name, &definition, check.unvalidated, check.disabled)
}

pub fn build_foreign_key_step(table: &QualifiedName, key: &ForeignKey) -> DdlStep {
    // SQL Server has no deferred constraints, so NO ACTION is equivalent to RESTRICT.
    let actions = clauses::format_referential_actions(key).replace("RESTRICT", "NO ACTION");
    let replication = get_clause_if_set(&key.native, NOT_FOR_REPLICATION, " NOT FOR REPLICATION");
    let definition = format!("{}{actions}{replication}", clauses::format_foreign_key(DIALECT, key));
    let step = DdlStep {
        parent: Some(key.parent.clone()),
        ..DdlStep::new(DdlPhase::ForeignKey, table, format!("foreign key {}", key.name), Vec::new(), Vec::new())
    };
    build_constraint_step(step, &key.name, &definition, key.unvalidated, key.disabled)
}

/// For each event, the pairs of tables in which a change to the first cascades to the second.
#[derive(Default)]
pub struct CascadeGraph(HashMap<&'static str, HashSet<(QualifiedName, QualifiedName)>>);

impl CascadeGraph {
    pub fn from_catalog(catalog: &Catalog) -> Self {
        let mut cascades = Self::default();
        for (table, key) in
            catalog.tables.iter().flat_map(|table| table.foreign_keys.iter().map(move |key| (table, key)))
        {
            for (event, _) in [("DELETE", key.on_delete), ("UPDATE", key.on_update)]
                .iter()
                .filter(|(_, action)| *action != ReferentialAction::NoAction)
            {
                cascades.try_add_cascade(event, &key.parent, &table.name);
            }
        }
        cascades
    }

    /// Adds a cascading action. Returns `false` if it would create a cycle or multiple cascade paths.
    fn try_add_cascade(&mut self, event: &'static str, parent: &QualifiedName, child: &QualifiedName) -> bool {
        let reachable_pairs = self.0.entry(event).or_default();
        let ancestors = reachable_pairs.iter().filter(|(_, to)| to == parent).map(|(from, _)| from).chain([parent]);
        let descendants: Vec<_> =
            reachable_pairs.iter().filter(|(from, _)| from == child).map(|(_, to)| to).chain([child]).collect();
        let added: Vec<_> =
            ancestors.flat_map(|from| descendants.iter().map(|&to| (from.clone(), to.clone()))).collect();
        let allowed = added.iter().all(|pair| pair.0 != pair.1 && !reachable_pairs.contains(pair));
        if allowed {
            reachable_pairs.extend(added);
        }
        allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn filtered_index_accepts_only_simple_predicates() {
        for sql in ["[a] IS NOT NULL", "(([a] >= -1) AND ([b] IN (1, -2)))", "[a] <> N'x or y'"] {
            assert!(is_simple_filter(sql), "{sql}");
        }
        for sql in
            ["[a] = 1 OR [a] = 2", "NOT [a] = 1", "[a] NOT IN (1)", "[a] BETWEEN 1 AND 2", "[a] < [b]", "0 < [a]"]
        {
            assert!(!is_simple_filter(sql), "{sql}");
        }
    }
}

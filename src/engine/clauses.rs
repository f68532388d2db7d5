//! Builds the standard SQL clauses that all engines share.

use super::Dialect;
use crate::schema::{Column, ForeignKey, Index, ReferentialAction, SequenceState};

pub fn quote_names(dialect: &dyn Dialect, names: &[String]) -> String {
    dialect.quote_list(&names.iter().map(String::as_str).collect::<Vec<_>>())
}

pub fn quote_column_names(dialect: &dyn Dialect, columns: &[Column]) -> String {
    dialect.quote_list(&columns.iter().map(|column| column.name.as_str()).collect::<Vec<_>>())
}

/// `"a", (lower("b")) DESC`
pub fn format_index_keys(dialect: &dyn Dialect, index: &Index) -> String {
    let parts = index.key_columns.iter().map(|part| {
        let key = if part.expression { format!("({})", part.column) } else { dialect.quote_identifier(&part.column) };
        key + if part.descending { " DESC" } else { "" }
    });
    parts.collect::<Vec<_>>().join(", ")
}

/// `FOREIGN KEY (…) REFERENCES … (…)`
pub fn format_foreign_key(dialect: &dyn Dialect, key: &ForeignKey) -> String {
    let columns = quote_names(dialect, &key.columns);
    let parent_columns = quote_names(dialect, &key.parent_columns);
    format!("FOREIGN KEY ({columns}) REFERENCES {} ({parent_columns})", dialect.quote_name(&key.parent))
}

/// ` ON DELETE … ON UPDATE …`, omitting the default `NO ACTION`.
pub fn format_referential_actions(key: &ForeignKey) -> String {
    [("DELETE", key.on_delete), ("UPDATE", key.on_update)]
        .into_iter()
        .filter(|(_, action)| *action != ReferentialAction::NoAction)
        .map(|(event, action)| format!(" ON {event} {}", action.as_sql()))
        .collect()
}

pub fn format_deferrability(key: &ForeignKey) -> &'static str {
    match (key.deferrable, key.initially_deferred) {
        (false, _) => "",
        (true, false) => " DEFERRABLE",
        (true, true) => " DEFERRABLE INITIALLY DEFERRED",
    }
}

/// `START WITH … INCREMENT BY …`, with the bounds and `CYCLE` where set.
pub fn format_sequence_options(sequence_state: &SequenceState) -> String {
    let format_bound = |keyword, value: Option<i128>| value.map_or_default(|value| format!(" {keyword} {value}"));
    let min = format_bound("MINVALUE", sequence_state.min);
    let max = format_bound("MAXVALUE", sequence_state.max);
    format!(
        "START WITH {} INCREMENT BY {}{min}{max}{}",
        sequence_state.start,
        sequence_state.increment,
        if sequence_state.cycle { " CYCLE" } else { "" }
    )
}

/// A predicate that is true for a row, aliased `c`, that violates `key`. `parent` is the referenced `FROM` item.
pub fn build_orphan_predicate(dialect: &dyn Dialect, key: &ForeignKey, parent: &str) -> String {
    let not_null_terms: Vec<_> =
        key.columns.iter().map(|column| format!("c.{} IS NOT NULL", dialect.quote_identifier(column))).collect();
    let column_pairs = key.parent_columns.iter().zip(&key.columns);
    // A subquery that runs for each row needs the parent's index; `+` makes the comparison use the parent's type.
    let plus = if dialect.get_capabilities().lacks_semi_join { "+" } else { "" };
    let equality_terms: Vec<_> = column_pairs
        .map(|(parent, child)| {
            format!("p.{} = {plus}c.{}", dialect.quote_identifier(parent), dialect.quote_identifier(child))
        })
        .collect();
    let not_null_terms = not_null_terms.join(if key.match_full { " OR " } else { " AND " });
    format!("({not_null_terms}) AND NOT EXISTS (SELECT 1 FROM {parent} p WHERE {})", equality_terms.join(" AND "))
}

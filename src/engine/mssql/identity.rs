//! Reseeds identity columns with `DBCC CHECKIDENT`.

use anyhow::Result;

use super::{DIALECT, properties::MEMORY_OPTIMIZED};
use crate::{
    error::{Classify, ErrorKind},
    schema::{Column, IdentityKind, LogicalType, QualifiedName, Table},
};

pub fn has_identity(columns: &[Column]) -> bool {
    columns.iter().filter_map(|column| column.identity.as_ref()).any(|identity| identity.kind != IdentityKind::Sequence)
}

/// A memory-optimized table cannot be reseeded; its identity continues from the highest value.
pub fn supports_reseed(table: &Table) -> bool {
    has_identity(&table.columns) && !table.native.contains_key(MEMORY_OPTIMIZED)
}

fn format_table_literal(table: &QualifiedName) -> String {
    let name = DIALECT.format_text_literal(&DIALECT.quote_name(table));
    // Babelfish rejects the `N` prefix here, and an ASCII literal does not need it.
    if name.is_ascii() { name[1..].to_owned() } else { name }
}

pub fn build_checkident_sql(table: &QualifiedName, action: &str) -> String {
    format!("DBCC CHECKIDENT ({}, {action}) WITH NO_INFOMSGS", format_table_literal(table))
}

/// If a table has had no insert since it was created or truncated, its next identity value is the new seed; otherwise
/// it is the seed plus the increment. The SQL tests `last_value` first, since reseeding's effect on it is undocumented.
pub fn build_reseed_sql(table: &Table, column: &Column, next: i128) -> Result<Vec<String>> {
    if !supports_reseed(table) {
        return Ok(Vec::new());
    }
    let identity = column
        .identity
        .as_ref()
        .with_context_as(ErrorKind::Internal, || format!("{}.{} is not an identity column", table.name, column.name))?;
    let clamp_to_type = |value: i128| match column.logical_type {
        LogicalType::Int { bits } => {
            let (min, max) = LogicalType::get_integer_range(bits);
            value.clamp(min.into(), max.into())
        }
        _ => value,
    };
    let last = clamp_to_type(next.saturating_sub(identity.sequence_state.increment.into()));
    let next = clamp_to_type(next);
    let name = format_table_literal(&table.name);
    let build_reseed = |seed| build_checkident_sql(&table.name, &format!("RESEED, {seed}"));
    let has_last_value = format!(
        "EXISTS (SELECT 1 FROM sys.identity_columns WHERE object_id = OBJECT_ID({name}) AND last_value IS NOT NULL)"
    );
    Ok(vec![format!("IF {has_last_value} {} ELSE {}", build_reseed(last), build_reseed(next))])
}

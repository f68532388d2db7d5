//! SQLite's DDL for `--create`.

use anyhow::Result;

use super::{DIALECT, ddl_parser, properties::SQL};
use crate::{
    engine::{DdlPhase, DdlScript, DdlStep, clauses},
    error::ensure,
    schema::{Catalog, Column, Generated, Index, IndexKind, Table},
    sql::tokenizer,
    value::Value,
};

pub fn generate_ddl(desired_catalog: &Catalog) -> Result<DdlScript> {
    let mut script = DdlScript::default();
    for table in &desired_catalog.tables {
        script.statements.push(
            validate_source_ddl(table.native.get(SQL), &["TABLE", &table.name.name])?
                .unwrap_or_else(|| build_create_table_sql(table)),
        );
        for index in table.indexes.iter().filter(|index| !index.is_constraint()) {
            let kind = if index.is_unique() { &["UNIQUE", "INDEX"][..] } else { &["INDEX"] };
            let expected_prefix = [kind, &[&index.name, "ON", &table.name.name]].concat();
            let create_sql = validate_source_ddl(index.native.get(SQL), &expected_prefix)?
                .unwrap_or_else(|| build_create_index_sql(table, index));
            script.steps.push(DdlStep::new(
                DdlPhase::Index,
                &table.name,
                format!("index {}", index.name),
                vec![],
                vec![create_sql],
            ));
        }
    }
    Ok(script)
}

/// Returns the source's `sql` if it creates exactly the object that `expected_prefix` names. The text after the name is safe:
/// SQLite allows no function with side effects in a schema.
fn validate_source_ddl(sql: Option<&String>, expected_prefix: &[&str]) -> Result<Option<String>> {
    let Some(sql) = sql else { return Ok(None) };
    let tokens = ddl_parser::tokenize_without_comments(sql)?;
    ensure!(
        !sql.contains('\0') && !tokens.iter().any(|token| token.is_keyword_or_symbol(";")),
        UntrustedSql,
        "the bundle's SQL {} is not one statement",
        Value::Text(sql).format_excerpt()
    );
    let expected = ["CREATE"].iter().chain(expected_prefix).chain(&["("]);
    let matches = tokens.len() > expected_prefix.len() + 1
        && tokens.iter().zip(expected).all(|(token, word)| token.to_unquoted().eq_ignore_ascii_case(word));
    Ok(matches.then(|| tokenizer::get_source_text(sql, &tokens).to_owned()))
}

/// Formats the name, type and collation of `column`.
pub fn format_column_declaration(column: &Column) -> String {
    let collation = column.collation.as_ref().map(|name| format!(" COLLATE {}", DIALECT.quote_identifier(&name.name)));
    format!("{} {}", DIALECT.quote_identifier(&column.name), column.native_type).trim_end().to_owned()
        + &collation.unwrap_or_default()
}

fn build_create_table_sql(table: &Table) -> String {
    let autoincrement_column = table
        .find_primary_key()
        .and_then(Index::get_column_names)
        .filter(|key| key.len() == 1)
        .and_then(|key| table.find_column(key[0]));
    let autoincrement_column = autoincrement_column
        .filter(|column| column.identity.is_some() && column.native_type == "INTEGER")
        .map(|column| &column.name);
    let columns = table.columns.iter().map(|column| {
        let value_clause = match (&column.generated, &column.default) {
            _ if autoincrement_column == Some(&column.name) => " PRIMARY KEY AUTOINCREMENT".to_owned(),
            (Some(Generated::Stored(expression)), _) => format!(" AS ({expression}) STORED"),
            (Some(Generated::Virtual(expression)), _) => format!(" AS ({expression})"),
            (_, Some(default)) => format!(" DEFAULT ({default})"),
            _ => String::new(),
        };
        format!("{}{}{value_clause}", format_column_declaration(column), if column.nullable { "" } else { " NOT NULL" })
    });
    let keys = table.indexes.iter().filter_map(|index| match index.kind {
        IndexKind::Primary if autoincrement_column.is_none() => {
            Some(format!("PRIMARY KEY ({})", clauses::format_index_keys(DIALECT, index)))
        }
        IndexKind::UniqueConstraint => Some(format!("UNIQUE ({})", clauses::format_index_keys(DIALECT, index))),
        _ => None,
    });
    let checks = table
        .checks
        .iter()
        .map(|check| format!("CONSTRAINT {} CHECK ({})", DIALECT.quote_identifier(&check.name), check.expression));
    let foreign_keys = table.foreign_keys.iter().map(|key| {
        format!(
            "CONSTRAINT {} {}{}{}",
            DIALECT.quote_identifier(&key.name),
            clauses::format_foreign_key(DIALECT, key),
            clauses::format_referential_actions(key),
            clauses::format_deferrability(key)
        )
    });
    let items: Vec<_> = columns.chain(keys).chain(checks).chain(foreign_keys).collect();
    format!("CREATE TABLE {} (\n    {}\n)", DIALECT.quote_name(&table.name), items.join(",\n    "))
}

fn build_create_index_sql(table: &Table, index: &Index) -> String {
    format!(
        "CREATE {}INDEX {} ON {} ({}){}",
        if index.is_unique() { "UNIQUE " } else { "" },
        DIALECT.quote_identifier(&index.name),
        DIALECT.quote_name(&table.name),
        clauses::format_index_keys(DIALECT, index),
        index.filter.as_ref().map_or_default(|filter| format!(" WHERE ({filter})"))
    )
}

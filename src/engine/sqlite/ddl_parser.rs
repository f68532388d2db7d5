//! Parses `CREATE` statements for what the pragmas omit: checks, collations, expressions and deferrability.

use anyhow::Result;

use crate::{
    error::{Classify, ErrorKind},
    schema::{CheckConstraint, Generated, Index, QualifiedName, Table},
    sql::tokenizer::{self, Token, TokenKind},
};

pub fn tokenize_without_comments(sql: &str) -> Result<Vec<Token<'_>>> {
    Ok(tokenizer::tokenize(sql, true)?.into_iter().filter(|token| token.kind != TokenKind::Comment).collect())
}

/// The tokens inside the first parentheses at or after `start_index`.
fn find_parenthesized_tokens<'t, 'a>(tokens: &'t [Token<'a>], start_index: usize) -> Option<&'t [Token<'a>]> {
    let open_index =
        start_index + tokens.get(start_index..)?.iter().position(|token| token.is_keyword_or_symbol("("))?;
    Some(&tokens[open_index + 1..tokenizer::find_closing_parenthesis(tokens, open_index)?])
}

/// The tokens as text, without the comments that were between them.
fn join_tokens(tokens: &[Token]) -> String {
    let gaps = tokens
        .windows(2)
        .map(|adjacent_tokens| if adjacent_tokens[0].get_end_offset() == adjacent_tokens[1].start { "" } else { " " })
        .chain([""]);
    tokens.iter().zip(gaps).flat_map(|(token, gap)| [token.text, gap]).collect()
}

/// Adds the properties in `sql` to `table`, whose foreign keys must be in declaration order. Returns whether the table
/// has AUTOINCREMENT.
pub fn parse_table_definition(table: &mut Table, sql: &str) -> Result<bool> {
    let tokens = tokenize_without_comments(sql)?;
    let mut foreign_key_count = 0;
    let column_list = find_parenthesized_tokens(&tokens, 0)
        .context_as(ErrorKind::Unsupported, "the CREATE TABLE statement has no column list")?;
    for (column_index, item) in tokenizer::split_list_items(column_list).enumerate() {
        let mut token_index = 0;
        let mut constraint_name = None;
        while let Some(token) = item.get(token_index) {
            let next = item.get(token_index + 1);
            let get_parenthesized_text = || find_parenthesized_tokens(item, token_index).map_or_default(join_tokens);
            match (token.text.to_ascii_uppercase().as_str(), table.columns.get_mut(column_index)) {
                ("(", _) => token_index = tokenizer::find_closing_parenthesis(item, token_index).unwrap_or(token_index),
                ("CONSTRAINT", _) => constraint_name = next.map(Token::to_unquoted),
                ("CHECK", _) => {
                    let name = constraint_name
                        .take()
                        .unwrap_or_else(|| format!("{}_check{}", table.name.name, table.checks.len() + 1));
                    table.checks.push(CheckConstraint {
                        name,
                        expression: get_parenthesized_text(),
                        ..CheckConstraint::default()
                    });
                }
                ("COLLATE", Some(column)) => {
                    column.collation = next
                        .filter(|name| !name.is_keyword_or_symbol("BINARY"))
                        .map(|name| QualifiedName::without_schema(name.to_unquoted()))
                }
                ("AS", Some(column)) => {
                    if let Some(Generated::Stored(expression) | Generated::Virtual(expression)) = &mut column.generated
                    {
                        *expression = get_parenthesized_text();
                    }
                }
                ("PRIMARY" | "UNIQUE" | "NULL" | "DEFAULT", _) => constraint_name = None,
                ("REFERENCES", _) => {
                    if let (Some(key), Some(name)) =
                        (table.foreign_keys.get_mut(foreign_key_count), constraint_name.take())
                    {
                        key.name = name;
                    }
                    foreign_key_count += 1;
                }
                ("DEFERRED", _)
                    if token_index >= 3
                        && item[token_index - 1].is_keyword_or_symbol("INITIALLY")
                        && !item[token_index - 3].is_keyword_or_symbol("NOT") =>
                {
                    if let Some(key) =
                        foreign_key_count.checked_sub(1).and_then(|last| table.foreign_keys.get_mut(last))
                    {
                        key.deferrable = true;
                        key.initially_deferred = true;
                    }
                }
                _ => {}
            }
            token_index += 1;
        }
    }
    Ok(tokens.iter().any(|token| token.is_keyword_or_symbol("AUTOINCREMENT")))
}

/// Adds an index's expressions and filter.
pub fn parse_index_definition(index: &mut Index, sql: &str) -> Result<()> {
    let tokens = tokenize_without_comments(sql)?;
    let column_list = find_parenthesized_tokens(&tokens, 0)
        .context_as(ErrorKind::Unsupported, "the CREATE INDEX statement has no column list")?;
    for (part, item) in index.key_columns.iter_mut().zip(tokenizer::split_list_items(column_list)) {
        if part.expression {
            part.column = join_tokens(
                item.split_last()
                    .filter(|(last, _)| last.is_keyword_or_symbol("ASC") || last.is_keyword_or_symbol("DESC"))
                    .map_or(item, |(_, preceding_tokens)| preceding_tokens),
            );
        }
    }
    index.filter = tokens
        .iter()
        .position(|token| token.is_keyword_or_symbol("WHERE"))
        .map(|token_index| join_tokens(&tokens[token_index + 1..]));
    Ok(())
}

//! SQL fragments that the DDL of tables and of keys share.

use crate::{schema::EngineProperties, sql::tokenizer};

/// `clause` if `native` has `key`.
pub fn get_clause_if_set<'a>(native: &EngineProperties, key: &str, clause: &'a str) -> &'a str {
    if native.contains_key(key) { clause } else { "" }
}

/// Encloses `sql` in parentheses, unless it already is, as definitions from the server's catalog are.
pub fn parenthesize_expression(sql: &str) -> String {
    let is_enclosed = |tokens: Vec<tokenizer::Token>| {
        tokens.first().is_some_and(|first| first.is_keyword_or_symbol("("))
            && tokenizer::find_closing_parenthesis(&tokens, 0) == Some(tokens.len() - 1)
    };
    if tokenizer::tokenize(sql, true).is_ok_and(is_enclosed) { sql.to_owned() } else { format!("({sql})") }
}

//! Recognizes calls of user-defined functions in the expressions that a server's catalog returns.

use super::{Grammar, tokenizer};

/// Catalogs qualify every function that is not built in with its schema. Such a function may read any table.
pub fn calls_user_function(expression: &str, grammar: &dyn Grammar) -> bool {
    let tokens = tokenizer::tokenize(expression, grammar.get_lexical_syntax().bracket_quotes).unwrap_or_default();
    tokens.array_windows().any(|[dot, name, parenthesis]| {
        dot.is_keyword_or_symbol(".") && name.is_name() && parenthesis.is_keyword_or_symbol("(")
    })
}

//! Validates the SQL fragments in a bundle against injection and an allow-list of functions. A bundle is untrusted,
//! and a CHECK expression alone can read the server's files.

use std::{collections::HashSet, fmt};

use anyhow::{Context, Result};

use super::{
    Grammar,
    tokenizer::{self, Token, TokenKind},
};
use crate::{
    error::{bail, ensure},
    value::Value,
};

/// Words that begin a statement or a query. Some engines need no semicolon before them.
const STATEMENT_WORDS: &str = "select table insert update delete merge drop alter create grant revoke deny exec execute \
    declare truncate copy backup restore shutdown kill dbcc waitfor reconfigure use begin commit rollback go";
/// Words that would turn a type into a column definition.
const CLAUSE_WORDS: &str = "default check generated as references constraint using primary unique collate";
/// Keywords that may precede a parenthesis without being a function call.
const OPERATOR_WORDS: &str = "and or not in is like ilike glob between case when then else any all some array row from \
    to for as zone escape both leading trailing of";

pub struct SqlValidator {
    allowed_functions: HashSet<&'static str>,
    bracket_quotes: bool,
    trusts_functions: bool,
}

/// A well-formed expression calls a function that is not on the allow-list.
#[derive(Debug)]
pub struct DisallowedFunction(pub String);

impl fmt::Display for DisallowedFunction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the expression uses {}, which is not on the allow-list (--trust-expressions allows it)", self.0)
    }
}

impl std::error::Error for DisallowedFunction {}

impl SqlValidator {
    /// With `trusts_functions`, any function is allowed. The structural checks still apply.
    pub fn new(grammar: &dyn Grammar, trusts_functions: bool) -> Self {
        let allowed_functions =
            OPERATOR_WORDS.split_whitespace().chain(grammar.get_allowed_functions().iter().copied()).collect();
        Self { allowed_functions, bracket_quotes: grammar.get_lexical_syntax().bracket_quotes, trusts_functions }
    }

    /// One expression or clause, with no comma outside parentheses. Fails as [`DisallowedFunction`] for an
    /// unknown function.
    pub fn validate_expression<'a>(&self, sql: &'a str) -> Result<&'a str> {
        let tokens = self.tokenize_fragment(sql)?;
        ensure!(
            tokenizer::split_list_items(&tokens).count() == 1,
            UntrustedSql,
            "{} is not one expression",
            Value::Text(sql).format_excerpt()
        );
        self.check_function_calls(&tokens).map(|()| sql)
    }

    pub fn validate_type_name<'a>(&self, sql: &'a str) -> Result<&'a str> {
        let tokens = self.tokenize_fragment(sql)?;
        let is_type_token = |token: &Token| match token.kind {
            TokenKind::Symbol => "().,[]-*".contains(token.text),
            TokenKind::Word => !is_keyword_in(token, CLAUSE_WORDS),
            kind => kind != TokenKind::String,
        };
        ensure!(
            tokens.iter().all(is_type_token) && tokenizer::split_list_items(&tokens).count() == 1,
            UntrustedSql,
            "{} is not a type",
            Value::Text(sql).format_excerpt()
        );
        Ok(sql)
    }

    /// A single bare word, such as a collation's or an option's name.
    pub fn validate_word<'a>(&self, sql: &'a str) -> Result<&'a str> {
        let is_identifier = !sql.is_empty() && sql.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        ensure!(is_identifier, UntrustedSql, "{} is not a plain word", Value::Text(sql).format_excerpt());
        self.tokenize_fragment(sql).map(|_| sql)
    }

    /// Tokenizes `sql`. Fails if any server could parse it as extending beyond its position in a statement.
    fn tokenize_fragment<'a>(&self, sql: &'a str) -> Result<Vec<Token<'a>>> {
        let check = || {
            ensure!(!sql.contains('\0'), UntrustedSql, "the text contains a NUL character");
            let tokens = tokenizer::tokenize(sql, self.bracket_quotes)?;
            let mut depth = 0_i32;
            for (token_index, token) in tokens.iter().enumerate() {
                depth += i32::from(token.is_keyword_or_symbol("(")) - i32::from(token.is_keyword_or_symbol(")"));
                let next = tokens.get(token_index + 1);
                // E'…', q'[…]' and U&'…' have engine-specific termination rules.
                let prefixes_quote = next
                    .is_some_and(|next| next.kind == TokenKind::String && next.start == token.get_end_offset())
                    && (token.is_keyword_or_symbol("&")
                        || token.kind == TokenKind::Word
                            && !is_keyword_in(token, "n x b date timestamp interval in like and or"));
                if depth < 0
                    || prefixes_quote
                    || token.kind == TokenKind::Comment
                    || (token.kind == TokenKind::Symbol && ";$\\`".contains(token.text))
                    || token.text.starts_with('`')
                    || is_keyword_in(token, STATEMENT_WORDS)
                {
                    bail!(UntrustedSql, "unexpected token `{}`", token.text.chars().take(20).collect::<String>());
                }
            }
            ensure!(depth == 0, UntrustedSql, "a parenthesis is not closed");
            Ok(tokens)
        };
        check().with_context(|| format!("the bundle's SQL {} is rejected", Value::Text(sql).format_excerpt()))
    }

    fn check_function_calls(&self, tokens: &[Token]) -> Result<()> {
        if self.trusts_functions {
            return Ok(());
        }
        for (token_index, token) in tokens.iter().enumerate().filter(|(_, token)| token.is_name()) {
            let get_preceding =
                |distance: usize| token_index.checked_sub(distance).map(|token_index| &tokens[token_index]);
            let is_qualified = get_preceding(1).is_some_and(|token| token.is_keyword_or_symbol("."));
            let is_allowed = if tokens.get(token_index + 1).is_some_and(|next| next.is_keyword_or_symbol("(")) {
                // A quoted keyword or a user schema would resolve to a user-defined function.
                let name = token.to_unquoted().to_lowercase();
                let is_built_in =
                    !is_qualified || get_preceding(2).is_some_and(|schema| is_keyword_in(schema, "pg_catalog sys"));
                let is_operator = OPERATOR_WORDS.split_whitespace().any(|word| word == name);
                is_built_in
                    && self.allowed_functions.contains(name.as_str())
                    && !(is_operator && token.kind == TokenKind::QuotedName)
            } else {
                // `value.name` can call a function too, so a dot may only qualify a type, collation or sequence.
                !is_qualified
                    || token.to_unquoted().eq_ignore_ascii_case("nextval")
                    || tokens.get(token_index + 1).is_some_and(|next| next.is_keyword_or_symbol("."))
                    || (get_preceding(2).is_some_and(Token::is_name)
                        && get_preceding(3).is_some_and(|token| is_keyword_in(token, "collate for as")))
                    || (get_preceding(2).is_some_and(Token::is_name)
                        && [get_preceding(3), get_preceding(4)]
                            .iter()
                            .all(|token| token.is_some_and(|token| token.is_keyword_or_symbol(":"))))
            };
            if !is_allowed {
                return Err(DisallowedFunction(token.text.to_owned()).into());
            }
        }
        Ok(())
    }
}

fn is_keyword_in(token: &Token, words: &str) -> bool {
    token.kind == TokenKind::Word && words.split_whitespace().any(|word| token.is_keyword_or_symbol(word))
}

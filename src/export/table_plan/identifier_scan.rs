//! Finds and replaces the identifiers in an expression, such as a check or a computed column. When in doubt, it
//! reports a match.

use std::collections::HashSet;

use crate::{
    engine::Dialect,
    sql::tokenizer::{self, Token},
};

pub struct ReferencedIdentifiers {
    text: String,
    /// `None` if the SQL cannot be tokenized, and so may use any name.
    names: Option<IdentifierSets>,
}

struct IdentifierSets {
    identifiers: HashSet<String>,
    /// The identifiers that are not just the qualifier of a column.
    non_qualifiers: HashSet<String>,
    has_wildcard: bool,
}

impl ReferencedIdentifiers {
    pub fn from_sql(sql: &str, dialect: &dyn Dialect) -> Self {
        let names = tokenize_expression(sql, dialect).map(|tokens| {
            let is_qualifier = |token_index: usize| {
                tokens.get(token_index + 1).is_some_and(|dot| dot.is_keyword_or_symbol("."))
                    && tokens.get(token_index + 2).is_some_and(Token::is_name)
            };
            let name_indexes = (0..tokens.len()).filter(|&token_index| tokens[token_index].is_name());
            let name = |token_index: usize| tokens[token_index].to_unquoted().to_lowercase();
            let is_wildcard_argument = |[function, open, star]: &[Token; 3]| {
                open.is_keyword_or_symbol("(")
                    && star.is_keyword_or_symbol("*")
                    && !function.is_keyword_or_symbol("count")
            };
            IdentifierSets {
                identifiers: name_indexes.clone().map(name).collect(),
                non_qualifiers: name_indexes.filter(|&token_index| !is_qualifier(token_index)).map(name).collect(),
                has_wildcard: tokens.array_windows().any(is_wildcard_argument),
            }
        });
        Self { text: sql.to_lowercase(), names }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.is_in_set(name, |names| &names.identifiers)
    }

    /// Whether `name` occurs other than as a column's qualifier: as a table to read, or as a whole row.
    pub fn contains_non_qualifier(&self, name: &str) -> bool {
        self.is_in_set(name, |names| &names.non_qualifiers)
    }

    /// `qualified_name` is that of a view or a routine, with or without its schema.
    pub fn contains_object(&self, qualified_name: &str) -> bool {
        self.contains(qualified_name)
            || qualified_name.match_indices('.').any(|(dot, _)| self.contains(&qualified_name[dot + 1..]))
    }

    /// Whether a function takes all columns, as in `CHECKSUM(*)`.
    pub fn has_wildcard(&self) -> bool {
        self.names.as_ref().is_none_or(|names| names.has_wildcard)
    }

    fn is_in_set(&self, name: &str, select_set: fn(&IdentifierSets) -> &HashSet<String>) -> bool {
        let name = name.to_lowercase();
        // The lexer ends a bare word at characters that some engines allow in one.
        let is_split_word = || name.contains(['#', '@']) && self.text.contains(&name);
        self.names.as_ref().is_none_or(|names| select_set(names).contains(&name) || is_split_word())
    }
}

/// `None` if a quote is not closed, or a name is spelled with Unicode escapes.
pub fn tokenize_expression<'a>(sql: &'a str, dialect: &dyn Dialect) -> Option<Vec<Token<'a>>> {
    let tokens = tokenizer::tokenize(sql, dialect.get_lexical_syntax()).ok()?;
    let is_escaped_name = |[prefix, ampersand, name]: &[Token; 3]| {
        prefix.is_keyword_or_symbol("u")
            && ampersand.is_keyword_or_symbol("&")
            && name.text.starts_with('"')
            && name.start == prefix.start + 2
    };
    (!tokens.array_windows().any(is_escaped_name)).then_some(tokens)
}

/// Replaces each token of `sql` for which `replace` returns a text. `replace` also receives the next token.
pub fn replace_tokens(
    sql: &str,
    dialect: &dyn Dialect,
    replace: impl Fn(&Token, Option<&Token>) -> Option<String>,
) -> Option<String> {
    let tokens = tokenize_expression(sql, dialect)?;
    let mut output = sql.to_owned();
    for (token_index, token) in tokens.iter().enumerate().rev() {
        if let Some(new) = replace(token, tokens.get(token_index + 1)) {
            output.replace_range(token.start..token.get_end_offset(), &new);
        }
    }
    Some(output)
}

/// Renames the columns in the expression `sql`. Each item of `renames` is an old name and its new name.
pub fn rename_columns(sql: &str, renames: &[(&str, &str)], dialect: &dyn Dialect) -> String {
    let replace = |token: &Token, next: Option<&Token>| {
        let is_column = token.is_name() && !next.is_some_and(|next| next.is_keyword_or_symbol("("));
        let (_, new) = renames.iter().find(|(old, _)| is_column && token.to_unquoted().eq_ignore_ascii_case(old))?;
        Some(dialect.quote_identifier(new))
    };
    replace_tokens(sql, dialect, replace).unwrap_or_else(|| sql.to_owned())
}

//! Splits SQL into tokens, in enough detail to distinguish code from identifiers, strings and comments.
//!
//! `sqlparser` finds the end of each string, quoted name and comment. Their starts are found here, because its
//! tokenizer differs from the servers there: it misses the comment in `||/*`, and reads `\'` in `x'…'` as an escape.

use anyhow::Result;

use super::{
    Syntax,
    delimited::{measure_delimited_token, measure_escape_string},
};
use crate::error::error;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenKind {
    Word,
    Number,
    QuotedName,
    String,
    Comment,
    /// Any other single character.
    Symbol,
}

#[derive(Clone, Copy, Debug)]
pub struct Token<'a> {
    pub kind: TokenKind,
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn is_keyword_or_symbol(&self, word_or_symbol: &str) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::Symbol) && self.text.eq_ignore_ascii_case(word_or_symbol)
    }

    pub fn is_name(&self) -> bool {
        matches!(self.kind, TokenKind::Word | TokenKind::QuotedName)
    }

    pub fn get_end_offset(&self) -> usize {
        self.start + self.text.len()
    }

    /// The text without its quotes. The escapes of `E'…'` are not decoded.
    pub fn to_unquoted(&self) -> String {
        if !matches!(self.kind, TokenKind::QuotedName | TokenKind::String) {
            return self.text.to_owned();
        }
        let strip_delimiters =
            |prefix: usize, suffix: usize| self.text.get(prefix..self.text.len() - suffix).unwrap_or_default();
        match self.text.as_bytes() {
            [b'$', ..] => {
                let tag_length = parse_dollar_tag(self.text).map_or(0, str::len);
                strip_delimiters(tag_length, tag_length).to_owned()
            }
            [b'e' | b'E', ..] => strip_delimiters(2, 1).to_owned(),
            [b'q' | b'Q', ..] => strip_delimiters(3, 2).to_owned(),
            [b'n' | b'N', ..] => strip_delimiters(4, 2).to_owned(),
            _ => {
                let close = &self.text[self.text.len() - 1..];
                strip_delimiters(1, 1).replace(&close.repeat(2), close)
            }
        }
    }

    /// Whether the token is a block comment without its closing delimiter.
    pub fn is_unterminated_comment(&self, syntax: Syntax) -> bool {
        self.kind == TokenKind::Comment
            && self.text.starts_with("/*")
            && measure_delimited_token(self.text, syntax).is_none()
    }
}

pub fn tokenize(sql: &str, syntax: impl Into<Syntax>) -> Result<Vec<Token<'_>>> {
    let syntax = syntax.into();
    let mut tokens = Vec::new();
    let mut remainder = sql.trim_start();
    while !remainder.is_empty() {
        let (kind, length) =
            scan_token(remainder, syntax).ok_or_else(|| error!(UntrustedSql, "a quote is not closed"))?;
        tokens.push(Token { kind, text: &remainder[..length], start: sql.len() - remainder.len() });
        remainder = remainder[length..].trim_start();
    }
    Ok(tokens)
}

/// The kind and the length in bytes of the token at the start of `text`. `None` if its quote is not closed.
fn scan_token(text: &str, syntax: Syntax) -> Option<(TokenKind, usize)> {
    let measure_prefix = |predicate: fn(char) -> bool| text.find(|c| !predicate(c)).unwrap_or(text.len());
    let measure_delimited = || measure_delimited_token(text, syntax);
    Some(match text.as_bytes() {
        [b'\'', ..] => (TokenKind::String, measure_delimited()?),
        [b'e' | b'E', b'\'', ..] if syntax.escape_strings => {
            (TokenKind::String, 1 + measure_escape_string(&text[1..])?)
        }
        [b'$', ..] if syntax.dollar_quotes && parse_dollar_tag(text).is_some() => {
            (TokenKind::String, measure_delimited()?)
        }
        [b'q' | b'Q', b'\'', ..] | [b'n' | b'N', b'q' | b'Q', b'\'', ..] if syntax.alternative_quotes => {
            (TokenKind::String, measure_delimited()?)
        }
        [b'"', ..] => (TokenKind::QuotedName, measure_delimited()?),
        [b'`', ..] if syntax.backtick_quotes => (TokenKind::QuotedName, measure_delimited()?),
        [b'[', ..] if syntax.bracket_quotes && syntax.doubled_brackets => (TokenKind::QuotedName, measure_delimited()?),
        // `sqlparser` always reads `]]` as an escape.
        [b'[', ..] if syntax.bracket_quotes => (TokenKind::QuotedName, text.find(']')? + 1),
        [b'-', b'-', ..] | [b'/', b'*', ..] => (TokenKind::Comment, measure_delimited().unwrap_or(text.len())),
        [b'0'..=b'9', ..] => (TokenKind::Number, measure_prefix(|c| c.is_ascii_digit() || c == '.')),
        [b'a'..=b'z' | b'A'..=b'Z' | b'_' | 0x80.., ..] => (TokenKind::Word, measure_prefix(is_word_character)),
        _ => (TokenKind::Symbol, 1),
    })
}

fn is_word_character(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$' || !(c.is_ascii() || c.is_whitespace())
}

/// The `$tag$` at the start of `text`.
fn parse_dollar_tag(text: &str) -> Option<&str> {
    let (name, _) = text.strip_prefix('$')?.split_once('$')?;
    let is_name = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_' || !c.is_ascii());
    (is_name && !name.starts_with(|c: char| c.is_ascii_digit())).then(|| &text[..name.len() + 2])
}

/// The index of the parenthesis that closes the one at `open_index`.
pub fn find_closing_parenthesis(tokens: &[Token], open_index: usize) -> Option<usize> {
    let mut depth = 0_usize;
    (open_index..tokens.len()).find(|&token_index| {
        depth = (depth + usize::from(tokens[token_index].is_keyword_or_symbol("(")))
            .saturating_sub(usize::from(tokens[token_index].is_keyword_or_symbol(")")));
        depth == 0
    })
}

/// Splits `tokens` at the commas that are outside parentheses and brackets.
pub fn split_list_items<'t, 'a>(tokens: &'t [Token<'a>]) -> impl Iterator<Item = &'t [Token<'a>]> {
    let mut depth = 0_i32;
    tokens.split(move |token| {
        depth += i32::from(token.is_keyword_or_symbol("(") || token.is_keyword_or_symbol("["))
            - i32::from(token.is_keyword_or_symbol(")") || token.is_keyword_or_symbol("]"));
        depth == 0 && token.is_keyword_or_symbol(",")
    })
}

/// The substring of `sql` that `tokens` cover.
pub fn get_source_text<'a>(sql: &'a str, tokens: &[Token]) -> &'a str {
    tokens.first().zip(tokens.last()).map_or("", |(first, last)| &sql[first.start..last.get_end_offset()])
}

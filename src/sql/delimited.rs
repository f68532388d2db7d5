//! Finds the end of a string, quoted name or comment with `sqlparser`'s tokenizer.

use std::any::TypeId;

use sqlparser::{
    dialect::{Dialect, PostgreSqlDialect},
    tokenizer::{Location, Token, Tokenizer},
};

use super::Syntax;

const INITIAL_WINDOW_BYTES: usize = 16;

/// A [`Syntax`] as a `sqlparser` dialect. Its own dialects have further rules that the servers lack.
#[derive(Debug)]
struct DelimiterRules {
    syntax: Syntax,
    backslash_escapes: bool,
}

impl Dialect for DelimiterRules {
    /// `sqlparser` ends a `--` comment at a carriage return only for this type.
    fn dialect(&self) -> TypeId {
        if self.syntax.carriage_return_ends_comment { TypeId::of::<PostgreSqlDialect>() } else { TypeId::of::<Self>() }
    }

    fn is_identifier_start(&self, _: char) -> bool {
        false
    }

    fn is_identifier_part(&self, _: char) -> bool {
        false
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        matches!(character, '"' | '[' | '`')
    }

    fn supports_nested_comments(&self) -> bool {
        self.syntax.nested_comments
    }

    fn supports_quote_delimited_string(&self) -> bool {
        self.syntax.alternative_quotes
    }

    fn supports_string_literal_backslash_escape(&self) -> bool {
        self.backslash_escapes
    }
}

/// The length in bytes of the string, quoted name or comment that starts `text`. `None` if it is not closed, or if its
/// delimiter is not valid.
pub fn measure_delimited_token(text: &str, syntax: Syntax) -> Option<usize> {
    measure_first_token(text, &DelimiterRules { syntax, backslash_escapes: false })
}

/// Measures `E'…'` from its opening quote. A quote on a following line continues the string under the same rules.
pub fn measure_escape_string(text: &str) -> Option<usize> {
    // `sqlparser`'s rule for `E'…'` has no continuation, and rejects valid escapes such as `\xC3`.
    let rules = DelimiterRules { syntax: Syntax::default(), backslash_escapes: true };
    let mut start = 0;
    loop {
        let end = start + measure_first_token(&text[start..], &rules)?;
        start = text.len() - text[end..].trim_ascii_start().len();
        if !text[start..].starts_with('\'') || !text[end..start].contains(['\n', '\r']) {
            return Some(end);
        }
    }
}

/// `sqlparser` cannot stop after one token. Doubling the window keeps the time linear in the token's length.
fn measure_first_token(text: &str, rules: &DelimiterRules) -> Option<usize> {
    let mut window_bytes = INITIAL_WINDOW_BYTES;
    loop {
        let window = &text[..text.floor_char_boundary(window_bytes)];
        let mut tokens = Vec::new();
        // An error leaves the preceding tokens in `tokens`.
        Tokenizer::new(rules, window).tokenize_with_location_into_buf(&mut tokens).ok();
        // A dollar quote with an incomplete or unsupported tag is returned as a placeholder.
        let first_token = tokens.first().filter(|token| !matches!(token.token, Token::Placeholder(_)));
        let length = first_token.map(|token| find_byte_offset(window, token.span.end));
        // A token that reaches the end of the window may continue after it.
        if window.len() == text.len() || length.is_some_and(|length| length < window.len()) {
            return length;
        }
        window_bytes *= 2;
    }
}

/// `location` counts lines and characters from 1.
fn find_byte_offset(text: &str, location: Location) -> usize {
    let line_start: usize = text.split_inclusive('\n').take(location.line as usize - 1).map(str::len).sum();
    line_start + text[line_start..].chars().take(location.column as usize - 1).map(char::len_utf8).sum::<usize>()
}

//! The job file's `before` and `after` SQL hooks, split into the batches that a server accepts.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::{
    Syntax,
    tokenizer::{self, Token, TokenKind},
};
use crate::error::ensure;

/// A SQL script that runs before or after a job.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a statement or { file = \"x.sql\" }")]
pub enum Hook {
    /// The script as text.
    Sql(String),
    /// A script in a UTF-8 file.
    File {
        /// The file's path.
        file: PathBuf,
    },
}

/// Omits the script, which may contain a password.
impl std::fmt::Debug for Hook {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Sql(_) => formatter.debug_tuple("Sql").finish_non_exhaustive(),
            Self::File { file } => formatter.debug_struct("File").field("file", file).finish(),
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct ScriptBatch {
    pub line_number: usize,
    pub sql: String,
    pub repeat_count: usize,
}

impl Hook {
    pub(crate) fn parse_batches(&self, syntax: Syntax, requires_single_statements: bool) -> Result<Vec<ScriptBatch>> {
        match self {
            Self::Sql(script) => Ok(split_script(script, syntax, requires_single_statements)),
            Self::File { file } => {
                let bytes = fs::read(file).with_context(|| format!("cannot read {}", file.display()))?;
                let (script, _, has_invalid_bytes) = encoding_rs::UTF_8.decode(&bytes);
                ensure!(
                    !has_invalid_bytes && !script.contains('\0'), InvalidJobFile, "{} is not valid text", file.display();
                    hint = "save it as UTF-8"
                );
                Ok(split_script(&script, syntax, requires_single_statements))
            }
        }
    }
}

/// A batch ends at a `GO` line. With `requires_single_statements` it also ends at a `/` line, and at the
/// semicolon after a statement that is not procedural.
fn split_script(script: &str, syntax: Syntax, requires_single_statements: bool) -> Vec<ScriptBatch> {
    let mut batches = Vec::new();
    let mut start = 0;
    let mut end = 0;
    let mut push_batch = |batch: &str, start: usize, repeat_count: usize| {
        let unsplit_batch = || vec![(batch.len() - batch.trim_start().len(), batch.trim())];
        let parts = match tokenizer::tokenize(batch, syntax) {
            // Send an unterminated comment so that the server reports it. Skipping it would hide later statements.
            Ok(tokens) if tokens.last().is_some_and(|token| token.is_unterminated_comment(syntax)) => unsplit_batch(),
            Ok(tokens) if tokens.iter().all(|token| token.kind == TokenKind::Comment) => Vec::new(),
            Ok(tokens) if requires_single_statements => split_statements(batch, &tokens),
            _ => unsplit_batch(),
        };
        let line = |offset: usize| script[..start + offset].matches('\n').count() + 1;
        batches.extend(parts.into_iter().map(|(offset, sql)| ScriptBatch {
            line_number: line(offset),
            sql: sql.to_owned(),
            repeat_count,
        }));
    };
    for line in script.split_inclusive('\n') {
        let batch = &script[start..end];
        let next = end + line.len();
        if let Some(repeat_count) = parse_separator(line, requires_single_statements)
            && ends_outside_token(batch, syntax)
        {
            push_batch(batch, start, repeat_count);
            start = next;
        }
        end = next;
    }
    push_batch(&script[start..], start, 1);
    batches
}

/// The repeat count of a batch separator; `None` if `line` is not a separator.
fn parse_separator(line: &str, requires_single_statements: bool) -> Option<usize> {
    let code = line.split("--").next()?.trim_end().trim_end_matches(';');
    match code.split_whitespace().collect::<Vec<_>>()[..] {
        ["/"] if requires_single_statements => Some(1),
        [go] if go.eq_ignore_ascii_case("go") => Some(1),
        [go, repeat_count] if go.eq_ignore_ascii_case("go") => repeat_count.parse().ok(),
        _ => None,
    }
}

/// Whether `sql` ends outside any string, quoted name or comment.
fn ends_outside_token(sql: &str, syntax: Syntax) -> bool {
    tokenizer::tokenize(sql, syntax)
        .is_ok_and(|tokens| !tokens.last().is_some_and(|token| token.is_unterminated_comment(syntax)))
}

/// Each statement with its byte offset. A procedural statement extends to the end of `batch`.
fn split_statements<'a>(batch: &'a str, tokens: &[Token]) -> Vec<(usize, &'a str)> {
    let code: Vec<_> = tokens.iter().filter(|token| token.kind != TokenKind::Comment).copied().collect();
    let mut statements = Vec::new();
    let mut remaining_tokens = &code[..];
    while let Some(first) = remaining_tokens.first() {
        let semicolon = if is_procedural(remaining_tokens) {
            None
        } else {
            remaining_tokens.iter().position(|token| token.is_keyword_or_symbol(";"))
        };
        let (statement, after) = remaining_tokens.split_at(semicolon.unwrap_or(remaining_tokens.len()));
        if !statement.is_empty() {
            statements.push((first.start, tokenizer::get_source_text(batch, statement)));
        }
        remaining_tokens = after.get(1..).unwrap_or_default();
    }
    statements
}

fn is_procedural(statement: &[Token]) -> bool {
    let is_any = |token: &Token, words: &[&str]| words.iter().any(|word| token.is_keyword_or_symbol(word));
    let mut words =
        statement.iter().filter(|token| !is_any(token, &["or", "replace", "editionable", "noneditionable"]));
    match words.next() {
        Some(first) if first.is_keyword_or_symbol("create") => {
            words.next().is_some_and(|kind| is_any(kind, &["procedure", "function", "package", "trigger", "type"]))
        }
        first => first.is_some_and(|first| is_any(first, &["begin", "declare", "<"])),
    }
}

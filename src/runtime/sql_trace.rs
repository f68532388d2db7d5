//! The `tracing` event of each SQL statement. A statement can embed row values, so no literal reaches a subscriber.

use std::{
    cell::Cell,
    sync::atomic::{AtomicUsize, Ordering},
    time::Instant,
};

use tracing::Level;

pub const SQL_TARGET: &str = "ibb::sql";
const HIDDEN_TEXT: &str = "(SQL text omitted)";
/// A longer statement, such as an `INSERT` of many rows, is truncated.
const MAX_TEXT_BYTES: usize = 4000;

thread_local!(static IS_TEXT_HIDDEN: Cell<bool> = const { Cell::new(false) });

static QUOTED_NAME_GUARD_COUNT: AtomicUsize = AtomicUsize::new(0);

/// While it exists, double-quoted names are redacted on all threads. SQLite reads an unknown one as a string.
pub(crate) struct QuotedNameRedaction(());

impl QuotedNameRedaction {
    pub(crate) fn start() -> Self {
        QUOTED_NAME_GUARD_COUNT.fetch_add(1, Ordering::Relaxed);
        Self(())
    }
}

impl Drop for QuotedNameRedaction {
    fn drop(&mut self) {
        QUOTED_NAME_GUARD_COUNT.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Emits the event of a statement, with its duration, when dropped.
#[must_use]
pub struct SqlTrace(Option<(String, Instant)>);

impl SqlTrace {
    pub fn start(sql: &str) -> Self {
        if !tracing::enabled!(target: SQL_TARGET, Level::DEBUG) {
            return Self(None);
        }
        let text = if IS_TEXT_HIDDEN.get() { HIDDEN_TEXT.to_owned() } else { redact_literals(sql) };
        Self(Some((text, Instant::now())))
    }
}

impl Drop for SqlTrace {
    fn drop(&mut self) {
        if let Some((text, started)) = &self.0 {
            tracing::debug!(target: SQL_TARGET, seconds = started.elapsed().as_secs_f64(), "{text}");
        }
    }
}

/// Calls `execute`, and emits the event of `sql`.
pub fn trace_sql<T>(sql: &str, execute: impl FnOnce() -> T) -> T {
    let _trace = SqlTrace::start(sql);
    execute()
}

/// Omits the text of the statements that `execute` runs on this thread. A hook can contain an unquoted password.
pub fn hide_sql_text<T>(execute: impl FnOnce() -> T) -> T {
    let was_hidden = IS_TEXT_HIDDEN.replace(true);
    let result = execute();
    IS_TEXT_HIDDEN.set(was_hidden);
    result
}

/// Replaces each literal with `?`, and each run of comments and white space with one space. The text is truncated
/// at the first token whose end depends on the engine.
pub(super) fn redact_literals(sql: &str) -> String {
    let mut output = String::new();
    let mut remainder = sql.trim();
    while !remainder.is_empty() {
        let Some((length, replacement)) = scan_token(remainder).filter(|_| output.len() < MAX_TEXT_BYTES) else {
            return output + "…";
        };
        if replacement != " " || !output.ends_with(' ') {
            output.push_str(replacement);
        }
        remainder = &remainder[length..];
    }
    output
}

/// Returns the length in bytes of the first token of `text`, and what to log in its place.
fn scan_token(text: &str) -> Option<(usize, &str)> {
    let first = text.chars().next()?;
    let keep = |length: usize| Some((length, &text[..length]));
    let find_word_end = |start: usize| {
        let is_word_character = |character: char| character.is_alphanumeric() || character == '_';
        text.len() - text[start..].trim_start_matches(is_word_character).len()
    };
    match first {
        '\'' => Some((find_string_end(text)?, "?")),
        '"' if QUOTED_NAME_GUARD_COUNT.load(Ordering::Relaxed) > 0 => Some((text[1..].find(first)? + 2, "?")),
        '"' | '`' => keep(text[1..].find(first)? + 2),
        // A quoted name on SQL Server and SQLite, but an array on PostgreSQL.
        '[' => {
            let content = &text[..text.find(']')?];
            let is_ambiguous = ["'", "\"", "`", "--", "/*"].iter().any(|delimiter| content.contains(delimiter));
            if is_ambiguous { None } else { keep(1) }
        }
        // A parameter, a money literal, or possibly a dollar-quoted string.
        '$' => {
            let length = find_word_end(1);
            if text[length..].starts_with('$') { None } else { Some((length, "$?")) }
        }
        '-' if text.starts_with("--") => {
            let length = text.find('\n').unwrap_or(text.len());
            // Only some engines end a comment at a lone carriage return.
            let is_ambiguous = text[..length].trim_end().contains('\r');
            (!is_ambiguous).then_some((length, " "))
        }
        '/' if text.starts_with("/*") => {
            let length = text[2..].find("*/")? + 4;
            let may_nest = text[2..length].contains("/*");
            (!may_nest).then_some((length, " "))
        }
        _ if first.is_whitespace() => Some((first.len_utf8(), " ")),
        _ if first.is_ascii_digit() => Some((find_word_end(0), "?")),
        _ if first.is_alphabetic() || first == '_' => {
            let length = find_word_end(0);
            match text[..length].to_ascii_lowercase().as_str() {
                "true" | "false" => Some((length, "?")),
                // Oracle's `q'[…]'`.
                "q" | "nq" if text[length..].starts_with('\'') => None,
                _ => keep(length),
            }
        }
        _ => keep(first.len_utf8()),
    }
}

/// Returns `None` if the string is not terminated, or if a backslash may escape a quote in it.
fn find_string_end(text: &str) -> Option<usize> {
    let mut end = 0;
    while text[end..].starts_with('\'') {
        end += text[end + 1..].find('\'')? + 2;
    }
    (!text[..end].contains("\\'")).then_some(end)
}

#[cfg(test)]
mod tests {
    use super::redact_literals;

    #[test]
    fn literals_and_comments_are_removed() {
        for (sql, expected) in [
            ("INSERT INTO t1 VALUES (12, N'it''s', 0xAB, 1.5e3, TRUE)", "INSERT INTO t1 VALUES (?, N?, ?, ?.?, ?)"),
            (
                "SELECT \"it's\", [b] -- it's\n  FROM t /* 'x */ WHERE a = $1",
                "SELECT \"it's\", [b] FROM t WHERE a = $?",
            ),
            ("SELECT $98765.43", "SELECT $?.?"),
            ("SELECT 'é', é, ''", "SELECT ?, é, ?"),
        ] {
            assert_eq!(redact_literals(sql), expected);
        }
    }

    #[test]
    fn engine_specific_quoting_truncates_the_text() {
        for tail in [
            "E'a\\'secret'",
            "q'[a'secret]'",
            "$t$secret$t$",
            "$$secret$$",
            "[a'b] = 'secret'",
            "/* /* */ secret */",
            "'secret",
            "-- c\r'a\nsecret'",
        ] {
            let redacted = redact_literals(&format!("SELECT {tail}"));
            assert!(redacted.ends_with('…') && !redacted.contains("secret"), "{redacted}");
        }
    }
}

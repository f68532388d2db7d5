//! Removes what a server's error message quotes from a statement that may contain a password or a masked value.

use std::collections::HashSet;

use super::sql_trace::redact_literals;
use crate::error::{DatabaseError, DatabaseErrorKind};

const QUOTES: [char; 2] = ['"', '\''];
/// In lower case. These messages quote an arbitrary token, or the rest of the statement.
const SYNTAX_ERROR_MARKERS: [&str; 3] = ["near ", "unclosed quotation", "unrecognized token"];

/// Replaces each quoted text in the server's message with `?`, unless it is a name that one of `statements` uses.
pub fn redact_server_message<'a>(
    mut error: anyhow::Error,
    statements: impl IntoIterator<Item = &'a str>,
) -> anyhow::Error {
    use DatabaseErrorKind::{Data, Other, UniqueViolation};
    if let Some(database_error) = error.downcast_mut::<DatabaseError>()
        && matches!(database_error.kind, Data | UniqueViolation | Other)
    {
        let code = Vec::from_iter(statements.into_iter().map(redact_literals)).join(" ").to_lowercase();
        let names = code.split(|character: char| !character.is_alphanumeric() && character != '_').collect();
        database_error.message = redact_quoted_text(&database_error.message, &names);
    }
    error
}

fn redact_quoted_text(message: &str, names: &HashSet<&str>) -> String {
    let lowercase_message = message.to_lowercase();
    let is_syntax_error = SYNTAX_ERROR_MARKERS.iter().any(|marker| lowercase_message.contains(marker));
    let is_name = |text: &str| text.to_lowercase().split('.').all(|part| !part.is_empty() && names.contains(part));
    // SQLite names the error after the token.
    let suffix = if message.ends_with(": syntax error") { "?: syntax error" } else { "?" };
    let mut output = String::new();
    let mut remainder = message;
    while let Some(start) = remainder.find(QUOTES) {
        let (quote, tail) = remainder[start..].split_at(1);
        output.push_str(&remainder[..start]);
        if is_syntax_error {
            return output + suffix;
        }
        match tail.find(quote).filter(|&length| is_name(&tail[..length])) {
            Some(length) => {
                output.push_str(&remainder[start..start + length + 2]);
                remainder = &tail[length + 1..];
            }
            None => {
                // Servers do not escape the quotes in a value, so it may extend to the last one.
                output.push('?');
                remainder = tail.rfind(quote).map_or("", |end| &tail[end + 1..]);
            }
        }
    }
    output + remainder
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keeps_only_the_names_that_the_statement_uses() {
        let sql = "UPDATE hr.Person SET ssn = 'secret', x = secret2";
        for (message, expected) in [
            ("relation \"hr.person\" does not exist", "relation \"hr.person\" does not exist"),
            ("invalid input for \"ssn\": \"secret\"", "invalid input for \"ssn\": ?"),
            ("cannot convert 'it's secret' to int", "cannot convert ? to int"),
            ("syntax error near \"x\" LINE 1: x = secret2", "syntax error near ?"),
            ("near \"secret2\": syntax error", "near ?: syntax error"),
            ("unterminated string at or near \"'secret", "unterminated string at or near ?"),
        ] {
            let error = DatabaseError::build_error(DatabaseErrorKind::Other, message);
            assert_eq!(redact_server_message(error, [sql]).to_string(), expected);
        }
    }
}

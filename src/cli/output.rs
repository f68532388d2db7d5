//! A command's result: its text, its JSON document and its exit status.

use std::{borrow::Cow, io::Write, process::ExitCode};

use comfy_table::{CellAlignment, Table, presets};
use serde::Serialize;
use serde_json::Value;

use super::json::{self, OutcomeJson};
use crate::error::{Error, ErrorKind, diagnostic};

#[derive(Default)]
pub struct CommandOutcome {
    /// A JSON object. `print` adds the fields of [`OutcomeJson`].
    pub json: Value,
    pub text: String,
    error: Option<Error>,
    has_differences: bool,
}

impl CommandOutcome {
    pub fn new(document: impl Serialize, text: String) -> Self {
        Self { json: json::to_value(document), text, ..Self::default() }
    }

    pub fn with_error(self, error: impl Into<Error>) -> Self {
        Self { error: Some(error.into()), ..self }
    }

    /// Merges the targets' `errors` into one, with each message prefixed by its target's label.
    pub fn with_target_errors<'a>(self, errors: impl Iterator<Item = (&'a str, Error)>) -> Self {
        let add_label = |(label, error): (&str, Error)| {
            let message = format!("{label}: {error}");
            error.with_message(message)
        };
        match errors.map(add_label).reduce(Error::merge) {
            Some(error) => self.with_error(error),
            None => self,
        }
    }

    /// Sets whether `compare` found differences, which gives exit status 1.
    pub fn with_differences(self, has_differences: bool) -> Self {
        Self { has_differences, ..self }
    }

    pub fn error(&self) -> Option<&Error> {
        self.error.as_ref()
    }

    pub fn print(mut self, as_json: bool) -> ExitCode {
        json::add_fields(&mut self.json, OutcomeJson::new(self.error.as_ref()));
        let write_result = if as_json {
            writeln!(std::io::stdout(), "{:#}", self.json)
        } else if self.text.is_empty() {
            Ok(())
        } else {
            writeln!(std::io::stdout(), "{}", escape_control_characters(self.text.trim_end()))
        };
        // A consumer such as `head` may close the pipe early, which is not a failure.
        let write_error = write_result.err().filter(|error| error.kind() != std::io::ErrorKind::BrokenPipe);
        let write_error = write_error.map(|error| diagnostic!(IoError, "cannot print the result: {error}").into());
        match self.error.or(write_error) {
            Some(error) => {
                let message = error.to_string();
                writeln!(
                    std::io::stderr(),
                    "error: {}",
                    escape_control_characters(message.trim_start_matches("error: ").trim_end())
                )
                .ok();
                print_error_code(error.kind())
            }
            None => ExitCode::from(u8::from(self.has_differences)),
        }
    }
}

/// Prints the last line of a failed command's standard error, and returns the exit status for a failure.
pub fn print_error_code(kind: ErrorKind) -> ExitCode {
    writeln!(std::io::stderr(), "error code: {kind}").ok();
    ExitCode::from(2)
}

/// Escapes control characters, so that names and values cannot inject terminal escape sequences.
pub fn escape_control_characters(text: &str) -> Cow<'_, str> {
    let needs_escape = |c: char| c.is_control() && !matches!(c, '\n' | '\t');
    if !text.contains(needs_escape) {
        return text.into();
    }
    text.chars().map(|c| if needs_escape(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

/// Formats a table for the terminal. The first `text_column_count` columns are left-aligned, the rest numeric.
pub fn format_table(header: &[&str], text_column_count: usize, rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header).add_rows(rows);
    for (column_index, column) in table.column_iter_mut().enumerate() {
        column.set_padding((0, 2));
        column.set_cell_alignment(if column_index < text_column_count {
            CellAlignment::Left
        } else {
            CellAlignment::Right
        });
    }
    table.trim_fmt() + "\n"
}

pub fn format_size(bytes: u64) -> String {
    bytesize::ByteSize(bytes).display().si().to_string()
}

pub fn format_seconds(elapsed: std::time::Duration) -> String {
    format!("{:.2} s", elapsed.as_secs_f64())
}

//! Adds a kind, a table or a column to an error on its way up. The innermost kind is kept.

use std::fmt::{self, Display};

use anyhow::{Error, Result};

use super::{Diagnostic, ErrorKind};

/// Prefixes a message with a table's name, and fills [`Diagnostic::table`].
#[derive(Debug)]
pub struct TableContext(pub String);

/// Prefixes a message with a column's name, and fills [`Diagnostic::column`].
#[derive(Debug)]
pub struct ColumnContext(pub String);

impl Display for TableContext {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl Display for ColumnContext {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "column {}", self.0)
    }
}

/// `anyhow::Context`, with the kind for a `None` or for an error that has no kind yet.
pub trait Classify<T>: Sized {
    fn with_context_as<M: Display>(self, kind: ErrorKind, build_message: impl FnOnce() -> M) -> Result<T>;

    fn context_as(self, kind: ErrorKind, message: impl Display) -> Result<T> {
        self.with_context_as(kind, || message)
    }
}

impl<T> Classify<T> for Option<T> {
    fn with_context_as<M: Display>(self, kind: ErrorKind, build_message: impl FnOnce() -> M) -> Result<T> {
        self.ok_or_else(|| Diagnostic::new(kind, build_message().to_string()).into())
    }
}

impl<T, E: Into<Error>> Classify<T> for Result<T, E> {
    fn with_context_as<M: Display>(self, kind: ErrorKind, build_message: impl FnOnce() -> M) -> Result<T> {
        self.map_err(|error| add_context(error.into(), kind, build_message().to_string()))
    }
}

#[cold]
fn add_context(error: Error, kind: ErrorKind, message: String) -> Error {
    if ErrorKind::find(&error).is_some() {
        error.context(message)
    } else {
        error.context(Diagnostic::new(kind, message))
    }
}

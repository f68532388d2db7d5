//! One problem or note, as data.

use std::fmt;

use serde::Serialize;

use super::ErrorKind;

/// Whether a [`Diagnostic`] made the job fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Severity {
    /// The job failed, or would fail.
    Error,
}

/// One problem that a job found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Diagnostic {
    /// The class of the problem.
    pub code: ErrorKind,
    /// Whether it made the job fail.
    pub severity: Severity,
    /// What is wrong.
    pub message: String,
    /// What the user can do about it.
    pub hint: Option<String>,
    /// The table that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub table: Option<String>,
    /// The column that it concerns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column: Option<String>,
    /// The server's own code: a SQLSTATE, an error number or an `ORA-` code.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_code: Option<String>,
}

impl Diagnostic {
    pub(crate) fn new(code: ErrorKind, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { code, severity: Severity::Error, message, hint: None, table: None, column: None, server_code: None }
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)?;
        self.hint.iter().try_for_each(|hint| write!(formatter, "; {hint}"))
    }
}

impl std::error::Error for Diagnostic {}

/// For `serialize_with`: lists of problems are arrays of strings in JSON.
pub fn serialize_messages<S: serde::Serializer>(problems: &[Diagnostic], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(problems.iter().map(Diagnostic::to_string))
}

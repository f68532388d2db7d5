//! The error that leaves the library: one message, and the problems behind it as data.

use std::fmt::{self, Display};

use super::{ColumnContext, DatabaseError, Diagnostic, ErrorKind, TableContext};

/// Why a job failed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    message: String,
    /// Never empty.
    diagnostics: Vec<Diagnostic>,
}

impl Error {
    /// The class of the first problem, or of the first that a retry would not solve.
    pub fn kind(&self) -> ErrorKind {
        let codes = || self.diagnostics.iter().map(|diagnostic| diagnostic.code);
        codes().find(|code| !code.is_retryable()).or_else(|| codes().next()).unwrap_or(ErrorKind::Other)
    }

    /// Every problem that the job found.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        &self.diagnostics
    }

    /// Replaces the message, and keeps the diagnostics.
    pub(crate) fn with_message(self, message: String) -> Self {
        Self { message, ..self }
    }

    /// Adds the message of `other` on a new line, and its diagnostics.
    pub(crate) fn merge(mut self, other: Self) -> Self {
        self.diagnostics.extend(other.diagnostics);
        Self { message: format!("{}\n{}", self.message, other.message), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}

/// As its message, which is the `error` field of `--json`.
impl serde::Serialize for Error {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.message)
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self { message: diagnostic.to_string(), diagnostics: vec![diagnostic] }
    }
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::from(&error)
    }
}

impl From<&anyhow::Error> for Error {
    fn from(error: &anyhow::Error) -> Self {
        let diagnostics = match error.downcast_ref::<Self>() {
            Some(inner) => inner.diagnostics.clone(),
            None => vec![Diagnostic::from(error)],
        };
        Self { message: format!("{error:#}"), diagnostics }
    }
}

impl From<&anyhow::Error> for Diagnostic {
    fn from(error: &anyhow::Error) -> Self {
        let message = format!("{error:#}");
        let mut diagnostic = match error.downcast_ref::<Self>() {
            Some(inner) => inner.clone(),
            None => Self::new(ErrorKind::from_error(error), ""),
        };
        let hint_suffix = diagnostic.hint.as_ref().map_or_default(|hint| format!("; {hint}"));
        diagnostic.message = message.strip_suffix(&hint_suffix).unwrap_or(&message).to_owned();
        diagnostic.table = diagnostic.table.or_else(|| Some(error.downcast_ref::<TableContext>()?.0.clone()));
        diagnostic.column = diagnostic.column.or_else(|| Some(error.downcast_ref::<ColumnContext>()?.0.clone()));
        diagnostic.server_code = error.downcast_ref::<DatabaseError>().and_then(|error| error.server_code.clone());
        diagnostic
    }
}

/// Fails with all of `problems` at once, if there are any.
pub fn fail_on_problems(problems: &[Diagnostic]) -> anyhow::Result<()> {
    let message = match problems {
        [] => return Ok(()),
        [problem] => return Err(problem.clone().into()),
        _ => format!("{} problems:{}", problems.len(), format_problem_list(problems)),
    };
    Err(Error { message, diagnostics: problems.to_vec() }.into())
}

/// The same, under a `heading` such as "cannot swap".
pub fn fail_with_heading(heading: impl Display, problems: &[Diagnostic]) -> anyhow::Result<()> {
    if problems.is_empty() {
        return Ok(());
    }
    let message = format!("{heading}:{}", format_problem_list(problems));
    Err(Error { message, diagnostics: problems.to_vec() }.into())
}

fn format_problem_list(problems: &[Diagnostic]) -> String {
    problems.iter().map(|problem| format!("\n  - {problem}")).collect()
}

/// Adds a line to the message of `error`, and keeps its diagnostics. The result no longer downcasts to the cause.
pub fn append_line(error: &anyhow::Error, line: impl Display) -> anyhow::Error {
    Error::from(error).with_message(format!("{error:#}\n{line}")).into()
}

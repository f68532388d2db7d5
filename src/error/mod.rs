//! Typed errors. Inside the library an error is an `anyhow` chain whose cause has an [`ErrorKind`]; it becomes an
//! [`Error`] where it leaves a job.

mod context;
mod database;
mod diagnostics;
mod job_error;
mod kind;
mod macros;

pub use context::{Classify, ColumnContext, TableContext};
pub use database::{DatabaseError, DatabaseErrorKind};
pub use diagnostics::{Diagnostic, Severity, serialize_messages};
pub use job_error::{Error, append_line, fail_on_problems, fail_with_heading};
pub use kind::ErrorKind;
pub(crate) use macros::{bail, diagnostic, ensure, error};

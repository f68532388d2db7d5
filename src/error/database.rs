//! A server's error, classified by how a job can react to it.

use std::fmt;

use super::ErrorKind;

#[derive(Debug)]
pub struct DatabaseError {
    pub kind: DatabaseErrorKind,
    /// The code to report, which can be more precise than `kind`.
    pub code: ErrorKind,
    /// A SQLSTATE, an error number or an `ORA-` code.
    pub server_code: Option<String>,
    /// The server's own text.
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DatabaseErrorKind {
    /// A lost connection, a restart or a deadlock: the same work may succeed on a new connection.
    Transient,
    /// The wait for another session's lock timed out.
    LockTimeout,
    /// A unique key already contains the value.
    UniqueViolation,
    /// A row violated another constraint, or a value was not valid.
    Data,
    Permission,
    /// The server is out of disk space or memory.
    ResourceExhausted,
    Other,
}

impl DatabaseError {
    pub fn new(kind: DatabaseErrorKind, message: impl Into<String>) -> Self {
        let code = match kind {
            DatabaseErrorKind::Transient => ErrorKind::ConnectionFailed,
            DatabaseErrorKind::LockTimeout => ErrorKind::LockTimeout,
            DatabaseErrorKind::UniqueViolation => ErrorKind::UniqueViolation,
            DatabaseErrorKind::Data => ErrorKind::ConstraintViolation,
            DatabaseErrorKind::Permission => ErrorKind::PermissionDenied,
            DatabaseErrorKind::ResourceExhausted => ErrorKind::ResourceExhausted,
            DatabaseErrorKind::Other => ErrorKind::ServerError,
        };
        Self { kind, code, server_code: None, message: message.into() }
    }

    pub fn build_error(kind: DatabaseErrorKind, message: impl Into<String>) -> anyhow::Error {
        Self::new(kind, message).into()
    }

    pub fn with_code(self, code: ErrorKind) -> Self {
        Self { code, ..self }
    }

    pub fn with_server_code(self, server_code: impl ToString) -> Self {
        Self { server_code: Some(server_code.to_string()), ..self }
    }
}

impl DatabaseErrorKind {
    pub fn from_error(error: &anyhow::Error) -> Self {
        error.downcast_ref::<DatabaseError>().map_or(Self::Other, |error| error.kind)
    }

    /// Whether the rows caused the error, so that a retry cannot succeed.
    pub fn is_data_error(self) -> bool {
        matches!(self, Self::UniqueViolation | Self::Data)
    }
}

impl fmt::Display for DatabaseError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for DatabaseError {}

//! The classes of errors. Their codes are part of the `--json` contract, and `docs/errors.md` lists them.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use super::{DatabaseError, Diagnostic, Error};

/// The class of an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A flag, an option or a combination of them is not valid.
    InvalidOption,
    /// The job file cannot be parsed, or a key or rule in it is not valid.
    InvalidJobFile,
    /// A connection string or storage URL is not valid.
    InvalidConnectionString,
    /// A named file, database, table or column does not exist.
    NotFound,
    /// The output exists already.
    AlreadyExists,
    /// The engine, the server's version or `ibb` does not support a type, an object or a feature.
    Unsupported,
    /// The job exceeds a stated limit, `--memory`, `--max-rejects` or `--max-deletes`.
    LimitExceeded,
    /// The server cannot be reached, the connection was lost, or the server chose the session as a deadlock victim.
    ConnectionFailed,
    /// The server rejected the login, or TLS negotiation failed.
    AuthenticationFailed,
    /// The role lacks a privilege, or a policy hides rows from it.
    PermissionDenied,
    /// Another session held a lock for longer than `--lock-timeout`.
    LockTimeout,
    /// Another `ibb` is writing to the same target or bundle.
    ImportInProgress,
    /// Another session or process changed a table or file while the job depended on it.
    ConcurrentChange,
    /// The source cannot provide a consistent snapshot, or no longer has the one to resume.
    SnapshotUnavailable,
    /// The server has no free disk space, memory or quota.
    ResourceExhausted,
    /// The server returned another error; see `server_code`.
    ServerError,
    /// The server's response has an unexpected form.
    ProtocolError,
    /// Rows have duplicate values in a primary key, a unique index or the key of a comparison.
    UniqueViolation,
    /// Rows violate a foreign key, a check or `NOT NULL`, or the server rejected a value.
    ConstraintViolation,
    /// A value does not fit the type of its target column exactly.
    LossyConversion,
    /// The tables or columns of the two sides do not correspond.
    SchemaMismatch,
    /// The source has objects that the job file's baseline does not list.
    SchemaDrift,
    /// A table has rows, and the mode requires an empty one.
    TargetNotEmpty,
    /// The state or configuration of a database does not allow the operation.
    PreconditionFailed,
    /// The target is `read_only`, or is the bundle's source.
    ProtectedTarget,
    /// A value that must be masked would be exported or imported unmasked.
    UnmaskedData,
    /// SQL from a bundle or a journal is not on the allow-list.
    UntrustedSql,
    /// A `before` or `after` hook failed.
    HookFailed,
    /// The target has an unfinished import; resume it or run `ibb recover`.
    UnfinishedImport,
    /// The journal or the history log cannot be parsed.
    InvalidJournal,
    /// The target does not contain the rows that a delta or a history run starts from.
    BaseMismatch,
    /// The server's row count or digest differs from the expected one.
    VerificationFailed,
    /// The bundle is incomplete or corrupt.
    InvalidBundle,
    /// A key or passphrase is missing, malformed or wrong.
    InvalidKey,
    /// The bundle's signature is missing or does not match.
    InvalidSignature,
    /// A file without a manifest is malformed or ambiguous.
    InvalidFile,
    /// Reading or writing a file or an object store failed.
    IoError,
    /// The export exceeded `--max-duration`.
    DeadlineExceeded,
    /// The job was cancelled, as by Ctrl-C or SIGTERM.
    Cancelled,
    /// An invariant of `ibb` does not hold. Please report it.
    Internal,
    /// An error from a library that `ibb` does not classify.
    Other,
}

impl ErrorKind {
    /// Whether the same job may succeed later without any change to its inputs.
    pub fn is_retryable(self) -> bool {
        matches!(
            self,
            Self::ConnectionFailed
                | Self::LockTimeout
                | Self::ImportInProgress
                | Self::ConcurrentChange
                | Self::DeadlineExceeded
                | Self::Cancelled
        )
    }

    /// The kind that `error` was given where it arose, if any.
    pub(crate) fn find(error: &anyhow::Error) -> Option<Self> {
        if let Some(error) = error.downcast_ref::<Error>() {
            return Some(error.kind());
        }
        let code = error.downcast_ref::<Diagnostic>().map(|diagnostic| diagnostic.code);
        code.or_else(|| error.downcast_ref::<DatabaseError>().map(|error| error.code))
    }

    pub(crate) fn from_error(error: &anyhow::Error) -> Self {
        let is_io_error = error.chain().any(|cause| cause.is::<io::Error>());
        Self::find(error).unwrap_or(if is_io_error { Self::IoError } else { Self::Other })
    }
}

/// Writes the code, such as `lock_timeout`.
impl fmt::Display for ErrorKind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

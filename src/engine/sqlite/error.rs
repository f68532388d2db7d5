//! Classifies SQLite's errors by their result code.

use rusqlite::{ErrorCode, ffi};

use crate::error::{DatabaseError, DatabaseErrorKind, ErrorKind};

pub fn classify_error(error: rusqlite::Error) -> anyhow::Error {
    use ffi::{SQLITE_CONSTRAINT_PRIMARYKEY, SQLITE_CONSTRAINT_ROWID, SQLITE_CONSTRAINT_UNIQUE};
    let kind = match error.sqlite_error_code().zip(error.sqlite_extended_error_code()) {
        Some((_, SQLITE_CONSTRAINT_PRIMARYKEY | SQLITE_CONSTRAINT_ROWID | SQLITE_CONSTRAINT_UNIQUE)) => {
            DatabaseErrorKind::UniqueViolation
        }
        Some((ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch | ErrorCode::TooBig, _)) => {
            DatabaseErrorKind::Data
        }
        Some((ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked, _)) => DatabaseErrorKind::LockTimeout,
        Some((ErrorCode::DiskFull | ErrorCode::OutOfMemory, _)) => DatabaseErrorKind::ResourceExhausted,
        Some((ErrorCode::ReadOnly | ErrorCode::PermissionDenied, _)) => DatabaseErrorKind::Permission,
        _ => DatabaseErrorKind::Other,
    };
    let message = match &error {
        // Its `Display` appends the rest of the script, which may contain a password or a masked value.
        rusqlite::Error::SqlInputError { msg, .. } => msg.clone(),
        _ => error.to_string(),
    };
    let mut database_error = DatabaseError::new(kind, message);
    let extended_code = match &error {
        // `sqlite_extended_error_code` omits the errors that have an offset in the SQL.
        rusqlite::Error::SqlInputError { error, .. } => Some(error.extended_code.get()),
        _ => error.sqlite_extended_error_code(),
    };
    if let Some(extended_code) = extended_code {
        database_error = database_error.with_server_code(extended_code);
    }
    match error.sqlite_error_code() {
        Some(ErrorCode::CannotOpen | ErrorCode::SystemIoFailure) => database_error.with_code(ErrorKind::IoError),
        Some(ErrorCode::NotADatabase | ErrorCode::DatabaseCorrupt) => database_error.with_code(ErrorKind::InvalidFile),
        _ => database_error,
    }
    .into()
}

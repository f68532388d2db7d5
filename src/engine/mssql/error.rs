//! Classifies the driver's and the server's errors by how a job can react to them.

use mssql_tds::error::{Error, SqlErrorInfo};

use crate::error::{DatabaseError, DatabaseErrorKind, ErrorKind};

/// Errors of this severity and above end the connection.
const FATAL_CLASS: i32 = 20;
const DATABASE_NOT_FOUND: u32 = 911;
const CANNOT_OPEN_DATABASE: u32 = 4060;
/// Failed logins, including untrusted domains, disabled or locked accounts and expired passwords.
const LOGIN_FAILURES: [u32; 6] = [18452, 18456, 18470, 18486, 18487, 18488];

// An export's checks raise these with `RAISERROR`, whose error number is the same for every message.
pub const TABLE_CHANGED_MESSAGE: &str =
    "the table or one of its columns was renamed, moved or dropped during the export; run the export again";
pub const LOCKS_RELEASED_MESSAGE: &str = "the session that held the table locks has ended; run the export again";

pub fn classify_error(error: Error) -> anyhow::Error {
    let kind = match &error {
        Error::SqlServerError { diagnostics } => {
            let errors = diagnostics.errors.iter().take(3);
            let cause = errors
                .clone()
                .find(|error| classify_server_error(error) != DatabaseErrorKind::Other)
                .or(diagnostics.errors.first());
            let messages: Vec<_> = errors.map(|error| format!("{} (error {})", error.message, error.number)).collect();
            let database_error =
                DatabaseError::new(cause.map_or(DatabaseErrorKind::Other, classify_server_error), messages.join("; "));
            let Some(cause) = cause else { return database_error.into() };
            let code = match cause.number {
                DATABASE_NOT_FOUND | CANNOT_OPEN_DATABASE => ErrorKind::NotFound,
                number if LOGIN_FAILURES.contains(&number) => ErrorKind::AuthenticationFailed,
                _ if cause.message == TABLE_CHANGED_MESSAGE => ErrorKind::ConcurrentChange,
                _ if cause.message == LOCKS_RELEASED_MESSAGE => ErrorKind::ConnectionFailed,
                _ => database_error.code,
            };
            return database_error.with_code(code).with_server_code(cause.number).into();
        }
        Error::TlsHandshakeError { source, .. } | Error::TlsError(source)
            if source.to_string().contains("certificate") =>
        {
            let hint = "if the server's certificate is self-signed, add server_certificate=FILE to the connection \
                string to accept that one, or trust_server_certificate=true to accept any";
            return DatabaseError::new(DatabaseErrorKind::Other, format!("{error}; {hint}"))
                .with_code(ErrorKind::AuthenticationFailed)
                .into();
        }
        Error::Io(_)
        | Error::TlsHandshakeError { .. }
        | Error::ConnectionError(_)
        | Error::ConnectionClosed(_)
        | Error::TimeoutError(_) => DatabaseErrorKind::Transient,
        _ => DatabaseErrorKind::Other,
    };
    DatabaseError::build_error(kind, error.to_string())
}

fn classify_server_error(error: &SqlErrorInfo) -> DatabaseErrorKind {
    match error.number {
        2601 | 2627 | 1505 => DatabaseErrorKind::UniqueViolation,
        1222 => DatabaseErrorKind::LockTimeout,
        701 | 802 | 1101 | 1105 | 9002 | 40544 => DatabaseErrorKind::ResourceExhausted,
        229 | 230 | 262 | 297 | 300 | 916 | 1088 | 2557 | 4834 | 15151 | 15247 => DatabaseErrorKind::Permission,
        // A deadlock, a shutdown, a database that is recovering or failing over, and Azure's throttling.
        1205
        | 596
        | 921
        | 922
        | 976
        | 983
        | 6005
        | 4221
        | 10928
        | 10929
        | 40143
        | 40197
        | 40501
        | 40540
        | 40613
        | 49918..=49920 => DatabaseErrorKind::Transient,
        // Constraints, overflow and conversion, oversized rows and keys, XML, periods, and a rollback in a trigger.
        515
        | 547
        | 513
        | 220
        | 232
        | 241
        | 242
        | 245
        | 511
        | 1946
        | 2628
        | 4815
        | 6522
        | 6900..=6999
        | 8114
        | 8115
        | 8134
        | 8152
        | 9400..=9499
        | 13541..=13543
        | 13573..=13575
        | 3609 => DatabaseErrorKind::Data,
        50_000..=999_999 => DatabaseErrorKind::Data,
        _ if error.class >= FATAL_CLASS => DatabaseErrorKind::Transient,
        _ => DatabaseErrorKind::Other,
    }
}

//! Classifies the errors of PostgreSQL and its driver.

use crate::error::{DatabaseError, DatabaseErrorKind, ErrorKind};

/// Classifies a driver error by its SQLSTATE or, if it has none, by its cause.
pub fn classify_error(error: tokio_postgres::Error) -> anyhow::Error {
    const MISSING_PASSWORD: &str = "invalid configuration: password missing";
    let Some(server_error) = error.as_db_error() else {
        let is_connection_lost =
            error.is_closed() || std::error::Error::source(&error).is_some_and(|cause| cause.is::<std::io::Error>());
        let message = format!("{:#}", anyhow::Error::new(error));
        if is_connection_lost {
            return DatabaseError::build_error(DatabaseErrorKind::Transient, message);
        }
        // The driver does not expose the kind of its errors.
        let is_login_error =
            [MISSING_PASSWORD, "TLS handshake", "authentication error"].iter().any(|text| message.contains(text));
        let error_kind = if is_login_error { ErrorKind::AuthenticationFailed } else { ErrorKind::ServerError };
        let message = message.replace(MISSING_PASSWORD, "the server requires a password");
        return DatabaseError::new(DatabaseErrorKind::Other, message).with_code(error_kind).into();
    };
    let sqlstate = server_error.code().code();
    let kind = match (sqlstate, sqlstate.get(..2)) {
        ("23505", _) => DatabaseErrorKind::UniqueViolation,
        ("42501", _) => DatabaseErrorKind::Permission,
        ("55P03", _) => DatabaseErrorKind::LockTimeout,
        ("40001" | "40P01" | "57P01" | "57P02" | "57P03" | "53300", _) | (_, Some("08")) => {
            DatabaseErrorKind::Transient
        }
        (_, Some("53" | "58")) => DatabaseErrorKind::ResourceExhausted,
        ("P0001" | "54000", _) | (_, Some("22" | "23")) => DatabaseErrorKind::Data,
        _ => DatabaseErrorKind::Other,
    };
    let detail = server_error.detail().map(|detail| format!(" ({})", detail.chars().take(300).collect::<String>()));
    let classified = DatabaseError::new(kind, format!("{}{}", server_error.message(), detail.unwrap_or_default()))
        .with_server_code(sqlstate);
    match sqlstate {
        "28000" | "28P01" => classified.with_code(ErrorKind::AuthenticationFailed).into(),
        "3D000" => classified.with_code(ErrorKind::NotFound).into(),
        _ => classified.into(),
    }
}

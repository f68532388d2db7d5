//! Opens the socket, negotiates TLS and authenticates.

use std::{fs, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use native_tls::{Certificate, Identity};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    task::JoinHandle,
};
use tokio_postgres::{Client, Config, SimpleQueryMessage, config::SslMode};

use super::{
    PostgresConnectionString,
    copy_coalescing::{CoalescingStream, SocketActivity},
    error::classify_error,
};
use crate::{
    error::{DatabaseError, DatabaseErrorKind, bail},
    runtime::SqlTrace,
};

pub type ConnectionTask = JoinHandle<Result<(), tokio_postgres::Error>>;

pub struct AuthenticatedClient {
    pub client: Client,
    /// Drives the socket, and ends once `client` is dropped.
    pub task: ConnectionTask,
    pub activity: Arc<SocketActivity>,
}

/// The values in the first row that `sql` returns, with NULL as an empty string.
pub async fn query_first_row(client: &Client, sql: &str) -> Result<Option<Vec<String>>> {
    let _trace = SqlTrace::start(sql);
    let messages = client.simple_query(sql).await.map_err(classify_error)?;
    Ok(messages.into_iter().find_map(|message| match message {
        SimpleQueryMessage::Row(row) => {
            let get_value = |index| row.try_get(index).ok().flatten().unwrap_or_default().to_owned();
            Some((0..row.len()).map(get_value).collect())
        }
        _ => None,
    }))
}

pub async fn log_in(connection_string: &PostgresConnectionString) -> Result<AuthenticatedClient> {
    let to_connection_error =
        |error: std::io::Error| DatabaseError::build_error(DatabaseErrorKind::Transient, error.to_string());
    #[cfg(unix)]
    if connection_string.is_socket() {
        let socket =
            tokio::net::UnixStream::connect(format!("{}/.s.PGSQL.{}", connection_string.host, connection_string.port));
        return authenticate(connection_string, socket.await.map_err(to_connection_error)?).await;
    }
    let socket = TcpStream::connect((
        connection_string.get_setting("hostaddr").unwrap_or(&connection_string.host),
        connection_string.port,
    ))
    .await
    .map_err(to_connection_error)?;
    socket.set_nodelay(true)?;
    // No TCP_USER_TIMEOUT: it also expires while a server that waits for a lock leaves a COPY's data unread.
    let keepalive =
        socket2::TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
    socket2::SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
    authenticate(connection_string, socket).await
}

async fn authenticate(
    connection_string: &PostgresConnectionString,
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
) -> Result<AuthenticatedClient> {
    let mut config = Config::new();
    config
        .user(&connection_string.user)
        .dbname(&connection_string.database)
        .application_name(connection_string.get_setting("application_name").unwrap_or("ibb"));
    connection_string.find_password().map(|password| config.password(password));
    connection_string.get_setting("options").map(|options| config.options(options));
    let mode = connection_string.get_setting("sslmode").unwrap_or("prefer");
    config.ssl_mode(match mode {
        _ if connection_string.is_socket() => SslMode::Disable,
        "disable" => SslMode::Disable,
        "allow" | "prefer" => SslMode::Prefer,
        "require" | "verify-ca" | "verify-full" => SslMode::Require,
        _ => bail!(InvalidConnectionString, "sslmode must be disable, prefer, require, verify-ca or verify-full"),
    });
    let activity = Arc::new(SocketActivity::default());
    let tls =
        LazyTls { connection_string: connection_string.clone(), mode: mode.to_owned(), activity: activity.clone() };
    let socket = CoalescingStream::new(socket, config.get_ssl_mode() != SslMode::Disable, activity.clone());
    let (client, connection) = config.connect_raw(socket, tls).await.map_err(classify_error)?;
    Ok(AuthenticatedClient { client, task: tokio::spawn(connection), activity })
}

/// Loading the system's certificates takes tens of milliseconds, so it is deferred until the server accepts TLS.
struct LazyTls {
    connection_string: PostgresConnectionString,
    mode: String,
    activity: Arc<SocketActivity>,
}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> tokio_postgres::tls::TlsConnect<S> for LazyTls {
    type Stream = CoalescingStream<postgres_native_tls::TlsStream<S>>;
    type Error = anyhow::Error;
    type Future = std::pin::Pin<Box<dyn Future<Output = Result<Self::Stream>> + Send>>;

    fn connect(self, socket: S) -> Self::Future {
        Box::pin(async move {
            let connector =
                postgres_native_tls::TlsConnector::new(self.build_connector()?, &self.connection_string.host);
            Ok(CoalescingStream::new(connector.connect(socket).await?, false, self.activity))
        })
    }
}

impl LazyTls {
    fn build_connector(&self) -> Result<native_tls::TlsConnector> {
        let get_path = |keyword| self.connection_string.get_setting(keyword).filter(|&path| path != "system");
        let read_file = |path| fs::read(path).with_context(|| format!("cannot read {path}"));
        let mut tls = native_tls::TlsConnector::builder();
        // As in libpq, `sslmode=require` verifies the certificate if `sslrootcert` is set.
        let verify = self.mode.starts_with("verify")
            || (self.mode == "require" && self.connection_string.get_setting("sslrootcert").is_some());
        tls.danger_accept_invalid_certs(!verify).danger_accept_invalid_hostnames(self.mode != "verify-full");
        if let Some(path) = get_path("sslrootcert") {
            tls.disable_built_in_roots(true);
            for root in Certificate::stack_from_pem(&read_file(path)?)? {
                tls.add_root_certificate(root);
            }
        }
        if let (Some(certificate), Some(key)) = (get_path("sslcert"), get_path("sslkey")) {
            tls.identity(Identity::from_pkcs8(&read_file(certificate)?, &read_file(key)?)?);
        }
        Ok(tls.build()?)
    }
}

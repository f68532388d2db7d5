//! Detects a pooler that shares server sessions between its clients.

use std::{collections::BTreeSet, sync::Mutex, time::Duration};

use anyhow::Result;
use tokio::time::timeout;
use tokio_postgres::Client;

use super::{
    PostgresConnectionString,
    login::{log_in, query_first_row},
};
use crate::error::ensure;

/// A session-mode pool may have no free connection.
const SECOND_SESSION_TIMEOUT: Duration = Duration::from_secs(2);

/// The redacted URLs that have passed the check.
static SESSION_POOLERS: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

/// Fails unless `client` has exclusive use of one backend. Settings, advisory locks and temporary tables would
/// otherwise be lost between transactions, and leak to the pooler's other clients.
pub async fn require_session_mode(client: &Client, connection_string: &PostgresConnectionString) -> Result<()> {
    if SESSION_POOLERS.lock().is_ok_and(|checked| checked.contains(&connection_string.to_string())) {
        return Ok(());
    }
    let mut client_pids = BTreeSet::from([query_backend_pid(client).await?]);
    let query_second_client_pids = async {
        let second_login = log_in(connection_string).await?;
        anyhow::Ok(BTreeSet::from([
            query_backend_pid(&second_login.client).await?,
            query_backend_pid(&second_login.client).await?,
        ]))
    };
    let second_client_pids = timeout(SECOND_SESSION_TIMEOUT, query_second_client_pids).await.ok().and_then(Result::ok);
    let second_client_pids = second_client_pids.unwrap_or_default();
    for _ in 0..2 {
        client_pids.insert(query_backend_pid(client).await?);
    }
    ensure!(
        client_pids.len() == 1 && second_client_pids.len() <= 1 && client_pids.is_disjoint(&second_client_pids),
        Unsupported,
        "the server is a connection pooler in transaction or statement mode, which shares sessions between clients";
        hint = "connect to the server directly, or through a pool in session mode"
    );
    if let Ok(mut checked) = SESSION_POOLERS.lock() {
        checked.insert(connection_string.to_string());
    }
    Ok(())
}

/// The setting has no effect, except that a proxy which pins a session on its first SET does so.
async fn query_backend_pid(client: &Client) -> Result<Option<Vec<String>>> {
    query_first_row(client, "SET ibb.session = on; SELECT pg_catalog.pg_backend_pid()").await
}

//! The session settings that ibb depends on.

use anyhow::Result;

use super::{
    PostgresConnectionString,
    login::{AuthenticatedClient, query_first_row},
    pooler,
    watchdog::Backend,
};
use crate::{
    engine::ConnectOptions,
    error::{Classify, ErrorKind},
};

/// Names and values. A NULL value, or a parameter that the server lacks, is skipped.
const COMMON_SETTINGS: &str = "('statement_timeout', '0'), ('idle_in_transaction_session_timeout', '0'),
    ('idle_session_timeout', '0'), ('transaction_timeout', '0'), ('row_security', 'off'),
    ('standard_conforming_strings', 'on'), ('DateStyle', 'ISO'), ('IntervalStyle', 'postgres'), ('extra_float_digits', '3'),
    ('bytea_output', 'hex'), ('lc_monetary', 'C'), ('xmloption', 'content'), ('array_nulls', 'on'),
    ('synchronize_seqscans', 'off'), ('default_transaction_isolation', 'read committed'),
    ('tcp_keepalives_idle', '30'), ('tcp_keepalives_interval', '10'),
    ('client_encoding', CASE pg_catalog.getdatabaseencoding() WHEN 'SQL_ASCII' THEN 'SQL_ASCII' END)";

const SOURCE_SETTINGS: &str = "('default_transaction_read_only', 'on'), ('lock_timeout', '60s')";

/// Commits must be durable, and the server should detect a killed client even during an index build, where supported.
const TARGET_SETTINGS: &str = "('ibb.loading', 'on'), ('client_min_messages', 'warning'),
    ('synchronous_commit', CASE pg_catalog.current_setting('synchronous_commit') WHEN 'off' THEN 'local' END),
    ('maintenance_work_mem', CASE WHEN pg_catalog.pg_size_bytes(pg_catalog.current_setting('maintenance_work_mem')) < 268435456 THEN '256MB' END),
    ('temp_buffers', CASE WHEN pg_catalog.pg_size_bytes(pg_catalog.current_setting('temp_buffers')) < 67108864
        AND pg_catalog.pg_my_temp_schema() = 0 THEN '64MB' END),
    ('client_connection_check_interval', CASE WHEN pg_catalog.version() ~* 'linux' THEN '500' END)";

const SERVER_INFO_SQL: &str = "SELECT pg_catalog.current_setting('server_version_num'), pg_catalog.scale(1::money::numeric),
    pg_catalog.getdatabaseencoding(), pg_catalog.pg_backend_pid(), pg_catalog.date_part('epoch', pg_catalog.now())::numeric(20, 3),
    pg_catalog.date_part('epoch', pg_catalog.pg_postmaster_start_time())::numeric(20, 3), pg_catalog.pg_is_in_recovery()";

pub struct ServerInfo {
    pub version: u32,
    pub money_scale: u8,
    pub has_raw_text: bool,
    pub backend: Backend,
}

/// Takes one round trip, unless a pooler is in between. The session is read-only unless `connect_options` is given.
pub async fn configure_session(
    login: &AuthenticatedClient,
    connection_string: &PostgresConnectionString,
    connect_options: Option<ConnectOptions>,
) -> Result<ServerInfo> {
    let announced_pid = login.activity.announced_pid.get().copied().unwrap_or(0);
    let settings = build_settings_sql(connect_options);
    // Behind a pooler, nothing is set until the session is known to be exclusive to this client.
    let sql = format!("{SERVER_INFO_SQL}; {settings} AND pg_catalog.pg_backend_pid() = {announced_pid}");
    let server = query_server(login, &sql).await?;
    if server.backend.pid == announced_pid {
        return Ok(server);
    }
    Box::pin(pooler::require_session_mode(&login.client, connection_string)).await?;
    query_server(login, &format!("{SERVER_INFO_SQL}; {settings}")).await
}

fn build_settings_sql(connect_options: Option<ConnectOptions>) -> String {
    let role_settings = match connect_options {
        Some(connect_options) => {
            let lock_timeout = connect_options.lock_timeout.as_millis().min(i32::MAX as u128);
            format!("{TARGET_SETTINGS}, ('lock_timeout', '{lock_timeout}')")
        }
        None => SOURCE_SETTINGS.to_owned(),
    };
    format!(
        "SELECT pg_catalog.set_config(name, value, false) FROM (VALUES {COMMON_SETTINGS}, {role_settings}) AS t (name, value)
         WHERE value IS NOT NULL AND (name LIKE 'ibb.%' OR pg_catalog.current_setting(name, true) IS NOT NULL)"
    )
}

async fn query_server(login: &AuthenticatedClient, sql: &str) -> Result<ServerInfo> {
    let row = query_first_row(&login.client, sql).await?.unwrap_or_default();
    let [version, money_scale, encoding, pid, login_time, server_start_time, is_standby] =
        row.as_array().context_as(ErrorKind::ProtocolError, "the server did not return its version and settings")?;
    let version = version.parse()?;
    let backend = Backend {
        pid: pid.parse()?,
        login_time: login_time.parse()?,
        server_start_time: server_start_time.parse()?,
        is_on_standby: is_standby == "t",
        has_copy_progress: version >= 140_000,
    };
    Ok(ServerInfo {
        version,
        money_scale: money_scale.parse::<u8>()?.min(10),
        has_raw_text: encoding == "SQL_ASCII",
        backend,
    })
}

/// Applies `settings`, and saves the values that they replace, which a hook may have set. Returns no row.
pub fn build_save_sql(settings: &[(&str, &str)], is_local: bool) -> String {
    let scope = if is_local { "LOCAL" } else { "SESSION" };
    let build_statements = |(name, value): &(&str, &str)| {
        format!("{}; SET {scope} {name} = '{value}'", build_assignment(&format!("ibb.saved_{name}"), name, is_local))
    };
    settings.iter().map(build_statements).collect::<Vec<_>>().join("; ")
}

/// Undoes [`build_save_sql`]. Returns no row.
pub fn build_restore_sql(settings: &[(&str, &str)], is_local: bool) -> String {
    let build_statement = |(name, _): &(&str, &str)| build_assignment(name, &format!("ibb.saved_{name}"), is_local);
    settings.iter().map(build_statement).collect::<Vec<_>>().join("; ")
}

fn build_assignment(destination: &str, source: &str, is_local: bool) -> String {
    format!(
        "SELECT WHERE pg_catalog.set_config('{destination}', pg_catalog.current_setting('{source}'), {is_local}) IS NULL"
    )
}

//! Swaps two SQL Server databases by three renames, which cannot run in a transaction.
//!
//! The staging database enters single-user mode first and leaves it last, and is the one that gets the temporary
//! name. A swap was therefore interrupted if and only if it is in single-user mode or has the temporary name.

use std::{collections::BTreeSet, thread, time::Duration};

use anyhow::{Context, Result};

use super::{
    Connection, DIALECT, MssqlConnectionString,
    database_copy::{self, Edition},
    object_definitions,
    system_views::{SystemViewRow, SystemViews},
};
use crate::{
    engine::{ConnectOptions, Database, DatabaseSwap, STAGING_SUFFIX, Session},
    error::{Classify, Diagnostic, ErrorKind, diagnostic, ensure},
};

const TEMPORARY_NAME_SUFFIX: &str = "_ibb_aside";
const SINGLE_USER: i64 = 1;
/// A client can reconnect between the `KILL` of its session and the `ALTER DATABASE`.
const MAX_KILL_ATTEMPTS: u32 = 20;

pub struct MssqlSwap {
    live: MssqlConnectionString,
    staging: MssqlConnectionString,
    connect_options: ConnectOptions,
    /// Connected to `master`.
    admin_connection: Connection,
    edition: Edition,
    /// Azure has no single-user mode.
    has_single_user: bool,
    /// The only sessions of the staging and the live database, in that order, while they are in single-user mode.
    single_user_connections: Vec<Connection>,
}

impl MssqlSwap {
    pub fn new(live: &MssqlConnectionString, connect_options: ConnectOptions) -> Result<Self> {
        ensure!(
            live.database.chars().count() + TEMPORARY_NAME_SUFFIX.len() <= 123,
            Unsupported,
            "the database name {} is too long to take the suffix {TEMPORARY_NAME_SUFFIX}",
            live.database
        );
        let mut admin_connection = open_admin_connection(&live.with_database("master"), connect_options)?;
        let edition = admin_connection.query_edition()?;
        let has_single_user = edition == Edition::Server
            && admin_connection
                .execute(&format!("IF 1 = 0 {}", build_alter_database(&live.database, "SET SINGLE_USER")))
                .is_ok();
        let staging = live.with_database(&format!("{}{STAGING_SUFFIX}", live.database));
        Ok(Self {
            live: live.clone(),
            staging,
            connect_options,
            admin_connection,
            edition,
            has_single_user,
            single_user_connections: Vec::new(),
        })
    }

    /// The live, staging and temporary database names.
    fn list_database_names(&self) -> [String; 3] {
        [
            self.live.database.clone(),
            self.staging.database.clone(),
            format!("{}{TEMPORARY_NAME_SUFFIX}", self.live.database),
        ]
    }

    fn find_database(&mut self, name: &str) -> Result<Option<SystemViewRow>> {
        let query = format!(
            "*, HAS_PERMS_BY_NAME(QUOTENAME(name), 'DATABASE', 'ALTER') AS may_alter, SUSER_SNAME() AS login_name,
                (SELECT MIN(s.name) FROM sys.databases s WHERE s.source_database_id = d.database_id) AS snapshot_name
            FROM sys.databases d WHERE name = {}",
            DIALECT.format_text_literal(name)
        );
        Ok(SystemViews::read(&mut self.admin_connection, &[("staging", "", &query)])?
            .get_rows("staging")
            .first()
            .cloned())
    }

    /// Azure has no such view.
    fn is_mirrored(&mut self, name: &str) -> Result<bool> {
        let query = format!(
            "mirroring_role FROM sys.database_mirroring WHERE database_id = DB_ID({}) AND mirroring_role IS NOT NULL",
            DIALECT.format_text_literal(name)
        );
        Ok(!SystemViews::read(&mut self.admin_connection, &[("mirrors", "sys.database_mirroring", &query)])?
            .get_rows("mirrors")
            .is_empty())
    }

    /// Kills the sessions that use the database `name`, as far as this login's privileges allow.
    fn kill_sessions(&mut self, name: &str) -> Result<()> {
        // In Azure SQL Database, sessions can be seen and ended only from within their database.
        let mut database_connection = match self.edition {
            Edition::AzureDatabase => {
                Some(Connection::open(&self.live.with_database(name), Some(self.connect_options))?)
            }
            _ => None,
        };
        let connection = database_connection.as_mut().unwrap_or(&mut self.admin_connection);
        let name = DIALECT.format_text_literal(name);
        let users = "session_id FROM sys.dm_exec_sessions WHERE is_user_process = 1 AND session_id <> @@SPID";
        let connected_query = format!("{users} AND database_id = DB_ID({name})");
        // A cross-database query also occupies the single-user connection.
        let cross_database_query = format!(
            "{users} AND session_id IN (SELECT request_session_id FROM sys.dm_tran_locks
                WHERE resource_type = 'DATABASE' AND resource_database_id = DB_ID({name}))"
        );
        let queries =
            [("sessions", "", connected_query.as_str()), ("sessions", "sys.dm_tran_locks", &cross_database_query)];
        let views = SystemViews::read(connection, &queries[..if self.has_single_user { 2 } else { 1 }])?;
        let sessions: BTreeSet<u32> =
            views.get_rows("sessions").iter().filter_map(|row| row.parse("session_id")).collect();
        for session in sessions {
            connection.execute(&format!("KILL {session}")).ok();
        }
        Ok(())
    }

    /// Runs an `ALTER DATABASE` that needs exclusive access, after killing the database's sessions.
    fn alter_exclusively(&mut self, name: &str, change: &str) -> Result<()> {
        for _ in 0..MAX_KILL_ATTEMPTS {
            self.kill_sessions(name)?;
            if self.admin_connection.execute(&build_alter_database(name, change)).is_ok() {
                return Ok(());
            }
            thread::sleep(Duration::from_millis(100));
        }
        self.admin_connection.execute(&build_alter_database(name, change)).map(drop)
    }

    /// Alters the staging (`connection_index` 0) or live (1) database from its single-user connection, if there is one.
    fn alter_single_user_database(&mut self, connection_index: usize, name: &str, change: &str) -> Result<()> {
        match self.single_user_connections.get_mut(connection_index) {
            Some(connection) => connection.execute(&build_alter_database(name, change)).map(drop),
            None => self.alter_exclusively(name, change),
        }
    }

    fn is_single_user(&mut self, name: &str) -> Result<bool> {
        Ok(self.find_database(name)?.is_some_and(|database| database.get_integer("user_access") == SINGLE_USER))
    }
}

/// Raises the deadlock priority, so that a deadlock with a killed or waiting client does not abort this session.
fn open_admin_connection(
    connection_string: &MssqlConnectionString,
    connect_options: ConnectOptions,
) -> Result<Connection> {
    let mut connection = Connection::open(connection_string, Some(connect_options))?;
    connection.execute("SET DEADLOCK_PRIORITY HIGH")?;
    Ok(connection)
}

fn build_alter_database(database: &str, change: &str) -> String {
    format!("ALTER DATABASE {} {change}", DIALECT.quote_identifier(database))
}

fn build_rename_clause(name: &str) -> String {
    format!("MODIFY NAME = {}", DIALECT.quote_identifier(name))
}

impl DatabaseSwap for MssqlSwap {
    fn try_advisory_lock(&mut self) -> Result<bool> {
        self.admin_connection.try_application_lock(&format!("ibb swap of {}", self.live.database.to_lowercase()))
    }

    fn recover_interrupted_swap(&mut self) -> Result<bool> {
        self.single_user_connections.clear();
        if self.admin_connection.execute("SELECT 1").is_err() {
            self.admin_connection =
                open_admin_connection(&self.admin_connection.connection_string, self.connect_options)?;
            ensure!(
                self.try_advisory_lock()?,
                ImportInProgress,
                "another ibb swap has acquired the swap lock on {}",
                self.live.database
            );
        }
        let [live, staging, temporary_name] = self.list_database_names();
        let has_temporary_name = self.find_database(&temporary_name)?.is_some();
        if has_temporary_name {
            let unused_name = if self.find_database(&live)?.is_some() { &staging } else { &live };
            self.alter_exclusively(&temporary_name, &build_rename_clause(unused_name))?;
        }
        let was_interrupted = has_temporary_name || self.is_single_user(&staging)?;
        for name in [&live, &staging] {
            if was_interrupted && self.is_single_user(name)? {
                self.alter_exclusively(name, "SET MULTI_USER")
                    .with_context(|| format!("{name} is still in single-user mode"))?;
            }
        }
        Ok(was_interrupted)
    }

    fn get_live_database(&mut self) -> Result<Box<dyn Database>> {
        Ok(Box::new(self.live.clone()))
    }

    fn find_staging_database(&mut self) -> Result<Option<Box<dyn Database>>> {
        let staging = self.staging.clone();
        let Some(database) = self.find_database(&staging.database)? else { return Ok(None) };
        ensure!(
            !database.is_true("state"),
            PreconditionFailed, "staging database {} is {}", staging.database, database.get_text("state_desc");
            hint = format!(
                "if an interrupted copy left it so, DROP DATABASE {} and stage again",
                DIALECT.quote_identifier(&staging.database)
            )
        );
        Ok(Some(Box::new(staging)))
    }

    fn create_staging_database(&mut self) -> Result<()> {
        database_copy::copy_database(&mut self.admin_connection, &self.live, &self.staging.database)
    }

    fn list_object_definitions(&mut self) -> Result<[BTreeSet<String>; 2]> {
        Ok([
            object_definitions::list_object_definitions(&self.live)?,
            object_definitions::list_object_definitions(&self.staging)?,
        ])
    }

    fn check_preconditions(&mut self) -> Result<Vec<Diagnostic>> {
        let mut problems = Vec::new();
        for name in &self.list_database_names()[..2] {
            let database = self
                .find_database(name)?
                .with_context_as(ErrorKind::NotFound, || format!("database {name} does not exist"))?;
            if database.is_false("may_alter") {
                let login = DIALECT.quote_identifier(database.get_text("login_name"));
                problems.push(diagnostic!(
                    PermissionDenied, "{name} cannot be renamed, as the login lacks the ALTER privilege";
                    hint = format!("ALTER SERVER ROLE dbcreator ADD MEMBER {login}")
                ));
            }
            let is_replicated =
                ["is_published", "is_merge_published", "is_distributor"].iter().any(|flag| database.is_true(flag));
            let reasons = [
                (
                    database.is_true("user_access") || database.is_true("state"),
                    "it is not open to all users".to_owned(),
                ),
                (
                    self.has_single_user && database.get("replica_id").is_some(),
                    "it is in an availability group".to_owned(),
                ),
                (self.is_mirrored(name)?, "it is mirrored".to_owned()),
                (is_replicated, "it is replicated".to_owned()),
                (
                    database.get("snapshot_name").is_some(),
                    format!("it has the snapshot {}", database.get_text("snapshot_name")),
                ),
            ];
            let reasons = reasons.into_iter().filter(|(applies, _)| *applies);
            problems.extend(
                reasons.map(|(_, reason)| diagnostic!(PreconditionFailed, "{name} cannot be renamed, as {reason}")),
            );
            if self.has_single_user && database.is_true("is_auto_update_stats_async_on") {
                problems.push(diagnostic!(
                    PreconditionFailed,
                    "{name} cannot be renamed, as a background task could occupy its single-user connection";
                    hint = build_alter_database(name, "SET AUTO_UPDATE_STATISTICS_ASYNC OFF")
                ));
            }
        }
        Ok(problems)
    }

    fn block_connections(&mut self) -> Result<()> {
        for connection_string in [self.staging.clone(), self.live.clone()] {
            if self.has_single_user {
                let mut connection = open_admin_connection(&connection_string, self.connect_options)?;
                // A rename needs exclusive access, and this session's locks are not documented to be exempt.
                if let Some(session) = connection.watchdog.session.take() {
                    connection.execute(&session.build_release_sql())?;
                }
                connection.execute(&build_alter_database(
                    &connection_string.database,
                    "SET SINGLE_USER WITH ROLLBACK IMMEDIATE",
                ))?;
                self.single_user_connections.push(connection);
            } else {
                self.kill_sessions(&connection_string.database)?;
            }
        }
        Ok(())
    }

    fn swap_databases(&mut self) -> Result<()> {
        let [live, staging, temporary_name] = self.list_database_names();
        self.alter_single_user_database(0, &staging, &build_rename_clause(&temporary_name))?;
        self.alter_single_user_database(1, &live, &build_rename_clause(&staging))?;
        self.alter_single_user_database(0, &temporary_name, &build_rename_clause(&live))?;
        for (mut connection, name) in self.single_user_connections.drain(..).zip([live, staging]) {
            connection.execute(&build_alter_database(&name, "SET MULTI_USER"))?;
        }
        Ok(())
    }
}

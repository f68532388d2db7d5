//! Copies the live database to the staging database: by `AS COPY OF` on Azure, or by backup and restore.

use std::{thread, time::Duration};

use anyhow::{Context, Result};

use super::{Connection, DIALECT, MssqlConnectionString};
use crate::{engine::Session, error::bail};

#[derive(Clone, Copy, PartialEq)]
pub enum Edition {
    Server,
    AzureDatabase,
    AzureInstance,
}

impl Edition {
    /// From the server property `EngineEdition`.
    pub fn from_number(number: u64) -> Self {
        match number {
            5 => Self::AzureDatabase,
            8 => Self::AzureInstance,
            _ => Self::Server,
        }
    }
}

impl Connection {
    pub fn query_edition(&mut self) -> Result<Edition> {
        self.query_count("SELECT CAST(SERVERPROPERTY('EngineEdition') AS int)").map(Edition::from_number)
    }

    /// The logical name and the path of each of this database's files that meets `condition`.
    pub fn list_database_files(&mut self, condition: &str) -> Result<Vec<[String; 2]>> {
        let rows = self
            .query(&format!("SELECT name, physical_name FROM sys.database_files WHERE {condition} ORDER BY file_id"))?;
        Ok(rows.into_iter().filter_map(|row| row.into_iter().flatten().collect::<Vec<_>>().try_into().ok()).collect())
    }
}

pub fn copy_database(
    admin_connection: &mut Connection,
    live: &MssqlConnectionString,
    staging_name: &str,
) -> Result<()> {
    let source_name = DIALECT.quote_identifier(&live.database);
    let target_name = DIALECT.quote_identifier(staging_name);
    match admin_connection.query_edition()? {
        Edition::AzureDatabase => {
            admin_connection.execute(&format!("CREATE DATABASE {target_name} AS COPY OF {source_name}"))?;
            let state = format!(
                "SELECT state_desc FROM sys.databases WHERE name = {}",
                DIALECT.format_text_literal(staging_name)
            );
            while admin_connection.query_scalar(&state)?.as_deref() == Some("COPYING") {
                thread::sleep(Duration::from_secs(5));
            }
            return Ok(());
        }
        Edition::AzureInstance => bail!(
            Unsupported, "ibb cannot copy a database on Azure SQL Managed Instance";
            hint = format!("make a point-in-time restore of {source_name} named {target_name}, once")
        ),
        Edition::Server => {}
    }
    let mut live_connection = Connection::open(live, None)?;
    // The restoring login becomes the owner, and an owner can connect without a user, so keep the original owner.
    let owner =
        live_connection.query_scalar("SELECT SUSER_SNAME(owner_sid) FROM sys.databases WHERE name = DB_NAME()")?;
    // A swap renames the databases but not their files, so the new files get a unique suffix.
    let files = live_connection.list_database_files("state = 0")?;
    let file_suffix = format!("_{:08x}", uuid::Uuid::new_v4().as_fields().0);
    let add_file_suffix =
        |path: &str| match path.rsplit_once('.').filter(|(_, extension)| !extension.contains(['/', '\\'])) {
            Some((stem, extension)) => format!("{stem}{file_suffix}.{extension}"),
            None => format!("{path}{file_suffix}"),
        };
    let backup = DIALECT
        .format_text_literal(&format!("{}{file_suffix}.bak", files.first().map_or(staging_name, |[_, path]| path)));
    let moves = files.iter().map(|[name, path]| {
        format!(
            ", MOVE {} TO {}",
            DIALECT.format_text_literal(name),
            DIALECT.format_text_literal(&add_file_suffix(path))
        )
    });
    // A restore turns Service Broker off, and it cannot be on in two databases with the same broker identifier.
    let database = live_connection.query_database_properties()?;
    let broker_option = if database.is_true("is_broker_enabled") { ", NEW_BROKER" } else { "" };
    let mut statements = vec![
        format!("BACKUP DATABASE {source_name} TO DISK = {backup} WITH COPY_ONLY"),
        format!(
            "RESTORE DATABASE {target_name} FROM DISK = {backup} WITH RECOVERY{broker_option}{}",
            moves.collect::<String>()
        ),
    ];
    for (column, option) in
        [("is_broker_enabled", "ENABLE_BROKER"), ("is_honor_broker_priority_on", "HONOR_BROKER_PRIORITY ON")]
    {
        if database.is_true(column) {
            statements.push(format!("ALTER DATABASE {target_name} SET {option} WITH ROLLBACK IMMEDIATE"));
        }
    }
    statements.extend(owner.map(|owner| {
        format!("ALTER AUTHORIZATION ON DATABASE::{target_name} TO {}", DIALECT.quote_identifier(&owner))
    }));
    let manual_instructions =
        format!("have these run once, then delete the backup file:\n  {};", statements.join(";\n  "));
    // Only a sysadmin can delete the backup file, which contains all the data.
    if admin_connection.query_scalar("SELECT IS_SRVROLEMEMBER('sysadmin')")?.as_deref() != Some("1") {
        bail!(PermissionDenied, "ibb copies a database only as a sysadmin"; hint = manual_instructions);
    }
    let copy_result = admin_connection.execute_all(&statements);
    let delete_result = admin_connection.execute(&format!("EXEC master.sys.xp_delete_file 0, {backup}"));
    copy_result.context(manual_instructions)?;
    delete_result
        .map(drop)
        .with_context(|| format!("the staging database was created, but {backup} is left on the server; delete it"))
}

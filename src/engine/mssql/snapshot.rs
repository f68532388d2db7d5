//! A database snapshot created for one export.
//!
//! Its owner holds an application lock with the snapshot's name in the source database, so an unlocked snapshot was
//! abandoned by a killed export.

use std::sync::Mutex;

use anyhow::{Context, Result};

use super::{Connection, DIALECT, MssqlConnectionString};
use crate::engine::Session;

/// Precedes the random suffix of a snapshot's name.
const SNAPSHOT_NAME_INFIX: &str = "_ibb_snapshot_";

pub struct DatabaseSnapshot {
    pub name: String,
    owner: Mutex<Connection>,
}

impl DatabaseSnapshot {
    pub fn create(connection_string: &MssqlConnectionString) -> Result<Self> {
        let mut owner = Connection::open(connection_string, None)?;
        for abandoned in list_export_snapshots(&mut owner)? {
            if owner.try_application_lock(&abandoned)? {
                owner.execute(&format!("DROP DATABASE {}", DIALECT.quote_identifier(&abandoned)))?;
            }
        }
        let suffix = format!("{SNAPSHOT_NAME_INFIX}{:08x}", uuid::Uuid::new_v4().as_fields().0);
        let name = connection_string.database.chars().take(50).chain(suffix.chars()).collect::<String>();
        let format_file_spec = |[logical_name, path]: [String; 2]| {
            format!(
                "(NAME = {}, FILENAME = {})",
                DIALECT.quote_identifier(&logical_name),
                DIALECT.format_text_literal(&(path + &suffix))
            )
        };
        let files =
            owner.list_database_files("type = 0")?.into_iter().map(format_file_spec).collect::<Vec<_>>().join(", ");
        owner.try_application_lock(&name)?;
        let snapshot = DIALECT.quote_identifier(&name);
        let source = DIALECT.quote_identifier(&connection_string.database);
        owner.execute(&format!("CREATE DATABASE {snapshot} ON {files} AS SNAPSHOT OF {source}")).context(
            "cannot create a database snapshot, which requires the CREATE DATABASE permission and, before 2016 SP1, \
             Enterprise edition",
        )?;
        Ok(Self { name, owner: Mutex::new(owner) })
    }

    /// Acquires the snapshot of a killed export, if it still exists and is unlocked.
    pub fn adopt(connection_string: &MssqlConnectionString, name: &str) -> Result<Option<Self>> {
        let mut owner = Connection::open(connection_string, None)?;
        let is_free = list_export_snapshots(&mut owner)?.iter().any(|existing| existing == name)
            && owner.try_application_lock(name)?;
        Ok(is_free.then(|| Self { name: name.to_owned(), owner: Mutex::new(owner) }))
    }
}

fn list_export_snapshots(owner: &mut Connection) -> Result<Vec<String>> {
    let is_export_snapshot = |name: &String| {
        name.rsplit_once(SNAPSHOT_NAME_INFIX)
            .is_some_and(|(_, number)| number.len() == 8 && hex::decode(number).is_ok())
    };
    let names = owner.query("SELECT name FROM sys.databases WHERE source_database_id = DB_ID()")?;
    Ok(names.into_iter().flatten().flatten().filter(is_export_snapshot).collect())
}

impl Drop for DatabaseSnapshot {
    fn drop(&mut self) {
        // If this fails, the next such export drops it.
        if let Ok(owner) = self.owner.get_mut() {
            owner.execute(&format!("DROP DATABASE {}", DIALECT.quote_identifier(&self.name))).ok();
        }
    }
}

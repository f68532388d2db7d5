//! Finds the journal, and the session that holds the import lock.
//!
//! A journal describes one schema. If it is stored in another schema, its name has a suffix for the target schema.

use std::collections::BTreeSet;

use anyhow::Result;

use super::{Connection, Oracle, connection_string::normalize_identifier};
use crate::{
    engine::{
        SqlSyntax,
        journal::{ImportSession, InternalTable, InternalTables, JournalAccess, add_suffix},
    },
    schema::QualifiedName,
};

const ADMINISTRATORS: [&str; 3] = ["SYS", "SYSTEM", "DBA"];

/// The system privileges that apply only to the user's own schema.
const LOCAL_PRIVILEGES: [&str; 9] = [
    "CREATE SESSION",
    "ALTER SESSION",
    "CREATE TABLE",
    "CREATE VIEW",
    "CREATE SEQUENCE",
    "CREATE SYNONYM",
    "CREATE TRIGGER",
    "CREATE PROCEDURE",
    "UNLIMITED TABLESPACE",
];

impl Connection {
    fn build_internal_table_name(&self, schema: &str, base_name: &str) -> QualifiedName {
        let is_in_target_schema = schema == self.schemas[0];
        QualifiedName::new(
            schema,
            if is_in_target_schema { base_name.to_owned() } else { add_suffix(base_name, &self.schemas[0]) },
        )
    }

    /// Whether `owner` has every privilege that this user has.
    fn is_trusted_owner(&mut self, owner: &str) -> Result<bool> {
        if owner == self.user || ADMINISTRATORS.contains(&owner) {
            return Ok(true);
        }
        let privileges = self.query_values("SELECT privilege FROM session_privs")?;
        if !privileges.iter().all(|privilege| LOCAL_PRIVILEGES.contains(&privilege.as_str())) {
            return Ok(false);
        }
        let reachable_schemas = self.query_values(
            "SELECT table_schema FROM all_tab_privs WHERE grantee = USER OR grantee IN (SELECT role FROM session_roles) \
             UNION SELECT owner FROM all_tables WHERE owner = USER",
        )?;
        Ok(reachable_schemas.iter().all(|schema| schema == owner))
    }

    fn inspect_internal_table(&mut self, name: &QualifiedName) -> Result<Option<InternalTable>> {
        let owner = name.schema.clone().unwrap_or_default();
        let owner_literal = Oracle.format_text_literal(&owner);
        let name_literal = Oracle.format_text_literal(&name.name);
        let tables = self.query_values(&format!(
            "SELECT table_name FROM all_tables WHERE owner = {owner_literal} AND table_name = {name_literal}"
        ))?;
        let mut hazard = None;
        if tables.is_empty() {
            let object_types = self.query_values(&format!(
                "SELECT object_type FROM all_objects WHERE owner = {owner_literal} AND object_name = {name_literal}"
            ))?;
            if object_types.is_empty() {
                return Ok(None);
            }
            hazard = Some("is not a plain table".to_owned());
        }
        let triggers = self.query_records_if_visible(&format!(
            "SELECT trigger_name FROM all_triggers WHERE table_owner = {owner_literal} AND table_name = {name_literal}"
        ))?;
        let hazard = hazard.or(triggers.into_values().first().map(|trigger| format!("has the trigger {trigger}")));

        let is_owned = owner == self.user;
        let mut writers = BTreeSet::new();
        for view in ["all_tab_privs", "all_col_privs"] {
            let grantees = self.query_records_if_visible(&format!(
                "SELECT grantee FROM {view} WHERE table_schema = {owner_literal} AND table_name = {name_literal} \
                 AND privilege IN ('INSERT', 'UPDATE', 'ALTER')"
            ))?;
            writers.extend(grantees.into_values());
        }
        if !self.is_trusted_owner(&owner)? {
            writers.insert(owner.clone());
        } else if !is_owned {
            // The roles through which the owner granted this user its access.
            let roles = self.query_records_if_visible("SELECT role FROM session_roles")?.into_values();
            writers.retain(|writer| !roles.contains(writer));
        }
        writers.retain(|writer| *writer != self.user && !ADMINISTRATORS.contains(&writer.as_str()));
        // Eligible for any owner: the user chose the schema, and a trigger runs with its owner's privileges.
        Ok(Some(InternalTable {
            name: name.clone(),
            owner,
            is_owned,
            is_eligible: true,
            is_readable: true,
            hazard,
            untrusted_writers: writers.into_iter().collect(),
        }))
    }
}

impl JournalAccess for Connection {
    fn inspect_internal_tables(&mut self, base_name: &str, schema: Option<&str>) -> Result<InternalTables> {
        let role = self.user.clone();
        let schema = schema.map(normalize_identifier);
        let mut new_name = self.build_internal_table_name(schema.as_ref().unwrap_or(&self.schemas[0]), base_name);
        let mut existing_tables = Vec::from_iter(self.inspect_internal_table(&new_name)?);
        if schema.is_none() && role != self.schemas[0] {
            let private_name = self.build_internal_table_name(&role, base_name);
            existing_tables.extend(self.inspect_internal_table(&private_name)?);
            let privileges = self.query_values("SELECT privilege FROM session_privs")?;
            let has_privilege = |name| privileges.iter().any(|privilege| privilege == name);
            if has_privilege("CREATE TABLE") && has_privilege("UNLIMITED TABLESPACE") {
                new_name = private_name;
            }
        }
        Ok(InternalTables { role, new_name, tables: existing_tables })
    }

    fn list_import_sessions(&mut self) -> Result<Vec<ImportSession>> {
        let sessions = self.query_records_if_visible(&format!(
            "SELECT DISTINCT s.sid, s.serial# AS serial, s.username, s.machine, s.status FROM v$session s \
             JOIN v$locked_object l ON l.session_id = s.sid JOIN all_objects o ON o.object_id = l.object_id \
             WHERE o.owner {} AND INSTR(o.object_name, '_ibb_') = 1 AND s.sid <> SYS_CONTEXT('USERENV', 'SID')",
            self.format_schema_filter()
        ))?;
        if sessions.is_inaccessible() {
            return Ok(vec![ImportSession {
                description: "a session that a DBA can find in V$SESSION by its CLIENT_INFO 'ibb import'".to_owned(),
                kill_command: "ALTER SYSTEM KILL SESSION 'sid,serial#' IMMEDIATE".to_owned(),
            }]);
        }
        let sessions = sessions.iter().map(|session| {
            let id = format!("{},{}", session.get_text("sid"), session.get_text("serial"));
            let details = ["username", "machine", "status"].map(|column| session.get_text(column)).join(", ");
            ImportSession {
                description: format!("session {id} ({details})"),
                kill_command: format!("ALTER SYSTEM KILL SESSION '{id}' IMMEDIATE"),
            }
        });
        Ok(sessions.collect())
    }
}

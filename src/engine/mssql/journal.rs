//! Finds the journal, and the session that holds the import lock.

use std::collections::HashSet;

use anyhow::Result;

use super::{
    Connection, DIALECT,
    connect::IMPORT_APPLICATION_NAME,
    system_views::{SystemViewRow, SystemViews},
};
use crate::{
    engine::{
        Session,
        journal::{ImportSession, InternalTable, InternalTables, JournalAccess, has_base_name},
    },
    schema::QualifiedName,
};

const PUBLIC_ROLE_ID: &str = "0";
const DBO_ID: &str = "1";
/// Built-in users that cannot log in.
const SYSTEM_USERS: [&str; 3] = ["guest", "INFORMATION_SCHEMA", "sys"];

/// The database's users, roles and permissions, as far as this user can see them.
struct Principals<'a> {
    views: &'a SystemViews,
    user_id: &'a str,
}

impl<'a> Principals<'a> {
    /// The ids of a principal and of every role that it belongs to.
    fn get_memberships(&self, principal_id: &'a str) -> HashSet<&'a str> {
        let mut ids = HashSet::from([principal_id, PUBLIC_ROLE_ID]);
        while let Some(membership) = self.views.get_rows("journal_role_members").iter().find(|membership| {
            ids.contains(membership.get_text("member_principal_id"))
                && !ids.contains(membership.get_text("role_principal_id"))
        }) {
            ids.insert(membership.get_text("role_principal_id"));
        }
        ids
    }

    fn has_role(&self, ids: &HashSet<&str>, role: &str) -> bool {
        let principals = self.views.get_rows("journal_principals");
        principals
            .iter()
            .any(|principal| principal.get_text("name") == role && ids.contains(principal.get_text("principal_id")))
    }

    fn is_database_owner(&self, ids: &HashSet<&str>) -> bool {
        ids.iter().any(|id| self.get_name(id) == "dbo") || ids.contains(DBO_ID) || self.has_role(ids, "db_owner")
    }

    fn get_permissions(&self, ids: &HashSet<&str>, is_denied: bool) -> Vec<&'a SystemViewRow> {
        let permissions = self.views.get_rows("journal_permissions").iter();
        let matching_permissions =
            permissions.filter(|permission| ids.contains(permission.get_text("grantee_principal_id")));
        matching_permissions.filter(|permission| (permission.get_text("state") == "D") == is_denied).collect()
    }

    /// Whether a principal can do all that this user can.
    fn is_trusted(&self, principal_id: &'a str) -> bool {
        let writer_ids = self.get_memberships(principal_id);
        if writer_ids.contains(self.user_id) || self.is_database_owner(&writer_ids) {
            return true;
        }
        let user_ids = self.get_memberships(self.user_id);
        let owns_schema =
            self.views.get_rows("journal_schemas").iter().any(|schema| schema.get_text("principal_id") == self.user_id);
        let get_key = |permission: &'a SystemViewRow| {
            ["class", "major_id", "minor_id", "type"].map(|name| permission.get_text(name))
        };
        let granted: HashSet<_> = self.get_permissions(&writer_ids, false).into_iter().map(get_key).collect();
        !self.is_database_owner(&user_ids)
            && !owns_schema
            && user_ids.iter().all(|id| *id == self.user_id || writer_ids.contains(id))
            && self
                .get_permissions(&user_ids, false)
                .into_iter()
                .all(|user_permission| granted.contains(&get_key(user_permission)))
    }

    fn can_write(&self, principal_id: &'a str, table: &SystemViewRow) -> bool {
        let ids = self.get_memberships(principal_id);
        let get_types = |is_denied| -> Vec<&str> {
            let applies = |permission: &&SystemViewRow| match permission.get_text("class") {
                "0" => true,
                "1" => {
                    permission.get_text("major_id") == table.get_text("object_id")
                        && !(is_denied && permission.is_true("minor_id"))
                }
                "3" => permission.get_text("major_id") == table.get_text("schema_id"),
                _ => false,
            };
            self.get_permissions(&ids, is_denied)
                .into_iter()
                .filter(applies)
                .map(|row| row.get_text("type").trim())
                .collect()
        };
        let granted = get_types(false);
        let denied = get_types(true);
        let is_data_writer = self.has_role(&ids, "db_datawriter");
        ids.contains(get_owner_id(table))
            || ["CL", "TO"].iter().any(|kind| granted.contains(kind))
            || ["IN", "UP"].iter().any(|kind| (is_data_writer || granted.contains(kind)) && !denied.contains(kind))
    }

    fn get_name(&self, principal_id: &str) -> String {
        let principal =
            self.views.get_rows("journal_principals").iter().find(|row| row.get_text("principal_id") == principal_id);
        principal.map_or_else(|| format!("principal {principal_id}"), |principal| principal.get_text("name").to_owned())
    }

    fn list_untrusted_writers(&self, table: &'a SystemViewRow) -> Vec<String> {
        let users = self.views.get_rows("journal_principals").iter();
        let users = users.filter(|user| user.get_text("type") != "R" && !SYSTEM_USERS.contains(&user.get_text("name")));
        let mut ids: Vec<_> = users.map(|user| user.get_text("principal_id")).collect();
        // The owner and the members of public may be invisible.
        let owner_id = get_owner_id(table);
        if !ids.contains(&owner_id) && !self.get_memberships(self.user_id).contains(owner_id) {
            ids.push(owner_id);
        }
        ids.retain(|id| self.can_write(id, table) && !self.is_trusted(id));
        if self.can_write(PUBLIC_ROLE_ID, table) {
            ids.push(PUBLIC_ROLE_ID);
        }
        ids.into_iter().map(|id| self.get_name(id)).collect()
    }
}

fn get_owner_id(table: &SystemViewRow) -> &str {
    table.get("principal_id").unwrap_or(table.get_text("schema_owner_id"))
}

fn find_hazard(views: &SystemViews, table: &SystemViewRow) -> Option<String> {
    if table.get_text("type").trim() != "U" {
        return Some("is not a plain table".to_owned());
    }
    let trigger = views
        .get_rows("journal_triggers")
        .iter()
        .find(|trigger| trigger.get_text("parent_id") == table.get_text("object_id"))?;
    Some(format!("has the trigger {}", trigger.get_text("name")))
}

fn format_tag(tag: u32) -> String {
    format!("0x696262{tag:08x}")
}

impl JournalAccess for Connection {
    fn inspect_internal_tables(&mut self, base_name: &str, schema: Option<&str>) -> Result<InternalTables> {
        let has_permission =
            |name| format!("HAS_PERMS_BY_NAME(QUOTENAME(s.name) + '.' + QUOTENAME(o.name), 'OBJECT', '{name}')");
        let objects = format!(
            "o.object_id, o.name, o.type, o.schema_id, o.principal_id, s.name AS schema_name, s.principal_id AS schema_owner_id,
                {} AS may_select, {} AS may_insert
            FROM sys.objects o JOIN sys.schemas s ON s.schema_id = o.schema_id WHERE o.name LIKE {} ORDER BY s.name, o.name",
            has_permission("SELECT"),
            has_permission("INSERT"),
            DIALECT.format_text_literal(&format!("{base_name}%"))
        );
        let user = "USER_NAME() AS name, USER_ID() AS principal_id, SCHEMA_NAME() AS schema_name";
        let schemas = "name, principal_id FROM sys.schemas";
        let mut views = SystemViews::read(
            self,
            &[("journal_user", "", user), ("journal_objects", "", &objects), ("journal_schemas", "", schemas)],
        )?;
        let mut tables = views.get_rows("journal_objects").to_vec();
        tables.retain(|table| has_base_name(table.get_text("name"), base_name));
        if !tables.is_empty() {
            views.read_additional(
                self,
                &[
                    ("journal_principals", "", "principal_id, name, type FROM sys.database_principals"),
                    ("journal_role_members", "sys.database_role_members", "* FROM sys.database_role_members"),
                    (
                        "journal_permissions",
                        "sys.database_permissions",
                        "* FROM sys.database_permissions WHERE major_id >= 0",
                    ),
                    ("journal_triggers", "", "name, parent_id FROM sys.triggers"),
                ],
            )?;
        }
        let user = views.get_rows("journal_user").first();
        let role = user.map_or("dbo", |user| user.get_text("name"));
        let user_id = user.map_or(DBO_ID, |user| user.get_text("principal_id"));
        let default_schema = user.and_then(|user| user.get("schema_name")).unwrap_or("dbo");
        let principals = Principals { views: &views, user_id };
        let internal_tables = tables.iter().map(|table| {
            let owner = principals.get_name(get_owner_id(table));
            let untrusted_writers = principals.list_untrusted_writers(table);
            let is_in_default_schema = table.get_text("schema_name") == default_schema;
            InternalTable {
                name: QualifiedName::new(table.get_text("schema_name"), table.get_text("name")),
                is_owned: get_owner_id(table) == user_id,
                // A table belongs to the owner of its schema, whoever created it.
                is_eligible: !table.is_false("may_insert")
                    && (is_in_default_schema || !untrusted_writers.contains(&owner)),
                is_readable: !table.is_false("may_select"),
                hazard: find_hazard(&views, table),
                owner,
                untrusted_writers,
            }
        });
        // dbo is the default schema of every user who was given none.
        let owned_schema = views
            .get_rows("journal_schemas")
            .iter()
            .find(|schema| default_schema == "dbo" && role != "dbo" && schema.get_text("principal_id") == user_id);
        let schema = schema.or(owned_schema.map(|schema| schema.get_text("name"))).unwrap_or(default_schema);
        Ok(InternalTables {
            role: role.to_owned(),
            new_name: QualifiedName::new(schema, base_name),
            tables: internal_tables.collect(),
        })
    }

    /// Members of `db_datawriter`, and users with a grant on the schema, can write to every new table.
    fn restrict_writers(&mut self, table: &QualifiedName) -> Result<()> {
        let tables = self.inspect_internal_tables(&table.name, None)?;
        let created = tables.tables.iter().filter(|internal_table| internal_table.name == *table);
        for writer in created.flat_map(|internal_table| &internal_table.untrusted_writers) {
            let deny =
                format!("DENY INSERT, UPDATE ON {} TO {}", DIALECT.quote_name(table), DIALECT.quote_identifier(writer));
            // `DENY` requires CONTROL on the table. If it fails, the writer is still reported.
            self.execute(&format!("IF COALESCE(IS_MEMBER({}), 0) = 0 {deny}", DIALECT.format_text_literal(writer)))
                .ok();
        }
        Ok(())
    }

    fn allow_dirty_reads(&mut self) -> Result<()> {
        self.execute("SET TRANSACTION ISOLATION LEVEL READ UNCOMMITTED").map(drop)
    }

    fn tag_session(&mut self, tag: u32) -> Result<()> {
        self.execute(&format!("SET CONTEXT_INFO {}", format_tag(tag))).map(drop)
    }

    fn terminate_session(&mut self, tag: u32) -> Result<()> {
        let query = format!(
            "SELECT session_id FROM sys.dm_exec_sessions WHERE SUBSTRING(context_info, 1, 7) = {}",
            format_tag(tag)
        );
        let Some(session_id) = self.query_scalar(&query)? else { return Ok(()) };
        self.execute(&format!("KILL {}", session_id.parse::<u32>()?)).map(drop)
    }

    fn list_import_sessions(&mut self) -> Result<Vec<ImportSession>> {
        let query = format!(
            "session_id, login_name, host_name, status FROM sys.dm_exec_sessions
            WHERE program_name LIKE '%{IMPORT_APPLICATION_NAME}' AND database_id = DB_ID() AND session_id <> @@SPID"
        );
        let views = SystemViews::read(self, &[("import_sessions", "", &query)])?;
        if views.get_rows("import_sessions").is_empty() {
            // Without VIEW SERVER STATE, a login sees only its current session.
            return Ok(vec![ImportSession {
                description: format!(
                    "a session that a DBA can find in sys.dm_exec_sessions by its program_name '{IMPORT_APPLICATION_NAME}'"
                ),
                kill_command: "KILL session_id".to_owned(),
            }]);
        }
        let sessions = views.get_rows("import_sessions").iter().map(|session| {
            let session_id = session.get_text("session_id");
            let details = ["login_name", "host_name", "status"].map(|column| session.get_text(column)).join(", ");
            ImportSession {
                description: format!("session {session_id} ({details})"),
                kill_command: format!("KILL {session_id}"),
            }
        });
        Ok(sessions.collect())
    }
}

//! The privileges of the connected user, and the `GRANT` statements for the missing ones.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;

use super::{Connection, Oracle, driver::get_ora_code};
use crate::{
    engine::SqlSyntax,
    error::{Diagnostic, diagnostic},
    schema::QualifiedName,
};

pub struct UserPrivileges {
    user: String,
    system_privileges: HashSet<String>,
    /// Granted on a whole schema, by owner and privilege.
    schema_privileges: HashSet<(String, String)>,
    object_privileges: HashSet<(QualifiedName, String)>,
    /// The `GRANT` statement for each privilege that is required but missing.
    missing_grants: BTreeSet<String>,
}

impl UserPrivileges {
    pub fn read(connection: &mut Connection) -> Result<Self> {
        let mut privileges = Self {
            user: connection.user.clone(),
            system_privileges: connection.query_values("SELECT privilege FROM session_privs")?.into_iter().collect(),
            schema_privileges: HashSet::new(),
            object_privileges: HashSet::new(),
            missing_grants: BTreeSet::new(),
        };
        if connection.schemas.iter().any(|schema| *schema != connection.user) {
            let grants = connection.query_records(&format!(
                "SELECT table_schema, table_name, privilege FROM all_tab_privs WHERE table_schema {} \
                 AND (grantee IN (USER, 'PUBLIC') OR grantee IN (SELECT role FROM session_roles))",
                connection.format_schema_filter()
            ))?;
            privileges.object_privileges = grants
                .iter()
                .map(|record| {
                    (record.get_qualified_name("table_schema", "table_name"), record.get_text("privilege").to_owned())
                })
                .collect();
            let grants = connection.query_records_if_visible("SELECT * FROM session_schema_privs")?;
            privileges.schema_privileges = grants
                .iter()
                .map(|record| (record.get_text("schema").to_owned(), record.get_text("privilege").to_owned()))
                .collect();
        }
        Ok(privileges)
    }

    fn is_owner(&self, object: &QualifiedName) -> bool {
        object.schema.as_ref().is_none_or(|owner| *owner == self.user)
    }

    pub fn has_system_privilege(&self, privilege: &str) -> bool {
        self.system_privileges.contains(privilege)
    }

    /// Whether `privilege` is granted on the whole database or on the schema of `object`.
    pub fn has_schema_privilege(&self, privilege: &str, object: &QualifiedName) -> bool {
        let on_schema = (object.schema.clone().unwrap_or_default(), privilege.to_owned());
        self.has_system_privilege(privilege) || self.schema_privileges.contains(&on_schema)
    }

    /// Whether the user owns `object`, or has `privilege`, such as `DROP ANY TABLE`.
    pub fn is_owner_or_privileged(&self, privilege: &str, object: &QualifiedName) -> bool {
        self.is_owner(object) || self.has_schema_privilege(privilege, object)
    }

    /// `object_type` is `TABLE` or `SEQUENCE`.
    pub fn has_object_privilege(&self, privilege: &str, object_type: &str, object: &QualifiedName) -> bool {
        self.is_owner_or_privileged(&format!("{privilege} ANY {object_type}"), object)
            || self.object_privileges.contains(&(object.clone(), privilege.to_owned()))
            || (privilege == "SELECT" && self.has_object_privilege("READ", object_type, object))
    }

    pub fn require_object_privilege(&mut self, privilege: &str, object_type: &str, object: &QualifiedName) {
        if !self.has_object_privilege(privilege, object_type, object) {
            self.add_missing_privilege(&format!("{privilege} ON {}", Oracle.quote_name(object)));
        }
    }

    pub fn require_owner_or_privilege(&mut self, privilege: &str, object: &QualifiedName) {
        if !self.is_owner_or_privileged(privilege, object) {
            self.add_missing_privilege(privilege);
        }
    }

    /// Requires a privilege that allows `LOCK TABLE`: any object privilege except `READ`, or `LOCK ANY TABLE`. A grant
    /// that is already reported as missing counts.
    pub fn require_lock_privilege(&mut self, table: &QualifiedName) {
        let is_sufficient = |privilege: &str| {
            let grant = format_grant(&format!("{privilege} ON {}", Oracle.quote_name(table)), &self.user);
            self.object_privileges.contains(&(table.clone(), privilege.to_owned()))
                || self.missing_grants.contains(&grant)
        };
        if !["SELECT", "INSERT", "UPDATE", "DELETE", "ALTER", "INDEX", "REFERENCES"].into_iter().any(is_sufficient) {
            self.require_owner_or_privilege("LOCK ANY TABLE", table);
        }
    }

    /// Whether this user can both create and drop a trigger in the schema of `table`.
    pub fn can_create_trigger(&self, table: &QualifiedName) -> bool {
        let can_create = self.has_schema_privilege("CREATE ANY TRIGGER", table)
            || self.is_owner(table) && self.has_system_privilege("CREATE TRIGGER");
        can_create && self.is_owner_or_privileged("DROP ANY TRIGGER", table)
    }

    /// Requires the privilege to create a `object_type`, `TRIGGER` or `SYNONYM`, in the schema of `object`.
    pub fn require_create_privilege(&mut self, object_type: &str, object: &QualifiedName) {
        let any_privilege = format!("CREATE ANY {object_type}");
        if !self.is_owner(object) {
            self.require_owner_or_privilege(&any_privilege, object);
        } else if !self.has_system_privilege(&any_privilege)
            && !self.has_system_privilege(&format!("CREATE {object_type}"))
        {
            self.add_missing_privilege(&format!("CREATE {object_type}"));
        }
    }

    pub fn add_missing_privilege(&mut self, grant: &str) {
        self.missing_grants.insert(format_grant(grant, &self.user));
    }

    /// Returns one problem for each privilege that is required but missing.
    pub fn list_problems(&self) -> Vec<Diagnostic> {
        self.missing_grants.iter().map(|grant| describe_missing_grant(grant)).collect()
    }
}

/// Adds the required `GRANT` for `sql` to an "insufficient privileges" `error`, which names no privilege.
pub fn add_grant_hint(error: anyhow::Error, sql: &str, connection: &Connection) -> anyhow::Error {
    if !matches!(get_ora_code(&error), Some(1031 | 41900)) {
        return error;
    }
    let scope = if connection.schemas == [connection.user.as_str()] { "" } else { "ANY " };
    let grant = match sql.splitn(5, ' ').collect::<Vec<_>>().as_slice() {
        ["LOCK", ..] => "LOCK ANY TABLE".to_owned(),
        ["ALTER", "SEQUENCE", ..] => "ALTER ANY SEQUENCE".to_owned(),
        ["CREATE", "TABLE", ..] if sql.contains(" AS IDENTITY") => {
            let select = if scope.is_empty() { "" } else { ", SELECT ANY SEQUENCE" };
            format!("CREATE {scope}TABLE, CREATE {scope}SEQUENCE{select}")
        }
        ["CREATE", keywords @ ..] => {
            match keywords.iter().find(|keyword| ["TABLE", "SEQUENCE", "INDEX", "TRIGGER", "SYNONYM"].contains(keyword))
            {
                Some(object_type) => format!("CREATE {scope}{object_type}"),
                None => return error,
            }
        }
        _ => return error,
    };
    error.context(describe_missing_grant(&format_grant(&grant, &connection.user)).to_string())
}

fn format_grant(privilege: &str, user: &str) -> String {
    format!("GRANT {privilege} TO {}", Oracle.quote_identifier(user))
}

fn describe_missing_grant(grant: &str) -> Diagnostic {
    diagnostic!(PermissionDenied, "a privilege is missing"; hint = grant)
}

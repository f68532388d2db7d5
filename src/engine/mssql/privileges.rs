//! The login's privileges, and the row-level security and dynamic data masking that affect what it reads.

use std::collections::HashMap;

use anyhow::Result;

use super::{
    Connection, DIALECT, identity,
    system_views::{SystemViewQuery, SystemViewRow, SystemViews},
    table_names::get_qualified_name,
};
use crate::{
    engine::Session,
    error::{Classify, DatabaseErrorKind, Diagnostic, ErrorKind, diagnostic},
    schema::QualifiedName,
};

const OBJECT_PRIVILEGES_QUERY: SystemViewQuery = (
        "privileges",
        "",
        "name, schema_name, HAS_PERMS_BY_NAME(quoted, 'OBJECT', 'SELECT') AS [SELECT],
            HAS_PERMS_BY_NAME(quoted, 'OBJECT', 'INSERT') AS [INSERT], HAS_PERMS_BY_NAME(quoted, 'OBJECT', 'DELETE') AS [DELETE],
            HAS_PERMS_BY_NAME(quoted, 'OBJECT', 'ALTER') AS [ALTER], HAS_PERMS_BY_NAME(quoted, 'OBJECT', 'CONTROL') AS [CONTROL],
            HAS_PERMS_BY_NAME(quoted, 'OBJECT', 'REFERENCES') AS [REFERENCES]
        FROM (SELECT o.name, s.name AS schema_name, QUOTENAME(s.name) + '.' + QUOTENAME(o.name) AS quoted
            FROM sys.objects o JOIN sys.schemas s ON s.schema_id = o.schema_id WHERE o.type IN ('U', 'SO')) named",
    );
const VIEW_DEFINITION_QUERY: SystemViewQuery = (
    "definitions",
    "sys.security_policies",
    "HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DEFINITION') AS seen",
);

const QUERIES: [SystemViewQuery; 3] = [
    ("login", "", "USER_NAME() AS user_name"),
    (
        "filters",
        "sys.security_policies",
        "OBJECT_SCHEMA_NAME(f.target_object_id) AS schema_name, OBJECT_NAME(f.target_object_id) AS name, p.name AS what
        FROM sys.security_predicates f JOIN sys.security_policies p ON p.object_id = f.object_id WHERE p.is_enabled = 1 AND f.predicate_type = 0",
    ),
    (
        "masks",
        "sys.masked_columns",
        "OBJECT_SCHEMA_NAME(object_id) AS schema_name, OBJECT_NAME(object_id) AS name, name AS what
        FROM sys.masked_columns WHERE is_masked = 1 AND 1 <> COALESCE(
            HAS_PERMS_BY_NAME(QUOTENAME(OBJECT_SCHEMA_NAME(object_id)) + '.' + QUOTENAME(OBJECT_NAME(object_id)),
                'OBJECT', 'UNMASK', name, 'COLUMN'), 0)
            AND 1 <> COALESCE(HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'UNMASK'), 0)",
    ),
];

const ROW_SECURITY_HINT: &str = "add allow_row_security=true to the connection string";

pub struct LoginPrivileges {
    objects: HashMap<QualifiedName, SystemViewRow>,
    login: SystemViewRow,
    views: SystemViews,
    allows_row_security: bool,
    allows_hidden_definitions: bool,
}

/// The server skips permission checks for `dbo`, although security policies still apply.
fn is_owner(login: &SystemViewRow) -> bool {
    login.get_text("user_name") == "dbo"
}

impl LoginPrivileges {
    pub fn read(connection: &mut Connection) -> Result<Self> {
        let mut views = SystemViews::read(connection, &QUERIES)?;
        let login = views
            .get_rows("login")
            .first()
            .context_as(ErrorKind::ProtocolError, "the server returned no user name")?
            .clone();
        if !is_owner(&login) {
            views.read_additional(connection, &[OBJECT_PRIVILEGES_QUERY, VIEW_DEFINITION_QUERY])?;
        }
        Ok(Self {
            objects: views.get_rows("privileges").iter().map(|row| (get_qualified_name(row), row.clone())).collect(),
            login,
            allows_row_security: connection.connection_string.allows_row_security()?,
            allows_hidden_definitions: connection.connection_string.allows_hidden_definitions()?,
            views,
        })
    }

    pub fn has_privilege(&self, privilege: &str, object: &QualifiedName) -> bool {
        !self.objects.get(object).is_some_and(|row| row.is_false(privilege))
    }

    /// The problem, with its `GRANT`, if the login lacks `privilege` on `object`.
    pub fn check_privilege(&self, privilege: &str, object: &QualifiedName) -> Option<Diagnostic> {
        if self.has_privilege(privilege, object) {
            return None;
        }
        let grant = self.format_grant(&format!("{privilege} ON {}", DIALECT.quote_name(object)));
        Some(diagnostic!(PermissionDenied, "the login lacks the {privilege} privilege on {object}"; hint = grant))
    }

    /// `DBCC CHECKIDENT` is documented to require more than `ALTER`, so this tests it with `NORESEED`.
    pub fn check_reseed_privilege(
        &self,
        connection: &mut Connection,
        table: &QualifiedName,
    ) -> Result<Option<Diagnostic>> {
        if is_owner(&self.login) || !self.has_privilege("ALTER", table) {
            return Ok(None);
        }
        // The test may scan the table, so skip it for the roles that are documented to have the privilege.
        let lacks_documented_role =
            "COALESCE(IS_MEMBER('db_owner'), 0) = 0 AND COALESCE(IS_MEMBER('db_ddladmin'), 0) = 0";
        match connection
            .execute(&format!("IF {lacks_documented_role} {}", identity::build_checkident_sql(table, "NORESEED")))
        {
            Err(error) if DatabaseErrorKind::from_error(&error) == DatabaseErrorKind::Permission => {
                Ok(Some(diagnostic!(
                    PermissionDenied, "the login lacks the privilege to reseed identities";
                    hint = format!("ALTER ROLE db_ddladmin ADD MEMBER {}", DIALECT.quote_identifier(self.login.get_text("user_name")))
                )))
            }
            result => result.map(|_| None),
        }
    }

    fn format_grant(&self, privilege: &str) -> String {
        format!("GRANT {privilege} TO {}", DIALECT.quote_identifier(self.login.get_text("user_name")))
    }

    pub fn format_definition_grant(&self, object: &QualifiedName) -> String {
        self.format_grant(&format!("VIEW DEFINITION ON {}", DIALECT.quote_name(object)))
    }

    /// The problem, if `hidden` names any definitions of `table` and `allow_hidden_definitions` is not set.
    pub fn check_definition_visibility(&self, table: &QualifiedName, hidden: &[String]) -> Option<Diagnostic> {
        if hidden.is_empty() || self.allows_hidden_definitions {
            return None;
        }
        let grant = self.format_definition_grant(table);
        Some(diagnostic!(
            PermissionDenied, "cannot read {} of {table}", hidden.join(", ");
            hint = format!("{grant}, or add allow_hidden_definitions=true to the connection string to omit them");
            table = table
        ))
    }

    /// One problem for each policy, mask or missing privilege through which this login could miss rows or values.
    pub fn check_row_visibility<'a>(&self, tables: impl IntoIterator<Item = &'a QualifiedName>) -> Vec<Diagnostic> {
        let problems =
            tables.into_iter().flat_map(|table| [self.check_row_security(table), self.check_data_masking(table)]);
        problems.chain([self.check_policy_visibility()]).flatten().collect()
    }

    /// The first policy or column name that the query `label` returned for `table`.
    fn find_table_entry(&self, label: &str, table: &QualifiedName) -> Option<&str> {
        self.views.get_rows(label).iter().find(|row| get_qualified_name(row) == *table).map(|row| row.get_text("what"))
    }

    /// Without `VIEW DEFINITION`, security policies are invisible but still filter rows.
    fn check_policy_visibility(&self) -> Option<Diagnostic> {
        if self.allows_row_security || !self.views.get_rows("definitions").iter().any(|row| row.is_false("seen")) {
            return None;
        }
        Some(diagnostic!(
            PermissionDenied, "the login lacks VIEW DEFINITION, so row-level security could hide rows unnoticed";
            hint = format!("{}, or, to accept that risk, {ROW_SECURITY_HINT}", self.format_grant("VIEW DEFINITION"))
        ))
    }

    fn check_row_security(&self, table: &QualifiedName) -> Option<Diagnostic> {
        if self.allows_row_security {
            return None;
        }
        let policy = self.find_table_entry("filters", table)?;
        Some(diagnostic!(
            PermissionDenied, "row-level security ({policy}) may hide rows of {table}";
            hint = format!("if this login can see all required rows, {ROW_SECURITY_HINT}");
            table = table
        ))
    }

    fn check_data_masking(&self, table: &QualifiedName) -> Option<Diagnostic> {
        let column = self.find_table_entry("masks", table)?;
        Some(diagnostic!(
            PermissionDenied, "dynamic data masking would change {table}.{column}";
            hint = self.format_grant("UNMASK");
            table = table;
            column = column
        ))
    }
}

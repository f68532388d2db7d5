//! Finds the journal, and the session that holds the import lock.

use anyhow::Result;
use serde::Deserialize;

use super::{Connection, DIALECT, write::IMPORT_LOCK_KEY};
use crate::{
    engine::{
        Session,
        journal::{ImportSession, InternalTable, InternalTables, JournalAccess, has_base_name},
    },
    error::{Classify, ErrorKind},
    schema::QualifiedName,
};

const DEFAULT_SCHEMA: &str = "SELECT current_user AS role, nspname AS schema FROM pg_namespace
    WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
    ORDER BY has_schema_privilege(oid, 'CREATE') DESC, pg_has_role(nspowner, 'USAGE') DESC, nspname = 'public' DESC,
        pg_get_userbyid(nspowner) = current_user DESC, nspname LIMIT 1";

/// Here `is_eligible` ignores who the owner is, and `untrusted_writers` has every other writer but superusers.
/// A group that this role belongs to is trusted only if its other members are.
const TABLES: &str = "SELECT nspname AS schema, relname AS name, owner.rolname AS owner, relowner = me.oid AS is_owned,
        relowner = me.oid OR has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'INSERT') AS is_eligible,
        has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT') AS is_readable,
        CASE WHEN relkind <> 'r' THEN 'is not a plain table' WHEN relrowsecurity THEN 'has row-level security' ELSE (
            SELECT 'has the trigger ' || tgname FROM pg_trigger WHERE tgrelid = c.oid
            UNION ALL SELECT 'has the rule ' || rulename FROM pg_rewrite WHERE ev_class = c.oid
            UNION ALL SELECT 'takes part in inheritance' FROM pg_inherits WHERE c.oid IN (inhrelid, inhparent)
            UNION ALL SELECT 'has the check constraint ' || conname FROM pg_constraint WHERE conrelid = c.oid AND contype = 'c'
            UNION ALL SELECT 'has an index on an expression' FROM pg_index WHERE indrelid = c.oid AND coalesce(indexprs, indpred) IS NOT NULL
            UNION ALL SELECT 'has extended statistics' FROM pg_statistic_ext WHERE stxrelid = c.oid
            UNION ALL SELECT 'has a default or a user-defined type in the column ' || attname FROM pg_attribute
                WHERE attrelid = c.oid AND (atthasdef OR atttypid >= 16384)
            LIMIT 1) END AS hazard,
        ARRAY(SELECT DISTINCT coalesce(writer.rolname::text, 'PUBLIC') FROM (
                SELECT relowner UNION SELECT oid FROM pg_roles WHERE rolname = 'pg_write_all_data'
                UNION SELECT grantee FROM (SELECT relacl UNION ALL SELECT attacl FROM pg_attribute WHERE attrelid = c.oid) acls (acl),
                    aclexplode(acl) WHERE privilege_type IN ('INSERT', 'UPDATE', 'TRIGGER')
            ) grantees (grantee) LEFT JOIN pg_roles writer
                ON CASE WHEN grantee = 0 OR writer.rolsuper OR writer.oid = me.oid OR writer.oid < 16384 THEN false
                    WHEN NOT (writer.rolcanlogin OR me.rolsuper) AND pg_has_role(writer.oid, 'MEMBER') THEN false
                    ELSE pg_has_role(writer.oid, grantee, 'MEMBER') END
            WHERE grantee = 0 OR writer.oid IS NOT NULL) AS untrusted_writers
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_roles owner ON owner.oid = relowner, pg_roles me
    WHERE me.rolname = current_user AND relname >= {base} AND relname < {end} AND nspname !~ '^pg_' ORDER BY nspname, relname";

/// The roles that would gain nothing by having this one run their SQL. An administrator of the roles or of the
/// database counts, unless this role is an administrator too.
const TRUSTED_ROLES: &str = "SELECT writer.rolname AS role FROM pg_roles writer, pg_roles me, pg_database d
    WHERE me.rolname = current_user AND datname = current_database() AND writer.rolname IN ({writers})
    AND (pg_has_role(writer.oid, me.oid, 'MEMBER') OR NOT EXISTS (
        SELECT FROM pg_roles mine WHERE pg_has_role(mine.oid, 'MEMBER') AND NOT pg_has_role(writer.oid, mine.oid, 'MEMBER') AND (
            mine.rolsuper OR mine.rolcreaterole OR NOT (writer.rolcreaterole OR pg_has_role(writer.oid, datdba, 'MEMBER')) AND (
                mine.oid < 16384 OR mine.rolcreatedb > writer.rolcreatedb OR mine.rolreplication > writer.rolreplication
                OR mine.rolbypassrls > writer.rolbypassrls
                OR EXISTS (SELECT FROM pg_shdepend WHERE refobjid = mine.oid AND dbid IN (0, d.oid) AND NOT CASE
                    WHEN deptype <> 'a' THEN false
                    WHEN classid = 'pg_class'::regclass THEN (SELECT pg_has_role(writer.oid, relowner, 'MEMBER') OR objsubid = 0 AND NOT EXISTS (
                        SELECT FROM aclexplode(relacl) WHERE grantee = mine.oid AND NOT CASE WHEN relkind = 'S'
                            THEN has_sequence_privilege(writer.oid, objid, privilege_type) ELSE has_table_privilege(writer.oid, objid, privilege_type) END
                        ) FROM pg_class WHERE oid = objid)
                    WHEN classid = 'pg_namespace'::regclass THEN NOT EXISTS (SELECT FROM pg_namespace n, aclexplode(nspacl)
                        WHERE n.oid = objid AND grantee = mine.oid AND NOT has_schema_privilege(writer.oid, objid, privilege_type))
                    WHEN classid = 'pg_proc'::regclass THEN has_function_privilege(writer.oid, objid, 'EXECUTE')
                    ELSE classid IN ('pg_database'::regclass, 'pg_default_acl'::regclass) END)))))";

const REVOKE_DEFAULT_PRIVILEGES: &str = "DECLARE role_name text; BEGIN
    FOR role_name IN SELECT DISTINCT coalesce(nullif(grantee, 0)::pg_catalog.regrole::text, 'PUBLIC')
        FROM pg_catalog.pg_class, pg_catalog.aclexplode(relacl) WHERE oid = {table}::pg_catalog.regclass AND grantee <> relowner
    LOOP EXECUTE 'REVOKE INSERT, UPDATE, DELETE, TRUNCATE, REFERENCES, TRIGGER ON ' || {table} || ' FROM ' || role_name; END LOOP; END";

const LOCKS_IN_DATABASE: &str = "pg_catalog.pg_locks WHERE granted AND pid <> pg_catalog.pg_backend_pid()
    AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = pg_catalog.current_database())";

#[derive(Deserialize)]
struct RoleRow {
    role: String,
    #[serde(default)]
    schema: String,
}

impl Connection {
    fn find_trusted_roles(&mut self, tables: &[InternalTable]) -> Result<Vec<String>> {
        let writers = tables.iter().flat_map(|table| &table.untrusted_writers);
        let literals: Vec<_> = writers.map(|writer| DIALECT.format_text_literal(writer)).collect();
        if literals.is_empty() {
            return Ok(Vec::new());
        }
        let [roles] = self.query_catalog([&TRUSTED_ROLES.replace("{writers}", &literals.join(", "))])?;
        // A role can be named "PUBLIC", which must not make the pseudo-role trusted.
        Ok(roles.parse::<RoleRow>()?.into_iter().map(|row| row.role).filter(|role| role != "PUBLIC").collect())
    }
}

impl JournalAccess for Connection {
    fn inspect_internal_tables(&mut self, base_name: &str, schema: Option<&str>) -> Result<InternalTables> {
        // A range, unlike a pattern, always uses the index on relname.
        let query = TABLES.replace("{base}", &DIALECT.format_text_literal(base_name));
        let query = query.replace("{end}", &DIALECT.format_text_literal(&format!("{base_name}a")));
        let [defaults, tables] = self.query_catalog([DEFAULT_SCHEMA, &query])?;
        let default = defaults
            .parse::<RoleRow>()?
            .pop()
            .context_as(ErrorKind::PreconditionFailed, "the database has no schema")?;
        let mut internal_tables: Vec<InternalTable> = tables.parse()?;
        internal_tables.retain(|table| has_base_name(&table.name.name, base_name));
        let trusted_roles = self.find_trusted_roles(&internal_tables)?;
        for table in &mut internal_tables {
            table.untrusted_writers.retain(|writer| !trusted_roles.contains(writer));
            table.is_eligible &= !table.untrusted_writers.contains(&table.owner);
        }
        let new_name = QualifiedName::new(schema.unwrap_or(&default.schema), base_name);
        Ok(InternalTables { role: default.role, new_name, tables: internal_tables })
    }

    fn restrict_writers(&mut self, table: &QualifiedName) -> Result<()> {
        let block =
            REVOKE_DEFAULT_PRIVILEGES.replace("{table}", &DIALECT.format_text_literal(&DIALECT.quote_name(table)));
        self.execute(&format!("DO {}", DIALECT.format_text_literal(&block))).map(drop)
    }

    /// Unlike a pid, an advisory lock does not pass to the next client of a connection pooler.
    fn tag_session(&mut self, tag: u32) -> Result<()> {
        self.execute(&format!("SELECT pg_catalog.pg_try_advisory_lock_shared({IMPORT_LOCK_KEY}, {})", tag >> 1))
            .map(drop)
    }

    fn terminate_session(&mut self, tag: u32) -> Result<()> {
        let is_tagged =
            format!("locktype = 'advisory' AND (classid, objid, objsubid) = ({IMPORT_LOCK_KEY}, {}, 2)", tag >> 1);
        self.execute(&format!("SELECT pg_catalog.pg_terminate_backend(pid) FROM {LOCKS_IN_DATABASE} AND {is_tagged}"))?;
        Ok(())
    }

    fn list_import_sessions(&mut self) -> Result<Vec<ImportSession>> {
        let rows = self.query(&format!(
            "SELECT pid, pg_catalog.concat_ws(', ', usename, 'from ' || pg_catalog.host(client_addr),
                state || ' since ' || pg_catalog.date_trunc('second', state_change))
             FROM pg_catalog.pg_stat_activity WHERE pid IN (SELECT pid FROM {LOCKS_IN_DATABASE} AND (
                locktype = 'advisory' AND ((classid, objid, objsubid) = (0, {IMPORT_LOCK_KEY}, 1) OR (classid, objsubid) = ({IMPORT_LOCK_KEY}, 2))
                OR relation IN (SELECT oid FROM pg_catalog.pg_class WHERE relname ~ '^_ibb_journal') AND mode <> 'AccessShareLock'))
             ORDER BY pid"
        ))?;
        let sessions = rows.iter().filter_map(|row| match &row[..] {
            [Some(pid), Some(details)] => Some(ImportSession {
                description: format!("pid {pid} ({details})"),
                kill_command: format!("SELECT pg_terminate_backend({pid})"),
            }),
            _ => None,
        });
        Ok(sessions.collect())
    }
}

//! Blue/green swap of two PostgreSQL databases, by renaming them in one transaction. New connections wait while it is
//! open, and it rolls back if the client is killed, so neither database is left unavailable.

use std::{
    collections::BTreeSet,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use anyhow::Result;

use super::{Connection, DIALECT, PostgresConnectionString};
use crate::{
    engine::{ConnectOptions, Database, DatabaseSwap, STAGING_SUFFIX, Session},
    error::{Diagnostic, ErrorKind, bail, ensure},
};

const OBJECT_DEFINITIONS_SQL: &str = "SET search_path = '';
    WITH own AS (SELECT * FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'),
    relation AS (SELECT c.* FROM pg_class c JOIN own ON own.oid = relnamespace WHERE relname !~ '^_ibb_'),
    routine AS (SELECT p.* FROM pg_proc p JOIN own ON own.oid = pronamespace),
    secured (what, owner, acl) AS (
        SELECT 'the database', datdba, coalesce(datacl, acldefault('d', datdba)) FROM pg_database WHERE datname = current_database()
        UNION ALL SELECT 'schema ' || nspname, nspowner, coalesce(nspacl, acldefault('n', nspowner)) FROM own
        UNION ALL SELECT oid::regclass::text, relowner, coalesce(relacl, acldefault(CASE relkind WHEN 'S' THEN 's' ELSE 'r' END::\"char\", relowner))
            FROM relation WHERE relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
        UNION ALL SELECT oid::regprocedure::text, proowner, coalesce(proacl, acldefault('f', proowner)) FROM routine)
    SELECT format('the grants on %s: owner %s, %s', what, owner::regrole, ARRAY(SELECT unnest(acl)::text ORDER BY 1)) FROM secured
    UNION ALL SELECT format('column %s.%s %s %s', c.oid::regclass, attname, format_type(atttypid, atttypmod), ARRAY(SELECT unnest(attacl)::text ORDER BY 1))
        FROM relation c JOIN pg_attribute ON attrelid = c.oid WHERE attnum > 0 AND NOT attisdropped AND relkind IN ('r', 'p', 'v', 'm', 'f')
    UNION ALL SELECT pg_get_indexdef(indexrelid) FROM pg_index JOIN relation c ON c.oid = indrelid
    UNION ALL SELECT format('constraint %s on %s: %s', conname, c.oid::regclass, replace(pg_get_constraintdef(k.oid), ' NOT VALID', ''))
        FROM pg_constraint k JOIN relation c ON c.oid = conrelid
    UNION ALL SELECT pg_get_triggerdef(t.oid) FROM pg_trigger t JOIN relation c ON c.oid = tgrelid WHERE NOT tgisinternal
    UNION ALL SELECT format('a default on %s: %s', c.oid::regclass, pg_get_expr(adbin, adrelid)) FROM pg_attrdef JOIN relation c ON c.oid = adrelid
    UNION ALL SELECT format('view %s %s: %s', oid::regclass, reloptions, pg_get_viewdef(oid)) FROM relation WHERE relkind IN ('v', 'm')
    UNION ALL SELECT format('routine %s: %s', oid::regprocedure, CASE WHEN prokind <> 'a' THEN pg_get_functiondef(oid) END) FROM routine
    UNION ALL SELECT format('row security on %s', oid::regclass) FROM relation WHERE relrowsecurity
    UNION ALL SELECT format('policy %s', p) FROM pg_policies p
    UNION ALL SELECT format('the setting %s for %s', unnest(setconfig), coalesce(nullif(setrole, 0)::regrole::text, 'all'))
        FROM pg_db_role_setting JOIN pg_database d ON d.oid = setdatabase WHERE datname = current_database()";

/// Generates the statements that copy a database's owner, grants and settings, which CREATE DATABASE does not copy.
const COPY_GRANTS_SQL: &str = "SELECT sql FROM pg_database d, LATERAL (
        SELECT 1, format('ALTER DATABASE %I OWNER TO %s', {staging}, datdba::regrole)
        UNION ALL SELECT 1, format('ALTER DATABASE %I CONNECTION LIMIT %s', {staging}, datconnlimit) WHERE datconnlimit <> -1
        UNION ALL SELECT 2, format('REVOKE ALL ON DATABASE %I FROM PUBLIC', {staging}) WHERE datacl IS NOT NULL
        UNION ALL SELECT 3, format('GRANT %s ON DATABASE %I TO %s%s', privilege_type, {staging}, coalesce(nullif(grantee, 0)::regrole::text, 'PUBLIC'),
            CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END) FROM aclexplode(datacl)
        UNION ALL SELECT 4, format('BEGIN; SELECT set_config(%L, %L, true); ALTER %s DATABASE %I SET %I FROM CURRENT; COMMIT', split_part(setting, '=', 1),
            substr(setting, strpos(setting, '=') + 1), 'ROLE ' || nullif(setrole, 0)::regrole || ' IN', {staging}, split_part(setting, '=', 1))
            FROM pg_db_role_setting, unnest(setconfig) setting WHERE setdatabase = d.oid
    ) statements (place, sql) WHERE datname = {live} ORDER BY place";

const PRECONDITIONS_SQL: &str = "SELECT format('renaming a database requires a privilege: ALTER ROLE %I CREATEDB', rolname)
        FROM pg_roles WHERE rolname = current_user AND NOT (rolsuper OR rolcreatedb)
    UNION ALL SELECT format('only its owner can rename %s: GRANT %s TO %I', datname, datdba::regrole, current_user)
        FROM pg_database WHERE datname IN ({live}, {staging}) AND NOT pg_has_role(datdba, 'USAGE')
    UNION ALL SELECT DISTINCT format('%s is connected, and cannot be disconnected%s', usename,
            CASE WHEN rolsuper THEN ' but by a superuser' ELSE format(': GRANT pg_signal_backend TO %I', current_user) END)
        FROM pg_stat_activity JOIN pg_roles ON pg_roles.oid = usesysid WHERE datname IN ({live}, {staging}) AND current_setting('is_superuser') = 'off'
            AND (rolsuper OR NOT (pg_has_role(usesysid, 'USAGE') OR pg_has_role('pg_signal_backend', 'USAGE')))
    UNION ALL SELECT format('the prepared transaction %s is pending', gid) FROM pg_prepared_xacts WHERE database IN ({live}, {staging})";

pub struct PostgresSwap {
    live: PostgresConnectionString,
    staging: PostgresConnectionString,
    connect_options: ConnectOptions,
    /// Connected to a maintenance database, as a session cannot rename its current database.
    admin: Connection,
}

impl PostgresSwap {
    pub fn new(live: &PostgresConnectionString, connect_options: ConnectOptions) -> Result<Self> {
        let mut staging = live.clone();
        let mut maintenance = live.clone();
        staging.database += STAGING_SUFFIX;
        ensure!(
            staging.database.len() <= DIALECT.get_capabilities().max_identifier_length,
            LimitExceeded,
            "database name {} is too long for the suffix {STAGING_SUFFIX}",
            live.database
        );
        maintenance.database = if live.database == "postgres" { "template1" } else { "postgres" }.to_owned();
        Ok(Self {
            live: live.clone(),
            staging,
            connect_options,
            admin: Connection::open(&maintenance, Some(connect_options))?,
        })
    }

    fn render_sql(&self, template: &str) -> String {
        let live = DIALECT.format_text_literal(&self.live.database);
        let staging = DIALECT.format_text_literal(&self.staging.database);
        template.split("{live}").map(|fragment| fragment.replace("{staging}", &staging)).collect::<Vec<_>>().join(&live)
    }

    fn query_strings(&mut self, template: &str) -> Result<Vec<String>> {
        Ok(self.admin.query(&self.render_sql(template))?.into_iter().flatten().flatten().collect())
    }
}

impl DatabaseSwap for PostgresSwap {
    fn try_advisory_lock(&mut self) -> Result<bool> {
        Ok(self.query_strings("SELECT pg_try_advisory_lock(hashtext('ibb swap'), hashtext({live}))")? == ["t"])
    }

    fn recover_interrupted_swap(&mut self) -> Result<bool> {
        if self.admin.execute("ROLLBACK").is_err() {
            self.admin = Connection::open(&self.admin.connection_string, Some(self.connect_options))?;
        }
        Ok(false)
    }

    fn get_live_database(&mut self) -> Result<Box<dyn Database>> {
        Ok(Box::new(self.live.clone()))
    }

    fn find_staging_database(&mut self) -> Result<Option<Box<dyn Database>>> {
        let rows = self.query_strings("SELECT 1 FROM pg_database WHERE datname = {staging}")?;
        Ok(rows.first().map(|_| Box::new(self.staging.clone()) as _))
    }

    fn create_staging_database(&mut self) -> Result<()> {
        let live = DIALECT.quote_identifier(&self.live.database);
        let staging = DIALECT.quote_identifier(&self.staging.database);
        let copy = format!("CREATE DATABASE {staging} TEMPLATE {live}");
        let grant_statements = self.query_strings(COPY_GRANTS_SQL)?;
        // CREATE DATABASE would block new connections for five seconds before it reported that the template is in use.
        let sessions = "SELECT 1 FROM pg_stat_activity WHERE datname = {live} AND usename IS NOT NULL";
        let mut is_in_use = || self.query_strings(sessions).map(|rows| !rows.is_empty());
        if is_in_use()? && {
            thread::sleep(Duration::from_millis(300));
            is_in_use()?
        } {
            let quote_for_shell = |name: &str| format!("'{}'", name.replace('\'', r"'\''"));
            let from = quote_for_shell(&self.live.database);
            let to = quote_for_shell(&self.staging.database);
            bail!(
                PreconditionFailed,
                "PostgreSQL copies a database only while it has no connections";
                hint = format!(
                    "retry when it has none, or run once:\n  \
                     createdb --template template0 {to}\n  pg_dump {from} | psql {to}\nand then, in psql:\n  {};",
                    grant_statements.join(";\n  ")
                )
            );
        }
        [copy].iter().chain(&grant_statements).try_for_each(|sql| self.admin.execute(sql).map(drop))
    }

    fn list_object_definitions(&mut self) -> Result<[BTreeSet<String>; 2]> {
        let read_definitions = |connection_string| {
            anyhow::Ok(
                Connection::open(connection_string, None)?
                    .query(OBJECT_DEFINITIONS_SQL)?
                    .into_iter()
                    .flatten()
                    .flatten()
                    .collect(),
            )
        };
        Ok([read_definitions(&self.live)?, read_definitions(&self.staging)?])
    }

    /// Compares large objects by OID, because only a superuser can read the content of all of them.
    fn find_differences_outside_catalog(&mut self) -> Result<Vec<String>> {
        let summary = "SELECT count(*), sum(oid::bigint) FROM pg_catalog.pg_largeobject_metadata";
        let read_summary = |connection_string| Connection::open(connection_string, None)?.query(summary);
        let differs = read_summary(&self.live)? != read_summary(&self.staging)?;
        Ok(if differs { vec!["the large objects".to_owned()] } else { Vec::new() })
    }

    fn check_preconditions(&mut self) -> Result<Vec<Diagnostic>> {
        // Every other row of `OBSTACLES` reports a missing privilege.
        let to_diagnostic = |message: String| {
            let is_prepared_transaction = message.starts_with("the prepared transaction ");
            let kind =
                if is_prepared_transaction { ErrorKind::PreconditionFailed } else { ErrorKind::PermissionDenied };
            Diagnostic::new(kind, message)
        };
        Ok(self.query_strings(PRECONDITIONS_SQL)?.into_iter().map(to_diagnostic).collect())
    }

    fn block_connections(&mut self) -> Result<()> {
        let live = DIALECT.quote_identifier(&self.live.database);
        let staging = DIALECT.quote_identifier(&self.staging.database);
        let temp_name = format!("_ibb_{}", uuid::Uuid::new_v4().simple());
        let renames = [(&staging, &temp_name), (&live, &staging), (&temp_name, &live)]
            .map(|(from, to)| format!("ALTER DATABASE {from} RENAME TO {to}"));
        let terminate_sql = self.render_sql("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname IN ({live}, {staging}) AND usename IS NOT NULL");
        let mut terminator_connection = Connection::open(&self.admin.connection_string, Some(self.connect_options))?;
        let (done_sender, done_receiver) = mpsc::channel::<()>();
        thread::scope(|scope| {
            // A rename blocks new sessions, and waits for the existing ones to end.
            scope.spawn(move || {
                while done_receiver.recv_timeout(Duration::from_millis(10)) == Err(RecvTimeoutError::Timeout) {
                    terminator_connection.execute(&terminate_sql).ok();
                }
            });
            let result = self.admin.execute(&format!("BEGIN; {}", renames.join("; ")));
            drop(done_sender);
            result.map(drop)
        })
    }

    fn swap_databases(&mut self) -> Result<()> {
        crate::engine::Target::commit(&mut self.admin)
    }
}

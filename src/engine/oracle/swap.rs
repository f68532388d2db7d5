//! Blue/green swap. A schema cannot be renamed, so the schema that readers use contains only synonyms, and the tables
//! are in two backing schemas: `MART_A` and `MART_B` for `MART`. The synonyms alone determine which is live.
//!
//! Synonyms are replaced one at a time. So that no query joins old and new tables, all are first pointed at a
//! nonexistent table in the live schema, and only then at the staging schema.

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use super::{Connection, Oracle, OracleConnectionString, privileges::UserPrivileges};
use crate::{
    engine::{ConnectOptions, Database, DatabaseSwap, Session, SqlSyntax, Target},
    error::{Classify, Diagnostic, ErrorKind, bail, ensure},
    schema::{QualifiedName, is_reserved_name},
};

/// The nonexistent table that every synonym points at while readers are blocked.
const BLOCKED_SYNONYM_TARGET: &str = "_ibb_swapping";

/// Each query returns an object type, a name and a definition, for the connected user's schema.
const OBJECT_DEFINITION_QUERIES: [&str; 4] = [
    "'column', table_name, column_name, data_type, data_length, data_precision, data_scale FROM user_tab_columns",
    "'view', view_name, text FROM user_views",
    "'source of', name, type, line, text FROM user_source",
    "'synonym', synonym_name, table_owner, table_name FROM user_synonyms",
];

pub struct OracleSchemaSwap {
    synonym_connection: Connection,
    backing_schemas: [String; 2],
}

struct SynonymState {
    names: BTreeSet<String>,
    /// The index of the backing schema that the synonyms point at, or pointed at before readers were blocked.
    live_index: usize,
    allows_readers: bool,
}

impl OracleSchemaSwap {
    pub fn new(connection_string: &OracleConnectionString, connect_options: ConnectOptions) -> Result<Self> {
        let synonym_connection = Connection::open(connection_string, Some(connect_options))?;
        let backing_schemas = ["A", "B"].map(|suffix| format!("{}_{suffix}", synonym_connection.schemas[0]));
        Ok(Self { synonym_connection, backing_schemas })
    }

    /// Logs in as the owner of each backing schema: only an owner sees every grant without an `ANY` privilege.
    fn build_connection_string(&self, schema_index: usize) -> OracleConnectionString {
        let name = &self.backing_schemas[schema_index];
        let user = if *name == name.to_uppercase() { name.clone() } else { Oracle.quote_identifier(name) };
        self.synonym_connection.connection_string.with_user(user)
    }

    fn connect_to_schema(&self, schema_index: usize) -> Result<Connection> {
        Connection::open(&self.build_connection_string(schema_index), None)
            .context("both backing schemas must accept the password in the connection string")
    }

    fn read_synonyms(&mut self) -> Result<Option<SynonymState>> {
        let owner = Oracle.format_text_literal(&self.synonym_connection.schemas[0]);
        let records =
            self.synonym_connection.query_records(&format!("SELECT * FROM all_synonyms WHERE owner = {owner}"))?;
        let mut names = BTreeSet::new();
        let mut active_schemas = BTreeSet::new();
        let mut blocked_schemas = BTreeSet::new();
        for synonym in records.iter().filter(|synonym| synonym.get_text("db_link").is_empty()) {
            let Some(schema_index) =
                self.backing_schemas.iter().position(|schema_index| schema_index == synonym.get_text("table_owner"))
            else {
                continue;
            };
            let name = synonym.get_text("synonym_name");
            let target = synonym.get_text("table_name");
            ensure!(
                target == name || target == BLOCKED_SYNONYM_TARGET,
                PreconditionFailed,
                "the synonym {name} must have the name of its table, {target}"
            );
            names.insert(name.to_owned());
            if target == BLOCKED_SYNONYM_TARGET { &mut blocked_schemas } else { &mut active_schemas }
                .insert(schema_index);
        }
        ensure!(
            active_schemas.len() < 2,
            PreconditionFailed,
            "some synonyms point at {} and some at {}",
            self.backing_schemas[0],
            self.backing_schemas[1]
        );
        Ok(active_schemas.first().or(blocked_schemas.first()).map(|&live_index| SynonymState {
            names,
            live_index,
            allows_readers: blocked_schemas.is_empty(),
        }))
    }

    fn require_synonyms(&mut self) -> Result<SynonymState> {
        self.read_synonyms()?.with_context_as(ErrorKind::NotFound, || {
            format!("the synonyms of {} no longer exist", self.synonym_connection.schemas[0])
        })
    }

    /// Points each synonym in `names` at `target`, or else at the table of the same name. Uses one PL/SQL block, which
    /// the server completes even if ibb is killed.
    fn redirect_synonyms(&mut self, names: &BTreeSet<String>, schema_index: usize, target: Option<&str>) -> Result<()> {
        let replace = |name: &String| {
            let synonym = Oracle.quote_name(&QualifiedName::new(&self.synonym_connection.schemas[0], name));
            let target =
                Oracle.quote_name(&QualifiedName::new(&self.backing_schemas[schema_index], target.unwrap_or(name)));
            format!(
                "EXECUTE IMMEDIATE {}; ",
                Oracle.format_text_literal(&format!("CREATE OR REPLACE SYNONYM {synonym} FOR {target}"))
            )
        };
        self.synonym_connection
            .execute(&format!("BEGIN {}END;", names.iter().map(replace).collect::<String>()))
            .map(drop)
    }

    fn list_schema_definitions(&self, schema_index: usize) -> Result<BTreeSet<String>> {
        let mut connection = self.connect_to_schema(schema_index)?;
        let mut rows = Vec::new();
        for query in OBJECT_DEFINITION_QUERIES {
            rows.extend(connection.query(&format!("SELECT {query}"))?);
        }
        let grants = connection.query_records("SELECT * FROM user_tab_privs_made ORDER BY grantee, privilege")?;
        for table in connection.query_values("SELECT table_name FROM user_tables")? {
            let table_grants = grants.iter().filter(|grant| grant.get_text("table_name") == table);
            let table_grants =
                table_grants.map(|grant| format!("{} to {}", grant.get_text("privilege"), grant.get_text("grantee")));
            rows.push(["the grants on".to_owned(), table.clone()].into_iter().chain(table_grants).map(Some).collect());
        }
        let is_user_object = |name: &String| !is_reserved_name(name) && !name.starts_with("BIN$");
        let rows = rows.into_iter().map(|row| row.into_iter().flatten().collect::<Vec<_>>());
        let lines = rows.filter(|row| row.get(1).is_some_and(is_user_object)).map(|row| row.join(" "));
        Ok(lines
            .map(|line| line.replace(&self.backing_schemas[schema_index], &self.synonym_connection.schemas[0]))
            .collect())
    }
}

impl DatabaseSwap for OracleSchemaSwap {
    fn try_advisory_lock(&mut self) -> Result<bool> {
        self.synonym_connection.try_advisory_lock()
    }

    fn recover_interrupted_swap(&mut self) -> Result<bool> {
        let Some(synonyms) = self.read_synonyms()?.filter(|synonyms| !synonyms.allows_readers) else {
            return Ok(false);
        };
        self.redirect_synonyms(&synonyms.names, synonyms.live_index, None).map(|()| true)
    }

    fn get_live_database(&mut self) -> Result<Box<dyn Database>> {
        let live_index = self.read_synonyms()?.map(|synonyms| self.build_connection_string(synonyms.live_index));
        Ok(Box::new(live_index.unwrap_or_else(|| self.synonym_connection.connection_string.clone())))
    }

    fn find_staging_database(&mut self) -> Result<Option<Box<dyn Database>>> {
        Ok(self.read_synonyms()?.map(|synonyms| Box::new(self.build_connection_string(1 - synonyms.live_index)) as _))
    }

    fn create_staging_database(&mut self) -> Result<()> {
        let synonym_schema = Oracle.quote_identifier(&self.synonym_connection.schemas[0]);
        let tables = self.synonym_connection.read_catalog()?.tables;
        let mut commands = Vec::new();
        let backing_schemas = self.backing_schemas.each_ref().map(|schema| Oracle.quote_identifier(schema));
        commands.push(format!("expdp SCHEMAS={synonym_schema} DUMPFILE=swap.dmp"));
        // Data Pump creates each user with the password, privileges and grants of the exported one.
        commands.extend(
            backing_schemas
                .iter()
                .map(|schema| format!("impdp DUMPFILE=swap.dmp REMAP_SCHEMA={synonym_schema}:{schema}")),
        );
        commands.push(format!("GRANT CREATE SYNONYM TO {synonym_schema};"));
        for table in &tables {
            let name = Oracle.quote_name(&table.name);
            let unqualified_name = Oracle.quote_identifier(&table.name.name);
            commands.extend(backing_schemas.iter().map(|schema| {
                format!("GRANT SELECT ON {schema}.{unqualified_name} TO {synonym_schema} WITH GRANT OPTION;")
            }));
            commands.push(format!("DROP TABLE {name} CASCADE CONSTRAINTS;"));
            commands.push(format!("CREATE SYNONYM {name} FOR {}.{unqualified_name};", backing_schemas[0]));
        }
        bail!(
            PreconditionFailed,
            "Oracle cannot rename a schema, so {synonym_schema} must contain synonyms for tables in {} and {}, two users with \
             the same password. A DBA sets that up once, and checks the copies before dropping anything:\n  {}",
            backing_schemas[0],
            backing_schemas[1],
            commands.join("\n  ")
        )
    }

    fn list_object_definitions(&mut self) -> Result<[BTreeSet<String>; 2]> {
        let live_index = self.require_synonyms()?.live_index;
        Ok([self.list_schema_definitions(live_index)?, self.list_schema_definitions(1 - live_index)?])
    }

    fn normalize_table_name<'a>(&self, table: &'a str) -> &'a str {
        self.backing_schemas
            .iter()
            .find_map(|schema| table.strip_prefix(schema.as_str())?.strip_prefix('.'))
            .unwrap_or(table)
    }

    fn check_preconditions(&mut self) -> Result<Vec<Diagnostic>> {
        let mut privileges = UserPrivileges::read(&mut self.synonym_connection)?;
        privileges.require_create_privilege("SYNONYM", &QualifiedName::new(&self.synonym_connection.schemas[0], ""));
        Ok(privileges.list_problems())
    }

    fn block_connections(&mut self) -> Result<()> {
        let SynonymState { mut names, live_index, .. } = self.require_synonyms()?;
        // Add synonyms for the tables that exist only in the staging schema.
        let [live_tables, staging_tables] = [live_index, 1 - live_index].map(|schema_index| {
            self.connect_to_schema(schema_index)?.query_values("SELECT table_name FROM user_tables")
        });
        let live_tables = live_tables?;
        let staging_tables = staging_tables?;
        names.extend(
            staging_tables.into_iter().filter(|table| !live_tables.contains(table) && !is_reserved_name(table)),
        );
        self.redirect_synonyms(&names, live_index, Some(BLOCKED_SYNONYM_TARGET))
    }

    fn swap_databases(&mut self) -> Result<()> {
        let SynonymState { names, live_index, .. } = self.require_synonyms()?;
        self.redirect_synonyms(&names, 1 - live_index, None)
    }
}

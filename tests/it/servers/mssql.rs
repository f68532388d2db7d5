//! Test databases on SQL Server or Babelfish.

use std::sync::Mutex;

use ibb::testing::sql::SqlValidator;

use super::{ServerFeature, TestServer, connect, generate_unique_name};
use crate::support::{require_env, skip};

/// Lists every object that a load disables or could alter, without the object ids, which change on re-creation.
const SCHEMA_DUMP_SQL: &str = "
    SELECT t.name, c.name, TYPE_NAME(c.user_type_id), c.max_length, c.precision, c.scale, c.collation_name, c.is_nullable,
        c.is_identity, c.is_computed, d.definition
    FROM sys.tables t JOIN sys.columns c ON c.object_id = t.object_id
    LEFT JOIN sys.default_constraints d ON d.parent_object_id = c.object_id AND d.parent_column_id = c.column_id;
    SELECT t.name, i.name, i.type_desc, i.is_unique, i.is_primary_key, i.is_disabled, i.fill_factor, i.filter_definition,
        COL_NAME(c.object_id, c.column_id), c.key_ordinal, c.is_descending_key
    FROM sys.tables t JOIN sys.indexes i ON i.object_id = t.object_id
    JOIN sys.index_columns c ON c.object_id = i.object_id AND c.index_id = i.index_id;
    SELECT OBJECT_NAME(k.parent_object_id), k.name, OBJECT_NAME(k.referenced_object_id), k.is_disabled, k.is_not_trusted,
        k.delete_referential_action, k.update_referential_action, COL_NAME(c.parent_object_id, c.parent_column_id),
        COL_NAME(c.referenced_object_id, c.referenced_column_id)
    FROM sys.foreign_keys k JOIN sys.foreign_key_columns c ON c.constraint_object_id = k.object_id;
    SELECT OBJECT_NAME(parent_object_id), name, definition, is_disabled, is_not_trusted FROM sys.check_constraints;
    SELECT OBJECT_NAME(parent_id), name, is_disabled FROM sys.triggers;
    SELECT OBJECT_NAME(major_id), name, value FROM sys.extended_properties WHERE class = 1;
    SELECT OBJECT_NAME(major_id), permission_name, USER_NAME(grantee_principal_id) FROM sys.database_permissions
    WHERE major_id > 0";

/// Serializes CREATE DATABASE and DROP DATABASE, which Babelfish cannot run concurrently.
static CATALOG_LOCK: Mutex<()> = Mutex::new(());

struct SqlServer {
    admin_url: String,
    name: String,
    is_babelfish: bool,
}

/// Whether the server at `url` is Babelfish for PostgreSQL, which lacks much of SQL Server.
pub fn is_babelfish(url: &str) -> bool {
    connect(url).query_count("SELECT CHARINDEX('Babelfish', @@VERSION)").unwrap() > 0
}

pub fn create_database() -> Box<dyn TestServer> {
    let admin_url = require_env("IBB_TEST_MSSQL_URL");
    let name = generate_unique_name();
    let mut connection = connect(&admin_url);
    let is_babelfish = is_babelfish(&admin_url);
    let _catalog_guard = CATALOG_LOCK.lock();
    connection.execute(&format!("CREATE DATABASE {name}")).unwrap();
    if !is_babelfish {
        connection.execute(&format!("ALTER DATABASE {name} SET ALLOW_SNAPSHOT_ISOLATION ON")).unwrap();
    }
    Box::new(SqlServer { admin_url, name, is_babelfish })
}

impl TestServer for SqlServer {
    fn get_url(&self) -> String {
        let mut url = url::Url::parse(&self.admin_url).unwrap();
        url.set_path(&self.name);
        url.into()
    }

    fn is_emulator(&self) -> bool {
        self.is_babelfish
    }

    fn dump_schema(&self) -> String {
        let rows = connect(&self.get_url()).query(SCHEMA_DUMP_SQL).unwrap().into_iter();
        let lines = rows.map(|row| row.into_iter().map(Option::unwrap_or_default).collect::<Vec<_>>().join("|"));
        let mut lines: Vec<_> = lines.filter(|line| !line.starts_with("_ibb_")).collect();
        lines.sort();
        lines.join("\n")
    }

    fn get_type_names(&self) -> [&'static str; 4] {
        ["INT IDENTITY PRIMARY KEY", "DATETIME2(6)", "VARBINARY(MAX)", "NVARCHAR(MAX)"]
    }

    fn build_audit_trigger_sql(&self, table: &str) -> Vec<String> {
        vec![format!(
            "CREATE TRIGGER audit_{table} ON {table} AFTER INSERT AS INSERT INTO audit_log SELECT 1 FROM inserted"
        )]
    }

    fn prepare_staging_database(&self) {
        // Babelfish has no backups.
        if self.is_babelfish {
            let mut connection = connect(&self.get_url());
            let catalog = connection.read_catalog().unwrap();
            let dialect = connection.dialect();
            let ddl_script = dialect.generate_ddl(&catalog, &catalog, &SqlValidator::new(dialect, true)).unwrap();
            let _catalog_guard = CATALOG_LOCK.lock();
            connection
                .execute_all(&[format!("CREATE DATABASE {}_load", self.name), format!("USE {}_load", self.name)])
                .unwrap();
            connection.execute_all(&ddl_script.statements).unwrap();
            ddl_script.steps.iter().for_each(|step| connection.execute_all(&step.restore_sql).unwrap());
        }
    }

    fn require_feature(&self, feature: ServerFeature) {
        match feature {
            ServerFeature::UnvalidatedKeys if self.is_babelfish => skip("Babelfish ignores NOCHECK"),
            ServerFeature::CheckedLoads if self.is_babelfish => {
                skip("Babelfish's bulk load skips keys and triggers, and ends a transaction when it fails")
            }
            _ => {}
        }
    }
}

impl Drop for SqlServer {
    fn drop(&mut self) {
        let mut admin = connect(&self.admin_url);
        let _catalog_guard = CATALOG_LOCK.lock();
        // A staged import leaves a staging database.
        for name in [self.name.clone(), format!("{}_load", self.name)] {
            admin.execute(&format!("ALTER DATABASE {name} SET SINGLE_USER WITH ROLLBACK IMMEDIATE")).ok();
            admin.execute(&format!("DROP DATABASE IF EXISTS {name}")).ok();
        }
    }
}

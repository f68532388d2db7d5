//! Test schemas on Oracle or its protocol emulator.

use super::{TestServer, connect, generate_unique_name};
use crate::support::{TestDirectory, require_env};

/// The privileges that a schema owner needs for every import mode.
const OWNER_PRIVILEGES: &str = "CREATE SESSION, CREATE TABLE, CREATE TRIGGER, CREATE SEQUENCE, CREATE VIEW, CREATE SYNONYM, \
    UNLIMITED TABLESPACE";

/// A user whose password equals its name. The user in `IBB_TEST_ORACLE_URL` must be able to create users and grant
/// [`OWNER_PRIVILEGES`].
struct Oracle {
    admin_url: String,
    name: String,
}

pub fn create_database() -> Box<dyn TestServer> {
    let admin_url = require_env("IBB_TEST_ORACLE_URL");
    let name = generate_unique_name();
    let user = Oracle { admin_url, name };
    user.create_user(&user.name);
    Box::new(user)
}

impl Oracle {
    fn create_user(&self, name: &str) {
        let statements = [
            format!("CREATE USER {name} IDENTIFIED BY {}", self.name),
            format!("GRANT {OWNER_PRIVILEGES} TO {name}"),
            format!("GRANT EXECUTE ON SYS.DBMS_FLASHBACK TO {name}"),
        ];
        connect(&self.admin_url).execute_all(&statements).unwrap();
    }

    fn build_user_url(&self, user: &str) -> String {
        let mut url = url::Url::parse(&self.admin_url).unwrap();
        url.set_username(user).and(url.set_password(Some(&self.name))).unwrap();
        url.into()
    }
}

impl TestServer for Oracle {
    fn get_url(&self) -> String {
        self.build_user_url(&self.name)
    }

    /// Uses `ibb copy` instead of Data Pump.
    fn prepare_staging_database(&self) {
        let synonym_schema = &self.name;
        let mut connection = connect(&self.get_url());
        let tables = connection.read_catalog().unwrap().tables;
        for data_schema in [format!("{synonym_schema}_a"), format!("{synonym_schema}_b")] {
            self.create_user(&data_schema);
            TestDirectory::new()
                .run_ibb(&["copy", &self.get_url(), &self.build_user_url(&data_schema), "--create"])
                .assert_success();
            let mut owner = connect(&self.build_user_url(&data_schema));
            let grants = tables.iter().map(|table| format!("GRANT SELECT ON {} TO {synonym_schema}", table.name.name));
            // Data Pump would leave no journal.
            owner.execute_all(&grants.chain([r#"DROP TABLE "_ibb_journal""#.to_owned()]).collect::<Vec<_>>()).unwrap();
        }
        for table in tables.iter().map(|table| &table.name.name) {
            let synonym = format!("CREATE SYNONYM {table} FOR {synonym_schema}_a.{table}");
            connection.execute_all(&[format!("DROP TABLE {table}"), synonym]).unwrap();
        }
    }

    fn dump_schema(&self) -> String {
        let views = [
            "table_name, column_name, data_type, data_length, data_precision, data_scale, nullable, data_default \
             FROM all_tab_cols WHERE owner",
            "table_name, constraint_name, constraint_type, status, validated, delete_rule FROM all_constraints WHERE owner",
            "table_name, index_name, uniqueness, status FROM all_indexes WHERE owner",
            "table_name, index_name, column_position, column_name FROM all_ind_columns WHERE index_owner",
            "table_name, trigger_name, status FROM all_triggers WHERE owner",
            "table_name, column_name, generation_type FROM all_tab_identity_cols WHERE owner",
            "table_name, grantee, privilege FROM all_tab_privs WHERE table_schema",
            "table_name, comments FROM all_tab_comments WHERE owner",
        ];
        let mut connection = connect(&self.get_url());
        let rows = views.iter().flat_map(|view| connection.query(&format!("SELECT {view} = USER")).unwrap());
        let lines = rows.map(|row| row.into_iter().flatten().collect::<Vec<_>>().join(" "));
        let mut lines: Vec<_> = lines.filter(|line| !line.starts_with("_ibb_")).collect();
        lines.sort();
        lines.join("\n")
    }

    fn is_emulator(&self) -> bool {
        std::env::var_os("IBB_TEST_ORACLE_EMULATOR").is_some()
    }

    fn get_type_names(&self) -> [&'static str; 4] {
        ["NUMBER(9) GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "TIMESTAMP", "BLOB", "CLOB"]
    }

    fn build_audit_trigger_sql(&self, table: &str) -> Vec<String> {
        vec![format!(
            "CREATE TRIGGER audit_{table} AFTER INSERT ON {table} FOR EACH ROW BEGIN INSERT INTO audit_log VALUES (1); END;"
        )]
    }
}

impl Drop for Oracle {
    fn drop(&mut self) {
        let mut admin = connect(&self.admin_url);
        for suffix in ["", "_a", "_b"] {
            admin.execute(&format!("DROP USER {}{suffix} CASCADE", self.name)).ok();
        }
    }
}

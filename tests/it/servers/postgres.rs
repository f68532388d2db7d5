//! Test databases on PostgreSQL.

use std::process::Command;

use super::{TestServer, connect, generate_unique_name};
use crate::support::{CommandOutput, require_env};

struct Postgres {
    admin_url: String,
    name: String,
}

pub fn create_database() -> Box<dyn TestServer> {
    let admin_url = require_env("IBB_TEST_POSTGRES_URL");
    let name = generate_unique_name();
    connect(&admin_url).execute(&format!("CREATE DATABASE {name}")).unwrap();
    Box::new(Postgres { admin_url, name })
}

impl TestServer for Postgres {
    fn get_url(&self) -> String {
        let mut url = url::Url::parse(&self.admin_url).unwrap();
        url.set_path(&self.name);
        url.into()
    }

    fn dump_schema(&self) -> String {
        let dump = CommandOutput::from_command(Command::new("pg_dump").args([
            "--schema-only",
            "--exclude-table=*._ibb_*",
            &self.get_url(),
        ]));
        // Lines that start with a backslash contain a random key.
        let lines =
            dump.assert_success().stdout.lines().filter(|line| !line.is_empty() && !line.starts_with(['-', '\\']));
        lines.collect::<Vec<_>>().join("\n")
    }

    fn get_type_names(&self) -> [&'static str; 4] {
        ["INTEGER GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "TIMESTAMP", "BYTEA", "TEXT"]
    }

    fn build_audit_trigger_sql(&self, table: &str) -> Vec<String> {
        vec![
            "CREATE OR REPLACE FUNCTION public.audit() RETURNS trigger LANGUAGE plpgsql
             AS 'BEGIN INSERT INTO public.audit_log VALUES (1); RETURN NULL; END'"
                .to_owned(),
            format!("CREATE TRIGGER audit AFTER INSERT ON {table} FOR EACH ROW EXECUTE FUNCTION public.audit()"),
        ]
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let mut admin = connect(&self.admin_url);
        // A staged import leaves a staging database.
        for suffix in ["", "_load"] {
            admin.execute(&format!("DROP DATABASE IF EXISTS {}{suffix} WITH (FORCE)", self.name)).ok();
        }
    }
}

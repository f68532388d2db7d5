//! SQLite test databases, each in a temporary directory.

use super::TestServer;
use crate::support::TestDirectory;

struct Sqlite(TestDirectory);

pub fn create_database() -> Box<dyn TestServer> {
    let directory = TestDirectory::new();
    directory.write("test.db", "");
    Box::new(Sqlite(directory))
}

impl TestServer for Sqlite {
    fn get_url(&self) -> String {
        format!("sqlite:{}", self.0.join_path("test.db").display())
    }

    fn dump_schema(&self) -> String {
        let sql = r"SELECT coalesce(group_concat(sql, x'0a' ORDER BY name), '') FROM sqlite_schema
            WHERE tbl_name NOT LIKE '\_ibb\_%' ESCAPE '\' AND name NOT LIKE 'sqlite_stat%'";
        rusqlite::Connection::open(self.0.join_path("test.db")).unwrap().query_one(sql, [], |row| row.get(0)).unwrap()
    }

    fn get_type_names(&self) -> [&'static str; 4] {
        ["INTEGER PRIMARY KEY AUTOINCREMENT", "DATETIME", "BLOB", "TEXT"]
    }

    fn build_audit_trigger_sql(&self, table: &str) -> Vec<String> {
        vec![format!(
            "CREATE TRIGGER audit_{table} AFTER INSERT ON {table} BEGIN INSERT INTO audit_log VALUES (1); END"
        )]
    }
}

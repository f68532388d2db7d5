//! Temporary test databases. Assertions query the server, which returns rows in its own text format.

pub mod mssql;
mod oracle;
mod postgres;
mod role;
mod sqlite;

use ibb::testing::engine::{ConnectOptions, Target, connection_string};
pub use role::Role;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Engine {
    Sqlite,
    Postgres,
    Mssql,
    Oracle,
}

impl Engine {
    pub const ALL: [Self; 4] = [Self::Sqlite, Self::Postgres, Self::Mssql, Self::Oracle];

    pub fn name(self) -> &'static str {
        ["sqlite", "postgres", "mssql", "oracle"][self as usize]
    }
}

/// A new, empty database, which is removed when dropped.
pub trait TestServer: Send + Sync {
    fn get_url(&self) -> String;

    /// Dumps every table, index, constraint, trigger, grant and comment with its state, except ibb's internal tables.
    fn dump_schema(&self) -> String;

    /// This engine's SQL for the placeholders `{identity}` (an identity primary key that starts at 1), `{timestamp}`,
    /// `{blob}` and `{text}` (unbounded length), in that order.
    fn get_type_names(&self) -> [&'static str; 4];

    /// The statements for a trigger that adds a row to `audit_log (n)` when one is inserted into `table`.
    fn build_audit_trigger_sql(&self, table: &str) -> Vec<String>;

    /// Performs the DBA's setup for the first staged import, on engines where ibb cannot create the staging database.
    fn prepare_staging_database(&self) {}

    /// Whether the server is PostgreSQL emulating this engine's wire protocol.
    fn is_emulator(&self) -> bool {
        false
    }

    /// Skips the test if this server is an emulator that lacks the feature.
    fn require_feature(&self, _feature: ServerFeature) {}
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerFeature {
    Identity,
    Triggers,
    /// Constraints can be disabled, or added without validation.
    UnvalidatedKeys,
    /// A bulk load checks foreign keys and fires triggers, and a failed load leaves its transaction open.
    CheckedLoads,
    /// `import --stage` and `swap` (blue/green swap).
    DatabaseSwap,
}

pub struct TestDatabase {
    pub engine: Engine,
    pub url: String,
    pub server: Box<dyn TestServer>,
}

impl TestDatabase {
    /// Skips the test if the engine has no server.
    pub fn new(engine: Engine) -> Self {
        let server =
            [sqlite::create_database, postgres::create_database, mssql::create_database, oracle::create_database]
                [engine as usize]();
        Self { engine, url: server.get_url(), server }
    }

    /// Creates a database and runs `script` in it.
    #[track_caller]
    pub fn with_script(engine: Engine, script: &str) -> Self {
        let db = Self::new(engine);
        db.run_script(script);
        db
    }

    pub fn connect(&self) -> Box<dyn Target> {
        connect(&self.url)
    }

    /// Runs statements that each end with a semicolon at the end of a line.
    #[track_caller]
    pub fn run_script(&self, script: &str) {
        let placeholders =
            ["{identity}", "{timestamp}", "{blob}", "{text}"].into_iter().zip(self.server.get_type_names());
        let script = placeholders.fold(script.to_owned(), |script, (name, type_name)| script.replace(name, type_name));
        let mut connection = self.connect();
        for sql in script.split(";\n").map(|sql| sql.trim().trim_end_matches(';')).filter(|sql| !sql.is_empty()) {
            if let Err(error) = connection.execute(sql) {
                panic!("{error:#}\nin: {sql}");
            }
        }
    }

    /// Inserts `rows`, each given as the contents of `VALUES (…)`. `table` may include a column list.
    pub fn insert_rows(&self, table: &str, rows: impl IntoIterator<Item = impl AsRef<str>>) {
        let insert = |row: &str| format!("INSERT INTO {table} VALUES ({row})");
        let statements: Vec<_> = rows.into_iter().map(|row| insert(row.as_ref())).collect();
        let mut connection = self.connect();
        connection
            .begin()
            .and_then(|()| connection.execute_all(&statements))
            .and_then(|()| connection.commit())
            .unwrap();
    }

    /// A query's rows as `1|text|NULL`, sorted.
    #[track_caller]
    pub fn query_rows(&self, sql: &str) -> Vec<String> {
        let format_row = |row: Vec<Option<String>>| {
            row.iter().map(|cell| cell.as_deref().unwrap_or("NULL")).collect::<Vec<_>>().join("|")
        };
        let mut rows: Vec<_> = self.connect().query(sql).unwrap().into_iter().map(format_row).collect();
        rows.sort();
        rows
    }

    #[track_caller]
    pub fn read_rows(&self, table: &str) -> Vec<String> {
        self.query_rows(&format!("SELECT * FROM {table}"))
    }

    pub fn dump_schema(&self) -> String {
        self.server.dump_schema()
    }
}

pub fn connect(url: &str) -> Box<dyn Target> {
    connection_string::open(url).and_then(|database| database.connect_target(ConnectOptions::default())).unwrap()
}

/// Generates a random database, role or prefix name, so that tests can run in parallel.
pub fn generate_unique_name() -> String {
    format!("ibb_{}", &uuid::Uuid::new_v4().simple().to_string()[..12])
}

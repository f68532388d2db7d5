//! The conformance suite, which runs on every engine and so uses only portable SQL.

mod checks;
mod failures;
mod keys;
mod loading;
pub mod swap;

use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory},
};

const SHOP: &str = "CREATE TABLE customer (id INTEGER PRIMARY KEY, name VARCHAR(20) NOT NULL, boss INTEGER,
        CONSTRAINT customer_boss FOREIGN KEY (boss) REFERENCES customer (id));
    CREATE TABLE purchase (id INTEGER PRIMARY KEY, customer INTEGER NOT NULL, total NUMERIC(9, 2),
        CONSTRAINT purchase_total CHECK (total >= 0),
        CONSTRAINT purchase_customer FOREIGN KEY (customer) REFERENCES customer (id) ON DELETE CASCADE);
    CREATE TABLE line (purchase INTEGER NOT NULL, place INTEGER NOT NULL, note VARCHAR(40),
        CONSTRAINT line_key PRIMARY KEY (purchase, place),
        CONSTRAINT line_purchase FOREIGN KEY (purchase) REFERENCES purchase (id));
    CREATE INDEX purchase_by_customer ON purchase (customer);
    CREATE UNIQUE INDEX customer_by_name ON customer (name)";

/// The same tables without constraints other than primary keys, for sources with invalid rows.
const UNCONSTRAINED_SHOP: &str = "CREATE TABLE customer (id INTEGER PRIMARY KEY, name VARCHAR(40), boss INTEGER);
    CREATE TABLE purchase (id INTEGER PRIMARY KEY, customer INTEGER, total NUMERIC(9, 2));
    CREATE TABLE line (purchase INTEGER, place INTEGER, note VARCHAR(40))";

const TABLES: [&str; 3] = ["customer", "purchase", "line"];

/// Creates and populates the shop tables, with ids that start at `first_id`.
fn create_shop(engine: Engine, definition: &str, first_id: u32) -> TestDatabase {
    let db = TestDatabase::with_script(engine, definition);
    let second_id = first_id + 1;
    db.insert_rows(
        "customer",
        [format!("{second_id}, 'Bo {first_id}', NULL"), format!("{first_id}, 'O''Neil {first_id}', {second_id}")],
    );
    db.insert_rows("purchase", [format!("{first_id}, {first_id}, 10.25"), format!("{second_id}, {second_id}, NULL")]);
    db.insert_rows(
        "line",
        [format!("{first_id}, 1, 'a, \"b\"'"), format!("{first_id}, 2, NULL"), format!("{second_id}, 1, ' c '")],
    );
    db
}

fn read_contents(db: &TestDatabase) -> [Vec<String>; 3] {
    TABLES.map(|table| db.read_rows(table))
}

/// Exports `db` to `bundle` in a new temporary directory.
#[track_caller]
pub fn export_bundle(db: &TestDatabase) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.run_ibb(&["export", &db.url, "bundle"]).assert_success();
    directory
}

pub fn build_import_arguments<'a>(db: &'a TestDatabase, flags: &'a str) -> Vec<&'a str> {
    ["import", "bundle", &db.url].into_iter().chain(flags.split_whitespace()).collect()
}

pub fn import_bundle(directory: &TestDirectory, db: &TestDatabase, flags: &str) -> CommandOutput {
    directory.run_ibb(&build_import_arguments(db, flags))
}

/// Asserts that an import fails with each of `expected_messages` in its output, and leaves the rows and schema unchanged.
#[track_caller]
fn assert_import_rejected(
    directory: &TestDirectory,
    db: &TestDatabase,
    flags: &str,
    expected_code: &str,
    expected_messages: &[&str],
) {
    let before = (read_contents(db), db.dump_schema());
    import_bundle(directory, db, flags).assert_failure(expected_code, expected_messages);
    assert_eq!((read_contents(db), db.dump_schema()), before);
}

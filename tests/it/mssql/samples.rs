//! Round trips of public sample databases.

use ibb::testing::engine::clauses;

use super::assert_same_rows;
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, get_sample_path, tests},
};

/// Runs a script from the first `start` on, batch by batch.
fn install_sample(script: &str, start: &str) -> TestDatabase {
    let db = TestDatabase::new(Engine::Mssql);
    let text = std::fs::read_to_string(get_sample_path(script)).unwrap();
    let lines: Vec<_> = text[text.find(start).unwrap()..].lines().collect();
    let mut connection = db.connect();
    let mut restore_statements = Vec::new();
    for batch in lines.split(|line| line.trim().eq_ignore_ascii_case("go")).map(|lines| lines.join("\n")) {
        // Northwind loads children first under NOCHECK, which Babelfish ignores.
        if batch.contains("NOCHECK") && restore_statements.is_empty() {
            for table in connection.read_catalog().unwrap().tables {
                for key in &table.foreign_keys {
                    let dialect = connection.dialect();
                    let name = &key.name;
                    let alter = format!("ALTER TABLE {}", dialect.quote_name(&table.name));
                    connection.execute(&format!("{alter} DROP CONSTRAINT {name}")).unwrap();
                    restore_statements
                        .push(format!("{alter} ADD CONSTRAINT {name} {}", clauses::format_foreign_key(dialect, key)));
                }
            }
        }
        connection.execute(&batch).unwrap_or_else(|error| panic!("{error:#}\nin: {batch:.300}"));
    }
    connection.execute_all(&restore_statements).unwrap();
    db
}

/// Copies `source` into a new database, and then over that copy.
fn create_and_replace(source: &TestDatabase) {
    let copy = TestDatabase::new(Engine::Mssql);
    let directory = TestDirectory::new();
    directory.run_ibb(&["export", &source.url, "bundle"]).assert_success();
    directory.run_ibb(&["import", "bundle", &copy.url, "--create", "--verify"]).assert_success();
    assert_same_rows(source, &copy);
    let created_schema = copy.dump_schema();
    let foreign_keys_sql = "SELECT name, is_not_trusted, update_referential_action FROM sys.foreign_keys";
    assert_eq!(copy.query_rows(foreign_keys_sql), source.query_rows(foreign_keys_sql));
    directory.run_ibb(&["import", "bundle", &copy.url, "--mode", "replace", "--verify"]).assert_success();
    assert_same_rows(source, &copy);
    assert_eq!(copy.dump_schema(), created_schema);
}

fn install_chinook() -> TestDatabase {
    install_sample("chinook/Chinook_SqlServer_AutoIncrementPKs.sql", "CREATE TABLE")
}

fn copies_chinook() {
    create_and_replace(&install_chinook());
}

fn chinook_round_trips_through_postgres() {
    let source = install_chinook();
    let postgres = TestDatabase::new(Engine::Postgres);
    let round_trip_target = TestDatabase::new(Engine::Mssql);
    let directory = TestDirectory::new();
    for (bundle, from, to) in [("there", &source, &postgres), ("back", &postgres, &round_trip_target)] {
        directory.run_ibb(&["export", &from.url, bundle]).assert_success();
        directory.run_ibb(&["import", bundle, &to.url, "--create"]).assert_success();
    }
    let tracks = "SELECT trackid, name, composer, CAST(unitprice AS varchar(20)) FROM";
    let name = postgres.query_rows("SELECT oid::regclass FROM pg_class WHERE lower(relname) = 'track'").remove(0);
    assert_eq!(postgres.query_rows(&format!("{tracks} {name}")), source.query_rows(&format!("{tracks} Track")));
    assert_same_rows(&source, &round_trip_target);
}

fn copies_northwind() {
    create_and_replace(&install_sample("northwind/instnwnd.sql", "CREATE TABLE"));
}

fn copies_sakila_schema() {
    let source = install_sample("sakila/sql-server-sakila-schema.sql", "CREATE TABLE");
    // Babelfish returns this constraint's definition in PostgreSQL syntax.
    source.run_script("ALTER TABLE film DROP CONSTRAINT CHECK_special_features");
    // `store` and `staff` have circular foreign keys.
    source.run_script(
        "INSERT INTO country (country) VALUES ('Peru');
         INSERT INTO city (city, country_id) VALUES ('Lima', 1);
         INSERT INTO address (address, district, city_id, phone) VALUES ('1 Calle', 'Centro', 1, '1');
         ALTER TABLE staff DROP CONSTRAINT fk_staff_store;
         INSERT INTO staff (first_name, last_name, address_id, store_id, username) VALUES ('A', 'B', 1, 1, 'ab');
         INSERT INTO store (manager_staff_id, address_id) VALUES (1, 1);
         ALTER TABLE staff ADD CONSTRAINT fk_staff_store FOREIGN KEY (store_id) REFERENCES store (store_id)",
    );
    // Babelfish's GETDATE returns more precision than `datetime` can represent.
    for table in ["country", "city", "address", "staff", "store"] {
        source.run_script(&format!("UPDATE {table} SET last_update = '2006-02-15T04:34:33.003'"));
    }
    create_and_replace(&source);
}

tests![copies_chinook, chinook_round_trips_through_postgres, copies_northwind, copies_sakila_schema];

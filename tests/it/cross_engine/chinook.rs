//! Copies Chinook between every pair of engines, into the target engine's own Chinook schema and into new tables.

use super::{assert_same_rows, count_keys, read_contents, run_vendor_script};
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, engine_tests, get_sample_path},
};

fn install_chinook(engine: Engine, with_rows: bool) -> TestDatabase {
    let db = TestDatabase::new(engine);
    let statements = ["CREATE TABLE", "ALTER TABLE", "CREATE INDEX", "INSERT INTO"];
    let statements = &statements[..if with_rows { 4 } else { 3 }];
    match engine {
        Engine::Postgres => run_vendor_script(&db, "chinook/Chinook_PostgreSql.sql", statements),
        Engine::Mssql => run_vendor_script(&db, "chinook/Chinook_SqlServer.sql", statements),
        Engine::Oracle => run_vendor_script(&db, "chinook/Chinook_Oracle.sql", statements),
        Engine::Sqlite => {
            let file = db.url.trim_start_matches("sqlite:");
            std::fs::write(file, std::fs::read(get_sample_path("chinook/Chinook_Sqlite.sqlite")).unwrap()).unwrap();
            if !with_rows {
                let tables = db.query_rows("SELECT name FROM sqlite_schema WHERE type = 'table'");
                let deletes: String = tables.iter().map(|table| format!("DELETE FROM {table};\n")).collect();
                db.run_script(&format!("PRAGMA foreign_keys = OFF;\n{deletes}"));
            }
        }
    }
    db
}

fn assert_copies(source_engine: Engine, target_engine: Engine) {
    let created = TestDatabase::new(target_engine);
    let existing = install_chinook(target_engine, false);
    let source = install_chinook(source_engine, true);
    let directory = TestDirectory::new();
    let rows = read_contents(&source);
    let schema = existing.dump_schema();
    assert_eq!(rows.values().map(Vec::len).sum::<usize>(), 15_607);
    directory.run_ibb(&["export", &source.url, "bundle"]).assert_success();

    directory.run_ibb(&["import", "bundle", &existing.url, "--verify"]).assert_success();
    assert_same_rows(&rows, &existing);
    assert_eq!(existing.dump_schema(), schema);

    directory.run_ibb(&["import", "bundle", &created.url, "--create"]).assert_success();
    assert_same_rows(&rows, &created);
    assert_eq!(count_keys(&created), (11, 11));
}

fn copies_from_sqlite_to(engine: Engine) {
    assert_copies(Engine::Sqlite, engine);
}

fn copies_from_postgres_to(engine: Engine) {
    assert_copies(Engine::Postgres, engine);
}

fn copies_from_mssql_to(engine: Engine) {
    assert_copies(Engine::Mssql, engine);
}

fn copies_from_oracle_to(engine: Engine) {
    assert_copies(Engine::Oracle, engine);
}

engine_tests![copies_from_sqlite_to, copies_from_postgres_to, copies_from_mssql_to, copies_from_oracle_to];

//! Migrations from Oracle to each engine, and back.

use super::{assert_same_rows, count_keys, read_contents, run_vendor_script};
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, engine_tests, tests},
};

fn hr_schema_round_trips_from_oracle(engine: Engine) {
    let target = TestDatabase::new(engine);
    let oracle = TestDatabase::new(Engine::Oracle);
    let directory = TestDirectory::new();
    let definitions = ["CREATE TABLE", "ALTER TABLE", "CREATE INDEX", "CREATE UNIQUE INDEX", "CREATE SEQUENCE"];
    run_vendor_script(&oracle, "oracle-hr/hr_create.sql", &definitions);
    run_vendor_script(&oracle, "oracle-hr/hr_populate.sql", &["INSERT INTO", "ALTER TABLE"]);
    let rows = read_contents(&oracle);
    let schema = oracle.dump_schema();
    assert_eq!(rows.len(), 7);
    assert_eq!(rows["employees"].len(), 107);

    directory.run_ibb(&["copy", &oracle.url, &target.url, "--create", "--verify"]).assert_success();
    assert_same_rows(&rows, &target);
    assert_eq!(count_keys(&target), (7, 10));

    oracle.run_script("DELETE FROM job_history;\nUPDATE employees SET salary = 1");
    directory.run_ibb(&["copy", &target.url, &oracle.url, "--mode", "replace", "--verify"]).assert_success();
    assert_same_rows(&rows, &oracle);
    assert_eq!(oracle.dump_schema(), schema);
}

fn datetime_rejects_year_1701_unless_clamped() {
    let table = "CREATE TABLE people (id INTEGER PRIMARY KEY, born";
    let target = TestDatabase::with_script(Engine::Mssql, &format!("{table} datetime)"));
    let source = TestDatabase::with_script(Engine::Oracle, &format!("{table} DATE)"));
    let directory = TestDirectory::new();
    source.insert_rows("people", ["7, DATE '1701-10-05'", "8, DATE '1990-01-02'"]);
    target.insert_rows("people", ["1, '2000-01-01'"]);
    let query_birth_dates = || target.query_rows("SELECT id, CONVERT(varchar(10), born, 120) FROM people");
    let copy = ["copy", &source.url, &target.url, "--mode", "replace", "--verify"];

    directory.run_ibb(&copy).assert_failure("lossy_conversion", &["people", "born", "7", "1701-10-05", "clamp_min"]);
    assert_eq!(query_birth_dates(), ["1|2000-01-01"]);

    directory.write("ibb.toml", "[import.tables.people]\ncoerce = { born = { clamp_min = \"1753-01-01\" } }");
    directory.run_ibb(&copy).assert_success();
    assert_eq!(query_birth_dates(), ["7|1753-01-01", "8|1990-01-02"]);
}

engine_tests![hr_schema_round_trips_from_oracle];
tests![datetime_rejects_year_1701_unless_clamped];

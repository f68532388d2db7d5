//! Directories of files that are named after their tables, in every import mode.

use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, tests},
};

fn matches_files_to_tables_in_any_schema() {
    let schema = "CREATE SCHEMA hr;\nCREATE SCHEMA old;\nCREATE TABLE hr.people (id int PRIMARY KEY, name text);
        CREATE TABLE hr.pay (id int REFERENCES hr.people, twice int GENERATED ALWAYS AS (id * 2) STORED, amount int);
        CREATE TABLE old.pay (id int)";
    let db = TestDatabase::with_script(Engine::Postgres, schema);
    let directory = TestDirectory::new();
    directory.write("in/People/part-1.csv", "id,name\n1,Ann\n");
    directory.write("in/People/part-2.csv", "id,name\n2,Bo\n");
    directory.write("in/People/_SUCCESS", "");
    directory.write("in/pay.dat", "1~9~10#\n");
    directory.write("in/readme.txt", "Not data");
    directory.write("in/junk.csv", b"\xff");
    directory.run_ibb(&["import", "in", &db.url]).assert_failure("schema_mismatch", &["several schemas", "pay"]);
    std::fs::rename(directory.join_path("in/pay.dat"), directory.join_path("in/hr.pay.dat")).unwrap();
    directory.write("ibb.toml", "[files.tables.pay]\ndelimiter = '~'\nterminator = '#\\n'");
    directory.run_ibb(&["import", "in", &db.url]).assert_failure("schema_mismatch", &["no table junk"]);
    directory.run_ibb(&["import", "in", &db.url, "--exclude", "junk"]).assert_exit_code(0, &["readme.txt"]);
    assert_eq!(db.read_rows("hr.people"), ["1|Ann", "2|Bo"]);
    assert_eq!(db.read_rows("hr.pay"), ["1|2|10"]);
}

fn job_file_maps_file_columns() {
    let db = TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE t (id INTEGER, born DATE)");
    let directory = TestDirectory::new();
    directory.write("staff.csv", "Nr,Geboren,Foto\n1,25.11.1980,x\n");
    directory.write(
        "ibb.toml",
        "[import.tables.staff]\ninto = 't'\ncolumns = { Nr = 'id', Geboren = 'born' }\nskip_columns = ['Foto']",
    );
    directory.run_ibb(&["import", "staff.csv", &db.url]).assert_success();
    assert_eq!(db.read_rows("t"), ["1|1980-11-25"]);
}

fn rejects_incomplete_export_as_input_directory() {
    let db = TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE t (id INTEGER)");
    let directory = TestDirectory::new();
    directory.run_ibb(&["export", &db.url, "b", "--format", "bcp"]).assert_success();
    std::fs::remove_file(directory.join_path("b/manifest.json")).unwrap();
    directory.run_ibb(&["import", "b", &db.url, "--create"]).assert_failure("invalid_bundle", &["unfinished"]);
}

fn rejects_partitioned_directories() {
    let db = TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE t (id INTEGER, year INTEGER)");
    let directory = TestDirectory::new();
    directory.write("p/t/year=2020/part-0.csv", "id\n1\n");
    directory.write("deep/t/year=2020/month=1/part-0.csv", "id\n1\n");
    directory.write("deep/other.csv", "id\n1\n");
    for arguments in [&["p/t", "--as-table", "t"][..], &["p/t", "--create"], &["p"], &["deep"], &["deep/t"]] {
        directory
            .run_ibb(&[&["import", arguments[0], &db.url], &arguments[1..]].concat())
            .assert_failure("unsupported", &["year=2020", "partitioned"]);
    }
}

fn imports_spark_output_directory_as_one_table() {
    let db = TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE t (id INTEGER)");
    let directory = TestDirectory::new();
    directory.write("out/part-0.csv", "");
    directory.write("out/part-1.csv", "id\n1\n");
    directory
        .run_ibb(&["import", "out", &db.url, "--create"])
        .assert_failure("invalid_file", &["part-0.csv", "--as-table"]);
    directory.run_ibb(&["import", "out", &db.url, "--as-table", "t"]).assert_exit_code(0, &["1 empty file"]);
    assert_eq!(db.read_rows("t"), ["1"]);
}

fn killed_file_import_resumes() {
    let db = TestDatabase::with_script(Engine::Postgres, "CREATE TABLE t (id int, note text)");
    let directory = TestDirectory::new();
    directory.write("t.tsv", (0..9000).map(|id| format!("{id}\t{}\n", "x".repeat(1000))).collect::<String>());
    assert_ne!(directory.run_ibb_with_failpoint("kill:part-loaded", &["import", "t.tsv", &db.url]).exit_code, Some(0));
    directory.run_ibb(&["import", "t.tsv", &db.url, "--resume"]).assert_success();
    assert_eq!(db.query_rows("SELECT count(*), count(DISTINCT id) FROM t"), ["9000|9000"]);
}

tests![
    matches_files_to_tables_in_any_schema,
    job_file_maps_file_columns,
    rejects_incomplete_export_as_input_directory,
    rejects_partitioned_directories,
    imports_spark_output_directory_as_one_table,
    killed_file_import_resumes,
];

//! Public sample files, each verified against a reference that is independent of ibb.

use std::{collections::BTreeMap, fs, path::PathBuf, process::Command};

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::Value;

use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory, build_python_command, get_repository_path, get_sample_path, tests},
};

fn list_sample_files(directory: &str, extension: &str) -> Vec<(String, PathBuf)> {
    let paths = fs::read_dir(get_sample_path(directory)).unwrap().map(|entry| entry.unwrap().path());
    let matching_paths = paths.filter(|path| path.extension().is_some_and(|actual| actual == extension));
    matching_paths.map(|path| (path.file_stem().unwrap().to_str().unwrap().to_owned(), path)).collect()
}

fn csv_spectrum_matches_expected_json() {
    let expected_files = list_sample_files("csv-spectrum/json", "json");
    let db = TestDatabase::new(Engine::Sqlite);
    TestDirectory::new()
        .run_ibb(&["import", get_sample_path("csv-spectrum/csvs").to_str().unwrap(), &db.url, "--create"])
        .assert_success();
    assert_eq!(expected_files.len(), 11);
    for (name, path) in expected_files {
        let rows: Vec<BTreeMap<String, Value>> = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
        let columns = rows[0].keys().map(|column| format!("\"{column}\"")).collect::<Vec<_>>().join(", ");
        let line = |row: &BTreeMap<String, Value>| {
            row.values().map(|value| value.as_str().unwrap()).collect::<Vec<_>>().join("|")
        };
        let mut expected: Vec<_> = rows.iter().map(line).collect();
        expected.sort();
        assert_eq!(db.query_rows(&format!("SELECT {columns} FROM \"{name}\"")), expected, "{name}");
    }
}

fn loads_flat_parquet_testing_files_and_rejects_nested() {
    let samples = list_sample_files("parquet-testing/data", "parquet");
    let db = TestDatabase::new(Engine::Postgres);
    let directory = TestDirectory::new();
    for (name, path) in samples {
        // The library cannot open one of the flat files.
        let reader = SerializedFileReader::new(fs::File::open(&path).unwrap());
        let mut columns = reader.iter().flat_map(|reader| reader.metadata().file_metadata().schema_descr().columns());
        match columns.find(|column| column.max_rep_level() > 0 || column.path().parts().len() > 1) {
            Some(nested) => {
                let output = directory.run_ibb(&["import", path.to_str().unwrap(), &db.url, "--create"]);
                output.assert_failure("unsupported", &["nested", &nested.path().parts()[0]]);
            }
            // Its years exceed the range of Python's `datetime`.
            None if name == "int96_from_spark" => directory.write("spark.parquet", fs::read(path).unwrap()),
            None => directory.write(&format!("flat/{}.parquet", name.replace('.', "_")), fs::read(path).unwrap()),
        }
    }
    directory.run_ibb(&["import", "flat", &db.url, "--create", "--verify"]).assert_success();
    let checker_script = get_repository_path("fixtures/files/verify_parquet.py");
    CommandOutput::from_command(
        build_python_command().arg(checker_script).arg(&db.url).arg(directory.join_path("flat")),
    )
    .assert_exit_code(0, &["46 files agree"]);
    directory.run_ibb(&["import", "spark.parquet", &db.url, "--create"]).assert_success();
    let times = [
        "2024-01-01 01:00:00",
        "2024-01-01 20:34:56.123456",
        "2024-12-30 23:00:00",
        "290000-12-30 23:00:00",
        "9999-12-31 03:00:00",
        "NULL",
    ];
    assert_eq!(db.read_rows("spark"), times);
}

/// Translates a T-SQL column definition to a name and a PostgreSQL type. Returns `None` for any other line.
fn parse_postgres_column(line: &str) -> Option<(&str, &'static str)> {
    let (name, remaining) = line.trim().strip_prefix('[')?.split_once(']')?;
    let column_type = remaining.trim().trim_start_matches('[').split([']', ' ', '(', ',']).next()?.to_lowercase();
    Some((
        name,
        match column_type.as_str() {
            "as" => "int GENERATED ALWAYS AS (0) STORED",
            "int" | "smallint" | "tinyint" => "int",
            "bit" | "flag" | "namestyle" => "boolean",
            "money" | "smallmoney" | "decimal" | "numeric" => "numeric(38,4)",
            "datetime" => "timestamp",
            "date" => "date",
            "time" => "time",
            "uniqueidentifier" => "uuid",
            "varbinary" | "hierarchyid" | "geography" => "bytea",
            _ => "text",
        },
    ))
}

/// Splits each file with the terminators of the sample's `BULK INSERT`, and has the server parse the fields into a
/// reference table.
fn loads_adventureworks_without_options() {
    let script = fs::read_to_string(get_sample_path("adventureworks/instawdb.sql")).unwrap();
    let db = TestDatabase::with_script(Engine::Postgres, "CREATE SCHEMA aw");
    let directory = TestDirectory::new();
    let samples = list_sample_files("adventureworks", "csv");
    let mut load_script = String::new();
    let mut differences = Vec::new();
    for (table_index, (name, path)) in samples.iter().enumerate() {
        let find_statement = |statement: &str| {
            let mut statements = script.split(statement).skip(1);
            statements
                .find(|remaining| remaining.split(['(', ' ']).next().unwrap().ends_with(&format!(".[{name}]")))
                .unwrap_or_default()
        };
        let columns: Vec<_> = find_statement("CREATE TABLE ")
            .split("\nGO")
            .next()
            .unwrap()
            .lines()
            .skip(1)
            .filter_map(parse_postgres_column)
            .collect();
        let declared: Vec<_> =
            columns.iter().map(|(column, column_type)| format!("\"{column}\" {column_type}")).collect();
        load_script += &format!(
            "CREATE TABLE aw.\"{name}\" ({0});\nCREATE TABLE reference{table_index} ({0});\n",
            declared.join(", ")
        );
        load_script += &format!("COPY reference{table_index} FROM STDIN CSV;\n");
        let has_custom_terminators = find_statement("BULK INSERT ").split(");").next().unwrap().contains("'+|'");
        let content = fs::read_to_string(path).unwrap().replace("&|\r\n", "&|\n");
        let mut remaining = content.as_str();
        let (field_terminator, row_terminator) = if has_custom_terminators { ("+|", "&|\n") } else { ("\t", "\n") };
        while !remaining.is_empty() {
            let mut fields = Vec::new();
            for (column_index, (_, column_type)) in columns.iter().enumerate() {
                let text;
                (text, remaining) = remaining
                    .split_once(if column_index + 1 < columns.len() { field_terminator } else { row_terminator })
                    .unwrap();
                let prefix = if *column_type == "bytea" { "\\x" } else { "" };
                let quoted = format!("\"{prefix}{}\"", text.trim_matches('\0').replace('"', "\"\""));
                if !column_type.contains("GENERATED") {
                    fields.push(if text.is_empty() { String::new() } else { quoted });
                }
            }
            load_script += &(fields.join(",") + "\n");
        }
        load_script += "\\.\n";
        let imported_table = format!("TABLE aw.\"{name}\"");
        let reference_table = format!("TABLE reference{table_index}");
        differences.push(format!(
            "SELECT '{name}' FROM (({imported_table} EXCEPT ALL {reference_table}) UNION ALL ({reference_table} EXCEPT ALL {imported_table})) AS rows"
        ));
    }
    directory.write("reference.sql", load_script);
    CommandOutput::from_command(
        Command::new("psql")
            .args([&db.url, "-Xq", "-v", "ON_ERROR_STOP=1", "-f"])
            .arg(directory.join_path("reference.sql")),
    )
    .assert_success();
    directory.run_ibb(&["import", get_sample_path("adventureworks").to_str().unwrap(), &db.url]).assert_success();
    assert_eq!(samples.len(), 59);
    assert_eq!(db.query_rows(&differences.join(" UNION ")), [""; 0]);
    assert_eq!(db.query_rows("SELECT count(*) FROM aw.\"Address\""), ["19614"]);
}

tests![
    csv_spectrum_matches_expected_json,
    loads_flat_parquet_testing_files_and_rejects_nested,
    loads_adventureworks_without_options,
];

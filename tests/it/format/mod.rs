//! Verifies `docs/format.md` with independent readers: Python, pyarrow, DuckDB and Spark.

pub mod samples;
mod spark;

use ibb::testing::{
    batch::Batch,
    bundle::PartFormat,
    schema::{Column, LogicalType},
    transform::RowHasher,
};
use samples::{SAMPLES, parse_value, write_bundle};
use serde_json::json;

use crate::support::{CommandOutput, TestDirectory, build_python_command, get_repository_path, tests};

fn hash_test_vectors_match_in_rust_and_python() {
    let page = std::fs::read_to_string(get_repository_path("docs/format.md")).unwrap();
    let table = page
        .split_once("### Test vectors")
        .unwrap()
        .1
        .lines()
        .take_while(|line| !line.starts_with('#'))
        .filter(|line| line.starts_with("| `"));
    let fields = |line: &str| line.split('|').map(|cell| cell.replace('`', "").trim().to_owned()).collect::<Vec<_>>();
    let vectors: Vec<_> = table.map(fields).collect();
    assert!(vectors.len() > 15);
    let rows: Vec<Vec<_>> =
        vectors.iter().map(|fields| fields[1].split(", ").map(|literal| literal.replace('"', "")).collect()).collect();
    for (row, fields) in rows.iter().zip(&vectors) {
        let (values, columns): (Vec<_>, Vec<_>) =
            row.iter().map(|literal| (parse_value(literal), Column::new("c", LogicalType::Any))).unzip();
        let batch = Batch::from_rows(&columns, [values.iter().map(|value| value.get())]).unwrap();
        assert_eq!(hex::encode(RowHasher::for_all_columns(&columns).hash(&batch)[0]), fields[3], "{row:?}");
    }
    let script = "import json, sys, row_hash
rows = [b''.join(row_hash.encode_value(*value.partition(' ')[::2]) for value in row) for row in json.loads(sys.argv[1])]
print(json.dumps([[row.hex(), row_hash.hash_row(row).hex()] for row in rows]))";
    let output = CommandOutput::from_command(
        build_python_command()
            .args(["-B", "-c", script, &json!(rows).to_string()])
            .current_dir(get_repository_path("docs")),
    );
    let expected: Vec<_> = vectors.iter().map(|fields| [fields[2].replace(' ', ""), fields[3].clone()]).collect();
    assert_eq!(output.assert_success().parse_json(), json!(expected));
}

fn python_reference_reproduces_digests_from_pyarrow() {
    let directory = TestDirectory::new();
    let manifest = write_bundle(&directory, PartFormat::Parquet);
    directory.run_ibb(&["verify", "bundle"]).assert_success();
    let output = CommandOutput::from_command(
        build_python_command().arg(get_repository_path("docs/row_hash.py")).arg(directory.join_path("bundle")),
    );
    let lines =
        manifest.tables.iter().map(|entry| format!("{} {} {}", entry.table.name, entry.row_count, entry.digest));
    assert_eq!(output.assert_success().stdout.lines().collect::<Vec<_>>(), lines.collect::<Vec<_>>());
}

fn duckdb_reads_expected_types_and_values() {
    let directory = TestDirectory::new();
    let part =
        directory.join_path("bundle").join(&write_bundle(&directory, PartFormat::Parquet).tables[0].parts[0].path);
    let script = r#"import duckdb, json, sys
duckdb.sql("SET autoinstall_known_extensions = false; SET TimeZone = 'UTC'")
part = duckdb.read_parquet(sys.argv[1]).select("COLUMNS('^c[0-9]+$')")
values = part.select("coalesce(COLUMNS(*)::VARCHAR, 'NULL')").fetchall()
print(json.dumps({"types": " ".join(map(str, part.types)), "columns": list(zip(*values))}))"#;
    let result = CommandOutput::from_command(build_python_command().args(["-c", script]).arg(part))
        .assert_success()
        .parse_json();
    let types = "BOOLEAN SMALLINT SMALLINT INTEGER BIGINT DECIMAL(9,2) DECIMAL(18,4) DECIMAL(38,10) VARCHAR FLOAT DOUBLE \
        VARCHAR VARCHAR BLOB DATE TIME TIMESTAMP TIMESTAMP WITH TIME ZONE TIMESTAMP WITH TIME ZONE VARCHAR VARCHAR VARCHAR \
        VARCHAR VARCHAR";
    assert_eq!(result["types"], types);
    for (column_index, (logical, values)) in SAMPLES.iter().enumerate() {
        let expected: Vec<_> = (0..6).map(|row| values.get(row).map_or("NULL", |(_, expected)| expected)).collect();
        assert_eq!(result["columns"][column_index], json!(expected), "{logical}");
    }
}

tests![
    hash_test_vectors_match_in_rust_and_python,
    python_reference_reproduces_digests_from_pyarrow,
    duckdb_reads_expected_types_and_values,
];

//! Every output of `compare` states its scope, and only the owner can read a report.

use serde_json::{Value, json};

use super::export_bundle;
use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory, build_python_command, tests},
};

const TABLES: &str = "CREATE TABLE track (id INTEGER PRIMARY KEY, unit_price INTEGER, lyrics TEXT, title VARCHAR(5));
    CREATE TABLE genre (id INTEGER)";

fn every_output_format_lists_exclusions_and_origins() {
    let source = TestDatabase::with_script(Engine::Sqlite, TABLES);
    let target = TestDatabase::with_script(Engine::Sqlite, TABLES);
    source.insert_rows("track", ["1, 10, 'a', 'x'"]);
    target.insert_rows("track", ["1, 20, 'b', 'x'", "500, 1, 'c', 'y'"]);
    let directory = export_bundle(&source);
    directory.write(
        "ibb.toml",
        "[compare]\nexclude = ['gen*']\n[import.tables.track]\nskip_columns = 'lyrics'\nwhere = 'id != 500'\ncoerce = { title = 'truncate' }",
    );
    let compare = |flags: &[&str]| {
        directory
            .run_ibb(&[&["--quiet", "compare", "bundle", &target.url, "--ignore-column", "unit_*"], flags].concat())
    };
    let text = compare(&["--rows", "rows.csv", "--html", "page.html"]).assert_success().stdout.clone();
    let result = compare(&["--rows", "rows.parquet", "--json"]).assert_success().parse_json();
    let read_metadata =
        "import sys, pyarrow.parquet as p; print(p.read_metadata(sys.argv[1]).metadata[b'ibb.scope'].decode())";
    let metadata = CommandOutput::from_command(
        build_python_command().args(["-c", read_metadata]).arg(directory.join_path("rows.parquet")),
    )
    .assert_success()
    .parse_json();
    assert_eq!(metadata, result["scope"]);
    let kinds: Value = metadata["exclusions"].as_array().unwrap().iter().map(|item| item["kind"].clone()).collect();
    assert_eq!(kinds, json!(["excluded_table", "ignored_column", "skipped_column", "new_row_filter", "coercion"]));

    let manifest = directory.read_manifest("bundle");
    let origin = [&manifest["origin"]["address"], &manifest["created"], &metadata["new_origin"]["address"]];
    let exclusions = ["genre", "unit_price", "lyrics", "id != 500", "truncate"];
    for output in [text, result.to_string(), directory.read("page.html"), directory.read("rows.csv.scope.json")] {
        for expected in origin.iter().map(|value| value.as_str().unwrap()).chain(exclusions) {
            assert!(output.contains(expected), "{expected} is not in:\n{output}");
        }
    }
    let csv = directory.read("rows.csv");
    assert!(exclusions.iter().all(|expected| csv.contains(expected)), "{csv}");
}

fn reports_data_excluded_by_export_rules() {
    let [old, new] = [(); 2].map(|()| TestDatabase::with_script(Engine::Sqlite, TABLES));
    let directory = TestDirectory::new();
    directory
        .run_ibb(&["compare", &old.url, &new.url, "--table", "track"])
        .assert_exit_code(0, &["Excluded tables: genre"]);
    directory.write(
        "ibb.toml",
        "[export]\nexclude = ['genre']\n[export.tables.track]\nskip_columns = 'lyrics'\nwhere = 'id > 7'",
    );
    let expected = ["Excluded tables: genre", "skips: track.lyrics", "Row filters on OLD: track (id > 7)"];
    directory.run_ibb(&["compare", &old.url, &new.url, "--source", "both"]).assert_exit_code(0, &expected);
}

#[cfg(unix)]
fn reports_are_private_even_when_they_replace_a_file() {
    use std::{fs, os::unix::fs::PermissionsExt};

    let directory = export_bundle(&TestDatabase::with_script(Engine::Sqlite, TABLES));
    directory.write("page.html", "");
    fs::set_permissions(directory.join_path("page.html"), PermissionsExt::from_mode(0o644)).unwrap();
    directory.run_ibb(&["compare", "bundle", "bundle", "--rows", "rows.csv", "--html", "page.html"]).assert_success();
    for name in ["page.html", "rows.csv", "rows.csv.scope.json"] {
        assert_eq!(fs::metadata(directory.join_path(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
    }
}

tests![every_output_format_lists_exclusions_and_origins, reports_data_excluded_by_export_rules];
#[cfg(unix)]
tests![reports_are_private_even_when_they_replace_a_file];

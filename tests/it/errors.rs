//! `error_code` and `diagnostics` in `--json`, and the page that lists the codes.

use std::fs;

use heck::ToSnakeCase;
use ibb::testing::error::ErrorKind;
use serde_json::Value;

use crate::{
    conformance::{export_bundle, import_bundle},
    job_file::create_job,
    servers::{
        Engine::{self, Postgres, Sqlite},
        TestDatabase,
    },
    support::{CommandOutput, get_repository_path, tests},
};

const CREATE_TABLE: &str = "CREATE TABLE item (id INTEGER PRIMARY KEY, name VARCHAR(20), note VARCHAR(20))";

fn create_database(engine: Engine) -> TestDatabase {
    let db = TestDatabase::with_script(engine, CREATE_TABLE);
    db.insert_rows("item", ["1, 'a long name', 'a long note'"]);
    db
}

/// Asserts that the command failed with `expected_code`, and returns its JSON document.
#[track_caller]
fn parse_failure(output: &CommandOutput, expected_code: &str) -> Value {
    let json = output.assert_failure(expected_code, &[]).parse_json();
    assert_eq!(json["ok"], false);
    assert_eq!(json["error_code"], expected_code, "{json:#}");
    json
}

fn page_lists_every_code_with_retry_flag() {
    let read_file = |path| fs::read_to_string(get_repository_path(path)).unwrap();
    let page = read_file("docs/errors.md");
    let (_, code_table) = page.split_once("| Code | Retry |").unwrap();
    let rows = code_table.lines().skip(2).take_while(|line| line.starts_with('|'));
    let rows: Vec<Vec<_>> =
        rows.map(|row| row.split('|').map(|cell| cell.trim_matches([' ', '`'])).collect()).collect();

    let items = syn::parse_file(&read_file("src/error/kind.rs")).unwrap().items;
    let variants = items.into_iter().find_map(|item| match item {
        syn::Item::Enum(item) if item.ident == "ErrorKind" => Some(item.variants),
        _ => None,
    });
    let expected_codes: Vec<_> =
        variants.unwrap().iter().map(|variant| variant.ident.to_string().to_snake_case()).collect();
    assert_eq!(rows.iter().map(|cells| cells[1]).collect::<Vec<_>>(), expected_codes);
    for cells in rows {
        let kind: ErrorKind = serde_json::from_value(cells[1].into()).unwrap();
        assert_eq!(cells[2], if kind.is_retryable() { "yes" } else { "no" }, "{kind}");
    }
}

fn diagnostic_has_server_code() {
    // `undefined_column` and `SQLITE_ERROR`.
    for (engine, expected_server_code) in [(Sqlite, "1"), (Postgres, "42703")] {
        let db = create_database(engine);
        let directory = create_job(&db, "[export.tables.item]\nwhere = 'missing_column = 1'");
        let json = directory
            .run_ibb(&["export", "@source", "bundle", "--json"])
            .assert_failure("server_error", &[])
            .parse_json();
        assert_eq!(json["diagnostics"][0]["server_code"], expected_server_code, "{json:#}");
    }
}

fn each_lossy_column_has_diagnostic_with_location_and_hint() {
    let directory = export_bundle(&create_database(Postgres));
    let target = TestDatabase::with_script(Postgres, &CREATE_TABLE.replace("(20)", "(3)"));
    let json = parse_failure(&import_bundle(&directory, &target, "--json"), "lossy_conversion");
    let diagnostics = json["diagnostics"].as_array().unwrap();
    let columns: Vec<_> = diagnostics.iter().map(|diagnostic| &diagnostic["column"]).collect();
    assert_eq!(columns, ["name", "note"], "{json:#}");
    for diagnostic in diagnostics {
        assert_eq!(diagnostic["code"], "lossy_conversion");
        assert_eq!(diagnostic["severity"], "error");
        assert_eq!(diagnostic["table"], "public.item");
        assert!(diagnostic["hint"].as_str().unwrap().contains("coerce"), "{diagnostic:#}");
        assert!(!diagnostic["message"].as_str().unwrap().contains("coerce"), "{diagnostic:#}");
    }
}

fn blocked_import_reports_lock_timeout() {
    for (engine, lock_sql) in [(Sqlite, "BEGIN IMMEDIATE"), (Postgres, "BEGIN; LOCK TABLE item")] {
        let directory = export_bundle(&create_database(engine));
        let target = create_database(engine);
        let mut blocker = target.connect();
        blocker.execute(lock_sql).unwrap();
        parse_failure(
            &import_bundle(&directory, &target, "--mode replace --lock-timeout 100ms --json"),
            "lock_timeout",
        );
    }
}

fn only_failed_target_has_error_fields() {
    let directory = export_bundle(&create_database(Sqlite));
    let empty_target = TestDatabase::with_script(Sqlite, CREATE_TABLE);
    let populated_target = create_database(Sqlite);
    let output = directory.run_ibb(&["import", "bundle", &empty_target.url, &populated_target.url, "--json"]);
    let json = parse_failure(&output, "target_not_empty");
    assert!(json["targets"][0].get("error_code").is_none(), "{json:#}");
    assert_eq!(json["targets"][1]["error_code"], "target_not_empty");
    assert_eq!(json["targets"][1]["diagnostics"], json["diagnostics"]);
    assert_eq!(empty_target.read_rows("item").len(), 1);
}

tests![
    page_lists_every_code_with_retry_flag,
    diagnostic_has_server_code,
    each_lossy_column_has_diagnostic_with_location_and_hint,
    blocked_import_reports_lock_timeout,
    only_failed_target_has_error_fields,
];

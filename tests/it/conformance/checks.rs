//! Preflight checks detect rows that the target would reject, or write them to a reject file where that is allowed.

use super::*;
use crate::support::engine_tests;

/// Customer 3 has a NULL name, customer 4 duplicates customer 2's name, and purchase 5 has a negative total.
fn export_invalid_rows(engine: Engine) -> TestDirectory {
    let source = create_shop(engine, UNCONSTRAINED_SHOP, 1);
    source.insert_rows("customer", ["3, NULL, NULL", "4, 'Bo 1', NULL"]);
    source.insert_rows("purchase", ["5, 1, -1"]);
    export_bundle(&source)
}

fn preflight_reports_every_problem(engine: Engine) {
    let expected_messages = [
        "3 problems",
        "name",
        "NULL",
        "id=3",
        "if_null",
        "customer_by_name",
        "(id=2), (id=4)",
        "purchase_total",
        "id=5",
    ];
    assert_import_rejected(
        &export_invalid_rows(engine),
        &create_shop(engine, SHOP, 50),
        "--mode replace",
        "constraint_violation",
        &expected_messages,
    );
}

fn writes_rejected_rows_up_to_max_rejects(engine: Engine) {
    let directory = export_invalid_rows(engine);
    let target = create_shop(engine, SHOP, 50);
    target.server.require_feature(crate::servers::ServerFeature::CheckedLoads);
    let schema = target.dump_schema();
    import_bundle(&directory, &target, "--mode replace --rejects out.csv")
        .assert_failure("invalid_option", &["--max-rejects"]);
    import_bundle(&directory, &target, "--mode replace --rejects few.csv --max-rejects 2")
        .assert_failure("limit_exceeded", &["--max-rejects 2"]);
    let result = import_bundle(&directory, &target, "--mode replace --rejects out.csv --max-rejects 3 --verify --json")
        .assert_success()
        .parse_json();
    assert_eq!(result["targets"][0]["tables"][0]["rejected"], 2);
    assert_eq!(result["targets"][0]["tables"][0]["rows"], 2);
    assert_eq!(read_contents(&target), read_contents(&create_shop(engine, SHOP, 1)));
    assert_eq!(target.dump_schema(), schema);
    let mut reject_file = csv::Reader::from_path(directory.join_path("out.csv")).unwrap();
    let rows: Vec<_> = reject_file.records().map(|record| record.unwrap()[3].to_lowercase()).collect();
    assert!(
        rows.len() == 3 && (3..=5).all(|id| rows.iter().any(|row| row.contains(&format!("\"id\":\"{id}\"")))),
        "{rows:?}"
    );
}

fn rejects_lossy_value_unless_coerced(engine: Engine) {
    let source = TestDatabase::with_script(
        Engine::Sqlite,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, price NUMERIC(9, 3), name TEXT)",
    );
    source.insert_rows("t", ["1, 1.005, 'abcdef'", "2, 2.25, 'ab'"]);
    let directory = export_bundle(&source);
    let target = TestDatabase::with_script(engine, "CREATE TABLE t (id INTEGER, price NUMERIC(9, 2), name VARCHAR(3))");
    // SQLite's declared types are hints, and it stores both as they are.
    if engine != Engine::Sqlite {
        import_bundle(&directory, &target, "")
            .assert_failure("lossy_conversion", &["t.price", "1.005", "\"round\"", "t.name", "\"truncate\"", "id=1"]);
    }
    directory.write("ibb.toml", "[import.tables.t]\ncoerce = { price = 'round', name = 'truncate' }");
    assert_eq!(
        import_bundle(&directory, &target, "--verify --json").assert_success().parse_json()["targets"][0]["tables"][0]
            ["coerced"],
        2
    );
    assert_eq!(target.read_rows("t"), ["1|1.01|abc", "2|2.25|ab"]);
}

fn rejects_duplicate_keys_caused_by_coercion(engine: Engine) {
    let source = TestDatabase::with_script(
        Engine::Sqlite,
        "CREATE TABLE t (code TEXT PRIMARY KEY);\nINSERT INTO t VALUES ('abc1'), ('abc2'), ('b')",
    );
    let directory = export_bundle(&source);
    let target = TestDatabase::with_script(
        engine,
        "CREATE TABLE t (code VARCHAR(3) PRIMARY KEY);\nINSERT INTO t VALUES ('old')",
    );
    directory.write("ibb.toml", "[import.tables.t]\ncoerce = { code = 'truncate' }");
    import_bundle(&directory, &target, "--mode replace")
        .assert_failure("unique_violation", &["collide", "abc1", "abc2", "2 rows"]);
    assert_eq!(target.read_rows("t"), ["old"]);
}

fn corrupt_part_fails_import_before_any_change(engine: Engine) {
    let directory = export_bundle(&create_shop(Engine::Sqlite, SHOP, 1));
    let target = create_shop(engine, SHOP, 50);
    let part =
        format!("bundle/{}", directory.read_manifest("bundle")["tables"][1]["parts"][0]["path"].as_str().unwrap());
    let mut content = std::fs::read(directory.join_path(&part)).unwrap();
    content[20] ^= 1;
    directory.write(&part, &content);
    assert_import_rejected(&directory, &target, "--mode replace", "invalid_bundle", &["damaged", "line"]);
    directory.write(&part, &content[..30]);
    assert_import_rejected(&directory, &target, "--mode replace", "invalid_bundle", &["truncated"]);
    std::fs::remove_file(directory.join_path(&part)).unwrap();
    assert_import_rejected(&directory, &target, "--mode replace", "invalid_bundle", &["missing"]);
}

engine_tests![
    preflight_reports_every_problem,
    writes_rejected_rows_up_to_max_rejects,
    rejects_lossy_value_unless_coerced,
    rejects_duplicate_keys_caused_by_coercion,
    corrupt_part_fails_import_before_any_change,
];

//! SQL injection through a manifest's names, types and expressions, under `import --create`.

use serde_json::{Value, json};

use super::edit_manifest;
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, engine_tests, skip},
};

const TABLE: &str =
    "CREATE TABLE items (id INTEGER PRIMARY KEY, label VARCHAR(20) DEFAULT 'x', CONSTRAINT positive CHECK (id > 0));
    CREATE INDEX by_label ON items (label)";

/// Exports a bundle from `engine`, and creates a target whose `canary` table must not change.
fn create_bundle_and_target(engine: Engine) -> (TestDirectory, TestDatabase) {
    if engine == Engine::Oracle && std::env::var_os("IBB_TEST_ORACLE_EMULATOR").is_some() {
        skip("SQL injection tests need a real Oracle server's parser");
    }
    let source = TestDatabase::with_script(engine, TABLE);
    let target = TestDatabase::with_script(engine, "CREATE TABLE canary (n INTEGER)");
    let directory = TestDirectory::new();
    source.insert_rows("items", ["1, 'one'"]);
    target.insert_rows("canary", ["7"]);
    directory.run_ibb(&["export", &source.url, "bundle"]).assert_success();
    (directory, target)
}

fn rejects_sql_injection_in_types_and_expressions(engine: Engine) {
    let (directory, target) = create_bundle_and_target(engine);
    let original = directory.read("bundle/manifest.json");
    let injection = "); DELETE FROM canary; --";
    let forgeries: [(&str, &str, Value); 8] = [
        ("/columns/1", "native_type", json!(format!("VARCHAR(20){injection}"))),
        ("/columns/1", "default", json!(format!("'x'{injection}"))),
        ("/columns/1", "default", json!("(SELECT max(n) FROM canary)")),
        ("/columns/1", "default", json!("read_a_file('secrets')")),
        ("/columns/1", "generated", json!({"stored": format!("'x'){injection}")})),
        ("", "checks", json!([{"name": "c", "expression": format!("1 = 1){injection}")}])),
        ("", "checks", json!([{"name": "c", "expression": "read_a_file('secrets') IS NULL"}])),
        ("", "indexes", json!([{"name": "i", "parts": [{"column": "id"}], "filter": "1 = 1; DELETE FROM canary"}])),
    ];
    for (pointer, field, value) in forgeries {
        directory.write("bundle/manifest.json", &original);
        edit_manifest(&directory, |manifest| {
            manifest["tables"][0].pointer_mut(pointer).unwrap()[field] = value.clone()
        });
        let output = directory.run_ibb(&["import", "bundle", &target.url, "--create"]);
        let schema = target.dump_schema().to_lowercase();
        assert_eq!(target.read_rows("canary"), ["7"], "{value}");
        if output.exit_code == Some(0) {
            // Only an expression that calls an unknown function may be omitted, and that must be reported.
            output.assert_exit_code(0, &["read_a_file", "--trust-expressions"]);
            assert!(!schema.contains("read_a_file"), "{schema}");
            target.run_script("DROP TABLE items");
        } else {
            output.assert_failure("untrusted_sql", &["is rejected"]);
            assert!(!schema.contains("items"), "{schema}");
        }
    }
}

fn quotes_identifiers_against_sql_injection(engine: Engine) {
    let (directory, target) = create_bundle_and_target(engine);
    let name = match engine {
        // Oracle cannot escape a double quote in an identifier, and Babelfish cannot escape a bracket.
        Engine::Oracle => "a'];delete from canary--",
        Engine::Mssql if target.query_rows("SELECT @@VERSION")[0].contains("Babelfish") => "a';delete from canary--",
        _ => "a\"'];delete from canary--",
    };
    edit_manifest(&directory, |manifest| {
        let table = &mut manifest["tables"][0];
        table["name"] = json!(name);
        table["columns"][1]["name"] = json!(name);
        table["indexes"] = json!([{"name": format!("i{name}"), "parts": [{"column": name}]}]);
    });
    directory.run_ibb(&["import", "bundle", &target.url, "--create", "--verify"]).assert_success();
    let quoted = format!("\"{}\"", name.replace('"', "\"\""));
    assert_eq!(target.query_rows(&format!("SELECT {quoted} FROM {quoted}")), ["one"]);
    assert_eq!(target.read_rows("canary"), ["7"]);
}

engine_tests![rejects_sql_injection_in_types_and_expressions, quotes_identifiers_against_sql_injection];

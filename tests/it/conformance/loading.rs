//! Successful imports in the `insert` and `replace` modes.

use super::*;
use crate::{servers::ServerFeature, support::engine_tests};

fn selftest_passes_and_leaves_no_objects(engine: Engine) {
    let db = TestDatabase::new(engine);
    let before = db.dump_schema();
    let result = TestDirectory::new().run_ibb(&["selftest", &db.url, "--json"]).assert_success().parse_json();
    let passed = result["items"].as_array().unwrap().iter().filter(|item| item["result"] == "pass");
    assert!(passed.count() > 10, "{result:#}");
    assert_eq!(db.dump_schema(), before);
    TestDirectory::new().run_ibb(&["status", &db.url]).assert_exit_code(0, &["imported nothing"]);
}

fn insert_loads_empty_tables_and_rejects_non_empty(engine: Engine) {
    let source = create_shop(engine, SHOP, 1);
    let target = TestDatabase::with_script(engine, SHOP);
    let directory = export_bundle(&source);
    let schema = target.dump_schema();
    let result = import_bundle(&directory, &target, "--verify --json").assert_success().parse_json();
    assert_eq!(
        result["targets"][0]["tables"].as_array().unwrap().iter().map(|table| &table["rows"]).collect::<Vec<_>>(),
        [2, 2, 3]
    );
    assert_eq!(read_contents(&target), read_contents(&source));
    assert_eq!(target.dump_schema(), schema);
    assert_import_rejected(&directory, &target, "", "target_not_empty", &["rows in", "customer", "--mode replace"]);
    directory
        .run_ibb(&["status", &target.url])
        .assert_exit_code(0, &[directory.read_manifest("bundle")["id"].as_str().unwrap(), "7 rows"]);
}

fn resumed_insert_checks_rows_as_well_as_import_record(engine: Engine) {
    let source = create_shop(engine, SHOP, 1);
    let target = TestDatabase::with_script(engine, SHOP);
    let directory = export_bundle(&source);
    import_bundle(&directory, &target, "--resume").assert_success();
    import_bundle(&directory, &target, "--resume").assert_exit_code(0, &["already"]);
    target.run_script("DELETE FROM line;\nDELETE FROM purchase;\nDELETE FROM customer");
    import_bundle(&directory, &target, "--resume").assert_success();
    assert_eq!(read_contents(&target), read_contents(&source));
}

fn replace_loads_new_rows_and_preserves_schema(engine: Engine) {
    let source = create_shop(engine, SHOP, 1);
    let directory = export_bundle(&source);
    for flags in ["", "--constraints keep", "--atomic", "--atomic --constraints keep", "--jobs 1", "--resume"] {
        let target = create_shop(engine, SHOP, 50);
        let schema = target.dump_schema();
        import_bundle(&directory, &target, &format!("--mode replace --verify {flags}")).assert_success();
        assert_eq!(read_contents(&target), read_contents(&source), "{flags}");
        assert_eq!(target.dump_schema(), schema, "{flags}");
    }
}

fn rebuilds_indexes_of_large_table(engine: Engine) {
    let source = create_shop(Engine::Sqlite, SHOP, 1);
    let target = create_shop(engine, SHOP, 50);
    source.run_script("WITH RECURSIVE up (n) AS (SELECT 3 UNION ALL SELECT n + 1 FROM up WHERE n < 10001) INSERT INTO purchase SELECT n, 1, n FROM up");
    let directory = export_bundle(&source);
    let schema = target.dump_schema();
    import_bundle(&directory, &target, "--mode replace").assert_success();
    assert_eq!(target.query_rows("SELECT COUNT(*), SUM(id) FROM purchase"), ["10001|50015001"]);
    assert_eq!(target.dump_schema(), schema);
}

fn creates_tables_with_constraints(engine: Engine) {
    for source_engine in [engine, Engine::Sqlite] {
        let source = create_shop(source_engine, SHOP, 1);
        let target = TestDatabase::new(engine);
        let directory = export_bundle(&source);
        import_bundle(&directory, &target, "").assert_failure("schema_mismatch", &["no table", "--create"]);
        import_bundle(&directory, &target, "--create --verify").assert_success();
        directory.run_ibb(&["export", &target.url, "again"]).assert_success();
        let summarize = |bundle| {
            let count = |table: &serde_json::Value, key: &str| table[key].as_array().map_or(0, Vec::len);
            let tables = directory.read_manifest(bundle)["tables"].as_array().unwrap().clone();
            let summarize = |table| {
                (["indexes", "foreign_keys", "checks"].map(|key| count(table, key)), table["digest"].to_string())
            };
            tables.iter().map(summarize).collect::<std::collections::BTreeSet<_>>()
        };
        assert_eq!(summarize("again"), summarize("bundle"));
        if source_engine == engine {
            assert_eq!(read_contents(&target), read_contents(&source));
        }
    }
}

fn maps_columns_by_name(engine: Engine) {
    let source =
        TestDatabase::with_script(engine, "CREATE TABLE t (a INTEGER, b VARCHAR(5));\nINSERT INTO t VALUES (1, 'x')");
    let target =
        TestDatabase::with_script(engine, "CREATE TABLE t (B VARCHAR(9), extra INTEGER DEFAULT 7, A NUMERIC(12))");
    import_bundle(&export_bundle(&source), &target, "--verify").assert_success();
    assert_eq!(target.read_rows("t"), ["x|7|1"]);
    let narrow = TestDatabase::with_script(engine, "CREATE TABLE t (a INTEGER, needed INTEGER NOT NULL)");
    import_bundle(&export_bundle(&source), &narrow, "")
        .assert_failure("schema_mismatch", &["2 problems", "no column b", "needed needs a value"]);
}

fn reseeds_identity_from_source(engine: Engine) {
    let [source, target] = [4, 9].map(|rows| {
        let db = TestDatabase::with_script(engine, "CREATE TABLE t (id {identity}, n INTEGER)");
        db.server.require_feature(ServerFeature::Identity);
        db.insert_rows("t (n)", vec!["0"; rows]);
        db
    });
    source.run_script("DELETE FROM t WHERE id > 2");
    let directory = export_bundle(&source);
    let empty_target = TestDatabase::new(engine);
    for (db, flags) in [(&target, "--mode replace"), (&empty_target, "--create")] {
        import_bundle(&directory, db, flags).assert_success();
        db.insert_rows("t (n)", ["1"]);
        assert_eq!(db.read_rows("t"), ["1|0", "2|0", "5|1"]);
    }
}

fn triggers_fire_only_on_request_and_are_restored(engine: Engine) {
    let source = TestDatabase::with_script(engine, "CREATE TABLE t (n INTEGER);\nINSERT INTO t VALUES (1)");
    let target = TestDatabase::with_script(engine, "CREATE TABLE t (n INTEGER);\nCREATE TABLE audit_log (n INTEGER)");
    target.server.require_feature(ServerFeature::Triggers);
    target.connect().execute_all(&target.server.build_audit_trigger_sql("t")).unwrap();
    let directory = export_bundle(&source);
    let schema = target.dump_schema();
    for (flags, audit_row_count) in [("", 0), ("--constraints keep", 0), ("--triggers fire", 1)] {
        if audit_row_count == 1 {
            target.server.require_feature(ServerFeature::CheckedLoads);
        }
        import_bundle(&directory, &target, &format!("--mode replace {flags}")).assert_success();
        assert_eq!(target.read_rows("audit_log").len(), audit_row_count, "{flags}");
        assert_eq!(target.dump_schema(), schema, "{flags}");
    }
    target.insert_rows("t", ["2"]);
    assert_eq!(target.read_rows("audit_log").len(), 2);
}

fn filtered_replace_preserves_other_rows(engine: Engine) {
    let table = "CREATE TABLE t (id INTEGER PRIMARY KEY, region INTEGER)";
    let source = TestDatabase::with_script(engine, table);
    let target = TestDatabase::with_script(engine, table);
    source.insert_rows("t", ["1, 1", "2, 1"]);
    target.insert_rows("t", ["3, 1", "4, 2", "5, NULL"]);
    let directory = export_bundle(&source);
    directory.write("ibb.toml", "[import.tables.t]\nwhere = 'region = 2'");
    import_bundle(&directory, &target, "--mode replace")
        .assert_failure("constraint_violation", &["outside its `where`", "2 rows"]);
    directory.write("ibb.toml", "[import.tables.t]\nwhere = 'region = 1'");
    import_bundle(&directory, &target, "--mode replace --verify").assert_success();
    assert_eq!(target.read_rows("t"), ["1|1", "2|1", "4|2", "5|NULL"]);
}

fn import_into_origin_requires_allow_origin(engine: Engine) {
    let source = create_shop(engine, SHOP, 1);
    let directory = export_bundle(&source);
    assert_import_rejected(&directory, &source, "--mode replace", "protected_target", &["--allow-origin"]);
    import_bundle(&directory, &source, "--mode replace --allow-origin --verify").assert_success();
}

fn dry_run_does_not_modify_target(engine: Engine) {
    let directory = export_bundle(&create_shop(engine, SHOP, 1));
    let target = create_shop(engine, SHOP, 50);
    let before = (read_contents(&target), target.dump_schema());
    import_bundle(&directory, &target, "--mode replace --dry-run").assert_exit_code(0, &["purchase"]);
    assert_eq!((read_contents(&target), target.dump_schema()), before);
    directory.run_ibb(&["status", &target.url]).assert_exit_code(0, &["imported nothing"]);
}

engine_tests![
    resumed_insert_checks_rows_as_well_as_import_record,
    selftest_passes_and_leaves_no_objects,
    insert_loads_empty_tables_and_rejects_non_empty,
    replace_loads_new_rows_and_preserves_schema,
    rebuilds_indexes_of_large_table,
    creates_tables_with_constraints,
    maps_columns_by_name,
    reseeds_identity_from_source,
    triggers_fire_only_on_request_and_are_restored,
    filtered_replace_preserves_other_rows,
    import_into_origin_requires_allow_origin,
    dry_run_does_not_modify_target,
];

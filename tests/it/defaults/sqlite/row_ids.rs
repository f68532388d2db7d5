//! An export and an import preserve implicit row ids, or report that they do not.

use crate::{
    conformance::{export_bundle, import_bundle},
    servers::{
        Engine::{self, Sqlite},
        TestDatabase,
    },
    support::{TestDirectory, engine_tests, get_repository_path, tests},
};

const TABLES: &str = "CREATE TABLE keyed (code VARCHAR(9) PRIMARY KEY, size INTEGER);
    CREATE TABLE keyless (note VARCHAR(9));\n";
const ROWS: &str = "INSERT INTO keyed (rowid, code, size) VALUES (-4, 'z', 1), (2, 'm', 2), (9, 'a', 3);
    INSERT INTO keyless (rowid, note) VALUES (3, 'same'), (7, 'same'), (8, NULL)";
const FULL_TEXT_INDEX: &str = "CREATE VIRTUAL TABLE search USING fts5 (body);\n";
/// Exchanges two row ids, moves one of two equal rows, and reuses the row id of a deleted row.
const CHANGES: &str = "UPDATE keyed SET rowid = 100 WHERE code = 'z';
    UPDATE keyed SET rowid = -4 WHERE code = 'm';
    UPDATE keyed SET rowid = 2 WHERE code = 'z';
    DELETE FROM keyed WHERE code = 'a';
    INSERT INTO keyed (rowid, code, size) VALUES (9, 'b', 4), (50, 'c', 5);
    UPDATE keyless SET rowid = 20 WHERE rowid = 3;
    INSERT INTO keyless (rowid, note) VALUES (3, 'new')";

fn create_source() -> TestDatabase {
    TestDatabase::with_script(Sqlite, &format!("{TABLES}{ROWS}"))
}

fn read_rows(db: &TestDatabase) -> [Vec<String>; 2] {
    ["keyed", "keyless"].map(|table| db.query_rows(&format!("SELECT rowid, * FROM {table}")))
}

fn list_bundle_columns(directory: &TestDirectory) -> Vec<String> {
    let manifest = directory.read_manifest("bundle");
    let columns = manifest["tables"].as_array().unwrap().iter().flat_map(|table| table["columns"].as_array().unwrap());
    columns.map(|column| column["name"].as_str().unwrap().to_owned()).collect()
}

fn create_and_replace_keep_sparse_row_ids_in_every_format() {
    let source = create_source();
    for format in ["parquet", "csv", "bcp"] {
        let directory = TestDirectory::new();
        directory.run_ibb(&["export", &source.url, "bundle", "--format", format]).assert_success();
        let target = TestDatabase::new(Sqlite);
        for flags in ["--create --verify", "--mode replace --verify"] {
            assert!(!import_bundle(&directory, &target, flags).assert_success().stdout.contains("row ids"));
            assert_eq!(read_rows(&target), read_rows(&source), "{format} {flags}");
            assert_eq!(target.dump_schema(), source.dump_schema());
        }
        directory.run_ibb(&["compare", "bundle", &target.url]).assert_success();
    }
}

fn sequential_row_ids_need_no_column_even_with_covering_index() {
    let source = TestDatabase::with_script(
        Sqlite,
        "CREATE TABLE t (code TEXT PRIMARY KEY, padding TEXT);
         CREATE TABLE aliased (id INTEGER PRIMARY KEY);
         CREATE TABLE clustered (name TEXT PRIMARY KEY) WITHOUT ROWID;
         INSERT INTO aliased VALUES (5);
         WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 500)
         INSERT INTO t SELECT 'c' || (i * 7919 % 1000), 'x' FROM n",
    );
    for segment_count in [1, 4] {
        let directory = TestDirectory::new();
        directory.write("ibb.toml", format!("[export.tables.t]\nskip_columns = 'padding'\nsegments = {segment_count}"));
        directory.run_ibb(&["export", &source.url, "bundle", "--config", "ibb.toml"]).assert_success();
        assert_eq!(list_bundle_columns(&directory), ["id", "name", "code"]);
        let target = TestDatabase::new(Sqlite);
        import_bundle(&directory, &target, "--create").assert_success();
        assert_eq!(target.query_rows("SELECT rowid, code FROM t"), source.query_rows("SELECT rowid, code FROM t"));
    }
}

fn filtered_and_extended_exports_keep_row_ids() {
    let source =
        TestDatabase::with_script(Sqlite, "CREATE TABLE t (n INTEGER);\nINSERT INTO t VALUES (10), (20), (30)");
    for rules in ["where = 'n > 10'", "where = 'n > 10'\nadd_columns = { twice = 'n * 2' }"] {
        let directory = TestDirectory::new();
        directory.write("ibb.toml", format!("[export.tables.t]\n{rules}"));
        directory.run_ibb(&["export", &source.url, "bundle", "--config", "ibb.toml"]).assert_success();
        let target = TestDatabase::new(Sqlite);
        import_bundle(&directory, &target, "--create").assert_success();
        assert_eq!(target.query_rows("SELECT rowid, n FROM t"), ["2|20", "3|30"], "{rules}");
    }
}

fn columns_named_like_a_row_id_stay_ordinary() {
    let source = TestDatabase::with_script(
        Sqlite,
        "CREATE TABLE t (_rowid_ TEXT, row_id TEXT);\nINSERT INTO t (oid, _rowid_, row_id) VALUES (7, 'a', 'b')",
    );
    let target = TestDatabase::new(Sqlite);
    import_bundle(&export_bundle(&source), &target, "--create --verify").assert_success();
    assert_eq!(target.query_rows("SELECT oid, * FROM t"), ["7|a|b"]);
}

fn sync_restores_row_ids() {
    let source = create_source();
    let target = create_source();
    source.run_script(CHANGES);
    let directory = export_bundle(&source);
    import_bundle(&directory, &target, "--mode sync --verify").assert_success();
    assert_eq!(read_rows(&target), read_rows(&source));
    import_bundle(&directory, &target, "--mode sync").assert_exit_code(0, &["changed 0 rows"]);
}

fn delta_tracks_referenced_row_ids() {
    let source = TestDatabase::with_script(Sqlite, &format!("{FULL_TEXT_INDEX}{TABLES}{ROWS}"));
    let directory = export_bundle(&source);
    let targets = [TestDatabase::new(Sqlite), TestDatabase::new(Engine::Postgres)];
    for target in &targets {
        import_bundle(&directory, target, "--create").assert_success();
    }
    source.run_script(CHANGES);
    directory.run_ibb(&["delta", "bundle", &source.url, "changes"]).assert_success();
    for target in &targets {
        directory.run_ibb(&["import", "changes", &target.url, "--verify"]).assert_success();
        assert_eq!(target.read_rows("keyed"), source.read_rows("keyed"));
        assert_eq!(target.read_rows("keyless"), source.read_rows("keyless"));
    }
    assert_eq!(read_rows(&targets[0]), read_rows(&source));
}

fn delta_of_only_row_ids_is_idempotent() {
    let source = TestDatabase::with_script(Sqlite, &format!("{FULL_TEXT_INDEX}{TABLES}{ROWS}"));
    let directory = export_bundle(&source);
    let target = TestDatabase::new(Sqlite);
    import_bundle(&directory, &target, "--create").assert_success();
    source.run_script("UPDATE keyed SET rowid = 100 WHERE code = 'z';\nUPDATE keyless SET rowid = 20 WHERE rowid = 3");
    directory.run_ibb(&["delta", "bundle", &source.url, "changes"]).assert_success();
    for _ in 0..2 {
        directory.run_ibb(&["import", "changes", &target.url]).assert_success();
        assert_eq!(read_rows(&target), read_rows(&source));
    }
}

fn imports_report_reassigned_row_ids() {
    let source = create_source();
    let directory = export_bundle(&source);
    let target =
        TestDatabase::with_script(Sqlite, &format!("{TABLES}INSERT INTO keyed (rowid, code) VALUES (2, 'own')"));
    import_bundle(&directory, &target, "--mode append").assert_exit_code(0, &["row ids of keyed are not kept"]);
    assert_eq!(target.query_rows("SELECT count(*) FROM keyed"), ["4"]);

    let target = create_source();
    source.run_script(CHANGES);
    directory.run_ibb(&["delta", "bundle", &source.url, "changes"]).assert_success();
    directory.run_ibb(&["import", "changes", &target.url]).assert_exit_code(0, &["row ids of keyed are not kept"]);
    assert_eq!(target.read_rows("keyed"), source.read_rows("keyed"));
}

fn masked_table_exports_no_row_ids() {
    let directory = TestDirectory::new();
    directory.write("ibb.toml", "[export]\non_new = 'include'\n[export.tables.keyed]\nmask = { size = 'null' }");
    directory
        .run_ibb(&["export", &create_source().url, "bundle", "--config", "ibb.toml", "--table", "keyed"])
        .assert_success();
    assert_eq!(list_bundle_columns(&directory), ["code", "size"]);
    import_bundle(&directory, &TestDatabase::new(Sqlite), "--create")
        .assert_exit_code(0, &["row ids of keyed are not kept"]);
}

fn row_ids_add_no_column_and_no_difference(engine: Engine) {
    let source = create_source();
    let directory = export_bundle(&source);
    let target = TestDatabase::new(engine);
    import_bundle(&directory, &target, "--create --verify").assert_success();
    assert_eq!(target.read_rows("keyed"), source.read_rows("keyed"));
    directory.run_ibb(&["compare", &source.url, &target.url]).assert_success();
    import_bundle(&directory, &target, "--mode sync").assert_exit_code(0, &["changed 0 rows"]);
}

fn history_ignores_row_ids() {
    let source = create_source();
    let target = TestDatabase::new(Sqlite);
    let directory = TestDirectory::new();
    let run_history = |as_of| {
        let flags = ["--mode", "history", "--create", "--table", "keyed", "--as-of", as_of];
        directory.run_ibb(&[&["copy", &source.url, &target.url], &flags[..]].concat()).assert_success();
    };
    run_history("2027-01-01");
    source.run_script("UPDATE keyed SET rowid = rowid + 100");
    run_history("2027-01-02");
    assert_eq!(target.query_rows("SELECT code FROM keyed"), ["a", "m", "z"]);
}

fn bundle_fixture_keeps_row_ids_and_statistics() {
    let script = std::fs::read_to_string(get_repository_path("fixtures/bundles/row-ids.sql")).unwrap();
    let expected = TestDatabase::with_script(Sqlite, &script);
    let bundle = get_repository_path("fixtures/bundles/format-1/row-ids").display().to_string();
    let directory = TestDirectory::new();
    let target = TestDatabase::new(Sqlite);
    directory.run_ibb(&["import", &bundle, &target.url, "--create", "--verify"]).assert_success();
    for table in ["sequential", "sparse", "referenced"] {
        let select = format!("SELECT rowid, * FROM {table}");
        assert_eq!(target.query_rows(&select), expected.query_rows(&select));
    }
    let types = ["\"epoch\" bigint", "\"mixed\" text", "\"day\" timestamp"];
    directory.run_ibb(&["schema", &bundle, "--dialect", "postgres"]).assert_exit_code(0, &types);
}

tests![
    create_and_replace_keep_sparse_row_ids_in_every_format,
    sequential_row_ids_need_no_column_even_with_covering_index,
    filtered_and_extended_exports_keep_row_ids,
    columns_named_like_a_row_id_stay_ordinary,
    sync_restores_row_ids,
    delta_tracks_referenced_row_ids,
    delta_of_only_row_ids_is_idempotent,
    imports_report_reassigned_row_ids,
    masked_table_exports_no_row_ids,
    history_ignores_row_ids,
    bundle_fixture_keeps_row_ids_and_statistics,
];
engine_tests![row_ids_add_no_column_and_no_difference];

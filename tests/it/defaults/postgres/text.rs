//! Text that is not UTF-8, and very large values.

use super::run_copy;
use crate::{
    conformance::{export_bundle, import_bundle},
    servers::{Engine::Postgres, TestDatabase, connect},
    support::{TestDirectory, require_env, tests},
};

const MENU_TABLE: &str = r#"CREATE TABLE menu (name varchar(4) PRIMARY KEY, padded char(6), document jsonb,
        note text DEFAULT E'th\351' CHECK (note <> E'\377'));
    CREATE TABLE lists (id int PRIMARY KEY, names text[], document json);
    INSERT INTO menu VALUES (E'caf\351', E'\351t\351', E'{"a": "\351"}', DEFAULT), ('tea', NULL, NULL, E'\303\251');
    INSERT INTO lists VALUES (1, ARRAY[E'\351\t\\'], E'["\351"]')"#;

fn create_sql_ascii_database() -> TestDatabase {
    let db = TestDatabase::new(Postgres);
    let name = db.query_rows("SELECT current_database()").remove(0);
    let mut admin = connect(&require_env("IBB_TEST_POSTGRES_URL"));
    admin.execute(&format!("DROP DATABASE {name} WITH (FORCE)")).unwrap();
    admin.execute(&format!("CREATE DATABASE {name} ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0")).unwrap();
    db
}

fn read_bytes(db: &TestDatabase) -> [Vec<String>; 2] {
    ["menu", "lists"].map(|table| db.query_rows(&format!("SELECT convert_to(t::text, 'SQL_ASCII') FROM {table} t")))
}

fn copy_compare_and_sync_preserve_sql_ascii_bytes() {
    let source = create_sql_ascii_database();
    source.run_script(MENU_TABLE);
    let target = create_sql_ascii_database();
    run_copy(&source.url, &target.url, "--create --verify").assert_success();
    assert_eq!(read_bytes(&target), read_bytes(&source));
    let compare = || TestDirectory::new().run_ibb(&["compare", &source.url, &target.url]);
    compare().assert_success();

    source
        .run_script(r"UPDATE menu SET padded = E'\350t\350' WHERE name <> 'tea'; INSERT INTO menu VALUES (E'caf\350')");
    compare().assert_exit_code(1, &[]);
    run_copy(&source.url, &target.url, "--mode sync").assert_success();
    assert_eq!(read_bytes(&target), read_bytes(&source));
    run_copy(&source.url, &target.url, "--mode replace").assert_success();
    [&source, &target].iter().for_each(|db| db.run_script("INSERT INTO menu VALUES ('new')"));
    assert_eq!(read_bytes(&target), read_bytes(&source));
}

fn utf8_target_rejects_invalid_bytes_before_any_change() {
    let source = create_sql_ascii_database();
    source.run_script(MENU_TABLE);
    let target = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE lists (id int, names text[], document json); INSERT INTO lists VALUES (0)",
    );
    let directory = export_bundle(&source);
    import_bundle(&directory, &target, "--mode replace --table lists")
        .assert_failure("lossy_conversion", &["lists.names", "lists.document", "character set"]);
    assert_eq!(target.read_rows("lists"), ["0|NULL|NULL"]);
}

fn name_that_is_not_utf8_is_reported() {
    let source = create_sql_ascii_database();
    source.run_script(r"DO $$BEGIN EXECUTE E'CREATE TABLE caf\351 (id int)'; END$$");
    TestDirectory::new()
        .run_ibb(&["export", &source.url, "bundle"])
        .assert_failure("unsupported", &[r"caf\xe9", "not valid UTF-8"]);
}

fn large_values_round_trip_in_both_copy_formats() {
    let source = TestDatabase::with_script(
        Postgres,
        r"CREATE TABLE binary_copy AS SELECT id, repeat(E'é\t\\', size) AS body, decode(repeat('00ff', size), 'hex') AS data,
            to_jsonb(repeat('a', size)) AS document FROM (VALUES (1, 2), (2, 1100000), (3, 0), (4, NULL)) v (id, size);
        CREATE TABLE text_copy AS SELECT *, ARRAY[id] AS ids FROM binary_copy",
    );
    let target = TestDatabase::new(Postgres);
    run_copy(&source.url, &target.url, "--create").assert_success();
    for table in ["binary_copy", "text_copy"] {
        let digests = format!("SELECT md5(t::text) FROM {table} t");
        assert_eq!(target.query_rows(&digests), source.query_rows(&digests));
    }
}

tests!(
    copy_compare_and_sync_preserve_sql_ascii_bytes,
    utf8_target_rejects_invalid_bytes_before_any_change,
    name_that_is_not_utf8_is_reported,
    large_values_round_trip_in_both_copy_formats,
);

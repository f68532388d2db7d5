//! `import --mode history` (SCD Type 2).

use ibb::testing::value::{Value, datetime};

use super::{Scenario, get_change_counts};
use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, engine_tests, tests},
};

const TABLE: &str = "CREATE TABLE t (id INTEGER PRIMARY KEY, name VARCHAR(9) NOT NULL UNIQUE)";
const ROWS: &str = "INSERT INTO t VALUES (1, 'a'), (2, 'b'), (3, 'c')";

impl Scenario {
    pub fn import_history(&self, bundle: &str, day: u32) -> CommandOutput {
        self.import_bundle(
            bundle,
            &["--mode", "history", "--create", "--verify", "--as-of", &format!("2026-01-{day:02}")],
        )
    }

    /// Queries `columns` of the row versions that were valid at noon on `day` of January 2026.
    #[track_caller]
    pub fn query_as_of(&self, day: u32, table: &str, columns: &str) -> Vec<String> {
        let dialect = self.target.connect().dialect();
        let noon = datetime::parse(&format!("2026-01-{day:02} 12:00:00"))
            .and_then(|noon| dialect.format_literal(noon))
            .unwrap();
        let [from, to, table] = ["valid_from", "valid_to", table].map(|name| dialect.quote_identifier(name));
        let columns = dialect.quote_list(&Vec::from_iter(columns.split(", ")));
        self.target.query_rows(&format!("SELECT {columns} FROM {table} WHERE {from} <= {noon} AND {noon} < {to}"))
    }
}

fn sets_validity_period_of_row_versions(engine: Engine) {
    let scenario = Scenario::with_target(TestDatabase::new(engine), TABLE);
    let first = scenario.export_bundle(ROWS);
    assert_eq!(get_change_counts(&scenario.import_history(&first, 2), "t"), [3, 0, 0, 0]);
    assert_eq!(get_change_counts(&scenario.import_history(&first, 2), "t"), [0, 0, 0, 3]);
    let second = scenario.export_bundle(
        "DELETE FROM t WHERE id = 2;\nUPDATE t SET name = 'b' WHERE id = 1;\nINSERT INTO t VALUES (4, 'a')",
    );
    scenario.import_history(&second, 2).assert_failure("base_mismatch", &["already", "later --as-of"]);
    assert_eq!(
        get_change_counts(&scenario.import_bundle(&second, &["--mode", "history", "--dry-run"]), "t"),
        [1, 1, 1, 1]
    );
    assert_eq!(get_change_counts(&scenario.import_history(&second, 4), "t"), [1, 1, 1, 1]);
    assert_eq!(get_change_counts(&scenario.import_history(&second, 6), "t"), [0, 0, 0, 3]);
    scenario.import_history(&first, 5).assert_failure("base_mismatch", &["older", "2026-01-06"]);
    assert!(scenario.query_as_of(1, "t", "id").is_empty());
    assert_eq!(scenario.query_as_of(3, "t", "id, name"), ["1|a", "2|b", "3|c"]);
    assert_eq!(scenario.query_as_of(4, "t", "id, name"), ["1|b", "3|c", "4|a"]);
}

fn added_column_does_not_version_every_row(engine: Engine) {
    let scenario = Scenario::with_target(TestDatabase::new(engine), TABLE);
    scenario.import_history(&scenario.export_bundle(ROWS), 1).assert_success();
    let added_column_bundle =
        scenario.export_bundle("ALTER TABLE t ADD score INTEGER DEFAULT 7;\nUPDATE t SET name = 'z' WHERE id = 1");
    scenario
        .import_bundle(&added_column_bundle, &["--mode", "history"])
        .assert_failure("schema_mismatch", &["no column score"]);
    assert_eq!(get_change_counts(&scenario.import_history(&added_column_bundle, 2), "t"), [0, 1, 0, 2]);
    assert_eq!(
        get_change_counts(
            &scenario.import_history(&scenario.export_bundle("UPDATE t SET score = 8 WHERE id = 2"), 3),
            "t"
        ),
        [0, 1, 0, 2]
    );
    assert_eq!(scenario.query_as_of(3, "t", "id, score"), ["1|7", "2|8", "3|7"]);
    assert_eq!(
        get_change_counts(&scenario.import_history(&scenario.export_bundle("ALTER TABLE t DROP score"), 4), "t"),
        [0, 0, 0, 3]
    );
    assert_eq!(get_change_counts(&scenario.import_history(&scenario.export_bundle(""), 5), "t"), [0, 0, 0, 3]);
}

fn defaults_to_export_timestamp_and_bundle_row_hash() {
    let scenario = Scenario::with_target(TestDatabase::new(Engine::Postgres), TABLE);
    let first = scenario.export_bundle("INSERT INTO t VALUES (1, 'a')");
    let second = scenario.export_bundle("UPDATE t SET name = 'b'");
    scenario.import_bundle(&second, &["--mode", "history", "--create", "--into-schema", "hist"]).assert_success();
    scenario
        .import_bundle(&first, &["--mode", "history", "--into-schema", "hist"])
        .assert_failure("base_mismatch", &["older"]);
    let manifest = scenario.directory.read_manifest(&second);
    let created = datetime::parse(manifest["created"].as_str().unwrap())
        .and_then(Value::to_timestamp)
        .map(Value::Timestamp)
        .unwrap();
    let hash = u128::from_str_radix(manifest["tables"][0]["digest"].as_str().unwrap(), 16).unwrap().to_le_bytes();
    let stored = scenario
        .target
        .query_rows(&format!("SELECT valid_from = '{created}', valid_to, encode(row_hash, 'hex') FROM hist.t"));
    assert_eq!(stored, [format!("t|9999-12-31 00:00:00|{}", hex::encode(hash))]);
}

fn supports_custom_column_names_hash_and_length_limit() {
    let source = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE t (id int PRIMARY KEY, name varchar(9), photo bytea);\nINSERT INTO t VALUES (1, 'a', 'x'), (2, 'b', 'y')",
    );
    let scenario = Scenario { source, ..Scenario::with_target(TestDatabase::new(Engine::Sqlite), "") };
    scenario.directory.write(
        "ibb.toml",
        r#"[export.tables."*".add_columns]
        sha = { sql = "md5(concat({columns}))", each = "{column}", separator = ", '|', ", except = ["photo"] }
        [import.history]
        valid_from = "since"
        valid_to = "until"
        row_hash = "sha"
        skip_longer_than = 100"#,
    );
    scenario.import_history(&scenario.export_bundle(""), 1).assert_success();
    assert_eq!(
        get_change_counts(
            &scenario.import_history(&scenario.export_bundle("UPDATE t SET photo = 'z', name = 'a'"), 2),
            "t"
        ),
        [0, 1, 0, 1]
    );
    assert_eq!(
        get_change_counts(
            &scenario.import_history(&scenario.export_bundle("ALTER TABLE t ADD n int DEFAULT 5"), 3),
            "t"
        ),
        [0, 0, 0, 2]
    );
    let current = scenario.target.query_rows("SELECT id, sha FROM t WHERE until > '9999-01-01'");
    assert_eq!(current, scenario.source.query_rows("SELECT id, md5(id || '|a|5') FROM t"));
    assert!(!scenario.target.dump_schema().contains("photo"));
}

fn continues_externally_maintained_history_table() {
    let target = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE t (version serial PRIMARY KEY, id int, name text, valid_from date, valid_to date, row_hash char(32))",
    );
    target.insert_rows(
        "t (id, name, valid_from, valid_to)",
        ["1, 'old', '2025-01-01', '2026-01-05'", "1, 'a', '2026-01-05', '9999-12-31'", "2, 'x', '2025-01-01', NULL"],
    );
    let scenario = Scenario::with_target(target, TABLE);
    let bundle = scenario.export_bundle(ROWS);
    scenario.import_history(&bundle, 4).assert_failure("base_mismatch", &["older"]);
    assert_eq!(get_change_counts(&scenario.import_history(&bundle, 6), "t"), [1, 1, 0, 1]);
    assert_eq!(get_change_counts(&scenario.import_history(&bundle, 7), "t"), [0, 0, 0, 3]);
    assert_eq!(scenario.query_as_of(7, "t", "id, name"), ["1|a", "2|b", "3|c"]);
}

fn rejects_non_history_target_table() {
    let scenario = Scenario::new(Engine::Sqlite, TABLE);
    let bundle = scenario.export_bundle(ROWS);
    let schema = scenario.target.dump_schema();
    scenario.import_history(&bundle, 1).assert_failure("schema_mismatch", &["not a history table"]);
    assert_eq!(scenario.target.dump_schema(), schema);
    scenario.target.run_script("DROP TABLE t");
    scenario
        .import_bundle(&bundle, &["--mode", "history", "--create", "--as-of", "soon"])
        .assert_failure("invalid_option", &["not a time"]);
}

fn strict_table_any_column_preserves_text() {
    let scenario = Scenario::with_target(
        TestDatabase::new(Engine::Sqlite),
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v ANY) STRICT",
    );
    scenario
        .import_bundle(&scenario.export_bundle("INSERT INTO t VALUES (1, '007')"), &["--mode", "history", "--create"])
        .assert_success();
    assert_eq!(scenario.target.query_rows("SELECT v FROM t"), ["007"]);
}

engine_tests![sets_validity_period_of_row_versions, added_column_does_not_version_every_row];
tests![
    defaults_to_export_timestamp_and_bundle_row_hash,
    supports_custom_column_names_hash_and_length_limit,
    continues_externally_maintained_history_table,
    rejects_non_history_target_table,
    strict_table_any_column_preserves_text,
];

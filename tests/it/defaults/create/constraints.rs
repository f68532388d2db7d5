//! A translated check accepts the same rows as the source's, or is listed as omitted.

use super::{export_bundle, import_with_create, is_accepted};
use crate::{
    servers::{Engine, ServerFeature, TestDatabase},
    support::{engine_tests, tests},
};

fn translated_checks_accept_the_same_rows(engine: Engine) {
    let source = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE t (a int, b int, price numeric(8,2), active boolean,
            CONSTRAINT positive_price CHECK (price >= 0),
            CONSTRAINT listed_a CHECK (a IN (-1, 1, 2, 3)),
            CONSTRAINT widened_a CHECK (a::numeric < 2.5),
            CONSTRAINT bounded_sum CHECK (a + b NOT BETWEEN 10 AND 20),
            CONSTRAINT paired_nulls CHECK ((a IS NULL) = (b IS NULL)),
            CONSTRAINT priced_if_active CHECK (NOT active OR price IS NOT NULL))",
    );
    let target = TestDatabase::new(engine);
    let result = import_with_create(&export_bundle(&source), &target, &[]);
    assert!(!result.assert_success().stdout.contains("not created"), "{}", result.stdout);
    let rows = [
        "1, 1, 0, '1'",
        "-1, 5, 0.01, '0'",
        "1, 1, -0.01, '0'",
        "0, 1, 1, '0'",
        "3, 1, 1, '0'",
        "2, 8, 1, '0'",
        "2, 19, 1, '0'",
        "1, NULL, 1, '0'",
        "NULL, NULL, NULL, NULL",
        "1, 1, NULL, '1'",
        "1, 1, NULL, '0'",
    ];
    for row in rows {
        let insert = format!("INSERT INTO t VALUES ({row})");
        assert_eq!(is_accepted(&target, &insert), is_accepted(&source, &insert), "{row}");
    }
    assert_eq!(target.read_rows("t").len(), 5);
}

fn lists_expressions_that_would_change_meaning() {
    let source = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE t (amount numeric(8,2), rate numeric(8,2), a int, b int, code varchar(9), padded char(3),
            rounded numeric(8,2) DEFAULT 1.5::integer, cut text DEFAULT 'abc'::varchar(2),
            CONSTRAINT whole_amount CHECK (amount = amount::integer),
            CONSTRAINT tenths CHECK (amount::numeric(8,1) <> 0),
            CONSTRAINT quotient CHECK (a / b = 1),
            CONSTRAINT decimal_sum CHECK (amount + rate = 0.3),
            CONSTRAINT prefix CHECK (code::varchar(1) = 'a'),
            CONSTRAINT short_literal CHECK (padded = 'a'));
        CREATE UNIQUE INDEX rounded_filter ON t (a) WHERE amount::integer = 0;
        INSERT INTO t VALUES (NULL, NULL, 3, 2, 'ab', 'a')",
    );
    let target = TestDatabase::new(Engine::Sqlite);
    let omitted = [
        "whole_amount",
        "tenths",
        "quotient",
        "decimal_sum",
        "prefix",
        "short_literal",
        "rounded_filter",
        "t.rounded",
        "t.cut",
    ];
    import_with_create(&export_bundle(&source), &target, &["--quiet"]).assert_exit_code(0, &omitted);
    let schema = target.dump_schema();
    assert!(["CHECK", "DEFAULT", "WHERE"].iter().all(|word| !schema.contains(word)), "{schema}");
}

fn translates_text_lists_and_distinguishes_columns_by_case() {
    let source = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE t (\"A\" int, a int CHECK (a > 0), state varchar(9) CHECK (state IN ('new', 'it''s')),
            flag char(1) CHECK (flag IN ('Y', 'N')))",
    );
    let directory = export_bundle(&source);
    directory.write("ibb.toml", "[import.tables.t]\ncolumns = { A = 'upper_a', a = 'lower_a' }");
    let target = TestDatabase::new(Engine::Sqlite);
    import_with_create(&directory, &target, &[]).assert_success();
    let rows = ["0, 1, 'it''s', 'Y'", "1, 0, 'new', 'Y'", "1, 1, 'old', 'Y'", "1, 1, 'new', 'y'"];
    assert_eq!(
        rows.map(|row| is_accepted(&target, &format!("INSERT INTO t VALUES ({row})"))),
        [true, false, false, false]
    );
}

fn loads_rows_that_violate_unvalidated_constraints(engine: Engine) {
    let source = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE parent (id int PRIMARY KEY);
        CREATE TABLE child (id int PRIMARY KEY, parent_id int, amount int);
        INSERT INTO child VALUES (1, 7, -1);
        ALTER TABLE child ADD CONSTRAINT positive_amount CHECK (amount > 0) NOT VALID;
        ALTER TABLE child ADD FOREIGN KEY (parent_id) REFERENCES parent NOT VALID",
    );
    let target = TestDatabase::new(engine);
    target.server.require_feature(ServerFeature::UnvalidatedKeys);
    let result = import_with_create(&export_bundle(&source), &target, &[]);
    let is_listed = result.assert_success().stdout.contains("positive_amount");
    assert_eq!(target.read_rows("child"), ["1|7|-1"]);
    assert_eq!(is_listed, engine == Engine::Sqlite);
    assert_eq!(is_accepted(&target, "INSERT INTO child VALUES (2, NULL, -1)"), is_listed);
}

fn does_not_enforce_a_disabled_check_on_another_engine() {
    let directory = export_bundle(&TestDatabase::with_script(
        Engine::Sqlite,
        "CREATE TABLE t (n INTEGER);\nINSERT INTO t VALUES (-1)",
    ));
    let mut manifest = directory.read_manifest("bundle");
    manifest["tables"][0]["checks"] =
        serde_json::json!([{ "name": "positive_n", "expression": "n > 0", "disabled": true }]);
    directory.write("bundle/manifest.json", manifest.to_string());
    let target = TestDatabase::new(Engine::Postgres);
    import_with_create(&directory, &target, &[]).assert_exit_code(0, &["positive_n", "disabled"]);
    assert_eq!(target.read_rows("t"), ["-1"]);
}

engine_tests![translated_checks_accept_the_same_rows, loads_rows_that_violate_unvalidated_constraints];
tests![
    lists_expressions_that_would_change_meaning,
    translates_text_lists_and_distinguishes_columns_by_case,
    does_not_enforce_a_disabled_check_on_another_engine,
];

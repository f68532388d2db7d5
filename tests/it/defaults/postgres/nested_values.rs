//! Values inside arrays, composites, domains and ranges load exactly or are rejected.

use super::require_version;
use crate::{
    conformance::{export_bundle, import_bundle},
    servers::{Engine::Postgres, TestDatabase},
    support::tests,
};

const TARGET_TYPES: &str = "CREATE DOMAIN cents AS numeric(7, 2); CREATE DOMAIN cents_list AS cents[];
    CREATE TYPE item AS (note text, amounts cents[]); CREATE TYPE \"odd (type)\" AS (first item, day date);
    CREATE TYPE centsrange AS RANGE (subtype = cents); CREATE TABLE row_type (code varchar(2))";

/// A target type, a text that it keeps, and a text that the server would silently change.
const CASES: [(&str, &str, &str); 21] = [
    ("numeric(5,2)[]", "{{1.50,NULL},{NaN,-2.00}}", "{{1.5,2},{3,4.001}}"),
    ("cents[]", "[0:1]={1.25,2.00}", "[0:1]={1,125e-3}"),
    ("cents_list", "{1.25}", "{1.255}"),
    ("item", r#"("1.234,""x""","{1.25,2.00}")"#, r#"("a,""b)","{1,2.005}")"#),
    (r#""odd (type)"[]"#, r#"{"(\"(,{1.25})\",2020-01-01)"}"#, r#"{"(\"(,{1.255})\",2020-01-01)"}"#),
    ("row_type", "(ab)", r#"("ab  ")"#),
    ("centsrange", "[1.25,)", "(,2.125]"),
    ("centsmultirange", "{[1.00,2.00),[3.00,4.00)}", "{[1,2),[3,4.001)}"),
    ("daterange", "[2020-01-01,infinity)", r#"["2020-01-01 10:00:00",)"#),
    ("tsrange", r#"["0044-03-15 10:00:00.5 BC",)"#, r#"["2020-01-01 10:00:00+02",)"#),
    ("timestamp(0)[]", r#"{"2020-01-01 10:00:01",infinity}"#, r#"{"2020-01-01 10:00:01.5"}"#),
    ("time[]", "{10:00:00.123456}", r#"{"2020-01-01 10:00:00"}"#),
    ("timetz(1)", "10:00:00.5+02", "10:00:00.55+02"),
    ("real[]", "{0.1,1e-10,-Infinity,3.4028235e+38}", "{0.123456789}"),
    ("float8[]", "{0.30000000000000004,9.999999999999999e+22,5e-324}", "{9007199254740993}"),
    ("interval day[]", r#"{"1 year 2 mons -3 days",00:00:00}"#, r#"{"1 day 01:00:00"}"#),
    ("interval(0)[]", "{00:00:01}", "{00:00:01.5}"),
    ("money[]", r#"{"$1,000.25"}"#, "{1.255}"),
    ("name[]", "{short}", "{a123456789b123456789c123456789d123456789e123456789f123456789g123456789}"),
    (r#""char""#, "a", "ab"),
    ("jsonb[]", r#"{"{\"a\": 1}"}"#, r#"{"{\"a\": 1, \"a\": 2}"}"#),
];

fn create_source(texts: impl Iterator<Item = &'static str>) -> TestDatabase {
    let columns = texts.enumerate().map(|(index, text)| format!(", '{text}'::text AS c{index}"));
    TestDatabase::with_script(Postgres, &format!("CREATE TABLE t AS SELECT 1 AS id{}", columns.collect::<String>()))
}

fn elements_load_exactly_or_are_rejected() {
    let target = TestDatabase::new(Postgres);
    require_version(&target, 14);
    let columns = CASES.iter().enumerate().map(|(index, (native_type, ..))| format!(", c{index} {native_type}"));
    target.run_script(&format!("{TARGET_TYPES}; CREATE TABLE t (id int PRIMARY KEY{})", columns.collect::<String>()));
    target.run_script(
        "DO 'BEGIN EXECUTE format(''ALTER DATABASE %I SET lc_monetary = \"C\"'', current_database()); END'",
    );
    let exact = create_source(CASES.iter().map(|(_, text, _)| *text));
    import_bundle(&export_bundle(&exact), &target, "").assert_success();
    assert_eq!(target.read_rows("t"), exact.read_rows("t"));

    let inexact = export_bundle(&create_source(CASES.iter().map(|(.., text)| *text)));
    for mode in ["replace", "sync", "append"] {
        let failure = import_bundle(&inexact, &target, &format!("--mode {mode}"));
        for index in 0..CASES.len() {
            failure.assert_failure("lossy_conversion", &[&format!("t.c{index} ("), "rounded or truncated"]);
        }
        assert_eq!(target.read_rows("t"), exact.read_rows("t"));
    }
}

fn type_of_same_name_is_checked_against_its_own_definition() {
    let create_database = |amount_type: &str| {
        let script = format!(
            "CREATE TYPE price AS (amount {amount_type}); CREATE DOMAIN amounts AS {amount_type}[];
             CREATE TABLE t (id int PRIMARY KEY, price price, amounts amounts)"
        );
        TestDatabase::with_script(Postgres, &script)
    };
    let source = create_database("numeric");
    source.run_script("INSERT INTO t VALUES (1, '(1.25)', '{1.25}'), (2, '(1.255)', NULL), (3, NULL, '{1.255}')");
    let directory = export_bundle(&source);
    let target = create_database("numeric(5, 2)");
    for mode in ["replace", "sync", "append"] {
        import_bundle(&directory, &target, &format!("--mode {mode}"))
            .assert_failure("lossy_conversion", &["t.price", "t.amounts", "id=2", "id=3"]);
    }
    assert!(import_bundle(&directory, &target, "--rejects rejects --max-rejects 2").exit_code < Some(2));
    assert_eq!(target.read_rows("t"), ["1|(1.25)|{1.25}"]);
}

fn created_table_is_checked_against_existing_types() {
    let types = "CREATE DOMAIN amount AS NUMBER; CREATE TYPE price AS (value amount)";
    let source = TestDatabase::with_script(Postgres, &types.replace("NUMBER", "numeric"));
    source.run_script("CREATE TABLE t AS SELECT 1.255::amount AS amount, '(1.255)'::price AS price");
    let target = TestDatabase::with_script(Postgres, &types.replace("NUMBER", "numeric(5, 2)"));
    import_bundle(&export_bundle(&source), &target, "--create")
        .assert_failure("lossy_conversion", &["t.amount", "t.price"]);
}

fn multirange_with_custom_name_is_created_and_checked() {
    let source = TestDatabase::new(Postgres);
    require_version(&source, 14);
    source.run_script(
        "CREATE TYPE span AS RANGE (subtype = date, multirange_type_name = schedule);
        CREATE TABLE t AS SELECT '{[2020-01-01,)}'::schedule AS v",
    );
    let target = TestDatabase::new(Postgres);
    import_bundle(&export_bundle(&source), &target, "--create").assert_success();
    let inexact =
        TestDatabase::with_script(Postgres, "CREATE TABLE t AS SELECT '{[\"2020-01-01 10:00\",)}'::text AS v");
    import_bundle(&export_bundle(&inexact), &target, "--mode replace")
        .assert_failure("lossy_conversion", &["t.v", "rounded or truncated"]);
    assert_eq!(target.read_rows("t"), source.read_rows("t"));
}

tests!(
    multirange_with_custom_name_is_created_and_checked,
    elements_load_exactly_or_are_rejected,
    type_of_same_name_is_checked_against_its_own_definition,
    created_table_is_checked_against_existing_types
);

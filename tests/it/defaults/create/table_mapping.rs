//! Two source tables or columns never share one in the target.

use super::{export_bundle, import_with_create};
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, engine_tests, tests},
};

fn create_tables_with_same_name() -> TestDatabase {
    TestDatabase::with_script(
        Engine::Postgres,
        "CREATE SCHEMA archive;
        CREATE TABLE item (id int);
        CREATE TABLE archive.item (id int);
        INSERT INTO item VALUES (1);
        INSERT INTO archive.item VALUES (2)",
    )
}

fn table_of_another_schema_gets_its_own_sqlite_table() {
    let source = create_tables_with_same_name();
    let directory = export_bundle(&source);
    let target = TestDatabase::new(Engine::Sqlite);
    import_with_create(&directory, &target, &["--table", "public.item"]).assert_success();
    let flags = ["--mode", "replace", "--table", "archive.item"];
    for command in [["import", "bundle", &target.url], ["copy", &source.url, &target.url]] {
        directory
            .run_ibb(&[&command[..], &flags].concat())
            .assert_failure("schema_mismatch", &["no table archive.item"]);
    }
    let comparison = directory.run_ibb(&["compare", &source.url, &target.url, "--table", "archive.item"]);
    comparison.assert_exit_code(1, &["Tables only in OLD: archive.item"]);
    import_with_create(&directory, &target, &flags).assert_success();
    assert_eq!([target.read_rows("item"), target.read_rows("archive_item")], [["1"], ["2"]]);
}

fn into_schema_does_not_merge_tables_across_runs() {
    let source = create_tables_with_same_name();
    let directory = export_bundle(&source);
    let target = TestDatabase::new(Engine::Postgres);
    let import = |flags: &[&str]| import_with_create(&directory, &target, &[&["--mode", "replace"], flags].concat());
    let conflict = ["public.item and archive.item would both fill", "--into-schema FROM=TO"];
    import(&["--into-schema", "merged", "--table", "public.item"]).assert_success();
    import(&["--into-schema", "merged", "--table", "archive.item"]).assert_failure("schema_mismatch", &conflict);
    let copy =
        ["copy", &source.url, &target.url, "--mode", "replace", "--into-schema", "merged", "--table", "archive.item"];
    directory.run_ibb(&copy).assert_failure("schema_mismatch", &conflict);
    directory
        .run_ibb(&["compare", "bundle", &target.url, "--into-schema", "merged"])
        .assert_failure("schema_mismatch", &["would both fill merged.item"]);
    directory
        .run_ibb(&["schema", "bundle", "--into-schema", "merged"])
        .assert_failure("schema_mismatch", &["would both fill merged.item"]);
    assert_eq!(target.read_rows("merged.item"), ["1"]);
    import(&["--into-schema", "archive=merged", "--table", "archive.item"]).assert_success();
    assert_eq!(target.read_rows("merged.item"), ["2"]);
}

fn bundle_does_not_name_unexported_schemas() {
    let source = create_tables_with_same_name();
    let directory = TestDirectory::new();
    directory.run_ibb(&["export", &source.url, "bundle", "--table", "public.item"]).assert_success();
    assert_eq!(
        directory.read_manifest("bundle")["similar_tables"],
        serde_json::json!([{ "schema": "*", "name": "item" }])
    );
}

fn into_rule_reserves_its_target_table() {
    let directory = export_bundle(&create_tables_with_same_name());
    directory.write("ibb.toml", "[import.tables.'archive.item']\ninto = 'item'");
    let target = TestDatabase::new(Engine::Sqlite);
    import_with_create(&directory, &target, &["--table", "archive.item"]).assert_success();
    import_with_create(&directory, &target, &["--table", "public.item", "--mode", "replace"])
        .assert_failure("schema_mismatch", &["would both fill item"]);
    assert_eq!(target.read_rows("item"), ["2"]);
}

fn names_that_differ_only_in_case_need_a_rule(engine: Engine) {
    let source = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE item (id int);
        CREATE TABLE \"ITEM\" (n int, \"N\" int);
        INSERT INTO item VALUES (1);
        INSERT INTO \"ITEM\" VALUES (2, 3)",
    );
    let directory = export_bundle(&source);
    let target = TestDatabase::new(engine);
    let result = import_with_create(&directory, &target, &[]);
    if engine == Engine::Postgres {
        result.assert_success();
        assert_eq!(target.read_rows("\"ITEM\""), ["2|3"]);
        return;
    }
    result.assert_failure("schema_mismatch", &["columns n and N would both map to"]);
    let column_rule = "[import.tables.ITEM]\ncolumns = { n = 'N1', N = 'N2' }\n";
    directory.write("ibb.toml", column_rule);
    import_with_create(&directory, &target, &[])
        .assert_failure("schema_mismatch", &["public.item", "would both fill", "`into`"]);
    directory.write("ibb.toml", format!("{column_rule}into = 'UPPER_ITEM'"));
    import_with_create(&directory, &target, &[]).assert_success();
    assert_eq!([target.read_rows("item"), target.read_rows("UPPER_ITEM")], [["1"], ["2|3"]]);
}

fn counts_identifier_length_in_the_unit_of_each_engine() {
    let fitting_name = "é".repeat(128);
    let long_name = "😀".repeat(65);
    let source = TestDatabase::with_script(
        Engine::Sqlite,
        &format!("CREATE TABLE t (\"{fitting_name}\" INTEGER, \"{long_name}\" INTEGER)"),
    );
    source.insert_rows("t", ["1, 2"]);
    let directory = export_bundle(&source);
    let script = directory.run_ibb(&["schema", "bundle", "--dialect", "mssql"]);
    script.assert_exit_code(0, &[&format!("[{fitting_name}]"), &format!("[{}_", "😀".repeat(59))]);
    let target = TestDatabase::new(Engine::Postgres);
    import_with_create(&directory, &target, &[]).assert_success();
    assert_eq!(target.read_rows("t"), ["1|2"]);
    directory.run_ibb(&["compare", "bundle", &target.url]).assert_exit_code(0, &["The same: 1 row"]);
}

fn table_without_columns_is_copied_or_listed(engine: Engine) {
    let source = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE marker ();\nINSERT INTO marker SELECT FROM generate_series(1, 3);\nCREATE TABLE t (n int);\nINSERT INTO t VALUES (1)",
    );
    let target = TestDatabase::new(engine);
    let result = import_with_create(&export_bundle(&source), &target, &[]);
    if engine == Engine::Postgres {
        result.assert_success();
        assert_eq!(target.query_rows("SELECT count(*) FROM marker"), ["3"]);
    } else {
        result.assert_exit_code(0, &["not created: table public.marker", "no columns"]);
    }
    assert_eq!(target.read_rows("t"), ["1"]);
}

fn compares_tables_without_columns_by_row_count() {
    let [old, new] = [2, 3].map(|row_count| {
        TestDatabase::with_script(
            Engine::Postgres,
            &format!("CREATE TABLE marker ();\nINSERT INTO marker SELECT FROM generate_series(1, {row_count})"),
        )
    });
    let directory = TestDirectory::new();
    directory.run_ibb(&["compare", &old.url, &old.url]).assert_exit_code(0, &["The same: 2 rows"]);
    directory.run_ibb(&["compare", &old.url, &new.url]).assert_exit_code(1, &["1 row changed"]);
    directory
        .run_ibb(&["compare", &old.url, &new.url, "--rows", "rows.csv", "--html", "page.html"])
        .assert_exit_code(1, &["1 row changed"]);
    assert_eq!(directory.read("rows.csv").lines().nth(1), Some(r#"1,"public.marker","inserted",,,,"#));
}

engine_tests![names_that_differ_only_in_case_need_a_rule, table_without_columns_is_copied_or_listed];
tests![
    table_of_another_schema_gets_its_own_sqlite_table,
    into_schema_does_not_merge_tables_across_runs,
    bundle_does_not_name_unexported_schemas,
    into_rule_reserves_its_target_table,
    counts_identifier_length_in_the_unit_of_each_engine,
    compares_tables_without_columns_by_row_count,
];

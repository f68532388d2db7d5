//! `--create` in another schema of the same engine.

use serde_json::json;

use super::{export_bundle, import_with_create};
use crate::{
    servers::{Engine, TestDatabase},
    support::tests,
};

fn into_schema_keeps_sequences_partitions_and_inheritance() {
    let source = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE SEQUENCE shared_id;
        CREATE TABLE invoice (id int PRIMARY KEY DEFAULT nextval('shared_id'), code text DEFAULT 'N' || nextval('shared_id'));
        CREATE TABLE receipt (id int DEFAULT nextval('shared_id'), line serial, copy_number int GENERATED ALWAYS AS IDENTITY,
            CONSTRAINT positive_id CHECK (id > 0)) WITH (fillfactor = 70);
        CREATE TABLE old_receipt () INHERITS (receipt);
        CREATE TABLE event (year int, invoice_id int REFERENCES invoice) PARTITION BY LIST (year);
        CREATE TABLE event_2020 PARTITION OF event FOR VALUES IN (2020);
        INSERT INTO invoice DEFAULT VALUES;
        INSERT INTO receipt DEFAULT VALUES;
        INSERT INTO event VALUES (2020, 1)",
    );
    let directory = export_bundle(&source);
    let expected = TestDatabase::new(Engine::Postgres);
    expected.run_script("DROP SCHEMA public;\nCREATE SCHEMA public");
    import_with_create(&directory, &expected, &[]).assert_success();
    let target = TestDatabase::new(Engine::Postgres);
    let result = import_with_create(&directory, &target, &["--into-schema", "moved"]);
    assert!(!result.assert_success().stdout.contains("not created"), "{}", result.stdout);
    assert!(
        target
            .query_rows(
                "SELECT relname FROM pg_class WHERE relnamespace = 'public'::regnamespace AND relname !~ '^_ibb_'"
            )
            .is_empty()
    );
    assert_eq!(target.read_rows("moved.event_2020"), ["2020|1"]);
    target.run_script("DROP SCHEMA public CASCADE;\nALTER SCHEMA moved RENAME TO public");
    assert_eq!(target.dump_schema(), expected.dump_schema());
    assert_eq!(target.query_rows("INSERT INTO invoice DEFAULT VALUES RETURNING *"), ["4|N5"]);
    assert_eq!(target.query_rows("INSERT INTO receipt DEFAULT VALUES RETURNING *"), ["6|2|2"]);
}

fn renamed_table_does_not_remove_a_shared_sequence() {
    let source = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE SEQUENCE shared_id;
        CREATE TABLE a (id int DEFAULT nextval('shared_id'));
        CREATE TABLE b (id int DEFAULT nextval('shared_id'))",
    );
    let directory = export_bundle(&source);
    directory.write("ibb.toml", "[import.tables.a]\ninto = 'renamed'");
    let target = TestDatabase::new(Engine::Postgres);
    import_with_create(&directory, &target, &[]).assert_exit_code(0, &["sequence public.shared_id", "own identity"]);
    assert_eq!(target.query_rows("INSERT INTO b DEFAULT VALUES RETURNING id, currval('shared_id')"), ["1|1"]);
}

/// The emulators have no sequences in their catalogs, so this checks the generated DDL.
fn moves_sequences_on_oracle_and_sql_server() {
    let source =
        TestDatabase::with_script(Engine::Postgres, "CREATE SCHEMA \"HR\";\nCREATE TABLE \"HR\".t (id serial)");
    let directory = export_bundle(&source);
    for (engine, native_type, default, expected) in [
        (
            "oracle",
            "NUMBER(9)",
            r#""HR"."t_id_seq"."NEXTVAL""#,
            [r#"CREATE SEQUENCE "TEST"."t_id_seq""#, r#"DEFAULT "TEST"."t_id_seq".NEXTVAL"#, "ORGANIZATION INDEX"],
        ),
        (
            "mssql",
            "int",
            "(NEXT VALUE FOR [HR].[t_id_seq])",
            ["CREATE SEQUENCE [TEST].[t_id_seq]", "NEXT VALUE FOR [TEST].[t_id_seq]", "PRIMARY KEY"],
        ),
    ] {
        let mut manifest = directory.read_manifest("bundle");
        manifest["origin"]["engine"] = json!(engine);
        let table = &mut manifest["tables"][0];
        table["native"] = json!({ "index_organized": "true" });
        table["indexes"] = json!([{ "name": "pk", "kind": "primary", "parts": [{ "column": "id" }] }]);
        table["columns"][0]["native_type"] = json!(native_type);
        table["columns"][0]["default"] = json!(default);
        directory.write("bundle/manifest.json", manifest.to_string());
        let script = directory.run_ibb(&["schema", "bundle", "--into-schema", "TEST"]);
        assert!(!script.assert_exit_code(0, &expected).stdout.contains("HR"), "{}", script.stdout);
    }
}

tests![
    into_schema_keeps_sequences_partitions_and_inheritance,
    renamed_table_does_not_remove_a_shared_sequence,
    moves_sequences_on_oracle_and_sql_server,
];

//! A column that SQL computes on the server needs its own rule, and no masked value appears in the manifest.

use crate::{
    job_file::{create_job, export_contents},
    masks::{create_masked_job, read_all_text},
    servers::{Engine, TestDatabase},
    support::{engine_tests, tests},
};

const EXPORT: [&str; 5] = ["export", "@source", "bundle", "--format", "csv"];
const SSN: &str = "555-01-1007";

fn create_source(engine: Engine) -> TestDatabase {
    let db = TestDatabase::with_script(
        engine,
        "CREATE TABLE person (id INTEGER PRIMARY KEY, town VARCHAR(20), ssn VARCHAR(11));
         CREATE TABLE contact (id INTEGER, town VARCHAR(20));
         CREATE VIEW disguised AS SELECT id, ssn AS town FROM person",
    );
    db.insert_rows("person", [format!("1, 'Leeds', '{SSN}'")]);
    db
}

#[track_caller]
fn assert_export_fails(db: &TestDatabase, rules: &str, expected_code: &str, expected_message: &str) {
    let directory = create_masked_job(db, &format!("tables.person.mask.ssn = 'digits'\n{rules}"));
    directory.run_ibb(&EXPORT).assert_failure(expected_code, &[expected_message]);
    assert!(!directory.join_path("bundle").exists(), "{rules}");
}

fn computed_column_without_rule_is_rejected(engine: Engine) {
    let db = create_source(engine);
    for rules in [
        "tables.disguised.mask.id = 'keep'",
        "tables.q = { query = 'SELECT town FROM contact UNION ALL SELECT ssn FROM person' }",
        "tables.q = { query = 'SELECT s AS town FROM (SELECT ssn AS s FROM person) x' }",
        "tables.contact = { query = 'SELECT id, ssn AS town FROM person', mask.id = 'keep' }",
        "tables.disguised.mask.id = 'keep'\ntables.'*'.mask.town = 'keep'",
    ] {
        assert_export_fails(&db, rules, "unmasked_data", "no mask for column town");
    }
    assert_export_fails(
        &db,
        "tables.contact.add_columns.doubled = 'id * 2'",
        "unmasked_data",
        "no mask for column doubled",
    );
}

fn computed_columns_with_rules_are_exported(engine: Engine) {
    let db = create_source(engine);
    let rules = "tables.person = { mask = { ssn = 'digits', doubled = 'keep' }, add_columns.doubled = 'id * 2' }
        tables.disguised.mask = { '*' = 'keep', town = 'digits' }";
    let directory = create_masked_job(&db, rules);
    let contents = export_contents(&directory, &[]);
    assert_eq!(contents["disguised"][0]["town"], contents["person"][0]["ssn"]);
    assert_eq!(contents["person"][0]["doubled"], "2");
    assert!(!read_all_text(&directory.join_path("bundle")).contains(SSN));
}

fn wildcard_keep_does_not_cover_name_of_masked_column() {
    let rules = "tables.q = { query = 'SELECT * FROM person', mask.'*' = 'keep' }";
    assert_export_fails(&create_source(Engine::Sqlite), rules, "unmasked_data", "no mask for column ssn");
}

fn postgres_relations_and_quoting_do_not_bypass_masks() {
    let db = create_source(Engine::Postgres);
    db.run_script("CREATE MATERIALIZED VIEW cached AS SELECT ssn AS town FROM person");
    for (rules, expected_message) in [
        ("tables.cached = {}", "no mask for column town"),
        (r#"tables.person.add_columns.x = "$$'$$ || ssn || $$'$$""#, "no mask for column x"),
        (r#"tables.person.mask.town.sql = "$$'$$ || ssn || $$'$$""#, "unmasked values of ssn"),
        (r#"tables.person.mask.town.sql = "E'\\'' || ssn || E'\\''""#, "unmasked values of ssn"),
        (r#"tables.person.mask.town.sql = "/* /* */ ' */ ssn -- '""#, "unmasked values of ssn"),
        (r#"tables.person.mask.town.sql = 'U&"\0073sn"'"#, "unmasked values of ssn"),
        ("tables.contact.mask.town.sql = '(SELECT town FROM disguised)'", "view public.disguised"),
        ("tables.contact.mask.town.sql = '(SELECT p::text FROM person p)'", "public.person.ssn"),
    ] {
        assert_export_fails(&db, rules, "unmasked_data", expected_message);
    }
}

fn sql_mask_cannot_read_own_table_through_partition() {
    let db = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE person (ssn text, town text) PARTITION BY LIST (town);
         CREATE TABLE others PARTITION OF person DEFAULT",
    );
    assert_export_fails(
        &db,
        "tables.person.mask.town.sql = '(SELECT o::text FROM others o)'",
        "unmasked_data",
        "public.person.ssn",
    );
}

fn generated_column_that_calls_routine_is_exported_as_null() {
    let db = create_source(Engine::Postgres);
    db.run_script(
        "CREATE FUNCTION look_up(int) RETURNS text IMMUTABLE LANGUAGE sql AS 'SELECT ssn FROM public.person WHERE id = $1';
         CREATE TABLE badge (id int, label text GENERATED ALWAYS AS (look_up(id)) STORED, next int GENERATED ALWAYS AS (id + 1) STORED);
         INSERT INTO badge VALUES (1)",
    );
    let contents = export_contents(&create_masked_job(&db, "tables.person.mask.ssn = 'digits'"), &[]);
    assert_eq!([&contents["badge"][0]["label"], &contents["badge"][0]["next"]], ["", "2"]);
}

fn manifest_keeps_literals_only_of_filters_on_unmasked_columns() {
    let db = create_source(Engine::Sqlite);
    for (filter, expected) in [
        ("id > 0 AND lower(town) <> 'york'".to_owned(), "id > 0 AND lower(town) <> 'york'"),
        (
            format!("id IN (SELECT id FROM disguised WHERE town = '{SSN}')"),
            "id IN (SELECT id FROM disguised WHERE town = ?)",
        ),
        ("ssn <> 0x2114B20F".to_owned(), "ssn <> ?"),
    ] {
        let directory =
            create_masked_job(&db, &format!("tables.person = {{ mask.ssn = 'digits', where = \"{filter}\" }}"));
        directory.run_ibb(&[&EXPORT[..], &["--table", "person"]].concat()).assert_success();
        assert_eq!(directory.read_manifest("bundle")["tables"][0]["filter"], expected);
    }
}

fn server_error_from_unmasked_query_is_redacted() {
    let db = create_source(Engine::Postgres);
    let rules =
        "tables.person.mask.ssn = 'digits'\ntables.q = { query = 'SELECT ssn::int AS n FROM person', mask.n = 'keep' }";
    let output = create_masked_job(&db, rules).run_ibb(&EXPORT);
    assert!(!output.assert_failure("constraint_violation", &["withheld"]).stderr.contains(SSN));
}

fn update_does_not_accept_personal_column_without_rule() {
    let db = create_source(Engine::Sqlite);
    let directory = create_job(&db, "[export]\nexclude = 'contact'\n[export.tables.person]\nmask.ssn = 'null'\n");
    let update = ["init", "@source", "--update", "--json"];
    directory.run_ibb(&update).assert_success();
    db.run_script(
        "ALTER TABLE person ADD phone TEXT;\nALTER TABLE person ADD grade TEXT;\nALTER TABLE contact ADD email TEXT",
    );
    let result = directory.run_ibb(&update).assert_success().parse_json();
    assert_eq!(result["added"], serde_json::json!(["column person.grade"]));
    assert_eq!(result["pending"], serde_json::json!(["person.phone"]));
    let job_text = directory.read("ibb.toml");
    assert_eq!(directory.run_ibb(&update).assert_success().parse_json()["pending"], result["pending"]);
    assert_eq!(directory.read("ibb.toml"), job_text);
    directory.run_ibb(&EXPORT).assert_failure("schema_drift", &["not in the job file's [export.seen]", "person.phone"]);

    directory.write("ibb.toml", job_text.replace("mask.ssn", "mask.phone = 'keep'\nmask.ssn"));
    directory.run_ibb(&update).assert_success();
    export_contents(&directory, &[]);
    directory.write("ibb.toml", directory.read("ibb.toml").replace("exclude = 'contact'", ""));
    directory
        .run_ibb(&["export", "@source", "all"])
        .assert_failure("schema_drift", &["not in the job file's [export.seen]", "contact.email"]);
}

fn checkpoint_stores_salted_verifier_of_mask_key() {
    let db = crate::storage::create_resumable_source();
    let export = ["export", "@source", "bundle", "--consistency", "none", "--resume", "--jobs", "1"];
    let interrupt_export = || {
        let directory = create_masked_job(&db, "tables.patients.mask.id = 'digits'");
        directory.run_ibb_with_failpoint("kill:piece-exported", &export).assert_exit_code(137, &[]);
        let run = std::fs::read_dir(directory.join_path("bundle/data")).unwrap().next().unwrap().unwrap().path();
        let plan: serde_json::Value =
            serde_json::from_slice(&std::fs::read(run.join("unfinished/plan")).unwrap()).unwrap();
        (directory, hex::decode(plan["rules"].as_str().unwrap()).unwrap())
    };
    let (same_key, first_verifier) = interrupt_export();
    let (other_key, second_verifier) = interrupt_export();
    assert!(first_verifier.starts_with(b"age-encryption.org/v1\n-> scrypt "));
    assert_ne!(first_verifier, second_verifier);
    same_key.run_ibb(&export).assert_exit_code(0, &["resuming"]);
    other_key.write("ibb.toml", other_key.read("ibb.toml").replace("sixteen", "seventeen"));
    other_key.run_ibb(&export).assert_exit_code(0, &["starting again"]);
}

fn wildcard_keep_does_not_cover_column_that_another_section_adds() {
    let rules = "tables.person.mask.'*' = 'keep'\ntables.'p*'.add_columns.label = 'town || ssn'";
    assert_export_fails(&create_source(Engine::Sqlite), rules, "unmasked_data", "no mask for column label");
}

fn routine_result_that_is_referenced_needs_its_own_rule() {
    let db = create_source(Engine::Postgres);
    db.run_script(
        "CREATE FUNCTION total(int) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT $1 + 1';
        CREATE TABLE item (total int, twice int GENERATED ALWAYS AS (total * 2) STORED,
            code int GENERATED ALWAYS AS (total(total)) STORED UNIQUE);
        CREATE TABLE line (code int REFERENCES item (code));
        INSERT INTO item VALUES (5); INSERT INTO line VALUES (6)",
    );
    assert_export_fails(&db, "", "invalid_job_file", "which a routine computes");
    let directory = create_masked_job(&db, "exclude = 'line'\ntables.person.mask.ssn = 'digits'");
    directory.run_ibb(&EXPORT).assert_success();
    let tables = directory.read_manifest("bundle")["tables"].take();
    let item = tables.as_array().unwrap().iter().find(|table| table["name"] == "item").unwrap();
    assert_eq!(item["masks"], serde_json::json!({"code": "null"}));
    directory.write("ibb.toml", "import.require_masked = true");
    directory
        .run_ibb(&["import", "bundle", "sqlite:out.db", "--create", "--table", "item"])
        .assert_failure("unmasked_data", &["require_masked"]);
}

fn update_does_not_accept_personal_column_of_table_behind_query() {
    let db = create_source(Engine::Sqlite);
    let rules = "[export.tables.person]\nquery = 'SELECT id, ssn FROM person'\nmask = { id = 'keep', ssn = 'null' }\n";
    let directory = create_job(&db, rules);
    directory.run_ibb(&["init", "@source", "--update"]).assert_success();
    db.run_script("ALTER TABLE person ADD email TEXT");
    directory.run_ibb(&["init", "@source", "--update"]).assert_success();
    directory.write("ibb.toml", directory.read("ibb.toml").replace("query = ", "# query = "));
    directory.run_ibb(&EXPORT).assert_failure("schema_drift", &["not in the job file's [export.seen]", "person.email"]);
}

engine_tests![computed_column_without_rule_is_rejected, computed_columns_with_rules_are_exported];
tests![
    sql_mask_cannot_read_own_table_through_partition,
    wildcard_keep_does_not_cover_name_of_masked_column,
    postgres_relations_and_quoting_do_not_bypass_masks,
    generated_column_that_calls_routine_is_exported_as_null,
    manifest_keeps_literals_only_of_filters_on_unmasked_columns,
    server_error_from_unmasked_query_is_redacted,
    update_does_not_accept_personal_column_without_rule,
    checkpoint_stores_salted_verifier_of_mask_key,
    wildcard_keep_does_not_cover_column_that_another_section_adds,
    routine_result_that_is_referenced_needs_its_own_rule,
    update_does_not_accept_personal_column_of_table_behind_query,
];

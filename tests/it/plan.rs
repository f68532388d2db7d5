//! `plan`, `copy`, and the job file's target settings.

use serde_json::json;

use crate::{
    job_file::create_job,
    masks::create_masked_job,
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory, engine_tests, tests},
};

const TABLES: &str = "CREATE TABLE region (id INTEGER PRIMARY KEY, title VARCHAR(20));
    CREATE TABLE person (id INTEGER PRIMARY KEY, region_id INTEGER REFERENCES region (id), email VARCHAR(40) UNIQUE);
    CREATE TABLE sale (id INTEGER PRIMARY KEY, person_id INTEGER REFERENCES person (id))";

fn create_populated_database(engine: Engine) -> TestDatabase {
    let db = TestDatabase::with_script(engine, TABLES);
    db.insert_rows("region", ["1, 'North'", "2, 'South'"]);
    db.insert_rows("person", ["10, 1, 'ash@corp.example'", "20, 2, 'birch@corp.example'"]);
    db.insert_rows("sale", ["1, 10", "2, 20"]);
    db
}

fn plan_describes_import_without_modifying_target(engine: Engine) {
    let source = create_populated_database(engine);
    let target = create_populated_database(engine);
    let directory = create_job(&source, "");
    let schema = target.dump_schema();
    target.run_script("DELETE FROM sale");
    directory.run_ibb(&["export", "@source", "bundle"]).assert_success();
    for input in ["bundle", "@source"] {
        directory
            .run_ibb(&["plan", input, &target.url])
            .assert_failure("target_not_empty", &["there are rows in", "--mode replace", "Wave"]);
        directory
            .run_ibb(&["plan", input, &target.url, "--mode", "replace"])
            .assert_exit_code(0, &["sale", "Required privileges", "Blocked sessions"]);
    }
    directory.run_ibb(&["plan", "@source", &target.url, "--mode", "replace", "--table", "region"]).assert_success();
    directory
        .run_ibb(&["import", "bundle", &target.url, "--mode", "replace", "--dry-run"])
        .assert_exit_code(0, &["Wave"]);
    directory
        .run_ibb(&["copy", "@source", &target.url, "--mode", "replace", "--dry-run"])
        .assert_exit_code(0, &["Wave"]);
    assert_eq!(target.dump_schema(), schema);
    assert_eq!(target.read_rows("sale").len(), 0);
}

fn plan_reports_all_problems() {
    let source = create_populated_database(Engine::Postgres);
    let target = TestDatabase::with_script(Engine::Postgres, &TABLES.replace("(20)", "(2)").replace("(40)", "(4)"));
    let directory = create_job(&source, "export.on_new = 'stop'\nexport.before = 'DELETE FROM sale'");
    directory.run_ibb(&["plan", "@source", &target.url]).assert_failure(
        "schema_drift",
        &["not in the job file's [export.seen]", "Schema differences", "character varying(2)"],
    );
    directory
        .run_ibb(&["copy", "@source", &target.url, "--dry-run", "--on-new", "include"])
        .assert_failure("lossy_conversion", &["title", "email", "too long"]);
    assert_eq!(source.read_rows("sale").len(), 2);
}

fn plan_validates_options_together_with_the_targets() {
    let directory = crate::conformance::export_bundle(&create_populated_database(Engine::Sqlite));
    let options = "[import]\ncreate = true\nrejects = 'rejects.csv'\n[import.targets.qa]\nmax_rejects = 5";
    directory.write("ibb.toml", format!("connections.qa = 'sqlite:qa.db'\n{options}"));
    directory.run_ibb(&["plan", "bundle", "@qa"]).assert_success();
}

fn prints_load_order_and_escapes_names_in_graphs() {
    let db = create_populated_database(Engine::Sqlite);
    db.run_script(r#"CREATE TABLE "a""]-->\" (id INTEGER REFERENCES region, next INTEGER REFERENCES "a""]-->\" (id))"#);
    let directory = create_job(&db, "");
    let plan = directory.run_ibb(&["plan", "@source", "--json"]).assert_success().parse_json();
    let sale = plan["tables"].as_array().unwrap().iter().find(|table| table["name"] == "sale").unwrap();
    assert_eq!(sale["rows"], json!(2));
    assert_eq!(sale["after"], json!(["person"]));
    let waves = directory.run_ibb(&["plan", "@source"]).assert_success().stdout.clone();
    assert!(waves.contains("\n2     person") && waves.contains("\n3     sale"), "{waves}");
    let mermaid = ["flowchart LR", r#"t1["a#34;#93;--#62;#92;<br>0 rows"]"#, "t0 --> t1", "t2 --> t3"];
    directory.run_ibb(&["plan", "@source", "--graph"]).assert_exit_code(0, &mermaid);
    directory
        .run_ibb(&["plan", "@source", "--graph", "dot"])
        .assert_exit_code(0, &["digraph", r#""a&#34;&#93;--&#62;\\\n0 rows""#, "t0 -> t1;"]);
}

fn masked_copy_preserves_joins_and_removes_temp_files(engine: Engine) {
    let source = create_populated_database(engine);
    let target = TestDatabase::with_script(engine, TABLES);
    let directory = create_masked_job(&source, "tables.person.mask = { id = 'digits', email = 'email' }");
    std::fs::create_dir(directory.join_path("tmp")).unwrap();
    CommandOutput::from_command(
        directory
            .build_command(&["copy", "@source", &target.url, "--verify"])
            .env("TMPDIR", directory.join_path("tmp")),
    )
    .assert_success();
    let joined =
        "SELECT sale.id, title FROM sale JOIN person ON person.id = person_id JOIN region ON region.id = region_id";
    assert_eq!(target.query_rows(joined), ["1|North", "2|South"]);
    assert!(
        target.query_rows("SELECT id FROM person WHERE email LIKE '%corp%' OR (id = 10 AND region_id = 1)").is_empty()
    );
    assert_eq!(std::fs::read_dir(directory.join_path("tmp")).unwrap().count(), 0);
}

fn creates_transformed_tables_and_query_results(engine: Engine) {
    let source = create_populated_database(engine);
    let target = TestDatabase::new(engine);
    let rules = "[export.tables]\nregion.rename_columns.id = 'code'\nperson = { skip_columns = ['email'], add_columns.twice = 'id * 2' }\n\
        titles.query = 'SELECT title FROM region'";
    create_job(&source, rules).run_ibb(&["copy", "@source", &target.url, "--create", "--verify"]).assert_success();
    assert_eq!(target.read_rows("person"), ["10|1|20", "20|2|40"]);
    assert!(target.connect().execute("DELETE FROM region").is_err() || target.dump_schema().contains("(\"code\")"));
}

fn masked_identity_and_computed_column_work_in_target() {
    let table = "CREATE TABLE person (id {identity}, loud TEXT GENERATED ALWAYS AS (id::text || '!') STORED NOT NULL)";
    let source = TestDatabase::with_script(Engine::Postgres, table);
    let target = TestDatabase::new(Engine::Postgres);
    source.run_script("INSERT INTO person SELECT FROM generate_series(1, 12)");
    create_masked_job(&source, "tables.person.mask.id = 'digits'")
        .run_ibb(&["copy", "@source", &target.url, "--create"])
        .assert_success();
    target.run_script("INSERT INTO person SELECT FROM generate_series(1, 100)");
    assert_eq!(target.query_rows("SELECT count(*) FROM person WHERE loud = id || '!'"), ["112"]);
}

fn applies_groups_restrictions_and_per_target_settings() {
    let source = create_populated_database(Engine::Sqlite);
    let [test, dev] = [(); 2].map(|()| TestDatabase::with_script(Engine::Sqlite, TABLES));
    let rules = format!(
        "log = 'log'\njson = true\njobs = 1\nconnections.test = {{ url = '{}', require_masked = true }}\nconnections.dev = '{}'
         groups.lower = ['test', 'dev']
         [import]\nafter = \"UPDATE region SET title = 'all'\"
         [import.targets]\nlower.mode = 'replace'\ntest.after = \"UPDATE region SET title = 'test'\"
         [export]\non_new = 'include'\n",
        test.url, dev.url
    );
    let directory = create_job(&source, &rules);
    directory.run_ibb(&["copy", "@source", "@lower"]).assert_failure("unmasked_data", &["require_masked"]);
    directory.run_ibb(&["copy", "@source", &test.url]).assert_failure("unmasked_data", &["require_masked"]);
    assert_eq!(test.read_rows("region").len(), 0);
    assert_eq!(dev.read_rows("region").len(), 2);
    for target in ["@source", &source.url] {
        directory
            .run_ibb(&["copy", "@dev", target, "--mode", "replace"])
            .assert_failure("protected_target", &["read_only"]);
    }
    directory.run_ibb(&["copy", "@lower", "@dev"]).assert_failure("invalid_option", &["is a group"]);
    directory.run_ibb(&["copy", "@source", "@lowre"]).assert_failure("not_found", &["did you mean `lower`"]);

    let directory = create_job(&source, &format!("{rules}tables.person.mask.email = 'null'"));
    assert_eq!(
        directory.run_ibb(&["copy", "@source", "@lower", "@dev"]).assert_success().parse_json()["targets"][1]["ok"],
        true
    );
    assert_eq!([test, dev].map(|db| db.query_rows("SELECT DISTINCT title FROM region")), [["test"], ["all"]]);
    assert!(directory.read("log").contains("\"table\":\"sale\""));

    create_job(&source, "import.targets.sourec.verify = true")
        .run_ibb(&["export", "@source", "b"])
        .assert_failure("invalid_job_file", &["did you mean `source`"]);
    create_job(&source, "import.tables.person.mask = {}")
        .run_ibb(&["export", "@source", "b"])
        .assert_failure("invalid_job_file", &["unknown key `mask`"]);
}

fn filtered_replace_preserves_other_rows() {
    let source = create_populated_database(Engine::Postgres);
    let target = create_populated_database(Engine::Postgres);
    source.run_script("UPDATE sale SET person_id = NULL");
    let rules = "export.tables.sale.where = 'id = 2'\nimport.tables = { sale.where = 'id = 2', region.key = ['id'] }";
    create_job(&source, rules)
        .run_ibb(&["copy", "@source", &target.url, "--mode", "replace", "--table", "sale"])
        .assert_success();
    assert_eq!(target.read_rows("sale"), ["1|10", "2|NULL"]);
}

fn killed_copy_restarts_with_resume() {
    let source = create_populated_database(Engine::Postgres);
    let target = create_populated_database(Engine::Postgres);
    let directory = TestDirectory::new();
    let schema = target.dump_schema();
    let copy = ["copy", &source.url, &target.url, "--mode", "replace", "--resume"];
    let mut command = directory.build_command(&copy);
    assert_eq!(
        CommandOutput::from_command(
            command.env("IBB_FAILPOINT", "kill:part-loaded").env("TMPDIR", directory.join_path(""))
        )
        .exit_code,
        Some(137)
    );
    directory.run_ibb(&copy).assert_exit_code(0, &["aborted the unfinished import"]);
    assert_eq!(target.dump_schema(), schema);
    assert_eq!(target.read_rows("sale"), source.read_rows("sale"));
}

fn exclude_flag_does_not_widen_table_selection() {
    let source = create_populated_database(Engine::Sqlite);
    let target = TestDatabase::with_script(Engine::Sqlite, TABLES);
    create_job(&source, "import.table = ['region', 'sale']")
        .run_ibb(&["copy", "@source", &target.url, "--exclude", "sale"])
        .assert_success();
    assert_eq!(target.read_rows("region"), source.read_rows("region"));
    assert!(target.read_rows("person").is_empty());
}

engine_tests![
    plan_describes_import_without_modifying_target,
    masked_copy_preserves_joins_and_removes_temp_files,
    creates_transformed_tables_and_query_results,
];
tests![
    plan_reports_all_problems,
    plan_validates_options_together_with_the_targets,
    prints_load_order_and_escapes_names_in_graphs,
    masked_identity_and_computed_column_work_in_target,
    applies_groups_restrictions_and_per_target_settings,
    filtered_replace_preserves_other_rows,
    killed_copy_restarts_with_resume,
    exclude_flag_does_not_widen_table_selection,
];

//! The job file: connections, options, table rules, hooks, schema drift, `init`, rate and time limits, and the log.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory, engine_tests, tests},
};

/// Creates a directory whose job file defines the connection `@source`, followed by `rules`.
pub fn create_job(source: &TestDatabase, rules: &str) -> TestDirectory {
    let directory = TestDirectory::new();
    directory
        .write("ibb.toml", format!("connections.source = {{ url = '{}', read_only = true }}\n{rules}", source.url));
    directory
}

/// Maps each table name to its sorted rows, and each row's column names to text values. Names are in lower case.
pub type BundleContents = BTreeMap<String, Vec<BTreeMap<String, String>>>;

/// Exports `@source` as CSV, verifies the bundle, and reads it with an independent CSV parser.
#[track_caller]
pub fn export_contents(directory: &TestDirectory, flags: &[&str]) -> BundleContents {
    directory
        .run_ibb(&[&["export", "@source", "bundle", "--format", "csv", "--overwrite"], flags].concat())
        .assert_success();
    directory.run_ibb(&["verify", "bundle"]).assert_success();
    let read = |part: &Value| {
        let mut file =
            csv::Reader::from_path(directory.join_path("bundle").join(part["path"].as_str().unwrap())).unwrap();
        let row = |row: Result<BTreeMap<String, String>, _>| {
            let fields = row.unwrap().into_iter().filter(|(column, _)| !column.starts_with('_'));
            fields.map(|(column, text)| (column.to_lowercase(), text)).collect()
        };
        file.deserialize().map(row).collect::<Vec<_>>()
    };
    let table = |table: &Value| {
        let mut rows: Vec<_> = table["parts"].as_array().unwrap().iter().flat_map(read).collect();
        rows.sort();
        (table["name"].as_str().unwrap().to_lowercase(), rows)
    };
    directory.read_manifest("bundle")["tables"].as_array().unwrap().iter().map(table).collect()
}

/// Each row as `column=value …`.
fn format_rows(contents: &BundleContents, table: &str) -> Vec<String> {
    let show = |row: &BTreeMap<_, _>| Vec::from_iter(row.iter().map(|(name, text)| format!("{name}={text}"))).join(" ");
    contents[table].iter().map(show).collect()
}

fn create_shop(engine: Engine) -> TestDatabase {
    let db = TestDatabase::with_script(
        engine,
        "CREATE TABLE person (id INTEGER PRIMARY KEY, surname VARCHAR(20), photo VARCHAR(20), active INTEGER, CONSTRAINT has_photo CHECK (photo <> 'x'));
         CREATE INDEX by_photo ON person (photo);
         CREATE TABLE sale (id INTEGER PRIMARY KEY, person_id INTEGER REFERENCES person (id), amount INTEGER);
         CREATE VIEW big_sale AS SELECT id, amount FROM sale WHERE amount > 10",
    );
    db.insert_rows("person", ["1, 'Ash', 'a.png', 1", "2, 'Birch', 'b.png', 0"]);
    db.insert_rows("sale", ["1, 1, 5", "2, 1, 20", "3, 2, 30"]);
    db
}

const EXPORT_ARGUMENTS: [&str; 3] = ["export", "@source", "bundle"];

fn filters_and_transforms_tables(engine: Engine) {
    let db = create_shop(engine);
    let directory = create_job(
        &db,
        r#"[export.tables.person]
           where = "active = 1 -- the others have left"
           skip_columns = ["ph*"]
           rename_columns = { id = "person_key", surname = "family" }
           add_columns = { twice = "id * 2" }
           [export.tables."*"]
           add_columns.total = { sql = "0 + {columns}", each = "COALESCE({column}, 0)", separator = " + ", except = ["surname"] }"#,
    );
    let contents = export_contents(&directory, &[]);
    assert_eq!(format_rows(&contents, "person"), ["active=1 family=Ash person_key=1 total=2 twice=2"]);
    assert_eq!(format_rows(&contents, "sale")[1], "amount=30 id=3 person_id=2 total=35");
    let tables = &directory.read_manifest("bundle")["tables"];
    for key in [&tables[0]["key"], &tables[1]["foreign_keys"][0]["parent_columns"]] {
        assert_eq!(key.to_string().to_lowercase(), r#"["person_key"]"#);
    }
    assert!(tables[0]["filter"].as_str().unwrap().starts_with("active = 1"));
    assert!(!tables[0].to_string().to_lowercase().contains("photo"));
}

fn exports_queries_and_views_as_tables(engine: Engine) {
    let db = create_shop(engine);
    let directory = create_job(
        &db,
        r#"[export.tables]
           big_sale = { key = ["id"], group = "reports" }
           totals = { query = "SELECT person_id, SUM(amount) AS spent FROM sale GROUP BY person_id;", where = "spent > 25", group = "reports" }
           person.query = "SELECT id, surname FROM person WHERE id = 2""#,
    );
    let contents = export_contents(&directory, &[]);
    assert_eq!(format_rows(&contents, "big_sale"), ["amount=20 id=2", "amount=30 id=3"]);
    assert_eq!(format_rows(&contents, "totals"), ["person_id=2 spent=30"]);
    assert_eq!(format_rows(&contents, "person"), ["id=2 surname=Birch"]);
    assert_eq!(
        Vec::from_iter(export_contents(&directory, &["--group", "reports"]).into_keys()),
        ["big_sale", "totals"]
    );
    directory
        .run_ibb(&["export", "@source", "other", "--group", "report"])
        .assert_failure("invalid_job_file", &["did you mean `reports`"]);
}

fn hooks_run_in_batches_before_export(engine: Engine) {
    let db = create_shop(engine);
    let directory =
        create_job(&db, r#"export.before = ["DELETE FROM sale WHERE id > 1", { file = "sql/before.sql" }]"#);
    directory.run_ibb(&EXPORT_ARGUMENTS).assert_failure("io_error", &["cannot read", "before.sql"]);
    assert_eq!(db.read_rows("sale").len(), 3);
    let script = "\u{feff}UPDATE sale SET amount = amount + 1;\r\nGO 2\r\n/*\r\nGO\r\n*/\r\nUPDATE sale SET amount = amount * 10;\r\ngo\r\n";
    directory.write("sql/before.sql", script.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    assert_eq!(format_rows(&export_contents(&directory, &[]), "sale"), ["amount=70 id=1 person_id=1"]);
    directory.write("sql/before.sql", "\nGO\nUPDATE missing SET a = 1");
    let config = directory.join_path("ibb.toml");
    TestDirectory::new()
        .run_ibb(&["export", "@source", "b", "--config", config.to_str().unwrap()])
        .assert_failure("hook_failed", &["before.sql, from line 3"]);
}

fn schema_drift_fails_masked_job_until_init_update(engine: Engine) {
    let db = create_shop(engine);
    let directory =
        create_job(&db, "# Ours.\n[export.tables.person] # Also ours.\nmask.surname = 'null'\nmask.photo = 'keep'\n");
    let before = directory.read("ibb.toml");
    directory
        .run_ibb(&EXPORT_ARGUMENTS)
        .assert_failure("schema_drift", &["not in the job file's [export.seen]", "sale", "ibb init"]);
    directory.run_ibb(&["init", "@source", "--update"]).assert_success();
    assert!(directory.read("ibb.toml").starts_with(&before));
    export_contents(&directory, &[]);

    db.run_script("ALTER TABLE person ADD email VARCHAR(40);\nCREATE TABLE visit (id INTEGER)");
    directory.run_ibb(&["export", "@source", "next"]).assert_failure("schema_drift", &["person.email", "visit"]);
    assert!(!directory.join_path("next").exists());
    directory.run_ibb(&["export", "@source", "sales", "--table", "sale"]).assert_success();
    directory.run_ibb(&["export", "@source", "warned", "--on-new", "warn"]).assert_exit_code(0, &["person.email"]);
    directory.run_ibb(&["init", "@source", "--update"]).assert_exit_code(0, &["+ table", "NOT masked", "email: email"]);
    directory
        .write("ibb.toml", directory.read("ibb.toml").replace("mask.surname", "mask.email = 'keep'\nmask.surname"));
    directory.run_ibb(&["init", "@source", "--update"]).assert_exit_code(0, &["+ column"]);
    let updated = directory.read("ibb.toml");
    directory.run_ibb(&["init", "@source", "--update"]).assert_exit_code(0, &["up to date"]);
    assert_eq!(directory.read("ibb.toml"), updated);
    assert!(export_contents(&directory, &[]).contains_key("visit"));
}

fn new_sequence_is_schema_drift() {
    let db = create_shop(Engine::Postgres);
    let directory = create_job(&db, "export.on_new = 'stop'");
    directory.run_ibb(&["init", "@source", "--update"]).assert_success();
    db.run_script("CREATE SEQUENCE tickets");
    directory.run_ibb(&EXPORT_ARGUMENTS).assert_failure("schema_drift", &["sequence public.tickets"]);
}

fn init_writes_job_with_valid_mask_suggestions() {
    let db = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE \"odd [1]\n\"\"t\" (id int, \"E-mail\" text, \"Birth Date\" date)",
    );
    db.insert_rows("\"odd [1]\n\"\"t\"", ["1, 'ash@corp.example', '1980-02-03'"]);
    let directory = TestDirectory::new();
    let mut url = url::Url::parse(&db.url).unwrap();
    if url.password().is_none() {
        url.set_password(Some("unused-secret")).unwrap();
    }
    directory.run_ibb(&["init", url.as_str()]).assert_exit_code(0, &["1 table", "E-mail: email", "date_shift"]);
    directory.run_ibb(&["init", url.as_str()]).assert_failure("already_exists", &["exists", "--update"]);
    let written = directory.read("ibb.toml");
    assert!(!written.contains(&format!(":{}@", url.password().unwrap())));
    let enabled = written.replace("# [export.tables", "[export.tables").replace("# mask.", "mask.");
    let enabled = enabled
        .replace("# mask_key = \"${MASK_KEY}\"", "mask_key = 'k'")
        .replace("source = {", &format!("source = '{}'\nold = {{", db.url));
    directory.write("ibb.toml", enabled);
    let row = &export_contents(&directory, &[]).into_values().next().unwrap()[0];
    assert!(row["e-mail"].ends_with("@example.com") && row["birth date"] != "1980-02-03");
}

fn rejects_invalid_job_file_with_suggestion() {
    let db = create_shop(Engine::Sqlite);
    for (rules, expected_code, expected_message) in [
        ("[exprot]", "invalid_job_file", "did you mean `export`"),
        ("[export]\nexlude = ['sale']", "invalid_job_file", "did you mean `exclude`"),
        ("[export]\nconsistency = 'snapshto'", "invalid_job_file", "did you mean `snapshot`"),
        ("[export]\nresume = 'yes'", "invalid_job_file", "`resume`"),
        ("[export]\nmax_rate = 'fast'", "invalid_option", "not a size"),
        ("[export.tables.person]\nmasks = {}", "invalid_job_file", "did you mean `mask`"),
        ("[export.tables.persno]\nmask.surname = 'null'", "invalid_job_file", "did you mean `person`"),
        ("[export.tables.person]\nmask.surnam = 'null'", "invalid_job_file", "did you mean `surname`"),
        ("[export.tables.'*']\nmask.'type:xml' = 'null'", "invalid_job_file", "no column matches"),
        ("[export.tables.person]\nmask.surname = 'hsah'", "invalid_job_file", "did you mean `hash`"),
        ("[export.tables.person]\nwhere = 'nothing = 1'", "server_error", "invalid `where`"),
        ("[export.tables.person]\nskip_columns = ['*']", "invalid_job_file", "all columns are skipped"),
        ("[export.tables.person]\nrename_columns.photo = 'Surname'", "invalid_job_file", "needs a unique name"),
        ("[export.tables.person]\nadd_columns.photo = '1'", "invalid_job_file", "needs a unique name"),
        ("[export.tables.person]\nkey = ['photo']\nskip_columns = ['photo']", "invalid_job_file", "not exported"),
        ("[export.tables.'p*']\nquery = 'SELECT 1'", "invalid_job_file", "not a glob"),
        ("[export.targets.source]\nresume = true", "invalid_job_file", "`targets` is not a key"),
        ("[connections.other]\nurl = 'sqlite:x'\nreadonly = true", "invalid_job_file", "did you mean `read_only`"),
        ("[compare]\nshoww = 1", "invalid_job_file", "did you mean `show`"),
        ("[delta]\nold_value = true", "invalid_job_file", "did you mean `old_values`"),
        ("[bundle]\ntrustt = []", "invalid_job_file", "did you mean `trust`"),
        ("[files]\ndelimiterr = ','", "invalid_job_file", "did you mean `delimiter`"),
        ("[groups]\nall = ['sourec']", "invalid_job_file", "did you mean `source`"),
    ] {
        let directory = create_job(&db, rules);
        directory.run_ibb(&EXPORT_ARGUMENTS).assert_failure(expected_code, &[expected_message]);
        assert!(!directory.join_path("bundle").exists(), "{rules}");
    }
}

fn flags_override_keys_but_extend_exclusions() {
    let db = create_shop(Engine::Sqlite);
    db.run_script("CREATE TABLE visit (id INTEGER)");
    let directory = create_job(&db, "[export]\nexclude = 'person'\nformat = 'tsv'");
    assert_eq!(Vec::from_iter(export_contents(&directory, &["--exclude", "visit"]).into_keys()), ["sale"]);
    directory.run_ibb(&["export", "@source", "by-keys"]).assert_exit_code(0, &["using the job file ibb.toml"]);
    assert_eq!(directory.read_manifest("by-keys")["format"]["name"], "tsv");
}

fn interpolates_secrets_from_environment_and_redacts_them() {
    let db = create_shop(Engine::Postgres);
    let directory = TestDirectory::new();
    let mut url = url::Url::parse(&db.url).unwrap();
    let password = url.password().map_or("p@ss/w?rd#1".to_owned(), ibb::testing::engine::url::percent_decode);
    url.set_password(Some("PLACE")).unwrap();
    let url_template = url.as_str().replace(":PLACE@", ":${IBB_TEST_PASSWORD}@");
    directory.write("ibb.toml", format!("[connections]\nsource = '{url_template}'\nunused = 'sqlite:${{NEVER_SET}}'"));
    directory.run_ibb(&EXPORT_ARGUMENTS).assert_failure("invalid_job_file", &["IBB_TEST_PASSWORD is not set"]);
    let output = CommandOutput::from_command(
        directory.build_command(&EXPORT_ARGUMENTS).args(["--log", "log"]).env("IBB_TEST_PASSWORD", &password),
    );
    output.assert_success();
    let all_output =
        [output.stdout, output.stderr, directory.read("log"), directory.read("bundle/manifest.json")].concat();
    assert!(
        !all_output.contains("p@ss")
            && !all_output.contains("p%40ss")
            && !all_output.contains(&format!(":{password}@"))
    );

    directory.write("ibb.toml", "[connections]\nsource = postgres://me:hunter2@host/db");
    assert!(
        !directory
            .run_ibb(&EXPORT_ARGUMENTS)
            .assert_failure("invalid_job_file", &["line 2"])
            .stderr
            .contains("hunter2")
    );
}

fn log_has_entry_for_each_table() {
    let db = create_shop(Engine::Sqlite);
    let directory = create_job(&db, "");
    export_contents(&directory, &["--log", "log", "--quiet"]);
    let lines: Vec<Value> = directory.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let rows = |table| &lines.iter().find(|line| line["table"] == table && line["step"] == "exported").unwrap()["rows"];
    assert_eq!(rows("person"), &json!(2));
    assert_eq!(rows("sale"), &json!(3));
    assert_eq!(lines.last().unwrap()["ok"], json!(true));
}

fn create_large_table(engine: Engine) -> TestDatabase {
    TestDatabase::with_script(
        engine,
        "CREATE TABLE t (id INTEGER PRIMARY KEY, code VARCHAR(20));
         INSERT INTO t WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9000) SELECT i, 'code ' || i FROM n",
    )
}

fn reads_table_in_configured_segment_count() {
    for db in [Engine::Sqlite, Engine::Postgres].map(create_large_table) {
        let directory =
            create_job(&db, "[export.tables.t]\nsegments = 3\nwhere = 'id % 2 = 0'\nadd_columns.half = 'id / 2'");
        assert_eq!(export_contents(&directory, &[])["t"].len(), 4500);
        assert_eq!(directory.read_manifest("bundle")["tables"][0]["parts"].as_array().unwrap().len(), 3);
    }
}

fn resume_with_changed_rules_restarts_export() {
    let db = create_large_table(Engine::Sqlite);
    let rules = |key| {
        format!(
            "[export]\nconsistency = 'none'\non_new = 'include'\nmask_key = '{key}'\ntables.t = {{ segments = 3, mask.code = 'hash' }}"
        )
    };
    let directory = create_job(&db, &rules("one"));
    assert_eq!(directory.run_ibb_with_failpoint("kill:piece-exported:2", &EXPORT_ARGUMENTS).exit_code, Some(137));
    let other_directory = create_job(&db, &rules("two"));
    directory.write("ibb.toml", other_directory.read("ibb.toml"));
    directory.run_ibb(&["export", "@source", "bundle", "--resume"]).assert_exit_code(0, &["starting again"]);
    other_directory.run_ibb(&EXPORT_ARGUMENTS).assert_success();
    assert_eq!(
        directory.read_manifest("bundle")["tables"][0]["digest"],
        other_directory.read_manifest("bundle")["tables"][0]["digest"]
    );
}

fn resume_discards_chunks_if_plan_checkpoint_is_corrupt() {
    let db = create_large_table(Engine::Sqlite);
    let directory = create_job(&db, "[export]\nconsistency = 'none'\nresume = true\ntables.t.segments = 3");
    directory.run_ibb_with_failpoint("kill:piece-exported:3", &EXPORT_ARGUMENTS).assert_exit_code(137, &[]);
    let run = std::fs::read_dir(directory.join_path("bundle/data")).unwrap().next().unwrap().unwrap().path();
    std::fs::write(run.join("unfinished/plan"), "{").unwrap();
    db.run_script("UPDATE t SET code = 'new'");
    directory.run_ibb_with_failpoint("kill:part-written", &EXPORT_ARGUMENTS).assert_exit_code(137, &[]);
    directory.run_ibb(&EXPORT_ARGUMENTS).assert_exit_code(0, &["resuming"]);
    directory.run_ibb(&["compare", "bundle", "@source"]).assert_success();
}

fn delta_and_recover_read_job_file_options() {
    let db = create_shop(Engine::Sqlite);
    let directory = create_job(&db, "delta.exclude = ['sale']\nimport.lock_timeout = 'long'");
    let delta = directory.run_ibb(&["delta", "@source", "@source", "changes"]);
    assert!(!delta.assert_exit_code(0, &["person"]).stdout.contains("sale"));
    directory
        .run_ibb(&["recover", &TestDatabase::new(Engine::Sqlite).url])
        .assert_failure("invalid_option", &["--lock-timeout"]);
}

fn rate_limited_export_exceeds_max_duration(engine: Engine) {
    let db = create_shop(engine);
    let directory = create_job(&db, "[export]\nmax_rate = '1B'\nmax_duration = '300ms'");
    directory.run_ibb(&EXPORT_ARGUMENTS).assert_failure("deadline_exceeded", &["exceeded --max-duration 300ms"]);
    assert!(
        !directory.join_path("bundle/manifest.json").exists()
            && (engine == Engine::Oracle || !directory.join_path("bundle").exists())
    );
    export_contents(&directory, &["--max-rate", "1MB/s", "--max-duration", "1h"]);
}

fn max_duration_cancels_long_running_statement() {
    let infinite_filter = "(WITH RECURSIVE n(i) AS (SELECT id UNION ALL SELECT i FROM n) SELECT count(*) FROM n) > 0";
    for (engine, filter) in [(Engine::Sqlite, infinite_filter), (Engine::Postgres, "pg_sleep(id * 3600) IS NULL")] {
        let db = create_shop(engine);
        let directory = create_job(&db, &format!("export.tables.sale.where = '{filter}'"));
        directory
            .run_ibb(&["export", "@source", "bundle", "--max-duration", "1s"])
            .assert_failure("deadline_exceeded", &["--max-duration"]);
        db.run_script("DROP VIEW big_sale;\nDROP TABLE sale");
    }
}

fn max_duration_exits_process_during_uncancellable_hook() {
    let db = create_shop(Engine::Postgres);
    let directory = create_job(&db, "[export]\nbefore = 'LOCK TABLE sale; SELECT pg_sleep(3600)'\nmax_duration = '2s'");
    let output = directory.run_ibb(&["export", "@source", "bundle", "--json", "--log", "log"]);
    assert_eq!(output.assert_failure("deadline_exceeded", &["--max-duration"]).parse_json()["ok"], false);
    assert!(directory.read("log").contains(r#""step":"end""#));
    assert_eq!(db.read_rows("sale").len(), 3);
}

fn max_duration_applies_to_compare_delta_and_copy() {
    let db = create_shop(Engine::Postgres);
    db.run_script(
        "CREATE FUNCTION stubborn(id int) RETURNS bool LANGUAGE plpgsql AS \
         $$BEGIN WHILE clock_timestamp() < now() + '2 min' LOOP \
         BEGIN PERFORM pg_sleep(1); EXCEPTION WHEN query_canceled THEN NULL; END; END LOOP; RETURN true; END$$",
    );
    let directory = create_job(&db, "[export]\nmax_duration = '1s'\ntables.sale.where = 'stubborn(id)'");
    let directory = &directory;
    let target = TestDatabase::new(Engine::Sqlite);
    std::thread::scope(|scope| {
        for command in [
            vec!["compare", "@source", "@source"],
            vec!["delta", "@source", "@source", "changes"],
            vec!["copy", "@source", &target.url, "--create"],
        ] {
            scope.spawn(move || {
                _ = directory.run_ibb(&command).assert_failure("deadline_exceeded", &["--max-duration"])
            });
        }
    });
    let running = "datname = current_database() AND state = 'active' AND query LIKE 'COPY%stubborn%'";
    assert_ne!(
        db.query_rows(&format!("SELECT count(*) FROM pg_stat_activity WHERE {running}")),
        ["0"],
        "ibb waited for the query to finish"
    );
}

fn generates_shell_completions() {
    for shell in ["bash", "zsh", "fish", "powershell"] {
        TestDirectory::new().run_ibb(&["completions", shell]).assert_exit_code(0, &["export", "max-rate"]);
    }
}

fn rejects_pattern_in_rename_columns() {
    let db = create_shop(Engine::Sqlite);
    create_job(&db, "export.tables.person.rename_columns.'sur*' = 'family'")
        .run_ibb(&EXPORT_ARGUMENTS)
        .assert_failure("invalid_job_file", &["`sur*` is a pattern"]);
}

fn only_import_accepts_per_target_settings() {
    let db = create_shop(Engine::Sqlite);
    let directory = create_job(&db, "compare.targets.source.exclude = ['sale']");
    directory
        .run_ibb(&["compare", "@source", "@source"])
        .assert_failure("invalid_job_file", &["`targets` is not a key here"]);
}

fn table_rules_accept_scalar_for_list() {
    let rules = "[export.tables.big_sale]\nkey = 'id'
        [export.tables.person]\nskip_columns = 'photo'
        add_columns.both = { sql = '{columns}', separator = ' || ', except = 'active' }
        [import.tables.sale]\nkey = 'id'\nskip_columns = 'note'
        [files.tables.sale]\nnull = 'n/a'\ndate_format = 'dmy'";
    let db = create_shop(Engine::Sqlite);
    let directory = create_job(&db, rules);
    assert_eq!(format_rows(&export_contents(&directory, &[]), "person")[0], "active=0 both=2Birch id=2 surname=Birch");

    let target = TestDatabase::with_script(
        Engine::Sqlite,
        "CREATE TABLE sale (id INTEGER, day DATE, amount INTEGER, note TEXT)",
    );
    directory.write("sale.csv", "id,day,amount,note\n1,3/4/2021,n/a,x\n");
    directory.run_ibb(&["import", "sale.csv", &target.url]).assert_success();
    assert_eq!(target.query_rows("SELECT day FROM sale WHERE amount IS NULL AND note IS NULL"), ["2021-04-03"]);
}

fn delta_rejects_resume_identity_flag() {
    TestDirectory::new()
        .run_ibb(&["delta", "a", "b", "c", "--resume-identity", "key"])
        .assert_failure("invalid_option", &["unexpected argument"]);
}

engine_tests![
    filters_and_transforms_tables,
    exports_queries_and_views_as_tables,
    hooks_run_in_batches_before_export,
    schema_drift_fails_masked_job_until_init_update,
    rate_limited_export_exceeds_max_duration,
];
tests![
    new_sequence_is_schema_drift,
    init_writes_job_with_valid_mask_suggestions,
    rejects_invalid_job_file_with_suggestion,
    flags_override_keys_but_extend_exclusions,
    interpolates_secrets_from_environment_and_redacts_them,
    log_has_entry_for_each_table,
    reads_table_in_configured_segment_count,
    resume_with_changed_rules_restarts_export,
    resume_discards_chunks_if_plan_checkpoint_is_corrupt,
    delta_and_recover_read_job_file_options,
    max_duration_cancels_long_running_statement,
    max_duration_exits_process_during_uncancellable_hook,
    max_duration_applies_to_compare_delta_and_copy,
    generates_shell_completions,
    rejects_pattern_in_rename_columns,
    only_import_accepts_per_target_settings,
    table_rules_accept_scalar_for_list,
    delta_rejects_resume_identity_flag,
];

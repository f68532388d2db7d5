//! Variables, the connection string that `init` writes, and the batches of hooks.

use crate::{
    job_file::{create_job, export_contents},
    servers::{Engine, TestDatabase, generate_unique_name},
    storage::create_clinic_database,
    support::{CommandOutput, TestDirectory, engine_tests, tests},
};

fn commands_do_not_require_variables_of_unused_keys() {
    let (db, directory) = crate::storage::export_clinic(&[]);
    let target = TestDatabase::new(Engine::Sqlite);
    directory
        .write("ibb.toml", "export.mask_key = '${UNSET}'\nimport.rejects = '${UNSET}'\nfiles.encoding = '${UNSET}'");
    directory.run_ibb(&["delta", "bundle", "bundle", "changes"]).assert_success();
    directory.run_ibb(&["compare", "bundle", "bundle"]).assert_success();
    directory.run_ibb(&["schema", "bundle"]).assert_success();
    directory.write("ibb.toml", "export.sign = '${UNSET}'\nexport.encrypt_to = '${UNSET}'");
    directory.run_ibb(&["plan", &db.url]).assert_success();
    directory.run_ibb(&["copy", &db.url, &target.url, "--create"]).assert_success();
    directory.run_ibb(&["compare", &db.url, &target.url]).assert_success();
    directory
        .run_ibb(&["delta", "bundle", "bundle", "signed"])
        .assert_failure("invalid_job_file", &["UNSET is not set"]);
}

fn init_escapes_user_name() {
    let db = TestDatabase::new(Engine::Postgres);
    let user = format!("{}@corp:1 %", generate_unique_name());
    db.run_script(&format!("CREATE ROLE \"{user}\" LOGIN PASSWORD 'p@ss'"));
    let mut url = url::Url::parse(&db.url).unwrap();
    url.set_username(&user.replace('%', "%25")).unwrap();
    url.set_password(Some("p@ss")).unwrap();
    let directory = TestDirectory::new();
    let created = directory.run_ibb(&["init", url.as_str()]);
    let updated = CommandOutput::from_command(
        directory.build_command(&["init", "@source", "--update"]).env("SOURCE_PASSWORD", "p@ss"),
    );
    db.run_script(&format!("DROP ROLE \"{user}\""));
    created.assert_success();
    updated.assert_exit_code(0, &["up to date"]);
}

fn hook_follows_comment_rules_of_engine(engine: Engine) {
    let db = TestDatabase::with_script(engine, "CREATE TABLE t (id INTEGER);\nINSERT INTO t VALUES (1)");
    let has_nested_comments = matches!(engine, Engine::Postgres | Engine::Mssql);
    let directory = create_job(&db, "export.before = [{ file = 'hook.sql' }]");
    directory.write("hook.sql", "/* outer /* inner */\nGO\nDELETE FROM t\nGO\n-- */\nGO\nINSERT INTO t VALUES (2)");
    export_contents(&directory, &[]);
    assert_eq!(db.read_rows("t"), if has_nested_comments { &["1", "2"][..] } else { &["2"] });
}

fn hook_keeps_separator_inside_postgres_strings() {
    let db = TestDatabase::with_script(Engine::Postgres, "CREATE TABLE t (body text)");
    let directory = create_job(&db, "export.before = [{ file = 'hook.sql' }]");
    directory.write("hook.sql", "INSERT INTO t VALUES ($a$'\nGO\n$a$)\nGO\nINSERT INTO t VALUES (E'\\'\nGO\n')\nGO 2");
    export_contents(&directory, &[]);
    assert_eq!(db.read_rows("t"), ["'\nGO\n"; 3]);
}

fn delta_compares_redacted_filters() {
    let db = create_clinic_database();
    let directory = create_job(&db, "");
    let export = |key_rule: &str, limit: u32, name: &str| {
        let rules = format!(
            "[export]\non_new = 'include'\ntable = 'q'\n{key_rule}\ntables.patients.mask.surname = 'null'\n\
             tables.q = {{ query = 'SELECT id FROM visits WHERE id < {limit}', mask.id = 'keep' }}"
        );
        create_job(&db, &rules)
            .run_ibb(&["export", "@source", directory.join_path(name).to_str().unwrap()])
            .assert_success();
    };
    let key_rule = "mask_key = 'a key that is long enough'";
    export(key_rule, 3, "old");
    export(key_rule, 3, "same");
    export(key_rule, 2, "narrower");
    export("", 3, "keyless");
    let entry = &directory.read_manifest("old")["tables"][0];
    assert_eq!(entry["filter"], "SELECT id FROM visits WHERE id < ?");
    // Deltas across releases depend on this value.
    assert_eq!(entry["filter_digest"], "d8214321283fd72d43f0ba97e3b721c8");
    directory.run_ibb(&["delta", "old", "same", "changes"]).assert_success();
    directory
        .run_ibb(&["delta", "old", "narrower", "deletes"])
        .assert_failure("precondition_failed", &["filtered differently"]);
    directory.run_ibb(&["delta", "keyless", "keyless", "unknown"]).assert_failure("precondition_failed", &["mask_key"]);
}

engine_tests![hook_follows_comment_rules_of_engine];
tests![
    commands_do_not_require_variables_of_unused_keys,
    init_escapes_user_name,
    hook_keeps_separator_inside_postgres_strings,
    delta_compares_redacted_filters,
];

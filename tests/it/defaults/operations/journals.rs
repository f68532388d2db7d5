//! Which journal a role uses, and when its SQL is run.

use crate::{
    conformance::{build_import_arguments, export_bundle, import_bundle},
    servers::{
        Engine::{self, Postgres, Sqlite},
        Role, ServerFeature, TestDatabase,
    },
    support::{PausedProcess, TestDirectory, engine_tests, tests},
};

const ITEM: &str = "CREATE TABLE item (id INTEGER PRIMARY KEY)";
const JOURNALS: &str = "SELECT schemaname, tableowner FROM pg_tables WHERE tablename LIKE '\\_ibb\\_journal%'";
const ADD_STEP: &str = r#"INSERT INTO _ibb_journal SELECT 'step:99', attempt,
    '{"what": "marker", "phase": "trigger", "table": {"name": "item"}, "up": ["CREATE TABLE public.marker ()"]}' FROM _ibb_journal WHERE id = 'run'"#;

fn export_item() -> TestDirectory {
    export_bundle(&TestDatabase::with_script(Sqlite, &format!("{ITEM};\nINSERT INTO item VALUES (1)")))
}

fn has_marker(db: &TestDatabase) -> bool {
    !db.query_rows("SELECT 1 FROM pg_tables WHERE tablename = 'marker'").is_empty()
}

fn each_role_uses_its_own_journal_and_history() {
    let teams = [Role::new(), Role::new()];
    let directory = export_item();
    let target = TestDatabase::new(Postgres);
    for team in &teams {
        target.run_script(&format!("CREATE SCHEMA {0} AUTHORIZATION {0}", team.name));
        let arguments = ["import", "bundle", &team.build_url(&target), "--create", "--into-schema", &team.name];
        directory.run_ibb(&[&arguments[..], &["--mode", "history"]].concat()).assert_success();
    }
    directory
        .run_ibb(&["status", &target.url])
        .assert_exit_code(0, &["contains bundle", &format!("belongs to {}", teams[1].name)]);
    import_bundle(&directory, &target, "--create").assert_success();
    let owners = "SELECT tablename FROM pg_tables WHERE tablename LIKE '\\_ibb%' AND schemaname = tableowner";
    assert_eq!(target.query_rows(owners), ["_ibb_history", "_ibb_history", "_ibb_journal", "_ibb_journal"]);
    assert_eq!(target.query_rows("SELECT id FROM public._ibb_journal"), ["held"]);
}

fn role_does_not_use_journal_that_less_privileged_role_owns() {
    let role = Role::new();
    let directory = export_item();
    let target = TestDatabase::with_script(
        Postgres,
        &format!("GRANT CREATE ON SCHEMA public TO {0};\n{ITEM};\nALTER TABLE item OWNER TO {0}", role.name),
    );
    let arguments = ["import", "bundle", &role.build_url(&target), "--mode", "replace", "--resume"];
    directory.run_ibb_with_failpoint("kill:emptied", &arguments).assert_exit_code(137, &[]);
    target.run_script(ADD_STEP);
    directory.run_ibb(&["recover", &target.url]).assert_failure("unfinished_import", &[&role.name, "unfinished"]);
    import_bundle(&directory, &target, "--mode replace --resume")
        .assert_failure("unfinished_import", &[&role.name, "unfinished"]);
    directory
        .run_ibb(&["recover", &target.url, "--journal-schema", "public"])
        .assert_failure("untrusted_sql", &["--trust-journal"]);
    assert!(!has_marker(&target));

    directory.run_ibb(&arguments).assert_success();
    let record = target.read_rows("_ibb_journal");
    directory
        .run_ibb_with_failpoint("kill:emptied", &build_import_arguments(&target, "--mode replace"))
        .assert_exit_code(137, &[]);
    import_bundle(&directory, &target, "--mode replace --resume").assert_success();
    assert_eq!(target.read_rows("_ibb_journal"), record);
    assert_eq!(target.query_rows(JOURNALS).len(), 2);
}

fn sql_is_not_run_from_journal_with_write_grants() {
    let [writer, group] = [Role::new(), Role::new()];
    let directory = export_item();
    for grant in [
        "INSERT ON _ibb_journal TO PUBLIC".to_owned(),
        format!("UPDATE (detail) ON _ibb_journal TO {}", writer.name),
        format!("ALL ON _ibb_journal TO {0}; ALTER ROLE {0} NOLOGIN; GRANT {0} TO {1}", group.name, writer.name),
    ] {
        let target = TestDatabase::with_script(Postgres, ITEM);
        directory
            .run_ibb_with_failpoint("kill:emptied", &build_import_arguments(&target, "--mode replace"))
            .assert_exit_code(137, &[]);
        target.run_script(&format!("GRANT {grant};\n{ADD_STEP}"));
        import_bundle(&directory, &target, "--mode replace --resume")
            .assert_failure("untrusted_sql", &["will not run", "--trust-journal"]);
        import_bundle(&directory, &target, "--mode replace --skip-loaded")
            .assert_failure("untrusted_sql", &["will not run"]);
        directory.run_ibb(&["recover", &target.url]).assert_failure("untrusted_sql", &["will not run"]);
        assert!(!has_marker(&target), "{grant}");
        directory.run_ibb(&["recover", &target.url, "--trust-journal"]).assert_success();
        assert!(has_marker(&target));
    }
}

fn failing_import_does_not_run_concurrently_added_sql() {
    let directory = export_item();
    let target = TestDatabase::with_script(Postgres, ITEM);
    import_bundle(&directory, &target, "").assert_success();
    target.run_script("GRANT INSERT ON _ibb_journal TO PUBLIC");
    let paused = PausedProcess::spawn_ibb(&directory, "emptied", &build_import_arguments(&target, "--mode replace"));
    target.run_script(&format!("{ADD_STEP};\nALTER TABLE item ADD CHECK (id < 0)"));
    paused.resume().assert_failure("constraint_violation", &["will not run"]);
    assert!(!has_marker(&target));
}

fn default_privileges_do_not_expose_new_journal() {
    let role = Role::new();
    let directory = export_item();
    let target = TestDatabase::with_script(
        Postgres,
        &format!("ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC, {};\n{ITEM}", role.name),
    );
    directory
        .run_ibb_with_failpoint("kill:emptied", &build_import_arguments(&target, "--mode replace"))
        .assert_exit_code(137, &[]);
    import_bundle(&directory, &target, "--mode replace --resume").assert_success();
    assert_eq!(target.read_rows("item"), ["1"]);
}

fn journal_that_administrator_created_and_granted_resumes() {
    let [administrator, loader] = [Role::new(), Role::new()];
    let directory = export_item();
    let target =
        TestDatabase::with_script(Postgres, &format!("GRANT CREATE ON SCHEMA public TO {}", administrator.name));
    directory.run_ibb(&["import", "bundle", &administrator.build_url(&target), "--create"]).assert_success();
    target.run_script(&format!(
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT SELECT, INSERT, UPDATE, DELETE ON item, _ibb_journal TO {0}; GRANT SELECT, UPDATE ON item_id_seq TO {0}",
        loader.name
    ));
    let arguments =
        ["import", "bundle", &loader.build_url(&target), "--mode", "replace", "--constraints", "keep", "--resume"];
    directory.run_ibb_with_failpoint("kill:emptied", &arguments).assert_exit_code(137, &[]);
    directory.run_ibb(&arguments).assert_exit_code(0, &["resuming"]);
    assert_eq!(target.query_rows(JOURNALS), [format!("public|{}", administrator.name)]);
}

fn journal_schema_is_used_by_every_command() {
    let directory = export_item();
    let target = TestDatabase::with_script(Postgres, &format!("CREATE SCHEMA operations;\n{ITEM}"));
    import_bundle(&directory, &target, "").assert_success();
    directory
        .run_ibb_with_failpoint(
            "kill:emptied",
            &build_import_arguments(&target, "--mode replace --journal-schema operations"),
        )
        .assert_exit_code(137, &[]);
    assert_eq!(target.query_rows("SELECT id FROM operations._ibb_journal WHERE id = 'run'"), ["run"]);
    directory.run_ibb(&["status", &target.url, "--journal-schema", "public"]).assert_exit_code(0, &["contains bundle"]);
    import_bundle(&directory, &target, "--mode replace --journal-schema public")
        .assert_failure("unfinished_import", &["operations._ibb_journal", "unfinished"]);
    directory.write("ibb.toml", "import.journal_schema = 'operations'");
    directory.run_ibb(&["status", &target.url]).assert_exit_code(0, &["unfinished"]);
    directory
        .run_ibb(&["recover", &target.url])
        .assert_exit_code(0, &["Indexes, constraints and triggers are restored"]);
}

fn view_with_journal_name_is_rejected(engine: Engine) {
    let directory = export_item();
    let target =
        TestDatabase::with_script(engine, &format!("{ITEM};\nCREATE VIEW \"_ibb_journal\" AS SELECT id FROM item"));
    import_bundle(&directory, &target, "").assert_failure("untrusted_sql", &["is not a plain table"]);
    assert!(target.read_rows("item").is_empty());
}

fn trigger_on_journal_is_rejected(engine: Engine) {
    let directory = export_item();
    let target = TestDatabase::with_script(engine, &format!("{ITEM};\nCREATE TABLE audit_log (n INTEGER)"));
    target.server.require_feature(ServerFeature::Triggers);
    import_bundle(&directory, &target, "").assert_success();
    let statements = target
        .server
        .build_audit_trigger_sql("item")
        .into_iter()
        .map(|sql| sql.replace("ON item", "ON \"_ibb_journal\""));
    target.connect().execute_all(&statements.collect::<Vec<_>>()).unwrap();
    import_bundle(&directory, &target, "--mode replace").assert_failure("untrusted_sql", &["has the trigger"]);
    assert!(target.read_rows("audit_log").is_empty());
}

fn sqlite_file_with_unfinished_import_is_not_trusted() {
    let directory = export_item();
    let target = TestDatabase::with_script(Sqlite, ITEM);
    import_bundle(&directory, &target, "").assert_success();
    target.run_script(
        r#"INSERT INTO _ibb_journal VALUES ('run', '1:x', '{}'), ('step:0', '1:x', '{"up": ["DELETE FROM item"]}')"#,
    );
    directory.run_ibb(&["recover", &target.url]).assert_failure("untrusted_sql", &["will not run"]);
    assert_eq!(target.read_rows("item"), ["1"]);
}

engine_tests![view_with_journal_name_is_rejected, trigger_on_journal_is_rejected];
tests![
    each_role_uses_its_own_journal_and_history,
    role_does_not_use_journal_that_less_privileged_role_owns,
    sql_is_not_run_from_journal_with_write_grants,
    failing_import_does_not_run_concurrently_added_sql,
    default_privileges_do_not_expose_new_journal,
    journal_that_administrator_created_and_granted_resumes,
    journal_schema_is_used_by_every_command,
    sqlite_file_with_unfinished_import_is_not_trusted,
];

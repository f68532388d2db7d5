//! `-v`, `-vv`, `--log`, signals, and the process-wide calls that only the CLI may make.

use std::process::Command;

use serde_json::Value;

use crate::{
    conformance::{build_import_arguments, export_bundle, import_bundle},
    job_file::create_job,
    masks::create_masked_job,
    servers::{
        Engine::{self, Sqlite},
        TestDatabase,
    },
    support::{PausedProcess, TestDirectory, engine_tests, get_repository_path, list_source_files, skip, tests},
};

const CREATE_TABLE: &str = "CREATE TABLE person (id INTEGER PRIMARY KEY, email VARCHAR(30))";

fn create_database(engine: Engine) -> TestDatabase {
    let db = TestDatabase::with_script(engine, CREATE_TABLE);
    db.insert_rows("person", ["86753091, 'secret1@example.com'", "86753092, 'secret2@example.com'"]);
    db
}

fn read_log(directory: &TestDirectory) -> Vec<Value> {
    directory.read("log").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn assert_log_ends_with(directory: &TestDirectory, expected_code: &str) {
    let lines = read_log(directory);
    assert_eq!(lines.iter().filter(|line| line["step"] == "end").count(), 1, "{lines:?}");
    assert_eq!(lines.last().unwrap()["error_code"], expected_code, "{lines:?}");
}

/// Asserts that `stderr` has SQL events, and none of the values that the tests treat as secret.
#[track_caller]
fn assert_sql_without_values(stderr: &str) {
    assert!(stderr.contains("] sql ("), "{stderr}");
    assert!(!["secret", "8675309", "sixteen"].iter().any(|value| stderr.contains(value)), "{stderr}");
}

fn verbose_prints_steps_and_no_sql() {
    let db = create_database(Sqlite);
    let directory = TestDirectory::new();
    let output = directory.run_ibb(&["export", &db.url, "bundle", "-v", "--json"]);
    assert_eq!(output.assert_success().parse_json()["ok"], true);
    assert!(output.stderr.contains(": export person\n") && !output.stderr.contains("] sql"), "{}", output.stderr);
    let output = directory.run_ibb(&["export", &db.url, "other"]);
    assert!(!output.assert_success().stderr.contains("] step"), "{}", output.stderr);
}

fn job_file_sets_verbosity() {
    let db = create_database(Sqlite);
    let directory = create_job(&db, "verbose = 2");
    assert_sql_without_values(&directory.run_ibb(&["export", "@source", "first"]).assert_success().stderr);
    let output = directory.run_ibb(&["export", "@source", "second", "-v"]);
    assert!(!output.assert_exit_code(0, &["] step"]).stderr.contains("] sql"), "{}", output.stderr);
}

fn sql_events_omit_row_values(engine: Engine) {
    let directory = export_bundle(&create_database(engine));
    let target = TestDatabase::with_script(engine, CREATE_TABLE);
    assert_sql_without_values(&import_bundle(&directory, &target, "--verify -vv").assert_success().stderr);
    target.run_script("UPDATE person SET email = 'secret3@example.com'");
    assert_sql_without_values(&import_bundle(&directory, &target, "--mode sync -vv").assert_success().stderr);
}

fn sql_events_omit_filter_literals() {
    let db = create_database(Sqlite);
    // SQLite treats a double-quoted name that matches no column as a string.
    for filter in ["email <> 'secret1@example.com' AND id > 86753090", "email <> \"secret1@example.com\""] {
        let rules = format!("[export.tables.person]\nwhere = {filter:?}\nmask.email = 'email'");
        let output = create_masked_job(&db, &rules).run_ibb(&["export", "@source", "bundle", "-vv"]);
        assert_sql_without_values(&output.assert_success().stderr);
    }
}

fn sql_events_omit_hook_text() {
    let directory = export_bundle(&create_database(Sqlite));
    directory.write("ibb.toml", "[import]\nbefore = ['SELECT 1 AS unquoted_secret']");
    let target = TestDatabase::with_script(Sqlite, CREATE_TABLE);
    assert_sql_without_values(&import_bundle(&directory, &target, "-vv").assert_success().stderr);
}

fn hook_error_omits_hook_text(engine: Engine) {
    let directory = export_bundle(&create_database(Sqlite));
    let target = TestDatabase::with_script(engine, CREATE_TABLE);
    for hook in ["UPDATE person SET missing = nothing_here, email = 'secret'", "DELETE FROM person p secret"] {
        directory.write("ibb.toml", format!("[import]\nbefore = [{hook:?}]"));
        let output = import_bundle(&directory, &target, "--json");
        output.assert_failure("hook_failed", &["entry 1 of 1 hook"]);
        assert!(!(output.stdout.clone() + &output.stderr).contains("secret"), "{}", output.stderr);
    }
    assert!(!format!("{:?}", ibb::Hook::Sql("secret".to_owned())).contains("secret"));
}

fn planning_error_of_masked_job_omits_literals() {
    for (engine, rule) in [
        (Sqlite, "where = \"email <> 'secret' AND missing = 1\""),
        (Engine::Postgres, "where = \"id <> 'secret'\""),
        (Engine::Postgres, "add_columns.extra = \"id + 'secret'\""),
    ] {
        let db = create_database(engine);
        let directory = create_masked_job(&db, &format!("[export.tables.person]\n{rule}\nmask.email = 'email'"));
        let output = directory.run_ibb(&["export", "@source", "bundle", "-vv"]);
        assert!(!output.assert_exit_code(2, &["person"]).stderr.contains("secret"), "{}", output.stderr);
    }
}

fn sql_events_omit_double_quoted_values_of_expressions() {
    let db = create_database(Sqlite);
    let rules = "[export.tables.person]\nmask.email = { sql = 'nullif(email, \"secret1@example.com\")' }";
    let output = create_masked_job(&db, rules).run_ibb(&["export", "@source", "bundle", "-vv"]);
    assert_sql_without_values(&output.assert_success().stderr);
}

fn log_has_start_line_while_step_runs() {
    let directory = export_bundle(&create_database(Sqlite));
    let target = TestDatabase::with_script(Sqlite, CREATE_TABLE);
    let count_lines = |key: &str, value: &str| {
        read_log(&directory).iter().filter(|line| line["table"] == "person" && line[key] == value).count()
    };
    let process = PausedProcess::spawn_ibb(&directory, "part-sent", &build_import_arguments(&target, "--log log"));
    assert_eq!(count_lines("name", "load"), 1);
    assert_eq!(count_lines("step", "start"), 1);
    assert_eq!(count_lines("step", "loaded"), 0);
    process.resume().assert_success();
    assert_eq!(count_lines("step", "loaded"), 1);
}

fn log_has_end_line_after_invalid_settings() {
    let directory = TestDirectory::new();
    directory
        .run_ibb(&["inspect", "bundle", "--log", "log", "--memory", "large"])
        .assert_failure("invalid_option", &["--memory"]);
    assert_log_ends_with(&directory, "invalid_option");
    let directory = TestDirectory::new();
    directory.write("ibb.toml", "[");
    directory.run_ibb(&["inspect", "bundle", "--log", "log"]).assert_failure("invalid_job_file", &[]);
    assert_log_ends_with(&directory, "invalid_job_file");
}

fn signals_cancel_job() {
    let db = create_database(Sqlite);
    for signal in ["INT", "TERM", "HUP"] {
        let directory = TestDirectory::new();
        let arguments = ["export", &db.url, "bundle", "--json", "--log", "log"];
        // The test runner itself may have inherited an ignored SIGHUP.
        let command = build_command_with_hangup(&directory, "default", &arguments);
        let output = PausedProcess::spawn_command(command, "before-manifest").terminate(signal);
        assert_eq!(
            output.assert_failure("cancelled", &["bundle is unfinished"]).parse_json()["error_code"],
            "cancelled"
        );
        assert_log_ends_with(&directory, "cancelled");
    }
}

fn ignored_hangup_does_not_cancel_job() {
    let db = create_database(Sqlite);
    let directory = TestDirectory::new();
    let command = build_command_with_hangup(&directory, "ignore", &["export", &db.url, "bundle"]);
    let process = PausedProcess::spawn_command(command, "before-manifest");
    process.send_signal("HUP");
    // A handler would run on another thread, and needs time to exit.
    std::thread::sleep(std::time::Duration::from_millis(300));
    process.resume().assert_success();
    directory.run_ibb(&["verify", "bundle"]).assert_success();
}

/// `disposition` of SIGHUP is `default`, or `ignore` as under `nohup`.
fn build_command_with_hangup(directory: &TestDirectory, disposition: &str, arguments: &[&str]) -> Command {
    if !cfg!(target_os = "linux") {
        skip("setting a signal disposition needs GNU env");
    }
    let mut command = Command::new("env");
    command.arg(format!("--{disposition}-signal=HUP")).arg(env!("CARGO_BIN_EXE_ibb")).args(arguments);
    command.current_dir(directory.join_path("")).env_remove("IBB_CONFIG");
    command
}

fn library_has_no_process_wide_calls() {
    const CALLS: [&str; 9] = [
        "process::exit",
        "println!",
        "print!",
        "set_hook",
        "rpassword",
        "ctrlc",
        "sqlite3_config",
        "mi_option_set",
        "set_global_default",
    ];
    // Failpoints are active only in debug builds.
    let allowed_paths = ["src/cli", "src/runtime/failpoint.rs"].map(get_repository_path);
    for path in list_source_files() {
        if !allowed_paths.iter().any(|allowed_path| path.starts_with(allowed_path)) {
            let source = std::fs::read_to_string(&path).unwrap();
            assert_eq!(CALLS.iter().find(|&call| source.contains(call)), None, "{}", path.display());
        }
    }
}

engine_tests![sql_events_omit_row_values, hook_error_omits_hook_text];
tests![
    verbose_prints_steps_and_no_sql,
    job_file_sets_verbosity,
    sql_events_omit_filter_literals,
    sql_events_omit_hook_text,
    sql_events_omit_double_quoted_values_of_expressions,
    planning_error_of_masked_job_omits_literals,
    log_has_start_line_while_step_runs,
    log_has_end_line_after_invalid_settings,
    signals_cancel_job,
    ignored_hangup_does_not_cancel_job,
    library_has_no_process_wide_calls,
];

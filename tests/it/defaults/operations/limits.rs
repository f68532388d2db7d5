//! `--memory` and `--jobs`.

use crate::{
    conformance::export_bundle,
    servers::{
        Engine::{Postgres, Sqlite},
        Role, TestDatabase,
    },
    support::{PausedProcess, tests},
};

const ITEM: &str = "CREATE TABLE item (id INTEGER PRIMARY KEY);\nINSERT INTO item VALUES (1)";

fn targets_wait_for_memory() {
    let directory = export_bundle(&TestDatabase::with_script(Sqlite, ITEM));
    let targets: Vec<_> = (0..6).map(|_| TestDatabase::new(Sqlite)).collect();
    let urls = targets.iter().map(|target| target.url.as_str());
    let arguments: Vec<_> = ["import", "bundle", "--create", "--memory", "64MB"].into_iter().chain(urls).collect();
    let paused = PausedProcess::spawn_ibb(&directory, "run-begun", &arguments);
    assert!(targets[1..].iter().all(|target| target.query_rows("SELECT name FROM sqlite_schema").is_empty()));
    paused.resume().assert_success();
    assert!(targets.iter().all(|target| target.read_rows("item") == ["1"]));
}

fn import_reports_total_required_memory_on_first_failure() {
    let columns = (0..1_000).map(|index| format!("c{index} INTEGER")).collect::<Vec<_>>().join(", ");
    let definitions: String = (0..20).map(|index| format!("CREATE TABLE t{index} ({columns});\n")).collect();
    let directory = export_bundle(&TestDatabase::with_script(Sqlite, &definitions));
    let failure = directory.run_ibb(&["import", "bundle", "sqlite:new.db", "--create", "--memory", "64MB"]);
    let stated_memory = failure
        .assert_failure("limit_exceeded", &["20 tables"])
        .stderr
        .split_once("use --memory ")
        .unwrap()
        .1
        .split(' ')
        .next()
        .unwrap();
    assert!(!directory.join_path("new.db").exists());
    directory.run_ibb(&["import", "bundle", "sqlite:new.db", "--create", "--memory", stated_memory]).assert_success();
}

fn result_reports_reduced_job_count() {
    let role = Role::new();
    let directory = export_bundle(&TestDatabase::with_script(Sqlite, ITEM));
    let target = TestDatabase::with_script(
        Postgres,
        &format!("ALTER ROLE {0} CONNECTION LIMIT 1; GRANT CREATE ON SCHEMA public TO {0}", role.name),
    );
    let arguments = ["import", "bundle", &role.build_url(&target), "--create", "--jobs", "3", "--quiet"];
    directory.run_ibb(&arguments).assert_exit_code(0, &["--jobs was reduced from 3 to 1", "too many connections"]);
    assert_eq!(target.read_rows("item"), ["1"]);
}

tests![
    targets_wait_for_memory,
    import_reports_total_required_memory_on_first_failure,
    result_reports_reduced_job_count
];

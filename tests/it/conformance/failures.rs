//! Interrupts an import at every failpoint, and then resumes or aborts it.

use std::collections::BTreeSet;

use super::*;
use crate::support::{PausedProcess, engine_tests};

/// Lists the first and last occurrence of each failpoint that an import reaches.
fn list_failpoints(directory: &TestDirectory, db: &TestDatabase, flags: &str) -> BTreeSet<String> {
    let output = directory.run_ibb_with_failpoint("list:all", &build_import_arguments(db, flags));
    let names: Vec<_> =
        output.assert_success().stderr.lines().filter_map(|line| line.strip_prefix("failpoint ")).collect();
    assert!(names.contains(&"part-loaded"), "{names:?}");
    let count_occurrences = |name: &&str| names.iter().filter(|other| *other == name).count();
    names.iter().flat_map(|name| [format!("{name}:1"), format!("{name}:{}", count_occurrences(name))]).collect()
}

fn resume_completes_after_interruption_at_any_failpoint(engine: Engine) {
    let source = create_shop(engine, SHOP, 1);
    let target = create_shop(engine, SHOP, 50);
    let directory = export_bundle(&source);
    let old = export_bundle(&target);
    let schema = target.dump_schema();
    let expected = read_contents(&source);
    for (failpoint_index, failpoint) in list_failpoints(&directory, &target, "--mode replace").iter().enumerate() {
        import_bundle(&old, &target, "--mode replace --allow-origin").assert_success();
        let (action, status) = [("kill", 137), ("fail", 2)][failpoint_index % 2];
        directory
            .run_ibb_with_failpoint(
                &format!("{action}:{failpoint}"),
                &build_import_arguments(&target, "--mode replace"),
            )
            .assert_exit_code(status, &[]);
        import_bundle(&directory, &target, "--mode replace --resume --verify").assert_success();
        assert_eq!(read_contents(&target), expected, "{action} at {failpoint}");
        assert_eq!(target.dump_schema(), schema, "{action} at {failpoint}");
    }
}

fn recover_restores_schema_after_kill_at_any_failpoint(engine: Engine) {
    let source = create_shop(engine, SHOP, 1);
    let target = create_shop(engine, SHOP, 50);
    let directory = export_bundle(&source);
    let schema = target.dump_schema();
    for failpoint in list_failpoints(&directory, &target, "--mode replace") {
        directory
            .run_ibb_with_failpoint(&format!("kill:{failpoint}"), &build_import_arguments(&target, "--mode replace"))
            .assert_exit_code(137, &[]);
        let recovered = directory.run_ibb(&["recover", &target.url]);
        if recovered.exit_code == Some(0) {
            assert_eq!(target.dump_schema(), schema, "{failpoint}");
        } else if engine == Engine::Mssql && target.server.is_emulator() {
            // Babelfish cannot leave a foreign key unvalidated, so the orphan rows must be deleted.
            recovered.assert_failure("constraint_violation", &["foreign key"]);
            target.run_script("DELETE FROM line;\nDELETE FROM purchase");
            directory.run_ibb(&["recover", &target.url]).assert_success();
            assert_eq!(target.dump_schema(), schema, "{failpoint}");
            import_bundle(&directory, &target, "--mode replace").assert_success();
        } else {
            target.server.require_feature(crate::servers::ServerFeature::UnvalidatedKeys);
            recovered.assert_failure("constraint_violation", &["not validated", "foreign key"]);
        }
        import_bundle(&directory, &target, "--mode replace --skip-loaded").assert_success();
        assert_eq!(read_contents(&target), read_contents(&source), "{failpoint}");
        assert_eq!(target.dump_schema(), schema, "{failpoint}");
    }
}

fn resume_after_interrupted_recover_fires_no_trigger(engine: Engine) {
    let script = "CREATE TABLE t (n INTEGER);\nCREATE TABLE audit_log (n INTEGER)";
    let source = TestDatabase::with_script(engine, script);
    let target = TestDatabase::with_script(engine, script);
    source.run_script("INSERT INTO t VALUES (1)");
    target.server.require_feature(crate::servers::ServerFeature::Triggers);
    target.connect().execute_all(&target.server.build_audit_trigger_sql("t")).unwrap();
    let directory = export_bundle(&source);
    let schema = target.dump_schema();
    let flags = "--table t --constraints keep";
    directory
        .run_ibb_with_failpoint("kill:emptied", &build_import_arguments(&target, flags))
        .assert_exit_code(137, &[]);
    let has_nothing_to_recover = engine == Engine::Sqlite;
    directory
        .run_ibb_with_failpoint("kill:step-up", &["recover", &target.url])
        .assert_exit_code(if has_nothing_to_recover { 0 } else { 137 }, &[]);
    import_bundle(&directory, &target, &format!("{flags} --resume")).assert_success();
    assert_eq!(target.read_rows("t"), source.read_rows("t"));
    assert_eq!(target.read_rows("audit_log").len(), 0);
    assert_eq!(target.dump_schema(), schema);
}

fn resumes_after_kill_during_create(engine: Engine) {
    let source = create_shop(engine, SHOP, 1);
    let directory = export_bundle(&source);
    let reference = TestDatabase::new(engine);
    import_bundle(&directory, &reference, "--create").assert_success();
    for failpoint in ["created", "before-emptying", "part-loaded", "step-up"] {
        let target = TestDatabase::new(engine);
        directory
            .run_ibb_with_failpoint(&format!("kill:{failpoint}"), &build_import_arguments(&target, "--create"))
            .assert_exit_code(137, &[]);
        import_bundle(&directory, &target, "--create --resume").assert_success();
        assert_eq!(read_contents(&target), read_contents(&source), "{failpoint}");
        assert_eq!(target.dump_schema().lines().count(), reference.dump_schema().lines().count(), "{failpoint}");
    }
}

fn interrupted_atomic_import_rolls_back(engine: Engine) {
    let directory = export_bundle(&create_shop(engine, SHOP, 1));
    let target = create_shop(engine, SHOP, 50);
    let before = (read_contents(&target), target.dump_schema());
    for failpoint in ["kill:emptied", "fail:part-loaded:2", "kill:before-end"] {
        assert_ne!(
            directory
                .run_ibb_with_failpoint(failpoint, &build_import_arguments(&target, "--mode replace --atomic"))
                .exit_code,
            Some(0)
        );
        assert_eq!(read_contents(&target), before.0, "{failpoint}");
        assert_eq!(target.dump_schema(), before.1, "{failpoint}");
        directory.run_ibb(&["status", &target.url]).assert_exit_code(0, &["imported nothing"]);
    }
}

fn running_or_pending_import_blocks_other_imports(engine: Engine) {
    let directory = export_bundle(&create_shop(engine, SHOP, 1));
    let target = create_shop(engine, SHOP, 50);
    let first = PausedProcess::spawn_ibb(&directory, "emptied", &build_import_arguments(&target, "--mode replace"));
    let is_one_transaction = engine == Engine::Sqlite;
    let (expected_code, expected_message) =
        if is_one_transaction { ("lock_timeout", "lock") } else { ("import_in_progress", "another ibb") };
    import_bundle(&directory, &target, "--mode replace --lock-timeout 100ms")
        .assert_failure(expected_code, &[expected_message]);
    first.kill();
    if !is_one_transaction {
        import_bundle(&directory, &target, "--mode replace")
            .assert_failure("unfinished_import", &["unfinished", "--resume", "ibb recover"]);
        assert_eq!(
            directory.run_ibb(&["status", &target.url, "--json"]).assert_success().parse_json()["targets"][0]["unfinished"]
                ["parts_left"],
            3
        );
    }
    import_bundle(&directory, &target, "--mode replace --resume").assert_success();
}

fn resume_retries_only_failed_target(engine: Engine) {
    let source = create_shop(engine, SHOP, 1);
    let valid_target = create_shop(engine, SHOP, 50);
    let failing_target = TestDatabase::new(engine);
    let directory = export_bundle(&source);
    let flags = format!("{} --mode replace --resume --json", failing_target.url);
    let states = |output: &CommandOutput| {
        [0, 1].map(|target_index| output.parse_json()["targets"][target_index]["state"].as_str().unwrap().to_owned())
    };
    assert_eq!(
        states(import_bundle(&directory, &valid_target, &flags).assert_failure("schema_mismatch", &["no table"])),
        ["loaded", "unchanged"]
    );
    failing_target.run_script(SHOP);
    assert_eq!(states(import_bundle(&directory, &valid_target, &flags).assert_success()), ["already_loaded", "loaded"]);
    assert_eq!(states(import_bundle(&directory, &valid_target, &flags).assert_success()), ["loaded", "loaded"]);
    assert_eq!(
        [read_contents(&valid_target), read_contents(&failing_target)],
        [read_contents(&source), read_contents(&source)]
    );
}

engine_tests![
    resume_completes_after_interruption_at_any_failpoint,
    recover_restores_schema_after_kill_at_any_failpoint,
    resume_after_interrupted_recover_fires_no_trigger,
    resumes_after_kill_during_create,
    interrupted_atomic_import_rolls_back,
    running_or_pending_import_blocks_other_imports,
    resume_retries_only_failed_target,
];

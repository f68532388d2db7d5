//! PostgreSQL-specific behaviour.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::Duration,
};

use ibb::testing::engine::{ConnectOptions, connection_string};
use serde_json::json;

use crate::{
    conformance::{build_import_arguments, export_bundle, import_bundle, swap::SwapScenario},
    servers::{Engine::Postgres, Role, TestDatabase, connect},
    support::{PausedProcess, TestDirectory, require_env, tests},
};

const PARENT_CHILD_SQL: &str = "CREATE TABLE parent (id int PRIMARY KEY);
    CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent);
    INSERT INTO parent VALUES (1);
    INSERT INTO child VALUES (1, 1)";

const COMPLEX_SCHEMA_SQL: &str = r#"CREATE SCHEMA "odd ""s";
    CREATE TYPE mood AS ENUM ('sad', 'it''s ok');
    CREATE DOMAIN price AS numeric(8, 2) NOT NULL DEFAULT 1 CHECK (VALUE > 0);
    CREATE TYPE pair AS (a int, b mood[]);
    CREATE SEQUENCE alone START 5 INCREMENT 5;
    SELECT nextval('alone');
    CREATE TABLE "odd ""s"."T;--" (id serial PRIMARY KEY, "_row_hash" mood, cost price, "a""b" pair,
        twice numeric GENERATED ALWAYS AS (cost * 2) STORED, name text COLLATE "C" CHECK (name <> ''), UNIQUE (name) DEFERRABLE);
    CREATE INDEX lowered ON "odd ""s"."T;--" (lower(name) DESC) INCLUDE (id) WHERE id > 0;
    INSERT INTO "odd ""s"."T;--" ("_row_hash", cost, "a""b", name) VALUES ('it''s ok', 2.5, (1, '{sad}'), 'x'), (NULL, 1, NULL, NULL);
    CREATE TABLE split (id int, day date, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
    CREATE TABLE split_old PARTITION OF split FOR VALUES FROM (MINVALUE) TO ('2020-01-01') PARTITION BY HASH (id);
    CREATE TABLE split_old_all PARTITION OF split_old FOR VALUES WITH (MODULUS 1, REMAINDER 0);
    CREATE TABLE split_rest PARTITION OF split DEFAULT;
    INSERT INTO split VALUES (1, '1999-01-01'), (2, 'infinity');
    CREATE TABLE uses_split (id int, day date, FOREIGN KEY (id, day) REFERENCES split);
    INSERT INTO uses_split VALUES (1, '1999-01-01');
    CREATE TABLE animal (name text);
    CREATE TABLE bird (wings int) INHERITS (animal);
    INSERT INTO animal VALUES ('cat');
    INSERT INTO bird VALUES ('owl', 2);
    CREATE TABLE no_columns ();
    INSERT INTO no_columns DEFAULT VALUES"#;

fn read_complex_schema_rows(db: &TestDatabase) -> Vec<Vec<String>> {
    let tables = [r#""odd ""s"."T;--""#, "split", "split_rest", "uses_split", "ONLY animal", "bird", "no_columns"];
    tables.map(|table| db.query_rows(&format!("SELECT t::text FROM {table} t"))).into()
}

fn creates_and_replaces_types_partitions_and_inheritance() {
    let source = TestDatabase::with_script(Postgres, COMPLEX_SCHEMA_SQL);
    let target = TestDatabase::new(Postgres);
    let directory = export_bundle(&source);
    for flags in ["--create", "--mode replace", "--mode replace --constraints keep", "--mode replace --atomic"] {
        import_bundle(&directory, &target, &format!("--verify {flags}")).assert_success();
        assert_eq!(read_complex_schema_rows(&target), read_complex_schema_rows(&source), "{flags}");
        assert_eq!(target.dump_schema(), source.dump_schema(), "{flags}");
    }
    assert_eq!(target.query_rows(r#"SELECT nextval('alone'), nextval('"odd ""s"."T;--_id_seq"')"#), ["10|3"]);
}

fn rebuild_preserves_comments_grants_and_index_options() {
    let script = "CREATE TABLE t (id int CONSTRAINT t_key PRIMARY KEY WITH (fillfactor = 70), up int CONSTRAINT t_up REFERENCES t, n int);
        CREATE INDEX t_n ON t (n DESC NULLS LAST) WITH (fillfactor = 50);
        CREATE TABLE grouped (id int PRIMARY KEY, n int);
        CREATE VIEW by_key AS SELECT id, n FROM grouped GROUP BY id;
        COMMENT ON INDEX t_n IS 'it''s';
        COMMENT ON CONSTRAINT t_key ON t IS 'key';
        COMMENT ON CONSTRAINT t_up ON t IS 'up';
        GRANT SELECT ON t TO PUBLIC;
        INSERT INTO t SELECT n, 1, n FROM generate_series(1, 20000) n;
        INSERT INTO grouped SELECT id, n FROM t";
    let source = TestDatabase::with_script(Postgres, script);
    let target = TestDatabase::with_script(Postgres, script);
    let index = || target.query_rows("SELECT 't_n'::regclass::oid");
    let before = index();
    import_bundle(&export_bundle(&source), &target, "--mode replace").assert_success();
    assert_eq!(target.dump_schema(), source.dump_schema());
    assert_ne!(index(), before);
    assert_eq!(target.query_rows("SELECT reltuples FROM pg_class WHERE relname = 't'"), ["20000"]);
}

fn export_reads_consistent_snapshot() {
    let db = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    let directory = TestDirectory::new();
    let export =
        PausedProcess::spawn_ibb(&directory, "piece-exported", &["export", &db.url, "bundle", "--jobs", "1", "--json"]);
    db.run_script("INSERT INTO parent VALUES (2); INSERT INTO child VALUES (2, 2)");
    let tables = &export.resume().assert_success().parse_json()["tables"];
    assert_eq!(tables[0]["rows"], 1);
    assert_eq!(tables[1]["rows"], 1);
}

fn export_opens_one_connection_per_job() {
    let tables: Vec<_> = (0..6).map(|table_index| format!("CREATE TABLE t{table_index} AS SELECT 1 AS n")).collect();
    let sessions =
        "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'counted'";
    for jobs in ["1", "4"] {
        let db = TestDatabase::with_script(Postgres, &tables.join(";\n"));
        let directory = TestDirectory::new();
        let url = format!("{}{}application_name=counted", db.url, if db.url.contains('?') { '&' } else { '?' });
        let export =
            PausedProcess::spawn_ibb(&directory, "piece-exported", &["export", &url, "bundle", "--jobs", jobs]);
        assert_eq!(db.query_rows(sessions), [jobs]);
        export.resume().assert_success();
    }
}

fn segmented_table_contains_each_row_once() {
    let script = "CREATE TABLE big (id bigint PRIMARY KEY, filler text)";
    let source = TestDatabase::with_script(Postgres, script);
    let target = TestDatabase::with_script(Postgres, script);
    source.run_script(
        "INSERT INTO big SELECT n, repeat('x', 500) FROM generate_series(1, 30000) n UNION ALL SELECT 1.8e18, ''",
    );
    let directory = export_bundle(&source);
    assert!(directory.read_manifest("bundle")["tables"][0]["parts"].as_array().unwrap().len() > 1);
    directory
        .run_ibb_with_failpoint("kill:part-loaded", &build_import_arguments(&target, "--jobs 1"))
        .assert_exit_code(137, &[]);
    import_bundle(&directory, &target, "--resume").assert_success();
    let totals = "SELECT count(*), sum(id), sum(length(filler)) FROM big";
    assert_eq!(target.query_rows(totals), source.query_rows(totals));
}

fn segments_table_with_mostly_toasted_values() {
    let script = "CREATE TABLE t (id int, body text);\nALTER TABLE t ALTER body SET STORAGE EXTERNAL";
    let source = TestDatabase::with_script(Postgres, script);
    let target = TestDatabase::with_script(Postgres, script);
    source.run_script("INSERT INTO t SELECT n, repeat(md5(n::text), 400) FROM generate_series(1, 1000) n");
    let directory = export_bundle(&source);
    assert!(directory.read_manifest("bundle")["tables"][0]["parts"].as_array().unwrap().len() > 1);
    import_bundle(&directory, &target, "").assert_success();
    let totals = "SELECT count(*), sum(id), sum(hashtext(body)) FROM t";
    assert_eq!(target.query_rows(totals), source.query_rows(totals));
}

const TERMINATE_SESSIONS_SQL: &str = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";

fn lost_connection_fails_export_and_import_retries() {
    let source = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    let target = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    let directory = TestDirectory::new();
    let export =
        PausedProcess::spawn_ibb(&directory, "piece-exported", &["export", &source.url, "bundle", "--jobs", "1"]);
    source.run_script(TERMINATE_SESSIONS_SQL);
    export.resume().assert_failure("connection_failed", &["cannot export"]);
    assert!(!directory.join_path("bundle/manifest.json").exists());
    directory
        .run_ibb_with_failpoint("kill:piece-exported", &["export", &source.url, "bundle"])
        .assert_exit_code(137, &[]);
    directory.run_ibb(&["export", &source.url, "bundle", "--resume"]).assert_exit_code(0, &["starting again"]);
    let import =
        PausedProcess::spawn_ibb(&directory, "part-sent", &build_import_arguments(&target, "--mode replace --jobs 1"));
    target.run_script(TERMINATE_SESSIONS_SQL);
    import.resume().assert_exit_code(0, &["trying again"]);
    assert_eq!(target.read_rows("child"), source.read_rows("child"));
    assert_eq!(target.dump_schema(), source.dump_schema());
}

fn detects_rows_and_commits_lost_in_server_crash() {
    let directory = export_bundle(&TestDatabase::with_script(Postgres, PARENT_CHILD_SQL));
    let flags = "--mode replace --jobs 1";
    let reopen_part_sql = "INSERT INTO _ibb_journal SELECT 'part:1:0', attempt, '0' FROM _ibb_journal WHERE id = 'run'";
    for (data_loss_sql, expected_message, retry_flags) in [
        (TERMINATE_SESSIONS_SQL, "child contains 0 rows, but 1 were loaded", "--mode replace --skip-loaded"),
        (reopen_part_sql, "lost work that it had committed", "--mode replace --resume"),
    ] {
        let target = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
        let paused = PausedProcess::spawn_ibb(&directory, "counters-set", &build_import_arguments(&target, flags));
        target.run_script(&format!("SET ibb.loading = on; DELETE FROM child; {data_loss_sql}"));
        paused.resume().assert_failure("verification_failed", &[expected_message]);
        import_bundle(&directory, &target, retry_flags).assert_success();
        assert_eq!(target.read_rows("child").len(), 1);
    }
}

fn recover_on_full_disk_keeps_constraints_pending() {
    let source = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    let target = TestDatabase::new(Postgres);
    let directory = export_bundle(&source);
    directory
        .run_ibb_with_failpoint("kill:emptied", &build_import_arguments(&target, "--create"))
        .assert_exit_code(137, &[]);
    target.run_script(
        "CREATE FUNCTION fill_up() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN RAISE disk_full; END';
        CREATE EVENT TRIGGER filled ON ddl_command_start EXECUTE FUNCTION fill_up()",
    );
    directory.run_ibb(&["recover", &target.url]).assert_failure("resource_exhausted", &["disk_full", "recover again"]);
    target.run_script("DROP EVENT TRIGGER filled;\nDROP FUNCTION fill_up");
    import_bundle(&directory, &target, "--create --resume").assert_success();
    assert_eq!(target.read_rows("child"), source.read_rows("child"));
    assert_eq!(target.dump_schema(), source.dump_schema());
}

fn export_without_snapshot_resumes_from_completed_parts() {
    let db = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE a AS SELECT md5(n::text) FROM generate_series(1, 5000) n;\nCREATE TABLE b AS SELECT 1 AS n",
    );
    let directory = TestDirectory::new();
    let arguments = ["export", &db.url, "bundle", "--consistency", "none", "--jobs", "1", "--resume"];
    directory.run_ibb_with_failpoint("kill:piece-exported", &arguments).assert_exit_code(137, &[]);
    db.run_script("DELETE FROM a");
    directory.run_ibb(&arguments).assert_exit_code(0, &["resuming", "5,001 rows"]);
    directory.run_ibb(&["verify", "bundle"]).assert_success();
}

fn superseded_import_cannot_insert_rows() {
    let script = "CREATE TABLE t (n int);\nINSERT INTO t VALUES (1)";
    let directory = export_bundle(&TestDatabase::with_script(Postgres, script));
    let target = TestDatabase::with_script(Postgres, script);
    let stale =
        PausedProcess::spawn_ibb(&directory, "part-sent", &build_import_arguments(&target, "--mode replace --jobs 1"));
    target.run_script(TERMINATE_SESSIONS_SQL);
    import_bundle(&directory, &target, "--mode replace --resume").assert_success();
    stale.resume().assert_failure("import_in_progress", &["taken this import over"]);
    assert_eq!(target.read_rows("t"), ["1"]);
}

fn sigint_prints_resume_hint_and_writes_stay_blocked() {
    let directory = export_bundle(&TestDatabase::with_script(Postgres, PARENT_CHILD_SQL));
    let target = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    PausedProcess::spawn_ibb(&directory, "emptied", &build_import_arguments(&target, "--mode replace"))
        .interrupt()
        .assert_failure("cancelled", &["--resume", "ibb recover"]);
    let mut writer = connection_string::open(&target.url).unwrap().connect_target(ConnectOptions::default()).unwrap();
    for change in ["INSERT INTO child VALUES (5, 5)", "UPDATE parent SET id = 2"] {
        let failure = writer.execute(&format!("RESET ibb.loading; {change}")).unwrap_err();
        assert!(failure.to_string().contains("an ibb import holds this table"), "{failure}");
    }
    directory.run_ibb(&["recover", &target.url]).assert_exit_code(0, &["not fully loaded", "child"]);
}

fn readers_see_old_rows_until_atomic_import_commits() {
    let source = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    let target = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    source.run_script("UPDATE child SET id = 9");
    let directory = export_bundle(&source);
    let import =
        PausedProcess::spawn_ibb(&directory, "before-end", &build_import_arguments(&target, "--mode replace --atomic"));
    let mut reader = target.connect();
    reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SET lock_timeout = '1s'; SELECT 1").unwrap();
    assert_eq!(target.read_rows("child"), ["1|1"]);
    import.resume().assert_success();
    assert_eq!(reader.query_count("SELECT id FROM child").unwrap(), 1);
    assert_eq!(target.read_rows("child"), ["9|1"]);
}

fn failed_atomic_import_does_not_lower_sequence() {
    let script = "CREATE TABLE t (id serial);\nINSERT INTO t DEFAULT VALUES";
    let directory = export_bundle(&TestDatabase::with_script(Postgres, script));
    let target = TestDatabase::with_script(Postgres, script);
    target.run_script("INSERT INTO t DEFAULT VALUES");
    directory
        .run_ibb_with_failpoint("kill:before-end", &build_import_arguments(&target, "--mode replace --atomic"))
        .assert_exit_code(137, &[]);
    assert_eq!(target.query_rows("SELECT nextval('t_id_seq')"), ["3"]);
}

fn lock_timeout_reports_blocking_session() {
    let directory = export_bundle(&TestDatabase::with_script(Postgres, PARENT_CHILD_SQL));
    let target = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    let mut lock_holder = connect(&format!("{}?application_name=nightly_report", target.url));
    let schema = target.dump_schema();
    lock_holder.execute("BEGIN; UPDATE child SET id = id").unwrap();
    import_bundle(&directory, &target, "--mode replace --lock-timeout 200ms")
        .assert_failure("lock_timeout", &["lock", "nightly_report", "child", "unchanged"]);
    drop(lock_holder);
    assert_eq!(target.read_rows("child").len(), 1);
    assert_eq!(target.dump_schema(), schema);
}

fn keep_constraints_reports_each_missing_privilege() {
    let role = Role::new();
    let directory = export_bundle(&TestDatabase::with_script(Postgres, PARENT_CHILD_SQL));
    let target = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    let name = &role.name;
    let url = role.build_url(&target);
    target.run_script(&format!(
        "REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT SELECT, DELETE ON parent, child TO {name}"
    ));
    let import =
        |constraints| directory.run_ibb(&["import", "bundle", &url, "--mode", "replace", "--constraints", constraints]);
    import("rebuild").assert_failure("permission_denied", &["only the owner", "--constraints keep"]);
    import("keep").assert_failure("permission_denied", &[&format!(r#"GRANT INSERT ON "public"."child" TO "{name}""#)]);
    target.run_script(&format!("GRANT INSERT ON parent, child TO {name}"));
    let failure = import("keep");
    let hint = failure.assert_failure("permission_denied", &["a DBA can"]).stderr.split_once("on it: ").unwrap().1;
    target.run_script(&format!(
        "{}; GRANT SELECT, INSERT, UPDATE, DELETE ON _ibb_journal TO {name}",
        hint.rsplit_once(": permission denied").unwrap().0
    ));
    assert!(!import("keep").assert_success().stdout.contains("secret-word"));
}

fn non_superuser_owner_revalidates_foreign_keys_on_server() {
    let role = Role::new();
    let source = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    let target = TestDatabase::new(Postgres);
    target.run_script(&format!(
        "GRANT CREATE ON SCHEMA public TO {0}; SET ROLE {0}; {1}",
        role.name,
        PARENT_CHILD_SQL.replace('\n', " ")
    ));
    let directory = export_bundle(&source);
    let schema = target.dump_schema();
    directory
        .run_ibb_with_failpoint(
            "kill:part-loaded",
            &["import", "bundle", &role.build_url(&target), "--mode", "replace"],
        )
        .assert_exit_code(137, &[]);
    assert_eq!(target.query_rows("SELECT count(*) FROM pg_constraint WHERE contype = 'f'"), ["0"]);
    directory
        .run_ibb(&["import", "bundle", &role.build_url(&target), "--mode", "replace", "--resume"])
        .assert_success();
    assert_eq!(target.read_rows("child"), source.read_rows("child"));
    assert_eq!(target.dump_schema(), schema);
}

fn each_mode_needs_only_documented_privileges() {
    let tables = "CREATE TABLE parent (id serial PRIMARY KEY, name text);
        CREATE TABLE child (id serial PRIMARY KEY, parent int REFERENCES parent);
        INSERT INTO parent (name) VALUES ('a'), ('b');
        INSERT INTO child (parent) VALUES (1), (2)";
    let source = TestDatabase::with_script(Postgres, tables);
    let directory = export_bundle(&source);
    std::fs::rename(directory.join_path("bundle"), directory.join_path("old")).unwrap();
    source
        .run_script("DELETE FROM child WHERE id = 2; UPDATE parent SET name = 'c'; INSERT INTO parent DEFAULT VALUES");
    directory.run_ibb(&["export", &source.url, "bundle"]).assert_success();
    directory.run_ibb(&["delta", "old", "bundle", "delta"]).assert_success();

    let sequences = "SELECT, UPDATE ON ALL SEQUENCES IN SCHEMA public";
    let write_privileges = ["SELECT, INSERT, UPDATE, DELETE ON parent, child", sequences];
    let history_privileges = ["SELECT, INSERT, UPDATE ON parent, child", "SELECT, INSERT, DELETE ON _ibb_history"];
    for (initial_flags, arguments, privileges, parent_count) in [
        ("--create", "bundle --mode sync", write_privileges, "3"),
        ("--create", "delta", write_privileges, "3"),
        ("--create", "bundle --mode append", ["SELECT, INSERT ON parent, child", sequences], "3"),
        ("--create --mode history --as-of 2020-01-01", "bundle --mode history", history_privileges, "5"),
    ] {
        let role = Role::new();
        let target = TestDatabase::new(Postgres);
        let run = |url: &str, command_line: &str| {
            let (bundle, flags) = command_line.split_once(' ').unwrap_or((command_line, ""));
            directory
                .run_ibb(&[vec!["import", bundle, url], flags.split_whitespace().collect()].concat())
                .assert_success();
        };
        run(&target.url, &format!("old {initial_flags}"));
        target.run_script("REVOKE CREATE ON SCHEMA public FROM PUBLIC");
        for privilege in privileges.into_iter().chain(["SELECT, INSERT, UPDATE, DELETE ON _ibb_journal"]) {
            target.run_script(&format!("GRANT {privilege} TO {}", role.name));
        }
        run(&role.build_url(&target), arguments);
        assert_eq!(target.query_rows("SELECT count(*) FROM parent"), [parent_count], "{arguments}");
    }
}

fn closes_all_sessions_cleanly() {
    let source = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    let target = TestDatabase::new(Postgres);
    import_bundle(&export_bundle(&source), &target, "--create").assert_success();
    for db in [source, target] {
        let database_filter = "WHERE datname = current_database()";
        let session_count_sql =
            format!("SELECT count(*) FROM pg_stat_activity {database_filter} AND backend_type = 'client backend'");
        // `pg_stat_database` counts a session only when it ends.
        let have_ended = (0..600).any(|_| {
            thread::sleep(Duration::from_millis(50));
            db.query_rows(&session_count_sql) == ["1"]
        });
        assert!(have_ended);
        assert_eq!(
            db.query_rows(&format!("SELECT sessions > 1, sessions_abandoned FROM pg_stat_database {database_filter}")),
            ["t|0"]
        );
    }
}

fn row_level_security_fails_export_instead_of_filtering() {
    let role = Role::new();
    let db = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    let directory = TestDirectory::new();
    db.run_script(&format!(
        "GRANT SELECT ON parent, child TO {}; ALTER TABLE child ENABLE ROW LEVEL SECURITY",
        role.name
    ));
    directory
        .run_ibb(&["export", &role.build_url(&db), "bundle"])
        .assert_failure("permission_denied", &["child", "row-level security"]);
    assert!(!directory.join_path("bundle").exists());
}

fn connection_error_omits_password() {
    let db = TestDatabase::new(Postgres);
    let directory = TestDirectory::new();
    let mut url = url::Url::parse(&db.url).unwrap();
    url.set_path("no_such_database");
    directory
        .run_ibb(&["export", url.as_str(), "bundle"])
        .assert_failure("not_found", &["no_such_database", "does not exist"]);
    url.set_username("nobody_at_all").and(url.set_password(Some("secret-word"))).unwrap();
    assert!(
        !directory
            .run_ibb(&["export", url.as_str(), "bundle"])
            .assert_failure("authentication_failed", &["nobody_at_all"])
            .stderr
            .contains("secret-word")
    );
}

fn preflight_validates_native_types_on_server() {
    let source = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE t (address text, at timestamp);\nINSERT INTO t VALUES ('not one', 'infinity')",
    );
    let directory = export_bundle(&source);
    let target = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE t (address inet, at timestamp);\nINSERT INTO t DEFAULT VALUES",
    );
    import_bundle(&directory, &target, "--mode replace").assert_failure("constraint_violation", &["not one", "inet"]);
    assert_eq!(target.read_rows("t"), ["NULL|NULL"]);
}

fn verify_accepts_server_normalized_text() {
    let source = TestDatabase::with_script(Postgres, r#"CREATE TABLE t AS SELECT '{"a":1}' AS doc"#);
    let target = TestDatabase::with_script(Postgres, "CREATE TABLE t (doc jsonb)");
    import_bundle(&export_bundle(&source), &target, "--verify").assert_success();
    assert_eq!(target.read_rows("t"), [r#"{"a": 1}"#]);
}

fn import_succeeds_under_connection_limit() {
    let role = Role::new();
    let source = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    let target = TestDatabase::new(Postgres);
    target.run_script(&format!("GRANT CREATE ON SCHEMA public TO {0}; ALTER ROLE {0} CONNECTION LIMIT 1", role.name));
    export_bundle(&source)
        .run_ibb(&["import", "bundle", &role.build_url(&target), "--create", "--jobs", "4"])
        .assert_success();
    assert_eq!(target.read_rows("child"), ["1|1"]);
}

fn copies_many_small_tables_in_groups() {
    let table = |table_index: usize| {
        let key = table_index / 2;
        let kind = if table_index % 7 == 3 { "int[]" } else { "text" };
        format!(
            "CREATE TABLE t{table_index} (id int PRIMARY KEY, up int REFERENCES t{key}, v {kind});\nINSERT INTO t{table_index} VALUES (1, 1, '{{{table_index}}}');\n"
        )
    };
    let source = TestDatabase::with_script(Postgres, &(0..60).map(table).collect::<String>());
    let target = TestDatabase::new(Postgres);
    let directory = export_bundle(&source);
    let all_rows_sql =
        Vec::from_iter((0..60).map(|table_index| format!("SELECT {table_index}, v::text FROM t{table_index}")))
            .join(" UNION ALL ");
    import_bundle(&directory, &target, "--create").assert_success();
    directory
        .run_ibb_with_failpoint("kill:part-loaded:3", &build_import_arguments(&target, "--mode replace"))
        .assert_exit_code(137, &[]);
    import_bundle(&directory, &target, "--mode replace --resume --verify").assert_success();
    assert_eq!(target.query_rows(&all_rows_sql), source.query_rows(&all_rows_sql));
    assert_eq!(target.dump_schema(), source.dump_schema());
}

fn validates_tls_certificate_and_password() {
    let url = require_env("IBB_TEST_POSTGRES_TLS_URL");
    let directory = TestDirectory::new();
    connect(&url)
        .execute("CREATE TABLE IF NOT EXISTS t AS SELECT md5(n::text) FROM generate_series(1, 20000) n")
        .unwrap();
    directory.run_ibb(&["export", &format!("{url}?sslmode=require"), "bundle"]).assert_exit_code(0, &["20,000 rows"]);
    directory
        .run_ibb(&["export", &format!("{url}?sslmode=verify-full"), "other"])
        .assert_failure("authentication_failed", &["certificate"]);
    let mut wrong_password_url = url::Url::parse(&url).unwrap();
    wrong_password_url.set_password(Some("wrong-word")).unwrap();
    assert!(
        !directory
            .run_ibb(&["export", wrong_password_url.as_str(), "other"])
            .assert_failure("authentication_failed", &["password authentication failed"])
            .stderr
            .contains("wrong-word")
    );
}

fn concurrent_reader_never_sees_old_data_after_new_during_swap() {
    let scenario = SwapScenario::new(Postgres, 3);
    scenario.stage_version(1, 3);
    let swapped = AtomicBool::new(false);
    let read = |db: &TestDatabase| loop {
        if let Ok(version) = connection_string::open(&db.url)
            .unwrap()
            .connect_source()
            .and_then(|mut reader| reader.query_count("SELECT n FROM night"))
        {
            break version;
        }
    };
    let versions = thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let versions = scenario.targets.iter().cycle().map(read);
            versions.take_while(|_| !swapped.load(Relaxed)).collect::<Vec<_>>()
        });
        let mut idle = scenario.targets[0].connect();
        let swap = scenario.run_swap("", "");
        swapped.store(true, Relaxed);
        swap.assert_success();
        assert!(idle.query_count("SELECT n FROM night").is_err());
        reader.join().unwrap()
    });
    assert!(versions.is_sorted(), "{versions:?}");
    scenario.assert_live_version(1);
}

fn staging_copies_grants_and_settings_or_prints_commands() {
    let scenario = SwapScenario::new(Postgres, 1);
    let live_database = &scenario.targets[0];
    let name = scenario.targets[0].query_rows("SELECT current_database()").remove(0);
    live_database.run_script(&format!(
        "REVOKE TEMP ON DATABASE {name} FROM PUBLIC; ALTER DATABASE {name} SET search_path = \"a b\", public"
    ));
    let reader = live_database.connect();
    import_bundle(&export_bundle(live_database), live_database, "--stage")
        .assert_failure("precondition_failed", &["pg_dump", "REVOKE ALL", "search_path"]);
    drop(reader);
    scenario.stage_version(1, 1);
    scenario.run_swap("", "").assert_success();
    assert_eq!(live_database.query_rows("SHOW search_path"), ["\"a b\", public"]);
}

fn preserves_decimals_of_every_scale_and_precision() {
    let digits = "trunc((random()::numeric - 0.5) * 10::numeric ^ (n % 19))";
    let build_column_pair = |scale| {
        format!(
            "({digits} * 1e-{scale})::numeric(18, {scale}) AS narrow{scale},
            ({digits} * 10::numeric ^ (n % 21) * 1e-{scale})::numeric(38, {scale}) AS wide{scale}"
        )
    };
    let columns = Vec::from_iter((0..=18).map(build_column_pair)).join(", ");
    let script = format!("SELECT setseed(0.25);\nCREATE TABLE t AS SELECT {columns} FROM generate_series(1, 400) n");
    let source = TestDatabase::with_script(Postgres, &script);
    let target = TestDatabase::new(Postgres);
    import_bundle(&export_bundle(&source), &target, "--create").assert_success();
    let rows = |db: &TestDatabase| db.query_rows("SELECT t::text FROM t ORDER BY 1");
    assert_eq!(rows(&target), rows(&source));
    assert_eq!(rows(&target).len(), 400);
}

fn exports_foreign_keys_of_partition_with_different_column_order() {
    let source = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE whole (gone int, a int, b int, PRIMARY KEY (a, b)) PARTITION BY RANGE (a);
        ALTER TABLE whole DROP gone;
        CREATE TABLE piece (b int NOT NULL, a int NOT NULL);
        ALTER TABLE whole ATTACH PARTITION piece DEFAULT;
        CREATE TABLE other (x int PRIMARY KEY, y int, CONSTRAINT to_piece FOREIGN KEY (y, x) REFERENCES piece (a, b));
        ALTER TABLE piece ADD CONSTRAINT from_piece FOREIGN KEY (b) REFERENCES other",
    );
    let tables = &export_bundle(&source).read_manifest("bundle")["tables"];
    let key =
        |table: usize| ["name", "columns", "parent_columns"].map(|field| &tables[table]["foreign_keys"][0][field]);
    assert_eq!(json!([key(0), key(1)]), json!([["to_piece", ["y", "x"], ["a", "b"]], ["from_piece", ["b"], ["x"]]]));
}

fn after_hook_runs_with_original_session_settings() {
    let source = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    let target = TestDatabase::with_script(Postgres, PARENT_CHILD_SQL);
    source.run_script("INSERT INTO parent VALUES (2)");
    let directory = export_bundle(&source);
    let settings = "SELECT name, setting FROM pg_settings WHERE category LIKE 'Query Tuning%'";
    directory.write(
        "ibb.toml",
        format!("[import]\nbefore = 'SET random_page_cost = 2.5'\nafter = \"CREATE TABLE noted AS {settings}\""),
    );
    import_bundle(&directory, &target, "--mode sync").assert_success();
    assert_eq!(target.query_rows(&format!("TABLE noted EXCEPT {settings}")), ["random_page_cost|2.5"]);
}

tests![
    preserves_decimals_of_every_scale_and_precision,
    exports_foreign_keys_of_partition_with_different_column_order,
    after_hook_runs_with_original_session_settings,
    verify_accepts_server_normalized_text,
    import_succeeds_under_connection_limit,
    each_mode_needs_only_documented_privileges,
    closes_all_sessions_cleanly,
    copies_many_small_tables_in_groups,
    validates_tls_certificate_and_password,
    creates_and_replaces_types_partitions_and_inheritance,
    rebuild_preserves_comments_grants_and_index_options,
    export_reads_consistent_snapshot,
    export_opens_one_connection_per_job,
    segmented_table_contains_each_row_once,
    segments_table_with_mostly_toasted_values,
    lost_connection_fails_export_and_import_retries,
    detects_rows_and_commits_lost_in_server_crash,
    recover_on_full_disk_keeps_constraints_pending,
    export_without_snapshot_resumes_from_completed_parts,
    superseded_import_cannot_insert_rows,
    sigint_prints_resume_hint_and_writes_stay_blocked,
    readers_see_old_rows_until_atomic_import_commits,
    failed_atomic_import_does_not_lower_sequence,
    lock_timeout_reports_blocking_session,
    keep_constraints_reports_each_missing_privilege,
    non_superuser_owner_revalidates_foreign_keys_on_server,
    row_level_security_fails_export_instead_of_filtering,
    connection_error_omits_password,
    preflight_validates_native_types_on_server,
    concurrent_reader_never_sees_old_data_after_new_during_swap,
    staging_copies_grants_and_settings_or_prints_commands,
];

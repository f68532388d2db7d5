//! Uncommon schemas, which an import must either load exactly or reject before it modifies the target.

use crate::{
    conformance::{export_bundle, import_bundle, swap::SwapScenario},
    servers::{
        Engine::{Postgres, Sqlite},
        TestDatabase,
    },
    support::{TestDirectory, tests},
};

/// Recreates the `public` schema and runs `script`. Cases share a database because creating one is slow.
fn reset_schema(db: &TestDatabase, script: &str) {
    db.run_script(&format!("DROP SCHEMA public CASCADE; CREATE SCHEMA public; {script}"));
}

fn preflight_detects_values_that_postgres_would_round_or_reject() {
    let source = TestDatabase::new(Postgres);
    let target = TestDatabase::new(Postgres);
    let type_cases = [
        ("interval", "1 day 05:30", "interval day", "precise"),
        ("numeric[]", "{1.2345}", "numeric(5,2)[]", "rounded or truncated"),
        ("timestamp[]", "{2020-01-01 10:00:00.789}", "timestamp(0)[]", "rounded or truncated"),
        ("float8[]", "{0.123456789012}", "real[]", "rounded or truncated"),
        ("timetz", "10:00:00.789+00", "timetz(0)", "rounded or truncated"),
        ("text", "hello", "\"char\"", "rounded or truncated"),
        ("json", r#"{"a\":":1,"a\":":2}"#, "jsonb", "no exact conversion"),
    ];
    let type_cases = type_cases.map(|(from, value, to, expected_message)| {
        (
            format!("CREATE TABLE t AS SELECT '{value}'::{from} AS v"),
            format!("CREATE TABLE t (v {to})"),
            "lossy_conversion",
            expected_message,
        )
    });
    let constraint_cases = [
        (
            "CREATE TABLE t AS SELECT 11 AS v",
            "CREATE TABLE t (v int) PARTITION BY LIST (v); CREATE TABLE t1 PARTITION OF t FOR VALUES IN (NULL, 1)",
            "constraint_violation",
            "has a partition",
        ),
        (
            "CREATE TYPE e AS ENUM ('a', 'b'); CREATE TABLE t AS SELECT '{b}'::e[] AS v",
            "CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (v e[])",
            "constraint_violation",
            "enum",
        ),
        (
            "CREATE DOMAIN d int; CREATE TABLE t AS SELECT (-1)::d AS v",
            "CREATE DOMAIN d int CHECK (VALUE > 0); CREATE TABLE t (v d)",
            "constraint_violation",
            "d_check",
        ),
        (
            "CREATE TABLE t (v) AS VALUES ('a'), ('A')",
            "CREATE TABLE t (v text, l text GENERATED ALWAYS AS (lower(v)) STORED UNIQUE)",
            "unique_violation",
            "collide",
        ),
    ];
    let constraint_cases = constraint_cases.map(|(from, to, expected_code, expected_message)| {
        (from.to_owned(), to.to_owned(), expected_code, expected_message)
    });
    for (from, to, expected_code, expected_message) in type_cases.into_iter().chain(constraint_cases) {
        reset_schema(&source, &from);
        reset_schema(&target, &format!("{to}; INSERT INTO t DEFAULT VALUES"));
        import_bundle(&export_bundle(&source), &target, "--mode replace")
            .assert_failure(expected_code, &[expected_message]);
        assert_eq!(target.query_rows("SELECT v FROM t"), ["NULL"], "{to}");
    }
}

fn creates_and_replaces_unvalidated_composite_and_deferred_schemas() {
    let source = TestDatabase::new(Postgres);
    let target = TestDatabase::new(Postgres);
    let scripts = [
        "CREATE TABLE t AS SELECT -1 AS v; ALTER TABLE t ADD CHECK (v > 0) NOT VALID",
        "CREATE TABLE z (a int); CREATE TABLE t AS SELECT '(1)'::z AS v, '{1.5}'::numeric(5,2)[] AS w",
        "CREATE TABLE p AS SELECT 1 AS id; ALTER TABLE p ADD PRIMARY KEY (id);
         CREATE TABLE t (v int REFERENCES p DEFERRABLE INITIALLY DEFERRED); INSERT INTO t VALUES (1)",
    ];
    for script in scripts {
        reset_schema(&source, script);
        reset_schema(&target, "");
        let directory = export_bundle(&source);
        import_bundle(&directory, &target, "--create").assert_success();
        target.run_script("CREATE TRIGGER quiet BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()");
        let schema = target.dump_schema();
        let keep = if script.contains("DEFERRED") { "--constraints keep" } else { "" };
        for flags in ["", "--atomic"] {
            import_bundle(&directory, &target, &format!("--mode replace --verify {keep} {flags}")).assert_success();
            assert_eq!(target.read_rows("t"), source.read_rows("t"), "{script}");
            assert_eq!(target.dump_schema(), schema, "{script}");
        }
    }
}

fn replaces_published_table_with_narrower_sequence() {
    let source = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE t (id bigserial); INSERT INTO t DEFAULT VALUES; SELECT setval('t_id_seq', 3000000000)",
    );
    let target = TestDatabase::with_script(
        Postgres,
        "CREATE TABLE t (id serial); INSERT INTO t VALUES (7); CREATE PUBLICATION everything FOR ALL TABLES",
    );
    let directory = export_bundle(&source);
    import_bundle(&directory, &target, "--mode replace --atomic")
        .assert_failure("precondition_failed", &["REPLICA IDENTITY FULL"]);
    import_bundle(&directory, &target, "--mode replace").assert_success();
    target.run_script("INSERT INTO t DEFAULT VALUES");
    assert_eq!(target.read_rows("t"), ["1", "2"]);
}

fn reports_unsupported_partition_constraints_without_pending_import() {
    let script = "CREATE TABLE p (id int PRIMARY KEY); CREATE TABLE t (id int, up int REFERENCES p) PARTITION BY LIST (id);
        CREATE TABLE t1 PARTITION OF t (PRIMARY KEY (id), CHECK (id > 0)) DEFAULT; CREATE TABLE c (t int REFERENCES t1)";
    let source = TestDatabase::with_script(Postgres, script);
    let target = TestDatabase::with_script(Postgres, script);
    let directory = export_bundle(&source);
    import_bundle(&directory, &TestDatabase::new(Postgres), "--create")
        .assert_exit_code(0, &["c_t_fkey on public.c to a partition", "t1_id_check"]);
    target.run_script("INSERT INTO p VALUES (1); INSERT INTO t VALUES (1, 1)");
    if target.query_rows("SELECT current_setting('server_version_num')::int < 180000") == ["t"] {
        import_bundle(&directory, &target, "--mode replace --table p --orphans leave")
            .assert_failure("unsupported", &["partitioned", "unchanged"]);
    }
}

fn failed_index_on_new_table_is_reported_and_skipped() {
    let source = TestDatabase::with_script(
        Sqlite,
        "CREATE TABLE t (v TEXT); CREATE INDEX long ON t (v); INSERT INTO t VALUES (hex(randomblob(4000)))",
    );
    let directory = export_bundle(&source);
    let target = TestDatabase::new(Postgres);
    import_bundle(&directory, &target, "--create")
        .assert_failure("constraint_violation", &["could not be created: index long"]);
    directory.run_ibb(&["recover", &target.url]).assert_exit_code(0, &["no import is unfinished"]);
}

fn similar_table_names_do_not_match() {
    let source = TestDatabase::with_script(
        Sqlite,
        "CREATE TABLE _users (id); CREATE TABLE user_s (id); CREATE TABLE log_1_1 (id); CREATE TABLE OrderItems (id)",
    );
    let directory = export_bundle(&source);
    let target_script = ["users", "log_11", "order_items"]
        .map(|table| format!("CREATE TABLE {table} (id int); INSERT INTO {table} VALUES (99)"))
        .join(";");
    let sqlite_target = TestDatabase::with_script(Sqlite, &target_script);
    let postgres_target = TestDatabase::with_script(Postgres, &target_script);
    import_bundle(&directory, &sqlite_target, "--create --mode replace").assert_success();
    import_bundle(&directory, &postgres_target, "--create --mode replace --exclude user_s").assert_success();
    let count_rows = |db: &TestDatabase| ["users", "log_11", "order_items"].map(|table| db.read_rows(table).len());
    assert_eq!(count_rows(&sqlite_target), [1, 1, 1]);
    assert_eq!(count_rows(&postgres_target), [1, 1, 0]);
}

fn translates_only_portable_check_constraints() {
    let source =
        TestDatabase::with_script(Postgres, "CREATE TABLE t (n numeric CHECK (n > 5)); INSERT INTO t VALUES (10)");
    import_bundle(&export_bundle(&source), &TestDatabase::new(Sqlite), "--create")
        .assert_exit_code(0, &["not created: check t_n_check"]);
    let script = "CREATE TABLE p (id INTEGER PRIMARY KEY, code TEXT COLLATE NOCASE UNIQUE); INSERT INTO p VALUES (1, 'a');
        CREATE TABLE t (a INTEGER CHECK (a==1), b INTEGER CHECK (b!=-1), c TEXT CHECK (c IN (1, 2)), d TEXT CHECK (d IS NOT 'x'), p TEXT REFERENCES p);
        INSERT INTO t VALUES (1, 1, 1, 'y', '1')";
    let target = TestDatabase::new(Postgres);
    import_bundle(&export_bundle(&TestDatabase::with_script(Sqlite, script)), &target, "--create")
        .assert_exit_code(0, &["c IN (1, 2)", "d IS NOT 'x'", "collation NOCASE"]);
    assert_eq!(target.query_rows("SELECT contype FROM pg_constraint WHERE conrelid = 't'::regclass"), ["c", "c", "f"]);
    import_bundle(
        &export_bundle(&TestDatabase::with_script(Sqlite, "CREATE TABLE box (xmin REAL)")),
        &target,
        "--create",
    )
    .assert_failure("unsupported", &["xmin", "`columns`"]);
}

fn replace_keeps_full_text_index_consistent() {
    let script = "CREATE TABLE t (a TEXT); INSERT INTO t VALUES ('a'), ('b'), ('c'); DELETE FROM t WHERE a = 'a';
        CREATE VIRTUAL TABLE f USING fts5(a, content=t); INSERT INTO f (f) VALUES ('rebuild')";
    let target = TestDatabase::with_script(Sqlite, script);
    import_bundle(&export_bundle(&TestDatabase::with_script(Sqlite, script)), &target, "--mode replace")
        .assert_success();
    assert_eq!(target.query_rows("SELECT a FROM f WHERE f MATCH 'b'"), ["b"]);
}

fn swap_fails_if_staging_database_lacks_live_index() {
    let scenario = SwapScenario::new(Postgres, 1);
    scenario.stage_version(1, 1);
    scenario.targets[0].run_script("CREATE INDEX added_later ON night (n DESC)");
    scenario.run_swap("", "").assert_failure("schema_mismatch", &["added_later"]);
}

fn rejects_indirect_reads_of_masked_column() {
    let script = "CREATE TABLE person (id serial, town text, ssn text) PARTITION BY LIST (id);
        CREATE TABLE slice PARTITION OF person DEFAULT; CREATE TABLE other (n text); INSERT INTO person (town, ssn) VALUES ('Ely', '555-01')";
    let source = TestDatabase::with_script(Postgres, script);
    let directory = TestDirectory::new();
    let export = |rules: &str| {
        directory.write(
            "ibb.toml",
            format!("[export]\non_new = 'include'\n[export.tables.person.mask]\nssn = 'null'\n{rules}"),
        );
        directory.run_ibb(&["export", &source.url, "bundle"])
    };
    export("town = { sql = 'to_json(person)::text' }").assert_failure("unmasked_data", &["unmasked values of ssn"]);
    for query in ["SELECT s.ssn AS n FROM slice s, other", "SELECT town || ssn town FROM person"] {
        export(&format!("[export.tables.q]\nquery = '{query}'"))
            .assert_failure("unmasked_data", &["no mask for column"]);
    }
    export("id = { sql = 'id + 1' }").assert_success();
    let target = TestDatabase::with_script(Postgres, script);
    import_bundle(&directory, &target, "--mode replace").assert_success();
    assert_eq!(target.query_rows("SELECT id, nextval('person_id_seq') FROM person"), ["2|3"]);
}

fn connection_restrictions_apply_to_literal_url() {
    let directory = export_bundle(&TestDatabase::with_script(Sqlite, "CREATE TABLE t (n)"));
    let import = |job: &str, target| {
        directory.write("ibb.toml", job);
        directory.run_ibb(&["import", "bundle", target, "--create"])
    };
    let target = TestDatabase::new(Postgres);
    let mut reader_url = url::Url::parse(&target.url).unwrap();
    reader_url.set_username("reader").unwrap();
    import(&format!("connections.prod = {{ url = '{reader_url}', read_only = true }}"), &target.url)
        .assert_failure("protected_target", &["read_only"]);
    import("connections.t = 'sqlite:t.db'\nimport.targets.t.require_masked = true", "sqlite:t.db")
        .assert_failure("unmasked_data", &["require_masked"]);
    let output = import("connections.t = { url = 'sqlite:t.db', read_only = 'secret-word' }", "@t");
    assert!(!output.assert_failure("invalid_job_file", &["read_only"]).stderr.contains("secret-word"));
}

fn numeric_text_keys_stay_distinct_in_any_column() {
    let source = TestDatabase::with_script(Sqlite, "CREATE TABLE t (v TEXT); INSERT INTO t VALUES ('01'), ('1')");
    let target = TestDatabase::with_script(Sqlite, "CREATE TABLE t (v ANY PRIMARY KEY) STRICT");
    import_bundle(&export_bundle(&source), &target, "--verify").assert_success();
    assert_eq!(target.read_rows("t"), ["01", "1"]);
}

fn adapts_foreign_key_ddl_to_sql_server() {
    let script = "CREATE TABLE p (a INT, b INT, PRIMARY KEY (a, b));
        CREATE TABLE c (y INT NOT NULL, x INT, FOREIGN KEY (y, x) REFERENCES p (b, a) ON DELETE SET NULL)";
    let script =
        export_bundle(&TestDatabase::with_script(Sqlite, script)).run_ibb(&["schema", "bundle", "--dialect", "mssql"]);
    let ddl =
        script.assert_exit_code(0, &["not created"]).stdout.split("-- ").next().unwrap().replace(['[', ']', '"'], "");
    assert!(ddl.contains("(x, y) REFERENCES dbo.p (a, b)") && !ddl.contains("SET NULL"), "{ddl}");
}

tests![
    adapts_foreign_key_ddl_to_sql_server,
    rejects_indirect_reads_of_masked_column,
    connection_restrictions_apply_to_literal_url,
    numeric_text_keys_stay_distinct_in_any_column,
    preflight_detects_values_that_postgres_would_round_or_reject,
    creates_and_replaces_unvalidated_composite_and_deferred_schemas,
    replaces_published_table_with_narrower_sequence,
    reports_unsupported_partition_constraints_without_pending_import,
    failed_index_on_new_table_is_reported_and_skipped,
    similar_table_names_do_not_match,
    translates_only_portable_check_constraints,
    replace_keeps_full_text_index_consistent,
    swap_fails_if_staging_database_lacks_live_index,
];

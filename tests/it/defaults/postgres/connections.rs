//! Stalled connections, poolers and session settings.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

use super::{append_option, run_copy};
use crate::{
    conformance::{export_bundle, import_bundle},
    servers::{Engine::Postgres, Role, TestDatabase, generate_unique_name},
    support::{CommandOutput, TestDirectory, require_env, tests},
};

const ROWS: &str = "CREATE TABLE t AS SELECT id, md5(id::text) AS digest FROM generate_series(1, 20000) id";
const TOTALS: &str = "SELECT count(*), sum(id) FROM t";

/// Starts a proxy, and returns `url` with its address. After `byte_limit` bytes, its open connections stall without
/// closing; later connections work.
fn start_stalling_proxy(url: &str, byte_limit: usize) -> String {
    let mut url = url::Url::parse(url).unwrap();
    let server_address = (url.host_str().unwrap().to_owned(), url.port().unwrap_or(5432));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    let byte_count = Arc::new(AtomicUsize::new(0));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&server_address).unwrap();
            let limit = if byte_count.load(Relaxed) > byte_limit { usize::MAX } else { byte_limit };
            for (reader, writer) in [(&client, &server), (&server, &client)] {
                let streams = (reader.try_clone().unwrap(), writer.try_clone().unwrap());
                let byte_count = byte_count.clone();
                thread::spawn(move || forward_bytes(streams, &byte_count, limit));
            }
        }
    });
    append_option(url.as_str(), "stall_timeout=1")
}

fn forward_bytes((mut reader, mut writer): (TcpStream, TcpStream), byte_count: &AtomicUsize, limit: usize) {
    let mut buffer = vec![0; 1 << 16];
    loop {
        let length = reader.read(&mut buffer).unwrap_or(0);
        if byte_count.fetch_add(length, Relaxed) + length > limit {
            // Do not propagate the disconnection to the peer.
            return std::mem::forget((reader, writer));
        }
        if length == 0 || writer.write_all(&buffer[..length]).is_err() {
            return drop(writer.shutdown(Shutdown::Write));
        }
    }
}

fn import_retries_after_stall() {
    let role = Role::new();
    let source = TestDatabase::with_script(Postgres, ROWS);
    let script = format!(
        "GRANT CREATE ON SCHEMA public TO {0}; SET ROLE {0}; CREATE TABLE t (id int PRIMARY KEY, digest text); INSERT INTO t VALUES (0)",
        role.name
    );
    let target = TestDatabase::with_script(Postgres, &script);
    let url = start_stalling_proxy(&role.build_url(&target), 400_000);
    export_bundle(&source).run_ibb(&["import", "bundle", &url, "--mode", "replace"]).assert_exit_code(0, &["stalled"]);
    assert_eq!(target.query_rows(TOTALS), source.query_rows(TOTALS));
}

fn export_fails_after_stall_and_releases_locks() {
    let source = TestDatabase::with_script(Postgres, ROWS);
    let url = start_stalling_proxy(&source.url, 400_000);
    TestDirectory::new()
        .run_ibb(&["export", &url, "bundle", "--jobs", "1"])
        .assert_failure("connection_failed", &["stalled", "terminated"]);
    source.run_script("TRUNCATE t");
}

fn running_statement_is_not_treated_as_stalled() {
    let source = TestDatabase::with_script(Postgres, ROWS);
    // The server stops reading the COPY for much longer than stall_timeout.
    let script = "CREATE TABLE t (id int, digest text);
        CREATE FUNCTION delay() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(4); RETURN NEW; END';
        CREATE TRIGGER delay BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id = 1) EXECUTE FUNCTION delay()";
    let target = TestDatabase::with_script(Postgres, script);
    let url = append_option(&target.url, "stall_timeout=1");
    let result = run_copy(&source.url, &url, "--mode append");
    assert!(!result.assert_success().stderr.contains("stalled"));
    assert_eq!(target.query_rows(TOTALS), source.query_rows(TOTALS));

    let mut lock_holder = target.connect();
    lock_holder.execute("BEGIN; LOCK TABLE t").unwrap();
    let result = run_copy(&source.url, &url, "--mode replace --lock-timeout 3s");
    assert!(!result.assert_failure("lock_timeout", &["lock"]).stderr.contains("stalled"));
}

fn run_psql(url: &str, sql: &str) -> String {
    CommandOutput::from_command(std::process::Command::new("psql").args(["-XAtq", url, "-c", sql]))
        .assert_success()
        .stdout
        .trim()
        .to_owned()
}

fn transaction_pooler_is_rejected_and_left_unchanged() {
    let url = format!("{}/transaction", require_env("IBB_TEST_PGBOUNCER_URL"));
    TestDirectory::new()
        .run_ibb(&["export", &url, "bundle"])
        .assert_failure("unsupported", &["pooler", "session mode"]);
    assert_eq!(
        run_psql(&url, "SELECT current_setting('default_transaction_read_only'), current_setting('row_security')"),
        "off|on"
    );
}

fn session_pooler_is_accepted() {
    let url = format!("{}/session", require_env("IBB_TEST_PGBOUNCER_URL"));
    let table = generate_unique_name();
    run_psql(&url, &format!("CREATE TABLE {table} AS SELECT 1 AS id"));
    let directory = TestDirectory::new();
    directory.run_ibb(&["export", &url, "bundle", "--table", &table]).assert_success();
    run_psql(&url, &format!("UPDATE {table} SET id = 2"));
    directory.run_ibb(&["import", "bundle", &url, "--mode", "append", "--allow-origin"]).assert_success();
    assert_eq!(run_psql(&url, &format!("SELECT count(*) FROM {table}; DROP TABLE {table}")), "2");
}

fn catalog_reads_preserve_settings_of_before_hook() {
    let script = "CREATE SCHEMA app; CREATE TABLE t (id int PRIMARY KEY, tags text[]); INSERT INTO t VALUES (1, '{a}')";
    let directory = export_bundle(&TestDatabase::with_script(Postgres, script));
    directory.write(
        "ibb.toml",
        r#"[import]
before = ["SET search_path = app, public", "SET jit = off", "SET TimeZone = 'Asia/Tokyo'"]
after = ["CREATE TABLE settings AS SELECT current_setting('jit') AS jit, current_setting('TimeZone') AS zone"]"#,
    );
    for mode in ["replace --atomic", "sync"] {
        let target = TestDatabase::with_script(Postgres, script);
        import_bundle(&directory, &target, &format!("--config ibb.toml --mode {mode}")).assert_success();
        assert_eq!(target.read_rows("app.settings"), ["off|Asia/Tokyo"], "{mode}");
    }
}

tests!(
    import_retries_after_stall,
    export_fails_after_stall_and_releases_locks,
    running_statement_is_not_treated_as_stalled,
    transaction_pooler_is_rejected_and_left_unchanged,
    session_pooler_is_accepted,
    catalog_reads_preserve_settings_of_before_hook,
);

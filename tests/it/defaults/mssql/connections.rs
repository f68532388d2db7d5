//! Stalled connections, and the identity of a database.

use std::{
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

use ibb::testing::{
    batch::Batch,
    engine::{ConnectOptions, LoadRequest, connection_string},
    error::DatabaseErrorKind,
    value::Value,
};
use serde_json::json;

use crate::{
    mssql::{
        live::create_database,
        mock_server::{MockServer, encode_done, encode_metadata, encode_result},
        parser::{assert_contains, assert_not_contains, assert_parses},
        statements::find_table,
        swaps::{ENTERPRISE_EDITION, start_swap_server},
    },
    servers::connect,
    support::tests,
};

/// Forwards loopback connections to the test server.
struct StallingProxy {
    url: String,
    connection_count: Arc<AtomicUsize>,
    /// Connections with a lower index forward nothing.
    stalled_count: Arc<AtomicUsize>,
}

impl StallingProxy {
    fn start(server_url: &str) -> Self {
        let mut url = url::Url::parse(server_url).unwrap();
        let server_address = format!("{}:{}", url.host_str().unwrap(), url.port().unwrap_or(1433));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        url.set_host(Some("127.0.0.1")).unwrap();
        url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
        url.query_pairs_mut().append_pair("stall_timeout", "1");
        let proxy = Self { url: url.into(), connection_count: Arc::default(), stalled_count: Arc::default() };
        let connection_count = proxy.connection_count.clone();
        let stalled_count = proxy.stalled_count.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let index = connection_count.fetch_add(1, SeqCst);
                let server = TcpStream::connect(&server_address).unwrap();
                for (reader, writer) in [(&client, &server), (&server, &client)] {
                    let reader = reader.try_clone().unwrap();
                    let writer = writer.try_clone().unwrap();
                    let stalled_count = stalled_count.clone();
                    thread::spawn(move || forward_bytes(reader, writer, || index < stalled_count.load(SeqCst)));
                }
            }
        });
        proxy
    }

    fn stall_open_connections(&self) {
        self.stalled_count.store(self.connection_count.load(SeqCst), SeqCst);
    }
}

fn forward_bytes(mut reader: TcpStream, mut writer: TcpStream, is_stalled: impl Fn() -> bool) {
    let mut buffer = [0; 8192];
    while let Ok(length @ 1..) = reader.read(&mut buffer) {
        if !is_stalled() && writer.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    if !is_stalled() {
        writer.shutdown(std::net::Shutdown::Both).ok();
    }
}

fn stalled_session_is_terminated_and_releases_its_locks() {
    let db = create_database("CREATE TABLE t (id int PRIMARY KEY)");
    let proxy = StallingProxy::start(&db.url);
    let mut target = connect(&proxy.url);
    target.begin().unwrap();
    target.execute("INSERT INTO t VALUES (1)").unwrap();
    proxy.stall_open_connections();

    let error = target.execute("INSERT INTO t VALUES (2)").unwrap_err();
    assert_eq!(DatabaseErrorKind::from_error(&error), DatabaseErrorKind::Transient, "{error:#}");
    assert!(error.to_string().contains("has been terminated"), "{error:#}");
    assert_eq!(DatabaseErrorKind::from_error(&target.rollback().unwrap_err()), DatabaseErrorKind::Transient);
    db.run_script("INSERT INTO t VALUES (1)");
    assert_eq!(db.read_rows("t"), ["1"]);
}

fn ended_session_behind_stalled_proxy_is_detected() {
    let db = create_database("");
    let proxy = StallingProxy::start(&db.url);
    let mut target = connect(&proxy.url);
    let session_id = target.query_count("SELECT @@SPID").unwrap();
    proxy.stall_open_connections();
    db.run_script(&format!("KILL {session_id}"));

    let error = target.execute("SELECT 1").unwrap_err();
    assert_eq!(DatabaseErrorKind::from_error(&error), DatabaseErrorKind::Transient, "{error:#}");
    assert!(error.to_string().contains(&format!("session {session_id} has exited")), "{error:#}");
}

fn statement_that_waits_for_a_lock_is_not_interrupted() {
    let db = create_database("CREATE TABLE t (id int PRIMARY KEY)");
    let mut lock_holder = db.connect();
    lock_holder.begin().unwrap();
    lock_holder.execute("INSERT INTO t VALUES (1)").unwrap();
    let proxy = StallingProxy::start(&db.url);
    let connect_options = ConnectOptions { lock_timeout: Duration::from_secs(600), ..ConnectOptions::default() };
    let mut target = connection_string::open(&proxy.url).unwrap().connect_target(connect_options).unwrap();

    let insert = thread::spawn(move || target.execute("INSERT INTO t VALUES (1)"));
    // Three probes would prove a stall, and the next connection would terminate the session.
    while proxy.connection_count.load(SeqCst) < 6 && !insert.is_finished() {
        thread::sleep(Duration::from_millis(50));
    }
    lock_holder.rollback().unwrap();
    assert_eq!(insert.join().unwrap().unwrap(), 1);
}

/// A server whose probes see each of `observations` in turn, and the last one from then on.
fn start_probed_server(updateability: &str, observations: Vec<Vec<serde_json::Value>>) -> MockServer {
    let server = MockServer::start();
    server.add_result_set(
        "sp_getapplock N'ibb session",
        json!([{ "label": "session", "status": 0, "session_id": 57, "server_name": "db1", "database_id": 5,
            "updateability": updateability }]),
    );
    let mut probe_count = 0;
    server.add_reply_handler("'session_lock'", move |_| {
        let rows = &observations[probe_count.min(observations.len() - 1)];
        probe_count += 1;
        rows.chunks(1).flat_map(encode_result).chain(encode_done(0)).collect()
    });
    server
}

fn build_lock_row(is_free: u8, server_name: &str) -> serde_json::Value {
    json!({ "label": "session_lock", "is_free": is_free, "server_name": server_name, "database_id": 5 })
}

fn build_request_rows(wait_type: &str, wait_time: u32) -> Vec<serde_json::Value> {
    let request = json!({ "label": "session_request", "wait_type": wait_type, "wait_time": wait_time });
    vec![build_lock_row(0, "db1"), request]
}

fn statement_is_interrupted_only_after_confirmed_stall() {
    let idle = vec![build_lock_row(0, "db1"), json!({ "label": "session_state", "status": "sleeping" })];
    let inconclusive_cases = [
        ("READ_WRITE", build_request_rows("PAGEIOLATCH_SH", 60_000)),
        ("READ_WRITE", build_request_rows("ASYNC_NETWORK_IO", 20)),
        // The login cannot see other sessions.
        ("READ_WRITE", vec![build_lock_row(0, "db1")]),
        // The probe reached another server, or another replica.
        ("READ_WRITE", vec![build_lock_row(1, "db2")]),
        ("READ_ONLY", vec![build_lock_row(1, "db1")]),
    ];
    thread::scope(|scope| {
        for (updateability, rows) in inconclusive_cases {
            let observations = vec![rows.clone(), rows.clone(), rows, idle.clone()];
            scope.spawn(move || {
                let server = start_probed_server(updateability, observations);
                server.add_reply("WAITFOR", Vec::new());
                let error = connect(&format!("{}&stall_timeout=1", server.get_url()))
                    .execute("WAITFOR DELAY '01:00'")
                    .unwrap_err();
                assert_eq!(DatabaseErrorKind::from_error(&error), DatabaseErrorKind::Transient, "{error:#}");
                assert_eq!(server.get_batches().iter().filter(|sql| sql.contains("'session_lock'")).count(), 6);
                assert_contains(&server.get_batches(), &["'Session') = 0 KILL 57"]);
            });
        }
    });
}

/// The probe gets no rows from the dynamic management views, as for a login without `VIEW SERVER STATE`.
fn ended_session_is_detected_without_view_server_state() {
    let server = start_probed_server("READ_WRITE", vec![vec![build_lock_row(1, "db1")]]);
    server.add_reply("WAITFOR", Vec::new());
    let error = connect(&format!("{}&stall_timeout=1", server.get_url())).execute("WAITFOR DELAY '01:00'").unwrap_err();
    assert_eq!(DatabaseErrorKind::from_error(&error), DatabaseErrorKind::Transient, "{error:#}");
    assert!(error.to_string().contains("session 57 has exited"), "{error:#}");
}

fn stalled_bulk_load_fails_as_transient() {
    let server = start_probed_server("READ_WRITE", vec![build_request_rows("ASYNC_NETWORK_IO", 60_000)]);
    server.add_reply("TOP (0)", [encode_metadata(&[("Id", &[0x26, 4])]), encode_done(0)].concat());
    server.add_reply("the rows", Vec::new());
    let mut target = connect(&format!("{}&stall_timeout=1", server.get_url()));
    let catalog = target.read_catalog().unwrap();
    let history = find_table(&catalog, "PriceHistory");
    let load = LoadRequest { columns: &history.columns[..1], ..LoadRequest::from_table(history) };

    let error =
        target.load_rows(&load, &mut [Batch::from_rows(load.columns, [[Value::Int(1)]])].into_iter()).unwrap_err();
    assert_eq!(DatabaseErrorKind::from_error(&error), DatabaseErrorKind::Transient, "{error:#}");
    assert_not_contains(&server.get_batches(), &["COMMIT TRANSACTION"]);
    assert_parses("2012", &server.get_batches());
}

fn swap_releases_session_locks_before_renaming() {
    let (server, mut database_swap) = start_swap_server(ENTERPRISE_EDITION);
    server
        .add_result_set("sp_getapplock N'ibb session", json!([{ "label": "session", "status": 0, "session_id": 57 }]));
    database_swap.block_connections().unwrap();

    let batches = server.get_batches();
    let is_release_then_close = |[release, close]: &&[String; 2]| {
        release.starts_with("EXEC sp_releaseapplock N'ibb session") && close.contains("SET SINGLE_USER")
    };
    assert_eq!(batches.array_windows().filter(is_release_then_close).count(), 2);
    assert_parses("2012", &batches);
}

fn login_to_unresponsive_server_times_out() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = MockServer::start();
    server.add_reply("SET LOCK_TIMEOUT", Vec::new());
    for port in [listener.local_addr().unwrap().port(), server.port] {
        let url = format!("mssql://me:secret@127.0.0.1:{port}/shop?encrypt=false&connect_timeout=1");
        let error = connection_string::open(&url).unwrap().connect_source().err().unwrap();
        assert_eq!(DatabaseErrorKind::from_error(&error), DatabaseErrorKind::Transient, "{error:#}");
    }
}

fn fingerprint_is_independent_of_connection_string() {
    let db = create_database("");
    let other_db = create_database("");
    let get_fingerprint = |url: &str| connect(url).get_origin().unwrap().fingerprint;
    let mut equivalent_url = url::Url::parse(&StallingProxy::start(&db.url).url).unwrap();
    equivalent_url.set_path(&equivalent_url.path().to_uppercase());

    assert_eq!(get_fingerprint(equivalent_url.as_str()), get_fingerprint(&db.url));
    assert_ne!(get_fingerprint(&other_db.url), get_fingerprint(&db.url));
}

tests![
    stalled_session_is_terminated_and_releases_its_locks,
    ended_session_behind_stalled_proxy_is_detected,
    statement_that_waits_for_a_lock_is_not_interrupted,
    statement_is_interrupted_only_after_confirmed_stall,
    ended_session_is_detected_without_view_server_state,
    stalled_bulk_load_fails_as_transient,
    swap_releases_session_locks_before_renaming,
    login_to_unresponsive_server_times_out,
    fingerprint_is_independent_of_connection_string,
];

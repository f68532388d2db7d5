//! A connection that stays open but forwards nothing.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    thread,
};

use url::Url;

use crate::{
    oracle::{execute_as_administrator, export_bundle, get_username},
    servers::{Engine, TestDatabase},
    support::tests,
};

/// Starts a proxy that discards the first request that contains `marker`, and returns `url` with the proxy's address.
fn start_proxy(url: &str, marker: &'static str) -> String {
    let mut url = Url::parse(url).unwrap();
    let server_address = (url.host_str().unwrap().to_owned(), url.port().unwrap_or(1521));
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(listener.local_addr().unwrap().port())).unwrap();
    let has_discarded = Arc::new(AtomicBool::new(false));
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect(&server_address).unwrap();
            for (reader, writer) in [(&client, &server), (&server, &client)] {
                let mut reader = reader.try_clone().unwrap();
                let mut writer = writer.try_clone().unwrap();
                let has_discarded = Arc::clone(&has_discarded);
                thread::spawn(move || {
                    let mut buffer = [0; 8192];
                    while let Ok(length @ 1..) = reader.read(&mut buffer) {
                        let has_marker = String::from_utf8_lossy(&buffer[..length]).contains(marker);
                        if !has_marker || has_discarded.swap(true, SeqCst) {
                            writer.write_all(&buffer[..length]).ok();
                        }
                    }
                    writer.shutdown(Shutdown::Both).ok();
                });
            }
        }
    });
    url.into()
}

fn import_retries_after_connection_stalls() {
    let definition = "CREATE TABLE t (v VARCHAR2(20))";
    let source =
        TestDatabase::with_script(Engine::Oracle, &format!("{definition};\nINSERT INTO t VALUES ('discarded-once')"));
    let target = TestDatabase::with_script(Engine::Oracle, definition);
    if !target.server.is_emulator() {
        execute_as_administrator(&format!("GRANT SELECT ON SYS.V_$SESSION TO {}", get_username(&target)));
    }
    let url = start_proxy(&target.url, "discarded-once");
    export_bundle(&source)
        .run_ibb(&["import", "bundle", &url])
        .assert_exit_code(0, &["the connection is unresponsive"]);
    assert_eq!(target.read_rows("t"), ["discarded-once"]);
}

tests![import_retries_after_connection_stalls];

//! The service that each form of connection string requests from the listener.

use std::{
    io::Read,
    net::TcpListener,
    sync::{Arc, Mutex},
    thread,
};

use crate::support::{CommandOutput, TestDirectory, tests};

/// Runs an export against a mock listener, and returns the descriptor that it received. `{port}` is its port.
fn capture_connect_data(location: &str, files: &[(&str, &str)]) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let request = Arc::new(Mutex::new(String::new()));
    let listener_request = Arc::clone(&request);
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut request = listener_request.lock().unwrap();
            let mut buffer = [0; 4096];
            request.clear();
            while !request.contains("(CONNECTION_ID=")
                && let Ok(length @ 1..) = client.read(&mut buffer)
            {
                request.push_str(&String::from_utf8_lossy(&buffer[..length]));
            }
        }
    });
    let directory = TestDirectory::new();
    for (name, content) in files {
        directory.write(&format!("network/{name}"), content.replace("{port}", &port));
    }
    let url = format!("oracle://user:secret@{}", location.replace("{port}", &port));
    let mut command = directory.build_command(&["export", &url, "bundle"]);
    let output = CommandOutput::from_command(command.env("TNS_ADMIN", directory.join_path("network")));
    let request = request.lock().unwrap().clone();
    // No request is sent for an unknown alias.
    let expected_code = if request.is_empty() { "not_found" } else { "connection_failed" };
    output.assert_failure(expected_code, &["cannot connect"]);
    request
}

fn sends_complete_service_name() {
    for (suffix, expected) in [
        ("/erp-test", "(SERVICE_NAME=erp-test)"),
        ("/pdb1.sub-net.example.com", "(SERVICE_NAME=pdb1.sub-net.example.com)"),
        ("/erp$1", "(SERVICE_NAME=erp$1)"),
        ("/erp/node-2", "(INSTANCE_NAME=node-2)"),
        ("/erp-test:dedicated", "(SERVER=dedicated)"),
        ("?sid=erp-test", "(SID=erp-test)"),
    ] {
        let request = capture_connect_data(&format!("127.0.0.1:{{port}}{suffix}"), &[]);
        assert!(request.contains(expected), "{suffix}: {request}");
    }
}

fn sends_complete_service_name_of_tns_alias() {
    let descriptor = "(DESCRIPTION=\n  (ADDRESS=(PROTOCOL=tcp)(HOST=127.0.0.1)(PORT={port}))\n  \
        (CONNECT_DATA=(SERVICE_NAME=erp-full)))";
    let entries = format!(
        "erp = 127.0.0.1:{{port}}/erp\nfull =\n {descriptor}\n\
         other, TEST = tcp://127.0.0.1:{{port}}/erp-test # a clone\nifile = included.ora\n# test = db/old-1\n"
    );
    let files = [("tnsnames.ora", entries.as_str()), ("included.ora", "erp-2 = 127.0.0.1:{port}/erp-included\n")];
    for (alias, service) in [("erp", "erp"), ("test", "erp-test"), ("full", "erp-full"), ("erp-2", "erp-included")] {
        let request = capture_connect_data(alias, &files);
        assert!(request.contains(&format!("(SERVICE_NAME={service})")), "{alias}: {request}");
    }
}

fn resolves_tns_alias_after_comment_line() {
    let entries = "\u{feff}# Generated\r\nfull =\r\n (DESCRIPTION=\r\n# standby\r\n\
        (ADDRESS=(PROTOCOL=tcp)(HOST=127.0.0.1)(PORT={port}))(CONNECT_DATA=(SERVICE_NAME=first)))\r\n\
        erp = 127.0.0.1:{port}/second\n# a clone\nxerp = 127.0.0.1:{port}/third\n# reports\nxdw = 127.0.0.1:{port}/fourth\n";
    let files = [("tnsnames.ora", entries)];
    for (alias, service) in [("full", "first"), ("erp", "second"), ("xerp", "third")] {
        let request = capture_connect_data(alias, &files);
        assert!(request.contains(&format!("(SERVICE_NAME={service})")), "{alias}: {request}");
    }
    assert_eq!(capture_connect_data("dw", &files), "");
}

tests![sends_complete_service_name, sends_complete_service_name_of_tns_alias, resolves_tns_alias_after_comment_line];

//! Connection strings and connection failures.

use std::{
    io::{Read, Write},
    net::TcpListener,
};

use url::Url;

use crate::{
    servers::{Engine, TestDatabase},
    support::{CommandOutput, TestDirectory, skip, tests},
};

fn connects_with_tns_alias_and_environment_password() {
    let db = TestDatabase::with_script(Engine::Oracle, "CREATE TABLE t (n NUMBER)");
    let directory = TestDirectory::new();
    let url = Url::parse(&db.url).unwrap();
    let host = url.host_str().unwrap();
    let port = url.port().unwrap_or(1521);
    let service = &url.path()[1..];
    let address = format!("(ADDRESS=(PROTOCOL=tcp)(HOST={host})(PORT={port}))");
    directory
        .write("net/tnsnames.ora", format!("prod = (DESCRIPTION={address}(CONNECT_DATA=(SERVICE_NAME={service})))\n"));
    let export = |alias: &str| {
        let mut command = directory.build_command(&["export", &format!("oracle://{}@{alias}", url.username()), alias]);
        CommandOutput::from_command(
            command.env("TNS_ADMIN", directory.join_path("net")).env("ORACLE_PASSWORD", url.password().unwrap()),
        )
    };
    export("prod").assert_exit_code(0, &["1 table"]);
    export("test").assert_failure("not_found", &["test", "tnsnames.ora"]);
}

fn authentication_error_omits_password() {
    let db = TestDatabase::new(Engine::Oracle);
    let mut url = Url::parse(&db.url).unwrap();
    url.set_password(Some("hunter2")).unwrap();
    let output = TestDirectory::new().run_ibb(&["export", url.as_str(), "bundle"]);
    assert!(!output.assert_failure("authentication_failed", &["ORA-01017"]).stderr.contains("hunter2"));
}

/// Exports from a listener that accepts the connection with this protocol version and these flags.
fn export_after_accept(version: u16, flags: u8) -> CommandOutput {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("oracle://me:secret@{}/service", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let mut accept = [0; 45];
            accept[1] = 45;
            accept[4] = 2;
            accept[22] = flags;
            accept[8..10].copy_from_slice(&version.to_be_bytes());
            client.read_exact(&mut [0; 8]).and_then(|()| client.write_all(&accept)).unwrap();
            std::io::copy(&mut client, &mut std::io::sink()).ok();
        }
    });
    TestDirectory::new().run_ibb(&["export", &url, "bundle"])
}

fn native_encryption_error_suggests_oci_driver() {
    export_after_accept(319, 0x10).assert_failure("unsupported", &["native network encryption", "?driver=oci"]);
}

fn oracle_11g_error_suggests_oci_driver() {
    export_after_accept(314, 0).assert_failure("unsupported", &["not supported", "?driver=oci"]);
}

fn oci_driver_reports_missing_client_library() {
    if oracle::Version::client().is_ok() {
        skip("Oracle's client library is installed");
    }
    let url = "oracle://me:secret@prod?driver=oci";
    TestDirectory::new()
        .run_ibb(&["export", url, "bundle"])
        .assert_failure("precondition_failed", &["needs Oracle Instant Client"]);
}

tests![
    connects_with_tns_alias_and_environment_password,
    authentication_error_omits_password,
    native_encryption_error_suggests_oci_driver,
    oracle_11g_error_suggests_oci_driver,
    oci_driver_reports_missing_client_library,
];

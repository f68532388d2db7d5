//! Keys, encryption and signatures. The `age` and `minisign` programs verify the formats.

mod encryption;
mod signatures;

use std::process::Command;

use crate::support::{CommandOutput, TestDirectory, skip, tests};

/// Runs the command `command_line` in `directory`, or skips the test if the program is not installed.
fn run_tool(directory: &TestDirectory, command_line: &str) -> CommandOutput {
    let arguments: Vec<_> = command_line.split(' ').collect();
    let output = Command::new(arguments[0]).args(&arguments[1..]).current_dir(directory.join_path("")).output();
    output.unwrap_or_else(|_| skip(format!("{} is not installed", arguments[0]))).into()
}

fn keygen_keeps_secrets_private_and_never_overwrites() {
    let directory = TestDirectory::new();
    let output = directory.run_ibb(&["keygen", "keys/site.2027", "--json"]);
    assert_eq!(
        output.assert_success().parse_json()["encrypt_to"]["key"],
        directory.read("keys/site.2027.recipient").trim()
    );
    for secret in ["keys/site.2027.identity", "keys/site.2027.key"] {
        assert!(!output.stdout.contains(directory.read(secret).lines().last().unwrap()));
        #[cfg(unix)]
        assert_eq!(
            std::os::unix::fs::MetadataExt::mode(&directory.join_path(secret).metadata().unwrap()) & 0o777,
            0o600
        );
    }
    directory.run_ibb(&["keygen", "--only", "signing"]).assert_success();
    directory.run_ibb(&["keygen"]).assert_failure("already_exists", &["ibb.key exists"]);
    assert!(!directory.join_path("ibb.identity").exists());
}

tests![keygen_keeps_secrets_private_and_never_overwrites];

//! Forged bundles. Each must be rejected with a specific error, within memory and CPU time limits.

mod manifests;
mod parts;
mod sql;

use std::process::Command;

use serde_json::{Value, json};

use crate::support::{CommandOutput, TestDirectory};

/// Runs `ibb` with limits of 1 GB of memory and 20 seconds of CPU time. The limits apply only on Linux.
fn run_with_resource_limits(directory: &TestDirectory, arguments: &[&str]) -> CommandOutput {
    if !cfg!(target_os = "linux") {
        return directory.run_ibb(arguments);
    }
    let script = r#"ulimit -d 1000000 && ulimit -t 20 && exec "$0" "$@" --jobs 2"#;
    let mut shell = Command::new("sh");
    shell.args(["-c", script, env!("CARGO_BIN_EXE_ibb")]).args(arguments);
    CommandOutput::from_command(shell.current_dir(directory.join_path("")).env_remove("IBB_CONFIG"))
}

pub fn edit_manifest(directory: &TestDirectory, edit: impl FnOnce(&mut Value)) {
    let mut manifest = directory.read_manifest("bundle");
    edit(&mut manifest);
    directory.write("bundle/manifest.json", manifest.to_string());
}

/// Replaces the first part of `bundle`, and its size and checksum in the manifest.
pub fn forge_part(directory: &TestDirectory, content: &[u8]) {
    edit_manifest(directory, |manifest| {
        let part = &mut manifest["tables"][0]["parts"][0];
        directory.write(&format!("bundle/{}", part["path"].as_str().unwrap()), content);
        part["bytes"] = json!(content.len());
        part["blake3"] = json!(blake3::hash(content).to_hex().as_str());
    });
}

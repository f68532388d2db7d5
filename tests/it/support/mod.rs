//! Runs the ibb binary in a temporary directory, and asserts on its exit code and output.

pub mod harness;
mod paused_process;

use std::{
    path::PathBuf,
    process::{Command, Output},
};

pub(crate) use harness::{engine_tests, require_env, skip, tests};
pub use paused_process::PausedProcess;
use serde_json::Value;

/// A temporary working directory.
pub struct TestDirectory(tempfile::TempDir);

impl TestDirectory {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn join_path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.join_path(name).parent().unwrap()).unwrap();
        std::fs::write(self.join_path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.join_path(name)).unwrap()
    }

    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_ibb"));
        command.args(arguments).current_dir(self.0.path()).env_remove("IBB_CONFIG");
        command
    }

    pub fn run_ibb(&self, arguments: &[&str]) -> CommandOutput {
        CommandOutput::from_command(&mut self.build_command(arguments))
    }

    /// Runs with `IBB_FAILPOINT` set.
    pub fn run_ibb_with_failpoint(&self, failpoint: &str, arguments: &[&str]) -> CommandOutput {
        CommandOutput::from_command(self.build_command(arguments).env("IBB_FAILPOINT", failpoint))
    }

    pub fn read_manifest(&self, bundle: &str) -> Value {
        serde_json::from_str(&self.read(&format!("{bundle}/manifest.json"))).unwrap()
    }
}

#[must_use]
pub struct CommandOutput {
    pub exit_code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        let decode_utf8 = |bytes| String::from_utf8(bytes).unwrap();
        Self { exit_code: output.status.code(), stdout: decode_utf8(output.stdout), stderr: decode_utf8(output.stderr) }
    }
}

impl CommandOutput {
    pub fn from_command(command: &mut Command) -> Self {
        command.output().unwrap_or_else(|error| panic!("cannot run {:?}: {error}", command.get_program())).into()
    }

    /// Asserts the exit code, and that stdout or stderr contains each of `expected_messages`, ignoring case.
    #[track_caller]
    pub fn assert_exit_code(&self, exit_code: i32, expected_messages: &[&str]) -> &Self {
        let combined_output = format!("{}{}", self.stdout, self.stderr);
        assert!(
            self.exit_code == Some(exit_code) && !combined_output.contains("panicked"),
            "exit {:?}:\n{combined_output}",
            self.exit_code
        );
        for message in expected_messages {
            assert!(
                combined_output.to_lowercase().contains(&message.to_lowercase()),
                "{message:?} is not in:\n{combined_output}"
            );
        }
        self
    }

    #[track_caller]
    pub fn assert_success(&self) -> &Self {
        self.assert_exit_code(0, &[])
    }

    /// Asserts exit code 2, each of `expected_messages`, and that the last line of stderr names `expected_code`,
    /// which may list alternatives as `a|b`.
    #[track_caller]
    pub fn assert_failure(&self, expected_code: &str, expected_messages: &[&str]) -> &Self {
        self.assert_exit_code(2, expected_messages);
        let actual_code = self.stderr.lines().next_back().and_then(|line| line.strip_prefix("error code: "));
        assert!(
            expected_code.split('|').any(|code| Some(code) == actual_code),
            "the error code is not {expected_code}:\n{}",
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn parse_json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {}{}", self.stdout, self.stderr))
    }
}

/// Resolves `path` against the directory of public samples, `IBB_SAMPLES`.
pub fn get_sample_path(path: &str) -> PathBuf {
    PathBuf::from(require_env("IBB_SAMPLES")).join(path)
}

/// The Python that `scripts/test` sets up, with the packages of `scripts/requirements.txt`.
pub fn build_python_command() -> Command {
    Command::new(require_env("IBB_TEST_PYTHON"))
}

/// Resolves `path` against the repository root.
pub fn get_repository_path(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// Every Rust file under `src/`.
pub fn list_source_files() -> Vec<PathBuf> {
    let entries = walkdir::WalkDir::new(get_repository_path("src")).into_iter();
    let paths = entries.map(|entry| entry.unwrap().into_path());
    paths.filter(|path| path.extension().is_some_and(|extension| extension == "rs")).collect()
}

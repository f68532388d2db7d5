//! An `ibb` process that is paused at a failpoint, so that a test can act concurrently.

use std::{
    io::{BufRead, BufReader, Read},
    process::{Child, ChildStderr, Stdio},
};

use super::{CommandOutput, TestDirectory};

pub struct PausedProcess {
    child: Child,
    stderr: BufReader<ChildStderr>,
}

impl PausedProcess {
    pub fn spawn_ibb(directory: &TestDirectory, failpoint: &str, arguments: &[&str]) -> Self {
        Self::spawn_command(directory.build_command(arguments), failpoint)
    }

    pub fn spawn_command(mut command: std::process::Command, failpoint: &str) -> Self {
        command
            .env("IBB_FAILPOINT", format!("pause:{failpoint}"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let mut stderr = BufReader::new(child.stderr.take().unwrap());
        let mut stderr_text = String::new();
        while !stderr_text.contains("failpoint ") {
            assert_ne!(
                stderr.read_line(&mut stderr_text).unwrap(),
                0,
                "ibb exited before failpoint {failpoint}: {stderr_text}"
            );
        }
        Self { child, stderr }
    }

    pub fn resume(mut self) -> CommandOutput {
        drop(self.child.stdin.take());
        self.wait_for_output()
    }

    pub fn kill(mut self) {
        self.child.kill().unwrap();
        self.child.wait().unwrap();
    }

    /// Sends SIGINT, as Ctrl-C does, and waits for the process to exit.
    pub fn interrupt(self) -> CommandOutput {
        self.terminate("INT")
    }

    /// Sends `signal`, such as `TERM`, and waits for the process to exit.
    pub fn terminate(self, signal: &str) -> CommandOutput {
        if !cfg!(unix) {
            self.kill();
            super::skip("signals need Unix");
        }
        self.send_signal(signal);
        self.wait_for_output()
    }

    pub fn send_signal(&self, signal: &str) {
        let kill_command = format!("kill -{signal} {}", self.child.id());
        CommandOutput::from_command(std::process::Command::new("sh").args(["-c", &kill_command])).assert_success();
    }

    fn wait_for_output(mut self) -> CommandOutput {
        let mut stderr = String::new();
        self.stderr.read_to_string(&mut stderr).unwrap();
        CommandOutput { stderr, ..self.child.wait_with_output().unwrap().into() }
    }
}

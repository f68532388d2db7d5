//! The `--log` file: one JSON object for each line. It is not buffered, so a killed job loses no line.

use std::{
    fs::File,
    io::Write,
    path::Path,
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    error::{Error, ErrorKind},
    runtime::{self, StepCompleted, StepStarted},
};

/// Contains no file without `--log`, and after the `end` line.
#[derive(Clone)]
pub struct LogFile(Arc<Mutex<Option<File>>>);

#[derive(Serialize)]
struct LogLine<'a> {
    time: String,
    step: &'a str,
    #[serde(flatten)]
    fields: LogFields<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum LogFields<'a> {
    Start { name: &'a str, database: &'a str, table: &'a str },
    Completed { database: &'a str, table: &'a str, rows: Option<u64>, seconds: f64 },
    Note { text: &'a str },
    End { ok: bool, error: Option<&'a Error>, error_code: Option<ErrorKind> },
}

impl LogFile {
    pub fn open(path: Option<&Path>) -> Result<Self> {
        let open_file = |path: &Path| {
            let file = File::options().create(true).append(true).open(path);
            file.with_context(|| format!("cannot open the log {}", path.display()))
        };
        Ok(Self(Arc::new(Mutex::new(path.map(open_file).transpose()?))))
    }

    /// The line's `step` is `start`, so that a reader that counts completed steps by `step` skips it.
    pub fn write_start(&self, started_step: StepStarted) {
        let StepStarted { database, table, step } = started_step;
        self.write_line("start", LogFields::Start { name: step, database, table });
    }

    pub fn write_completed(&self, completed_step: StepCompleted) {
        let StepCompleted { database, table, step, row_count, elapsed } = completed_step;
        self.write_line(
            step,
            LogFields::Completed { database, table, rows: row_count, seconds: elapsed.as_secs_f64() },
        );
    }

    pub fn write_note(&self, text: &str) {
        self.write_line("note", LogFields::Note { text });
    }

    /// Closes the file, so that the threads of an interrupted job cannot append after the `end` line.
    pub fn write_end(&self, error: Option<&Error>) {
        self.write_line("end", LogFields::End { ok: error.is_none(), error, error_code: error.map(Error::kind) });
    }

    fn write_line(&self, step: &str, fields: LogFields) {
        let mut open_file = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(file) = open_file.as_mut() else { return };
        let line = LogLine { time: runtime::format_current_time(), step, fields };
        let text = serde_json::to_string(&line).expect("a log line has only string keys") + "\n";
        // A log that cannot be written does not fail the job.
        file.write_all(text.as_bytes()).ok();
        if matches!(line.fields, LogFields::End { .. }) {
            *open_file = None;
        }
    }
}

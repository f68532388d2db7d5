//! Progress on standard error: bars on a terminal, plain lines elsewhere.

use std::{
    io::Write,
    path::Path,
    sync::Mutex,
    time::{Duration, Instant},
};

use anyhow::Result;
use indicatif::{MultiProgress, ProgressBar, ProgressDrawTarget, ProgressState, ProgressStyle};

use super::{
    log_file::LogFile,
    output::{escape_control_characters, format_seconds},
};
use crate::{
    error::Error,
    runtime::{
        Progress, ProgressTracker, StepCompleted, StepStarted, format_count, format_thousands, shutdown::OnInterrupt,
    },
};

const TEMPLATE: &str = "{prefix} {bar:24} {human_pos}/{human_len} rows  {rate}/s  {eta} left  {wide_msg}";
/// The interval between the progress lines of a long step, when standard error is not a terminal.
const PROGRESS_LINE_INTERVAL: Duration = Duration::from_secs(10);

pub struct TerminalProgress {
    quiet: bool,
    progress_bars: MultiProgress,
    log: LogFile,
    _on_interrupt: OnInterrupt,
}

impl TerminalProgress {
    pub fn new(quiet: bool, log_path: Option<&Path>) -> Result<Self> {
        let target = if quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() };
        let log = LogFile::open(log_path)?;
        let shared_log = log.clone();
        let _on_interrupt = OnInterrupt::run_with_error(move |error| shared_log.write_end(Some(error)));
        Ok(Self { quiet, progress_bars: MultiProgress::with_draw_target(target), log, _on_interrupt })
    }

    pub fn get_progress_bars(&self) -> MultiProgress {
        self.progress_bars.clone()
    }

    pub fn finish(&self, error: Option<&Error>) {
        self.log.write_end(error);
    }
}

pub fn print_status(text: &str) {
    std::io::stderr().write_all(format!("{}\n", escape_control_characters(text)).as_bytes()).ok();
}

impl Progress for TerminalProgress {
    fn start_progress_bar(&self, title: &str, total: u64) -> Box<dyn ProgressTracker> {
        let format_rate = |state: &ProgressState, out: &mut dyn std::fmt::Write| {
            _ = out.write_str(&format_thousands(state.per_sec() as u64))
        };
        let style =
            ProgressStyle::with_template(TEMPLATE).expect("the template is valid").with_key("rate", format_rate);
        let progress_bar = self
            .progress_bars
            .add(ProgressBar::new(total).with_style(style).with_prefix(escape_control_characters(title).into_owned()));
        if !progress_bar.is_hidden() {
            progress_bar.enable_steady_tick(Duration::from_millis(200));
        }
        let last_line_time = (progress_bar.is_hidden() && !self.quiet).then(|| Mutex::new(Instant::now()));
        Box::new(RowProgressBar { progress_bar, last_line_time })
    }

    fn report_step_start(&self, started_step: StepStarted) {
        self.log.write_start(started_step);
    }

    fn report_step(&self, completed_step: StepCompleted) {
        self.log.write_completed(completed_step);
        let StepCompleted { database, table, step, row_count, .. } = completed_step;
        if let Some(row_count) = row_count
            && !self.quiet
            && self.progress_bars.is_hidden()
        {
            print_status(&format!("{database}: {step} {table}, {}", format_count(row_count, "row")));
        }
    }

    fn report_note(&self, text: &str) {
        self.log.write_note(text);
        if !self.quiet {
            self.progress_bars.suspend(|| print_status(text));
        }
    }
}

struct RowProgressBar {
    progress_bar: ProgressBar,
    last_line_time: Option<Mutex<Instant>>,
}

impl ProgressTracker for RowProgressBar {
    fn add_rows(&self, row_count: u64) {
        let progress_bar = &self.progress_bar;
        progress_bar.inc(row_count);
        if progress_bar.length() < Some(progress_bar.position()) {
            progress_bar.set_length(progress_bar.position());
        }
        if let Some(mut last_time) = self.last_line_time.as_ref().and_then(|last_time| last_time.try_lock().ok())
            && last_time.elapsed() >= PROGRESS_LINE_INTERVAL
        {
            *last_time = Instant::now();
            let position = format_thousands(progress_bar.position());
            let total = format_thousands(progress_bar.length().unwrap_or(0));
            print_status(&format!(
                "{}: {position} of about {total} rows after {}",
                progress_bar.prefix(),
                format_seconds(progress_bar.elapsed())
            ));
        }
    }

    fn set_status(&self, text: &str) {
        self.progress_bar.set_message(escape_control_characters(text).into_owned());
    }
}

impl Drop for RowProgressBar {
    fn drop(&mut self) {
        self.progress_bar.finish_and_clear();
    }
}

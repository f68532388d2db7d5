//! The interface through which jobs report progress.

use std::time::Duration;

/// Receives the progress of a job. Its methods are called from any thread.
pub trait Progress: Sync {
    /// Starts a progress bar of `total` rows, which may be an estimate. The bar ends when it is dropped.
    fn start_progress_bar(&self, title: &str, total: u64) -> Box<dyn ProgressTracker>;

    /// Called when a step starts.
    fn report_step_start(&self, _step: StepStarted) {}

    /// Called when a step has finished.
    fn report_step(&self, step: StepCompleted);

    /// Shows a message to the user immediately.
    fn report_note(&self, text: &str);
}

/// One progress bar, from [`Progress::start_progress_bar`].
pub trait ProgressTracker: Send + Sync {
    /// Advances the bar by `row_count` rows.
    fn add_rows(&self, row_count: u64);

    /// Describes the current step while the row count is not advancing.
    fn set_status(&self, text: &str);
}

/// A step that is starting.
#[derive(Clone, Copy, Debug)]
pub struct StepStarted<'a> {
    /// The label of the database on which the step runs.
    pub database: &'a str,
    /// Empty for a step on the whole database.
    pub table: &'a str,
    /// The operation, such as `export` or `load`.
    pub step: &'a str,
}

/// A finished step.
#[derive(Clone, Copy, Debug, Default)]
pub struct StepCompleted<'a> {
    /// The label of the database on which the step ran.
    pub database: &'a str,
    /// Empty for a step on the whole database.
    pub table: &'a str,
    /// The operation, such as `exported`.
    pub step: &'a str,
    /// The number of rows, for a step that transfers rows.
    pub row_count: Option<u64>,
    /// The duration of the step.
    pub elapsed: Duration,
}

/// `1,234,567`
pub fn format_thousands(count: u64) -> String {
    indicatif::HumanCount(count).to_string()
}

/// `1 row`, `1,200 rows`
pub fn format_count(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", format_thousands(count), if count == 1 { "" } else { "s" })
}

/// Discards all progress.
#[derive(Clone, Copy, Debug)]
pub struct NoProgress;

impl Progress for NoProgress {
    fn start_progress_bar(&self, _: &str, _: u64) -> Box<dyn ProgressTracker> {
        Box::new(Self)
    }

    fn report_step(&self, _: StepCompleted) {}

    fn report_note(&self, _: &str) {}
}

impl ProgressTracker for NoProgress {
    fn add_rows(&self, _: u64) {}

    fn set_status(&self, _: &str) {}
}

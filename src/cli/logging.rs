//! `-v` and `-vv`: prints the library's `tracing` events on standard error.

use std::{
    fmt::{self, Write},
    time::Instant,
};

use anyhow::Result;
use indicatif::MultiProgress;
use tracing::{
    Event, Metadata, Subscriber,
    field::{Field, Visit},
    span,
};

use super::progress::print_status;
use crate::runtime::{SQL_TARGET, STEP_TARGET};

/// `verbosity` is the number of `-v` flags. `progress_bars` are hidden while a line is printed.
pub fn install_subscriber(verbosity: u8, progress_bars: MultiProgress) -> Result<()> {
    if verbosity > 0 {
        let subscriber = StderrSubscriber { prints_sql: verbosity > 1, progress_bars, started: Instant::now() };
        tracing::subscriber::set_global_default(subscriber)?;
    }
    Ok(())
}

struct StderrSubscriber {
    prints_sql: bool,
    progress_bars: MultiProgress,
    started: Instant,
}

impl Subscriber for StderrSubscriber {
    /// The drivers' own events stay disabled, because they can contain row values and credentials.
    fn enabled(&self, metadata: &Metadata) -> bool {
        metadata.target() == STEP_TARGET || (self.prints_sql && metadata.target() == SQL_TARGET)
    }

    fn event(&self, event: &Event) {
        let mut text = EventText::default();
        event.record(&mut text);
        let label = event.metadata().target().trim_start_matches("ibb::");
        let line = format!("[{:.3}] {label}{}: {}", self.started.elapsed().as_secs_f64(), text.duration, text.message);
        self.progress_bars.suspend(|| print_status(&line));
    }

    // The enabled targets have no spans.
    fn new_span(&self, _: &span::Attributes) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record) {}

    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}

    fn enter(&self, _: &span::Id) {}

    fn exit(&self, _: &span::Id) {}
}

#[derive(Default)]
struct EventText {
    message: String,
    /// Empty for an event without a `seconds` field.
    duration: String,
}

impl Visit for EventText {
    fn record_f64(&mut self, field: &Field, value: f64) {
        if field.name() == "seconds" {
            self.duration = format!(" ({:.1} ms)", value * 1000.0);
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if field.name() == "message" {
            _ = write!(self.message, "{value:?}");
        }
    }
}

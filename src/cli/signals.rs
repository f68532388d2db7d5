//! Ends the process on Ctrl-C, SIGTERM or SIGHUP. Every job is crash-safe, so only cleanup actions run first.

use std::{
    io::Write,
    sync::atomic::{AtomicBool, Ordering},
};

use anyhow::Result;

use super::output::CommandOutcome;
use crate::{
    error::{Error, diagnostic},
    runtime::shutdown::{self, ShutdownAction},
};

static PRINTS_JSON: AtomicBool = AtomicBool::new(false);

/// `prints_json` is the value of `--json`. An ignored SIGHUP, as under `nohup`, stays ignored.
pub fn install_handler(prints_json: bool) -> Result<()> {
    PRINTS_JSON.store(prints_json, Ordering::Relaxed);
    let set_handler = || ctrlc::set_handler(|| exit_with_error(&diagnostic!(Cancelled, "interrupted").into()));
    Ok(preserve_ignored_hangup(set_handler)?)
}

/// `ctrlc` replaces the disposition of SIGHUP unconditionally.
#[cfg(unix)]
#[expect(unsafe_code, reason = "the standard library cannot read a signal disposition")]
fn preserve_ignored_hangup<T>(set_handler: impl FnOnce() -> T) -> T {
    // SAFETY: a zeroed `sigaction` is valid, and a null new action only reads the current one.
    let previous_handler = unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGHUP, std::ptr::null(), &raw mut action);
        action.sa_sigaction
    };
    let result = set_handler();
    if previous_handler == libc::SIG_IGN {
        // SAFETY: `SIG_IGN` runs no code.
        unsafe { libc::signal(libc::SIGHUP, libc::SIG_IGN) };
    }
    result
}

#[cfg(not(unix))]
fn preserve_ignored_hangup<T>(set_handler: impl FnOnce() -> T) -> T {
    set_handler()
}

/// Exits from any thread, even if others are blocked. The pending actions run first, newest to oldest.
pub fn exit_with_error(error: &Error) -> ! {
    for action in shutdown::take_pending_actions() {
        match action {
            ShutdownAction::Cleanup(cleanup) => cleanup(error),
            // After a hangup, the write fails and `eprintln!` would panic.
            ShutdownAction::Message(message) => _ = writeln!(std::io::stderr(), "{message}"),
        }
    }
    _ = CommandOutcome::default().with_error(error.clone()).print(PRINTS_JSON.load(Ordering::Relaxed));
    std::process::exit(2)
}

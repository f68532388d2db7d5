//! The process-wide settings, which the library leaves to the binary.

use std::{
    io::{self, IsTerminal},
    panic,
};

use rusqlite::ffi;

use super::signals;
use crate::runtime::{
    self,
    process_hooks::{self, ProcessHooks},
};

/// Must be called before any other thread starts.
pub fn configure_process() {
    install_panic_hook();
    disable_sqlite_memory_statistics();
    process_hooks::install(ProcessHooks {
        prompt_secret,
        disable_purge_delay,
        abort_job: |error| signals::exit_with_error(error),
    });
}

/// Omits the message of a panic that the library converts to an error.
fn install_panic_hook() {
    let default_hook = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if !runtime::is_panic_expected() {
            default_hook(panic);
        }
    }));
}

/// With memory statistics enabled, SQLite locks a global mutex for each allocation.
#[expect(unsafe_code, reason = "calls a C library")]
fn disable_sqlite_memory_statistics() {
    // SAFETY: no other thread is running, no connection is open, and the option takes one int.
    unsafe { ffi::sqlite3_config(ffi::SQLITE_CONFIG_MEMSTATUS, 0) };
}

/// Makes mimalloc release freed pages immediately.
#[expect(unsafe_code, reason = "calls a C library")]
pub fn disable_purge_delay() {
    // SAFETY: the call only stores an integer option.
    unsafe { libmimalloc_sys::mi_option_set(libmimalloc_sys::mi_option_purge_delay, 0) };
}

fn prompt_secret(prompt: &str) -> io::Result<Option<String>> {
    io::stdin().is_terminal().then(|| rpassword::prompt_password(prompt)).transpose()
}

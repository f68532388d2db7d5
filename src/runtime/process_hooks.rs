//! Operations that affect the whole process. The library only requests them; the binary installs the implementation.

use std::{io, sync::OnceLock};

use crate::error::Error;

pub(crate) struct ProcessHooks {
    /// Reads a secret without echo. Returns `None` if there is no terminal.
    pub prompt_secret: fn(&str) -> io::Result<Option<String>>,
    /// Makes the allocator return freed pages to the operating system immediately.
    pub disable_purge_delay: fn(),
    /// Ends a job that is blocked in a statement that cannot be cancelled.
    pub abort_job: fn(&Error),
}

/// Without an installed implementation, nothing prompts, configures the allocator or exits.
static DEFAULT_HOOKS: ProcessHooks =
    ProcessHooks { prompt_secret: |_| Ok(None), disable_purge_delay: || (), abort_job: |_| () };
static INSTALLED_HOOKS: OnceLock<ProcessHooks> = OnceLock::new();

/// Only the first call has an effect.
pub(crate) fn install(hooks: ProcessHooks) {
    INSTALLED_HOOKS.get_or_init(|| hooks);
}

fn get_hooks() -> &'static ProcessHooks {
    INSTALLED_HOOKS.get().unwrap_or(&DEFAULT_HOOKS)
}

pub(crate) fn prompt_secret(prompt: &str) -> io::Result<Option<String>> {
    (get_hooks().prompt_secret)(prompt)
}

pub(crate) fn disable_purge_delay() {
    (get_hooks().disable_purge_delay)();
}

pub(crate) fn abort_job(error: &Error) {
    (get_hooks().abort_job)(error);
}

//! Catches the panics that a dependency raises for invalid input, and marks them so that a panic hook can omit them.

use std::{
    cell::Cell,
    panic::{self, AssertUnwindSafe},
    thread,
};

thread_local!(static IS_PANIC_EXPECTED: Cell<bool> = const { Cell::new(false) });

/// Like [`panic::catch_unwind`]. [`is_panic_expected`] is true on this thread during `call`.
#[inline]
pub(crate) fn catch_expected_panic<T>(call: impl FnOnce() -> T) -> thread::Result<T> {
    let was_expected = IS_PANIC_EXPECTED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(call));
    IS_PANIC_EXPECTED.set(was_expected);
    result
}

/// Whether a panic on this thread will be converted to an error.
pub fn is_panic_expected() -> bool {
    IS_PANIC_EXPECTED.get()
}

//! Collects and runs the tests. Unlike the standard harness, it lets a test skip itself at run time.

use std::{
    panic::{self, catch_unwind, resume_unwind},
    process::ExitCode,
};

use libtest_mimic::{Arguments, Completion, Trial};

use crate::servers::Engine;

pub enum RegisteredTest {
    Single(&'static str, fn()),
    PerEngine(&'static str, fn(Engine)),
}

inventory::collect!(RegisteredTest);

/// Registers functions as tests. An unregistered function is reported as dead code.
macro_rules! tests {
    ($($name:ident),* $(,)?) => {
        $(inventory::submit!($crate::support::harness::RegisteredTest::Single(concat!(module_path!(), "::", stringify!($name)), $name));)*
    };
}

/// Registers functions that take an [`Engine`], to be run on each.
macro_rules! engine_tests {
    ($($name:ident),* $(,)?) => {
        $(inventory::submit!($crate::support::harness::RegisteredTest::PerEngine(concat!(module_path!(), "::", stringify!($name)), $name));)*
    };
}

pub(crate) use engine_tests;
pub(crate) use tests;

struct Skipped(String);

/// Stops the test and reports it as ignored.
pub fn skip(reason: impl Into<String>) -> ! {
    resume_unwind(Box::new(Skipped(reason.into())))
}

/// Returns the environment variable `variable`, or skips the test if it is unset or empty.
pub fn require_env(variable: &str) -> String {
    std::env::var(variable)
        .ok()
        .filter(|value| !value.is_empty())
        .unwrap_or_else(|| skip(format!("{variable} is not set")))
}

fn create_trial(path: String, test: impl FnOnce() + Send + panic::UnwindSafe + 'static) -> Trial {
    Trial::ignorable_test(path.trim_start_matches("it::"), || {
        match catch_unwind(test).map_err(|payload| payload.downcast::<Skipped>()) {
            Ok(()) => Ok(Completion::Completed),
            Err(Ok(skipped)) => Ok(Completion::ignored_with(skipped.0)),
            Err(Err(failure)) => resume_unwind(failure),
        }
    })
}

pub fn run_tests() -> ExitCode {
    let trials = inventory::iter::<RegisteredTest>().flat_map(|test| match *test {
        RegisteredTest::Single(path, test) => vec![create_trial(path.to_owned(), test)],
        RegisteredTest::PerEngine(path, test) => {
            Engine::ALL.map(|engine| create_trial(format!("{path}::{}", engine.name()), move || test(engine))).into()
        }
    });
    let mut trials: Vec<_> = trials.collect();
    trials.sort_by(|left, right| left.name().cmp(right.name()));
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

//! The configuration of the property tests.

use proptest::test_runner::{Config, RngSeed};

/// The seed is fixed, so a failure is reproducible without a persistence file.
pub fn build_config(case_count: u32) -> Config {
    Config { cases: case_count, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

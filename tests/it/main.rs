//! Tests of the real binary against real servers. A test whose server or samples are missing is
//! reported as ignored.

mod backward_compatibility;
mod compare;
mod conformance;
mod cross_engine;
mod crypto;
mod defaults;
mod delimited;
mod docs;
mod errors;
mod export;
mod external;
mod format;
mod fuzz;
mod golden;
mod incremental;
mod job_file;
mod layers;
mod library;
mod logging;
mod malicious_input;
mod masks;
mod mssql;
mod oracle;
mod plan;
mod postgres;
mod samples;
mod schema_edge_cases;
mod servers;
mod sqlite;
mod storage;
mod support;

fn main() -> std::process::ExitCode {
    support::harness::run_tests()
}

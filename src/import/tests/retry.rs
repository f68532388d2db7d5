//! Retrying a transaction after an error.

use super::MemoryDatabase;
use crate::{
    engine::ConnectOptions, error::DatabaseErrorKind, import::connection::TargetConnection, runtime::NoProgress,
};

const STATEMENTS: [&str; 2] = ["INSERT 1", "INSERT 2"];

/// Returns whether the transaction succeeded.
fn run_transaction(database: &MemoryDatabase, in_outer_transaction: bool) -> bool {
    let mut connection = TargetConnection::new(database, ConnectOptions::default(), &NoProgress);
    if in_outer_transaction {
        connection.begin_outer_transaction().unwrap();
    }
    connection.retry_transaction(|target| target.execute_all(&STATEMENTS.map(str::to_owned))).is_ok()
}

#[test]
fn a_transient_error_repeats_the_transaction_on_a_new_connection() {
    let database = MemoryDatabase::default();
    database.lock().faults =
        [("INSERT 2", DatabaseErrorKind::Transient), ("COMMIT", DatabaseErrorKind::Transient)].into();
    assert!(run_transaction(&database, false));
    assert_eq!(database.lock().committed_statements, STATEMENTS);
    assert_eq!(database.lock().connection_count, 3);
}

#[test]
fn a_data_error_or_a_lost_outer_transaction_is_not_retried() {
    for (kind, in_outer_transaction) in [(DatabaseErrorKind::Data, false), (DatabaseErrorKind::Transient, true)] {
        let database = MemoryDatabase::default();
        database.lock().faults = [("INSERT 2", kind)].into();
        assert!(!run_transaction(&database, in_outer_transaction));
        assert!(database.lock().committed_statements.is_empty());
        assert_eq!(database.lock().connection_count, 1);
    }
}

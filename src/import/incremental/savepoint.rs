//! Runs statements that may fail with a data error, without aborting the transaction.

use anyhow::Result;

use crate::{engine::Target, error::DatabaseErrorKind};

/// Runs `operation` under a savepoint. The inner error is a data error, whose statements have been rolled back.
/// Nested calls need different values of `name`, since not every engine can release a savepoint.
pub fn try_with_savepoint(
    target: &mut dyn Target,
    name: &str,
    operation: impl FnOnce(&mut dyn Target) -> Result<()>,
) -> Result<Result<()>> {
    let savepoint = target.dialect().build_savepoint_statements(&format!("ibb_{name}"));
    target.execute(&savepoint.create)?;
    let result = operation(target);
    if let Err(error) = &result
        && (!DatabaseErrorKind::from_error(error).is_data_error() || target.execute(&savepoint.rollback).is_err())
    {
        return result.map(Ok);
    }
    if let Some(release) = &savepoint.release {
        target.execute(release)?;
    }
    Ok(result)
}

//! Finds the rows of a batch that a server rejects.

use std::ops::{ControlFlow, Range};

use anyhow::Result;

use crate::{batch::Batch, error::DatabaseErrorKind, schema::Column};

/// Loads `batch`, bisecting it to isolate each row that the server rejects, and passes those rows to `on_rejection` in
/// order. `try_load` rolls back a failed load, and returns the server's error as a value.
pub fn isolate_rejected_rows(
    batch: &Batch,
    columns: &[Column],
    mut try_load: impl FnMut(Batch) -> Result<Option<anyhow::Error>>,
    mut on_rejection: impl FnMut(usize, anyhow::Error) -> Result<ControlFlow<()>>,
) -> Result<ControlFlow<()>> {
    let mut pending: Vec<Range<usize>> = Vec::from([0..batch.row_count; 1]);
    while let Some(range) = pending.pop() {
        let rows = if range.len() == batch.row_count {
            batch.clone()
        } else {
            batch.take_rows(&Vec::from_iter(range.clone()), columns)?
        };
        let Some(error) = try_load(rows)? else { continue };
        if !DatabaseErrorKind::from_error(&error).is_data_error() {
            return Err(error);
        }
        if range.len() > 1 {
            let middle = range.start + range.len() / 2;
            pending.extend([middle..range.end, range.start..middle]);
        } else if on_rejection(range.start, error)?.is_break() {
            return Ok(ControlFlow::Break(()));
        }
    }
    Ok(ControlFlow::Continue(()))
}

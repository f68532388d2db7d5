//! In-memory rows: batches of Arrow columns, read and written one borrowed [`Value`] at a time.

mod column_array;
mod column_builder;
mod row_batch;

pub use column_array::{ColumnArray, PhysicalType};
pub use column_builder::ColumnBuilder;
pub use row_batch::{Batch, BatchBuilder, BatchLimit};

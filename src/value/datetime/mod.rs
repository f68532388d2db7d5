//! Dates, times and timestamps.

mod calendar;
mod literal;

pub use calendar::*;
pub use literal::parse;

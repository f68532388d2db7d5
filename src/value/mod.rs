//! Values that are independent of any engine: scalars, decimals, dates and intervals.

mod code_page;
pub mod datetime;
pub mod decimal;
mod interval;
mod oem_code_page;
#[cfg(test)]
pub mod property_test;
mod scalar;

pub use code_page::CodePage;
pub use datetime::Timestamp;
pub use interval::Interval;
pub use scalar::{NonFinite, OwnedValue, Value};

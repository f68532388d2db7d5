//! Computations on rows: row hashes, column statistics, type conversions and masks.

mod blake3_simd;
pub mod cast;
mod coerce;
mod convert;
pub mod hash;
pub mod mask;
mod statistics;
mod type_widening;

pub use coerce::{CoercionRules, suggest_rule};
pub use convert::Conversion;
pub use hash::{Digest, RowHash, RowHasher};
pub use statistics::ColumnStatistics;

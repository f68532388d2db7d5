//! The row diff that import and compare share: finds inserted, updated and deleted rows in bounded memory.

mod bundle_rows;
mod external_sort;
mod hash_anti_join;
mod keyed_diff;
pub mod keys;
mod projection;
pub mod row_codec;
mod row_source;
mod spill;
mod spool;
mod table_digest;

pub use bundle_rows::{BundleRowSource, DecodedPartCache};
pub use keyed_diff::{ChangeCounts, KeyedDiff, RowChange};
pub use projection::ColumnProjection;
pub use row_source::{DiffRow, RowSource};
pub use spool::RowSpool;
pub use table_digest::read_digest;

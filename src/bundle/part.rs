//! A part: one file of a table's rows.

use serde::{Deserialize, Serialize};

use crate::{
    batch::Batch,
    transform::{ColumnStatistics, Digest},
};

pub const DEFAULT_PART_BYTES: usize = 16 << 20;
/// The size that a memory limit can reduce a part to.
pub const MIN_PART_BYTES: usize = 2 << 20;

/// A batch of this size contains a value that far exceeds the batch limit.
const LARGE_BATCH_BYTES: usize = 16 << 20;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// Relative to the bundle, with `/` as the separator.
    pub path: String,
    #[serde(rename = "bytes")]
    pub size_bytes: u64,
    #[serde(rename = "rows")]
    pub row_count: u64,
    /// The estimated memory of the decoded rows.
    pub decoded_bytes: u64,
    pub blake3: String,
}

impl Part {
    /// Returns the maximum number of bytes that the part may decompress or decode to.
    pub fn compute_max_decoded_bytes(&self) -> u64 {
        self.decoded_bytes.saturating_mul(2).saturating_add(16 << 20)
    }
}

/// The output of one stream, to be added to the table's entry.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WrittenParts {
    pub parts: Vec<Part>,
    pub digest: Digest,
    #[serde(rename = "seen")]
    pub statistics: Vec<ColumnStatistics>,
    /// A checksum of the row hashes that depends on their order, unlike `digest`.
    #[serde(skip)]
    pub order_checksum: u128,
}

/// A large batch is written to a separate part, which is encoded with fewer copies.
pub fn is_large_batch(batch: &Batch) -> bool {
    batch.get_size_bytes() >= LARGE_BATCH_BYTES
}

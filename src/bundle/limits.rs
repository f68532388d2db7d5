//! The resource limits that a reader enforces on a bundle, as `docs/security.md` states them.

use anyhow::Result;
use bytesize::ByteSize;

use crate::error::ensure;

pub const MAX_MANIFEST_BYTES: u64 = 128 << 20;
/// JSON objects and arrays. A column uses three or four.
const MAX_MANIFEST_CONTAINERS: usize = 2_000_000;
/// A valid manifest is well above this, because of its field names.
const MIN_BYTES_PER_VALUE: usize = 6;
const MIN_BYTES_PER_CONTAINER: usize = 24;
pub const MAX_COLUMNS: usize = 32_767;
pub const MAX_NAME_BYTES: usize = 4096;
pub const MAX_PART_ROWS: u64 = u32::MAX as u64;
/// Applies to both stored and decoded sizes. A part exceeds a tenth of this only if it has a very large row.
pub const DEFAULT_PART_SIZE: ByteSize = ByteSize::gib(1);
pub const MAX_FOOTER_BYTES: u64 = 16 << 20;
pub const MAX_KEY_BYTES: u64 = 1 << 20;
pub const MAX_RECIPIENTS: usize = 100;
pub const MAX_AGE_HEADER_BYTES: usize = 256 << 10;
/// The default of the `age` tool. A derivation briefly uses 256 MiB.
pub const SCRYPT_WORK_FACTOR: u8 = 18;

pub const EXPANSION_LIMIT_MESSAGE: &str = "the part expands to far more than the size in the manifest";

/// Rejects JSON that would use far more memory when parsed than a valid manifest does.
pub fn check_json(json: &[u8]) -> Result<()> {
    const BASE_ENTRY_COUNT: usize = 100_000;
    ensure!(
        json.len() as u64 <= MAX_MANIFEST_BYTES,
        LimitExceeded,
        "the manifest is over the limit of {}",
        ByteSize(MAX_MANIFEST_BYTES)
    );
    let mut container_count = 0;
    let mut value_count = 0;
    let mut byte_count = 0;
    let mut in_string = false;
    let mut escaped = false;
    for byte in json {
        match byte {
            _ if escaped => escaped = false,
            b'"' => in_string = !in_string,
            _ if in_string => escaped = *byte == b'\\',
            b'{' | b'[' => container_count += 1,
            b',' => value_count += 1,
            _ if byte.is_ascii_whitespace() => continue,
            _ => {}
        }
        byte_count += 1;
    }
    let is_sparse = container_count <= BASE_ENTRY_COUNT + byte_count / MIN_BYTES_PER_CONTAINER
        && value_count <= BASE_ENTRY_COUNT + byte_count / MIN_BYTES_PER_VALUE;
    ensure!(
        is_sparse && container_count <= MAX_MANIFEST_CONTAINERS,
        LimitExceeded,
        "the manifest is over the limit on the number of entries"
    );
    Ok(())
}

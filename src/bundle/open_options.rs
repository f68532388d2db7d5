//! The options for opening a bundle.

use super::limits;

/// Keys and limits for opening a bundle.
#[derive(Clone, Debug)]
pub struct BundleOpenOptions {
    /// The paths of age secret key files, to decrypt an encrypted bundle.
    pub identity: Vec<String>,
    /// Minisign public keys, or the paths of key files. Unless it is empty, one of them must have signed the bundle.
    pub trust: Vec<String>,
    /// The limit on a part's stored and decoded size, in bytes.
    pub max_part_size: u64,
}

impl Default for BundleOpenOptions {
    fn default() -> Self {
        Self { identity: Vec::new(), trust: Vec::new(), max_part_size: limits::DEFAULT_PART_SIZE.as_u64() }
    }
}

//! The key of a temporary bundle, which exists only in memory.

use std::fmt;

use age::x25519;

use super::encryption::{Encryption, generate_key};

#[derive(Clone)]
pub(crate) struct TempBundleKey(x25519::Identity);

impl TempBundleKey {
    pub(crate) fn generate() -> Self {
        Self(generate_key())
    }

    pub(crate) fn to_encryption(&self) -> Encryption {
        Encryption::with_key(self.0.clone())
    }
}

impl fmt::Debug for TempBundleKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TemporaryKey")
    }
}

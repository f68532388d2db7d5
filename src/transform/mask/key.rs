//! Key derivation with keyed BLAKE3, as `docs/mask-algorithm.md` specifies it. The outputs must never change.

#[derive(Clone)]
pub struct MaskKey([u8; 32]);

impl MaskKey {
    pub fn new(secret: &str) -> Self {
        Self(blake3::derive_key("ibb mask key, version 1", secret.as_bytes()))
    }

    /// Derives an independent key for each `context`.
    pub fn derive(&self, context: &[u8]) -> Self {
        Self(blake3::keyed_hash(&self.0, context).into())
    }

    pub fn fill_bytes(&self, out: &mut [u8]) {
        blake3::Hasher::new_keyed(&self.0).finalize_xof().fill(out);
    }

    pub fn to_u128(&self) -> u128 {
        u128::from_le_bytes(std::array::from_fn(|index| self.0[index]))
    }
}

//! Encryption, signatures and the key files that they use.

pub mod encryption;
mod in_place;
mod key_files;
pub mod secret_verifier;
pub mod signature;
pub(crate) mod temporary_key;

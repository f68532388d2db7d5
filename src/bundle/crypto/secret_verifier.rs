//! A stored verifier for a secret. Testing a candidate costs one scrypt derivation, which slows brute-force attacks.

use age::{scrypt, secrecy::SecretString};
use anyhow::Result;

/// Uses 32 MiB, which fits in the minimum `--memory`.
const WORK_FACTOR: u8 = 15;

/// Returns an empty age file with `secret` as its passphrase, in hexadecimal. Each verifier has a random salt.
pub fn create_verifier(secret: &str) -> Result<String> {
    let mut recipient = scrypt::Recipient::new(SecretString::from(secret));
    recipient.set_work_factor(WORK_FACTOR);
    Ok(hex::encode(age::encrypt(&recipient, b"")?))
}

pub fn verify_secret(secret: &str, verifier: &str) -> bool {
    let mut identity = scrypt::Identity::new(SecretString::from(secret));
    identity.set_max_work_factor(WORK_FACTOR);
    hex::decode(verifier).is_ok_and(|file| age::decrypt(&identity, &file).is_ok())
}

/// Derives a deterministic key from `secret` with scrypt, using `context` as the salt.
pub fn derive_slow_key(secret: &str, context: &str) -> [u8; 32] {
    let parameters = ::scrypt::Params::new(WORK_FACTOR, 8, 1).expect("the parameters are constant and valid");
    let mut key = [0; 32];
    ::scrypt::scrypt(secret.as_bytes(), context.as_bytes(), &parameters, &mut key).expect("32 bytes is a valid length");
    key
}

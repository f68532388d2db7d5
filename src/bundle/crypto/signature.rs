//! minisign signatures of `manifest.json`, which contains the checksum of every other file.

use std::io::Cursor;

use age::secrecy::ExposeSecret;
use anyhow::Result;
use minisign::{PublicKey, SecretKey, SecretKeyBox, SignatureBox};

use super::key_files;
use crate::error::{Classify, ErrorKind, ensure};

const COMMENT: &str = "signature of an ibb bundle's manifest.json";

pub struct Signer {
    secret: SecretKey,
    public: PublicKey,
}

impl Signer {
    pub fn from_file(path: &str) -> Result<Self> {
        let lines = key_files::decode_lines(&key_files::read_file("--sign", path)?);
        let key = lines.last().map_or("", String::as_str);
        let build_key_box = || SecretKeyBox::from(format!("untrusted comment: \n{key}"));
        let open = || {
            // The Base64 prefix of an Ed25519 key that is encrypted with scrypt.
            if key.starts_with("RWRTY") {
                let passphrase = key_files::read_passphrase("IBB_SIGN_PASSPHRASE", path, false)?;
                return Ok(build_key_box().into_secret_key(Some(passphrase.expose_secret().to_owned()))?);
            }
            build_key_box()
                .into_unencrypted_secret_key()
                .ok()
                .context_as(ErrorKind::InvalidKey, "the file is not a minisign secret key")
        };
        let secret = open().with_context_as(ErrorKind::InvalidKey, || format!("cannot use {path}, given to --sign"))?;
        Ok(Self { public: PublicKey::from_secret_key(&secret)?, secret })
    }

    pub fn encode_public_key(&self) -> String {
        self.public.to_base64()
    }

    pub fn sign(&self, manifest: &[u8]) -> Result<Vec<u8>> {
        Ok(minisign::sign(Some(&self.public), &self.secret, manifest, None, Some(COMMENT))?.to_bytes())
    }
}

/// Parses an argument of `--trust`: a public key, or the path of its file.
pub fn load_trusted_key(argument: &str) -> Result<PublicKey> {
    PublicKey::from_base64(argument).or_else(|_| {
        let lines = key_files::decode_lines(&key_files::read_file("--trust", argument)?);
        let key = lines.last().and_then(|key| PublicKey::from_base64(key).ok());
        key.with_context_as(ErrorKind::InvalidKey, || {
            format!("{argument}, given to --trust, is not a minisign public key")
        })
    })
}

/// Returns the key in `keys` that signed `manifest`. If `is_signed_by_ibb`, the signature file must be unmodified, including
/// the untrusted comment, which minisign does not sign.
pub fn verify_signature(manifest: &[u8], file: &[u8], keys: &[PublicKey], is_signed_by_ibb: bool) -> Result<String> {
    const CORRUPT_SIGNATURE: &str = "the bundle's signature is damaged";
    let text = std::str::from_utf8(file).ok().context_as(ErrorKind::InvalidSignature, CORRUPT_SIGNATURE)?;
    let signature = SignatureBox::from_string(text).ok().context_as(ErrorKind::InvalidSignature, CORRUPT_SIGNATURE)?;
    ensure!(
        !is_signed_by_ibb || (signature.to_string() == text && signature.untrusted_comment()? == COMMENT),
        InvalidSignature,
        "{}",
        CORRUPT_SIGNATURE
    );
    let key = keys.iter().find(|key| key.keynum() == signature.keynum());
    let key = key.context_as(ErrorKind::InvalidSignature, "the bundle is signed by a key that is not trusted")?;
    let matches = minisign::verify(key, &signature, Cursor::new(manifest), true, false, false).is_ok();
    ensure!(matches, InvalidSignature, "the signature does not match: the bundle was altered after it was signed");
    Ok(key.to_base64())
}

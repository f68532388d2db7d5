//! Encrypts and decrypts a bundle's files in the standard `age` format.
//!
//! Key derivation from a passphrase is deliberately slow, so it only wraps a generated key, which encrypts the files.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    sync::Arc,
};

use age::{
    DecryptError, Decryptor, Encryptor, IdentityFile, pq, scrypt,
    secrecy::{ExposeSecret, SecretString},
    x25519,
};
use anyhow::{Context, Result};
use bytes::Bytes;

use super::{in_place::InPlaceBuffer, key_files};
use crate::{
    bundle::limits,
    error::{Classify, ErrorKind, bail, ensure},
};

/// Given to `--encrypt-to` in place of a recipient.
const PASSPHRASE: &str = "passphrase";
const PASSPHRASE_VARIABLE: &str = "IBB_PASSPHRASE";

/// A file of this size is encrypted and decrypted in place, which is slower but saves a copy of a very large value.
const MIN_IN_PLACE_BYTES: usize = 32 << 20;
const DAMAGED_FILE_MESSAGE: &str = "the encrypted file is damaged";

type Recipient = Box<dyn age::Recipient + Send + Sync>;

/// The secret keys that decrypt files.
#[derive(Clone, Default)]
pub struct Identities(Vec<Arc<dyn age::Identity + Send + Sync>>);

impl Identities {
    pub fn from_files(flag: &str, paths: &[String]) -> Result<Self> {
        let mut identities = Vec::new();
        for path in paths {
            let content = key_files::read_file(flag, path)?;
            let is_encrypted = content.starts_with(b"age-encryption.org/") || content.starts_with(b"-----BEGIN AGE");
            let parsed = if is_encrypted { Self::from_wrapped_key(&content, path) } else { Self::parse(&content) };
            identities.extend(
                parsed.with_context_as(ErrorKind::InvalidKey, || format!("cannot use {path}, given to {flag}"))?.0,
            );
        }
        Ok(Self(identities))
    }

    /// Reads a key file that is encrypted with a passphrase.
    pub fn from_wrapped_key(file: &[u8], purpose: &str) -> Result<Self> {
        Self::parse(&decrypt_key(file, key_files::read_passphrase(PASSPHRASE_VARIABLE, purpose, false)?)?)
    }

    fn parse(content: &[u8]) -> Result<Self> {
        const INVALID_KEY_FILE: &str = "not a file of age secret keys, whose lines begin with AGE-SECRET-KEY-";
        let file = IdentityFile::from_buffer(key_files::decode_lines(content).join("\n").as_bytes())
            .ok()
            .context_as(ErrorKind::InvalidKey, INVALID_KEY_FILE)?;
        let identities = file
            .into_identities()
            .ok()
            .filter(|parsed| !parsed.is_empty())
            .context_as(ErrorKind::InvalidKey, INVALID_KEY_FILE)?;
        Ok(Self(identities.into_iter().map(Arc::from).collect()))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn decrypt(&self, file: &[u8]) -> Result<Bytes> {
        check_header_size(file)?;
        let mut reader = self.create_reader(file)?;
        let mut content = Vec::with_capacity(file.len());
        reader.read_to_end(&mut content).context_as(ErrorKind::InvalidBundle, DAMAGED_FILE_MESSAGE)?;
        Ok(content.into())
    }

    /// Like `decrypt`, but reuses the buffer of a very large `file`.
    pub fn decrypt_owned(&self, file: Bytes) -> Result<Bytes> {
        if file.len() < MIN_IN_PLACE_BYTES {
            return self.decrypt(&file);
        }
        self.decrypt_in_place(file.into()).map(Bytes::from)
    }

    fn decrypt_in_place(&self, file: Vec<u8>) -> Result<Vec<u8>> {
        check_header_size(&file)?;
        let buffer = InPlaceBuffer::new(file);
        io::copy(&mut self.create_reader(BufReader::new(&buffer))?, &mut &buffer)
            .context_as(ErrorKind::InvalidBundle, DAMAGED_FILE_MESSAGE)?;
        Ok(buffer.into_output())
    }

    fn create_reader<R: BufRead>(&self, file: R) -> Result<age::stream::StreamReader<R>> {
        let identities = self.0.iter().map(|identity| &**identity as &dyn age::Identity);
        match Decryptor::new_buffered(file).and_then(|decryptor| decryptor.decrypt(identities)) {
            Ok(reader) => Ok(reader),
            Err(DecryptError::NoMatchingKeys) => bail!(InvalidKey, "the file is encrypted to another key"),
            Err(DecryptError::DecryptionFailed) => bail!(InvalidKey, "the passphrase is wrong"),
            Err(DecryptError::ExcessiveWork { .. }) => {
                bail!(LimitExceeded, "the passphrase's work factor is over the limit of {}", limits::SCRYPT_WORK_FACTOR)
            }
            Err(_) => bail!(InvalidBundle, "the file's age header is damaged"),
        }
    }
}

fn check_header_size(file: &[u8]) -> Result<()> {
    let has_short_header = file.windows(5).take(limits::MAX_AGE_HEADER_BYTES).any(|bytes| bytes == b"\n--- ");
    ensure!(has_short_header, InvalidBundle, "the file is not an age file, or its header is over the limit");
    Ok(())
}

/// Encrypts the files of one bundle.
#[derive(Default)]
pub struct Encryption {
    recipients: Vec<Recipient>,
    /// Equal for two exports that have the same recipients, or that both use a passphrase.
    pub fingerprint: String,
    /// The keys that decrypt the files; empty if the writer has only public keys.
    pub identities: Identities,
    /// With a passphrase, the key file to store in the bundle.
    pub wrapped_key: Option<Bytes>,
    passphrase: Option<SecretString>,
}

impl Encryption {
    /// Each argument is a public key, the path of a file of public keys, or the word `passphrase`.
    pub fn from_recipients(arguments: &[String], identities: Identities) -> Result<Self> {
        if arguments.iter().any(|argument| argument == PASSPHRASE) {
            ensure!(arguments.len() == 1, InvalidOption, "--encrypt-to takes a passphrase or recipients, not both");
            return Self::with_passphrase();
        }
        let mut keys = Vec::new();
        for argument in arguments {
            keys.extend(read_public_keys(argument)?);
        }
        keys.sort();
        keys.dedup();
        ensure!(
            keys.len() <= limits::MAX_RECIPIENTS,
            LimitExceeded,
            "a bundle can have at most {} recipients",
            limits::MAX_RECIPIENTS
        );
        let recipients = keys.iter().filter_map(|key| parse_recipient(key)).collect();
        let fingerprint = blake3::hash(keys.join("\n").as_bytes()).to_hex().to_string();
        let encryption = Self { recipients, fingerprint, identities, ..Self::default() };
        encryption.encrypt(b"").context_as(ErrorKind::InvalidKey, "cannot encrypt to these recipients together")?;
        Ok(encryption)
    }

    pub fn with_key(key: x25519::Identity) -> Self {
        Self {
            recipients: vec![Box::new(key.to_public())],
            identities: Identities(vec![Arc::new(key)]),
            ..Self::default()
        }
    }

    fn with_passphrase() -> Result<Self> {
        let passphrase = key_files::read_passphrase(PASSPHRASE_VARIABLE, "the new bundle", true)?;
        let mut scrypt_recipient = scrypt::Recipient::new(passphrase.clone());
        let key = generate_key();
        scrypt_recipient.set_work_factor(limits::SCRYPT_WORK_FACTOR);
        let wrapped_key = age::encrypt(&scrypt_recipient, format!("{}\n", key.to_string().expose_secret()).as_bytes())?;
        Ok(Self::with_wrapped_key(key, wrapped_key.into(), passphrase))
    }

    fn with_wrapped_key(key: x25519::Identity, wrapped_key: Bytes, passphrase: SecretString) -> Self {
        Self {
            fingerprint: PASSPHRASE.into(),
            wrapped_key: Some(wrapped_key),
            passphrase: Some(passphrase),
            ..Self::with_key(key)
        }
    }

    /// Returns whether an unfinished export's files can be decrypted. `wrapped_key` is its key file, if it has one;
    /// that key then replaces the generated one.
    pub fn try_resume(&mut self, wrapped_key: Option<Bytes>) -> Result<bool> {
        let Some(passphrase) = self.passphrase.clone() else {
            let can_decrypt = self.identities.decrypt(&self.encrypt(b"")?).is_ok();
            ensure!(
                can_decrypt || self.identities.is_empty(),
                InvalidKey,
                "--resume-identity is not the key of any recipient"
            );
            return Ok(can_decrypt);
        };
        let Some(wrapped_key) = wrapped_key else { return Ok(false) };
        let text = decrypt_key(&wrapped_key, passphrase.clone()).context("cannot resume the unfinished export")?;
        let key = std::str::from_utf8(&text)?
            .trim()
            .parse()
            .ok()
            .context_as(ErrorKind::InvalidKey, "the unfinished export's key is damaged")?;
        *self = Self::with_wrapped_key(key, wrapped_key, passphrase);
        Ok(true)
    }

    pub fn encrypt(&self, content: &[u8]) -> Result<Vec<u8>> {
        let capacity_bytes = content.len() + content.len() / 4096 + 2048 * (self.recipients.len() + 1);
        let mut writer = self.create_encryptor()?.wrap_output(Vec::with_capacity(capacity_bytes))?;
        writer.write_all(content)?;
        Ok(writer.finish()?)
    }

    /// Like `encrypt`, but reuses the buffer of a very large `content`.
    pub fn encrypt_owned(&self, content: Vec<u8>) -> Result<Vec<u8>> {
        if content.len() < MIN_IN_PLACE_BYTES {
            return self.encrypt(&content);
        }
        self.encrypt_in_place(content)
    }

    fn encrypt_in_place(&self, content: Vec<u8>) -> Result<Vec<u8>> {
        let buffer = InPlaceBuffer::new(content);
        let mut writer = self.create_encryptor()?.wrap_output(&buffer)?;
        io::copy(&mut &buffer, &mut writer)?;
        writer.finish()?;
        Ok(buffer.into_output())
    }

    fn create_encryptor(&self) -> Result<Encryptor> {
        let recipients = self.recipients.iter().map(|recipient| &**recipient as &dyn age::Recipient);
        Ok(Encryptor::with_recipients(recipients)?)
    }
}

fn decrypt_key(file: &[u8], passphrase: SecretString) -> Result<Bytes> {
    let mut identity = scrypt::Identity::new(passphrase);
    identity.set_max_work_factor(limits::SCRYPT_WORK_FACTOR);
    let mut binary = Vec::new();
    age::armor::ArmoredReader::new(file).read_to_end(&mut binary)?;
    Identities(vec![Arc::new(identity)]).decrypt(&binary)
}

#[expect(deprecated, reason = "the age tool reads post-quantum keys only from version 1.3")]
pub fn generate_key() -> x25519::Identity {
    x25519::Identity::generate()
}

#[expect(deprecated, reason = "most keys in use are of this kind")]
fn parse_recipient(key: &str) -> Option<Recipient> {
    let classic = key.parse::<x25519::Recipient>().map(|key| Box::new(key) as Recipient);
    classic.or_else(|_| key.parse::<pq::Recipient>().map(|key| Box::new(key) as Recipient)).ok()
}

fn read_public_keys(argument: &str) -> Result<Vec<String>> {
    if parse_recipient(argument.trim()).is_some() {
        return Ok(vec![argument.trim().to_owned()]);
    }
    // The argument may be a passphrase, so messages include it only after it has been opened as a file.
    let content = key_files::read_file("--encrypt-to", argument).ok().context_as(
        ErrorKind::InvalidKey,
        "--encrypt-to takes an age public key (age1…), a readable file of them, or the word `passphrase`",
    )?;
    let keys: Vec<_> = key_files::decode_lines(&content).into_iter().filter(|line| !line.starts_with('#')).collect();
    let is_valid = !keys.is_empty() && keys.iter().all(|key| parse_recipient(key).is_some());
    ensure!(
        is_valid,
        InvalidKey,
        "{argument}, given to --encrypt-to, is not a file of age public keys, whose lines begin with age1"
    );
    Ok(keys)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_place_and_copying_encryption_are_compatible() {
        let encryption = Encryption::with_key(generate_key());
        let identities = &encryption.identities;
        for length in [0, 1, 65_536, 200_001] {
            let content = Vec::from_iter((0..length).map(|index| (index % 251) as u8));
            let mut buffer = Vec::with_capacity(length + 4096);
            buffer.extend(&content);
            let address = buffer.as_ptr();
            let file = encryption.encrypt_in_place(buffer).unwrap();
            assert_eq!(file.as_ptr(), address);
            assert_eq!(identities.decrypt(&file).unwrap(), content);
            assert!(identities.decrypt_in_place(file[..file.len() - 1].to_vec()).is_err());
            assert_eq!(identities.decrypt_in_place(encryption.encrypt(&content).unwrap()).unwrap(), content);
        }
    }
}

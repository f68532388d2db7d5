//! `ibb keygen`.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
};

use age::{pq, secrecy::ExposeSecret};
use anyhow::{Context, Result};
use minisign::{KeyAlgorithm, KeyPair};

use super::{
    CommandContext, CommandOutcome,
    json::tools::{KeyFileJson, KeygenJson},
};
use crate::{bundle::generate_key, error::ensure};

const EXAMPLES: &str = "\
Examples:
  ibb keygen
  ibb keygen keys/vault --only encryption

Files:
  NAME.identity   secret   for --identity     age
  NAME.recipient  public   for --encrypt-to   age
  NAME.key        secret   for --sign         minisign
  NAME.pub        public   for --trust        minisign";

/// Generate keys for encrypting and signing bundles
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The path prefix of the key files
    #[arg(default_value = "ibb")]
    name: PathBuf,

    /// Generate only this key pair
    #[arg(long, value_name = "PAIR")]
    only: Option<KeyPairKind>,

    /// Generate a post-quantum encryption key; the age tool reads it from version 1.3
    #[arg(long)]
    post_quantum: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum KeyPairKind {
    Encryption,
    Signing,
}

struct KeyFile {
    /// The flag that accepts this file.
    flag: &'static str,
    extension: &'static str,
    content: String,
    /// The public key; `None` for a secret key file.
    public_key: Option<String>,
}

impl Args {
    pub fn run(self, _: CommandContext) -> Result<CommandOutcome> {
        let mut files = Vec::new();
        if self.only != Some(KeyPairKind::Signing) {
            files.extend(generate_encryption_keys(self.post_quantum));
        }
        if self.only != Some(KeyPairKind::Encryption) {
            files.extend(generate_signing_keys()?);
        }
        let stem = if self.name.is_dir() { self.name.join("ibb") } else { self.name };
        let paths: Vec<_> = files.iter().map(|file| stem.with_added_extension(file.extension)).collect();
        for path in &paths {
            ensure!(
                !path.exists(),
                AlreadyExists,
                "{} exists, and a key is never overwritten", path.display();
                hint = "choose another name"
            );
        }
        let mut json = KeygenJson::new();
        let mut text = String::new();
        for (file, path) in files.iter().zip(&paths) {
            write_key_file(path, file).with_context(|| format!("cannot write {}", path.display()))?;
            let file_json = KeyFileJson { file: path.to_string_lossy(), public_key: file.public_key.as_deref() };
            json.insert(file.flag.replace('-', "_"), file_json);
            let public =
                file.public_key.as_deref().map_or("keep it secret", |key| if key.len() < 80 { key } else { "public" });
            text += &format!("--{:<10} {}  ({public})\n", file.flag, path.display());
        }
        Ok(CommandOutcome::new(json, text))
    }
}

fn generate_encryption_keys(post_quantum: bool) -> [KeyFile; 2] {
    let (secret, public) = if post_quantum {
        let key = pq::Identity::generate();
        (key.to_string(), key.to_public().to_string())
    } else {
        let key = generate_key();
        (key.to_string(), key.to_public().to_string())
    };
    let content = format!("# public key: {public}\n{}\n", secret.expose_secret());
    [
        KeyFile {
            flag: "encrypt-to",
            extension: "recipient",
            content: format!("{public}\n"),
            public_key: Some(public),
        },
        KeyFile { flag: "identity", extension: "identity", content, public_key: None },
    ]
}

fn generate_signing_keys() -> Result<[KeyFile; 2]> {
    let KeyPair { pk, sk } = KeyPair::generate_unencrypted_keypair(KeyAlgorithm::Ed25519)?;
    Ok([
        KeyFile { flag: "sign", extension: "key", content: sk.to_box(None)?.into_string(), public_key: None },
        KeyFile {
            flag: "trust",
            extension: "pub",
            content: pk.to_box()?.into_string(),
            public_key: Some(pk.to_base64()),
        },
    ])
}

fn write_key_file(path: &Path, key: &KeyFile) -> std::io::Result<()> {
    path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, if key.public_key.is_some() { 0o666 } else { 0o600 });
    let mut file = options.write(true).create_new(true).open(path)?;
    file.write_all(key.content.as_bytes())?;
    file.sync_all()
}

//! Reads key files and passphrases. No message includes a secret, even one that was passed as a path.

use std::{fs::File, io::Read};

use age::secrecy::{ExposeSecret, SecretString};
use anyhow::Result;

use crate::{
    bundle::limits,
    error::{Classify, ErrorKind, ensure},
    runtime::process_hooks,
};

/// Reads the key file at `path`. `flag` is the option that named it, for messages.
pub fn read_file(flag: &str, path: &str) -> Result<Vec<u8>> {
    let mut content = Vec::new();
    let read = File::open(path).and_then(|file| file.take(limits::MAX_KEY_BYTES).read_to_end(&mut content));
    read.with_context_as(ErrorKind::InvalidKey, || {
        if may_be_secret(path) {
            format!("{flag} takes a file path, but was given what looks like a secret key")
        } else {
            format!("cannot read {path}, given to {flag}")
        }
    })?;
    Ok(content)
}

/// Returns the non-blank lines of a key file. Accepts the byte order marks and UTF-16 that Windows tools write.
pub fn decode_lines(content: &[u8]) -> Vec<String> {
    let (text, ..) = encoding_rs::UTF_8.decode(content);
    text.lines().map(str::trim).filter(|line| !line.is_empty()).map(str::to_owned).collect()
}

fn may_be_secret(text: &str) -> bool {
    let upper = text.to_uppercase();
    let is_minisign = text.starts_with("RW") && text.len() > 100;
    is_minisign || text.contains('\n') || upper.contains("AGE-SECRET-KEY") || upper.contains("PRIVATE KEY")
}

/// Reads the environment variable `variable`, or else prompts on the terminal: twice if `is_new`.
pub fn read_passphrase(variable: &str, purpose: &str, is_new: bool) -> Result<SecretString> {
    let prompt_passphrase = |prompt: String| {
        let entered = process_hooks::prompt_secret(&prompt)?.map(SecretString::from);
        entered.with_context_as(ErrorKind::InvalidKey, || format!("set {variable} to the passphrase for {purpose}"))
    };
    let passphrase = match std::env::var(variable) {
        Ok(passphrase) => passphrase.into(),
        Err(_) => {
            let entered = prompt_passphrase(format!("Passphrase for {purpose}: "))?;
            let is_confirmed =
                !is_new || prompt_passphrase("Confirm passphrase: ".into())?.expose_secret() == entered.expose_secret();
            ensure!(is_confirmed, InvalidKey, "the two passphrases differ");
            entered
        }
    };
    ensure!(
        !ExposeSecret::<str>::expose_secret(&passphrase).is_empty(),
        InvalidKey,
        "the passphrase for {purpose} is empty"
    );
    Ok(passphrase)
}

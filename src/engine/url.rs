//! Parsing that the engines' connection strings share.

/// Decodes a percent-encoded component of a URL.
pub fn percent_decode(part: &str) -> String {
    percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned()
}

/// Whether `text`, a list of `key=value` pairs divided by `separator`, has one of `keys`.
pub fn has_any_key(text: &str, separator: char, keys: &[&str]) -> bool {
    text.split(separator).filter_map(|pair| pair.split_once('=')).any(|(key, _)| keys.contains(&key.trim()))
}

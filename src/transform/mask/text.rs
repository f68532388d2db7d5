//! Pseudonyms for text: hashes, email addresses and names, all in ASCII.
//!
//! Texts that differ only in case or trailing spaces get results that differ only in case. So a key stays unique, and
//! its foreign keys still join, under both case-sensitive and case-insensitive collations.

use anyhow::Result;

use super::{MaskDomain, MaskKey, permutation::permute};
use crate::error::ensure;

/// 75 bits: among a billion values, a collision has a chance of 1 in 80,000.
const HASH_LETTERS: usize = 16;
const HOSTS: [&str; 2] = ["@example.com", "@x.test"];
/// 56 bits, for a unique address in a narrow column.
const MIN_UNIQUE_LETTERS: usize = 12;

/// Names are synthetic, so that none identifies a real person.
const SYLLABLES: [&str; 3] = [
    "Bel Bran Cor Cal Dal Dov El Fen Fal Gar Gwil Hal Hes Is Jor Kel Kas Lor Lum Mer Mov Nal Nev Or Pel Quin Ros Sel Tav Ul Vor Wen",
    "a ab ad al am an av e ed el em en ev i id il im in iv o ob od ol om on ov u ud ul um un uv",
    "bek bry dal dor dra fen gan gor hem kin lan lis lor mar mek mon nar nis pol rek rin ros sen sk tal tis ton var vik wyn zel zor",
];

pub fn get_min_email_length(unique: bool) -> usize {
    HOSTS[1].len() + if unique { MIN_UNIQUE_LETTERS } else { 1 }
}

pub fn write_hash(key: &MaskKey, text: &str, domain: MaskDomain, out: &mut String) -> Result<()> {
    let is_narrow = domain.max_length < HASH_LETTERS;
    let can_permute = text.is_ascii() && text.trim_end_matches(' ').len() <= domain.max_length;
    if is_narrow && can_permute && (domain.unique || text.contains(|c: char| c.is_ascii_alphanumeric())) {
        permute_characters(key, text, out);
    } else {
        ensure!(
            !(is_narrow && domain.unique),
            Unsupported,
            "a value that is too long or not ASCII cannot be kept unique in under {HASH_LETTERS} characters"
        );
        write_hash_letters(key, text, domain.max_length, out);
    }
    Ok(())
}

pub fn write_email(key: &MaskKey, text: &str, domain: MaskDomain, out: &mut String) {
    let host = HOSTS[usize::from(domain.max_length < HASH_LETTERS + HOSTS[0].len())];
    write_hash_letters(key, text, domain.max_length.saturating_sub(host.len()), out);
    out.push_str(host);
}

/// Writes one word if `text` has one, and two words if it has more.
pub fn write_name(key: &MaskKey, text: &str, domain: MaskDomain, out: &mut String) -> Result<()> {
    const SUFFIX: usize = 1 + HASH_LETTERS;
    if domain.unique && domain.max_length <= SUFFIX {
        return write_hash(key, text, domain, out);
    }
    let mut choices = key.derive(b"name").derive(fold_case(text).as_bytes()).to_u128();
    for word in 0..text.split_whitespace().count().clamp(1, 2) {
        out.push_str(if word > 0 { " " } else { "" });
        for list in SYLLABLES {
            out.extend(list.split(' ').nth(choices as usize % 32));
            choices /= 32;
        }
    }
    out.truncate(domain.max_length - if domain.unique { SUFFIX } else { 0 });
    out.truncate(out.trim_end().len());
    if domain.unique {
        out.push(' ');
        write_hash_letters(key, text, HASH_LETTERS, out);
    }
    Ok(())
}

fn fold_case(text: &str) -> std::borrow::Cow<'_, str> {
    let text = text.trim_end_matches(' ');
    if text.chars().any(|c| !c.is_ascii() || c.is_ascii_uppercase()) { text.to_lowercase().into() } else { text.into() }
}

fn write_hash_letters(key: &MaskKey, text: &str, max_length: usize, out: &mut String) {
    let folded = fold_case(text);
    let mut number = key.derive(folded.as_bytes()).to_u128();
    let uppercase_bits = if folded == text { 0 } else { key.derive(text.as_bytes()).to_u128() % 0xffff + 1 };
    for index in 0..max_length.min(HASH_LETTERS) {
        let first = if uppercase_bits >> index & 1 == 1 { b'A' } else { b'a' };
        out.push(char::from(first + (number % 26) as u8));
        number /= 26;
    }
}

/// Permutes `text` bijectively, preserving each character's class. Used where a hash would be too short to be unique.
fn permute_characters(key: &MaskKey, text: &str, out: &mut String) {
    let alphabet = |byte: u8| match byte {
        b'0'..=b'9' => (b'0', 10),
        b'a'..=b'z' => (b'a', 26),
        b'A'..=b'Z' => (b'A', 26),
        literal => (literal, 1),
    };
    let (number, count) = text.bytes().rev().fold((0, 1), |(number, count), byte| {
        let (first, size) = alphabet(byte);
        (number * size + u128::from(byte - first), count * size)
    });
    let mut result = permute(&key.derive(b"scramble"), number, count);
    for (first, size) in text.bytes().map(alphabet) {
        out.push(char::from(first + (result % size) as u8));
        result /= size;
    }
}

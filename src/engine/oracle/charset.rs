//! Which characters a database character set can encode, and in how many bytes. The server stores `¿` for others.

use std::sync::Arc;

use crate::schema::Charset;

/// The maximum length of a SQL function's text argument with `MAX_STRING_SIZE = STANDARD`.
const MAX_ARGUMENT_BYTES: usize = 4000;

pub fn is_unicode(name: &str) -> bool {
    matches!(name, "AL32UTF8" | "UTF8")
}

pub fn has_replacement_character(name: &str) -> bool {
    is_unicode(name) || matches!(name, "UTFE" | "ZHS32GB18030")
}

/// Returns `None` for UTF-8. An unknown `name` is assumed to encode only ASCII.
pub fn find_charset(name: &str) -> Option<Charset> {
    let single_byte = |max_character: char| {
        Charset(Arc::new(move |text| {
            text.chars().try_fold(0, |byte_count, c| (c <= max_character).then_some(byte_count + 1))
        }))
    };
    let get_suffix = |marker: &str| name.split_once(marker).map(|(_, number)| number);
    let label = match name {
        "AL32UTF8" => return None,
        // CESU-8, in which each surrogate takes three bytes.
        "UTF8" => {
            return Some(Charset(Arc::new(|text| {
                Some(text.len() + 2 * text.chars().filter(|&c| c > '\u{ffff}').count())
            })));
        }
        "WE8ISO8859P1" => return Some(single_byte('ÿ')),
        "JA16SJISTILDE" | "JA16SJIS" => "shift_jis".to_owned(),
        "JA16EUCTILDE" | "JA16EUC" => "euc-jp".to_owned(),
        "ZHS16GBK" => "gbk".to_owned(),
        "ZHT16MSWIN950" => "big5".to_owned(),
        "KO16MSWIN949" => "windows-949".to_owned(),
        "CL8KOI8R" => "koi8-r".to_owned(),
        "TH8TISASCII" => "windows-874".to_owned(),
        _ => (get_suffix("MSWIN").map(|page| format!("windows-{page}")))
            .or_else(|| get_suffix("ISO8859P").map(|part| format!("iso-8859-{part}")))
            .unwrap_or_default(),
    };
    Some(encoding_rs::Encoding::for_label(label.as_bytes()).map_or_else(|| single_byte('\x7f'), Charset::from_encoding))
}

/// The text that can be loaded into a national column, as ASCII or through [`escape_for_unistr`].
pub fn build_escapable_charset() -> Charset {
    Charset(Arc::new(|text| (text.is_ascii() || escape_for_unistr(text).is_some()).then_some(text.len())))
}

/// Escapes `text` as an ASCII argument of `UNISTR`; `None` if the result exceeds `MAX_ARGUMENT_BYTES`.
pub fn escape_for_unistr(text: &str) -> Option<String> {
    let mut escaped_text = String::new();
    for unit in text.encode_utf16() {
        match u8::try_from(unit) {
            Ok(ascii @ b' '..=b'~') if ascii != b'\\' => escaped_text.push(ascii.into()),
            _ => escaped_text.push_str(&format!("\\{unit:04X}")),
        }
        if escaped_text.len() > MAX_ARGUMENT_BYTES {
            return None;
        }
    }
    Some(escaped_text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn computes_encoded_length_per_charset() {
        for (name, text, bytes) in [
            ("WE8MSWIN1252", "é€", Some(2)),
            ("WE8ISO8859P1", "€", None),
            ("EE8ISO8859P2", "ł", Some(1)),
            ("JA16SJIS", "かな", Some(4)),
            ("UTF8", "😀", Some(6)),
            ("US7ASCII", "é", None),
        ] {
            assert_eq!(find_charset(name).unwrap().0(text), bytes, "{name}");
        }
        assert_eq!(escape_for_unistr("a\\é😀").unwrap(), r"a\005C\00E9\D83D\DE00");
    }
}

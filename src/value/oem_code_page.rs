//! The code pages of the Windows console, which `encoding_rs` lacks.

use std::{borrow::Cow, sync::LazyLock};

pub static CP437: LazyLock<OemCodePage> = LazyLock::new(|| {
    OemCodePage::new(concat!(
        "ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜ¢£¥₧ƒ",
        "áíóúñÑªº¿⌐¬½¼¡«»░▒▓│┤╡╢╖╕╣║╗╝╜╛┐",
        "└┴┬├─┼╞╟╚╔╩╦╠═╬╧╨╤╥╙╘╒╓╫╪┘┌█▄▌▐▀",
        "αßΓπΣσµτΦΘΩδ∞φε∩≡±≥≤⌠⌡÷≈°∙·√ⁿ²■\u{a0}",
    ))
});

pub static CP850: LazyLock<OemCodePage> = LazyLock::new(|| {
    OemCodePage::new(concat!(
        "ÇüéâäàåçêëèïîìÄÅÉæÆôöòûùÿÖÜø£Ø×ƒ",
        "áíóúñÑªº¿®¬½¼¡«»░▒▓│┤ÁÂÀ©╣║╗╝¢¥┐",
        "└┴┬├─┼ãÃ╚╔╩╦╠═╬¤ðÐÊËÈıÍÎÏ┘┌█▄¦Ì▀",
        "ÓßÔÒõÕµþÞÚÛÙýÝ¯´\u{ad}±‗¾¶§÷¸°¨·¹³²■\u{a0}",
    ))
});

/// A single-byte extension of ASCII.
pub struct OemCodePage {
    /// Indexed by byte.
    characters: Vec<char>,
    /// Indexed by code point; 0 where the code page lacks the character.
    bytes: Vec<u8>,
}

impl OemCodePage {
    /// `upper_half` has the characters of bytes 128 to 255.
    fn new(upper_half: &str) -> Self {
        let characters: Vec<char> = ('\0'..='\x7f').chain(upper_half.chars()).collect();
        let max_code_point = upper_half.chars().max().unwrap_or_default() as usize;
        let mut bytes = vec![0; max_code_point + 1];
        for (byte, &character) in (0..=u8::MAX).zip(&characters) {
            bytes[character as usize] = byte;
        }
        Self { characters, bytes }
    }

    pub fn decode<'a>(&self, bytes: &'a [u8]) -> Cow<'a, str> {
        if bytes.is_ascii()
            && let Ok(text) = str::from_utf8(bytes)
        {
            return Cow::Borrowed(text);
        }
        bytes.iter().map(|&byte| self.characters[usize::from(byte)]).collect()
    }

    pub fn encode(&self, text: &str) -> Option<Vec<u8>> {
        let mut encoded = Vec::with_capacity(text.len());
        for character in text.chars() {
            let byte = self.bytes.get(character as usize).filter(|&&byte| byte != 0 || character == '\0')?;
            encoded.push(*byte);
        }
        Some(encoded)
    }
}

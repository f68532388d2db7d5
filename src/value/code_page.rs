//! Lossless conversion of text to and from a Windows or OEM code page.

use std::borrow::Cow;

use encoding_rs::Encoding;

use super::oem_code_page::{CP437, CP850, OemCodePage};

#[derive(Clone, Copy)]
pub enum CodePage {
    Oem(&'static OemCodePage),
    Whatwg(&'static Encoding),
}

impl CodePage {
    pub fn from_number(number: &str) -> Option<Self> {
        let label = match number {
            "437" => return Some(Self::Oem(&CP437)),
            "850" => return Some(Self::Oem(&CP850)),
            "65001" => "utf-8".to_owned(),
            "932" => "shift_jis".to_owned(),
            "936" => "gbk".to_owned(),
            "950" => "big5".to_owned(),
            _ => format!("windows-{number}"),
        };
        Encoding::for_label(label.as_bytes()).map(Self::Whatwg)
    }

    pub fn is_utf8(self) -> bool {
        matches!(self, Self::Whatwg(encoding) if encoding == encoding_rs::UTF_8)
    }

    pub fn decode(self, bytes: &[u8]) -> Option<Cow<'_, str>> {
        match self {
            Self::Oem(code_page) => Some(code_page.decode(bytes)),
            Self::Whatwg(encoding) => encoding.decode_without_bom_handling_and_without_replacement(bytes),
        }
    }

    #[inline]
    pub fn encode(self, text: &str) -> Option<Cow<'_, [u8]>> {
        match self {
            _ if text.is_ascii() => Some(Cow::Borrowed(text.as_bytes())),
            Self::Oem(code_page) => code_page.encode(text).map(Cow::Owned),
            Self::Whatwg(encoding) => {
                let (bytes, _, unmappable) = encoding.encode(text);
                // Some encoders map similar characters to one code, so only a round trip proves it lossless.
                (!unmappable && self.decode(&bytes)? == text).then_some(bytes)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_code_page_of_a_collation_is_known() {
        for (number, text, bytes) in [
            ("437", "é░", &b"\x82\xb0"[..]),
            ("850", "ø", b"\x9b"),
            ("874", "ก", b"\xa1"),
            ("932", "かな", b"\x82\xa9\x82\xc8"),
            ("936", "中", b"\xd6\xd0"),
            ("949", "한", b"\xc7\xd1"),
            ("950", "中", b"\xa4\xa4"),
            ("1250", "ł", b"\xb3"),
            ("1251", "я", b"\xff"),
            ("1252", "€\u{81}", b"\x80\x81"),
            ("1253", "α", b"\xe1"),
            ("1254", "ğ", b"\xf0"),
            ("1255", "א", b"\xe0"),
            ("1256", "ا", b"\xc7"),
            ("1257", "ą", b"\xe0"),
            ("1258", "ơ", b"\xf5"),
            ("65001", "😀", b"\xf0\x9f\x98\x80"),
        ] {
            let page = CodePage::from_number(number).unwrap();
            assert_eq!(page.encode(text).unwrap(), bytes, "{number}");
            assert_eq!(page.decode(bytes).unwrap(), text, "{number}");
        }
    }

    #[test]
    fn oem_code_pages_round_trip_every_byte() {
        let bytes = Vec::from_iter(0..=u8::MAX);
        for page in ["437", "850"].map(|number| CodePage::from_number(number).unwrap()) {
            assert_eq!(page.encode(&page.decode(&bytes).unwrap()).unwrap(), bytes);
            assert_eq!(page.encode("€"), None);
            assert_eq!(page.encode("😀"), None);
        }
    }

    #[test]
    fn rejects_lossy_conversion() {
        let page = |number| CodePage::from_number(number).unwrap();
        assert_eq!(page("1252").encode("か"), None);
        assert_eq!(page("932").encode("¥"), None, "the yen sign would decode as a backslash");
        assert_eq!(page("932").decode(b"\x82"), None);
    }
}

//! The dialect of a delimited file: how it separates fields and rows, and so where its row boundaries are.

use std::ops::Range;

use anyhow::Result;
use memchr::{memchr, memmem::Finder, memrchr};

use crate::error::{Classify, ErrorKind, bail, ensure};

#[derive(Clone, Debug, PartialEq)]
pub enum TextDialect {
    /// RFC 4180, with any delimiter and any line end. With `skips_initial_space`, a space after the delimiter is part of it.
    Quoted { delimiter: u8, skips_initial_space: bool },
    /// The bcp format: no quoting, and each of the `field_count` fields ends at its terminator.
    Terminated { field_terminator: String, row_terminator: String, field_count: usize },
}

impl TextDialect {
    /// Returns the row terminator, unless it ends with a line end.
    pub fn get_inline_terminator(&self) -> Option<&str> {
        let Self::Terminated { row_terminator, .. } = self else { return None };
        Some(row_terminator.as_str()).filter(|row_terminator| !row_terminator.ends_with(['\r', '\n']))
    }

    /// Returns the length in bytes of the complete rows at the start of `text`.
    pub(super) fn measure_complete_rows(&self, text: &str) -> usize {
        let bytes = text.as_bytes();
        match self {
            &Self::Quoted { delimiter, skips_initial_space } => {
                let line_end = if memchr(b'\n', bytes).is_some() { b'\n' } else { b'\r' };
                let find_last_line_end = |range: Range<usize>| {
                    memrchr(line_end, &bytes[range.clone()]).map(|offset| range.start + offset + 1)
                };
                iter_unquoted_ranges(bytes, delimiter, skips_initial_space)
                    .filter_map(find_last_line_end)
                    .last()
                    .unwrap_or(0)
            }
            Self::Terminated { field_terminator, row_terminator, field_count } => {
                let terminators = TerminatorFinder::new(field_terminator, row_terminator, *field_count);
                let mut end = 0;
                while let Some((last_field, true)) = terminators.split_row(text, end, |_| ()) {
                    end = last_field.end + row_terminator.len();
                }
                end
            }
        }
    }

    /// Removes the space after each delimiter, if the dialect has one.
    pub fn remove_delimiter_spaces(&self, text: String) -> String {
        let &Self::Quoted { delimiter, skips_initial_space: true } = self else { return text };
        let delimiter_text = char::from(delimiter).to_string();
        let mut output = String::new();
        let mut copied_bytes = 0;
        for range in iter_unquoted_ranges(text.as_bytes(), delimiter, true) {
            output.push_str(&text[copied_bytes..range.start]);
            copied_bytes = range.end;
            output.push_str(&text[range].replace(&format!("{delimiter_text} "), &delimiter_text));
        }
        output + &text[copied_bytes..]
    }
}

/// Returns the offset after the closing quote of the field that starts at `quote_offset`.
pub(super) fn find_quoted_field_end(bytes: &[u8], quote_offset: usize) -> Option<usize> {
    let mut offset = quote_offset;
    while bytes.get(offset) == Some(&b'"') {
        offset += 2 + memchr(b'"', &bytes[offset + 1..])?;
    }
    Some(offset)
}

/// Iterates over the ranges outside quoted fields. A quote in the middle of a field is an ordinary character.
fn iter_unquoted_ranges(bytes: &[u8], delimiter: u8, skips_initial_space: bool) -> impl Iterator<Item = Range<usize>> {
    let is_opening_quote = move |offset: &usize| match bytes[..*offset] {
        [.., previous_byte, b' '] if skips_initial_space => previous_byte == delimiter,
        [.., previous_byte] => previous_byte == delimiter || previous_byte == b'\n' || previous_byte == b'\r',
        [] => true,
    };
    let mut next = Some(0);
    std::iter::from_fn(move || {
        let start = next?;
        let quote_offset =
            memchr::memchr_iter(b'"', &bytes[start..]).map(|offset| start + offset).find(is_opening_quote);
        next = quote_offset.and_then(|quote_offset| find_quoted_field_end(bytes, quote_offset));
        Some(start..quote_offset.unwrap_or(bytes.len()))
    })
}

pub(super) struct TerminatorFinder<'a> {
    field_terminator: Finder<'a>,
    row_terminator: Finder<'a>,
    field_count: usize,
}

impl<'a> TerminatorFinder<'a> {
    pub fn new(field_terminator: &'a str, row_terminator: &'a str, field_count: usize) -> Self {
        Self {
            field_terminator: Finder::new(field_terminator),
            row_terminator: Finder::new(row_terminator),
            field_count,
        }
    }

    /// Calls `visit` with every field except the last of the row at `start`. Returns the last field's range and
    /// whether a terminator follows it, or `None` if `text` ends before that field.
    #[inline]
    pub fn split_row<'t>(
        &self,
        text: &'t str,
        mut start: usize,
        mut visit: impl FnMut(&'t str),
    ) -> Option<(Range<usize>, bool)> {
        for _ in 1..self.field_count {
            let length = self.field_terminator.find(&text.as_bytes()[start..])?;
            visit(&text[start..start + length]);
            start += length + self.field_terminator.needle().len();
        }
        let length = self.row_terminator.find(&text.as_bytes()[start..]);
        Some((start..length.map_or(text.len(), |length| start + length), length.is_some()))
    }
}

/// Parses a terminator in bcp's notation: with `\t`, `\n`, `\r`, `\0` and `\\`, or in hexadecimal after `0x`.
pub fn unescape_terminator(escaped: &str) -> Result<String> {
    ensure!(!escaped.is_empty(), InvalidOption, "a delimiter or terminator cannot be empty");
    if let Some(digits) = escaped.strip_prefix("0x").filter(|digits| !digits.is_empty()) {
        let text = hex::decode(digits).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        return text
            .with_context_as(ErrorKind::InvalidOption, || format!("{escaped} is not text in hexadecimal UTF-8"));
    }
    let mut text = String::new();
    let mut characters = escaped.chars();
    while let Some(character) = characters.next() {
        if character != '\\' {
            text.push(character);
            continue;
        }
        text.push(match characters.next() {
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('0') => '\0',
            Some('\\') => '\\',
            _ => bail!(InvalidOption, r"{escaped} has a backslash that is not part of \t, \n, \r, \0 or \\"),
        });
    }
    Ok(text)
}

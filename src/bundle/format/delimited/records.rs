//! Splits a chunk into rows and fields. Any input that could shift a value into another column is an error.

use std::{borrow::Cow, io::Read, ops::Range};

use anyhow::{Error, Result};
use csv::ReaderBuilder;

use super::{
    TextChunk, TextDialect,
    chunks::count_line_ends,
    dialect::{TerminatorFinder, find_quoted_field_end},
    fields::RecordFields,
};
use crate::error::error;

const LINE_ENDS: [char; 2] = ['\r', '\n'];
const UNCLOSED_QUOTE: &str = "a quote is never closed";
const TEXT_AFTER_QUOTE: &str = "text follows a closing quote; a quote inside a quoted field must be doubled";

/// One row. An empty line is a row of one empty field.
#[derive(Clone, Debug, Default)]
pub struct TextRecord<'a> {
    pub fields: RecordFields<'a>,
    /// The row's byte offset in the chunk.
    pub start: usize,
    /// Whether each field is quoted; empty if the row has no quotes.
    quoted: Vec<bool>,
}

impl<'a> TextRecord<'a> {
    #[inline]
    pub fn is_quoted(&self, field_index: usize) -> bool {
        self.quoted.get(field_index) == Some(&true)
    }

    pub fn is_all_quoted(&self) -> bool {
        !self.quoted.is_empty() && !self.quoted.contains(&false)
    }

    /// Copies the record, with at most `max_field_bytes` of each field.
    pub fn copy_truncated(&self, max_field_bytes: usize) -> TextRecord<'static> {
        TextRecord {
            fields: self.fields.copy_prefixes(max_field_bytes),
            start: self.start,
            quoted: self.quoted.clone(),
        }
    }

    fn new_empty_line(start: usize) -> Self {
        Self {
            fields: RecordFields { borrowed: vec!["".into()], ..RecordFields::default() },
            start,
            quoted: Vec::new(),
        }
    }

    /// Parses the row at `self.start`, copying only fields with doubled quotes. Returns the offset of its line end.
    fn borrow_fields(&mut self, text: &'a str, delimiter: u8) -> Result<usize, (&'static str, usize)> {
        let bytes = text.as_bytes();
        let find_field_end = |start: usize| {
            memchr::memchr3(delimiter, b'\r', b'\n', &bytes[start..]).map_or(bytes.len(), |length| start + length)
        };
        self.fields.borrowed.clear();
        self.quoted.clear();
        let mut start = self.start;
        loop {
            let is_quoted = bytes.get(start) == Some(&b'"');
            let unquoted_start = find_quoted_field_end(bytes, start).ok_or((UNCLOSED_QUOTE, bytes.len()))?;
            let end = find_field_end(unquoted_start);
            if is_quoted && end != unquoted_start {
                let line_end = memchr::memchr2(b'\r', b'\n', &bytes[end..]).map_or(bytes.len(), |length| end + length);
                return Err((TEXT_AFTER_QUOTE, line_end));
            }
            let field = if is_quoted { unescape_quotes(&text[start + 1..end - 1]) } else { text[start..end].into() };
            self.fields.borrowed.push(field);
            self.quoted.push(is_quoted);
            if bytes.get(end) != Some(&delimiter) {
                return Ok(end);
            }
            start = end + 1;
        }
    }

    /// The `csv` crate neither reports which fields were quoted, which distinguishes NULL from '', nor rejects
    /// misplaced quotes.
    fn find_quotes(&mut self, raw_text: &[u8], delimiter: u8) -> Result<(), &'static str> {
        self.quoted.clear();
        if memchr::memchr(b'"', raw_text).is_none() {
            return Ok(());
        }
        let mut offset = 0;
        for field in &self.fields.copied {
            let quoted = raw_text.get(offset) == Some(&b'"');
            offset = if quoted {
                find_quoted_field_end(raw_text, offset).ok_or(UNCLOSED_QUOTE)?
            } else {
                offset + field.len()
            };
            if raw_text.get(offset).is_some_and(|&next| next != delimiter) {
                return Err(TEXT_AFTER_QUOTE);
            }
            offset += 1;
            self.quoted.push(quoted);
        }
        Ok(())
    }
}

impl TextDialect {
    pub fn visit_records(&self, chunk: &TextChunk, visit: impl FnMut(&TextRecord) -> Result<()>) -> Result<()> {
        match self {
            Self::Quoted { delimiter, .. } if chunk.is_large() => visit_borrowed_records(chunk, *delimiter, visit),
            Self::Quoted { delimiter, .. } => visit_quoted_records(chunk, *delimiter, visit),
            Self::Terminated { field_terminator, row_terminator, field_count } => {
                visit_terminated_records(chunk, field_terminator, row_terminator, *field_count, visit)
            }
        }
    }
}

fn visit_quoted_records(
    chunk: &TextChunk,
    delimiter: u8,
    mut visit: impl FnMut(&TextRecord) -> Result<()>,
) -> Result<()> {
    let text = chunk.text.as_str();
    // The parser would strip a leading U+FEFF, which is data here.
    let input = b"\n".chain(text.as_bytes());
    let mut reader = ReaderBuilder::new().has_headers(false).flexible(true).delimiter(delimiter).from_reader(input);
    let mut record = TextRecord::default();
    let mut end = 0;
    loop {
        let has_record = reader.read_record(&mut record.fields.copied)?;
        let consumed = &text[end..(reader.position().byte() as usize).saturating_sub(1).max(end)];
        let raw_text = consumed.trim_start_matches(LINE_ENDS);
        record.start = end + consumed.len() - raw_text.len();
        visit_empty_lines(text, end..record.start, &mut visit)?;
        if !has_record {
            return Ok(());
        }
        let raw_text = raw_text.trim_end_matches(LINE_ENDS);
        end = record.start + raw_text.len();
        if let Err(problem) = record.find_quotes(raw_text.as_bytes(), delimiter) {
            return Err(describe_quote_error(problem, raw_text, chunk.get_line_number(record.start)));
        }
        visit(&record)?;
    }
}

/// Gives the same records as `visit_quoted_records`, whose parser copies every field.
#[cold]
fn visit_borrowed_records(
    chunk: &TextChunk,
    delimiter: u8,
    mut visit: impl FnMut(&TextRecord) -> Result<()>,
) -> Result<()> {
    let text = chunk.text.as_str();
    let mut record = TextRecord::default();
    let mut end = 0;
    loop {
        record.start = text.len() - text[end..].trim_start_matches(LINE_ENDS).len();
        visit_empty_lines(text, end..record.start, &mut visit)?;
        if record.start == text.len() {
            return Ok(());
        }
        end = record.borrow_fields(text, delimiter).map_err(|(problem, row_end)| {
            describe_quote_error(problem, &text[record.start..row_end], chunk.get_line_number(record.start))
        })?;
        visit(&record)?;
    }
}

/// `range` is the range of the line ends before a row. The first belongs to the previous row, if there is one.
#[inline]
fn visit_empty_lines(text: &str, range: Range<usize>, visit: &mut impl FnMut(&TextRecord) -> Result<()>) -> Result<()> {
    let bytes = &text.as_bytes()[range.clone()];
    if range.start == 0 || !matches!(bytes, b"\n" | b"\r\n") {
        for _ in u64::from(range.start > 0)..count_line_ends(bytes) {
            visit(&TextRecord::new_empty_line(range.end - if bytes.ends_with(b"\r\n") { 2 } else { 1 }))?;
        }
    }
    Ok(())
}

fn unescape_quotes(escaped: &str) -> Cow<'_, str> {
    if !escaped.contains('"') {
        return escaped.into();
    }
    let mut text = String::with_capacity(escaped.len());
    text.extend(escaped.split_inclusive("\"\"").map(|segment| segment.trim_suffix('"')));
    text.into()
}

fn describe_quote_error(problem: &str, row_text: &str, line: u64) -> Error {
    let hint = if row_text.contains("\\\"") {
        "a backslash does not escape a quote, so have Spark write with the option escape='\"'"
    } else {
        "if this file does not use quoting, pass --format bcp"
    };
    error!(InvalidFile, "line {line}: {problem}"; hint = hint)
}

fn visit_terminated_records(
    chunk: &TextChunk,
    field_terminator: &str,
    row_terminator: &str,
    field_count: usize,
    mut visit: impl FnMut(&TextRecord) -> Result<()>,
) -> Result<()> {
    let text = chunk.text.as_str();
    let terminators = TerminatorFinder::new(field_terminator, row_terminator, field_count);
    let mut record = TextRecord::default();
    let terminator_prefix = row_terminator.trim_end_matches(['\r', '\n']);
    let has_distinct_terminators = field_count > 1 && field_terminator != row_terminator;
    let is_large = chunk.is_large();
    while record.start < text.len() {
        let start = record.start;
        let fields = &mut record.fields;
        if has_distinct_terminators && terminator_prefix.is_empty() && text[start..].starts_with(row_terminator) {
            visit(&TextRecord::new_empty_line(start))?;
            record.start += row_terminator.len();
            continue;
        }
        let build_error = |problem: &str| {
            let line = chunk.get_line_number(start);
            error!(
                InvalidFile,
                "line {line}: {problem}, with {field_count} fields split by {field_terminator:?} and ended by {row_terminator:?}"
            )
        };
        fields.copied.clear();
        fields.borrowed.clear();
        let mut push_field = |value| {
            if is_large { fields.borrowed.push(Cow::Borrowed(value)) } else { fields.copied.push_field(value) }
        };
        let Some((last_field, is_terminated)) = terminators.split_row(text, start, &mut push_field) else {
            if !text[start..].trim().is_empty() {
                return Err(build_error("the file ends in the middle of a row"));
            }
            break;
        };
        // An editor may have removed the last row's line end.
        let Some(value) = text[last_field.clone()].strip_suffix(if is_terminated { "" } else { terminator_prefix })
        else {
            return Err(build_error("the last row has no terminator"));
        };
        if !is_terminated && chunk.is_last && terminator_prefix.is_empty() && value.ends_with(['\r', '\n']) {
            return Err(build_error("the last row has another line end than the others"));
        }
        push_field(value);
        if has_distinct_terminators && fields[0].contains(row_terminator) {
            return Err(build_error("the row has too few fields"));
        }
        if has_distinct_terminators && value.contains(field_terminator) {
            return Err(build_error("the row has too many fields, or too few"));
        }
        visit(&record)?;
        record.start = last_field.end + row_terminator.len();
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;
    use crate::value::property_test::build_config;

    const TOKENS: [&str; 12] = ["a", "é", "\u{feff}", " ", ",", ",", "\"", "\"\"", "\"b\"", "\n", "\r", "\r\n"];

    /// Returns the visited records and the error.
    fn parse_records(chunk: &TextChunk, borrows_fields: bool) -> (Vec<String>, Option<String>) {
        let mut records = Vec::new();
        let collect_record = |record: &TextRecord| {
            let fields = record.fields.iter().enumerate().map(|(index, field)| (field, record.is_quoted(index)));
            records.push(format!("{} {:?}", record.start, Vec::from_iter(fields)));
            Ok(())
        };
        let result = if borrows_fields {
            visit_borrowed_records(chunk, b',', collect_record)
        } else {
            visit_quoted_records(chunk, b',', collect_record)
        };
        (records, result.err().map(|error| error.to_string()))
    }

    proptest! {
        #![proptest_config(build_config(10000))]

        #[test]
        fn borrowed_records_equal_copied_records(tokens in vec(select(&TOKENS[..]), 0..12)) {
            let chunk = TextChunk { text: tokens.concat(), ..TextChunk::default() };
            prop_assert_eq!(parse_records(&chunk, true), parse_records(&chunk, false));
        }
    }
}

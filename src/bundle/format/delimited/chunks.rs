//! Decodes a file into text chunks that end at row boundaries, so that they can be parsed in parallel.

use std::io::{self, Read};

use anyhow::{Error, Result};
use bytesize::ByteSize;
use encoding_rs::{Decoder, DecoderResult, X_USER_DEFINED};

use super::{LARGE_TEXT_BYTES, TextDialect};
use crate::{
    bundle::footprint,
    error::{bail, ensure, error},
};

const BLOCK_BYTES: usize = 128 << 10;

#[derive(Clone, Debug, Default)]
pub struct TextChunk {
    pub text: String,
    /// The number of lines in the file before this chunk.
    pub preceding_line_count: u64,
    pub is_first: bool,
    /// The last chunk contains at least the file's last few lines.
    pub is_last: bool,
}

impl TextChunk {
    /// Whether the chunk has a row that far exceeds the default chunk size.
    pub fn is_large(&self) -> bool {
        self.text.len() >= LARGE_TEXT_BYTES
    }

    /// Returns the 1-based line number in the file of the byte at `offset` in this chunk.
    pub fn get_line_number(&self, offset: usize) -> u64 {
        self.preceding_line_count + count_line_ends(&self.text.as_bytes()[..offset]) + 1
    }
}

pub(super) fn count_line_ends(bytes: &[u8]) -> u64 {
    let count = |end| memchr::memchr_iter(end, bytes).count() as u64;
    Some(count(b'\n')).filter(|&line_count| line_count > 0).unwrap_or_else(|| count(b'\r'))
}

pub struct TextChunkReader {
    file: Box<dyn Read + Send>,
    decoder: Decoder,
    /// The characters for bytes 128 to 255, if the encoding is `x-user-defined`.
    pub code_page_characters: Vec<char>,
    /// Text that has been decoded but not yet returned.
    buffer: TextChunk,
    /// The maximum row size in bytes, and the hint for the error about a longer row.
    row_limit: (usize, &'static str),
}

impl TextChunkReader {
    pub fn new(file: Box<dyn Read + Send>, decoder: Decoder, row_limit: (usize, &'static str)) -> Self {
        Self {
            file,
            decoder,
            code_page_characters: Vec::new(),
            buffer: TextChunk { is_first: true, ..TextChunk::default() },
            row_limit,
        }
    }

    /// Buffers at least `bytes` of text, or the remainder of the file, without consuming it.
    pub fn peek(&mut self, bytes: usize) -> Result<&TextChunk> {
        let mut block = Vec::with_capacity(BLOCK_BYTES);
        while self.buffer.text.len() < bytes && !self.buffer.is_last {
            block.clear();
            let read_result = (&mut self.file).take(BLOCK_BYTES as u64).read_to_end(&mut block);
            self.buffer.is_last = read_result.map_err(classify_read_error)? < BLOCK_BYTES;
            if self.buffer.is_last {
                // Drop the reader, to free the part's bytes that it owns.
                self.file = Box::new(io::empty());
            }
            // The decoder touches all of its output capacity, so it gets a separate buffer.
            let capacity_bytes = self.decoder.max_utf8_buffer_length_without_replacement(block.len());
            let mut text = String::with_capacity(capacity_bytes.unwrap_or_default());
            let (result, _) = self.decoder.decode_to_string_without_replacement(&block, &mut text, self.buffer.is_last);
            if self.decoder.encoding() == X_USER_DEFINED {
                // This encoding maps bytes 128 to 255 to U+F780 and above.
                let mapped =
                    |c: char| self.code_page_characters.get((c as usize).wrapping_sub(0xF780)).copied().unwrap_or(c);
                text = text.chars().map(mapped).collect();
            }
            self.buffer.text.push_str(&text);
            if result != DecoderResult::InputEmpty {
                bail!(
                    InvalidFile,
                    "line {}: the text is not valid {}",
                    self.buffer.get_line_number(self.buffer.text.len()),
                    self.decoder.encoding().name();
                    hint = "name the file's encoding, as in --encoding windows-1252, or cp437 or cp850 for what \
                            bcp -c writes"
                );
            }
        }
        Ok(&self.buffer)
    }

    /// Like `peek`, but buffers two complete rows if they fit the row limit. Rows end with `row_terminator` or a line end.
    pub fn peek_rows(&mut self, mut bytes: usize, row_terminator: Option<&str>) -> Result<&TextChunk> {
        loop {
            let TextChunk { text, is_last, .. } = self.peek(bytes)?;
            let row_end_count =
                row_terminator.map_or_else(|| count_line_ends(text.as_bytes()), |end| text.matches(end).count() as u64);
            match (row_end_count, *is_last, bytes >= self.row_limit.0) {
                (0, false, true) => return Err(self.build_row_limit_error(bytes)),
                (0 | 1, false, false) => bytes = self.grow_buffer(bytes),
                _ => return Ok(&self.buffer),
            }
        }
    }

    /// Returns how many bytes to search for a row end next, after `searched_bytes` had none.
    fn grow_buffer(&mut self, searched_bytes: usize) -> usize {
        let max_row_bytes = self.row_limit.0;
        if searched_bytes < LARGE_TEXT_BYTES {
            return searched_bytes.saturating_mul(2).min(max_row_bytes);
        }
        footprint::release_freed_memory_promptly();
        // A smaller step reads less beyond the row's end.
        let next_bytes = searched_bytes.saturating_add(searched_bytes / 4).min(max_row_bytes);
        let text = &mut self.buffer.text;
        if text.capacity() < next_bytes.saturating_add(LARGE_TEXT_BYTES / 2) {
            // Each reallocation copies the text, while unused capacity is never resident. If this fails, `text` grows
            // incrementally.
            let capacity = searched_bytes.saturating_mul(32).min(max_row_bytes).saturating_add(LARGE_TEXT_BYTES);
            text.try_reserve_exact(capacity.saturating_sub(text.len())).ok();
        }
        next_bytes
    }

    fn build_row_limit_error(&self, bytes: usize) -> Error {
        let line = self.buffer.get_line_number(0);
        let size = ByteSize(bytes as u64).display().si();
        error!(LimitExceeded, "line {line}: the row has no end within {size}"; hint = self.row_limit.1)
    }

    /// Skips the next `line_count` lines.
    pub fn skip_lines(&mut self, line_count: u64) -> Result<()> {
        for _ in 0..line_count {
            let text = &self.peek(BLOCK_BYTES)?.text;
            let Some(end) = text.find(['\r', '\n']) else {
                self.buffer.text.clear();
                ensure!(
                    self.buffer.is_last,
                    LimitExceeded,
                    "line {} is too long to skip",
                    self.buffer.get_line_number(0)
                );
                break;
            };
            let length = end + 1 + usize::from(text[end..].starts_with("\r\n"));
            self.buffer.text.drain(..length);
            self.buffer.preceding_line_count += 1;
        }
        Ok(())
    }

    /// Returns the next chunk of complete rows, of about `bytes`.
    pub fn read_chunk(&mut self, dialect: &TextDialect, mut bytes: usize) -> Result<Option<TextChunk>> {
        let length = loop {
            self.buffer.text.reserve((bytes + 3 * BLOCK_BYTES).saturating_sub(self.buffer.text.len()));
            let buffer = self.peek(bytes + BLOCK_BYTES)?;
            if buffer.is_last && buffer.text.len() <= bytes + BLOCK_BYTES {
                break buffer.text.len();
            }
            match dialect.measure_complete_rows(&buffer.text[..buffer.text.floor_char_boundary(bytes)]) {
                0 if bytes >= self.row_limit.0 => return Err(self.build_row_limit_error(bytes)),
                0 => bytes = self.grow_buffer(bytes),
                length => break length,
            }
        };
        let remainder = self.buffer.text.split_off(length);
        let text = std::mem::replace(&mut self.buffer.text, remainder);
        let preceding_line_count = self.buffer.preceding_line_count;
        self.buffer.preceding_line_count += count_line_ends(text.as_bytes());
        let is_first = std::mem::take(&mut self.buffer.is_first);
        let is_last = self.buffer.is_last && self.buffer.text.is_empty();
        Ok((length > 0).then(|| TextChunk {
            text: dialect.remove_delimiter_spaces(text),
            preceding_line_count,
            is_first,
            is_last,
        }))
    }
}

/// An error without an OS error number comes from the decompressor, and so from the file's content.
fn classify_read_error(error: io::Error) -> Error {
    if error.raw_os_error().is_some() { error.into() } else { error!(InvalidFile, "{error}") }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::value::property_test::build_config;

    fn read_rows(text: &str, dialect: &TextDialect, bytes: usize) -> Vec<(u64, Vec<String>)> {
        let file = Box::new(std::io::Cursor::new(text.to_owned()));
        let mut chunks = TextChunkReader::new(file, encoding_rs::UTF_8.new_decoder(), (1 << 30, ""));
        let mut rows = Vec::new();
        while let Some(chunk) = chunks.read_chunk(dialect, bytes).unwrap() {
            let collect = |record: &crate::bundle::format::delimited::TextRecord| {
                rows.push((chunk.get_line_number(record.start), record.fields.iter().map(str::to_owned).collect()));
                Ok(())
            };
            dialect.visit_records(&chunk, collect).unwrap();
        }
        rows
    }

    proptest! {
        #![proptest_config(build_config(2))]

        #[test]
        fn rows_and_line_numbers_are_independent_of_chunk_size(
            field_indexes in vec([0..4_usize, 0..4, 0..4], 1..500),
            chunk_bytes in 3..60_usize,
        ) {
            let quoted = [("a\"b", "a\"b"), ("\"x,\r\n\"\"\"", "x,\r\n\""), ("", ""), ("\u{feff}é", "\u{feff}é")];
            let terminated = [("a\"b", "a\"b"), ("x\r\n|", "x\r\n|"), ("", ""), ("é&", "é&")];
            let bcp =
                TextDialect::Terminated { field_terminator: "+|".into(), row_terminator: "&|\n".into(), field_count: 3 };
            for (dialect, field_separator, row_separator, fields) in [
                (TextDialect::Quoted { delimiter: b',', skips_initial_space: false }, ",", "\r\n", quoted),
                (TextDialect::Quoted { delimiter: b';', skips_initial_space: true }, "; ", "\n", quoted),
                (bcp, "+|", "&|\n", terminated),
            ] {
                let mut text = String::new();
                let mut expected = Vec::new();
                let mut line = 1;
                // The rows repeat until the text spans two blocks.
                while text.len() < BLOCK_BYTES + 20_000 {
                    let mut row = field_indexes[expected.len() % field_indexes.len()].map(|index| fields[index]);
                    row[0] = if text.is_empty() { ("1", "1") } else { row[0] };
                    let encoded = row.map(|(encoded, _)| encoded).join(field_separator) + row_separator;
                    expected.push((line, row.map(|(_, decoded)| decoded.to_owned()).to_vec()));
                    line += count_line_ends(encoded.as_bytes());
                    text += &encoded;
                }
                prop_assert!(read_rows(&text, &dialect, chunk_bytes) == expected, "{:?}", dialect);
            }
        }
    }
}

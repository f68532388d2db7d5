//! Reads one delimited file in chunks, and separates its data rows from headers, footers and blank rows.

use std::fs::File;

use anyhow::{Context, Result};
use encoding_rs::{Encoding, X_USER_DEFINED};

use super::{
    blank_rows::{has_no_values, is_blank},
    dialect_detection::{self, DelimitedLayout},
    footer::{FooterDetector, find_last_line_start},
};
use crate::{
    bundle::format::delimited::{TextChunk, TextChunkReader, TextDialect, TextRecord},
    error::{bail, ensure, error},
    external::{discovery::DataFile, file_table::FileTable, options::BlankRows},
    value::{CodePage, Value},
};

const CHUNK_BYTES: usize = 4 << 20;
/// An error more than this many lines below a total is reported as itself, not as a footer.
const MAX_FOOTER_LINES: usize = 10;
const ROW_LIMIT_HINT: &str = "look for a quote that is never closed or a wrong --terminator, or else raise --memory";

pub struct DelimitedFile<'a> {
    pub label: String,
    pub layout: DelimitedLayout,
    file: &'a DataFile,
    source: &'a FileTable<'a>,
    max_row_bytes: usize,
}

fn open_chunk_reader(file: &DataFile, source: &FileTable, max_row_bytes: usize) -> Result<TextChunkReader> {
    let label = source.read_options.encoding.as_deref().unwrap_or("utf-8");
    // WHATWG's names lack the code pages of the Windows console, in which `bcp -c` writes.
    let code_page_name = ["cp437", "ibm437", "cp850", "ibm850"].iter().find(|name| name.eq_ignore_ascii_case(label));
    let code_page = code_page_name.and_then(|name| CodePage::from_number(name.trim_start_matches(char::is_alphabetic)));
    let Some(encoding) = code_page.map(|_| X_USER_DEFINED).or(Encoding::for_label_no_replacement(label.as_bytes()))
    else {
        bail!(
            InvalidOption,
            "--encoding {label} is not known";
            hint = "try a name such as windows-1252, cp850, utf-16le or shift_jis"
        );
    };
    let mut chunks = TextChunkReader::new(
        file.compression.create_reader(File::open(&file.path)?)?,
        encoding.new_decoder(),
        (max_row_bytes, ROW_LIMIT_HINT),
    );
    if let Some(code_page) = code_page {
        chunks.code_page_characters =
            code_page.decode(&Vec::from_iter(0x80..=0xFF)).unwrap_or_default().chars().collect();
    }
    Ok(chunks)
}

/// Returns false for an unreadable file, so that reading it reports the error.
pub fn is_empty(file: &DataFile, source: &FileTable) -> bool {
    open_chunk_reader(file, source, 0).is_ok_and(|mut chunks| chunks.peek(1).is_ok_and(|start| start.text.is_empty()))
}

impl<'a> DelimitedFile<'a> {
    pub fn new(file: &'a DataFile, source: &'a FileTable, max_row_bytes: usize) -> Result<Self> {
        let detect = || {
            dialect_detection::detect_layout(&mut open_chunk_reader(file, source, max_row_bytes)?, file.kind, source)
        };
        Ok(Self {
            layout: detect().with_context(|| file.format_path())?,
            label: file.format_path(),
            file,
            source,
            max_row_bytes,
        })
    }

    pub fn iter_chunks(&self) -> impl Iterator<Item = Result<(&Self, TextChunk)>> + Send {
        let mut chunks = None;
        let mut next = move || -> Result<_> {
            if chunks.is_none() {
                chunks
                    .insert(open_chunk_reader(self.file, self.source, self.max_row_bytes)?)
                    .skip_lines(self.layout.skipped_line_count)?;
            }
            let chunk =
                chunks.as_mut().map_or(Ok(None), |chunks| chunks.read_chunk(&self.layout.dialect, CHUNK_BYTES))?;
            chunk.map(|chunk| Ok((self, self.remove_footer(chunk)?))).transpose()
        };
        std::iter::from_fn(move || next().with_context(|| self.label.clone()).transpose())
    }

    fn remove_footer(&self, mut chunk: TextChunk) -> Result<TextChunk> {
        if !chunk.is_last {
            return Ok(chunk);
        }
        for _ in 0..self.source.read_options.skip_last.unwrap_or(0) {
            let end = find_last_line_start(&chunk.text, &self.layout.dialect);
            ensure!(end.is_some() || chunk.is_first, InvalidOption, "--skip-last skips too many lines");
            chunk.text.truncate(end.unwrap_or(0));
            if end.is_none() {
                break;
            }
        }
        Ok(chunk)
    }

    /// Calls `visit` with each data row, and returns the number of skipped blank rows.
    pub fn visit_rows(&self, chunk: &TextChunk, mut visit: impl FnMut(&TextRecord) -> Result<()>) -> Result<u64> {
        let layout = &self.layout;
        let read_options = &self.source.read_options;
        let field_count = layout.names.len();
        let end = chunk.text.trim_end().len();
        let mut is_header_pending = layout.header.is_some() && chunk.is_first;
        let mut blank_row_count = 0;
        let mut footer = FooterDetector::default();
        let may_have_totals =
            field_count > 1 && (layout.header.is_some() || matches!(layout.dialect, TextDialect::Quoted { .. }));
        let visit_record = |record: &TextRecord| {
            let fields = &record.fields;
            let line = || chunk.get_line_number(record.start);
            if std::mem::take(&mut is_header_pending) {
                return Ok(());
            }
            if (is_blank(record) || (layout.quotes_all && has_no_values(record)))
                && !self
                    .keeps_blank_row(record, chunk.is_last && record.start >= end)
                    .with_context(|| format!("line {}", line()))?
            {
                blank_row_count += 1;
                return Ok(());
            }
            if fields.len() != field_count {
                let has_empty_extra_fields =
                    fields.len() > field_count && fields.iter().skip(field_count).all(|field| field.trim().is_empty());
                let omits_only_unused_fields =
                    layout.names.get(fields.len()..).is_some_and(|names| names.iter().all(Option::is_none));
                ensure!(
                    has_empty_extra_fields || omits_only_unused_fields,
                    InvalidFile,
                    "line {}: the row has {} fields, not {field_count}",
                    line(),
                    fields.len();
                    hint = "check --delimiter and the quotes, or skip lines after the last row with --skip-last"
                );
            }
            if let Some(field_index) = layout
                .unnamed_field_indexes
                .iter()
                .find(|&&field_index| fields.get(field_index).is_some_and(|field| !field.trim().is_empty()))
            {
                bail!(
                    InvalidFile,
                    "line {}: field {} has a value, but the header gives it no name",
                    line(),
                    field_index + 1
                );
            }
            ensure!(
                field_count == 1 || layout.header.as_ref().is_none_or(|header| fields.iter().ne(header)),
                InvalidFile,
                "line {}: the header is repeated here",
                line()
            );
            ensure!(
                !fields[0].starts_with('\u{feff}') || record.is_quoted(0),
                InvalidFile,
                "line {}: the row starts with a byte order mark, as if files were concatenated",
                line();
                hint = "put them in one directory and pass --as-table"
            );
            self.check_inferred_dialect(record).with_context(|| format!("line {}", line()))?;
            if chunk.is_last && read_options.skip_last.is_none() {
                footer.observe(record, may_have_totals);
            }
            visit(record).with_context(|| format!("line {}", line()))
        };
        let visit_result = layout.dialect.visit_records(chunk, visit_record);
        let lines_from = |start| {
            let starts = std::iter::successors(Some(chunk.text.len()), |&end| {
                find_last_line_start(&chunk.text[..end], &layout.dialect)
            });
            (chunk.get_line_number(start), starts.take_while(|&offset| offset > start).count())
        };
        let result = match footer
            .start
            .map(lines_from)
            .filter(|&(_, line_count)| visit_result.is_ok() || line_count <= MAX_FOOTER_LINES)
        {
            Some((line, line_count)) => Err(error!(
                InvalidFile,
                "line {line}: this looks like totals";
                hint = format!("pass --skip-last {line_count} to skip everything from here on, or --skip-last 0 to load it")
            )),
            None => visit_result.map(|()| blank_row_count),
        };
        result.with_context(|| self.label.clone())
    }

    /// Whether a row with no values is a row of NULLs.
    fn keeps_blank_row(&self, record: &TextRecord, is_trailing: bool) -> Result<bool> {
        let field_count = self.layout.names.len();
        let terminated = matches!(self.layout.dialect, TextDialect::Terminated { .. });
        let has_all_fields = record.fields.len() == field_count;
        Ok(match self.source.read_options.blank_rows {
            Some(choice) => choice == BlankRows::Keep && has_all_fields,
            None if terminated && has_all_fields => true,
            None if is_trailing => false,
            None if field_count == 1 || (terminated && self.layout.starts_with_text) => bail!(
                InvalidFile,
                "this empty line may be data";
                hint = "pass --blank-rows skip if it is not, or --blank-rows keep if it is a NULL"
            ),
            None => false,
        })
    }

    /// Fails on a row whose parse depends on a dialect setting that was inferred rather than specified.
    fn check_inferred_dialect(&self, record: &TextRecord) -> Result<()> {
        if self.layout.is_unquoted_inferred
            && let Some(field) = record.fields.iter().find(|field| field.starts_with('"'))
        {
            let excerpt = Value::Text(field).format_excerpt();
            let alternative = match &self.layout.dialect {
                TextDialect::Terminated { field_terminator: field, .. } if field == "\t" => {
                    "or --format tsv if it is quoting"
                }
                _ => "as quoting needs a delimiter of one ASCII character",
            };
            bail!(
                InvalidFile,
                "{excerpt} starts with a quote";
                hint = format!("pass --format bcp if that is data, {alternative}")
            );
        }
        let ends_with_carriage_return =
            || record.fields.iter_slices().rfind(|slice| !slice.is_empty()).is_some_and(|slice| slice.ends_with('\r'));
        ensure!(
            !(self.layout.is_line_feed_inferred && ends_with_carriage_return()),
            InvalidFile,
            "this row ends in CR LF and others in LF";
            hint = "pass --terminator 0x0a if the CR is data"
        );
        Ok(())
    }
}

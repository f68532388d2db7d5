//! Reads external delimited files. If the target provides every type and no value is ambiguous, one pass suffices.
//! Otherwise a profiling pass over all values comes first.

mod blank_rows;
mod dates;
mod dialect_candidates;
mod dialect_detection;
mod field_parser;
mod file;
mod footer;
mod header;
mod numbers;
mod type_inference;
mod warnings;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
pub use field_parser::parse_time_zone;
use field_parser::{FieldContent, FieldError, FieldParser, ParseBuffers, ParseConventions};
use file::DelimitedFile;
use type_inference::ColumnProfile;
use warnings::ValueWarnings;

use super::{file_table::FileTable, options::DecimalMark, part_writer::PartWriter};
use crate::{
    batch::{BatchBuilder, BatchLimit},
    bundle::{
        BundleTable,
        format::delimited::{TextChunk, TextDialect, TextRecord},
    },
    engine::BatchSink,
    error::{Diagnostic, bail, diagnostic, ensure},
    runtime::{MemoryShare, format_count},
    schema::{Column, LogicalType},
};

struct DelimitedTableReader<'a> {
    part_writer: PartWriter<'a>,
    source: &'a FileTable<'a>,
    files: &'a [DelimitedFile<'a>],
    conventions: ParseConventions,
    fields: Vec<FieldParser>,
    /// Each field's index in a record.
    field_indexes: Vec<usize>,
    /// The delimiter, unless these are bcp files.
    delimiter: Option<u8>,
    /// Set when a value was ambiguous.
    has_ambiguous_value: AtomicBool,
}

pub fn read(part_writer: PartWriter, source: &FileTable) -> Result<BundleTable> {
    let open =
        |file| DelimitedFile::new(file, source, part_writer.context.memory.get_share_bytes(MemoryShare::TextRecord));
    // Spark writes an empty part, with no header, for a task that had no rows.
    let (mut empty_files, mut files): (Vec<_>, Vec<_>) =
        source.files.iter().partition(|file| source.files.len() > 1 && file::is_empty(file, source));
    if files.is_empty() {
        files.append(&mut empty_files);
    }
    let files = files.into_iter().map(open).collect::<Result<Vec<_>>>()?;
    let mut reader = DelimitedTableReader::new(part_writer, source, &files)?;
    if !source.is_selected {
        return source.build_entry(reader.list_columns());
    }
    if !empty_files.is_empty() {
        reader.report_note(&format!("skipped {}", format_count(empty_files.len() as u64, "empty file")));
    }
    for (name, generated_name) in files[0].layout.header.iter().flatten().zip(&files[0].layout.names) {
        if let ("", Some(generated_name)) = (name.trim(), generated_name) {
            reader.report_note(&format!(
                "a column with no name is called {generated_name}; pandas writes one unless given index=False"
            ));
        }
    }
    if reader.fields.iter().all(|field| field.column.logical_type != LogicalType::Any) {
        let entry = reader.convert_table();
        if entry.is_ok() || !reader.has_ambiguous_value.load(Relaxed) {
            return entry;
        }
    }
    reader.infer_conventions()?;
    reader.convert_table()
}

impl<'a> DelimitedTableReader<'a> {
    fn new(part_writer: PartWriter<'a>, source: &'a FileTable, files: &'a [DelimitedFile]) -> Result<Self> {
        let first = &files[0];
        let conventions = ParseConventions::new(&source.read_options)?;
        let delimiter_of = |file: &DelimitedFile| match file.layout.dialect {
            TextDialect::Quoted { delimiter, .. } => Some(delimiter),
            TextDialect::Terminated { .. } => None,
        };
        let delimiter = delimiter_of(first);
        if let Some(mismatched_file) =
            files.iter().find(|file| file.layout.names != first.layout.names || delimiter_of(file) != delimiter)
        {
            bail!(
                SchemaMismatch,
                "{} does not have the columns and the delimiter of {}",
                mismatched_file.label,
                first.label
            );
        }
        let mut fields = Vec::new();
        let mut field_indexes = Vec::new();
        for (field_index, name) in first.layout.names.iter().enumerate() {
            let Some(name) = name else { continue };
            let target = source.find_target_column(name);
            let fallback_type =
                if source.target.is_some() || source.skips_column(name) { LogicalType::TEXT } else { LogicalType::Any };
            let logical_type = target.map_or(fallback_type, |column| column.logical_type);
            // Spreadsheets use a semicolon delimiter in locales where the comma is the decimal mark.
            let mut field = FieldParser::new(name, logical_type, &conventions, delimiter != Some(b';'));
            let rules = source.rules.resolve_coercion(&field.column, target.unwrap_or(&field.column))?;
            field.coerced = rules.replace.into_keys().chain(rules.to_null).collect();
            fields.push(field);
            field_indexes.push(field_index);
        }
        Ok(Self {
            part_writer,
            source,
            files,
            conventions,
            fields,
            field_indexes,
            delimiter,
            has_ambiguous_value: AtomicBool::new(false),
        })
    }

    fn list_columns(&self) -> Vec<Column> {
        self.fields.iter().map(|field| field.column.clone()).collect()
    }

    fn iter_chunks(&self) -> impl Iterator<Item = Result<(&'a DelimitedFile<'a>, TextChunk)>> + Send + use<'a> {
        self.files.iter().flat_map(DelimitedFile::iter_chunks)
    }

    fn report_note(&self, text: &str) {
        let files =
            if self.source.files.len() > 1 { self.source.name.to_string() } else { self.files[0].label.clone() };
        self.part_writer.context.progress.report_note(&format!("{files}: {text}"));
    }

    #[inline(always)]
    fn classify_field<'r>(&self, record: &'r TextRecord, field_index: usize) -> Option<FieldContent<'r>> {
        match &record.fields[field_index] {
            // bcp writes empty text as NUL, and with `-t,` its output looks like CSV.
            "\0" if !record.is_quoted(field_index) => Some(FieldContent::Empty),
            text => self.conventions.classify_field(text, record.is_quoted(field_index)),
        }
    }

    /// Profiles all values, to infer each field's decimal mark and date order, and its type if it has none.
    fn infer_conventions(&mut self) -> Result<()> {
        let mut profiles: Vec<_> = self.fields.iter().map(ColumnProfile::new).collect();
        let chunk_results = self.part_writer.map_chunks(self.iter_chunks(), |_, (file, chunk)| {
            let mut profiles = profiles.clone();
            let mut buffers = String::new();
            file.visit_rows(&chunk, |record| {
                for (profile, &field_index) in profiles.iter_mut().zip(&self.field_indexes) {
                    match self.classify_field(record, field_index) {
                        Some(FieldContent::Empty)
                            if self.source.read_options.null.as_ref().is_some_and(|markers| !markers.is_empty())
                                || (file.layout.quotes_all && record.is_all_quoted()) => {}
                        Some(content) => profile.observe(
                            content,
                            &self.conventions,
                            || chunk.get_line_number(record.start),
                            &mut buffers,
                        ),
                        None => {}
                    }
                }
                Ok(())
            })?;
            Ok(profiles)
        })?;
        chunk_results.iter().for_each(|chunk_profiles| {
            profiles.iter_mut().zip(chunk_profiles).for_each(|(total, addition)| total.merge(addition))
        });

        let resolve_field = |(field, profile): (&FieldParser, &ColumnProfile), mark: Option<DecimalMark>, order| {
            let mut field = field.clone();
            // Except in semicolon-delimited files, another column's decimal comma only makes 1.234 ambiguous.
            field.assumes_point &= mark != Some(DecimalMark::Comma);
            field.decimal_mark = field
                .decimal_mark
                .or(profile.infer_decimal_mark())
                .or(mark.filter(|&mark| mark == DecimalMark::Point || self.delimiter == Some(b';')));
            field.date_order = field.date_order.or(profile.infer_date_order()).or(order);
            if field.column.logical_type == LogicalType::Any {
                field.set_logical_type(profile.infer_logical_type(
                    &field,
                    &self.conventions,
                    self.delimiter == Some(b','),
                ));
            }
            field
        };
        // A column whose values determine no convention uses that of the other columns, if they agree.
        let independent_fields: Vec<_> =
            self.fields.iter().zip(&profiles).map(|field_profile| resolve_field(field_profile, None, None)).collect();
        let mark = find_common_value(
            independent_fields.iter().filter(|field| field.is_number()).filter_map(|field| field.decimal_mark),
        );
        let order = find_common_value(
            independent_fields.iter().filter(|field| field.is_date()).filter_map(|field| field.date_order),
        );
        self.fields =
            self.fields.iter().zip(&profiles).map(|field_profile| resolve_field(field_profile, mark, order)).collect();
        for (field, profile) in self.fields.iter().zip(&profiles).filter(|(field, _)| field.is_text()) {
            let name = &field.column.name;
            if profile.has_version_numbers(&self.conventions) {
                self.report_note(&format!(
                    "column {name} is read as text, to keep codes such as 1.1 and 1.10 apart; --decimal point \
                     reads numbers"
                ));
            } else if let Some(line) = profile.find_first_unparsed_line() {
                self.report_note(&format!(
                    "column {name} is read as text: most of it is numbers, but not line {line}; see --null"
                ));
            }
        }
        Ok(())
    }

    fn convert_table(&self) -> Result<BundleTable> {
        let mut entry = self.source.build_entry(self.list_columns())?;
        let chunk_results = self.part_writer.write_chunks(&mut entry, self.iter_chunks(), |(file, chunk), sink| {
            if !chunk.is_large() {
                return self.convert_chunk(file, &chunk, sink);
            }
            // The text of a very large value is freed before its part is encoded.
            let mut batches = Vec::new();
            let result = self.convert_chunk(file, &chunk, &mut |batch| {
                batches.push(batch);
                Ok(())
            })?;
            drop(chunk);
            batches.into_iter().try_for_each(sink)?;
            Ok(result)
        })?;
        let title_line_count: usize = self.files.iter().map(|file| file.layout.title_line_count).sum();
        if title_line_count > 0 {
            self.report_note(&format!("skipped {} above the header", format_count(title_line_count as u64, "line")));
        }
        let blank_row_count: u64 = chunk_results.iter().map(|(blank_row_count, ..)| blank_row_count).sum();
        if blank_row_count > 0 {
            self.report_note(&format!(
                "skipped {}; --blank-rows keep loads bare delimiters as NULLs",
                format_count(blank_row_count, "blank row")
            ));
        }
        let spanning_field_count: u64 =
            chunk_results.iter().map(|(_, spanning_field_count, _)| spanning_field_count).sum();
        if spanning_field_count > 0 {
            self.report_note(&format!(
                "read {} with a row terminator inside; rows with too few fields would look the same",
                format_count(spanning_field_count, "value")
            ));
        }
        for (column_index, field) in self.fields.iter().enumerate() {
            let mut total = ValueWarnings::default();
            chunk_results.iter().for_each(|(.., warnings)| total.merge(&warnings[column_index]));
            total
                .format_warnings()
                .for_each(|note| self.report_note(&format!("column {} has {note}", field.column.name)));
        }
        Ok(entry)
    }

    /// Counts the fields that contain `row_terminator`, which also happens when two short rows are parsed as one. If the bcp
    /// format was inferred, the text after the terminator must be invalid as the first field of a row.
    #[cold]
    fn count_spanning_fields(&self, file: &DelimitedFile, record: &TextRecord, row_terminator: &str) -> Result<u64> {
        let first = if !file.layout.starts_with_text && self.field_indexes.first() == Some(&0) {
            self.fields.first()
        } else {
            None
        };
        let is_invalid_first_field = |text: &str| {
            let is_invalid = |(field, text): (&FieldParser, _)| {
                field.parse(text, &self.conventions, &mut ParseBuffers::default()) == Err(FieldError::Invalid)
            };
            first.zip(self.conventions.trim_non_null(text)).is_some_and(is_invalid)
        };
        let mut count = 0;
        for (_, suffix) in record.fields.iter().rev().skip(1).filter_map(|field| field.rsplit_once(row_terminator)) {
            ensure!(
                !file.layout.is_bcp_inferred || is_invalid_first_field(suffix),
                InvalidFile,
                "the row has too few fields, or a value that contains the row terminator";
                hint = "pass --format bcp if it is the latter"
            );
            count += 1;
        }
        Ok(count)
    }

    /// Returns the blank row count, the count of fields that contain a row terminator, and each field's warnings.
    fn convert_chunk(
        &self,
        file: &DelimitedFile,
        chunk: &TextChunk,
        sink: BatchSink,
    ) -> Result<(u64, u64, Vec<ValueWarnings>)> {
        let mut builder = BatchBuilder::new(&self.list_columns(), BatchLimit::default());
        let mut warnings = vec![ValueWarnings::default(); self.fields.len()];
        let mut buffers = ParseBuffers::default();
        let plan: Vec<_> = self
            .fields
            .iter()
            .zip(&self.field_indexes)
            .map(|(field, &field_index)| (field, field_index, field.has_fast_path(&self.conventions)))
            .collect();
        let row_terminator = match &file.layout.dialect {
            TextDialect::Terminated { row_terminator: row, .. } => Some(if row == "\r\n" { "\n" } else { row }),
            TextDialect::Quoted { .. } => None,
        };
        let row_terminator = row_terminator.and_then(|end| Some((end, end.bytes().last()?)));
        let mut spanning_field_count = 0;
        let blank_row_count = file.visit_rows(chunk, |record| {
            if let Some((end, last_byte)) = row_terminator
                && record.fields.iter_slices().any(|slice| memchr::memchr(last_byte, slice.as_bytes()).is_some())
            {
                spanning_field_count += self.count_spanning_fields(file, record, end)?;
            }
            for ((&(field, field_index, has_fast_path), column_builder), warnings) in
                plan.iter().zip(&mut builder.columns).zip(&mut warnings)
            {
                let Some(content) = self.classify_field(record, field_index) else {
                    column_builder.push_null();
                    continue;
                };
                if field.is_text() && self.delimiter.is_some() {
                    warnings.observe(content, record.is_quoted(field_index), || {
                        file.layout.quotes_all && record.is_all_quoted()
                    });
                }
                if let Err(field_error) =
                    field.push((content, has_fast_path), &self.conventions, &mut buffers, column_builder)
                {
                    self.has_ambiguous_value.fetch_or(field_error == FieldError::Ambiguous, Relaxed);
                    let (reason, hint) =
                        field.describe_error(&record.fields[field_index], field_error, &self.conventions);
                    let name = &field.column.name;
                    let diagnostic = diagnostic!(InvalidFile, "column {name}: {reason}"; column = name);
                    return Err(Diagnostic { hint, ..diagnostic }.into());
                }
            }
            builder.end_row(record.fields.count_bytes())?.map_or(Ok(()), &mut *sink)
        })?;
        builder.finish()?.map_or(Ok(()), sink)?;
        Ok((blank_row_count, spanning_field_count, warnings))
    }
}

fn find_common_value<T: PartialEq>(mut values: impl Iterator<Item = T>) -> Option<T> {
    values.next().filter(|first| values.all(|value| value == *first))
}

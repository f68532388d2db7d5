//! Detects a file's dialect and header from its first rows, and maps its fields to columns. If the rows and the target
//! do not determine them, it fails with a hint that names the option to pass.

use anyhow::Result;
use csv::StringRecord;

use super::{
    blank_rows::is_blank,
    dialect_candidates::{DialectCandidates, DialectTrial},
    field_parser::{FieldContent, FieldError, FieldParser, ParseBuffers, ParseConventions},
    header::{self, HeaderMatch},
};
use crate::{
    bundle::format::delimited::{TextChunkReader, TextDialect, TextRecord, unescape_terminator},
    error::{bail, ensure, error},
    external::{discovery::FileKind, file_table::FileTable},
    schema::{Column, LogicalType, Table},
    value::Value,
};

const SAMPLE_BYTES: usize = 512 << 10;

pub struct DelimitedLayout {
    pub dialect: TextDialect,
    /// The lines before the header, or before the first row if there is none.
    pub skipped_line_count: u64,
    /// How many of those lines were detected as titles.
    pub title_line_count: usize,
    pub header: Option<StringRecord>,
    /// The column name of each field; `None` if it is not loaded.
    pub names: Vec<Option<String>>,
    /// The fields with no name, which must stay empty.
    pub unnamed_field_indexes: Vec<usize>,
    pub starts_with_text: bool,
    /// Every header name is quoted, so quotes do not distinguish empty text from NULL.
    pub quotes_all: bool,
    /// The bcp format was inferred rather than specified.
    pub is_bcp_inferred: bool,
    /// The bcp format was inferred, and the row terminator does not rule out quoting.
    pub is_unquoted_inferred: bool,
    /// The LF terminator was inferred, so a CR before it is not known to be data.
    pub is_line_feed_inferred: bool,
}

pub fn detect_layout(chunks: &mut TextChunkReader, kind: FileKind, source: &FileTable) -> Result<DelimitedLayout> {
    let read_options = &source.read_options;
    chunks.skip_lines(read_options.skip_rows.unwrap_or(0))?;
    let first_line = chunks.peek(SAMPLE_BYTES)?.text.split(['\r', '\n']).next().unwrap_or_default();
    let declared_delimiter =
        first_line.strip_prefix("sep=").filter(|delimiter| delimiter.len() == 1).map(str::to_owned);
    chunks.skip_lines(declared_delimiter.is_some().into())?;
    let terminator = read_options.terminator.as_deref().map(unescape_terminator).transpose()?;
    let sample = chunks.peek_rows(SAMPLE_BYTES, terminator.as_deref().filter(|row| !row.ends_with(['\r', '\n'])))?;
    let start = &sample.text.as_bytes()[..sample.text.len().min(8)];
    ensure!(
        !matches!(start, [1..=255, 0, 1..=255, 0, 1..=255, 0, ..] | [0, 1..=255, 0, 1..=255, 0, 1..=255, ..])
            || read_options.encoding.is_some(),
        InvalidFile,
        "the file has a NUL in every other byte";
        hint = "if it is UTF-16 without a byte order mark, pass --encoding utf-16le or utf-16be"
    );
    let candidates = DialectCandidates::new(sample, kind, read_options, declared_delimiter)?;
    let is_headerless = read_options.header.map_or(candidates.is_headerless, |header| !header);
    ensure!(
        !sample.text.trim().is_empty() || (is_headerless && source.target.is_some()),
        InvalidFile,
        "the file is empty, without even a header";
        hint = "if that is right for an existing table, pass --header no"
    );
    let trials =
        if candidates.is_bcp { candidates.try_terminated_dialects(&[]) } else { candidates.try_quoted_dialects() };
    let name_match =
        if read_options.header == Some(false) { None } else { header::find_header_by_names(&trials, source) };
    if let Some((header_match, true)) = name_match.filter(|((_, index), _)| !is_headerless || *index == 0) {
        return build_layout_from_header(header_match, true, &candidates, source);
    }
    if read_options.header != Some(true)
        && let Some(table) = source.target
        && let Some(layout) = match_columns_by_position(table, is_headerless, &candidates, source)?
    {
        return Ok(layout);
    }
    if !is_headerless && let Some((header_match, _)) = name_match {
        return build_layout_from_header(header_match, true, &candidates, source);
    }
    let Some(header_match @ (trial, index)) = header::find_header_by_field_count(&trials, source)? else {
        return Err(trials
            .into_iter()
            .find_map(|trial| trial.error)
            .unwrap_or_else(|| error!(InvalidFile, "the file has no rows")));
    };
    let record = &trial.records[index];
    let line = sample.get_line_number(record.start);
    match source.target {
        Some(table) if is_headerless => bail!(
            SchemaMismatch,
            "line {line} has {} fields, and {} has {} columns",
            record.fields.len(),
            table.name,
            table.columns.len();
            hint = "check --delimiter and --terminator";
            table = table.name
        ),
        Some(table) if read_options.header.is_none() => bail!(
            SchemaMismatch,
            "line {line} names no column of {}, and is not clearly one of its rows",
            table.name;
            hint = "pass --header no if it is a row, or --header yes and map the columns in the job file; also check \
                    --delimiter and --skip-rows";
            table = table.name
        ),
        None if is_headerless => {
            let names = (1..=record.fields.len()).map(|number| Some(format!("column{number}"))).collect();
            Ok(DelimitedLayout::new(trial, names, &candidates))
        }
        None if read_options.header.is_none()
            && let Some(value) = header::find_typed_value(record) =>
        {
            bail!(
                InvalidFile,
                "line {line} contains {}, so it may be a row rather than the header",
                Value::Text(value).format_excerpt();
                hint = "pass --header yes or --header no"
            )
        }
        None if read_options.skip_rows.is_none()
            && let Some(alternative) = header::find_alternative_header(header_match) =>
        {
            bail!(
                InvalidFile,
                "line {line} may be the header, or a title above line {}",
                sample.get_line_number(alternative.start);
                hint = format!("give the number of lines before the header, as in --skip-rows {}", line - 1)
            )
        }
        _ => build_layout_from_header(header_match, false, &candidates, source),
    }
}

impl DelimitedLayout {
    fn new(trial: &DialectTrial, names: Vec<Option<String>>, candidates: &DialectCandidates) -> Self {
        let row =
            if let TextDialect::Terminated { row_terminator: row, .. } = &trial.dialect { Some(row) } else { None };
        let guessed_bcp = row.is_some() && candidates.kind != FileKind::Bcp;
        Self {
            dialect: trial.dialect.clone(),
            skipped_line_count: candidates.sample.preceding_line_count,
            title_line_count: 0,
            header: None,
            names,
            unnamed_field_indexes: Vec::new(),
            starts_with_text: true,
            quotes_all: false,
            is_bcp_inferred: guessed_bcp,
            is_unquoted_inferred: guessed_bcp && row.is_some_and(|row| row.trim().is_empty()),
            is_line_feed_inferred: row.is_some_and(|row| row == "\n") && !candidates.has_exact_terminator,
        }
    }
}

fn build_layout_from_header(
    header_match @ (trial, index): HeaderMatch,
    is_matched_by_names: bool,
    candidates: &DialectCandidates,
    source: &FileTable,
) -> Result<DelimitedLayout> {
    let line = candidates.sample.get_line_number(trial.records[index].start);
    ensure!(
        header::has_only_titles(header_match, is_matched_by_names),
        InvalidFile,
        "line {line} looks like the header, but the lines above it may be data";
        hint = format!("pass --skip-rows {} to start there, or --skip-rows 0", line - 1)
    );
    let title_line_count = trial.records[..index].iter().filter(|record| !is_blank(record)).count();
    let record = &trial.records[index];
    ensure!(
        !trial.records.get(index + 1).is_some_and(|next| header::is_underline(next, record)),
        InvalidFile,
        "line {} seems to underline the header",
        line + 1;
        hint = format!(
            "pass --header no with --skip-rows {} to start below it, or with --skip-rows {line} if it is a row",
            line + 1
        )
    );
    let is_spaced = |index: usize| record.is_quoted(index) || record.fields[index].starts_with(' ');
    let spaced = match trial.dialect {
        TextDialect::Quoted { delimiter, .. } if record.fields.iter().skip(1).any(|name| name.starts_with(' ')) => {
            (1..record.fields.len()).all(is_spaced).then(|| candidates.try_spaced_dialect(delimiter))
        }
        _ => None,
    };
    let trial = spaced.as_ref().filter(|spaced| spaced.records.len() > index).unwrap_or(trial);
    let record = &trial.records[index];
    let following_records = &trial.records[index + 1..];
    let name = |(index, name): (usize, &str)| match name.trim() {
        "" if following_records.iter().all(|row| row.fields.get(index).is_none_or(|field| field.trim().is_empty())) => {
            None
        }
        "" => Some(format!("column{}", index + 1)),
        name => Some(name.to_owned()),
    };
    let names: Vec<_> = record.fields.iter().enumerate().map(name).collect();
    let first = names[0].as_ref().and_then(|name| source.find_target_column(name));
    Ok(DelimitedLayout {
        skipped_line_count: line - 1,
        title_line_count,
        header: Some(record.fields.iter().collect()),
        quotes_all: record.fields.len() > 1 && record.is_all_quoted(),
        unnamed_field_indexes: (0..names.len()).filter(|&index| names[index].is_none()).collect(),
        starts_with_text: first.is_none_or(is_textual),
        ..DelimitedLayout::new(trial, names, candidates)
    })
}

fn is_textual(column: &Column) -> bool {
    column.logical_type.is_textual() || column.logical_type == LogicalType::Any
}

/// Maps fields by position to all of the table's columns, as bcp writes them, or to all non-generated ones. Unless
/// the file is known to be `is_headerless`, its first row must parse as the columns' types.
fn match_columns_by_position(
    table: &Table,
    is_headerless: bool,
    candidates: &DialectCandidates,
    source: &FileTable,
) -> Result<Option<DelimitedLayout>> {
    let conventions = ParseConventions::new(&source.read_options)?;
    let all_columns: Vec<_> = table.columns.iter().collect();
    let loadable: Vec<_> = table.columns.iter().filter(|column| column.is_loadable()).collect();
    let mut trials = candidates.try_terminated_dialects(&[all_columns.len(), loadable.len().max(1)]);
    trials.extend(candidates.try_quoted_dialects());
    let score_trial = |trial: &DialectTrial| {
        let first = trial.records.iter().find(|record| !is_blank(record));
        let field_count = match trial.dialect {
            TextDialect::Terminated { field_count, .. } => field_count,
            TextDialect::Quoted { .. } => first.map_or(all_columns.len(), |record| record.fields.len()),
        };
        let columns = [&all_columns, &loadable].into_iter().find(|columns| columns.len() == field_count)?;
        let is_data = first.is_some_and(|record| is_data_row(record, columns, &conventions));
        let matching_row_count = trial.records.iter().filter(|record| record.fields.len() == field_count).count();
        (is_data || is_headerless).then_some((columns, (is_data, matching_row_count)))
    };
    let mut scored_trials: Vec<_> = trials.iter().filter_map(|trial| Some((trial, score_trial(trial)?))).collect();
    scored_trials.sort_by_key(|(_, (_, score))| std::cmp::Reverse(*score));
    let Some(&(trial, (columns, best))) = scored_trials.first() else { return Ok(None) };
    let differs = |other: &DialectTrial| {
        let mut record_pairs = other.records.iter().zip(&trial.records);
        other.get_delimiter() != trial.get_delimiter()
            && record_pairs.any(|(other_record, other)| other_record.fields.iter().ne(other.fields.iter()))
    };
    if scored_trials.iter().any(|&(other, (_, score))| score == best && differs(other)) {
        return Err(header::build_ambiguous_delimiter_error());
    }
    let names = columns.iter().map(|column| column.is_loadable().then(|| column.name.clone())).collect();
    let starts_with_text = columns.first().is_none_or(|first| is_textual(first));
    Ok(Some(DelimitedLayout { starts_with_text, ..DelimitedLayout::new(trial, names, candidates) }))
}

/// Whether at least one field is a typed value, which a header would not contain, and none is invalid for its column.
fn is_data_row(record: &TextRecord, columns: &[&Column], conventions: &ParseConventions) -> bool {
    let typed = record.fields.iter().zip(columns).filter(|(_, column)| column.is_loadable() && !is_textual(column));
    let is_valid = |(text, column): (&str, &&Column)| {
        // A NULL literal is inconclusive here. Parsing rejects it later with a more specific message.
        if ["\0", "NULL", "\\N"].contains(&text) {
            return None;
        }
        let content = conventions.classify_field(text, false);
        let FieldContent::Text(text) = content? else { return None };
        let field = FieldParser::new(&column.name, column.logical_type, conventions, true);
        Some(
            field.parse(conventions.trim_non_null(text)?, conventions, &mut ParseBuffers::default())
                != Err(FieldError::Invalid),
        )
    };
    let validities: Vec<_> = typed.filter_map(is_valid).collect();
    !validities.is_empty() && !validities.contains(&false)
}

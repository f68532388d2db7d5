//! Detects a file's header row.

use anyhow::Result;

use super::{blank_rows::is_blank, dates, dialect_candidates::DialectTrial, numbers};
use crate::{
    bundle::format::delimited::TextRecord,
    error::error,
    external::{file_table::FileTable, options::DecimalMark},
};

/// The number of rows to search for a header.
const MAX_TITLE_ROWS: usize = 30;

/// A dialect trial, and the index of the header among its records.
pub type HeaderMatch<'p> = (&'p DialectTrial, usize);

pub fn build_ambiguous_delimiter_error() -> anyhow::Error {
    error!(InvalidFile, "more than one delimiter splits the rows evenly"; hint = "name the right one with --delimiter")
}

pub fn count_non_empty_fields(record: &TextRecord) -> usize {
    record.fields.iter().filter(|field| !field.trim().is_empty()).count()
}

/// Iterates over the records that may be the header: only the first, if `--skip-rows` is given.
fn iter_header_candidates<'p>(
    trial: &'p DialectTrial,
    source: &FileTable,
) -> impl Iterator<Item = (usize, &'p TextRecord<'static>)> {
    let rows = trial.records.iter().enumerate().filter(|(_, record)| !is_blank(record));
    rows.take(if source.read_options.skip_rows.is_some() { 1 } else { MAX_TITLE_ROWS })
}

/// Returns the first row that names the most target columns, and whether most of its fields are such names.
pub fn find_header_by_names<'p>(trials: &'p [DialectTrial], source: &FileTable) -> Option<(HeaderMatch<'p>, bool)> {
    let is_known = |name: &&str| source.find_target_column(name.trim()).is_some() || source.skips_column(name.trim());
    let rows = trials.iter().flat_map(|trial| {
        iter_header_candidates(trial, source).map(move |(record_index, record)| (trial, record_index, record))
    });
    let scored = rows.map(|(trial, record_index, record)| {
        ((trial, record_index), record.fields.iter().filter(is_known).count(), count_non_empty_fields(record))
    });
    let (header_match, known_count, non_empty_count) =
        scored.min_by_key(|&(_, known_count, _)| std::cmp::Reverse(known_count))?;
    (known_count > 0).then_some((header_match, known_count * 2 > non_empty_count))
}

/// Returns the dialect under which the most rows have equal field counts, and the first mostly non-empty such row.
pub fn find_header_by_field_count<'p>(
    trials: &'p [DialectTrial],
    source: &FileTable,
) -> Result<Option<HeaderMatch<'p>>> {
    let measure = |trial: &'p DialectTrial| {
        let rows = || trial.records.iter().filter(|record| !is_blank(record));
        let count = |field_count: usize| rows().filter(|record| record.fields.len() == field_count).count();
        let first = iter_header_candidates(trial, source).next()?;
        let modal_field_count = rows()
            .map(|record| record.fields.len())
            .min_by_key(|&field_count| std::cmp::Reverse(count(field_count)))?;
        // A first row with more fields than the others is not a title.
        let field_count =
            if count_non_empty_fields(first.1) > modal_field_count { first.1.fields.len() } else { modal_field_count };
        let max_non_empty_count = rows().map(count_non_empty_fields).max()?;
        let is_header = |(_, record): &(usize, &TextRecord)| {
            (record.fields.len() == field_count && count_non_empty_fields(record) * 2 > max_non_empty_count)
                || count_non_empty_fields(record) == max_non_empty_count
        };
        let (record_index, header) = iter_header_candidates(trial, source).find(is_header).unwrap_or(first);
        Some((
            (trial, record_index),
            if header.fields.len() > 1 { (count(header.fields.len()), header.fields.len()) } else { (0, 1) },
        ))
    };
    let mut measured: Vec<_> = trials.iter().filter_map(measure).collect();
    measured.sort_by_key(|&(_, score)| std::cmp::Reverse(score));
    if let [((trial, _), best), ref other_scores @ ..] = measured[..]
        && best.0 > 0
        && other_scores
            .iter()
            .any(|&((other_trial, _), score)| score == best && other_trial.get_delimiter() != trial.get_delimiter())
    {
        return Err(build_ambiguous_delimiter_error());
    }
    Ok(measured.first().map(|&(header_match, _)| header_match))
}

/// Whether the rows above a header are clearly titles rather than data.
pub fn has_only_titles((trial, record_index): HeaderMatch, is_matched_by_names: bool) -> bool {
    let preceding_records = &trial.records[..record_index];
    let header = count_non_empty_fields(&trial.records[record_index]);
    // Only a number or a date in the next row distinguishes a header from a row of text.
    let next = trial.records[record_index + 1..].iter().find(|record| !is_blank(record));
    let is_distinct = is_matched_by_names
        || preceding_records.last().is_none_or(is_blank)
        || (header > 2 && next.is_some_and(has_typed_value));
    is_distinct
        && preceding_records.iter().all(|record| {
            if is_matched_by_names {
                count_non_empty_fields(record) < header
            } else {
                count_non_empty_fields(record) * 2 <= header
            }
        })
}

/// Finds a later row that could also be the header: it has a value in an unnamed field, or it starts another table.
pub fn find_alternative_header((trial, record_index): HeaderMatch<'_>) -> Option<&TextRecord<'static>> {
    let header = &trial.records[record_index];
    let following_records = &trial.records[record_index + 1..];
    let following_records = &following_records[..following_records.len().min(MAX_TITLE_ROWS)];
    let fills_unnamed_field = |record: &&TextRecord| {
        // pandas writes its index column without a name.
        let has_index = record.fields[0].parse::<u64>().is_ok();
        let mut pairs = header.fields.iter().zip(record.fields.iter()).skip(has_index.into());
        pairs.any(|(name, field)| name.trim().is_empty() && !field.trim().is_empty())
    };
    let starts_new_table = |rows: &&[TextRecord]| {
        is_blank(&rows[0])
            && count_non_empty_fields(&rows[1]) >= count_non_empty_fields(header)
            && !has_typed_value(&rows[1])
            && has_typed_value(&rows[2])
    };
    following_records
        .iter()
        .find(fills_unnamed_field)
        .or_else(|| following_records.windows(3).find(starts_new_table).map(|rows| &rows[1]))
}

/// Whether a row is the dashes that sqlcmd and SQL*Plus put under each name.
pub fn is_underline(record: &TextRecord, header: &TextRecord) -> bool {
    let is_dashes = |(field, name): (&str, &str)| {
        field.trim().bytes().all(|byte| byte == b'-') && field.len() >= name.trim().chars().count()
    };
    count_non_empty_fields(record) > 0
        && !record.is_quoted(0)
        && record.fields.iter().zip(header.fields.iter()).all(is_dashes)
}

fn has_typed_value(record: &TextRecord) -> bool {
    find_typed_value(record).is_some()
}

/// Finds a field that is a number or a date, which column names rarely are.
pub fn find_typed_value<'r>(record: &'r TextRecord) -> Option<&'r str> {
    let is_value = |text: &&str| {
        [DecimalMark::Point, DecimalMark::Comma]
            .into_iter()
            .any(|mark| numbers::normalize_number(text, mark, &mut String::new()).is_some())
            || dates::DateFormats::default().parse(text, dates::DateOrder::DayFirst).is_some()
    };
    record.fields.iter().map(str::trim).find(is_value)
}

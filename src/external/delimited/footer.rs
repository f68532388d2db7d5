//! Detects report footers: totals and row counts after the last data row.

use super::header::count_non_empty_fields;
use crate::bundle::format::delimited::{TextDialect, TextRecord};

/// A total followed by this many data rows is data too. Footnotes have one value, and are not counted.
const MIN_ROWS_AFTER_TOTAL: usize = 3;

/// Scans the last rows of a file for the start of a footer.
#[derive(Default)]
pub struct FooterDetector {
    /// The footer's byte offset in the chunk.
    pub start: Option<usize>,
    following_row_count: usize,
}

impl FooterDetector {
    pub fn observe(&mut self, record: &TextRecord, may_have_totals: bool) {
        if is_row_count(record) || (may_have_totals && is_total(record)) {
            *self = Self { start: self.start.or(Some(record.start)), following_row_count: 0 };
        } else if self.start.is_some() {
            self.following_row_count += usize::from(count_non_empty_fields(record) > 1);
            if self.following_row_count == MIN_ROWS_AFTER_TOTAL {
                self.start = None;
            }
        }
    }
}

fn is_total(record: &TextRecord) -> bool {
    const WORDS: [&str; 11] = [
        "total",
        "totals",
        "grand total",
        "subtotal",
        "sum",
        "summe",
        "gesamt",
        "gesamtsumme",
        "gesamtergebnis",
        "totaal",
        "totale",
    ];
    let first = record.fields.iter().map(str::trim).find(|field| !field.is_empty()).unwrap_or_default();
    WORDS
        .iter()
        .filter_map(|word| Some((word, first.split_at_checked(word.len())?)))
        .any(|(word, (start, suffix))| start.eq_ignore_ascii_case(word) && !suffix.starts_with(char::is_alphanumeric))
}

/// Whether `record` is a row count message from sqlcmd, psql or SQL*Plus.
fn is_row_count(record: &TextRecord) -> bool {
    const SUFFIXES: [&str; 7] = [
        " row affected)",
        " rows affected)",
        " row(s) affected)",
        " row)",
        " rows)",
        " row selected.",
        " rows selected.",
    ];
    let is_count = |text: &str| text.trim_start_matches('(').parse::<u64>().is_ok();
    record.fields.len() == 1
        && SUFFIXES.iter().any(|end| record.fields[0].trim().strip_suffix(end).is_some_and(is_count))
}

/// Returns the offset of the last non-empty line, or row if rows are not lines. Returns `None` if it is the only one.
pub fn find_last_line_start(text: &str, dialect: &TextDialect) -> Option<usize> {
    let Some(row) = dialect.get_inline_terminator() else {
        return text.trim_end().rfind(['\r', '\n']).map(|end| end + 1);
    };
    let text = text.trim_end_matches(['\r', '\n']);
    text.trim_suffix(row).rfind(row).map(|end| end + row.len())
}

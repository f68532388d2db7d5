//! The candidate dialects of a file, each tried on its first rows.

use anyhow::Result;

use crate::{
    bundle::{
        FormatName,
        format::delimited::{TextChunk, TextDialect, TextRecord, unescape_terminator},
    },
    error::{ensure, error},
    external::{discovery::FileKind, options::FileReadOptions},
};

const SAMPLE_ROW_COUNT: usize = 200;
/// Detection needs only the start of a very large field. The size is even, so that hexadecimal stays valid.
const MAX_FIELD_BYTES: usize = 1 << 20;

/// The first rows parsed with one dialect, up to the first parse error.
pub struct DialectTrial {
    pub dialect: TextDialect,
    pub records: Vec<TextRecord<'static>>,
    pub error: Option<anyhow::Error>,
}

/// The dialects that the options and the file's extension allow.
pub struct DialectCandidates<'a> {
    pub sample: &'a TextChunk,
    /// The file cannot use quoting.
    pub is_bcp: bool,
    /// The default when `--header` is not given.
    pub is_headerless: bool,
    /// The file is known to use quoting.
    pub is_quoted: bool,
    /// The terminator was given in hexadecimal, so LF does not also match CR LF.
    pub has_exact_terminator: bool,
    pub kind: FileKind,
    delimiter: Option<String>,
    terminator: Option<String>,
}

impl DialectTrial {
    pub fn get_delimiter(&self) -> &[u8] {
        match &self.dialect {
            TextDialect::Quoted { delimiter, .. } => std::slice::from_ref(delimiter),
            TextDialect::Terminated { field_terminator: field, .. } => field.as_bytes(),
        }
    }
}

impl<'a> DialectCandidates<'a> {
    /// `declared_delimiter` is the delimiter of a `sep=` line.
    pub fn new(
        sample: &'a TextChunk,
        kind: FileKind,
        read_options: &FileReadOptions,
        declared_delimiter: Option<String>,
    ) -> Result<Self> {
        let unescape_option = |text: &Option<String>| {
            text.as_deref().map(|text| unescape_terminator(if text == "tab" { "\t" } else { text })).transpose()
        };
        let delimiter = unescape_option(&read_options.delimiter)?.or(declared_delimiter);
        let terminator = unescape_option(&read_options.terminator)?;
        let kind = match read_options.format {
            Some(FormatName::Tsv) => FileKind::Tsv,
            Some(FormatName::Csv) => FileKind::Csv,
            Some(FormatName::Bcp) => FileKind::Bcp,
            _ => kind,
        };
        let has_custom_terminator =
            terminator.as_ref().is_some_and(|terminator| !terminator.trim_matches(['\r', '\n']).is_empty());
        let unquotable = has_custom_terminator
            || delimiter.as_ref().is_some_and(|delimiter| delimiter.len() > 1 || delimiter.contains(['"', '\r', '\n']));
        ensure!(
            read_options.skip_rows.unwrap_or(0) == 0 || terminator.as_ref().is_none_or(|row| row.ends_with(['\r', '\n'])),
            InvalidOption,
            "--skip-rows counts lines, and this --terminator does not end a line";
            hint = "for a header, pass --header yes"
        );
        let is_bcp = kind == FileKind::Bcp || unquotable;
        let is_quoted = matches!(read_options.format, Some(FormatName::Csv | FormatName::Tsv));
        ensure!(
            !(is_quoted && unquotable),
            InvalidOption,
            "CSV and TSV have a delimiter of one ASCII character and end rows with lines";
            hint = "use --format bcp"
        );
        let exact_terminator = read_options.terminator.as_ref().is_some_and(|text| text.starts_with("0x"));
        Ok(Self {
            sample,
            is_bcp,
            // A delimiter such as § is as likely to come from a spreadsheet.
            is_headerless: kind == FileKind::Bcp
                || has_custom_terminator
                || delimiter.as_ref().is_some_and(|text| text.chars().count() > 1),
            is_quoted: is_quoted || (kind == FileKind::Tsv && !is_bcp),
            has_exact_terminator: exact_terminator,
            kind,
            delimiter,
            terminator,
        })
    }

    fn try_dialect(&self, dialect: TextDialect) -> DialectTrial {
        let normalized_sample = matches!(dialect, TextDialect::Quoted { skips_initial_space: true, .. })
            .then(|| TextChunk { text: dialect.remove_delimiter_spaces(self.sample.text.clone()), ..*self.sample });
        let mut records = Vec::new();
        let result = dialect.visit_records(normalized_sample.as_ref().unwrap_or(self.sample), |record| {
            records.push(record.copy_truncated(MAX_FIELD_BYTES));
            if records.len() < SAMPLE_ROW_COUNT { Ok(()) } else { Err(error!(Internal, "the sample is complete")) }
        });
        let error = if records.len() < SAMPLE_ROW_COUNT { result.err() } else { None };
        DialectTrial { error, dialect, records }
    }

    fn first_line_contains(&self, delimiter: &str) -> bool {
        self.sample.text.split(['\r', '\n']).find(|line| !line.is_empty()).is_some_and(|line| line.contains(delimiter))
    }

    /// Tries the quoted dialects, the most likely first.
    pub fn try_quoted_dialects(&self) -> Vec<DialectTrial> {
        let defaults: &[u8] = match &self.delimiter {
            _ if self.is_bcp => &[],
            Some(delimiter) => delimiter.as_bytes(),
            None if self.kind != FileKind::Csv && self.first_line_contains("\t") => b"\t",
            None if self.kind == FileKind::Tsv => b"\t,;|",
            None => b",;\t|",
        };
        let is_possible =
            |&(index, delimiter): &(usize, &u8)| index == 0 || self.sample.text.as_bytes().contains(delimiter);
        defaults
            .iter()
            .enumerate()
            .filter(is_possible)
            .map(|(_, &delimiter)| self.try_dialect(TextDialect::Quoted { delimiter, skips_initial_space: false }))
            .collect()
    }

    pub fn try_spaced_dialect(&self, delimiter: u8) -> DialectTrial {
        self.try_dialect(TextDialect::Quoted { delimiter, skips_initial_space: true })
    }

    /// Tries the bcp dialects with each of `field_counts`, or else with the first row's field count, the most likely first.
    pub fn try_terminated_dialects(&self, field_counts: &[usize]) -> Vec<DialectTrial> {
        // The second pair is that of Microsoft's sample databases.
        const COMMON_TERMINATORS: [(&str, &str); 5] =
            [("\t", "\n"), ("+|", "&|\n"), (",", "\n"), ("|", "\n"), (";", "\n")];
        let text = self.sample.text.as_str();
        let defaults = &COMMON_TERMINATORS[..if self.is_bcp { COMMON_TERMINATORS.len() } else { 2 }];
        let mut terminator_pairs: Vec<_> =
            defaults.iter().map(|&(field, row)| (field, self.terminator.as_deref().unwrap_or(row))).collect();
        if let Some(delimiter) = &self.delimiter {
            terminator_pairs.retain(|(field, _)| field == delimiter);
            if self.is_bcp && terminator_pairs.is_empty() {
                terminator_pairs.push((delimiter.as_str(), self.terminator.as_deref().unwrap_or("\n")));
            }
        } else if COMMON_TERMINATORS[..2].iter().any(|(field, _)| self.first_line_contains(field)) {
            // Commas are common in text, so do not fall back to them if these delimiters do not fit.
            terminator_pairs.truncate(2);
            terminator_pairs.retain(|(field, _)| self.first_line_contains(field));
        }
        let mut trials = Vec::new();
        for (index, (field, row)) in terminator_pairs.into_iter().enumerate() {
            if self.is_quoted || !(text.contains(field) || (index == 0 && self.is_bcp)) {
                continue;
            }
            let with_cr =
                row.strip_suffix('\n').filter(|start| !start.ends_with('\r')).map(|start| format!("{start}\r\n"));
            let with_cr = with_cr.filter(|row| !self.has_exact_terminator && text.contains(row));
            for row in with_cr.into_iter().chain([row.to_owned()]) {
                let lines = text.split_terminator(&row).filter(|line| !matches!(*line, "" | "\r"));
                let counts: Vec<_> = lines.take(SAMPLE_ROW_COUNT).map(|line| line.split(field).count()).collect();
                let complete_counts = &counts[..counts.len() - usize::from(counts.len() > 1 && !self.sample.is_last)];
                // Otherwise, rows that all have too few fields could be parsed in pairs as single rows.
                let uniform =
                    complete_counts.first().filter(|&first| complete_counts.iter().all(|count| count == first));
                let first = [counts.first().copied().unwrap_or(1)];
                for &field_count in if field_counts.is_empty() { &first } else { field_counts } {
                    if uniform
                        .is_none_or(|&count| count == field_count || (field_count == 1 && self.delimiter.is_some()))
                    {
                        trials.push(self.try_dialect(TextDialect::Terminated {
                            field_terminator: field.to_owned(),
                            row_terminator: row.clone(),
                            field_count,
                        }));
                    }
                }
            }
        }
        trials
    }
}

//! Counts text values that were loaded verbatim but may need `--null` or `--trim`, for warnings.

use super::field_parser::FieldContent;
use crate::runtime::format_count;

#[derive(Clone, Copy, Debug, Default)]
pub struct ValueWarnings {
    null_literal_count: u64,
    padded_count: u64,
    quoted_empty_count: u64,
}

impl ValueWarnings {
    /// Counts a field of a text column. `all_quoted` returns whether the writer quotes every field.
    #[inline]
    pub fn observe(&mut self, content: FieldContent, quoted: bool, all_quoted: impl Fn() -> bool) {
        match content {
            FieldContent::Empty => self.quoted_empty_count += u64::from(quoted && all_quoted()),
            FieldContent::Text("NULL" | "\\N") => self.null_literal_count += u64::from(!quoted || all_quoted()),
            FieldContent::Text(text) => {
                self.padded_count += u64::from(!quoted && (text.starts_with(' ') || text.ends_with(' ')))
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.null_literal_count += other.null_literal_count;
        self.padded_count += other.padded_count;
        self.quoted_empty_count += other.quoted_empty_count;
    }

    pub fn format_warnings(&self) -> impl Iterator<Item = String> {
        [
            (
                self.null_literal_count,
                "spelled NULL or \\N, kept as text; --null NULL or --null '\\N' reads them as NULL",
            ),
            (self.padded_count, "starting or ending with a space, kept as written; --trim removes the spaces"),
            (self.quoted_empty_count, "written as \"\", kept as empty text; --null '' reads them as NULL"),
        ]
        .into_iter()
        .filter(|(count, _)| *count > 0)
        .map(|(count, description)| format!("{} {description}", format_count(count, "value")))
    }
}

//! Recognizes rows that have no values.

use crate::bundle::format::delimited::TextRecord;

pub fn has_no_values(record: &TextRecord) -> bool {
    record.fields.iter().all(|field| field.trim().is_empty())
}

/// A quoted empty field (`""`) counts as a value.
pub fn is_blank(record: &TextRecord) -> bool {
    has_no_values(record) && !(0..record.fields.len()).any(|field_index| record.is_quoted(field_index))
}

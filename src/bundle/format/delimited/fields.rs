//! The fields of one row: copied by the CSV parser or, where a copy would be very large, borrowed from the chunk.

use std::{borrow::Cow, ops::Index};

use csv::StringRecord;

/// At most one of `copied` and `borrowed` has elements.
#[derive(Clone, Debug, Default)]
pub struct RecordFields<'a> {
    pub(super) copied: StringRecord,
    pub(super) borrowed: Vec<Cow<'a, str>>,
}

impl RecordFields<'_> {
    #[inline]
    pub fn len(&self) -> usize {
        self.copied.len() + self.borrowed.len()
    }

    #[inline]
    pub fn get(&self, index: usize) -> Option<&str> {
        self.copied.get(index).or_else(|| self.borrowed.get(index).map(AsRef::as_ref))
    }

    #[inline]
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.copied.iter().chain(self.borrowed.iter().map(AsRef::as_ref))
    }

    /// The text of all fields, without delimiters, in as few slices as it is stored in.
    #[inline]
    pub fn iter_slices(&self) -> impl DoubleEndedIterator<Item = &str> {
        std::iter::once(self.copied.as_slice()).chain(self.borrowed.iter().map(AsRef::as_ref))
    }

    #[inline]
    pub fn count_bytes(&self) -> usize {
        self.iter_slices().map(str::len).sum()
    }

    /// Copies at most `max_field_bytes` of each field.
    pub(super) fn copy_prefixes(&self, max_field_bytes: usize) -> RecordFields<'static> {
        let prefixes = self.iter().map(|field| &field[..field.floor_char_boundary(max_field_bytes)]);
        RecordFields { copied: prefixes.collect(), borrowed: Vec::new() }
    }
}

impl Index<usize> for RecordFields<'_> {
    type Output = str;

    #[inline]
    fn index(&self, index: usize) -> &str {
        self.get(index).expect("the field index is less than the field count")
    }
}

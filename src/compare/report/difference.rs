//! One differing row, cell by cell, as every report shows it.

use anyhow::Result;

use crate::{
    batch::Batch,
    diff::{DiffRow, RowChange, keys},
    schema::Column,
    transform::RowHasher,
    value::Value,
};

pub const HIDDEN_PLACEHOLDER: &str = "(hidden)";

/// The compared columns of a table.
pub struct ReportLayout {
    pub columns: Vec<Column>,
    pub key: Vec<usize>,
    /// For each side and column, whether its values must not be shown.
    pub hidden: [Vec<bool>; 2],
}

pub struct RowDifference<'a> {
    pub layout: &'a ReportLayout,
    pub old: Option<Vec<Value<'a>>>,
    pub new: Option<Vec<Value<'a>>>,
    /// The columns that an update changed.
    pub changed_columns: Vec<usize>,
}

impl ReportLayout {
    pub fn get_key_columns(&self) -> Vec<Column> {
        self.key.iter().map(|&column_index| self.columns[column_index].clone()).collect()
    }
}

impl<'a> RowDifference<'a> {
    pub fn new(layout: &'a ReportLayout, change: &'a RowChange) -> Result<Self> {
        let mut rows = [&change.old, &change.new].map(|row| row.as_ref().map(DiffRow::decode_values));
        let mut changed_columns = Vec::new();
        if let [Some(old), Some(new)] = &rows {
            for (column_index, column) in layout.columns.iter().enumerate() {
                if !are_values_equal(column, old[column_index], new[column_index])? {
                    changed_columns.push(column_index);
                }
            }
        }
        for (row, hidden) in rows.iter_mut().zip(&layout.hidden) {
            row.iter_mut()
                .flatten()
                .zip(hidden)
                .filter(|(_, hidden)| **hidden)
                .for_each(|(value, _)| *value = Value::Text(HIDDEN_PLACEHOLDER));
        }
        let [old, new] = rows;
        Ok(Self { layout, old, new, changed_columns })
    }

    pub fn get_change_kind(&self) -> &'static str {
        match (&self.old, &self.new) {
            (None, _) => "inserted",
            (_, None) => "deleted",
            _ => "updated",
        }
    }

    /// The new row, or else the old.
    pub fn get_row(&self) -> &[Value<'a>] {
        self.new.as_deref().or(self.old.as_deref()).unwrap_or_default()
    }

    pub fn get_key_values(&self) -> impl Iterator<Item = Value<'a>> {
        self.layout.key.iter().map(|&column_index| self.get_row()[column_index])
    }

    /// Formats the row on one line: its key, then the changed columns of an update, or else the non-key columns.
    pub fn format_summary(&self, max_cell_count: usize) -> String {
        let ReportLayout { columns, key, .. } = self.layout;
        let mut cells: Vec<_> = match (&self.old, &self.new) {
            (Some(old), Some(new)) => {
                let change = |&column_index: &usize| {
                    let (old, new) = format_value_change(old[column_index], new[column_index]);
                    format!("{}: {old} -> {new}", columns[column_index].name)
                };
                self.changed_columns.iter().map(change).collect()
            }
            _ => {
                let non_key_columns = (0..columns.len()).filter(|column_index| !key.contains(column_index));
                non_key_columns
                    .map(|column_index| {
                        keys::format_key(&columns[column_index..=column_index], [self.get_row()[column_index]])
                    })
                    .collect()
            }
        };
        if cells.len() > max_cell_count {
            let omitted_count = cells.split_off(max_cell_count).len();
            cells.push(format!("and {omitted_count} more"));
        }
        let sections = [keys::format_key(&self.layout.get_key_columns(), self.get_key_values()), cells.join(", ")];
        sections.into_iter().filter(|section| !section.is_empty()).collect::<Vec<_>>().join("   ")
    }
}

/// Trims `old` and `new` to start shortly before their first difference, if truncation would otherwise hide it.
pub fn trim_to_first_difference<'t>(old: &'t str, new: &'t str, max_length: usize) -> Option<(&'t str, &'t str)> {
    let common_prefix_bytes = old.bytes().zip(new.bytes()).take_while(|(a, b)| a == b).count();
    let start = old.floor_char_boundary(common_prefix_bytes.saturating_sub(max_length / 4));
    (common_prefix_bytes > max_length * 3 / 4 && old.len().max(new.len()) > max_length)
        .then(|| (&old[start..], &new[start..]))
}

/// Short forms of two values that show how they differ.
fn format_value_change(old: Value, new: Value) -> (String, String) {
    if let (Value::Text(old), Value::Text(new)) = (old, new)
        && let Some((old, new)) = trim_to_first_difference(old, new, 40)
    {
        return (format!("…{}", Value::Text(old).format_excerpt()), format!("…{}", Value::Text(new).format_excerpt()));
    }
    match (old.format_excerpt(), new.format_excerpt()) {
        (a, b) if a == b && old.get_class() != new.get_class() => {
            (format!("{a} ({})", old.get_class()), format!("{b} ({})", new.get_class()))
        }
        excerpts => excerpts,
    }
}

/// Agrees with the row hash, so that a cell is marked as changed exactly when it changed its row's hash.
fn are_values_equal(column: &Column, a: Value, b: Value) -> Result<bool> {
    Ok(match (a, b) {
        (Value::Float64(a), Value::Float64(b)) if a == b => a.to_bits() == b.to_bits(),
        (Value::Float32(a), Value::Float32(b)) if a == b => a.to_bits() == b.to_bits(),
        _ if a == b => true,
        (Value::Int(_), Value::Int(_)) | (Value::Null, _) | (_, Value::Null) => false,
        (Value::Bytes(_), Value::Bytes(_)) => false,
        (Value::Text(_), Value::Text(_)) if !column.logical_type.is_padded() => false,
        _ => {
            let column = std::slice::from_ref(column);
            let hashes = RowHasher::for_all_columns(column).hash(&Batch::from_rows(column, [[a], [b]])?);
            hashes[0] == hashes[1]
        }
    })
}

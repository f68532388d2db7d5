//! Implicit row ids: the integer key that an engine gives each row of a table without declaring a column for it.
//!
//! A bundle keeps them in one of two ways. Ids that run from 1 without a gap are implied by the order of the
//! rows. Any others are stored in an extra column, which is not hashed and is loaded only into a row id.

use super::{Column, EngineProperties, Generated, Index, IndexKind, LogicalType, Table};

/// In a table's `native`: the SQL name of its row id. In a column's `native`: the column contains row ids.
const ROW_ID: &str = "row_id";
/// In an exported table's `native`: a [`RowIdUsage`].
const ROW_ID_USAGE: &str = "row_id_usage";

/// The source's classification of a table's row ids.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowIdUsage {
    /// They run from 1 to the row count, and an unfiltered read returns the rows in that order.
    Sequential,
    /// A virtual table, view or trigger may refer to them, so every export carries them in a column.
    Referenced,
}

impl RowIdUsage {
    fn as_str(self) -> &'static str {
        match self {
            Self::Sequential => "sequential",
            Self::Referenced => "referenced",
        }
    }
}

/// How an import writes a table, as far as its row ids are concerned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowIdWrite {
    /// Every row goes into an empty table, in the bundle's order.
    Load,
    /// The same, but rows may be rejected or skipped.
    PartialLoad,
    Sync,
    Delta,
    /// The rows are added to existing rows, whose row ids may collide with theirs.
    Merge,
}

impl RowIdWrite {
    fn writes_column(self, source: &Table) -> bool {
        match self {
            Self::Load | Self::PartialLoad | Self::Sync => source.find_row_id_column().is_some(),
            Self::Delta => source.find_referenced_row_id_column().is_some(),
            Self::Merge => false,
        }
    }

    /// Gives `target`, as the catalog describes it, a column for the row ids that the bundle's `source` carries.
    /// SQL can write that column like any other, although no definition declares it.
    pub fn expose_row_id(self, source: &Table, target: &mut Table) {
        if !self.writes_column(source) || target.find_row_id_column().is_some() {
            return;
        }
        let Some(column) = target.build_row_id_column() else { return };
        // A row that is changed in place can collide with another's row id.
        if matches!(self, Self::Sync | Self::Delta) {
            target.indexes.push(Index::from_columns(&column.name, IndexKind::UniqueConstraint, &[&column.name]));
        }
        target.columns.push(Column { generated: None, ..column });
    }

    /// Why the target's row ids may differ from those of the bundle's `source`, if they may.
    pub fn explain_loss(self, source: &Table, target_has_row_id: bool) -> Option<&'static str> {
        let has_column = source.find_row_id_column().is_some();
        let is_sequential = source.has_row_id_usage(RowIdUsage::Sequential);
        if !target_has_row_id {
            return has_column.then_some("the target's table has no implicit row id");
        }
        match self {
            _ if !source.has_implicit_row_id() || self.writes_column(source) => None,
            Self::Load if is_sequential => None,
            Self::Merge => Some("the rows are added to existing rows, and get new row ids"),
            Self::Delta => Some("the rows that this delta inserts get new row ids"),
            Self::Sync if is_sequential => Some("inserted rows get new row ids; --mode replace restores them"),
            Self::PartialLoad if is_sequential => Some("each omitted row lowers the row ids of the rows after it"),
            _ => Some("the bundle does not contain the row ids, as for any table with masks"),
        }
    }
}

impl Column {
    pub fn is_row_id(&self) -> bool {
        self.native.contains_key(ROW_ID)
    }
}

impl Table {
    pub fn set_row_id_name(&mut self, name: &str) {
        self.native.insert(ROW_ID.to_owned(), name.to_owned());
    }

    pub fn has_implicit_row_id(&self) -> bool {
        self.native.contains_key(ROW_ID)
    }

    pub fn set_row_id_usage(&mut self, usage: Option<RowIdUsage>) {
        match usage {
            Some(usage) => self.native.insert(ROW_ID_USAGE.to_owned(), usage.as_str().to_owned()),
            None => self.native.remove(ROW_ID_USAGE),
        };
    }

    pub fn has_row_id_usage(&self, usage: RowIdUsage) -> bool {
        self.native.get(ROW_ID_USAGE).is_some_and(|stored| stored == usage.as_str())
    }

    pub fn find_row_id_column(&self) -> Option<usize> {
        self.columns.iter().position(Column::is_row_id)
    }

    /// The row id column, if deltas track it too.
    pub fn find_referenced_row_id_column(&self) -> Option<usize> {
        if self.has_row_id_usage(RowIdUsage::Referenced) { self.find_row_id_column() } else { None }
    }

    /// Records in this exported definition how the bundle keeps the row ids of `source`, and returns the
    /// column that it appended for them, if any. `is_plain_read` means that all rows are read, in the table's order.
    pub fn add_exported_row_ids(&mut self, source: &Self, is_plain_read: bool, is_masked: bool) -> Option<Column> {
        let column = source.build_row_id_column()?;
        self.set_row_id_name(&column.name);
        if is_plain_read && source.has_row_id_usage(RowIdUsage::Sequential) {
            self.set_row_id_usage(Some(RowIdUsage::Sequential));
            return None;
        }
        // No mask covers a row id, which an application may have set to a sensitive number.
        if is_masked || self.columns.iter().any(|other| other.name.eq_ignore_ascii_case(&column.name)) {
            self.set_row_id_usage(None);
            return None;
        }
        self.set_row_id_usage(source.has_row_id_usage(RowIdUsage::Referenced).then_some(RowIdUsage::Referenced));
        self.columns.push(column.clone());
        Some(column)
    }

    /// Like a row version, the column is exported but not hashed, and a target without a match ignores it.
    fn build_row_id_column(&self) -> Option<Column> {
        Some(Column {
            name: self.native.get(ROW_ID)?.clone(),
            logical_type: LogicalType::INT64,
            native_type: "INTEGER".to_owned(),
            generated: Some(Generated::RowVersion),
            native: EngineProperties::from([(ROW_ID.to_owned(), String::new())]),
            ..Column::default()
        })
    }
}

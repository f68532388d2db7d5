//! A table with its keys, indexes and checks.

use serde::{Deserialize, Serialize};

use super::{Column, EngineProperties, QualifiedName, is_default};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Table {
    #[serde(flatten)]
    pub name: QualifiedName,
    pub columns: Vec<Column>,
    /// Includes the primary key and unique constraints.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub indexes: Vec<Index>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub foreign_keys: Vec<ForeignKey>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckConstraint>,
    #[serde(skip_serializing_if = "is_default")]
    pub native: EngineProperties,
    /// The server's estimates, for ordering and splitting work.
    #[serde(skip)]
    pub estimated_row_count: u64,
    #[serde(skip)]
    pub estimated_bytes: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Index {
    pub name: String,
    pub kind: IndexKind,
    #[serde(rename = "parts")]
    pub key_columns: Vec<IndexKeyColumn>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub include: Vec<String>,
    /// A predicate in the engine's SQL, for a partial index.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    /// Uniqueness treats NULLs as equal (`NULLS NOT DISTINCT`).
    #[serde(skip_serializing_if = "is_default")]
    pub nulls_equal: bool,
    /// Not an ordinary B-tree, so another engine has no equivalent.
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "special")]
    pub is_non_btree: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub disabled: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub native: EngineProperties,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IndexKind {
    Primary,
    UniqueConstraint,
    Unique,
    #[default]
    #[serde(rename = "plain")]
    NonUnique,
}

/// A column or, with `expression` set, the engine's SQL.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct IndexKeyColumn {
    pub column: String,
    #[serde(skip_serializing_if = "is_default")]
    pub expression: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub descending: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ForeignKey {
    pub name: String,
    pub columns: Vec<String>,
    pub parent: QualifiedName,
    pub parent_columns: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub on_delete: ReferentialAction,
    #[serde(skip_serializing_if = "is_default")]
    pub on_update: ReferentialAction,
    #[serde(skip_serializing_if = "is_default")]
    pub deferrable: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub initially_deferred: bool,
    /// A key that is only partly NULL is a violation.
    #[serde(skip_serializing_if = "is_default")]
    pub match_full: bool,
    /// Existing rows are not known to satisfy it.
    #[serde(skip_serializing_if = "is_default")]
    pub unvalidated: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub disabled: bool,
    /// A predicate in the engine's SQL, if the key applies to only some rows, such as one partition's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub filter: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub native: EngineProperties,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReferentialAction {
    #[default]
    NoAction,
    Restrict,
    Cascade,
    SetNull,
    SetDefault,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckConstraint {
    pub name: String,
    /// A predicate in the engine's SQL.
    pub expression: String,
    #[serde(skip_serializing_if = "is_default")]
    pub unvalidated: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub disabled: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub native: EngineProperties,
}

impl ForeignKey {
    /// Key in `native`: column equality does not determine a match, so only the server can validate the foreign key.
    pub const SERVER_VALIDATED: &str = "server_validated";
}

impl CheckConstraint {
    /// Key in `native`: the check is derived from the table's partition bounds, and is not a database object.
    pub const PARTITION_BOUND: &str = "implied";
    /// Key in `native`: the constraint is unvalidated, and a rebuild drops it so that violating rows can be loaded.
    pub const DROPPED_FOR_LOAD: &str = "lifted";
}

impl Table {
    /// Key in `native`: the original `CREATE TABLE` statement, valid only if no part of the table is omitted.
    pub const CREATE_STATEMENT: &str = "sql";
    /// Key in `native`: a digest of the table's constraints that are not listed here, such as those of its partitions.
    pub const UNLISTED_CONSTRAINTS: &str = "unlisted_constraints";

    pub fn find_column_index(&self, column: &str) -> Option<usize> {
        self.columns.iter().position(|c| c.name == column)
    }

    pub fn find_column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|c| c.name == name)
    }

    pub fn find_primary_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| index.kind == IndexKind::Primary)
    }

    /// The columns that identify a row: the primary key, else the shortest unique key without NULLs.
    pub fn find_row_key(&self) -> Vec<String> {
        let is_not_null = |name: &&str| self.find_column(name).is_some_and(|c| !c.nullable);
        self.indexes
            .iter()
            .filter_map(|index| Some((index.kind != IndexKind::Primary, index.get_unique_columns()?)))
            .filter(|(is_secondary, columns)| !is_secondary || columns.iter().all(is_not_null))
            .min_by_key(|(is_secondary, columns)| (*is_secondary, columns.len()))
            .map_or_default(|(_, columns)| columns.into_iter().map(str::to_owned).collect())
    }
}

impl Index {
    pub fn from_columns(name: impl Into<String>, kind: IndexKind, columns: &[impl AsRef<str>]) -> Self {
        let build_key_column = |column: &str| IndexKeyColumn { column: column.to_owned(), ..IndexKeyColumn::default() };
        Self {
            name: name.into(),
            kind,
            key_columns: columns.iter().map(|c| build_key_column(c.as_ref())).collect(),
            ..Self::default()
        }
    }

    pub fn is_unique(&self) -> bool {
        self.kind != IndexKind::NonUnique
    }

    pub fn is_constraint(&self) -> bool {
        matches!(self.kind, IndexKind::Primary | IndexKind::UniqueConstraint)
    }

    /// The key column names; `None` if the index has an expression key.
    pub fn get_column_names(&self) -> Option<Vec<&str>> {
        self.key_columns.iter().map(|part| (!part.expression).then_some(part.column.as_str())).collect()
    }

    /// The key column names, if the index enforces their uniqueness over the whole table.
    pub fn get_unique_columns(&self) -> Option<Vec<&str>> {
        if self.is_unique() && self.filter.is_none() && !self.disabled { self.get_column_names() } else { None }
    }
}

impl ReferentialAction {
    pub fn as_sql(self) -> &'static str {
        match self {
            Self::NoAction => "NO ACTION",
            Self::Restrict => "RESTRICT",
            Self::Cascade => "CASCADE",
            Self::SetNull => "SET NULL",
            Self::SetDefault => "SET DEFAULT",
        }
    }

    /// Accepts both `SET NULL` and `SET_NULL`.
    pub fn from_sql(keywords: &str) -> Self {
        let keywords = keywords.replace('_', " ");
        [Self::Restrict, Self::Cascade, Self::SetNull, Self::SetDefault]
            .into_iter()
            .find(|action| action.as_sql().eq_ignore_ascii_case(&keywords))
            .unwrap_or_default()
    }
}

//! One column of a table.

mod value_constraints;

use serde::{Deserialize, Serialize};
pub use value_constraints::{AffinityFallback, CastError, Charset, TimeResolution, ValueCheck, ValueConstraints};

use super::{EngineProperties, LogicalType, QualifiedName, SequenceState, is_default};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Column {
    pub name: String,
    #[serde(rename = "type")]
    pub logical_type: LogicalType,
    /// The type in the engine's `CREATE TABLE` syntax.
    pub native_type: String,
    pub nullable: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collation: Option<QualifiedName>,
    /// An expression in the engine's SQL.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generated: Option<Generated>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Identity>,
    /// The engine's convention is that times without a zone are in UTC.
    #[serde(skip_serializing_if = "is_default")]
    pub assumed_utc: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub native: EngineProperties,
    /// Known only for a live database's columns.
    #[serde(skip)]
    pub value_constraints: ValueConstraints,
}

/// A value that the server computes. It is exported, but neither hashed nor loaded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Generated {
    Stored(String),
    Virtual(String),
    RowVersion,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub kind: IdentityKind,
    #[serde(rename = "counter")]
    pub sequence_state: SequenceState,
    /// The sequence behind the column, where it has a name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sequence: Option<QualifiedName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum IdentityKind {
    Always,
    ByDefault,
    /// The column's default calls one of the catalog's sequences.
    Sequence,
}

impl Column {
    /// A nullable column with no default, identity or collation.
    pub fn new(name: impl Into<String>, logical_type: LogicalType) -> Self {
        Self { name: name.into(), logical_type, nullable: true, ..Self::default() }
    }

    pub fn is_loadable(&self) -> bool {
        self.generated.is_none()
    }

    /// The type to name in a message.
    pub fn format_type_name(&self) -> String {
        if self.native_type.is_empty() { self.logical_type.to_string() } else { self.native_type.clone() }
    }
}

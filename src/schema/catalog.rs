//! The schemas, tables, sequences and types of a database.

use serde::{Deserialize, Serialize};

use super::{CheckConstraint, EngineProperties, QualifiedName, Sequence, Table, is_default};

#[derive(Clone, Debug, Default)]
pub struct Catalog {
    /// The schema of unqualified names. `None` for an engine without schemas.
    pub default_schema: Option<String>,
    pub schemas: Vec<String>,
    pub tables: Vec<Table>,
    pub sequences: Vec<Sequence>,
    /// In an order in which they can be created.
    pub types: Vec<UserType>,
    pub unexported_objects: Vec<SchemaObjectRef>,
    /// Engine-specific server properties, such as the version or character set.
    pub native: EngineProperties,
}

/// A user-defined type, such as an enum, a domain or an alias.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UserType {
    pub name: QualifiedName,
    /// The engine's name for the category of type.
    pub kind: String,
    /// The underlying native type.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub base: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<String>,
    /// Name and native type of each member of a composite.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<(String, String)>,
    #[serde(skip_serializing_if = "is_default")]
    pub not_null: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<CheckConstraint>,
    /// The tables that need it, directly or through other types.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub used_by: Vec<QualifiedName>,
    #[serde(skip_serializing_if = "is_default")]
    pub native: EngineProperties,
}

/// A view, routine or trigger. A bundle lists its name but does not contain its definition.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SchemaObjectRef {
    pub kind: String,
    pub name: String,
}

impl Catalog {
    pub fn find_table(&self, name: &QualifiedName) -> Option<&Table> {
        self.tables.iter().find(|table| table.name == *name)
    }
}

//! The engine-independent schema model that every engine maps to and from.

mod catalog;
mod column;
pub mod graph;
mod logical_type;
mod origin;
mod qualified_name;
mod row_id;
mod selection;
mod sequence;
mod table;

pub use catalog::{Catalog, SchemaObjectRef, UserType};
pub use column::{
    AffinityFallback, CastError, Charset, Column, Generated, Identity, IdentityKind, TimeResolution, ValueCheck,
    ValueConstraints,
};
pub use graph::{ForeignKeyEdge, ForeignKeyGraph};
pub use logical_type::{LengthUnit, LogicalType};
pub use origin::{Consistency, Origin};
pub use qualified_name::{QualifiedName, is_reserved_name};
pub use row_id::{RowIdUsage, RowIdWrite};
pub use selection::{NamePattern, TablePatterns, TableSelection, format_suggestion};
pub use sequence::{Sequence, SequenceState};
pub use table::{CheckConstraint, ForeignKey, Index, IndexKeyColumn, IndexKind, ReferentialAction, Table};

/// Properties that only the engine that wrote them interprets. Values may come from an untrusted bundle, so an
/// engine quotes or validates each one before using it in SQL.
pub type EngineProperties = std::collections::BTreeMap<String, String>;

/// For `skip_serializing_if`: manifests omit default values.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// For `deserialize_with`: the job file accepts a string in place of a one-element list.
pub fn deserialize_string_or_list<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<String>, D::Error> {
    match serde::Deserialize::deserialize(deserializer)? {
        toml::Value::String(text) => Ok(vec![text]),
        list => list.try_into().map_err(serde::de::Error::custom),
    }
}

//! Sequences, and the counters of identity columns.

use serde::{Deserialize, Serialize};

use super::{EngineProperties, QualifiedName, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sequence {
    pub name: QualifiedName,
    pub native_type: String,
    #[serde(rename = "counter")]
    pub state: SequenceState,
    /// The tables whose columns use the sequence.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub used_by: Vec<QualifiedName>,
    #[serde(skip_serializing_if = "is_default")]
    pub native: EngineProperties,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct SequenceState {
    /// The value that the next row gets; `None` if this role may not read it.
    #[serde(with = "digits::optional")]
    pub next: Option<i128>,
    #[serde(with = "digits")]
    pub start: i128,
    pub increment: i64,
    #[serde(with = "digits::optional", skip_serializing_if = "Option::is_none")]
    pub min: Option<i128>,
    #[serde(with = "digits::optional", skip_serializing_if = "Option::is_none")]
    pub max: Option<i128>,
    #[serde(skip_serializing_if = "is_default")]
    pub cycle: bool,
}

impl Default for SequenceState {
    fn default() -> Self {
        Self { next: Some(1), start: 1, increment: 1, min: None, max: None, cycle: false }
    }
}

/// Serializes sequence values as JSON strings, because many JSON parsers round large numbers.
mod digits {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub fn serialize<S: Serializer>(value: &i128, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(value)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<i128, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(D::Error::custom)
    }

    pub mod optional {
        use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

        pub fn serialize<S: Serializer>(value: &Option<i128>, serializer: S) -> Result<S::Ok, S::Error> {
            value.map(|n| n.to_string()).serialize(serializer)
        }

        pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<i128>, D::Error> {
            Option::<String>::deserialize(deserializer)?.map(|n| n.parse().map_err(D::Error::custom)).transpose()
        }
    }
}

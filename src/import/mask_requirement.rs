//! The option `require_masked`.

use serde::{Deserialize, Serialize};

/// `true` requires a mask in at least one imported table. A list names the columns that need one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "SerializedMaskRequirement", into = "SerializedMaskRequirement")]
pub struct MaskRequirement {
    pub(crate) needs_any_mask: bool,
    pub(crate) columns: Vec<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "expected true, false or a list of \"table.column\"")]
enum SerializedMaskRequirement {
    Enabled(bool),
    Columns(Vec<String>),
}

impl From<SerializedMaskRequirement> for MaskRequirement {
    fn from(serialized: SerializedMaskRequirement) -> Self {
        match serialized {
            SerializedMaskRequirement::Enabled(needs_any_mask) => Self { needs_any_mask, columns: Vec::new() },
            SerializedMaskRequirement::Columns(columns) => Self { needs_any_mask: columns.is_empty(), columns },
        }
    }
}

impl From<MaskRequirement> for SerializedMaskRequirement {
    fn from(requirement: MaskRequirement) -> Self {
        if requirement.columns.is_empty() {
            Self::Enabled(requirement.needs_any_mask)
        } else {
            Self::Columns(requirement.columns)
        }
    }
}

impl MaskRequirement {
    pub(crate) fn is_enabled(&self) -> bool {
        *self != Self::default()
    }

    /// Adds `other`, so that neither weakens the other.
    pub(crate) fn merge(&mut self, other: &Self) {
        self.needs_any_mask |= other.needs_any_mask;
        self.columns.extend(other.columns.iter().cloned());
        self.columns.sort();
        self.columns.dedup();
    }
}

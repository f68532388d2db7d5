//! The names of the metadata columns that a part stores in addition to the table's columns.

use std::collections::{BTreeMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::{
    batch::PhysicalType,
    schema::{Column, is_default},
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct MetadataColumns {
    pub hash: String,
    /// Stores, as JSON, a row's overflow values: those that their columns' Arrow types cannot represent.
    #[serde(rename = "exact")]
    pub overflow: String,
    /// Maps a column to the auxiliary column with its sub-microsecond digits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub nanos: BTreeMap<String, String>,
    /// Maps a column to the auxiliary column with its UTC offsets.
    #[serde(default, skip_serializing_if = "is_default")]
    pub offsets: BTreeMap<String, String>,
}

impl MetadataColumns {
    pub(crate) fn iter_names(&self) -> impl Iterator<Item = &String> {
        [&self.hash, &self.overflow].into_iter().chain(self.nanos.values()).chain(self.offsets.values())
    }

    /// Prefixes each name with underscores until it is unique, ignoring case.
    pub fn from_columns(columns: &[Column]) -> Self {
        let mut used_names: HashSet<_> = columns.iter().map(|column| column.name.to_lowercase()).collect();
        let mut allocate_name = |mut name: String| {
            while !used_names.insert(name.to_lowercase()) {
                name.insert(0, '_');
            }
            name
        };
        let hash = allocate_name("_row_hash".into());
        let overflow = allocate_name("_exact".into());
        let mut name_auxiliary_columns = |is_required: fn(PhysicalType) -> bool, suffix: &str| {
            let matching_columns =
                columns.iter().filter(|column| is_required(PhysicalType::from_logical_type(column.logical_type)));
            matching_columns
                .map(|column| (column.name.clone(), allocate_name(format!("_{}_{suffix}", column.name))))
                .collect()
        };
        Self {
            hash,
            overflow,
            nanos: name_auxiliary_columns(PhysicalType::has_nanos, "nanos"),
            offsets: name_auxiliary_columns(PhysicalType::has_offsets, "offset"),
        }
    }
}

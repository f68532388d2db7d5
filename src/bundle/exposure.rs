//! Decides whether the bundle that `--overwrite` replaces may expose data that the new one masks, omits or encrypts.

use std::collections::HashMap;

use super::{BundleTable, Manifest, envelope::ManifestEnvelope};
use crate::schema::QualifiedName;

/// The masks whose strength depends on settings that a manifest does not record.
const CONFIGURABLE_MASKS: [&str; 2] = ["sql", "date_shift"];

/// The restrictions of an export that its manifest does not record.
#[derive(Clone, Copy, Debug, Default)]
pub struct Restrictions {
    /// The export omits tables or columns.
    pub omits_data: bool,
    /// The export masks or skips columns, and also has columns that a query, a view or `add_columns` computes.
    pub has_unrecorded_sql: bool,
}

/// The data that a bundle's files expose, as far as can be determined without a key.
pub enum Exposure {
    Encrypted { has_passphrase: bool },
    Plaintext { origin: String, tables: Vec<TableExposure> },
}

pub struct TableExposure {
    name: QualifiedName,
    filter: Option<String>,
    /// Each column's name and mask label.
    columns: Vec<(String, Option<String>)>,
}

impl Exposure {
    /// `manifest` is `None` for an encrypted bundle.
    pub fn new(envelope: &ManifestEnvelope, manifest: Option<Manifest>) -> Self {
        let Some(manifest) = manifest else {
            return Self::Encrypted { has_passphrase: has_passphrase(envelope) };
        };
        let summarize = |mut entry: BundleTable| {
            let columns = entry
                .table
                .columns
                .iter()
                .filter(|column| !column.is_row_id())
                .map(|column| (column.name.clone(), entry.masks.remove(&column.name)));
            TableExposure { columns: columns.collect(), name: entry.table.name, filter: entry.filter }
        };
        let mut tables: Vec<_> = manifest.tables.into_iter().map(summarize).collect();
        tables.shrink_to_fit();
        Self::Plaintext { origin: manifest.origin.fingerprint, tables }
    }

    /// Returns the reason to delete these files when `manifest` is published, or `None` if they expose no more than it.
    pub fn find_excess_exposure(
        &self,
        envelope: &ManifestEnvelope,
        manifest: &Manifest,
        restrictions: Restrictions,
    ) -> Option<String> {
        let is_encrypted = envelope.encrypted.is_some();
        match self {
            Self::Plaintext { .. } if is_encrypted => Some("the previous bundle was not encrypted".to_owned()),
            Self::Plaintext { origin, .. } if *origin != manifest.origin.fingerprint => {
                Some("the previous bundle came from another database".to_owned())
            }
            Self::Plaintext { tables, .. } => {
                let entries: HashMap<_, _> = manifest.tables.iter().map(|entry| (&entry.table.name, entry)).collect();
                let excess =
                    tables.iter().find_map(|table| table.find_excess_exposure(entries.get(&table.name).copied()));
                if excess.is_none() && restrictions.has_unrecorded_sql {
                    return Some(
                        "the previous bundle's queries, views or added columns may have revealed more".to_owned(),
                    );
                }
                excess
            }
            Self::Encrypted { has_passphrase: had_passphrase }
                if is_encrypted && *had_passphrase != has_passphrase(envelope) =>
            {
                Some("the previous bundle was encrypted to other keys".to_owned())
            }
            Self::Encrypted { .. } => {
                let is_restricted = |entry: &BundleTable| entry.filter.is_some() || !entry.masks.is_empty();
                (restrictions.omits_data || manifest.tables.iter().any(is_restricted))
                    .then(|| "the previous bundle is encrypted, so its masks and filters cannot be compared".to_owned())
            }
        }
    }
}

fn has_passphrase(envelope: &ManifestEnvelope) -> bool {
    envelope.encrypted.as_ref().is_some_and(|encrypted| encrypted.key.is_some())
}

impl TableExposure {
    fn find_excess_exposure(&self, entry: Option<&BundleTable>) -> Option<String> {
        let table = &self.name;
        let Some(entry) = entry else { return Some(format!("the new bundle has no table {table}")) };
        // Two filters whose literals were redacted may differ.
        if entry.filter.as_ref().is_some_and(|filter| filter.contains('?') || self.filter.as_ref() != Some(filter)) {
            return Some(format!("the previous bundle's table {table} may have been less filtered"));
        }
        self.columns.iter().find_map(|(column, old_mask)| {
            if entry.table.find_column(column).is_none() {
                return Some(format!("the new bundle has no column {table}.{column}"));
            }
            let mask = entry.masks.get(column)?;
            let is_same = old_mask.as_ref() == Some(mask) && !CONFIGURABLE_MASKS.contains(&mask.as_str());
            (!is_same).then(|| format!("the previous bundle's column {table}.{column} may have been less masked"))
        })
    }
}

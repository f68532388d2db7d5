//! Detects schema drift: tables, columns and sequences that are not in the job file's baseline.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{ExportOptions, TableReader};
use crate::{
    error::bail,
    runtime::Progress,
    schema::{Sequence, Table},
};

const MAX_LISTED_OBJECTS: usize = 20;

/// The action for a table, column or sequence that is not in the schema baseline.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum OnNew {
    /// Fail before any row is read
    Stop,
    /// Export it, and print a warning
    Warn,
    /// Export it
    Include,
}

/// The schema baseline, `[export.seen]`, which `ibb init` writes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SchemaBaseline {
    /// The column names of each table.
    pub tables: BTreeMap<String, Vec<String>>,
    /// The names of the sequences.
    pub sequences: Vec<String>,
}

impl SchemaBaseline {
    pub(crate) fn from_tables<'a>(tables: impl IntoIterator<Item = &'a Table>, sequences: &[Sequence]) -> Self {
        let mut baseline =
            Self { sequences: sequences.iter().map(|sequence| sequence.name.to_string()).collect(), ..Self::default() };
        for table in tables {
            let listed = baseline.tables.entry(table.name.to_string()).or_default();
            let unlisted = table.columns.iter().map(|column| &column.name).filter(|name| !listed.contains(name));
            listed.extend(unlisted.cloned().collect::<Vec<_>>());
        }
        baseline
    }

    /// The objects that are in `self` but not in `other`, one line each.
    pub(crate) fn list_difference(&self, other: &Self) -> Vec<String> {
        let mut new_objects = Vec::new();
        for (table, columns) in &self.tables {
            match other.tables.get(table) {
                None => new_objects.push(format!("table {table}")),
                Some(baseline_columns) => new_objects.extend(
                    columns
                        .iter()
                        .filter(|name| !baseline_columns.contains(name))
                        .map(|name| format!("column {table}.{name}")),
                ),
            }
        }
        let sequences = self.sequences.iter().filter(|name| !other.sequences.contains(name));
        new_objects.extend(sequences.map(|name| format!("sequence {name}")));
        new_objects
    }
}

/// Applies `on_new` to the exported objects that are not in the baseline.
pub fn check_drift(
    tables: &[TableReader],
    sequences: &[Sequence],
    options: &ExportOptions,
    progress: &dyn Progress,
) -> Result<()> {
    let on_new = options.read_options.on_new.unwrap_or(if options.has_masks() { OnNew::Stop } else { OnNew::Include });
    if on_new == OnNew::Include {
        return Ok(());
    }
    let mut new_objects = SchemaBaseline::from_tables(tables.iter().map(TableReader::get_source_table), sequences)
        .list_difference(&options.baseline);
    if new_objects.len() > MAX_LISTED_OBJECTS {
        let omitted_line = format!("and {} more", new_objects.len() - MAX_LISTED_OBJECTS);
        new_objects.splice(MAX_LISTED_OBJECTS.., [omitted_line]);
    }
    let message = format!("these objects are not in the job file's [export.seen]:\n  {}", new_objects.join("\n  "));
    match on_new {
        OnNew::Stop if !new_objects.is_empty() => {
            bail!(
                SchemaDrift,
                "{message}";
                hint = "give each column with personal data a mask or \"keep\", then run ibb init SOURCE \
                        --update (or set on_new)"
            )
        }
        OnNew::Warn if !new_objects.is_empty() => progress.report_note(&message),
        _ => {}
    }
    Ok(())
}

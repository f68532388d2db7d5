//! The hash by which the journal identifies a job, so that `--resume` continues only the same import.
//!
//! Journals outlive releases, so the hashed JSON is a stored format. A new option that determines which rows go to
//! which tables is added to it only when set: as a key of a table's rules, or as `{"name": value}` after the inputs.

use serde_json::{Map, Value, json};

use super::{ImportMode, ImportOptions};
use crate::mapping::TableRules;

const HASH_LENGTH: usize = 32;

pub fn compute_job_hash(bundle_id: &str, options: &ImportOptions) -> String {
    let settings = &options.settings;
    let selection = &options.table_selection;
    let rules: Map<_, _> = settings.tables.0.iter().map(|(name, rules)| (name.clone(), encode_rules(rules))).collect();
    let mut inputs = json!([
        bundle_id,
        encode_mode(settings.mode()),
        // Groups have been expanded into `table`.
        { "table": selection.table, "exclude": selection.exclude, "group": [] },
        settings.into_schema,
        rules,
        settings.skip_loaded,
    ]);
    // The hash must not depend on serde_json's `preserve_order` feature, which any dependency can enable.
    inputs.sort_all_objects();
    blake3::hash(inputs.to_string().as_bytes()).to_hex()[..HASH_LENGTH].to_owned()
}

fn encode_mode(mode: ImportMode) -> &'static str {
    match mode {
        ImportMode::Insert => "insert",
        ImportMode::Replace => "replace",
        ImportMode::Append => "append",
        ImportMode::Sync => "sync",
        ImportMode::History => "history",
    }
}

/// The pattern is exhaustive, so that a new rule cannot be left out by accident.
fn encode_rules(TableRules { into, columns, skip_columns, coerce, filter, key }: &TableRules) -> Value {
    json!({
        "into": into,
        "columns": columns,
        "skip_columns": skip_columns,
        "coerce": coerce,
        "where": filter,
        "key": key,
    })
}

/// The expected hashes are from the journals of an earlier release, and must never change.
#[cfg(test)]
mod tests {
    use super::*;

    const BUNDLE_ID: &str = "3c75266d-812e-4298-9bbc-d90b23181293";

    #[test]
    fn the_hash_of_default_options_is_stable() {
        assert_eq!(compute_job_hash(BUNDLE_ID, &ImportOptions::default()), "651af7728ccab6c18499d53365514ae2");
    }

    #[test]
    fn the_hash_of_every_input_is_stable() {
        let mut options = ImportOptions::default();
        options.table_selection.table = vec!["o*".into()];
        options.table_selection.exclude = vec!["other".into()];
        options.settings.mode = Some(ImportMode::Replace);
        options.settings.into_schema = vec!["main".into()];
        options.settings.skip_loaded = true;
        let rules = TableRules {
            into: Some("sales".into()),
            columns: [("note".into(), "remark".into())].into(),
            skip_columns: vec!["secret".into()],
            coerce: [("total".into(), "round".into())].into(),
            filter: Some("id > 0".into()),
            key: vec!["id".into()],
        };
        options.settings.tables.0 = [("orders".into(), rules), ("other".into(), TableRules::default())].into();
        assert_eq!(compute_job_hash(BUNDLE_ID, &options), "ede558c395a4164ec772a789c4ec28bc");
    }
}

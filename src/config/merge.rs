//! Merges layers of options, each a TOML table, and builds errors that name the invalid key.

use anyhow::{Error, Result};
use serde::{Serialize, de::DeserializeOwned};
use toml::{Table, Value};

use crate::{
    error::{ensure, error},
    schema::format_suggestion,
};

/// These lists are concatenated, so that no layer can undo another layer's exclusion.
const ADDITIVE_KEYS: [&str; 2] = ["exclude", "ignore_column"];
/// Both keys select tables, so a layer with either replaces both.
const SELECTION_KEYS: [&str; 2] = ["table", "group"];

/// Serializes to JSON because, unlike TOML, it keeps the fields that are not set.
fn serialize_fields(options: &impl Serialize) -> Result<serde_json::Map<String, serde_json::Value>> {
    Ok(serde_json::from_value(serde_json::to_value(options)?)?)
}

pub fn list_keys(options: &impl Serialize) -> Result<Vec<String>> {
    Ok(serialize_fields(options)?.into_iter().map(|(key, _)| key).collect())
}

/// The flags whose values differ from the defaults.
pub fn get_explicit_flags<T: Serialize + Default>(flags: &T) -> Result<Table> {
    let defaults = Table::try_from(T::default())?;
    Ok(Table::try_from(flags)?.into_iter().filter(|(key, value)| defaults.get(key) != Some(value)).collect())
}

pub fn overrides_key(upper: &Table, key: &str) -> bool {
    match key {
        _ if ADDITIVE_KEYS.contains(&key) => false,
        _ if SELECTION_KEYS.contains(&key) => SELECTION_KEYS.iter().any(|&key| upper.contains_key(key)),
        _ => upper.get(key).is_some_and(|value| !value.is_table()),
    }
}

/// Tables are merged key by key. Anything else in `upper` replaces what `lower` has.
pub fn merge_layers(lower: &mut Table, upper: Table) {
    lower.retain(|key, _| !overrides_key(&upper, key));
    for (key, upper_value) in upper {
        match lower.get_mut(&key) {
            Some(lower_value) if ADDITIVE_KEYS.contains(&key.as_str()) => {
                *lower_value = [to_list(lower_value.clone()), to_list(upper_value)].concat().into()
            }
            _ => merge_value(lower, key, upper_value),
        }
    }
}

fn merge_value(table: &mut Table, key: String, value: Value) {
    match (table.get_mut(&key), value) {
        (Some(Value::Table(lower_value)), Value::Table(upper_value)) => {
            upper_value.into_iter().for_each(|(key, value)| merge_value(lower_value, key, value))
        }
        (_, value) => drop(table.insert(key, value)),
    }
}

/// Treats a scalar as a list of one item.
pub fn to_list(value: Value) -> Vec<Value> {
    if let Value::Array(items) = value { items } else { vec![value] }
}

pub fn parse_options<T: Serialize + DeserializeOwned + Default>(mut options: Table) -> Result<T> {
    let known_fields = serialize_fields(&T::default())?;
    for (key, value) in &mut options {
        ensure!(
            known_fields.contains_key(key),
            InvalidJobFile,
            "`{key}` is not a key here{}",
            format_suggestion(key, known_fields.keys())
        );
        if known_fields[key].is_array() {
            *value = to_list(value.clone()).into();
        }
    }
    options.clone().try_into().map_err(|error| {
        // Serde loses the path in a flattened struct, so each key is parsed separately to find the invalid one.
        let find_key_error = |(key, value): (String, Value)| {
            let error = Table::from_iter([(key.clone(), value)]).try_into::<T>().err()?;
            Some(convert_toml_error(&error, &key))
        };
        options.into_iter().find_map(find_key_error).unwrap_or_else(|| convert_toml_error(&error, ""))
    })
}

/// Serde's message with the key's path, and with a suggestion where it lists what it expected.
pub fn convert_toml_error(error: &toml::de::Error, key: &str) -> Error {
    let message = error.message();
    let full_message = error.to_string();
    // A misplaced string may be a connection string with a password, so it is not quoted.
    let message =
        &match message.strip_prefix("invalid type: string ").and_then(|suffix| suffix.rsplit_once(", expected")) {
            Some((_, expected)) => format!("invalid type: text, expected{expected}"),
            None => message.to_owned(),
        };
    let path = full_message.rsplit_once("\nin `").map_or(key, |(_, path)| path.trim_end().trim_end_matches('`'));
    let mut quoted = message.split('`').skip(1).step_by(2);
    let unknown_name = if message.starts_with("unknown ") { quoted.next() } else { None };
    let hint = unknown_name.map_or_default(|name| format_suggestion(name, quoted));
    error!(
        InvalidJobFile,
        "`{path}`: {}{hint}",
        message.replace("unknown field", "unknown key").replace("unknown variant", "unknown value")
    )
}

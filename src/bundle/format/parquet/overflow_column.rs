//! The column of overflow values. A row that has any stores `{"column": {"class": "text form"}}`.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use arrow_array::StringArray;

use crate::{
    batch::Batch,
    error::{Classify, ErrorKind},
    value::OwnedValue,
};

pub fn encode(batch: &Batch, names: &[String]) -> Result<StringArray> {
    let mut rows: BTreeMap<usize, BTreeMap<&str, BTreeMap<&str, String>>> = BTreeMap::new();
    for (column_array, name) in batch.columns.iter().zip(names) {
        for (row_index, value) in column_array.overflow_values() {
            rows.entry(*row_index)
                .or_default()
                .insert(name, [(value.get().get_class(), value.get().to_string())].into());
        }
    }
    if rows.is_empty() {
        return Ok(StringArray::new_null(batch.row_count));
    }
    Ok((0..batch.row_count)
        .map(|row_index| rows.get(&row_index).map(serde_json::to_string).transpose())
        .collect::<Result<_, _>>()?)
}

/// Returns the overflow values by column name, each with its row index.
pub fn decode(column: &StringArray) -> Result<HashMap<String, Vec<(usize, OwnedValue)>>> {
    let mut overflow_values: HashMap<_, Vec<_>> = HashMap::new();
    for (row_index, json) in column.iter().enumerate().filter_map(|(row_index, json)| Some((row_index, json?))) {
        for (name, value) in serde_json::from_str::<BTreeMap<String, BTreeMap<String, String>>>(json)? {
            let (class, text) =
                value.first_key_value().context_as(ErrorKind::InvalidBundle, "an overflow entry has no value")?;
            overflow_values.entry(name).or_default().push((row_index, OwnedValue::parse(class, text)?));
        }
    }
    Ok(overflow_values)
}

//! Matches identifiers across naming conventions, and converts their case and length for another engine.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;

use crate::{
    engine::{Capabilities, IdentifierCase},
    error::bail,
    schema::{LengthUnit, QualifiedName},
};

/// In order of match rank: exact, case-insensitive, and also ignoring word separators.
const NORMALIZERS: [fn(&str) -> String; 3] = [str::to_owned, str::to_lowercase, remove_word_separators];

/// Also converts to lower case. A separator at either end, or between two digits, is significant and is kept.
fn remove_word_separators(name: &str) -> String {
    let characters: Vec<_> = name.to_lowercase().chars().collect();
    let is_separator = |index: usize| match characters[index.saturating_sub(1)..] {
        [before, '_' | ' ', after, ..] if index > 0 => {
            before.is_alphanumeric() && after.is_alphanumeric() && !(before.is_numeric() && after.is_numeric())
        }
        _ => false,
    };
    (0..characters.len()).filter(|&index| !is_separator(index)).map(|index| characters[index]).collect()
}

/// Maps identifiers to their positions, under each normalization.
#[derive(Default)]
pub struct IdentifierIndex<'a> {
    by_normalized_name: [HashMap<String, Vec<(usize, &'a str)>>; 3],
}

impl<'a> IdentifierIndex<'a> {
    pub fn from_names(names: impl IntoIterator<Item = &'a str>) -> Self {
        let mut identifier_index = Self::default();
        names.into_iter().enumerate().for_each(|(index, name)| identifier_index.add(index, name));
        identifier_index
    }

    pub fn add(&mut self, position: usize, name: &'a str) {
        for (entries, normalize) in self.by_normalized_name.iter_mut().zip(NORMALIZERS) {
            entries.entry(normalize(name)).or_default().push((position, name));
        }
    }

    /// Returns the position and the rank of the best match; rank 0 is exact. A tie is an error.
    /// `name` also matches the form that `--create` would truncate it to, for a limit of `max_length` in any unit.
    pub fn find_best_match(&self, name: &str, max_length: usize) -> Result<Option<(usize, usize)>> {
        let mut variants = vec![name.to_owned()];
        if name.len() > max_length {
            variants
                .extend([LengthUnit::Utf16, LengthUnit::Bytes].map(|unit| shorten_identifier(name, max_length, unit)));
        }
        for (match_rank, (entries, normalize)) in self.by_normalized_name.iter().zip(NORMALIZERS).enumerate() {
            match variants.iter().find_map(|variant| entries.get(&normalize(variant))).map(Vec::as_slice) {
                Some([(position, _)]) => return Ok(Some((*position, match_rank))),
                Some([(_, first), (_, second), ..]) => bail!(SchemaMismatch, "{name} could be {first} or {second}"),
                _ => {}
            }
        }
        Ok(None)
    }
}

/// Returns the tables among `all_tables` that are not exported, but could be assigned the same target table as one
/// that is: those of the same name in another schema or case, and `a_b` beside `a.b`. A schema can be named after a
/// customer, so one that is neither `default_schema` nor exported from is returned as `*`.
pub fn find_similar_tables<'a>(
    exported_tables: impl Iterator<Item = &'a QualifiedName>,
    all_tables: impl Iterator<Item = &'a QualifiedName>,
    default_schema: Option<&str>,
) -> Vec<QualifiedName> {
    let build_keys = |table: &QualifiedName| {
        let prefixed_name = table.schema.iter().map(|schema| format!("{schema}_{}", table.name));
        prefixed_name.chain([table.name.clone()]).map(|name| remove_word_separators(&name)).collect::<Vec<_>>()
    };
    let exported_tables: HashSet<_> = exported_tables.collect();
    let exported_keys: HashSet<_> = exported_tables.iter().flat_map(|table| build_keys(table)).collect();
    let known_schemas: HashSet<_> =
        exported_tables.iter().map(|table| table.schema.as_deref()).chain([default_schema]).collect();
    let is_similar = |table: &&QualifiedName| build_keys(table).iter().any(|key| exported_keys.contains(key));
    let redact_schema = |table: &QualifiedName| {
        if known_schemas.contains(&table.schema.as_deref()) {
            table.clone()
        } else {
            QualifiedName::new("*", &table.name)
        }
    };
    let similar_tables = all_tables.filter(|table| !exported_tables.contains(table)).filter(is_similar);
    similar_tables.map(redact_schema).collect::<BTreeSet<_>>().into_iter().collect()
}

/// Where several `(position, rank)` matches have the same position, keeps only those with the lowest rank.
pub fn retain_best_matches(matches: &mut [Option<(usize, usize)>]) {
    let mut best_ranks = HashMap::new();
    for &(position, match_rank) in matches.iter().flatten() {
        best_ranks.entry(position).and_modify(|min_rank| *min_rank = match_rank.min(*min_rank)).or_insert(match_rank);
    }
    matches.iter_mut().for_each(|candidate| {
        *candidate = candidate.filter(|(position, match_rank)| best_ranks[position] == *match_rank)
    });
}

/// [`convert_identifier`] for a limit in bytes, which no other unit exceeds.
pub fn convert_identifier_in_bytes(name: &str, source: Option<IdentifierCase>, target: Capabilities) -> String {
    convert_identifier(name, source, target, LengthUnit::Bytes)
}

/// Converts `name` for the target. A name in the source's folded case takes the target's folded case, so that it still
/// needs no quotes; so does an alphanumeric name if only the target folds, to upper case. Any other keeps its case.
pub fn convert_identifier(
    name: &str,
    source: Option<IdentifierCase>,
    target: Capabilities,
    length_unit: LengthUnit,
) -> String {
    let fold = |case| if case == IdentifierCase::Lower { name.to_ascii_lowercase() } else { name.to_ascii_uppercase() };
    let cased = match (source, target.identifier_case) {
        (Some(source), Some(target)) if fold(source) == name => fold(target),
        // Otherwise an unquoted reference would not resolve.
        (None, Some(IdentifierCase::Upper))
            if name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_') =>
        {
            fold(IdentifierCase::Upper)
        }
        _ => name.to_owned(),
    };
    shorten_identifier(&cased, target.max_identifier_length, length_unit)
}

/// Truncates a `name` that exceeds `max_length`, and appends eight digits from the hash of the full name.
fn shorten_identifier(name: &str, max_length: usize, length_unit: LengthUnit) -> String {
    let get_prefix = |max_length: usize| {
        let mut length = 0;
        let exceeds_limit = |character: char| {
            length += match length_unit {
                LengthUnit::Bytes => character.len_utf8(),
                LengthUnit::Utf16 => character.len_utf16(),
                LengthUnit::Chars => 1,
            };
            length > max_length
        };
        &name[..name.find(exceeds_limit).unwrap_or(name.len())]
    };
    if get_prefix(max_length) == name {
        return name.to_owned();
    }
    let hash = blake3::hash(name.to_lowercase().as_bytes());
    let number = hash.as_bytes()[..8].iter().fold(0_u64, |sum, &byte| sum << 8 | u64::from(byte));
    format!("{}_{:08}", get_prefix(max_length.saturating_sub(9)), number % 100_000_000)
}

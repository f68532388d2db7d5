//! Finds the elements of arrays, composites and ranges that the server would round or truncate when parsing them.
//!
//! Malformed text passes this check: the server rejects it, so nothing is lost silently.

use std::{borrow::Cow, collections::HashMap, sync::Arc};

use super::{
    catalog_types::{get_custom_multirange, get_range_name},
    nested_scalar::ScalarType,
    types::{ENCODING, get_base_type, parse_qualified_name},
};
use crate::{
    schema::{CastError, Catalog, Column, LogicalType, QualifiedName, UserType, ValueCheck},
    value::Value,
};

/// Only a corrupt catalog has types that are nested more deeply.
const MAX_DEPTH: usize = 64;

/// The components of a type whose input can be lossy. A type without any resolves to `None`.
enum LossyStructure {
    Scalar(ScalarType),
    Array(Arc<LossyStructure>),
    Composite(Vec<Option<Arc<LossyStructure>>>),
    /// A range or a multirange.
    Range(Arc<LossyStructure>),
}

pub fn add_element_checks(catalog: &mut Catalog) {
    let mut resolver = StructureResolver::new(catalog);
    let columns = catalog.tables.iter().flat_map(|table| &table.columns);
    let structures: Vec<_> = columns.map(|column| resolver.resolve_column(column)).collect();
    for (column, structure) in catalog.tables.iter_mut().flat_map(|table| &mut table.columns).zip(structures) {
        set_check(column, structure);
    }
}

pub fn add_element_check(column: &mut Column, catalog: &Catalog) {
    let structure = StructureResolver::new(catalog).resolve_column(column);
    set_check(column, structure);
}

fn set_check(column: &mut Column, structure: Option<Arc<LossyStructure>>) {
    let Some(structure) = structure else { return };
    column.value_constraints.has_user_type |= column.native_type.contains('.');
    column.value_constraints.check = Some(ValueCheck::new(move |value| match value {
        Value::Text(text) if !structure.is_exact(text) => Err(CastError::Element),
        _ => Ok(()),
    }));
}

struct StructureResolver<'a> {
    catalog: &'a Catalog,
    /// By the type as `format_type` writes it.
    structures: HashMap<String, Option<Arc<LossyStructure>>>,
}

impl<'a> StructureResolver<'a> {
    fn new(catalog: &'a Catalog) -> Self {
        Self { catalog, structures: HashMap::new() }
    }

    fn resolve_column(&mut self, column: &Column) -> Option<Arc<LossyStructure>> {
        if column.logical_type == LogicalType::Native { self.resolve_type(get_base_type(column), 0) } else { None }
    }

    fn resolve_type(&mut self, native_type: &str, depth: usize) -> Option<Arc<LossyStructure>> {
        if let Some(structure) = self.structures.get(native_type) {
            return structure.clone();
        }
        let structure = if depth < MAX_DEPTH { self.build_structure(native_type, depth + 1) } else { None };
        self.structures.insert(native_type.to_owned(), structure.clone());
        structure
    }

    fn build_structure(&mut self, native_type: &str, depth: usize) -> Option<Arc<LossyStructure>> {
        if let Some(element) = native_type.strip_suffix("[]") {
            return Some(Arc::new(LossyStructure::Array(self.resolve_type(element, depth)?)));
        }
        let subtype = match native_type {
            "daterange" | "datemultirange" => "date",
            "tsrange" | "tsmultirange" => "timestamp without time zone",
            "tstzrange" | "tstzmultirange" => "timestamp with time zone",
            _ if let Some(name) = parse_qualified_name(native_type) => {
                return self.build_user_type_structure(&name, depth);
            }
            _ => {
                let counts_bytes = self.catalog.native.get(ENCODING).is_some_and(|encoding| encoding == "SQL_ASCII");
                return Some(Arc::new(LossyStructure::Scalar(ScalarType::parse(native_type, counts_bytes)?)));
            }
        };
        Some(Arc::new(LossyStructure::Range(self.resolve_type(subtype, depth)?)))
    }

    fn build_user_type_structure(&mut self, name: &QualifiedName, depth: usize) -> Option<Arc<LossyStructure>> {
        let catalog = self.catalog;
        let is_named =
            |user_type: &&UserType| user_type.name == *name || get_custom_multirange(user_type).as_ref() == Some(name);
        let field_types: Vec<_> = match catalog.types.iter().find(is_named) {
            Some(user_type) => match (user_type.kind.as_str(), &user_type.base) {
                ("domain", Some(base)) => return self.resolve_type(base, depth),
                ("range", Some(subtype)) => {
                    return Some(Arc::new(LossyStructure::Range(self.resolve_type(subtype, depth)?)));
                }
                _ => user_type.fields.iter().map(|(_, native_type)| native_type).collect(),
            },
            None => match catalog.find_table(name) {
                Some(table) => table.columns.iter().map(|column| &column.native_type).collect(),
                None => return self.build_user_type_structure(&get_range_name(name)?, depth),
            },
        };
        let fields: Vec<_> = field_types.into_iter().map(|native_type| self.resolve_type(native_type, depth)).collect();
        fields.iter().any(Option::is_some).then(|| Arc::new(LossyStructure::Composite(fields)))
    }
}

impl LossyStructure {
    fn is_exact(&self, text: &str) -> bool {
        match self {
            Self::Scalar(scalar) => scalar.is_exact(text),
            Self::Array(element) => {
                // Bounds such as `[0:1]=` may precede the braces.
                let mut remaining = text.split_once('{').map_or("", |(_, elements)| elements);
                loop {
                    remaining = remaining.trim_start_matches(|c: char| c.is_ascii_whitespace() || "{},".contains(c));
                    if remaining.is_empty() {
                        return true;
                    }
                    let is_quoted = remaining.starts_with('"');
                    let item = take_item(&mut remaining, ",}", false);
                    let item = if is_quoted { &item } else { item.trim_ascii_end() };
                    if (is_quoted || !item.eq_ignore_ascii_case("NULL")) && !element.is_exact(item) {
                        return false;
                    }
                }
            }
            Self::Composite(fields) => {
                let mut remaining = text.split_once('(').map_or("", |(_, fields)| fields);
                fields.iter().all(|field| is_next_item_exact(&mut remaining, ",)", field.as_deref()))
            }
            Self::Range(subtype) => {
                let mut remaining = text;
                while let Some((_, bounds)) = remaining.split_once(['[', '(']) {
                    remaining = bounds;
                    if !(0..2).all(|_| is_next_item_exact(&mut remaining, ",)]", Some(subtype))) {
                        return false;
                    }
                }
                true
            }
        }
    }
}

/// Consumes one field or bound. An empty one is NULL or unbounded.
fn is_next_item_exact(remaining: &mut &str, delimiters: &str, structure: Option<&LossyStructure>) -> bool {
    let item = take_item(remaining, delimiters, true);
    item.is_empty() || structure.is_none_or(|structure| structure.is_exact(&item))
}

/// Consumes `remaining` up to and including the first unquoted delimiter, and returns the item without quotes and escapes.
fn take_item<'a>(remaining: &mut &'a str, delimiters: &str, has_doubled_quotes: bool) -> Cow<'a, str> {
    let end = remaining.find(|c| delimiters.contains(c) || c == '"' || c == '\\');
    if let Some(end) = end.filter(|&end| !remaining[end..].starts_with(['"', '\\'])) {
        let item = &remaining[..end];
        *remaining = &remaining[end + 1..];
        return Cow::Borrowed(item);
    }
    let mut item = String::new();
    let mut is_quoted = false;
    let mut characters = remaining.chars();
    while let Some(character) = characters.next() {
        match character {
            '\\' => item.extend(characters.next()),
            '"' if is_quoted && has_doubled_quotes && characters.as_str().starts_with('"') => {
                item.extend(characters.next())
            }
            '"' => is_quoted = !is_quoted,
            _ if !is_quoted && delimiters.contains(character) => break,
            _ => item.push(character),
        }
    }
    *remaining = characters.as_str();
    Cow::Owned(item)
}

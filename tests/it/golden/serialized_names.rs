//! The serialized names of every type that derives a `serde` trait: manifest, journal, history, checkpoint, result and
//! job-file keys. Most of these types default their missing fields, so a rename would otherwise fail silently.

use std::{collections::BTreeSet, fs};

use heck::{ToKebabCase, ToSnakeCase};
use syn::{Attribute, Fields, Item, Meta};

use super::read_golden_lines;
use crate::support::{list_source_files, tests};

/// The comma-separated arguments of the attributes called `name`.
fn list_arguments(attributes: &[Attribute], name: &str) -> Vec<String> {
    let mut arguments = Vec::new();
    for attribute in attributes.iter().filter(|attribute| attribute.path().is_ident(name)) {
        if let Meta::List(list) = &attribute.meta {
            arguments.extend(list.tokens.to_string().split(',').map(|argument| argument.replace([' ', '"'], "")));
        }
    }
    arguments
}

fn find_serde_option(attributes: &[Attribute], key: &str) -> Option<String> {
    let prefix = format!("{key}=");
    list_arguments(attributes, "serde").iter().find_map(|argument| argument.strip_prefix(&prefix).map(str::to_owned))
}

fn derives_serde(attributes: &[Attribute]) -> bool {
    let is_converted = find_serde_option(attributes, "try_from").is_some();
    let is_untagged = list_arguments(attributes, "serde").contains(&"untagged".to_owned());
    let derives = list_arguments(attributes, "derive");
    !is_converted && !is_untagged && derives.iter().any(|name| name.ends_with("erialize"))
}

fn resolve_name(identifier: &syn::Ident, attributes: &[Attribute], rule: Option<&str>) -> String {
    let name = identifier.to_string();
    find_serde_option(attributes, "rename").unwrap_or_else(|| match rule {
        None => name,
        Some("lowercase") => name.to_lowercase(),
        Some("snake_case") => name.to_snake_case(),
        Some("kebab-case") => name.to_kebab_case(),
        Some(rule) => panic!("rename_all = {rule:?} is not implemented"),
    })
}

fn list_field_names(fields: &Fields, rule: Option<&str>) -> Vec<String> {
    let has_key = |field: &&syn::Field| {
        !list_arguments(&field.attrs, "serde").iter().any(|argument| argument == "skip" || argument == "flatten")
    };
    let fields = fields.iter().filter(has_key);
    fields.filter_map(|field| Some(resolve_name(field.ident.as_ref()?, &field.attrs, rule))).collect()
}

/// One list for each struct, enum and struct variant.
fn collect_names(item: &Item, name_lists: &mut Vec<Vec<String>>) {
    match item {
        Item::Struct(item) if derives_serde(&item.attrs) => {
            name_lists.push(list_field_names(&item.fields, find_serde_option(&item.attrs, "rename_all").as_deref()));
        }
        Item::Enum(item) if derives_serde(&item.attrs) => {
            let rule = find_serde_option(&item.attrs, "rename_all");
            let variants = item.variants.iter();
            let names = variants.clone().map(|variant| resolve_name(&variant.ident, &variant.attrs, rule.as_deref()));
            name_lists.push(names.chain(find_serde_option(&item.attrs, "tag")).collect());
            name_lists.extend(variants.map(|variant| list_field_names(&variant.fields, None)));
        }
        _ => {}
    }
}

fn types_keep_their_serialized_names() {
    let mut name_lists = Vec::new();
    for path in list_source_files() {
        let file = syn::parse_file(&fs::read_to_string(path).unwrap()).unwrap();
        file.items.iter().for_each(|item| collect_names(item, &mut name_lists));
    }
    name_lists.retain(|names| !names.is_empty());
    let actual: BTreeSet<_> = name_lists.iter().map(|names| names.join(" ")).collect();
    // A type may gain names. Those that it has keep their order, which digests depend on.
    let is_kept = |line: &&String| {
        name_lists.iter().any(|names| {
            let mut names = names.iter();
            line.split(' ').all(|expected| names.any(|name| name == expected))
        })
    };
    let expected = read_golden_lines("serialized-names.txt", &actual);
    let missing: Vec<_> = expected.iter().filter(|line| !is_kept(line)).collect();
    assert!(missing.is_empty(), "no type serializes these names any more: {missing:#?}");
}

tests![types_keep_their_serialized_names];

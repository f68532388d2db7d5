//! The digests by which a checkpoint identifies an export, so that `--resume` continues only the same one.
//!
//! Checkpoints outlive releases, so the hashed JSON is a stored format, including the order of its keys. A new rule is
//! appended to its object only when set.

use serde_json::json;

use super::{
    ExportOptions, ExportTableRules,
    options::Secret,
    rules::{AddedColumn, ColumnTemplate},
};
use crate::{bundle::BundleTable, transform::mask::Mask};

/// Changes with any rule and with the mask key.
pub fn digest_rules(options: &ExportOptions) -> String {
    let rules = encode_object(options.tables.iter().map(|(pattern, rules)| (pattern, encode_rules(rules))));
    let mask_key = options.mask_key.as_ref().map(|Secret::Text(key)| key);
    compute_digest([rules, encode(mask_key)])
}

/// Changes with anything that determines the content of a table's parts. Names and types are in the manifest's format.
pub fn digest_schemas<'a>(entries: impl Iterator<Item = &'a BundleTable>) -> String {
    compute_digest(entries.map(|entry| {
        let columns = Vec::from_iter(entry.columns().iter().map(|column| (&column.name, column.logical_type)));
        encode((&entry.table.name, columns, &entry.filter, &entry.masks))
    }))
}

/// The pattern is exhaustive, so that a new rule cannot be left out by accident.
fn encode_rules(rules: &ExportTableRules) -> String {
    let ExportTableRules { filter, query, key, skip_columns, add_columns, rename_columns, mask, segments, group } =
        rules;
    encode_object([
        ("where", encode(filter)),
        ("query", encode(query)),
        ("key", encode(key)),
        ("skip_columns", encode(skip_columns)),
        ("add_columns", encode_object(add_columns.iter().map(|(name, column)| (name, encode_added_column(column))))),
        ("rename_columns", encode(rename_columns)),
        ("mask", encode_object(mask.iter().map(|(pattern, mask)| (pattern, encode_mask(mask))))),
        ("segments", encode(segments)),
        ("group", encode(group)),
    ])
}

fn encode_added_column(column: &AddedColumn) -> String {
    match column {
        AddedColumn::Sql(sql) => encode(sql),
        AddedColumn::Template { sql, each, separator, except } => {
            let each = each.as_ref().map(|each| match each {
                ColumnTemplate::All(template) => json!(template),
                ColumnTemplate::ByPattern(templates) => json!(templates),
            });
            encode_object([
                ("sql", encode(sql)),
                ("each", encode(each)),
                ("separator", encode(separator)),
                ("except", encode(except)),
            ])
        }
    }
}

fn encode_mask(mask: &Mask) -> String {
    let name = mask.get_name();
    match mask {
        Mask::Keep | Mask::Null | Mask::Hash | Mask::Digits | Mask::Email | Mask::Name => encode(name),
        Mask::Constant(text) | Mask::Sql(text) => encode_object([(name, encode(text))]),
        Mask::DateShift { days, by } => {
            encode_object(by.iter().map(|by| ("by", encode(by))).chain([(name, encode(days))]))
        }
    }
}

fn encode(value: impl serde::Serialize) -> String {
    serde_json::to_string(&value).expect("every map in the value has string keys")
}

/// Keeps the order of `fields`, whose values are JSON already.
fn encode_object(fields: impl IntoIterator<Item = (impl AsRef<str>, String)>) -> String {
    let fields = fields.into_iter().map(|(key, value)| format!("{}:{value}", encode(key.as_ref())));
    format!("{{{}}}", Vec::from_iter(fields).join(","))
}

/// Hashes the array of `items`, which are JSON already.
fn compute_digest(items: impl IntoIterator<Item = String>) -> String {
    let array = format!("[{}]", Vec::from_iter(items).join(","));
    blake3::hash(array.as_bytes()).to_hex().to_string()
}

/// The expected digests are from the checkpoints of an earlier release, and must never change.
#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        bundle::crypto::secret_verifier,
        schema::{Column, LengthUnit, LogicalType, QualifiedName, Table},
    };

    fn parse_rules(tables: &str) -> ExportOptions {
        ExportOptions { tables: toml::from_str(tables).unwrap(), ..ExportOptions::default() }
    }

    #[test]
    fn the_digest_of_rules_is_stable() {
        let options = parse_rules(
            r#"
            [orders]
            where = "id > 0"
            key = "id"
            skip_columns = ["secret"]
            rename_columns = { note = "remark" }
            segments = 2
            group = "daily"
            [orders.add_columns]
            a = "1"
            b = { sql = "length({columns})", each = "quote({column})", separator = " || ", except = "day" }
            c = { sql = "coalesce({columns})", each = { "*" = "{column}" } }
            [recent]
            query = "SELECT id FROM other"
            "#,
        );
        assert_eq!(digest_rules(&options), "195a5da89ae9a29793f4a858456da713b98eacbf9a424b1f518d74d5af5b384b");
    }

    #[test]
    fn the_digest_of_masks_and_their_key_is_stable() {
        const VERIFIER: &str = "\
            6167652d656e6372797074696f6e2e6f72672f76310a2d3e20736372797074206a49694b573235384b657271576d54497268\
            38594c412031350a39694d664e62394d51682b3336774d4f6a6b76354943393069344f347370425379694372307072755351\
            490a2d2d2d206f7979486e4735416a39636e7436494e394b506e712f76625132435856635067357733307a492f564731510a\
            0b85cda116f13c00b8cf696eae1debdd1fe06248e218a29ab45a6a430dfd3371";
        let mut options = parse_rules(
            r#"
            [orders]
            segments = 8
            mask = { secret = "hash", total = { constant = 1 }, day = { date_shift = 30, by = "id" } }
            "#,
        );
        options.mask_key = Some(Secret::Text("0123456789abcdef0123456789abcdef".into()));
        assert!(secret_verifier::verify_secret(&digest_rules(&options), VERIFIER));
    }

    #[test]
    fn the_digest_of_schemas_is_stable() {
        let build_entry = |name: &str, columns: &[(&str, LogicalType)], filter: Option<&str>| {
            let columns = columns.iter().map(|&(name, logical_type)| Column::new(name, logical_type)).collect();
            let table = Table { name: QualifiedName::without_schema(name), columns, ..Table::default() };
            BundleTable { filter: filter.map(str::to_owned), ..BundleTable::new(table) }
        };
        let integer = LogicalType::Int { bits: 64 };
        let order_columns = [
            ("id", integer),
            ("remark", LogicalType::Text { length: None, unit: LengthUnit::Chars, fixed: false }),
            ("total", LogicalType::Float64),
            ("day", LogicalType::Date),
            ("a", integer),
            ("b", integer),
            ("c", integer),
        ];
        let entries = [
            build_entry("orders", &order_columns, Some("id > 0")),
            build_entry("other", &[("id", integer)], None),
            build_entry("recent", &[("id", integer)], Some("SELECT id FROM other")),
        ];
        assert_eq!(digest_schemas(entries.iter()), "d37b552a3c3502e2522036da990eafdef140865049807fb7072aa519900b35f8");
    }
}

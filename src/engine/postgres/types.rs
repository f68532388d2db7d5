//! Maps PostgreSQL's types to and from logical types.

use crate::{
    schema::{
        CastError, Catalog, Charset, Column, LengthUnit, LogicalType, QualifiedName, ValueCheck, ValueConstraints,
    },
    sql::tokenizer::{self, Token},
    value::{Interval, OwnedValue, Timestamp, Value, datetime::NANOS_PER_DAY},
};

/// Key in a column's `native`: the base type of a domain, or `text` for an enum.
pub const BASE: &str = "base";
/// In the catalog's `native`.
pub const ENCODING: &str = "encoding";
pub const MONEY_SCALE: &str = "money_scale";

/// From 1970-01-01 to PostgreSQL's epoch, 2000-01-01.
pub const EPOCH_DAYS: i32 = 10_957;
pub const EPOCH_SECONDS: i64 = EPOCH_DAYS as i64 * 86_400;

pub fn get_base_type(column: &Column) -> &str {
    column.native.get(BASE).unwrap_or(&column.native_type)
}

pub fn parse_qualified_name(native_type: &str) -> Option<QualifiedName> {
    let tokens = tokenizer::tokenize(native_type, false).ok()?;
    let [schema, dot, name]: &[Token; 3] = tokens.as_array()?;
    dot.is_keyword_or_symbol(".").then(|| QualifiedName::new(schema.to_unquoted(), name.to_unquoted()))
}

/// Resolves a new column's domain by name in `target`, regardless of the base type of the source's domain.
pub fn adopt_existing_domain(column: &mut Column, target: &Catalog) {
    let mut name = parse_qualified_name(&column.native_type);
    // `target.types` is in dependency order.
    for user_type in target.types.iter().rev() {
        if name.as_ref() != Some(&user_type.name) {
            continue;
        }
        let base = match (user_type.kind.as_str(), &user_type.base) {
            ("domain", Some(base)) if !base.ends_with(".citext") => base,
            ("domain" | "enum", _) => "text",
            _ => return,
        };
        column.native.insert(BASE.to_owned(), base.to_owned());
        name = parse_qualified_name(base);
    }
}

/// Splits a type as `format_type` writes it into its name and up to two numeric modifiers.
pub fn split_modifiers(native_type: &str) -> (String, [Option<i32>; 2]) {
    let (before, remaining) = native_type.split_once('(').unwrap_or((native_type, ")"));
    let (arguments, after) = remaining.split_once(')').unwrap_or_default();
    let mut numbers = arguments.split(',').map(|number| number.trim().parse().ok());
    (format!("{before}{after}"), std::array::from_fn(|_| numbers.next().flatten()))
}

/// Sets the logical type and value constraints of `column` from its type, as `format_type` writes it.
pub fn resolve_column_type(column: &mut Column, catalog: &Catalog) {
    let (name, [first, second]) = split_modifiers(get_base_type(column));
    let length = first.map(i32::unsigned_abs);
    let digits = first.map_or(6, |digits| digits.clamp(0, 6) as u8);
    let encoding = catalog.native.get(ENCODING).map_or("UTF8", String::as_str);
    let unit = if encoding == "SQL_ASCII" { LengthUnit::Bytes } else { LengthUnit::Chars };
    let money_scale = catalog.native.get(MONEY_SCALE).and_then(|scale| scale.parse().ok()).unwrap_or(2);

    let logical_type = match name.as_str() {
        "boolean" => LogicalType::Bool,
        "smallint" => LogicalType::Int { bits: 16 },
        "integer" => LogicalType::Int { bits: 32 },
        "bigint" => LogicalType::INT64,
        "numeric" => length.map_or(LogicalType::NUMBER, |precision| {
            LogicalType::from_precision_and_scale(precision, second.unwrap_or(0))
        }),
        "money" => LogicalType::Decimal { precision: 19, scale: money_scale },
        "real" => LogicalType::Float32,
        "double precision" => LogicalType::Float64,
        "text" | "character varying" => LogicalType::Text { length, unit, fixed: false },
        "character" | "bpchar" => LogicalType::Text { length, unit, fixed: true },
        "name" => LogicalType::Text { length: Some(63), unit: LengthUnit::Bytes, fixed: false },
        "bytea" => LogicalType::BINARY,
        "date" => LogicalType::Date,
        "time without time zone" => LogicalType::Time { precision: digits },
        "timestamp without time zone" => LogicalType::Timestamp { precision: digits },
        "timestamp with time zone" => LogicalType::TimestampUtc { precision: digits },
        "uuid" => LogicalType::Uuid,
        "json" | "jsonb" => LogicalType::Json,
        "xml" => LogicalType::Xml,
        _ if name.split(' ').next() == Some("interval") && !name.ends_with(']') => {
            LogicalType::Interval { precision: digits }
        }
        _ => LogicalType::Native,
    };
    let is_float = matches!(logical_type, LogicalType::Float32 | LogicalType::Float64);
    let min_date = Value::Date(-2_440_588);
    let max_timestamp = Value::Timestamp(Timestamp::new(106_762_939, NANOS_PER_DAY - 1000));
    let range = match logical_type {
        LogicalType::Date => Some((min_date, Value::Date(2_145_042_905))),
        LogicalType::Timestamp { .. } | LogicalType::TimestampUtc { .. } => Some((min_date, max_timestamp)),
        _ if name == "money" => {
            Some((Value::Decimal(i64::MIN.into(), money_scale), Value::Decimal(i64::MAX.into(), money_scale)))
        }
        _ => None,
    };
    column.value_constraints = ValueConstraints {
        rejects_nul: true,
        allows_nan: is_float || name == "numeric",
        allows_infinity: is_float || logical_type == LogicalType::NUMBER || (range.is_some() && name != "money"),
        range: range.map(|(min, max)| (OwnedValue::Plain(min), OwnedValue::Plain(max))),
        charset: if logical_type.is_textual() { find_charset(encoding) } else { None },
        check: match logical_type {
            LogicalType::Interval { .. } => Some(build_interval_check(name.rsplit(' ').next().unwrap_or_default())),
            _ => (name == "jsonb").then(|| ValueCheck::new(check_distinct_keys)),
        },
        // `nested` checks the modifiers of built-in types; the server validates those of an extension's type.
        wider_type: (first.is_some() && name.contains('.')).then(|| name.clone()),
        has_user_type: column.native.contains_key(BASE),
        accepts_raw_text: logical_type.is_textual() && encoding == "SQL_ASCII",
        loose_equality: is_float
            || matches!(logical_type, LogicalType::Native | LogicalType::Json | LogicalType::Interval { .. }),
        requires_server_validation: matches!(logical_type, LogicalType::Native | LogicalType::Xml) || name == "jsonb",
        ..ValueConstraints::default()
    };
    column.logical_type = logical_type;
}

/// The server truncates an interval to its type's last field.
pub fn build_interval_check(last_field: &str) -> ValueCheck {
    const MINUTE: i128 = 60_000_000_000;
    let fits: fn(&Interval) -> bool = match last_field {
        "year" => |interval| interval.months % 12 == 0 && interval.days == 0 && interval.get_time_nanos() == 0,
        "month" => |interval| interval.days == 0 && interval.get_time_nanos() == 0,
        "day" => |interval| interval.get_time_nanos() == 0,
        "hour" => |interval| interval.get_time_nanos() % (60 * MINUTE) == 0,
        "minute" => |interval| interval.get_time_nanos() % MINUTE == 0,
        _ => |_| true,
    };
    ValueCheck::new(move |value| match value {
        Value::Interval(interval) if i64::try_from(interval.get_time_nanos() / 1000).is_err() => {
            Err(CastError::TooHigh)
        }
        Value::Interval(interval) if !fits(&interval) => Err(CastError::Precision),
        _ => Ok(()),
    })
}

/// `jsonb` keeps only the last of an object's duplicate keys. JSON syntax is left to the server to validate.
pub fn check_distinct_keys(value: Value) -> Result<(), CastError> {
    let count_members = |json: &str| {
        json.replace(r"\\", "")
            .replace(r#"\""#, "")
            .split('"')
            .step_by(2)
            .map(|unquoted| unquoted.matches(':').count())
            .sum::<usize>()
    };
    match value {
        Value::Text(text)
            if let Ok(parsed) = text.parse::<serde_json::Value>()
                && count_members(&parsed.to_string()) < count_members(text) =>
        {
            Err(CastError::Type)
        }
        _ => Ok(()),
    }
}

fn find_charset(encoding: &str) -> Option<Charset> {
    let label = match encoding {
        "UTF8" | "SQL_ASCII" => return None,
        // The WHATWG label "latin1" means Windows-1252, which has additional characters.
        "LATIN1" => {
            return Some(Charset(std::sync::Arc::new(|text| {
                text.chars().try_fold(0, |n, c| (c <= 'ÿ').then_some(n + 1))
            })));
        }
        "LATIN9" => "iso-8859-15".to_owned(),
        "WIN866" => "ibm866".to_owned(),
        "KOI8R" | "KOI8U" => encoding.replace("KOI8", "koi8-"),
        _ => encoding.replace("WIN", "windows-").replace('_', "-"),
    };
    encoding_rs::Encoding::for_label(label.as_bytes()).map(Charset::from_encoding)
}

pub fn get_native_type(column: &Column) -> String {
    let with_digits = |name: &str, digits: u8, zone: &str| match digits {
        6.. => format!("{name}{zone}"),
        _ => format!("{name}({digits}){zone}"),
    };
    match column.logical_type {
        LogicalType::Bool => "boolean".into(),
        LogicalType::Int { bits: ..=16 } => "smallint".into(),
        LogicalType::Int { bits: ..=32 } => "integer".into(),
        LogicalType::Int { .. } => "bigint".into(),
        LogicalType::Decimal { precision, scale } => format!("numeric({precision},{scale})"),
        LogicalType::Number { .. } => "numeric".into(),
        LogicalType::Float32 => "real".into(),
        LogicalType::Float64 => "double precision".into(),
        LogicalType::Text { length: Some(length @ 1..=10_485_760), fixed, .. } => {
            format!("character{}({length})", if fixed { "" } else { " varying" })
        }
        LogicalType::Text { .. } | LogicalType::Native | LogicalType::Any => "text".into(),
        LogicalType::Binary { .. } => "bytea".into(),
        LogicalType::Date => "date".into(),
        LogicalType::Time { precision: digits } => with_digits("time", digits, " without time zone"),
        LogicalType::Timestamp { precision: digits } => with_digits("timestamp", digits, " without time zone"),
        LogicalType::TimestampUtc { precision: digits } | LogicalType::TimestampWithOffset { precision: digits } => {
            with_digits("timestamp", digits, " with time zone")
        }
        LogicalType::Interval { precision: digits } => with_digits("interval", digits, ""),
        LogicalType::Uuid => "uuid".into(),
        LogicalType::Json => "json".into(),
        LogicalType::Xml => "xml".into(),
    }
}

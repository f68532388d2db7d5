//! The `coerce` rules, which are the only lossy conversions applied to values.

use std::{cmp::Ordering, collections::BTreeMap};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::cast;
use crate::{
    error::{bail, error},
    schema::{CastError, Column, LogicalType, format_suggestion},
    value::{
        Interval, OwnedValue, Timestamp, Value,
        datetime::{self},
        decimal::{DecimalDigits, POWERS_OF_TEN},
    },
};

/// A column's coercion rules. The job file gives one rule name, a list of rules, or a table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct CoercionRules {
    pub clamp: bool,
    pub clamp_min: Option<String>,
    pub clamp_max: Option<String>,
    pub round: bool,
    pub truncate: bool,
    pub strip_nul: bool,
    pub empty_to_null: bool,
    pub utc: bool,
    /// Maps the text form of a value to that of its replacement.
    pub replace: BTreeMap<String, String>,
    /// The text forms of values that become NULL.
    pub to_null: Vec<String>,
    pub if_null: Option<String>,
    /// Replaces each character that the column's character set cannot encode.
    pub replace_chars: Option<String>,
}

const RULES: [&str; 12] = [
    "clamp",
    "clamp_min",
    "clamp_max",
    "round",
    "truncate",
    "strip_nul",
    "empty_to_null",
    "utc",
    "replace",
    "to_null",
    "if_null",
    "replace_chars",
];

impl TryFrom<toml::Value> for CoercionRules {
    type Error = anyhow::Error;

    fn try_from(toml_value: toml::Value) -> Result<Self> {
        let mut rules = Self::default();
        rules.add_rules(toml_value)?;
        Ok(rules)
    }
}

impl CoercionRules {
    /// Adds rules in the job file's syntax.
    pub fn add_rules(&mut self, toml_value: toml::Value) -> Result<()> {
        match toml_value {
            toml::Value::String(name) => self.set_rule(&name, true.into()),
            toml::Value::Array(rules) => rules.into_iter().try_for_each(|rule| self.add_rules(rule)),
            toml::Value::Table(rules) => {
                rules.into_iter().try_for_each(|(name, argument)| self.set_rule(&name, argument))
            }
            scalar => bail!(InvalidJobFile, "{scalar} is not a coerce rule"),
        }
    }

    fn set_rule(&mut self, name: &str, argument: toml::Value) -> Result<()> {
        use toml::Value::{Array, Boolean, Table};
        let text = |value: toml::Value| match value {
            toml::Value::String(text) => Ok(text),
            Boolean(_) | Array(_) | Table(_) => {
                Err(error!(InvalidJobFile, "the coerce rule `{name}` needs a value, as in {{ {name} = \"…\" }}"))
            }
            scalar => Ok(scalar.to_string()),
        };
        match (name, argument) {
            ("clamp", Boolean(is_enabled)) => self.clamp = is_enabled,
            ("round", Boolean(is_enabled)) => self.round = is_enabled,
            ("truncate", Boolean(is_enabled)) => self.truncate = is_enabled,
            ("strip_nul", Boolean(is_enabled)) => self.strip_nul = is_enabled,
            ("empty_to_null", Boolean(is_enabled)) => self.empty_to_null = is_enabled,
            ("utc", Boolean(is_enabled)) => self.utc = is_enabled,
            ("clamp_min", value) => self.clamp_min = Some(text(value)?),
            ("clamp_max", value) => self.clamp_max = Some(text(value)?),
            ("if_null", value) => self.if_null = Some(text(value)?),
            ("replace_chars", value) => self.replace_chars = Some(text(value)?),
            ("to_null", Array(values)) => self.to_null = values.into_iter().map(text).collect::<Result<_>>()?,
            ("to_null", value) => self.to_null = vec![text(value)?],
            ("replace", Table(replacements)) => {
                self.replace = replacements
                    .into_iter()
                    .map(|(from, replacement)| Ok((from, text(replacement)?)))
                    .collect::<Result<_>>()?
            }
            (_, argument) if RULES.contains(&name) => {
                bail!(InvalidJobFile, "the coerce rule `{name}` cannot take {argument}")
            }
            _ => bail!(InvalidJobFile, "there is no coerce rule `{name}`{}", format_suggestion(name, RULES)),
        }
        Ok(())
    }

    /// Whether any rule changes values that could be cast exactly.
    pub fn is_unconditional(&self) -> bool {
        self.empty_to_null
            || [&self.clamp_min, &self.clamp_max, &self.if_null].iter().any(|rule| rule.is_some())
            || !self.replace.is_empty()
            || !self.to_null.is_empty()
    }

    /// Checks that the rules' arguments can be parsed as the type of `target`.
    pub(super) fn validate(&self, target: &Column) -> Result<()> {
        for text in [&self.clamp_min, &self.clamp_max, &self.if_null].into_iter().flatten().chain(self.replace.values())
        {
            cast::parse_text(text, target.logical_type).map_err(
                |_| error!(InvalidJobFile, "the coerce value {text:?} is not a {}", target.format_type_name(); column = target.name),
            )?;
        }
        Ok(())
    }

    /// The replacement for `value` under the unconditional rules, which apply before the cast.
    pub(super) fn find_substitute<'a>(&'a self, value: Value, target: &Column) -> Option<Value<'a>> {
        match value {
            Value::Null => return self.if_null.as_deref().map(Value::Text),
            Value::Text("") | Value::Bytes([]) if self.empty_to_null => return Some(Value::Null),
            _ => {}
        }
        if !self.replace.is_empty() || !self.to_null.is_empty() {
            let text = value.to_string();
            let is_named = |name: &String| match value {
                Value::Text(_) => *name == text,
                _ => {
                    name.eq_ignore_ascii_case(&text)
                        || cast::parse_text(name, target.logical_type)
                            .is_ok_and(|named| named.compare(value) == Some(Ordering::Equal))
                }
            };
            if let Some((_, replacement)) = self.replace.iter().find(|(from, _)| is_named(from)) {
                return Some(Value::Text(replacement));
            } else if self.to_null.iter().any(is_named) {
                return Some(Value::Null);
            }
        }
        let value = parse_if_text(value, target);
        [(&self.clamp_min, Ordering::Less), (&self.clamp_max, Ordering::Greater)].into_iter().find_map(
            |(bound, violating_order)| {
                let bound = cast::parse_text(bound.as_deref()?, target.logical_type).ok()?;
                (value.compare(bound)? == violating_order).then_some(bound)
            },
        )
    }

    /// Applies the rule that handles `cast_error` to `value`. `None` if no such rule is enabled.
    pub(super) fn apply_coercion(&self, value: Value, cast_error: CastError, target: &Column) -> Option<OwnedValue> {
        let value = parse_if_text(value, target);
        match (cast_error, value) {
            (CastError::TooLow | CastError::TooHigh, _) if self.clamp => {
                get_bound(target, cast_error == CastError::TooLow)
            }
            (CastError::Precision, _) if self.round || self.truncate => reduce_precision(value, target, self.round),
            (CastError::Length, Value::Bytes(bytes)) if self.truncate => match target.logical_type {
                LogicalType::Binary { length, .. } => Some(Value::Bytes(bytes.get(..length? as usize)?).to_owned()),
                _ => None,
            },
            (CastError::Length, _) if self.truncate => {
                Some(OwnedValue::Text(truncate_text(&value.to_string(), target)))
            }
            (CastError::Nul, Value::Text(text)) if self.strip_nul => Some(OwnedValue::Text(text.replace('\0', ""))),
            (CastError::Empty, _) if self.empty_to_null => Some(OwnedValue::NULL),
            (CastError::Zone, _) if self.utc => Some(OwnedValue::Plain(Value::Zoned(value.to_timestamp()?, 0))),
            (CastError::Charset, Value::RawText(bytes)) => Some(OwnedValue::Text(
                String::from_utf8_lossy(bytes).replace(char::REPLACEMENT_CHARACTER, self.replace_chars.as_ref()?),
            )),
            (CastError::Charset, Value::Text(text)) => {
                let charset = target.value_constraints.charset.as_ref()?;
                let is_unencodable = |c: char| charset.0(c.encode_utf8(&mut [0; 4])).is_none();
                Some(OwnedValue::Text(text.replace(is_unencodable, self.replace_chars.as_ref()?)))
            }
            _ => None,
        }
    }
}

/// The rule that would handle `cast_error`, in the job file's syntax.
pub fn suggest_rule(cast_error: CastError, target: &Column) -> String {
    let bound = |rule: &str, is_min| match get_bound(target, is_min) {
        Some(value) => format!("{{ {rule} = \"{}\" }}", value.get().to_string().trim_end_matches(" 00:00:00")),
        None => "\"clamp\"".to_owned(),
    };
    match cast_error {
        CastError::TooLow => bound("clamp_min", true),
        CastError::TooHigh => bound("clamp_max", false),
        CastError::Null => "{ if_null = \"…\" }".to_owned(),
        CastError::Precision => "\"round\"".to_owned(),
        CastError::Length => "\"truncate\"".to_owned(),
        CastError::Charset => "{ replace_chars = \"?\" }".to_owned(),
        CastError::Nul => "\"strip_nul\"".to_owned(),
        CastError::Empty => "\"empty_to_null\"".to_owned(),
        CastError::NotANumber => "{ to_null = \"NaN\" }".to_owned(),
        CastError::Zone => "\"utc\"".to_owned(),
        _ => "{ replace = { \"old\" = \"new\" } }".to_owned(),
    }
}

fn parse_if_text<'a>(value: Value<'a>, target: &Column) -> Value<'a> {
    match value {
        Value::Text(text) => cast::parse_text(text, target.logical_type).unwrap_or(value),
        _ => value,
    }
}

/// The minimum value of `target` if `is_min`, else its maximum.
fn get_bound(target: &Column, is_min: bool) -> Option<OwnedValue> {
    fn select_bound<T>(is_min: bool, (low, high): (T, T)) -> T {
        if is_min { low } else { high }
    }
    if let Some(range) = &target.value_constraints.range {
        return Some(select_bound(is_min, range.clone()));
    }
    let sign = select_bound(is_min, (-1_i8, 1));
    Some(OwnedValue::Plain(match target.logical_type {
        LogicalType::Bool => Value::Bool(!is_min),
        LogicalType::Int { bits } => Value::Int(select_bound(is_min, LogicalType::get_integer_range(bits))),
        LogicalType::Decimal { precision, scale } => {
            Value::Decimal(i128::from(sign) * (POWERS_OF_TEN[usize::from(precision)] - 1), scale)
        }
        LogicalType::Float32 => Value::Float32(f32::from(sign) * f32::MAX),
        LogicalType::Float64 => Value::Float64(f64::from(sign) * f64::MAX),
        LogicalType::Date | LogicalType::Timestamp { .. } => {
            datetime::parse(select_bound(is_min, ("0001-01-01", "9999-12-31")))?
        }
        LogicalType::TimestampUtc { .. } | LogicalType::TimestampWithOffset { .. } => {
            datetime::parse(select_bound(is_min, ("0001-01-01 00:00Z", "9999-12-31 00:00Z")))?
        }
        _ => return None,
    }))
}

/// Rounds or truncates `value` to the precision of `target`.
fn reduce_precision(value: Value, target: &Column, round: bool) -> Option<OwnedValue> {
    let round_nanos = |nanos| cast::round_to_resolution(nanos, target, round);
    let round_timestamp =
        |timestamp: Timestamp| Timestamp::new(timestamp.to_days(), round_nanos(timestamp.nanos_of_day()));
    let mut text_buffer = String::new();
    Some(OwnedValue::Plain(match (value, target.logical_type) {
        (Value::Time(nanos), _) => Value::Time(round_nanos(nanos)),
        (Value::Timestamp(timestamp), _) => Value::Timestamp(round_timestamp(timestamp)),
        (Value::Zoned(timestamp, offset), _) => Value::Zoned(round_timestamp(timestamp), offset),
        (Value::Interval(interval), _) => {
            let nanos = i64::from(interval.nanos.signum()) * round_nanos(interval.nanos.abs().into())
                - i64::from(interval.nanos);
            Value::Interval(Interval::new(
                interval.months,
                interval.days,
                interval.get_time_nanos() + i128::from(nanos),
            )?)
        }
        (_, LogicalType::Float32) => Value::Float32(value.to_string().parse().ok()?),
        (_, LogicalType::Float64) => Value::Float64(value.to_string().parse().ok()?),
        (_, logical_type) => {
            let digits = DecimalDigits::from_value(value, &mut text_buffer)?;
            let scale = match logical_type {
                LogicalType::Decimal { scale, .. } => scale.into(),
                LogicalType::Number { scale: Some(scale), .. } => scale.into(),
                LogicalType::Number { precision, .. } => i64::from(precision?) - digits.get_magnitude(),
                _ => 0,
            };
            return Some(OwnedValue::Number(digits.format_at_scale(scale, round)));
        }
    }))
}

/// The longest prefix of `text` that ends at a character boundary and is within the length limit of `target`.
fn truncate_text(text: &str, target: &Column) -> String {
    let LogicalType::Text { length: Some(length), .. } = target.logical_type else { return text.to_owned() };
    let ends: Vec<usize> = text.char_indices().map(|(start, _)| start).take(length as usize + 1).collect();
    let valid_count = ends.partition_point(|&end| cast::is_within_length_limit(&text[..end], target));
    text[..ends[valid_count.saturating_sub(1)]].to_owned()
}

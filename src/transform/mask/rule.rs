//! Parses and serializes a mask rule in the job file's syntax.

use anyhow::{Error, Result};
use serde::{Deserialize, Serialize};
use toml::Value;

use crate::{
    error::{bail, ensure},
    schema::format_suggestion,
};

const MASK_NAMES: [&str; 7] = ["null", "hash", "digits", "email", "name", "date_shift", "keep"];
const DEFAULT_SHIFT_DAYS: u32 = 180;
const MAX_SHIFT_DAYS: i64 = 36_500;

/// How an export replaces a column's values. `docs/masks.md` specifies each mask.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub enum Mask {
    /// The user explicitly allows the column to be exported unmasked.
    Keep,
    /// NULL.
    Null,
    /// The same value in every row.
    Constant(String),
    /// A keyed hash of the value.
    Hash,
    /// A keyed permutation of the digits.
    Digits,
    /// A keyed pseudonym in the form of an email address.
    Email,
    /// A keyed pseudonym in the form of a person's name.
    Name,
    /// Shifts a date by a keyed offset. With `by`, rows with equal values in that column are shifted by the same offset.
    DateShift {
        /// The maximum offset.
        days: u32,
        /// The column whose value determines the offset.
        by: Option<String>,
    },
    /// The result of a SQL expression, evaluated by the source.
    Sql(String),
}

impl Mask {
    pub(crate) fn get_name(&self) -> &'static str {
        match self {
            Self::Keep => "keep",
            Self::Null => "null",
            Self::Constant(_) => "constant",
            Self::Hash => "hash",
            Self::Digits => "digits",
            Self::Email => "email",
            Self::Name => "name",
            Self::DateShift { .. } => "date_shift",
            Self::Sql(_) => "sql",
        }
    }

    /// Whether the mask is deterministic and can be made injective. Only such a mask is allowed on a key column.
    pub(crate) fn is_one_to_one(&self) -> bool {
        matches!(self, Self::Hash | Self::Digits | Self::Email | Self::Name | Self::DateShift { by: None, .. })
    }

    pub(crate) fn is_keyed(&self) -> bool {
        self.is_one_to_one() || self.get_group_column().is_some()
    }

    pub(crate) fn get_group_column(&self) -> Option<&str> {
        if let Self::DateShift { by, .. } = self { by.as_deref() } else { None }
    }
}

impl TryFrom<Value> for Mask {
    type Error = Error;

    fn try_from(toml_value: Value) -> Result<Self> {
        const FORMS: &str = "{ constant = VALUE }, { sql = \"…\" } or { date_shift = DAYS, by = \"COLUMN\" }";
        let mut table = match toml_value {
            Value::String(name) => {
                return Ok(match name.as_str() {
                    "keep" => Self::Keep,
                    "null" => Self::Null,
                    "hash" => Self::Hash,
                    "digits" => Self::Digits,
                    "email" => Self::Email,
                    "name" => Self::Name,
                    "date_shift" => Self::DateShift { days: DEFAULT_SHIFT_DAYS, by: None },
                    _ => bail!(
                        InvalidJobFile,
                        "`{name}` is not a mask ({}, {FORMS}){}",
                        MASK_NAMES.join(", "),
                        format_suggestion(&name, MASK_NAMES)
                    ),
                });
            }
            Value::Table(table) => table,
            _ => bail!(InvalidJobFile, "a mask is one of {}, {FORMS}", MASK_NAMES.join(", ")),
        };
        let by = if table.contains_key("date_shift") { table.remove("by") } else { None };
        let [(name, argument)] = Vec::from_iter(&table)[..] else {
            bail!(InvalidJobFile, "a mask with settings is {FORMS}")
        };
        Ok(match (name.as_str(), argument, by) {
            ("constant", Value::String(text), _) => Self::Constant(text.clone()),
            ("constant", plain, _) if !plain.is_table() && !plain.is_array() => Self::Constant(plain.to_string()),
            ("sql", Value::String(sql), _) => Self::Sql(sql.clone()),
            ("date_shift", &Value::Integer(days), by @ (None | Some(Value::String(_)))) => {
                ensure!(
                    (2..=MAX_SHIFT_DAYS).contains(&days),
                    InvalidJobFile,
                    "date_shift takes from 2 to {MAX_SHIFT_DAYS} days"
                );
                Self::DateShift { days: days as u32, by: by.as_ref().and_then(Value::as_str).map(str::to_owned) }
            }
            ("constant" | "sql" | "date_shift", ..) => bail!(InvalidJobFile, "a mask with settings is {FORMS}"),
            _ => bail!(
                InvalidJobFile,
                "`{name}` is not one of {FORMS}{}",
                format_suggestion(name, ["constant", "sql", "date_shift"])
            ),
        })
    }
}

impl From<Mask> for Value {
    fn from(mask: Mask) -> Self {
        let argument = match &mask {
            Mask::Constant(text) | Mask::Sql(text) => Self::from(text.as_str()),
            Mask::DateShift { days, .. } => Self::from(*days),
            plain => return plain.get_name().into(),
        };
        let by = mask.get_group_column().map(|by| ("by".to_owned(), by.into()));
        Self::Table([(mask.get_name().to_owned(), argument)].into_iter().chain(by).collect())
    }
}

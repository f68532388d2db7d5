//! Data masking: replaces personal values with pseudonyms. NULL and empty text are unchanged, a result is always valid
//! for its column, and no error message includes a value.

mod date;
mod digits;
mod key;
mod permutation;
mod rule;
#[cfg(test)]
mod tests;
mod text;

use anyhow::Result;
pub use digits::get_max_masked_value;
pub use key::MaskKey;
pub use rule::Mask;

use super::cast::{SourceProperties, cast_exact};
use crate::{
    batch::{ColumnArray, ColumnBuilder},
    error::{Classify, ErrorKind, bail, ensure, error},
    schema::{CastError, Column, LogicalType},
    value::{OwnedValue, Value, decimal::DecimalDigits},
};

/// The minimum length at which pseudorandom bytes are treated as unique.
const MIN_UNIQUE_BYTES: usize = 10;
const HASH_BYTES: usize = 16;

/// The constraints shared by all columns that must be masked identically.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MaskDomain {
    /// The smallest length limit among the columns.
    pub max_length: usize,
    pub unique: bool,
}

impl MaskDomain {
    pub fn from_column(column: &Column, unique: bool) -> Self {
        let max_length = match column.logical_type {
            LogicalType::Text { length: Some(length), .. } | LogicalType::Binary { length: Some(length), .. } => {
                length as usize
            }
            _ => usize::MAX,
        };
        Self { max_length, unique }
    }

    pub fn merge(self, other: Self) -> Self {
        Self { max_length: self.max_length.min(other.max_length), unique: self.unique || other.unique }
    }
}

pub struct Masker {
    mask: Mask,
    column: Column,
    domain: MaskDomain,
    key: MaskKey,
    constant: OwnedValue,
}

#[derive(Default)]
struct MaskBuffers {
    input: String,
    text: String,
    bytes: Vec<u8>,
}

impl Masker {
    /// Fails if the results of `mask` cannot be stored in `column`.
    pub fn new(mask: Mask, column: Column, domain: MaskDomain, key: Option<&MaskKey>) -> Result<Self> {
        use LogicalType::*;
        ensure!(
            key.is_some() || !mask.is_keyed(),
            InvalidJobFile,
            "the mask `{}` needs mask_key under [export]",
            mask.get_name()
        );
        let logical_type = column.logical_type;
        let mut constant = OwnedValue::NULL;
        let is_text = matches!(logical_type, Text { .. } | Any) && column.value_constraints.labels.is_none();
        let is_number = logical_type.is_exact_number() || (matches!(logical_type, Float32 | Float64) && !domain.unique);
        let is_compatible = match &mask {
            Mask::Keep | Mask::Sql(_) => true,
            Mask::Null => {
                ensure!(column.nullable, InvalidJobFile, "the column is NOT NULL"; hint = "use another mask, such as a constant");
                true
            }
            Mask::Constant(text) => {
                constant = Self::parse_constant(text, &column)?;
                true
            }
            Mask::Hash if matches!(logical_type, Binary { .. }) => {
                !domain.unique || domain.max_length >= MIN_UNIQUE_BYTES
            }
            Mask::Hash => is_text || is_number || logical_type == Uuid,
            Mask::Digits => is_text || is_number,
            Mask::Email => is_text && domain.max_length >= text::get_min_email_length(domain.unique),
            Mask::Name => is_text,
            Mask::DateShift { .. } => {
                is_text
                    || matches!(
                        logical_type,
                        Date | Timestamp { .. } | TimestampUtc { .. } | TimestampWithOffset { .. }
                    )
            }
        };
        let unique = if domain.unique { "unique " } else { "" };
        ensure!(
            is_compatible,
            InvalidJobFile,
            "the mask `{}` has no results that fit a {unique}{}",
            mask.get_name(),
            column.format_type_name()
        );
        Ok(Self { mask, column, domain, key: key.cloned().unwrap_or_else(|| MaskKey::new("")), constant })
    }

    fn parse_constant(text: &str, column: &Column) -> Result<OwnedValue> {
        let bytes = text.strip_prefix("0x").and_then(|digits| hex::decode(digits).ok());
        let value = match column.logical_type {
            LogicalType::Binary { .. } => Value::Bytes(bytes.as_deref().unwrap_or(text.as_bytes())),
            LogicalType::Any => return Ok(OwnedValue::Text(text.to_owned())),
            _ => Value::Text(text),
        };
        cast_exact(value, SourceProperties { padded: false, assumed_utc: true }, column, &mut String::new())
            .map(Value::to_owned)
            .map_err(|cast_error| {
                error!(
                    InvalidJobFile,
                    "the constant does not fit {}: it is {}",
                    column.format_type_name(),
                    cast_error.get_description()
                )
            })
    }

    /// `array` has the column's values or, for a SQL mask, the expression's. `group_values` is a date shift's grouping column.
    pub fn apply(&self, array: &ColumnArray, group_values: Option<&ColumnArray>) -> Result<ColumnArray> {
        let mut out = ColumnBuilder::new(self.column.logical_type);
        let mut buffers = MaskBuffers::default();
        let mut cast_buffer = String::new();
        for row_index in 0..array.array().len() {
            let plaintext = array.get(row_index);
            let masked = match (&self.mask, plaintext) {
                (Mask::Keep | Mask::Sql(_), _) => plaintext,
                (Mask::Null | Mask::Constant(_), _) | (_, Value::Null) => {
                    out.push(if plaintext.is_null() { plaintext } else { self.constant.get() });
                    continue;
                }
                (_, Value::Text("") | Value::Bytes([]) | Value::NonFinite(_)) => plaintext,
                _ => self.apply_keyed_mask(
                    plaintext,
                    group_values.map(|group_values| group_values.get(row_index)),
                    &mut buffers,
                )?,
            };
            // In a dynamically typed column, the result keeps the storage class of the input.
            let is_dynamically_typed =
                self.column.value_constraints.affinity_fallback.is_some() && self.mask.is_keyed();
            if is_dynamically_typed || (self.column.logical_type == LogicalType::Any && !masked.is_null()) {
                out.push(masked);
                continue;
            }
            let to_error = |cast_error: CastError| {
                error!(
                    LossyConversion,
                    "a result does not fit {}: {}",
                    self.column.format_type_name(),
                    cast_error.get_description()
                )
            };
            out.push(
                cast_exact(masked, SourceProperties::from_column(&self.column), &self.column, &mut cast_buffer)
                    .map_err(to_error)?,
            );
        }
        out.finish()
    }

    fn apply_keyed_mask<'a>(
        &self,
        plaintext: Value,
        group_value: Option<Value>,
        buffers: &'a mut MaskBuffers,
    ) -> Result<Value<'a>> {
        let Self { key, domain, .. } = self;
        let MaskBuffers { input, text: out, bytes } = buffers;
        let build_error_message = || {
            format!(
                "the mask `{}` cannot be applied to a value of class {}",
                self.mask.get_name(),
                plaintext.get_class()
            )
        };
        out.clear();
        input.clear();
        match (&self.mask, plaintext) {
            (Mask::DateShift { days, .. }, _) => {
                group_value.inspect(|group_value| group_value.write_text(input));
                let group = group_value.map(|_| input.trim_end_matches(' '));
                return date::DateShifter::new(*days, &self.column)
                    .apply(key, plaintext, group, out)
                    .with_context_as(ErrorKind::Unsupported, build_error_message);
            }
            (Mask::Digits, Value::Text(text)) => {
                ensure!(
                    text.is_ascii() || !text.chars().any(|c| c.is_numeric() && !c.is_ascii()),
                    Unsupported,
                    "a value has digits other than 0 to 9"
                );
                digits::mask_text(key, text, bytes, out);
            }
            (Mask::Hash, Value::Uuid(id)) => {
                let id = uuid::Builder::from_random_bytes(key.derive(&id).to_u128().to_be_bytes());
                return Ok(Value::Uuid(id.into_uuid().into_bytes()));
            }
            (Mask::Hash, Value::Bytes(plaintext)) => {
                let is_fixed = matches!(self.column.logical_type, LogicalType::Binary { fixed: true, .. });
                bytes.resize(if is_fixed { plaintext.len() } else { domain.max_length.min(HASH_BYTES) }, 0);
                key.derive(plaintext).fill_bytes(bytes);
                return Ok(Value::Bytes(bytes));
            }
            (Mask::Digits | Mask::Hash, _) if !matches!(plaintext, Value::Text(_) | Value::RawText(_)) => {
                digits::mask_number(
                    key,
                    DecimalDigits::from_value(plaintext, input)
                        .with_context_as(ErrorKind::Unsupported, build_error_message)?,
                    bytes,
                    out,
                );
                return parse_as_same_class(plaintext, out)
                    .with_context_as(ErrorKind::Unsupported, build_error_message);
            }
            (Mask::Hash | Mask::Email | Mask::Name, _) => {
                plaintext.write_text(input);
                let text =
                    if self.column.logical_type.is_padded() { input.trim_end_matches(' ') } else { input.as_str() };
                match self.mask {
                    _ if text.is_empty() => out.push_str(input),
                    Mask::Email => text::write_email(key, text, *domain, out),
                    Mask::Name => text::write_name(key, text, *domain, out)?,
                    _ => text::write_hash(key, text, *domain, out)?,
                }
            }
            _ => bail!(Unsupported, "{}", build_error_message()),
        }
        Ok(Value::Text(out))
    }
}

fn parse_as_same_class<'a>(original: Value, number: &'a str) -> Option<Value<'a>> {
    Some(match original {
        Value::Int(_) => Value::Int(number.parse().ok()?),
        Value::Decimal(_, scale) => Value::Decimal(DecimalDigits::parse(number)?.to_unscaled(scale)?, scale),
        Value::Float32(_) => Value::Float32(number.parse().ok()?),
        Value::Float64(_) => Value::Float64(number.parse().ok()?),
        _ => Value::Number(number),
    })
}

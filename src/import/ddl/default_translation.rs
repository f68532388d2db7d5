//! Translates column defaults to another engine. What would change its meaning there is not translated.

use super::expression::Expression;
use crate::{
    engine::{Dialect, IdentifierCase},
    schema::{Catalog, Column, LogicalType},
    transform::cast::{self, SourceProperties},
    value::Value,
};

pub struct ExpressionTranslator {
    pub source: &'static dyn Dialect,
    pub target: &'static dyn Dialect,
    /// The source's types and server properties, without its tables.
    pub source_catalog: Catalog,
}

/// The value of an expression that contains only a literal and casts that do not change it.
pub enum Constant {
    Null,
    Bool(bool),
    Number(String),
    Text(String),
    /// The text form of a value of any other type.
    Other(String),
}

impl ExpressionTranslator {
    /// Translates the default `sql` of `source_column`, if it is a constant or the current time.
    pub fn translate_default(&self, sql: &str, source_column: &Column, target_column: &Column) -> Option<String> {
        let expression = Expression::parse(sql, self.source)?;
        let Some(constant) = self.evaluate_constant(&expression) else {
            return self.translate_current_time(&expression, source_column, target_column);
        };
        let is_textual = source_column.logical_type.is_textual();
        let text = match constant {
            Constant::Null => return Some("NULL".to_owned()),
            Constant::Text(text)
                if text.is_empty() && self.describe_source_column(source_column).value_constraints.rejects_empty =>
            {
                return Some("NULL".to_owned());
            }
            // Each engine has its own text form for these.
            Constant::Bool(_) if is_textual => return None,
            Constant::Number(digits) if is_textual => digits.parse::<i64>().ok()?.to_string(),
            Constant::Bool(value) => u8::from(value).to_string(),
            Constant::Number(text) | Constant::Text(text) | Constant::Other(text) => text,
        };
        let mut buffer = String::new();
        let value = cast::cast_exact(
            Value::Text(&text),
            SourceProperties::from_column(source_column),
            target_column,
            &mut buffer,
        )
        .ok()?;
        if target_column.value_constraints.numbers_as_text {
            return Some(self.target.format_text_literal(&value.to_string()));
        }
        self.target.format_literal(value)
    }

    pub(super) fn evaluate_constant(&self, expression: &Expression) -> Option<Constant> {
        match expression {
            Expression::Number(digits) => Some(Constant::Number(digits.clone())),
            Expression::Text(text) => Some(Constant::Text(text.clone())),
            Expression::Cast(operand, type_name) => self.cast_constant(self.evaluate_constant(operand)?, type_name),
            keyword if keyword.is_keyword("null") => Some(Constant::Null),
            keyword if keyword.is_keyword("true") => Some(Constant::Bool(true)),
            keyword if keyword.is_keyword("false") => Some(Constant::Bool(false)),
            _ => None,
        }
    }

    /// Returns `None` if the cast rounds, truncates or reformats `constant`.
    fn cast_constant(&self, constant: Constant, type_name: &str) -> Option<Constant> {
        let cast_type = self.resolve_source_type(type_name);
        let text = match constant {
            Constant::Null => return Some(constant),
            Constant::Bool(_) => return (cast_type.logical_type == LogicalType::Bool).then_some(constant),
            Constant::Number(_) | Constant::Other(_) if cast_type.logical_type.is_textual() => return None,
            Constant::Number(text) | Constant::Text(text) | Constant::Other(text) => text,
        };
        let mut buffer = String::new();
        let value = cast::cast_exact(Value::Text(&text), SourceProperties::default(), &cast_type, &mut buffer).ok()?;
        Some(match value {
            Value::Bool(value) => Constant::Bool(value),
            Value::Int(_) | Value::Decimal(..) | Value::Number(_) => Constant::Number(value.to_string()),
            _ if matches!(cast_type.logical_type, LogicalType::Text { .. }) => Constant::Text(text),
            _ => Constant::Other(text),
        })
    }

    /// Returns a column of the source engine's type `type_name`.
    pub(super) fn resolve_source_type(&self, type_name: &str) -> Column {
        let native_type = match self.source.get_capabilities().identifier_case {
            Some(IdentifierCase::Upper) => type_name.to_uppercase(),
            _ => type_name.to_lowercase(),
        };
        let mut column = Column { native_type, ..Column::new("", LogicalType::Native) };
        self.source.resolve_column_type(&mut column, &self.source_catalog);
        column.logical_type = column.logical_type.validate().map_or(LogicalType::Native, |()| column.logical_type);
        column
    }

    /// Returns `column` with its limits, which a manifest does not store.
    pub(super) fn describe_source_column(&self, column: &Column) -> Column {
        let mut described = column.clone();
        self.source.resolve_column_type(&mut described, &self.source_catalog);
        Column { logical_type: column.logical_type, ..described }
    }
}

//! Translates checks and index filters whose result is the same on both engines, for every row.

use super::{
    default_translation::{Constant, ExpressionTranslator},
    expression::Expression,
};
use crate::{
    schema::{Column, LogicalType},
    value::Value,
};

/// Returns the source's column and the target's for an identifier, and whether that is quoted.
pub type ColumnResolver<'r, 'c> = &'r dyn Fn(&str, bool) -> Option<(&'c Column, &'c Column)>;

struct PredicateTranslator<'r, 'c> {
    translator: &'r ExpressionTranslator,
    resolve_column: ColumnResolver<'r, 'c>,
}

/// A translated expression of an exact numeric type.
struct NumericOperand {
    sql: String,
    source_type: LogicalType,
    target_type: LogicalType,
}

impl ExpressionTranslator {
    /// Translates comparisons of exact numbers, tests for NULL, and equality of booleans and of text that no
    /// collation affects. Division is never translated, because engines round its result differently.
    pub fn translate_predicate(&self, sql: &str, resolve_column: ColumnResolver) -> Option<String> {
        PredicateTranslator { translator: self, resolve_column }
            .translate_condition(&Expression::parse(sql, self.source)?)
    }
}

impl<'c> PredicateTranslator<'_, 'c> {
    fn translate_condition(&self, expression: &Expression) -> Option<String> {
        let get_negation = |is_negated: bool| if is_negated { "NOT " } else { "" };
        Some(match expression {
            Expression::Connective(operator, operands) => {
                let translate = |operand| Some(format!("({})", self.translate_condition(operand)?));
                operands.iter().map(translate).collect::<Option<Vec<_>>>()?.join(&format!(" {operator} "))
            }
            // A filtered index cannot have NOT on every engine.
            Expression::Not(column) if matches!(**column, Expression::Identifier { .. }) => {
                self.translate_boolean_pair(column, &Expression::Number("0".into()))?.join(" = ")
            }
            Expression::Not(operand) => format!("NOT ({})", self.translate_condition(operand)?),
            Expression::IsNull { operand, is_negated } => {
                let (_, target) = self.find_column(operand)?;
                format!("{} IS {}NULL", self.quote_column(target), get_negation(*is_negated))
            }
            Expression::Comparison(left, operator, right) => {
                let [left, right] = self.translate_operands(left, right, ["=", "<>"].contains(operator))?;
                format!("{left} {operator} {right}")
            }
            Expression::In { operand, items, is_negated } => {
                let pairs = items.iter().map(|item| self.translate_operands(operand, item, true));
                let pairs = pairs.collect::<Option<Vec<_>>>()?;
                let items: Vec<_> = pairs.iter().map(|[_, item]| item.as_str()).collect();
                format!("{} {}IN ({})", pairs.first()?[0], get_negation(*is_negated), items.join(", "))
            }
            column => self.translate_boolean_pair(column, &Expression::Number("1".into()))?.join(" = "),
        })
    }

    fn translate_operands(&self, left: &Expression, right: &Expression, is_equality: bool) -> Option<[String; 2]> {
        if let Some((left, right)) = self.translate_number(left).zip(self.translate_number(right)) {
            return Some([left.sql, right.sql]);
        }
        if !is_equality {
            return None;
        }
        let translate_pair = |column, operand| {
            self.translate_text_pair(column, operand).or_else(|| self.translate_boolean_pair(column, operand))
        };
        let translate_reversed = || translate_pair(right, left).map(|[column, operand]| [operand, column]);
        translate_pair(left, right).or_else(translate_reversed)
    }

    /// Looks through casts that change no value of the column.
    fn find_column(&self, expression: &Expression) -> Option<(&'c Column, &'c Column)> {
        match expression {
            Expression::Identifier { name, is_quoted } => (self.resolve_column)(name, *is_quoted),
            Expression::Cast(operand, type_name) => {
                let cast_type = self.translator.resolve_source_type(type_name);
                let has_same_collation = !cast_type.value_constraints.loose_equality;
                self.find_column(operand).filter(|(source, _)| {
                    has_same_collation && is_lossless_cast(source.logical_type, cast_type.logical_type)
                })
            }
            _ => None,
        }
    }

    fn quote_column(&self, column: &Column) -> String {
        self.translator.target.quote_identifier(&column.name)
    }

    fn translate_number(&self, expression: &Expression) -> Option<NumericOperand> {
        if let Some(constant) = self.translator.evaluate_constant(expression) {
            let Constant::Number(sql) = constant else { return None };
            let literal_type = match sql.parse::<i64>() {
                Ok(value) if i32::try_from(value).is_ok() => LogicalType::Int { bits: 32 },
                Ok(_) => LogicalType::INT64,
                Err(_) => LogicalType::NUMBER,
            };
            let source_type = match expression {
                Expression::Cast(_, type_name) => self.translator.resolve_source_type(type_name).logical_type,
                _ => literal_type,
            };
            return Some(NumericOperand { sql, source_type, target_type: literal_type });
        }
        match expression {
            Expression::Identifier { .. } => {
                let (source, target) = self.find_column(expression)?;
                let is_numeric = |column: &Column| {
                    column.logical_type.is_exact_number() && !column.value_constraints.numbers_as_text
                };
                (is_numeric(&self.translator.describe_source_column(source)) && is_numeric(target)).then(|| {
                    NumericOperand {
                        sql: self.quote_column(target),
                        source_type: source.logical_type,
                        target_type: target.logical_type,
                    }
                })
            }
            Expression::Cast(operand, type_name) => {
                let operand = self.translate_number(operand)?;
                let source_type = self.translator.resolve_source_type(type_name).logical_type;
                is_lossless_cast(operand.source_type, source_type).then_some(NumericOperand { source_type, ..operand })
            }
            Expression::Arithmetic(left, operator, right) => {
                self.translate_arithmetic(self.translate_number(left)?, operator, self.translate_number(right)?)
            }
            condition => self.translate_truth_value(condition),
        }
    }

    fn translate_arithmetic(
        &self,
        left: NumericOperand,
        operator: &str,
        right: NumericOperand,
    ) -> Option<NumericOperand> {
        let ExpressionTranslator { source, target, .. } = self.translator;
        let is_integer =
            |logical_type| matches!(logical_type, LogicalType::Int { .. } | LogicalType::Decimal { scale: 0, .. });
        let has_integer_operands = is_integer(left.target_type) && is_integer(right.target_type);
        let is_exact = has_integer_operands
            || source.get_capabilities().has_decimal_arithmetic && target.get_capabilities().has_decimal_arithmetic;
        let get_result_type = |left, right| match (left, right) {
            (LogicalType::Int { bits: left }, LogicalType::Int { bits: right }) => {
                LogicalType::Int { bits: left.max(right) }
            }
            _ if is_integer(left) && is_integer(right) => LogicalType::Decimal { precision: 38, scale: 0 },
            _ => LogicalType::NUMBER,
        };
        let source_type = get_result_type(left.source_type, right.source_type);
        let target_type = get_result_type(left.target_type, right.target_type);
        let can_overflow =
            matches!(target_type, LogicalType::Int { .. }) && !is_lossless_cast(source_type, target_type);
        let sql = format!("({} {operator} {})", left.sql, right.sql);
        (is_exact && !can_overflow).then_some(NumericOperand { sql, source_type, target_type })
    }

    /// Translates a test for NULL that is used as a value, which not every engine allows.
    fn translate_truth_value(&self, condition: &Expression) -> Option<NumericOperand> {
        let Expression::IsNull { .. } = condition else { return None };
        let sql = format!("CASE WHEN {} THEN 1 ELSE 0 END", self.translate_condition(condition)?);
        Some(NumericOperand {
            sql,
            source_type: LogicalType::Int { bits: 8 },
            target_type: LogicalType::Int { bits: 32 },
        })
    }

    fn translate_boolean_pair(&self, column: &Expression, constant: &Expression) -> Option<[String; 2]> {
        let (_, target) = self.find_column(column).filter(|(source, _)| source.logical_type == LogicalType::Bool)?;
        let value = match self.translator.evaluate_constant(constant)? {
            Constant::Bool(value) => value,
            Constant::Number(digits) if digits == "0" || digits == "1" => digits == "1",
            _ => return None,
        };
        let value = match target.logical_type {
            LogicalType::Bool => Value::Bool(value),
            LogicalType::Int { .. } | LogicalType::Decimal { .. } => Value::Int(value.into()),
            _ => return None,
        };
        Some([self.quote_column(target), self.translator.target.format_literal(value)?])
    }

    fn translate_text_pair(&self, column: &Expression, operand: &Expression) -> Option<[String; 2]> {
        let (source, target) = self.find_text_column(column)?;
        let Some(constant) = self.translator.evaluate_constant(operand) else {
            let (other_source, other_target) = self.find_text_column(operand)?;
            let is_padded =
                [&source, target, &other_source, other_target].iter().any(|column| column.logical_type.is_padded());
            return (!is_padded).then(|| [self.quote_column(target), self.quote_column(other_target)]);
        };
        let Constant::Text(text) = constant else { return None };
        let is_null_on_either_engine =
            text.is_empty() && (source.value_constraints.rejects_empty || target.value_constraints.rejects_empty);
        // Where one engine ignores padding and the other does not, only a literal of the full length is safe.
        let has_same_padding = match source.logical_type {
            LogicalType::Text { fixed: true, .. } if text.ends_with(' ') => false,
            LogicalType::Text { fixed: true, length, .. } if !target.logical_type.is_padded() => {
                length.is_some_and(|length| text.chars().count() == length as usize)
            }
            _ => source.logical_type.is_padded() == target.logical_type.is_padded(),
        };
        (has_same_padding && !is_null_on_either_engine)
            .then(|| [self.quote_column(target), self.translator.target.format_text_literal(&text)])
    }

    /// Finds a column that both engines compare by its characters alone.
    fn find_text_column(&self, expression: &Expression) -> Option<(Column, &'c Column)> {
        let (source, target) = self.find_column(expression)?;
        let source = self.translator.describe_source_column(source);
        let is_exact = |column: &Column| {
            matches!(column.logical_type, LogicalType::Text { .. })
                && column.collation.is_none()
                && !column.value_constraints.loose_equality
        };
        (is_exact(&source) && is_exact(target) && self.translator.target.supports_equality(target))
            .then_some((source, target))
    }
}

/// Whether a cast from `from` to `to` changes no value, and fails for none.
fn is_lossless_cast(from: LogicalType, to: LogicalType) -> bool {
    let get_digits = |logical_type| match logical_type {
        LogicalType::Int { bits } => Some((LogicalType::get_integer_range(bits).1.ilog10() as u8 + 1, 0)),
        LogicalType::Decimal { precision, scale } => Some((precision.saturating_sub(scale), scale)),
        _ => None,
    };
    match (from, to) {
        (_, LogicalType::NUMBER) => from.is_exact_number(),
        (LogicalType::Int { bits: from }, LogicalType::Int { bits: to }) => from <= to,
        (_, LogicalType::Decimal { .. }) => {
            get_digits(from).zip(get_digits(to)).is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1)
        }
        (LogicalType::Text { .. }, LogicalType::Text { length: None, fixed: false, .. }) => true,
        _ => false,
    }
}

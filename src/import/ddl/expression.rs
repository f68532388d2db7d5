//! Parses the subset of SQL expressions that can be translated between engines.

use crate::{
    engine::Dialect,
    sql::tokenizer::{self, Token, TokenKind},
};

/// Bounds the recursion over an expression from an untrusted bundle.
const MAX_DEPTH: usize = 64;
/// The words that can follow the first word of a type name.
const TYPE_WORDS: [&str; 7] = ["varying", "precision", "with", "without", "local", "time", "zone"];

#[derive(Clone, Debug, PartialEq)]
pub enum Expression {
    Identifier {
        name: String,
        is_quoted: bool,
    },
    /// An optional minus sign, and digits with at most one decimal point.
    Number(String),
    Text(String),
    /// The function's name is in lower case. `AT TIME ZONE` is parsed as a call of `timezone`.
    Call(String, Vec<Expression>),
    /// The type is in the source engine's syntax, without quotes.
    Cast(Box<Expression>, String),
    Array(Vec<Expression>),
    Arithmetic(Box<Expression>, &'static str, Box<Expression>),
    Comparison(Box<Expression>, &'static str, Box<Expression>),
    IsNull {
        operand: Box<Expression>,
        is_negated: bool,
    },
    In {
        operand: Box<Expression>,
        items: Vec<Expression>,
        is_negated: bool,
    },
    Not(Box<Expression>),
    /// `AND` or `OR`.
    Connective(&'static str, Vec<Expression>),
}

impl Expression {
    /// Returns `None` if `sql` uses any syntax outside the subset.
    pub fn parse(sql: &str, dialect: &dyn Dialect) -> Option<Self> {
        let mut tokens = tokenizer::tokenize(sql, dialect.get_capabilities().bracket_quotes).ok()?;
        tokens.retain(|token| token.kind != TokenKind::Comment);
        let mut parser = ExpressionParser { tokens: &tokens, depth: 0 };
        let expression = parser.parse_expression()?;
        parser.tokens.is_empty().then_some(expression)
    }

    pub fn is_keyword(&self, keyword: &str) -> bool {
        matches!(self, Self::Identifier { name, is_quoted: false } if name.eq_ignore_ascii_case(keyword))
    }
}

struct ExpressionParser<'t, 's> {
    tokens: &'t [Token<'s>],
    depth: usize,
}

impl<'t, 's> ExpressionParser<'t, 's> {
    fn take_token(&mut self, is_expected: impl Fn(&Token) -> bool) -> Option<&'t Token<'s>> {
        self.tokens.first().filter(|token| is_expected(token))?;
        self.tokens.split_off_first()
    }

    /// Consumes the words or symbols if all of them come next.
    fn accept_tokens(&mut self, expected: &[&str]) -> bool {
        let Some((next, remaining_tokens)) = self.tokens.split_at_checked(expected.len()) else { return false };
        let is_match = next.iter().zip(expected).all(|(token, text)| token.is_keyword_or_symbol(text));
        if is_match {
            self.tokens = remaining_tokens;
        }
        is_match
    }

    fn expect_token(&mut self, expected: &str) -> Option<()> {
        self.accept_tokens(&[expected]).then_some(())
    }

    fn increase_depth(&mut self) -> Option<()> {
        self.depth += 1;
        (self.depth <= MAX_DEPTH).then_some(())
    }

    fn parse_expression(&mut self) -> Option<Expression> {
        self.parse_connective("OR", |parser| parser.parse_connective("AND", Self::parse_negation))
    }

    fn parse_connective(
        &mut self,
        operator: &'static str,
        parse_operand: impl Fn(&mut Self) -> Option<Expression>,
    ) -> Option<Expression> {
        let mut operands = vec![parse_operand(self)?];
        while self.accept_tokens(&[operator]) {
            operands.push(parse_operand(self)?);
        }
        if operands.len() == 1 { operands.pop() } else { Some(Expression::Connective(operator, operands)) }
    }

    fn parse_negation(&mut self) -> Option<Expression> {
        let outer_depth = self.depth;
        self.increase_depth()?;
        let expression = if self.accept_tokens(&["not"]) {
            Expression::Not(Box::new(self.parse_negation()?))
        } else {
            self.parse_comparison()?
        };
        self.depth = outer_depth;
        Some(expression)
    }

    /// Comparisons do not chain, because their precedence differs between engines.
    fn parse_comparison(&mut self) -> Option<Expression> {
        let operand = Box::new(self.parse_sum()?);
        if self.accept_tokens(&["is"]) {
            let is_negated = self.accept_tokens(&["not"]);
            return self.expect_token("null").map(|()| Expression::IsNull { operand, is_negated });
        }
        let is_negated = self.accept_tokens(&["not"]);
        if self.accept_tokens(&["in", "("]) {
            return Some(Expression::In { operand, items: self.parse_list(")")?, is_negated });
        }
        if self.accept_tokens(&["between"]) {
            // The operand is duplicated, so nested operands would grow exponentially.
            if !matches!(*operand, Expression::Identifier { .. }) {
                return None;
            }
            let lower_bound = Expression::Comparison(operand.clone(), ">=", Box::new(self.parse_sum()?));
            self.expect_token("and")?;
            let upper_bound = Expression::Comparison(operand, "<=", Box::new(self.parse_sum()?));
            let range = Expression::Connective("AND", vec![lower_bound, upper_bound]);
            return Some(if is_negated { Expression::Not(Box::new(range)) } else { range });
        }
        if is_negated {
            return None;
        }
        let Some(operator) = self.parse_comparison_operator() else { return Some(*operand) };
        Some(match (operator, self.parse_sum()?) {
            (_, Expression::Call(name, arguments)) if name == "any" || name == "all" => {
                let [Expression::Array(items)] = <[_; 1]>::try_from(arguments).ok()? else { return None };
                let is_negated = name == "all";
                let expected_operator = if is_negated { "<>" } else { "=" };
                if operator != expected_operator {
                    return None;
                }
                Expression::In { operand, items, is_negated }
            }
            (_, right) => Expression::Comparison(operand, operator, Box::new(right)),
        })
    }

    fn parse_comparison_operator(&mut self) -> Option<&'static str> {
        const OPERATORS: [(&[&str], &str); 8] = [
            (&["<", ">"], "<>"),
            (&["!", "="], "<>"),
            (&["<", "="], "<="),
            (&[">", "="], ">="),
            (&["=", "="], "="),
            (&["="], "="),
            (&["<"], "<"),
            (&[">"], ">"),
        ];
        OPERATORS.into_iter().find(|(symbols, _)| self.accept_tokens(symbols)).map(|(_, operator)| operator)
    }

    fn parse_sum(&mut self) -> Option<Expression> {
        self.parse_arithmetic(&["+", "-"], |parser| parser.parse_arithmetic(&["*"], Self::parse_signed))
    }

    fn parse_arithmetic(
        &mut self,
        operators: &[&'static str],
        parse_operand: impl Fn(&mut Self) -> Option<Expression>,
    ) -> Option<Expression> {
        let mut left = parse_operand(self)?;
        while let Some(operator) = operators.iter().find(|operator| self.accept_tokens(&[operator])) {
            self.increase_depth()?;
            left = Expression::Arithmetic(Box::new(left), operator, Box::new(parse_operand(self)?));
        }
        Some(left)
    }

    fn parse_signed(&mut self) -> Option<Expression> {
        if !self.accept_tokens(&["-"]) {
            self.accept_tokens(&["+"]);
            return self.parse_postfix();
        }
        Some(match self.parse_postfix()? {
            Expression::Number(digits) if !digits.starts_with('-') => Expression::Number(format!("-{digits}")),
            operand => Expression::Arithmetic(Box::new(Expression::Number("0".into())), "-", Box::new(operand)),
        })
    }

    fn parse_postfix(&mut self) -> Option<Expression> {
        let mut operand = self.parse_casts()?;
        while self.accept_tokens(&["at", "time", "zone"]) {
            self.increase_depth()?;
            operand = Expression::Call("timezone".into(), vec![self.parse_casts()?, operand]);
        }
        Some(operand)
    }

    fn parse_casts(&mut self) -> Option<Expression> {
        let mut operand = self.parse_primary()?;
        while self.accept_tokens(&[":", ":"]) {
            self.increase_depth()?;
            let type_name = self.parse_type()?;
            operand = match (operand, type_name.strip_suffix("[]")) {
                (Expression::Array(items), Some(item_type)) => {
                    let cast_item = |item| Expression::Cast(Box::new(item), item_type.to_owned());
                    Expression::Array(items.into_iter().map(cast_item).collect())
                }
                (operand, _) => Expression::Cast(Box::new(operand), type_name),
            };
        }
        Some(operand)
    }

    fn parse_primary(&mut self) -> Option<Expression> {
        if self.accept_tokens(&["("]) {
            let inner = self.parse_expression()?;
            return self.expect_token(")").map(|()| inner);
        }
        if self.accept_tokens(&["array", "["]) {
            return self.parse_list("]").map(Expression::Array);
        }
        if self.accept_tokens(&["."]) {
            let fraction = self.take_token(|token| token.kind == TokenKind::Number && !token.text.contains('.'))?;
            return Some(Expression::Number(format!("0.{}", fraction.text)));
        }
        self.accept_tokens(&["pg_catalog", "."]);
        let token = self.take_token(|token| token.kind != TokenKind::Symbol)?;
        if token.kind == TokenKind::Number {
            return (token.text.matches('.').count() <= 1).then(|| Expression::Number(token.text.to_owned()));
        }
        if token.kind == TokenKind::String {
            return Some(Expression::Text(token.to_unquoted()));
        }
        if let Some(string) = self.take_token(|next| next.kind == TokenKind::String) {
            let text = Expression::Text(string.to_unquoted());
            let is_typed = token.is_keyword_or_symbol("date") || token.is_keyword_or_symbol("timestamp");
            return if is_typed {
                Some(Expression::Cast(Box::new(text), token.text.into()))
            } else {
                token.is_keyword_or_symbol("n").then_some(text)
            };
        }
        if self.accept_tokens(&["("]) {
            return self.parse_call(token.to_unquoted().to_lowercase());
        }
        Some(Expression::Identifier { name: token.to_unquoted(), is_quoted: token.kind == TokenKind::QuotedName })
    }

    /// Starts after the opening parenthesis.
    fn parse_call(&mut self, name: String) -> Option<Expression> {
        let call = match name.as_str() {
            "cast" => {
                let operand = self.parse_expression()?;
                self.expect_token("as")?;
                Expression::Cast(Box::new(operand), self.parse_type()?)
            }
            "convert" => {
                let type_name = self.parse_type()?;
                self.expect_token(",")?;
                let operand = self.parse_expression()?;
                // Only the default style leaves the meaning of the cast unchanged.
                if self.accept_tokens(&[","]) {
                    self.parse_expression().filter(|style| *style == Expression::Number("0".into()))?;
                }
                Expression::Cast(Box::new(operand), type_name)
            }
            "extract" => {
                let field = Expression::Text(self.take_token(|token| token.kind != TokenKind::Symbol)?.to_unquoted());
                self.expect_token("from")?;
                Expression::Call("date_part".into(), vec![field, self.parse_expression()?])
            }
            _ => return Some(Expression::Call(name, self.parse_list(")")?)),
        };
        self.expect_token(")").map(|()| call)
    }

    fn parse_list(&mut self, closing_symbol: &str) -> Option<Vec<Expression>> {
        let mut items = Vec::new();
        while !self.accept_tokens(&[closing_symbol]) {
            if !items.is_empty() {
                self.expect_token(",")?;
            }
            items.push(self.parse_expression()?);
        }
        Some(items)
    }

    fn parse_type(&mut self) -> Option<String> {
        let mut type_name = self.take_token(|token| token.is_name())?.to_unquoted();
        loop {
            if self.accept_tokens(&["."]) {
                type_name += &format!(".{}", self.take_token(|token| token.is_name())?.to_unquoted());
            } else if self.accept_tokens(&["[", "]"]) {
                type_name += "[]";
            } else if self.accept_tokens(&["("]) {
                type_name += "(";
                while let Some(token) = self.take_token(|token| !token.is_keyword_or_symbol(")")) {
                    type_name += token.text;
                }
                self.expect_token(")")?;
                type_name += ")";
            } else if let Some(word) =
                self.take_token(|token| TYPE_WORDS.iter().any(|word| token.is_keyword_or_symbol(word)))
            {
                type_name += &format!(" {}", word.text);
            } else {
                return Some(type_name);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::postgres::DIALECT;

    #[test]
    fn rejects_expressions_deeper_than_the_limit() {
        let repeat_count = 100_000;
        for sql in [
            format!("{}1{}", "(".repeat(repeat_count), ")".repeat(repeat_count)),
            format!("1{}", " + 1".repeat(repeat_count)),
            format!("1{}", "::integer".repeat(repeat_count)),
            format!("{}true", "NOT ".repeat(repeat_count)),
        ] {
            assert_eq!(Expression::parse(&sql, DIALECT), None);
        }
        assert!(Expression::parse(&format!("a = 1{}", " OR a = 1".repeat(repeat_count)), DIALECT).is_some());
    }
}

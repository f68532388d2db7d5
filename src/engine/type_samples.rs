//! The boundary values that `ibb selftest` round-trips through an engine.

/// A native type, with values at its boundaries. NULL is always tested as well.
#[derive(Clone, Copy, Debug)]
pub struct TypeSample {
    pub native_type: &'static str,
    /// Expressions in the engine's SQL.
    pub values: &'static [&'static str],
    /// A server-side expression that converts the column `v` to text without loss.
    pub text_expression: &'static str,
}

impl TypeSample {
    pub const fn new(native_type: &'static str, values: &'static [&'static str]) -> Self {
        Self { native_type, values, text_expression: "v" }
    }

    pub const fn with_text_expression(self, text_expression: &'static str) -> Self {
        Self { text_expression, ..self }
    }
}

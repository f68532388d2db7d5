//! What this module needs to know about an engine.

use super::Syntax;

pub trait Grammar {
    fn get_lexical_syntax(&self) -> Syntax;

    /// The allow-list of functions and parameterized types that an expression from a bundle may use without
    /// `--trust-expressions`. In lower case.
    fn get_allowed_functions(&self) -> &'static [&'static str];
}

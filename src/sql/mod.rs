//! SQL text processing that engines share: a tokenizer, validation of expressions from bundles, and hooks.

mod delimited;
mod functions;
mod grammar;
pub mod hooks;
mod syntax;
pub mod tokenizer;
mod validation;

pub use functions::calls_user_function;
pub use grammar::Grammar;
pub use syntax::Syntax;
pub use validation::{DisallowedFunction, SqlValidator};

//! Tests of `crate::sql` that need an engine's grammar, which that layer cannot import.

mod hooks;
mod tokenizer;
mod validation;

//! The documents that `--json` prints. Scripts parse them, so a serialized name or type never changes.
//!
//! The library's reports, such as `ImportReport`, serialize themselves, and are embedded here.

pub mod bundles;
pub mod comparisons;
pub mod targets;
pub mod tools;

use serde::Serialize;
use serde_json::Value;

use crate::error::{Diagnostic, Error, ErrorKind};

/// The fields that every document has, beside those of its command.
#[derive(Serialize)]
pub struct OutcomeJson<'a> {
    ok: bool,
    #[serde(flatten)]
    error: Option<ErrorJson<'a>>,
}

impl<'a> OutcomeJson<'a> {
    pub fn new(error: Option<&'a Error>) -> Self {
        Self { ok: error.is_none(), error: error.map(ErrorJson::new) }
    }
}

/// The fields of a failed command or target.
#[derive(Serialize)]
struct ErrorJson<'a> {
    error: &'a Error,
    error_code: ErrorKind,
    diagnostics: &'a [Diagnostic],
}

impl<'a> ErrorJson<'a> {
    fn new(error: &'a Error) -> Self {
        Self { error, error_code: error.kind(), diagnostics: error.diagnostics() }
    }
}

/// Converts `document` to a tree, whose keys are sorted.
pub fn to_value(document: impl Serialize) -> Value {
    serde_json::to_value(document).expect("a document has only string keys")
}

/// Adds `fields` to `object` in place, because a document with many tables is too large to copy.
pub fn add_fields(object: &mut Value, fields: impl Serialize) {
    if let Value::Object(fields) = to_value(fields) {
        fields.into_iter().for_each(|(key, value)| object[key] = value);
    }
}

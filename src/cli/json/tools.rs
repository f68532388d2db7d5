//! The documents of `schema`, `selftest`, `init`, `keygen`, `demo`, `completions` and `man`.

use std::{borrow::Cow, collections::BTreeMap};

use serde::Serialize;
use serde_json::Value;

use crate::{config::init::InitReport, selftest::SelftestItem};

#[derive(Serialize)]
pub struct SchemaJson<'a> {
    pub statements: &'a [String],
    pub notes: &'a [String],
}

#[derive(Serialize)]
pub struct SelftestJson<'a> {
    pub items: &'a [SelftestItem],
}

#[derive(Serialize)]
pub struct InitJson<'a> {
    pub file: Cow<'a, str>,
    #[serde(flatten)]
    pub changes: &'a InitReport,
}

/// By the job-file key that accepts the file, such as `encrypt_to`.
pub type KeygenJson<'a> = BTreeMap<String, KeyFileJson<'a>>;

#[derive(Serialize)]
pub struct KeyFileJson<'a> {
    pub file: Cow<'a, str>,
    /// `None` for a secret key file.
    #[serde(rename = "key")]
    pub public_key: Option<&'a str>,
}

#[derive(Serialize)]
pub struct DemoJson<'a> {
    #[serde(rename = "dir")]
    pub directory: Cow<'a, str>,
    pub steps: Vec<DemoStepJson>,
}

#[derive(Serialize)]
pub struct DemoStepJson {
    pub command: String,
    /// The document of `command`, without the fields of `OutcomeJson`.
    pub result: Value,
}

#[derive(Serialize)]
pub struct CompletionsJson<'a> {
    pub script: &'a str,
}

#[derive(Serialize)]
pub struct ManJson<'a> {
    #[serde(rename = "folder")]
    pub directory: &'a str,
}

//! Runs one operation on several targets in parallel, and combines the results.

use anyhow::Result;
use serde::Serialize;

use super::{
    CommandOutcome,
    json::targets::{TargetJson, TargetsJson},
};
use crate::{error::Error, import::ImportTarget, runtime};

/// The result of the operation on one target.
pub struct TargetResult<T> {
    pub json: T,
    pub text: String,
    pub error: Option<Error>,
}

/// Runs `operation` on all `targets` in parallel. A failure on one target does not stop the others.
pub fn run_on_each_target<T: Serialize + Send>(
    targets: &[ImportTarget],
    operation: impl Fn(&ImportTarget) -> Result<TargetResult<T>> + Sync,
) -> Result<CommandOutcome> {
    let results = runtime::map_on_threads(targets.len(), targets, |target| {
        let result = match operation(target) {
            Ok(TargetResult { json, text, error }) => TargetResult { json: Some(json), text, error },
            Err(error) => TargetResult { json: None, text: "failed".to_owned(), error: Some(error.into()) },
        };
        Ok((target.database.get_redacted_url(), result))
    })?;
    let text = results.iter().map(|(label, result)| format!("{label}: {}\n", result.text)).collect();
    let documents =
        results.iter().map(|(label, result)| TargetJson::new(label, result.json.as_ref(), result.error.as_ref()));
    let json = TargetsJson { targets: documents.collect() };
    let errors = results.iter().filter_map(|(label, result)| Some((label.as_str(), result.error.clone()?)));
    Ok(CommandOutcome::new(json, text).with_target_errors(errors))
}

//! Pins the names and values that scripts and stored data depend on. `fixtures/golden/README.md` lists the files.

mod flags;
mod json_fields;
mod mask_outputs;
mod serialized_names;

use std::{collections::BTreeSet, fs, path::Path};

use crate::support::get_repository_path;

/// Returns the pinned lines. Writes `actual` to the target directory, from where new lines can be pinned.
fn read_golden_lines(file_name: &str, actual: &BTreeSet<String>) -> Vec<String> {
    let actual_text: String = actual.iter().map(|line| format!("{line}\n")).collect();
    fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(file_name), actual_text).unwrap();
    let text = fs::read_to_string(get_repository_path("fixtures/golden").join(file_name)).unwrap();
    assert!(!text.is_empty(), "{file_name} is empty");
    text.lines().map(str::to_owned).collect()
}

#[track_caller]
fn assert_contains_golden_lines(file_name: &str, actual: &BTreeSet<String>) {
    let expected = read_golden_lines(file_name, actual);
    let missing: Vec<_> = expected.iter().filter(|line| !actual.contains(*line)).collect();
    assert!(missing.is_empty(), "these lines of {file_name} no longer hold: {missing:#?}");
}

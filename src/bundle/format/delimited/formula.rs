//! Prevents formula injection in the CSV reports that users open in a spreadsheet.

/// Returns the prefix to write before `text`: an apostrophe if a spreadsheet could evaluate it. Text that starts with an
/// apostrophe gets one too, so that the escape is reversible.
pub fn get_formula_escape(text: &str) -> &'static str {
    let needs_escape =
        text.starts_with(['\'', '\t', '\r', '\n']) || text.trim_start().starts_with(['=', '+', '-', '@']);
    if needs_escape { "'" } else { "" }
}

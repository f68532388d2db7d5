//! Generates a job file from a source, or updates its schema baseline, `[export.seen]`.

use std::{fmt::Write as _, fs, io::Write as _, path::Path};

use anyhow::{Context, Result};
use serde::Serialize;
use toml_edit::{Array, DocumentMut, Item, Key, Table, value};

use super::{Job, interpolation, pii_detection, read_text};
use crate::{
    error::{Classify, ErrorKind, ensure},
    export::{self, SchemaBaseline, TableInventory},
    runtime::{self, Progress},
};

const TEMPLATE: &str = include_str!("template.toml");
/// A list that is wider than this is written with one entry per line.
const MAX_LINE_WIDTH: usize = 100;

#[derive(Serialize)]
pub struct InitReport {
    #[serde(rename = "tables")]
    pub table_count: usize,
    /// The objects that were not in the baseline.
    pub added: Vec<String>,
    /// The objects that the source no longer has.
    pub removed: Vec<String>,
    /// Masks for new columns that may contain personal data and have no rule.
    pub suggestions: Vec<MaskSuggestion>,
    /// The columns that an update did not add to the baseline, because they may contain personal data and have no rule.
    pub pending: Vec<String>,
}

#[derive(Serialize)]
pub struct MaskSuggestion {
    pub table: String,
    pub column: String,
    pub mask: &'static str,
}

/// Updates the file that `job` was read from, or else writes a new one.
pub fn run(job: &Job, connection_string: &str, progress: &dyn Progress) -> Result<InitReport> {
    let path = job.get_path();
    let database = job.resolve_source(connection_string)?.database;
    let options = job.resolve_static_export_options()?;
    let mut source = database.connect_source()?;
    let mut catalog = source.read_catalog()?;
    let tables = export::list_table_inventories(&mut *source, &mut catalog, &options, progress)?;
    let mut current_baseline =
        SchemaBaseline::from_tables(tables.iter().map(|inventory| &*inventory.table), &catalog.sequences);
    let mut suggestions = Vec::new();
    let mut pending = Vec::new();
    for inventory in &tables {
        let undecided = suggest_masks(inventory, &options.baseline);
        // A flag can select a table that the job file excludes, so its columns stay out of the baseline too.
        if job.path.is_some() {
            for MaskSuggestion { table, column, .. } in &undecided {
                current_baseline.tables.entry(table.clone()).or_default().retain(|name| name != column);
                if inventory.is_selected {
                    pending.push(format!("{table}.{column}"));
                }
            }
        }
        if inventory.is_selected {
            suggestions.extend(undecided);
        }
    }
    let text = match &job.path {
        Some(path) => read_text(path)?,
        None => TEMPLATE.replace(
            "\"{source}\"",
            &value(interpolation::build_job_file_url(connection_string, &database.get_redacted_url())).to_string(),
        ),
    };
    let mut document: DocumentMut =
        text.parse().ok().context_as(ErrorKind::ConcurrentChange, "the job file changed while it was read")?;
    write_baseline(&mut document, &current_baseline, &format_suggestions(&suggestions, &text))
        .context_as(ErrorKind::InvalidJobFile, "[export] or [export.seen] is not a section")?;
    let text = document.to_string();
    ensure!(
        Job::parse(&text, path)?.resolve_static_export_options()?.baseline == current_baseline,
        InvalidJobFile,
        "the job file cannot be updated"
    );
    write_job_file(path, &text, job.path.is_some()).with_context(|| format!("cannot write {}", path.display()))?;
    let added = current_baseline.list_difference(&options.baseline);
    let removed = options.baseline.list_difference(&current_baseline);
    Ok(InitReport { table_count: current_baseline.tables.len(), added, removed, suggestions, pending })
}

fn suggest_masks(
    TableInventory { table, has_rule: is_decided, .. }: &TableInventory,
    baseline: &SchemaBaseline,
) -> Vec<MaskSuggestion> {
    let baseline_columns = baseline.tables.get(&table.name.to_string());
    let columns_without_rule =
        table.columns.iter().zip(is_decided).filter(|(_, is_decided)| !**is_decided).map(|(column, _)| column);
    columns_without_rule
        .filter(|column| baseline_columns.is_none_or(|baseline_columns| !baseline_columns.contains(&column.name)))
        .filter_map(|column| {
            let mask = pii_detection::suggest_mask(table, column)?.get_name();
            Some(MaskSuggestion { table: table.name.to_string(), column: column.name.clone(), mask })
        })
        .collect()
}

/// Formats `suggestions` as TOML comments, and omits those that `job_text` already contains.
fn format_suggestions(suggestions: &[MaskSuggestion], job_text: &str) -> String {
    // A name is a pattern here. It is escaped as a TOML string, so that a line break in it cannot end the comment.
    let format_key = |name: &str| match Key::new(name).to_string() {
        bare if bare == name => bare,
        _ => serde_json::Value::from(name).to_string().replace('\u{7f}', "\\u007f"),
    };
    let mut text = String::new();
    for table_suggestions in
        suggestions.chunk_by(|suggestion, next_suggestion| suggestion.table == next_suggestion.table)
    {
        let header = format!("\n# [export.tables.{}]\n", format_key(&table_suggestions[0].table));
        let format_line = |suggestion: &MaskSuggestion| match suggestion.mask {
            "sql" => format!("# mask.{} = {{ sql = \"…\" }}", format_key(&suggestion.column)),
            mask => format!("# mask.{} = \"{mask}\"", format_key(&suggestion.column)),
        };
        let earlier_blocks = job_text.split(&header).skip(1);
        let earlier_lines: Vec<_> =
            earlier_blocks.flat_map(|block| block.lines().take_while(|line| line.starts_with("# mask."))).collect();
        let lines: Vec<_> =
            table_suggestions.iter().map(format_line).filter(|line| !earlier_lines.contains(&line.as_str())).collect();
        if !lines.is_empty() {
            writeln!(text, "{header}{}", lines.join("\n")).ok();
        }
    }
    if text.is_empty() {
        return text;
    }
    format!(
        "\n# The names of these columns suggest personal data. To mask one, uncomment its line and set mask_key.\n\
         # To export it unmasked, give it the mask \"keep\". If a table has a section already, move the lines there.\n{text}"
    )
}

fn build_array(names: &[String]) -> Item {
    let mut list: Array = names.iter().collect();
    if list.to_string().len() > MAX_LINE_WIDTH {
        list.iter_mut().for_each(|name| name.decor_mut().set_prefix("\n    "));
        list.set_trailing("\n");
        list.set_trailing_comma(true);
    }
    value(list)
}

/// The section `name` of `item`, which is created if it is missing.
fn get_or_create_section<'a>(item: &'a mut Item, name: &str) -> Option<&'a mut Item> {
    let parent = item.as_table_like_mut()?;
    if !parent.contains_key(name) {
        parent.insert(name, Item::Table(Table::new()));
    }
    parent.get_mut(name)
}

/// Rewrites only the lists that differ, to preserve the user's comments and layout.
fn write_baseline(document: &mut DocumentMut, current_baseline: &SchemaBaseline, comment: &str) -> Option<()> {
    let set_list = |section: &mut Item, key: &str, names: &[String]| {
        let section = section.as_table_like_mut()?;
        let existing = section.get(key).and_then(Item::as_array).map(|list| list.iter().map(|name| name.as_str()));
        if !existing.is_some_and(|existing| existing.eq(names.iter().map(|name| Some(name.as_str())))) {
            *section.entry(key).or_insert(Item::None) = build_array(names);
        }
        Some(())
    };
    let baseline = get_or_create_section(get_or_create_section(document.as_item_mut(), "export")?, "seen")?;
    set_list(baseline, "sequences", &current_baseline.sequences)?;
    let tables = get_or_create_section(baseline, "tables")?;
    current_baseline.tables.iter().try_for_each(|(table, columns)| set_list(tables, table, columns))?;
    let tables = tables.as_table_like_mut()?;
    let removed_tables: Vec<_> = tables
        .iter()
        .map(|(table, _)| table.to_owned())
        .filter(|table| !current_baseline.tables.contains_key(table))
        .collect();
    removed_tables.iter().for_each(|table| drop(tables.remove(table)));
    let trailing = format!("{}{comment}", document.trailing().as_str().unwrap_or_default());
    document.set_trailing(trailing);
    Some(())
}

/// Replaces an existing job file atomically. Without `replace`, fails if `path` exists.
fn write_job_file(path: &Path, text: &str, replace: bool) -> Result<()> {
    if !replace {
        return Ok(fs::File::create_new(path)?.write_all(text.as_bytes())?);
    }
    runtime::replace_file(path, &mut text.as_bytes())
}

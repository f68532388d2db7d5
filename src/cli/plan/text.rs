//! Formats an import preview as text.

use std::collections::HashMap;

use crate::{
    cli::output::{format_size, format_table},
    import::{ImportPreview, PlannedTable},
    runtime::format_thousands,
};

/// Omits the problems, which are reported as the command's error. Returns an empty string for an empty `preview`.
pub fn format_preview(title: &str, preview: &ImportPreview) -> String {
    let locking_impact =
        Vec::from_iter(Some(preview.locking_impact.clone()).filter(|locking_impact| !locking_impact.is_empty()));
    let lists = [
        ("Disabled or dropped, then restored", &preview.disabled_objects),
        ("Schema differences", &preview.differences),
        ("Required privileges", &preview.required_privileges),
        ("Blocked sessions", &locking_impact),
        ("Current lock holders", &preview.blockers),
    ];
    let format_list = |(heading, lines): (&str, &Vec<String>)| format!("{heading}:\n  {}\n", lines.join("\n  "));
    let lists = lists.into_iter().filter(|(_, lines)| !lines.is_empty()).map(format_list);
    let mut sections = Vec::new();
    if !preview.load_order.is_empty() {
        sections.push(format_load_order(&preview.load_order));
    }
    sections.extend(lists);
    if sections.is_empty() { String::new() } else { format!("Plan for {title}\n\n{}\n", sections.join("\n")) }
}

/// Formats the row count and the size of each table that an export would read.
pub fn format_table_sizes(tables: &[PlannedTable]) -> String {
    let build_row = |planned: &PlannedTable| {
        vec![planned.name.clone(), format_thousands(planned.row_count), format_size(planned.size_bytes)]
    };
    format_table(&["Table to read", "Rows", "Size"], 1, tables.iter().map(build_row))
}

/// A table's wave is 1 plus the highest wave among the tables that it waits for.
fn format_load_order(tables: &[PlannedTable]) -> String {
    let mut waves = HashMap::new();
    for planned in tables {
        let wave = planned.dependencies.iter().filter_map(|parent| waves.get(parent)).max().map_or(1, |wave| wave + 1);
        waves.insert(&planned.name, wave);
    }
    let mut tables: Vec<_> = tables.iter().collect();
    tables.sort_by_key(|planned| waves[&planned.name]);
    let build_row = |planned: &&PlannedTable| {
        let parent =
            |name: &String| if planned.dependencies.contains(name) { name.clone() } else { format!("({name})") };
        let parents = Vec::from_iter(planned.parents.iter().map(parent)).join(", ");
        let bytes = if planned.size_bytes == 0 && planned.part_count == 0 {
            String::new()
        } else {
            format_size(planned.size_bytes)
        };
        vec![
            waves[&planned.name].to_string(),
            planned.name.clone(),
            parents,
            format_thousands(planned.row_count),
            bytes,
        ]
    };
    let has_deferred_parent = tables.iter().any(|planned| planned.dependencies.len() < planned.parents.len());
    format!(
        "{}The tables of a wave load in parallel.{}\n",
        format_table(&["Wave", "Table", "Parents", "Rows", "Size"], 3, tables.iter().map(build_row)),
        if has_deferred_parent {
            " A parent in parentheses is not waited for: that key is checked after the load."
        } else {
            ""
        }
    )
}

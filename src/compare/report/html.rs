//! `--html`: one self-contained page. Every name and value passes through [`HtmlEscaped`], and the page's
//! Content-Security-Policy blocks all external resources, and all scripts except that of the search box.

use std::{
    cmp::Reverse,
    collections::HashMap,
    fmt::{self, Display, Write as _},
    fs::File,
    io::{BufWriter, Write},
};

use anyhow::Result;

use super::{RowDifference, difference::trim_to_first_difference};
use crate::{
    compare::{Comparison, TableComparison},
    diff::ChangeCounts,
    runtime::{self, format_count, format_thousands},
    value::Value,
};

/// The row limit for each kind of change in each table.
const MAX_ROW_COUNT: u64 = 500;
/// Once the rows take this many bytes, the limit falls to `REDUCED_ROW_COUNT`; at twice as many, to 0.
const ROW_BUDGET_BYTES: usize = 6 << 20;
const REDUCED_ROW_COUNT: u64 = 10;
const MAX_VALUE_BYTES: usize = 200;
const MAX_COLUMN_COUNT: usize = 12;

#[derive(Default)]
pub struct HtmlReport {
    tables: HashMap<String, TableSection>,
    size_bytes: usize,
}

#[derive(Default)]
struct TableSection {
    rows: String,
    shown_counts: HashMap<&'static str, u64>,
    /// How many updates changed each column.
    update_counts: HashMap<usize, u64>,
}

impl HtmlReport {
    pub fn add_difference(&mut self, table: &str, difference: &RowDifference) {
        let section = self.tables.entry(table.to_owned()).or_default();
        difference
            .changed_columns
            .iter()
            .for_each(|&column_index| *section.update_counts.entry(column_index).or_default() += 1);
        let shown_count = section.shown_counts.entry(difference.get_change_kind()).or_default();
        if *shown_count
            < [MAX_ROW_COUNT, REDUCED_ROW_COUNT].get(self.size_bytes / ROW_BUDGET_BYTES).copied().unwrap_or(0)
        {
            let row = HtmlRow(difference).to_string();
            *shown_count += 1;
            self.size_bytes += row.len();
            section.rows.push_str(&row);
        }
    }

    pub fn write(&self, comparison: &Comparison, file: File) -> Result<File> {
        let mut writer = BufWriter::new(file);
        let [old, new] = comparison.labels.each_ref().map(|label| HtmlEscaped(label));
        let total = comparison.get_total_counts();
        let nonce = uuid::Uuid::new_v4().simple();
        write!(
            writer,
            "<!DOCTYPE html>\n<html lang=\"en\"><head><meta charset=\"utf-8\">\n\
             <meta http-equiv=\"Content-Security-Policy\" \
             content=\"default-src 'none'; style-src 'nonce-{nonce}'; script-src 'nonce-{nonce}'\">\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n\
             <title>Changes from {old} to {new}</title><style nonce=\"{nonce}\">\n{}</style></head><body>\n\
             <h1>{}</h1><dl><dt>Old<dd>{old} <small>from {}</small><dt>New<dd>{new} <small>from {}</small>\
             <dt>Compared<dd>{} UTC</dl>\n<ul class=\"totals\">",
            include_str!("page.css"),
            if comparison.is_same() { "No differences" } else { "Change report" },
            HtmlEscaped(&comparison.scope.old_origin.to_string()),
            HtmlEscaped(&comparison.scope.new_origin.to_string()),
            runtime::format_current_time()[..19].replace('T', " "),
        )?;
        for (kind, count) in list_counts_by_kind(total) {
            write!(writer, "<li class=\"{kind}\"><b>{}</b> {kind}", format_thousands(count))?;
        }
        writeln!(writer, "</ul>")?;
        comparison
            .list_notes()
            .iter()
            .try_for_each(|note| writeln!(writer, "<p class=\"remark\">{}</p>", HtmlEscaped(note)))?;
        let mut tables: Vec<_> = comparison.tables.iter().collect();
        tables.sort_by_key(|table| Reverse(table.counts.count_changes()));
        write_tables(&mut writer, &tables)?;
        self.write_columns(&mut writer, &tables)?;
        if total.count_changes() > 0 {
            writeln!(writer, "<h2>Rows</h2>\n{}", include_str!("search.html"))?;
            tables
                .iter()
                .enumerate()
                .try_for_each(|(table_index, table)| self.write_rows(&mut writer, table_index, table))?;
            writeln!(writer, "<script nonce=\"{nonce}\">\n{}</script>", include_str!("search.js"))?;
        }
        writeln!(writer, "</body></html>")?;
        Ok(writer.into_inner()?)
    }

    fn write_columns(&self, writer: &mut impl Write, tables: &[&TableComparison]) -> Result<()> {
        let mut columns = Vec::new();
        for (table_index, table) in tables.iter().enumerate() {
            let changes = self.tables.get(&table.name).into_iter().flat_map(|section| &section.update_counts);
            columns.extend(changes.map(|(&column_index, &count)| (Reverse(count), table_index, column_index)));
        }
        columns.sort_unstable();
        let Some(&(Reverse(max_count), ..)) = columns.first() else { return Ok(()) };
        writeln!(writer, "<h2>Columns that changed most</h2><table id=\"columns\">")?;
        writeln!(writer, "<tr><th>Column<th>Table<th class=\"n\">Rows<th>")?;
        for (Reverse(count), table_index, column_index) in columns.into_iter().take(MAX_COLUMN_COUNT) {
            let column = HtmlEscaped(&tables[table_index].columns[column_index]);
            let table = HtmlEscaped(&tables[table_index].name);
            write!(
                writer,
                "<tr><td>{column}<td><a href=\"#t{table_index}\">{table}</a><td class=\"n\">{}<td>",
                format_thousands(count)
            )?;
            write_bar(writer, &[("updated", count)], max_count)?;
        }
        Ok(writeln!(writer, "</table>")?)
    }

    fn write_rows(&self, writer: &mut impl Write, table_index: usize, table: &TableComparison) -> Result<()> {
        let Some(section) = self.tables.get(&table.name) else { return Ok(()) };
        write!(writer, "<section id=\"t{table_index}\"><h3>{}</h3><p class=\"note\">", HtmlEscaped(&table.name))?;
        let shown_count: u64 = section.shown_counts.values().sum();
        let changed_count = table.counts.count_changes();
        if shown_count < changed_count {
            write!(
                writer,
                "{} of {} are here; --rows writes them all.",
                format_thousands(shown_count),
                format_count(changed_count, "changed row")
            )?;
        } else {
            write!(writer, "{}.", format_count(changed_count, "changed row"))?;
        }
        if table.key.is_empty() {
            write!(writer, " The table has no key, so an edited row shows as one deleted and one inserted.")?;
        }
        write!(writer, "</p><div class=\"rows\" tabindex=\"0\"><table><thead><tr><th>Change")?;
        for (column_index, column) in table.columns.iter().enumerate() {
            write!(
                writer,
                "<th>{}{}",
                HtmlEscaped(column),
                if table.key.contains(&column_index) { " <small>key</small>" } else { "" }
            )?;
        }
        Ok(writeln!(writer, "<tbody>\n{}</table></div></section>", section.rows)?)
    }
}

fn list_counts_by_kind(counts: ChangeCounts) -> [(&'static str, u64); 4] {
    [
        ("inserted", counts.inserted),
        ("updated", counts.updated),
        ("deleted", counts.deleted),
        ("unchanged", counts.unchanged),
    ]
}

fn write_tables(writer: &mut impl Write, tables: &[&TableComparison]) -> Result<()> {
    writeln!(
        writer,
        "<h2>Tables</h2><table id=\"tables\"><tr><th>Table<th class=\"n\">Inserted<th class=\"n\">Updated"
    )?;
    writeln!(writer, "<th class=\"n\">Deleted<th class=\"n\">Unchanged<th>Share of its rows")?;
    for (table_index, table) in tables.iter().enumerate() {
        match (HtmlEscaped(&table.name), table.counts.count_changes()) {
            (name, 0) => write!(writer, "<tr class=\"same\"><td>{name}")?,
            (name, _) => write!(writer, "<tr><td><a href=\"#t{table_index}\">{name}</a>")?,
        }
        list_counts_by_kind(table.counts)
            .iter()
            .try_for_each(|&(_, count)| write!(writer, "<td class=\"n\">{}", format_thousands(count)))?;
        write!(writer, "<td>")?;
        write_bar(writer, &list_counts_by_kind(table.counts), table.counts.count_changes() + table.counts.unchanged)?;
    }
    Ok(writeln!(writer, "</table>")?)
}

/// Each nonzero share is at least 1% wide, so that it is visible.
fn write_bar(writer: &mut impl Write, shares: &[(&str, u64)], total_count: u64) -> std::io::Result<()> {
    write!(writer, "<svg class=\"bar\" viewBox=\"0 0 100 1\" preserveAspectRatio=\"none\" aria-hidden=\"true\">")?;
    let mut start = 0.0;
    for &(kind, count) in shares.iter().filter(|(_, count)| *count > 0) {
        let width = (100.0 * count as f64 / total_count as f64).max(1.0);
        write!(writer, "<rect class=\"{kind}\" x=\"{start:.1}\" width=\"{width:.1}\" height=\"1\"/>")?;
        start += width;
    }
    writeln!(writer, "</svg>")
}

struct HtmlRow<'a>(&'a RowDifference<'a>);

impl Display for HtmlRow<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let difference = self.0;
        write!(f, "<tr class=\"{0}\"><th>{0}", difference.get_change_kind())?;
        for (column_index, &value) in difference.get_row().iter().enumerate() {
            let old_row =
                if difference.changed_columns.contains(&column_index) { difference.old.as_ref() } else { None };
            match old_row.map(|old| old[column_index]) {
                None => write!(f, "<td>{}", HtmlCell("", value))?,
                Some(old) => {
                    let mut old = HtmlCell("", old);
                    let mut new = HtmlCell("", value);
                    if let (Value::Text(a), Value::Text(b)) = (old.1, new.1)
                        && let Some((a, b)) = trim_to_first_difference(a, b, MAX_VALUE_BYTES)
                    {
                        old = HtmlCell("…", Value::Text(a));
                        new = HtmlCell("…", Value::Text(b));
                    }
                    write!(f, "<td class=\"changed\"><del>{old}</del> <ins>{new}</ins>")?;
                }
            }
        }
        f.write_str("</tr>\n")
    }
}

/// A value, with a prefix that marks an omitted start.
struct HtmlCell<'a>(&'static str, Value<'a>);

impl Display for HtmlCell<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.1 {
            Value::Null => f.write_str("<i>NULL</i>"),
            Value::Text("") | Value::Bytes([]) => f.write_str("<i>empty</i>"),
            Value::Text(text) => {
                let end = text.floor_char_boundary(MAX_VALUE_BYTES);
                write!(f, "{}{}{}", self.0, HtmlEscaped(&text[..end]), if end < text.len() { "…" } else { "" })
            }
            value => HtmlEscaped(&value.format_excerpt()).fmt(f),
        }
    }
}

struct HtmlEscaped<'a>(&'a str);

impl Display for HtmlEscaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|c| match c {
            '<' | '>' | '&' | '"' | '\'' => write!(f, "&#{};", u32::from(c)),
            // Control characters are invisible, so they are written as Unicode Control Pictures.
            '\0'..='\x1f' if c != '\n' => write!(f, "&#{};", 0x2400 + u32::from(c)),
            _ => f.write_char(c),
        })
    }
}

//! The load order as a graph: an edge from each parent to its child, dashed if the child does not wait for the parent.

use std::collections::HashMap;

use crate::{import::PlannedTable, runtime::format_count};

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum GraphNotation {
    Mermaid,
    Dot,
}

pub fn render_graph(tables: &[PlannedTable], notation: GraphNotation) -> String {
    let table_indexes: HashMap<_, _> =
        tables.iter().enumerate().map(|(table_index, table)| (&table.name, table_index)).collect();
    let nodes = tables.iter().enumerate().map(|(table_index, table)| notation.format_node(table_index, table));
    let edges = tables.iter().enumerate().flat_map(|(child_index, table)| {
        let parents = table
            .parents
            .iter()
            .filter_map(|name| Some((*table_indexes.get(name)?, table.dependencies.contains(name))));
        parents.map(move |(parent_index, is_dependency)| notation.format_edge(parent_index, child_index, is_dependency))
    });
    let body: String = nodes.chain(edges).map(|line| format!("    {line}\n")).collect();
    match notation {
        GraphNotation::Mermaid => format!("flowchart LR\n{body}"),
        GraphNotation::Dot => format!("digraph load {{\n    rankdir=LR;\n    node [shape=box];\n{body}}}\n"),
    }
}

impl GraphNotation {
    fn format_node(self, table_index: usize, table: &PlannedTable) -> String {
        // Both notations accept numeric character references, each in its own syntax.
        let escape = |c: char| match self {
            _ if c.is_alphanumeric() || " ._-".contains(c) => c.to_string(),
            Self::Mermaid => format!("#{};", u32::from(c)),
            Self::Dot if c == '\\' => r"\\".to_owned(),
            Self::Dot => format!("&#{};", u32::from(c)),
        };
        let name: String = table.name.chars().map(escape).collect();
        let rows = format_count(table.row_count, "row");
        match self {
            Self::Mermaid => format!("t{table_index}[\"{name}<br>{rows}\"]"),
            Self::Dot => format!("t{table_index} [label=\"{name}\\n{rows}\"];"),
        }
    }

    fn format_edge(self, parent_index: usize, child_index: usize, is_dependency: bool) -> String {
        match (self, is_dependency) {
            (Self::Mermaid, true) => format!("t{parent_index} --> t{child_index}"),
            (Self::Mermaid, false) => format!("t{parent_index} -.-> t{child_index}"),
            (Self::Dot, true) => format!("t{parent_index} -> t{child_index};"),
            (Self::Dot, false) => format!("t{parent_index} -> t{child_index} [style=dashed];"),
        }
    }
}

//! Finds all descendants of rejected rows, in one pass over a cycle of foreign keys. Querying the server for one
//! generation at a time would scan the tables once per generation.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;

use super::{
    PreflightChecker,
    temp_table::{ROW_NUMBER_COLUMN, build_row_number_column},
};
use crate::{
    batch::Batch,
    engine::{ReadRequest, Segment},
    error::{Classify, ErrorKind},
    schema::{Column, ForeignKeyEdge, QualifiedName, Table},
    value::Value,
};

/// A parent's row number and its child's.
type RowReference = (u64, u64);

/// The references under one foreign key, sorted.
pub struct RowReferences {
    pub edge_index: usize,
    pub parent_index: usize,
    pub child_index: usize,
    rows: Vec<RowReference>,
}

impl PreflightChecker<'_, '_> {
    pub(super) fn estimate_reference_bytes(&self, edge: &ForeignKeyEdge) -> u64 {
        let row_count = edge.child_index.map_or(0, |child| self.schema_mapping.table_mappings[child].entry.row_count);
        row_count.saturating_mul(size_of::<RowReference>() as u64)
    }

    /// Requires a temp table for both tables of `edge`.
    pub(super) fn read_references(&mut self, edge_index: usize, edge: &ForeignKeyEdge) -> Result<RowReferences> {
        let dialect = self.schema_mapping.dialect;
        let (child, parent) = edge
            .child_index
            .zip(edge.parent_index)
            .context_as(ErrorKind::Internal, "a table in a foreign key cycle is not loaded")?;
        let get_name = |mapping_index| dialect.quote_name(&self.result.temp_tables[&mapping_index].name);
        let columns = ["parent_row", "child_row"]
            .map(|name| Column { name: name.to_owned(), ..build_row_number_column(dialect) });
        let [parent_row, child_row] = columns.each_ref().map(|column| dialect.quote_identifier(&column.name));
        let column_pairs = edge.key.parent_columns.iter().zip(&edge.key.columns);
        let equalities: Vec<_> = column_pairs
            .map(|(parent, child)| {
                format!("p.{} = c.{}", dialect.quote_identifier(parent), dialect.quote_identifier(child))
            })
            .collect();
        let filter = edge.key.filter.as_ref().map_or_default(|filter| format!(" WHERE {filter}"));
        let from_clause = format!(
            "(SELECT p.{row} AS {parent_row}, c.{row} AS {child_row} FROM (SELECT * FROM {} f{filter}) c JOIN {} p ON {} \
             WHERE p.{row} >= 0 AND c.{row} >= 0)",
            get_name(child),
            get_name(parent),
            equalities.join(" AND "),
            row = dialect.quote_identifier(ROW_NUMBER_COLUMN),
        );
        let table = Table { name: QualifiedName::without_schema("_ibb_references"), ..Table::default() };
        let segment = Segment { from: Some(from_clause), predicate: None };
        let mut rows = Vec::new();
        self.importer.connection.get()?.read(
            &ReadRequest { segment: &segment, ..ReadRequest::from_table(&table, &columns) },
            &mut |batch: Batch| {
                for row in 0..batch.row_count {
                    rows.push((
                        parse_row_number(batch.columns[0].get(row))?,
                        parse_row_number(batch.columns[1].get(row))?,
                    ));
                }
                Ok(())
            },
        )?;
        rows.sort_unstable();
        Ok(RowReferences { edge_index, parent_index: parent, child_index: child, rows })
    }
}

fn parse_row_number(value: Value) -> Result<u64> {
    match value {
        Value::Int(number) => Ok(number.try_into()?),
        non_integer => Ok(non_integer.to_string().parse()?),
    }
}

/// Returns the descendants of the rows `roots` of table `root_mapping_index`, grouped by the edge that reaches them first.
pub fn find_descendants(
    references: &[RowReferences],
    root_mapping_index: usize,
    roots: &[u64],
) -> BTreeMap<usize, Vec<u64>> {
    let mut pending: Vec<_> = roots.iter().map(|&row| (root_mapping_index, row)).collect();
    let mut visited: HashSet<_> = pending.iter().copied().collect();
    let mut descendants: BTreeMap<usize, Vec<u64>> = BTreeMap::new();
    while let Some((mapping_index, parent_row)) = pending.pop() {
        for references in references.iter().filter(|references| references.parent_index == mapping_index) {
            let start_index = references.rows.partition_point(|&(row, _)| row < parent_row);
            for &(_, child_row) in references.rows[start_index..].iter().take_while(|&&(row, _)| row == parent_row) {
                if visited.insert((references.child_index, child_row)) {
                    pending.push((references.child_index, child_row));
                    descendants.entry(references.edge_index).or_default().push(child_row);
                }
            }
        }
    }
    descendants.values_mut().for_each(|rows| rows.sort_unstable());
    descendants
}

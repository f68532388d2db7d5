//! Scans the columns with narrowing conversions for values that do not fit the target type.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{MAX_SAMPLE_COUNT, Violation};
use crate::{
    error::ErrorKind,
    import::{part_cache::SharedPartReader, row_reader::MappedRowReader, table_mapping::TableMapping},
    mapping::{ColumnMapping, MappedColumn},
    runtime::{self, Context},
    schema::CastError,
    transform::suggest_rule,
};

#[derive(Default)]
struct CastErrorSummary {
    row_count: u64,
    row_numbers: Vec<u64>,
    example: String,
}

/// Keyed by table mapping index, target column index and kind of cast error.
type CastErrorSummaries = BTreeMap<(usize, usize, CastError), CastErrorSummary>;

/// Each violation lists up to `max_listed_count` row numbers, or `SAMPLES` if that is larger.
pub fn find_cast_errors(
    context: Context,
    part_reader: &SharedPartReader,
    table_mappings: &[TableMapping],
    max_listed_count: u64,
) -> Result<Vec<Violation>> {
    let is_narrowing =
        |mapped: &&MappedColumn| mapped.conversion.as_ref().is_some_and(|conversion| conversion.is_narrowing);
    let build_narrowing_mapping = |table_mapping: &TableMapping| ColumnMapping {
        columns: table_mapping.mapping.columns.iter().filter(is_narrowing).cloned().collect(),
        ..ColumnMapping::default()
    };
    let mappings: Vec<_> = table_mappings.iter().map(build_narrowing_mapping).collect();
    let list_scanned_tables =
        || (0..table_mappings.len()).filter(|&mapping_index| !mappings[mapping_index].columns.is_empty());
    let parts: Vec<_> = list_scanned_tables()
        .flat_map(|mapping_index| {
            (0..table_mappings[mapping_index].entry.parts.len()).map(move |part_index| (mapping_index, part_index))
        })
        .collect();
    let progress_bar = context.progress.start_progress_bar(
        "check",
        list_scanned_tables().map(|mapping_index| table_mappings[mapping_index].entry.row_count).sum(),
    );
    let max_listed_count = usize::try_from(max_listed_count)?.max(MAX_SAMPLE_COUNT);
    let no_rejected_rows = BTreeSet::new();
    let thread_count = context.get_worker_count(part_reader.bundle.reader_bytes());
    let part_summaries = runtime::map_in_parallel(thread_count, &parts, |&(mapping_index, part_index)| {
        let mapping = &mappings[mapping_index];
        let mut summaries = CastErrorSummaries::new();
        for rows in (MappedRowReader {
            part_reader,
            table_mapping: &table_mappings[mapping_index],
            mapping,
            rejected_rows: &no_rejected_rows,
        })
        .read_part(part_index)
        {
            let rows = rows?;
            mapping.convert_batch(&rows.batch, &mut |column, row_index, cast_error| {
                let example = || CastErrorSummary {
                    example: rows.batch.columns[column].get(row_index).format_excerpt(),
                    ..CastErrorSummary::default()
                };
                let summary = summaries
                    .entry((mapping_index, mapping.columns[column].target_index, cast_error))
                    .or_insert_with(example);
                if summary.row_numbers.len() < max_listed_count {
                    summary.row_numbers.push(rows.get_row_number(row_index));
                }
                summary.row_count += 1;
            })?;
            progress_bar.add_rows(rows.batch.row_count as u64);
        }
        Ok(summaries)
    })?;
    let mut summaries = CastErrorSummaries::new();
    for (key, part_summary) in part_summaries.into_iter().flatten() {
        let summary = summaries
            .entry(key)
            .or_insert_with(|| CastErrorSummary { example: part_summary.example, ..CastErrorSummary::default() });
        summary.row_count += part_summary.row_count;
        summary
            .row_numbers
            .extend(part_summary.row_numbers.into_iter().take(max_listed_count - summary.row_numbers.len()));
    }
    let build_violation =
        |((mapping_index, column_index, cast_error), summary): ((usize, usize, CastError), CastErrorSummary)| {
            let table_mapping = &table_mappings[mapping_index];
            let column = &table_mapping.table.columns[column_index];
            let example =
                if cast_error == CastError::Null { String::new() } else { format!(", such as {},", summary.example) };
            let section_name = table_mapping.entry.table.name.to_string();
            let source = table_mapping.find_source_column(&column.name).unwrap_or(column);
            Violation {
                column: Some(column.name.clone()),
                code: if cast_error == CastError::Null {
                    ErrorKind::ConstraintViolation
                } else {
                    ErrorKind::LossyConversion
                },
                mapping_index: Some(mapping_index),
                description: format!(
                    "{}.{} ({}) would get values that are {}{example}",
                    table_mapping.table.name,
                    column.name,
                    column.format_type_name(),
                    cast_error.get_description()
                ),
                row_count: summary.row_count,
                row_numbers: summary.row_numbers,
                hint: format!(
                    "to accept them, put in the job file: [import.tables.{section_name:?}] coerce = {{ {:?} = {} }}",
                    source.name,
                    suggest_rule(cast_error, column)
                ),
            }
        };
    Ok(summaries.into_iter().map(build_violation).collect())
}

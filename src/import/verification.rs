//! Verifies loaded tables on the server: row counts, digests and foreign keys.

use std::collections::{BTreeSet, HashMap};

use anyhow::Result;

use super::{
    connection::{STATEMENT_BATCH_SIZE, TargetConnection},
    row_reader::MappedRowReader,
    table_mapping::TableMapping,
};
use crate::{
    batch::Batch,
    diff::read_digest,
    engine::{LoadRequest, ReadRequest, Target, clauses},
    error::{Classify, DatabaseError, DatabaseErrorKind, ErrorKind, ensure},
    runtime::{format_count, format_thousands},
    schema::{Catalog, Column, QualifiedName},
    transform::{Digest, RowHasher},
};

/// Runs scalar `queries`, batched as subqueries to save round trips.
pub fn query_scalars(target: &mut dyn Target, queries: &[String]) -> Result<Vec<Option<String>>> {
    let mut values = Vec::new();
    for queries in queries.chunks(STATEMENT_BATCH_SIZE) {
        let subqueries: Vec<_> = queries.iter().map(|query| format!("({query})")).collect();
        let select = format!("SELECT {}{}", subqueries.join(", "), target.dialect().get_dummy_from_clause());
        values.extend(target.query(&select)?.into_iter().flatten());
    }
    ensure!(
        values.len() == queries.len(),
        ProtocolError,
        "the server returned {} values for {} scalar queries",
        values.len(),
        queries.len()
    );
    Ok(values)
}

/// Builds `FROM … WHERE …` for the rows that match the table's row filter.
fn build_from_clause(target: &dyn Target, table_mapping: &TableMapping) -> String {
    let request = ReadRequest {
        filter: table_mapping.rules.filter.as_deref(),
        ..ReadRequest::from_table(&table_mapping.table, &[])
    };
    format!("FROM {}{}", target.build_from_item(&table_mapping.table), request.build_where_clause())
}

/// The tables that are not empty.
pub fn list_non_empty_tables(target: &mut dyn Target, table_mappings: &[&TableMapping]) -> Result<Vec<QualifiedName>> {
    let build_query = |table_mapping: &&TableMapping| {
        target.dialect().apply_row_limit(&format!("SELECT 1 {}", build_from_clause(target, table_mapping)), 1)
    };
    let queries: Vec<_> = table_mappings.iter().map(build_query).collect();
    let first_rows = query_scalars(target, &queries)?;
    Ok(table_mappings
        .iter()
        .zip(first_rows)
        .filter(|(_, row)| row.is_some())
        .map(|(table_mapping, _)| table_mapping.table.name.clone())
        .collect())
}

pub fn count_rows(target: &mut dyn Target, table_mappings: &[&TableMapping]) -> Result<Vec<u64>> {
    let queries = build_count_queries(target, table_mappings);
    run_count_queries(target, &queries)
}

pub fn build_count_queries(target: &dyn Target, table_mappings: &[&TableMapping]) -> Vec<String> {
    let build_query = |table_mapping: &&TableMapping| {
        format!("SELECT {} {}", target.dialect().get_count_expression(), build_from_clause(target, table_mapping))
    };
    table_mappings.iter().map(build_query).collect()
}

pub fn run_count_queries(target: &mut dyn Target, queries: &[String]) -> Result<Vec<u64>> {
    let parse_count = |text: Option<String>| {
        let text = text.context_as(ErrorKind::ProtocolError, "the server returned NULL as a row count")?;
        text.trim().parse().with_context_as(ErrorKind::ProtocolError, || format!("invalid row count {text:?}"))
    };
    query_scalars(target, queries)?.into_iter().map(parse_count).collect()
}

fn fail_verification(code: ErrorKind, message: String) -> Result<()> {
    Err(DatabaseError::new(DatabaseErrorKind::Data, message).with_code(code).into())
}

pub fn verify_row_count(table_mapping: &TableMapping, actual: u64, expected: u64) -> Result<()> {
    if actual == expected {
        return Ok(());
    }
    fail_verification(
        ErrorKind::VerificationFailed,
        format!(
            "{} contains {}, but {} were loaded",
            table_mapping.table.name,
            format_count(actual, "row"),
            format_thousands(expected)
        ),
    )
}

/// Reads a table back, and compares its digest with the digest of the rows that were sent.
pub fn verify_digest(connection: &mut TargetConnection, reader: &MappedRowReader) -> Result<()> {
    let table_mapping = reader.table_mapping;
    let columns = reader.get_target_columns();
    let request = ReadRequest {
        filter: table_mapping.rules.filter.as_deref(),
        ..ReadRequest::from_table(&table_mapping.table, &columns)
    };
    if columns.is_empty() {
        return Ok(());
    }
    let actual = connection.retry_idempotent(|target| read_digest(target, &request))?;
    let mut expected = table_mapping.entry.digest;
    let read_sent_batches = || reader.read_all_parts().map(|rows| Ok(reader.convert_batch(&rows?.batch)?.batch));
    // The manifest's digest does not apply if values were converted, columns reordered or rows rejected.
    if actual != expected {
        let mut hasher = RowHasher::for_all_columns(&columns);
        expected = Digest::default();
        read_sent_batches()
            .try_for_each(|batch: Result<Batch>| batch.map(|batch| expected.add_rows(&hasher.hash(&batch))))?;
    }
    // The server normalizes types that it parses, such as binary JSON, so round-trip the rows through a temp table.
    let may_run_ddl =
        !connection.is_in_outer_transaction() || connection.database.dialect().get_capabilities().transactional_ddl;
    if actual != expected
        && may_run_ddl
        && columns.iter().any(|column| column.value_constraints.requires_server_validation)
    {
        let plain_columns: Vec<_> =
            columns.iter().map(|column| Column { identity: None, default: None, ..column.clone() }).collect();
        let temp_table = connection.get()?.create_temp_table(&plain_columns)?;
        connection.run_transaction(|target| {
            target.load_rows(&LoadRequest::from_table(&temp_table), &mut read_sent_batches())
        })?;
        expected = read_digest(connection.get()?, &ReadRequest::from_table(&temp_table, &temp_table.columns))?;
        connection.get()?.drop_temp_table(&temp_table)?;
    }
    if actual == expected {
        return Ok(());
    }
    fail_verification(
        ErrorKind::VerificationFailed,
        format!("{} does not read back as the rows that were loaded", table_mapping.table.name),
    )
}

/// Fails on orphan rows under the foreign `keys` that neither the preflight checks nor the server validated.
pub fn verify_foreign_keys(
    target: &mut dyn Target,
    catalog: &Catalog,
    keys: &BTreeSet<(QualifiedName, String)>,
) -> Result<()> {
    let tables: HashMap<_, _> = catalog.tables.iter().map(|table| (&table.name, table)).collect();
    for (table, name) in keys {
        let Some(table) = tables.get(table) else { continue };
        for key in table.foreign_keys.iter().filter(|key| key.name == *name) {
            let Some(parent) = tables.get(&key.parent) else { continue };
            let orphan_predicate =
                clauses::build_orphan_predicate(target.dialect(), key, &target.build_from_item(parent));
            let orphan_count = target.query_count(&format!(
                "SELECT COUNT(*) FROM {} c WHERE {orphan_predicate}",
                target.build_from_item(table)
            ))?;
            if orphan_count > 0 {
                return fail_verification(
                    ErrorKind::ConstraintViolation,
                    format!("{} would have orphans under {name} in {}", table.name, format_count(orphan_count, "row")),
                );
            }
        }
    }
    Ok(())
}

pub fn analyze_tables(target: &mut dyn Target, table_mappings: &[&TableMapping]) -> Result<()> {
    let statements = table_mappings
        .iter()
        .map(|table_mapping| target.build_analyze_sql(&table_mapping.table))
        .collect::<Result<Vec<_>>>()?;
    target.execute_all(&statements.concat())
}

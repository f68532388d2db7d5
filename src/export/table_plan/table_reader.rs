//! Reads one table in the form that the bundle stores. `read` never emits an unmasked value of a masked column.

use std::sync::Arc;

use anyhow::{Context, Error, Result};

use super::{identifier_scan::ReferencedIdentifiers, resolved_table::ResolvedTable};
use crate::{
    batch::{Batch, BatchLimit},
    bundle::BundleTable,
    engine::{BatchSink, Dialect, ReadRequest, Segment, Source},
    error::{Classify, ColumnContext, DatabaseError, DatabaseErrorKind, ErrorKind},
    schema::{Catalog, Column, Table},
    transform::mask::{Mask, MaskKey, Masker},
};

pub struct TableReader {
    /// Has no parts yet.
    pub entry: BundleTable,
    /// The definition from the source or the query; `None` once it has been moved into `entry`.
    source: Option<Arc<Table>>,
    /// The number of segments that the job file requests.
    pub segment_count: Option<u64>,
    dialect: &'static dyn Dialect,
    /// The `FROM` item of all its rows.
    from_item: String,
    is_query: bool,
    filter: Option<String>,
    /// The source column of each column of `entry`, and the SQL of those that the server computes.
    /// Both are empty for a table that is exported as the catalog has it.
    columns: Vec<Column>,
    expressions: Vec<Option<String>>,
    maskers: Vec<ColumnMasker>,
    /// The server's errors may quote a value of a masked column.
    redacts_errors: bool,
}

struct ColumnMasker {
    column_index: usize,
    by_index: Option<usize>,
    masker: Masker,
}

impl TableReader {
    pub(super) fn new(
        source: &mut dyn Source,
        catalog: &Catalog,
        resolved_table: &ResolvedTable,
        entry: BundleTable,
        key: Option<&MaskKey>,
        job_has_masks: bool,
    ) -> Result<Self> {
        let runs_user_sql = resolved_table.is_derived
            || resolved_table.rules.filter.is_some()
            || resolved_table.columns.iter().any(|resolved_column| resolved_column.added_sql.is_some());
        let mut reader = Self {
            entry,
            source: Some(resolved_table.table.clone()),
            redacts_errors: resolved_table.list_masked_columns().next().is_some() || job_has_masks && runs_user_sql,
            segment_count: resolved_table.rules.segments.map(|count| count.get().into()),
            dialect: resolved_table.dialect,
            from_item: resolved_table.build_from_item(source),
            is_query: resolved_table.rules.query.is_some(),
            filter: resolved_table.rules.filter.clone(),
            columns: Vec::new(),
            expressions: Vec::new(),
            maskers: Vec::new(),
        };
        let exported: Vec<_> = (0..resolved_table.columns.len())
            .filter(|&column_index| !resolved_table.columns[column_index].is_skipped)
            .collect();
        for (column_index, resolved_column) in
            exported.iter().map(|&column_index| &resolved_table.columns[column_index]).enumerate()
        {
            let mut column = resolved_column.column.clone();
            let mut sql = resolved_column.added_sql.clone();
            let mut masking = |mask: &Mask| {
                if let Mask::Sql(expression) = mask {
                    column = resolved_table.describe_expression(expression, &column.name, source, catalog)?;
                    sql = Some(expression.clone());
                }
                let find_exported_index = |by: &str| {
                    let index = resolved_table
                        .find_column_index(by)
                        .and_then(|by| exported.iter().position(|&column_index| column_index == by));
                    index.with_context_as(ErrorKind::InvalidJobFile, || {
                        format!("`by` names {by}, which is not an exported column")
                    })
                };
                let masker = Masker::new(
                    mask.clone(),
                    reader.entry.columns()[column_index].clone(),
                    resolved_column.domain,
                    key,
                )?;
                anyhow::Ok(ColumnMasker {
                    column_index,
                    by_index: mask.get_group_column().map(find_exported_index).transpose()?,
                    masker,
                })
            };
            let masking = resolved_column.get_effective_mask().map(&mut masking).transpose();
            reader.maskers.extend(masking.with_context(|| ColumnContext(resolved_column.column.name.clone()))?);
            reader.columns.push(column);
            reader.expressions.push(sql);
        }
        if let Some(filter) = &reader.filter {
            let sql = format!("SELECT 1 FROM {} {} WHERE 1 = 0 AND ({filter}\n)", reader.from_item, reader.get_alias());
            source.query(&sql).context("invalid `where`")?;
        }
        reader.add_row_ids(&resolved_table.table);
        let table = &mut reader.entry.table;
        let is_unchanged = !resolved_table.is_reshaped()
            && reader.maskers.is_empty()
            && table.foreign_keys == resolved_table.table.foreign_keys
            && table.find_row_id_column().is_none()
            && table.native == resolved_table.table.native;
        if is_unchanged {
            *table = Table::default();
            reader.columns = Vec::new();
            reader.expressions = Vec::new();
        }
        Ok(reader)
    }

    /// Exports the table's implicit row ids in an extra column, unless the order of the rows implies them.
    fn add_row_ids(&mut self, source: &Table) {
        if self.is_query {
            // A query that replaces a table has no row ids.
            return self.entry.table.set_row_id_usage(None);
        }
        let is_derived = self.has_computed_columns();
        let is_plain_read = !is_derived && self.filter.is_none();
        let is_masked = !self.maskers.is_empty();
        let Some(column) = self.entry.table.add_exported_row_ids(source, is_plain_read, is_masked) else { return };
        self.entry.statistics.push(Default::default());
        self.expressions.push(is_derived.then(|| self.dialect.quote_identifier(&column.name)));
        self.columns.push(column);
    }

    /// Moves an unchanged table into its entry, to avoid a copy. Call it after the resolved tables are dropped.
    pub(super) fn complete_entry(&mut self) {
        if let Some(table) = self.source.take_if(|_| self.columns.is_empty()) {
            self.entry.table = Arc::unwrap_or_clone(table);
        }
    }

    pub fn get_source_table(&self) -> &Table {
        self.source.as_deref().unwrap_or(&self.entry.table)
    }

    fn get_read_columns(&self) -> &[Column] {
        if self.columns.is_empty() { &self.get_source_table().columns } else { &self.columns }
    }

    /// Whether the job's SQL or a view computes any of its columns.
    pub fn has_computed_columns(&self) -> bool {
        self.is_query || self.expressions.iter().any(Option::is_some)
    }

    fn get_alias(&self) -> String {
        self.dialect.quote_identifier(&self.get_source_table().name.name)
    }

    /// Returns about `segment_count` segments that together contain each row once.
    pub fn split_into_segments(&self, source: &mut dyn Source, segment_count: u64) -> Result<Vec<Segment>> {
        let segments =
            if self.is_query { Vec::new() } else { source.split_table(self.get_source_table(), segment_count)? };
        // The segment boundaries are stored in the resume checkpoint, so they must not be values of a masked column.
        let discloses_values = segments.iter().filter_map(|segment| segment.predicate.as_deref()).any(|predicate| {
            let identifiers = ReferencedIdentifiers::from_sql(predicate, self.dialect);
            self.maskers.iter().any(|masking| {
                self.columns[masking.column_index].identity.is_some()
                    || identifiers.contains(&self.columns[masking.column_index].name)
            })
        });
        Ok(if segments.is_empty() || segments.len() > 1 && discloses_values {
            vec![Segment::default()]
        } else {
            segments
        })
    }

    /// A `FROM` item with the filtered rows of `segment`, or of the whole table, and the server-computed columns.
    pub(super) fn build_derived_table(&self, segment: Option<&Segment>) -> String {
        let full_read = ReadRequest {
            filter: self.filter.as_deref(),
            ..ReadRequest::from_table(self.get_source_table(), self.get_read_columns())
        };
        let request = ReadRequest { segment: segment.unwrap_or(full_read.segment), ..full_read };
        let format_select_item = |(column, sql): (&Column, &Option<String>)| {
            let name = self.dialect.quote_identifier(&column.name);
            sql.as_ref().map_or(name.clone(), |sql| format!("({sql}\n) AS {name}"))
        };
        let select_items: Vec<_> = self.columns.iter().zip(&self.expressions).map(format_select_item).collect();
        let from = request.segment.from.as_ref().unwrap_or(&self.from_item);
        format!("(SELECT {} FROM {from} {}{})", select_items.join(", "), self.get_alias(), request.build_where_clause())
    }

    /// The read of a table that is neither filtered nor reshaped.
    pub fn build_plain_read<'a>(&'a self, segment: &'a Segment) -> Option<ReadRequest<'a>> {
        let is_plain = !self.is_query && self.filter.is_none() && self.expressions.iter().all(Option::is_none);
        is_plain.then(|| ReadRequest {
            segment,
            ..ReadRequest::from_table(self.get_source_table(), self.get_read_columns())
        })
    }

    /// Streams batches of the entry's columns into `sink`.
    pub fn read(&self, source: &mut dyn Source, segment: &Segment, limit: BatchLimit, sink: BatchSink) -> Result<()> {
        let is_derived = self.has_computed_columns();
        let derived =
            is_derived.then(|| Segment { from: Some(self.build_derived_table(Some(segment))), predicate: None });
        let request = ReadRequest {
            table: self.get_source_table(),
            columns: self.get_read_columns(),
            segment: derived.as_ref().unwrap_or(segment),
            filter: if is_derived { None } else { self.filter.as_deref() },
            limit,
        };
        let mut has_sink_failed = false;
        let outcome = source.read(&request, &mut |batch| {
            self.mask_batch(batch).and_then(&mut *sink).inspect_err(|_| has_sink_failed = true)
        });
        outcome.map_err(|error| if has_sink_failed { error } else { self.redact_error(error) })
    }

    fn mask_batch(&self, mut batch: Batch) -> Result<Batch> {
        let unmasked_columns = batch.columns.clone();
        for ColumnMasker { column_index: column, by_index: by, masker } in &self.maskers {
            let masked = masker.apply(&unmasked_columns[*column], by.map(|by| &*unmasked_columns[by]));
            batch.columns[*column] =
                Arc::new(masked.with_context(|| ColumnContext(self.columns[*column].name.clone()))?);
        }
        Ok(batch)
    }

    /// Replaces the message of a read error that may quote an unmasked value.
    pub(super) fn redact_error(&self, error: Error) -> Error {
        match DatabaseErrorKind::from_error(&error) {
            DatabaseErrorKind::Transient | DatabaseErrorKind::LockTimeout | DatabaseErrorKind::Permission => error,
            _ if !self.redacts_errors => error,
            kind => DatabaseError {
                kind,
                code: ErrorKind::from_error(&error),
                server_code: error.downcast_ref::<DatabaseError>().and_then(|error| error.server_code.clone()),
                message:
                    "reading the table failed, and the server's message is withheld, as it may quote a masked value; \
                          to see it, run the table's where, query and expressions on the server"
                        .to_owned(),
            }
            .into(),
        }
    }
}

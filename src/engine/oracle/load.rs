//! Inserts a table's rows, directly or, for a self-referencing table, through a temporary table.

use std::mem;

use anyhow::Result;

use super::{
    Connection, Oracle,
    encode::InsertEncoder,
    types::{self, TransferFormat},
};
use crate::{
    batch::Batch,
    engine::{BatchIterator, LoadRequest, SqlSyntax, Target},
    error::DatabaseErrorKind,
    schema::Table,
};

/// Batches of short rows share a round trip.
const MAX_BUFFERED_BATCH_COUNT: usize = 4;
const MAX_BUFFERED_BYTES: usize = 3 << 20;
/// A bound value has an overhead of about 100 bytes.
const MAX_BUFFERED_VALUE_COUNT: usize = 200_000;

impl Connection {
    pub fn load_table(&mut self, load: &LoadRequest, batches: BatchIterator) -> Result<u64> {
        let Some(temp_table) = self.get_self_reference_temp_table(load)? else {
            return self.insert_batches(load, batches);
        };
        self.insert_batches(&LoadRequest::from_table(&temp_table), batches)?;
        let from_clause = format!("FROM {}", Oracle.quote_name(&temp_table.name));
        let insert = Oracle.build_insert_select(load.table, load.columns, &format!("SELECT * {from_clause}")).insert;
        let row_count = self.driver.execute(&insert)?;
        self.driver.execute(&format!("DELETE {from_clause}")).map(|_| row_count)
    }

    fn insert_batches(&mut self, load: &LoadRequest, batches: BatchIterator) -> Result<u64> {
        let mut row_count = 0;
        if let ([], Some(first_column)) = (load.columns, load.table.columns.first()) {
            let table = Oracle.quote_name(&load.table.name);
            let column = Oracle.quote_identifier(&first_column.name);
            for batch in batches {
                for _ in 0..batch?.row_count {
                    row_count += self.driver.execute(&format!("INSERT INTO {table} ({column}) VALUES (DEFAULT)"))?;
                }
            }
        } else {
            let encoder = InsertEncoder::new(load, types::needs_national_escaping(self));
            let mut buffered_batches: Vec<Batch> = Vec::new();
            for batch in batches {
                buffered_batches.push(batch?);
                let total = |size: fn(&Batch) -> usize| buffered_batches.iter().map(size).sum::<usize>();
                if buffered_batches.len() == MAX_BUFFERED_BATCH_COUNT
                    || total(Batch::get_size_bytes) >= MAX_BUFFERED_BYTES
                    || total(|batch| batch.row_count * batch.columns.len()) >= MAX_BUFFERED_VALUE_COUNT
                {
                    row_count += encoder.insert_batches(self.driver.as_mut(), &mem::take(&mut buffered_batches))?;
                }
            }
            row_count += encoder.insert_batches(self.driver.as_mut(), &buffered_batches)?;
        }
        Ok(row_count)
    }

    /// Returns the temporary table for a self-referencing `load`. A foreign key is checked at the end of a statement,
    /// so forward references need a single `INSERT … SELECT`. Without `CREATE TABLE`, or with a LONG column, which such
    /// a statement cannot insert, this returns `None` and parent rows must come first.
    fn get_self_reference_temp_table(&mut self, load: &LoadRequest) -> Result<Option<Table>> {
        let name = &load.table.name;
        let has_immediate_self_reference =
            load.table.foreign_keys.iter().any(|key| key.parent == *name && !key.disabled && !key.deferrable);
        let is_long =
            |column| matches!(types::get_transfer_format(column), Some(TransferFormat::Plain(kind)) if kind.is_long());
        if !has_immediate_self_reference
            || load.exclusive
            || load.columns.is_empty()
            || load.columns.iter().any(is_long)
        {
            return Ok(None);
        }
        if !self.self_reference_temp_tables.contains_key(name) {
            // DDL in this session would commit.
            match Self::open(&self.connection_string, None)?.create_temp_table(load.columns) {
                Err(error) if DatabaseErrorKind::from_error(&error) == DatabaseErrorKind::Permission => {
                    return Ok(None);
                }
                created => self.self_reference_temp_tables.insert(name.clone(), created?),
            };
        }
        Ok(self.self_reference_temp_tables.get(name).cloned())
    }

    /// Ignores errors: the next import drops any remaining table when it acquires the import lock.
    pub fn drop_self_reference_temp_tables(&mut self) {
        mem::take(&mut self.self_reference_temp_tables)
            .values()
            .for_each(|temp_table| _ = self.drop_temp_table(temp_table));
    }
}

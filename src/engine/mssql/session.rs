//! Implements [`Session`] for SQL Server: statements, queries and row streams.

use anyhow::Result;
use mssql_tds::connection::tds_client::ResultSet;

use super::{Connection, DIALECT, catalog, decode::RowDecoder, error::classify_error, types};
use crate::{
    engine::{BatchSink, Dialect, ReadRequest, Session, TextRows},
    error::{bail, ensure},
    schema::{Catalog, Column, Origin, Table},
};

impl Session for Connection {
    fn dialect(&self) -> &'static dyn Dialect {
        DIALECT
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        Ok(self.run_batch(sql, async |_| Ok(()))?.1)
    }

    fn query(&mut self, sql: &str) -> Result<TextRows> {
        Ok(self.query_result_sets(sql)?.into_iter().flat_map(|result_set| result_set.rows).collect())
    }

    fn read_catalog(&mut self) -> Result<Catalog> {
        catalog::read_catalog(self)
    }

    fn get_origin(&mut self) -> Result<Origin> {
        let database = self.query_database_properties()?;
        // The replicas of an availability group are one database.
        let fingerprint = match database.get("group_database_id") {
            Some(group) => group.to_owned(),
            None => ["server", "name", "create_date"].map(|column_name| database.get_text(column_name)).join("/"),
        };
        Ok(Origin {
            engine: DIALECT.name().to_owned(),
            version: database.get_text("product_version").to_owned(),
            address: self.connection_string.to_string(),
            fingerprint,
        })
    }

    fn build_from_item(&self, table: &Table) -> String {
        self.read_plan.from_items.get(&table.name).cloned().unwrap_or_else(|| DIALECT.quote_name(&table.name))
    }

    fn read(&mut self, request: &ReadRequest, sink: BatchSink) -> Result<()> {
        let columns = request.columns;
        let select_list = columns.iter().map(build_select_item).collect::<Result<Vec<_>>>()?.join(", ");
        ensure!(!columns.is_empty(), Unsupported, "{} has no column to read", request.table.name);
        let from = request.segment.from.clone().unwrap_or_else(|| self.build_from_item(request.table));
        let alias = DIALECT.quote_identifier(&request.table.name.name);
        let mut decoder = RowDecoder::new(columns, request.limit);
        let select = format!("SELECT {select_list} FROM {from} AS {alias}{}", request.build_where_clause());
        let batch = self.add_read_checks(select, request);
        let (results, _) = self.run_batch(&batch, async |client| {
            let column_count = client.get_metadata().len();
            ensure!(
                column_count == columns.len(),
                ProtocolError,
                "the server sent {column_count} columns; expected {}",
                columns.len()
            );
            while client.next_row_into(&mut decoder).await.map_err(classify_error)? {
                if let Some(batch) = decoder.finish_row(columns)? {
                    sink(batch)?;
                }
            }
            Ok(())
        })?;
        ensure!(!results.is_empty(), ProtocolError, "the server sent no result set");
        decoder.finish()?.map_or(Ok(()), sink)
    }
}

fn build_select_item(column: &Column) -> Result<String> {
    let name = DIALECT.quote_identifier(&column.name);
    if let Some(reason) = column.native.get(types::UNSUPPORTED_REASON) {
        bail!(
            Unsupported, "column {} is {reason}, which ibb cannot transfer exactly", column.name;
            hint = "exclude it with skip_columns, or cast it in a query";
            column = column.name
        );
    }
    Ok(types::get_read_cast_type(column).map_or(name.clone(), |cast_type| format!("CAST({name} AS {cast_type})")))
}

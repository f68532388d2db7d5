//! Emits the `tracing` event of each statement that a driver runs.

use anyhow::Result;

use super::{
    OracleConnectionString,
    driver::{BindType, Driver, DriverFeatures, DriverValue, FetchOptions, RowVisitor},
};
use crate::runtime::trace_sql;

pub struct TracedDriver(pub Box<dyn Driver>);

impl Driver for TracedDriver {
    fn get_features(&self) -> DriverFeatures {
        self.0.get_features()
    }

    fn open_session(&self, connection_string: &OracleConnectionString) -> Result<Box<dyn Driver>> {
        Ok(Box::new(Self(self.0.open_session(connection_string)?)))
    }

    fn set_national_charset(&mut self, name: &str) -> bool {
        self.0.set_national_charset(name)
    }

    fn execute(&mut self, sql: &str) -> Result<u64> {
        trace_sql(sql, || self.0.execute(sql))
    }

    fn commit(&mut self) -> Result<()> {
        trace_sql("COMMIT", || self.0.commit())
    }

    fn rollback(&mut self) -> Result<()> {
        trace_sql("ROLLBACK", || self.0.rollback())
    }

    fn query(&mut self, sql: &str, fetch_options: FetchOptions, visit: RowVisitor) -> Result<Vec<String>> {
        trace_sql(sql, || self.0.query(sql, fetch_options, visit))
    }

    fn describe_query(&mut self, sql: &str) -> Result<Vec<(String, String)>> {
        trace_sql(sql, || self.0.describe_query(sql))
    }

    fn insert_rows(&mut self, sql: &str, bind_types: &[BindType], data: &[DriverValue]) -> Result<u64> {
        trace_sql(sql, || self.0.insert_rows(sql, bind_types, data))
    }
}

//! Safe defaults on SQL Server. Features that Babelfish lacks are tested against the mock server and real SQL Server.

mod connections;
mod exports;
mod hidden_definitions;
mod imports;
mod old_rows;

//! Under default settings, nothing is leaked, lost or changed silently.

mod create;
mod incremental;
mod masks;
mod mssql;
mod operations;
mod oracle;
mod postgres;
mod preflight;
mod sqlite;

//! Safe defaults: Oracle.

mod connection_string;
mod export;
mod import;
mod network;

//! Everything about an engine that needs no connection.

use super::{Capabilities, DdlGenerator, SqlSyntax, TypeMapper};

pub trait Dialect: SqlSyntax + TypeMapper + DdlGenerator + Send + Sync {
    /// The name that manifests and `--dialect` use.
    fn name(&self) -> &'static str;

    fn get_capabilities(&self) -> Capabilities;
}

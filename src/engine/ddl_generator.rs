//! Generates an engine's DDL, and interprets the engine-specific attributes of its catalog.

use anyhow::Result;

use super::DdlStep;
use crate::{
    schema::{Catalog, Column, Index, QualifiedName, Table},
    sql::SqlValidator,
};

pub trait DdlGenerator {
    /// The DDL for `new_objects`: tables, sequences and types, already named and typed for this engine, with
    /// their native types, defaults, checks, and generated, index and filter expressions validated.
    /// `target` lists the existing objects. Any value from a `native` map must pass `validator` or be
    /// quoted; those maps are empty for a bundle from another engine.
    fn generate_ddl(&self, new_objects: &Catalog, target: &Catalog, validator: &SqlValidator) -> Result<DdlScript>;

    /// Whether the column, defined by this engine, also replaces an explicit NULL with its default.
    fn replaces_explicit_null(&self, _: &Column) -> bool {
        false
    }

    /// Whether existing rows may violate the unique index, which this engine defined.
    fn is_index_unvalidated(&self, _: &Index) -> bool {
        false
    }

    /// The tables whose columns `table` inherits. A rule that masks or excludes their column also applies to `table`.
    fn list_inherited_tables(&self, _table: &Table) -> Vec<QualifiedName> {
        Vec::new()
    }

    /// The other names under which some of a table's rows can be read.
    fn list_partition_names(&self, _: &Table) -> Vec<QualifiedName> {
        Vec::new()
    }
}

#[derive(Debug, Default)]
pub struct DdlScript {
    /// Creates the schemas, types, sequences and tables without keys or indexes, in dependency order.
    pub statements: Vec<String>,
    /// Creates the keys, indexes and foreign keys after the load. These steps have no `down`.
    pub steps: Vec<DdlStep>,
    /// One line for each object that the engine cannot reproduce.
    pub omitted_objects: Vec<String>,
}

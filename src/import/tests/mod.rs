//! Tests of an import's decisions, against an in-memory target.

mod mapping;
mod memory_target;
mod plan;
mod reseeding;
mod retry;

use memory_target::MemoryDatabase;

use super::{ImportOptions, schema_mapping::SchemaMapping};
use crate::{
    bundle::{BundleTable, Manifest, Part, PartFormat},
    engine::{ConnectOptions, Database, Target},
    schema::{Catalog, Column, ForeignKey, LogicalType, Origin, QualifiedName, Table},
};

const SCHEMA: &str = "public";

fn build_name(name: &str) -> QualifiedName {
    QualifiedName::new(SCHEMA, name)
}

/// A table with the column `id`, and for each parent a foreign key named `TABLE_PARENT`.
fn build_table(name: &str, parents: &[&str]) -> Table {
    let column = Column { native_type: "integer".into(), ..Column::new("id", LogicalType::Int { bits: 32 }) };
    let build_key = |parent: &&str| ForeignKey {
        name: format!("{name}_{parent}"),
        columns: vec!["id".into()],
        parent: build_name(parent),
        parent_columns: vec!["id".into()],
        ..ForeignKey::default()
    };
    let foreign_keys = parents.iter().map(build_key).collect();
    Table { name: build_name(name), columns: vec![column], foreign_keys, ..Table::default() }
}

struct Scenario {
    manifest: Manifest,
    options: ImportOptions,
    database: MemoryDatabase,
}

impl Scenario {
    /// Both the bundle and the target have `tables`. In the bundle, each has one part with one row.
    fn new(tables: &[Table]) -> Self {
        let database = MemoryDatabase::default();
        database.lock().catalog = Catalog {
            default_schema: Some(SCHEMA.into()),
            schemas: vec![SCHEMA.into()],
            tables: tables.to_vec(),
            ..Catalog::default()
        };
        let origin = Origin { engine: database.dialect().name().into(), ..Origin::default() };
        let mut manifest = Manifest::new(origin, PartFormat::Parquet);
        manifest.default_schema = Some(SCHEMA.into());
        for table in tables {
            let part =
                Part { path: String::new(), size_bytes: 4, row_count: 1, decoded_bytes: 4, blake3: String::new() };
            manifest.tables.push(BundleTable { row_count: 1, parts: vec![part], ..BundleTable::new(table.clone()) });
        }
        Self { manifest, options: ImportOptions::default(), database }
    }

    fn connect(&self) -> Box<dyn Target> {
        self.database.connect_target(ConnectOptions::default()).unwrap()
    }

    fn map_schema(&self) -> SchemaMapping<'_> {
        let catalog = self.connect().read_catalog().unwrap();
        SchemaMapping::new(&self.manifest, &self.options, self.database.dialect(), catalog).unwrap()
    }
}

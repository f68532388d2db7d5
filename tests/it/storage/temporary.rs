//! The encrypted temporary bundle that `copy` and imports of external files use.

use std::path::PathBuf;

use ibb::testing::{
    batch::Batch,
    bundle::{BundleTable, Manifest, PartFormat, PartProjection, TableWriter, TempBundle},
    schema::{Column, LogicalType, QualifiedName, Table},
    value::Value,
};

use super::{contains_text, list_files};
use crate::support::tests;

fn temp_bundle_is_encrypted_and_removed_on_drop() {
    let columns = vec![Column::new("diagnosis", LogicalType::TEXT)];
    let mut entry =
        BundleTable::new(Table { name: QualifiedName::without_schema("patients"), columns, ..Table::default() });
    let temp_bundle = TempBundle::new().unwrap();
    let writer = temp_bundle.create_writer().unwrap();
    let directory = PathBuf::from(temp_bundle.location());
    let mut table_writer = TableWriter::new(&writer, &PartFormat::Parquet, &entry, (0, 0), 1 << 20);
    table_writer.write(&Batch::from_rows(entry.columns(), [[Value::Text("gout")]]).unwrap()).unwrap();
    entry.add_parts(table_writer.finish().unwrap());
    writer.finish(&Manifest { tables: vec![entry], ..Manifest::new(Default::default(), PartFormat::Parquet) }).unwrap();
    drop(writer);

    drop(TempBundle::new().unwrap());
    let bundle = temp_bundle.open("the copy").unwrap();
    assert_eq!(list_files(&directory).len(), 3);
    assert!(["patients", "diagnosis", "PAR1", "AGE-SECRET"].iter().all(|marker| !contains_text(&directory, marker)));
    let entry = &bundle.manifest.tables[0];
    let projection = PartProjection { column_indexes: vec![0], includes_hashes: false };
    let rows = bundle.read_part(entry, &entry.parts[0], &projection).unwrap().next().unwrap().unwrap();
    assert_eq!(rows.batch.columns[0].get(0), Value::Text("gout"));
    drop(bundle);
    assert!(!directory.parent().unwrap().exists());
}

tests![temp_bundle_is_encrypted_and_removed_on_drop];

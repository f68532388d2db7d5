//! Every value that an engine supports round-trips exactly, and every other is rejected before any change.

use std::cmp::Ordering;

use ibb::testing::{
    batch::Batch,
    bundle::{Bundle, BundleTable, BundleWriter, Manifest, PartFormat, PartProjection, TableWriter},
    schema::{Catalog, Column, Index, IndexKind, LogicalType, Origin, QualifiedName, Table},
    transform::{ColumnStatistics, Conversion},
    value::{OwnedValue, Value},
};

use super::values::{TypeCase, generate_cases, parse_value};
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, engine_tests},
};

const SEED: u64 = 1701;

/// A table `(id, v)` for each case, with a NULL after its values.
fn write_bundle(directory: &TestDirectory, name: &str, cases: &[TypeCase], engine: Engine) {
    // Use the engine's identifier case, so that queries need no quoting.
    let fold_case = |name: &str| if engine == Engine::Oracle { name.to_uppercase() } else { name.to_owned() };
    let writer = BundleWriter::create(directory.join_path(name).to_str().unwrap(), &Default::default()).unwrap();
    let mut manifest = Manifest::new(Origin { engine: "none".to_owned(), ..Origin::default() }, PartFormat::default());
    for (table_index, case) in cases.iter().enumerate() {
        let id = Column { nullable: false, ..Column::new(fold_case("id"), LogicalType::Int { bits: 32 }) };
        let mut entry = BundleTable::new(Table {
            name: QualifiedName::without_schema(fold_case(case.name)),
            columns: vec![id, Column { name: fold_case("v"), ..case.column.clone() }],
            indexes: vec![Index::from_columns(format!("{}_key", case.name), IndexKind::Primary, &[fold_case("id")])],
            ..Table::default()
        });
        let values = case.values.iter().map(OwnedValue::get).chain([Value::Null]);
        let batch = Batch::from_rows(entry.columns(), (0..).zip(values).map(|(id, v)| [Value::Int(id), v])).unwrap();
        let mut table_writer = TableWriter::new(&writer, &manifest.format, &entry, (table_index, 0), 1 << 20);
        let written = table_writer.write(&batch).and_then(|()| table_writer.finish()).unwrap();
        entry.add_parts(written);
        manifest.tables.push(entry);
    }
    writer.finish(&manifest).unwrap();
}

/// Casts `values` from column `from` to column `to`, with `None` for each value that has no exact conversion.
fn convert_values(values: &[OwnedValue], from: &Column, to: &Column) -> Vec<Option<OwnedValue>> {
    let batch = Batch::from_rows(std::slice::from_ref(from), values.iter().map(|value| [value.get()])).unwrap();
    let mut failed_rows = Vec::new();
    let converted = Conversion::plan(from, None, to, false, Default::default())
        .unwrap()
        .map(|conversion| conversion.apply(&batch.columns[0], &mut |row, _| failed_rows.push(row)).unwrap().0);
    let column_array = converted.as_ref().unwrap_or(&batch.columns[0]);
    (0..batch.row_count)
        .map(|row| if failed_rows.contains(&row) { None } else { Some(column_array.get(row).to_owned()) })
        .collect()
}

/// Removes the values that the engine's column type cannot represent, and returns whether any were removed.
fn retain_supported_values(case: &mut TypeCase, db: &TestDatabase, catalog: &Catalog) -> bool {
    let dialect = ibb::testing::engine::dialect(db.engine.name()).unwrap();
    let mut statistics = ColumnStatistics::default();
    let batch = Batch::from_rows(std::slice::from_ref(&case.column), case.values.iter().map(|value| [value.get()]));
    statistics.observe(case.column.logical_type, &batch.unwrap().columns[0]);
    let strict_statistics = if statistics.mismatched_types.is_empty() { Some(&statistics) } else { None };
    let native_type = dialect.choose_native_type(&case.column, strict_statistics, false);
    let mut column = Column { native_type, ..Column::new("v", case.column.logical_type) };
    dialect.resolve_column_type(&mut column, catalog);
    let converted = convert_values(&case.values, &case.column, &column);
    assert!(
        converted[..case.required_count].iter().all(Option::is_some),
        "{} in {}: {converted:?}",
        case.name,
        column.native_type
    );
    let mut is_supported = converted.iter().map(Option::is_some);
    case.values.retain(|_| is_supported.next().unwrap());
    case.values.len() < converted.len()
}

/// The SQL Server and Oracle emulators store data in PostgreSQL, which supports neither nanoseconds nor NUL. The
/// Oracle emulator also uses Python dates, which start at year 1.
fn is_unsupported_by_emulator(value: Value) -> bool {
    let is_unsupported = |timestamp: ibb::testing::value::datetime::Timestamp| {
        !timestamp.nanos.is_multiple_of(1000) || timestamp.to_days() < -719_162
    };
    // Babelfish converts a time of day through a float.
    value.to_timestamp().is_some_and(is_unsupported)
        || matches!(value, Value::Time(nanos) if nanos % 1_000_000_000 != 0)
        || matches!(value, Value::Text(text) if text.contains('\0'))
}

fn is_same_value(left: Value, right: Value) -> bool {
    left.to_string() == right.to_string()
        || (left.get_class() == "number" && left.compare(right) == Some(Ordering::Equal))
}

/// The exported values in the order of their ids, converted back to the case's type.
fn read_exported_values(bundle: &Bundle, case: &TypeCase) -> Vec<Option<OwnedValue>> {
    let entry = bundle.manifest.tables.iter().find(|entry| entry.table.name.name.eq_ignore_ascii_case(case.name));
    let entry = entry.unwrap();
    let projection = PartProjection { column_indexes: vec![0, 1], includes_hashes: false };
    let mut rows = Vec::new();
    for part in entry.parts.iter().flat_map(|part| bundle.read_part(entry, part, &projection).unwrap()) {
        let Batch { row_count, columns } = part.unwrap().batch;
        rows.extend((0..row_count).map(|row| (columns[0].get(row).to_string(), columns[1].get(row).to_owned())));
    }
    rows.sort_by_key(|(id, _)| id.parse::<u32>().unwrap());
    convert_values(&rows.into_iter().map(|(_, value)| value).collect::<Vec<_>>(), &entry.columns()[1], &case.column)
}

/// Queries the values as server-formatted text. Returns `None` for types whose text would need another conversion.
fn query_server_values(db: &TestDatabase, case: &TypeCase) -> Option<Vec<OwnedValue>> {
    let [text, hex] = match db.engine {
        Engine::Sqlite => ["CAST(v AS TEXT)", "hex(v)"],
        Engine::Postgres => ["CAST(v AS text)", "encode(v, 'hex')"],
        Engine::Mssql => ["CAST(v AS nvarchar(100))", "v"],
        Engine::Oracle => ["v || ''", "RAWTOHEX(v)"],
    };
    let expression = match (case.column.logical_type, db.engine) {
        (LogicalType::Binary { length: Some(_), .. }, _) | (LogicalType::Uuid, Engine::Oracle) => hex,
        (
            LogicalType::Int { .. } | LogicalType::Decimal { .. } | LogicalType::Uuid | LogicalType::Timestamp { .. },
            _,
        ) => text,
        _ => return None,
    };
    let rows = db.connect().query(&format!("SELECT {expression} FROM {} WHERE v IS NOT NULL ORDER BY id", case.name));
    Some(rows.unwrap().into_iter().flatten().flatten().map(|text| parse_value(&text, &case.column)).collect())
}

fn every_type_round_trips_or_is_rejected(engine: Engine) {
    let db = TestDatabase::new(engine);
    let directory = TestDirectory::new();
    let mut cases = generate_cases(SEED);
    if db.server.is_emulator() {
        cases.iter_mut().for_each(|case| {
            case.required_count -= case.values[..case.required_count]
                .iter()
                .filter(|value| is_unsupported_by_emulator(value.get()))
                .count();
            case.values.retain(|value| !is_unsupported_by_emulator(value.get()));
        });
    }
    write_bundle(&directory, "all", &cases, engine);
    let catalog = db.connect().read_catalog().unwrap();
    let mut rejected_tables = Vec::new();
    for case in &mut cases {
        if retain_supported_values(case, &db, &catalog) {
            rejected_tables.push(case.name);
        }
    }
    directory.run_ibb(&["import", "all", &db.url, "--create"]).assert_failure("lossy_conversion", &rejected_tables);
    assert!(db.connect().read_catalog().unwrap().tables.is_empty());

    write_bundle(&directory, "fitting", &cases, engine);
    directory.run_ibb(&["import", "fitting", &db.url, "--create", "--verify"]).assert_success();
    directory.run_ibb(&["export", &db.url, "back"]).assert_success();
    let exported_bundle = Bundle::open(directory.join_path("back").to_str().unwrap(), &Default::default()).unwrap();
    for case in &cases {
        let mut exported: Vec<_> = read_exported_values(&exported_bundle, case).into_iter().flatten().collect();
        assert_eq!(exported.pop(), Some(OwnedValue::Plain(Value::Null)), "{}", case.name);
        for actual in [Some(exported), query_server_values(&db, case)].into_iter().flatten() {
            assert_eq!(actual.len(), case.values.len(), "{}: {actual:?}", case.name);
            for (expected, actual) in
                case.values.iter().zip(&actual).map(|(expected, actual)| (expected.get(), actual.get()))
            {
                assert!(
                    is_same_value(expected, actual),
                    "{}: {} came back as {}",
                    case.name,
                    expected.format_excerpt(),
                    actual.format_excerpt()
                );
            }
        }
    }
}

engine_tests![every_type_round_trips_or_is_rejected];

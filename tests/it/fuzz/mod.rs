//! Mutation fuzzing of the parsers. A parser may reject its input, but must not panic.
//!
//! `IBB_FUZZ=SEED:ROUNDS` overrides the default of `1:1000`.

mod mutate;

use std::{fs, panic::AssertUnwindSafe};

use anyhow::Result;
use ibb::testing::{
    batch::{Batch, BatchLimit},
    bundle::{Bundle, BundleOpenOptions, FormatName, FormatOptions, Manifest, PartFormat, PartProjection},
    engine::{connection_string, postgres::CopyDecoder},
    external,
    runtime::{Context, MemoryBudget, NoProgress},
    schema::Column,
    transform::{ColumnStatistics, RowHasher},
    value::OwnedValue,
};
use rand::{SeedableRng, rngs::StdRng, seq::IndexedRandom};

use crate::{
    format::samples::{SAMPLES, write_bundle},
    storage::export_clinic,
    support::{TestDirectory, tests},
};

/// Calls `parse` on mutations of `seeds`. Fails if it accepts all or none of them, as that indicates no coverage.
fn fuzz_parser(
    seeds: &[Vec<u8>],
    mutate: fn(&[u8], &mut StdRng) -> Vec<u8>,
    mut parse: impl FnMut(&[u8]) -> Result<()>,
) {
    let setting = std::env::var("IBB_FUZZ").unwrap_or("1:1000".into());
    let (seed, round_count) = setting.split_once(':').unwrap();
    let mut rng = StdRng::seed_from_u64(seed.parse().unwrap());
    let round_count = round_count.parse().unwrap();
    let mut corpus = seeds.to_vec();
    let mut accepted_count = 0;
    for round in 0..round_count {
        let input = mutate(corpus.choose(&mut rng).unwrap(), &mut rng);
        let result = std::panic::catch_unwind(AssertUnwindSafe(|| parse(&input)));
        let escape_input = || input[..input.len().min(2000)].escape_ascii();
        if result.unwrap_or_else(|_| panic!("round {round} of {setting} panicked on: {}", escape_input())).is_ok() {
            // Mutating accepted inputs reaches deeper code paths.
            accepted_count += 1;
            corpus.truncate(seeds.len() * 4);
            corpus.insert(seeds.len(), input);
        }
    }
    assert!(0 < accepted_count && accepted_count < round_count, "{accepted_count} of {round_count} accepted");
}

/// Hashes, profiles and formats `batch`, as the later pipeline stages do.
fn consume_batch(columns: &[Column], batch: &Batch) {
    RowHasher::for_all_columns(columns).hash(batch);
    for (column, column_array) in columns.iter().zip(&batch.columns) {
        ColumnStatistics::default().observe(column.logical_type, column_array);
        (0..batch.row_count).for_each(|row| _ = column_array.get(row).to_string());
    }
}

fn read_table(bundle: &Bundle, table_index: usize) -> Result<()> {
    let entry = &bundle.manifest.tables[table_index];
    let projection = PartProjection { column_indexes: (0..entry.columns().len()).collect(), includes_hashes: true };
    for part in &entry.parts {
        for rows in bundle.read_part(entry, part, &projection)? {
            let rows = rows.inspect_err(|error| assert!(!is_ibb_decoder_panic(bundle, error), "{error:#}"))?;
            entry.create_hasher().hash(&rows.batch);
            consume_batch(entry.columns(), &rows.batch);
        }
    }
    Ok(())
}

/// The reader converts any panic into an error, but only panics in the Parquet library are acceptable.
fn is_ibb_decoder_panic(bundle: &Bundle, error: &anyhow::Error) -> bool {
    bundle.manifest.format != PartFormat::Parquet && error.root_cause().to_string() == "the file is malformed"
}

fn open_bundle(directory: &TestDirectory) -> Result<Bundle> {
    Bundle::open(directory.join_path("bundle").to_str().unwrap(), &BundleOpenOptions::default())
}

fn manifest_parser_does_not_panic_on_mutated_bytes() {
    let seed = export_clinic(&[]).1.read_manifest("bundle").to_string();
    fuzz_parser(&[seed.into()], mutate::mutate_bytes, |json| Manifest::parse(json).map(drop));
}

fn bundle_reader_does_not_panic_on_mutated_manifest_fields() {
    let (_, directory) = export_clinic(&[]);
    fuzz_parser(&[directory.read("bundle/manifest.json").into()], mutate::mutate_json, |json| {
        directory.write("bundle/manifest.json", json);
        let bundle = open_bundle(&directory)?;
        (0..bundle.manifest.tables.len()).try_for_each(|table_index| read_table(&bundle, table_index))
    });
}

fn fuzz_part_reader(format: FormatName) {
    let directory = TestDirectory::new();
    let format = FormatOptions { format, ..FormatOptions::default() }.resolve().unwrap();
    let path = directory.join_path("bundle").join(&write_bundle(&directory, format).tables[0].parts[0].path);
    let mut bundle = open_bundle(&directory).unwrap();
    fuzz_parser(&[fs::read(&path).unwrap()], mutate::mutate_bytes, |content| {
        fs::write(&path, content)?;
        let part = &mut bundle.manifest.tables[0].parts[0];
        part.size_bytes = content.len() as u64;
        part.blake3 = blake3::hash(content).to_hex().to_string();
        read_table(&bundle, 0)
    });
}

fn parquet_reader_does_not_panic_on_mutated_part() {
    fuzz_part_reader(FormatName::Parquet);
}

fn csv_reader_does_not_panic_on_mutated_part() {
    fuzz_part_reader(FormatName::Csv);
}

/// An external file has no manifest, so its encoding, delimiter, header and types are all inferred.
fn dialect_detection_does_not_panic_on_mutated_file() {
    let seeds = [
        "id,name,born,price\r\n1,\"a, \"\"b\"\"\",2024-02-29,1.50\r\n2,,1999-12-31 23:59:59.5,-3e2\r\n",
        "\u{feff}sep=;\nTitle\n\nid;total;day\n1;\"1.234,50\";31.01.2024\n2;(7,00);01.02.2024\n",
        "a\tb\ttime\ntrue\t\\N\t12:00:00+01:00\nfalse\t007\t1:30 PM\n",
    ];
    let directory = TestDirectory::new();
    let context = Context {
        jobs: 1,
        memory: MemoryBudget::new(64 << 20),
        progress: &NoProgress,
        cancellation: &Default::default(),
    };
    let path = directory.join_path("rows.csv").display().to_string();
    fuzz_parser(&seeds.map(Into::into), mutate::mutate_bytes, |content| {
        directory.write("rows.csv", content);
        let bundle = external::open(context, &path, &Default::default(), &Default::default(), || Ok(Vec::new()))?;
        read_table(&bundle, 0).unwrap();
        Ok(())
    });
}

fn value_parser_round_trips_mutated_text() {
    let seeds: Vec<_> =
        SAMPLES.iter().flat_map(|(_, values)| *values).map(|(text, _)| text.as_bytes().into()).collect();
    fuzz_parser(&seeds, mutate::mutate_bytes, |input| {
        let (class, text) = str::from_utf8(input)?.split_once(' ').unwrap_or_default();
        let formatted = OwnedValue::parse(class, text)?.get().to_string();
        assert_eq!(OwnedValue::parse(class, &formatted).unwrap().get().to_string(), formatted);
        Ok(())
    });
}

fn postgres_copy_decoder_does_not_panic_on_mutated_value() {
    // The first byte selects the column's type, and the remaining bytes are its value.
    let values: [&[u8]; 6] =
        [&[1], &[0, 7], &[0; 4], &[0x7F; 8], &[0x80; 16], &[0, 2, 0, 0, 0x40, 0, 0, 2, 0, 1, 0x13, 0x88]];
    let seeds: Vec<_> =
        (0..SAMPLES.len() as u8).flat_map(|type_index| values.map(|value| [&[type_index], value].concat())).collect();
    fuzz_parser(&seeds, mutate::mutate_bytes, |input| {
        let (&type_index, value) = input.split_first().unwrap_or((&0, &[]));
        let columns = [Column::new("c", SAMPLES[usize::from(type_index) % SAMPLES.len()].0)];
        let framed = [&[0, 1][..], &(value.len() as u32).to_be_bytes(), value, &[0xFF; 2]].concat();
        let decode = |rows: &[u8]| {
            let mut sink = |batch: Batch| {
                consume_batch(&columns, &batch);
                Ok(())
            };
            let mut decoder = CopyDecoder::new(&columns, BatchLimit::default());
            decoder.decode_message(&[b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0", rows].concat(), &mut sink)?;
            decoder.finish(&mut sink)
        };
        decode(value).or_else(|_| decode(&framed))
    });
}

/// Only parses the connection strings, and opens no connection.
fn connection_string_parser_does_not_panic_on_mutated_text() {
    let seeds = [
        "postgres://me:p%40ss@[::1]:5432/db?sslmode=require",
        "host=localhost dbname='a b\\'' password=x port=1",
        "mssql://me:p@localhost\\SALES:1433/db?encrypt=strict",
        "Server=tcp:localhost,1433;Database=\"a;b\";User Id=me;Password={p}}w}",
        "oracle://me:p@localhost:1521/service?schema=hr",
        "oracle://me:p@(DESCRIPTION=(ADDRESS=(HOST=localhost)))",
        "sqlite://C:\\données\\a.db",
    ];
    fuzz_parser(&seeds.map(Into::into), mutate::mutate_bytes, |text| {
        connection_string::open(str::from_utf8(text)?).map(|database| _ = database.get_redacted_url())
    });
}

tests![
    manifest_parser_does_not_panic_on_mutated_bytes,
    bundle_reader_does_not_panic_on_mutated_manifest_fields,
    parquet_reader_does_not_panic_on_mutated_part,
    csv_reader_does_not_panic_on_mutated_part,
    dialect_detection_does_not_panic_on_mutated_file,
    value_parser_round_trips_mutated_text,
    postgres_copy_decoder_does_not_panic_on_mutated_value,
    connection_string_parser_does_not_panic_on_mutated_text
];

//! Parts with valid checksums that are malformed or are decompression bombs.

use std::{io::Write, sync::Arc};

use arrow_array::{ArrayRef, DictionaryArray, FixedSizeBinaryArray, Int32Array, RecordBatch, StringArray};
use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::{Compression, Encoding},
    file::properties::{EnabledStatistics, WriterProperties, WriterPropertiesBuilder},
};
use serde_json::json;

use super::{edit_manifest, forge_part, run_with_resource_limits};
use crate::{
    servers::{Engine, TestDatabase},
    storage::list_part_paths,
    support::{TestDirectory, tests},
};

const TOO_LARGE: &str = "far more than the size in the manifest";

/// A bundle of one text column, with a few short rows.
fn export_small_bundle(flags: &[&str]) -> TestDirectory {
    let db = TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE notes (body TEXT)");
    let directory = TestDirectory::new();
    db.insert_rows("notes", ["'a'", "'b'", "'c'"]);
    directory.run_ibb(&[&["export", &db.url, "bundle"], flags].concat()).assert_success();
    directory
}

fn encode_parquet(body: ArrayRef, properties: WriterPropertiesBuilder) -> Vec<u8> {
    let hashes = FixedSizeBinaryArray::try_from_iter((0..body.len() as u128).map(u128::to_le_bytes)).unwrap();
    let overflow_column: ArrayRef = Arc::new(StringArray::new_null(body.len()));
    let columns = [("body", body, true), ("_exact", overflow_column, true), ("_row_hash", Arc::new(hashes), false)];
    let batch = RecordBatch::try_from_iter_with_nullable(columns).unwrap();
    let properties = properties.set_statistics_enabled(EnabledStatistics::None);
    let properties = properties.set_column_compression("_row_hash".into(), Compression::UNCOMPRESSED).build();
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let mut writer = ArrowWriter::try_new_with_options(Vec::new(), batch.schema(), options).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn build_zstd_properties() -> WriterPropertiesBuilder {
    WriterProperties::builder().set_compression(Compression::ZSTD(Default::default())).set_dictionary_enabled(false)
}

fn build_string_array(texts: [&str; 3]) -> ArrayRef {
    Arc::new(StringArray::from(texts.to_vec()))
}

#[track_caller]
fn assert_part_rejected(content: &[u8], row_count: usize, expected_message: &str) {
    let directory = export_small_bundle(&[]);
    forge_part(&directory, content);
    edit_manifest(&directory, |manifest| {
        let table = &mut manifest["tables"][0];
        table["rows"] = json!(row_count);
        table["parts"][0]["rows"] = json!(row_count);
        table["seen"][0]["max_bytes"] = json!(u32::MAX);
    });
    run_with_resource_limits(&directory, &["verify", "bundle"]).assert_failure("invalid_bundle", &["is damaged"]);
    let target = TestDatabase::with_script(Engine::Sqlite, "CREATE TABLE notes (body TEXT)");
    run_with_resource_limits(&directory, &["import", "bundle", &target.url])
        .assert_failure("invalid_bundle", &[expected_message]);
    assert_eq!(target.read_rows("notes"), [""; 0]);
}

fn overwrite_bytes(content: &mut [u8], old: &[u8], new: &[u8]) {
    let offset = content.windows(old.len()).position(|bytes| bytes == old).unwrap();
    content[offset..offset + new.len()].copy_from_slice(new);
}

fn rejects_page_decompression_bomb() {
    assert_part_rejected(
        &encode_parquet(build_string_array(["a", "b", &"0".repeat(20 << 20)]), build_zstd_properties()),
        3,
        TOO_LARGE,
    );
}

fn rejects_dictionary_expansion_bomb() {
    let repeated =
        DictionaryArray::new(Int32Array::from(vec![0; 2000]), build_string_array([&"0".repeat(20 << 10), "", ""]));
    let file =
        encode_parquet(Arc::new(repeated), build_zstd_properties().set_column_dictionary_enabled("body".into(), true));
    assert_part_rejected(&file, 2000, TOO_LARGE);
}

fn rejects_page_with_excessive_value_count() {
    let uncompressed = build_zstd_properties().set_compression(Compression::UNCOMPRESSED);
    let mut file = encode_parquet(
        build_string_array(["aaaa"; 3]),
        uncompressed.set_column_encoding("body".into(), Encoding::DELTA_LENGTH_BYTE_ARRAY),
    );
    // The delta header: block size 128, 4 miniblocks, and then the value count.
    overwrite_bytes(&mut file, b"\x80\x01\x04\x03", b"\x80\x01\x04\xff\xff\xff\xff\x7f");
    assert_part_rejected(&file, 3, "too many values");
    assert_part_rejected(
        &encode_parquet(build_string_array(["a"; 3]), build_zstd_properties()),
        4_000_000_000,
        "row count differs from the manifest",
    );
}

fn missing_page_header_fails_without_panic() {
    let mut file = encode_parquet(
        build_string_array(["a"; 3]),
        build_zstd_properties().set_column_dictionary_enabled("body".into(), true),
    );
    // Change the dictionary page's type to that of a data page.
    overwrite_bytes(&mut file, b"PAR1\x15\x04", b"PAR1\x15\x00");
    assert_part_rejected(&file, 3, "malformed");
}

fn rejects_unsupported_encodings_and_codecs() {
    let shared_prefixes = build_zstd_properties().set_column_encoding("body".into(), Encoding::DELTA_BYTE_ARRAY);
    for properties in
        [shared_prefixes, build_zstd_properties().set_compression(Compression::BROTLI(Default::default()))]
    {
        assert_part_rejected(&encode_parquet(build_string_array(["a"; 3]), properties), 3, "which no bundle uses");
    }
}

fn rejects_oversized_or_deeply_nested_footer() {
    let file = |group_count: usize| {
        // Version 1, then a schema of `group_count` nested groups.
        let count = [group_count as u8 | 0x80, (group_count >> 7) as u8 | 0x80, (group_count >> 14) as u8];
        let footer =
            [&b"\x15\x02\x19\xfc"[..], &count, &b"\x35\x00\x18\x00\x15\x02\x00".repeat(group_count), b"\0"].concat();
        [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat()
    };
    assert_part_rejected(&file(9000), 3, "cannot decode part");
    assert_part_rejected(&file(1_000_000), 3, "footer is over the limit");
}

fn rejects_csv_decompression_bomb() {
    let directory = export_small_bundle(&["--format", "csv", "--compression", "zstd"]);
    let original =
        std::fs::read(directory.join_path(&format!("bundle/{}", list_part_paths(&directory, "bundle")[0]))).unwrap();
    for (fill_byte, expected_code) in [(b'0', "limit_exceeded"), (b'\n', "invalid_bundle")] {
        let mut frame = zstd::Encoder::new(Vec::new(), 1).unwrap();
        frame.write_all(&vec![fill_byte; 4 << 20]).unwrap();
        forge_part(&directory, &[original.clone(), frame.finish().unwrap().repeat(2000)].concat());
        run_with_resource_limits(&directory, &["verify", "bundle"])
            .assert_failure(expected_code, &["cannot decode part"]);
    }
}

/// The decompression limits must never reject a part that an export wrote.
fn reads_valid_part_with_high_compression_ratio() {
    let script = "CREATE TABLE big (body TEXT, anything);
        INSERT INTO big VALUES (printf('%.*c', 20000000, '0'), NULL), (zeroblob(12000000), 1);
        CREATE TABLE strays (n INTEGER);
        INSERT INTO strays VALUES (printf('%.*c', 4000000, char(1)))";
    let db = TestDatabase::with_script(Engine::Sqlite, script);
    let directory = TestDirectory::new();
    directory.run_ibb(&["export", &db.url, "bundle"]).assert_success();
    directory.run_ibb(&["verify", "bundle"]).assert_exit_code(0, &["3 rows"]);
}

tests![
    rejects_page_decompression_bomb,
    rejects_dictionary_expansion_bomb,
    rejects_page_with_excessive_value_count,
    missing_page_header_fails_without_panic,
    rejects_unsupported_encodings_and_codecs,
    rejects_oversized_or_deeply_nested_footer,
    rejects_csv_decompression_bomb,
    reads_valid_part_with_high_compression_ratio,
];

//! Tests the TDS codecs against recorded server replies and Microsoft's bulk load writer.

use async_trait::async_trait;
use ibb::testing::{
    batch::Batch,
    engine::{ConnectOptions, LoadRequest, ReadRequest, Target, connection_string},
    error::DatabaseErrorKind,
    schema::Table,
};
use mssql_tds::{
    connection::{
        bulk_copy::{BulkCopy, BulkLoadRow},
        client_context::ClientContext,
        tds_client::{ResultSet, TdsClient},
    },
    connection_provider::tds_connection_provider::TdsConnectionProvider,
    core::{EncryptionSetting, TdsResult},
    datatypes::{bulk_copy_metadata::BulkCopyColumnMetadata, column_values::ColumnValues},
    message::bulk_load::StreamingBulkLoadWriter,
    test_client_support::MetadataRetriever,
};
use serde_json::json;

use super::mock_server::{MockServer, encode_done, encode_message, encode_metadata, encode_utf16};
use crate::{servers::connect, support::get_repository_path};

/// The rows of `fixtures/mssql/every_type.sql`.
const EVERY_TYPE: [&str; 2] = [
    "1|false|0|-32768|-9223372036854775808|-3.4028235e38|-1.7976931348623157e308|-999.99|-999999999999999999|\
     -67723280.0928298500000|-99999999999999999999999999999999999999|-922337203685477.5808|-214748.3648|0001-01-01|\
     00:00:00|00:00:00.0001|00:00:00.000001|1900-01-01 00:00:00|1753-01-01 00:00:00.003|0001-01-01 00:00:00|\
     0001-01-01 00:00:00.000001|1969-12-31 23:59:59-14:00|2024-02-29 00:00:00.000001-03:30|\
     00000000-0000-0000-0000-000000000000|    ||||   |||0000||",
    "2|true|255|32767|9223372036854775807|0.1|0.1|0.05|999999999999999999|0.0000000000001|\
     99999999999999999999999999999999999999|922337203685477.5807|214748.3647|9999-12-31|23:59:59|23:59:59.9999|\
     23:59:59.999999|2079-06-06 23:59:00|9999-12-31 23:59:59.997|9999-12-31 23:59:59|9999-12-31 23:59:59.999999|\
     2024-01-01 05:00:00+14:00|9999-12-31 23:59:59.999999+00:00|00112233-4455-6677-8899-aabbccddeeff|\
     ab  |é€ |かな|😀 \"x\"|ß  |naïve|日本語|00ff|010200|deadbeef",
];

/// Babelfish's reply to a `SELECT` of that table.
fn load_recorded_reply() -> Vec<u8> {
    hex::decode(
        std::fs::read_to_string(get_repository_path("fixtures/mssql/every_type.hex")).unwrap().replace('\n', ""),
    )
    .unwrap()
}

/// A reply with the types that Babelfish lacks, encoded from the TDS specification.
fn build_specification_reply() -> Vec<u8> {
    let legacy =
        |type_id: u8, collation: &[u8]| [&[type_id, 0xff, 0xff, 0xff, 0x7f], collation, &[1, 1, 0, b't', 0]].concat();
    let ntext = legacy(0x63, &[9, 4, 0xd0, 0, 0]);
    let image = legacy(0x22, &[]);
    let columns: [(&str, &[u8]); 7] = [
        ("t7", &[0x29, 7]),
        ("fine7", &[0x2a, 7]),
        ("zoned7", &[0x2b, 7]),
        ("oem", &[0xa7, 9, 0, 9, 4, 0xd0, 0, 32]),
        ("utf8", &[0xa7, 9, 0, 9, 4, 0xd0, 0x24, 0]),
        ("notes", &ntext),
        ("photo", &image),
    ];
    let pointer = format!("10{}", "00".repeat(24));
    let row = format!(
        "d1 05ffbf692ac9 08ffbf692ac9dab937 0a0100000000000000 3c00 020082b0 0400f09f9880 {pointer}020000004100 {pointer}00000000"
    );
    [encode_metadata(&columns), hex::decode(row.replace(' ', "")).unwrap(), encode_done(0)].concat()
}

/// Starts a mock server that sends `reply` for table `t`, and returns it with the table and the decoded batches.
fn read_table(reply: Vec<u8>) -> (MockServer, Table, anyhow::Result<Vec<Batch>>) {
    let server = MockServer::start();
    server.add_reply("FROM", reply);
    let mut source = connection_string::open(&server.get_url()).unwrap().connect_source().unwrap();
    let columns = source.describe_query("SELECT * FROM t", &Default::default()).unwrap();
    let table = Table { name: ibb::testing::schema::QualifiedName::without_schema("t"), columns, ..Table::default() };
    let mut batches = Vec::new();
    let result = source.read(&ReadRequest::from_table(&table, &table.columns), &mut |batch| {
        batches.push(batch);
        Ok(())
    });
    (server, table, result.map(|()| batches))
}

fn format_rows(batch: &Batch) -> Vec<String> {
    (0..batch.row_count)
        .map(|row| batch.iter_row(row).map(|value| value.to_string()).collect::<Vec<_>>().join("|"))
        .collect()
}

fn load_table(
    server: &MockServer,
    table: &Table,
    batches: Vec<anyhow::Result<Batch>>,
) -> (Box<dyn Target>, anyhow::Result<u64>) {
    let mut target =
        connection_string::open(&server.get_url()).unwrap().connect_target(ConnectOptions::default()).unwrap();
    target.begin().unwrap();
    let load_result = target.load_rows(&LoadRequest::from_table(table), &mut batches.into_iter());
    (target, load_result)
}

fn decodes_recorded_reply_exactly() {
    let batch = &read_table(load_recorded_reply()).2.unwrap()[0];
    assert_eq!(format_rows(batch)[..2], EVERY_TYPE);
    assert!(batch.iter_row(2).skip(1).all(|value| value.is_null()) && !batch.iter_row(0).any(|value| value.is_null()));
}

fn decodes_100ns_precision_and_code_pages_exactly() {
    let expected = "23:59:59.9999999|9999-12-31 23:59:59.9999999|0001-01-01 01:00:00.0000001+01:00|é░|😀|A|";
    assert_eq!(format_rows(&read_table(build_specification_reply()).2.unwrap()[0]), [expected]);
}

struct DriverRow(Vec<ColumnValues>);

#[async_trait]
impl BulkLoadRow for DriverRow {
    async fn write_to_packet(&self, writer: &mut StreamingBulkLoadWriter<'_>, column: &mut usize) -> TdsResult<()> {
        for value in &self.0 {
            writer.write_column_value(*column, value).await?;
            *column += 1;
        }
        Ok(())
    }
}

struct SelectMetadataRetriever;

#[async_trait]
impl MetadataRetriever for SelectMetadataRetriever {
    async fn retrieve_metadata(
        &mut self,
        client: &mut TdsClient,
        _: &str,
        _: u32,
    ) -> TdsResult<Vec<BulkCopyColumnMetadata>> {
        client.execute("SELECT * FROM t".to_owned(), ()).await?;
        let columns = client.get_metadata().iter().map(Into::into).collect();
        client.close_query().await.map(|()| columns)
    }
}

/// Reads table `t` and bulk loads it again, value by value, using only Microsoft's driver.
async fn copy_with_driver(port: u16) -> TdsResult<()> {
    let address = format!("127.0.0.1,{port}");
    let mut login = ClientContext::with_data_source(&address);
    login.encryption_options.mode = EncryptionSetting::PreferOff;
    let mut client = TdsConnectionProvider::new().create_client(login, &address, None).await?;
    client.execute("SELECT * FROM t".to_owned(), ()).await?;
    let mut rows = Vec::new();
    while let Some(row) = client.next_row().await? {
        rows.push(DriverRow(row));
    }
    client.close_query().await?;
    let mut copy = BulkCopy::with_retriever(&mut client, "[t]", Box::new(SelectMetadataRetriever)).keep_identity(true);
    copy.write_to_server_zerocopy(rows).await.map(drop)
}

fn bulk_load_bytes_match_microsoft_driver() {
    for reply in [load_recorded_reply(), build_specification_reply()] {
        let (server, table, batches) = read_table(reply);
        load_table(&server, &table, batches.unwrap().into_iter().map(Ok).collect()).1.unwrap();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(Box::pin(copy_with_driver(server.port))).unwrap();
        let loads = server.get_bulk_loads();
        assert_eq!(hex::encode(&loads[0]), hex::encode(&loads[1]));
    }
}

fn build_text_reply(type_info: &[u8], bytes: &[u8], end: Vec<u8>) -> Vec<u8> {
    [encode_metadata(&[("name", type_info)]), vec![0xd1, bytes.len() as u8, 0], bytes.to_vec(), end].concat()
}

const NVARCHAR: [u8; 8] = [0xe7, 20, 0, 9, 4, 0xd0, 0, 0];

fn rejects_invalid_unicode_and_names_column() {
    let japanese = [0xa7, 20, 0, 0x11, 4, 0xd0, 0, 0];
    for (type_info, bytes, expected_message) in
        [(NVARCHAR, &[0x3d, 0xd8][..], "surrogate"), (japanese, &[0x82], "code page")]
    {
        let error = read_table(build_text_reply(&type_info, bytes, encode_done(0))).2.unwrap_err().to_string();
        assert!(error.contains("column name") && error.contains(expected_message), "{error}");
    }
    assert_eq!(
        format_rows(
            &read_table(build_text_reply(&NVARCHAR, &encode_utf16("\u{feff}a\0"), encode_done(0))).2.unwrap()[0]
        ),
        ["\u{feff}a\0"]
    );
}

fn propagates_error_after_partial_result_set() {
    let server = MockServer::start();
    server.add_reply(
        "FROM",
        build_text_reply(&NVARCHAR, &encode_utf16("a"), encode_message(1205, 13, "deadlock victim")),
    );
    let table = Table {
        columns: vec![ibb::testing::schema::Column::new("name", ibb::testing::schema::LogicalType::TEXT)],
        ..Table::default()
    };
    let error =
        connect(&server.get_url()).read(&ReadRequest::from_table(&table, &table.columns), &mut |_| Ok(())).unwrap_err();
    assert_eq!(DatabaseErrorKind::from_error(&error), DatabaseErrorKind::Transient, "{error}");
}

fn load_cannot_commit_after_reader_error() {
    let (server, table, batches) = read_table(load_recorded_reply());
    let (mut target, load_result) =
        load_table(&server, &table, vec![Ok(batches.unwrap().remove(0)), Err(anyhow::anyhow!("bad part"))]);
    assert_eq!(load_result.unwrap_err().to_string(), "bad part");
    assert!(target.commit().is_err() && target.rollback().is_ok());
    assert!(!server.get_batches().iter().any(|sql| sql.contains("COMMIT TRAN")));
}

fn rejects_statements_after_server_aborts_transaction() {
    for (state, can_continue) in [(1, true), (0, false), (-1, false)] {
        let (server, table, batches) = read_table(load_recorded_reply());
        server.add_reply("the rows", encode_message(2627, 14, "Violation of PRIMARY KEY constraint"));
        server.add_result_set("XACT_STATE", json!([{ "state": state }]));
        let (mut target, load_result) = load_table(&server, &table, batches.unwrap().into_iter().map(Ok).collect());
        assert_eq!(DatabaseErrorKind::from_error(&load_result.unwrap_err()), DatabaseErrorKind::UniqueViolation);
        assert_eq!(target.execute("DELETE t").is_ok(), can_continue);
    }
}

fn ignored_duplicate_keys_fail_load() {
    let (server, table, batches) = read_table(load_recorded_reply());
    server.add_reply("the rows", encode_message(3604, 0, "Duplicate key was ignored."));
    let (_, load_result) = load_table(&server, &table, batches.unwrap().into_iter().map(Ok).collect());
    assert_eq!(DatabaseErrorKind::from_error(&load_result.unwrap_err()), DatabaseErrorKind::UniqueViolation);
}

crate::support::tests![
    decodes_recorded_reply_exactly,
    decodes_100ns_precision_and_code_pages_exactly,
    bulk_load_bytes_match_microsoft_driver,
    rejects_invalid_unicode_and_names_column,
    propagates_error_after_partial_result_set,
    load_cannot_commit_after_reader_error,
    rejects_statements_after_server_aborts_transaction,
    ignored_duplicate_keys_fail_load,
];

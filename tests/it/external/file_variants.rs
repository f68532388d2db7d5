//! Common variants of a CSV file (encoding, delimiter, locale, line endings) load the same rows as the canonical one.

use std::io::Write;

use super::{encode_utf16, import_and_read_rows, import_file};
use crate::{
    servers::{Engine, ServerFeature, TestDatabase},
    support::{TestDirectory, engine_tests, tests},
};

const SCHEMA: &str =
    "CREATE TABLE t (id INTEGER PRIMARY KEY, full_name TEXT, amount NUMERIC(9,2), day DATE, paid BOOLEAN)";
const CANONICAL_CSV: &str = "id,full_name,amount,day,paid\n1,Zoë,1234.50,2021-03-04,true\n2,,-7.25,2021-11-25,false\n";
const ROWS: [&str; 2] = ["1|Zoë|1234.5|2021-03-04|1", "2|NULL|-7.25|2021-11-25|0"];

fn all_csv_variants_load_same_rows() {
    let semicolons = CANONICAL_CSV.replace(',', ";");
    let dates =
        |first_date, second_date| CANONICAL_CSV.replace("2021-03-04", first_date).replace("2021-11-25", second_date);
    for variant in [
        CANONICAL_CSV.to_owned(),
        format!("\u{feff}{CANONICAL_CSV}"),
        CANONICAL_CSV.replace('\n', "\r\n"),
        CANONICAL_CSV.replace('\n', "\r"),
        CANONICAL_CSV.replacen('\n', "\r\n", 2),
        CANONICAL_CSV.trim_end().to_owned(),
        CANONICAL_CSV.replace('\n', "\n\n  \n,,,,\n"),
        CANONICAL_CSV.replace('\n', ",\n"),
        CANONICAL_CSV.replace(
            "id,full_name,amount,day,paid\n",
            "\"id\",\"full_name\",\"amount\",\"day\",\"paid\"\n\"\",\"\",\"\",\"\",\"\"\n",
        ),
        CANONICAL_CSV.replace(',', ", "),
        CANONICAL_CSV.replace(',', "\t"),
        CANONICAL_CSV.replace(',', "|"),
        format!("sep=;\n{semicolons}"),
        semicolons.replace('.', ","),
        semicolons.replace("1234.50", "1.234,5").replace("-7.25", "7,25-"),
        CANONICAL_CSV.replace("1234.50", "\"1,234.50\"").replace("-7.25", "(7.25)"),
        CANONICAL_CSV.replace("1234.50", " 1.2345E+03 ").replace("true", "TRUE").replace("\n1,", "\n1.0,"),
        CANONICAL_CSV.replace("id,full_name", " ID ,Full Name "),
        format!("Orders,,,,\n,,,,\n{CANONICAL_CSV}"),
        format!("# Exported 2021-12-01\n{CANONICAL_CSV}"),
        CANONICAL_CSV.lines().map(|line| line.rsplit(',').collect::<Vec<_>>().join(",") + "\n").collect(),
        CANONICAL_CSV.split_once('\n').unwrap().1.to_owned(),
        dates("04/03/2021", "25/11/2021"),
        dates("3/4/2021", "11/25/2021 12:00 AM"),
        dates("04.03.2021", "25.11.2021"),
        dates("4 Mar 2021", "\"November 25, 2021\""),
        dates("2021/03/04", "20211125"),
    ] {
        assert_eq!(import_and_read_rows(SCHEMA, &variant, &[]), ROWS, "{variant}");
        assert_eq!(
            import_and_read_rows(
                SCHEMA,
                encode_utf16(&format!("\u{feff}{}", variant.trim_start_matches('\u{feff}'))),
                &[]
            ),
            ROWS,
            "{variant}"
        );
    }
}

fn options_specify_undetectable_formats() {
    assert_eq!(
        import_and_read_rows(SCHEMA, encoding_rs::WINDOWS_1252.encode(CANONICAL_CSV).0, &["--encoding", "latin1"]),
        ROWS
    );
    assert_eq!(import_and_read_rows(SCHEMA, encode_utf16(CANONICAL_CSV), &["--encoding", "utf-16le"]), ROWS);
    assert_eq!(import_and_read_rows(SCHEMA, CANONICAL_CSV.replace(",,", ",\\N,"), &["--null", "\\N"]), ROWS);
    assert_eq!(import_and_read_rows(SCHEMA, CANONICAL_CSV.replace(",,", ",\"\","), &["--null", ""]), ROWS);
    assert_eq!(import_and_read_rows(SCHEMA, CANONICAL_CSV.replace("Zoë", " Zoë "), &["--trim"]), ROWS);
    assert_eq!(import_and_read_rows(SCHEMA, CANONICAL_CSV.replace(',', "^"), &["--delimiter", "^"]), ROWS);
    assert_eq!(
        import_and_read_rows(
            SCHEMA,
            format!("1,2,3,4,5\n{CANONICAL_CSV}Total,,1227.25,,\n\n"),
            &["--skip-rows", "1", "--skip-last", "1"]
        ),
        ROWS
    );
    assert_eq!(
        import_and_read_rows(SCHEMA, CANONICAL_CSV.replace("2021-03-04", "44259"), &["--date-format", "excel"]),
        ROWS
    );
    assert_eq!(
        import_and_read_rows(SCHEMA, CANONICAL_CSV.replace("2021-03-04", "04-MAR-21"), &["--date-format", "DD-MON-YY"]),
        ROWS
    );
}

fn reads_compressed_files_and_rejects_truncated_ones() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(CANONICAL_CSV.as_bytes()).unwrap();
    for (name, content) in
        [("t.CSV.GZ", gzip.finish().unwrap()), ("t.csv.zst", zstd::encode_all(CANONICAL_CSV.as_bytes(), 1).unwrap())]
    {
        assert_eq!(import_file(SCHEMA, name, &content, &[]).0.read_rows("t"), ROWS);
        import_file(SCHEMA, name, &content[..content.len() - 5], &[]).1.assert_failure("invalid_file", &[name]);
    }
}

fn preserves_text_verbatim_and_warns_about_ambiguity() {
    let (db, output) =
        import_file("CREATE TABLE t (a TEXT, b TEXT)", "t.csv", "a,b\n\"\",\n x ,NULL\n5\" disk,\"\"\"\r\n\"\n", &[]);
    output.assert_exit_code(0, &["--trim", "--null NULL"]);
    assert_eq!(db.query_rows("SELECT quote(a), quote(b) FROM t"), ["' x '|'NULL'", "''|NULL", "'5\" disk'|'\"\r\n'"]);
}

fn target_types_determine_parsing(engine: Engine) {
    let schema =
        "CREATE TABLE t (id INTEGER PRIMARY KEY, zip VARCHAR(5), price DECIMAL(9,2), seen {timestamp}, photo {blob})";
    let db = TestDatabase::with_script(engine, schema);
    let bcp_target = TestDatabase::with_script(engine, schema);
    let directory = TestDirectory::new();
    directory.write("t.csv", "ID;Zip;Price;Seen;Photo\r\n007;00123;1.234,50;25.11.2021 09:05;0x00FF\r\n8;;;;\r\n");
    directory.write("t.bcp", "7\t00123\t1234.5000\t2021-11-25 09:05:00.000\t00FF\r\n8\t\t\t\t\r\n");
    directory.run_ibb(&["import", "t.csv", &db.url, "--verify"]).assert_success();
    directory.run_ibb(&["import", "t.bcp", &bcp_target.url]).assert_success();
    assert_eq!(db.query_rows("SELECT id, zip FROM t WHERE price = 1234.5 AND seen IS NOT NULL"), ["7|00123"]);
    assert_eq!(db.read_rows("t"), bcp_target.read_rows("t"));
}

fn reseeds_identity_from_maximum_id_in_file(engine: Engine) {
    let db = TestDatabase::new(engine);
    let directory = TestDirectory::new();
    db.server.require_feature(ServerFeature::Identity);
    db.run_script("CREATE TABLE t (id {identity}, n INTEGER)");
    directory.write("t.csv", "id,n\n7,1\n");
    directory.run_ibb(&["import", "t.csv", &db.url]).assert_success();
    db.insert_rows("t (n)", ["2"]);
    assert_eq!(db.read_rows("t"), ["7|1", "8|2"]);
}

fn imports_psql_csv_output() {
    let schema =
        "CREATE TABLE t (n numeric, f float8, r real, z timestamptz, day date, span interval, b bytea, j jsonb,
        list text[], ok bool, name text)";
    let source = TestDatabase::with_script(Engine::Postgres, schema);
    let target = TestDatabase::with_script(Engine::Postgres, schema);
    let directory = TestDirectory::new();
    source.insert_rows("t", [
        "1.500, 1e-300, 0.1, '2020-01-01 10:00+02', 'infinity', '1 year -2 days 03:04:05.6', '\\x00ff', '{\"a\": 1}', '{\"a b\"}', true, ''",
        "'NaN', '-0', '-infinity', NULL, '2020-02-29', '-1 mon', '', 'null', '{}', false, NULL",
        "-0.001, 0.1::float8 + 0.2, 16777216, NULL, NULL, '00:00', NULL, NULL, NULL, NULL, 'a\nb'",
    ]);
    let mut psql = std::process::Command::new("psql");
    psql.args([&source.url, "-c", "\\copy t TO t.csv CSV HEADER"])
        .env("PGTZ", "Asia/Kolkata")
        .current_dir(directory.join_path(""));
    crate::support::CommandOutput::from_command(&mut psql).assert_success();
    directory.run_ibb(&["import", "t.csv", &target.url]).assert_success();
    assert_eq!(target.read_rows("t"), source.read_rows("t"));
}

engine_tests![target_types_determine_parsing, reseeds_identity_from_maximum_id_in_file];
tests![
    all_csv_variants_load_same_rows,
    options_specify_undetectable_formats,
    reads_compressed_files_and_rejects_truncated_ones,
    preserves_text_verbatim_and_warns_about_ambiguity,
    imports_psql_csv_output,
];

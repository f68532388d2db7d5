//! Ambiguous or invalid input is rejected with an error that names the file, line, column and option to set.

use super::{assert_import_rejected, encode_utf16, import_and_read_rows};
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, tests},
};

const SCHEMA: &str = "CREATE TABLE t (id INTEGER, amount NUMERIC(9,3), day DATE)";
const TEXTS: &str = "CREATE TABLE t (a TEXT, b TEXT, c TEXT)";

fn ambiguous_date_requires_evidence_or_date_format() {
    let file = "id,day\n1,2021-01-01\n2,03/04/2021\n";
    assert_import_rejected(SCHEMA, file, &[], "invalid_file", &["line 3", "column day", "03/04/2021", "--date-format"]);
    assert_eq!(import_and_read_rows(SCHEMA, file, &["--date-format", "dmy"])[1], "2|NULL|2021-04-03");
    assert_eq!(import_and_read_rows(SCHEMA, file, &["--date-format", "%m/%d/%Y"])[1], "2|NULL|2021-03-04");
    assert_import_rejected(
        SCHEMA,
        "id,day\n1,25/11/2021\n2,11/25/2021\n",
        &[],
        "invalid_file",
        &["line 3", "another order"],
    );
    assert_import_rejected(SCHEMA, "id,day\n1,25/11/21\n", &[], "invalid_file", &["line 2", "--date-format"]);
    assert_import_rejected(SCHEMA, "id,day\n1,44259\n", &[], "invalid_file", &["line 2", "excel"]);
}

fn detects_date_order_and_errors_late_in_file() {
    let padding = "x".repeat(1000);
    let rows: String = (0..9000).map(|id| format!("{id},03/04/2021,\"{padding}\n\"\n")).collect();
    let schema = "CREATE TABLE t (id INTEGER, day DATE, note TEXT)";
    let start = format!("id,day,note\n{rows}");
    let (db, output) = super::import_file(schema, "t.csv", format!("{start}9000,25/11/2021,\n"), &[]);
    output.assert_success();
    assert_eq!(
        db.query_rows("SELECT day, count(*) FROM t WHERE rowid = id + 1 GROUP BY day"),
        ["2021-04-03|9000", "2021-11-25|1"]
    );
    assert_import_rejected(
        schema,
        format!("{start}x,,\n"),
        &["--date-format", "dmy"],
        "invalid_file",
        &["line 18002", "column id"],
    );
}

fn ambiguous_number_requires_evidence_or_decimal_option() {
    for file in ["id;amount\n1;1.234\n", "id;amount\n1;1,234\n", "id,amount\n1,\"1,234\"\n", "id\tamount\n1,0\t1.234\n"]
    {
        assert_import_rejected(SCHEMA, file, &[], "invalid_file", &["line 2", "column amount", "--decimal"]);
    }
    assert_eq!(import_and_read_rows(SCHEMA, "id;amount\n1;1.234\n", &["--decimal", "comma"]), ["1|1234|NULL"]);
    assert_eq!(import_and_read_rows(SCHEMA, "id;amount\n1;1.234\n2;0,5\n", &[])[0], "1|1234|NULL");
    assert_eq!(import_and_read_rows(SCHEMA, "id;amount\n1;1.234\n2;0.5\n", &[])[0], "1|1.234|NULL");
    assert_eq!(import_and_read_rows(SCHEMA, "id,amount\n1,1.234\n", &[]), ["1|1.234|NULL"]);
    assert_import_rejected(
        SCHEMA,
        "id;amount\n1;0.5\n2;0,5\n",
        &[],
        "invalid_file",
        &["line 3", "another decimal mark"],
    );
    assert_import_rejected(SCHEMA, "id,amount\n1,n/a\n", &[], "invalid_file", &["line 2", "column amount", "--null"]);
}

fn three_decimals_in_integer_column_are_ambiguous() {
    let db = TestDatabase::with_script(Engine::Postgres, "CREATE TABLE t (i int, n numeric(9))");
    let directory = TestDirectory::new();
    for (file, column) in [("i\tn\n1.000\t5\n", "column i"), ("i\tn\n5\t12.000\n", "column n")] {
        directory.write("t.txt", file);
        directory
            .run_ibb(&["import", "t.txt", &db.url])
            .assert_failure("invalid_file", &["line 2", column, "--decimal"]);
    }
    directory.run_ibb(&["import", "t.txt", &db.url, "--decimal", "comma"]).assert_success();
    directory.write("t.txt", "i\tn\n1.0\t2.00\n");
    directory.run_ibb(&["import", "t.txt", &db.url, "--mode", "append"]).assert_success();
    assert_eq!(db.read_rows("t"), ["1|2", "5|12000"]);
}

fn enforces_date_format_pattern() {
    let file = "id,day\n1,03/04/2021\n2,03/25/2021\n";
    assert_import_rejected(
        SCHEMA,
        file,
        &["--date-format", "DD/MM/YYYY"],
        "invalid_file",
        &["line 3", "does not match --date-format"],
    );
    assert_eq!(
        import_and_read_rows(SCHEMA, "id,day\n1,3/4/2021\n", &["--date-format", "D/M/YYYY"]),
        ["1|NULL|2021-04-03"]
    );
    for pattern in ["TT.MM.JJJJ", "MM/YYYY", "%d/%m"] {
        super::import_file(SCHEMA, "t.csv", file, &["--date-format", pattern])
            .1
            .assert_failure("invalid_option", &[pattern, "a pattern such as"]);
    }
}

fn rejects_undecodable_bytes() {
    assert_import_rejected(
        TEXTS,
        b"a,b,c\n1,2,3\nZo\xeb,2,3\n",
        &[],
        "invalid_file",
        &["line 3", "UTF-8", "--encoding"],
    );
    assert_import_rejected(
        TEXTS,
        [encode_utf16("\u{feff}a,b,c\n"), vec![0, 0xD8, b',', 0]].concat(),
        &[],
        "invalid_file",
        &["line 2", "UTF-16LE"],
    );
    assert_import_rejected(TEXTS, encode_utf16("a,b,c\n1,2,3\n"), &[], "invalid_file", &["--encoding utf-16le"]);
    assert_import_rejected(TEXTS, "a,b,c\n", &["--encoding", "klingon"], "invalid_option", &["klingon"]);
}

fn rejects_malformed_or_misaligned_rows() {
    assert_import_rejected(TEXTS, "a,b,c\n1,2\n", &[], "invalid_file", &["line 2", "2 fields"]);
    assert_import_rejected(TEXTS, "a,b,c\n1,2,3,4\n", &[], "invalid_file", &["line 2", "4 fields"]);
    assert_import_rejected(TEXTS, "a,b,c\n1,2,\"3\n4,5,6\n", &[], "invalid_file", &["line 2", "never closed"]);
    assert_import_rejected(TEXTS, "a,b,c\n1,\"2\"x,3\n", &[], "invalid_file", &["line 2", "closing quote"]);
    assert_import_rejected(TEXTS, "a,b,c\n1,2,3\na,b,c\n", &[], "invalid_file", &["line 3", "repeated"]);
    assert_import_rejected(TEXTS, "a,b,c\nx,2,3\nTotal,2,3\n", &[], "invalid_file", &["line 3", "--skip-last"]);
    assert_import_rejected(TEXTS, "a,b,a\n1,2,3\n", &[], "invalid_file", &["two columns are named a"]);
    assert_import_rejected(TEXTS, "1,2,3\na,b,c\n", &[], "invalid_file", &["--skip-rows 1"]);
    assert_import_rejected(TEXTS, "", &[], "invalid_file", &["empty"]);
    for (bcp, expected_code) in [
        ("1\t2\n3\t4\n", "schema_mismatch"),
        ("1\t2\t3\t4\n", "schema_mismatch"),
        ("1\t2\t3\n4\n5\t6\t7\n", "invalid_file"),
        ("1\t2\t3\n4\t5", "invalid_file"),
        ("1\t2\t3\r\n4\t5\t6\n7\t8\t9\n", "invalid_file"),
    ] {
        assert_import_rejected(TEXTS, bcp, &["--format", "bcp"], expected_code, &["line"]);
    }
}

fn ambiguous_first_row_requires_option() {
    assert_import_rejected(TEXTS, "x,y,z\n", &[], "schema_mismatch", &["line 1", "--header no"]);
    assert_eq!(import_and_read_rows(TEXTS, "x,y,z\n", &["--header", "no"]), ["x|y|z"]);
    let schema = "CREATE TABLE t (id INTEGER, a TEXT)";
    let file = "1\t\"x\"\n";
    assert_import_rejected(schema, file, &[], "invalid_file", &["line 1", "--format bcp", "--format tsv"]);
    assert_eq!(import_and_read_rows(schema, file, &["--format", "bcp"]), ["1|\"x\""]);
    assert_eq!(import_and_read_rows(schema, file, &["--format", "tsv"]), ["1|x"]);
}

fn blank_line_in_single_column_file_requires_option() {
    let schema = "CREATE TABLE t (a TEXT)";
    let file = "a\r\nx\r\n\r\n\"\"\r\n";
    assert_import_rejected(schema, file, &[], "invalid_file", &["line 3", "--blank-rows"]);
    assert_eq!(import_and_read_rows(schema, file, &["--blank-rows", "keep"]), ["", "NULL", "x"]);
    assert_eq!(import_and_read_rows(schema, file, &["--blank-rows", "skip"]), ["", "x"]);
}

fn rounding_and_time_zone_require_explicit_options() {
    let db = TestDatabase::with_script(
        Engine::Postgres,
        "CREATE TABLE t (price numeric(5,2), at timestamp(0), r real, z timestamptz)",
    );
    let directory = TestDirectory::new();
    let import = |content: &str, options: &[&str]| {
        directory.write("t.csv", content);
        directory.run_ibb(&[&["import", "t.csv", &db.url], options].concat())
    };
    import("price\n1.005\n", &[]).assert_failure("lossy_conversion", &["price", "round"]);
    import("at\n2020-01-01 10:00:00.5\n", &[]).assert_failure("lossy_conversion", &["at", "round"]);
    import("r\n16777217\n", &[]).assert_failure("lossy_conversion", &["16777217"]);
    import("z\n2020-01-01 10:00\n", &[]).assert_failure("invalid_file", &["line 2", "column z", "--time-zone"]);
    directory.write("ibb.toml", "[import.tables.t]\ncoerce = { price = ['round', { to_null = 'n/a' }] }");
    import("price,z\n1.005,2020-01-01 10:00\nn/a,\n", &["--time-zone", "-02:00"]).assert_success();
    assert_eq!(db.query_rows("SELECT price, z AT TIME ZONE 'UTC' FROM t"), ["1.01|2020-01-01 12:00:00", "NULL|NULL"]);
}

tests![
    ambiguous_date_requires_evidence_or_date_format,
    detects_date_order_and_errors_late_in_file,
    ambiguous_number_requires_evidence_or_decimal_option,
    three_decimals_in_integer_column_are_ambiguous,
    enforces_date_format_pattern,
    rejects_undecodable_bytes,
    rejects_malformed_or_misaligned_rows,
    ambiguous_first_row_requires_option,
    blank_line_in_single_column_file_requires_option,
    rounding_and_time_zone_require_explicit_options,
];

//! Titles, totals and other non-data lines in report files are not loaded as rows.

use super::{assert_import_rejected, import_and_read_rows, import_file};
use crate::support::tests;

const SCHEMA: &str = "CREATE TABLE t (name TEXT, qty INTEGER)";
const TEXTS: &str = "CREATE TABLE t (code TEXT, name TEXT)";

fn rejects_total_rows_in_any_footer() {
    for (footer, line_count) in [
        ("Total sales,3\r\n", "1"),
        ("Total,3\r\n,\r\n", "2"),
        ("Subtotal,3\r\nTax,1\r\nTotal,4\r\nPaid,4\r\n", "4"),
        ("Total,3\r\n\r\nSource: ERP,\r\n", "2"),
        ("Total,3\r\nAverage,1.5\r\nPrinted today\r\n", "3"),
    ] {
        let file = format!("name,qty\r\nAnn,1\r\nBob,2\r\n{footer}");
        assert_import_rejected(SCHEMA, &file, &[], "invalid_file", &["line 4", &format!("--skip-last {line_count} ")]);
        assert_eq!(import_and_read_rows(SCHEMA, &file, &["--skip-last", line_count]), ["Ann|1", "Bob|2"]);
    }
    assert_import_rejected(SCHEMA, "Ann,1\nTotal,1\n", &[], "invalid_file", &["line 2", "--skip-last 1"]);
    assert_eq!(import_and_read_rows(SCHEMA, "name,qty\nTotal,1\nBP,2\nEni,3\nSumitomo,4\n", &[]).len(), 4);
}

fn ambiguous_header_fails_create() {
    for (file, skip, rows) in [
        ("Report:,Sales,\r\n,,\r\nid,name,qty\r\n1,Ann,5\r\n2,Bob,6\r\n", "2", ["1|Ann|5", "2|Bob|6"]),
        ("Report:,Sales\n,\nid,name\n1,Ann\n2,Bob\n", "2", ["1|Ann", "2|Bob"]),
        (",,total\nnorth,apple,red\nsouth,pear,green\n", "0", ["north|apple|red", "south|pear|green"]),
    ] {
        import_file("", "t.csv", file, &["--create"]).1.assert_failure("invalid_file", &["--skip-rows"]);
        assert_eq!(import_file("", "t.csv", file, &["--create", "--skip-rows", skip]).0.read_rows("t"), rows);
    }
    import_file("", "t.csv", "name\nSmith, John, Jr\nDoe, Jane, Dr\n", &["--create"])
        .1
        .assert_failure("invalid_file", &["--skip-rows"]);
    assert_eq!(import_file("", "t.csv", "Sales\nid,name,qty\n1,Ann,5\n", &["--create"]).0.read_rows("t"), ["1|Ann|5"]);
}

fn rejects_underlines_repeated_headers_and_row_counts() {
    let underlined = "code,name\n----,----\nA,Ann\n";
    assert_import_rejected(TEXTS, underlined, &[], "invalid_file", &["line 2", "--header no with --skip-rows 2"]);
    assert_eq!(import_and_read_rows(TEXTS, underlined, &["--header", "no", "--skip-rows", "2"]), ["A|Ann"]);
    assert_eq!(import_and_read_rows(TEXTS, "code,name\n-,-\n", &[]), ["-|-"]);
    assert_import_rejected(
        TEXTS,
        "\u{feff}code,name\nA,Ann\n".repeat(2),
        &[],
        "invalid_file",
        &["line 3", "byte order mark"],
    );
    for count in ["(1 row affected)", "(2 rows)", "12 rows selected."] {
        assert_import_rejected(
            "CREATE TABLE t (a TEXT)",
            format!("a\nx\n{count}\n"),
            &[],
            "invalid_file",
            &["line 3", "--skip-last 1"],
        );
    }
}

fn suggests_options_for_escapes_nulls_index_and_padding() {
    assert_import_rejected(
        TEXTS,
        "code,name\n1,\"say \\\"hi\\\" ok\"\n",
        &[],
        "invalid_file",
        &["line 2", "backslash", "escape="],
    );
    assert_import_rejected(
        "CREATE TABLE t (id INTEGER, n INTEGER, a TEXT)",
        "1,NULL,x\n",
        &[],
        "invalid_file",
        &["column n", "--null"],
    );
    import_file(TEXTS, "t.csv", ",code,name\n0,A,Ann\n", &[])
        .1
        .assert_failure("schema_mismatch", &["index=False", "skip_columns"]);
    assert_eq!(import_file("", "t.csv", ",code,name\n0,A,Ann\n", &["--create"]).0.read_rows("t"), ["0|A|Ann"]);
    import_file(TEXTS, "t.csv", "code,name\nA   ,Ann\n", &[]).1.assert_exit_code(0, &["column code", "--trim"]);
}

tests![
    rejects_total_rows_in_any_footer,
    ambiguous_header_fails_create,
    rejects_underlines_repeated_headers_and_row_counts,
    suggests_options_for_escapes_nulls_index_and_padding,
];

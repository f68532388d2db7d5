//! Files without a header or quoting are either split into the original fields or rejected.

use super::{assert_import_rejected, import_and_read_rows, import_file};
use crate::support::tests;

const ONE_COLUMN_TABLE: &str = "CREATE TABLE t (a TEXT)";
const TWO_COLUMN_TABLE: &str = "CREATE TABLE t (a TEXT, b TEXT)";
const THREE_COLUMN_TABLE: &str = "CREATE TABLE t (id INTEGER, a TEXT, b TEXT)";

fn ambiguous_delimiter_requires_option() {
    let schema = "CREATE TABLE t (name TEXT, price NUMERIC(10,2))";
    let file = "Ann;1,5\r\nBob;2,75\r\n";
    assert_import_rejected(schema, file, &[], "invalid_file", &["--delimiter"]);
    assert_eq!(import_and_read_rows(schema, file, &["--delimiter", ";"]), ["Ann|1.5", "Bob|2.75"]);
}

fn rejects_unexpected_tab_count() {
    for name in ["t.bcp", "t.tsv", "t.txt"] {
        for (schema, file, expected_code, cause) in [
            (TWO_COLUMN_TABLE, "1\tSmith, John\tNY\r\n2\tDoe, Jane\tLA\r\n", "schema_mismatch", "3 fields"),
            (TWO_COLUMN_TABLE, "Smith, John\tNY\r\nDoe, Jane\tL\tA\r\n", "invalid_file", "line 2"),
            (ONE_COLUMN_TABLE, "1\tSmith\tNY\r\n", "schema_mismatch", "--delimiter"),
            (ONE_COLUMN_TABLE, "1\tSmith\tNY\r\n\r\n", "schema_mismatch", "--delimiter"),
        ] {
            import_file(schema, name, file, &["--header", "no"]).1.assert_failure(expected_code, &[name, cause]);
        }
    }
    assert_eq!(import_file("", "t.bcp", "1\tDoe, Jo\r\n", &["--create"]).0.read_rows("t"), ["1|Doe, Jo"]);
    assert_eq!(import_file(ONE_COLUMN_TABLE, "t.bcp", "x\ty\r\n", &["--delimiter", "\\t"]).0.read_rows("t"), ["x\ty"]);
}

fn short_rows_are_not_merged_silently() {
    for file in ["1\ta\tx\n2\tb\n3\tc\n4\td\ty\n", "1\ta\tx\r\n2\tb\n3\tc\r\n4\td\ty\r\n"] {
        import_file(THREE_COLUMN_TABLE, "t.txt", file, &[])
            .1
            .assert_failure("invalid_file", &["line 2", "too few fields", "--format bcp"]);
        import_file(THREE_COLUMN_TABLE, "t.bcp", file, &[]).1.assert_exit_code(0, &["1 value with a row terminator"]);
    }
    assert_eq!(
        import_and_read_rows(THREE_COLUMN_TABLE, "1\ta\tx\n2\tDear Bo,\nhello\ty\n", &[]),
        ["1|a|x", "2|Dear Bo,\nhello|y"]
    );
    import_file(TWO_COLUMN_TABLE, "t.bcp", "1\ta\r\n2\tb\n", &[]).1.assert_failure("invalid_file", &["--terminator"]);
    import_file(TWO_COLUMN_TABLE, "t.bcp", "1\ta\r\n2\tb\n", &["--terminator", "\\r\\n"])
        .1
        .assert_failure("invalid_file", &["line 2", "another line end"]);
}

fn single_nul_is_empty_string_in_comma_delimited_file() {
    assert_eq!(import_and_read_rows(THREE_COLUMN_TABLE, "1,\0,x\r\n2,b,y\r\n", &[]), ["1||x", "2|b|y"]);
}

fn reads_long_first_row() {
    let long = "AB".repeat(400_000);
    for (first, lengths) in [(format!("{long}\tx"), "800000|1"), (format!("x\t{long}"), "1|800000")] {
        let (db, output) = import_file(THREE_COLUMN_TABLE, "t.bcp", format!("1\t{first}\r\n2\tCD\ty\r\n"), &[]);
        output.assert_success();
        assert_eq!(db.query_rows("SELECT length(a), length(b) FROM t WHERE id = 1"), [lengths]);
    }
}

fn supports_non_newline_row_terminator() {
    let build_options =
        |extra_options: &[&'static str]| [&["--delimiter", "|", "--terminator", "~"], extra_options].concat();
    let rows: String = (0..5000).map(|id| format!("{id}|{}~", "x".repeat(1000))).collect();
    assert_eq!(import_and_read_rows(TWO_COLUMN_TABLE, format!("a|b~{rows}"), &build_options(&[])).len(), 5000);
    assert_eq!(
        import_and_read_rows(TWO_COLUMN_TABLE, "1|a~2|b~3|c~", &build_options(&["--skip-last", "1"])),
        ["1|a", "2|b"]
    );
    assert_import_rejected(
        TWO_COLUMN_TABLE,
        "1|a~2|b~",
        &build_options(&["--skip-rows", "1"]),
        "invalid_option",
        &["--skip-rows counts lines"],
    );
}

fn quotes_with_unquoted_dialect_delimiter_require_bcp_format() {
    for delimiter in ["§", "||"] {
        let file = format!("a{delimiter}b\n1{delimiter}\"x y\"\n");
        assert_import_rejected(
            TWO_COLUMN_TABLE,
            &file,
            &["--delimiter", delimiter],
            "invalid_file",
            &["line 2", "--format bcp"],
        );
        assert_eq!(
            import_and_read_rows(TWO_COLUMN_TABLE, &file, &["--delimiter", delimiter, "--format", "bcp"]),
            ["1|\"x y\""]
        );
    }
    assert_eq!(
        import_file("", "t.csv", "a§b\n1§x\n", &["--create", "--delimiter", "§"]).0.query_rows("SELECT b FROM t"),
        ["x"]
    );
}

fn decodes_oem_code_pages() {
    let file = b"1\tZo\x89\t\x9b\r\n";
    assert_import_rejected(THREE_COLUMN_TABLE, file, &[], "invalid_file", &["cp850"]);
    assert_eq!(import_and_read_rows(THREE_COLUMN_TABLE, file, &["--encoding", "cp850"]), ["1|Zoë|ø"]);
    assert_eq!(import_and_read_rows(THREE_COLUMN_TABLE, file, &["--encoding", "IBM437"]), ["1|Zoë|¢"]);
    assert_eq!(
        import_and_read_rows(THREE_COLUMN_TABLE, "\u{feff}1\tZoë\tø\r\n", &["--encoding", "cp850"]),
        ["1|Zoë|ø"]
    );
}

tests![
    ambiguous_delimiter_requires_option,
    rejects_unexpected_tab_count,
    short_rows_are_not_merged_silently,
    single_nul_is_empty_string_in_comma_delimited_file,
    reads_long_first_row,
    supports_non_newline_row_terminator,
    quotes_with_unquoted_dialect_delimiter_require_bcp_format,
    decodes_oem_code_pages,
];

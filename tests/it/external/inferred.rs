//! `--create` infers lossless column types.

use super::import_file;
use crate::{
    servers::{Engine, TestDatabase},
    support::{TestDirectory, engine_tests, tests},
};

fn infers_lossless_type_for_each_column() {
    let columns = [
        ("1", "-20", "bigint", "-20"),
        ("1.5", "2.25", "numeric(15,2)", "2.25"),
        ("\"1,234.5\"", "12", "numeric(15,1)", "12.0"),
        ("1", "123456789012345678901", "numeric(28,0)", "123456789012345678901"),
        ("1.5e3", "NaN", "double precision", "NaN"),
        ("1.5", "(7.25)", "numeric(15,2)", "-7.25"),
        ("TRUE", "false", "boolean", "f"),
        ("25/11/2021", "03/04/2021", "date", "2021-04-03"),
        ("2021-03-04", "2021-03-04T10:00:00.5", "timestamp without time zone", "2021-03-04 10:00:00.5"),
        ("09:00:00", "10:30:00", "time without time zone", "10:30:00"),
        ("123", "00123", "text", "00123"),
        ("4912", "+4912", "text", "+4912"),
        ("100", "12E3", "text", "12E3"),
        ("\"1,2\"", "\"3,4\"", "text", "3,4"),
        ("1.2", "192.168.100.200", "text", "192.168.100.200"),
        ("1.1", "1.10", "text", "1.10"),
        ("1.50", "2.125", "numeric(15,3)", "2.125"),
        ("4000.10.11", "4000.11.12", "text", "4000.11.12"),
        ("2021.1.2", "2021.1.3", "text", "2021.1.3"),
        ("31.12.9999", "2021.01.02", "date", "2021-01-02"),
        ("10:30", "11:15", "text", "11:15"),
        ("NaN", "NaN", "text", "NaN"),
        ("3", "\"\"", "text", ""),
        ("", "", "text", "NULL"),
    ];
    let line = |cell: &dyn Fn(usize) -> String| (0..columns.len()).map(cell).collect::<Vec<_>>().join(",") + "\n";
    let db = TestDatabase::new(Engine::Postgres);
    let directory = TestDirectory::new();
    directory.write(
        "t.csv",
        line(&|column_index| format!("c{column_index}"))
            + &line(&|column_index| columns[column_index].0.into())
            + &line(&|column_index| columns[column_index].1.into()),
    );
    directory.run_ibb(&["import", "t.csv", &db.url, "--create"]).assert_success();
    let row = db.query_rows("SELECT * FROM t WHERE c0 = -20").remove(0);
    for (column_index, ((_, literal, expected_type, value), actual)) in columns.iter().zip(row.split('|')).enumerate() {
        let sql = format!(
            "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = 't'::regclass AND attname = 'c{column_index}'"
        );
        assert_eq!(db.query_rows(&sql)[0].replace("(6)", "").as_str(), *expected_type, "{literal}");
        assert_eq!(actual, *value, "{literal}");
    }
}

fn creates_table_from_spreadsheet_csv(engine: Engine) {
    let db = TestDatabase::new(engine);
    let directory = TestDirectory::new();
    directory
        .write("export 1.csv", "\u{feff}Report;;;\r\n\r\nID ;ZIP;PRICE;\r\n1;00123;1.234;\r\n2;10115;0,5;\r\n;;;\r\n");
    directory.run_ibb(&["import", "export 1.csv", &db.url, "--create", "--as-table", "T", "--verify"]).assert_success();
    assert_eq!(db.query_rows(r#"SELECT "ID", "ZIP" FROM "T" WHERE "PRICE" = 1234"#), ["1|00123"]);
}

fn ambiguous_input_fails_create() {
    for (content, option) in [
        ("1,2\n3,4\n", "--header"),
        ("a,b,c\nw,x,y,z\nw,x,y,z\n", "--skip-rows"),
        ("a,b\n03/04/2021,x\n", "--date-format"),
        ("a;b\n1,234;x\n", "--decimal"),
        ("a,b;c\nx,y;z\n", "--delimiter"),
    ] {
        let (db, output) = import_file("", "t.csv", content, &["--create"]);
        output.assert_failure("invalid_file", &["t.csv", option]);
        assert_eq!(db.dump_schema(), "");
    }
    assert_eq!(
        import_file("", "t.csv", "1,2\n", &["--create", "--header", "no"]).0.query_rows("SELECT column2 FROM t"),
        ["2"]
    );
    assert_eq!(import_file("", "t.csv", "a,b\nw,x,\ny,z,\n", &["--create"]).0.read_rows("t"), ["w|x", "y|z"]);
    import_file("", "t.xlsx", "PK", &["--create"]).1.assert_failure("invalid_file", &["t.xlsx", "--format"]);
    import_file("", "t.csv", "n\n1\n2\nn/a\n", &["--create"]).1.assert_exit_code(0, &["column n", "line 4", "--null"]);
}

fn preserves_number_beyond_float_range() {
    let db = TestDatabase::new(Engine::Postgres);
    let directory = TestDirectory::new();
    directory.write("t.csv", format!("id,a\n1,{}\n", "7".repeat(70_000)));
    directory.run_ibb(&["import", "t.csv", &db.url, "--create"]).assert_success();
    assert_eq!(db.query_rows("SELECT a::text = repeat('7', 70000) FROM t"), ["t"]);
}

engine_tests![creates_table_from_spreadsheet_csv];
tests![infers_lossless_type_for_each_column, ambiguous_input_fails_create, preserves_number_beyond_float_range];

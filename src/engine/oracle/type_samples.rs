//! Boundary values of every supported Oracle type, for `ibb selftest`.

use crate::engine::TypeSample;

const TEXT_VALUES: &[&str] = &["'a'", "' '", "' a '", r"'''\,' || CHR(9) || CHR(10) || CHR(13)", "'NULL'"];
const NATIONAL_TEXT_VALUES: &[&str] = &["N'a'", r"UNISTR('\304B\005C')", r"UNISTR('\D83D\DE00')"];
const TIME_ZONE_TEXT_SQL: &str = "TO_CHAR(SYS_EXTRACT_UTC(v), 'YYYY-MM-DD HH24:MI:SS.FF9'), TO_CHAR(v, 'TZR')";

pub const TYPE_SAMPLES: &[TypeSample] = &[
    TypeSample::new("NUMBER", &["0", "64.8", "1e125", "-1e-130", "-1.23456789012345678901234567890123456789"]),
    TypeSample::new("NUMBER(4)", &["-9999", "9999"]),
    TypeSample::new("NUMBER(18)", &["-999999999999999999", "100"]),
    TypeSample::new("NUMBER(38)", &["99999999999999999999999999999999999999", "-100"]),
    TypeSample::new("NUMBER(*,0)", &["-1", "99999999999999999999999999999999999999"]),
    TypeSample::new("NUMBER(28,13)", &["-67723280.0928298500000"]),
    TypeSample::new("NUMBER(5,-2)", &["9999900", "-100"]),
    TypeSample::new("NUMBER(3,5)", &["0.00999", "-0.00001"]),
    TypeSample::new("FLOAT(20)", &["1.5", "-1234.567"]),
    TypeSample::new(
        "BINARY_FLOAT",
        &["0.1f", "CAST(3.40282e38 AS BINARY_FLOAT)", "BINARY_FLOAT_INFINITY", "BINARY_FLOAT_NAN"],
    ),
    TypeSample::new("BINARY_DOUBLE", &["0.1d", "POWER(2.0d, 1023)", "-BINARY_DOUBLE_INFINITY", "BINARY_DOUBLE_NAN"]),
    TypeSample::new("BOOLEAN", &["TRUE", "FALSE"]),
    TypeSample::new("DATE", &["DATE '0001-01-01'", "DATE '1582-10-04'", "TIMESTAMP '9999-12-31 23:59:59'"]),
    TypeSample::new("TIMESTAMP(6)", &["TIMESTAMP '9999-12-31 23:59:59.999999'", "TIMESTAMP '1969-12-31 23:59:59.5'"]),
    TypeSample::new("TIMESTAMP(9)", &["TIMESTAMP '2263-01-01 00:00:00.000000001'"]),
    TypeSample::new(
        "TIMESTAMP(9) WITH TIME ZONE",
        &[
            "TIMESTAMP '2020-01-01 00:00:00.123456789 +05:45'",
            "TIMESTAMP '2020-01-01 00:00:00 -00:30'",
            "TIMESTAMP '2020-07-01 00:00:00 Europe/Paris'",
        ],
    )
    .with_text_expression(TIME_ZONE_TEXT_SQL),
    TypeSample::new("TIMESTAMP(3) WITH LOCAL TIME ZONE", &["TIMESTAMP '2020-01-01 10:00:00.123 +02:00'"])
        .with_text_expression("CAST(v AS TIMESTAMP(3))"),
    TypeSample::new("INTERVAL YEAR(4) TO MONTH", &["INTERVAL '-12-3' YEAR TO MONTH", "INTERVAL '0-11' YEAR TO MONTH"]),
    TypeSample::new(
        "INTERVAL DAY(4) TO SECOND(6)",
        &["INTERVAL '-5 01:02:03.5' DAY TO SECOND", "INTERVAL '0 23:59:59.999999' DAY TO SECOND"],
    ),
    TypeSample::new("CHAR(10)", TEXT_VALUES),
    TypeSample::new("VARCHAR2(10 CHAR)", TEXT_VALUES),
    TypeSample::new("VARCHAR2(4000)", &["RPAD('x', 4000, 'y')"]),
    TypeSample::new("NCHAR(3)", NATIONAL_TEXT_VALUES),
    TypeSample::new("NVARCHAR2(10)", NATIONAL_TEXT_VALUES),
    TypeSample::new("RAW(16)", &["HEXTORAW('00')", "HEXTORAW('FF00')"]),
    TypeSample::new("LONG", TEXT_VALUES),
    TypeSample::new("LONG RAW", &["HEXTORAW('00FF')"]),
    TypeSample::new("CLOB", &["'a'", "EMPTY_CLOB()", "RPAD(TO_CLOB('x'), 100000, 'y')"])
        .with_text_expression("v, DBMS_LOB.GETLENGTH(v)"),
    TypeSample::new("NCLOB", &[r"UNISTR('\304B\D83D\DE00')", "EMPTY_CLOB()"])
        .with_text_expression("v, DBMS_LOB.GETLENGTH(v)"),
    TypeSample::new("BLOB", &["HEXTORAW('00FF')", "EMPTY_BLOB()"]).with_text_expression("v, DBMS_LOB.GETLENGTH(v)"),
    TypeSample::new(
        "XMLTYPE",
        &[r#"'<a b="1">x &amp; y</a>'"#, "XMLTYPE(RPAD(TO_CLOB('<a>'), 100000, 'y') || '</a>')"],
    )
    .with_text_expression("XMLSERIALIZE(CONTENT v AS CLOB)"),
    TypeSample::new("JSON", &[r#"'{"a":[1,"b",null]}'"#, "JSON(RPAD(TO_CLOB('['), 100001, '1,') || '1]')"])
        .with_text_expression("JSON_SERIALIZE(v RETURNING CLOB)"),
];

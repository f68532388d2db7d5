//! Boundary values of every supported SQL Server type, for `ibb selftest`.

use crate::engine::TypeSample;

const AS_TEXT: &str = "CAST(v AS nvarchar(max))";
const AS_DECIMAL: &str = "CAST(CAST(v AS decimal(19,4)) AS varchar(30))";
const AS_BYTES: &str = "CAST(v AS varbinary(max))";
const AS_TIME: &str = "CONVERT(varchar(40), v, 121)";

const VARCHAR_VALUES: &[&str] = &["''", "' a '", "'\"'',\\' + CHAR(9) + CHAR(13) + CHAR(10)", "'NULL'"];
const NVARCHAR_VALUES: &[&str] = &["N''", "N' é '", "N'日本語😀'", "NCHAR(65279) + N'a'"];
const BINARY_VALUES: &[&str] = &["0x", "0x00", "0x00FF00"];
const LONG_VARCHAR_VALUES: &[&str] = &["''", "REPLICATE(CAST('x' AS varchar(max)), 1000000)"];
const LONG_NVARCHAR_VALUES: &[&str] = &["N''", "REPLICATE(CAST(N'é😀' AS nvarchar(max)), 300000)"];
const LONG_BINARY_VALUES: &[&str] = &["0x", "CAST(REPLICATE(CAST('ab' AS varchar(max)), 500000) AS varbinary(max))"];

const fn build_text_sample(native_type: &'static str, values: &'static [&'static str]) -> TypeSample {
    TypeSample::new(native_type, values).with_text_expression(AS_TEXT)
}

pub const TYPE_SAMPLES: &[TypeSample] = &[
    build_text_sample("bit", &["0", "1"]),
    build_text_sample("tinyint", &["0", "255"]),
    build_text_sample("smallint", &["-32768", "32767"]),
    build_text_sample("int", &["-2147483648", "2147483647"]),
    build_text_sample("bigint", &["-9223372036854775808", "9223372036854775807"]),
    build_text_sample("decimal(9,2)", &["-9999999.99", "0.01", "0"]),
    build_text_sample("numeric(19,0)", &["9999999999999999999"]),
    build_text_sample("decimal(28,13)", &["-67723280.0928298500000"]),
    build_text_sample("decimal(38,0)", &["-99999999999999999999999999999999999999"]),
    build_text_sample("decimal(38,30)", &["99999999.999999999999999999999999999999"]),
    TypeSample::new("money", &["-922337203685477.5808", "922337203685477.5807", "-0.0001"])
        .with_text_expression(AS_DECIMAL),
    TypeSample::new("smallmoney", &["-214748.3648", "214748.3647"]).with_text_expression(AS_DECIMAL),
    TypeSample::new("real", &["-3.4028234e38", "1.1754944e-38", "0.1"]),
    TypeSample::new("float", &["-1.7976931348623157e308", "2.2250738585072014e-308", "0.1"]),
    build_text_sample("char(9)", VARCHAR_VALUES),
    build_text_sample("varchar(9)", VARCHAR_VALUES),
    build_text_sample("varchar(max)", LONG_VARCHAR_VALUES),
    build_text_sample("text", LONG_VARCHAR_VALUES),
    build_text_sample("varchar(4) COLLATE Latin1_General_CI_AS", &["N'é€'"]),
    build_text_sample("varchar(4) COLLATE Cyrillic_General_CI_AS", &["N'яЁ'"]),
    build_text_sample("varchar(4) COLLATE Japanese_CI_AS", &["N'かな'"]),
    build_text_sample("varchar(4) COLLATE SQL_Latin1_General_CP437_CI_AS", &["N'é░'"]),
    build_text_sample("varchar(4) COLLATE Latin1_General_100_CI_AS_SC_UTF8", &["N'😀'"]),
    TypeSample::new("nchar(9)", NVARCHAR_VALUES).with_text_expression("RTRIM(v)"),
    build_text_sample("nvarchar(9)", NVARCHAR_VALUES),
    build_text_sample("nvarchar(max)", LONG_NVARCHAR_VALUES),
    build_text_sample("ntext", LONG_NVARCHAR_VALUES),
    build_text_sample("sysname", &["N''", "N' é '"]),
    TypeSample::new("binary(3)", BINARY_VALUES),
    TypeSample::new("varbinary(3)", BINARY_VALUES),
    TypeSample::new("varbinary(max)", LONG_BINARY_VALUES),
    TypeSample::new("image", LONG_BINARY_VALUES).with_text_expression(AS_BYTES),
    build_text_sample("date", &["'0001-01-01'", "'1582-10-10'", "'9999-12-31'"]),
    build_text_sample("time(0)", &["'23:59:59'"]),
    build_text_sample("time(7)", &["'00:00:00.0000001'", "'12:00:00.9999999'"]),
    TypeSample::new("smalldatetime", &["'1900-01-01T00:00:00'", "'2079-06-06T23:59:00'"]).with_text_expression(AS_TIME),
    TypeSample::new("datetime", &["'1753-01-01T00:00:00.003'", "'9999-12-31T23:59:59.997'"])
        .with_text_expression(AS_TIME),
    build_text_sample("datetime2(3)", &["'1969-12-31T23:59:59.999'"]),
    build_text_sample("datetime2(6)", &["'0001-01-01T00:00:00'", "'9999-12-31T23:59:59.999999'"]),
    build_text_sample("datetime2(7)", &["'0001-01-01T00:00:00.0000001'", "'9999-12-31T23:59:59.9999999'"]),
    build_text_sample("datetimeoffset(0)", &["'1969-12-31 23:59:59 -14:00'", "'2024-01-01 05:00:00 +05:45'"]),
    build_text_sample(
        "datetimeoffset(7)",
        &["'0001-01-01 14:00:00.0000001 +14:00'", "'9999-12-31 23:59:59.9999999 +00:00'"],
    ),
    build_text_sample("uniqueidentifier", &["'00112233-4455-6677-8899-AABBCCDDEEFF'"]),
    build_text_sample("xml", &["N'<a b=\"1\">é &amp; 😀</a><c/>'", "N'<a>&#x20;</a>'"]),
    build_text_sample("json", &["N'{\"a\":[1.50,\"é\"]}'"]),
    TypeSample::new("hierarchyid", &["'/'", "'/1/-2.5/'"]).with_text_expression("v.ToString()"),
    TypeSample::new("geometry", &["geometry::STGeomFromText('LINESTRING(0 0.1, 1 1)', 0)"])
        .with_text_expression("v.STAsText()"),
    TypeSample::new("geography", &["geography::Point(47.65, -122.34, 4326)"])
        .with_text_expression("v.STAsText(), v.STSrid"),
];

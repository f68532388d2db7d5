//! Values of every storage class in every declared type that ibb distinguishes, for `ibb selftest`.

use crate::engine::TypeSample;

const VALUES: &[&str] = &[
    "0",
    "1",
    "-9223372036854775808",
    "9223372036854775807",
    "0.1",
    "0.99",
    "1.005",
    "5e-324",
    "1.7976931348623157e308",
    "9e999",
    "-9e999",
    "''",
    "'00123'",
    "'1.50'",
    "'a ' || char(9, 10, 13, 65279, 128512)",
    "'a' || char(0) || 'b'",
    "CAST(x'ff' AS TEXT)",
    "x''",
    "x'00ff'",
    "zeroblob(1000000)",
    "'0001-01-01'",
    "'9999-12-31 23:59:59.999999'",
    "'2021-03-04T05:06:07Z'",
    "'2021-03-04 05:06:07.000'",
    "'2021-03-04 05:06:07+05:45'",
    "'23:59:59'",
    "'P1Y2M'",
    "'6F9619FF-8B86-D011-B42D-00C04FC964FF'",
    "'6f9619ff-8b86-d011-b42d-00c04fc964ff'",
];

const fn build_sample(native_type: &'static str) -> TypeSample {
    TypeSample::new(native_type, VALUES).with_text_expression("typeof(v) || quote(v) || hex(v)")
}

pub const TYPE_SAMPLES: &[TypeSample] = &[
    build_sample("INTEGER"),
    build_sample("REAL"),
    build_sample("TEXT"),
    build_sample("VARCHAR(3)"),
    build_sample("BLOB"),
    build_sample("ANY"),
    build_sample("BOOLEAN"),
    build_sample("NUMERIC"),
    build_sample("NUMERIC(10,2)"),
    build_sample("NUMERIC(38,10)"),
    build_sample("DECIMAL TEXT(30,2)"),
    build_sample("DATE"),
    build_sample("TIME"),
    build_sample("DATETIME"),
    build_sample("TIMESTAMPTZ"),
    build_sample("DATETIMEOFFSET"),
    build_sample("DURATION"),
    build_sample("UUID"),
];

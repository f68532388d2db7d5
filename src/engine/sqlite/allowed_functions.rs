//! The built-in functions and parameterized types that an expression from a bundle may use.

#[rustfmt::skip]
pub const ALLOWED_FUNCTIONS: &[&str] = &[
    "cast", "varchar", "decimal", "numeric", "abs", "coalesce", "ifnull", "iif", "if", "nullif", "max", "min", "round",
    "sign", "typeof", "random", "randomblob",
    "length", "octet_length", "lower", "upper", "trim", "ltrim", "rtrim", "substr", "substring", "instr", "replace",
    "printf", "format", "concat", "concat_ws",
    "hex", "unhex", "char", "unicode", "quote", "zeroblob", "likely", "unlikely", "date", "time", "datetime",
    "julianday", "strftime", "unixepoch", "timediff",
    "json", "jsonb", "json_valid", "json_type", "json_extract", "json_array", "json_object", "json_array_length",
    "json_quote",
];

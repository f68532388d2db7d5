//! The built-in functions and parameterized types that an expression from a bundle may use.

#[rustfmt::skip]
pub const ALLOWED_FUNCTIONS: &[&str] = &[
    "number", "float", "varchar2", "nvarchar2", "char", "nchar", "raw", "timestamp", "day", "year", "second",
    "cast", "coalesce", "nullif", "nvl", "nvl2", "decode", "greatest", "least", "abs", "ceil", "floor", "round",
    "trunc", "mod", "power", "sqrt", "sign", "exp", "ln", "log", "bitand",
    "lower", "upper", "initcap", "nls_lower", "nls_upper", "nlssort", "length", "lengthb", "ltrim", "rtrim", "trim",
    "lpad", "rpad", "substr", "substrb", "instr", "replace",
    "translate", "concat", "ascii", "chr", "unistr", "regexp_like", "regexp_replace", "regexp_substr", "regexp_instr",
    "regexp_count", "standard_hash",
    "to_char", "to_nchar", "to_number", "to_date", "to_timestamp", "to_timestamp_tz", "to_dsinterval", "to_yminterval",
    "numtodsinterval", "numtoyminterval",
    "extract", "add_months", "months_between", "last_day", "from_tz", "sys_extract_utc", "current_timestamp",
    "localtimestamp", "systimestamp",
    "sys_guid", "hextoraw", "rawtohex", "empty_clob", "empty_blob", "json", "json_value", "json_exists",
];

//! The built-in functions and parameterized types that an expression from a bundle may use.

#[rustfmt::skip]
pub const ALLOWED_FUNCTIONS: &[&str] = &[
    "numeric", "decimal", "varchar", "varying", "character", "char", "bit", "time", "timestamp", "timestamptz",
    "interval", "second", "float",
    "btree", "hash", "gist", "spgist", "gin", "brin", "include", "with", "where", "key", "unique", "exclude",
    "distinct", "range", "list", "values",
    "cast", "coalesce", "nullif", "greatest", "least", "abs", "ceil", "ceiling", "floor", "round", "trunc", "mod",
    "power", "sqrt", "sign", "exp", "ln", "log", "div", "scale", "random",
    "lower", "upper", "initcap", "length", "char_length", "character_length", "octet_length", "bit_length", "btrim",
    "ltrim", "rtrim", "trim", "lpad", "rpad", "left", "right",
    "substr", "substring", "position", "strpos", "overlay", "replace", "translate", "reverse", "split_part", "concat",
    "concat_ws", "starts_with", "ascii", "chr", "md5", "sha256",
    "encode", "decode", "convert_from", "regexp_replace", "regexp_match", "regexp_like", "similar_to_escape",
    "similar_escape", "like_escape", "to_char", "to_number", "to_date", "to_timestamp",
    "now", "clock_timestamp", "statement_timestamp", "transaction_timestamp", "current_timestamp", "current_time",
    "localtime", "localtimestamp", "timezone",
    "timeofday", "timetz", "date", "date_part", "date_trunc", "extract", "age", "isfinite", "make_date", "make_time",
    "make_timestamp", "make_interval",
    "nextval", "gen_random_uuid", "uuidv4", "uuidv7", "num_nulls", "num_nonnulls", "cardinality", "array_length",
    "array_ndims", "array_position", "array_to_string",
    "int4range", "int8range", "numrange", "daterange", "tsrange", "tstzrange", "isempty", "to_tsvector", "setweight",
    "json_typeof", "jsonb_typeof", "jsonb_array_length", "json_build_object", "jsonb_build_object", "jsonb_build_array",
    "to_jsonb", "point", "box", "circle",
];

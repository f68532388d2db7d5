//! The built-in functions and parameterized types that an expression from a bundle may use.

#[rustfmt::skip]
pub const ALLOWED_FUNCTIONS: &[&str] = &[
    "decimal", "numeric", "float", "char", "varchar", "nchar", "nvarchar", "binary", "varbinary", "time", "datetime2",
    "datetimeoffset",
    "cast", "convert", "try_cast", "try_convert", "coalesce", "isnull", "nullif", "iif", "choose", "greatest", "least",
    "abs", "ceiling", "floor", "round", "sign", "power", "sqrt", "square", "exp", "log", "log10", "pi", "rand",
    "checksum", "binary_checksum", "hashbytes",
    "len", "datalength", "lower", "upper", "ltrim", "rtrim", "trim", "left", "right", "substring", "charindex",
    "patindex", "replace", "replicate", "reverse", "stuff",
    "space", "str", "concat", "concat_ws", "translate", "ascii", "unicode", "format", "quotename", "soundex",
    "isnumeric", "isdate", "isjson", "json_value", "json_query",
    "getdate", "getutcdate", "sysdatetime", "sysutcdatetime", "sysdatetimeoffset", "dateadd", "datediff",
    "datediff_big", "datepart", "datename", "datetrunc",
    "year", "month", "day", "eomonth", "datefromparts", "datetimefromparts", "datetime2fromparts", "timefromparts",
    "switchoffset", "todatetimeoffset",
    "newid", "newsequentialid", "suser_name", "suser_sname", "user_name", "original_login", "host_name", "app_name",
    "db_name",
];
